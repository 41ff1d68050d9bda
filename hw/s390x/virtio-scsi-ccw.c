/*
 * virtio-scsi-ccw: a SCSI controller on the CCW transport.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/s390x/virtio-ccw.h"
#include "hw/scsi/virtio-scsi.h"

typedef struct VirtIOSCSICCW {
    VirtIOCCWProxy proxy;
    VirtIOSCSI scsi;
} VirtIOSCSICCW;

static bool virtio_scsi_ccw_realize(Device *dev, Error **errp)
{
    VirtIOSCSICCW *ccw = container_of(dev, VirtIOSCSICCW, proxy.dev);

    virtio_ccw_auto_queues(&ccw->proxy, virtio_scsi_plan(&ccw->scsi, dev));
    return virtio_scsi_realize(&ccw->scsi, errp) && virtio_ccw_plug(&ccw->proxy, errp);
}

static const PropGroup groups[] = {
    VIRTIO_CCW_PROP_GROUP,
    VIRTIO_SCSI_PROP_GROUPS(offsetof(VirtIOSCSICCW, scsi)),
    { 0 },
};

static DeviceType virtio_scsi_ccw = {
    .name = "virtio-scsi-ccw",
    .help = "a SCSI controller on the channel subsystem",
    .size = sizeof(VirtIOSCSICCW),
    .category = DEVICE_CATEGORY_STORAGE,
    .groups = groups,
    .realize = virtio_scsi_ccw_realize,
};

VIRTIO_CCW_TYPE_REGISTER(virtio_scsi_ccw)
