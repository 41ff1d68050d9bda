/*
 * The small x86 board: RAM around a hole, PCI, virtio-mmio, a serial port and hardware-reduced
 * ACPI.
 *
 * There is no PIC, PIT, RTC or keyboard controller. The ACPI tables say so, and a guest takes its
 * time from kvmclock and the local APIC.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "acpi-hotplug.h"
#include "ged.h"
#include "hw/virtio/virtio-mmio.h"
#include "parts.h"

static const PCIHostConf pci = {
    .ecam_base = PCI_ECAM_BASE,
    .io = { PCI_PORTS_BASE, PCI_PORTS_END - PCI_PORTS_BASE },
    .mem32 = { PCI_MEM_BASE, PCI_ECAM_BASE - PCI_MEM_BASE },
    .gsi = { PCI_GSI, PCI_GSI + 1, PCI_GSI + 2, PCI_GSI + 3 },
};

static const VirtIOMMIOBusConf mmio = {
    .base = VIRTIO_MMIO_BASE,
    .first_gsi = VIRTIO_MMIO_GSI,
    .slots = VIRTIO_MMIO_SLOTS,
};

static const AcpiHotplugConf hotplug = { ACPI_HOTPLUG_PORT, ged_raise_pci_hotplug };

static const BoardPart parts[] = {
    { &x86_ram_type },
    { &pci_host_type, &pci, .in_board_section = true },
    { &virtio_mmio_bus_type, &mmio },
    { &ged_type, .in_board_section = true },
    { &acpi_hotplug_type, &hotplug, .in_board_section = true },
    { &i8042_reset_type, &(const uint8_t){ 0 } },
    { &direct_boot_type },
    { &serial_type, .wanted = x86_has_serial, .in_board_section = true },
    {},
};

static const Board small_board = {
    .name = BOARD_SMALL,
    .parts = parts,
    .check = board_refuse_pc_options,
    .describe = x86_describe,
};

BOARD_REGISTER(small_board)
