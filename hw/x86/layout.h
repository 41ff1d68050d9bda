/*
 * Where everything is on the x86 boards. Guests and saved state depend on it: never move an entry.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/x86/x86.h"

/* RAM that holds boot data, if there is a kernel. */
#define BOOT_GDT_ADDR 0x500
#define BOOT_INFO_ADDR 0x7000
#define BOOT_SETUP_ADDR 0x10000
#define BOOT_CMDLINE_ADDR 0x20000
#define BASE_RAM_END 0xa0000
#define ACPI_RSDP_ADDR 0xf0000
#define GENERATION_ID_ADDR 0xf1000
#define SMBIOS_ADDR 0xf2000
#define RESET_VECTOR_ADDR 0xffff0
#define EXTENDED_RAM_BASE MiB
#define ACPI_TABLES_SIZE MiB /* at the end of the RAM below the hole */

/* The hole in RAM. */
#define HOLE_BASE (2 * GiB)
#define PCI_MEM_BASE HOLE_BASE
#define PCI_ECAM_BASE UINT64_C(0xe0000000)
#define PCI_ECAM_SIZE (256 * MiB)
#define VIRTIO_MMIO_BASE UINT64_C(0xfeb00000)
#define PC_RCRB_ADDR UINT64_C(0xfed1c000) /* unless firmware puts it elsewhere */
#define PC_GENERATION_ID_ADDR UINT64_C(0xfeffb000)
#define FIRMWARE_MAX_SIZE (16 * MiB) /* it ends where the hole does */
#define HOLE_END (4 * GiB)

/* Ports. */
#define I8042_COMMAND_PORT 0x64
#define SERIAL_PORT 0x3f8
#define GED_PORT 0x600
#define ACPI_HOTPLUG_PORT 0x610
#define PC_RTC_PORT 0x70
#define PC_FW_CFG_PORT 0x510
#define PC_PM_PORT 0x600 /* unless firmware puts it elsewhere */
#define PC_HOTPLUG_PORT 0xcc0
#define PC_RESET_PORT 0xcf9
#define PCI_CONFIG_PORT 0xcf8
#define PCI_CONFIG_PORTS 8
#define PCI_PORTS_BASE 0x1000
#define PCI_PORTS_END 0x10000

/* The pins of the IOAPIC. */
#define SERIAL_GSI 4
#define GED_GSI 5
#define VIRTIO_MMIO_GSI 6
#define VIRTIO_MMIO_SLOTS 14
#define PC_RTC_GSI 8
#define PC_SCI_GSI 9
#define PCI_GSI 20
