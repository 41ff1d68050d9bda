/*
 * Saved state: one function both saves and loads an object, so that the two cannot drift apart.
 *
 * Fields are little-endian, in the order of the calls, inside a section whose length is known. The
 * first failure sticks, and loads give zeroes from then on: check state_ok() before acting on what
 * was loaded. A stream is untrusted, so check every index and length. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

/* The format that this release writes. A field that is added later depends on .version. */
#define STATE_VERSION 1

typedef struct StateIO {
    bool loading;
    uint32_t version;
    GByteArray *data; /* the section: appended to, or read from .pos */
    size_t pos;
    Error *error;
} StateIO;

void state_bytes(StateIO *s, void *buf, size_t size);
void state_bool(StateIO *s, bool *value);
/* An integer, or an array of integers, of a fixed-width type. */
#define STATE_FIELD(s, field) state_bytes(s, &(field), sizeof(field))

void state_fail(StateIO *s, const char *fmt, ...) G_GNUC_PRINTF(2, 3);

static inline bool state_ok(const StateIO *s)
{
    return !s->error;
}
