/*
 * Active and inactive nodes: handing an image over to another process, and taking it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"

bool block_node_is_active(const BlockNode *node)
{
    return node->active;
}

static void tell_users(const BlockNode *node, bool active)
{
    const BlockEdge *edge;

    LIST_FOREACH (edge, &node->users, link) {
        if (edge->blk && edge->blk->attached && edge->blk->user.active_changed) {
            edge->blk->user.active_changed(edge->blk->user.opaque, active);
        }
    }
}

/* ---- Going inactive ---- */

static bool call_hook(bool (*hook)(BlockNode *, Error **), BlockNode *node, Error **errp)
{
    WITHOUT_BQL();

    return !hook || hook(node, errp);
}

static void doubt_bitmaps(BlockNode *node)
{
    BlockBitmap *bitmap;

    BLOCK_FOREACH_BITMAP (bitmap, node) {
        block_bitmap_doubt(bitmap, "its image was handed over, and it was not stored");
    }
}

bool block_node_deactivate(BlockNode *node, Error **errp)
{
    if (!block_node_flush(node, errp) || !call_hook(node->driver->deactivate, node, errp)) {
        return false;
    }
    block_observer.releasing(node);
    doubt_bitmaps(node);
    node->active = false;
    block_node_apply_perm(node, NULL);
    return true;
}

static void cut_taps(const BlockNode *node)
{
    const BlockEdge *edge;

    LIST_FOREACH (edge, &node->users, link) {
        if (edge->tap) {
            edge->tap->lost(edge->tap);
            block_tap_cut(edge->tap);
        }
    }
}

static bool deactivate_used(BlockNode *node, Error **errp)
{
    bool ok;

    node->leaving = true;
    cut_taps(block_skip_filters(node));
    cut_taps(node);
    tell_users(node, false);
    {
        BLOCK_DRAIN(node);

        ok = block_node_deactivate(node, errp);
    }
    node->leaving = false;
    if (!ok) {
        tell_users(node, true);
    }
    return ok;
}

static const BlockNode *active_parent(const BlockNode *node)
{
    const BlockEdge *edge;

    LIST_FOREACH (edge, &node->users, link) {
        if (edge->parent && edge->parent->active) {
            return edge->parent;
        }
    }
    return NULL;
}

/* A child that another active node needs stays active. */
static bool deactivate_tree(BlockNode *node, Error **errp)
{
    if (!node || active_parent(node)) {
        return true;
    }
    if (node->temporary) {
        return error_setg(errp, "a disk with snapshot=on cannot be handed over to another process");
    }
    if (node->active && !deactivate_used(node, errp)) {
        return false;
    }
    return deactivate_tree(block_file_child(node), errp) &&
           deactivate_tree(block_backing_child(node), errp);
}

/* ---- Going active ---- */

static bool is_waking(const BlockNode *node)
{
    return node->waking && block_is_mine(node);
}

static bool lock_waking(Error **errp)
{
    BlockNode *node;

    TAILQ_FOREACH_REVERSE (node, &block_nodes, BlockNodeList, link) {
        if (is_waking(node) && !block_node_apply_perm(node, errp)) {
            return false;
        }
    }
    return true;
}

/* Children first. A file that was active all along held no lock, so its pages are stale too. */
static bool reload_tree(BlockNode *node, Error **errp)
{
    if (!node || (!node->waking && block_file_child(node))) {
        return true;
    }
    if (!reload_tree(block_file_child(node), errp) ||
        !reload_tree(block_backing_child(node), errp) ||
        !call_hook(node->driver->activate, node, errp)) {
        return false;
    }
    block_bitmaps_resize(node);
    return true;
}

static bool reload_waking(Error **errp)
{
    BlockNode *node;

    TAILQ_FOREACH (node, &block_nodes, link) {
        if (is_waking(node) && !active_parent(node) && !reload_tree(node, errp)) {
            return false;
        }
    }
    return true;
}

/* Whoever had the images meanwhile may have taken a snapshot, or committed one. */
static bool follow_waking(Error **errp)
{
    BlockBackend *blk;

    TAILQ_FOREACH (blk, &block_backends, link) {
        if (is_waking(block_skip_filters(blk_node(blk))) &&
            !block_observer.taken(&blk->edge, errp)) {
            return false;
        }
    }
    return true;
}

/* Parents first, so that each can still write to its children. */
static void undo_waking(void)
{
    BlockNode *node;

    TAILQ_FOREACH_REVERSE (node, &block_nodes, BlockNodeList, link) {
        if (is_waking(node)) {
            call_hook(node->driver->deactivate, node, NULL);
            block_observer.releasing(node);
            node->active = node->waking = false;
            block_node_apply_perm(node, NULL);
        }
    }
}

static void add_inactive(BlockNode *node, GPtrArray *nodes)
{
    if (node && !node->active) {
        g_ptr_array_add(nodes, node);
        add_inactive(block_file_child(node), nodes);
        add_inactive(block_backing_child(node), nodes);
    }
}

/* No image is read or written unless all the locks are had. */
static bool activate(const GPtrArray *nodes, Error **errp)
{
    BlockDrain *drain = block_drain_nodes((BlockNode **)nodes->pdata, nodes->len);
    BlockNode *node;
    bool ok;

    for (unsigned i = 0; i < nodes->len; i++) {
        node = nodes->pdata[i];
        node->active = node->waking = true;
    }
    ok = lock_waking(errp) && reload_waking(errp) && follow_waking(errp);
    if (!ok) {
        undo_waking();
    }
    block_drain_end(drain);
    TAILQ_FOREACH (node, &block_nodes, link) {
        if (is_waking(node)) {
            node->waking = false;
            tell_users(node, true);
        }
    }
    return ok;
}

static bool activate_tree(BlockNode *top, Error **errp)
{
    g_autoptr(GPtrArray) nodes = g_ptr_array_new();

    add_inactive(top, nodes);
    return activate(nodes, errp);
}

bool block_node_set_active(BlockNode *node, bool active, Error **errp)
{
    BLOCK_SCOPE();
    const BlockNode *parent;

    node = block_above_implicit(block_claim_at(&node));
    parent = active_parent(node);
    if (active) {
        return node->active || activate_tree(node, errp);
    }
    if (parent) {
        error_setg(errp, "the node '%s' is in use by the active node '%s'", node->name,
                   parent->name);
        error_append_hint(errp, "make that node inactive instead");
        return false;
    }
    return deactivate_tree(node, errp);
}

static GPtrArray *list_inactive(void)
{
    GPtrArray *nodes = g_ptr_array_new();
    BlockNode *node;

    TAILQ_FOREACH (node, &block_nodes, link) {
        if (!node->active || node->leaving || node->waking) {
            g_ptr_array_add(nodes, node);
        }
    }
    return nodes;
}

bool block_set_all_active(bool active, Error **errp)
{
    BLOCK_SCOPE();
    g_autoptr(GPtrArray) inactive = list_inactive();
    BlockNode *node;

    if (active && !inactive->len) {
        return true; /* without a wait for a disk that is busy */
    }
    block_claim_all();
    if (active) {
        g_ptr_array_unref(inactive);
        inactive = list_inactive();
        return activate(inactive, errp);
    }
    /* Parents first. */
    TAILQ_FOREACH_REVERSE (node, &block_nodes, BlockNodeList, link) {
        if (block_is_mine(node) && !deactivate_tree(node, errp)) {
            return false;
        }
    }
    return true;
}

bool block_read_sizes(Error **errp)
{
    BLOCK_SCOPE();
    g_autoptr(GPtrArray) nodes = (block_claim_all(), list_inactive());
    g_autoptr(BlockDrain) drain = block_drain_nodes((BlockNode **)nodes->pdata, nodes->len);
    bool ok = true;

    for (unsigned i = 0; ok && i < nodes->len; i++) {
        BlockNode *node = nodes->pdata[i];

        ok = call_hook(node->driver->look_again ?: node->driver->activate, node, errp);
    }
    return drain && ok;
}

/* ---- Images that are held only while somebody needs them ---- */

bool blk_take_image(BlockBackend *blk, Error **errp)
{
    BLOCK_SCOPE();

    blk_claim(blk);
    blk->idle = false;
    return block_node_set_active(blk_node(blk), true, errp);
}

static bool has_taps(BlockNode *node)
{
    return node && (!block_check_untapped(node, NULL) || has_taps(block_file_child(node)) ||
                    has_taps(block_backing_child(node)));
}

bool blk_release_image(BlockBackend *blk, bool handover, Error **errp)
{
    BLOCK_SCOPE();
    BlockNode *node = blk_claim(blk);

    /* A node that others share is not this one's to give away. */
    if (!node->active || block_node_users(node) > 1) {
        return true;
    }
    blk->idle = !handover && (blk->leases || has_taps(node));
    return blk->idle || block_node_set_active(node, false, errp);
}

void block_release_idle(void)
{
    BlockBackend *blk;

    TAILQ_FOREACH (blk, &block_backends, link) {
        Error *err = NULL;

        if (blk->idle && !blk->has_guest && block_is_mine(blk_node(blk)) &&
            !blk_release_image(blk, false, &err)) {
            error_prepend(&err, "%s: the image stays locked: ", blk->user.name);
            error_report_err(err);
        }
    }
}
