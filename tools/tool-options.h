/*
 * The options of a subcommand.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

typedef struct ToolUsage {
    const char *name;
    const char *operands; /* for --help, unless an entry takes the remaining words */
    const char *summary;
    const GOptionEntry *entries;
} ToolUsage;

/* Takes the options out of *@argv. Answers --help, and exits then. */
bool tool_parse_options(const ToolUsage *usage, int *argc, char ***argv, Error **errp);
