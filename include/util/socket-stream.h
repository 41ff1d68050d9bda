/*
 * A connected socket that carries plain text, or TLS once util/tls.h has started that on it.
 *
 * Context: one thread at a time. Only the calls that take a waiter wait, so an iothread may use the
 * others.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/iov.h"
#include "util/socket.h"

typedef struct TlsSession TlsSession;

typedef struct SocketStream {
    int fd;          /* -1 once it is closed */
    TlsSession *tls; /* NULL for plain text */
} SocketStream;

/*
 * As sendmsg() and recvmsg() on a socket that does not block. EAGAIN means that it is time to
 * poll. After EINTR TLS holds no input either, but the socket may have more.
 *
 * TLS encrypts ahead of the socket. So the next send has to start with what this one has not sent.
 */
ssize_t socket_stream_send(SocketStream *stream, const struct iovec *iov, unsigned count);
ssize_t socket_stream_recv(SocketStream *stream, const struct iovec *iov, unsigned count);
/* Whether TLS holds input, which poll() does not see. It holds none after EAGAIN. */
bool socket_stream_has_input(const SocketStream *stream);
/* Why TLS has broken off, which a transfer reports as EPROTO; or NULL. */
const char *socket_stream_fault(const SocketStream *stream);
/* Make an error of the transfer that has just failed, as in "cannot @verb". Returns false. */
bool socket_stream_blame(const SocketStream *stream, const char *verb, Error **errp);

/* Wait for poll()'s @events. Without a @waiter there is no time limit, as for the next two. */
bool socket_stream_wait(const SocketStream *stream, short events, SocketWaiter *waiter,
                        Error **errp);
bool socket_stream_write(SocketStream *stream, const void *buf, size_t size, SocketWaiter *waiter,
                         Error **errp);
/* Exactly @size bytes. Returns 1, or 0 if the peer left before the first byte, or -1. */
int socket_stream_read(SocketStream *stream, void *buf, size_t size, SocketWaiter *waiter,
                       Error **errp);

/* Also if it is closed. */
void socket_stream_close(SocketStream *stream);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SocketStream, socket_stream_close)

static inline SocketStream socket_stream_steal(SocketStream *stream)
{
    return (SocketStream){ g_steal_fd(&stream->fd), g_steal_pointer(&stream->tls) };
}
