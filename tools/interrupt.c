/*
 * Signals that ask a tool to stop, and child processes that clean up when it is killed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/interrupt.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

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

/* A monitor's connection, a lock or a pipe that the guard kept would outlive the tool. */
static void close_others(int sock, int keep)
{
    DIR *open_fds = opendir("/proc/self/fd");
    AUTO_CLOSE int null = -1;

    for (const struct dirent *entry; open_fds && (entry = readdir(open_fds));) {
        int fd = (int)g_ascii_strtoll(entry->d_name, NULL, 10);

        if (fd > STDERR_FILENO && fd != sock && fd != keep && fd != dirfd(open_fds)) {
            close(fd);
        }
    }
    g_clear_pointer(&open_fds, closedir);
    signals = -1; /* they stay blocked */
    null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        dup2(null, fd);
    }
}

bool guard_start(Guard *guard, GuardMain *run, void *opaque, int keep, Error **errp)
{
    int pair[2];
    pid_t pid;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0) {
        return error_setg_errno(errp, errno, "cannot create a socket");
    }
    pid = fork();
    if (!pid) {
        setsid();
        close(pair[0]);
        close_others(pair[1], keep);
        run(pair[1], opaque);
        _exit(EXIT_SUCCESS);
    }
    if (pid < 0) {
        error_set(errp, errno, "cannot start a process");
        close(pair[0]);
    } else {
        *guard = (Guard){ pid, pair[0] };
    }
    close(pair[1]);
    return pid > 0;
}

void guard_stop(Guard *guard, bool wait)
{
    if (guard->pid) {
        close(guard->sock);
        waitpid(guard->pid, NULL, wait ? 0 : WNOHANG);
        guard->pid = 0;
    }
}
