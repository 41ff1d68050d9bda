/*
 * The DSDT: the board's devices, in AML.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "acpi-hotplug.h"
#include "acpi.h"
#include "fw-cfg.h"
#include "ged.h"
#include "hw/pci/bus.h"
#include "hw/virtio/virtio-mmio.h"
#include "pc.h"

#define PCI_ANY_FUNCTION 0xffff
/* The least room above 4 GiB for the BARs of hot-added devices. */
#define PCI_HIGH_WINDOW (32 * GiB)

/* PCI Firmware Specification 3.2, section 4.5. */
#define OSC_PCI_UUID "33db4d5b-1ff7-401c-9657-7441c03dd766"
#define OSC_UNKNOWN_UUID BIT(2)
#define OSC_CONTROLS_MASKED BIT(4)
#define OSC_STATUS_OFFSET 0
#define OSC_CONTROL_OFFSET 8
#define OSC_NATIVE_HOTPLUG BIT(0)
#define OSC_NATIVE_PME BIT(2)
#define OSC_NATIVE_AER BIT(3)
#define OSC_EXPRESS_CAPABILITY BIT(4)
#define OSC_GRANTED (OSC_NATIVE_HOTPLUG | OSC_NATIVE_PME | OSC_NATIVE_AER | OSC_EXPRESS_CAPABILITY)

#define NOTIFY_BUTTON_PRESSED 0x80
#define NOTIFY_NEW_GENERATION 0x80

/* Open the device @prefix + @uid. */
static void begin_device(Aml *aml, const char *prefix, const char *hid, unsigned uid)
{
    g_autofree char *name = g_strdup_printf("%s%02X", prefix, uid);

    aml_device(aml, name);
    aml_name_string(aml, "_HID", hid);
    aml_name_int(aml, "_UID", uid);
}

static void add_cpus(Aml *aml, unsigned cpus)
{
    for (unsigned cpu = 0; cpu < cpus; cpu++) {
        begin_device(aml, "CP", "ACPI0007", cpu);
        aml_end(aml);
    }
}

static void add_serial(Aml *aml)
{
    begin_device(aml, "CO", "PNP0501", 0);
    aml_resources_begin(aml);
    aml_resource_ports(aml, SERIAL_PORT, SERIAL_PORTS);
    aml_resource_interrupt(aml, SERIAL_GSI, true);
    aml_resources_end(aml);
    aml_end(aml);
}

static void add_virtio_mmio(Aml *aml, unsigned slots)
{
    for (unsigned slot = 0; slot < slots; slot++) {
        begin_device(aml, "VM", "LNRO0005", slot);
        aml_name_int(aml, "_CCA", 1);
        aml_resources_begin(aml);
        aml_resource_memory(aml, VIRTIO_MMIO_BASE + (uint64_t)slot * VIRTIO_MMIO_SLOT_SIZE,
                            VIRTIO_MMIO_SLOT_SIZE);
        aml_resource_interrupt(aml, VIRTIO_MMIO_GSI + slot, false);
        aml_resources_end(aml);
        aml_end(aml);
    }
}

/* The guest finds the port of -device pvpanic here. A machine has one at most. */
static void add_pvpanic(Aml *aml, const Machine *machine)
{
    for (unsigned i = 0; i < machine->devices->len; i++) {
        Device *dev = machine->devices->pdata[i];

        if (!strcmp(dev->type->name, "pvpanic")) {
            g_autoptr(json_t) port = device_prop_get(dev, "ioport", NULL);

            begin_device(aml, "PV", "QEMU0001", 0);
            aml_resources_begin(aml);
            aml_resource_ports(aml, json_integer_value(port), 1);
            aml_resources_end(aml);
            aml_end(aml);
        }
    }
}

static void add_pc_devices(Aml *aml, const Machine *machine)
{
    begin_device(aml, "RT", "PNP0B00", 0);
    aml_resources_begin(aml);
    aml_resource_ports(aml, PC_RTC_PORT, RTC_PORTS);
    aml_resource_interrupt(aml, PC_RTC_GSI, true);
    aml_resources_end(aml);
    aml_end(aml);

    if (machine->firmware.used) {
        begin_device(aml, "FW", "QEMU0002", 0);
        aml_resources_begin(aml);
        aml_resource_ports(aml, PC_FW_CFG_PORT, FW_CFG_PORTS);
        aml_resources_end(aml);
        aml_end(aml);
    }
}

/* A guest uses ECAM only if a motherboard device reserves it. */
static void add_reservations(Aml *aml, const Machine *machine)
{
    uint64_t ecam = pci_host_ecam(pci_host_of(machine));

    begin_device(aml, "MB", "PNP0C02", 0);
    aml_resources_begin(aml);
    if (ecam) {
        aml_resource_memory(aml, ecam, PCI_ECAM_SIZE);
    }
    if (x86_is_pc(machine)) {
        aml_resource_ports(aml, acpi_pm_port(machine), PM_SIZE);
    }
    aml_resources_end(aml);
    aml_end(aml);
}

static void add_memory_window(Aml *aml, uint64_t base, uint64_t end)
{
    if (base < end) {
        aml_resource_window(aml, AML_WINDOW_MEMORY, base, end - base);
    }
}

/* Firmware puts BARs anywhere in the hole, and above RAM. */
static void add_pc_memory_windows(Aml *aml, const Machine *machine)
{
    const PCIHost *host = pci_host_of(machine);
    uint64_t ecam = pci_host_ecam(host);
    PCIWindow high = pci_host_high_memory(host);

    add_memory_window(aml, PCI_MEM_BASE, ecam);
    add_memory_window(aml, MAX(ecam ? ecam + PCI_ECAM_SIZE : 0, PCI_MEM_BASE), X86_IOAPIC_BASE);
    high.base = high.size ? high.base : ALIGN_UP(HOLE_END + x86_high_ram(machine), GiB);
    add_memory_window(aml, high.base, high.base + MAX(high.size, PCI_HIGH_WINDOW));
}

static void add_pci_windows(Aml *aml, const Machine *machine)
{
    aml_resources_begin(aml);
    aml_resource_window(aml, AML_WINDOW_BUSES, 0, PCI_BUSES);
    aml_resource_ports(aml, PCI_CONFIG_PORT, PCI_CONFIG_PORTS);
    aml_resource_window(aml, AML_WINDOW_IO, PCI_PORTS_BASE, PCI_PORTS_END - PCI_PORTS_BASE);
    if (x86_is_pc(machine)) {
        add_pc_memory_windows(aml, machine);
    } else {
        add_memory_window(aml, PCI_MEM_BASE, PCI_ECAM_BASE);
    }
    aml_resources_end(aml);
}

static void add_pci_routing(Aml *aml)
{
    aml_name(aml, "_PRT");
    aml_package(aml, PCI_SLOTS * PCI_NUM_INTX);
    for (unsigned slot = 0; slot < PCI_SLOTS; slot++) {
        for (unsigned pin = 0; pin < PCI_NUM_INTX; pin++) {
            const uint32_t entry[] = {
                slot << 16 | PCI_ANY_FUNCTION,
                pin,
                0, /* no link device: the next is a GSI */
                PCI_GSI + (slot + pin) % PCI_NUM_INTX,
            };

            aml_package(aml, G_N_ELEMENTS(entry));
            for (unsigned i = 0; i < G_N_ELEMENTS(entry); i++) {
                aml_int(aml, entry[i]);
            }
            aml_end(aml);
        }
    }
    aml_end(aml);
}

static void osc_field(Aml *aml, const char *name, unsigned offset)
{
    aml_op(aml, AML_CREATE_DWORD_FIELD);
    aml_op(aml, AML_ARG3);
    aml_int(aml, offset);
    aml_path(aml, "%s", name);
}

/* "@name = @name @op @value" */
static void osc_update(Aml *aml, const char *name, AmlOp op, uint32_t value)
{
    aml_op(aml, op);
    aml_path(aml, "%s", name);
    aml_int(aml, value);
    aml_path(aml, "%s", name);
}

/* Hand PCI Express hotplug, and what guests ask for along with it, to the guest. */
static void add_pci_osc(Aml *aml)
{
    aml_method(aml, "_OSC", 4, true);
    osc_field(aml, "STAT", OSC_STATUS_OFFSET);

    aml_begin(aml, AML_IF);
    aml_op(aml, AML_LEQUAL);
    aml_op(aml, AML_ARG0);
    aml_uuid(aml, OSC_PCI_UUID);
    osc_field(aml, "CTRL", OSC_CONTROL_OFFSET);
    aml_op(aml, AML_STORE);
    aml_path(aml, "CTRL");
    aml_op(aml, AML_LOCAL0);
    aml_if_bits(aml, AML_LOCAL0, (uint32_t)~OSC_GRANTED);
    osc_update(aml, "STAT", AML_OR, OSC_CONTROLS_MASKED);
    osc_update(aml, "CTRL", AML_AND, OSC_GRANTED);
    aml_end(aml);
    aml_end(aml);

    aml_begin(aml, AML_ELSE);
    osc_update(aml, "STAT", AML_OR, OSC_UNKNOWN_UUID);
    aml_end(aml);

    aml_op(aml, AML_RETURN);
    aml_op(aml, AML_ARG3);
    aml_end(aml);
}

static void add_pci(Aml *aml, const Machine *machine)
{
    aml_device(aml, "PCI0");
    aml_name_string(aml, "_HID", x86_has_ecam(machine) ? "PNP0A08" : "PNP0A03");
    aml_name_string(aml, "_CID", "PNP0A03");
    aml_name_int(aml, "_UID", 0);
    aml_name_int(aml, "_SEG", 0);
    aml_name_int(aml, "_BBN", 0);
    add_pci_windows(aml, machine);
    add_pci_routing(aml);
    add_pci_osc(aml);
    acpi_hotplug_aml(machine, aml);
    aml_end(aml);
}

/* Microsoft's "Virtual Machine Generation ID". Linux reseeds its random numbers when it changes. */
static void add_generation_id(Aml *aml, uint32_t addr)
{
    begin_device(aml, "VG", "VTLN0001", 0);
    aml_name_string(aml, "_CID", "VM_Gen_Counter");
    aml_name_string(aml, "_DDN", "VM_Gen_Counter");
    aml_name(aml, "ADDR");
    aml_package(aml, 2);
    aml_int(aml, addr);
    aml_int(aml, 0); /* the high half */
    aml_end(aml);
    aml_end(aml);
}

static void add_ged(Aml *aml, const Machine *machine)
{
    static const char *const fields[] = { "EVTS", NULL };

    begin_device(aml, "PB", "PNP0C0C", 0);
    aml_end(aml);

    begin_device(aml, "GE", "ACPI0013", 0);
    aml_resources_begin(aml);
    aml_resource_interrupt(aml, GED_GSI, false);
    aml_resources_end(aml);
    aml_port_fields(aml, "REGS", GED_PORT + GED_EVENTS, fields);

    aml_method(aml, "_EVT", 1, true);
    aml_op(aml, AML_STORE);
    aml_path(aml, "EVTS");
    aml_op(aml, AML_LOCAL0);
    aml_if_bits(aml, AML_LOCAL0, GED_EVENT_POWER_BUTTON);
    aml_notify(aml, "\\_SB.PB00", NOTIFY_BUTTON_PRESSED);
    aml_end(aml);
    aml_if_bits(aml, AML_LOCAL0, GED_EVENT_PCI_HOTPLUG);
    aml_path(aml, "\\_SB.PCI0." ACPI_HOTPLUG_METHOD);
    aml_end(aml);
    if (x86_has_generation_id(machine)) {
        aml_if_bits(aml, AML_LOCAL0, GED_EVENT_GENERATION);
        aml_notify(aml, "\\_SB.VG00", NOTIFY_NEW_GENERATION);
        aml_end(aml);
    }
    aml_end(aml);
    aml_end(aml);
}

static void begin_gpe_method(Aml *aml, Gpe gpe)
{
    g_autofree char *name = g_strdup_printf("_E%02X", gpe);

    aml_method(aml, name, 0, false);
}

static void add_gpes(Aml *aml)
{
    aml_scope(aml, "\\_GPE");
    begin_gpe_method(aml, GPE_PCI_HOTPLUG);
    aml_path(aml, "\\_SB.PCI0." ACPI_HOTPLUG_METHOD);
    aml_end(aml);
    begin_gpe_method(aml, GPE_GENERATION);
    aml_notify(aml, "\\_SB.VG00", NOTIFY_NEW_GENERATION);
    aml_end(aml);
    aml_end(aml);
}

void acpi_dsdt(Aml *aml, const Machine *machine)
{
    bool pc = x86_is_pc(machine);

    aml_name(aml, "_S5");
    aml_package(aml, 2);
    aml_int(aml, pc ? PM_SLEEP_TYPE_OFF : GED_SLEEP_TYPE_OFF);
    aml_int(aml, 0); /* there is no second control register */
    aml_end(aml);

    aml_scope(aml, "\\_SB");
    add_cpus(aml, machine->smp.cpus);
    if (x86_has_serial(machine)) {
        add_serial(aml);
    }
    add_reservations(aml, machine);
    add_pci(aml, machine);
    add_pvpanic(aml, machine);
    if (pc) {
        add_pc_devices(aml, machine);
        add_generation_id(aml, PC_GENERATION_ID_ADDR);
    } else {
        add_virtio_mmio(aml, virtio_mmio_slots_used(machine));
        if (x86_has_generation_id(machine)) {
            add_generation_id(aml, GENERATION_ID_ADDR);
        }
        add_ged(aml, machine);
    }
    aml_end(aml);
    if (pc) {
        add_gpes(aml);
    }
}
