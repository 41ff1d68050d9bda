/*
 * The parts of x86 boards that need no header of their own. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine-type.h"
#include "layout.h"

#define SERIAL_PORTS 8
#define I8042_PULSE_RESET 0xfe

/* Maps RAM around the hole, and checks that the vCPUs have APIC ids. */
extern const DeviceType x86_ram_type;
/* Of a keyboard controller, just the reset line. */
extern const DeviceType i8042_reset_type;
/* Does firmware's job at each reset: PCI resources, ACPI tables and -kernel. */
extern const DeviceType direct_boot_type;
/* A 16550A at SERIAL_PORT, on the chardev machine->serial. */
extern const DeviceType serial_type;

static inline uint64_t x86_low_ram(const Machine *machine)
{
    return MIN(machine->ram.size, HOLE_BASE);
}

static inline uint64_t x86_high_ram(const Machine *machine)
{
    return machine->ram.size - x86_low_ram(machine);
}

static inline bool x86_has_serial(const Machine *machine)
{
    return machine->serial;
}

static inline bool x86_has_generation_id(const Machine *machine)
{
    return machine->type->version >= OWN_VERSION(1, 1);
}

/* For Board.describe. */
void x86_describe(Machine *machine, json_t *abi);
