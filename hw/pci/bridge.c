/*
 * What all PCI-to-PCI bridges do, and the two plain ones: pci-bridge and pcie-pci-bridge.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "pci-internal.h"

#define PCI_BRIDGE_DEVICE_ID 0x0001
#define PCIE_PCI_BRIDGE_DEVICE_ID 0x000e
#define PCI_CLASS_PCI_BRIDGE 0x060400
#define RESERVE_CAP_SIZE 32
#define RESERVE_CAP_TYPE 1
#define SLOT_ID_CAP_SIZE 4
#define MAX_BRIDGE_DEPTH 32

/* A window's registers hold the upper bits of its first and its last address. */
#define IO_WINDOW_SHIFT 8
#define MEM_WINDOW_SHIFT 16
#define UPPER_SHIFT 32

#define BRIDGE_CONTROL_WRITABLE                                                                    \
    (PCI_BRIDGE_CTL_PARITY | PCI_BRIDGE_CTL_SERR | PCI_BRIDGE_CTL_BUS_RESET)

const Prop pci_bridge_props[] = {
    PROP(UINT, "bus-reserve", PCIBridgeConf, bus_reserve, "0",
         "the least count of bus numbers behind its own bus", .max = PCI_MAX_BUSES - 1),
    PROP(SIZE, "io-reserve", PCIBridgeConf, io_reserve, "0", "the least size of its I/O window",
         .max = 64 * KiB),
    PROP(SIZE, "mem-reserve", PCIBridgeConf, mem_reserve, "2M",
         "the least size of its memory window", .max = GiB),
    {},
};

/* ---- Windows ---- */

static uint64_t io_bound(const PCIDevice *pci, unsigned reg)
{
    return (pci_get(pci, reg, 1) & PCI_IO_RANGE_MASK) << IO_WINDOW_SHIFT;
}

static uint64_t mem_bound(const PCIDevice *pci, unsigned reg)
{
    return (pci_get(pci, reg, 2) & PCI_MEMORY_RANGE_MASK) << MEM_WINDOW_SHIFT;
}

static uint64_t prefetch_bound(const PCIDevice *pci, unsigned reg, unsigned upper)
{
    return (uint64_t)pci_get(pci, upper, 4) << UPPER_SHIFT | mem_bound(pci, reg);
}

bool pci_bridge_forwards(const PCIDevice *pci, bool io, uint64_t first, uint64_t last)
{
    if (!pci_command(pci, io ? PCI_COMMAND_IO : PCI_COMMAND_MEMORY)) {
        return false;
    }
    last &= ~((io ? PCI_BRIDGE_IO_ALIGN : PCI_BRIDGE_MEM_ALIGN) - 1);
    if (io) {
        return first >= io_bound(pci, PCI_IO_BASE) && last <= io_bound(pci, PCI_IO_LIMIT);
    }
    return (first >= mem_bound(pci, PCI_MEMORY_BASE) && last <= mem_bound(pci, PCI_MEMORY_LIMIT)) ||
           (first >= prefetch_bound(pci, PCI_PREF_MEMORY_BASE, PCI_PREF_BASE_UPPER32) &&
            last <= prefetch_bound(pci, PCI_PREF_MEMORY_LIMIT, PCI_PREF_LIMIT_UPPER32));
}

PCIWindow pci_bridge_prefetch_window(const PCIDevice *pci)
{
    uint64_t first = prefetch_bound(pci, PCI_PREF_MEMORY_BASE, PCI_PREF_BASE_UPPER32);
    uint64_t last = prefetch_bound(pci, PCI_PREF_MEMORY_LIMIT, PCI_PREF_LIMIT_UPPER32);

    return (PCIWindow){ first, first <= last ? last - first + PCI_BRIDGE_MEM_ALIGN : 0 };
}

void pci_bridge_set_window(PCIDevice *pci, bool io, PCIWindow window)
{
    /* A window that ends before it begins is closed. */
    uint32_t first = window.size ? window.base : UINT32_MAX;
    uint32_t last = window.size ? window.base + window.size - 1 : 0;

    if (io) {
        pci_config_write(pci, PCI_IO_BASE, 1, first >> IO_WINDOW_SHIFT);
        pci_config_write(pci, PCI_IO_LIMIT, 1, last >> IO_WINDOW_SHIFT);
    } else {
        pci_config_write(pci, PCI_MEMORY_BASE, 2, first >> MEM_WINDOW_SHIFT);
        pci_config_write(pci, PCI_MEMORY_LIMIT, 2, last >> MEM_WINDOW_SHIFT);
        pci_config_write(pci, PCI_PREF_MEMORY_BASE, 2, UINT16_MAX);
    }
}

/* ---- Every bridge ---- */

static void define_registers(PCIDevice *pci)
{
    pci->config[PCI_HEADER_TYPE] |= PCI_HEADER_TYPE_BRIDGE;
    pci_allow(pci, PCI_PRIMARY_BUS, 4, UINT32_MAX);
    pci_allow(pci, PCI_IO_BASE, 1, (uint8_t)PCI_IO_RANGE_MASK);
    pci_allow(pci, PCI_IO_LIMIT, 1, (uint8_t)PCI_IO_RANGE_MASK);
    for (unsigned reg = PCI_MEMORY_BASE; reg <= PCI_PREF_MEMORY_LIMIT; reg += 2) {
        pci_allow(pci, reg, 2, (uint16_t)PCI_MEMORY_RANGE_MASK);
    }
    pci_set(pci, PCI_PREF_MEMORY_BASE, 2, PCI_PREF_RANGE_TYPE_64);
    pci_set(pci, PCI_PREF_MEMORY_LIMIT, 2, PCI_PREF_RANGE_TYPE_64);
    pci_allow(pci, PCI_PREF_BASE_UPPER32, 4, UINT32_MAX);
    pci_allow(pci, PCI_PREF_LIMIT_UPPER32, 4, UINT32_MAX);
    pci_allow(pci, PCI_BRIDGE_CONTROL, 2, BRIDGE_CONTROL_WRITABLE);
}

static bool check_new_bus(const Device *dev, const PCIHost *host, Error **errp)
{
    unsigned depth = 1;

    for (const Device *up = dev->bus->parent; up; up = up->bus->parent) {
        depth++;
    }
    if (depth > MAX_BRIDGE_DEPTH) {
        return error_setg(errp, "bus: bridges nest at most %d deep", MAX_BRIDGE_DEPTH);
    }
    if (host->buses == PCI_MAX_BUSES) {
        return error_setg(errp, "a machine has at most %d PCI buses", PCI_MAX_BUSES);
    }
    if (!strcmp(dev->label, host->root.bus.name) || !strcmp(dev->label, host->root.bus.alias)) {
        error_set(errp, 0, "id '%s' is a name of the root bus", dev->label);
        error_append_hint(errp, "the bus behind a bridge is named by its id, such as pci.1");
        return false;
    }
    return true;
}

static uint64_t reserve_if_given(const PCIBridge *bridge, const char *property, uint64_t value)
{
    return device_prop_origin(&bridge->pci.dev, property) ? value : UINT64_MAX;
}

/* Tell firmware of the room that the user wants kept. All ones leave a size to the firmware. */
static void add_reserve_capability(PCIBridge *bridge)
{
    const PCIBridgeConf *conf = &bridge->conf;
    const struct __attribute__((packed)) {
        uint8_t length, type;
        uint32_t buses;
        uint64_t io;
        uint32_t memory, prefetch32;
        uint64_t prefetch64;
    } body = {
        RESERVE_CAP_SIZE,
        RESERVE_CAP_TYPE,
        reserve_if_given(bridge, "bus-reserve", conf->bus_reserve),
        reserve_if_given(bridge, "io-reserve", conf->io_reserve),
        reserve_if_given(bridge, "mem-reserve", conf->mem_reserve),
        UINT32_MAX,
        UINT64_MAX,
    };

    if ((body.buses & body.memory) != UINT32_MAX || body.io != UINT64_MAX) {
        unsigned cap = pci_add_capability(&bridge->pci, PCI_CAP_ID_VNDR, RESERVE_CAP_SIZE);

        memcpy(bridge->pci.config + cap + PCI_CAP_FLAGS, &body, sizeof(body));
    }
}

bool pci_bridge_realize(PCIBridge *bridge, const PCIDeviceOps *ops, uint16_t device_id,
                        Error **errp)
{
    PCIIds ids = { PCI_VENDOR_REDHAT, device_id, .class_code = PCI_CLASS_PCI_BRIDGE };
    PCIDevice *pci = &bridge->pci;
    PCIHost *host = container_of(pci->dev.bus, PCIBus, bus)->host;

    pci->secondary = &bridge->secondary;
    if (!check_new_bus(&pci->dev, host, errp) || !pci_realize(pci, ops, &ids, errp)) {
        return false;
    }
    define_registers(pci);
    if (bridge->chassis) {
        unsigned cap = pci_add_capability(pci, PCI_CAP_ID_SLOTID, SLOT_ID_CAP_SIZE);

        pci_set(pci, cap + PCI_SID_ESR, 1, PCI_SID_ESR_FIC);
        pci_set(pci, cap + PCI_SID_CHASSIS_NR, 1, bridge->chassis);
    }
    if (pci->dev.machine->firmware.used) {
        add_reserve_capability(bridge);
    }
    pci_bus_init(pci->secondary, host, pci, pci->dev.label);
    return true;
}

void pci_bridge_config_written(PCIDevice *pci, unsigned offset, unsigned size)
{
    if (pci_touches(offset, size, PCI_BRIDGE_CONTROL, 1) &&
        (pci->config[PCI_BRIDGE_CONTROL] & PCI_BRIDGE_CTL_BUS_RESET)) {
        pci_bus_reset(pci->secondary);
    }
}

static PCIBridge *bridge_of(Device *dev)
{
    return container_of(dev, PCIBridge, pci.dev);
}

void pci_bridge_finalize(Device *dev)
{
    PCIBridge *bridge = bridge_of(dev);

    if (bridge->secondary.host) {
        pci_bus_destroy(&bridge->secondary);
    }
    pci_finalize(dev);
}

void pci_bridge_describe(Device *dev, json_t *abi)
{
    PCIBridge *bridge = bridge_of(dev);

    pci_describe(dev, abi);
    json_object_set_new(abi, "bus-reserve", json_integer(bridge->conf.bus_reserve));
    json_object_set_new(abi, "io-reserve", json_integer((json_int_t)bridge->conf.io_reserve));
    json_object_set_new(abi, "mem-reserve", json_integer((json_int_t)bridge->conf.mem_reserve));
}

/* ---- pci-bridge and pcie-pci-bridge ---- */

static const PCIDeviceOps plain_ops = { .config_written = pci_bridge_config_written };

static bool conventional_realize(Device *dev, Error **errp)
{
    return pci_bridge_realize(bridge_of(dev), &plain_ops, PCI_BRIDGE_DEVICE_ID, errp);
}

static void conventional_describe(Device *dev, json_t *abi)
{
    pci_bridge_describe(dev, abi);
    json_object_set_new(abi, "chassis_nr", json_integer(bridge_of(dev)->chassis));
}

static bool express_realize(Device *dev, Error **errp)
{
    if (!pci_bridge_realize(bridge_of(dev), &plain_ops, PCIE_PCI_BRIDGE_DEVICE_ID, errp)) {
        return false;
    }
    pci_add_express(&bridge_of(dev)->pci, PCI_EXP_TYPE_PCI_BRIDGE);
    return true;
}

static const Prop plain_props[] = {
    PROP_FIXED("shpc", "off", "hotplug behind this bridge goes through ACPI"),
    PROP_FIXED("msi", "off", "this bridge sends no interrupts"),
    {},
};

static const Prop conventional_props[] = {
    PROP(UINT, "chassis_nr", PCIBridge, chassis, "0", "the chassis number that the guest reads"),
    {},
};

static const DeviceType pci_bridge_type = {
    .name = "pci-bridge",
    .help = "conventional PCI bridge with 32 slots",
    .size = sizeof(PCIBridge),
    .bus = BUS_PCI,
    .category = DEVICE_CATEGORY_BRIDGE,
    .groups =
        (const PropGroup[]){
            PCI_BRIDGE_PROP_GROUPS, { NULL, plain_props }, { NULL, conventional_props }, {} },
    .realize = conventional_realize,
    .start = pci_start,
    .stop = pci_stop,
    .finalize = pci_bridge_finalize,
    .reset = pci_reset,
    .describe = conventional_describe,
    .state = pci_state,
};
DEVICE_TYPE_REGISTER(pci_bridge_type)

static const DeviceType pcie_pci_bridge_type = {
    .name = "pcie-pci-bridge",
    .help = "bridge from PCI Express to 32 conventional slots",
    .size = sizeof(PCIBridge),
    .bus = BUS_PCI,
    .category = DEVICE_CATEGORY_BRIDGE,
    .groups = (const PropGroup[]){ PCI_BRIDGE_PROP_GROUPS, { NULL, plain_props }, {} },
    .realize = express_realize,
    .start = pci_start,
    .stop = pci_stop,
    .finalize = pci_bridge_finalize,
    .reset = pci_reset,
    .describe = pci_bridge_describe,
    .state = pci_state,
};
DEVICE_TYPE_REGISTER(pcie_pci_bridge_type)
