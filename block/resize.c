/*
 * Resizes a node under its users.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"

static bool resize_driver(BlockNode *node, uint64_t size, Error **errp)
{
    WITHOUT_BQL();

    return node->driver->resize(node, size, errp);
}

/* Tell @node, and the filters and raw nodes above it. */
static void follow_size(BlockNode *node)
{
    const BlockEdge *edge;

    block_bitmaps_resize(node);
    block_observer.changed(node);
    LIST_FOREACH (edge, &node->users, link) {
        if (edge->parent && block_file_child(edge->parent) == node) {
            follow_size(edge->parent);
        }
    }
}

static bool check_resizable(const BlockNode *node, uint64_t size, Error **errp)
{
    const BlockEdge *edge;

    LIST_FOREACH (edge, &node->users, link) {
        if (edge->parent && block_file_child(edge->parent) == node &&
            !check_resizable(edge->parent, size, errp)) {
            return false;
        }
    }
    return block_check_untapped(node, errp) && block_bitmaps_check_resize(node, size, errp);
}

bool block_node_set_size(BlockNode *node, uint64_t size, Error **errp)
{
    bool ok = resize_driver(node, size, errp);

    block_protocol(node)->untouched = false;
    follow_size(block_protocol(node));
    return ok;
}

bool block_node_resize(BlockNode *node, uint64_t size, Error **errp)
{
    BLOCK_SCOPE();
    BlockEdge edge = { 0 };
    bool ok;

    block_claim_at(&node);
    if (node->read_only || !node->active) {
        return error_setg(errp, "the node '%s' is %s, so it cannot be resized", node->name,
                          node->active ? "read-only" : "inactive");
    }
    if (size % BLOCK_SECTOR_SIZE || size > INT64_MAX) {
        return error_setg(errp, "the size must be a multiple of %d below 8 EiB", BLOCK_SECTOR_SIZE);
    }
    if (!check_resizable(block_protocol(node), size, errp)) {
        return false;
    }
    BLOCK_DRAIN(node);

    block_edge_attach(&edge, node, "block_resize");
    ok = block_edge_set_perm(&edge, (BlockPerm){ .use = BLOCK_PERM_RESIZE }, errp) &&
         block_node_set_size(node, size, errp);
    block_edge_detach(&edge);
    return ok;
}
