/*
 * Prints the answers of "explain" as text.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/abi.h"
#include "system/input.h"
#include "tools/report.h"

#define COLUMNS_MAX 12
#define COLUMN_GAP 2

typedef struct Table {
    GPtrArray *cells; /* row after row */
    unsigned columns;
} Table;

/* Names come from files that others wrote, and must not reach the terminal as control codes. */
static char *sanitize(char *text)
{
    for (char *c = text; *c; c++) {
        *c = g_ascii_iscntrl(*c) ? '?' : *c;
    }
    return text;
}

static void G_GNUC_PRINTF(1, 2) print_line(const char *fmt, ...)
{
    g_autofree char *line = NULL;
    va_list args;

    va_start(args, fmt);
    line = g_strdup_vprintf(fmt, args);
    va_end(args);
    puts(sanitize(line));
}

static void add_text(Table *table, const char *text)
{
    g_ptr_array_add(table->cells, sanitize(g_strdup(text ?: "-")));
}

static void add_number(Table *table, json_t *object, const char *key)
{
    g_ptr_array_add(table->cells,
                    object ? g_strdup_printf("%u", report_number(object, key)) : g_strdup("-"));
}

static void table_print(const Table *table)
{
    long widths[COLUMNS_MAX] = { 0 };

    for (unsigned i = 0; i < table->cells->len; i++) {
        widths[i % table->columns] =
            MAX(widths[i % table->columns], g_utf8_strlen(table->cells->pdata[i], -1));
    }
    for (unsigned i = 0; i < table->cells->len; i++) {
        const char *cell = table->cells->pdata[i];
        unsigned column = i % table->columns;

        if (column == table->columns - 1) {
            puts(cell);
        } else {
            printf("%s%*s", cell, (int)(widths[column] - g_utf8_strlen(cell, -1)) + COLUMN_GAP, "");
        }
    }
}

static const char *origin_text(const char *origin)
{
    static const char *const texts[][2] = {
        { "vcpus", "one per vCPU" },
        { "soft-cap", "soft cap (max-auto-queues)" },
        { "transport", "the transport's limit" },
        { "machine-type", "machine type" },
        { "global", "-global" },
    };

    for (size_t i = 0; origin && i < G_N_ELEMENTS(texts); i++) {
        if (!strcmp(texts[i][0], origin)) {
            return texts[i][1];
        }
    }
    return origin;
}

/* @device is NULL for a guest that has none. */
static void add_row(Table *table, json_t *report, json_t *device, bool fleet)
{
    if (fleet) {
        add_text(table, opts_text(report, "source"));
        add_text(table, opts_text(report, "machine"));
        add_number(table, report, "vcpus");
    }
    add_text(table, opts_text(device, "id"));
    add_text(table, opts_text(device, "driver"));
    add_number(table, device, "num-queues");
    add_number(table, device, "queue-size");
    add_number(table, device, "vectors");
    add_number(table, device, "fds");
    add_number(table, device, "threads");
    add_text(table, origin_text(opts_text(device, "origin")));
}

static void print_devices(json_t *reports, bool fleet)
{
    static const char *const fleet_heads[] = { "SOURCE", "MACHINE", "VCPUS", NULL };
    static const char *const heads[] = { "DEVICE", "DRIVER",  "QUEUES", "RING", "VECTORS",
                                         "FDS",    "THREADS", "ORIGIN", NULL };
    g_autoptr(GPtrArray) cells = g_ptr_array_new_with_free_func(g_free);
    Table table = { cells };
    json_t *report, *device;
    size_t i, k;

    for (const char *const *head = fleet_heads; fleet && *head; head++) {
        add_text(&table, *head);
    }
    for (const char *const *head = heads; *head; head++) {
        add_text(&table, *head);
    }
    table.columns = cells->len;
    json_array_foreach (reports, i, report) {
        json_t *devices = json_object_get(report, "devices");

        json_array_foreach (devices, k, device) {
            add_row(&table, report, device, fleet);
        }
        if (devices && !json_array_size(devices)) {
            add_row(&table, report, NULL, fleet);
        }
    }
    table_print(&table);
}

void report_print_differences(json_t *differences, const char *where_a, const char *where_b,
                              const char *advice)
{
    json_t *difference;
    size_t i;

    json_array_foreach (differences, i, difference) {
        g_autofree char *line = abi_format_difference(difference, where_a, where_b);

        print_line("%s", line);
        print_line("  %s: %s", advice, opts_text(difference, "remedy"));
    }
}

static void print_move(json_t *report, const char *prefix)
{
    json_t *changes = json_object_get(report, "changes");
    const char *from = opts_text(report, "moved-from"), *to = opts_text(report, "machine");
    g_autofree char *before = g_strconcat("on ", from, NULL), *after = g_strconcat("on ", to, NULL);

    print_line("%smoving from %s to %s changes %s", prefix, from, to,
               json_array_size(changes) ? "what the guest sees:" : "nothing about the disks");
    report_print_differences(changes, before, after, "to keep it");
}

static void print_device_notes(json_t *device, const char *prefix, bool fleet)
{
    const char *id = opts_text(device, "id");
    json_t *disk;
    size_t i;

    if (json_is_true(json_object_get(device, "upper-bound"))) {
        print_line("%snote: %s: %u is an upper bound; the backend may offer fewer queues", prefix,
                   id, report_number(device, "num-queues"));
    }
    json_array_foreach (fleet ? NULL : json_object_get(device, "scsi-disks"), i, disk) {
        print_line("note: %s uses the queues of %s", json_string_value(disk), id);
    }
}

static void print_findings(json_t *report, bool fleet)
{
    g_autofree char *prefix =
        g_strconcat(fleet ? opts_text(report, "source") : "", fleet ? ": " : "", NULL);
    g_autofree char *skipped = input_skipped_note(json_object_get(report, "skipped"));
    json_t *item;
    size_t i;

    json_array_foreach (json_object_get(report, "devices"), i, item) {
        print_device_notes(item, prefix, fleet);
    }
    if (json_object_get(report, "changes")) {
        print_move(report, prefix);
    }
    json_array_foreach (json_object_get(report, "warnings"), i, item) {
        const char *device = opts_text(item, "device");

        print_line("%swarning: %s%s%s", prefix, device ?: "", device ? ": " : "",
                   opts_text(item, "message"));
        print_line("  remedy: %s", opts_text(item, "remedy"));
    }
    json_array_foreach (json_object_get(report, "unsupported"), i, item) {
        print_line("unsupported: %s", json_string_value(item));
    }
    if (skipped) {
        print_line("%snote: %s", prefix, skipped);
    }
}

void report_print(json_t *report)
{
    g_autoptr(json_t) list = json_pack("[O]", report);
    const char *name = opts_text(report, "name");
    unsigned vcpus = report_number(report, "vcpus");

    print_line("%s%smachine %s, %u vCPU%s, about %u file descriptors, %s board", name ?: "",
               name ? ": " : "", opts_text(report, "machine"), vcpus, vcpus == 1 ? "" : "s",
               report_number(report, "fds"), opts_text(report, "board"));
    if (json_array_size(json_object_get(report, "devices"))) {
        print_devices(list, false);
    } else {
        puts("It has no virtio disk or controller.");
    }
    print_findings(report, false);
}

void report_print_fleet(json_t *reports)
{
    json_t *report;
    size_t i;

    print_devices(reports, true);
    json_array_foreach (reports, i, report) {
        print_findings(report, true);
    }
}

void report_print_json(json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2));
    putchar('\n');
}
