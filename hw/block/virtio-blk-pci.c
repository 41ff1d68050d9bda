/*
 * virtio-blk on PCI.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/block/virtio-blk.h"
#include "hw/virtio/virtio-pci.h"

typedef struct VirtIOBlockPCI {
    VirtIOPCIProxy proxy;
    VirtIOBlock blk;
} VirtIOBlockPCI;

static bool virtio_blk_pci_realize(VirtIOPCIProxy *proxy, Error **errp)
{
    VirtIOBlock *blk = &container_of(proxy, VirtIOBlockPCI, proxy)->blk;

    /* A queue per vCPU completes each request where it was submitted, with no IPI. */
    virtio_pci_auto_queues(proxy, virtio_blk_plan(blk, &proxy->pci.dev));
    return virtio_blk_realize(blk, errp) && virtio_pci_plug(proxy, errp);
}

static const PropGroup virtio_blk_pci_groups[] = {
    VIRTIO_PCI_PROP_GROUPS,
    VIRTIO_BLK_PROP_GROUPS(offsetof(VirtIOBlockPCI, blk)),
    {},
};

static const VirtIOPCIType virtio_blk_pci_type = {
    .name = "virtio-blk-pci",
    .help = "virtio disk",
    .size = sizeof(VirtIOBlockPCI),
    .vdev_offset = offsetof(VirtIOBlockPCI, blk.vdev),
    .category = DEVICE_CATEGORY_STORAGE,
    .transitional_id = VIRTIO_TRANS_ID_BLOCK,
    .class_code = PCI_CLASS_STORAGE_SCSI,
    .groups = virtio_blk_pci_groups,
    .realize = virtio_blk_pci_realize,
};
VIRTIO_PCI_TYPE_REGISTER(virtio_blk_pci_type)
