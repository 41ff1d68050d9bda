/*
 * virtio-blk on MMIO.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/block/virtio-blk.h"
#include "hw/virtio/virtio-mmio.h"

typedef struct VirtIOBlockMMIO {
    VirtIOMMIOProxy proxy;
    VirtIOBlock blk;
} VirtIOBlockMMIO;

static bool virtio_blk_mmio_realize(VirtIOMMIOProxy *proxy, Error **errp)
{
    VirtIOBlock *blk = &container_of(proxy, VirtIOBlockMMIO, proxy)->blk;

    /* All queues would share one interrupt, so AUTO is left to the core, which gives one. */
    virtio_blk_plan(blk, &proxy->dev);
    return virtio_blk_realize(blk, errp);
}

static const PropGroup virtio_blk_mmio_groups[] = {
    VIRTIO_BLK_PROP_GROUPS(offsetof(VirtIOBlockMMIO, blk)),
    {},
};

static const VirtIOMMIOType virtio_blk_mmio_type = {
    .name = "virtio-blk-device",
    .help = "virtio disk on MMIO",
    .size = sizeof(VirtIOBlockMMIO),
    .vdev_offset = offsetof(VirtIOBlockMMIO, blk.vdev),
    .category = DEVICE_CATEGORY_STORAGE,
    .groups = virtio_blk_mmio_groups,
    .realize = virtio_blk_mmio_realize,
};
VIRTIO_MMIO_TYPE_REGISTER(virtio_blk_mmio_type)
