/*
 * Gives a guest that starts whatever the names of its images mean now.
 *
 * The nodes stay, with their options. Only their files change, and what a header says.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/record/record-internal.h"
#include "util/file.h"

/* NULL if @node has no file of its own, or was passed one that nobody has named. */
static const char *name_of(const BlockNode *node)
{
    if (!node->driver->change_file) {
        return NULL;
    }
    return file_is_fdset(opts_text(node->options, "filename")) ? note_peek(node)->name
                                                               : block_node_filename(node);
}

/* A name that this process may not look up counts as unchanged. */
static bool is_replaced(const BlockNode *node)
{
    const char *name = name_of(node);
    g_autoptr(Error) err = NULL;
    struct stat st, own;
    WITHOUT_BQL();
    AUTO_CLOSE int handle = name ? file_open(name, O_PATH, &err) : -1;

    if (handle < 0) {
        return err && err->code != EACCES;
    }
    if (fstat(handle, &st) || fstat(block_descriptor(node), &own)) {
        return true;
    }
    return S_ISBLK(st.st_mode) ? !S_ISBLK(own.st_mode) || st.st_rdev != own.st_rdev
                               : !file_is_same(handle, &own);
}

static const BlockNode *find_replaced(const BlockNode *node)
{
    if (!node || is_replaced(node)) {
        return node;
    }
    return find_replaced(block_file_child(node)) ?: find_replaced(block_backing_child(node));
}

static bool change_file(BlockNode *node, Error **errp)
{
    g_autofree char *name = g_strdup(name_of(node));
    WITHOUT_BQL();

    if (node->active) {
        error_setg(errp, "'%s' has been replaced, but another disk has the old file", name);
        error_append_hint(errp, "restart the server");
        return false;
    }
    if (!node->driver->change_file(node, name, errp)) {
        return false;
    }
    note_report("'%s' has been replaced, and the new file is served", name);
    return true;
}

static bool look_again(BlockNode *node, bool backing_replaced, Error **errp)
{
    const BlockDriver *driver = node->driver;
    WITHOUT_BQL();

    if (driver->follow_header) {
        return driver->follow_header(node, backing_replaced, errp);
    }
    return !driver->look_again || driver->look_again(node, errp);
}

/* The node is drained. A header may lead to other backing files, so those come last. */
static bool renew_tree(BlockNode *node, Error **errp)
{
    BlockNode *backing = node ? block_backing_child(node) : NULL;

    return !node || (renew_tree(block_file_child(node), errp) &&
                     (!is_replaced(node) || change_file(node, errp)) &&
                     (node->active ||
                      look_again(node, backing && is_replaced(block_protocol(backing)), errp)) &&
                     renew_tree(block_backing_child(node), errp));
}

static bool check_alone(const BlockBackend *blk, const BlockNode *replaced, Error **errp)
{
    g_autoptr(GPtrArray) backends = block_backends_above(replaced);

    if (backends->len > 1 || blk->leases ||
        !block_check_untapped(block_skip_filters(blk_node(blk)), NULL)) {
        error_setg(errp,
                   "'%s' has been replaced or removed, but a job or another export has the "
                   "old file",
                   block_node_filename(replaced));
        error_append_hint(errp, "end that first, or restart the server");
        return false;
    }
    return true;
}

/* The markers that led to the old files have nothing to say about the new ones. */
static void forget_predecessors(BlockNode *top)
{
    const BlockNode *protocol = block_protocol(top);

    if (note_peek(protocol)->is_successor) {
        marker_renew_name(name_of(protocol) ?: block_node_filename(top));
    }
    for (BlockNode *base = top; (base = block_backing_child(base));) {
        note_of(base)->marked = false;
    }
}

static bool renew_drained(BlockNode *top, Error **errp)
{
    BLOCK_DRAIN(top);

    return renew_tree(top, errp);
}

/* Its marker will lead to the successor, by the name that counts now. */
static bool is_superseded(const BlockNode *node)
{
    g_auto(Marker) marker = { 0 };

    return !node->active && marker_read(node, &marker, NULL) && marker.state;
}

bool renew_images(BlockBackend *blk, Error **errp)
{
    BLOCK_SCOPE();
    BlockNode *top = blk_claim(blk), *image = block_skip_filters(top);
    bool was_active = top->active;
    const BlockNode *replaced;

    if (image->temporary || image->driver->is_past || is_superseded(image)) {
        return true;
    }
    replaced = find_replaced(top);
    if (!replaced) {
        return was_active || renew_drained(top, errp);
    }
    if (!check_alone(blk, replaced, errp) || !block_node_set_active(top, false, errp)) {
        return false;
    }
    forget_predecessors(image);
    return renew_drained(top, errp) && (!was_active || block_node_set_active(top, true, errp));
}
