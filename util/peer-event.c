/*
 * Eventfds that another process has too.
 *
 * Linux has no flag that keeps a single write to an eventfd from waiting, so each thread that
 * writes has an alarm, whose signal ends the wait. The first write sets it, and it goes on until it
 * rings outside a write. So a busy thread pays once for each period, and an idle one never.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/peer-event.h"

#include "util/main-loop.h"

#include <glib-unix.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

/* Debuggers pass this one on without stopping. */
#define ALARM_SIGNAL SIGURG
/* The period varies, or a peer could block the write and free it again just in time. */
#define PERIOD_MIN_NS (2 * NS_PER_MS)
#define PERIOD_MAX_NS (20 * NS_PER_MS)

static __thread struct {
    timer_t timer;
    bool exists;
    volatile sig_atomic_t set, writing;
} own;

static pthread_key_t exit_key;

static void set_period(uint64_t ns)
{
    struct timespec period = { .tv_nsec = (long)ns };

    own.set = ns != 0;
    timer_settime(own.timer, 0, &(struct itimerspec){ period, period }, NULL);
}

/* During a write it has to ring again: the system call may be yet to begin. */
static void alarm_rings(int number)
{
    if (own.set && !own.writing) {
        set_period(0);
    }
}

static void delete_alarm(void *opaque)
{
    own.set = own.exists = false;
    timer_delete(own.timer);
}

static void install_handler(void)
{
    pthread_key_create(&exit_key, delete_alarm);
    sigaction(ALARM_SIGNAL, &(struct sigaction){ .sa_handler = alarm_rings }, NULL);
}

static bool create_alarm(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static bool warned;
    struct sigevent event = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = ALARM_SIGNAL };
    sigset_t signals;

    pthread_once(&once, install_handler);
    event._sigev_un._tid = gettid();
    if (timer_create(CLOCK_MONOTONIC, &event, &own.timer)) {
        if (!atomic_swap(&warned, true)) {
            warn_report("cannot create a timer: %s; a vhost-user peer can stall a thread until "
                        "'ulimit -i' is raised",
                        strerror(errno));
        }
        return false;
    }
    pthread_setspecific(exit_key, &own);
    sigemptyset(&signals);
    sigaddset(&signals, ALARM_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    return true;
}

static COLD void set_alarm(void)
{
    own.exists = own.exists || create_alarm();
    if (own.exists) {
        set_period(PERIOD_MIN_NS + clock_ns() % (PERIOD_MAX_NS - PERIOD_MIN_NS));
    }
}

bool peer_event_signal_fast(int fd)
{
    own.writing = true;
    if (unlikely(!own.set)) {
        set_alarm();
    }
    /* Only a write that waits can be interrupted. */
    bool blocked = eventfd_write(fd, 1) < 0 && errno == EINTR;

    own.writing = false;
    if (unlikely(blocked)) {
        g_unix_set_fd_nonblocking(fd, true, NULL);
    }
    return !blocked;
}

bool peer_event_signal(int fd)
{
    bool ok = peer_event_signal_fast(fd);

    if (own.set) {
        set_period(0);
    }
    return ok;
}

bool peer_event_take(int fd)
{
    eventfd_t count;
    ssize_t got = preadv2(fd, &(struct iovec){ &count, sizeof(count) }, 1, -1, RWF_NOWAIT);

    /* Before Linux 5.8, there is only O_NONBLOCK. */
    return got > 0 || (errno == EOPNOTSUPP && eventfd_read(fd, &count) == 0);
}
