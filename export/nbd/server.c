/*
 * The NBD server's socket, and the connections that are still negotiating.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/listener.h"
#include "export/nbd/nbd.h"
#include "util/inet.h"

#include <glib-unix.h>
#include <sys/socket.h>

#define ACCEPT_RETRY_MS 100
/* How long a client that has not proved itself may keep a place that another waits for. */
#define STRANGER_NS NS_PER_S

typedef struct NbdServer {
    Listener listener;
    uint32_t max_connections, handshake_seconds;
    char *tls_creds;

    TlsCreds *tls;     /* NULL for plain text */
    guint source;      /* waits for a connection, or for descriptors; 0 while there is no room */
    GList *handshakes; /* the newest first */
    RateLimit log_limit;
} NbdServer;

typedef struct Handshake {
    SocketStream stream; /* closed once an iothread has it */
    NbdTerms terms;
    uint64_t started_ns;
    pthread_t thread;
    guint timer;
    Work finish_work;
} Handshake;

static const Prop server_props[] = {
    PROP(UINT, "max-connections", NbdServer, max_connections, "100",
         "clients at a time; 0: any number"),
    PROP(UINT, "handshake-max-seconds", NbdServer, handshake_seconds, "10",
         "how long a client may negotiate; 0: for ever"),
    PROP(STRING, "tls-creds", NbdServer, tls_creds, NULL, "demand TLS, with these credentials"),
    PROP_FIXED("tls-authz", NULL, TLS_NO_AUTHZ),
    { 0 },
};

static const Prop option_props[] = {
    PROP_INCLUDE(listener_props, NbdServer, listener),
    PROP_BASE(server_props),
    { 0 },
};

const Prop nbd_server_qmp_props[] = {
    PROP(STRUCT, "addr", NbdServer, listener.addr, NULL, "where to listen",
         .type = &socket_address_legacy_type, .required = true),
    PROP_INCLUDE(listener_access_props, NbdServer, listener),
    PROP_BASE(server_props),
    { 0 },
};

static NbdServer *server;
static unsigned connections; /* those of a stalled export may outlast their server */

static void accept_if_room(void);

bool nbd_server_is_running(void)
{
    return server && server->listener.open;
}

void nbd_server_connection_ended(void)
{
    connections--;
    if (nbd_server_is_running()) {
        g_clear_handle_id(&server->source, g_source_remove); /* it may be making room */
    }
    accept_if_room();
}

static void *handshake_thread(void *opaque)
{
    Handshake *handshake = opaque;
    g_autoptr(Error) err = NULL;

    bql_lock();
    if (nbd_handshake(&handshake->stream, server->tls, &handshake->terms, &err)) {
        nbd_client_add(&handshake->terms, &handshake->stream, &err);
    }
    if (err && rate_limit_allow(&server->log_limit)) {
        error_report("NBD server: dropping a client: %s", err->message);
    }
    main_loop_post(&handshake->finish_work);
    bql_unlock();
    return NULL;
}

/* Its thread has ended, or never began. */
static void handshake_free(Handshake *handshake)
{
    main_loop_cancel(&handshake->finish_work);
    g_clear_handle_id(&handshake->timer, g_source_remove);
    server->handshakes = g_list_remove(server->handshakes, handshake);
    if (handshake->stream.fd >= 0) {
        socket_stream_close(&handshake->stream);
        nbd_server_connection_ended();
    }
    g_free(handshake);
}

static void handshake_finish(Work *work)
{
    Handshake *handshake = container_of(work, Handshake, finish_work);

    if (nbd_server_is_running()) { /* else nbd_server_stop() is about to */
        pthread_join(handshake->thread, NULL);
        handshake_free(handshake);
    }
}

static gboolean handshake_expire(void *opaque)
{
    Handshake *handshake = opaque;

    handshake->timer = 0;
    shutdown(handshake->stream.fd, SHUT_RDWR);
    return G_SOURCE_REMOVE;
}

static gboolean accept_again(void *opaque)
{
    server->source = 0;
    accept_if_room();
    return G_SOURCE_REMOVE;
}

static void handshake_start(int sock)
{
    Handshake *handshake = g_new0(Handshake, 1);
    g_autoptr(Error) err = NULL;

    inet_tune(sock, true); /* which does no harm to a Unix socket */
    handshake->stream.fd = sock;
    handshake->started_ns = clock_ns();
    handshake->finish_work.fn = handshake_finish;
    if (server->handshake_seconds) {
        handshake->timer =
            g_timeout_add_seconds(server->handshake_seconds, handshake_expire, handshake);
    }
    server->handshakes = g_list_prepend(server->handshakes, handshake);
    connections++;
    if (!thread_start_small(&handshake->thread, "nbd handshake", handshake_thread, handshake,
                            &err)) {
        if (rate_limit_allow(&server->log_limit)) {
            error_report_err(g_steal_pointer(&err));
        }
        handshake_free(handshake);
    }
}

static gboolean accept_client(int fd, GIOCondition condition, void *opaque)
{
    int sock = accept4(fd, NULL, NULL, SOCK_CLOEXEC);

    server->source = 0;
    if (sock >= 0) {
        handshake_start(sock);
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
        if (rate_limit_allow(&server->log_limit)) {
            error_report("NBD server: cannot accept a client: %s", strerror(errno));
        }
        server->source = g_timeout_add(ACCEPT_RETRY_MS, accept_again, NULL);
    }
    accept_if_room();
    return G_SOURCE_REMOVE;
}

/* The oldest client that has yet to prove itself with TLS, or NULL. */
static const Handshake *find_stranger(void)
{
    for (GList *item = g_list_last(server->handshakes); server->tls && item; item = item->prev) {
        const Handshake *handshake = item->data;

        if (!handshake->terms.encrypted) {
            return handshake;
        }
    }
    return NULL;
}

/* A client waits for a place. The end of any connection lets it in. */
static gboolean make_room(int fd, GIOCondition condition, void *opaque)
{
    const Handshake *stranger = find_stranger();

    server->source = 0;
    if (stranger && clock_ns() - stranger->started_ns >= STRANGER_NS) {
        shutdown(stranger->stream.fd, SHUT_RDWR);
    } else {
        server->source = g_timeout_add(ACCEPT_RETRY_MS, accept_again, NULL);
    }
    return G_SOURCE_REMOVE;
}

static void accept_if_room(void)
{
    if (!nbd_server_is_running() || server->source) {
        return;
    }
    if (!server->max_connections || connections < server->max_connections) {
        server->source = g_unix_fd_add(server->listener.fd, G_IO_IN, accept_client, NULL);
    } else if (find_stranger()) {
        server->source = g_unix_fd_add(server->listener.fd, G_IO_IN, make_room, NULL);
    }
}

static void server_free(void)
{
    tls_creds_unref(server->tls);
    props_free(option_props, server);
    g_clear_pointer(&server, g_free);
}

bool nbd_server_start(json_t *opts, bool of_qmp, Error **errp)
{
    /* QMP may leave "data" out too. */
    bool nests = of_qmp && json_object_get(json_object_get(opts, "addr"), "data");

    if (server) {
        return error_setg(errp, "the NBD server is running already");
    }
    server = g_new0(NbdServer, 1);
    server->listener.allow_tcp = true;
    if (!props_parse(nests ? nbd_server_qmp_props : option_props, server, opts, errp) ||
        (server->tls_creds &&
         !(server->tls = tls_creds_get(server->tls_creds, TLS_SERVER, errp))) ||
        !listener_open(&server->listener, errp)) {
        server_free();
        return false;
    }
    accept_if_room();
    return true;
}

bool nbd_server_stop(Error **errp)
{
    if (!nbd_server_is_running()) {
        return error_setg(errp, "the NBD server is not running");
    }
    g_clear_handle_id(&server->source, g_source_remove);
    listener_close(&server->listener);
    while (server->handshakes) {
        Handshake *handshake = server->handshakes->data;

        shutdown(handshake->stream.fd, SHUT_RDWR);
        bql_unlock();
        pthread_join(handshake->thread, NULL);
        bql_lock();
        handshake_free(handshake);
    }
    while (nbd_exports()) {
        export_del(((Export *)nbd_exports()->data)->conf.id, true, NULL);
    }
    server_free();
    return true;
}
