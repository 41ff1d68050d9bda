/*
 * Virtio over PCI, for the files that bind a device type to it. Context: control.
 *
 * A binding's struct starts with a VirtIOPCIProxy, and its realize hook holds the queue policy:
 *
 *     virtio_pci_auto_queues(proxy, virtio_blk_plan(blk, &proxy->pci.dev));
 *     return virtio_blk_realize(blk, errp) && virtio_pci_plug(proxy, errp);
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/pci/pci.h"
#include "hw/virtio/virtio.h"

#define VIRTIO_PCI_AUTO_VECTORS UINT32_MAX

typedef struct VirtIOPCIConf {
    uint32_t vectors;
    uint32_t max_auto_queues;
    OnOffAuto disable_legacy;
    bool disable_modern;
    bool ioeventfd;
    bool page_per_vq;
} VirtIOPCIConf;

typedef struct VirtIOPCIProxy {
    PCIDevice pci;
    VirtIOPCIConf conf;
    struct VirtIOPCI *transport; /* from virtio_pci_plug() on */
} VirtIOPCIProxy;

extern const Prop virtio_pci_props[];

/* The first entries of a binding's property groups. */
#define VIRTIO_PCI_PROP_GROUPS                                                                     \
    { "pci-device", pci_props, offsetof(VirtIOPCIProxy, pci.conf) },                               \
    {                                                                                              \
        "virtio-pci", virtio_pci_props, offsetof(VirtIOPCIProxy, conf)                             \
    }

typedef struct VirtIOPCIType {
    const char *name;
    const char *help;
    size_t size;
    size_t vdev_offset; /* of the VirtIODevice in the binding's struct */
    DeviceCategory category;
    uint16_t transitional_id; /* the PCI device id with a legacy interface */
    uint32_t class_code;
    const PropGroup *groups;
    bool (*realize)(VirtIOPCIProxy *proxy, Error **errp);
    /* As in DeviceType, and may be NULL. The transport calls virtio_finalize() before .finalize. */
    bool (*probe)(Device *dev, Error **errp);
    void (*finalize)(Device *dev);
} VirtIOPCIType;

/* Registers NAME, NAME-transitional and NAME-non-transitional. */
void virtio_pci_type_register(const VirtIOPCIType *type);
#define VIRTIO_PCI_TYPE_REGISTER(type) AT_STARTUP(type, virtio_pci_type_register(&(type)))

/* If @plan is AUTO: a queue for each boot vCPU, up to max-auto-queues. */
void virtio_pci_auto_queues(VirtIOPCIProxy *proxy, QueuePlan *plan);

/* After virtio_init(): settle the vectors, and make the PCI function. */
bool virtio_pci_plug(VirtIOPCIProxy *proxy, Error **errp);
