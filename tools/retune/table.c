/*
 * What "virtlane retune" says about a fleet: a table, or a JSON list.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/audit/report.h"
#include "tools/audit/text-table.h"
#include "tools/retune/retune.h"

struct RetuneTable {
    bool json;
    JsonList list;
    TextTable *rows;
    GString *findings;
    unsigned total, changed;
};

RetuneTable *retune_table_new(bool json)
{
    static const char *const heads[] = { "SOURCE", "MACHINE", "DEVICE", "TARGET",
                                         "QUEUES", "VECTORS", "NOTE",   NULL };
    RetuneTable *table = g_new(RetuneTable, 1);

    *table = (RetuneTable){ json, .rows = text_table_new(heads), .findings = g_string_new(NULL) };
    return table;
}

void retune_table_free(RetuneTable *table)
{
    text_table_free(table->rows);
    g_string_free(table->findings, true);
    g_free(table);
}

static char *value_text(json_t *value)
{
    if (json_is_integer(value)) {
        return g_strdup_printf("%d", (int)json_integer_value(value));
    }
    return g_strdup(json_string_value(value) ?: "unknown");
}

/* "4", or "1 -> 4". */
static void add_change(TextTable *table, json_t *change)
{
    g_autofree char *from = value_text(json_object_get(change, "from"));
    g_autofree char *to = value_text(json_object_get(change, "to"));
    g_autofree char *both = g_strconcat(from, " -> ", to, NULL);

    text_table_add(table, !change ? NULL : strcmp(from, to) ? both : to);
}

/* @device is NULL for a guest that has none. */
static void add_row(TextTable *table, json_t *summary, json_t *device)
{
    const char *why_none = opts_text(summary, "error")  ? "it has failed"
                           : report_is_certain(summary) ? "it has no virtio disk or SCSI controller"
                                                        : "its disks are unknown";

    text_table_add(table, opts_text(summary, "source"));
    add_change(table, json_object_get(summary, "machine"));
    text_table_add(table, opts_text(device, "id"));
    text_table_add(table, opts_text(device, "target"));
    add_change(table, json_object_get(device, "num-queues"));
    add_change(table, json_object_get(device, "vectors"));
    text_table_add(table, device ? opts_text(device, "note") ?: "" : why_none);
}

static void add_findings(GString *out, json_t *summary)
{
    const char *source = opts_text(summary, "source");
    const char *note = opts_text(json_object_get(summary, "machine"), "note");
    g_autofree char *prefix = g_strconcat(source, ": ", NULL);

    if (note) {
        text_line(out, "%s: note: the machine type: %s", source, note);
    }
    report_add_findings(out, summary, prefix);
}

void retune_table_add(RetuneTable *table, json_t *summary)
{
    json_t *devices = json_object_get(summary, "devices");

    table->total++;
    table->changed += opts_is_on(summary, "changed");
    if (table->json) {
        json_list_add(&table->list, summary);
        return;
    }
    for (size_t i = 0; i < MAX(json_array_size(devices), 1); i++) {
        add_row(table->rows, summary, json_array_get(devices, i));
    }
    add_findings(table->findings, summary);
}

void retune_table_print(RetuneTable *table, FILE *out)
{
    if (table->json) {
        json_list_end(&table->list);
        return;
    }
    text_table_print(table->rows, out);
    fprintf(out, "%sGuests that change: %u of %u.%s\n", table->findings->str, table->changed,
            table->total,
            table->changed ? " Each takes 'virsh define' and a cold start, not a reboot." : "");
}
