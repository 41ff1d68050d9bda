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

struct CopyTask {
    CopyPool *pool;
    uint64_t offset, bytes, begun_ns;
    BlockRequest *req; /* that waits on an iothread, or NULL */
    sem_t *caller;     /* that waits on another thread, or NULL */
    TAILQ_ENTRY(CopyTask) queue_link, wait_link;
};

struct CopyPool {
    const CopyPoolOps *ops;
    void *opaque;
    uint64_t granule, timeout_ns;

    pthread_mutex_t lock;
    pthread_cond_t work, changed;
    TAILQ_HEAD(, CopyTask) queue;   /* that no worker has yet */
    TAILQ_HEAD(, CopyTask) waiting; /* whose request has not gone on; the oldest first */
    unsigned queued, idle, count, settlers;
    pthread_t threads[MAX_WORKERS + 1];
    bool cancelled, stopping;
};

static void resume_request(Work *work)
{
    BlockRequest *req = container_of(work, BlockRequest, work);
    const CopyPoolOps *ops = *BLOCK_SCRATCH(req, const CopyPoolOps *);

    iothread_count_io(req->at->thread, -1);
    ops->resume(req->at, req);
}

/* The lock is held. */
static void release(CopyTask *task)
{
    BlockRequest *req = g_steal_pointer(&task->req);
    sem_t *caller = g_steal_pointer(&task->caller);

    if (req || caller) {
        TAILQ_REMOVE(&task->pool->waiting, task, wait_link);
    }
    if (req) {
        req->work = (Work){ .fn = resume_request };
        iothread_post(req->at->thread, &req->work);
    } else if (caller) {
        sem_post(caller);
    }
}

void copy_task_release(CopyTask *task)
{
    MUTEX_GUARD(&task->pool->lock);

    release(task);
}

static void *work(void *opaque)
{
    CopyPool *pool = opaque;
    void *buf = copy_buffer(pool->granule);
    CopyTask *task;
    MUTEX_GUARD(&pool->lock);

    while ((task = TAILQ_FIRST(&pool->queue)) || !pool->stopping) {
        if (!task) {
            pthread_cond_wait(&pool->work, &pool->lock);
            continue;
        }
        TAILQ_REMOVE(&pool->queue, task, queue_link);
        pool->queued--;
        pool->idle--;
        if (!pool->cancelled) {
            pthread_mutex_unlock(&pool->lock);
            pool->ops->run(pool->opaque, task, task->offset, task->bytes, buf);
            pthread_mutex_lock(&pool->lock);
        }
        release(task);
        g_free(task);
        pool->idle++;
        if (pool->settlers) {
            pthread_cond_broadcast(&pool->changed);
        }
    }
    copy_buffer_free(buf, pool->granule);
    return NULL;
}

static void *watch(void *opaque)
{
    CopyPool *pool = opaque;
    MUTEX_GUARD(&pool->lock);

    while (!pool->stopping) {
        const CopyTask *oldest = TAILQ_FIRST(&pool->waiting);

        if (oldest && pool->timeout_ns && clock_ns() > oldest->begun_ns + pool->timeout_ns) {
            pthread_mutex_unlock(&pool->lock);
            pool->ops->expired(pool->opaque);
            pthread_mutex_lock(&pool->lock);
        }
        cond_wait_until(&pool->changed, &pool->lock, clock_ns() + WATCH_NS);
    }
    return NULL;
}

/* The lock is held. */
static bool add_thread(CopyPool *pool, void *(*fn)(void *), Error **errp)
{
    bool ok = thread_start_small(&pool->threads[pool->count], "block-copy", fn, pool, errp);

    pool->count += ok;
    pool->idle += ok && fn == work;
    return ok;
}

static bool add_first_threads(CopyPool *pool, Error **errp)
{
    MUTEX_GUARD(&pool->lock);

    return add_thread(pool, watch, errp) && add_thread(pool, work, errp);
}

CopyPool *copy_pool_new(const CopyPoolOps *ops, void *opaque, uint64_t granule, uint32_t timeout_s,
                        Error **errp)
{
    CopyPool *pool = g_new(CopyPool, 1);

    *pool = (CopyPool){
        ops,
        opaque,
        granule,
        timeout_s * NS_PER_S,
        PTHREAD_MUTEX_INITIALIZER,
        PTHREAD_COND_INITIALIZER,
        PTHREAD_COND_INITIALIZER,
        TAILQ_HEAD_INITIALIZER(pool->queue),
        TAILQ_HEAD_INITIALIZER(pool->waiting),
    };
    if (!add_first_threads(pool, errp)) {
        g_clear_pointer(&pool, copy_pool_free);
    }
    return pool;
}

void copy_pool_free(CopyPool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->work);
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    while (pool->count) {
        pthread_join(pool->threads[--pool->count], NULL);
    }
    g_free(pool);
}

/* False if the request need not wait. */
static bool enqueue(CopyPool *pool, const BlockRequest *req, BlockRequest *waiter, sem_t *caller)
{
    CopyTask *task;

    pthread_mutex_lock(&pool->lock);
    if (pool->cancelled) {
        pthread_mutex_unlock(&pool->lock);
        return false;
    }
    task = g_new(CopyTask, 1);
    *task = (CopyTask){ pool, req->offset, req->bytes, clock_ns(), waiter, caller };
    TAILQ_INSERT_TAIL(&pool->queue, task, queue_link);
    TAILQ_INSERT_TAIL(&pool->waiting, task, wait_link);
    if (pool->queued++ >= pool->idle && pool->count < G_N_ELEMENTS(pool->threads)) {
        add_thread(pool, work, NULL);
    }
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_signal(&pool->work);
    return true;
}

void copy_pool_submit(CopyPool *pool, NodeChannel *channel, BlockRequest *req)
{
    req->at = channel;
    *BLOCK_SCRATCH(req, const CopyPoolOps *) = pool->ops;
    if (enqueue(pool, req, req, NULL)) {
        iothread_count_io(channel->thread, 1);
    } else {
        pool->ops->resume(channel, req);
    }
}

void copy_pool_execute(CopyPool *pool, const BlockRequest *req)
{
    sem_t released;

    sem_init(&released, 0, 0);
    if (enqueue(pool, req, NULL, &released)) {
        bql_sem_wait(&released);
    }
    sem_destroy(&released);
}

void copy_pool_cancel(CopyPool *pool)
{
    MUTEX_GUARD(&pool->lock);

    pool->cancelled = true;
    while (!TAILQ_EMPTY(&pool->waiting)) {
        release(TAILQ_FIRST(&pool->waiting));
    }
}

void copy_pool_settle(CopyPool *pool)
{
    MUTEX_GUARD(&pool->lock);

    pool->settlers++;
    /* All threads but the watchdog. */
    while (pool->queued || pool->idle < pool->count - 1) {
        pthread_cond_wait(&pool->changed, &pool->lock);
    }
    pool->settlers--;
}
