/*
 * Signals that ask a tool to stop.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/interrupt.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

static int signals = -1;

void interrupt_catch(void)
{
    static const int numbers[] = { SIGINT, SIGTERM, SIGHUP };
    struct sigaction action;
    sigset_t set;

    sigemptyset(&set);
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++) {
        /* What is ignored, as under nohup, stays so. */
        if (!sigaction(numbers[i], NULL, &action) && action.sa_handler != SIG_IGN) {
            sigaddset(&set, numbers[i]);
        }
    }
    signals = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
    if (signals >= 0) {
        sigprocmask(SIG_BLOCK, &set, NULL);
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

void interrupt_ignore(void)
{
    close_fd(&signals);
}

bool interrupt_check(Error **errp)
{
    struct signalfd_siginfo info;

    return signals < 0 || read(signals, &info, sizeof(info)) < 0 ||
           error_setg(errp, "interrupted by SIG%s", sigabbrev_np((int)info.ssi_signo));
}

int interrupt_wait(int fd, uint64_t deadline, Error **errp)
{
    struct pollfd fds[] = { { fd, POLLIN }, { signals, POLLIN } };

    for (uint64_t now; (now = clock_ns()) < deadline;) {
        int ready =
            poll(fds, G_N_ELEMENTS(fds), (int)MIN((deadline - now) / NS_PER_MS + 1, INT_MAX));

        if (ready > 0 && fds[1].revents && !interrupt_check(errp)) {
            return -1;
        }
        if (ready > 0 && fds[0].revents) {
            return 1;
        }
    }
    return 0;
}
