/*
 * virtio-net on PCI.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/net/virtio-net.h"
#include "hw/virtio/virtio-pci.h"

#define PCI_CLASS_NETWORK_ETHERNET 0x020000

typedef struct VirtIONetPCI {
    VirtIOPCIProxy proxy;
    VirtIONet net;
} VirtIONetPCI;

static bool virtio_net_pci_realize(VirtIOPCIProxy *proxy, Error **errp)
{
    VirtIONet *net = &container_of(proxy, VirtIONetPCI, proxy)->net;

    return virtio_net_realize(net, &proxy->pci.dev, errp) && virtio_pci_plug(proxy, errp);
}

static const PropGroup virtio_net_pci_groups[] = {
    VIRTIO_PCI_PROP_GROUPS,
    VIRTIO_NET_PROP_GROUPS(offsetof(VirtIONetPCI, net)),
    {},
};

static const VirtIOPCIType virtio_net_pci_type = {
    .name = "virtio-net-pci",
    .help = "virtio network card",
    .size = sizeof(VirtIONetPCI),
    .vdev_offset = offsetof(VirtIONetPCI, net.vhost.vdev),
    .category = DEVICE_CATEGORY_NETWORK,
    .transitional_id = VIRTIO_TRANS_ID_NET,
    .class_code = PCI_CLASS_NETWORK_ETHERNET,
    .groups = virtio_net_pci_groups,
    .realize = virtio_net_pci_realize,
};
VIRTIO_PCI_TYPE_REGISTER(virtio_net_pci_type)
