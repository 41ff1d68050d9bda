/*
 * The BQL and the main loop.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/main-loop.h"

#include <glib-unix.h>
#include <malloc.h>
#include <sys/eventfd.h>

static pthread_mutex_t bql = PTHREAD_MUTEX_INITIALIZER;
static __thread bool bql_is_mine;
static pthread_cond_t turn_ended = PTHREAD_COND_INITIALIZER;

static struct {
    pthread_mutex_t lock;
    Work *head;
    Work **tail;
    unsigned count;
    int wake_fd;
} posted = { .lock = PTHREAD_MUTEX_INITIALIZER, .tail = &posted.head, .wake_fd = -1 };

void bql_lock(void)
{
    pthread_mutex_lock(&bql);
    bql_is_mine = true;
}

void bql_unlock(void)
{
    bql_is_mine = false;
    pthread_mutex_unlock(&bql);
}

bool bql_held(void)
{
    return bql_is_mine;
}

bool bql_set_held(bool held)
{
    bool was_held = bql_is_mine;
    int saved = errno;

    if (held && !was_held) {
        bql_lock();
    } else if (!held && was_held) {
        bql_unlock();
    }
    errno = saved;
    return was_held;
}

void bql_wait(pthread_cond_t *cond)
{
    pthread_cond_wait(cond, &bql);
}

bool bql_wait_until(pthread_cond_t *cond, uint64_t deadline)
{
    return cond_wait_until(cond, &bql, deadline);
}

void bql_sem_wait(sem_t *sem)
{
    if (sem_trywait(sem) < 0) {
        WITHOUT_BQL();

        TEMP_FAILURE_RETRY(sem_wait(sem));
    }
}

/* Any address that is the thread's own. */
#define THIS_THREAD ((const void *)&bql_is_mine)

bool turn_is_free(const Turn *turn)
{
    return !turn || !turn->depth || turn->holder == THIS_THREAD;
}

void turn_wait(void)
{
    bql_wait(&turn_ended);
}

Turn *turn_take(Turn *turn)
{
    while (!turn_is_free(turn)) {
        turn_wait();
    }
    if (turn) {
        turn->holder = THIS_THREAD;
        turn->depth++;
    }
    return turn;
}

void turn_end(Turn *turn)
{
    if (turn && !--turn->depth) {
        pthread_cond_broadcast(&turn_ended);
    }
}

void main_loop_post(Work *work)
{
    pthread_mutex_lock(&posted.lock);
    if (!work->queued) {
        work->queued = true;
        work->next = NULL;
        *posted.tail = work;
        posted.tail = &work->next;
        posted.count++;
        eventfd_write(posted.wake_fd, 1);
    }
    pthread_mutex_unlock(&posted.lock);
}

/* Context: posted.lock is held. */
static void unlink_work(Work **link)
{
    Work *work = *link;

    *link = work->next;
    if (!*link) {
        posted.tail = link;
    }
    work->queued = false;
    posted.count--;
}

void main_loop_cancel(Work *work)
{
    pthread_mutex_lock(&posted.lock);
    for (Work **link = &posted.head; work->queued && *link; link = &(*link)->next) {
        if (*link == work) {
            unlink_work(link);
            break;
        }
    }
    pthread_mutex_unlock(&posted.lock);
}

/* One at a time, since each may cancel another; and only those that were there, to stay fair. */
static gboolean run_posted(int fd, GIOCondition condition, void *opaque)
{
    eventfd_t ignored;

    pthread_mutex_lock(&posted.lock);
    eventfd_read(fd, &ignored);
    for (unsigned left = posted.count; left && posted.head; left--) {
        Work *work = posted.head;

        unlink_work(&posted.head);
        pthread_mutex_unlock(&posted.lock);
        work->fn(work);
        pthread_mutex_lock(&posted.lock);
    }
    pthread_mutex_unlock(&posted.lock);
    return G_SOURCE_CONTINUE;
}

static int poll_unlocked(GPollFD *fds, unsigned count, int timeout)
{
    WITHOUT_BQL();

    return g_poll(fds, count, timeout);
}

void main_loop_init(void)
{
    /* The usual request allocates nothing, so an arena for each thread would be waste. */
    mallopt(M_ARENA_MAX, 1);

    posted.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (posted.wake_fd < 0) {
        error_report("cannot create the main loop: %s", strerror(errno));
        exit(EXIT_FAILURE);
    }
    g_unix_fd_add(posted.wake_fd, G_IO_IN, run_posted, NULL);
    g_main_context_set_poll_func(NULL, poll_unlocked);
    bql_lock();
}

void main_loop_iterate(void)
{
    g_main_context_iteration(NULL, true);
}
