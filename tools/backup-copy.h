/*
 * The part of "virtlane backup" that moves the data.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

/* Redraw the progress bar of @step; at @total it ends its line. Silent unless @shown. */
void backup_progress(bool shown, const char *step, uint64_t done, uint64_t total);

/* Whether this build can do the next. */
bool backup_can_copy(Error **errp);
/* Copy the NBD export @name at the Unix @socket into the empty file @fd, sparsely, and sync it. */
bool backup_copy(const char *socket, const char *name, int fd, bool progress, Error **errp);
