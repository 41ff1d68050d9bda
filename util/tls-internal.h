/*
 * What the parts of TLS share.
 *
 * GnuTLS never touches a socket. It reads records from one buffer and writes them to another, so
 * that a system call moves many, and none of its calls has to be resumed for lack of room.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/library.h"
#include "util/object.h"
#include "util/tls.h"

#include <gnutls/gnutls.h>
#include <gnutls/x509.h>

#define TYPE_TLS_CREDS "tls-creds"
/* The most plain text in a record. */
#define TLS_RECORD_BYTES (16 * KiB)
/* What one system call moves, at most. */
#define TLS_BATCH_BYTES (256 * KiB)

/* clang-format off */
#define LIBGNUTLS_FUNCTIONS(X) \
    X(gnutls_strerror) X(gnutls_init) X(gnutls_deinit) X(gnutls_session_set_ptr) \
    X(gnutls_session_get_ptr) X(gnutls_priority_init2) X(gnutls_priority_deinit) \
    X(gnutls_priority_set) X(gnutls_credentials_set) X(gnutls_server_name_set) \
    X(gnutls_transport_set_ptr) X(gnutls_transport_set_push_function) \
    X(gnutls_transport_set_pull_function) X(gnutls_handshake_set_timeout) X(gnutls_handshake) \
    X(gnutls_bye) X(gnutls_record_send) X(gnutls_record_recv) X(gnutls_record_check_pending) \
    X(gnutls_alert_get) X(gnutls_alert_get_name) X(gnutls_alert_send) X(gnutls_error_to_alert) \
    X(gnutls_certificate_allocate_credentials) X(gnutls_certificate_free_credentials) \
    X(gnutls_certificate_set_x509_trust_mem) X(gnutls_certificate_set_x509_crl_mem) \
    X(gnutls_certificate_set_x509_key_mem2) X(gnutls_certificate_get_trust_list) \
    X(gnutls_certificate_server_set_request) X(gnutls_certificate_send_x509_rdn_sequence) \
    X(gnutls_session_set_verify_function) X(gnutls_certificate_verify_peers) \
    X(gnutls_x509_crt_list_import) X(gnutls_x509_crt_deinit) \
    X(gnutls_x509_trust_list_verify_crt2) X(gnutls_auth_get_type) X(gnutls_hex_decode2) \
    X(gnutls_psk_allocate_server_credentials) X(gnutls_psk_free_server_credentials) \
    X(gnutls_psk_set_server_credentials_function) X(gnutls_psk_allocate_client_credentials) \
    X(gnutls_psk_free_client_credentials) X(gnutls_psk_set_client_credentials)
/* clang-format on */

extern struct LibGnutls {
    LIBGNUTLS_FUNCTIONS(LIBRARY_MEMBER)
} libgnutls;

/* The data of an object of either type. */
typedef struct TlsCredsConf {
    char *id, *dir, *priority;
    TlsEndpoint endpoint;
    bool verify_peer, sanity_check;
    char *password_id, *username;
    TlsCreds *creds; /* NULL until it starts */
} TlsCredsConf;

/* A way for peers to prove themselves: certificates, or pre-shared keys. */
typedef struct TlsMethod {
    size_t size;          /* of its struct, which starts with a TlsCreds */
    const char *priority; /* what it adds to GnuTLS's; may be NULL */
    /* Context: without the BQL. .unload follows a failure too. */
    bool (*load)(TlsCreds *creds, const TlsCredsConf *conf, Error **errp);
    void (*unload)(TlsCreds *creds);
    /* Before the handshake. Returns an error of GnuTLS, or 0. */
    int (*attach)(TlsSession *session);
    /* After it: whether the peer has been checked as the credentials demand. */
    bool (*is_proven)(TlsSession *session);
    /* Call tls_session_fail() if it can say more about GnuTLS's @error than GnuTLS does. */
    void (*explain)(TlsSession *session, int error);
} TlsMethod;

struct TlsCreds {
    const TlsMethod *method;
    unsigned references;
    TlsEndpoint endpoint;
    bool needs_hostname;
    gnutls_priority_t priority;
};

struct TlsSession {
    gnutls_session_t handle;
    TlsCreds *creds;
    char *hostname; /* that the server's certificate must have, or NULL */
    int fd;

    bool heard, peer_is_plain;
    bool identified; /* the method has accepted the peer's certificate, or knows its user name */
    bool established;
    bool ended; /* no more input comes: the peer has said so, or there is a fault */
    char *fault;
    gnutls_alert_description_t alert; /* with which to refuse the peer; 0: GnuTLS chooses */

    uint8_t *input; /* records from the socket */
    size_t input_start, input_end;
    GByteArray *output; /* and for it */
    size_t output_sent;
    size_t ahead; /* plain text that is encrypted, and not yet reported as sent */
    uint8_t gathered[TLS_RECORD_BYTES];
};

/* ---- tls-creds.c ---- */

/* All that both types have, but for the id. */
extern const Prop tls_creds_props[];

bool tls_creds_start(Object *object, const TlsMethod *method, Error **errp);
void tls_creds_stop(Object *object);
TlsCreds *tls_creds_ref(TlsCreds *creds);

/* A file of the credentials' directory. A NUL follows its content, and clearing it wipes that. */
typedef struct TlsFile {
    char *path;
    gnutls_datum_t content; /* without data if an optional file is not there */
} TlsFile;

bool tls_file_read(TlsFile *file, const char *dir, const char *name, bool optional, Error **errp);
void tls_file_clear(TlsFile *file);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TlsFile, tls_file_clear)

/* ---- tls-session.c ---- */

/* The first reason is the one that counts. */
void tls_session_fail(TlsSession *session, const char *fmt, ...) G_GNUC_PRINTF(2, 3);
/* The same, for an @error of GnuTLS. */
void tls_session_fail_with(TlsSession *session, int error);
/* The alert that @error stands for, or 0. */
gnutls_alert_description_t tls_session_alert(const TlsSession *session, int error);
/* Says goodbye if the socket has room. */
void tls_session_free(TlsSession *session);

/* ---- tls-records.c ---- */

/* Make the buffers GnuTLS's transport. */
void tls_records_init(TlsSession *session);
/* As recv(), into the buffer, which is empty. */
ssize_t tls_records_fill(TlsSession *session);
/* Whether all output is with the socket now. If not, errno says why. */
bool tls_records_flush(TlsSession *session);

static inline bool tls_records_wait(const TlsSession *session)
{
    return session->input_start < session->input_end;
}

/* What the calls of a SocketStream do under TLS. */
ssize_t tls_send(TlsSession *session, const struct iovec *iov, unsigned count);
ssize_t tls_recv(TlsSession *session, const struct iovec *iov, unsigned count);
bool tls_has_input(const TlsSession *session);
