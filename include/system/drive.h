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

/* What the drives so far have taken. Starts zeroed. */
typedef struct DriveNumbers {
    unsigned none, virtio;
    uint32_t ide_taken; /* a bit for each index */
} DriveNumbers;

/* Check the options of -drive (@opts is borrowed). Opens nothing. */
Drive *drive_new(json_t *opts, DriveNumbers *numbers, Error **errp);
void drive_free(Drive *drive);
const char *drive_id(const Drive *drive);
/* A list with the options of each -device that the drive adds to @machine. */
json_t *drive_devices(const Drive *drive, Machine *machine);
/* Its nodes, as blockdev-add would take them. Borrowed; NULL if the drive is empty. */
json_t *drive_node_opts(const Drive *drive);
/* Open the nodes, so that blk_attach() finds them by the drive's id. */
bool drive_open(const Drive *drive, Error **errp);

/* The nodes of a CD-ROM with that file= and format=, which may be NULL. Releases the BQL. */
json_t *drive_medium_opts(const char *file, const char *format, Error **errp);
