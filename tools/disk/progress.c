/*
 * A progress bar on standard error.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/disk/progress.h"

#define BAR_WIDTH 30
#define PERCENT 100

void progress_draw(Progress *bar, bool finished)
{
    double part = (double)MIN(bar->done, bar->total) / (double)MAX(bar->total, 1);
    int percent = finished ? PERCENT : MIN((int)(part * PERCENT), PERCENT - 1);
    g_autofree char *size = g_format_size_full(bar->total, G_FORMAT_SIZE_IEC_UNITS);
    g_autofree char *marks = g_strnfill(percent * BAR_WIDTH / PERCENT, '#');
    g_autofree char *line =
        g_strdup_printf("[%-*s] %3d%% of %-12s", BAR_WIDTH, marks, percent, size);

    if (bar->step && g_strcmp0(line, bar->drawn) != 0) {
        fprintf(stderr, "\r%-10s %s", bar->step, line);
        g_free(bar->drawn);
        bar->drawn = g_steal_pointer(&line);
    }
}

void progress_clear(Progress *bar)
{
    if (bar->drawn) {
        fputc('\n', stderr);
        g_clear_pointer(&bar->drawn, g_free);
    }
}
