/*
 * Where the data of an encrypted disk may go, and which secret its next image gets.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/crypt/crypt.h"
#include "block/crypt/inherit.h"
#include "block/encryption.h"
#include "block/graph.h"

/* ---- Options ---- */

static bool has_driver(json_t *opts, const BlockDriver *driver)
{
    return !g_strcmp0(opts_text(opts, "driver"), driver->name);
}

/* Where @opts have those of crypt_props, or NULL. */
static json_t *key_options(json_t *opts)
{
    return has_driver(opts, &block_driver_luks) ? opts : json_object_get(opts, "encrypt");
}

const char *block_opts_secret(json_t *opts)
{
    return opts_text(key_options(opts), "key-secret");
}

bool block_opts_set_secret(json_t *opts, const char *id)
{
    if (id && has_driver(opts, &block_driver_luks)) {
        json_object_set_new(opts, "key-secret", json_string_nocheck(id));
    } else if (id && has_driver(opts, &block_driver_qcow2)) {
        json_object_set_new(
            opts, "encrypt",
            json_pack("{ss so}", "format", "luks", "key-secret", json_string_nocheck(id)));
    }
    return !id || block_opts_secret(opts);
}

void block_opts_set_ephemeral(json_t *opts)
{
    json_object_set_new(opts, "encrypt", json_pack("{ss}", "format", "ephemeral"));
}

/* ---- Images that no options name ---- */

static bool refuse_plain(Error **errp)
{
    error_setg(errp, "that is not encrypted, and the disk has a passphrase");
    error_append_hint(errp, "if the disk is meant to be plain text now, give it no passphrase");
    return false;
}

bool block_inherit_key(json_t *opts, const Crypt *crypt, Error **errp)
{
    if (!crypt || !crypt->secret) {
        return true;
    }
    if (!block_opts_set_secret(opts, crypt->secret)) {
        return refuse_plain(errp);
    }
    json_object_update_new(
        key_options(opts),
        json_pack("{sI sI}", "kdf-max-work", (json_int_t)MIN(crypt->limits.work, INT64_MAX),
                  "kdf-max-memory", (json_int_t)MIN(crypt->limits.memory, INT64_MAX)));
    return true;
}

bool block_inherit_key_options(json_t *opts, json_t *from, Error **errp)
{
    while (from && !block_opts_secret(from)) {
        from = json_object_get(from, "backing");
    }
    if (!block_opts_set_secret(opts, block_opts_secret(from))) {
        return refuse_plain(errp);
    }
    for (const Prop *prop = crypt_props; from && prop->name; prop++) {
        json_object_set(key_options(opts), prop->name,
                        json_object_get(key_options(from), prop->name));
    }
    return true;
}

bool block_check_still_encrypted(const BlockNode *node, const BlockNode *successor, Error **errp)
{
    return !block_write_crypt(node) || block_write_crypt(successor) || refuse_plain(errp);
}

/* ---- Nodes ---- */

const Crypt *block_write_crypt(const BlockNode *node)
{
    while (node && !node->crypt) {
        node = block_file_child(node);
    }
    return node ? node->crypt : NULL;
}

const Crypt *block_find_crypt(const BlockNode *node)
{
    if (!node || node->crypt) {
        return node ? node->crypt : NULL;
    }
    return block_find_crypt(block_file_child(node)) ?: block_find_crypt(block_backing_child(node));
}

bool block_shares_secret(const BlockNode *source, const BlockNode *successor)
{
    const Crypt *had = block_find_crypt(source), *next = block_write_crypt(successor);

    return !g_strcmp0(had ? had->secret : NULL, next ? next->secret : NULL);
}

static bool lays_bare(const BlockNode *source, const BlockNode *target)
{
    return block_find_crypt(source) && !block_write_crypt(target);
}

static bool check_lasting(const BlockNode *node, Error **errp)
{
    const Crypt *crypt = block_write_crypt(node);

    return !crypt || crypt->secret ||
           error_setg(errp, "the key of '%s' is ephemeral, so nobody could read it later",
                      node->name);
}

bool block_check_scratch(const BlockNode *source, const BlockNode *scratch, Error **errp)
{
    if (lays_bare(source, scratch)) {
        error_setg(errp,
                   "the disk is encrypted, and the scratch file '%s' would have its plain text; "
                   "encrypt that too",
                   block_node_filename(scratch));
        error_append_hint(errp, "add its node with encrypt.format=ephemeral; under libvirt, give "
                                "<scratch> an <encryption>");
        return false;
    }
    return true;
}

/* A server on the network may do the encrypting, as a migration's destination does. */
bool block_check_copy(const BlockNode *source, const BlockNode *target, Error **errp)
{
    if (lays_bare(source, target) && block_descriptor(target) >= 0) {
        warn_report("'%s' is encrypted, and '%s' gets its plain text", block_node_filename(source),
                    block_node_filename(target));
    }
    return check_lasting(target, errp);
}

bool block_check_overlay_key(const BlockNode *source, const BlockNode *overlay, Error **errp)
{
    if (lays_bare(source, overlay)) {
        error_setg(errp,
                   "the disk is encrypted, and the overlay '%s' would have its plain text; encrypt "
                   "that too",
                   block_node_filename(overlay));
        error_append_hint(errp, "under libvirt, give the snapshot's <source> an <encryption>");
        return false;
    }
    if (block_is_exported(source) && !block_shares_secret(source, overlay)) {
        return error_setg(errp, "the overlay of an export needs the key-secret of its base, since "
                                "the next server opens it with that");
    }
    return check_lasting(overlay, errp);
}
