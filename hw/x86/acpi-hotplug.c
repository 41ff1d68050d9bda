/*
 * PCI hotplug through ACPI: four registers, and the AML that uses them.
 *
 * An event tells the guest that something has changed. A method then selects each bus in turn,
 * reads which slots were filled and which are wanted back, and notifies their devices. A slot's
 * _EJ0 writes the slot's number, which needs no selection and so no lock.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "acpi-hotplug.h"
#include "hw/pci/bus.h"

#define NOTIFY_DEVICE_CHECK 1
#define NOTIFY_EJECT_REQUEST 3
#define ADR_SLOT_SHIFT 16

/* Of 32 bits each, from AcpiHotplugConf.port. */
enum {
    REG_SELECT,   /* the index of a bus */
    REG_ADDED,    /* a bit for each slot of the selected bus; a read clears them */
    REG_REMOVING, /* likewise */
    REG_EJECT,    /* slot_number() */
    REG_COUNT,
};

static const char *const reg_names[REG_COUNT + 1] = { "HSEL", "HADD", "HREM", "HEJE" };

typedef struct HotplugBus {
    PCIBus *bus;
    uint32_t added, removing;
} HotplugBus;

typedef struct AcpiHotplug {
    Device dev;
    const AcpiHotplugConf *conf;
    PCIHotplug controller;
    PCIBus *root;
    IoRegion region;
    GArray *buses; /* depth first by address, so that both sides of a migration agree */
    uint32_t selected;
} AcpiHotplug;

static AcpiHotplug *hotplug_of(Device *dev)
{
    return container_of(dev, AcpiHotplug, dev);
}

static HotplugBus *bus_at(const AcpiHotplug *hotplug, uint32_t index)
{
    return index < hotplug->buses->len ? &g_array_index(hotplug->buses, HotplugBus, index) : NULL;
}

static unsigned index_of(const AcpiHotplug *hotplug, const PCIBus *bus)
{
    unsigned index = 0;

    while (bus_at(hotplug, index)->bus != bus) {
        index++;
    }
    return index;
}

static uint32_t slot_number(unsigned bus_index, unsigned slot)
{
    return bus_index * PCI_SLOTS + slot;
}

static PCIBus *bus_behind(const PCIBus *bus, unsigned devfn)
{
    return bus->devices[devfn] ? bus->devices[devfn]->secondary : NULL;
}

/* ---- The registers ---- */

static uint64_t hotplug_read(IoRegion *region, uint64_t offset, unsigned size)
{
    AcpiHotplug *hotplug = container_of(region, AcpiHotplug, region);
    HotplugBus *bus = bus_at(hotplug, hotplug->selected);
    uint32_t *slots, value;

    if (!bus || size != sizeof(value) ||
        (offset != REG_ADDED * sizeof(value) && offset != REG_REMOVING * sizeof(value))) {
        return 0;
    }
    slots = offset == REG_ADDED * sizeof(value) ? &bus->added : &bus->removing;
    value = *slots;
    *slots = 0;
    return value;
}

static void eject(HotplugBus *bus, unsigned slot)
{
    bus->removing &= ~BIT(slot);
    pci_slot_eject(bus->bus, slot);
}

static void hotplug_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    AcpiHotplug *hotplug = container_of(region, AcpiHotplug, region);

    if (size != sizeof(uint32_t)) {
        return;
    }
    if (offset == REG_SELECT * sizeof(uint32_t)) {
        hotplug->selected = value;
    } else if (offset == REG_EJECT * sizeof(uint32_t) && bus_at(hotplug, value / PCI_SLOTS)) {
        eject(bus_at(hotplug, value / PCI_SLOTS), value % PCI_SLOTS);
    }
}

static void plugged(PCIHotplug *controller, PCIBus *bus, unsigned slot)
{
    AcpiHotplug *hotplug = container_of(controller, AcpiHotplug, controller);

    bus_at(hotplug, index_of(hotplug, bus))->added |= BIT(slot);
    hotplug->conf->raise_event(hotplug->dev.machine);
}

static bool unplug_request(PCIHotplug *controller, PCIBus *bus, unsigned slot, Error **errp)
{
    AcpiHotplug *hotplug = container_of(controller, AcpiHotplug, controller);

    bus_at(hotplug, index_of(hotplug, bus))->removing |= BIT(slot);
    hotplug->conf->raise_event(hotplug->dev.machine);
    return true;
}

/* ---- The AML ---- */

static bool has_slot(const PCIBus *bus, unsigned slot)
{
    return !bus->express && !pci_slot_is_fixed(bus, slot);
}

/* A root port is described only as the way to a conventional bus. */
static bool leads_to_slots(const PCIBus *bus)
{
    for (unsigned devfn = 0; bus && bus->express && devfn < PCI_FUNCTIONS; devfn++) {
        if (bus_behind(bus, devfn)) {
            return true;
        }
    }
    return bus && !bus->express;
}

static void begin_function(Aml *aml, unsigned devfn)
{
    g_autofree char *name = g_strdup_printf("S%02X", devfn);

    aml_device(aml, name);
    aml_name_int(aml, "_ADR", PCI_SLOT(devfn) << ADR_SLOT_SHIFT | PCI_FUNC(devfn));
}

static void write_register(Aml *aml, unsigned reg, uint32_t value)
{
    aml_op(aml, AML_STORE);
    aml_int(aml, value);
    aml_path(aml, "%s", reg_names[reg]);
}

static void add_slot(Aml *aml, unsigned bus_index, unsigned slot)
{
    begin_function(aml, PCI_DEVFN(slot, 0));
    aml_name_int(aml, "_SUN", slot_number(bus_index, slot));
    aml_method(aml, "_EJ0", 1, false);
    write_register(aml, REG_EJECT, slot_number(bus_index, slot));
    aml_end(aml);
    aml_end(aml);
}

static void notify_slots(Aml *aml, const PCIBus *bus, unsigned reg, unsigned notification)
{
    aml_op(aml, AML_STORE);
    aml_path(aml, "%s", reg_names[reg]);
    aml_op(aml, AML_LOCAL0);
    for (unsigned slot = 0; slot < PCI_SLOTS; slot++) {
        g_autofree char *name = g_strdup_printf("S%02X", PCI_DEVFN(slot, 0));

        if (has_slot(bus, slot)) {
            aml_if_bits(aml, AML_LOCAL0, BIT(slot));
            aml_notify(aml, name, notification);
            aml_end(aml);
        }
    }
}

static void add_scan_method(const AcpiHotplug *hotplug, Aml *aml, const PCIBus *bus)
{
    aml_method(aml, ACPI_HOTPLUG_METHOD, 0, true);
    if (!bus->express) {
        write_register(aml, REG_SELECT, index_of(hotplug, bus));
        notify_slots(aml, bus, REG_ADDED, NOTIFY_DEVICE_CHECK);
        notify_slots(aml, bus, REG_REMOVING, NOTIFY_EJECT_REQUEST);
    }
    for (unsigned devfn = 0; devfn < PCI_DEVFNS; devfn++) {
        if (leads_to_slots(bus_behind(bus, devfn))) {
            aml_path(aml, "^S%02X." ACPI_HOTPLUG_METHOD, devfn);
        }
    }
    aml_end(aml);
}

static void add_bus(const AcpiHotplug *hotplug, Aml *aml, const PCIBus *bus)
{
    for (unsigned devfn = 0; devfn < PCI_DEVFNS; devfn++) {
        if (leads_to_slots(bus_behind(bus, devfn))) {
            begin_function(aml, devfn);
            add_bus(hotplug, aml, bus_behind(bus, devfn));
            aml_end(aml);
        } else if (!PCI_FUNC(devfn) && has_slot(bus, PCI_SLOT(devfn))) {
            add_slot(aml, index_of(hotplug, bus), PCI_SLOT(devfn));
        }
    }
    add_scan_method(hotplug, aml, bus);
}

void acpi_hotplug_aml(const Machine *machine, Aml *aml)
{
    const AcpiHotplug *hotplug = hotplug_of(board_device(machine, &acpi_hotplug_type));

    aml_port_fields(aml, "HREG", hotplug->conf->port, reg_names);
    add_bus(hotplug, aml, hotplug->root);
}

/* ---- The life of the controller ---- */

static bool hotplug_realize(Device *dev, Error **errp)
{
    AcpiHotplug *hotplug = hotplug_of(dev);
    PCIHost *host = pci_host_of(dev->machine);

    hotplug->conf = dev->wiring;
    hotplug->controller = (PCIHotplug){ plugged, unplug_request };
    hotplug->root = pci_host_root_bus(host);
    hotplug->region = (IoRegion){ REG_COUNT * sizeof(uint32_t), hotplug_read, hotplug_write };
    hotplug->buses = g_array_new(false, false, sizeof(HotplugBus));
    iobus_map(dev->machine->ports, &hotplug->region, hotplug->conf->port);
    pci_host_set_hotplug(host, &hotplug->controller);
    return true;
}

static void hotplug_finalize(Device *dev)
{
    iobus_unmap(&hotplug_of(dev)->region);
    g_array_unref(hotplug_of(dev)->buses);
}

static void reset_bus(AcpiHotplug *hotplug, PCIBus *bus)
{
    if (!bus->express) {
        g_array_append_vals(hotplug->buses, &(HotplugBus){ bus }, 1);
        for (unsigned slot = 0; slot < PCI_SLOTS; slot++) {
            pci_slot_eject(bus, slot);
        }
    }
    for (unsigned devfn = 0; devfn < PCI_DEVFNS; devfn++) {
        if (bus_behind(bus, devfn)) {
            reset_bus(hotplug, bus_behind(bus, devfn));
        }
    }
}

static void hotplug_reset(Device *dev)
{
    AcpiHotplug *hotplug = hotplug_of(dev);

    hotplug->selected = 0;
    g_array_set_size(hotplug->buses, 0);
    reset_bus(hotplug, hotplug->root);
}

/* Any value is harmless: a slot's bit only makes the guest look at it. */
static void hotplug_state(Device *dev, StateIO *s)
{
    AcpiHotplug *hotplug = hotplug_of(dev);

    STATE_FIELD(s, hotplug->selected);
    for (unsigned i = 0; i < hotplug->buses->len; i++) {
        STATE_FIELD(s, bus_at(hotplug, i)->added);
        STATE_FIELD(s, bus_at(hotplug, i)->removing);
    }
}

const DeviceType acpi_hotplug_type = {
    .name = "pci-hotplug",
    .size = sizeof(AcpiHotplug),
    .realize = hotplug_realize,
    .finalize = hotplug_finalize,
    .reset = hotplug_reset,
    .state = hotplug_state,
};
