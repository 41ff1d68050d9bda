/*
 * vhost-user-scsi on PCI.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/vhost-scsi.h"
#include "hw/virtio/virtio-pci.h"

typedef struct VhostUserSCSIPCI {
    VirtIOPCIProxy proxy;
    VhostUserSCSI scsi;
} VhostUserSCSIPCI;

static VhostUserSCSI *scsi_of(Device *dev)
{
    return &container_of(dev, VhostUserSCSIPCI, proxy.pci.dev)->scsi;
}

static bool vhost_user_scsi_pci_probe(Device *dev, Error **errp)
{
    return vhost_user_scsi_probe(scsi_of(dev), dev, errp);
}

static bool vhost_user_scsi_pci_realize(VirtIOPCIProxy *proxy, Error **errp)
{
    VhostUserSCSI *scsi = scsi_of(&proxy->pci.dev);

    virtio_pci_auto_queues(proxy, vhost_scsi_plan(&scsi->vu.vhost, &scsi->common, &proxy->pci.dev));
    return vhost_user_scsi_realize(scsi, errp) && virtio_pci_plug(proxy, errp);
}

static void vhost_user_scsi_pci_finalize(Device *dev)
{
    vhost_user_finalize(&scsi_of(dev)->vu);
}

static const PropGroup groups[] = {
    VIRTIO_PCI_PROP_GROUPS,
    VHOST_USER_SCSI_PROP_GROUPS(offsetof(VhostUserSCSIPCI, scsi)),
    {},
};

static const VirtIOPCIType vhost_user_scsi_pci = {
    .name = "vhost-user-scsi-pci",
    .help = "a SCSI controller that a vhost-user backend serves",
    .size = sizeof(VhostUserSCSIPCI),
    .vdev_offset = offsetof(VhostUserSCSIPCI, scsi.vu.vhost.vdev),
    .category = DEVICE_CATEGORY_STORAGE,
    .transitional_id = VIRTIO_TRANS_ID_SCSI,
    .class_code = PCI_CLASS_STORAGE_SCSI,
    .groups = groups,
    .probe = vhost_user_scsi_pci_probe,
    .realize = vhost_user_scsi_pci_realize,
    .finalize = vhost_user_scsi_pci_finalize,
};

VIRTIO_PCI_TYPE_REGISTER(vhost_user_scsi_pci)
