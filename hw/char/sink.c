/*
 * Buffered output that never waits for its reader.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "sink.h"
#include "util/main-loop.h"

#include <fcntl.h>
#include <glib-unix.h>
#include <poll.h>

#define SINK_FULL (64 * KiB)
#define SINK_MAX (SINK_FULL + KiB) /* a UART's driver fills the whole FIFO before it asks again */
/* Standard output is shared, so it stays blocking. This much fits whenever poll() says yes. */
#define BLOCKING_CHUNK 128
#define BATCH_MS 2
#define STALL_MS 500
#define LINGER_MS 1000

/* Write while the reader takes something within @timeout_ms. Returns 0 or an errno. */
static int flush(Sink *sink, int timeout_ms)
{
    GByteArray *buffer = sink->buffer;
    struct pollfd writable = { .fd = sink->fd, .events = POLLOUT };
    size_t chunk = sink->nonblocking ? SINK_MAX : BLOCKING_CHUNK, done = 0;
    int error = 0;

    while (!error && done < buffer->len && poll(&writable, 1, timeout_ms) > 0) {
        ssize_t n;

        /* A pty that nobody has open takes writes all the same. */
        if (writable.revents & POLLHUP) {
            error = EPIPE;
        } else if ((n = write(sink->fd, buffer->data + done, MIN(buffer->len - done, chunk))) > 0) {
            done += n;
        } else if (n == 0 || errno == EAGAIN) {
            break;
        } else if (errno != EINTR) {
            error = errno;
        }
    }
    g_byte_array_remove_range(buffer, 0, done);
    return error;
}

static gboolean reader_stalled(void *opaque)
{
    Sink *sink = opaque;

    sink->stall_timer = 0;
    sink->stalled = true;
    sink->changed(sink, 0);
    return G_SOURCE_REMOVE;
}

static gboolean writable(int fd, GIOCondition condition, void *opaque);

static gboolean write_out(void *opaque)
{
    Sink *sink = opaque;
    unsigned before = sink->buffer->len;
    int error = flush(sink, 0);

    sink->writer = 0;
    if (sink->buffer->len < before) {
        g_clear_handle_id(&sink->stall_timer, g_source_remove);
        sink->stalled = false;
    }
    if (!error && sink->buffer->len) {
        sink->writer = g_unix_fd_add(sink->fd, G_IO_OUT, writable, sink);
        if (sink->lossy && !sink->stalled && !sink->stall_timer) {
            sink->stall_timer = g_timeout_add(STALL_MS, reader_stalled, sink);
        }
    }
    sink->changed(sink, error);
    return G_SOURCE_REMOVE;
}

static gboolean writable(int fd, GIOCondition condition, void *opaque)
{
    return write_out(opaque);
}

size_t sink_room(const Sink *sink)
{
    if (!sink_is_open(sink) || sink->stalled) {
        return SINK_FULL;
    }
    return SINK_FULL - MIN(sink->buffer->len, SINK_FULL);
}

void sink_write(Sink *sink, const void *data, size_t size)
{
    if (!sink_is_open(sink)) {
        return;
    }
    g_byte_array_append(sink->buffer, data, MIN(size, SINK_MAX - sink->buffer->len));
    if (!sink->writer) {
        sink->writer = g_timeout_add(size < BLOCKING_CHUNK ? BATCH_MS : 0, write_out, sink);
    }
}

void sink_open(Sink *sink, int fd)
{
    sink->fd = fd;
    sink->buffer = g_byte_array_new();
    sink->nonblocking = fcntl(fd, F_GETFL) & O_NONBLOCK;
    sink->stalled = false;
}

void sink_close(Sink *sink, bool linger)
{
    if (!sink_is_open(sink)) {
        return;
    }
    g_clear_handle_id(&sink->writer, g_source_remove);
    g_clear_handle_id(&sink->stall_timer, g_source_remove);
    if (linger && sink->buffer->len && !sink->stalled) {
        WITHOUT_BQL();

        flush(sink, LINGER_MS);
    } else {
        flush(sink, 0);
    }
    close_fd(&sink->fd);
    g_clear_pointer(&sink->buffer, g_byte_array_unref);
}
