/*
 * What happens to a node's writes before its driver sees them: detect-zeroes, and a commit.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"

typedef struct ZeroRequest {
    BlockRequest child;
    BlockRequest *parent;
    NodeChannel *channel;
} ZeroRequest;

static void pass_on(NodeChannel *channel, BlockRequest *req)
{
    BlockWorkers *mirror = channel->node->mirror;

    if (mirror && (req->op == BLOCK_OP_WRITE || req->op == BLOCK_OP_WRITE_ZEROES ||
                   req->op == BLOCK_OP_DISCARD)) {
        block_workers_submit(mirror, channel, req);
    } else {
        channel->driver_submit(channel, req);
    }
}

static void zeroes_done(BlockRequest *child, int ret)
{
    ZeroRequest *zero = container_of(child, ZeroRequest, child);
    BlockRequest *req = zero->parent;

    block_pool_put(&zero->channel->zero_requests, zero);
    block_complete(req, ret);
}

/* A request of its own, since the caller's has to stay a write, to be counted and retried. */
static void write_zeroes(NodeChannel *channel, BlockRequest *req)
{
    ZeroRequest *zero = block_pool_get(&channel->zero_requests, sizeof(*zero));
    bool unmap = channel->node->detect_zeroes == BLOCK_DETECT_ZEROES_UNMAP;

    zero->parent = req;
    zero->channel = channel;
    zero->child = (BlockRequest){
        .op = BLOCK_OP_WRITE_ZEROES,
        .flags = req->flags | (unmap ? BLOCK_MAY_UNMAP : 0),
        .offset = req->offset,
        .bytes = req->bytes,
        .done = zeroes_done,
    };
    pass_on(channel, &zero->child);
}

static void intercept(NodeChannel *channel, BlockRequest *req)
{
    if (req->op == BLOCK_OP_WRITE && channel->node->detect_zeroes &&
        iov_is_zero(req->iov, req->niov)) {
        write_zeroes(channel, req);
    } else {
        pass_on(channel, req);
    }
}

void block_node_route(BlockNode *node, NodeChannel *channel)
{
    channel->submit = node->detect_zeroes || node->mirror ? intercept : channel->driver_submit;
}
