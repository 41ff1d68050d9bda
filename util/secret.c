/*
 * Keeps the secrets of "-object secret".
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/secret.h"

#include "util/file.h"

#include <fcntl.h>
#include <poll.h>

#define MAX_FILE_BYTES (64 * KiB)
#define BASE64_DIGITS G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "+/"
#define BASE64_GROUP 4

static const char *const format_names[] = { "raw", "base64", NULL };

const Prop secret_props[] = {
    PROP(STRING, "id", SecretConf, id, NULL, "its name", .required = true),
    PROP(ANY, "data", SecretConf, data, NULL, "the secret, which 'ps' shows to every user"),
    PROP(STRING, "file", SecretConf, file, NULL, "a file that holds the secret"),
    PROP(ENUM, "format", SecretConf, format, "raw", "its encoding", .choices = format_names),
    PROP_FIXED("keyid", NULL, "secrets cannot be encrypted; use file="),
    PROP_FIXED("iv", NULL, "secrets cannot be encrypted; use file="),
    {},
};

/* From the id to the secret in base64. */
static json_t *secrets;

bool secret_check(const SecretConf *conf, Error **errp)
{
    if (!conf->data == !conf->file) {
        return error_setg(errp, "a secret needs either 'data' or 'file'");
    }
    return conf->file || json_is_string(conf->data) || error_setg(errp, "'data' must be a string");
}

/* It may be a pipe, so its size is not known beforehand. A signal ends the wait for its writer. */
static char *read_file(const SecretConf *conf, size_t *length, Error **errp)
{
    g_autofree char *text = g_malloc0(MAX_FILE_BYTES + 1);
    g_autoptr(Error) err = NULL;
    AUTO_FILE_CLOSE int fd = file_open(conf->file, O_RDONLY | O_NONBLOCK, &err);
    struct pollfd readable = { fd, POLLIN };
    int error = fd < 0 ? err->code : 0;
    ssize_t count = 1;

    for (*length = 0; count && !error;) {
        int ready = poll(&readable, 1, conf->timeout_ms ?: -1);

        count = ready > 0 ? read(fd, text + *length, MAX_FILE_BYTES + 1 - *length) : -1;
        if (count < 0) {
            error = ready ? errno : ETIMEDOUT;
        } else if ((*length += count) > MAX_FILE_BYTES) {
            error = EFBIG;
        }
    }
    if (error) {
        error_setg_errno(errp, error, "cannot read the secret in '%s'", conf->file);
        return NULL;
    }
    return g_steal_pointer(&text);
}

/* GLib's decoder would skip what it does not know, and yield another key. */
static char *tidy_base64(const char *text, size_t length, Error **errp)
{
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    g_autofree char *joined = g_strjoinv("", lines);
    const char *padding = joined + strspn(joined, BASE64_DIGITS);

    if (strlen(text) != length || strlen(joined) % BASE64_GROUP ||
        !g_str_has_prefix("==", padding)) {
        error_setg(errp, "the secret is not valid base64");
        error_append_hint(errp, "for a secret that is not encoded, use format=raw");
        return NULL;
    }
    return g_steal_pointer(&joined);
}

bool secret_add(const SecretConf *conf, Error **errp)
{
    size_t length = json_string_length(conf->data);
    g_autofree char *text = NULL, *base64 = NULL;

    if (json_object_get(secrets, conf->id)) {
        return error_setg(errp, "there is already an object with the id '%s'", conf->id);
    }
    text = conf->file ? read_file(conf, &length, errp) : g_strdup(json_string_value(conf->data));
    if (!text) {
        return false;
    }
    base64 = conf->format == SECRET_BASE64 ? tidy_base64(text, length, errp)
                                           : g_base64_encode((const guchar *)text, length);
    if (!base64) {
        return false;
    }
    secrets = secrets ?: json_object();
    json_object_set_new_nocheck(secrets, conf->id, json_string(base64));
    return true;
}

bool secret_del(const char *id)
{
    return json_object_del(secrets, id) == 0;
}

char *secret_get_base64(const char *id, Error **errp)
{
    const char *base64 = json_string_value(json_object_get(secrets, id));

    if (!base64) {
        error_setg(errp, "there is no secret '%s'", id);
        error_append_hint(errp, "add -object secret,id=%s,format=base64,file=PATH", id);
    }
    return g_strdup(base64);
}
