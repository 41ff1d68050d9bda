/*
 * Drives: second names for nodes, with defaults for the device that attaches. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/backend.h"

typedef struct BlockDriveConf {
    bool write_cache;
    BlockOnError rerror, werror;
    bool snapshot; /* writes go to a temporary overlay */
} BlockDriveConf;

/*
 * Open the nodes that @opts (borrowed) describes, as the drive @id. "node-name" is optional. With
 * NULL the drive is empty, and only a tray can have it.
 */
bool block_drive_add(const char *id, json_t *opts, const BlockDriveConf *conf, Error **errp);
/* Check @opts as block_drive_add() would, but open nothing. */
bool block_drive_check(const char *id, json_t *opts, Error **errp);
/* The node of the drive @name, or else the node of that name. The error's code is ENODEV. */
BlockNode *block_lookup(const char *name, Error **errp);
/* The same for QMP, which names exactly one of a @device and a @node. */
BlockNode *block_lookup_either(const char *device, const char *node, Error **errp);
/* Of every node and drive, with NULL at the end. Free only the list. */
const char **block_names(void);
/* Give the device or the export @user the node @name, which differs from its own only in filters.
 */
bool block_change_node(const char *user, const char *name, Error **errp);
/* Whether @name is the id of a drive. */
bool block_is_drive(const char *name);
