/*
 * A child process that cleans up after the tool, however that ends.
 *
 * It has a session of its own, and ignores the signals of interrupt_catch().
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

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
