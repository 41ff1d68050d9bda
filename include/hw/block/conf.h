/*
 * The properties that every kind of disk has.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/backend.h"

#define BLOCK_CONF_DISCARD_AUTO UINT32_MAX
#define BLOCK_CONF_MAX_BLOCK_SIZE (2 * MiB)

typedef struct BlockConf {
    char *drive;
    uint32_t logical_block_size, physical_block_size;
    uint32_t min_io_size, opt_io_size; /* bytes */
    uint32_t discard_granularity;      /* bytes, or BLOCK_CONF_DISCARD_AUTO */
    uint32_t cyls, heads, secs;        /* all 0: guess */
    OnOffAuto write_cache;
    bool share_rw;
    BlockOnError rerror, werror;
    int32_t bootindex;
} BlockConf;

typedef struct BlockGeometry {
    uint32_t cyls, heads, secs;
} BlockGeometry;

extern const Prop block_conf_props[];

/* Check what can be checked without the image. Context: realize. */
bool block_conf_validate(const BlockConf *conf, Error **errp);
/* Add the settings that a guest sees to @abi, under their properties' names. */
void block_conf_describe(const BlockConf *conf, json_t *abi);

/* Attach to conf->drive. @user has its name and callbacks; the rest comes from @conf. */
BlockBackend *block_conf_attach(const BlockConf *conf, BlockUser user, Error **errp);
/* Whether the disk starts with its write cache on. */
bool block_conf_write_cache(const BlockConf *conf, const BlockBackend *blk);
/* The geometry that was set, or else the usual one for the disk's size. */
BlockGeometry block_conf_geometry(const BlockConf *conf, const BlockBackend *blk);
