/*
 * The run state, as start-up and shut-down see it.
 *
 * Context: the main thread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/setup.h"
#include "system/vm.h"

/* Take over setup->machine, which may be NULL, paused. NULL: the machine is about to be freed. */
void run_state_attach(const Setup *setup);
/* Emit SHUTDOWN for the host's @reason, and end the process with 0. */
void run_state_quit(const char *reason);
/* Run the main loop until somebody asks for the end. Returns the exit status. */
int run_state_loop(void);
/* Pause for good, with no event. */
void run_state_halt(void);
