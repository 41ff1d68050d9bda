/*
 * Passes the requests of devices up to whoever runs the machine.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/runstate.h"

static void (*request_hook)(RunRequest request);

void runstate_set_hook(void (*hook)(RunRequest request))
{
    request_hook = hook;
}

void runstate_request(RunRequest request)
{
    if (request_hook) {
        request_hook(request);
    }
}
