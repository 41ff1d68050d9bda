/*
 * How a device's properties get their values. Private to hw/core.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine-type.h"

/* An entry of Machine.globals. */
typedef struct GlobalProp {
    char *driver, *property;
    json_t *value;
} GlobalProp;

/* Set the defaults, then the machine type's values, the -global ones and the members of @opts. */
bool device_props_init(Device *dev, json_t *opts, Error **errp);
void device_props_free(Device *dev);
