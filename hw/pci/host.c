/*
 * The host bridge: the root bus, and the two ways into the configuration space.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "pci-internal.h"

#define HOST_BRIDGE_DEVICE_ID 0x0008

#define CONFIG_ADDRESS_PORT 0xcf8
#define CONFIG_DATA_PORT 0xcfc
#define CONFIG_ENABLE BIT(31)
#define CONFIG_REGISTER_MASK 0xfc
#define CONFIG_FUNCTION_SHIFT 8

#define NO_ANSWER UINT64_MAX

/* The bus behind a bridge on @bus that claims @number, or NULL. */
static PCIBus *bus_towards(const PCIBus *bus, unsigned number)
{
    for (unsigned devfn = 0; devfn < PCI_DEVFNS; devfn++) {
        const PCIDevice *pci = bus->devices[devfn];

        if (pci && pci->secondary && pci->config[PCI_SECONDARY_BUS] &&
            pci->config[PCI_SECONDARY_BUS] <= number &&
            number <= pci->config[PCI_SUBORDINATE_BUS]) {
            return pci->secondary;
        }
    }
    return NULL;
}

/* @address has the bus number in its upper byte. */
static PCIDevice *find_function(PCIHost *host, uint16_t address)
{
    unsigned number = address / PCI_DEVFNS, devfn = address % PCI_DEVFNS;
    PCIBus *bus = &host->root;
    PCIDevice *pci;

    while (bus && number != (bus->bridge ? bus->bridge->config[PCI_SECONDARY_BUS] : 0)) {
        bus = bus_towards(bus, number);
    }
    pci = bus ? bus->devices[devfn] : NULL;
    /* Functions that wait for their function 0 stay hidden. */
    if (!pci || !pci->present || !bus->devices[PCI_DEVFN(PCI_SLOT(devfn), 0)]) {
        return NULL;
    }
    return !bus->powered || bus->powered(bus) ? pci : NULL;
}

static bool within_dword(unsigned offset, unsigned size)
{
    return offset % sizeof(uint32_t) + size <= sizeof(uint32_t);
}

static PCIDevice *await_function(PCIHost *host, uint16_t address)
{
    PCIDevice *pci;

    while ((pci = find_function(host, address)) && !turn_is_free(&pci->dev.turn)) {
        turn_wait();
    }
    return pci;
}

static uint64_t config_read(PCIHost *host, uint16_t address, unsigned offset, unsigned size)
{
    PCIDevice *pci = await_function(host, address);

    if (!pci || !within_dword(offset, size)) {
        return NO_ANSWER;
    }
    TAKE_TURN(&pci->dev.turn);

    /* No function has an extended capability. */
    return offset < PCI_CFG_SPACE_SIZE ? pci_config_read(pci, offset, size) : 0;
}

static void config_write(PCIHost *host, uint16_t address, unsigned offset, unsigned size,
                         uint32_t value)
{
    PCIDevice *pci = await_function(host, address);

    if (pci && within_dword(offset, size) && offset < PCI_CFG_SPACE_SIZE) {
        TAKE_TURN(&pci->dev.turn);

        pci_config_write(pci, offset, size, value);
    }
}

static uint64_t address_port_read(IoRegion *region, uint64_t offset, unsigned size)
{
    PCIHost *host = container_of(region, PCIHost, address_port);

    return size == sizeof(uint32_t) ? host->config_address : NO_ANSWER;
}

static void address_port_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    if (size == sizeof(uint32_t)) {
        container_of(region, PCIHost, address_port)->config_address = value;
    }
}

static uint64_t data_port_read(IoRegion *region, uint64_t offset, unsigned size)
{
    PCIHost *host = container_of(region, PCIHost, data_port);
    uint32_t address = host->config_address;

    if (!(address & CONFIG_ENABLE)) {
        return NO_ANSWER;
    }
    return config_read(host, address >> CONFIG_FUNCTION_SHIFT,
                       (address & CONFIG_REGISTER_MASK) + offset, size);
}

static void data_port_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    PCIHost *host = container_of(region, PCIHost, data_port);
    uint32_t address = host->config_address;

    if (address & CONFIG_ENABLE) {
        config_write(host, address >> CONFIG_FUNCTION_SHIFT,
                     (address & CONFIG_REGISTER_MASK) + offset, size, value);
    }
}

static uint64_t ecam_read(IoRegion *region, uint64_t offset, unsigned size)
{
    return config_read(container_of(region, PCIHost, ecam), offset / PCI_CFG_SPACE_EXP_SIZE,
                       offset % PCI_CFG_SPACE_EXP_SIZE, size);
}

static void ecam_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    config_write(container_of(region, PCIHost, ecam), offset / PCI_CFG_SPACE_EXP_SIZE,
                 offset % PCI_CFG_SPACE_EXP_SIZE, size, value);
}

/* The function at 00.0 is all constants, and not one of the machine's devices. */
static void add_host_function(PCIHost *host)
{
    static const PCIDeviceOps ops;
    static const PCIIds ids = {
        .vendor = PCI_VENDOR_REDHAT,
        .device = HOST_BRIDGE_DEVICE_ID,
        .class_code = PCI_CLASS_HOST_BRIDGE,
    };
    static char label[] = "the host bridge";

    host->bridge = (PCIDevice){
        .dev = { .machine = host->machine, .label = label },
        .ops = &ops,
        .bus = &host->root,
        .present = true,
    };
    pci_init_header(&host->bridge, &ids);
    host->root.devices[0] = &host->bridge;
}

void pci_host_set_ecam(PCIHost *host, uint64_t base)
{
    iobus_unmap(&host->ecam);
    if (base) {
        iobus_map(host->machine->mmio, &host->ecam, base);
    }
}

uint64_t pci_host_ecam(const PCIHost *host)
{
    return host->ecam.bus ? host->ecam.addr : 0;
}

static bool host_realize(Device *dev, Error **errp)
{
    PCIHost *host = container_of(dev, PCIHost, dev);
    const PCIHostConf *conf = dev->wiring;
    Machine *machine = dev->machine;

    host->machine = machine;
    host->conf = *conf;
    host->root.bus.alias = "pci.0";
    pci_bus_init(&host->root, host, NULL, "pcie.0");

    host->address_port = (IoRegion){ sizeof(uint32_t), address_port_read, address_port_write };
    host->data_port = (IoRegion){ sizeof(uint32_t), data_port_read, data_port_write };
    host->ecam = (IoRegion){ (uint64_t)PCI_MAX_BUSES * PCI_DEVFNS * PCI_CFG_SPACE_EXP_SIZE,
                             ecam_read, ecam_write };
    iobus_map(machine->ports, &host->address_port, CONFIG_ADDRESS_PORT);
    iobus_map(machine->ports, &host->data_port, CONFIG_DATA_PORT);
    if (conf->ecam_base) {
        add_host_function(host);
        pci_host_set_ecam(host, conf->ecam_base);
    }
    return true;
}

static void host_finalize(Device *dev)
{
    PCIHost *host = container_of(dev, PCIHost, dev);

    iobus_unmap(&host->address_port);
    iobus_unmap(&host->data_port);
    iobus_unmap(&host->ecam);
    pci_bus_destroy(&host->root);
}

static void host_state(Device *dev, StateIO *s)
{
    STATE_FIELD(s, container_of(dev, PCIHost, dev)->config_address);
}

const DeviceType pci_host_type = {
    .name = "pci-host",
    .size = sizeof(PCIHost),
    .realize = host_realize,
    .finalize = host_finalize,
    .state = host_state,
};

PCIHost *pci_host_of(const Machine *machine)
{
    return container_of(board_device(machine, &pci_host_type), PCIHost, dev);
}

PCIBus *pci_host_root_bus(PCIHost *host)
{
    return &host->root;
}

void pci_host_set_hotplug(PCIHost *host, PCIHotplug *hotplug)
{
    host->hotplug = hotplug;
}
