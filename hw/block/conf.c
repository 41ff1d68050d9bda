/*
 * The properties that every kind of disk has.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/block/conf.h"

#define MAX_CYLS 65535
#define MAX_HEADS 255
#define MAX_SECS 255

/* The geometry that ATA disks report. */
#define USUAL_HEADS 16
#define USUAL_SECS 63
#define USUAL_MIN_CYLS 2
#define USUAL_MAX_CYLS 16383

const Prop block_conf_props[] = {
    PROP(STRING, "drive", BlockConf, drive, NULL, "the id of a -drive, or the name of a node"),
    PROP(SIZE, "logical_block_size", BlockConf, logical_block_size, "512",
         "the smallest unit of I/O, a power of 2", .min = BLOCK_SECTOR_SIZE,
         .max = BLOCK_CONF_MAX_BLOCK_SIZE),
    PROP(SIZE, "physical_block_size", BlockConf, physical_block_size, "512",
         "the smallest unit that is written without reading, a power of 2",
         .min = BLOCK_SECTOR_SIZE, .max = BLOCK_CONF_MAX_BLOCK_SIZE),
    PROP(SIZE, "min_io_size", BlockConf, min_io_size, "0", "the smallest efficient request"),
    PROP(SIZE, "opt_io_size", BlockConf, opt_io_size, "0", "the most efficient request"),
    PROP(SIZE, "discard_granularity", BlockConf, discard_granularity, "4294967295",
         "the smallest discard that frees space"),
    PROP(UINT, "cyls", BlockConf, cyls, "0", "cylinders; 0 to guess", .max = MAX_CYLS),
    PROP(UINT, "heads", BlockConf, heads, "0", "heads; 0 to guess", .max = MAX_HEADS),
    PROP(UINT, "secs", BlockConf, secs, "0", "sectors per track; 0 to guess", .max = MAX_SECS),
    PROP(ON_OFF_AUTO, "write-cache", BlockConf, write_cache, "auto",
         "complete writes before they are stable"),
    PROP(BOOL, "share-rw", BlockConf, share_rw, "off", "let others write to the image too"),
    PROP(ENUM, "rerror", BlockConf, rerror, "auto", "what to do when a read fails",
         .choices = block_on_error_names),
    PROP(ENUM, "werror", BlockConf, werror, "auto", "what to do when a write fails",
         .choices = block_on_error_names),
    PROP(INT, "bootindex", BlockConf, bootindex, "-1", "its place in the boot order"),
    PROP_FIXED("account-invalid", "auto", "invalid requests are always counted"),
    PROP_FIXED("account-failed", "auto", "failed requests are always counted"),
    PROP_FIXED("backend_defaults", "auto", "the host's storage never decides what a guest sees"),
    {},
};

static bool check_power_of_2(const char *name, uint32_t size, Error **errp)
{
    return is_power_of_2(size) ||
           error_setg(errp, "%s must be a power of 2, not %" PRIu32, name, size);
}

static bool check_multiple(const BlockConf *conf, const char *name, uint32_t size, Error **errp)
{
    return size % conf->logical_block_size == 0 ||
           error_setg(errp, "%s must be a multiple of logical_block_size (%" PRIu32 ")", name,
                      conf->logical_block_size);
}

static bool check_sizes(const BlockConf *conf, Error **errp)
{
    if (!check_power_of_2("logical_block_size", conf->logical_block_size, errp) ||
        !check_power_of_2("physical_block_size", conf->physical_block_size, errp)) {
        return false;
    }
    if (conf->logical_block_size > conf->physical_block_size) {
        error_setg(errp, "logical_block_size must not exceed physical_block_size");
        error_append_hint(errp, "add physical_block_size=%" PRIu32, conf->logical_block_size);
        return false;
    }
    /* Both virtio-blk and SCSI have 16 bits for it. */
    if (conf->min_io_size / conf->logical_block_size > UINT16_MAX) {
        return error_setg(errp, "min_io_size must not exceed %d logical blocks", UINT16_MAX);
    }
    return check_multiple(conf, "min_io_size", conf->min_io_size, errp) &&
           check_multiple(conf, "opt_io_size", conf->opt_io_size, errp) &&
           (conf->discard_granularity == BLOCK_CONF_DISCARD_AUTO ||
            check_multiple(conf, "discard_granularity", conf->discard_granularity, errp));
}

bool block_conf_validate(const BlockConf *conf, Error **errp)
{
    if (!conf->drive || !*conf->drive) {
        error_setg(errp, "the property 'drive' is not set");
        error_append_hint(errp, "add drive=ID, and -drive if=none,id=ID,format=raw,file=PATH");
        return false;
    }
    if ((conf->cyls || conf->heads || conf->secs) && !(conf->cyls && conf->heads && conf->secs)) {
        return error_setg(errp, "cyls, heads and secs must be given together");
    }
    return check_sizes(conf, errp);
}

void block_conf_describe(const BlockConf *conf, json_t *abi)
{
    static const char *const visible[] = {
        "logical_block_size",
        "physical_block_size",
        "min_io_size",
        "opt_io_size",
        "discard_granularity",
        "cyls",
        "heads",
        "secs",
    };

    for (size_t i = 0; i < G_N_ELEMENTS(visible); i++) {
        json_object_set_new(abi, visible[i],
                            prop_get(props_find(block_conf_props, visible[i]), conf));
    }
}

BlockBackend *block_conf_attach(const BlockConf *conf, BlockUser user, Error **errp)
{
    user.share_rw = conf->share_rw;
    user.block_size = conf->logical_block_size;
    user.rerror = conf->rerror;
    user.werror = conf->werror;
    return blk_attach(conf->drive, &user, errp);
}

bool block_conf_write_cache(const BlockConf *conf, const BlockBackend *blk)
{
    if (conf->write_cache == ON_OFF_AUTO_AUTO) {
        return blk_default_write_cache(blk);
    }
    return conf->write_cache == ON_OFF_AUTO_ON;
}

BlockGeometry block_conf_geometry(const BlockConf *conf, const BlockBackend *blk)
{
    uint64_t cyls = blk_size(blk) / BLOCK_SECTOR_SIZE / USUAL_HEADS / USUAL_SECS;

    if (conf->cyls) {
        return (BlockGeometry){ conf->cyls, conf->heads, conf->secs };
    }
    return (BlockGeometry){ CLAMP(cyls, USUAL_MIN_CYLS, USUAL_MAX_CYLS), USUAL_HEADS, USUAL_SECS };
}
