/*
 * Keeps the secrets of "-object secret".
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/secret.h"

#include "util/file.h"
#include "util/object.h"

#include <fcntl.h>
#include <poll.h>

#define MAX_FILE_BYTES (64 * KiB)
#define BASE64_DIGITS G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "+/"
#define BASE64_GROUP 4
/* How long a pipe may be silent while the machine stands still for it. */
#define HOTPLUG_TIMEOUT_MS 3000

#define TYPE_SECRET "secret"

typedef enum SecretFormat {
    SECRET_RAW,
    SECRET_BASE64,
} SecretFormat;

typedef struct Secret {
    char *id, *file;
    json_t *data; /* not a string property, whose errors would quote it */
    SecretFormat format;
    char *base64; /* NULL until it starts */
} Secret;

static const char *const format_names[] = { "raw", "base64", NULL };

static const Prop secret_props[] = {
    PROP(STRING, "id", Secret, id, NULL, "its name", .required = true),
    PROP(ANY, "data", Secret, data, NULL, "the secret, which 'ps' shows to every user"),
    PROP(STRING, "file", Secret, file, NULL, "a file that holds the secret"),
    PROP(ENUM, "format", Secret, format, "raw", "its encoding", .choices = format_names),
    PROP_FIXED("keyid", NULL, "secrets cannot be encrypted; use file="),
    PROP_FIXED("iv", NULL, "secrets cannot be encrypted; use file="),
    {},
};

static bool secret_check(Object *object, Error **errp)
{
    const Secret *conf = object->data;

    if (!conf->data == !conf->file) {
        return error_setg(errp, "a secret needs either 'data' or 'file'");
    }
    return conf->file || json_is_string(conf->data) || error_setg(errp, "'data' must be a string");
}

/* It may be a pipe, so its size is not known beforehand. A signal ends the wait for its writer. */
static char *read_file(const Secret *conf, int timeout_ms, size_t *length, Error **errp)
{
    g_autofree char *text = g_malloc0(MAX_FILE_BYTES + 1);
    g_autoptr(Error) err = NULL;
    AUTO_FILE_CLOSE int fd = file_open(conf->file, O_RDONLY | O_NONBLOCK, &err);
    struct pollfd readable = { fd, POLLIN };
    int error = fd < 0 ? err->code : 0;
    ssize_t count = 1;

    for (*length = 0; count && !error;) {
        int ready = poll(&readable, 1, timeout_ms);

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

static bool secret_start(Object *object, Error **errp)
{
    Secret *secret = object->data;
    int timeout_ms = object->hotplugged ? HOTPLUG_TIMEOUT_MS : -1;
    size_t length = json_string_length(secret->data);
    g_autofree char *text = secret->file ? read_file(secret, timeout_ms, &length, errp)
                                         : g_strdup(json_string_value(secret->data));

    if (!text) {
        return false;
    }
    secret->base64 = secret->format == SECRET_BASE64
                         ? tidy_base64(text, length, errp)
                         : g_base64_encode((const guchar *)text, length);
    return secret->base64;
}

static void secret_stop(Object *object)
{
    Secret *secret = object->data;

    g_free(secret->base64);
}

static const ObjectType secret_type = {
    .name = TYPE_SECRET,
    .help = "a key for network storage",
    .tables = { secret_props },
    .size = sizeof(Secret),
    .position = 2,
    .hotpluggable = true,
    .unknown_parameter = "a secret has no parameters but id, data, file and format",
    .check = secret_check,
    .start = secret_start,
    .stop = secret_stop,
};

OBJECT_TYPE_REGISTER(secret_type)

char *secret_get_base64(const char *id, Error **errp)
{
    const Object *object = object_find(id, TYPE_SECRET, NULL);
    const char *base64 = object ? ((Secret *)object->data)->base64 : NULL;

    if (!base64) {
        error_setg(errp, "there is no secret '%s'", id);
        error_append_hint(errp, "add -object secret,id=%s,format=base64,file=PATH", id);
    }
    return g_strdup(base64);
}
