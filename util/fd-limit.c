/*
 * The budget of file descriptors.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/fd-limit.h"

#include <sys/resource.h>

/* For what nobody reserves: standard streams, the main loop, monitors, files read in passing. */
#define FD_OVERHEAD 16

static uint64_t reserved = FD_OVERHEAD;
static bool deferred;

void fd_limit_raise(void)
{
    struct rlimit limit;

    if (!getrlimit(RLIMIT_NOFILE, &limit)) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit); /* if this fails, fd_limit_reserve() tells */
    }
}

bool fd_limit_check(unsigned count, Error **errp)
{
    uint64_t needed = load_relaxed(&reserved) + count;
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) || needed <= limit.rlim_cur) {
        return true;
    }
    error_setg(errp, "%" PRIu64 " file descriptors are needed, but the limit is %" PRIu64, needed,
               (uint64_t)limit.rlim_cur);
    error_append_hint(errp,
                      "raise it with 'ulimit -n %" PRIu64 "' or systemd's LimitNOFILE=, or use "
                      "fewer queues",
                      needed);
    return false;
}

bool fd_limit_reserve(unsigned count, Error **errp)
{
    if (!deferred && !fd_limit_check(count, errp)) {
        return false;
    }
    atomic_add(&reserved, count);
    return true;
}

void fd_limit_defer(bool defer)
{
    deferred = defer;
}

void fd_limit_release(unsigned count)
{
    atomic_add(&reserved, -(uint64_t)count);
}
