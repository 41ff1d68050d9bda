/*
 * virtio-scsi-pci: the SCSI controller on the PCI transport.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/virtio-scsi.h"
#include "hw/virtio/virtio-pci.h"

typedef struct VirtIOSCSIPCI {
    VirtIOPCIProxy proxy;
    VirtIOSCSI scsi;
} VirtIOSCSIPCI;

static bool virtio_scsi_pci_realize(VirtIOPCIProxy *proxy, Error **errp)
{
    VirtIOSCSI *scsi = &container_of(proxy, VirtIOSCSIPCI, proxy)->scsi;

    /* A request queue per vCPU, behind the control and event queues. */
    virtio_pci_auto_queues(proxy, virtio_scsi_plan(scsi, &proxy->pci.dev));
    return virtio_scsi_realize(scsi, errp) && virtio_pci_plug(proxy, errp);
}

static const PropGroup groups[] = {
    VIRTIO_PCI_PROP_GROUPS,
    VIRTIO_SCSI_PROP_GROUPS(offsetof(VirtIOSCSIPCI, scsi)),
    { 0 },
};

static const VirtIOPCIType virtio_scsi_pci = {
    .name = "virtio-scsi-pci",
    .help = "a SCSI controller on PCI",
    .size = sizeof(VirtIOSCSIPCI),
    .vdev_offset = offsetof(VirtIOSCSIPCI, scsi.vdev),
    .category = DEVICE_CATEGORY_STORAGE,
    .transitional_id = VIRTIO_TRANS_ID_SCSI,
    .class_code = PCI_CLASS_STORAGE_SCSI,
    .groups = groups,
    .realize = virtio_scsi_pci_realize,
};

VIRTIO_PCI_TYPE_REGISTER(virtio_scsi_pci)
