/*
 * Disks that a migration's source copies into this process, through an export, ahead of the guest.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"

bool block_begin_receiving(BlockNode *node, Error **errp)
{
    node->receiving = block_node_set_active(node, true, errp);
    return node->receiving;
}

void block_cancel_receiving(BlockNode *node)
{
    node->receiving = false;
    block_node_set_active(node, false, NULL);
}

static void stop_writes(BlockBackend *blk)
{
    BLOCK_DRAIN(blk_node(blk));

    blk->user.read_only = blk->user.is_export = true;
    block_edge_set_perm(&blk->edge, (BlockPerm){ BLOCK_PERM_READ }, NULL);
    blk->edge.fills_in = false;
}

bool block_end_receiving(void)
{
    BLOCK_SCOPE();
    bool any = false;
    BlockBackend *blk;
    BlockNode *node;

    block_claim_all();
    TAILQ_FOREACH (node, &block_nodes, link) {
        any |= node->receiving;
        node->receiving = false;
    }
    TAILQ_FOREACH (blk, &block_backends, link) {
        if (blk->edge.fills_in) {
            stop_writes(blk);
        }
    }
    return any;
}
