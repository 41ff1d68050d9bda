/*
 * Threads that carry out requests with blocking calls.
 *
 * One thread at a time is called to the waiting requests, and calls the next when it has taken one.
 * So a burst costs an iothread one wake-up, and starts no more threads than get to run.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/workers.h"

/* Beyond the one that each queue is sure of. A queue gets at most twice as many as it leaves. */
#define EXTRA_THREADS 96
#define IDLE_NS (2 * NS_PER_S)
#define RETRY_NS (20 * NS_PER_MS)
/* How long the budget stays lowered after the host has refused a thread. */
#define SHORTAGE_NS (10 * NS_PER_S)

typedef struct Idler {
    sem_t called;
    bool listed;
    LIST_ENTRY(Idler) link;
} Idler;

static struct {
    pthread_mutex_t lock;
    TAILQ_HEAD(, BlockWorkers) waiting;
    LIST_HEAD(, Idler) idle; /* the latest first, so that the others can end */
    unsigned threads, extra, budget;
    unsigned answering; /* threads that are handing a result to an iothread */
    uint64_t shortage_ns;
    bool calling;     /* a thread is on its way */
    bool has_starter; /* the thread that starts the others, which an iothread must not wait for */
    bool doing_without;
    sem_t start;
} all = {
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .waiting = TAILQ_HEAD_INITIALIZER(all.waiting),
    .budget = EXTRA_THREADS,
};

/* ---- With the lock held ---- */

/* The queue that has the fewest threads, if it may have another. */
static BlockWorkers *choose(void)
{
    BlockWorkers *best = NULL, *workers;

    TAILQ_FOREACH (workers, &all.waiting, link) {
        if (!workers->threads) {
            return workers;
        }
        if (workers->threads <
            (best ? MIN(best->threads, workers->max_threads) : workers->max_threads)) {
            best = workers;
        }
    }
    if (all.budget < EXTRA_THREADS && clock_ns() - all.shortage_ns > SHORTAGE_NS) {
        all.budget = EXTRA_THREADS;
    }
    return best && best->threads + 2 * all.extra <= 2 * all.budget ? best : NULL;
}

/* What to post once the lock is released, or NULL. */
static sem_t *call_thread(void)
{
    Idler *idler = LIST_FIRST(&all.idle);

    if (all.calling || (!idler && all.doing_without) || !choose()) {
        return NULL;
    }
    all.calling = true;
    if (!idler) {
        return &all.start;
    }
    LIST_REMOVE(idler, link);
    idler->listed = false;
    return &idler->called;
}

static void unlock_and_call(void)
{
    sem_t *called = call_thread();

    pthread_mutex_unlock(&all.lock);
    if (called) {
        sem_post(called);
    }
}

/* Carry out a request of @workers, without the lock. */
static void serve(BlockWorkers *workers)
{
    BlockRequest *req = STAILQ_FIRST(&workers->queue);
    int ret;

    STAILQ_REMOVE_HEAD(&workers->queue, link);
    TAILQ_REMOVE(&all.waiting, workers, link);
    if (!STAILQ_EMPTY(&workers->queue)) {
        TAILQ_INSERT_TAIL(&all.waiting, workers, link);
    }
    all.extra += workers->threads++ > 0;
    unlock_and_call();
    TRACE(worker_start, req, req->at->node->name, req->op);
    ret = workers->run(req->at->node, req);
    TRACE(worker_end, req, ret);
    pthread_mutex_lock(&all.lock);
    all.extra -= --workers->threads > 0;
    /* Only now, since @workers may be freed as soon as its requests are done. */
    all.answering++;
    pthread_mutex_unlock(&all.lock);
    block_complete_remote(req, ret);
    pthread_mutex_lock(&all.lock);
    all.answering--;
}

static bool wait_until(sem_t *sem, uint64_t deadline_ns)
{
    struct timespec deadline = { (time_t)(deadline_ns / NS_PER_S), (long)(deadline_ns % NS_PER_S) };

    return !TEMP_FAILURE_RETRY(sem_clockwait(sem, CLOCK_MONOTONIC, &deadline));
}

/* False if no call came. */
static bool await_call(Idler *idler)
{
    bool called;

    LIST_INSERT_HEAD(&all.idle, idler, link);
    idler->listed = true;
    pthread_mutex_unlock(&all.lock);
    called = wait_until(&idler->called, clock_ns() + IDLE_NS);
    pthread_mutex_lock(&all.lock);
    if (idler->listed) {
        LIST_REMOVE(idler, link);
        return false;
    }
    if (!called) { /* its post is on the way */
        TEMP_FAILURE_RETRY(sem_wait(&idler->called));
    }
    return true;
}

/* ---- The threads ---- */

static void *worker_main(void *opaque)
{
    BlockWorkers *workers;
    Idler idler;

    sem_init(&idler.called, 0, 0);
    pthread_mutex_lock(&all.lock);
    do {
        all.calling = false;
        while ((workers = choose())) {
            serve(workers);
        }
    } while (await_call(&idler));
    all.threads--;
    pthread_mutex_unlock(&all.lock);
    sem_destroy(&idler.called);
    return NULL;
}

/* Keep threads free for the queues that have none. If none comes free, serve those here. */
static void do_without(const Error *err)
{
    static RateLimit failures;
    BlockWorkers *workers;

    if (rate_limit_allow(&failures)) {
        warn_report("%s; requests wait for one", err->message);
    }
    pthread_mutex_lock(&all.lock);
    all.threads--;
    all.calling = false;
    all.doing_without = true;
    all.budget = MIN(all.budget, all.extra / 2);
    all.shortage_ns = clock_ns();
    if (all.threads && LIST_EMPTY(&all.idle)) {
        pthread_mutex_unlock(&all.lock);
        g_usleep(RETRY_NS / NS_PER_US);
        pthread_mutex_lock(&all.lock);
    }
    while (LIST_EMPTY(&all.idle) && (workers = choose()) && !workers->threads) {
        serve(workers);
    }
    all.doing_without = false;
    unlock_and_call();
}

static void *starter_main(void *opaque)
{
    for (;;) {
        g_autoptr(Error) err = NULL;
        pthread_t thread;

        TEMP_FAILURE_RETRY(sem_wait(&all.start));
        pthread_mutex_lock(&all.lock);
        all.threads++;
        pthread_mutex_unlock(&all.lock);
        if (thread_start_small(&thread, "block-worker", worker_main, NULL, &err)) {
            pthread_detach(thread);
        } else {
            do_without(err);
        }
    }
    return NULL;
}

bool block_workers_prepare(Error **errp)
{
    MUTEX_GUARD(&all.lock);
    pthread_t thread;

    if (!all.has_starter) {
        sem_init(&all.start, 0, 0);
        all.has_starter = thread_start(&thread, "block-starter", starter_main, NULL, errp) &&
                          !pthread_detach(thread);
    }
    return all.has_starter;
}

void block_workers_init(BlockWorkers *workers, unsigned max_threads,
                        int (*run)(BlockNode *node, BlockRequest *req))
{
    *workers = (BlockWorkers){ .run = run, .max_threads = max_threads };
    STAILQ_INIT(&workers->queue);
}

void block_workers_submit(BlockWorkers *workers, NodeChannel *channel, BlockRequest *req)
{
    block_begin_remote(channel, req);
    pthread_mutex_lock(&all.lock);
    if (STAILQ_EMPTY(&workers->queue)) {
        TAILQ_INSERT_TAIL(&all.waiting, workers, link);
    }
    STAILQ_INSERT_TAIL(&workers->queue, req, link);
    unlock_and_call();
}

void block_workers_settle(void)
{
    pthread_mutex_lock(&all.lock);
    while (all.answering) {
        pthread_mutex_unlock(&all.lock);
        sched_yield();
        pthread_mutex_lock(&all.lock);
    }
    pthread_mutex_unlock(&all.lock);
}
