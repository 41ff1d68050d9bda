/*
 * "-object tls-creds-psk": peers prove themselves with a key that both have.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/tls-internal.h"

#define KEY_FILE "keys.psk"
#define DEFAULT_USERNAME "qemu"
/* Whoever has seen a handshake can try keys at leisure. */
#define MIN_KEY_DIGITS 32
/* What a server's callback returns for GnuTLS to go on with a random key. */
#define UNKNOWN_USER 1

typedef struct PskCreds {
    TlsCreds base;
    TlsFile file;
    GHashTable *keys; /* user names to hexadecimal digits, both inside .file */
    gnutls_psk_server_credentials_t server;
    gnutls_psk_client_credentials_t client;
} PskCreds;

/* ---- Loading ---- */

static bool is_key(const char *digits)
{
    size_t length = strlen(digits);

    return length >= MIN_KEY_DIGITS && length % 2 == 0 &&
           strspn(digits, G_CSET_DIGITS "abcdefABCDEF") == length;
}

/* No error quotes a line, which may be all key. */
static bool parse_keys(PskCreds *creds, Error **errp)
{
    char *rest = (char *)creds->file.content.data, *line;

    creds->keys = g_hash_table_new(g_str_hash, g_str_equal);
    for (unsigned number = 1; (line = strsep(&rest, "\n")); number++) {
        char *key = g_strchomp(line), *user = strsep(&key, ":");

        if (!*user && !key) {
            continue;
        }
        if (!*user || !key || !is_key(key) || !g_hash_table_insert(creds->keys, user, key)) {
            error_set(errp, 0,
                      "line %u of '%s' is not USER:KEY, with a new user and a key of at least %d "
                      "hexadecimal digits",
                      number, creds->file.path, MIN_KEY_DIGITS);
            error_append_hint(errp, "'openssl rand -hex 32' makes a key");
            return false;
        }
    }
    return g_hash_table_size(creds->keys) ||
           error_setg(errp, "'%s' holds no key", creds->file.path);
}

static gnutls_datum_t datum_of(const char *text)
{
    return (gnutls_datum_t){ (uint8_t *)text, strlen(text) };
}

/* To the peer, an unknown user fails just as a wrong key does. */
static int find_key(gnutls_session_t handle, const char *user, gnutls_datum_t *key)
{
    TlsSession *session = libgnutls.gnutls_session_get_ptr(handle);
    const PskCreds *creds = container_of(session->creds, PskCreds, base);
    const char *digits = g_hash_table_lookup(creds->keys, user);
    gnutls_datum_t hex = datum_of(digits ?: "");

    session->identified = digits;
    return digits ? libgnutls.gnutls_hex_decode2(&hex, key) : UNKNOWN_USER;
}

static bool load_server(PskCreds *creds, Error **errp)
{
    if (libgnutls.gnutls_psk_allocate_server_credentials(&creds->server)) {
        return error_setg_errno(errp, ENOMEM, "cannot load the keys");
    }
    libgnutls.gnutls_psk_set_server_credentials_function(creds->server, find_key);
    return true;
}

static bool load_client(PskCreds *creds, const char *user, Error **errp)
{
    const char *digits = g_hash_table_lookup(creds->keys, user);
    gnutls_datum_t hex = datum_of(digits ?: "");

    if (!digits) {
        return error_setg(errp, "'%s' has no key for username=%s", creds->file.path, user);
    }
    if (libgnutls.gnutls_psk_allocate_client_credentials(&creds->client) ||
        libgnutls.gnutls_psk_set_client_credentials(creds->client, user, &hex,
                                                    GNUTLS_PSK_KEY_HEX)) {
        return error_setg_errno(errp, ENOMEM, "cannot load the key");
    }
    return true;
}

static bool psk_load(TlsCreds *base, const TlsCredsConf *conf, Error **errp)
{
    PskCreds *creds = container_of(base, PskCreds, base);

    if (!tls_file_read(&creds->file, conf->dir, KEY_FILE, false, errp) ||
        !parse_keys(creds, errp)) {
        return false;
    }
    return conf->endpoint == TLS_SERVER
               ? load_server(creds, errp)
               : load_client(creds, conf->username ?: DEFAULT_USERNAME, errp);
}

static void psk_unload(TlsCreds *base)
{
    PskCreds *creds = container_of(base, PskCreds, base);

    g_clear_pointer(&creds->server, libgnutls.gnutls_psk_free_server_credentials);
    g_clear_pointer(&creds->client, libgnutls.gnutls_psk_free_client_credentials);
    g_clear_pointer(&creds->keys, g_hash_table_unref);
    tls_file_clear(&creds->file);
}

/* ---- Sessions ---- */

static int psk_attach(TlsSession *session)
{
    const PskCreds *creds = container_of(session->creds, PskCreds, base);

    return libgnutls.gnutls_credentials_set(session->handle, GNUTLS_CRD_PSK,
                                            creds->server ? (void *)creds->server : creds->client);
}

static bool psk_is_proven(TlsSession *session)
{
    return libgnutls.gnutls_auth_get_type(session->handle) == GNUTLS_CRD_PSK;
}

/* How a wrong key shows depends on the version of TLS, and on the peer's library. */
static void psk_explain(TlsSession *session, int error)
{
    gnutls_alert_description_t alert = tls_session_alert(session, error);

    if (session->established) {
        return;
    }
    if (alert == GNUTLS_A_ILLEGAL_PARAMETER || alert == GNUTLS_A_DECRYPT_ERROR ||
        alert == GNUTLS_A_BAD_RECORD_MAC || alert == GNUTLS_A_UNKNOWN_PSK_IDENTITY) {
        tls_session_fail(session, "the peer refuses our user name or our key");
    } else if (session->creds->endpoint == TLS_SERVER &&
               (error == GNUTLS_E_RECEIVED_ILLEGAL_PARAMETER ||
                error == GNUTLS_E_DECRYPTION_FAILED)) {
        tls_session_fail(session, "%s",
                         session->identified ? "the peer's key is not its user's in " KEY_FILE
                                             : "the peer's user name is not in " KEY_FILE);
    }
}

/* ---- The object ---- */

static const TlsMethod psk_method = {
    .size = sizeof(PskCreds),
    .priority = "+ECDHE-PSK:+DHE-PSK", /* so that a stolen key opens no earlier connection */
    .load = psk_load,
    .unload = psk_unload,
    .attach = psk_attach,
    .is_proven = psk_is_proven,
    .explain = psk_explain,
};

static const Prop psk_props[] = {
    PROP(STRING, "id", TlsCredsConf, id, NULL, "its name", .required = true),
    PROP_BASE(tls_creds_props),
    PROP(STRING, "username", TlsCredsConf, username, NULL,
         "whose key a client uses; unset, " DEFAULT_USERNAME),
    PROP_FIXED("verify-peer", "on", "a peer always needs the key"),
    {},
};

static bool psk_check(Object *object, Error **errp)
{
    const TlsCredsConf *conf = object->data;

    return !conf->username || conf->endpoint == TLS_CLIENT ||
           error_setg(errp, "username is for a client: a server takes every user in " KEY_FILE);
}

static bool psk_start(Object *object, Error **errp)
{
    return tls_creds_start(object, &psk_method, errp);
}

static const ObjectType psk_type = {
    .name = "tls-creds-psk",
    .help = "pre-shared keys for TLS",
    .parent = TYPE_TLS_CREDS,
    .tables = { psk_props },
    .size = sizeof(TlsCredsConf),
    .hotpluggable = true,
    .check = psk_check,
    .start = psk_start,
    .stop = tls_creds_stop,
};

OBJECT_TYPE_REGISTER(psk_type)
