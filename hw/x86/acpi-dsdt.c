/*
 * The DSDT: the board's devices, in AML.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "acpi-hotplug.h"
#include "acpi.h"
#include "ged.h"
#include "hw/pci/bus.h"
#include "hw/virtio/virtio-mmio.h"

#define PCI_ANY_FUNCTION 0xffff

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

/* A guest uses ECAM only if a motherboard device reserves it. */
static void add_ecam_reservation(Aml *aml)
{
    begin_device(aml, "MB", "PNP0C02", 0);
    aml_resources_begin(aml);
    aml_resource_memory(aml, PCI_ECAM_BASE, PCI_ECAM_SIZE);
    aml_resources_end(aml);
    aml_end(aml);
}

static void add_pci_windows(Aml *aml)
{
    aml_resources_begin(aml);
    aml_resource_window(aml, AML_WINDOW_BUSES, 0, PCI_BUSES);
    aml_resource_ports(aml, PCI_CONFIG_PORT, PCI_CONFIG_PORTS);
    aml_resource_window(aml, AML_WINDOW_IO, PCI_PORTS_BASE, PCI_PORTS_END - PCI_PORTS_BASE);
    aml_resource_window(aml, AML_WINDOW_MEMORY, PCI_MEM_BASE, PCI_ECAM_BASE - PCI_MEM_BASE);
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
    aml_name_string(aml, "_HID", "PNP0A08");
    aml_name_string(aml, "_CID", "PNP0A03");
    aml_name_int(aml, "_UID", 0);
    aml_name_int(aml, "_SEG", 0);
    aml_name_int(aml, "_BBN", 0);
    add_pci_windows(aml);
    add_pci_routing(aml);
    add_pci_osc(aml);
    acpi_hotplug_aml(machine, aml);
    aml_end(aml);
}

/* Microsoft's "Virtual Machine Generation ID". Linux reseeds its random numbers when it changes. */
static void add_generation_id(Aml *aml)
{
    begin_device(aml, "VG", "VTLN0001", 0);
    aml_name_string(aml, "_CID", "VM_Gen_Counter");
    aml_name_string(aml, "_DDN", "VM_Gen_Counter");
    aml_name(aml, "ADDR");
    aml_package(aml, 2);
    aml_int(aml, GENERATION_ID_ADDR);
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

void acpi_dsdt(Aml *aml, const Machine *machine)
{
    aml_name(aml, "_S5");
    aml_package(aml, 2);
    aml_int(aml, GED_SLEEP_TYPE_OFF);
    aml_int(aml, 0); /* there is no second control register */
    aml_end(aml);

    aml_scope(aml, "\\_SB");
    add_cpus(aml, machine->smp.cpus);
    if (x86_has_serial(machine)) {
        add_serial(aml);
    }
    add_ecam_reservation(aml);
    add_pci(aml, machine);
    add_virtio_mmio(aml, virtio_mmio_slots_used(machine));
    if (x86_has_generation_id(machine)) {
        add_generation_id(aml);
    }
    add_ged(aml, machine);
    aml_end(aml);
}
