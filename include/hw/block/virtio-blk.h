/*
 * The virtio-blk device, whatever its transport. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/block/conf.h"
#include "hw/virtio/virtio.h"

#define VIRTIO_BLK_AUTO_NUM_QUEUES UINT16_MAX

typedef struct VirtIOBlockConf {
    BlockConf block;
    char *serial;
    uint32_t num_queues, queue_size;
    uint32_t max_discard_sectors, max_write_zeroes_sectors;
    bool seg_max_adjust, config_wce, wce_if_config_wce;
    bool discard, write_zeroes, report_discard_granularity;
    /* Not properties: an export's. */
    bool read_only, no_geometry;
    void (*active_changed)(void *vblk, bool active);
} VirtIOBlockConf;

typedef struct VirtIOBlock {
    VirtIODevice vdev;
    VirtIOBlockConf conf;
    BlockBackend *blk;
    BlockChannel **channels; /* by lane */
    BlockGeometry geometry;
    bool read_only;
    /* Iothreads read these. */
    uint64_t sectors;
    bool write_cache;
} VirtIOBlock;

extern const Prop virtio_blk_props[];

/* The property groups of a VirtIOBlock at offset @at of a device. */
#define VIRTIO_BLK_PROP_GROUPS(at)                                                                 \
    { "virtio-device", virtio_props, (at) + offsetof(VirtIOBlock, vdev.conf) },                    \
        { NULL, virtio_thread_props, (at) + offsetof(VirtIOBlock, vdev.threads) },                 \
        { NULL, block_conf_props, (at) + offsetof(VirtIOBlock, conf.block) },                      \
    {                                                                                              \
        "virtio-blk-device", virtio_blk_props, (at) + offsetof(VirtIOBlock, conf)                  \
    }

/* A binding's realize hook: plan, let the transport resolve AUTO in the plan, then realize. */
QueuePlan *virtio_blk_plan(VirtIOBlock *vblk, Device *dev);
bool virtio_blk_realize(VirtIOBlock *vblk, Error **errp);
