/*
 * virtio-serial on PCI.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/char/virtio-serial.h"
#include "hw/virtio/virtio-pci.h"

#define PCI_CLASS_COMMUNICATION_OTHER 0x078000
/* One for the configuration, and one for all queues, of which most are idle. */
#define DEFAULT_VECTORS 2

typedef struct VirtIOSerialPCI {
    VirtIOPCIProxy proxy;
    VirtIOSerial serial;
} VirtIOSerialPCI;

static bool realize(VirtIOPCIProxy *proxy, Error **errp)
{
    VirtIOSerial *serial = &container_of(proxy, VirtIOSerialPCI, proxy)->serial;

    if (proxy->conf.vectors == VIRTIO_PCI_AUTO_VECTORS) {
        proxy->conf.vectors = DEFAULT_VECTORS;
    }
    return virtio_serial_realize(serial, &proxy->pci.dev, errp) && virtio_pci_plug(proxy, errp);
}

static const PropGroup groups[] = {
    VIRTIO_PCI_PROP_GROUPS,
    { "virtio-device", virtio_props, offsetof(VirtIOSerialPCI, serial.vdev.conf) },
    { "virtio-serial-device", virtio_serial_props, offsetof(VirtIOSerialPCI, serial) },
    {},
};

static const VirtIOPCIType virtio_serial_pci = {
    .name = "virtio-serial-pci",
    .help = "a controller for virtserialport and virtconsole",
    .size = sizeof(VirtIOSerialPCI),
    .vdev_offset = offsetof(VirtIOSerialPCI, serial.vdev),
    .transitional_id = VIRTIO_TRANS_ID_CONSOLE,
    .class_code = PCI_CLASS_COMMUNICATION_OTHER,
    .groups = groups,
    .realize = realize,
};
VIRTIO_PCI_TYPE_REGISTER(virtio_serial_pci)
