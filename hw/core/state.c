/*
 * The fields of saved state.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/state.h"

void state_fail(StateIO *s, const char *fmt, ...)
{
    g_autofree char *message = NULL;
    va_list args;

    if (!state_ok(s)) {
        return;
    }
    va_start(args, fmt);
    message = g_strdup_vprintf(fmt, args);
    va_end(args);
    error_set(&s->error, 0, "%s", message);
}

void state_bytes(StateIO *s, void *buf, size_t size)
{
    if (!size) {
        return;
    }
    if (!s->loading) {
        g_byte_array_append(s->data, buf, size);
        return;
    }
    if (size > s->data->len - s->pos) {
        state_fail(s, "the saved state ends too early");
    }
    if (!state_ok(s)) {
        memset(buf, 0, size);
        return;
    }
    memcpy(buf, s->data->data + s->pos, size);
    s->pos += size;
}

void state_bool(StateIO *s, bool *value)
{
    uint8_t byte = !s->loading && *value;

    STATE_FIELD(s, byte);
    if (byte > 1) {
        state_fail(s, "the saved state has %u where 0 or 1 belongs", byte);
    }
    if (s->loading) {
        *value = byte == 1;
    }
}

bool state_since(StateIO *s, uint32_t version, bool needed)
{
    if (s->loading || needed) {
        s->newest = MAX(s->newest, version);
    }
    return s->version >= version;
}

uint32_t state_save(StateFunc *fn, void *opaque, GByteArray *data, Error **errp)
{
    StateIO s = { .newest = 1, .data = data };

    while (s.version < s.newest && state_ok(&s)) {
        s.version = s.newest;
        g_byte_array_set_size(data, 0);
        fn(opaque, &s);
    }
    error_propagate(errp, s.error);
    return s.error ? 0 : s.version;
}

void state_load(StateFunc *fn, void *opaque, uint32_t version, StateIO *s)
{
    s->version = version;
    s->newest = 1;
    if (!version) {
        state_fail(s, "there is no version 0");
        return;
    }
    fn(opaque, s);
    /* Whatever else went wrong may follow from fields that this release does not know. */
    if (version > s->newest) {
        g_autoptr(Error) other = g_steal_pointer(&s->error);

        state_fail(s, "its state has version %u, and this release reads versions up to %u%s%s",
                   version, s->newest, other ? "; " : "", other ? other->message : "");
        error_append_hint(&s->error, "upgrade virtlane on the destination");
    } else if (s->pos != s->data->len) {
        state_fail(s, "%zu bytes are left over", s->data->len - s->pos);
    }
}
