/*
 * Lines and tables of text that others wrote, which must not reach a terminal as control codes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

/* Add a line to @out, or with NULL print it. */
void text_line(GString *out, const char *fmt, ...) G_GNUC_PRINTF(2, 3);

typedef struct TextTable TextTable;

/* A column whose head starts with '?' is left out if none of its cells has text. */
TextTable *text_table_new(const char *const *heads);
void text_table_free(TextTable *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TextTable, text_table_free)

/* The next cell, row after row. NULL shows as "-". */
void text_table_add(TextTable *table, const char *text);
void text_table_print(const TextTable *table, FILE *out);
