/*
 * virtio-balloon on PCI.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/misc/virtio-balloon.h"
#include "hw/virtio/virtio-pci.h"

typedef struct VirtIOBalloonPCI {
    VirtIOPCIProxy proxy;
    VirtIOBalloon balloon;
} VirtIOBalloonPCI;

static bool realize(VirtIOPCIProxy *proxy, Error **errp)
{
    VirtIOBalloon *balloon = &container_of(proxy, VirtIOBalloonPCI, proxy)->balloon;

    return virtio_balloon_realize(balloon, proxy->pci.dev.machine, errp) &&
           virtio_pci_plug(proxy, errp);
}

static const PropGroup groups[] = {
    VIRTIO_PCI_PROP_GROUPS,
    { "virtio-device", virtio_props, offsetof(VirtIOBalloonPCI, balloon.vdev.conf) },
    { "virtio-balloon-device", virtio_balloon_props, offsetof(VirtIOBalloonPCI, balloon) },
    {},
};

static const VirtIOPCIType virtio_balloon_pci = {
    .name = "virtio-balloon-pci",
    .help = "gives the guest's memory back to the host",
    .size = sizeof(VirtIOBalloonPCI),
    .vdev_offset = offsetof(VirtIOBalloonPCI, balloon.vdev),
    .transitional_id = VIRTIO_TRANS_ID_BALLOON,
    .class_code = PCI_CLASS_UNCLASSIFIED,
    .groups = groups,
    .realize = realize,
};
VIRTIO_PCI_TYPE_REGISTER(virtio_balloon_pci)
