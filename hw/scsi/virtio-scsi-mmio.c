/*
 * virtio-scsi-device: the SCSI controller on the MMIO transport.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/virtio-scsi.h"
#include "hw/virtio/virtio-mmio.h"

typedef struct VirtIOSCSIMMIO {
    VirtIOMMIOProxy proxy;
    VirtIOSCSI scsi;
} VirtIOSCSIMMIO;

static bool virtio_scsi_mmio_realize(VirtIOMMIOProxy *proxy, Error **errp)
{
    VirtIOSCSI *scsi = &container_of(proxy, VirtIOSCSIMMIO, proxy)->scsi;

    /* All queues share one interrupt, so AUTO is left to become 1. */
    virtio_scsi_plan(scsi, &proxy->dev);
    return virtio_scsi_realize(scsi, errp);
}

static const PropGroup groups[] = {
    VIRTIO_SCSI_PROP_GROUPS(offsetof(VirtIOSCSIMMIO, scsi)),
    { 0 },
};

static const VirtIOMMIOType virtio_scsi_mmio = {
    .name = "virtio-scsi-device",
    .help = "a SCSI controller on virtio-mmio",
    .size = sizeof(VirtIOSCSIMMIO),
    .vdev_offset = offsetof(VirtIOSCSIMMIO, scsi.vdev),
    .category = DEVICE_CATEGORY_STORAGE,
    .groups = groups,
    .realize = virtio_scsi_mmio_realize,
};

VIRTIO_MMIO_TYPE_REGISTER(virtio_scsi_mmio)
