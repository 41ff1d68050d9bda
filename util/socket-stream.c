/*
 * A connected socket, with or without TLS.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/socket-stream.h"

#include "util/tls-internal.h"

#include <poll.h>
#include <sys/socket.h>

ssize_t socket_stream_send(SocketStream *stream, const struct iovec *iov, unsigned count)
{
    struct msghdr msg = { .msg_iov = (struct iovec *)iov, .msg_iovlen = count };

    return stream->tls ? tls_send(stream->tls, iov, count)
                       : sendmsg(stream->fd, &msg, MSG_DONTWAIT | MSG_NOSIGNAL);
}

ssize_t socket_stream_recv(SocketStream *stream, const struct iovec *iov, unsigned count)
{
    struct msghdr msg = { .msg_iov = (struct iovec *)iov, .msg_iovlen = count };

    return stream->tls ? tls_recv(stream->tls, iov, count)
                       : recvmsg(stream->fd, &msg, MSG_DONTWAIT);
}

bool socket_stream_has_input(const SocketStream *stream)
{
    return stream->tls && tls_has_input(stream->tls);
}

const char *socket_stream_fault(const SocketStream *stream)
{
    return stream->tls ? stream->tls->fault : NULL;
}

bool socket_stream_blame(const SocketStream *stream, const char *verb, Error **errp)
{
    const char *fault = socket_stream_fault(stream);

    return fault ? error_setg(errp, "TLS: %s", fault)
                 : error_setg_errno(errp, errno, "cannot %s", verb);
}

bool socket_stream_wait(const SocketStream *stream, short events, SocketWaiter *waiter,
                        Error **errp)
{
    if (waiter) {
        return waiter->wait(waiter, stream->fd, events, errp);
    }
    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){ stream->fd, events }, 1, -1)) > 0 ||
           error_setg_errno(errp, errno, "cannot wait for the peer");
}

/* After a transfer that has failed. */
static bool may_retry(const SocketStream *stream, short events, SocketWaiter *waiter, Error **errp)
{
    if (errno == EAGAIN || errno == EINTR) {
        return socket_stream_wait(stream, events, waiter, errp);
    }
    return socket_stream_blame(stream, events == POLLIN ? "receive" : "send", errp);
}

bool socket_stream_write(SocketStream *stream, const void *buf, size_t size, SocketWaiter *waiter,
                         Error **errp)
{
    for (size_t done = 0; done < size;) {
        ssize_t sent =
            socket_stream_send(stream, &(struct iovec){ (char *)buf + done, size - done }, 1);

        if (sent >= 0) {
            done += sent;
        } else if (!may_retry(stream, POLLOUT, waiter, errp)) {
            return false;
        }
    }
    return true;
}

int socket_stream_read(SocketStream *stream, void *buf, size_t size, SocketWaiter *waiter,
                       Error **errp)
{
    for (size_t done = 0; done < size;) {
        ssize_t got =
            socket_stream_recv(stream, &(struct iovec){ (char *)buf + done, size - done }, 1);

        if (got > 0) {
            done += got;
        } else if (got && errno != ECONNRESET) {
            if (!may_retry(stream, POLLIN, waiter, errp)) {
                return -1;
            }
        } else if (done) {
            error_set(errp, 0, "the peer left in the middle of a message");
            return -1;
        } else {
            return 0;
        }
    }
    return 1;
}

void socket_stream_close(SocketStream *stream)
{
    g_clear_pointer(&stream->tls, tls_session_free);
    close_fd(&stream->fd);
}
