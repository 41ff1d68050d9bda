/*
 * -drive: the older, shorter way to describe a node, its name and maybe its device.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/props.h"

typedef struct Drive Drive;
typedef struct Machine Machine;

/*
 * Check the options of -drive (@opts is borrowed). Opens nothing. @index numbers the drives that
 * have no id.
 */
Drive *drive_new(json_t *opts, unsigned index, Error **errp);
void drive_free(Drive *drive);
const char *drive_id(const Drive *drive);
/* A list with the options of each -device that the drive adds to @machine. */
json_t *drive_devices(const Drive *drive, Machine *machine);
/* Its nodes, as blockdev-add would take them. Borrowed. */
json_t *drive_node_opts(const Drive *drive);
/* Open the nodes, so that blk_attach() finds them by the drive's id. */
bool drive_open(const Drive *drive, Error **errp);
