/*
 * A device's end of a chardev.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/char/frontend.h"
#include "hw/core/runstate.h"
#include "sink.h"
#include "util/chardev.h"

#include <fcntl.h>
#include <glib-unix.h>
#include <termios.h>

#define INPUT_FULL 4096
/* With what peers had sent when they left. */
#define INPUT_MAX MiB
/* Nothing announces that a pty has been opened. */
#define PTY_POLL_MS 250
#define ACCEPT_RETRY_MS 100
#define ESCAPE_KEY 0x01 /* Ctrl-a */

struct CharFrontend {
    CharFrontendConf conf;
    Chardev *chr;
    Sink output, log;
    int in; /* -1 while there is no peer, and where there is no input */
    GByteArray *input;
    guint reader, connector;
    bool escaped;
    bool raw;
    struct termios cooked;
};

static bool connect_peer(CharFrontend *fe, Error **errp);
static void lose_peer(CharFrontend *fe);
static gboolean try_again(void *opaque);

static bool peers_come_and_go(const CharFrontend *fe)
{
    return fe->chr->backend == CHARDEV_SOCKET || fe->chr->backend == CHARDEV_PTY;
}

static void notify(const CharFrontend *fe)
{
    fe->conf.ready(fe->conf.opaque);
}

/* ---- Input ---- */

static void take_key(CharFrontend *fe, uint8_t key)
{
    static const char help[] = "\r\nCtrl-a x       quit\r\nCtrl-a Ctrl-a  send Ctrl-a\r\n";
    bool escaped = fe->escaped;

    fe->escaped = fe->conf.escapes && !escaped && key == ESCAPE_KEY;
    if (escaped && key == 'x') {
        runstate_request(RUN_REQUEST_QUIT);
    } else if (escaped && key != ESCAPE_KEY) {
        sink_write(&fe->output, help, strlen(help));
    } else if (!fe->escaped) {
        g_byte_array_append(fe->input, &key, 1);
    }
}

/* As read(), into fe->input, which has less than @limit bytes and gets no more. */
static ssize_t read_keys(CharFrontend *fe, size_t limit)
{
    uint8_t keys[INPUT_FULL];
    ssize_t count = read(fe->in, keys, MIN(sizeof(keys), limit - fe->input->len));

    for (ssize_t i = 0; i < count; i++) {
        take_key(fe, keys[i]);
    }
    return count;
}

static gboolean readable(int fd, GIOCondition condition, void *opaque)
{
    CharFrontend *fe = opaque;
    ssize_t count = read_keys(fe, INPUT_FULL);
    bool ended = !count || (count < 0 && errno != EAGAIN && errno != EINTR);

    if (ended || fe->input->len == INPUT_FULL) {
        g_clear_handle_id(&fe->reader, g_source_remove);
    }
    if (ended && peers_come_and_go(fe)) {
        lose_peer(fe);
    } else if (ended && !fe->raw) {
        close_fd(&fe->in);
    }
    notify(fe);
    return G_SOURCE_CONTINUE;
}

static void start_reading(CharFrontend *fe)
{
    if (!fe->reader && fe->in >= 0 && fe->input->len < INPUT_FULL) {
        fe->reader = g_unix_fd_add(fe->in, G_IO_IN, readable, fe);
    }
}

const uint8_t *char_frontend_input(const CharFrontend *fe, size_t *size)
{
    *size = fe->input->len;
    return fe->input->data;
}

void char_frontend_consume(CharFrontend *fe, size_t size)
{
    g_byte_array_remove_range(fe->input, 0, size);
    start_reading(fe);
}

/* ---- Output ---- */

static void output_changed(Sink *sink, int error)
{
    CharFrontend *fe = container_of(sink, CharFrontend, output);

    if (error && peers_come_and_go(fe)) {
        while (fe->input->len < INPUT_MAX && read_keys(fe, INPUT_MAX) > 0) {
            /* The peer's last words. */
        }
        lose_peer(fe);
    } else if (error) {
        warn_report("%s: cannot write: %s; the guest's output is dropped", fe->conf.user,
                    strerror(error));
        sink_close(sink, false);
    }
    notify(fe);
}

static void log_changed(Sink *sink, int error)
{
    CharFrontend *fe = container_of(sink, CharFrontend, log);

    if (error) {
        warn_report("%s: cannot write to '%s': %s; the log ends here", fe->conf.user,
                    fe->chr->logfile, strerror(error));
        sink_close(sink, false);
    }
    notify(fe);
}

size_t char_frontend_room(const CharFrontend *fe)
{
    return MIN(sink_room(&fe->output), sink_room(&fe->log));
}

void char_frontend_write(CharFrontend *fe, const void *data, size_t size)
{
    /* A peer that has come gets this, even if the main loop has yet to notice it. */
    if ((fe->chr->server || fe->chr->backend == CHARDEV_PTY) && !sink_is_open(&fe->output) &&
        connect_peer(fe, NULL)) {
        g_clear_handle_id(&fe->connector, g_source_remove);
        fe->connector = g_timeout_add(0, try_again, fe); /* which tells the device */
    }
    sink_write(&fe->output, data, size);
    sink_write(&fe->log, data, size);
}

/* ---- The peer ---- */

static void make_terminal_raw(CharFrontend *fe)
{
    struct termios raw;

    if (fe->in < 0 || tcgetattr(fe->in, &fe->cooked)) {
        return;
    }
    raw = fe->cooked;
    cfmakeraw(&raw);
    raw.c_oflag = fe->cooked.c_oflag; /* virtlane's own messages go there too */
    raw.c_lflag |= fe->conf.escapes ? 0 : ISIG;
    fe->raw = !tcsetattr(fe->in, TCSANOW, &raw);
}

static bool connect_peer(CharFrontend *fe, Error **errp)
{
    int out;

    if (!chardev_connect_now(fe->chr, &fe->in, &out, errp)) {
        return false;
    }
    if (peers_come_and_go(fe)) {
        fcntl(out, F_SETFL, O_NONBLOCK);
    } else {
        make_terminal_raw(fe);
    }
    sink_open(&fe->output, out);
    start_reading(fe);
    return true;
}

static void hang_up(CharFrontend *fe, bool linger)
{
    g_clear_handle_id(&fe->reader, g_source_remove);
    g_clear_handle_id(&fe->connector, g_source_remove);
    sink_close(&fe->output, linger);
    if (fe->raw) {
        tcsetattr(fe->in, TCSANOW, &fe->cooked);
        fe->raw = false;
    }
    close_fd(&fe->in);
}

static void await_peer(CharFrontend *fe);

/* The connector has fired. */
static bool find_peer(CharFrontend *fe)
{
    fe->connector = 0;
    if (!sink_is_open(&fe->output) && !connect_peer(fe, NULL)) {
        return false;
    }
    notify(fe);
    return true;
}

static gboolean try_again(void *opaque)
{
    if (!find_peer(opaque)) {
        await_peer(opaque);
    }
    return G_SOURCE_REMOVE;
}

static gboolean client_waits(int fd, GIOCondition condition, void *opaque)
{
    CharFrontend *fe = opaque;

    if (!find_peer(fe)) { /* out of descriptors */
        fe->connector = g_timeout_add(ACCEPT_RETRY_MS, try_again, fe);
    }
    return G_SOURCE_REMOVE;
}

static unsigned retry_ms(const Chardev *chr)
{
    return chr->backend == CHARDEV_PTY ? PTY_POLL_MS : chr->reconnect_ms;
}

static void await_peer(CharFrontend *fe)
{
    if (fe->chr->server) {
        fe->connector = g_unix_fd_add(fe->chr->listen_fd, G_IO_IN, client_waits, fe);
    } else if (retry_ms(fe->chr)) {
        fe->connector = g_timeout_add(retry_ms(fe->chr), try_again, fe);
    }
}

static void lose_peer(CharFrontend *fe)
{
    hang_up(fe, false);
    if (fe->chr->backend == CHARDEV_PTY) {
        chardev_pty_flush(fe->chr);
    }
    await_peer(fe);
}

bool char_frontend_is_connected(const CharFrontend *fe)
{
    return !peers_come_and_go(fe) || sink_is_open(&fe->output) || fe->input->len;
}

/* ---- Its life ---- */

void char_frontend_set_open(CharFrontend *fe, bool open)
{
    fe->chr->frontend_open = open;
}

static bool open_log(CharFrontend *fe, Error **errp)
{
    int fd;

    if (!fe->chr->logfile) {
        return true;
    }
    if (!chardev_duplicate(fe->chr->log_fd, &fd, errp)) {
        return false;
    }
    sink_open(&fe->log, fd);
    return true;
}

static bool connect_first(CharFrontend *fe, Error **errp)
{
    if (!fe->chr->server && !retry_ms(fe->chr)) {
        return connect_peer(fe, errp);
    }
    if (!connect_peer(fe, NULL)) {
        await_peer(fe);
    }
    return true;
}

CharFrontend *char_frontend_new(const CharFrontendConf *conf, Error **errp)
{
    Chardev *chr = chardev_claim_serial(conf->chardev, conf->user, errp);
    CharFrontend *fe;

    if (!chr) {
        return NULL;
    }
    fe = g_new(CharFrontend, 1);
    *fe = (CharFrontend){
        .conf = *conf,
        .chr = chr,
        .output.changed = output_changed,
        .output.lossy = conf->stall == CHAR_STALL_DROP ||
                        (conf->stall == CHAR_STALL_DROP_ON_PTY && chr->backend == CHARDEV_PTY),
        .log = { .changed = log_changed, .lossy = true },
        .in = -1,
        .input = g_byte_array_new(),
    };
    if (!open_log(fe, errp) || !connect_first(fe, errp)) {
        error_prepend(errp, "%s: ", conf->user);
        char_frontend_free(fe, false);
        return NULL;
    }
    return fe;
}

void char_frontend_free(CharFrontend *fe, bool linger)
{
    hang_up(fe, linger);
    sink_close(&fe->log, linger);
    chardev_release(fe->chr);
    g_byte_array_unref(fe->input);
    g_free(fe);
}
