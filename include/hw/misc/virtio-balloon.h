/*
 * virtio-balloon: the guest gives memory back to the host, and reports on its use of the rest.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/virtio/virtio.h"
#include "util/event-throttle.h"

#define BALLOON_STATS_PROPERTY "guest-stats"
#define BALLOON_INTERVAL_PROPERTY "guest-stats-polling-interval"
#define BALLOON_STATS 16

typedef struct BalloonWorker BalloonWorker;

typedef struct BalloonStats {
    VirtQueue *vq;
    uint32_t interval_s;           /* 0: the guest is not asked */
    int64_t values[BALLOON_STATS]; /* by tag; -1 where the guest has given none */
    int64_t updated;               /* in seconds since 1970; 0 for never */
    bool recorded;                 /* the values in the queue's first buffer are */
    Work work;
    guint timer;
} BalloonStats;

typedef struct VirtIOBalloon {
    VirtIODevice vdev;
    bool deflate_on_oom, free_page_reporting, page_poison;

    uint32_t wanted_pages, actual_pages; /* in the balloon */
    uint32_t poison;                     /* the iothread reads it */
    BalloonWorker *worker;
    BalloonStats stats;
    EventThrottle changes;
} VirtIOBalloon;

/* Their owner is "virtio-balloon-device". */
extern const Prop virtio_balloon_props[];

bool virtio_balloon_realize(VirtIOBalloon *balloon, Machine *machine, Error **errp);
/* The machine's one balloon, or NULL. The functions below need its device to have started. */
VirtIOBalloon *virtio_balloon_find(const Machine *machine);

/* Ask the guest to make do with @size bytes of RAM. */
void virtio_balloon_set_target(VirtIOBalloon *balloon, uint64_t size);
/* How much it has now, by its own word. */
uint64_t virtio_balloon_actual(const VirtIOBalloon *balloon);

/* The value of BALLOON_STATS_PROPERTY. */
json_t *balloon_stats_query(const BalloonStats *stats);
/* stats->interval_s has changed. Unless it is 0, the guest is asked at once. */
void balloon_stats_reschedule(BalloonStats *stats);
