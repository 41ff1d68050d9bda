/*
 * Lines and tables of text that others wrote.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/audit/text-table.h"

#define COLUMNS_MAX 16
#define COLUMN_GAP 2
/* A longer cell pushes the rest of its own row aside, and not that of every row. */
#define WIDTH_MAX 200
#define CHUNK_SIZE 65536

struct TextTable {
    GStringChunk *strings;
    GPtrArray *cells;
    unsigned columns;
    long widths[COLUMNS_MAX];
    bool shown[COLUMNS_MAX];
};

static char *sanitize(char *text)
{
    for (char *c = text; *c; c++) {
        *c = g_ascii_iscntrl(*c) ? '?' : *c;
    }
    return text;
}

void text_line(GString *out, const char *fmt, ...)
{
    g_autofree char *line = NULL;
    va_list args;

    va_start(args, fmt);
    line = sanitize(g_strdup_vprintf(fmt, args));
    va_end(args);
    if (out) {
        g_string_append_c(g_string_append(out, line), '\n');
    } else {
        puts(line);
    }
}

TextTable *text_table_new(const char *const *heads)
{
    TextTable *table = g_new0(TextTable, 1);

    table->strings = g_string_chunk_new(CHUNK_SIZE);
    table->cells = g_ptr_array_new();
    table->columns = g_strv_length((char **)heads);
    assert(table->columns <= COLUMNS_MAX);
    for (unsigned i = 0; i < table->columns; i++) {
        text_table_add(table, heads[i] + (*heads[i] == '?'));
        table->shown[i] = *heads[i] != '?';
    }
    return table;
}

void text_table_free(TextTable *table)
{
    g_string_chunk_free(table->strings);
    g_ptr_array_unref(table->cells);
    g_free(table);
}

void text_table_add(TextTable *table, const char *text)
{
    unsigned column = table->cells->len % table->columns;
    char *cell = sanitize(g_string_chunk_insert(table->strings, text ?: "-"));

    g_ptr_array_add(table->cells, cell);
    table->widths[column] = CLAMP(g_utf8_strlen(cell, -1), table->widths[column], WIDTH_MAX);
    table->shown[column] |= text != NULL;
}

void text_table_print(const TextTable *table, FILE *out)
{
    g_autoptr(GString) line = g_string_new(NULL);

    for (unsigned i = 0; i < table->cells->len; i++) {
        const char *cell = table->cells->pdata[i];
        unsigned column = i % table->columns;

        if (table->shown[column]) {
            long padding = MAX(table->widths[column] - g_utf8_strlen(cell, -1), 0) + COLUMN_GAP;

            for (g_string_append(line, cell); padding; padding--) {
                g_string_append_c(line, ' ');
            }
        }
        if (column == table->columns - 1) {
            fprintf(out, "%s\n", g_strchomp(line->str));
            g_string_truncate(line, 0);
        }
    }
}
