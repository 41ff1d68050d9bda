/*
 * The systemd units that serve an offloaded domain's disks.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/offload.h"

/* The name of both units, less ".service" and ".socket". */
char *offload_unit_name(const OffloadResult *result);
/* Write both into @directory. Only @user can open the disks. No other text is overwritten. */
bool offload_write_units(const OffloadResult *result, const char *directory, const char *user,
                         Error **errp);
/* Whether @text is UTF-8 without control characters, as a path in a unit or in XML must be. */
bool offload_is_plain_text(const char *text);
