/*
 * Signals that ask a tool to stop.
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
/* From now on they stay blocked, and make nothing fail. */
void interrupt_ignore(void);
