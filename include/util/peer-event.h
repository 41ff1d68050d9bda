/*
 * Eventfds that another process has too.
 *
 * O_NONBLOCK belongs to the open file, so that process can clear it. If it also fills the counter,
 * a plain write waits for ever, and so does a read of a counter that it has emptied.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

/*
 * Signal @fd, which may also be a pipe or a socket. False if it was blocked, which has cost up to
 * 20 ms. Context: any thread.
 */
bool peer_event_signal(int fd);
/*
 * The same in one system call. For up to 20 ms afterwards, a wait of this thread may end with
 * EINTR. Context: an iothread.
 */
bool peer_event_signal_fast(int fd);
/* Whether @fd has been signalled since the last call. Context: any thread. */
bool peer_event_take(int fd);
