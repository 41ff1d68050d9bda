/*
 * The answer of "explain" for one machine: the JSON object, and the same as text.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/setup.h"

/* "machine", "vcpus", "devices" and so on, for a setup whose devices are realized. */
json_t *report_new(const Setup *setup);
/* Add to its "warnings". @device may be NULL. Takes @message and @remedy. */
void report_warn(json_t *report, const char *kind, const char *device, char *message, char *remedy);

void report_print(json_t *report);
/* A list of reports, as one table. An entry with no "devices" is a file that could not be read. */
void report_print_fleet(json_t *reports);
/* The list of audit_differences(), with @advice before each remedy. */
void report_print_differences(json_t *differences, const char *where_a, const char *where_b,
                              const char *advice);
void report_print_json(json_t *value);

static inline unsigned report_number(json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}
