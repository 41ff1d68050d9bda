/*
 * The options that every exported disk has, whatever the device type.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/disk-options.h"

const Prop export_block_size_props[] = {
    PROP(SIZE, "logical-block-size", ExportBlockSizes, logical, "512", "the smallest unit of I/O",
         .min = BLOCK_SECTOR_SIZE, .max = BLOCK_CONF_MAX_BLOCK_SIZE),
    PROP(SIZE, "physical-block-size", ExportBlockSizes, physical, NULL,
         "the smallest unit that is written without reading; else the logical size",
         .min = BLOCK_SECTOR_SIZE, .max = BLOCK_CONF_MAX_BLOCK_SIZE),
    { 0 },
};

bool export_configure_disk(BlockConf *block, const ExportConf *common,
                           const ExportBlockSizes *sizes, Error **errp)
{
    uint32_t physical = sizes->physical ?: sizes->logical;

    if (!common->node_name) {
        return error_setg(errp, "parameter 'node-name' is missing");
    }
    if (!is_power_of_2(sizes->logical) || !is_power_of_2(physical) || physical < sizes->logical) {
        return error_setg(errp, "logical-block-size and physical-block-size must be powers of 2, "
                                "and the physical size no smaller");
    }
    props_set_defaults(block_conf_props, block);
    block->drive = common->node_name;
    block->logical_block_size = sizes->logical;
    block->physical_block_size = physical;
    block->write_cache = common->writethrough ? ON_OFF_AUTO_OFF : ON_OFF_AUTO_ON;
    block->share_rw = common->share_rw;
    block->rerror = common->rerror;
    block->werror = common->werror;
    return true;
}
