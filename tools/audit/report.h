/*
 * The answer of "explain" for one machine: the JSON object, and the same as text.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "tools/audit/guest.h"

/* ---- report.c ---- */

/* "machine", "vcpus", "devices", "warnings" and so on. */
json_t *report_new(const Guest *guest);
/* The name that the input has for the machine type, unless a message may not quote it. */
const char *report_type_name(const Guest *guest);

static inline bool report_is_certain(json_t *report)
{
    return !json_array_size(json_object_get(report, "unknown"));
}

static inline unsigned report_number(json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

/* ---- report-warnings.c ---- */

/* The list "warnings", for a guest that needs about @fds descriptors. */
json_t *report_warnings(const Guest *guest, unsigned fds);

/* ---- report-fix.c: remedies as data ---- */

typedef struct FixTarget {
    const char *driver;
    json_t *overridden; /* the set of the properties that its domain overrides, or NULL */
} FixTarget;

/* Add a setting of the device @target to the object @fix. Takes @value; NULL unsets. */
void fix_set(json_t *fix, FixTarget target, const char *property, json_t *value);
/* "set num-queues=4 (libvirt: <driver queues='4'/>)", for the settings in @fix. */
char *fix_format(json_t *fix);

/* ---- report-print.c ---- */

void report_print(json_t *report);
/* Add the lines below its table to @out: what is unknown, notes and warnings. */
void report_add_findings(GString *out, json_t *report, const char *prefix);
/* The list of audit_differences(), with @advice before each remedy. */
void report_print_differences(json_t *differences, const char *where_a, const char *where_b,
                              const char *advice);
/* Its list "unknown", if any, with a line for each entry. */
void report_print_unknown(json_t *report);
void report_print_json(json_t *value);
/* The entry for a file that could not be read. Reports @err, and frees it. */
json_t *report_failure(const char *path, Error *err);

/* Prints a JSON list an item at a time, so that a fleet need not be in memory. Starts zeroed. */
typedef struct JsonList {
    size_t count;
} JsonList;

void json_list_add(JsonList *list, json_t *item);
void json_list_end(JsonList *list);

/* One table for many reports, with their findings below it. */
typedef struct Fleet Fleet;

Fleet *fleet_new(void);
void fleet_add(Fleet *fleet, json_t *report);
/* Frees it too. */
void fleet_print(Fleet *fleet);
