/*
 * vhost-scsi on PCI.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/vhost-scsi.h"
#include "hw/virtio/virtio-pci.h"

typedef struct VhostSCSIPCI {
    VirtIOPCIProxy proxy;
    VhostSCSI scsi;
} VhostSCSIPCI;

static VhostSCSI *scsi_of(Device *dev)
{
    return &container_of(dev, VhostSCSIPCI, proxy.pci.dev)->scsi;
}

static bool vhost_scsi_pci_probe(Device *dev, Error **errp)
{
    return vhost_scsi_probe(scsi_of(dev), errp);
}

static bool vhost_scsi_pci_realize(VirtIOPCIProxy *proxy, Error **errp)
{
    VhostSCSI *scsi = scsi_of(&proxy->pci.dev);

    virtio_pci_auto_queues(proxy, vhost_scsi_plan(&scsi->vhost, &scsi->common, &proxy->pci.dev));
    return vhost_scsi_realize(scsi, errp) && virtio_pci_plug(proxy, errp);
}

static void vhost_scsi_pci_finalize(Device *dev)
{
    vhost_scsi_finalize(scsi_of(dev));
}

static const PropGroup groups[] = {
    VIRTIO_PCI_PROP_GROUPS,
    VHOST_SCSI_PROP_GROUPS(offsetof(VhostSCSIPCI, scsi)),
    {},
};

static const VirtIOPCIType vhost_scsi_pci = {
    .name = "vhost-scsi-pci",
    .help = "a SCSI controller for a LIO target in the host's kernel",
    .size = sizeof(VhostSCSIPCI),
    .vdev_offset = offsetof(VhostSCSIPCI, scsi.vhost.vdev),
    .category = DEVICE_CATEGORY_STORAGE,
    .transitional_id = VIRTIO_TRANS_ID_SCSI,
    .class_code = PCI_CLASS_STORAGE_SCSI,
    .groups = groups,
    .probe = vhost_scsi_pci_probe,
    .realize = vhost_scsi_pci_realize,
    .finalize = vhost_scsi_pci_finalize,
};

VIRTIO_PCI_TYPE_REGISTER(vhost_scsi_pci)
