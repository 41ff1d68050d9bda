/*
 * Live migration, as the rest of the system sees it. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

/* Probe, realize and start the machine's devices, and reset it. */
typedef bool MigrationMakeDevices(void *opaque, Error **errp);

/*
 * Wait for the guest at @uri, or for migrate-incoming if that is "defer". The board and the
 * accelerator have started. The devices are made only when their queue counts have arrived.
 */
bool migration_expect(const char *uri, MigrationMakeDevices *make_devices, void *opaque,
                      Error **errp);

/* Whether a guest is being sent or received. */
bool migration_in_progress(void);

/* Wait for a migration that ends without its peer. Releases the BQL and machine_turn meanwhile. */
void migration_await_end(void);

/* Cancel what is under way. Releases the BQL while it waits. */
void migration_shutdown(void);
