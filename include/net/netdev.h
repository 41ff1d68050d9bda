/*
 * The host's ends of NICs. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

/* Check the options of a -netdev. Opens nothing. */
bool netdev_check(json_t *opts, Error **errp);
/* Open it, before the devices are realized and before the sandbox closes. */
bool netdev_add(json_t *opts, Error **errp);
/* When the devices are gone. */
void netdev_close_all(void);
