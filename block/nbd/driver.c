/*
 * The driver nbd: an export of a Network Block Device server.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/nbd/client.h"

#define MAX_WORKERS 32
#define OPEN_RETRY_US 100000

struct LibNbd libnbd;

static const Prop nbd_props[] = {
    PROP(STRUCT, "server", NbdClient, server, NULL,
         "server.type=unix,server.path=PATH or server.type=inet,server.host=HOST",
         .type = &socket_address_type, .required = true),
    PROP(STRING, "export", NbdClient, export, "", "the export's name"),
    PROP(UINT, "reconnect-delay", NbdClient, reconnect_delay_s, "0",
         "seconds for which requests wait for a lost server"),
    PROP(UINT, "open-timeout", NbdClient, open_timeout_s, "0",
         "seconds for which the first connection is retried"),
    PROP(UINT, "request-timeout", NbdClient, request_timeout_s, "0",
         "seconds without an answer after which the server counts as lost; 0 is never"),
    PROP(UINT, "multi-conn", NbdClient, multi_conn, "4", "connections, if the server allows",
         .min = 1, .max = NBD_MAX_CONNECTIONS),
    PROP(STRING, "tls-creds", NbdClient, tls_creds, NULL, "demand TLS, with these credentials"),
    PROP(STRING, "tls-hostname", NbdClient, tls_hostname, NULL,
         "the name in the server's certificate, if that is not server.host"),
    PROP_FIXED("x-dirty-bitmap", NULL, "read bitmaps with qemu-img or nbdinfo"),
    {},
};

static bool nbd_node_check(BlockNode *node, Error **errp)
{
    const NbdClient *s = node->state;

    if (s->server.ipv4 == ON_OFF_AUTO_OFF && s->server.ipv6 == ON_OFF_AUTO_OFF) {
        return error_setg(errp, "server: ipv4 and ipv6 cannot both be off");
    }
    if (s->tls_hostname && *s->tls_hostname && !s->tls_creds) {
        return error_setg(errp, "tls-hostname needs tls-creds, without which there is no TLS");
    }
    if (s->server.type == SOCKET_ADDRESS_FD && (s->reconnect_delay_s || s->open_timeout_s)) {
        return error_setg(errp,
                          "reconnect-delay and open-timeout need a server of the type unix or "
                          "inet: a descriptor cannot connect again");
    }
    return true;
}

char *nbd_server_uri(const char *scheme, const SocketAddress *server, const char *export)
{
    const char *slash = *export ? "/" : "";

    if (server->type == SOCKET_ADDRESS_UNIX) {
        return g_strdup_printf("%s+unix://%s%s?socket=%s", scheme, slash, export, server->path);
    }
    if (server->type == SOCKET_ADDRESS_FD) {
        return g_strdup_printf("%s+fd://%s%s?fd=%s", scheme, slash, export, server->fd);
    }
    return g_strdup_printf(strchr(server->host, ':') ? "%s://[%s]:%s%s%s" : "%s://%s:%s%s%s",
                           scheme, server->host, server->port, slash, export);
}

static bool find_creds(NbdClient *s, Error **errp)
{
    WITH_BQL();

    s->tls = tls_creds_get(s->tls_creds, TLS_CLIENT, errp);
    return s->tls && tls_creds_check_hostname(s->tls, nbd_client_tls_hostname(s), errp);
}

static bool connect_first(NbdClient *s, Error **errp)
{
    uint64_t deadline = clock_ns() + s->open_timeout_s * NS_PER_S;

    while (clock_ns() < deadline) {
        if (nbd_client_connect(s, NULL)) {
            return true;
        }
        g_usleep(OPEN_RETRY_US);
    }
    return nbd_client_connect(s, errp);
}

static void release(NbdClient *s)
{
    nbd_client_disconnect(s);
    nbd_client_close_tunnels(s);
    tls_creds_unref(s->tls);
    g_free(s->identity);
    g_free(s->uri);
}

static bool nbd_node_open(BlockNode *node, Error **errp)
{
    static const char *const names[] = { LIBNBD_FUNCTIONS(LIBRARY_NAME) NULL };
    NbdClient *s = node->state;

    if (!library_load("libnbd.so.0", names, &libnbd, errp)) {
        return false;
    }
    s->node = node;
    s->uri = nbd_server_uri(s->tls_creds ? "nbds" : "nbd", &s->server, s->export);
    if ((s->tls_creds && !find_creds(s, errp)) || !connect_first(s, errp) ||
        (s->facts.read_only && !block_node_make_read_only(node, "the export", errp)) ||
        !nbd_client_start(s, errp)) {
        error_prepend(errp, "%s: ", s->uri);
        release(s);
        return false;
    }
    node->write_align = s->facts.align;
    range_lock_init(&s->ranges);
    block_workers_init(&s->workers, MAX_WORKERS, nbd_request_execute);
    return true;
}

static void nbd_node_close(BlockNode *node)
{
    NbdClient *s = node->state;

    nbd_client_stop(s);
    release(s);
}

static bool nbd_node_set_perm(BlockNode *node, BlockPerm perm, Error **errp)
{
    NbdClient *s = node->state;
    bool alone = perm.forbid & BLOCK_PERM_WRITE;

    store_relaxed(&s->epoch, s->epoch + (s->epoch % 2 != alone));
    return true;
}

static uint64_t nbd_node_size(const BlockNode *node)
{
    const NbdClient *s = node->state;

    return s->facts.size;
}

static bool nbd_node_resize(BlockNode *node, uint64_t size, Error **errp)
{
    const NbdClient *s = node->state;

    return size == s->facts.size ||
           error_setg(errp, "%s: only its server can change the size of an export", s->uri);
}

static void nbd_node_submit(NodeChannel *channel, BlockRequest *req)
{
    NbdClient *s = channel->node->state;

    if (nbd_request_fits(s, req) && req->offset + req->bytes <= s->facts.size) {
        nbd_channel_submit(channel, req);
    } else {
        block_workers_submit(&s->workers, channel, req);
    }
}

static bool nbd_node_channel_open(NodeChannel *channel, Error **errp)
{
    channel->submit = nbd_node_submit;
    return true;
}

static const char *nbd_node_filename(const BlockNode *node)
{
    const NbdClient *s = node->state;

    return s->uri;
}

static const char *nbd_node_identity(const BlockNode *node)
{
    const NbdClient *s = node->state;

    return s->identity;
}

/* Going inactive flushes, which empties the journal; nothing else is cached. */
static const BlockDriver block_driver_nbd = {
    .name = "nbd",
    .props = nbd_props,
    .state_size = sizeof(NbdClient),
    .channel_size = sizeof(NbdChannel),
    .check = nbd_node_check,
    .open = nbd_node_open,
    .close = nbd_node_close,
    .set_perm = nbd_node_set_perm,
    .size = nbd_node_size,
    .resize = nbd_node_resize,
    .execute = nbd_request_execute,
    .channel_open = nbd_node_channel_open,
    .channel_close = nbd_channel_close,
    .filename = nbd_node_filename,
    .identity = nbd_node_identity,
};

BLOCK_DRIVER_REGISTER(block_driver_nbd)
