/*
 * pcie-root-port: a bridge to one slot, with native PCI Express hotplug.
 *
 * Adding and removing both press the slot's attention button. The guest answers by switching the
 * slot's power, and the device goes when the power and its indicator are both off.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "pci-internal.h"

#define ROOT_PORT_DEVICE_ID 0x000c
#define PORT_NUMBER_SHIFT 24
#define SLOT_NUMBER_SHIFT 19

#define SLOT_HOTPLUG_CAPS                                                                          \
    (PCI_EXP_SLTCAP_ABP | PCI_EXP_SLTCAP_PCP | PCI_EXP_SLTCAP_AIP | PCI_EXP_SLTCAP_PIP |           \
     PCI_EXP_SLTCAP_HPC | PCI_EXP_SLTCAP_NCCS)
/* Each has its enable bit in the same place of the control register. */
#define SLOT_EVENTS (PCI_EXP_SLTSTA_ABP | PCI_EXP_SLTSTA_PDC)
#define SLOT_ENABLES (SLOT_EVENTS | PCI_EXP_SLTCTL_DLLSCE | PCI_EXP_SLTCTL_HPIE)
#define SLOT_POWER (PCI_EXP_SLTCTL_PCC | PCI_EXP_SLTCTL_PIC)
#define SLOT_ON (PCI_EXP_SLTCTL_PWR_ON | PCI_EXP_SLTCTL_PWR_IND_ON)
#define SLOT_OFF (PCI_EXP_SLTCTL_PWR_OFF | PCI_EXP_SLTCTL_PWR_IND_OFF)
#define ROOT_CONTROL_WRITABLE                                                                      \
    (PCI_EXP_RTCTL_SECEE | PCI_EXP_RTCTL_SENFEE | PCI_EXP_RTCTL_SEFEE | PCI_EXP_RTCTL_PMEIE)

typedef struct RootPort {
    PCIBridge bridge;
    uint8_t port;
    uint16_t slot;
    bool hotplug;

    PCIHotplug controller;
    unsigned cap;
    bool was_powered;
    bool interrupting;
} RootPort;

static RootPort *port_of(Device *dev)
{
    return container_of(dev, RootPort, bridge.pci.dev);
}

static uint16_t port_get(const RootPort *port, unsigned reg)
{
    return pci_get(&port->bridge.pci, port->cap + reg, 2);
}

static void port_set(RootPort *port, unsigned reg, uint16_t mask, uint16_t bits)
{
    pci_set(&port->bridge.pci, port->cap + reg, 2, (port_get(port, reg) & ~mask) | bits);
}

static bool slot_occupied(const RootPort *port)
{
    const PCIDevice *first = port->bridge.secondary.devices[0];

    return first && first->present;
}

static bool slot_has_power(const RootPort *port)
{
    return !(port_get(port, PCI_EXP_SLTCTL) & PCI_EXP_SLTCTL_PWR_OFF);
}

static bool slot_is_off(const RootPort *port)
{
    return (port_get(port, PCI_EXP_SLTCTL) & SLOT_POWER) == SLOT_OFF;
}

static bool wants_interrupt(const RootPort *port)
{
    uint16_t control = port_get(port, PCI_EXP_SLTCTL);

    return (control & PCI_EXP_SLTCTL_HPIE) &&
           (control & port_get(port, PCI_EXP_SLTSTA) & SLOT_EVENTS);
}

/* Derive the status bits and the interrupt from the slot and its control register. */
static void update_slot(RootPort *port)
{
    PCIDevice *pci = &port->bridge.pci;
    bool occupied = slot_occupied(port), interrupting = wants_interrupt(port);

    port->was_powered = slot_has_power(port);
    port_set(port, PCI_EXP_SLTSTA, PCI_EXP_SLTSTA_PDS, occupied ? PCI_EXP_SLTSTA_PDS : 0);
    port_set(port, PCI_EXP_LNKSTA, PCI_EXP_LNKSTA_DLLLA,
             occupied && port->was_powered ? PCI_EXP_LNKSTA_DLLLA : 0);

    pci_set_intx(pci, interrupting && !msix_enabled(pci));
    if (interrupting && !port->interrupting && msix_enabled(pci)) {
        msix_notify(pci, 0);
    }
    port->interrupting = interrupting;
}

static void raise_events(RootPort *port, uint16_t events)
{
    port_set(port, PCI_EXP_SLTSTA, 0, events);
    update_slot(port);
}

static void eject_if_off(RootPort *port)
{
    if (slot_is_off(port) && slot_occupied(port)) {
        pci_slot_eject(&port->bridge.secondary, 0);
        raise_events(port, slot_occupied(port) ? 0 : PCI_EXP_SLTSTA_PDC);
    }
}

static void port_config_written(PCIDevice *pci, unsigned offset, unsigned size)
{
    RootPort *port = port_of(&pci->dev);

    pci_bridge_config_written(pci, offset, size);
    if (port->was_powered && !slot_has_power(port)) {
        pci_bus_reset(pci->secondary);
    }
    eject_if_off(port);
    update_slot(port);
}

/*
 * A guest that looks into the slot with no hotplug driver at work, as while it boots, gets the
 * power that firmware would have given to a device which was there from the start.
 */
static bool port_powered(PCIBus *bus)
{
    RootPort *port = container_of(bus, RootPort, bridge.secondary);

    if (!slot_has_power(port) && !(port_get(port, PCI_EXP_SLTCTL) & SLOT_ENABLES)) {
        port_set(port, PCI_EXP_SLTCTL, SLOT_POWER, SLOT_ON);
        update_slot(port);
    }
    return slot_has_power(port);
}

static void port_plugged(PCIHotplug *hotplug, PCIBus *bus, unsigned slot)
{
    raise_events(container_of(hotplug, RootPort, controller), SLOT_EVENTS);
}

static bool port_unplug_request(PCIHotplug *hotplug, PCIBus *bus, unsigned slot, Error **errp)
{
    RootPort *port = container_of(hotplug, RootPort, controller);

    /* A second press of the button would cancel what the guest is doing. */
    if ((port_get(port, PCI_EXP_SLTCTL) & PCI_EXP_SLTCTL_PIC) == PCI_EXP_SLTCTL_PWR_IND_BLINK) {
        error_set(errp, 0, "the guest is busy with the slot of '%s'", bus->bus.name);
        error_append_hint(errp, "wait for DEVICE_DELETED, or try again in a few seconds");
        return false;
    }
    if (slot_is_off(port)) {
        port_set(port, PCI_EXP_SLTSTA, PCI_EXP_SLTSTA_ABP, 0);
        eject_if_off(port);
    } else {
        raise_events(port, PCI_EXP_SLTSTA_ABP);
    }
    return true;
}

static void define_slot(RootPort *port)
{
    PCIDevice *pci = &port->bridge.pci;
    unsigned cap = port->cap = pci_add_express(pci, PCI_EXP_TYPE_ROOT_PORT);

    port_set(port, PCI_EXP_FLAGS, 0, PCI_EXP_FLAGS_SLOT);
    pci_set(pci, cap + PCI_EXP_LNKCAP, 4,
            pci_get(pci, cap + PCI_EXP_LNKCAP, 4) | PCI_EXP_LNKCAP_DLLLARC |
                (uint32_t)port->port << PORT_NUMBER_SHIFT);
    pci_set(pci, cap + PCI_EXP_SLTCAP, 4,
            (port->hotplug ? SLOT_HOTPLUG_CAPS : 0) | (uint32_t)port->slot << SLOT_NUMBER_SHIFT);
    pci_allow(pci, cap + PCI_EXP_RTCTL, 2, ROOT_CONTROL_WRITABLE);
    if (port->hotplug) {
        pci_allow(pci, cap + PCI_EXP_SLTCTL, 2, SLOT_ENABLES | SLOT_POWER | PCI_EXP_SLTCTL_AIC);
        pci->clearable[cap + PCI_EXP_SLTSTA] = SLOT_EVENTS;
    }
}

static bool port_realize(Device *dev, Error **errp)
{
    static const PCIDeviceOps ops = { .config_written = port_config_written };
    RootPort *port = port_of(dev);
    PCIBus *link = &port->bridge.secondary;

    if (dev->bus->parent) {
        error_set(errp, 0, "bus: a pcie-root-port belongs on the root bus, not on '%s'",
                  dev->bus->name);
        error_append_hint(errp, "use bus=pcie.0");
        return false;
    }
    if (!pci_bridge_realize(&port->bridge, &ops, ROOT_PORT_DEVICE_ID, errp)) {
        return false;
    }
    define_slot(port);
    msix_init(&port->bridge.pci, 1, 0);
    pci_add_intx(&port->bridge.pci);
    port->controller = (PCIHotplug){ port_plugged, port_unplug_request };
    link->express = true;
    link->hotplug = port->hotplug ? &port->controller : NULL;
    link->powered = port_powered;
    return true;
}

static void port_reset(Device *dev)
{
    RootPort *port = port_of(dev);

    pci_slot_eject(&port->bridge.secondary, 0);
    pci_reset(dev);
    if (port->hotplug) {
        port_set(port, PCI_EXP_SLTCTL, 0,
                 PCI_EXP_SLTCTL_ATTN_IND_OFF | (slot_occupied(port) ? SLOT_ON : SLOT_OFF));
    }
    update_slot(port);
}

static void port_describe(Device *dev, json_t *abi)
{
    RootPort *port = port_of(dev);

    pci_bridge_describe(dev, abi);
    json_object_set_new(abi, "port", json_integer(port->port));
    json_object_set_new(abi, "chassis", json_integer(port->bridge.chassis));
    json_object_set_new(abi, "slot", json_integer(port->slot));
    json_object_set_new(abi, "hotplug", json_boolean(port->hotplug));
}

static void port_state(Device *dev, StateIO *s)
{
    RootPort *port = port_of(dev);

    pci_state(dev, s);
    if (s->loading && state_ok(s)) {
        port->interrupting = wants_interrupt(port); /* the source has sent the message */
        update_slot(port);
    }
}

static const Prop root_port_props[] = {
    PROP(UINT, "port", RootPort, port, "0", "the port number that the guest reads"),
    PROP(UINT, "chassis", RootPort, bridge.chassis, "0", "the chassis number that the guest reads"),
    PROP(UINT, "slot", RootPort, slot, "0", "the physical slot number that the guest reads",
         .max = PCI_EXP_SLTCAP_PSN >> SLOT_NUMBER_SHIFT),
    PROP(BOOL, "hotplug", RootPort, hotplug, "on", "allow device_add and device_del in its slot"),
    {},
};

static const DeviceType root_port_type = {
    .name = "pcie-root-port",
    .help = "PCI Express root port with one slot",
    .size = sizeof(RootPort),
    .bus = BUS_PCI,
    .category = DEVICE_CATEGORY_BRIDGE,
    .groups = (const PropGroup[]){ PCI_BRIDGE_PROP_GROUPS, { NULL, root_port_props }, {} },
    .realize = port_realize,
    .start = pci_start,
    .stop = pci_stop,
    .finalize = pci_bridge_finalize,
    .reset = port_reset,
    .describe = port_describe,
    .state = port_state,
};
DEVICE_TYPE_REGISTER(root_port_type)
