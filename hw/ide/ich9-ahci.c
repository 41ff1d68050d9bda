/*
 * ich9-ahci: the PCI function of the SATA controller, and the registers that its ports share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/ide/ahci-port.h"

#define AHCI_BAR 5
#define AHCI_BAR_SIZE (4 * KiB)
#define AHCI_VERSION_1_3 0x00010300

enum {
    HOST_CAPABILITIES = 0x00,
    HOST_CONTROL = 0x04,
    HOST_IRQ_STATUS = 0x08,
    HOST_PORTS = 0x0c,
    HOST_VERSION = 0x10,
    PORT_REGISTERS = 0x100,
    PORT_REGISTERS_SIZE = 0x80,
};

#define CAP_SLOTS_SHIFT 8
#define CAP_PIO_MULTIPLE BIT(15)
#define CAP_AHCI_ONLY BIT(18)
#define CAP_SPEED_1_5 BIT(20)
#define CAP_OVERRIDE_BUSY BIT(24)
#define CAP_64_BIT BIT(31)

#define CONTROL_RESET BIT(0)
#define CONTROL_IRQ_ENABLE BIT(1)
#define CONTROL_AHCI_ENABLE BIT(31)

typedef struct Ich9Ahci {
    PCIDevice pci;
    IoRegion registers;
    bool irq_enabled;
    AhciPort ports[AHCI_PORTS];
} Ich9Ahci;

static Ich9Ahci *ahci_of(Device *dev)
{
    return container_of(dev, Ich9Ahci, pci.dev);
}

static uint32_t ports_where(Ich9Ahci *ahci, bool (*holds)(const AhciPort *port))
{
    uint32_t bits = 0;

    for (AhciPort *port = ahci->ports; port < ahci->ports + AHCI_PORTS; port++) {
        bits |= holds(port) ? BIT(port->number) : 0;
    }
    return bits;
}

/*
 * Firmware waits for a link on each port that is implemented. No drive can be added later, so an
 * empty port is left out, as a real board's firmware would do. Before AHCI 1.3, Linux would take
 * "none" to mean "all".
 */
static bool is_implemented(const AhciPort *port)
{
    return port->drive;
}

static void update_irq(Ich9Ahci *ahci)
{
    pci_set_intx(&ahci->pci, ahci->irq_enabled && ports_where(ahci, ahci_port_interrupts));
}

static void port_irq_changed(AhciPort *port)
{
    update_irq(ahci_of(&port->pci->dev));
}

static void reset_host(Ich9Ahci *ahci)
{
    ahci->irq_enabled = false;
    for (AhciPort *port = ahci->ports; port < ahci->ports + AHCI_PORTS; port++) {
        ahci_port_reset(port);
    }
}

/* ---- Registers ---- */

static AhciPort *port_at(Ich9Ahci *ahci, unsigned offset)
{
    unsigned number = (offset - PORT_REGISTERS) / PORT_REGISTERS_SIZE;

    return offset >= PORT_REGISTERS && number < AHCI_PORTS ? &ahci->ports[number] : NULL;
}

static uint32_t read_register(Ich9Ahci *ahci, unsigned offset)
{
    const AhciPort *port = port_at(ahci, offset);

    switch (offset) {
    case HOST_CAPABILITIES:
        return CAP_64_BIT | CAP_OVERRIDE_BUSY | CAP_SPEED_1_5 | CAP_AHCI_ONLY | CAP_PIO_MULTIPLE |
               (AHCI_SLOTS - 1) << CAP_SLOTS_SHIFT | (AHCI_PORTS - 1);
    case HOST_CONTROL:
        return CONTROL_AHCI_ENABLE | (ahci->irq_enabled ? CONTROL_IRQ_ENABLE : 0);
    case HOST_IRQ_STATUS:
        return ports_where(ahci, ahci_port_interrupts);
    case HOST_PORTS:
        return ports_where(ahci, is_implemented);
    case HOST_VERSION:
        return AHCI_VERSION_1_3;
    default:
        return port ? ahci_port_read(port, offset % PORT_REGISTERS_SIZE) : 0;
    }
}

/* A bit of HOST_IRQ_STATUS follows its port, so there is nothing to clear. */
static void write_register(Ich9Ahci *ahci, unsigned offset, uint32_t value)
{
    AhciPort *port = port_at(ahci, offset);

    if (port) {
        ahci_port_write(port, offset % PORT_REGISTERS_SIZE, value);
    } else if (offset == HOST_CONTROL) {
        ahci->irq_enabled = value & CONTROL_IRQ_ENABLE;
        if (value & CONTROL_RESET) {
            reset_host(ahci);
        }
        update_irq(ahci);
    }
}

static uint64_t bar_read(IoRegion *region, uint64_t offset, unsigned size)
{
    Ich9Ahci *ahci = container_of(region, Ich9Ahci, registers);
    unsigned first = ALIGN_DOWN(offset, sizeof(uint32_t));
    uint64_t both =
        (uint64_t)read_register(ahci, first + sizeof(uint32_t)) << 32 | read_register(ahci, first);

    return both >> (offset - first) * CHAR_BIT;
}

/* Only whole registers can be written. */
static void bar_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    Ich9Ahci *ahci = container_of(region, Ich9Ahci, registers);

    if ((offset | size) % sizeof(uint32_t)) {
        return;
    }
    for (unsigned at = 0; at < size; at += sizeof(uint32_t)) {
        write_register(ahci, offset + at, value >> at * CHAR_BIT);
    }
}

/* Commands wait while the function is not a bus master. */
static void config_written(PCIDevice *pci, unsigned offset, unsigned size)
{
    Ich9Ahci *ahci = ahci_of(&pci->dev);

    for (AhciPort *port = ahci->ports; port < ahci->ports + AHCI_PORTS; port++) {
        ahci_port_update(port);
    }
}

/* ---- The device ---- */

static bool add_port(Ich9Ahci *ahci, unsigned number, Error **errp)
{
    Device *dev = &ahci->pci.dev;
    AhciPort *port = &ahci->ports[number];
    g_autofree char *name = g_strdup_printf("%s.%u", dev->id ?: AHCI_DEFAULT_BUS_NAME, number);

    if (machine_find_bus(dev->machine, BUS_IDE, name)) {
        error_set(errp, 0, "another controller has the bus '%s'", name);
        error_append_hint(errp, "give this one an id of its own, which names its buses");
        return false;
    }
    *port = (AhciPort){
        .bus = { .kind = BUS_IDE, .name = g_steal_pointer(&name), .parent = dev },
        .pci = &ahci->pci,
        .number = number,
        .irq_changed = port_irq_changed,
    };
    machine_add_bus(dev->machine, &port->bus);
    return true;
}

void ahci_reserve_ports(Device *controller, uint32_t ports)
{
    for (unsigned number = 0; number < AHCI_PORTS; number++) {
        ahci_of(controller)->ports[number].reserved = ports & BIT(number);
    }
}

static bool ahci_realize(Device *dev, Error **errp)
{
    static const PCIDeviceOps ops = { .config_written = config_written };
    static const PCIIds ids = {
        .vendor = 0x8086,
        .device = 0x2922,
        .subsystem_vendor = PCI_VENDOR_VIRTIO,
        .subsystem = PCI_SUBSYSTEM_VIRTUAL,
        .class_code = 0x010601, /* storage, SATA, AHCI */
        .revision = 2,
    };
    Ich9Ahci *ahci = ahci_of(dev);

    if (!pci_realize(&ahci->pci, &ops, &ids, errp)) {
        return false;
    }
    ahci->registers = (IoRegion){ .size = AHCI_BAR_SIZE, .read = bar_read, .write = bar_write };
    pci_add_bar(&ahci->pci, AHCI_BAR, PCI_BASE_ADDRESS_SPACE_MEMORY, &ahci->registers);
    pci_add_intx(&ahci->pci);
    for (unsigned number = 0; number < AHCI_PORTS; number++) {
        if (!add_port(ahci, number, errp)) {
            return false;
        }
    }
    return true;
}

static void ahci_finalize(Device *dev)
{
    Ich9Ahci *ahci = ahci_of(dev);

    for (AhciPort *port = ahci->ports; port < ahci->ports + AHCI_PORTS; port++) {
        machine_remove_bus(dev->machine, &port->bus);
        g_free(port->bus.name);
    }
    pci_finalize(dev);
}

static void ahci_reset(Device *dev)
{
    Ich9Ahci *ahci = ahci_of(dev);

    reset_host(ahci);
    for (AhciPort *port = ahci->ports; port < ahci->ports + AHCI_PORTS; port++) {
        port->list_addr = port->fis_addr = 0;
    }
    pci_reset(dev);
}

static void ahci_set_running(Device *dev, bool running)
{
    Ich9Ahci *ahci = ahci_of(dev);

    for (AhciPort *port = ahci->ports; port < ahci->ports + AHCI_PORTS; port++) {
        ahci_port_set_running(port, running);
    }
}

static void ahci_state(Device *dev, StateIO *s)
{
    Ich9Ahci *ahci = ahci_of(dev);

    pci_state(dev, s);
    state_bool(s, &ahci->irq_enabled);
    for (AhciPort *port = ahci->ports; port < ahci->ports + AHCI_PORTS; port++) {
        ahci_port_state(port, s);
    }
    if (s->loading && state_ok(s)) {
        update_irq(ahci);
    }
}

static const PropGroup ahci_groups[] = {
    { "pci-device", pci_props, offsetof(Ich9Ahci, pci.conf) },
    {},
};

/* It has no category, since an audit is about disks and imports all storage. */
const DeviceType ich9_ahci_type = {
    .name = "ich9-ahci",
    .help = "a SATA controller for six CD-ROM drives",
    .size = sizeof(Ich9Ahci),
    .bus = BUS_PCI,
    .groups = ahci_groups,
    .realize = ahci_realize,
    .start = pci_start,
    .stop = pci_stop,
    .finalize = ahci_finalize,
    .reset = ahci_reset,
    .set_running = ahci_set_running,
    .unplug_request = pci_unplug_request,
    .describe = pci_describe,
    .state = ahci_state,
};

DEVICE_TYPE_REGISTER(ich9_ahci_type)
