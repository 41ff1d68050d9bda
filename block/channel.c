/*
 * The way of a request from a backend's channel to a driver and back.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"
#include "block/throttle/throttle.h"

/* Has a bit in common with every length that is unaligned or large. */
#define BAD_BYTES (~(BLOCK_PIECE_BYTES - BLOCK_SECTOR_SIZE))

static int check_request(const BlockChannel *channel, const BlockRequest *req)
{
    bool reads = req->op == BLOCK_OP_READ || req->op == BLOCK_OP_STATUS;

    if (!channel->active) {
        return -EPERM;
    }
    if (req->op == BLOCK_OP_FLUSH) {
        return 0;
    }
    if ((req->offset | req->bytes) % BLOCK_SECTOR_SIZE || req->offset > channel->size ||
        req->bytes > channel->size - req->offset ||
        (req->bytes > BLOCK_REQUEST_MAX_BYTES && req->op != BLOCK_OP_STATUS)) {
        return -EIO;
    }
    return reads || !blk_read_only(channel->blk) ? 0 : -EROFS;
}

static __attribute__((noinline)) void submit_checked(BlockChannel *channel, BlockRequest *req)
{
    int ret;

    if (!channel->open) {
        STAILQ_INSERT_TAIL(&channel->parked, req, link);
        return;
    }
    ret = check_request(channel, req);
    if (ret < 0) {
        counter_add(&channel->stats[req->op].invalid, 1);
        req->done(req, ret);
        return;
    }
    channel->busy++;
    if (--channel->untimed[req->op] < 0) {
        block_time_request(channel, req);
    }
    if (req->op == BLOCK_OP_STATUS) {
        req->flags |= BLOCK_ALLOCATED; /* unless the driver knows better */
    }
    if (!channel->discard) {
        req->flags &= ~BLOCK_MAY_UNMAP;
    }
    if ((req->op != BLOCK_OP_FLUSH && !req->bytes) ||
        (req->op == BLOCK_OP_DISCARD && !channel->discard)) {
        block_complete(req, 0);
    } else if (req->op == BLOCK_OP_STATUS && (req->flags & BLOCK_WANT_DEPTH)) {
        block_workers_submit(&channel->blk->depth_workers, channel->top, req);
    } else if (req->op <= BLOCK_OP_WRITE && req->bytes > BLOCK_PIECE_BYTES) {
        block_submit_in_pieces(channel, req);
    } else {
        channel->top->submit(channel->top, req);
    }
}

void blk_submit(BlockChannel *channel, BlockRequest *req)
{
    uint64_t offset = req->offset, bytes = req->bytes, end = offset + bytes;

    TRACE(block_submit, req, channel->name, req->op, offset, bytes);
    req->channel = channel;
    if (unlikely(req->op > BLOCK_OP_WRITE || end <= offset || end > channel->fast_limit[req->op] ||
                 offset % BLOCK_SECTOR_SIZE || (bytes & BAD_BYTES) ||
                 --channel->untimed[req->op] < 0)) {
        submit_checked(channel, req);
        return;
    }
    channel->busy++;
    channel->top->submit(channel->top, req);
}

bool blk_channel_is_active(const BlockChannel *channel)
{
    return channel->active;
}

static void submit_deferred(Work *work)
{
    BlockRequest *req = container_of(work, BlockRequest, work);

    blk_submit(req->channel, req);
}

void blk_submit_later(BlockChannel *channel, BlockRequest *req)
{
    req->channel = channel;
    req->work = (Work){ .fn = submit_deferred };
    iothread_defer(channel->thread, &req->work);
}

/* done() first: a drain's caller may free what it uses. */
COLD void block_complete_last(BlockRequest *req, int ret)
{
    BlockChannel *channel = req->channel;

    req->done(req, ret);
    sem_post(&channel->drained);
}

/* A flush takes too long to spin for, and its thread may need the same CPU. */
static int weight(const BlockRequest *req)
{
    return req->op == BLOCK_OP_FLUSH ? IOTHREAD_SPIN_MAX_IO + 1 : 1;
}

void block_begin_remote(NodeChannel *channel, BlockRequest *req)
{
    req->at = channel;
    iothread_count_io(channel->thread, weight(req));
}

static void complete_posted(Work *work)
{
    BlockRequest *req = container_of(work, BlockRequest, work);

    iothread_count_io(req->at->thread, -weight(req));
    block_complete(req, req->ret);
}

void block_complete_remote(BlockRequest *req, int ret)
{
    req->ret = ret;
    req->work = (Work){ .fn = complete_posted };
    iothread_post(req->at->thread, &req->work);
}

/* ---- Opening and closing ---- */

static void set_pace(BlockChannel *channel, BlockPace pace)
{
    bool was_bypassed = channel->pace == BLOCK_PACE_BYPASS;

    channel->pace = pace;
    if (was_bypassed != (pace == BLOCK_PACE_BYPASS)) {
        throttle_bypass(channel->top, !was_bypassed);
    }
    if (pace == BLOCK_PACE_RECALL) {
        throttle_recall(channel->top, channel);
    }
}

static void pace_on_thread(void *opaque)
{
    BlockChannel *channel = opaque;

    if (channel->open) {
        set_pace(channel, channel->blk->pace);
    }
}

void block_channel_pace(BlockChannel *channel)
{
    iothread_call(channel->thread, pace_on_thread, channel);
}

bool block_channel_bind(BlockChannel *channel, Error **errp)
{
    ThrottleGroup *throttle = channel->blk->throttle;
    NodeChannel *top = block_node_channel_get(blk_node(channel->blk), channel->thread, errp);

    channel->top = top && throttle ? throttle_channel_new(throttle, top) : top;
    return top;
}

static void end_bypass(void *channel)
{
    set_pace(channel, BLOCK_PACE_KEEP);
}

void block_channel_unbind(BlockChannel *channel)
{
    NodeChannel *top = channel->top;

    iothread_call(channel->thread, end_bypass, channel);
    if (channel->blk->throttle) {
        top = top->file;
        g_aligned_free(channel->top);
    }
    channel->top = NULL;
    block_node_channel_put(top);
}

BlockChannel *block_channel_new(BlockBackend *blk, IOThread *thread, Error **errp)
{
    BlockChannel *channel = g_aligned_alloc0(1, sizeof(*channel), CACHE_LINE);

    channel->blk = blk;
    channel->name = blk->user.name;
    channel->thread = thread;
    if (!block_channel_bind(channel, errp)) {
        g_aligned_free(channel);
        return NULL;
    }
    STAILQ_INIT(&channel->parked);
    STAILQ_INIT(&channel->large);
    sem_init(&channel->drained, 0, 0);
    return channel;
}

void block_channel_free(BlockChannel *channel)
{
    assert(STAILQ_EMPTY(&channel->parked));
    block_channel_unbind(channel);
    sem_destroy(&channel->drained);
    g_aligned_free(channel);
}

static void open_on_thread(void *opaque)
{
    BlockChannel *channel = opaque;
    const BlockBackend *blk = channel->blk;
    BlockRequest *req;

    set_pace(channel, blk->pace);
    channel->open = true;
    channel->busy++;
    channel->size = blk->size;
    channel->active = blk_node(blk)->active;
    channel->discard = blk_can_discard(blk);
    channel->fast_limit[BLOCK_OP_READ] = channel->active ? channel->size : 0;
    channel->fast_limit[BLOCK_OP_WRITE] =
        blk_read_only(blk) ? 0 : channel->fast_limit[BLOCK_OP_READ];
    block_channel_time_settling(channel);
    while ((req = STAILQ_FIRST(&channel->parked))) {
        STAILQ_REMOVE_HEAD(&channel->parked, link);
        blk_submit(channel, req);
    }
}

void block_channel_open(BlockChannel *channel)
{
    iothread_call(channel->thread, open_on_thread, channel);
}

static void close_on_thread(void *opaque)
{
    BlockChannel *channel = opaque;

    channel->open = false;
    channel->fast_limit[BLOCK_OP_READ] = channel->fast_limit[BLOCK_OP_WRITE] = 0;
    block_channel_time_settling(channel);
    set_pace(channel, BLOCK_PACE_BYPASS);
    if (--channel->busy == 0) {
        sem_post(&channel->drained);
    }
}

void block_channel_close(BlockChannel *channel)
{
    iothread_call(channel->thread, close_on_thread, channel);
}
