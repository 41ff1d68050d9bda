/*
 * Drains: stopping the requests that reach a node, and waiting for those that are under way.
 *
 * Backends stop first, because their requests may be waiting for work that goes through a tap.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"

/* ---- Taps ---- */

void block_tap_attach(BlockTap *tap, BlockNode *node, BlockNode *feeder, const char *user)
{
    tap->edge.tap = tap;
    tap->feeder = feeder;
    block_protocol(node)->untouched = false;
    pthread_mutex_init(&tap->lock, NULL);
    pthread_cond_init(&tap->changed, NULL);
    if (feeder) {
        LIST_INSERT_HEAD(&feeder->taps, tap, link);
    }
    block_edge_attach(&tap->edge, node, user);
}

void block_tap_unfeed(BlockTap *tap)
{
    if (tap->feeder) {
        LIST_REMOVE(tap, link);
        tap->feeder = NULL;
    }
}

void block_tap_cut(BlockTap *tap)
{
    MUTEX_GUARD(&tap->lock);

    tap->cut = true;
    pthread_cond_broadcast(&tap->changed);
}

bool block_tap_await(BlockTap *tap, uint64_t deadline)
{
    WITHOUT_BQL();
    MUTEX_GUARD(&tap->lock);

    while (tap->users && cond_wait_until(&tap->changed, &tap->lock, deadline)) {
    }
    return !tap->users;
}

void block_tap_detach(BlockTap *tap)
{
    if (tap->edge.node) {
        block_tap_cut(tap);
        block_tap_await(tap, NO_DEADLINE);
        block_tap_unfeed(tap);
        block_edge_detach(&tap->edge);
    }
}

BlockNode *block_tap_enter(BlockTap *tap)
{
    MUTEX_GUARD(&tap->lock);

    while (tap->drains && !tap->cut) {
        pthread_cond_wait(&tap->changed, &tap->lock);
    }
    tap->users += !tap->cut;
    return tap->cut ? NULL : tap->edge.node;
}

void block_tap_leave(BlockTap *tap)
{
    MUTEX_GUARD(&tap->lock);

    if (!--tap->users && (tap->drains || tap->cut)) {
        pthread_cond_broadcast(&tap->changed);
    }
}

int block_tap_execute(BlockTap *tap, BlockRequest *req)
{
    BlockNode *node = block_tap_enter(tap);
    int ret = node ? block_execute(node, req) : -ECANCELED;

    if (node) {
        block_tap_leave(tap);
    }
    return ret;
}

static void count_drain(BlockTap *tap, int change)
{
    MUTEX_GUARD(&tap->lock);

    tap->drains += change;
    pthread_cond_broadcast(&tap->changed);
}

static bool check_taps(const BlockNode *node, bool all, Error **errp)
{
    const BlockEdge *edge;

    LIST_FOREACH (edge, &node->users, link) {
        if (edge->tap && (all || edge->tap->exclusive)) {
            error_setg(errp, "the node '%s' is in use by %s", node->name, edge->user);
            error_append_hint(errp, "wait for its end, or cancel it");
            return false;
        }
    }
    return true;
}

bool block_check_untapped(const BlockNode *node, Error **errp)
{
    return check_taps(node, true, errp);
}

bool block_check_tappable(const BlockNode *node, Error **errp)
{
    return check_taps(node, false, errp);
}

/* ---- Drains ---- */

struct BlockDrain {
    GPtrArray *backends, *taps;
};

static void collect(const BlockNode *node, GHashTable *seen, GPtrArray *backends, GPtrArray *taps)
{
    const BlockEdge *edge;

    if (!node || !g_hash_table_add(seen, (void *)node)) {
        return;
    }
    LIST_FOREACH (edge, &node->users, link) {
        if (edge->blk) {
            g_ptr_array_add(backends, edge->blk);
        } else if (!edge->tap) {
            collect(edge->parent, seen, backends, taps);
        } else if (taps) {
            g_ptr_array_add(taps, edge->tap);
            collect(edge->tap->feeder, seen, backends, taps);
        }
    }
}

GPtrArray *block_backends_above(const BlockNode *node)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    GPtrArray *backends = g_ptr_array_new();

    collect(node, seen, backends, NULL);
    return backends;
}

bool block_is_exported(const BlockNode *node)
{
    g_autoptr(GPtrArray) backends = block_backends_above(node);

    for (unsigned i = 0; i < backends->len; i++) {
        if (((BlockBackend *)backends->pdata[i])->user.is_export) {
            return true;
        }
    }
    return false;
}

static BlockDrain *begin(BlockNode *const *nodes, size_t count, bool from_storage)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    BlockDrain drain = { g_ptr_array_new(), g_ptr_array_new() };

    for (size_t i = 0; i < count; i++) {
        assert(block_is_mine(nodes[i]));
        collect(from_storage ? block_protocol(nodes[i]) : nodes[i], seen, drain.backends,
                drain.taps);
    }
    for (unsigned i = 0; i < drain.backends->len; i++) {
        blk_drain_begin(drain.backends->pdata[i]);
    }
    for (unsigned i = 0; i < drain.backends->len; i++) {
        blk_drain_wait(drain.backends->pdata[i]);
    }
    for (unsigned i = 0; i < drain.taps->len; i++) {
        count_drain(drain.taps->pdata[i], 1);
    }
    for (unsigned i = 0; i < drain.taps->len; i++) {
        block_tap_await(drain.taps->pdata[i], NO_DEADLINE);
    }
    return g_memdup2(&drain, sizeof(drain));
}

BlockDrain *block_drain_nodes(BlockNode *const *nodes, size_t count)
{
    return begin(nodes, count, true);
}

BlockDrain *block_drain_filter(BlockNode *filter)
{
    return begin(&filter, 1, false);
}

void block_drain_end(BlockDrain *drain)
{
    for (unsigned i = 0; i < drain->taps->len; i++) {
        count_drain(drain->taps->pdata[i], -1);
    }
    for (unsigned i = 0; i < drain->backends->len; i++) {
        blk_drain_end(drain->backends->pdata[i]);
    }
    g_ptr_array_unref(drain->taps);
    g_ptr_array_unref(drain->backends);
    g_free(drain);
}
