/*
 * The control plane: one lock, and a GLib main loop that runs its callbacks under it.
 *
 * "Context: control" in a header means any thread that holds the BQL: the main loop, a vCPU in an
 * exit, a monitor, a vhost-user connection. Control code may wait for an iothread with the BQL
 * held. So an iothread never takes the BQL, and no request needs the main loop to finish. Any other
 * wait releases the BQL.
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

#define NO_DEADLINE UINT64_MAX

/* pthread_cond_wait(), but false once clock_ns() has passed @deadline. */
static inline bool cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline)
{
    struct timespec at = { (time_t)(deadline / NS_PER_S), (long)(deadline % NS_PER_S) };

    return !(deadline == NO_DEADLINE ? pthread_cond_wait(cond, mutex)
                                     : pthread_cond_clockwait(cond, mutex, CLOCK_MONOTONIC, &at));
}

void bql_lock(void);
void bql_unlock(void);
/* Wait for @cond with the BQL released. */
void bql_wait(pthread_cond_t *cond);
/* The same, but false once clock_ns() has passed @deadline. */
bool bql_wait_until(pthread_cond_t *cond, uint64_t deadline);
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

/* Wait for @sem. Releases the BQL if it has to wait. Context: any thread but an iothread. */
void bql_sem_wait(sem_t *sem);

/* Precedes whatever waits for storage or for a vhost-user backend, which may never answer. */
#define ASSERT_MAY_BLOCK() assert(!bql_held())

/*
 * A turn keeps other threads away from an object while its holder waits without the BQL. It starts
 * zeroed, and its holder may take it again. A NULL turn is always free. Context: control.
 */
typedef struct Turn {
    const void *holder;
    unsigned depth;
} Turn;

/* Whether this thread could take @turn without waiting. */
bool turn_is_free(const Turn *turn);
/* Wait until any turn ends. The object may be gone by then, so look it up again. */
void turn_wait(void);
/* For a caller who knows that the object stays. Returns @turn. */
Turn *turn_take(Turn *turn);
void turn_end(Turn *turn);

static inline void turn_guard_end(Turn *const *turn)
{
    turn_end(*turn);
}

/* Hold @turn to the end of the scope. */
#define TAKE_TURN(turn)                                                                            \
    Turn *const taken_turn __attribute__((cleanup(turn_guard_end), unused)) = turn_take(turn)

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
/* The same for those that come in numbers, since stacks count against a limit on memory. */
bool thread_start_small(pthread_t *thread, const char *name, void *(*fn)(void *), void *opaque,
                        Error **errp);
/*
 * Each thread that the calling thread starts from now on first calls @confine (NULL: nothing), and
 * does not start unless that returns 0 rather than an errno.
 */
void thread_confine_new(int (*confine)(void));
