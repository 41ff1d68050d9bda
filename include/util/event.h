/*
 * The sink through which any layer emits QMP events without knowing the monitor.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

/* Called on the emitting thread, so it must neither block nor take the BQL. Borrows @data. */
typedef void EventSink(const char *name, json_t *data);

/* Context: start-up, before there are threads. */
void event_set_sink(EventSink *sink);

/* Takes the reference to @data, which may be NULL. Context: any thread. */
void event_emit(const char *name, json_t *data);
