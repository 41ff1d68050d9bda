/*
 * An iothread's event loop: posted work, pollers, descriptors, timers, and when to sleep.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/iothread-internal.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#define EVENT_BATCH 64
/* A thread that stays awake looks at its descriptors, and so at its sleeping queues, this often. */
#define CHECK_INTERVAL_NS (8 * NS_PER_US)
/* Beyond this many pollers, one that finds no work is armed at once. */
#define POLLERS_MAX 64
#define WINDOW_START_NS (4 * NS_PER_US)
#define WINDOW_FACTOR 2

/* ---- Work ---- */

void iothread_post(IOThread *thread, Work *work)
{
    /* Also publishes what the caller wrote; pairs with the swap in run_posted(). */
    if (atomic_swap(&work->queued, true)) {
        return;
    }
    Work *head = load_relaxed(&thread->posted);

    do {
        work->next = head;
    } while (!__atomic_compare_exchange_n(&thread->posted, &head, work, true, __ATOMIC_RELEASE,
                                          __ATOMIC_RELAXED));
    if (!head) {
        eventfd_write(thread->wake_fd, 1);
    }
}

static bool run_posted(IOThread *thread)
{
    if (likely(!load_relaxed(&thread->posted))) {
        return false;
    }
    Work *oldest = NULL, *next;

    for (Work *work = atomic_swap(&thread->posted, NULL); work; work = next) {
        next = work->next;
        work->next = oldest;
        oldest = work;
    }
    for (Work *work = oldest; work; work = next) {
        next = work->next;
        (void)atomic_swap(&work->queued, false);
        work->fn(work);
    }
    return true;
}

void iothread_defer(IOThread *thread, Work *work)
{
    if (!work->queued) {
        work->queued = true;
        work->next = NULL;
        *thread->deferred_tail = work;
        thread->deferred_tail = &work->next;
    }
}

/* What these defer in turn waits for the next call, so that a long chain starves nobody. */
static bool run_deferred(IOThread *thread)
{
    Work *work = thread->deferred, *next;

    if (!work) {
        return false;
    }
    thread->deferred = NULL;
    thread->deferred_tail = &thread->deferred;
    for (; work; work = next) {
        next = work->next;
        work->queued = false;
        work->fn(work);
    }
    return true;
}

/* Send the batch to storage, and tell the guest what has completed. */
static bool finish_batch(IOThread *thread)
{
    bool worked = thread->uring.in_flight && uring_run(&thread->uring);

    return run_deferred(thread) || worked;
}

struct io_uring_sqe *iothread_get_sqe(IOThread *thread, UringOp *op)
{
    return uring_get_sqe(&thread->uring, op);
}

uint64_t iothread_turn_ns(const IOThread *thread)
{
    return thread->now_ns;
}

void iothread_count_io(IOThread *thread, int delta)
{
    thread->other_io += delta;
}

/* ---- Descriptors and timers ---- */

static int watch_events(IOThread *thread, IOWatch *watch, int fd, uint32_t events)
{
    struct epoll_event event = { .events = events | EPOLLET, .data.ptr = watch };

    return epoll_ctl(thread->epoll_fd, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

int iothread_watch(IOThread *thread, IOWatch *watch, int fd)
{
    return watch_events(thread, watch, fd, EPOLLIN);
}

int iothread_watch_socket(IOThread *thread, IOWatch *watch, int fd)
{
    return watch_events(thread, watch, fd, EPOLLIN | EPOLLOUT);
}

void iothread_unwatch(IOThread *thread, int fd)
{
    epoll_ctl(thread->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
}

static bool check_descriptors(IOThread *thread, int timeout_ms)
{
    struct epoll_event events[EVENT_BATCH];
    int count = epoll_wait(thread->epoll_fd, events, EVENT_BATCH, timeout_ms);
    bool worked = false;

    if (timeout_ms) {
        thread->now_ns = clock_ns();
    }
    thread->checked_ns = thread->now_ns;
    /* A driver kicks its queues in the same order each time, and storage favours what comes first.
     */
    thread->first_event += count > 1;
    for (int i = 0; i < count; i++) {
        IOWatch *watch = events[(thread->first_event + i) % count].data.ptr;

        if (watch) { /* the others only wake the loop */
            watch->fn(watch);
            worked = true;
        }
    }
    return worked;
}

static void program_timer(IOThread *thread, uint64_t deadline_ns)
{
    struct itimerspec spec = {
        .it_value = { (time_t)(deadline_ns / NS_PER_S), (long)(deadline_ns % NS_PER_S) },
    };

    timerfd_settime(thread->timer_fd, TFD_TIMER_ABSTIME, &spec, NULL);
}

void iothread_timer_start(IOThread *thread, IOTimer *timer, uint64_t deadline_ns)
{
    IOTimer *before = TAILQ_LAST(&thread->timers, IOTimerList);

    timer->deadline_ns = MAX(deadline_ns, 1); /* 0 would disarm the timerfd */
    while (before && before->deadline_ns > deadline_ns) {
        before = TAILQ_PREV(before, IOTimerList, link);
    }
    if (before) {
        TAILQ_INSERT_AFTER(&thread->timers, before, timer, link);
    } else {
        TAILQ_INSERT_HEAD(&thread->timers, timer, link);
        program_timer(thread, timer->deadline_ns);
    }
}

void iothread_timer_cancel(IOThread *thread, IOTimer *timer)
{
    TAILQ_REMOVE(&thread->timers, timer, link);
}

static void run_timers(IOWatch *watch)
{
    IOThread *thread = container_of(watch, IOThread, timer_watch);
    uint64_t now = clock_ns();
    IOTimer *timer;

    while ((timer = TAILQ_FIRST(&thread->timers)) && timer->deadline_ns <= now) {
        TAILQ_REMOVE(&thread->timers, timer, link);
        timer->fn(timer);
    }
    if (timer) {
        program_timer(thread, timer->deadline_ns);
    }
}

/* ---- Polling ---- */

void iothread_poll_start(IOThread *thread, IOPoller *poller)
{
    poller->worked_ns = thread->now_ns;
    if (!poller->active) {
        poller->active = true;
        TAILQ_INSERT_TAIL(&thread->pollers, poller, link);
        thread->num_pollers++;
    }
}

void iothread_poll_stop(IOThread *thread, IOPoller *poller)
{
    if (poller->active) {
        poller->active = false;
        TAILQ_REMOVE(&thread->pollers, poller, link);
        thread->num_pollers--;
    }
}

static void move_to_back(IOThread *thread, IOPoller *poller)
{
    TAILQ_REMOVE(&thread->pollers, poller, link);
    TAILQ_INSERT_TAIL(&thread->pollers, poller, link);
}

/*
 * Each poller gets a turn, but of the heavy ones only the one that has waited longest. Those
 * without work are armed if they are stale, or with @arm_all.
 */
static bool run_pollers(IOThread *thread, bool arm_all)
{
    IOPoller *heavy = NULL;
    bool worked = false;

    for (unsigned left = thread->num_pollers; left && thread->num_pollers; left--) {
        IOPoller *poller = TAILQ_FIRST(&thread->pollers);

        move_to_back(thread, poller);
        if (unlikely(poller->heavy) && heavy) {
            continue;
        }
        poller->heavy = false;
        if (poller->poll(poller)) {
            poller->worked_ns = thread->now_ns;
            worked = true;
            heavy = poller->heavy ? poller : heavy;
            /* Soon, so that the guest refills this queue while the next ones are served. */
            if (poller->heavy || !uring_is_gathering(&thread->uring)) {
                finish_batch(thread);
            }
        } else if (arm_all || thread->num_pollers > POLLERS_MAX ||
                   thread->now_ns - poller->worked_ns > thread->conf.poll_max_ns) {
            if (poller->arm(poller)) {
                worked = true;
            } else {
                iothread_poll_stop(thread, poller);
            }
        }
    }
    if (heavy && heavy->active) {
        move_to_back(thread, heavy);
    }
    return worked;
}

/* Poll for longer if that would have saved this sleep, and for less if it could not have. */
static void adapt_window(IOThread *thread, uint64_t idle_ns)
{
    const IOThreadConf *conf = &thread->conf;

    if (idle_ns <= conf->poll_max_ns) {
        uint64_t grown = thread->window_ns * (conf->poll_grow ? conf->poll_grow : WINDOW_FACTOR);

        thread->window_ns = MIN(MAX(grown, WINDOW_START_NS), conf->poll_max_ns);
    } else {
        thread->window_ns /= conf->poll_shrink ? conf->poll_shrink : WINDOW_FACTOR;
    }
}

static bool should_spin(const IOThread *thread)
{
    return thread->uring.in_flight + thread->other_io <= IOTHREAD_SPIN_MAX_IO &&
           thread->now_ns - thread->worked_ns < thread->window_ns;
}

void *iothread_loop_run(void *opaque)
{
    IOThread *thread = opaque;
    bool worked = false;

    while (!thread->quit) {
        thread->now_ns = clock_ns();
        if (worked) {
            thread->worked_ns = thread->now_ns;
        }
        bool sleepy = !worked && !should_spin(thread);

        worked = run_posted(thread);
        if (!sleepy && thread->now_ns - thread->checked_ns >= CHECK_INTERVAL_NS) {
            worked |= check_descriptors(thread, 0);
        }
        worked |= run_pollers(thread, sleepy);
        worked |= finish_batch(thread);

        if (sleepy && !worked && !thread->num_pollers) {
            worked = check_descriptors(thread, -1);
            adapt_window(thread, thread->now_ns - thread->worked_ns);
        }
    }
    return NULL;
}

bool iothread_loop_init(IOThread *thread, Error **errp)
{
    thread->deferred_tail = &thread->deferred;
    TAILQ_INIT(&thread->timers);
    TAILQ_INIT(&thread->pollers);
    thread->timer_watch.fn = run_timers;
    thread->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    thread->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    thread->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);

    if (thread->epoll_fd < 0 || thread->wake_fd < 0 || thread->timer_fd < 0 ||
        iothread_watch(thread, NULL, thread->wake_fd) ||
        iothread_watch(thread, &thread->timer_watch, thread->timer_fd)) {
        return error_setg_errno(errp, errno, "cannot create an event loop");
    }
    return true;
}

void iothread_loop_exit(IOThread *thread)
{
    uring_exit(&thread->uring);
    close_fd(&thread->epoll_fd);
    close_fd(&thread->wake_fd);
    close_fd(&thread->timer_fd);
}
