/*
 * "-object tls-creds-x509": peers prove themselves with certificates from a CA.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/main-loop.h"
#include "util/secret.h"
#include "util/tls-internal.h"

#define CA_FILE "ca-cert.pem"
#define CRL_FILE "ca-crl.pem"
#define MAX_CHAIN 16

typedef struct X509Creds {
    TlsCreds base;
    gnutls_certificate_credentials_t handle;
    bool verify_peer;
} X509Creds;

/* By TlsEndpoint. */
static const struct {
    const char *certificate, *key, *purpose;
} sides[] = {
    { "client-cert.pem", "client-key.pem", GNUTLS_KP_TLS_WWW_CLIENT },
    { "server-cert.pem", "server-key.pem", GNUTLS_KP_TLS_WWW_SERVER },
};

/* What can be wrong with a certificate, from the gravest down. */
typedef struct Flaw {
    unsigned status;
    gnutls_alert_description_t alert;
    const char *text;
} Flaw;

static const Flaw flaws[] = {
    { GNUTLS_CERT_SIGNER_NOT_FOUND | GNUTLS_CERT_SIGNATURE_FAILURE, GNUTLS_A_UNKNOWN_CA,
      "is from a foreign CA, which " CA_FILE " does not have" },
    { GNUTLS_CERT_SIGNER_NOT_CA | GNUTLS_CERT_SIGNER_CONSTRAINTS_FAILURE, GNUTLS_A_UNKNOWN_CA,
      "is signed by one that may not sign it" },
    { GNUTLS_CERT_REVOKED, GNUTLS_A_CERTIFICATE_REVOKED, "is revoked in " CRL_FILE },
    { GNUTLS_CERT_EXPIRED, GNUTLS_A_CERTIFICATE_EXPIRED, "has expired, or its CA's has" },
    { GNUTLS_CERT_NOT_ACTIVATED, GNUTLS_A_CERTIFICATE_EXPIRED,
      "is not valid yet, by this host's clock" },
    { GNUTLS_CERT_INSECURE_ALGORITHM, GNUTLS_A_BAD_CERTIFICATE,
      "has a key or a signature that is too weak" },
    { GNUTLS_CERT_PURPOSE_MISMATCH, GNUTLS_A_UNSUPPORTED_CERTIFICATE,
      "has the wrong key purpose: a server's needs tls_www_server, a client's tls_www_client" },
    { GNUTLS_CERT_UNEXPECTED_OWNER, GNUTLS_A_BAD_CERTIFICATE, NULL },
    { UINT_MAX, GNUTLS_A_BAD_CERTIFICATE, "is not valid" },
};

/* @status is not 0. */
static const Flaw *find_flaw(unsigned status)
{
    const Flaw *flaw = flaws;

    while (!(flaw->status & status)) {
        flaw++;
    }
    return flaw;
}

static gnutls_typed_vdata_st purpose_of(TlsEndpoint endpoint)
{
    return (gnutls_typed_vdata_st){ GNUTLS_DT_KEY_PURPOSE_OID, (uint8_t *)sides[endpoint].purpose };
}

/* ---- Loading ---- */

/* @count is what GnuTLS has made of @file. */
static bool check_parsed(const TlsFile *file, int count, const char *what, Error **errp)
{
    return count > 0 || error_setg(errp, "'%s' holds no valid %s in PEM format", file->path, what);
}

static bool load_authorities(X509Creds *creds, const char *dir, Error **errp)
{
    g_auto(TlsFile) ca = { 0 }, crl = { 0 };
    int count;

    if (!tls_file_read(&ca, dir, CA_FILE, false, errp) ||
        !tls_file_read(&crl, dir, CRL_FILE, true, errp)) {
        return false;
    }
    count = libgnutls.gnutls_certificate_set_x509_trust_mem(creds->handle, &ca.content,
                                                            GNUTLS_X509_FMT_PEM);
    if (!check_parsed(&ca, count, "certificate", errp)) {
        return false;
    }
    if (!crl.content.data) {
        return true;
    }
    count = libgnutls.gnutls_certificate_set_x509_crl_mem(creds->handle, &crl.content,
                                                          GNUTLS_X509_FMT_PEM);
    return check_parsed(&crl, count, "revocation list", errp);
}

/* A flaw shows here at once, and not later in the log of another host. */
static bool check_own(const X509Creds *creds, const TlsFile *file, bool verify, Error **errp)
{
    gnutls_typed_vdata_st purpose = purpose_of(creds->base.endpoint);
    gnutls_x509_trust_list_t authorities;
    gnutls_x509_crt_t chain[MAX_CHAIN];
    unsigned room = MAX_CHAIN, status = 0;
    int count =
        libgnutls.gnutls_x509_crt_list_import(chain, &room, &file->content, GNUTLS_X509_FMT_PEM, 0);

    libgnutls.gnutls_certificate_get_trust_list(creds->handle, &authorities);
    if (verify && count > 0 &&
        libgnutls.gnutls_x509_trust_list_verify_crt2(authorities, chain, count, &purpose, 1, 0,
                                                     &status, NULL)) {
        status = GNUTLS_CERT_INVALID;
    }
    for (int i = 0; i < count; i++) {
        libgnutls.gnutls_x509_crt_deinit(chain[i]);
    }
    if (status) {
        return error_setg(errp, "the certificate '%s' %s", file->path, find_flaw(status)->text);
    }
    return check_parsed(file, count, "certificate", errp);
}

static Key *get_password(const char *id, Error **errp)
{
    WITH_BQL();

    return secret_get(id, errp);
}

static bool blame_key(const TlsFile *key, int error, bool has_password, Error **errp)
{
    if (error == GNUTLS_E_CERTIFICATE_KEY_MISMATCH) {
        return error_setg(errp, "the key '%s' does not belong to the certificate", key->path);
    }
    if (!strstr((const char *)key->content.data, "ENCRYPTED")) {
        return check_parsed(key, error, "private key", errp);
    }
    if (!has_password) {
        return error_setg(errp, "the key '%s' is encrypted, so it needs passwordid", key->path);
    }
    error_set(errp, 0, "the secret of passwordid does not decrypt the key '%s'", key->path);
    error_append_hint(errp, "a newline at the end of a secret's file is part of the secret");
    return false;
}

static bool load_key(X509Creds *creds, const TlsCredsConf *conf, const TlsFile *certificate,
                     const TlsFile *key, Error **errp)
{
    g_autoptr(Key) password = NULL;
    int error;

    if (conf->password_id && !(password = get_password(conf->password_id, errp))) {
        return false;
    }
    error = libgnutls.gnutls_certificate_set_x509_key_mem2(creds->handle, &certificate->content,
                                                           &key->content, GNUTLS_X509_FMT_PEM,
                                                           password ? password->bytes : NULL, 0);
    return error >= 0 || blame_key(key, error, password, errp);
}

/* A client may have none, if its server asks for none. */
static bool load_own(X509Creds *creds, const TlsCredsConf *conf, Error **errp)
{
    g_auto(TlsFile) certificate = { 0 }, key = { 0 };

    if (!tls_file_read(&certificate, conf->dir, sides[conf->endpoint].certificate,
                       conf->endpoint == TLS_CLIENT, errp)) {
        return false;
    }
    return !certificate.content.data ||
           (tls_file_read(&key, conf->dir, sides[conf->endpoint].key, false, errp) &&
            check_own(creds, &certificate, conf->sanity_check, errp) &&
            load_key(creds, conf, &certificate, &key, errp));
}

static bool x509_load(TlsCreds *base, const TlsCredsConf *conf, Error **errp)
{
    X509Creds *creds = container_of(base, X509Creds, base);

    creds->verify_peer = conf->verify_peer;
    base->needs_hostname = conf->verify_peer && conf->endpoint == TLS_CLIENT;
    if (libgnutls.gnutls_certificate_allocate_credentials(&creds->handle)) {
        return error_setg_errno(errp, ENOMEM, "cannot load the certificates");
    }
    return load_authorities(creds, conf->dir, errp) && load_own(creds, conf, errp);
}

static void x509_unload(TlsCreds *base)
{
    g_clear_pointer(&container_of(base, X509Creds, base)->handle,
                    libgnutls.gnutls_certificate_free_credentials);
}

/* ---- Sessions ---- */

static int verify_peer(gnutls_session_t handle)
{
    TlsSession *session = libgnutls.gnutls_session_get_ptr(handle);
    bool is_client = session->creds->endpoint == TLS_CLIENT;
    gnutls_typed_vdata_st demands[] = {
        purpose_of(is_client ? TLS_SERVER : TLS_CLIENT),
        { GNUTLS_DT_DNS_HOSTNAME, (uint8_t *)session->hostname },
    };
    unsigned status = 0;
    int error = libgnutls.gnutls_certificate_verify_peers(handle, demands, 1 + is_client, &status);

    if (error == GNUTLS_E_NO_CERTIFICATE_FOUND) {
        tls_session_fail_with(session, error);
    } else if (error || status) {
        const Flaw *flaw = find_flaw(error ? GNUTLS_CERT_INVALID : status);

        session->alert = flaw->alert;
        if (flaw->text) {
            tls_session_fail(session, "the peer's certificate %s", flaw->text);
        } else {
            tls_session_fail(session, "the peer's certificate is not for the host '%s'",
                             session->hostname);
        }
    }
    session->identified = !session->fault;
    return session->identified ? 0 : GNUTLS_E_CERTIFICATE_ERROR;
}

static int x509_attach(TlsSession *session)
{
    const X509Creds *creds = container_of(session->creds, X509Creds, base);

    if (creds->verify_peer) {
        libgnutls.gnutls_session_set_verify_function(session->handle, verify_peer);
    }
    if (creds->verify_peer && creds->base.endpoint == TLS_SERVER) {
        libgnutls.gnutls_certificate_server_set_request(session->handle, GNUTLS_CERT_REQUIRE);
        /* A client that knew our CAs would send no certificate in place of a foreign one. */
        libgnutls.gnutls_certificate_send_x509_rdn_sequence(session->handle, true);
    }
    return libgnutls.gnutls_credentials_set(session->handle, GNUTLS_CRD_CERTIFICATE, creds->handle);
}

static bool x509_is_proven(TlsSession *session)
{
    return session->identified || !container_of(session->creds, X509Creds, base)->verify_peer;
}

static const char *describe_refusal(gnutls_alert_description_t alert)
{
    switch (alert) {
    case GNUTLS_A_CERTIFICATE_REQUIRED:
        return "the peer demands a certificate, and client-cert.pem is missing here";
    case GNUTLS_A_UNKNOWN_CA:
        return "the peer refuses our certificate, which is from a CA that is foreign to it";
    case GNUTLS_A_CERTIFICATE_EXPIRED:
        return "the peer refuses our certificate, which has expired or is not valid yet";
    case GNUTLS_A_CERTIFICATE_REVOKED:
        return "the peer refuses our certificate, which is revoked";
    case GNUTLS_A_UNSUPPORTED_CERTIFICATE:
    case GNUTLS_A_BAD_CERTIFICATE:
    case GNUTLS_A_CERTIFICATE_UNKNOWN:
        return "the peer refuses our certificate; its log may say why";
    default:
        return NULL;
    }
}

static void x509_explain(TlsSession *session, int error)
{
    const char *refusal = describe_refusal(tls_session_alert(session, error));

    if (refusal) {
        tls_session_fail(session, "%s", refusal);
    } else if (error == GNUTLS_E_CERTIFICATE_REQUIRED || error == GNUTLS_E_NO_CERTIFICATE_FOUND) {
        session->alert = GNUTLS_A_CERTIFICATE_REQUIRED;
        tls_session_fail(session, "the peer's certificate is missing");
    }
}

/* ---- The object ---- */

static const TlsMethod x509_method = {
    .size = sizeof(X509Creds),
    .load = x509_load,
    .unload = x509_unload,
    .attach = x509_attach,
    .is_proven = x509_is_proven,
    .explain = x509_explain,
};

static const Prop x509_props[] = {
    PROP(STRING, "id", TlsCredsConf, id, NULL, "its name", .required = true),
    PROP_BASE(tls_creds_props),
    PROP(BOOL, "verify-peer", TlsCredsConf, verify_peer, "on",
         "refuse a peer that has no valid certificate"),
    PROP(BOOL, "sanity-check", TlsCredsConf, sanity_check, "on",
         "refuse an own certificate that is not valid for " CA_FILE),
    PROP(STRING, "passwordid", TlsCredsConf, password_id, NULL,
         "the secret that decrypts the private key"),
    {},
};

static bool x509_start(Object *object, Error **errp)
{
    return tls_creds_start(object, &x509_method, errp);
}

static const ObjectType x509_type = {
    .name = "tls-creds-x509",
    .help = "certificates for TLS",
    .parent = TYPE_TLS_CREDS,
    .tables = { x509_props },
    .size = sizeof(TlsCredsConf),
    .hotpluggable = true,
    .start = x509_start,
    .stop = tls_creds_stop,
};

OBJECT_TYPE_REGISTER(x509_type)
