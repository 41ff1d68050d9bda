/*
 * Cuts a byte stream into JSON values, however it arrives. Context: any one thread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

#define JSON_STREAM_MAX_SIZE MiB

/* Starts zeroed. */
typedef struct JsonStream {
    GString *text;
    size_t depth;
    char quote; /* that opened the current string, or 0 */
    bool escaped;
    bool refused; /* the current value has had its error, and is skipped */
} JsonStream;

/*
 * Take bytes up to the end of the next value, and return how many. That sets *@value or *@errp; if
 * the bytes ran out first, neither.
 */
size_t json_stream_feed(JsonStream *stream, const char *data, size_t size, json_t **value,
                        Error **errp);
/* Forget a partial value, and free its memory. */
void json_stream_reset(JsonStream *stream);
