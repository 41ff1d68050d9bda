/*
 * QEMU's machine types as the audit knows them: also those that virtlane's machine cannot run, and
 * which release has which.
 *
 * Where a name may be NULL, that stands for QEMU's default.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine-type.h"

/* The version of a release such as "7.2" or "7.2.22". 0 on error. */
unsigned qemu_version_parse(const char *text, Error **errp);

/* The family of the type @name, or NULL. A board that has no versions has no .prefix. */
const MachineFamily *qemu_family(const char *name);
/* Whether @name means another type after an upgrade, and has versioned forms. */
bool qemu_name_is_unversioned(const char *name);
/* Whether @name, which means @type, is one that only a distribution's QEMU has. */
bool qemu_name_is_downstream(const char *name, const MachineType *type);

/* What the release @version would take @name for, if it had that type. NULL if that is unknown. */
const MachineType *qemu_type_find(const char *name, unsigned version);
/* The type that the release @version added to @family. NULL if that is no release. */
const MachineType *qemu_family_type(const MachineFamily *family, unsigned version);
/* The oldest type of @family that the release still has. */
const MachineType *qemu_oldest_type(unsigned version, const MachineFamily *family);
/* @type if the release has it, or else the nearest of its family that it has. */
const MachineType *qemu_nearest_type(unsigned version, const MachineType *type);

/* Fail unless @wish is "latest", a version such as "7.2" or "rhel9.4.0", or a type. */
bool qemu_check_move(const char *wish, Error **errp);
/*
 * The name that @wish stands for in the family of @name, under the release @version. A type stands
 * for itself. NULL if the family has no such version.
 */
char *qemu_move_target(const char *wish, const char *name, unsigned version);
