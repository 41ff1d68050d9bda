/*
 * Output on its way to a descriptor, which the main loop writes as fast as its reader takes it.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

typedef struct Sink Sink;
struct Sink {
    /* The main loop calls it when there is more room, or with the errno of a failed write. */
    void (*changed)(Sink *sink, int error);
    bool lossy; /* once the reader has stalled, there is always room, and the excess is dropped */

    int fd;
    GByteArray *buffer; /* NULL while it is closed */
    bool nonblocking, stalled;
    guint writer, stall_timer;
};

/* Takes @fd. A sink starts zeroed, and closed: it then drops all that it gets. */
void sink_open(Sink *sink, int fd);
/* Write what the reader takes, and drop the rest. With @linger, wait for it without the BQL. */
void sink_close(Sink *sink, bool linger);

static inline bool sink_is_open(const Sink *sink)
{
    return sink->buffer;
}

size_t sink_room(const Sink *sink);
/* Takes a little more than there is room for. */
void sink_write(Sink *sink, const void *data, size_t size);
