/*
 * Signals that ask a tool to stop, and child processes that clean up when it is killed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/main-loop.h"

static inline uint64_t deadline_in(unsigned seconds)
{
    return clock_ns() + seconds * NS_PER_S;
}

/* From now on SIGINT, SIGTERM and SIGHUP make the next two functions fail, each signal once. */
void interrupt_catch(void);
bool interrupt_check(Error **errp);
/* Returns 1 once @fd is readable, 0 at the clock_ns() @deadline, or -1 after a signal. */
int interrupt_wait(int fd, uint64_t deadline, Error **errp);

/*
 * A guard is a child that outlives the tool, however that ends. It has a session of its own and
 * ignores those signals.
 */
typedef struct Guard {
    pid_t pid; /* 0 if there is none */
    int sock;  /* SOCK_SEQPACKET */
} Guard;

/* Runs in the child. @sock reaches its end when the tool does, or at guard_stop(). */
typedef void GuardMain(int sock, void *opaque);

/* Of the tool's descriptors, the child has only @keep, which may be -1. */
bool guard_start(Guard *guard, GuardMain *run, void *opaque, int keep, Error **errp);
/* With @wait, returns when the child has ended. */
void guard_stop(Guard *guard, bool wait);
