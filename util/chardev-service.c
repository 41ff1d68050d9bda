/*
 * The thread that serves a protocol on a chardev.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/chardev-service.h"

#include "util/main-loop.h"
#include "util/socket.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#define INPUT_SIZE (64 * KiB)
/* With this much output queued, input waits; with that much from other threads, the peer goes. */
#define BACKLOG_PAUSE (256 * KiB)
#define BACKLOG_DROP (4 * MiB)
#define LAST_FLUSH_MS 1000
#define ACCEPT_RETRY_MS 100

struct ChardevService {
    const ChardevServiceOps *ops;
    void *opaque;
    Chardev *chr;
    pthread_t thread;
    int wake_fd;
    bool stopping;

    /* The thread's own. */
    int in, out;
    char input[INPUT_SIZE];
    size_t input_pos, input_end;
    GString *sending;
    size_t sent;

    pthread_mutex_t lock; /* guards the rest */
    GString *queued;
    size_t unsolicited; /* how much of .queued other threads added */
    bool connected;
};

static __thread ChardevService *current;

void chardev_service_send(ChardevService *s, const char *data, size_t size)
{
    MUTEX_GUARD(&s->lock);

    if (!s->connected) {
        return;
    }
    g_string_append_len(s->queued, data, (gssize)size);
    if (current != s) {
        s->unsolicited += size;
        s->connected = s->unsolicited < BACKLOG_DROP;
        eventfd_write(s->wake_fd, 1);
    }
}

static size_t unsent(const ChardevService *s)
{
    return s->sending->len - s->sent;
}

/* Take over the queue once all before it is sent. False if the peer has to go. */
static bool collect_output(ChardevService *s, size_t *backlog)
{
    MUTEX_GUARD(&s->lock);

    if (!unsent(s)) {
        GString *spare = g_string_truncate(s->sending, 0);

        s->sending = s->queued;
        s->queued = spare;
        s->sent = s->unsolicited = 0;
    }
    *backlog = unsent(s) + s->queued->len;
    return s->connected;
}

/* If the peer no longer listens, the output is dropped: its last commands still have to run. */
static void write_output(ChardevService *s)
{
    /* Others share stdout, so it stays blocking, and takes only what fits after POLLOUT. */
    size_t size = s->chr->backend == CHARDEV_SOCKET ? unsent(s) : MIN(unsent(s), PIPE_BUF);
    ssize_t done = write(s->out, s->sending->str + s->sent, size);

    if (done >= 0) {
        s->sent += done;
    } else if (errno != EAGAIN) {
        s->sent = s->sending->len;
    }
}

static void read_input(ChardevService *s)
{
    int fd = -1;
    ssize_t done = s->chr->backend == CHARDEV_SOCKET && s->ops->descriptor
                       ? socket_read(s->in, s->input, sizeof(s->input), &fd)
                       : read(s->in, s->input, sizeof(s->input));

    if (fd >= 0) {
        s->ops->descriptor(s->opaque, fd);
    }
    s->input_pos = 0;
    s->input_end = MAX(done, 0);
    if (done == 0 || (done < 0 && errno != EAGAIN)) {
        close_fd(&s->in);
    }
}

/* Sleep until there is something to do, and do it. */
static void wait_for_peer(ChardevService *s, bool want_input)
{
    struct pollfd fds[] = {
        { s->wake_fd, POLLIN },
        { want_input ? s->in : -1, POLLIN },
        { unsent(s) ? s->out : -1, POLLOUT },
    };
    eventfd_t count;

    poll(fds, G_N_ELEMENTS(fds), -1);
    if (fds[0].revents) {
        eventfd_read(s->wake_fd, &count);
    }
    if (fds[1].revents) {
        read_input(s);
    }
    if (fds[2].revents) {
        write_output(s);
    }
}

static void last_flush(ChardevService *s)
{
    uint64_t deadline = clock_ns() + LAST_FLUSH_MS * NS_PER_MS;
    struct pollfd out = { s->out, POLLOUT };
    size_t backlog;

    while (collect_output(s, &backlog) && backlog && clock_ns() < deadline &&
           poll(&out, 1, LAST_FLUSH_MS) > 0) {
        write_output(s);
    }
}

static void set_connected(ChardevService *s, bool connected)
{
    pthread_mutex_lock(&s->lock);
    s->connected = connected;
    g_string_truncate(s->queued, 0);
    pthread_mutex_unlock(&s->lock);
    g_string_truncate(s->sending, 0);
    s->sent = 0;
}

static void converse(ChardevService *s)
{
    static RateLimit log_limit;
    bool is_socket = s->chr->backend == CHARDEV_SOCKET;
    size_t backlog;

    while (!load_acquire(&s->stopping)) {
        bool has_input = s->input_pos < s->input_end;

        if (!collect_output(s, &backlog)) {
            if (rate_limit_allow(&log_limit)) {
                warn_report("%s: dropping the peer on '%s', which does not read", s->ops->name,
                            s->chr->id);
            }
            return;
        }
        if (has_input && backlog < BACKLOG_PAUSE) {
            s->input_pos +=
                s->ops->input(s->opaque, s->input + s->input_pos, s->input_end - s->input_pos);
            continue;
        }
        if (is_socket && backlog) {
            write_output(s);
            if (!unsent(s)) {
                continue;
            }
        } else if (is_socket && s->in < 0) {
            return;
        }
        wait_for_peer(s, !has_input);
    }
    last_flush(s);
}

static void serve_peer(ChardevService *s)
{
    if (s->chr->backend == CHARDEV_SOCKET) {
        fcntl(s->out, F_SETFL, O_NONBLOCK);
    }
    s->input_pos = s->input_end = 0;
    set_connected(s, true);
    s->ops->connection(s, s->opaque, true);
    converse(s);
    s->ops->connection(s, s->opaque, false);
    set_connected(s, false);
    close_fd(&s->in);
    close_fd(&s->out);
}

/* Wait for the chance of another peer. False when there will be none. */
static bool wait_for_next_peer(ChardevService *s)
{
    struct pollfd fds[] = { { s->wake_fd, POLLIN }, { s->chr->listen_fd, POLLIN } };
    eventfd_t count;

    if (!s->chr->server && !s->chr->reconnect_ms) {
        return false;
    }
    eventfd_read(s->wake_fd, &count);
    if (!load_acquire(&s->stopping)) {
        poll(fds, G_N_ELEMENTS(fds), s->chr->server ? -1 : (int)MIN(s->chr->reconnect_ms, INT_MAX));
    }
    return !load_acquire(&s->stopping);
}

static void *service_thread(void *opaque)
{
    ChardevService *s = opaque;

    current = s;
    if (s->out >= 0) {
        serve_peer(s);
    }
    while (wait_for_next_peer(s)) {
        if (chardev_connect(s->chr, &s->in, &s->out, NULL)) {
            serve_peer(s);
        } else if (s->chr->server) {
            g_usleep(ACCEPT_RETRY_MS * G_TIME_SPAN_MILLISECOND); /* out of descriptors */
        }
    }
    return NULL;
}

static void service_free(ChardevService *s)
{
    chardev_release(s->chr);
    close_fd(&s->in);
    close_fd(&s->out);
    close_fd(&s->wake_fd);
    g_string_free(s->sending, true);
    g_string_free(s->queued, true);
    pthread_mutex_destroy(&s->lock);
    g_free(s);
}

static bool service_open(ChardevService *s, Error **errp)
{
    s->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (s->wake_fd < 0) {
        return error_setg_errno(errp, errno, "cannot make an eventfd");
    }
    if (!s->chr->server) {
        bool optional = s->chr->reconnect_ms;

        if (!chardev_connect(s->chr, &s->in, &s->out, optional ? NULL : errp) && !optional) {
            return false;
        }
    }
    return thread_start(&s->thread, s->ops->name, service_thread, s, errp);
}

ChardevService *chardev_service_start(const char *chardev, const ChardevServiceOps *ops,
                                      void *opaque, Error **errp)
{
    Chardev *chr = chardev_claim(chardev, ops->name, errp);
    ChardevService *s;

    if (!chr) {
        return NULL;
    }
    s = g_new0(ChardevService, 1);
    s->ops = ops;
    s->opaque = opaque;
    s->chr = chr;
    s->in = s->out = -1;
    s->sending = g_string_new(NULL);
    s->queued = g_string_new(NULL);
    pthread_mutex_init(&s->lock, NULL);
    if (!service_open(s, errp)) {
        service_free(s);
        return NULL;
    }
    return s;
}

void chardev_service_stop(ChardevService *s)
{
    store_release(&s->stopping, true);
    eventfd_write(s->wake_fd, 1);
    bql_unlock();
    pthread_join(s->thread, NULL);
    bql_lock();
    service_free(s);
}
