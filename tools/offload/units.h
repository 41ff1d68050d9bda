/*
 * The systemd units that serve an offloaded domain's disks.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/offload.h"

/* Whom the servers run as. */
#define UNIT_USER "virtlane"

/* The name of both units, less ".service" and ".socket". */
char *offload_unit_name(const OffloadResult *result);
/*
 * Write both into @directory. Only @user can open the disks. Other text is replaced only if it is
 * that of an earlier run for this domain, and is then kept under a name that ends in a tilde.
 */
bool offload_write_units(const OffloadResult *result, const char *directory, const char *user,
                         Error **errp);
/* Of this program, if it has no quote, backslash or dollar sign. */
char *offload_own_path(Error **errp);
