/*
 * The socket or file that a migration goes through.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "channel.h"

#include "util/file.h"
#include "util/keeper.h"

#include <glib-unix.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* How long a destination may be silent in the handshake of TLS. */
#define HANDSHAKE_TIMEOUT_MS 30000

static bool parse_socket(Channel *channel, const char *text, Error **errp)
{
    SocketAddress *address = &channel->address;

    channel->kind = CHANNEL_SOCKET;
    if (!socket_address_parse(address, text, errp)) {
        return false;
    }
    address->keep_alive = true;
    return !address->port ||
           g_ascii_string_to_unsigned(address->port, 10, 0, UINT16_MAX, NULL, NULL) ||
           error_setg(errp, "'tcp:%s' does not end in a port number", text);
}

/* A socket leads to a peer that answers. Anything else only takes or gives saved state. */
static bool take_descriptor(Channel *channel, const char *name, Error **errp)
{
    struct stat st = { 0 };

    channel->fd = fd_inherited(name, errp);
    if (channel->fd < 0) {
        return false;
    }
    channel->kind = !fstat(channel->fd, &st) && S_ISSOCK(st.st_mode) ? CHANNEL_FD : CHANNEL_FILE;
    channel->is_pipe = S_ISFIFO(st.st_mode);
    channel->path = g_strconcat("fd:", name, NULL);
    g_unix_set_fd_nonblocking(channel->fd, true, NULL);
    if (channel->kind == CHANNEL_FD) {
        channel->peer.fd = g_steal_fd(&channel->fd);
    }
    return true;
}

static bool parse_uri(Channel *channel, const char *uri, Error **errp)
{
    const char *colon = strchr(uri, ':');

    if (g_str_has_prefix(uri, "tcp:") || (g_str_has_prefix(uri, "unix:") && colon[1])) {
        return parse_socket(channel, *uri == 't' ? colon + 1 : uri, errp);
    }
    if (g_str_has_prefix(uri, "fd:")) {
        return take_descriptor(channel, colon + 1, errp);
    }
    if (!g_str_has_prefix(uri, "file:") || !colon[1]) {
        return error_setg(errp, "'%s' is not a supported migration URI", uri);
    }
    if (strstr(uri, ",offset=")) {
        return error_setg(errp, "offset= is not supported: saved state is a file of its own");
    }
    channel->kind = CHANNEL_FILE;
    channel->path = g_strdup(colon + 1);
    return true;
}

Channel *channel_new(const char *uri, Error **errp)
{
    Channel *channel = g_new(Channel, 1);

    *channel = (Channel){
        .fd = -1,
        .peer.fd = -1,
        .listen_fd = -1,
        .cancel_fd = eventfd(0, EFD_CLOEXEC),
        .timeout_ms = CHANNEL_NO_TIMEOUT,
    };
    if (channel->cancel_fd < 0) {
        error_set(errp, errno, "cannot make an eventfd");
    } else if (parse_uri(channel, uri, errp)) {
        return channel;
    } else {
        error_append_hint(errp, "use unix:PATH, tcp:HOST:PORT, file:PATH or fd:NAME");
    }
    channel_free(channel);
    return NULL;
}

static void stop_listening(Channel *channel)
{
    if (channel->listen_fd >= 0 && channel->address.path) {
        keeper_remove(channel->address.path);
    }
    close_fd(&channel->listen_fd);
}

void channel_free(Channel *channel)
{
    stop_listening(channel);
    if (channel->temporary) {
        unlink(channel->temporary);
    }
    file_close(&channel->fd);
    socket_stream_close(&channel->peer);
    tls_creds_unref(channel->tls);
    g_free(channel->tls_hostname);
    close_fd(&channel->cancel_fd);
    g_free(channel->temporary);
    g_free(channel->path);
    socket_address_clear(&channel->address);
    g_free(channel);
}

void channel_cancel(Channel *channel)
{
    eventfd_write(channel->cancel_fd, 1);
}

/* Returns 1 if @fd is ready, 0 after @timeout_ms, or -1. */
static int wait_for(const Channel *channel, int fd, short events, int timeout_ms, Error **errp)
{
    struct pollfd fds[] = { { channel->cancel_fd, POLLIN }, { fd, events } };
    int ready = TEMP_FAILURE_RETRY(poll(fds, G_N_ELEMENTS(fds), timeout_ms));

    if (ready < 0 || fds[0].revents) {
        error_set(errp, ready < 0 ? errno : ECANCELED, "the migration was stopped");
        return -1;
    }
    return ready;
}

static bool wait_for_peer(const Channel *channel, int fd, short events, Error **errp)
{
    int ready = wait_for(channel, fd, events, channel->timeout_ms, errp);

    if (!ready) {
        error_set(errp, ETIMEDOUT, "the other side has stalled for %d s",
                  channel->timeout_ms / MS_PER_S);
    }
    return ready > 0;
}

bool channel_sleep(const Channel *channel, int ms, Error **errp)
{
    return wait_for(channel, -1, 0, ms, errp) >= 0;
}

typedef struct PeerWaiter {
    SocketWaiter base;
    const Channel *channel;
} PeerWaiter;

static bool peer_waiter_wait(SocketWaiter *waiter, int sock, short events, Error **errp)
{
    return wait_for_peer(container_of(waiter, PeerWaiter, base)->channel, sock, events, errp);
}

/* ---- TLS ---- */

bool channel_demand_tls(Channel *channel, const char *creds, const char *hostname,
                        TlsEndpoint endpoint, Error **errp)
{
    if (channel->kind == CHANNEL_FILE) {
        error_setg(errp, "tls-creds is set, and a file or a pipe cannot carry TLS");
        error_append_hint(errp, "to use it in plain text, set tls-creds to \"\"");
        return false;
    }
    channel->tls = tls_creds_get(creds, endpoint, errp);
    if (endpoint == TLS_CLIENT) {
        channel->tls_hostname = g_strdup(*hostname ? hostname : channel->address.host);
    }
    return channel->tls && tls_creds_check_hostname(channel->tls, channel->tls_hostname, errp);
}

static bool shake_hands(Channel *channel, Error **errp)
{
    PeerWaiter waiter = { { peer_waiter_wait }, channel };

    return tls_handshake(&channel->peer, channel->tls, channel->tls_hostname, &waiter.base, errp);
}

/* One byte tells the source that it is let in. Its own handshake may end before that is decided. */
static bool welcome_source(Channel *channel, Error **errp)
{
    return (channel->peer.tls || shake_hands(channel, errp)) && channel_write(channel, "", 1, errp);
}

static bool await_welcome(Channel *channel, Error **errp)
{
    char welcome;
    bool ok;

    channel->timeout_ms = HANDSHAKE_TIMEOUT_MS;
    ok = shake_hands(channel, errp) && channel_read(channel, &welcome, 1, errp);
    channel->timeout_ms = CHANNEL_NO_TIMEOUT;
    return ok;
}

/* ---- Meeting the peer ---- */

bool channel_listen(Channel *channel, Error **errp)
{
    if (channel->kind == CHANNEL_FILE) {
        return channel->fd >= 0 || channel_open_file(channel, false, errp);
    }
    if (channel->kind == CHANNEL_FD) {
        if (socket_is_listening(channel->peer.fd)) {
            channel->listen_fd = g_steal_fd(&channel->peer.fd);
        }
        return true;
    }
    channel->listen_fd = socket_address_listen(&channel->address, NULL, errp);
    return channel->listen_fd >= 0;
}

bool channel_take_call(const Channel *channel, int *sock, Error **errp)
{
    *sock = accept4(channel->listen_fd, NULL, NULL, SOCK_CLOEXEC);
    return *sock >= 0 || errno == EAGAIN || errno == ECONNABORTED ||
           error_setg_errno(errp, errno, "cannot accept the source's connection");
}

static bool accept_anybody(Channel *channel, Error **errp)
{
    while (channel->peer.fd < 0) {
        if (wait_for(channel, channel->listen_fd, POLLIN, CHANNEL_NO_TIMEOUT, errp) < 0 ||
            !channel_take_call(channel, &channel->peer.fd, errp)) {
            return false;
        }
    }
    return true;
}

bool channel_accept(Channel *channel, Error **errp)
{
    if (channel->kind == CHANNEL_FILE) {
        return true;
    }
    if (!(channel->tls ? channel_admit_source(channel, errp) : accept_anybody(channel, errp))) {
        return false;
    }
    stop_listening(channel);
    return !channel->tls || welcome_source(channel, errp);
}

bool channel_connect(Channel *channel, Error **errp)
{
    if (channel->kind == CHANNEL_FILE) {
        return channel->fd >= 0 || channel_open_file(channel, true, errp);
    }
    if (channel->kind == CHANNEL_SOCKET) {
        PeerWaiter waiter = { { peer_waiter_wait }, channel };

        channel->peer.fd = socket_address_connect(&channel->address, &waiter.base, errp);
    }
    return channel->peer.fd >= 0 && (!channel->tls || await_welcome(channel, errp));
}

/* ---- Data ---- */

static bool wait_for_transfer(const Channel *channel, bool writing, Error **errp)
{
    int fd = channel->kind == CHANNEL_FILE ? channel->fd : channel->peer.fd;

    return (!writing && socket_stream_has_input(&channel->peer)) ||
           wait_for_peer(channel, fd, writing ? POLLOUT : POLLIN, errp);
}

static ssize_t transfer_some(Channel *channel, bool writing, void *buf, size_t size)
{
    const struct iovec iov = { buf, size };

    if (channel->kind == CHANNEL_FILE) {
        return writing ? write(channel->fd, buf, size) : read(channel->fd, buf, size);
    }
    return writing ? socket_stream_send(&channel->peer, &iov, 1)
                   : socket_stream_recv(&channel->peer, &iov, 1);
}

static bool transfer(Channel *channel, bool writing, uint8_t *buf, size_t size, Error **errp)
{
    while (size) {
        ssize_t done;

        if (!wait_for_transfer(channel, writing, errp)) {
            return false;
        }
        done = transfer_some(channel, writing, buf, size);
        if (done > 0) {
            buf += done;
            size -= done;
            counter_add(&channel->transferred, done);
        } else if (!done) {
            return error_setg(errp, channel->kind == CHANNEL_FILE ? "the file is truncated"
                                                                  : "the connection was closed");
        } else if (errno != EAGAIN && errno != EINTR) {
            return socket_stream_blame(&channel->peer, writing ? "write" : "read", errp);
        }
    }
    return true;
}

bool channel_read(Channel *channel, void *buf, size_t size, Error **errp)
{
    return transfer(channel, false, buf, size, errp);
}

bool channel_write(Channel *channel, const void *buf, size_t size, Error **errp)
{
    return transfer(channel, true, (void *)buf, size, errp);
}
