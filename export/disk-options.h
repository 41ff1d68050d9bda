/*
 * The options that every exported disk has, whatever the device type. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "export/export-type.h"
#include "hw/block/conf.h"

typedef struct ExportBlockSizes {
    uint32_t logical, physical;
} ExportBlockSizes;

extern const Prop export_block_size_props[];

/* Fill in @block from the options. It borrows common->node_name. */
bool export_configure_disk(BlockConf *block, const ExportConf *common,
                           const ExportBlockSizes *sizes, Error **errp);
