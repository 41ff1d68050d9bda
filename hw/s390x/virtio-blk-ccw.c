/*
 * virtio-blk-ccw: a block device on the CCW transport.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/block/virtio-blk.h"
#include "hw/s390x/virtio-ccw.h"

typedef struct VirtIOBlockCCW {
    VirtIOCCWProxy proxy;
    VirtIOBlock blk;
} VirtIOBlockCCW;

static bool virtio_blk_ccw_realize(Device *dev, Error **errp)
{
    VirtIOBlockCCW *ccw = container_of(dev, VirtIOBlockCCW, proxy.dev);

    virtio_ccw_auto_queues(&ccw->proxy, virtio_blk_plan(&ccw->blk, dev));
    return virtio_blk_realize(&ccw->blk, errp) && virtio_ccw_plug(&ccw->proxy, errp);
}

static const PropGroup groups[] = {
    VIRTIO_CCW_PROP_GROUP,
    VIRTIO_BLK_PROP_GROUPS(offsetof(VirtIOBlockCCW, blk)),
    { 0 },
};

static DeviceType virtio_blk_ccw = {
    .name = "virtio-blk-ccw",
    .help = "a block device on the channel subsystem",
    .size = sizeof(VirtIOBlockCCW),
    .category = DEVICE_CATEGORY_STORAGE,
    .groups = groups,
    .realize = virtio_blk_ccw_realize,
};

VIRTIO_CCW_TYPE_REGISTER(virtio_blk_ccw)
