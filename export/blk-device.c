/*
 * The virtio-blk device as exports set it up.
 *
 * A running driver is not told about a restart, so for the same options the features and the
 * configuration space never change, in any release.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/blk-device.h"

#include <linux/virtio_blk.h>

const Prop export_blk_props[] = {
    PROP(STRING, "serial", ExportBlk, serial, NULL, "the serial number; 20 bytes are shown"),
    { 0 },
};

/* The strings stay their owners'. */
bool export_blk_realize(ExportBlk *device, const ExportConf *common, unsigned queue_size,
                        Error **errp)
{
    VirtIOBlockConf *conf = &device->blk.conf;
    VirtIODevice *vdev = &device->blk.vdev;

    if (!export_configure_disk(&conf->block, common, &device->sizes, errp)) {
        return false;
    }
    props_set_defaults(virtio_blk_props, conf);
    conf->serial = device->serial;
    conf->read_only = !common->writable;
    conf->queue_size = queue_size ?: conf->queue_size;
    conf->seg_max_adjust = queue_size; /* else it fits 128 entries, which QEMU picks */
    conf->config_wce = false;          /* nobody sends the setting again after a restart */
    if (!virtio_blk_realize(&device->blk, errp)) {
        return false;
    }
    /* A geometry would follow the size, which can change between two starts. */
    vdev->host_features &= ~BIT(VIRTIO_BLK_F_GEOMETRY);
    vdev->host_features |= BIT(VIRTIO_BLK_F_MQ) | BIT(VIRTIO_BLK_F_FLUSH);
    return true;
}
