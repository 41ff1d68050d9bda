/*
 * What happens to a node's requests before its driver sees them, from iothreads and from threads
 * that block alike: dirty bitmaps, write thresholds, detect-zeroes, and views.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"

/* A request of the graph's own, since the caller's has to stay as it is, to be counted and retried.
 */
typedef struct OwnRequest {
    BlockRequest child;
    BlockRequest *parent;
    NodeChannel *channel;
} OwnRequest;

static int check_view(const BlockNode *node, const BlockRequest *req, int ret)
{
    bool looks = req->op == BLOCK_OP_READ || req->op == BLOCK_OP_STATUS;

    /* Afterwards: the node is invalid before its backing file changes. */
    return unlikely(node->is_view) && looks && load_acquire(&node->invalid) ? -EIO : ret;
}

static int find_depth(BlockNode *node, BlockRequest *req)
{
    BlockLayerStatus status;
    int ret = block_find_layer(node, NULL, req->offset, &req->bytes, &status);

    req->flags = ret < 0 ? 0 : (unsigned)(ret + 1) << BLOCK_DEPTH_SHIFT;
    return ret < 0 && ret != -ENOENT ? ret : 0;
}

static void note_change(BlockNode *node, const BlockRequest *req)
{
    if (block_op_changes(req->op)) {
        block_bitmaps_mark(node, req);
    }
    if (block_op_writes(req->op)) {
        block_note_write(node, req->offset + req->bytes);
    }
}

int block_execute(BlockNode *node, BlockRequest *req)
{
    ASSERT_MAY_BLOCK();
    note_change(node, req);
    return check_view(node, req, node->driver->execute(node, req));
}

int block_execute_depth(BlockNode *node, BlockRequest *req)
{
    return check_view(node, req, find_depth(node, req));
}

/* ---- On an iothread ---- */

static void own_done(BlockRequest *child, int ret)
{
    OwnRequest *own = container_of(child, OwnRequest, child);
    BlockRequest *req = own->parent;

    ret = check_view(own->channel->node, req, ret);
    if (req->op == BLOCK_OP_STATUS) {
        req->flags = child->flags;
        req->bytes = child->bytes;
    }
    block_pool_put(&own->channel->own_requests, own);
    block_complete(req, ret);
}

static BlockRequest *own_request(NodeChannel *channel, BlockRequest *req)
{
    OwnRequest *own = block_pool_get(&channel->own_requests, sizeof(*own));

    own->parent = req;
    own->channel = channel;
    block_request_copy(&own->child, req);
    own->child.done = own_done;
    block_adopt_child(&own->child, req);
    return &own->child;
}

static __attribute__((noinline)) void intercept(NodeChannel *channel, BlockRequest *req)
{
    BlockNode *node = channel->node;

    note_change(node, req);
    if (req->op == BLOCK_OP_WRITE && node->detect_zeroes && iov_is_zero(req->iov, req->niov)) {
        req = own_request(channel, req);
        req->op = BLOCK_OP_WRITE_ZEROES;
        req->flags |= node->detect_zeroes == BLOCK_DETECT_ZEROES_UNMAP ? BLOCK_MAY_UNMAP : 0;
        req->niov = 0;
    } else if (node->is_view) {
        req = own_request(channel, req);
    }
    channel->driver_submit(channel->served, req);
}

/* For a node with one bitmap and nothing else. Most writes find their bit set. */
static void mark_and_submit(NodeChannel *channel, BlockRequest *req)
{
    if (req->op != BLOCK_OP_READ) {
        uint64_t bit = req->offset >> channel->mark_shift;

        if (unlikely(
                (req->offset + req->bytes - 1) >> channel->mark_shift != bit ||
                !(load_relaxed(&channel->marks[bit / BITS_PER_WORD]) >> bit % BITS_PER_WORD & 1))) {
            intercept(channel, req);
            return;
        }
    }
    channel->driver_submit(channel->served, req);
}

/* How many are enabled, and one of those. */
static unsigned count_bitmaps(const BlockNode *node, const Bits **bits)
{
    const BlockBitmap *bitmap;
    unsigned count = 0;

    BLOCK_FOREACH_BITMAP (bitmap, node) {
        if (bitmap->enabled) {
            *bits = bitmap->bits;
            count++;
        }
    }
    return count;
}

static bool needs_more_than_bitmaps(const BlockNode *node)
{
    return node->detect_zeroes || node->is_view || node->watches_writes;
}

bool block_node_intercepts(const BlockNode *node)
{
    return needs_more_than_bitmaps(node) || count_bitmaps(node, &(const Bits *){ NULL });
}

void block_node_route(NodeChannel *channel)
{
    const BlockNode *node = channel->node;
    const Bits *bits = NULL;
    typeof(channel->submit) submit;

    if (!channel->served) {
        bool transparent = node->driver->transparent && node->driver->transparent(node);

        channel->served = transparent ? channel->file : channel;
        channel->driver_submit = channel->served->submit;
    }
    submit = block_node_intercepts(node) ? intercept : channel->driver_submit;
    if (count_bitmaps(node, &bits) == 1 && !needs_more_than_bitmaps(node) &&
        bits->size == block_node_size(node)) {
        submit = mark_and_submit;
        /* A node that has not changed need not be drained, so nothing is written then. */
        if (channel->marks != bits->words || channel->mark_shift != bits->shift) {
            channel->marks = bits->words;
            channel->mark_shift = bits->shift;
        }
    }
    if (channel->submit != submit) {
        channel->submit = submit;
    }
}

void block_set_view(BlockNode *node)
{
    BlockRewiring *rewiring = block_rewire_begin(node);

    node->is_view = true;
    store_relaxed(&node->invalid, false);
    block_rewire_end(rewiring);
}
