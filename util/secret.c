/*
 * Keeps the secrets of "-object secret".
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/secret.h"

#include "util/cipher.h"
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
    char *id, *file, *key_id, *iv;
    json_t *data; /* not a string property, whose errors would quote it */
    SecretFormat format;
    Key *value; /* NULL until it starts */
} Secret;

static const char *const format_names[] = { "raw", "base64", NULL };

static const Prop secret_props[] = {
    PROP(STRING, "id", Secret, id, NULL, "its name", .required = true),
    PROP(ANY, "data", Secret, data, NULL, "the secret, which 'ps' shows to every user"),
    PROP(STRING, "file", Secret, file, NULL, "a file that holds the secret"),
    PROP(ENUM, "format", Secret, format, "raw", "its encoding", .choices = format_names),
    PROP(STRING, "keyid", Secret, key_id, NULL,
         "an earlier secret of 32 bytes, with which this one is encrypted in AES-256-CBC"),
    PROP(STRING, "iv", Secret, iv, NULL, "the 16 bytes that started that encryption, in base64"),
    {},
};

static bool secret_check(Object *object, Error **errp)
{
    const Secret *conf = object->data;

    if (!conf->data == !conf->file) {
        return error_setg(errp, "a secret needs either 'data' or 'file'");
    }
    if (!conf->key_id != !conf->iv) {
        return error_setg(errp, "an encrypted secret needs both 'keyid' and 'iv'");
    }
    return conf->file || json_is_string(conf->data) || error_setg(errp, "'data' must be a string");
}

/* It may be a pipe, so its size is not known beforehand. A signal ends the wait for its writer. */
static Key *read_file(const Secret *conf, int timeout_ms, Error **errp)
{
    g_autoptr(Key) text = key_new(MAX_FILE_BYTES);
    g_autoptr(Error) err = NULL;
    AUTO_FILE_CLOSE int fd = file_open(conf->file, O_RDONLY | O_NONBLOCK, &err);
    struct pollfd readable = { fd, POLLIN };
    int error = fd < 0 ? err->code : 0;
    size_t length = 0;

    for (ssize_t count = 1; count && !error;) {
        int ready = poll(&readable, 1, timeout_ms);

        count = ready > 0 ? read(fd, text->bytes + length, MAX_FILE_BYTES + 1 - length) : -1;
        if (count < 0) {
            error = ready ? errno : ETIMEDOUT;
        } else if ((length += count) > MAX_FILE_BYTES) {
            error = EFBIG;
        }
    }
    if (error) {
        error_setg_errno(errp, error, "cannot read the secret in '%s'", conf->file);
        return NULL;
    }
    return key_from(text->bytes, length);
}

/* In place. GLib's decoder alone would skip what it does not know, and yield another key. */
static bool decode_base64(Key *text)
{
    size_t length = 0;

    for (size_t i = 0; i < text->length; i++) {
        if (text->bytes[i] != '\n') {
            text->bytes[length++] = text->bytes[i];
        }
    }
    text->bytes[length] = '\0';
    if (strlen(text->bytes) != length || length % BASE64_GROUP ||
        !g_str_has_prefix("==", text->bytes + strspn(text->bytes, BASE64_DIGITS))) {
        return false;
    }
    text->length = 0;
    if (length) {
        g_base64_decode_inplace(text->bytes, &text->length);
    }
    return true;
}

/* As in PKCS #7, each byte of the padding is its length. */
static bool remove_padding(Key *value)
{
    const char *end = value->bytes + value->length;
    uint8_t count = end[-1];

    if (!count || count > AES_BLOCK_BYTES || memcmp(end - count, end - count + 1, count - 1) != 0) {
        return false;
    }
    value->length -= count;
    return true;
}

static bool decrypt(const Secret *conf, Key *value, Error **errp)
{
    g_autoptr(Key) key = secret_get(conf->key_id, errp);
    g_autoptr(Key) iv = key_from(conf->iv, strlen(conf->iv));

    if (!key) {
        error_prepend(errp, "keyid: ");
        return false;
    }
    if (key->length != AES_256_KEY_BYTES) {
        return error_setg(errp, "keyid: the secret '%s' has %zu bytes, and has to have %d",
                          conf->key_id, key->length, AES_256_KEY_BYTES);
    }
    if (!decode_base64(iv) || iv->length != AES_BLOCK_BYTES) {
        return error_setg(errp, "'iv' has to be %d bytes, in base64", AES_BLOCK_BYTES);
    }
    if (!value->length || value->length % AES_BLOCK_BYTES) {
        error_setg(errp, "an encrypted secret has whole blocks of %d bytes", AES_BLOCK_BYTES);
        error_append_hint(errp, "if it is encoded, add format=base64");
        return false;
    }
    return cipher_load(errp) && cipher_decrypt_cbc(key, iv->bytes, value, errp) &&
           (remove_padding(value) ||
            error_setg(errp, "the secret was not encrypted with '%s' and this 'iv'", conf->key_id));
}

static bool secret_start(Object *object, Error **errp)
{
    Secret *secret = object->data;
    g_autoptr(Key) value =
        secret->file ? read_file(secret, object->hotplugged ? HOTPLUG_TIMEOUT_MS : -1, errp)
                     : key_from(json_string_value(secret->data), json_string_length(secret->data));

    if (!value) {
        return false;
    }
    if (secret->format == SECRET_BASE64 && !decode_base64(value)) {
        error_setg(errp, "the secret is not valid base64");
        error_append_hint(errp, "for a secret that is not encoded, use format=raw");
        return false;
    }
    if (secret->key_id && !decrypt(secret, value, errp)) {
        return false;
    }
    secret->value = g_steal_pointer(&value);
    return true;
}

static void secret_stop(Object *object)
{
    Secret *secret = object->data;

    key_free(secret->value);
}

static const ObjectType secret_type = {
    .name = TYPE_SECRET,
    .help = "a key or a passphrase",
    .tables = { secret_props },
    .size = sizeof(Secret),
    .position = 2,
    .hotpluggable = true,
    .unknown_parameter = "a secret has no parameters but id, data, file, format, keyid and iv",
    .check = secret_check,
    .start = secret_start,
    .stop = secret_stop,
};

OBJECT_TYPE_REGISTER(secret_type)

Key *secret_get(const char *id, Error **errp)
{
    const Object *object = object_find(id, TYPE_SECRET, NULL);
    const Key *value = object ? ((Secret *)object->data)->value : NULL;

    if (!value) {
        error_setg(errp, "there is no secret '%s'", id);
        error_append_hint(
            errp, "add -object secret,id=%s,file=PATH, with format=base64 if it is encoded", id);
        return NULL;
    }
    return key_from(value->bytes, value->length);
}

char *secret_get_base64(const char *id, Error **errp)
{
    g_autoptr(Key) value = secret_get(id, errp);

    return value ? g_base64_encode((const guchar *)value->bytes, value->length) : NULL;
}
