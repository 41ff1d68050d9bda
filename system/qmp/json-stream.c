/*
 * Finds where JSON values end, and leaves the parsing to jansson.
 *
 * As QMP asks, strings may have single quotes, and a control character or the byte 0xff abandons
 * the current value.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/qmp/json-stream.h"

#define RESYNC_BYTE '\xff'

void json_stream_reset(JsonStream *stream)
{
    if (stream->text) {
        g_string_free(stream->text, true);
    }
    *stream = (JsonStream){};
}

static void put(JsonStream *stream, char c)
{
    if (!stream->text) {
        stream->text = g_string_new(NULL);
    }
    if (!stream->refused) {
        g_string_append_c(stream->text, c);
    }
}

static void string_byte(JsonStream *stream, char c)
{
    if (stream->escaped) {
        stream->escaped = false;
        if (c != '\'') {
            put(stream, '\\');
        }
        put(stream, c);
    } else if (c == '\\') {
        stream->escaped = true;
    } else if (c == stream->quote) {
        stream->quote = 0;
        put(stream, '"');
    } else {
        if (c == '"') {
            put(stream, '\\');
        }
        put(stream, c);
    }
}

/* True if @c ends the value. What is no object or array goes on to the end of its line. */
static bool take_byte(JsonStream *stream, char c)
{
    if (!stream->text && g_ascii_isspace(c)) {
        return false;
    }
    if (c == RESYNC_BYTE || ((uint8_t)c < ' ' && (stream->quote || !g_ascii_isspace(c)))) {
        put(stream, c);
        return true;
    }
    if (stream->quote) {
        string_byte(stream, c);
        return false;
    }
    if (c == '"' || c == '\'') {
        stream->quote = c;
        put(stream, '"');
        return false;
    }
    put(stream, c);
    if (c == '{' || c == '[') {
        stream->depth++;
    } else if (c == '}' || c == ']') {
        return !stream->depth || !--stream->depth;
    }
    return c == '\n' && !stream->depth;
}

static void finish(JsonStream *stream, json_t **value, Error **errp)
{
    json_error_t error;

    if (!stream->refused) {
        *value = json_loadb(stream->text->str, stream->text->len,
                            JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &error);
        if (!*value) {
            error_set(errp, 0, "JSON parse error, %s", error.text);
        }
    }
    json_stream_reset(stream);
}

size_t json_stream_feed(JsonStream *stream, const char *data, size_t size, json_t **value,
                        Error **errp)
{
    for (size_t i = 0; i < size; i++) {
        if (take_byte(stream, data[i])) {
            finish(stream, value, errp);
            return i + 1;
        }
        if (stream->text && stream->text->len > JSON_STREAM_MAX_SIZE) {
            error_set(errp, 0, "a command may have %" PRIu64 " bytes at most",
                      JSON_STREAM_MAX_SIZE);
            g_string_truncate(stream->text, 0);
            stream->refused = true;
            return i + 1;
        }
    }
    return size;
}
