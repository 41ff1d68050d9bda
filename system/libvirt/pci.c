/*
 * A domain's PCI controllers, and the addresses that libvirt gives to devices that have none.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/pci/bus.h"
#include "system/libvirt/domain.h"

#define SLOT_FULL 0xff

typedef enum BusModel {
    MODEL_NONE,
    MODEL_ROOT,
    MODEL_PORT, /* one slot, for one Express device */
    MODEL_BRIDGE,
    MODEL_EXPRESS_BRIDGE, /* a conventional bus behind an Express slot */
} BusModel;

typedef struct PciBus {
    BusModel model;
    xmlNode *node; /* NULL if libvirt would add the controller */
    const char *id;
    bool added, adding;
    uint8_t functions[PCI_SLOTS]; /* those that are taken */
} PciBus;

struct PciLayout {
    PciBus buses[PCI_BUSES];
    unsigned port_slot; /* of the root bus, where root ports are being packed; 0 if none */
};

typedef struct PciAddress {
    unsigned bus, slot, function;
    bool multifunction;
} PciAddress;

static const struct {
    const char *name;
    BusModel model;
    bool stand_in; /* virtlane lacks it, and has this in its place */
} models[] = {
    { "pci-root", MODEL_ROOT },
    { "pcie-root", MODEL_ROOT },
    { "pcie-root-port", MODEL_PORT },
    { "pci-bridge", MODEL_BRIDGE },
    { "pcie-to-pci-bridge", MODEL_EXPRESS_BRIDGE },
    { "dmi-to-pci-bridge", MODEL_BRIDGE, true },
    { "pci-expander-bus", MODEL_BRIDGE, true },
    { "pcie-expander-bus", MODEL_BRIDGE, true },
    { "pcie-switch-upstream-port", MODEL_BRIDGE, true },
    { "pcie-switch-downstream-port", MODEL_PORT, true },
};

/* False if the device has none. To libvirt, 0:0.0 is none too. */
static bool read_address(Xml *xml, xmlNode *device, PciAddress *address)
{
    xmlNode *node = xml_peek(device, "address");

    if (!xml_has(xml, node, "type", "pci")) {
        return false;
    }
    xml_use(node);
    xml_number(xml, node, "domain", 0, 0);
    address->bus = xml_number(xml, node, "bus", 0, PCI_BUSES - 1);
    address->slot = xml_number(xml, node, "slot", 0, PCI_SLOTS - 1);
    address->function = xml_number(xml, node, "function", 0, PCI_FUNCTIONS - 1);
    address->multifunction = xml_flag(xml, node, "multifunction");
    return address->bus || address->slot || address->function;
}

/* The lowest index that neither a controller nor an address has. 0 if there is none. */
static unsigned new_bus(Domain *dom, BusModel model, const xmlNode *reason)
{
    for (unsigned index = 1; index < PCI_BUSES; index++) {
        if (dom->pci->buses[index].model == MODEL_NONE) {
            dom->pci->buses[index].model = model;
            return index;
        }
    }
    xml_fail(&dom->xml, reason, "the domain needs more than %u PCI buses", PCI_BUSES);
    return 0;
}

/* libvirt keeps the last slot for the next bridge, unless that is what is being placed. */
static bool take_slot(Domain *dom, unsigned index, bool for_bridge, PciAddress *address)
{
    PciBus *bus = &dom->pci->buses[index];
    unsigned first = bus->model == MODEL_PORT ? 0 : 1;
    unsigned end = bus->model == MODEL_PORT ? 1 : PCI_SLOTS - !for_bridge;

    for (unsigned slot = first; slot < end; slot++) {
        if (!bus->functions[slot]) {
            bus->functions[slot] = 1;
            *address = (PciAddress){ index, slot };
            return true;
        }
    }
    return false;
}

static void take_port_function(Domain *dom, PciAddress *address, const xmlNode *reason)
{
    PciLayout *pci = dom->pci;
    uint8_t *functions = &pci->buses[0].functions[pci->port_slot];

    if (pci->port_slot && *functions != SLOT_FULL) {
        *address = (PciAddress){ 0, pci->port_slot, __builtin_ctz(~*functions) };
        *functions |= BIT(address->function);
    } else if (take_slot(dom, 0, true, address)) {
        pci->port_slot = address->slot;
        address->multifunction = true;
    } else {
        xml_fail(&dom->xml, reason, "the root bus has no room for another root port");
    }
}

static bool accepts(const Domain *dom, BusModel model, bool conventional)
{
    if (!conventional) {
        return model == MODEL_PORT;
    }
    return model == MODEL_BRIDGE || model == MODEL_EXPRESS_BRIDGE ||
           (model == MODEL_ROOT && !dom->is_express);
}

/* On the first bus below @end that fits and has room. */
static bool take_existing(Domain *dom, bool conventional, bool for_bridge, unsigned end,
                          PciAddress *address)
{
    for (unsigned index = 0; index < end; index++) {
        if (accepts(dom, dom->pci->buses[index].model, conventional) &&
            take_slot(dom, index, for_bridge, address)) {
            return true;
        }
    }
    return false;
}

static PciAddress allocate(Domain *dom, bool conventional, const xmlNode *reason)
{
    BusModel model = MODEL_PORT;
    PciAddress address = { 0 };

    if (take_existing(dom, conventional, false, PCI_BUSES, &address)) {
        return address;
    }
    if (conventional) {
        model = dom->is_express ? MODEL_EXPRESS_BRIDGE : MODEL_BRIDGE;
    }
    if (model == MODEL_EXPRESS_BRIDGE) {
        new_bus(dom, MODEL_PORT, reason);
    }
    take_slot(dom, new_bus(dom, model, reason), false, &address);
    return address;
}

static void set_address(Domain *dom, PciAddress address, json_t *opts);

static PciAddress place_controller(Domain *dom, unsigned index)
{
    PciBus *bus = &dom->pci->buses[index];
    PciAddress address = { 0 };

    if (read_address(&dom->xml, bus->node, &address)) {
        return address;
    }
    if (bus->model == MODEL_PORT) {
        take_port_function(dom, &address, bus->node);
    } else if (!take_existing(dom, bus->model == MODEL_BRIDGE, true, index, &address) &&
               !take_slot(dom, 0, true, &address)) {
        xml_fail(&dom->xml, bus->node, "there is no free slot for the PCI controller %u", index);
    }
    return address;
}

static json_t *controller_opts(Domain *dom, unsigned index)
{
    static const char *const drivers[] = {
        [MODEL_PORT] = "pcie-root-port",
        [MODEL_BRIDGE] = "pci-bridge",
        [MODEL_EXPRESS_BRIDGE] = "pcie-pci-bridge",
    };
    Xml *xml = &dom->xml;
    PciBus *bus = &dom->pci->buses[index];
    xmlNode *target = xml_child(xml, bus->node, "target");
    json_t *opts = json_pack("{s:s, s:s}", "driver", drivers[bus->model], "id", bus->id);

    xml_use_all(xml_peek(bus->node, "model"));
    if (bus->model == MODEL_PORT) {
        xml_copy_numbers(xml, target, (const XmlRename[]){ { "port", "port" }, {} }, opts);
        xml_copy_switches(xml, target, (const XmlRename[]){ { "hotplug", "hotplug" }, {} }, opts);
        json_object_set_new(
            opts, "chassis",
            json_integer((json_int_t)xml_number(xml, target, "chassis", index, UINT8_MAX)));
    } else if (bus->model == MODEL_BRIDGE) {
        json_object_set_new(
            opts, "chassis_nr",
            json_integer((json_int_t)xml_number(xml, target, "chassisNr", index, UINT8_MAX)));
    }
    return opts;
}

/* The name of the bus, whose controller is added first, after those that it sits behind. */
static const char *add_bus(Domain *dom, unsigned index)
{
    PciBus *bus = &dom->pci->buses[index];
    Xml *xml = &dom->xml;
    json_t *opts;

    if (bus->adding) {
        xml_fail(xml, bus->node, "the PCI controller %u sits behind itself", index);
    }
    if (bus->added || bus->adding) {
        return bus->id;
    }
    bus->adding = true;
    bus->id = domain_device_id(dom, bus->node, xml_printf(xml, "pci.%u", index));
    opts = controller_opts(dom, index);
    set_address(dom, place_controller(dom, index), opts);
    import_device(xml->import, opts, xml_source(xml, bus->node ?: dom->devices));
    bus->adding = false;
    bus->added = true;
    return bus->id;
}

static void set_address(Domain *dom, PciAddress address, json_t *opts)
{
    uint8_t functions = dom->pci->buses[address.bus].functions[address.slot];

    opts_set_text(opts, "bus", add_bus(dom, address.bus));
    json_object_set_new(opts, "addr", json_sprintf("0x%x.0x%x", address.slot, address.function));
    if (address.multifunction || (!address.function && functions > 1)) {
        json_object_set_new(opts, "multifunction", json_true());
    }
}

void domain_pci_place(Domain *dom, xmlNode *device, bool conventional, json_t *opts)
{
    PciAddress address;

    if (!read_address(&dom->xml, device, &address)) {
        address = allocate(dom, conventional || !dom->is_express, device);
    }
    set_address(dom, address, opts);
}

void domain_pci_reserve(Domain *dom, xmlNode *device)
{
    Xml *xml = &dom->xml;
    const char *model =
        xml_text(xml, device, "model") ?: xml_text(xml, xml_peek(device, "model"), "type");

    if (!dom->is_s390 && !xml_peek(device, "address")) {
        add_bus(dom,
                allocate(dom, !dom->is_express || !g_strcmp0(model, "virtio-transitional"), device)
                    .bus);
    }
}

static void read_controller(Domain *dom, xmlNode *node)
{
    Xml *xml = &dom->xml;
    const char *name = xml_required(xml, node, "model");
    size_t i = 0;
    unsigned index;

    while (i < G_N_ELEMENTS(models) && strcmp(models[i].name, name) != 0) {
        i++;
    }
    if (i == G_N_ELEMENTS(models)) {
        xml_fail(xml, node, "there is no PCI controller model '%s'", name);
        return;
    }
    xml_use(node);
    if (models[i].stand_in) {
        xml_unsupported(xml, node, xml_printf(xml, "a %s (a plainer bridge stands in)", name));
    }
    if (models[i].model == MODEL_ROOT) {
        xml_use_all(node);
        return;
    }
    index = xml_number(xml, node, "index", 0, PCI_BUSES - 1) ?: new_bus(dom, models[i].model, node);
    if (dom->pci->buses[index].node) {
        xml_fail(xml, node, "there is a PCI controller with the index %u already", index);
    } else if (index) {
        dom->pci->buses[index].model = models[i].model;
        dom->pci->buses[index].node = node;
    }
}

static void read_layout(Domain *dom)
{
    Xml *xml = &dom->xml;
    PciAddress address;

    for (int numbered = 1; numbered >= 0; numbered--) {
        XML_FOREACH (node, dom->devices, "controller") {
            if (xml_has(xml, node, "type", "pci") && !!xml_text(xml, node, "index") == numbered) {
                read_controller(dom, node);
            }
        }
    }
    XML_FOREACH (device, dom->devices, NULL) {
        if (read_address(xml, device, &address)) {
            PciBus *bus = &dom->pci->buses[address.bus];

            bus->functions[address.slot] |= BIT(address.function);
            if (bus->model == MODEL_NONE) {
                bus->model = dom->is_express && !address.slot ? MODEL_PORT : MODEL_BRIDGE;
            }
        }
    }
}

/* Most domains have a dozen spare root ports, and an audit gains nothing from making them. */
static bool can_wait_for_a_device(Domain *dom, const PciBus *bus)
{
    return !dom->xml.import->will_run && bus->model == MODEL_PORT && xml_peek(bus->node, "address");
}

void domain_pci_init(Domain *dom)
{
    PciBus *root;
    xmlNode *video = xml_peek(dom->devices, "video");
    bool needs_all_buses = domain_may_name_any_bus(&dom->xml);
    unsigned slot = 1;

    dom->pci = g_new0(PciLayout, 1);
    root = &dom->pci->buses[0];
    *root = (PciBus){ MODEL_ROOT, .id = dom->is_express ? "pcie.0" : "pci.0", .added = true };
    read_layout(dom);
    /* libvirt keeps slots for the chipset, and the first free one for the first video card. */
    root->functions[dom->is_express ? PCI_SLOTS - 1 : slot++] |= 1;
    if (xml_has(&dom->xml, xml_peek(video, "model"), "type", "none")) {
        xml_use_all(video);
    } else if (video && !xml_peek(video, "address")) {
        root->functions[slot] |= 1;
    }
    for (unsigned index = 1; index < PCI_BUSES; index++) {
        const PciBus *bus = &dom->pci->buses[index];

        if (!needs_all_buses && can_wait_for_a_device(dom, bus)) {
            xml_use_all(bus->node);
        } else if (bus->node) {
            add_bus(dom, index);
        }
    }
}

void domain_pci_free(Domain *dom)
{
    g_clear_pointer(&dom->pci, g_free);
}
