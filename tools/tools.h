/*
 * The subcommands. Each gets the arguments from its own name on, and returns the exit status.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

int bench_main(int argc, char **argv);
int explain_main(int argc, char **argv);
int serve_main(int argc, char **argv);
