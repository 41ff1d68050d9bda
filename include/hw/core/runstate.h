/*
 * The seam through which a device asks for the machine to stop, reset or end.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

typedef enum RunRequest {
    RUN_REQUEST_POWER_OFF,      /* the guest turned itself off */
    RUN_REQUEST_RESET,          /* the guest asked for a reset, or triple-faulted */
    RUN_REQUEST_IO_ERROR,       /* requests are held: pause until "cont" */
    RUN_REQUEST_INTERNAL_ERROR, /* the accelerator cannot go on; it has said why */
    RUN_REQUEST_QUIT,           /* the user asked, on the console */
    RUN_REQUEST_PANIC,          /* the guest's kernel has panicked */
    RUN_REQUEST_CRASH_LOADED,   /* the same, but a crash kernel takes over */
    RUN_REQUEST_WATCHDOG,       /* the guest has not served its watchdog */
} RunRequest;

/* Context: start-up. The hook runs on the requesting thread, and must not block. */
void runstate_set_hook(void (*hook)(RunRequest request));

/* The main loop carries it out later. Context: any thread. */
void runstate_request(RunRequest request);
