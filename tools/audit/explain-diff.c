/*
 * "virtlane explain --diff": compares two guests, or two folders of them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/audit/explain-diff.h"

#include "system/input.h"
#include "tools/audit/guest-files.h"
#include "tools/audit/report.h"
#include "tools/audit/text-table.h"

/* A guest's report, or the entry for its error; and what it sees of its disks. */
typedef struct Side {
    json_t *report, *disks;
} Side;

static void side_clear(Side *side)
{
    json_decref(side->report);
    json_decref(side->disks);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Side, side_clear)

static Side audit_side(const Audit *audit, const ConfigEntry *input)
{
    Error *err = NULL;
    Side side = { 0 };

    if (input && !(side.report = audit_guest(audit, input, &side.disks, &err))) {
        side.report = report_failure(input_path(input), err);
    }
    return side;
}

static bool is_in_trouble(const Side *side)
{
    return side->report && (!side->disks || !report_is_certain(side->report));
}

/* "a", "b", and "differences", which is null unless both are there and certain. */
static json_t *compare(const Side *a, const Side *b, DiffStatus *status)
{
    bool trouble = is_in_trouble(a) || is_in_trouble(b);
    json_t *differences =
        trouble || !a->report || !b->report ? NULL : audit_differences(a->disks, b->disks);

    *status = trouble                                        ? DIFF_TROUBLE
              : !differences || json_array_size(differences) ? DIFF_DIFFERENT
                                                             : DIFF_SAME;
    return json_pack("{s:O?, s:O?, s:o?}", "a", a->report, "b", b->report, "differences",
                     differences);
}

static void print_differences(json_t *pair)
{
    json_t *a = json_object_get(pair, "a"), *b = json_object_get(pair, "b");
    const char *type_a = opts_text(a, "machine"), *type_b = opts_text(b, "machine");
    g_autofree char *in_a = g_strconcat("in ", opts_text(a, "source"), NULL);
    g_autofree char *in_b = g_strconcat("in ", opts_text(b, "source"), NULL);

    report_print_unknown(a);
    report_print_unknown(b);
    report_print_differences(json_object_get(pair, "differences"), in_a, in_b, in_b);
    if (type_a && type_b && strcmp(type_a, type_b) != 0) {
        text_line(NULL, "note: the machine types differ: %s and %s", type_a, type_b);
    }
}

/* ---- Two guests ---- */

static void print_not_compared(json_t *report)
{
    size_t count = json_array_size(json_object_get(report, "unsupported"));

    if (count) {
        text_line(NULL,
                  "note: what virtlane does not support is not compared; explain lists %zu in %s",
                  count, opts_text(report, "source"));
    }
}

static DiffStatus diff_guests(const Audit *audit, const GPtrArray *inputs, bool json)
{
    g_auto(Side) a = audit_side(audit, inputs->pdata[0]), b = audit_side(audit, inputs->pdata[1]);
    DiffStatus status;
    g_autoptr(json_t) pair = compare(&a, &b, &status);

    if (!a.disks || !b.disks) {
        return status;
    }
    if (json) {
        report_print_json(pair);
        return status;
    }
    if (status != DIFF_DIFFERENT) {
        puts(status == DIFF_SAME ? "The guest sees the same virtio disks in both."
                                 : "Whether the guest sees the same disks in both is unknown.");
    }
    print_differences(pair);
    print_not_compared(a.report);
    print_not_compared(b.report);
    return status;
}

/* ---- Two folders ---- */

typedef struct Folders {
    const Audit *audit;
    bool json;
    JsonList list;
    unsigned counts[DIFF_TROUBLE + 1];
} Folders;

static void print_pair(json_t *pair, DiffStatus status)
{
    const char *a = opts_text(json_object_get(pair, "a"), "source");
    const char *b = opts_text(json_object_get(pair, "b"), "source");

    if (status == DIFF_SAME) {
        return;
    }
    if (a && b) {
        text_line(NULL, "%s and %s %s", a, b,
                  status == DIFF_TROUBLE ? "cannot be compared" : "differ:");
    } else {
        text_line(NULL, "%s has no counterpart in the other folder", a ?: b);
    }
    print_differences(pair);
}

/* Either may be NULL. */
static void diff_pair(Folders *folders, const ConfigEntry *input_a, const ConfigEntry *input_b)
{
    g_auto(Side) a = audit_side(folders->audit, input_a), b = audit_side(folders->audit, input_b);
    DiffStatus status;
    g_autoptr(json_t) pair = compare(&a, &b, &status);

    folders->counts[status]++;
    if (folders->json) {
        json_list_add(&folders->list, pair);
    } else {
        print_pair(pair, status);
    }
}

typedef char *KeyFn(const Audit *audit, const ConfigEntry *input);

static char *file_name(const Audit *audit, const ConfigEntry *input)
{
    return g_path_get_basename(input_path(input));
}

static char *guest_name(const Audit *audit, const ConfigEntry *input)
{
    g_autoptr(Config) config = input_load(input, audit->options, false, NULL);

    return config ? g_strdup(config_text(config, SECTION_PROCESS, "name")) : NULL;
}

/* Compare those of @a and @b that have the same key, and put NULL in their places. */
static void diff_by_key(Folders *folders, GPtrArray *a, GPtrArray *b, KeyFn *key_of)
{
    g_autoptr(GHashTable) places = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    for (unsigned i = b->len; i-- > 0;) {
        char *key = b->pdata[i] ? key_of(folders->audit, b->pdata[i]) : NULL;

        if (key) {
            g_hash_table_insert(places, key, &b->pdata[i]);
        }
    }
    for (unsigned i = 0; i < a->len; i++) {
        g_autofree char *key = a->pdata[i] ? key_of(folders->audit, a->pdata[i]) : NULL;
        void **place = key ? g_hash_table_lookup(places, key) : NULL;

        if (place && *place) {
            diff_pair(folders, g_steal_pointer(&a->pdata[i]), g_steal_pointer(place));
        }
    }
}

static void diff_files(Folders *folders, GPtrArray *files_a, GPtrArray *files_b)
{
    g_autoptr(GPtrArray) a = g_ptr_array_new(), b = g_ptr_array_new();

    g_ptr_array_extend(a, files_a, NULL, NULL);
    g_ptr_array_extend(b, files_b, NULL, NULL);
    diff_by_key(folders, a, b, file_name);
    diff_by_key(folders, a, b, guest_name);
    for (unsigned i = 0; i < a->len; i++) {
        if (a->pdata[i]) {
            diff_pair(folders, a->pdata[i], NULL);
        }
    }
    for (unsigned i = 0; i < b->len; i++) {
        if (b->pdata[i]) {
            diff_pair(folders, NULL, b->pdata[i]);
        }
    }
}

static DiffStatus diff_folders(const Audit *audit, const GPtrArray *inputs, bool json, Error **errp)
{
    g_autoptr(Config) a = config_new(), b = config_new();
    Folders folders = { audit, json };
    const unsigned *counts = folders.counts;

    if (!guest_files_add(a, inputs->pdata[0], errp) ||
        !guest_files_add(b, inputs->pdata[1], errp)) {
        return DIFF_TROUBLE;
    }
    diff_files(&folders, a->entries[SECTION_INPUT], b->entries[SECTION_INPUT]);
    if (json) {
        json_list_end(&folders.list);
    } else {
        printf("Guests with the same virtio disks: %u; different: %u; unknown: %u\n",
               counts[DIFF_SAME], counts[DIFF_DIFFERENT], counts[DIFF_TROUBLE]);
    }
    return counts[DIFF_TROUBLE]     ? DIFF_TROUBLE
           : counts[DIFF_DIFFERENT] ? DIFF_DIFFERENT
                                    : DIFF_SAME;
}

DiffStatus explain_diff(const Audit *audit, const GPtrArray *inputs, bool json)
{
    DiffStatus status = DIFF_TROUBLE;
    Error *err = NULL;

    if (inputs->len != 2) {
        error_set(&err, 0, "--diff compares two guests, not %u", inputs->len);
        error_append_hint(&err, "give two files, or two folders");
    } else if (guest_files_is_folder(inputs->pdata[0]) && guest_files_is_folder(inputs->pdata[1])) {
        status = diff_folders(audit, inputs, json, &err);
    } else {
        status = diff_guests(audit, inputs, json);
    }
    if (err) {
        error_report_err(err);
    }
    return status;
}
