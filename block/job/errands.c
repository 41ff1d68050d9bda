/*
 * Copies that a guest's request waits for.
 *
 * Workers make them, and may stall with the target. A watchdog lets the requests go on without
 * them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/job/job-internal.h"

#define MAX_WORKERS 16
#define WATCH_NS (250 * NS_PER_MS)

struct Errand {
    Errands *errands;
    uint64_t offset, bytes, begun_ns;
    BlockRequest *req; /* that waits on an iothread, or NULL */
    sem_t *caller;     /* that waits on another thread, or NULL */
    TAILQ_ENTRY(Errand) queue_link, wait_link;
};

struct Errands {
    const ErrandOps *ops;
    void *opaque;
    uint64_t granule, timeout_ns;

    pthread_mutex_t lock;
    pthread_cond_t work, changed;
    TAILQ_HEAD(, Errand) queue;   /* that no worker has yet */
    TAILQ_HEAD(, Errand) waiting; /* whose request has not gone on; the oldest first */
    unsigned queued, idle, count, settlers;
    pthread_t threads[MAX_WORKERS + 1];
    bool cancelled, stopping;
};

static void resume_request(Work *work)
{
    BlockRequest *req = container_of(work, BlockRequest, work);
    const ErrandOps *ops = *BLOCK_SCRATCH(req, const ErrandOps *);

    iothread_count_io(req->at->thread, -1);
    ops->resume(req->at, req);
}

/* The lock is held. */
static void release(Errand *errand)
{
    BlockRequest *req = g_steal_pointer(&errand->req);
    sem_t *caller = g_steal_pointer(&errand->caller);

    if (req || caller) {
        TAILQ_REMOVE(&errand->errands->waiting, errand, wait_link);
    }
    if (req) {
        req->work = (Work){ .fn = resume_request };
        iothread_post(req->at->thread, &req->work);
    } else if (caller) {
        sem_post(caller);
    }
}

void errand_release(Errand *errand)
{
    MUTEX_GUARD(&errand->errands->lock);

    release(errand);
}

static void *work(void *opaque)
{
    Errands *errands = opaque;
    void *buf = copy_buffer(errands->granule);
    Errand *errand;
    MUTEX_GUARD(&errands->lock);

    while ((errand = TAILQ_FIRST(&errands->queue)) || !errands->stopping) {
        if (!errand) {
            pthread_cond_wait(&errands->work, &errands->lock);
            continue;
        }
        TAILQ_REMOVE(&errands->queue, errand, queue_link);
        errands->queued--;
        errands->idle--;
        if (!errands->cancelled) {
            pthread_mutex_unlock(&errands->lock);
            errands->ops->run(errands->opaque, errand, errand->offset, errand->bytes, buf);
            pthread_mutex_lock(&errands->lock);
        }
        release(errand);
        g_free(errand);
        errands->idle++;
        if (errands->settlers) {
            pthread_cond_broadcast(&errands->changed);
        }
    }
    copy_buffer_free(buf, errands->granule);
    return NULL;
}

static void *watch(void *opaque)
{
    Errands *errands = opaque;
    MUTEX_GUARD(&errands->lock);

    while (!errands->stopping) {
        const Errand *oldest = TAILQ_FIRST(&errands->waiting);

        if (oldest && errands->timeout_ns && clock_ns() > oldest->begun_ns + errands->timeout_ns) {
            pthread_mutex_unlock(&errands->lock);
            errands->ops->expired(errands->opaque);
            pthread_mutex_lock(&errands->lock);
        }
        cond_wait_until(&errands->changed, &errands->lock, clock_ns() + WATCH_NS);
    }
    return NULL;
}

/* The lock is held. */
static bool add_thread(Errands *errands, void *(*fn)(void *), Error **errp)
{
    bool ok =
        thread_start_small(&errands->threads[errands->count], "block-errand", fn, errands, errp);

    errands->count += ok;
    errands->idle += ok && fn == work;
    return ok;
}

static bool add_first_threads(Errands *errands, Error **errp)
{
    MUTEX_GUARD(&errands->lock);

    return add_thread(errands, watch, errp) && add_thread(errands, work, errp);
}

Errands *errands_new(const ErrandOps *ops, void *opaque, uint64_t granule, uint32_t timeout_s,
                     Error **errp)
{
    Errands *errands = g_new(Errands, 1);

    *errands = (Errands){
        ops,
        opaque,
        granule,
        timeout_s * NS_PER_S,
        PTHREAD_MUTEX_INITIALIZER,
        PTHREAD_COND_INITIALIZER,
        PTHREAD_COND_INITIALIZER,
        TAILQ_HEAD_INITIALIZER(errands->queue),
        TAILQ_HEAD_INITIALIZER(errands->waiting),
    };
    if (!add_first_threads(errands, errp)) {
        g_clear_pointer(&errands, errands_free);
    }
    return errands;
}

void errands_free(Errands *errands)
{
    pthread_mutex_lock(&errands->lock);
    errands->stopping = true;
    pthread_cond_broadcast(&errands->work);
    pthread_cond_broadcast(&errands->changed);
    pthread_mutex_unlock(&errands->lock);
    while (errands->count) {
        pthread_join(errands->threads[--errands->count], NULL);
    }
    g_free(errands);
}

/* False if the request need not wait. */
static bool enqueue(Errands *errands, const BlockRequest *req, BlockRequest *waiter, sem_t *caller)
{
    Errand *errand;

    pthread_mutex_lock(&errands->lock);
    if (errands->cancelled) {
        pthread_mutex_unlock(&errands->lock);
        return false;
    }
    errand = g_new(Errand, 1);
    *errand = (Errand){ errands, req->offset, req->bytes, clock_ns(), waiter, caller };
    TAILQ_INSERT_TAIL(&errands->queue, errand, queue_link);
    TAILQ_INSERT_TAIL(&errands->waiting, errand, wait_link);
    if (errands->queued++ >= errands->idle && errands->count < G_N_ELEMENTS(errands->threads)) {
        add_thread(errands, work, NULL);
    }
    pthread_mutex_unlock(&errands->lock);
    pthread_cond_signal(&errands->work);
    return true;
}

void errands_submit(Errands *errands, NodeChannel *channel, BlockRequest *req)
{
    req->at = channel;
    *BLOCK_SCRATCH(req, const ErrandOps *) = errands->ops;
    if (enqueue(errands, req, req, NULL)) {
        iothread_count_io(channel->thread, 1);
    } else {
        errands->ops->resume(channel, req);
    }
}

void errands_execute(Errands *errands, const BlockRequest *req)
{
    sem_t released;

    sem_init(&released, 0, 0);
    if (enqueue(errands, req, NULL, &released)) {
        bql_sem_wait(&released);
    }
    sem_destroy(&released);
}

void errands_cancel(Errands *errands)
{
    MUTEX_GUARD(&errands->lock);

    errands->cancelled = true;
    while (!TAILQ_EMPTY(&errands->waiting)) {
        release(TAILQ_FIRST(&errands->waiting));
    }
}

void errands_settle(Errands *errands)
{
    MUTEX_GUARD(&errands->lock);

    errands->settlers++;
    /* All threads but the watchdog. */
    while (errands->queued || errands->idle < errands->count - 1) {
        pthread_cond_wait(&errands->changed, &errands->lock);
    }
    errands->settlers--;
}
