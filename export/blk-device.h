/*
 * The virtio-blk device as exports set it up, whatever their transport. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "export/disk-options.h"
#include "hw/block/virtio-blk.h"

typedef struct ExportBlk {
    VirtIOBlock blk;
    char *serial;
    ExportBlockSizes sizes;
} ExportBlk;

extern const Prop export_blk_props[];

/* The options of an ExportBlk at offset @at of an export. */
/* clang-format off */
#define EXPORT_BLK_PROP_GROUPS(at)                                                                 \
    { NULL, export_block_size_props, (at) + offsetof(ExportBlk, sizes) },                          \
    { NULL, export_blk_props, (at) }
/* clang-format on */

/* The transport has filled in its part of the vdev. With @queue_size 0 the driver's side picks it.
 */
bool export_blk_realize(ExportBlk *device, const ExportConf *common, unsigned queue_size,
                        Error **errp);
