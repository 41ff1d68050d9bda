/*
 * The handshake with an NBD server.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/nbd/client.h"

#include <sys/socket.h>

#define UNIX_SEND_BYTES (2 * MiB)
#define HANDSHAKE_NS (10 * NS_PER_S)
/* A server at its limit of clients leaves further ones waiting. */
#define FURTHER_HANDSHAKE_NS NS_PER_S
/* These two are the protocol's. */
#define MAX_PAYLOAD (32 * MiB)
#define MAX_ALIGN (64 * KiB)

/* libnbd's message may quote the server. */
static bool handshake_failed(Error **errp)
{
    g_autofree char *text = g_strescape(libnbd.nbd_get_error() ?: "the server hung up", "\"");

    error_setg(errp, "the handshake failed: %s", text);
    error_append_hint(errp, "'qemu-nbd --list' shows a server's exports; TLS is not supported");
    return false;
}

static bool shake_hands(NbdClient *s, struct nbd_handle *handle, Error **errp)
{
    uint64_t deadline;
    int sock;

    if (libnbd.nbd_set_export_name(handle, s->export) < 0 ||
        libnbd.nbd_add_meta_context(handle, LIBNBD_CONTEXT_BASE_ALLOCATION) < 0) {
        return handshake_failed(errp);
    }
    sock = socket_address_connect(&s->server, NULL, errp);
    if (sock < 0) {
        return false;
    }
    /* Unlike TCP's, this buffer does not grow by itself, and a small one costs many wake-ups. */
    if (s->server.type == SOCKET_ADDRESS_UNIX) {
        setsockopt(sock, SOL_SOCKET, SO_SNDBUF, &(int){ UNIX_SEND_BYTES }, sizeof(int));
    }
    if (!s->identity) {
        g_auto(SocketAddress) resolved = { 0 };

        socket_address_resolve(&s->server, sock, &resolved);
        s->identity = nbd_server_uri(&resolved, s->export);
    }
    if (libnbd.nbd_aio_connect_socket(handle, sock) < 0) {
        return handshake_failed(errp);
    }
    deadline = clock_ns() + (s->connections ? FURTHER_HANDSHAKE_NS : HANDSHAKE_NS);
    while (libnbd.nbd_aio_is_connecting(handle)) {
        uint64_t now = clock_ns();

        if (now >= deadline) {
            error_setg(errp, "the server does not answer");
            error_append_hint(errp, "it may be at its limit of clients: see qemu-nbd's --shared");
            return false;
        }
        if (libnbd.nbd_poll(handle, (int)DIV_ROUND_UP(deadline - now, NS_PER_MS)) < 0) {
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
        .max_bytes = ALIGN_DOWN(MIN(max, MAX_PAYLOAD), align),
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

    if (!handle) {
        return handshake_failed(errp);
    }
    if (!shake_hands(s, handle, errp) || !check_facts(s, handle, errp)) {
        libnbd.nbd_close(handle);
        return false;
    }
    s->handles[s->connections++] = handle;
    return true;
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
