/*
 * Permissions: which users of a node can live with each other.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"

/* The pause varies, so that two processes that start together do not keep colliding. */
#define LOCK_RETRY_MIN_US 2000
#define LOCK_RETRY_MAX_US 10000

/* The units of the node that @edge's user may rewrite: from *@first to before *@end. */
static void find_reach(const BlockEdge *edge, uint64_t *first, uint64_t *end)
{
    uint64_t unit = edge->node->write_align ?: 1;

    *first = 0;
    *end = UINT64_MAX;
    if (edge->parent && edge->parent->driver->window) {
        edge->parent->driver->window(edge->parent, first, end);
    }
    *first /= unit;
    *end = *end / unit + (*end % unit != 0);
}

static bool are_apart(const BlockEdge *a, const BlockEdge *b)
{
    uint64_t first_a, end_a, first_b, end_b;

    find_reach(a, &first_a, &end_a);
    find_reach(b, &first_b, &end_b);
    return end_a <= first_b || end_b <= first_a;
}

static bool overlooks(const BlockEdge *edge, const BlockEdge *other)
{
    return other->despite == edge || (other->fills_in && !edge->fills_in);
}

static bool check_conflicts(const BlockEdge *edge, BlockPerm perm, Error **errp)
{
    const BlockEdge *other;

    LIST_FOREACH (other, &edge->node->users, link) {
        if (other != edge && !overlooks(edge, other) && !overlooks(other, edge) &&
            ((perm.use & other->perm.forbid) || (perm.forbid & other->perm.use)) &&
            !are_apart(edge, other)) {
            error_setg(errp, "the node '%s' is in use by '%s', and cannot be shared with '%s'",
                       edge->node->name, other->user, edge->user);
            error_append_hint(errp, "use another node; share-rw=on on both is for readers, and for "
                                    "cluster file systems");
            return false;
        }
    }
    return true;
}

bool block_node_apply_perm(BlockNode *node, Error **errp)
{
    BlockPerm total = { 0 };
    const BlockEdge *edge;

    if (!node->driver->set_perm) {
        return true;
    }
    if (node->active) {
        LIST_FOREACH (edge, &node->users, link) {
            total.use |= edge->perm.use;
            total.forbid |= edge->perm.forbid;
        }
    }
    return node->driver->set_perm(node, total, errp);
}

bool block_edge_set_perm(BlockEdge *edge, BlockPerm perm, Error **errp)
{
    BlockPerm old = edge->perm;

    if (edge->node->force_share) {
        perm.forbid = 0;
    }
    if (!check_conflicts(edge, perm, errp)) {
        return false;
    }
    edge->perm = perm;
    if (!block_node_apply_perm(edge->node, errp)) {
        edge->perm = old;
        block_node_apply_perm(edge->node, NULL);
        return false;
    }
    return true;
}

bool block_wait_for_locks(bool (*attempt)(void *opaque, Error **errp), void *opaque, Error **errp)
{
    uint64_t deadline = clock_ns() + BLOCK_LOCK_WAIT_NS;
    Error *err = NULL;

    while (!attempt(opaque, &err)) {
        if (err->code != EAGAIN || clock_ns() >= deadline) {
            error_propagate(errp, err);
            return false;
        }
        g_clear_pointer(&err, error_free);
        WITHOUT_BQL();

        g_usleep(g_random_int_range(LOCK_RETRY_MIN_US, LOCK_RETRY_MAX_US));
    }
    return true;
}

bool block_pass_perm(BlockNode *node, BlockPerm perm, Error **errp)
{
    return block_edge_set_perm(&node->children[BLOCK_CHILD_FILE], perm, errp);
}

typedef struct PermWish {
    BlockEdge *edge;
    BlockPerm perm;
} PermWish;

static bool grant(void *opaque, Error **errp)
{
    const PermWish *wish = opaque;

    return block_edge_set_perm(wish->edge, wish->perm, errp);
}

bool block_edge_wait_for_perm(BlockEdge *edge, BlockPerm perm, Error **errp)
{
    return block_wait_for_locks(grant, &(PermWish){ edge, perm }, errp);
}
