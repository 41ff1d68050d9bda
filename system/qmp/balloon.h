/*
 * The balloon's part in qom-get and qom-set. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/device.h"

/* NULL unless @dev is a balloon, and @property is its statistics. */
json_t *qmp_balloon_get(const Device *dev, const char *property);
bool qmp_balloon_set_interval(const Device *dev, json_t *value, Error **errp);
