/*
 * What the two types of TLS credentials have in common.
 *
 * Their files are read once, when the object starts. So a later connection needs nothing that the
 * sandbox or -run-with user= has taken away.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/file.h"
#include "util/key.h"
#include "util/main-loop.h"
#include "util/tls-internal.h"

#define MAX_FILE_BYTES (16 * MiB)
/* It follows the system's default. */
#define DEFAULT_PRIORITY "-VERS-TLS1.0:-VERS-TLS1.1"

struct LibGnutls libgnutls;

static const char *const endpoint_names[] = { "client", "server", NULL };

const Prop tls_creds_props[] = {
    PROP(STRING, "dir", TlsCredsConf, dir, NULL, "the directory of its files", .required = true),
    PROP(ENUM, "endpoint", TlsCredsConf, endpoint, "client", "the side that uses it",
         .choices = endpoint_names),
    PROP(STRING, "priority", TlsCredsConf, priority, NULL,
         "GnuTLS's priority string; unset, the system's, from TLS 1.2"),
    {},
};

/* ---- Files ---- */

static bool read_content(TlsFile *file, int fd, Error **errp)
{
    struct stat st;
    ssize_t got;

    if (fstat(fd, &st) || !S_ISREG(st.st_mode) || (uint64_t)st.st_size > MAX_FILE_BYTES) {
        return error_setg(errp, "'%s' is not a regular file of up to %" PRIu64 " MiB", file->path,
                          MAX_FILE_BYTES / MiB);
    }
    file->content = (gnutls_datum_t){ g_malloc0(st.st_size + 1), st.st_size };
    got = read(fd, file->content.data, st.st_size);
    return got == st.st_size ||
           error_setg_errno(errp, got < 0 ? errno : EIO, "cannot read '%s'", file->path);
}

/* A link that leads nowhere is there: a list of revoked certificates must not vanish so. */
bool tls_file_read(TlsFile *file, const char *dir, const char *name, bool optional, Error **errp)
{
    struct stat st;

    file->path = g_build_filename(dir, name, NULL);
    if (optional && lstat(file->path, &st) && errno == ENOENT) {
        return true;
    }
    AUTO_FILE_CLOSE int fd = file_open(file->path, O_RDONLY | O_NONBLOCK, errp);

    return fd >= 0 && read_content(file, fd, errp);
}

void tls_file_clear(TlsFile *file)
{
    if (file->content.data) {
        explicit_bzero(file->content.data, file->content.size);
    }
    g_free(file->content.data);
    g_free(file->path);
}

/* ---- The object ---- */

static bool load_priority(TlsCreds *creds, const char *given, Error **errp)
{
    g_autofree char *text =
        g_strjoin(":", given ?: DEFAULT_PRIORITY, creds->method->priority, NULL);
    gnutls_priority_t priority;
    int error = libgnutls.gnutls_priority_init2(&priority, text, NULL,
                                                given ? 0 : GNUTLS_PRIORITY_INIT_DEF_APPEND);

    if (error) {
        return error_setg(errp, "GnuTLS does not take the priority '%s': %s", text,
                          libgnutls.gnutls_strerror(error));
    }
    creds->priority = priority;
    return true;
}

bool tls_creds_start(Object *object, const TlsMethod *method, Error **errp)
{
    static const char *const names[] = { LIBGNUTLS_FUNCTIONS(LIBRARY_NAME) NULL };
    TlsCredsConf *conf = object->data;
    TlsCreds *creds;

    if (!library_load("libgnutls.so.30", names, &libgnutls, errp)) {
        return false;
    }
    key_forbid_dumps();
    creds = g_malloc0(method->size);
    *creds = (TlsCreds){ .method = method, .references = 1, .endpoint = conf->endpoint };
    bql_unlock();
    bool ok = load_priority(creds, conf->priority, errp) && method->load(creds, conf, errp);

    bql_lock();
    if (!ok) {
        tls_creds_unref(creds);
        return false;
    }
    conf->creds = creds;
    return true;
}

void tls_creds_stop(Object *object)
{
    tls_creds_unref(((TlsCredsConf *)object->data)->creds);
}

/* ---- Its users ---- */

TlsCreds *tls_creds_ref(TlsCreds *creds)
{
    atomic_add(&creds->references, 1);
    return creds;
}

void tls_creds_unref(TlsCreds *creds)
{
    if (creds && atomic_add(&creds->references, -1) == 1) {
        creds->method->unload(creds);
        g_clear_pointer(&creds->priority, libgnutls.gnutls_priority_deinit);
        g_free(creds);
    }
}

TlsCreds *tls_creds_get(const char *id, TlsEndpoint endpoint, Error **errp)
{
    const Object *object = object_find(id, TYPE_TLS_CREDS, NULL);
    TlsCreds *creds = object ? ((TlsCredsConf *)object->data)->creds : NULL;

    if (!creds) {
        error_set(errp, 0, "there are no TLS credentials '%s'", id);
        error_append_hint(errp, "add -object tls-creds-x509,id=%s,endpoint=%s,dir=DIR", id,
                          endpoint_names[endpoint]);
        return NULL;
    }
    if (creds->endpoint != endpoint) {
        error_set(errp, 0, "the TLS credentials '%s' have endpoint=%s, and this needs endpoint=%s",
                  id, endpoint_names[creds->endpoint], endpoint_names[endpoint]);
        return NULL;
    }
    return tls_creds_ref(creds);
}

bool tls_creds_check_hostname(const TlsCreds *creds, const char *hostname, Error **errp)
{
    return !creds->needs_hostname || (hostname && *hostname) ||
           error_setg(errp, "the address names no host, so tls-hostname has to give the name that "
                            "is in the peer's certificate");
}
