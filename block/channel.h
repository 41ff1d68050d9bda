/*
 * A backend's channel, and the completion of requests, which drivers inline.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/driver.h"
#include "util/trace.h"

#include <semaphore.h>

/* Written by the channel's thread, read by any. */
typedef struct BlockOpStats {
    uint64_t done, bytes, highest_offset;
    uint64_t failed, invalid;
    uint64_t time_ns;
} BlockOpStats;

/* Which requests of one kind a channel times. */
typedef struct BlockSampling {
    uint64_t paid_ns; /* the time at which it will have earned the samples that it has taken */
    unsigned gap;     /* how many it leaves out before the next */
} BlockSampling;

/* A channel's own flush. */
typedef struct BlockSettling {
    bool wanted, running, timer_runs;
    uint64_t changed_ns;
    IOTimer timer;
    BlockRequest req;
} BlockSettling;

/* Context: its iothread, unless said. */
struct BlockChannel {
    /* Reads and writes that end within this need no other check. 0 sends them the slow way. */
    uint64_t fast_limit[BLOCK_OP_WRITE + 1];
    NodeChannel *top;
    const char *name; /* the backend's, within reach of a tracepoint */
    /* The requests in flight, plus one unless the channel is draining. */
    unsigned busy;
    int untimed[BLOCK_OP_COUNT]; /* what is left of each gap */
    BlockOpStats stats[BLOCK_OP_COUNT];

    BlockBackend *blk;
    IOThread *thread;
    uint64_t size;
    bool open, active, discard;
    bool closing;   /* control: .drained has yet to be waited for */
    BlockPace pace; /* the backend's; or while it is closed, bypassed */
    STAILQ_HEAD(, BlockRequest) parked;
    STAILQ_HEAD(, BlockRequest) large; /* whose pieces have not all started */
    unsigned pieces;                   /* in flight */
    Work piece_work;
    BlockSettling settling;
    BlockSampling sampling[BLOCK_OP_COUNT];
    sem_t drained;
    RateLimit errors;
    LIST_ENTRY(BlockChannel) link; /* control */
} __attribute__((aligned(CACHE_LINE)));

/* Context: control. A channel starts closed, and is closed when it is freed. */
BlockChannel *block_channel_new(BlockBackend *blk, IOThread *thread, Error **errp);
void block_channel_free(BlockChannel *channel);
/* Get or give up .top, while the channel is closed. Context: control. */
bool block_channel_bind(BlockChannel *channel, Error **errp);
void block_channel_unbind(BlockChannel *channel);
/* Take on the backend's pace. Context: control. */
void block_channel_pace(BlockChannel *channel);
/* Take on the backend's present state, and submit what was parked. Context: control. */
void block_channel_open(BlockChannel *channel);
/* Park new requests; .drained is posted once none is in flight. Context: control. */
void block_channel_close(BlockChannel *channel);

/*
 * For a driver that keeps changes back: send a flush with BLOCK_SETTLE down @channel once that has
 * seen no such call for a second, or else @now. -EAGAIN asks for another.
 * Context: its iothread, as for the next.
 */
void block_channel_settle(BlockChannel *channel, bool now);
/* It has been opened or closed. */
void block_channel_time_settling(BlockChannel *channel);

/* The largest cluster, so that no piece has to copy what the next will write. */
#define BLOCK_PIECE_BYTES (2 * MiB)

/* For a valid read or write that is larger. Context: its iothread. */
void block_submit_in_pieces(BlockChannel *channel, BlockRequest *req);

/* Time @req, which is about to go to a driver, and start the next gap. Context: its iothread. */
void block_time_request(BlockChannel *channel, BlockRequest *req);

void block_complete_last(BlockRequest *req, int ret);

/* End a request that submit() was given. Context: the iothread that it was submitted on. */
static ALWAYS_INLINE void block_complete(BlockRequest *req, int ret)
{
    BlockChannel *channel = req->channel;

    if (likely(channel)) {
        BlockOpStats *stats = &channel->stats[req->op];
        uint64_t bytes = req->bytes, end = req->offset + bytes;

        TRACE(block_complete, req, ret);
        if (unlikely(ret)) {
            counter_add(&stats->failed, ret != BLOCK_RECALLED);
        } else {
            counter_add(&stats->done, 1);
            counter_add(&stats->bytes, bytes);
            if (unlikely(end > stats->highest_offset)) {
                store_relaxed(&stats->highest_offset, end);
            }
        }
        if (unlikely(--channel->busy == 0)) {
            block_complete_last(req, ret);
            return;
        }
    }
    req->done(req, ret);
}

/* Another thread takes @req, and leaves its .op as it is. Context: @channel's iothread. */
void block_begin_remote(NodeChannel *channel, BlockRequest *req);
/* block_complete() for such a request, from any thread. */
void block_complete_remote(BlockRequest *req, int ret);
