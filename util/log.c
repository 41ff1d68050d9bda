/*
 * Writes messages to standard error, a file or syslog, without waiting for their reader.
 *
 * O_NONBLOCK would also change standard error for the other processes that have it, so this asks
 * poll() first. The C library's syslog() would wait for a daemon that has stopped, and could not
 * make a new socket inside the sandbox.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/log.h"

#include "util/file.h"
#include "util/main-loop.h"

#include <limits.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <syslog.h>

#define SYSLOG_SOCKET "/dev/log"
/* Syslog daemons cut longer messages, and a socket refuses much longer ones. */
#define SYSLOG_MAX_BYTES (8 * KiB)

typedef struct Message {
    LogLevel level;
    const char *text;   /* escaped */
    char *const *hints; /* the same; ends with NULL */
} Message;

typedef struct Sink Sink;
struct Sink {
    bool (*put)(Sink *sink, const Message *message);
    const char *trouble; /* why it drops messages */
    int fd, timeout_ms;
    uint64_t dropped;
    bool inside_line; /* the end of the last message is missing */
};

static const struct {
    const char *label;
    int priority;
} levels[] = {
    [LOG_LEVEL_ERROR] = { "", LOG_ERR },
    [LOG_LEVEL_WARNING] = { "warning: ", LOG_WARNING },
    [LOG_LEVEL_NOTE] = { "note: ", LOG_NOTICE },
};

static bool put_stream(Sink *sink, const Message *message);
static bool put_syslog(Sink *sink, const Message *message);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Sink stderr_sink = { put_stream, "standard error was full", STDERR_FILENO, -1 };
static Sink file_sink = { put_stream, "the log could not be written", -1 };
static Sink syslog_sink = { put_syslog, "syslog was full or absent", -1 };
static Sink *main_sink = &stderr_sink;
static bool copies_to_stderr;
static struct sockaddr_un syslog_address = { AF_UNIX };
static bool with_timestamp;
static char *guest;

/* ---- The form ---- */

/* Some readers also end a line at Unicode's separators. */
static bool needs_escape(gunichar c)
{
    GUnicodeType type = g_unichar_type(c);

    return c != '\t' && (type == G_UNICODE_CONTROL || type == G_UNICODE_LINE_SEPARATOR ||
                         type == G_UNICODE_PARAGRAPH_SEPARATOR);
}

char *log_escape(const char *text)
{
    GString *safe = g_string_new(NULL);

    while (*text) {
        gunichar c = g_utf8_get_char_validated(text, -1);
        bool valid = g_unichar_validate(c); /* a file's name need not be UTF-8 */

        for (const char *end = valid ? g_utf8_next_char(text) : text + 1; text < end; text++) {
            g_string_append_printf(safe, valid && needs_escape(c) ? "\\x%02x" : "%c",
                                   (uint8_t)*text);
        }
    }
    return g_string_free(safe, false);
}

static void append_prefix(GString *line)
{
    if (with_timestamp) {
        g_autoptr(GDateTime) now = g_date_time_new_now_utc();

        g_string_append_printf(line, "%04d-%02d-%02dT%02d:%02d:%02d.%06dZ ",
                               g_date_time_get_year(now), g_date_time_get_month(now),
                               g_date_time_get_day_of_month(now), g_date_time_get_hour(now),
                               g_date_time_get_minute(now), g_date_time_get_second(now),
                               g_date_time_get_microsecond(now));
    }
    if (guest) {
        g_string_append_printf(line, "%s ", guest);
    }
}

/* ---- The sinks ---- */

/* A pipe that has any room takes PIPE_BUF bytes at once. */
static bool write_all(Sink *sink, const char *text)
{
    struct pollfd out = { sink->fd, POLLOUT };

    for (size_t left = strlen(text); left;) {
        ssize_t done = TEMP_FAILURE_RETRY(poll(&out, 1, sink->timeout_ms));

        if (done) {
            done = TEMP_FAILURE_RETRY(write(sink->fd, text, MIN(left, PIPE_BUF)));
        }
        if (done <= 0) {
            return false;
        }
        text += done;
        left -= done;
        sink->inside_line = text[-1] != '\n';
    }
    return true;
}

static bool put_stream(Sink *sink, const Message *message)
{
    g_autoptr(GString) lines = g_string_new(sink->inside_line ? "\n" : "");

    append_prefix(lines);
    g_string_append_printf(lines, "virtlane: %s%s\n", levels[message->level].label, message->text);
    for (char *const *hint = message->hints; *hint; hint++) {
        g_string_append_printf(lines, "hint: %s\n", *hint);
    }
    return write_all(sink, lines->str);
}

/* By address each time, which reaches a syslog daemon that has restarted. */
static bool send_line(const Sink *sink, LogLevel level, const char *label, const char *text)
{
    g_autoptr(GString) line = g_string_new(NULL);

    g_string_printf(line, "<%d>virtlane[%d]: ", LOG_DAEMON | levels[level].priority, getpid());
    append_prefix(line);
    g_string_append_printf(line, "%s%s", label, text);
    return sendto(sink->fd, line->str, MIN(line->len, SYSLOG_MAX_BYTES),
                  MSG_DONTWAIT | MSG_NOSIGNAL, (struct sockaddr *)&syslog_address,
                  sizeof(syslog_address)) >= 0;
}

static bool put_syslog(Sink *sink, const Message *message)
{
    bool sent = send_line(sink, message->level, levels[message->level].label, message->text);

    for (char *const *hint = message->hints; sent && *hint; hint++) {
        sent = send_line(sink, message->level, "hint: ", *hint);
    }
    return sent;
}

static bool put_dropped(Sink *sink)
{
    g_autofree char *text =
        g_strdup_printf("%s; messages dropped: %" PRIu64, sink->trouble, sink->dropped);

    return sink->put(sink, &(Message){ LOG_LEVEL_WARNING, text, (char *[]){ NULL } });
}

static void deliver(Sink *sink, const Message *message)
{
    if (sink->dropped && put_dropped(sink)) {
        sink->dropped = 0;
    }
    if (sink->dropped || !sink->put(sink, message)) {
        sink->dropped++;
    }
}

static char **split_hints(const char *hints)
{
    g_auto(GStrv) lines = g_strsplit(hints ?: "", "\n", -1);
    GPtrArray *safe = g_ptr_array_new();

    for (char **line = lines; *line; line++) {
        if (**line) {
            g_ptr_array_add(safe, log_escape(*line));
        }
    }
    g_ptr_array_add(safe, NULL);
    return (char **)g_ptr_array_free(safe, false);
}

void log_write(LogLevel level, const char *text, const char *hints)
{
    g_autofree char *safe_text = log_escape(text);
    g_auto(GStrv) safe_hints = split_hints(hints);
    const Message message = { level, safe_text, safe_hints };
    MUTEX_GUARD(&lock);

    deliver(main_sink, &message);
    if (copies_to_stderr) {
        deliver(&stderr_sink, &message);
    }
}

/* ---- Setting up ---- */

void log_set_prefix(bool timestamp, const char *guest_name)
{
    MUTEX_GUARD(&lock);

    with_timestamp = timestamp;
    g_free(guest);
    guest = guest_name ? log_escape(guest_name) : NULL;
}

/* O_APPEND also follows a file that is truncated, so that rotating it leaves no hole. */
bool log_open_file(const char *path, Error **errp)
{
    g_autoptr(GString) name = g_string_new(path);
    g_autofree char *pid = g_strdup_printf("%d", getpid());
    Error *err = NULL;
    struct stat st;
    int fd;

    g_string_replace(name, "%d", pid, 1);
    fd = file_open(name->str, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK, &err);
    if (fd < 0) {
        if (err->code == ENXIO) {
            error_append_hint(&err, "name a file, or a pipe whose reader has started");
        }
        error_propagate(errp, err);
        return false;
    }
    MUTEX_GUARD(&lock);

    file_sink.fd = fd;
    main_sink = &file_sink;
    copies_to_stderr = fstat(STDERR_FILENO, &st) < 0 || !file_is_same(fd, &st);
    return true;
}

int log_file_fd(void)
{
    return file_sink.fd;
}

bool log_open_syslog(Error **errp)
{
    const char *path = g_getenv("VIRTLANE_SYSLOG_SOCKET") ?: SYSLOG_SOCKET;
    size_t room = sizeof(syslog_address.sun_path);

    if (g_strlcpy(syslog_address.sun_path, path, room) >= room) {
        return error_setg(errp, "VIRTLANE_SYSLOG_SOCKET can have %zu bytes at most", room - 1);
    }
    syslog_sink.fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (syslog_sink.fd < 0) {
        error_set(errp, errno, "cannot make a socket for syslog");
        error_append_hint(errp, "-D FILE sends the messages to a file");
        return false;
    }
    return true;
}

void log_end_start(void)
{
    MUTEX_GUARD(&lock);

    stderr_sink.timeout_ms = 0;
    copies_to_stderr = false;
    if (syslog_sink.fd >= 0) {
        main_sink = &syslog_sink;
    }
}
