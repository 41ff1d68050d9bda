/*
 * Opens the backing file that an image's header names.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

#include "block/crypt/inherit.h"
#include "block/graph.h"
#include "block/qcow2.h"
#include "util/file.h"

/* How many images above @node are opening their backing files. */
static unsigned depth_of(const BlockNode *node)
{
    unsigned depth = 0;

    while ((node = node->opener)) {
        depth += node->driver == &block_driver_qcow2;
    }
    return depth;
}

/* Whether @node, or one of those, has the file @st open. */
static bool in_chain(const BlockNode *node, const struct stat *st)
{
    for (; node; node = node->opener) {
        const BlockNode *protocol = block_protocol(node);

        if (protocol->driver->descriptor &&
            file_is_same(protocol->driver->descriptor(protocol), st)) {
            return true;
        }
    }
    return false;
}

/* A name is relative to the directory of the image, as that was given. */
static char *resolve_name(const char *image, const char *name, Error **errp)
{
    g_autofree char *directory = g_path_get_dirname(image);

    if (name[strcspn(name, ":/")] == ':') {
        error_setg(errp, "its backing file has a protocol, and only local files are supported");
        error_append_hint(errp, "name a node with backing=, or use 'qemu-img rebase -u'");
        return NULL;
    }
    return g_path_is_absolute(name) ? g_strdup(name) : g_build_filename(directory, name, NULL);
}

/* The backing file's own header only ever leads to a refusal. */
static const char *choose_format(const Qcow2 *s, const char *path, int fd, Error **errp)
{
    const char *format = s->header.backing_format, *found;

    if (format && *format) {
        if (g_str_equal(format, "qcow2") || g_str_equal(format, "luks")) {
            return format;
        }
        if (g_str_equal(format, "raw") || g_str_equal(format, "file") ||
            g_str_equal(format, "host_device")) {
            return "raw";
        }
        g_autofree char *printable = g_strescape(format, NULL);

        error_setg(errp, "its backing file has the format '%s', which is not supported", printable);
        error_append_hint(errp, "'qemu-img convert -O qcow2' makes one image of the two");
        return NULL;
    }
    found = block_probe_fd(fd);
    if (found && !block_probe_is_archive(found)) {
        error_setg(errp, "it does not record the format of its backing file '%s'", path);
        error_append_hint(errp,
                          "only if that was made as %s, and never was a raw disk, run 'qemu-img "
                          "rebase -u -F %s -b BACKING IMAGE'",
                          found, found);
        return NULL;
    }
    return "raw";
}

static bool is_encrypted(const char *format, int fd)
{
    Qcow2Header header = { 0 };
    bool encrypted = g_str_equal(format, "qcow2")
                         ? qcow2_header_peek(fd, &header) && header.encrypted
                         : g_str_equal(format, "luks");

    qcow2_header_free(&header);
    return encrypted;
}

/* An encrypted backing file gets the secret of the nearest image above it that has one. */
static bool pass_secret_on(const BlockNode *node, json_t *opts, const char *path, Error **errp)
{
    for (; node; node = node->opener) {
        if (node->crypt && node->crypt->secret) {
            return block_inherit_key(opts, node->crypt, errp);
        }
    }
    error_setg(errp, "its backing file '%s' is encrypted, and it is not", path);
    error_append_hint(errp, "if its own writes are meant to be plain text, give that file a node "
                            "with a key-secret, and name the node with backing=");
    return false;
}

static bool open_admitted(Qcow2 *s, const char *path, int fd, Error **errp)
{
    g_autoptr(json_t) opts = NULL;
    const char *format;
    struct stat st = { 0 };

    if (fstat(fd, &st) == 0 && in_chain(s->node, &st)) {
        return error_setg(errp, "its backing file '%s' makes a loop", path);
    }
    format = choose_format(s, path, fd, errp);
    if (!format) {
        return false;
    }
    note_report("'%s' has the backing file '%s'", block_node_filename(s->node), path);
    opts = json_pack("{ss s{ss so}}", "driver", format, "file", "driver",
                     S_ISBLK(st.st_mode) ? "host_device" : "file", "filename",
                     json_string_nocheck(path));
    if (is_encrypted(format, fd) && !pass_secret_on(s->node, opts, path, errp)) {
        return false;
    }
    if (!block_node_open_child(s->node, BLOCK_CHILD_BACKING, opts, errp)) {
        /* Once only: the rest of a long chain would bury the cause. */
        if (!depth_of(s->node)) {
            error_prepend(errp, "in its backing chain: ");
        }
        return false;
    }
    return file_is_same(block_descriptor(block_backing_child(s->node)), &st) ||
           error_setg(errp, "its backing file '%s' has been replaced while it was opened", path);
}

static bool open_named(Qcow2 *s, const char *path, Error **errp)
{
    AUTO_CLOSE int fd = qcow2_admit_backing(s->node, path, errp);

    return fd >= 0 && open_admitted(s, path, fd, errp);
}

bool qcow2_open_backing(Qcow2 *s, Error **errp)
{
    const BlockEdge *edge = &s->node->children[BLOCK_CHILD_BACKING];
    g_autofree char *path = NULL;
    bool ok = true;

    if (!edge->node && s->header.backing_name && !s->node->backing_given) {
        if (depth_of(s->node) == BLOCK_MAX_BACKING_FILES) {
            error_setg(errp, "the chain has more than %d backing files", BLOCK_MAX_BACKING_FILES);
            error_append_hint(errp, "'qemu-img convert' makes a copy that has none");
            return false;
        }
        path = resolve_name(block_node_filename(s->node), s->header.backing_name, errp);
        ok = path && open_named(s, path, errp);
    }
    s->backing = edge->node;
    return ok;
}

/* What it has had stays allowed. */
static void drop_backing(BlockNode *node)
{
    WITH_BQL();
    BlockNode *old = block_backing_child(node);

    if (old) {
        json_object_set_new(node->options, "allow-backing", block_list_allowed(node));
        block_set_backing(node, NULL);
        if (!old->owned && !block_node_users(old)) {
            block_node_close(old);
        }
    }
}

bool qcow2_reopen_backing(Qcow2 *s, Error **errp)
{
    bool ok;

    drop_backing(s->node);
    ok = qcow2_open_backing(s, errp);
    WITH_BQL();

    block_set_backing(s->node, s->backing); /* for the channels */
    return ok;
}

char **qcow2_read_chain(const char *path)
{
    GPtrArray *chain = g_ptr_array_new();
    g_autofree char *image = g_strdup(path);

    while (image && chain->len < BLOCK_MAX_BACKING_FILES) {
        AUTO_CLOSE int fd = open(image, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        Qcow2Header header = { 0 };
        char *next = qcow2_header_peek(fd, &header) && header.backing_name
                         ? resolve_name(image, header.backing_name, NULL)
                         : NULL;

        g_clear_pointer(&image, g_free);
        if (next) {
            g_ptr_array_add(chain, file_resolve(next));
            image = g_strcmp0(header.backing_format, "qcow2") ? NULL : g_strdup(next);
        }
        g_free(next);
        qcow2_header_free(&header);
    }
    g_ptr_array_add(chain, NULL);
    return (char **)g_ptr_array_free(chain, false);
}
