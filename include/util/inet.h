/*
 * TCP sockets. Each call tries the host's addresses in turn.
 *
 * The descriptors are close-on-exec and non-blocking. Context: any thread but an iothread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/socket.h"

/* An empty @host is refused, so that nobody listens on every address by accident. */
int inet_listen(const char *host, const char *port, int family, Error **errp);

/*
 * A NULL @host is this one, and @family may be AF_UNSPEC. Without a @waiter, each address gets
 * SOCKET_CONNECT_TIMEOUT_S.
 */
int inet_connect(const char *host, const char *port, int family, SocketWaiter *waiter,
                 Error **errp);

/* The number of the port that @sock is bound to, or NULL. */
char *inet_local_port(int sock);

/* Send small messages at once. The connections of a listener inherit this, and @keep_alive. */
void inet_tune(int sock, bool keep_alive);
