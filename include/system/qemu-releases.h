/*
 * Which machine types each release of QEMU has, for the audit.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine-type.h"

/* The version of a release such as "7.2" or "7.2.22". 0 on error. */
unsigned qemu_version_parse(const char *text, Error **errp);
/* What that release takes the unversioned @name (NULL: its default) for. */
const MachineType *qemu_resolve_unversioned(unsigned version, const char *name);
/* The oldest type of @family that the release still has. */
const MachineType *qemu_oldest_type(unsigned version, const MachineFamily *family);
