/*
 * The parts of the x86 board, for the files that describe it to the guest.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "acpi-hotplug.h"
#include "ged.h"
#include "hw/core/machine-type.h"
#include "hw/pci/host.h"
#include "hw/virtio/virtio-mmio.h"
#include "loader.h"
#include "serial.h"

typedef struct X86Board {
    Machine *machine;
    uint64_t low_ram, high_ram; /* the bytes below and above the hole */
    PCIHost *pci;
    VirtIOMMIOBus *mmio_bus;
    Ged ged;
    AcpiHotplug *hotplug;
    IoRegion i8042;
    Serial *serial; /* NULL without a console */
    Loader *loader; /* NULL without a kernel */
} X86Board;

static inline bool x86_has_generation_id(const X86Board *board)
{
    return board->machine->type->version >= OWN_VERSION(1, 1);
}

static inline uint64_t x86_acpi_tables_addr(const X86Board *board)
{
    return board->low_ram - ACPI_TABLES_SIZE;
}
