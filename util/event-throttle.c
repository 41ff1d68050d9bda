/*
 * Keeps a guest from flooding the monitors with events.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/event-throttle.h"

static gboolean emit_pending(void *opaque)
{
    EventThrottle *throttle = opaque;

    if (!rate_limit_allow(&throttle->limit)) {
        return G_SOURCE_CONTINUE;
    }
    throttle->timer = 0;
    event_emit(throttle->name, g_steal_pointer(&throttle->pending));
    return G_SOURCE_REMOVE;
}

void event_throttle_emit(EventThrottle *throttle, const char *name, json_t *data)
{
    json_decref(throttle->pending);
    throttle->name = name;
    throttle->pending = data;
    if (!throttle->timer && emit_pending(throttle) == G_SOURCE_CONTINUE) {
        throttle->timer = g_timeout_add(MS_PER_S, emit_pending, throttle);
    }
}

void event_throttle_cancel(EventThrottle *throttle)
{
    g_clear_handle_id(&throttle->timer, g_source_remove);
    g_clear_pointer(&throttle->pending, json_decref);
}
