/*
 * Threads that carry out requests with blocking calls, so that iothreads need not.
 *
 * Each set of workers serves one node, so a stalled image holds up nobody else's. Threads start on
 * demand and end when they have been idle for a while.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/channel.h"

typedef struct BlockWorkers {
    int (*run)(BlockNode *node, BlockRequest *req);
    unsigned max_threads;
    pthread_mutex_t lock;
    pthread_cond_t wake, gone;
    STAILQ_HEAD(, BlockRequest) queue;
    unsigned queued, threads, idle;
    bool stopping;
} BlockWorkers;

/* @run returns the request's result. Context: control. */
void block_workers_init(BlockWorkers *workers, unsigned max_threads,
                        int (*run)(BlockNode *node, BlockRequest *req));
/* No request is in flight. Context: control. */
void block_workers_destroy(BlockWorkers *workers);

/* Run @req on a worker, and complete it on this thread. Context: @channel's iothread. */
void block_workers_submit(BlockWorkers *workers, NodeChannel *channel, BlockRequest *req);
