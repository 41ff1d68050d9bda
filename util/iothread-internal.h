/*
 * What the files of the iothread share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/iothread.h"

#include <liburing.h>
#include <semaphore.h>

#define URING_SUBMIT_BATCH 32

/* One thread's io_uring. */
typedef struct Uring {
    struct io_uring ring;
    bool ready;
    int refused; /* why it could not be made, which the sandbox would hide from a second try */
    unsigned in_flight;
    /* The latest entry. It gets its user_data last, because liburing 2.1's prep calls clear it. */
    struct io_uring_sqe *last_sqe;
    UringOp *last_op;
} Uring;

bool uring_init(Uring *uring, Error **errp);
void uring_exit(Uring *uring);
struct io_uring_sqe *uring_get_sqe(Uring *uring, UringOp *op);
/* Submit what is queued and complete what is done. True if the thread should not sleep yet. */
bool uring_run(Uring *uring);

/* A submission costs as much as several requests, so shallow queues share one. */
static inline bool uring_is_gathering(const Uring *uring)
{
    return uring->last_sqe && io_uring_sq_ready(&uring->ring) < URING_SUBMIT_BATCH;
}

struct IOThread {
    IOThreadConf conf;
    pthread_t thread;
    pid_t tid;
    int epoll_fd, wake_fd, timer_fd;
    IOWatch timer_watch;
    Uring uring;
    unsigned other_io; /* in flight on other engines */
    bool quit;

    Work *deferred, **deferred_tail;
    TAILQ_HEAD(IOTimerList, IOTimer) timers; /* by deadline */
    TAILQ_HEAD(, IOPoller) pollers;
    unsigned num_pollers;
    unsigned first_event; /* which of the events of a wake-up is served first */

    uint64_t now_ns;     /* when this turn of the loop began */
    uint64_t worked_ns;  /* when there last was work */
    uint64_t checked_ns; /* when the descriptors were last checked */
    uint64_t window_ns;  /* how long to poll before sleeping */

    /* Other threads write this, so it has a cache line to itself. Newest first. */
    Work *posted __attribute__((aligned(CACHE_LINE)));
};

/* Make the loop's descriptors; run it on the thread; close them. */
bool iothread_loop_init(IOThread *thread, Error **errp);
void *iothread_loop_run(void *opaque);
void iothread_loop_exit(IOThread *thread);
