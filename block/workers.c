/*
 * Threads that carry out requests with blocking calls.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/workers.h"

#define IDLE_SECONDS 10

void block_workers_init(BlockWorkers *workers, unsigned max_threads,
                        int (*run)(BlockNode *node, BlockRequest *req))
{
    *workers = (BlockWorkers){
        .run = run,
        .max_threads = max_threads,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .wake = PTHREAD_COND_INITIALIZER,
        .gone = PTHREAD_COND_INITIALIZER,
    };
    STAILQ_INIT(&workers->queue);
}

void block_workers_destroy(BlockWorkers *workers)
{
    pthread_mutex_lock(&workers->lock);
    workers->stopping = true;
    pthread_cond_broadcast(&workers->wake);
    while (workers->threads) {
        pthread_cond_wait(&workers->gone, &workers->lock);
    }
    pthread_mutex_unlock(&workers->lock);
}

/* NULL when the thread should end. The lock is held. */
static BlockRequest *wait_for_request(BlockWorkers *workers)
{
    struct timespec deadline;
    BlockRequest *req;
    int ret = 0;

    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += IDLE_SECONDS;
    while (!(req = STAILQ_FIRST(&workers->queue))) {
        if (workers->stopping || ret == ETIMEDOUT) {
            return NULL;
        }
        ret = pthread_cond_clockwait(&workers->wake, &workers->lock, CLOCK_MONOTONIC, &deadline);
    }
    STAILQ_REMOVE_HEAD(&workers->queue, link);
    workers->queued--;
    return req;
}

static void *worker_main(void *opaque)
{
    BlockWorkers *workers = opaque;
    BlockRequest *req;

    pthread_mutex_lock(&workers->lock);
    while ((req = wait_for_request(workers))) {
        workers->idle--;
        pthread_mutex_unlock(&workers->lock);
        block_complete_remote(req, workers->run(req->at->node, req));
        pthread_mutex_lock(&workers->lock);
        workers->idle++;
    }
    workers->idle--;
    workers->threads--;
    pthread_cond_signal(&workers->gone);
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

/* The lock is held. */
static void add_thread(BlockWorkers *workers)
{
    static RateLimit failures;
    g_autoptr(Error) err = NULL;
    pthread_t thread;

    if (thread_start(&thread, "block-worker", worker_main, workers, &err)) {
        pthread_detach(thread);
        workers->threads++;
        workers->idle++;
    } else if (rate_limit_allow(&failures)) {
        warn_report("%s", err->message);
    }
}

void block_workers_submit(BlockWorkers *workers, NodeChannel *channel, BlockRequest *req)
{
    req->at = channel;
    pthread_mutex_lock(&workers->lock);
    if (workers->queued >= workers->idle && workers->threads < workers->max_threads) {
        add_thread(workers);
    }
    if (!workers->threads) {
        pthread_mutex_unlock(&workers->lock);
        block_complete(req, -EAGAIN);
        return;
    }
    STAILQ_INSERT_TAIL(&workers->queue, req, link);
    workers->queued++;
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_signal(&workers->wake);
    iothread_count_io(channel->thread, 1);
}
