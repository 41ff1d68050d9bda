/*
 * vhost-user-scsi: a SCSI controller whose disks are in another process.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/vhost-scsi-common.h"

const Prop vhost_user_scsi_props[] = {
    PROP(BOOL, "hotplug", VhostUserSCSI, common.scsi.hotplug, "on",
         "report disks that come and go, if the backend can"),
    PROP(BOOL, "param_change", VhostUserSCSI, common.scsi.param_change, "on",
         "report disks that change their size, if the backend can"),
    {},
};

static const VhostSCSICommonConf *conf_of(VirtIODevice *vdev)
{
    return &container_of(vdev, VhostUserSCSI, vu.vhost.vdev)->common;
}

static void vhost_user_scsi_read_config(VirtIODevice *vdev, uint8_t *config)
{
    virtio_scsi_conf_fill(&conf_of(vdev)->scsi, vdev->plan.count, config);
}

static void vhost_user_scsi_describe(VirtIODevice *vdev, json_t *abi)
{
    vhost_describe(&vhost_user_of(vdev)->vhost, abi);
    vhost_scsi_common_describe(conf_of(vdev), abi);
}

static const VirtIODeviceOps vhost_user_scsi_ops = {
    .device_id = VIRTIO_ID_SCSI,
    .read_config = vhost_user_scsi_read_config,
    .write_config = vhost_scsi_common_write_config,
    .describe = vhost_user_scsi_describe,
    VHOST_USER_DEVICE_OPS,
};

bool vhost_user_scsi_probe(VhostUserSCSI *scsi, Device *dev, Error **errp)
{
    static const VhostUserLayout layout = { .fixed_queues = VIRTIO_SCSI_FIXED_QUEUES };

    return vhost_user_probe(&scsi->vu, dev, &layout, errp);
}

bool vhost_user_scsi_realize(VhostUserSCSI *scsi, Error **errp)
{
    uint64_t features;

    return vhost_scsi_common_features(&scsi->common, &features, errp) &&
           vhost_user_init(&scsi->vu, &vhost_user_scsi_ops, features,
                           sizeof(struct virtio_scsi_config), scsi->common.scsi.virtqueue_size,
                           errp);
}
