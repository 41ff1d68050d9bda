/*
 * Changes to the graph under running disks. Each holds the BQL from start to end, so that nobody
 * sees it half done.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"

struct BlockRewiring {
    GPtrArray *backends;
    GPtrArray *leaves; /* channels of protocols, which may be slow to close and to open */
};

static void hold_leaves(NodeChannel *channel, GPtrArray *leaves)
{
    for (; channel; channel = channel->backing) {
        if (channel->file) {
            hold_leaves(channel->file, leaves);
        } else {
            channel->refs++;
            g_ptr_array_add(leaves, channel);
        }
    }
}

BlockRewiring *block_rewire_begin(const BlockNode *node)
{
    BlockRewiring rewiring = {
        block_backends_above(node),
        g_ptr_array_new_with_free_func((GDestroyNotify)block_node_channel_put),
    };
    BlockChannel *channel;

    for (unsigned i = 0; i < rewiring.backends->len; i++) {
        BlockBackend *blk = rewiring.backends->pdata[i];

        LIST_FOREACH (channel, &blk->channels, link) {
            assert(blk->drains);
            hold_leaves(channel->top, rewiring.leaves);
            block_channel_unbind(channel);
        }
    }
    return g_memdup2(&rewiring, sizeof(rewiring));
}

void block_rewire_end(BlockRewiring *rewiring)
{
    BlockChannel *channel;

    for (unsigned i = 0; i < rewiring->leaves->len; i++) {
        block_node_route(rewiring->leaves->pdata[i]);
    }
    for (unsigned i = 0; i < rewiring->backends->len; i++) {
        LIST_FOREACH (channel, &((BlockBackend *)rewiring->backends->pdata[i])->channels, link) {
            block_channel_bind(channel, NULL);
        }
    }
    g_ptr_array_unref(rewiring->leaves);
    g_ptr_array_unref(rewiring->backends);
    g_free(rewiring);
}

/* Keeps block_nodes in its order, and the heights true. */
static void move_behind_children(BlockNode *node)
{
    const BlockEdge *edge;

    TAILQ_REMOVE(&block_nodes, node, link);
    TAILQ_INSERT_TAIL(&block_nodes, node, link);
    LIST_FOREACH (edge, &node->users, link) {
        if (edge->parent) {
            edge->parent->height = MAX(edge->parent->height, node->height + 1);
            move_behind_children(edge->parent);
        }
    }
}

/* ---- The users of a node ---- */

static bool is_backing_edge(const BlockEdge *edge)
{
    return edge->parent && edge == &edge->parent->children[BLOCK_CHILD_BACKING];
}

static bool refuse_parent(const BlockEdge *edge, Error **errp)
{
    error_setg(errp, "the node '%s' is in use by the node '%s'", edge->node->name, edge->user);
    error_append_hint(errp, "name the node that the device or the export has");
    return false;
}

/* As block_check_movable(), but it may be a backing file. */
static bool check_filterable(const BlockNode *node, Error **errp)
{
    const BlockEdge *edge;

    LIST_FOREACH (edge, &node->users, link) {
        if (edge->parent && !edge->parent->driver->is_filter && !is_backing_edge(edge)) {
            return refuse_parent(edge, errp);
        }
    }
    return true;
}

bool block_check_movable(const BlockNode *node, Error **errp)
{
    const BlockEdge *edge;

    LIST_FOREACH (edge, &node->users, link) {
        if (edge->parent && !edge->parent->driver->is_filter) {
            return refuse_parent(edge, errp);
        }
        if (edge->parent && !block_check_movable(edge->parent, errp)) {
            return false;
        }
    }
    return true;
}

static void move_edge(BlockEdge *edge, BlockNode *to)
{
    LIST_REMOVE(edge, link);
    LIST_INSERT_HEAD(&to->users, edge, link);
    edge->node = to;
}

GPtrArray *block_move_users(BlockNode *from, BlockNode *to)
{
    BlockRewiring *rewiring = block_rewire_begin(from);
    GPtrArray *moved = g_ptr_array_new();
    BlockEdge *next;

    for (BlockEdge *edge = LIST_FIRST(&from->users); edge; edge = next) {
        next = LIST_NEXT(edge, link);
        if (edge->parent != to && !edge->tap && !is_backing_edge(edge)) {
            move_edge(edge, to);
            g_ptr_array_add(moved, edge);
        }
    }
    move_behind_children(to);
    block_rewire_end(rewiring);
    return moved;
}

void block_move_edges(const GPtrArray *edges, BlockNode *to)
{
    for (unsigned i = 0; i < edges->len; i++) {
        BlockEdge *edge = edges->pdata[i];
        BlockRewiring *rewiring = block_rewire_begin(edge->node);

        move_edge(edge, to);
        move_behind_children(to);
        block_rewire_end(rewiring);
    }
}

/* ---- Filters ---- */

BlockNode *block_insert_filter(BlockNode *node, const BlockDriver *driver, void *state,
                               const char *name, Error **errp)
{
    BlockNode *filter;
    const BlockEdge *edge;

    if (!check_filterable(node, errp) ||
        (name &&
         (!block_name_check("filter-node-name", name, errp) || !block_name_free(name, errp)))) {
        return NULL;
    }
    filter = g_new0(BlockNode, 1);
    *filter = (BlockNode){
        .driver = driver,
        .state = state,
        .name = name ? g_strdup(name) : block_new_name(),
        .read_only = node->read_only,
        .direct = node->direct,
        .no_flush = node->no_flush,
        .discard = node->discard,
        .active = node->active,
        .owned = true,
        .height = node->height + 1,
        .children[BLOCK_CHILD_FILE].parent = filter,
    };
    block_try_claim(filter, NULL);
    block_node_list(filter);
    block_edge_attach(&filter->children[BLOCK_CHILD_FILE], node, filter->name);
    g_ptr_array_unref(block_move_users(node, filter));
    /* In all, the node is asked for what it was before. */
    LIST_FOREACH (edge, &filter->users, link) {
        filter->children[BLOCK_CHILD_FILE].perm.use |= edge->perm.use;
        filter->children[BLOCK_CHILD_FILE].perm.forbid |= edge->perm.forbid;
    }
    return filter;
}

void block_remove_filter(BlockNode *filter)
{
    BlockDrain *drain = block_drain_filter(filter);
    BlockTap *tap;

    g_ptr_array_unref(block_move_users(filter, block_file_child(filter)));
    block_drain_end(drain);
    while ((tap = LIST_FIRST(&filter->taps))) {
        block_tap_unfeed(tap);
    }
    filter->active = false; /* it has nothing to flush */
    filter->state = NULL;
    block_node_close(filter);
}

BlockNode *block_above_implicit(BlockNode *node)
{
    const BlockEdge *edge;

    LIST_FOREACH (edge, &node->users, link) {
        if (edge->parent && edge->parent->driver->is_implicit) {
            return block_above_implicit(edge->parent);
        }
    }
    return node;
}

/* ---- Backing files ---- */

void block_set_backing(BlockNode *node, BlockNode *backing)
{
    BlockRewiring *rewiring = block_rewire_begin(node);
    BlockEdge *edge = &node->children[BLOCK_CHILD_BACKING];

    if (g_steal_pointer(&edge->node)) {
        LIST_REMOVE(edge, link);
    }
    if (backing) {
        edge->parent = node;
        node->height = MAX(node->height, backing->height + 1);
        block_edge_attach(edge, backing, node->name);
        move_behind_children(node);
    }
    node->backing_given = backing && !node->names_backing;
    node->driver->backing_changed(node);
    block_rewire_end(rewiring);
}

bool block_chain_contains(const BlockNode *top, const BlockNode *node)
{
    for (; top; top = top->driver->is_filter ? block_file_child(top) : block_backing_child(top)) {
        if (top == node) {
            return true;
        }
    }
    return false;
}

BlockNode *block_image_above(BlockNode *top, const BlockNode *base)
{
    while (top && block_backing_child(top) != base) {
        top = block_backing_child(top);
    }
    return top;
}

BlockNode *block_overlay_of(const BlockNode *base)
{
    const BlockEdge *edge;

    LIST_FOREACH (edge, &base->users, link) {
        if (is_backing_edge(edge)) {
            return edge->parent;
        }
    }
    return NULL;
}
