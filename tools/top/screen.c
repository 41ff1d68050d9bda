/*
 * The rates as lines of text: iothreads, disks, and the queues of one disk, the busiest first.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/top/top.h"

#define NAME_WIDTH 14
/* Of the name and the seven figures, with the space that follows them. */
#define FIGURES_WIDTH (NAME_WIDTH + 7 * 7 + 1)
#define BAR_MAX 64
#define SECTIONS 3
/* Each gets this part of the screen at most, and the disks get the rest. */
#define THREADS_SHARE 5
#define QUEUES_SHARE 3

static const char *const levels[] = { "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" };
#define IDLE "·"

static double real(json_t *rates, const char *key)
{
    return json_number_value(json_object_get(rates, key));
}

/* ---- One row ---- */

/* Three significant digits, with the suffix for each factor of 1,000. */
static void put_scaled(GString *line, json_t *value, const char *const *suffixes)
{
    double number = json_number_value(value);
    char text[G_ASCII_DTOSTR_BUF_SIZE] = "-";

    for (; number >= 999.5 && suffixes[1]; suffixes++) {
        number /= 1000;
    }
    if (json_is_number(value)) {
        snprintf(text, sizeof(text), "%.*f%s",
                 number >= 99.95 || number == 0 ? 0
                 : number >= 9.995              ? 1
                                                : 2,
                 number, *suffixes);
    }
    g_string_append_printf(line, " %6s", text);
}

/* The server chose the name, so no control character of it reaches the terminal. */
static void put_name(GString *line, const char *name)
{
    for (unsigned i = 0; i < NAME_WIDTH - 1; i++) {
        gunichar c = *name ? g_utf8_get_char(name) : ' ';

        name = *name ? g_utf8_next_char(name) : name;
        g_string_append_unichar(line, i == NAME_WIDTH - 2 && *name                   ? '~'
                                      : g_unichar_isprint(c) && !g_unichar_iswide(c) ? c
                                                                                     : '?');
    }
}

static GString *row_new(char mark, const char *name, json_t *rates)
{
    static const char *const counts[] = { "", "k", "M", "G", "T", NULL };
    static const char *const times[] = { "us", "ms", "s", NULL };
    json_t *latency = json_object_get(rates, "latency-us");
    GString *line = g_string_new_len(&mark, 1);

    put_name(line, name);
    put_scaled(line, json_object_get(rates, "iops"), counts);
    put_scaled(line, json_object_get(rates, "bytes-per-second"), counts);
    put_scaled(line, json_object_get(rates, "depth"), counts);
    put_scaled(line, json_object_get(latency, "p50"), times);
    put_scaled(line, json_object_get(latency, "p99"), times);
    put_scaled(line, json_object_get(rates, "kicks-per-request"), counts);
    put_scaled(line, json_object_get(rates, "interrupts-per-request"), counts);
    return g_string_append_c(line, ' ');
}

/* 0 only for no load at all; else 1 to @steps. */
static unsigned steps_of(double value, double most, unsigned steps)
{
    return value > 0 ? CLAMP((unsigned)(steps * MIN(value / most, 1) + 0.5), 1, steps) : 0;
}

static void put_bar(GString *line, double value, double most, unsigned width)
{
    unsigned filled = steps_of(value, most, width);

    for (unsigned i = 0; i < width; i++) {
        g_string_append(line, i < filled ? "█" : IDLE);
    }
}

static double busiest(json_t *list, size_t first, size_t end)
{
    double most = 0;

    for (size_t i = first; i < end; i++) {
        most = MAX(most, real(json_array_get(list, i), "iops"));
    }
    return most;
}

/* A cell for each queue, or for the busiest of several if there is no room. */
static void put_queues(GString *line, json_t *queues, unsigned width)
{
    size_t count = json_array_size(queues), cells = MIN(count, width);
    double most = busiest(queues, 0, count);

    for (size_t cell = 0; cell < cells; cell++) {
        double load = busiest(queues, cell * count / cells, (cell + 1) * count / cells);
        unsigned level = steps_of(load, most, G_N_ELEMENTS(levels));

        g_string_append(line, level ? levels[level - 1] : IDLE);
    }
}

/* ---- The sections ---- */

typedef struct Page {
    GPtrArray *lines;
    unsigned bar_width;
} Page;

static void add_line(Page *page, GString *line)
{
    g_ptr_array_add(page->lines, g_strchomp(g_string_free(line, false)));
}

static void add_heading(Page *page, const char *what, unsigned shown, size_t count, const char *bar)
{
    g_autofree char *name =
        shown < count ? g_strdup_printf("%s %u/%zu", what, shown, count) : g_strdup(what);
    GString *line = g_string_new(NULL);

    g_string_printf(line, "%-*.*s   IOPS    B/s  DEPTH    P50    P99 KICK/R  IRQ/R %.*s",
                    NAME_WIDTH, NAME_WIDTH, name, (int)page->bar_width, bar);
    add_line(page, line);
}

static int busier_first(const void *a, const void *b)
{
    double x = real(*(json_t *const *)a, "iops"), y = real(*(json_t *const *)b, "iops");

    return (x < y) - (x > y);
}

/* In their own order if all fit. */
static GPtrArray *arrange(json_t *list, unsigned room)
{
    GPtrArray *items = g_ptr_array_new();
    json_t *item;
    size_t i;

    json_array_foreach (list, i, item) {
        g_ptr_array_add(items, item);
    }
    if (items->len > room) {
        g_ptr_array_sort(items, busier_first);
    }
    return items;
}

static void add_threads(Page *page, json_t *list, unsigned room)
{
    g_autoptr(GPtrArray) threads = arrange(list, room);

    add_heading(page, "THREAD", room, threads->len, "CPU");
    for (unsigned i = 0; i < MIN(room, threads->len); i++) {
        GString *line = row_new(' ', top_text(threads->pdata[i], "name"), threads->pdata[i]);

        put_bar(line, real(threads->pdata[i], "cpu-percent"), 100, page->bar_width);
        add_line(page, line);
    }
}

static void add_queue_rows(Page *page, json_t *disk, unsigned room)
{
    json_t *list = json_object_get(disk, "queues");
    g_autoptr(GPtrArray) queues = arrange(list, room);

    for (unsigned i = 0; i < MIN(room, queues->len); i++) {
        json_t *queue = queues->pdata[i];
        g_autofree char *name =
            g_strdup_printf("%3s %s", top_text(queue, "name"), top_text(queue, "iothread"));
        GString *line = row_new(' ', name, queue);

        put_bar(line, real(queue, "iops"), busiest(list, 0, queues->len), page->bar_width);
        add_line(page, line);
    }
}

static void add_disk_row(Page *page, json_t *disk, bool selected)
{
    GString *line = row_new(selected ? '>' : ' ', top_text(disk, "name"), disk);

    put_queues(line, json_object_get(disk, "queues"), page->bar_width);
    add_line(page, line);
}

/* The selection follows its disk as the order changes. */
static unsigned select_disk(TopView *view, const GPtrArray *disks)
{
    int at = 0;

    for (unsigned i = 0; i < disks->len; i++) {
        at = g_strcmp0(view->selected, top_text(disks->pdata[i], "name")) ? at : (int)i;
    }
    at = CLAMP(at + view->move, 0, (int)disks->len - 1);
    if (view->move) {
        g_free(view->selected);
        view->selected = g_strdup(top_text(disks->pdata[at], "name"));
        view->move = 0;
    }
    return at;
}

static void add_disks_on_screen(Page *page, TopView *view, json_t *list, unsigned rows)
{
    unsigned most_queues = 0;
    json_t *disk;
    size_t i;

    json_array_foreach (list, i, disk) {
        most_queues = MAX(most_queues, json_array_size(json_object_get(disk, "queues")));
    }
    unsigned room = MIN(json_array_size(list), rows - MIN(most_queues, rows / QUEUES_SHARE));
    g_autoptr(GPtrArray) disks = arrange(list, room);
    unsigned at = select_disk(view, disks), first = at < room ? 0 : at - room + 1;

    add_heading(page, "DISK", room, disks->len, "EACH QUEUE");
    for (i = first; i < first + room; i++) {
        add_disk_row(page, disks->pdata[i], i == at);
    }
    add_heading(page, "QUEUE", rows - room,
                json_array_size(json_object_get(disks->pdata[at], "queues")), "OF THE > DISK");
    add_queue_rows(page, disks->pdata[at], rows - room);
}

GPtrArray *top_draw(TopView *view, json_t *rates)
{
    json_t *disks = json_object_get(rates, "disks"), *threads = json_object_get(rates, "iothreads"),
           *disk;
    Page page = {
        .lines = g_ptr_array_new_with_free_func(g_free),
        .bar_width = CLAMP((int)view->columns - FIGURES_WIDTH, 1, BAR_MAX),
    };
    unsigned rows = MAX(view->rows, SECTIONS + THREADS_SHARE) - SECTIONS;
    unsigned thread_rows =
        MIN(json_array_size(threads), view->rows ? rows / THREADS_SHARE : UINT_MAX);
    size_t i;

    add_threads(&page, threads, thread_rows);
    if (view->rows && json_array_size(disks)) {
        add_disks_on_screen(&page, view, disks, rows - thread_rows);
        return page.lines;
    }
    add_heading(&page, "DISK", UINT_MAX, 0, "EACH QUEUE");
    json_array_foreach (disks, i, disk) {
        add_disk_row(&page, disk, false);
        add_queue_rows(&page, disk, UINT_MAX);
    }
    return page.lines;
}
