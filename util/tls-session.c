/*
 * The life of a TLS session: its handshake, its faults and its end.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/tls-internal.h"

#include <poll.h>

/* The first byte of a record. */
#define CONTENT_ALERT 21
#define CONTENT_HANDSHAKE 22

/* ---- Faults ---- */

void tls_session_fail(TlsSession *session, const char *fmt, ...)
{
    va_list args;

    va_start(args, fmt);
    session->fault = session->fault ?: g_strdup_vprintf(fmt, args);
    va_end(args);
    session->ended = true;
}

gnutls_alert_description_t tls_session_alert(const TlsSession *session, int error)
{
    return error == GNUTLS_E_FATAL_ALERT_RECEIVED || error == GNUTLS_E_WARNING_ALERT_RECEIVED
               ? libgnutls.gnutls_alert_get(session->handle)
               : 0;
}

static bool is_disagreement(int error, gnutls_alert_description_t alert)
{
    return alert == GNUTLS_A_HANDSHAKE_FAILURE || alert == GNUTLS_A_PROTOCOL_VERSION ||
           alert == GNUTLS_A_INSUFFICIENT_SECURITY || error == GNUTLS_E_NO_CIPHER_SUITES ||
           error == GNUTLS_E_UNSUPPORTED_VERSION_PACKET ||
           error == GNUTLS_E_INSUFFICIENT_CREDENTIALS;
}

void tls_session_fail_with(TlsSession *session, int error)
{
    gnutls_alert_description_t alert = tls_session_alert(session, error);

    session->creds->method->explain(session, error);
    if (is_disagreement(error, alert)) {
        tls_session_fail(session, "the two sides have no version, cipher or type of credentials in "
                                  "common");
    } else if (alert) {
        tls_session_fail(session, "the peer broke off: %s",
                         libgnutls.gnutls_alert_get_name(alert) ?: "an unknown alert");
    } else {
        tls_session_fail(session, "%s", libgnutls.gnutls_strerror(error));
    }
}

/* ---- The start and the end ---- */

/* Without tickets, no connection gets in on the strength of an earlier one. */
static int configure(TlsSession *session)
{
    const TlsCreds *creds = session->creds;
    unsigned side =
        creds->endpoint == TLS_SERVER ? GNUTLS_SERVER : GNUTLS_CLIENT | GNUTLS_FORCE_CLIENT_CERT;
    gnutls_session_t handle;
    int error = libgnutls.gnutls_init(&handle, side | GNUTLS_NONBLOCK | GNUTLS_NO_TICKETS);

    if (error) {
        return error;
    }
    session->handle = handle;
    libgnutls.gnutls_session_set_ptr(handle, session);
    libgnutls.gnutls_handshake_set_timeout(handle, 0); /* that is up to whoever waits */
    tls_records_init(session);
    if (session->hostname && !g_hostname_is_ip_address(session->hostname)) {
        error = libgnutls.gnutls_server_name_set(handle, GNUTLS_NAME_DNS, session->hostname,
                                                 strlen(session->hostname));
    }
    error = error ?: libgnutls.gnutls_priority_set(handle, creds->priority);
    return error ?: creds->method->attach(session);
}

bool tls_start(SocketStream *stream, TlsCreds *creds, const char *hostname, Error **errp)
{
    TlsSession *session = g_new0(TlsSession, 1);
    int error;

    assert(!stream->tls && tls_creds_check_hostname(creds, hostname, NULL));
    session->creds = tls_creds_ref(creds);
    session->hostname = hostname && *hostname ? g_strdup(hostname) : NULL;
    session->fd = stream->fd;
    session->input = g_malloc(TLS_BATCH_BYTES);
    session->output = g_byte_array_new();
    stream->tls = session;
    error = configure(session);
    if (error) {
        tls_session_fail(session, "cannot start: %s", libgnutls.gnutls_strerror(error));
    }
    return !error || socket_stream_blame(stream, "start", errp);
}

void tls_session_free(TlsSession *session)
{
    if (session->established && !session->fault) {
        libgnutls.gnutls_bye(session->handle, GNUTLS_SHUT_WR);
        tls_records_flush(session);
    }
    g_clear_pointer(&session->handle, libgnutls.gnutls_deinit);
    tls_creds_unref(session->creds);
    g_byte_array_unref(session->output);
    g_free(session->input);
    g_free(session->hostname);
    g_free(session->fault);
    g_free(session);
}

/* ---- The handshake ---- */

static void refuse_peer(TlsSession *session, int error)
{
    tls_session_fail_with(session, error);
    if (!tls_session_alert(session, error)) {
        int alert =
            session->alert ? (int)session->alert : libgnutls.gnutls_error_to_alert(error, NULL);

        libgnutls.gnutls_alert_send(session->handle, GNUTLS_AL_FATAL, alert);
    }
}

static void hear_peer(TlsSession *session)
{
    ssize_t got = tls_records_fill(session);

    if (got > 0 && !session->heard) {
        session->heard = true;
        session->peer_is_plain =
            session->input[0] != CONTENT_HANDSHAKE && session->input[0] != CONTENT_ALERT;
    }
    if (session->peer_is_plain) {
        tls_session_fail(session, "the peer does not speak TLS");
    } else if (!got || (got < 0 && errno == ECONNRESET)) {
        tls_session_fail(session, "the peer hung up during the handshake");
    } else if (got < 0 && errno != EAGAIN) {
        tls_session_fail(session, "cannot receive: %s", strerror(errno));
    }
}

static void answer_peer(TlsSession *session)
{
    int error;

    do {
        error = libgnutls.gnutls_handshake(session->handle);
    } while (error == GNUTLS_E_AGAIN && tls_records_wait(session));
    if (!error && !session->creds->method->is_proven(session)) {
        error = GNUTLS_E_INSUFFICIENT_CREDENTIALS;
    }
    session->established = !error;
    if (error && error != GNUTLS_E_AGAIN) {
        refuse_peer(session, error);
    }
}

int tls_continue(SocketStream *stream, Error **errp)
{
    TlsSession *session = stream->tls;

    if (!session->established) {
        hear_peer(session);
    }
    if (!session->established && !session->fault) {
        answer_peer(session);
    }
    /* If the peer has left, the next receive finds that, or its reason. */
    bool is_full = !tls_records_flush(session) && errno == EAGAIN;

    if (session->fault) {
        socket_stream_blame(stream, "shake hands", errp);
        return -1;
    }
    return is_full ? POLLOUT : session->established ? 0 : POLLIN;
}

bool tls_handshake(SocketStream *stream, TlsCreds *creds, const char *hostname,
                   SocketWaiter *waiter, Error **errp)
{
    int events;

    if (!tls_start(stream, creds, hostname, errp)) {
        return false;
    }
    do {
        events = tls_continue(stream, errp);
    } while (events > 0 && socket_stream_wait(stream, events, waiter, errp));
    return !events;
}

bool tls_peer_is_plain(const SocketStream *stream)
{
    return stream->tls && stream->tls->peer_is_plain;
}
