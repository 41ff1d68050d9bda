/*
 * A child process that cleans up after the tool.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/disk/guard.h"

#include "tools/interrupt.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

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
        interrupt_ignore();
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
