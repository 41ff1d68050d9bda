/*
 * Prints the answers of "explain".
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/abi.h"
#include "system/input.h"
#include "tools/audit/report.h"
#include "tools/audit/text-table.h"

#define UNKNOWN "unknown"
#define DEVICE_HEADS                                                                               \
    "DEVICE", "DRIVER", "QUEUES", "RING", "VECTORS", "FDS", "THREADS", "ORIGIN", "?TARGET"

struct Fleet {
    TextTable *table;
    GString *findings;
};

/* ---- The table ---- */

static void add_number(TextTable *table, json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    char text[sizeof("4294967295")];

    snprintf(text, sizeof(text), "%u", report_number(object, key));
    text_table_add(table, !value ? NULL : json_is_null(value) ? UNKNOWN : text);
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

static bool is_for_qemu(json_t *report)
{
    return !g_strcmp0(opts_text(report, "emulator"), "qemu");
}

/* "virtlane", "QEMU" or "QEMU 7.2"; NULL for a file that could not be read. */
static char *emulator_text(json_t *report)
{
    return is_for_qemu(report) ? g_strjoin(" ", "QEMU", opts_text(report, "qemu-version"), NULL)
                               : g_strdup(opts_text(report, "emulator"));
}

/* @device is NULL for a guest that has none. */
static void add_device(TextTable *table, json_t *report, json_t *device)
{
    bool unknown = !device && (!report_is_certain(report) || opts_text(report, "error"));

    text_table_add(table, opts_text(device, "id"));
    text_table_add(table, opts_text(device, "driver"));
    if (unknown) {
        text_table_add(table, UNKNOWN);
    } else {
        add_number(table, device, "num-queues");
    }
    add_number(table, device, "queue-size");
    add_number(table, device, "vectors");
    add_number(table, device, "fds");
    add_number(table, is_for_qemu(report) ? NULL : device, "threads"); /* those of virtlane */
    text_table_add(table, origin_text(opts_text(device, "origin")));
    text_table_add(table, opts_text(device, "target"));
}

/* ---- Findings. With NULL for @out, they are printed. ---- */

static void add_differences(GString *out, json_t *differences, const char *where_a,
                            const char *where_b, const char *advice)
{
    json_t *difference;
    size_t i;

    json_array_foreach (differences, i, difference) {
        g_autofree char *line = abi_format_difference(difference, where_a, where_b);

        text_line(out, "%s", line);
        text_line(out, "  %s: %s", advice, opts_text(difference, "remedy"));
    }
}

void report_print_differences(json_t *differences, const char *where_a, const char *where_b,
                              const char *advice)
{
    add_differences(NULL, differences, where_a, where_b, advice);
}

static void add_move(GString *out, json_t *report, const char *prefix)
{
    json_t *changes = json_object_get(report, "changes");
    const char *from = opts_text(report, "moved-from"), *to = opts_text(report, "machine");
    g_autofree char *before = g_strconcat("on ", from, NULL), *after = g_strconcat("on ", to, NULL);

    text_line(out, "%smoving from %s to %s changes %s", prefix, from, to,
              json_array_size(changes) ? "what the guest sees:" : "nothing about the disks");
    add_differences(out, changes, before, after, "to keep it");
}

static void add_device_notes(GString *out, json_t *device, const char *prefix)
{
    const char *id = opts_text(device, "id");
    json_t *disk;
    size_t i;

    if (json_is_true(json_object_get(device, "upper-bound"))) {
        text_line(out, "%snote: %s: %u is an upper bound; the backend may offer fewer queues",
                  prefix, id, report_number(device, "num-queues"));
    }
    if (report_number(device, "num-queues-in-qemu")) {
        text_line(out, "%snote: %s: %u is virtlane's answer; QEMU gives %u, as --qemu shows",
                  prefix, id, report_number(device, "num-queues"),
                  report_number(device, "num-queues-in-qemu"));
    }
    json_array_foreach (*prefix ? NULL : json_object_get(device, "scsi-disks"), i, disk) {
        text_line(out, "note: %s uses the queues of %s", json_string_value(disk), id);
    }
}

static void add_list(GString *out, json_t *report, const char *key)
{
    json_t *item;
    size_t i;

    json_array_foreach (json_object_get(report, key), i, item) {
        text_line(out, "%s: %s", key, json_string_value(item));
    }
}

void report_print_unknown(json_t *report)
{
    add_list(NULL, report, UNKNOWN);
}

void report_add_findings(GString *out, json_t *report, const char *prefix)
{
    g_autofree char *skipped = input_skipped_note(json_object_get(report, "skipped"));
    json_t *item;
    size_t i;

    add_list(out, report, UNKNOWN);
    json_array_foreach (json_object_get(report, "devices"), i, item) {
        add_device_notes(out, item, prefix);
    }
    if (json_is_array(json_object_get(report, "changes"))) {
        add_move(out, report, prefix);
    }
    json_array_foreach (json_object_get(report, "warnings"), i, item) {
        const char *device = opts_text(item, "device");

        text_line(out, "%swarning: %s%s%s", prefix, device ?: "", device ? ": " : "",
                  opts_text(item, "message"));
        text_line(out, "  remedy: %s", opts_text(item, "remedy"));
    }
    add_list(out, report, "unsupported");
    if (skipped) {
        text_line(out, "%snote: %s", prefix, skipped);
    }
}

/* ---- One guest ---- */

static void print_heading(json_t *report)
{
    const char *name = opts_text(report, "name");
    unsigned vcpus = report_number(report, "vcpus");
    g_autofree char *emulator = emulator_text(report);
    g_autofree char *count = vcpus ? g_strdup_printf("%u", vcpus) : g_strdup(UNKNOWN);
    g_autofree char *board = g_strdup_printf(", %s board", opts_text(report, "board"));

    text_line(NULL, "%s%smachine %s, %s vCPU%s, about %u file descriptors%s; %s's answer",
              name ?: "", name ? ": " : "", opts_text(report, "machine") ?: UNKNOWN, count,
              vcpus == 1 ? "" : "s", report_number(report, "fds"), is_for_qemu(report) ? "" : board,
              emulator);
}

void report_print(json_t *report)
{
    g_autoptr(TextTable) table = text_table_new((const char *const[]){ DEVICE_HEADS, NULL });
    json_t *devices = json_object_get(report, "devices"), *device;
    size_t i;

    print_heading(report);
    json_array_foreach (devices, i, device) {
        add_device(table, report, device);
    }
    if (json_array_size(devices)) {
        text_table_print(table, stdout);
    } else {
        puts(report_is_certain(report) ? "It has no virtio disk or controller."
                                       : "Its disks are unknown.");
    }
    report_add_findings(NULL, report, "");
}

json_t *report_failure(const char *path, Error *err)
{
    json_t *entry =
        json_pack("{s:o, s:o}", "source", json_text(path), "error", json_text(err->message));

    error_report_err(err);
    return entry;
}

/* ---- Many ---- */

Fleet *fleet_new(void)
{
    static const char *const heads[] = {
        "SOURCE", "MACHINE", "VCPUS", DEVICE_HEADS, "ANSWER", NULL
    };
    Fleet *fleet = g_new(Fleet, 1);

    *fleet = (Fleet){ text_table_new(heads), g_string_new(NULL) };
    return fleet;
}

void fleet_add(Fleet *fleet, json_t *report)
{
    g_autofree char *prefix = g_strconcat(opts_text(report, "source"), ": ", NULL);
    g_autofree char *emulator = emulator_text(report);
    json_t *devices = json_object_get(report, "devices");

    for (size_t i = 0; i < MAX(json_array_size(devices), 1); i++) {
        text_table_add(fleet->table, opts_text(report, "source"));
        text_table_add(fleet->table, opts_text(report, "machine"));
        add_number(fleet->table, report, "vcpus");
        add_device(fleet->table, report, json_array_get(devices, i));
        text_table_add(fleet->table, emulator);
    }
    report_add_findings(fleet->findings, report, prefix);
}

void fleet_print(Fleet *fleet)
{
    text_table_print(fleet->table, stdout);
    fputs(fleet->findings->str, stdout);
    text_table_free(fleet->table);
    g_string_free(fleet->findings, true);
    g_free(fleet);
}

/* ---- JSON ---- */

static int append_text(const char *text, size_t size, void *out)
{
    g_string_append_len(out, text, (gssize)size);
    return 0;
}

/* Jansson would call fwrite() for each token. */
static void dump(const char *before, json_t *value, const char *after)
{
    g_autoptr(GString) out = g_string_new(before);

    json_dump_callback(value, append_text, out, JSON_INDENT(2));
    fputs(g_string_append(out, after)->str, stdout);
}

void report_print_json(json_t *value)
{
    dump("", value, "\n");
}

void json_list_add(JsonList *list, json_t *item)
{
    dump(list->count++ ? ",\n" : "[\n", item, "");
}

void json_list_end(JsonList *list)
{
    puts(list->count ? "\n]" : "[]");
}
