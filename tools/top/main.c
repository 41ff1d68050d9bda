/*
 * "virtlane top": options, sampling, and the terminal.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/qmp-client.h"
#include "tools/tool-options.h"
#include "tools/tools.h"
#include "tools/top/top.h"

#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>

#define PLAIN_COLUMNS 100
#define MIN_INTERVAL_S 0.01
#define MAX_INTERVAL_S 3600
#define JSON_DIGITS 6

/* The alternate screen, with no cursor and no wrapping; and back. */
#define SCREEN_ENTER "\033[?1049h\033[?25l\033[?7l"
#define SCREEN_LEAVE "\033[?7h\033[?25h\033[?1049l"

typedef struct Top {
    const char *path;
    double interval;
    gboolean once, json, prometheus;

    json_t *sample, *rates; /* the latest; either may be NULL */
    Error *problem;
    TopView view;
} Top;

static volatile sig_atomic_t quitting;

static bool parse_options(Top *top, int argc, char **argv, Error **errp)
{
    const GOptionEntry entries[] = {
        { "interval", 0, 0, G_OPTION_ARG_DOUBLE, &top->interval, "Seconds between samples [1]",
          "S" },
        { "once", 0, 0, G_OPTION_ARG_NONE, &top->once, "Print one interval, with every queue" },
        { "json", 0, 0, G_OPTION_ARG_NONE, &top->json, "Print one interval as JSON" },
        { "prometheus", 0, 0, G_OPTION_ARG_NONE, &top->prometheus,
          "Print the counters for Prometheus" },
        { 0 },
    };
    const ToolUsage usage = { "top", "QMP-SOCKET",
                              "Watch the disks, queues and iothreads of a machine or a server.",
                              entries };

    if (!tool_parse_options(&usage, &argc, &argv, errp)) {
        return false;
    }
    if (argc != 2) {
        error_setg(errp, "top: give one QMP socket");
        error_append_hint(
            errp,
            "the server has one with -qmp unix:PATH,server=on,wait=off, or serve's --qmp PATH");
        return false;
    }
    top->path = argv[1];
    if (!(top->interval >= MIN_INTERVAL_S && top->interval <= MAX_INTERVAL_S)) {
        return error_setg(errp, "top: --interval must be %g to %d seconds", MIN_INTERVAL_S,
                          MAX_INTERVAL_S);
    }
    return !top->json || !top->prometheus ||
           error_setg(errp, "top: give --json or --prometheus, not both");
}

/* A connection for each sample: a monitor has one client at a time, and the server may restart. */
static bool take_sample(Top *top)
{
    g_clear_pointer(&top->problem, error_free);
    g_autoptr(QmpClient) client = qmp_client_connect(top->path, &top->problem);
    g_autoptr(json_t) before = top->sample;

    top->sample = client ? qmp_client_call(client, "query-queues", NULL, &top->problem) : NULL;
    json_decref(top->rates);
    top->rates = top->sample ? top_rates(before, top->sample) : NULL;
    return top->sample;
}

/* Nothing is printed unless all has come, so that a collector never takes a part for the whole. */
static bool print_prometheus(const char *path, Error **errp)
{
    g_autoptr(QmpClient) client = qmp_client_connect(path, errp);
    g_autoptr(json_t) sample = client ? qmp_client_call(client, "query-queues", NULL, errp) : NULL;
    g_autoptr(json_t) stats =
        sample ? qmp_client_call(client, "query-blockstats", NULL, errp) : NULL;
    g_autoptr(json_t) name = stats ? qmp_client_call(client, "query-name", NULL, errp) : NULL;

    g_clear_pointer(&client, qmp_client_free); /* a slow reader must not hold the monitor */
    if (name) {
        top_print_prometheus(sample, stats, top_text(name, "name"));
    }
    return name;
}

static bool print_once(Top *top)
{
    while (take_sample(top) && !top->rates) {
        g_usleep((unsigned long)(top->interval * G_USEC_PER_SEC));
    }
    if (!top->sample) {
        return false;
    }
    if (top->json) {
        json_dumpf(top->rates, stdout, JSON_REAL_PRECISION(JSON_DIGITS));
        putchar('\n');
    } else {
        top->view.columns = PLAIN_COLUMNS;
        g_autoptr(GPtrArray) lines = top_draw(&top->view, top->rates);

        for (unsigned i = 0; i < lines->len; i++) {
            puts(lines->pdata[i]);
        }
    }
    return true;
}

/* ---- The live view ---- */

static void redraw(Top *top)
{
    struct winsize size = { 0 };

    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    top->view.columns = size.ws_col;
    top->view.rows = MAX(size.ws_row, 2) - 1;
    printf("\033[H\033[Jq: quit   j, k: choose a disk   %s", top->path);
    if (top->rates) {
        g_autoptr(GPtrArray) lines = top_draw(&top->view, top->rates);

        for (unsigned i = 0; i < MIN(lines->len, top->view.rows); i++) {
            const char *line = lines->pdata[i];

            /* Headings start in the first column, and are shown in reverse. */
            printf(g_ascii_isupper(*line) ? "\n\033[7m%-*s\033[m" : "\n%-*s", size.ws_col, line);
        }
    } else if (top->problem) {
        printf("\nWaiting for the server: %s", top->problem->message);
    } else {
        printf("\nMeasuring");
    }
    fflush(stdout);
}

/* An arrow key is ESC [ A or B, so its last byte will do. */
static void read_keys(Top *top)
{
    char keys[CACHE_LINE];
    ssize_t count = read(STDIN_FILENO, keys, sizeof(keys));

    quitting |= count == 0;
    for (ssize_t i = 0; i < count; i++) {
        quitting |= keys[i] == 'q';
        top->view.move += (keys[i] == 'j' || keys[i] == 'B') - (keys[i] == 'k' || keys[i] == 'A');
    }
}

/* A change of the window's size only has to interrupt poll(). */
static void on_signal(int number)
{
    quitting |= number != SIGWINCH;
}

static void run_live(Top *top, const struct termios *saved)
{
    static const int signals[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH };
    static char frame[64 * KiB]; /* a screen goes out in one write, so it does not flicker */
    struct pollfd keyboard = { STDIN_FILENO, POLLIN };
    struct termios raw = *saved;
    uint64_t next_ns = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(signals); i++) {
        sigaction(signals[i], &(struct sigaction){ .sa_handler = on_signal }, NULL);
    }
    raw.c_lflag &= ~(ICANON | ECHO);
    raw.c_cc[VSUSP] = _POSIX_VDISABLE; /* the shell would get the screen as we have set it */
    tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    setvbuf(stdout, frame, _IOFBF, sizeof(frame));
    fputs(SCREEN_ENTER, stdout);
    while (!quitting) {
        uint64_t now = clock_ns();

        if (now >= next_ns) {
            take_sample(top);
            next_ns = now + (uint64_t)(top->interval * NS_PER_S);
        }
        redraw(top);
        if (poll(&keyboard, 1, clock_ms_until(next_ns)) > 0) {
            read_keys(top);
        }
    }
    fputs(SCREEN_LEAVE, stdout);
    tcsetattr(STDIN_FILENO, TCSANOW, saved);
}

int top_main(int argc, char **argv)
{
    Top top = { .interval = 1 };
    struct termios saved;
    bool ok = parse_options(&top, argc, argv, &top.problem);

    if (ok && top.prometheus) {
        ok = print_prometheus(top.path, &top.problem);
    } else if (ok && (top.once || top.json || !isatty(STDOUT_FILENO) ||
                      tcgetattr(STDIN_FILENO, &saved))) {
        ok = print_once(&top);
    } else if (ok) {
        run_live(&top, &saved);
    }
    if (!ok) {
        error_report_err(g_steal_pointer(&top.problem));
    }
    error_free(top.problem);
    json_decref(top.sample);
    json_decref(top.rates);
    g_free(top.view.selected);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
