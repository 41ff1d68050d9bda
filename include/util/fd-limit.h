/*
 * The budget of file descriptors, so that a shortage is named up front. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

/* The soft limit that most systems start a process with. */
#define FD_LIMIT_USUAL 1024

/* Raise the soft limit to the hard one. */
void fd_limit_raise(void);

/* Count @count descriptors that may be opened later. The error names the limit that is needed. */
bool fd_limit_reserve(unsigned count, Error **errp);
/* The same test, with nothing counted. */
bool fd_limit_check(unsigned count, Error **errp);
/* While @defer is set, reserving cannot fail: start-up checks once, to name the whole need. */
void fd_limit_defer(bool defer);
void fd_limit_release(unsigned count);
