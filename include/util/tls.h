/*
 * TLS: the credentials of "-object tls-creds-x509" and "tls-creds-psk", and the handshake.
 *
 * GnuTLS is loaded when the first such object starts. Context: any thread, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/socket-stream.h"

/* Why tls-authz is refused. */
#define TLS_NO_AUTHZ "every peer of the CA gets in; give these peers a CA or a key of their own"

typedef enum TlsEndpoint {
    TLS_CLIENT,
    TLS_SERVER,
} TlsEndpoint;

/* What the object's files held when it started. They outlast the object while they are in use. */
typedef struct TlsCreds TlsCreds;

/* A new reference to those of the object @id. Context: control. */
TlsCreds *tls_creds_get(const char *id, TlsEndpoint endpoint, Error **errp);
/* @creds may be NULL. */
void tls_creds_unref(TlsCreds *creds);
/* A client that verifies a certificate needs the server's @hostname, which else may be NULL. */
bool tls_creds_check_hostname(const TlsCreds *creds, const char *hostname, Error **errp);

/* From now on @stream carries TLS. It transfers no data until the handshake has succeeded. */
bool tls_start(SocketStream *stream, TlsCreds *creds, const char *hostname, Error **errp);
/*
 * Take the handshake as far as it goes without waiting. Returns the events to poll() for, or 0 once
 * the peer has proved itself, or -1. A client may learn only from its first receive that the server
 * has refused it.
 */
int tls_continue(SocketStream *stream, Error **errp);
/* Both, to the end. Context: no iothread. */
bool tls_handshake(SocketStream *stream, TlsCreds *creds, const char *hostname,
                   SocketWaiter *waiter, Error **errp);
/* The handshake has failed because the peer speaks no TLS. A server has sent it nothing. */
bool tls_peer_is_plain(const SocketStream *stream);
