/*
 * A connection to an NBD server over TLS.
 *
 * libnbd's own TLS does not serve: before 1.22 it verifies nothing on a socket that it is handed,
 * and it opens its files anew for each connection. So we ask for TLS and shake hands ourselves.
 * libnbd gets one end of a socket pair, on which a thread plays a server without TLS. That also
 * keeps the cipher away from an iothread that stands in.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/nbd-protocol.h"
#include "block/nbd/client.h"

#include <poll.h>
#include <sys/socket.h>

#define FLOW_BYTES (256 * KiB)
#define KNOWN_FLAGS (NBD_FLAG_FIXED_NEWSTYLE | NBD_FLAG_NO_ZEROES)

/* One direction. */
typedef struct Flow {
    SocketStream *from, *to;
    uint8_t *buffer;
    size_t start, end;
    size_t skip; /* how much of its input is still to be dropped */
    bool carried, ended;
} Flow;

struct NbdTunnel {
    SocketStream local, remote;
    Flow up, down;
    pthread_t thread;
};

/* ---- Asking for TLS ---- */

static bool hear(SocketStream *stream, void *buf, size_t size, SocketWaiter *waiter, Error **errp)
{
    return socket_stream_read(stream, buf, size, waiter, errp) > 0 ||
           error_setg(errp, "the handshake failed: the server hung up");
}

static bool hear_greeting(SocketStream *stream, NbdGreeting *greeting, SocketWaiter *waiter,
                          Error **errp)
{
    if (!hear(stream, greeting, sizeof(*greeting), waiter, errp)) {
        return false;
    }
    if (be64toh(greeting->magic) != NBD_MAGIC) {
        return error_setg(errp, "the handshake failed: this is not an NBD server");
    }
    greeting->flags &= htobe16(KNOWN_FLAGS);
    return (be64toh(greeting->option_magic) == NBD_OPTION_MAGIC &&
            be16toh(greeting->flags) & NBD_FLAG_FIXED_NEWSTYLE) ||
           error_setg(errp, "the server's handshake is too old for TLS");
}

static bool ask_for_tls(SocketStream *stream, const NbdGreeting *greeting, SocketWaiter *waiter,
                        Error **errp)
{
    const uint32_t flags = htobe32(be16toh(greeting->flags));
    const NbdOptionHeader option = { htobe64(NBD_OPTION_MAGIC), htobe32(NBD_OPT_STARTTLS), 0 };
    const NbdOptionReply consent = { htobe64(NBD_OPTION_REPLY_MAGIC), option.option,
                                     htobe32(NBD_REP_ACK), 0 };
    NbdOptionReply reply;

    if (!socket_stream_write(stream, &flags, sizeof(flags), waiter, errp) ||
        !socket_stream_write(stream, &option, sizeof(option), waiter, errp) ||
        !hear(stream, &reply, sizeof(reply), waiter, errp)) {
        return false;
    }
    return !memcmp(&reply, &consent, sizeof(reply)) ||
           error_setg(errp, "the server does not offer TLS, which tls-creds demands");
}

/* ---- The thread ---- */

static bool is_transient(ssize_t result)
{
    return result < 0 && (errno == EAGAIN || errno == EINTR);
}

static bool is_empty(const Flow *flow)
{
    return flow->start == flow->end;
}

static void fill(Flow *flow)
{
    ssize_t got = socket_stream_recv(flow->from, &(struct iovec){ flow->buffer, FLOW_BYTES }, 1);

    if (got > 0) {
        flow->start = MIN(flow->skip, (size_t)got);
        flow->skip -= flow->start;
        flow->end = got;
        flow->carried = true;
    } else {
        flow->ended = !is_transient(got);
    }
}

static void advance(Flow *flow)
{
    if (!flow->ended && is_empty(flow)) {
        fill(flow);
    }
    if (!flow->ended && !is_empty(flow)) {
        struct iovec rest = { flow->buffer + flow->start, flow->end - flow->start };
        ssize_t sent = socket_stream_send(flow->to, &rest, 1);

        flow->start += MAX(sent, 0);
        flow->ended = sent < 0 && !is_transient(sent);
    }
}

static struct pollfd awaited_by(const Flow *flow)
{
    if (flow->ended) {
        return (struct pollfd){ -1 };
    }
    return is_empty(flow) ? (struct pollfd){ flow->from->fd, POLLIN }
                          : (struct pollfd){ flow->to->fd, POLLOUT };
}

/* A server that takes no more may still have replies or its reason for us, so only .down ends it.
 */
static void *tunnel_main(void *opaque)
{
    NbdTunnel *tunnel = opaque;
    bool closed = false;

    while (!closed && !tunnel->down.ended) {
        struct pollfd fds[] = { awaited_by(&tunnel->up),
                                awaited_by(&tunnel->down),
                                { tunnel->local.fd, 0 } };
        bool has_input = is_empty(&tunnel->down) && socket_stream_has_input(&tunnel->remote);

        poll(fds, G_N_ELEMENTS(fds), has_input ? 0 : -1);
        closed = fds[2].revents;
        if (fds[0].revents) {
            advance(&tunnel->up);
        }
        if (!closed && (fds[1].revents || has_input)) {
            advance(&tunnel->down);
        }
    }
    shutdown(tunnel->local.fd, SHUT_RDWR);
    return NULL;
}

/* ---- The tunnel ---- */

static void tunnel_free(NbdTunnel *tunnel)
{
    socket_stream_close(&tunnel->local);
    socket_stream_close(&tunnel->remote);
    g_free(tunnel->up.buffer);
    g_free(tunnel->down.buffer);
    g_free(tunnel);
}

/* libnbd hears the greeting again. Its answer is the one that the server has had from us. */
static int start(NbdTunnel *tunnel, const NbdGreeting *greeting, Error **errp)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) {
        error_set(errp, errno, "cannot create a socket pair");
        return -1;
    }
    nbd_widen_unix_socket(ends[0]);
    nbd_widen_unix_socket(ends[1]);
    tunnel->local.fd = ends[0];
    tunnel->up =
        (Flow){ &tunnel->local, &tunnel->remote, g_malloc(FLOW_BYTES), .skip = sizeof(uint32_t) };
    tunnel->down = (Flow){ &tunnel->remote, &tunnel->local, g_malloc(FLOW_BYTES) };
    if (!socket_stream_write(&tunnel->local, greeting, sizeof(*greeting), NULL, errp) ||
        !thread_start_small(&tunnel->thread, "nbd-tls", tunnel_main, tunnel, errp)) {
        close_fd(&ends[1]);
    }
    return ends[1];
}

NbdTunnel *nbd_tunnel_open(const NbdClient *s, int *sock, SocketWaiter *waiter, Error **errp)
{
    NbdTunnel *tunnel = g_new(NbdTunnel, 1);
    SocketStream *remote = &tunnel->remote;
    NbdGreeting greeting;

    *tunnel = (NbdTunnel){ .local.fd = -1, .remote.fd = g_steal_fd(sock) };
    if (hear_greeting(remote, &greeting, waiter, errp) &&
        ask_for_tls(remote, &greeting, waiter, errp) &&
        tls_handshake(remote, s->tls, nbd_client_tls_hostname(s), waiter, errp) &&
        (*sock = start(tunnel, &greeting, errp)) >= 0) {
        return tunnel;
    }
    tunnel_free(tunnel);
    return NULL;
}

void nbd_tunnel_close(NbdTunnel *tunnel, Error **errp)
{
    shutdown(tunnel->local.fd, SHUT_RDWR);
    pthread_join(tunnel->thread, NULL);
    if (socket_stream_fault(&tunnel->remote)) {
        socket_stream_blame(&tunnel->remote, "receive", errp);
    } else if (tunnel->down.ended && !tunnel->down.carried) {
        error_set(errp, 0,
                  "TLS: the peer hung up after the handshake, so it may refuse our "
                  "certificate; its log may say why");
    }
    tunnel_free(tunnel);
}
