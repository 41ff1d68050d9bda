/*
 * The flush that a channel sends by itself, for what drivers have kept back.
 *
 * It goes the way of any request, so a drain waits for it, and none starts during one.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"

#define IDLE_NS NS_PER_S

static bool exports_expected;

void block_expect_exports(void)
{
    store_relaxed(&exports_expected, true);
}

bool block_writes_outlive_us(void)
{
    return load_relaxed(&exports_expected);
}

static void settled(BlockRequest *req, int ret)
{
    BlockChannel *channel = req->origin;

    channel->settling.running = false;
    channel->settling.wanted |= ret == -EAGAIN || ret == -ENOSPC || ret == -EDQUOT;
    channel->settling.changed_ns = iothread_turn_ns(channel->thread);
    block_channel_time_settling(channel);
    if (--channel->busy == 0) {
        sem_post(&channel->drained);
    }
}

static void start(BlockChannel *channel)
{
    BlockSettling *settling = &channel->settling;

    if (!settling->wanted || settling->running || !channel->open) {
        return;
    }
    settling->wanted = false;
    if (channel->active) {
        settling->running = true;
        settling->req =
            (BlockRequest){ BLOCK_OP_FLUSH, BLOCK_SETTLE, .done = settled, .origin = channel };
        channel->busy++;
        channel->top->submit(channel->top, &settling->req);
    }
}

static void timer_expired(IOTimer *timer)
{
    BlockChannel *channel = container_of(timer, BlockChannel, settling.timer);

    channel->settling.timer_runs = false;
    if (clock_ns() >= channel->settling.changed_ns + IDLE_NS) {
        start(channel);
    }
    block_channel_time_settling(channel);
}

void block_channel_time_settling(BlockChannel *channel)
{
    BlockSettling *settling = &channel->settling;
    bool runs = settling->wanted && !settling->running && channel->open;

    if (runs && !settling->timer_runs) {
        settling->timer.fn = timer_expired;
        iothread_timer_start(channel->thread, &settling->timer, settling->changed_ns + IDLE_NS);
    } else if (!runs && settling->timer_runs) {
        iothread_timer_cancel(channel->thread, &settling->timer);
    }
    settling->timer_runs = runs;
}

void block_channel_settle(BlockChannel *channel, bool now)
{
    channel->settling.wanted = true;
    channel->settling.changed_ns = iothread_turn_ns(channel->thread);
    if (now) {
        start(channel);
        channel->settling.wanted = true;
    }
    block_channel_time_settling(channel);
}

typedef struct Visit {
    BlockChannel *channel;
    bool any;
} Visit;

static void start_on_thread(void *opaque)
{
    Visit *visit = opaque;

    start(visit->channel);
    block_channel_time_settling(visit->channel);
    visit->any |= visit->channel->settling.running || visit->channel->settling.wanted;
}

static bool start_all(const BlockBackend *blk)
{
    Visit visit = { 0 };

    LIST_FOREACH (visit.channel, &blk->channels, link) {
        iothread_call(visit.channel->thread, start_on_thread, &visit);
    }
    return visit.any;
}

void blk_settle(BlockBackend *blk, bool wait)
{
    if (!start_all(blk) || !wait) {
        return;
    }
    BLOCK_SCOPE();

    blk_claim(blk);
    /* One that was running may have begun before the last write. */
    for (unsigned round = 0; round < 2; round++) {
        start_all(blk);
        blk_drain_begin(blk);
        blk_drain_wait(blk);
        blk_drain_end(blk);
    }
}
