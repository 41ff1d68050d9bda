/*
 * What the parts of virtio-balloon share. Context: control, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/misc/virtio-balloon.h"

#include <linux/virtio_balloon.h>

/* ---- balloon-worker.c ---- */

typedef enum BalloonJob {
    BALLOON_INFLATE, /* .out lists pages */
    BALLOON_DEFLATE,
    BALLOON_REPORT,      /* .in is free memory, whose content no longer matters */
    BALLOON_REPORT_ZERO, /* the same, but it holds zeroes, and has to keep them */
} BalloonJob;

BalloonWorker *balloon_worker_new(VirtIODevice *vdev, Error **errp);
/* Both when no request is in flight. */
void balloon_worker_free(BalloonWorker *worker);
void balloon_worker_reset(BalloonWorker *worker);
/* The worker completes @elem. Context: its iothread. */
void balloon_worker_submit(BalloonWorker *worker, VirtQueueElement *elem, BalloonJob job);
/* While @recall is set, requests come back unfinished, to be handled again. */
void balloon_worker_recall(BalloonWorker *worker, bool recall);

/* ---- balloon-stats.c ---- */

/* The hooks of the queue. Context: its iothread. */
void balloon_stats_refilled(VirtQueue *vq);
void balloon_stats_stopping(VirtQueue *vq);

void balloon_stats_start(BalloonStats *stats, VirtQueue *vq);
void balloon_stats_stop(BalloonStats *stats);
void balloon_stats_reset(BalloonStats *stats);
void balloon_stats_state(BalloonStats *stats, StateIO *s);
