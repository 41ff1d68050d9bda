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
