/*
 * vhost-user-blk on PCI.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/block/vhost-user-blk.h"
#include "hw/virtio/virtio-pci.h"

typedef struct VhostUserBlkPCI {
    VirtIOPCIProxy proxy;
    VhostUserBlk blk;
} VhostUserBlkPCI;

static VhostUserBlk *blk_of(Device *dev)
{
    return &container_of(dev, VhostUserBlkPCI, proxy.pci.dev)->blk;
}

static bool vhost_user_blk_pci_probe(Device *dev, Error **errp)
{
    return vhost_user_blk_probe(blk_of(dev), dev, errp);
}

static bool vhost_user_blk_pci_realize(VirtIOPCIProxy *proxy, Error **errp)
{
    VhostUserBlk *blk = blk_of(&proxy->pci.dev);

    virtio_pci_auto_queues(proxy, vhost_user_blk_plan(blk, &proxy->pci.dev));
    return vhost_user_blk_realize(blk, errp) && virtio_pci_plug(proxy, errp);
}

static void vhost_user_blk_pci_finalize(Device *dev)
{
    vhost_user_finalize(&blk_of(dev)->vu);
}

static const PropGroup groups[] = {
    VIRTIO_PCI_PROP_GROUPS,
    VHOST_USER_BLK_PROP_GROUPS(offsetof(VhostUserBlkPCI, blk)),
    {},
};

static const VirtIOPCIType vhost_user_blk_pci = {
    .name = "vhost-user-blk-pci",
    .help = "a virtio-blk disk that a vhost-user backend serves",
    .size = sizeof(VhostUserBlkPCI),
    .vdev_offset = offsetof(VhostUserBlkPCI, blk.vu.vhost.vdev),
    .category = DEVICE_CATEGORY_STORAGE,
    .transitional_id = VIRTIO_TRANS_ID_BLOCK,
    .class_code = PCI_CLASS_STORAGE_SCSI,
    .groups = groups,
    .probe = vhost_user_blk_pci_probe,
    .realize = vhost_user_blk_pci_realize,
    .finalize = vhost_user_blk_pci_finalize,
};

VIRTIO_PCI_TYPE_REGISTER(vhost_user_blk_pci)
