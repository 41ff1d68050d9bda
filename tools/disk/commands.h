/*
 * The commands of "virtlane disk".
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "tools/disk/disk.h"

typedef struct DiskOptions {
    Session session;
    char *disk_id, *format, *speed, **operands;
    gboolean force, plain;
} DiskOptions;

/* The server holds the image of @disk. */
typedef bool DiskCommand(DiskOptions *options, Disk *disk, Error **errp);

DiskCommand disk_resize_command, disk_throttle_command;
DiskCommand disk_move_command, disk_snapshot_command, disk_commit_command;
