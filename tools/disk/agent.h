/*
 * Freezes a guest's file systems through its agent. They thaw even if the tool is killed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "tools/disk/guard.h"

/* Starts zeroed. */
typedef struct Freeze {
    Guard guard;
} Freeze;

/* @path is the Unix socket that leads to qemu-guest-agent. Call freeze_end() after a failure too.
 */
bool freeze_begin(Freeze *freeze, const char *path, Error **errp);
/* Fails if they have thawed before, or do not thaw. Does nothing if there is no freeze. */
bool freeze_end(Freeze *freeze, Error **errp);
