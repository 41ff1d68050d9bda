/*
 * Making, finding and calling iothreads, and the default pool.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/fd-limit.h"
#include "util/iothread-internal.h"
#include "util/object.h"

#include <sched.h>

/* No id that a user gives starts with '#'. */
#define POOL_PREFIX "#pool"
/* Each thread moves millions of requests a second, so more would only cost memory. */
#define POOL_MAX_THREADS 16
/* Long enough to bridge the wake-up of a halted vCPU, which QEMU's 32 us often is not. */
#define POOL_POLL_MAX_NS (100 * NS_PER_US)
#define CGROUP_ROOT "/sys/fs/cgroup"

static const Prop iothread_props[] = {
    PROP(STRING, "id", IOThreadConf, id, NULL, "the name that devices and exports use",
         .required = true),
    PROP(UINT, "poll-max-ns", IOThreadConf, poll_max_ns, "32768",
         "the longest time to poll before sleeping; 0: never", .max = UINT32_MAX),
    PROP(UINT, "poll-grow", IOThreadConf, poll_grow, "0",
         "multiplies the polling time when it was too short; 0: 2", .max = UINT32_MAX),
    PROP(UINT, "poll-shrink", IOThreadConf, poll_shrink, "0",
         "divides the polling time when it was in vain; 0: 2", .max = UINT32_MAX),
    PROP_TUNING("aio-max-batch", "0", "a batch is what one queue has ready"),
    PROP_TUNING("thread-pool-min", "0", "workers start and end as they are needed"),
    PROP_TUNING("thread-pool-max", NULL, "workers start and end as they are needed"),
    { 0 },
};

static GPtrArray *threads;
static IOThread *pool[POOL_MAX_THREADS];
static unsigned pool_turn;
/* Made before the sandbox closed, and not yet handed to a thread. */
static GSList *spare_rings;
static bool expects_uring;

typedef struct Call {
    Work work;
    void (*fn)(void *opaque);
    void *opaque;
    sem_t done;
} Call;

static void run_call(Work *work)
{
    Call *call = container_of(work, Call, work);

    call->fn(call->opaque);
    sem_post(&call->done);
}

void iothread_call(IOThread *thread, void (*fn)(void *opaque), void *opaque)
{
    Call call = { .work.fn = run_call, .fn = fn, .opaque = opaque };

    sem_init(&call.done, 0, 0);
    iothread_post(thread, &call.work);
    TEMP_FAILURE_RETRY(sem_wait(&call.done));
    sem_destroy(&call.done);
}

static void do_nothing(void *opaque)
{
}

void iothread_sync(IOThread *thread)
{
    iothread_call(thread, do_nothing, NULL);
}

const GPtrArray *iothread_list(void)
{
    if (!threads) {
        threads = g_ptr_array_new();
    }
    return threads;
}

IOThread *iothread_find(const char *id, Error **errp)
{
    for (unsigned i = 0; i < iothread_list()->len; i++) {
        IOThread *thread = threads->pdata[i];

        if (!strcmp(thread->conf.id, id)) {
            return thread;
        }
    }
    error_setg(errp, "there is no iothread '%s'", id);
    error_append_hint(errp, "add -object iothread,id=%s, or leave it out to use the pool", id);
    return NULL;
}

const IOThreadConf *iothread_conf(const IOThread *thread)
{
    return &thread->conf;
}

pid_t iothread_tid(const IOThread *thread)
{
    return thread->tid;
}

uint64_t iothread_cpu_ns(const IOThread *thread)
{
    clockid_t clock;

    return pthread_getcpuclockid(thread->thread, &clock) ? 0 : clock_read_ns(clock);
}

static void note_tid(void *opaque)
{
    ((IOThread *)opaque)->tid = gettid();
}

static void note_quit(void *opaque)
{
    ((IOThread *)opaque)->quit = true;
}

static void iothread_free(IOThread *thread)
{
    iothread_loop_exit(thread);
    fd_limit_release(IOTHREAD_FDS);
    g_free(thread->conf.id);
    g_aligned_free(thread);
}

IOThread *iothread_new(const IOThreadConf *conf, Error **errp)
{
    if (iothread_find(conf->id, NULL)) {
        error_setg(errp, "there is already an iothread '%s'", conf->id);
        return NULL;
    }
    if (!fd_limit_reserve(IOTHREAD_FDS, errp)) {
        return NULL;
    }
    IOThread *thread = g_aligned_alloc0(1, sizeof(*thread), CACHE_LINE);
    g_autofree char *name = g_strconcat("IO ", conf->id, NULL);

    thread->conf = *conf;
    thread->conf.id = g_strdup(conf->id);
    if (!iothread_loop_init(thread, errp) ||
        !thread_start(&thread->thread, name, iothread_loop_run, thread, errp)) {
        iothread_free(thread);
        return NULL;
    }
    iothread_call(thread, note_tid, thread);
    g_ptr_array_add(threads, thread);
    return thread;
}

void iothread_destroy_all(void)
{
    for (unsigned i = 0; i < iothread_list()->len; i++) {
        IOThread *thread = threads->pdata[i];

        iothread_call(thread, note_quit, thread);
        pthread_join(thread->thread, NULL);
        iothread_free(thread);
    }
    g_ptr_array_set_size(threads, 0);
    memset(pool, 0, sizeof(pool));
}

/* The CPUs' worth of time that the cgroup @dir allows; its cpu.max is "QUOTA PERIOD" or "max ...".
 */
static unsigned cgroup_cpus(const char *dir)
{
    g_autofree char *path = g_build_filename(CGROUP_ROOT, dir, "cpu.max", NULL);
    g_autofree char *text = NULL;
    char *rest;

    if (!g_file_get_contents(path, &text, NULL, NULL)) {
        return UINT_MAX;
    }
    uint64_t quota = g_ascii_strtoull(text, &rest, 10), period = g_ascii_strtoull(rest, NULL, 10);

    return quota && period ? MIN(DIV_ROUND_UP(quota, period), UINT_MAX) : UINT_MAX;
}

/* The tightest limit of our cgroup (version 2) and its ancestors. */
static unsigned cgroup_limit(void)
{
    g_autofree char *text = NULL;
    unsigned limit = UINT_MAX;
    char *dir, *slash;

    if (!g_file_get_contents("/proc/self/cgroup", &text, NULL, NULL) ||
        !(dir = strstr(text, "0::/"))) {
        return limit;
    }
    dir += strlen("0::");
    *strchrnul(dir, '\n') = '\0';
    do {
        limit = MIN(limit, cgroup_cpus(dir));
        slash = strrchr(dir, '/');
        if (slash) {
            *slash = '\0';
        }
    } while (slash);
    return limit;
}

unsigned iothread_pool_size(void)
{
    static unsigned size;
    cpu_set_t allowed;

    if (!size) {
        /* The call fails only on a host with more CPUs than a cpu_set_t holds. */
        size = sched_getaffinity(0, sizeof(allowed), &allowed) ? UINT_MAX : CPU_COUNT(&allowed);
        size = MIN(MIN(size, POOL_MAX_THREADS), cgroup_limit());
    }
    return size;
}

bool iothread_is_pooled(const IOThread *thread)
{
    return g_str_has_prefix(iothread_conf(thread)->id, POOL_PREFIX);
}

IOThread *iothread_pool_next(Error **errp)
{
    unsigned index = pool_turn++ % iothread_pool_size();

    if (!pool[index]) {
        g_autofree char *id = g_strdup_printf(POOL_PREFIX "%u", index);

        pool[index] =
            iothread_new(&(IOThreadConf){ .id = id, .poll_max_ns = POOL_POLL_MAX_NS }, errp);
    }
    return pool[index];
}

/* ---- Rings ---- */

void iothread_expect_uring(void)
{
    store_relaxed(&expects_uring, true);
}

void iothread_reserve_rings(bool for_later_files)
{
    unsigned count = 0;

    for (unsigned i = 0; i < iothread_pool_size(); i++) {
        count += !pool[i];
    }
    for (unsigned i = 0; i < iothread_list()->len; i++) {
        count += !((IOThread *)threads->pdata[i])->uring.ready;
    }
    while ((for_later_files || load_relaxed(&expects_uring)) && count--) {
        Uring *ring = g_new0(Uring, 1);

        uring_init(ring, NULL);
        spare_rings = g_slist_append(spare_rings, ring);
    }
}

typedef struct RingTransfer {
    IOThread *thread;
    const Uring *ring;
    int ret;
} RingTransfer;

static void take_ring(void *opaque)
{
    RingTransfer *transfer = opaque;

    transfer->ret = iothread_watch(transfer->thread, NULL, transfer->ring->ring.ring_fd);
    if (!transfer->ret) {
        transfer->thread->uring = *transfer->ring;
    }
}

bool iothread_use_uring(IOThread *thread, Error **errp)
{
    Uring own = { 0 }, *spare = spare_rings ? spare_rings->data : NULL;
    RingTransfer transfer = { thread, &own };

    if (thread->uring.ready) {
        return true;
    }
    own = spare ? *spare : own;
    if (own.ready) {
        spare_rings = g_slist_remove(spare_rings, spare);
        g_free(spare);
    } else if (!uring_init(&own, errp)) {
        return false;
    }
    iothread_call(thread, take_ring, &transfer);
    if (transfer.ret) {
        uring_exit(&own);
    }
    return !transfer.ret || error_setg_errno(errp, -transfer.ret, "cannot watch an io_uring");
}

/* ---- -object iothread ---- */

/* The thread ends with the pool's, in iothread_destroy_all(). */
static bool start_object(Object *object, Error **errp)
{
    return iothread_new(object->data, errp);
}

static const ObjectType iothread_type = {
    .name = TYPE_IOTHREAD,
    .help = "a thread that serves queues",
    .tables = { iothread_props },
    .size = sizeof(IOThreadConf),
    .position = 1,
    .phase = OBJECT_AFTER_STORAGE,
    .start = start_object,
};

OBJECT_TYPE_REGISTER(iothread_type)
