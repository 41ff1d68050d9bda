/*
 * The event sink.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/event.h"
#include "util/trace.h"

static EventSink *event_sink;
static GSList *types;

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const EventType *)a)->name, ((const EventType *)b)->name);
}

void event_register(const EventType *table)
{
    for (const EventType *type = table; type->name; type++) {
        assert(!g_slist_find_custom(types, type, compare_names));
        types = g_slist_insert_sorted(types, (void *)type, compare_names);
    }
}

const GSList *event_types(void)
{
    return types;
}

void event_set_sink(EventSink *sink)
{
    event_sink = sink;
}

void event_emit(const char *name, json_t *data)
{
    TRACE(event, name);
    if (event_sink) {
        event_sink(name, data);
    }
    json_decref(data);
}
