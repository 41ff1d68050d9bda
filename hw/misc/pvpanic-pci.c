/*
 * pvpanic on PCI, with its register at the start of BAR 0.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/pci/pci.h"
#include "pvpanic.h"

typedef struct PVPanicPCI {
    PCIDevice pci;
    PVPanic pvpanic;
} PVPanicPCI;

static PVPanicPCI *pvpanic_of(Device *dev)
{
    return container_of(dev, PVPanicPCI, pci.dev);
}

static bool realize(Device *dev, Error **errp)
{
    static const PCIDeviceOps ops = {};
    static const PCIIds ids = {
        .vendor = PCI_VENDOR_REDHAT,
        .device = 0x0011,
        .subsystem_vendor = PCI_VENDOR_VIRTIO,
        .subsystem = PCI_SUBSYSTEM_VIRTUAL,
        .class_code = 0x088000, /* another kind of system peripheral */
        .revision = 1,
    };
    PVPanicPCI *self = pvpanic_of(dev);

    if (!pci_realize(&self->pci, &ops, &ids, errp)) {
        return false;
    }
    pvpanic_init(&self->pvpanic, GUEST_PAGE_SIZE);
    pci_add_bar(&self->pci, 0, PCI_BASE_ADDRESS_SPACE_MEMORY, &self->pvpanic.region);
    if (pci_on_express_bus(&self->pci)) {
        pci_add_express_endpoint(&self->pci);
    }
    return true;
}

static void describe(Device *dev, json_t *abi)
{
    pci_describe(dev, abi);
    pvpanic_describe(&pvpanic_of(dev)->pvpanic, abi);
}

static const PropGroup groups[] = {
    { "pci-device", pci_props, offsetof(PVPanicPCI, pci.conf) },
    { NULL, pvpanic_props, offsetof(PVPanicPCI, pvpanic) },
    {},
};

static const DeviceType pvpanic_pci = {
    .name = "pvpanic-pci",
    .help = "tells the host of a kernel panic",
    .size = sizeof(PVPanicPCI),
    .bus = BUS_PCI,
    .groups = groups,
    .realize = realize,
    .start = pci_start,
    .stop = pci_stop,
    .finalize = pci_finalize,
    .reset = pci_reset,
    .unplug_request = pci_unplug_request,
    .describe = describe,
    .state = pci_state,
};

DEVICE_TYPE_REGISTER(pvpanic_pci)
