/*
 * The host bridges and the south bridges of q35 and i440FX.
 *
 * Firmware tells the boards apart by these functions, and places ECAM and the ACPI registers
 * through them. Their other registers only read back what was written.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/pci/host.h"
#include "pc.h"

#define VENDOR_INTEL 0x8086
#define INTEL_IDS(device, class, revision)                                                         \
    {                                                                                              \
        VENDOR_INTEL, device, PCI_VENDOR_VIRTIO, PCI_SUBSYSTEM_VIRTUAL, class, revision            \
    }
#define CLASS_ISA_BRIDGE 0x060100
#define CLASS_OTHER_BRIDGE 0x068000

#define PAM_REGISTERS 7
#define PAM_BITS 0x33
#define Q35_PAM 0x90
#define I440FX_PAM 0x59
#define Q35_ECAM 0x60
#define Q35_ECAM_ADDRESS 0xf0000000
#define Q35_ECAM_ENABLE 1

#define PM_BASE 0x40
#define PM_BASE_IS_IO 1
#define ICH9_PM_ADDRESS 0xff80
#define ICH9_PM_CONTROL 0x44
#define ICH9_PM_ENABLE 0x80
#define ICH9_RCRB 0xf0
#define ICH9_RCRB_ADDRESS 0xffffc000
#define ICH9_RCRB_ENABLE 1
#define PIIX4_PM_ADDRESS 0xffc0
#define PIIX4_PM_CONTROL 0x80
#define PIIX4_PM_ENABLE 0x01
#define PIIX4_DEVACTB 0x58
#define PIIX4_DEVACTB_APMC BIT(25)
#define PIRQ_A_TO_D 0x60
#define PIRQ_E_TO_H 0x68
#define PIRQ_BITS 0x8f8f8f8f

/* A register that places something, and the bit that turns it on. */
typedef struct Placement {
    unsigned base, control;
    uint32_t address_mask, enable;
} Placement;

typedef struct ChipsetFunction {
    PCIDevice pci;
    const Placement *ecam, *pm, *rcrb; /* NULL: it places none */
    bool noreboot;
} ChipsetFunction;

static ChipsetFunction *function_of(Device *dev)
{
    return container_of(dev, ChipsetFunction, pci.dev);
}

static uint32_t placed_at(const PCIDevice *pci, const Placement *placement)
{
    return pci->config[placement->control] & placement->enable
               ? pci_get(pci, placement->base, 4) & placement->address_mask
               : 0;
}

static void apply(ChipsetFunction *function)
{
    const Machine *machine = function->pci.dev.machine;

    if (function->ecam) {
        pci_host_set_ecam(pci_host_of(machine), placed_at(&function->pci, function->ecam));
    }
    if (function->pm) {
        acpi_pm_set_port(machine, placed_at(&function->pci, function->pm));
    }
    if (function->rcrb) {
        tco_place(machine, acpi_pm_port(machine), placed_at(&function->pci, function->rcrb));
    }
}

static void config_written(PCIDevice *pci, unsigned offset, unsigned size)
{
    apply(function_of(&pci->dev));
}

static const Placement *allow(PCIDevice *pci, const Placement *placement)
{
    pci_allow(pci, placement->base, 4, placement->address_mask);
    pci->writable[placement->control] |= placement->enable;
    return placement;
}

static bool realize(Device *dev, PCIIds ids, Error **errp)
{
    static const PCIDeviceOps ops = { .config_written = config_written };

    return pci_realize(&function_of(dev)->pci, &ops, &ids, errp);
}

/* The RAM below 1 MiB stays writable whatever the PAM registers say. */
static bool q35_host_realize(Device *dev, Error **errp)
{
    static const Placement ecam = { Q35_ECAM, Q35_ECAM, Q35_ECAM_ADDRESS, Q35_ECAM_ENABLE };
    ChipsetFunction *function = function_of(dev);

    memset(function->pci.writable + Q35_PAM, PAM_BITS, PAM_REGISTERS);
    function->ecam = allow(&function->pci, &ecam);
    return realize(dev, (PCIIds)INTEL_IDS(0x29c0, PCI_CLASS_HOST_BRIDGE, 0), errp);
}

static bool i440fx_host_realize(Device *dev, Error **errp)
{
    memset(function_of(dev)->pci.writable + I440FX_PAM, PAM_BITS, PAM_REGISTERS);
    return realize(dev, (PCIIds)INTEL_IDS(0x1237, PCI_CLASS_HOST_BRIDGE, 2), errp);
}

/* PCI's interrupts go straight to the IOAPIC, whatever the PIRQ registers say. */
static bool ich9_lpc_realize(Device *dev, Error **errp)
{
    static const Placement pm = { PM_BASE, ICH9_PM_CONTROL, ICH9_PM_ADDRESS, ICH9_PM_ENABLE };
    static const Placement rcrb = { ICH9_RCRB, ICH9_RCRB, ICH9_RCRB_ADDRESS, ICH9_RCRB_ENABLE };
    ChipsetFunction *function = function_of(dev);

    function->rcrb = function->noreboot ? NULL : allow(&function->pci, &rcrb);
    function->pm = allow(&function->pci, &pm);
    pci_set(&function->pci, PM_BASE, 1, PM_BASE_IS_IO);
    pci_allow(&function->pci, PIRQ_A_TO_D, 4, PIRQ_BITS);
    pci_allow(&function->pci, PIRQ_E_TO_H, 4, PIRQ_BITS);
    return realize(dev, (PCIIds)INTEL_IDS(0x2918, CLASS_ISA_BRIDGE, 2), errp);
}

static bool piix3_isa_realize(Device *dev, Error **errp)
{
    pci_allow(&function_of(dev)->pci, PIRQ_A_TO_D, 4, PIRQ_BITS);
    return realize(dev, (PCIIds)INTEL_IDS(0x7000, CLASS_ISA_BRIDGE, 0), errp);
}

static bool piix4_pm_realize(Device *dev, Error **errp)
{
    static const Placement pm = { PM_BASE, PIIX4_PM_CONTROL, PIIX4_PM_ADDRESS, PIIX4_PM_ENABLE };
    ChipsetFunction *function = function_of(dev);

    function->pm = allow(&function->pci, &pm);
    pci_set(&function->pci, PM_BASE, 1, PM_BASE_IS_IO);
    /* SeaBIOS then takes SMM for set up already, and waits for no SMI. */
    pci_set(&function->pci, PIIX4_DEVACTB, 4, PIIX4_DEVACTB_APMC);
    return realize(dev, (PCIIds)INTEL_IDS(0x7113, CLASS_OTHER_BRIDGE, 3), errp);
}

static void function_reset(Device *dev)
{
    pci_reset(dev);
    apply(function_of(dev));
}

static void function_state(Device *dev, StateIO *s)
{
    pci_state(dev, s);
    apply(function_of(dev));
}

static const Prop sleep_props[] = {
    PROP_FIXED("disable_s3", "1", "the guest cannot suspend to RAM"),
    PROP_FIXED("disable_s4", "1", "ACPI offers the guest no state for hibernation"),
    {},
};

static const Prop tco_props[] = {
    PROP(BOOL, "noreboot", ChipsetFunction, noreboot, "on", "off gives the guest a watchdog"),
    {},
};

static const PropGroup ich9_groups[] = { { "ICH9-LPC", sleep_props }, { NULL, tco_props }, {} };
static const PropGroup piix4_groups[] = { { "PIIX4_PM", sleep_props }, {} };

#define CHIPSET_TYPE(name_, realize_, ...)                                                         \
    {                                                                                              \
        .name = (name_), .size = sizeof(ChipsetFunction), .bus = BUS_PCI, .realize = (realize_),   \
        .start = pci_start, .stop = pci_stop, .finalize = pci_finalize, .reset = function_reset,   \
        .state = function_state, __VA_ARGS__                                                       \
    }

const DeviceType q35_host_type = CHIPSET_TYPE("q35-host", q35_host_realize);
const DeviceType ich9_lpc_type = CHIPSET_TYPE("ich9-lpc", ich9_lpc_realize, .groups = ich9_groups);
const DeviceType i440fx_host_type = CHIPSET_TYPE("i440fx-host", i440fx_host_realize);
const DeviceType piix3_isa_type = CHIPSET_TYPE("piix3-isa", piix3_isa_realize);
const DeviceType piix4_pm_type = CHIPSET_TYPE("piix4-pm", piix4_pm_realize, .groups = piix4_groups);

bool chipset_has_watchdog(const Machine *machine)
{
    return function_of(board_device(machine, &ich9_lpc_type))->rcrb;
}

static void place(PCIDevice *pci, const Placement *placement, uint32_t address)
{
    if (placement) {
        pci_config_write(pci, placement->base, 4, address);
        pci_config_write(pci, placement->control, 1,
                         pci->config[placement->control] | placement->enable);
    }
}

void chipset_configure(const Machine *machine)
{
    for (unsigned i = 0; i < machine->board_devices->len; i++) {
        Device *dev = machine->board_devices->pdata[i];

        if (dev->type->reset == function_reset) {
            place(&function_of(dev)->pci, function_of(dev)->ecam, PCI_ECAM_BASE);
            place(&function_of(dev)->pci, function_of(dev)->pm, PC_PM_PORT);
            place(&function_of(dev)->pci, function_of(dev)->rcrb, PC_RCRB_ADDR);
        }
    }
}
