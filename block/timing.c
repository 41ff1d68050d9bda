/*
 * The time that requests take.
 *
 * Reading the clock twice would add a fifth to a request's cost. So a channel times every request
 * only while there are few. Beyond that it leaves a random number out, and the next one counts for
 * those too. Choosing by count, and not by time, favours no place in a batch.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/channel.h"

/* A channel earns one sample in this time, and can save up for a burst. */
#define SAMPLE_PRICE_NS NS_PER_MS
#define MAX_CREDIT_NS NS_PER_S
/* A prime, so that the clock's remainder is even however coarse its steps are. */
#define GAP_LIMIT 127

static void timed_done(BlockRequest *req, int ret)
{
    if (ret != BLOCK_RECALLED) {
        counter_add(&req->channel->stats[req->op].time_ns,
                    (clock_ns() - req->timed.start_ns) * req->timed.weight);
    }
    req->done = req->timed.done;
    req->done(req, ret);
}

void block_time_request(BlockChannel *channel, BlockRequest *req)
{
    BlockSampling *sampling = &channel->sampling[req->op];
    uint64_t now = clock_ns();

    req->timed.done = req->done;
    req->timed.start_ns = now;
    req->timed.weight = sampling->gap + 1;
    req->done = timed_done;

    if (sampling->paid_ns > now + MAX_CREDIT_NS) {
        sampling->gap = now % GAP_LIMIT;
    } else {
        sampling->gap = 0;
        sampling->paid_ns = MAX(sampling->paid_ns, now) + SAMPLE_PRICE_NS;
    }
    channel->untimed[req->op] = (int)sampling->gap;
}
