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

typedef struct StateIO {
    bool loading;
    uint32_t version; /* of this section, from 1 */
    uint32_t newest;  /* the highest that state_since() has known (loading) or needed (saving) */
    GByteArray *data; /* the section: appended to, or read from .pos */
    size_t pos;
    Error *error;
} StateIO;

void state_bytes(StateIO *s, void *buf, size_t size);
void state_bool(StateIO *s, bool *value);
/* An integer, or an array of integers, of a fixed-width type. */
#define STATE_FIELD(s, field) state_bytes(s, &(field), sizeof(field))

/*
 * Whether the section has the fields that came with its @version. A save uses the oldest version
 * for which nothing newer is @needed, so only guests that use the fields cannot go back to an older
 * release. Without them, a load has to leave things as a reset does.
 */
bool state_since(StateIO *s, uint32_t version, bool needed);

typedef void StateFunc(void *opaque, StateIO *s);

/* Run @fn, if need be twice, so that it fills @data. Returns the version, or 0 with an error. */
uint32_t state_save(StateFunc *fn, void *opaque, GByteArray *data, Error **errp);
/* Run @fn on the rest of @s, which has @version. It has to know that version, and to take all. */
void state_load(StateFunc *fn, void *opaque, uint32_t version, StateIO *s);

void state_fail(StateIO *s, const char *fmt, ...) G_GNUC_PRINTF(2, 3);

static inline bool state_ok(const StateIO *s)
{
    return !s->error;
}
