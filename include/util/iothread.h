/*
 * Iothreads: the event loops that serve queues and talk to storage.
 *
 * An iothread never waits for storage or for the BQL. It polls the queues that were active lately
 * for an adaptive while, then arms them and sleeps, so its work grows with the active queues only.
 * "Context: iothread" means the thread that the object belongs to.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/main-loop.h"
#include "util/props.h"

/* The descriptors that one thread holds. */
#define IOTHREAD_FDS 4

typedef struct IOThread IOThread;
struct io_uring_sqe;

/* ---- Making and finding threads. Context: control. ---- */

#define TYPE_IOTHREAD "iothread"

/* The options of "-object iothread", less qom-type. */
typedef struct IOThreadConf {
    char *id;
    uint64_t poll_max_ns, poll_grow, poll_shrink;
} IOThreadConf;

IOThread *iothread_new(const IOThreadConf *conf, Error **errp);
IOThread *iothread_find(const char *id, Error **errp);
/* Every IOThread, the pool's too. */
const GPtrArray *iothread_list(void);
bool iothread_is_pooled(const IOThread *thread);
const IOThreadConf *iothread_conf(const IOThread *thread);
pid_t iothread_tid(const IOThread *thread);
uint64_t iothread_cpu_ns(const IOThread *thread);
/* Stop and free them all, when nothing uses them any more. */
void iothread_destroy_all(void);

/* How many threads the default pool has at most, from affinity and cgroups. Starts nothing. */
unsigned iothread_pool_size(void);
/* The pool's threads in turn. Each starts when it is first handed out. */
IOThread *iothread_pool_next(Error **errp);

/* ---- Running code on a thread ---- */

/*
 * Run @work on @thread, in the order of posting, once however often it is posted meanwhile.
 * Context: any thread.
 */
void iothread_post(IOThread *thread, Work *work);
/* Run @fn on @thread, after all that was posted before, and wait for it. Context: no iothread. */
void iothread_call(IOThread *thread, void (*fn)(void *opaque), void *opaque);
/* Wait until @thread has finished its present turn, and all that was posted before. */
void iothread_sync(IOThread *thread);
/* Run @work at the end of this turn of the loop. Takes no atomics. Context: iothread. */
void iothread_defer(IOThread *thread, Work *work);

/* When this turn of the loop began: a clock_ns() that costs nothing. Context: iothread. */
uint64_t iothread_turn_ns(const IOThread *thread);

/* ---- Event sources. Embed, zero, and set the callbacks. Context: iothread. ---- */

/* Edge-triggered: .fn runs after each write to an eventfd, which need not be read. */
typedef struct IOWatch IOWatch;
struct IOWatch {
    void (*fn)(IOWatch *watch);
};

/* Returns 0 or -errno. Do not remove a watch from the callback of another. */
int iothread_watch(IOThread *thread, IOWatch *watch, int fd);
/* The same for a socket: .fn also runs when there is room to send again. */
int iothread_watch_socket(IOThread *thread, IOWatch *watch, int fd);
void iothread_unwatch(IOThread *thread, int fd);

typedef struct IOTimer IOTimer;
struct IOTimer {
    void (*fn)(IOTimer *timer);
    uint64_t deadline_ns;
    TAILQ_ENTRY(IOTimer) link;
};

/* @timer is not pending. @deadline_ns is on clock_ns(). */
void iothread_timer_start(IOThread *thread, IOTimer *timer, uint64_t deadline_ns);
/* @timer is pending. */
void iothread_timer_cancel(IOThread *thread, IOTimer *timer);

/*
 * Where data are in memory, submitting a request copies them. So a source of requests lets the
 * others have the thread once it has started on this much.
 */
#define IOTHREAD_TURN_BYTES (256 * KiB)

/* Something that can be checked for work by reading memory. */
typedef struct IOPoller IOPoller;
struct IOPoller {
    /* Do a bounded amount of work. True if there was any. */
    bool (*poll)(IOPoller *poller);
    /* Ask to be woken. True if work came meanwhile, and polling has to go on. */
    bool (*arm)(IOPoller *poller);
    bool heavy; /* set by .poll if it has used up IOTHREAD_TURN_BYTES */
    bool active;
    uint64_t worked_ns;
    TAILQ_ENTRY(IOPoller) link;
};

/* Poll @poller until it has been idle for a while and is armed. */
void iothread_poll_start(IOThread *thread, IOPoller *poller);
/* Not from the callback of another poller. */
void iothread_poll_stop(IOThread *thread, IOPoller *poller);

/* ---- Storage. Context: iothread, unless said. ---- */

typedef struct UringOp UringOp;
struct UringOp {
    void (*done)(UringOp *op, int result);
};

/* 0 if this process may use io_uring, else -errno. Context: any thread. */
int iothread_uring_probe(void);
/* The rings read and write. Let them do @operation too. Context: before any thread is made. */
void iothread_uring_allow(unsigned operation);

/* Give @thread a ring, unless it has one. Context: control, as for the last of these three. */
bool iothread_use_uring(IOThread *thread, Error **errp);
/* Say that threads may be asked for that later. Context: any thread. */
void iothread_expect_uring(void);
/*
 * Make the rings that may be needed once the sandbox forbids it. A failure shows only when such a
 * ring is asked for.
 */
void iothread_reserve_rings(bool for_later_files);

/*
 * An entry of the thread's ring, for an io_uring_prep_*() call; user_data is set for you. It is
 * submitted with the others of this turn. Only after iothread_use_uring(). Returns NULL
 * when the kernel is out of memory and takes no more entries.
 */
struct io_uring_sqe *iothread_get_sqe(IOThread *thread, UringOp *op);

/* With more than this at the storage, a wake-up's latency is hidden and spinning buys nothing. */
#define IOTHREAD_SPIN_MAX_IO 4

/*
 * Engines other than io_uring count the operations that storage is working on, because the
 * thread does not spin for completions when there are many.
 */
void iothread_count_io(IOThread *thread, int delta);
