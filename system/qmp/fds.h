/*
 * The descriptors that come with a monitor's input.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

/* Context: the monitor's thread, without the BQL. */

/* Takes @fd, which came with the input that follows. */
void qmp_fds_received(void *opaque, int fd);
/* After each piece of input. It @ended a command or not, and @size bytes at @rest are to come. */
void qmp_fds_advance(bool ended, const char *rest, size_t size);
void qmp_fds_disconnected(void);
