/*
 * The control plane: one lock, and a GLib main loop that runs its callbacks under it.
 *
 * "Context: control" in a header means any thread that holds the BQL: the main loop, a vCPU in an
 * exit, a monitor, a vhost-user connection. Control code may wait for an iothread with the BQL
 * held. So an iothread never takes the BQL, and no request needs the main loop to finish.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

#include <pthread.h>
#include <semaphore.h>

/* A call to be made on another thread, or later. Embed it and set .fn. */
typedef struct Work Work;
struct Work {
    void (*fn)(Work *work);
    Work *next;
    bool queued;
};

static inline void mutex_guard_end(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

/* Hold @mutex to the end of the scope. Never use GMutex: ThreadSanitizer cannot see it. */
#define MUTEX_GUARD(mutex)                                                                         \
    pthread_mutex_t *guarded __attribute__((cleanup(mutex_guard_end))) = (mutex);                  \
    pthread_mutex_lock(guarded)

void bql_lock(void);
void bql_unlock(void);
/* Wait for @cond with the BQL released. */
void bql_wait(pthread_cond_t *cond);
/* Whether the calling thread holds the BQL. */
bool bql_held(void);

/* For the two macros below. Returns whether the BQL was held before. Keeps errno. */
bool bql_set_held(bool held);

static inline void bql_restore(const bool *was_held)
{
    bql_set_held(*was_held);
}

/*
 * To the end of the scope, do not hold the BQL; or hold it. Both work on any thread but an
 * iothread, whether it holds the BQL or not.
 */
#define WITHOUT_BQL()                                                                              \
    const bool bql_was_held __attribute__((cleanup(bql_restore), unused)) = bql_set_held(false)
#define WITH_BQL()                                                                                 \
    const bool bql_was_held __attribute__((cleanup(bql_restore), unused)) = bql_set_held(true)

/*
 * Storage may never answer, so whoever waits for it lends the BQL out. A borrower only looks, as
 * QMP's queries do: to the lender it is as if it had held the lock throughout. The lists of nodes,
 * backends, exports, jobs and virtio devices must be fit to be described.
 *
 * bql_lend() does nothing on a thread that does not hold the BQL. Give its result to bql_reclaim().
 */
bool bql_lend(void);
void bql_reclaim(bool lent);
/* Wait for @sem with the BQL lent out. Context: any thread but an iothread. */
void bql_lend_until(sem_t *sem);
/* Take the BQL, even if it is only lent out. A borrower takes no lock that a lender may hold. */
void bql_borrow(void);
void bql_give_back(void);

/*
 * Take the BQL for the main thread, and tune the process for many threads. Sources on GLib's
 * default context (g_timeout_add, g_unix_fd_add) run with the BQL held, and control code may add
 * and remove them from any thread.
 */
void main_loop_init(void);
/* Wait for events with the BQL released, and dispatch them once. Context: the main thread. */
void main_loop_iterate(void);

/* Run @work in the main loop, once however often it is posted meanwhile. Context: any thread. */
void main_loop_post(Work *work);
/* Forget @work if it is posted. Context: control. */
void main_loop_cancel(Work *work);

/* Start a named thread that takes no asynchronous signals. */
bool thread_start(pthread_t *thread, const char *name, void *(*fn)(void *), void *opaque,
                  Error **errp);
/*
 * Each thread that the calling thread starts from now on first calls @confine (NULL: nothing), and
 * does not start unless that returns 0 rather than an errno.
 */
void thread_confine_new(int (*confine)(void));
