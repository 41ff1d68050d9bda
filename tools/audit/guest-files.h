/*
 * The files that describe a fleet.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/config.h"

/* Whether the entry @input of SECTION_INPUT names a folder. */
bool guest_files_is_folder(const ConfigEntry *input);

/*
 * Add @input to the SECTION_INPUT of @files. For a folder, add each of its files that may describe
 * a guest, in the order of their names. It is an error if there is none.
 */
bool guest_files_add(Config *files, const ConfigEntry *input, Error **errp);
