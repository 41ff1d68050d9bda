/*
 * When a request may start.
 *
 * A request is counted when it arrives and is given its time at once. So the queues of a group are
 * served in the order of arrival, and no thread ever has to wake another.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/throttle/throttle.h"

/* Any rate may be this much ahead, so that a late timer costs no throughput. */
#define SLACK_SECONDS 0.1

static bool applies(ThrottleKind kind, bool write)
{
    return write ? kind != THROTTLE_BPS_READ && kind != THROTTLE_IOPS_READ
                 : kind != THROTTLE_BPS_WRITE && kind != THROTTLE_IOPS_WRITE;
}

static double cost(const ThrottleLimits *limits, ThrottleKind kind, uint64_t bytes)
{
    if (kind < THROTTLE_IOPS_TOTAL) {
        return (double)bytes;
    }
    return limits->request_bytes ? MAX(1, (double)bytes / (double)limits->request_bytes) : 1;
}

static void leak(ThrottleMeter *meter, uint64_t now_ns)
{
    double seconds = (double)(now_ns - meter->updated_ns) / NS_PER_S;

    for (ThrottleKind kind = 0; kind < THROTTLE_KINDS; kind++) {
        const ThrottleLimit *limit = &meter->limits.kinds[kind];
        double *level = &meter->levels[kind], *burst_level = &meter->burst_levels[kind];

        *level = MAX(0, *level - seconds * (double)limit->rate);
        *burst_level = MAX(0, *burst_level - seconds * (double)limit->burst_rate);
    }
    meter->updated_ns = now_ns;
}

/* Add @amount to *@level. Returns the seconds until what was there before fits into @room. */
static double fill(double *level, double amount, double rate, double room)
{
    double excess = *level - room;

    *level += amount;
    return excess / rate;
}

static double admit_kind(ThrottleMeter *meter, ThrottleKind kind, double amount)
{
    const ThrottleLimit *limit = &meter->limits.kinds[kind];
    double rate = (double)limit->rate, burst = (double)limit->burst_rate;
    double room = burst ? burst * (double)MAX(limit->burst_seconds, 1) : rate * SLACK_SECONDS;
    double wait = fill(&meter->levels[kind], amount, rate, room);
    double burst_wait =
        burst ? fill(&meter->burst_levels[kind], amount, burst, burst * SLACK_SECONDS) : 0;

    return MAX(wait, burst_wait);
}

uint64_t throttle_meter_admit(ThrottleMeter *meter, bool write, uint64_t bytes, uint64_t now_ns)
{
    double wait = 0;

    /* Another thread may have read the clock later, and yet come first. */
    leak(meter, MAX(now_ns, meter->updated_ns));
    for (ThrottleKind kind = 0; kind < THROTTLE_KINDS; kind++) {
        if (meter->limits.kinds[kind].rate && applies(kind, write)) {
            double own = admit_kind(meter, kind, cost(&meter->limits, kind, bytes));

            wait = MAX(wait, own);
        }
    }
    return wait > 0 ? meter->updated_ns + (uint64_t)(MIN(wait, UINT32_MAX) * NS_PER_S) : now_ns;
}

void throttle_meter_refund(ThrottleMeter *meter, bool write, uint64_t bytes)
{
    for (ThrottleKind kind = 0; kind < THROTTLE_KINDS; kind++) {
        double amount = applies(kind, write) ? cost(&meter->limits, kind, bytes) : 0;

        meter->levels[kind] = MAX(0, meter->levels[kind] - amount);
        meter->burst_levels[kind] = MAX(0, meter->burst_levels[kind] - amount);
    }
}
