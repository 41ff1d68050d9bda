/*
 * The parts of x86 boards that need no header of their own. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine-type.h"
#include "layout.h"

#define GENERATION_ID_BYTES 16
#define X86_GUID_SIZE 16
#define SERIAL_PORTS 8
#define I8042_PULSE_RESET 0xfe

/* How the struct of a part starts that has one range of registers. */
typedef struct RegisterPart {
    Device dev;
    IoRegion region;
} RegisterPart;

/* For its .start, and its .stop. */
bool register_part_map(Device *dev, IoBus *bus, uint64_t addr, IoRegion region);
void register_part_unmap(Device *dev);

/* Maps RAM around the hole, and checks that the vCPUs have APIC ids. */
extern const DeviceType x86_ram_type;
/* Of a keyboard controller, just the reset line. It is wired with the byte that it reads as. */
extern const DeviceType i8042_reset_type;
/* Does firmware's job at each reset: the chipset, PCI resources, tables and -kernel. */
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

/* Of the small board. A PC always has one. */
static inline bool x86_has_generation_id(const Machine *machine)
{
    return machine->type->version >= OWN_VERSION(1, 1);
}

/* From the valid UUID @text. */
void x86_guid_parse(uint8_t guid[X86_GUID_SIZE], const char *text);
/* The byte that makes the sum of all bytes 0, as tables and ROMs have it. */
uint8_t x86_checksum(const void *data, size_t size);
/* For Board.describe. */
void x86_describe(Machine *machine, json_t *abi);
