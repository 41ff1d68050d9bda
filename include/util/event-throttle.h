/*
 * For an event that reports a state which a guest can change at will.
 *
 * After a burst, one event a second gets through. The last state is never lost. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/event.h"

/* Starts zeroed. */
typedef struct EventThrottle {
    RateLimit limit;
    const char *name;
    json_t *pending;
    guint timer;
} EventThrottle;

/* As event_emit(), but @data is not NULL, and @name is a static string. */
void event_throttle_emit(EventThrottle *throttle, const char *name, json_t *data);
/* Forget the event that waits, if one does. */
void event_throttle_cancel(EventThrottle *throttle);
