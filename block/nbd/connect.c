/*
 * The handshake with an NBD server.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/nbd-protocol.h"
#include "block/nbd/client.h"

#include <poll.h>
#include <sys/socket.h>

#define UNIX_SEND_BYTES (2 * MiB)
#define HANDSHAKE_NS (10 * NS_PER_S)
/* A server at its limit of clients leaves further ones waiting. */
#define FURTHER_HANDSHAKE_NS NS_PER_S
/* The protocol's. */
#define MAX_ALIGN (64 * KiB)

/* libnbd's message may quote the server. */
static bool handshake_failed(Error **errp)
{
    g_autofree char *text = g_strescape(libnbd.nbd_get_error() ?: "the server hung up", "\"");

    error_setg(errp, "the handshake failed: %s", text);
    error_append_hint(errp,
                      "'qemu-nbd --list' shows a server's exports; one with TLS needs tls-creds");
    return false;
}

typedef struct Deadline {
    SocketWaiter waiter;
    uint64_t ns;
} Deadline;

/* 0 after the deadline, with an error. */
static int time_left_ms(const Deadline *deadline, Error **errp)
{
    int left_ms = clock_ms_until(deadline->ns);

    if (!left_ms) {
        error_setg(errp, "the server does not answer");
        error_append_hint(errp, "it may be at its limit of clients: see qemu-nbd's --shared");
    }
    return left_ms;
}

static bool wait_until_deadline(SocketWaiter *waiter, int sock, short events, Error **errp)
{
    int left_ms = time_left_ms(container_of(waiter, Deadline, waiter), errp);

    poll(&(struct pollfd){ sock, events }, 1, left_ms);
    return left_ms;
}

/* Unlike TCP's, this buffer does not grow by itself, and a small one costs many wake-ups. */
void nbd_widen_unix_socket(int sock)
{
    setsockopt(sock, SOL_SOCKET, SO_SNDBUF, &(int){ UNIX_SEND_BYTES }, sizeof(int));
}

static int reach_server(NbdClient *s, Error **errp)
{
    int sock = socket_address_connect(&s->server, NULL, errp);

    if (sock >= 0 && s->server.type == SOCKET_ADDRESS_UNIX) {
        nbd_widen_unix_socket(sock);
    }
    if (sock >= 0 && !s->identity) {
        g_auto(SocketAddress) resolved = { 0 };

        socket_address_resolve(&s->server, sock, &resolved);
        s->identity = nbd_server_uri("nbd", &resolved, s->export);
    }
    return sock;
}

/* Under TLS it may make a *@tunnel, also if it fails. */
static bool shake_hands(NbdClient *s, struct nbd_handle *handle, NbdTunnel **tunnel, Error **errp)
{
    Deadline deadline = { { wait_until_deadline } };
    int sock;

    if (libnbd.nbd_set_export_name(handle, s->export) < 0 ||
        libnbd.nbd_add_meta_context(handle, LIBNBD_CONTEXT_BASE_ALLOCATION) < 0) {
        return handshake_failed(errp);
    }
    sock = reach_server(s, errp);
    deadline.ns = clock_ns() + (s->connections ? FURTHER_HANDSHAKE_NS : HANDSHAKE_NS);
    if (sock < 0 || (s->tls && !(*tunnel = nbd_tunnel_open(s, &sock, &deadline.waiter, errp)))) {
        return false;
    }
    if (libnbd.nbd_aio_connect_socket(handle, sock) < 0) {
        return handshake_failed(errp);
    }
    while (libnbd.nbd_aio_is_connecting(handle)) {
        int left_ms = time_left_ms(&deadline, errp);

        if (!left_ms) {
            return false;
        }
        if (libnbd.nbd_poll(handle, left_ms) < 0) {
            return handshake_failed(errp);
        }
    }
    return libnbd.nbd_aio_is_ready(handle) || handshake_failed(errp);
}

static bool read_facts(struct nbd_handle *handle, NbdFacts *facts, Error **errp)
{
    int64_t size = libnbd.nbd_get_size(handle);
    int64_t align = libnbd.nbd_get_block_size(handle, LIBNBD_SIZE_MINIMUM) ?: 1;
    uint64_t max = libnbd.nbd_get_block_size(handle, LIBNBD_SIZE_MAXIMUM) ?: INT64_MAX;

    if (size < 0 || (uint64_t)size > BIT(62) || !is_power_of_2(align) ||
        (uint64_t)align > MAX_ALIGN || max < (uint64_t)MAX(align, BLOCK_SECTOR_SIZE)) {
        return error_setg(errp, "the server gives an impossible size or block size");
    }
    size = ALIGN_DOWN(size, align);
    align = MAX(align, BLOCK_SECTOR_SIZE);
    *facts = (NbdFacts){
        .size = ALIGN_UP(size, align),
        .end = size,
        .align = align,
        .max_bytes = ALIGN_DOWN(MIN(max, NBD_MAX_PAYLOAD), align),
        .read_only = libnbd.nbd_is_read_only(handle) == 1,
        .flush = libnbd.nbd_can_flush(handle) == 1,
        .fua = libnbd.nbd_can_fua(handle) == 1,
        .trim = libnbd.nbd_can_trim(handle) == 1,
        .zero = libnbd.nbd_can_zero(handle) == 1,
        .status = libnbd.nbd_can_meta_context(handle, LIBNBD_CONTEXT_BASE_ALLOCATION) == 1,
    };
    return true;
}

static bool check_facts(NbdClient *s, struct nbd_handle *handle, Error **errp)
{
    const NbdFacts *old = &s->facts;
    NbdFacts now;

    if (!read_facts(handle, &now, errp)) {
        return false;
    }
    if (!old->align) {
        s->facts = now;
        if (now.end != (uint64_t)libnbd.nbd_get_size(handle)) {
            warn_report("%s: the export ends in a partial block, which is left out", s->uri);
        }
    }
    if (now.end != old->end) {
        return error_setg(errp, "the export now has %" PRIu64 " bytes, not %" PRIu64, now.end,
                          old->end);
    }
    if (now.align > old->align || now.max_bytes < old->max_bytes || now.flush != old->flush ||
        now.read_only > old->read_only || now.fua < old->fua || now.trim < old->trim ||
        now.zero < old->zero || now.status < old->status) {
        return error_setg(errp, "the export has lost features that it had");
    }
    return true;
}

static bool add_connection(NbdClient *s, Error **errp)
{
    struct nbd_handle *handle = libnbd.nbd_create();
    NbdTunnel *tunnel = NULL;
    Error *err = NULL;

    if (!handle) {
        return handshake_failed(errp);
    }
    if (!shake_hands(s, handle, &tunnel, &err) || !check_facts(s, handle, &err)) {
        libnbd.nbd_close(handle);
        if (tunnel) {
            nbd_tunnel_close(tunnel, errp); /* libnbd has seen only that it ended */
        }
        error_propagate(errp, err);
        return false;
    }
    s->tunnels[s->connections] = tunnel;
    s->handles[s->connections++] = handle;
    return true;
}

void nbd_client_close_tunnels(NbdClient *s)
{
    for (size_t i = 0; i < G_N_ELEMENTS(s->tunnels) && s->tunnels[i]; i++) {
        g_autoptr(Error) err = NULL;

        nbd_tunnel_close(g_steal_pointer(&s->tunnels[i]), &err);
        if (err && rate_limit_allow(&s->log)) {
            warn_report("%s: %s", s->uri, err->message);
        }
    }
}

bool nbd_client_connect(NbdClient *s, Error **errp)
{
    bool more = add_connection(s, errp) && s->server.type != SOCKET_ADDRESS_FD &&
                libnbd.nbd_can_multi_conn(s->handles[0]) == 1;

    while (more && s->connections < s->multi_conn) {
        more = add_connection(s, NULL);
    }
    return s->connections;
}

void nbd_client_disconnect(NbdClient *s)
{
    while (s->connections) {
        struct nbd_handle *handle = s->handles[--s->connections];

        libnbd.nbd_aio_disconnect(handle, 0); /* a courtesy, if the socket takes it */
        libnbd.nbd_close(handle);
    }
}
