/*
 * Threads that carry out requests with blocking calls, so that iothreads need not.
 *
 * The process has one set of threads, which start on demand and end when they have been idle for a
 * while. Each queue here is sure of one of them, so a stalled image holds up no other. Further ones
 * come out of a common budget. A request that finds no thread waits.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/channel.h"

/* The requests of one node that wait for a thread. */
typedef struct BlockWorkers {
    int (*run)(BlockNode *node, BlockRequest *req);
    unsigned max_threads, threads;
    STAILQ_HEAD(, BlockRequest) queue;
    TAILQ_ENTRY(BlockWorkers) link; /* while .queue has any */
} BlockWorkers;

/* Must have succeeded before a request is submitted. Context: no iothread. */
bool block_workers_prepare(Error **errp);
/* @run returns the request's result. There is nothing to undo. */
void block_workers_init(BlockWorkers *workers, unsigned max_threads,
                        int (*run)(BlockNode *node, BlockRequest *req));

/* Run @req on a worker, and complete it on this thread. Context: @channel's iothread. */
void block_workers_submit(BlockWorkers *workers, NodeChannel *channel, BlockRequest *req);
/* Once no request is left, wait until no worker is still waking an iothread. */
void block_workers_settle(void);
