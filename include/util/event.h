/*
 * The sink through which any layer emits QMP events without knowing the monitor.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/props.h"

typedef struct EventType {
    const char *name;
    const Prop *data; /* NULL: it has none */
    const char *help; /* when it is sent, as a sentence */
} EventType;

/* The file that emits an event declares it. @table ends with an empty entry. */
void event_register(const EventType *table);
#define EVENT_REGISTER(events) AT_STARTUP(events, event_register(events))

/* Every EventType, sorted by name. */
const GSList *event_types(void);

/* Called on the emitting thread, so it must neither block nor take the BQL. Borrows @data. */
typedef void EventSink(const char *name, json_t *data);

/* Context: start-up, before there are threads. */
void event_set_sink(EventSink *sink);

/* Takes the reference to @data, which may be NULL. Context: any thread. */
void event_emit(const char *name, json_t *data);
