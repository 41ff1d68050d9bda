/*
 * Puts another image in the place of a disk's: on top of it, or instead of it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/crypt/crypt.h"
#include "block/crypt/inherit.h"
#include "block/encryption.h"
#include "block/graph.h"
#include "block/qcow2.h"

#include <fcntl.h>
#include <sys/stat.h>

#define TEMPORARY_DIRECTORY "/var/tmp"

static json_t *options_like(const BlockNode *like, const char *path, const char *format, bool bare)
{
    return json_pack("{ss s{ss so} so* sb ss s{sb sb}}", "driver", format, "file", "driver", "file",
                     "filename", json_string_nocheck(path), "backing", bare ? json_null() : NULL,
                     "active", true, "discard", like->discard ? "unmap" : "ignore", "cache",
                     "direct", like->direct, "no-flush", like->no_flush);
}

/* Takes @opts. */
static BlockNode *open_options(const BlockNode *like, json_t *opts, Error **errp)
{
    BlockNode *node = block_node_open_options(opts, errp);

    json_decref(opts);
    if (!node) {
        return NULL;
    }
    node->detect_zeroes = like->detect_zeroes;
    return node;
}

json_t *block_list_allowed(const BlockNode *top)
{
    json_t *paths = json_array();

    for (const BlockNode *node = top; node; node = block_backing_child(node)) {
        json_array_extend(paths, json_object_get(node->options, "allow-backing"));
        if (node != top && block_descriptor(node) >= 0) {
            json_array_append_new(paths, json_string_nocheck(block_node_filename(node)));
        }
    }
    return paths;
}

BlockNode *block_open_like(const BlockNode *like, const char *path, const char *format, bool bare,
                           const char *name, Error **errp)
{
    json_t *opts = options_like(like, path, format, bare);

    json_object_set_new(opts, "read-only", json_boolean(like->read_only));
    json_object_set_new(opts, "force-share", json_boolean(like->force_share));
    if (!block_inherit_key(opts, block_find_crypt(like), errp)) {
        json_decref(opts);
        return NULL;
    }
    if (!bare && g_str_equal(format, "qcow2")) {
        json_object_set_new(opts, "allow-backing",
                            block_list_allowed(block_skip_filters((BlockNode *)like)));
    }
    if (name) {
        json_object_set_new(opts, "node-name", json_string(name));
    }
    return open_options(like, opts, errp);
}

bool block_replace_node(BlockNode *from, BlockNode *to, Error **errp)
{
    g_autoptr(GPtrArray) moved = block_move_users(from, to);

    if (!block_node_apply_perm(to, errp)) {
        block_move_edges(moved, from);
        block_node_apply_perm(to, NULL);
        return false;
    }
    block_node_apply_perm(from, NULL);
    return true;
}

struct BlockSwitch {
    BlockNode *base, *overlay;
    GPtrArray *moved;
    bool was_read_only;
};

void block_switch_end(BlockSwitch *change, bool undo)
{
    Error *err = NULL;

    if (undo) {
        block_move_edges(change->moved, change->base);
        block_set_backing(change->overlay, NULL);
        if (!change->was_read_only && !block_set_read_only(change->base, false, &err)) {
            error_report_err(err);
        }
        block_node_apply_perm(change->base, NULL);
        block_node_apply_perm(change->overlay, NULL);
    }
    g_ptr_array_unref(change->moved);
    g_free(change);
}

BlockSwitch *block_overlay_insert(BlockNode *base, BlockNode *overlay, Error **errp)
{
    BlockSwitch *change;
    BlockEdge *edge = &overlay->children[BLOCK_CHILD_BACKING];
    const BlockEdge *user;

    if (block_backing_depth(base) >= BLOCK_MAX_BACKING_FILES) {
        error_set(errp, 0, "the chain would have more than %d backing files",
                  BLOCK_MAX_BACKING_FILES);
        error_append_hint(errp, "shorten it with block-stream");
        return NULL;
    }
    change = g_new(BlockSwitch, 1);
    *change = (BlockSwitch){ base, overlay, .was_read_only = base->read_only };
    block_set_backing(overlay, base);
    change->moved = block_move_users(base, overlay);
    /* The base keeps its locks until it has been flushed. */
    LIST_FOREACH (user, &overlay->users, link) {
        edge->perm.use |= user->perm.use;
        edge->perm.forbid |= user->perm.forbid;
    }
    if (!block_set_read_only(base, true, errp) || !block_node_apply_perm(overlay, errp)) {
        block_switch_end(change, true);
        return NULL;
    }
    return change;
}

/* ---- snapshot=on ---- */

/* The file has no name once it is open, so it cannot be left behind. */
static BlockNode *open_temporary(const BlockNode *base, Error **errp)
{
    const char *directory = g_getenv("TMPDIR") ?: TEMPORARY_DIRECTORY;
    g_autofree char *path = g_build_filename(directory, "virtlane.XXXXXX", NULL);
    AUTO_CLOSE int fd = g_mkstemp_full(path, O_WRONLY | O_CLOEXEC, S_IRUSR | S_IWUSR);
    BlockNode *overlay = NULL;

    if (fd < 0) {
        error_setg_errno(errp, errno, "cannot create a temporary overlay in '%s'", directory);
        error_append_hint(errp, "set TMPDIR to a directory with room for the guest's writes");
        return NULL;
    }
    if (qcow2_create(fd, block_node_size(base), NULL, NULL, errp)) {
        json_t *opts = options_like(base, path, "qcow2", true);

        json_object_set_new(opts, "cache", json_pack("{sb}", "no-flush", true));
        if (block_find_crypt(base)) {
            block_opts_set_ephemeral(opts);
        }
        overlay = open_options(base, opts, errp);
    }
    unlink(path);
    return overlay;
}

bool block_add_temporary_overlay(BlockEdge *edge, Error **errp)
{
    BlockNode *base, *overlay;
    BlockSwitch *change;

    if (!edge->node->active) {
        return error_setg(errp, "a disk with snapshot=on cannot be migrated, or be inactive");
    }
    /* The lock comes first, so that nobody takes a snapshot after we have looked for one. */
    if (!block_edge_wait_for_perm(edge, (BlockPerm){ BLOCK_PERM_READ, BLOCK_PERM_WRITE }, errp) ||
        !block_observer.taken(edge, errp)) {
        return false;
    }
    base = block_skip_filters(edge->node);
    overlay = open_temporary(base, errp);
    change = overlay ? block_overlay_insert(base, overlay, errp) : NULL;
    if (!change) {
        return false;
    }
    block_switch_end(change, false);
    overlay->temporary = overlay->owned = true;
    for (BlockNode *filter = edge->node; filter != overlay; filter = block_file_child(filter)) {
        filter->read_only = false;
    }
    return block_edge_set_perm(edge, (BlockPerm){ 0 }, errp);
}
