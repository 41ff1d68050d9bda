/*
 * There is no USB. Management tools add a controller unasked, so an empty one is left out.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/options/table.h"

/* The device types that are left out with a note. NULL-terminated. */
extern const char *const option_usb_controllers[];

/* Whether the -device with @opts, which may be NULL, is a USB controller or would sit on one. */
bool option_is_usb_device(json_t *opts);
/* Leave such a controller out, with a note; refuse anything else. */
bool option_add_usb_device(const OptionUse *use, json_t *opts, Error **errp);
/* -usb */
bool option_add_usb(const OptionUse *use, Error **errp);
