/*
 * The virtio-blk device, whatever its transport. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/block/conf.h"
#include "hw/virtio/virtio.h"

#define VIRTIO_BLK_AUTO_NUM_QUEUES UINT16_MAX
/* With seg-max-adjust=off: what fits a ring of 128 entries. */
#define VIRTIO_BLK_FIXED_SEG_MAX 126

typedef struct VirtIOBlockConf {
    BlockConf block;
    char *serial;
    uint32_t num_queues, queue_size;
    uint32_t max_discard_sectors, max_write_zeroes_sectors;
    bool seg_max_adjust, config_wce, wce_if_config_wce;
    bool discard, write_zeroes, report_discard_granularity;
    bool read_only; /* not a property: an export that is not writable */
} VirtIOBlockConf;

typedef struct VirtIOBlock {
    VirtIODevice vdev;
    VirtIOBlockConf conf;
    BlockBackend *blk;
    BlockChannel **channels; /* by lane */
    BlockGeometry geometry;
    bool read_only;
    bool write_cache; /* as the guest has set it */
    /* Iothreads read these. */
    uint64_t sectors;
    uint64_t known_sectors; /* to a guest that has arrived, until it runs; else 0 */
    bool write_back;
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
