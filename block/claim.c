/*
 * Claims: how control threads keep out of each other's nodes while they wait without the BQL.
 *
 * Nodes that are connected are claimed together, so a stalled disk holds up only those who want it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"

typedef struct BlockScope BlockScope;
struct BlockScope {
    unsigned depth;
    const BlockScope *awaited;
    LIST_HEAD(, BlockNode) nodes;
};

static __thread BlockScope mine;
static GSList *waiters; /* BlockScope */
static pthread_cond_t scope_ended = PTHREAD_COND_INITIALIZER;

void block_scope_begin(void)
{
    mine.depth++;
}

static BlockNode *find_orphan(void)
{
    BlockNode *node;

    LIST_FOREACH (node, &mine.nodes, claim_link) {
        if (!node->owned && LIST_EMPTY(&node->users)) {
            break;
        }
    }
    return node;
}

void block_scope_end(const int *unused)
{
    BlockNode *node;

    if (mine.depth > 1) {
        mine.depth--;
        return;
    }
    while ((node = find_orphan())) {
        block_node_close(node);
    }
    while ((node = LIST_FIRST(&mine.nodes))) {
        block_unclaim(node);
    }
    mine.depth = 0;
    for (const GSList *item = waiters; item; item = item->next) {
        BlockScope *waiter = item->data;

        waiter->awaited = waiter->awaited == &mine ? NULL : waiter->awaited;
    }
    pthread_cond_broadcast(&scope_ended);
}

bool block_is_mine(const BlockNode *node)
{
    return node->scope == &mine;
}

void block_unclaim(BlockNode *node)
{
    if (node->scope) {
        LIST_REMOVE(node, claim_link);
        node->scope = NULL;
    }
}

static void take(BlockNode *node, GPtrArray *taken)
{
    if (node && !node->scope) {
        node->scope = &mine;
        LIST_INSERT_HEAD(&mine.nodes, node, claim_link);
        g_ptr_array_add(taken, node);
    }
}

static void take_connected(BlockNode *first)
{
    g_autoptr(GPtrArray) taken = g_ptr_array_new();
    const BlockEdge *edge;
    const BlockTap *tap;

    take(first, taken);
    for (unsigned i = 0; i < taken->len; i++) {
        BlockNode *node = taken->pdata[i];

        take(block_file_child(node), taken);
        take(block_backing_child(node), taken);
        LIST_FOREACH (edge, &node->users, link) {
            take(edge->tap ? edge->tap->feeder : edge->parent, taken);
        }
        LIST_FOREACH (tap, &node->taps, link) {
            take(tap->edge.node, taken);
        }
    }
}

BlockClaim block_try_claim(BlockNode *node, Error **errp)
{
    if (!mine.depth || block_is_mine(node)) {
        return BLOCK_CLAIMED;
    }
    if (!node->scope) {
        take_connected(node);
        return BLOCK_CLAIMED;
    }
    for (const BlockScope *scope = node->scope; scope; scope = scope->awaited) {
        if (scope == &mine) {
            error_set(errp, 0, "the node '%s' is busy with a command that waits for this one",
                      node->name);
            error_append_hint(errp, "try again");
            return BLOCK_DEADLOCKED;
        }
    }
    mine.awaited = node->scope;
    waiters = g_slist_prepend(waiters, &mine);
    bql_wait(&scope_ended);
    waiters = g_slist_remove(waiters, &mine);
    mine.awaited = NULL;
    return BLOCK_WAITED;
}

BlockNode *block_claim_at(BlockNode *const *place)
{
    BlockClaim result = BLOCK_WAITED;

    while (*place && result == BLOCK_WAITED) {
        result = block_try_claim(*place, NULL);
    }
    assert(result != BLOCK_DEADLOCKED);
    return *place;
}

void block_claim_all(void)
{
    BlockNode *node;

    for (;;) {
        TAILQ_FOREACH (node, &block_nodes, link) {
            if (node->scope && !block_is_mine(node)) {
                break;
            }
        }
        if (!node) {
            break;
        }
        block_try_claim(node, NULL);
    }
    TAILQ_FOREACH (node, &block_nodes, link) {
        take_connected(node);
    }
}
