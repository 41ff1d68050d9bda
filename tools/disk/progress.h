/*
 * A progress bar on standard error.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

typedef struct Progress {
    const char *step;     /* its label; with NULL nothing is drawn */
    uint64_t done, total; /* bytes */
    char *drawn;
} Progress;

/* It shows 100% only if @finished. */
void progress_draw(Progress *bar, bool finished);
/* End its line. */
void progress_clear(Progress *bar);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Progress, progress_clear)
