/*
 * How QMP commands name a device. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine.h"

/* By its id or by its path. */
Device *qmp_find_device(const char *path, Error **errp);
/* The same in vm_awaited_machine(), or NULL. */
Device *qmp_awaited_device(const char *path);

/* An item of the replies that list properties. */
extern const PropType qmp_property_type;
