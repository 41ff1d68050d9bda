/*
 * What the parts of throttling share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/driver.h"
#include "block/throttle.h"

/* ---- meter.c: the arithmetic, which reads no clock and takes no lock ---- */

/* Each level is what has been admitted, less what its rate has let out since. */
typedef struct ThrottleMeter {
    ThrottleLimits limits;
    double levels[THROTTLE_KINDS], burst_levels[THROTTLE_KINDS];
    uint64_t updated_ns;
} ThrottleMeter;

/*
 * Count a request that arrives at @now_ns, and return when it may start. That is never before an
 * earlier request of the same direction.
 */
uint64_t throttle_meter_admit(ThrottleMeter *meter, bool write, uint64_t bytes, uint64_t now_ns);
/* Take back the count of one that has not started, and now never will. */
void throttle_meter_refund(ThrottleMeter *meter, bool write, uint64_t bytes);

/* ---- group.c. Context: control. ---- */

struct ThrottleGroup {
    char *name;
    unsigned refs;
    pthread_mutex_t lock; /* held for the arithmetic only */
    ThrottleMeter meter;
};

ThrottleGroup *throttle_group_find(const char *name);
/* These two take NULL. */
ThrottleGroup *throttle_group_ref(ThrottleGroup *group);
void throttle_group_unref(ThrottleGroup *group);
/* The group that limits a disk: its @own, or else that of its top @node. May be NULL. */
ThrottleGroup *throttle_group_of(ThrottleGroup *own, const BlockNode *node);
/* Add the limits of @group, which may be NULL, to QMP's BlockDeviceInfo. */
void throttle_group_describe(const ThrottleGroup *group, json_t *info);

/* ---- filter.c. Context: control. ---- */

/* NULL unless @node is a throttle node. */
ThrottleGroup *throttle_node_group(const BlockNode *node);
/* A channel of no node, which passes requests on to @below. Free it with g_aligned_free(). */
NodeChannel *throttle_channel_new(ThrottleGroup *group, NodeChannel *below);

/*
 * While more calls have had @on than not, the throttles at and below @channel hold nothing back.
 * Context: its iothread.
 */
void throttle_bypass(NodeChannel *channel, bool on);
/* End the requests for @origin that wait at and below @channel. Context: its iothread. */
void throttle_recall(NodeChannel *channel, const BlockChannel *origin);
