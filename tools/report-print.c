/*
 * Prints the answers of "explain".
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/report.h"

void report_print_json(json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2));
    putchar('\n');
}

void report_print(json_t *report)
{
    report_print_json(report);
}
