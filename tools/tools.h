/*
 * The subcommands. Each gets the arguments from its own name on, and returns the exit status.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

/* Whether @word is -NAME or --NAME. */
static inline bool tool_is_flag(const char *word, const char *name)
{
    return word[0] == '-' && !strcmp(word + 1 + (word[1] == '-'), name);
}

int adopt_main(int argc, char **argv);
int backup_main(int argc, char **argv);
int bench_main(int argc, char **argv);
int disk_main(int argc, char **argv);
int doctor_main(int argc, char **argv);
int explain_main(int argc, char **argv);
int hook_main(int argc, char **argv);
int offload_main(int argc, char **argv);
int retune_main(int argc, char **argv);
int run_main(int argc, char **argv);
int serve_main(int argc, char **argv);
int top_main(int argc, char **argv);

/* What main() does with a command line of options, @words. Returns the exit status. */
int tool_run_options(char **words);
