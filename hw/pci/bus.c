/*
 * Which function sits where on a PCI bus: addresses, and the rules of hotplug.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "pci-internal.h"

#define DEVFN_AUTO (-1)
#define HEADER_MULTIFUNCTION 0x80
#define HEX 16

void pci_bus_init(PCIBus *bus, PCIHost *host, PCIDevice *bridge, const char *name)
{
    bus->bus.kind = BUS_PCI;
    bus->bus.name = g_strdup(name);
    bus->bus.parent = bridge ? &bridge->dev : NULL;
    bus->host = host;
    bus->bridge = bridge;
    host->buses++;
    machine_add_bus(host->machine, &bus->bus);
}

void pci_bus_destroy(PCIBus *bus)
{
    machine_remove_bus(bus->host->machine, &bus->bus);
    bus->host->buses--;
    g_free(bus->bus.name);
}

void pci_bus_reset(PCIBus *bus)
{
    for (unsigned devfn = 0; devfn < PCI_DEVFNS; devfn++) {
        PCIDevice *pci;

        while ((pci = bus->devices[devfn]) && !turn_is_free(&pci->dev.turn)) {
            turn_wait();
        }
        if (pci && pci->present) {
            TAKE_TURN(&pci->dev.turn);

            pci->dev.type->reset(&pci->dev);
            if (pci->secondary) {
                pci_bus_reset(pci->secondary);
            }
        }
    }
}

static PCIBus *bus_of(const PCIDevice *pci)
{
    return container_of(pci->dev.bus, PCIBus, bus);
}

bool pci_on_express_bus(const PCIDevice *pci)
{
    return bus_of(pci)->express;
}

static PCIHotplug *bus_hotplug(const PCIBus *bus)
{
    return bus->express ? bus->hotplug : bus->host->hotplug;
}

static unsigned bus_slots(const PCIBus *bus)
{
    return bus->express ? 1 : PCI_SLOTS;
}

static unsigned slot_functions(const PCIBus *bus, unsigned slot)
{
    unsigned count = 0;

    for (unsigned function = 0; function < PCI_FUNCTIONS; function++) {
        count += bus->devices[PCI_DEVFN(slot, function)] != NULL;
    }
    return count;
}

bool pci_slot_is_fixed(const PCIBus *bus, unsigned slot)
{
    for (unsigned function = 0; function < PCI_FUNCTIONS; function++) {
        const PCIDevice *pci = bus->devices[PCI_DEVFN(slot, function)];

        if (pci && (pci->secondary || pci->dev.wiring || pci == &bus->host->bridge)) {
            return true;
        }
    }
    return false;
}

/* ---- Addresses ---- */

/* A hexadecimal number below @limit, with or without 0x. Moves *@text past it. */
static bool parse_hex(const char **text, unsigned limit, unsigned *value)
{
    char *end;
    uint64_t number;

    if (!g_ascii_isxdigit(**text)) {
        return false;
    }
    number = g_ascii_strtoull(*text, &end, HEX);
    *text = end;
    *value = number;
    return number < limit;
}

static bool parse_slot_and_function(const char *text, int *devfn)
{
    unsigned slot, function = 0;

    if (!parse_hex(&text, PCI_SLOTS, &slot)) {
        return false;
    }
    if (*text == '.') {
        text++;
        if (!parse_hex(&text, PCI_FUNCTIONS, &function)) {
            return false;
        }
    }
    *devfn = (int)PCI_DEVFN(slot, function);
    return !*text;
}

/* As in QEMU, a JSON number is slot and function in one, and -1 means automatic. */
static bool parse_addr(const PCIAddressOption *addr, int *devfn, Error **errp)
{
    int64_t number = addr->has_devfn ? addr->devfn : DEVFN_AUTO;

    if (!addr->text && number >= DEVFN_AUTO && number < (int)PCI_DEVFNS) {
        *devfn = (int)number;
        return true;
    }
    if (addr->text && parse_slot_and_function(addr->text, devfn)) {
        return true;
    }
    error_set(errp, 0, "addr must be a slot 0..1f, or a slot and a function 0..7");
    error_append_hint(errp, "both are hexadecimal, as in addr=0x1a or addr=6.1");
    return false;
}

static void place(PCIBus *bus, PCIDevice *pci, unsigned devfn)
{
    bus->devices[devfn] = pci;
    pci->bus = bus;
    pci->devfn = devfn;
    g_free(pci->conf.addr.text);
    pci->conf.addr = (PCIAddressOption){ NULL, devfn, true };
}

static bool is_movable(const PCIBus *bus, unsigned devfn)
{
    return bus->devices[devfn] && bus->devices[devfn]->movable;
}

/*
 * No slot is free, so add a function to the last one that has room. The later devices each move up
 * by one, because the guest names disks in the order of their addresses.
 */
static bool share_slot(PCIBus *bus, PCIDevice *pci)
{
    for (unsigned slot = PCI_SLOTS; slot-- > 0;) {
        unsigned functions = slot_functions(bus, slot);
        unsigned hole = PCI_DEVFN(slot, functions);

        if (functions == PCI_FUNCTIONS || !is_movable(bus, PCI_DEVFN(slot, 0))) {
            continue;
        }
        for (unsigned devfn = hole + 1; devfn < PCI_DEVFNS; devfn++) {
            if (is_movable(bus, devfn)) {
                place(bus, bus->devices[devfn], hole);
                hole = devfn;
            }
        }
        place(bus, pci, hole);
        for (unsigned devfn = PCI_DEVFN(slot, 0); devfn < PCI_DEVFNS; devfn++) {
            if (is_movable(bus, devfn)) {
                bus->devices[devfn]->config[PCI_HEADER_TYPE] |= HEADER_MULTIFUNCTION;
            }
        }
        return true;
    }
    return false;
}

static bool place_automatically(PCIBus *bus, PCIDevice *pci, Error **errp)
{
    pci->movable =
        !bus->express && !pci->secondary && !pci->conf.multifunction && !pci->dev.hotplugged;

    /* Slot 0 is the host bridge's, and QEMU leaves it out behind a conventional bridge too. */
    for (unsigned slot = bus->express ? 0 : 1; slot < bus_slots(bus); slot++) {
        if (!slot_functions(bus, slot)) {
            place(bus, pci, PCI_DEVFN(slot, 0));
            return true;
        }
    }
    if (pci->movable && share_slot(bus, pci)) {
        return true;
    }
    error_set(errp, 0, "bus '%s' has no free slot", bus->bus.name);
    error_append_hint(errp, "add a pcie-root-port or a pci-bridge, and name it with bus=");
    return false;
}

static bool check_multifunction(const PCIBus *bus, const PCIDevice *pci, unsigned devfn,
                                Error **errp)
{
    unsigned slot = PCI_SLOT(devfn);
    const PCIDevice *first = PCI_FUNC(devfn) ? bus->devices[PCI_DEVFN(slot, 0)] : pci;

    if (first && !first->conf.multifunction && slot_functions(bus, slot)) {
        error_set(errp, 0, "addr: slot %x of bus '%s' cannot have several functions", slot,
                  bus->bus.name);
        error_append_hint(errp, "its function 0 (%s) would need multifunction=on",
                          first->dev.label);
        return false;
    }
    if (first && first != pci && pci->dev.hotplugged) {
        error_set(errp, 0, "addr: the guest already has slot %x of bus '%s'", slot, bus->bus.name);
        error_append_hint(errp, "add the other functions of a slot first, and function 0 last");
        return false;
    }
    return true;
}

static bool place_at(PCIBus *bus, PCIDevice *pci, unsigned devfn, Error **errp)
{
    if (PCI_SLOT(devfn) >= bus_slots(bus)) {
        error_set(errp, 0, "addr: bus '%s' is a PCI Express link, which has slot 0 only",
                  bus->bus.name);
        error_append_hint(errp, "leave addr out, or use addr=0");
        return false;
    }
    if (bus->devices[devfn]) {
        error_set(errp, 0, "addr: %02x.%x of bus '%s' is in use by %s", PCI_SLOT(devfn),
                  PCI_FUNC(devfn), bus->bus.name, bus->devices[devfn]->dev.label);
        error_append_hint(errp, "choose another, or leave addr out to get the first free slot");
        return false;
    }
    if (pci->dev.hotplugged && pci_slot_is_fixed(bus, PCI_SLOT(devfn))) {
        return error_setg(errp, "addr: slot %x of bus '%s' holds a bridge, so it has no hotplug",
                          PCI_SLOT(devfn), bus->bus.name);
    }
    if (!check_multifunction(bus, pci, devfn, errp)) {
        return false;
    }
    place(bus, pci, devfn);
    return true;
}

static bool check_hotplug(const PCIBus *bus, Error **errp)
{
    if (!bus_hotplug(bus)) {
        error_set(errp, 0, "bus '%s' does not support hotplug", bus->bus.name);
        error_append_hint(errp, "a pcie-root-port does unless it has hotplug=off");
        return false;
    }
    return true;
}

bool pci_bus_attach(PCIDevice *pci, Error **errp)
{
    PCIBus *bus = bus_of(pci);
    int devfn;

    if (!parse_addr(&pci->conf.addr, &devfn, errp) ||
        (pci->dev.hotplugged && !check_hotplug(bus, errp))) {
        return false;
    }
    if (pci->dev.wiring) {
        const PCIWiring *wiring = pci->dev.wiring;

        devfn = (int)wiring->devfn;
        pci->conf.multifunction = wiring->multifunction;
    }
    if (pci->conf.multifunction) {
        pci->config[PCI_HEADER_TYPE] |= HEADER_MULTIFUNCTION;
    }
    return devfn == DEVFN_AUTO ? place_automatically(bus, pci, errp)
                               : place_at(bus, pci, devfn, errp);
}

/* ---- Hotplug ---- */

void pci_bus_announce(PCIDevice *pci)
{
    PCIBus *bus = pci->bus;
    unsigned slot = PCI_SLOT(pci->devfn);

    if (pci->dev.hotplugged && !PCI_FUNC(pci->devfn)) {
        bus_hotplug(bus)->plugged(bus_hotplug(bus), bus, slot);
    } else if (!pci->dev.hotplugged && !bus->devices[PCI_DEVFN(slot, 0)]) {
        warn_report("%s: the guest will not find it, because slot %x has no function 0",
                    pci->dev.label, slot);
    }
}

static void eject(PCIDevice *pci)
{
    pci_hide(pci);
    machine_unplugged(&pci->dev);
}

void pci_slot_eject(PCIBus *bus, unsigned slot)
{
    const PCIDevice *first = bus->devices[PCI_DEVFN(slot, 0)];

    for (unsigned i = 0; first && first->unplug_requested && i < PCI_FUNCTIONS; i++) {
        PCIDevice *pci = bus->devices[PCI_DEVFN(slot, i)];

        if (pci && pci->present) {
            eject(pci);
        }
    }
}

static bool check_unplug(const PCIDevice *pci, Error **errp)
{
    unsigned slot = PCI_SLOT(pci->devfn);

    if (pci_slot_is_fixed(pci->bus, slot)) {
        return error_setg(errp, "%s cannot be unplugged: its slot holds a bridge", pci->dev.label);
    }
    if (pci->movable && slot_functions(pci->bus, slot) > 1) {
        error_set(errp, 0, "%s cannot be unplugged: it shares slot %x with other devices",
                  pci->dev.label, slot);
        error_append_hint(errp, "a device with an addr or a bus of its own keeps its slot");
        return false;
    }
    return check_hotplug(pci->bus, errp);
}

bool pci_unplug_request(Device *dev, Error **errp)
{
    PCIDevice *pci = container_of(dev, PCIDevice, dev);
    PCIBus *bus = pci->bus;
    unsigned slot = PCI_SLOT(pci->devfn);
    PCIDevice *first = bus->devices[PCI_DEVFN(slot, 0)];
    bool requested_before;

    if (!check_unplug(pci, errp)) {
        return false;
    }
    if (!pci->present) {
        return true; /* the guest has just given it up */
    }
    if (!first) {
        eject(pci); /* the guest has never seen it */
        return true;
    }
    requested_before = first->unplug_requested;
    first->unplug_requested = true;
    if (!bus_hotplug(bus)->unplug_request(bus_hotplug(bus), bus, slot, errp)) {
        first->unplug_requested = requested_before;
        return false;
    }
    return true;
}
