/*
 * The smallest parts of x86 boards.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "parts.h"
#include "hw/core/runstate.h"

static bool ram_start(Device *dev, Error **errp)
{
    Machine *machine = dev->machine;
    unsigned last_id = x86_apic_id(&machine->smp, machine->smp.cpus - 1);
    uint64_t low = x86_low_ram(machine), high = x86_high_ram(machine);

    if ((machine->accel->has_cpus || machine->kernel) && last_id > X86_MAX_APIC_ID) {
        error_set(errp, 0, "-smp: this topology needs APIC id %u, and the highest is %u", last_id,
                  X86_MAX_APIC_ID);
        error_append_hint(errp, "use one socket, or powers of two for threads, cores and dies");
        return false;
    }
    return memory_map(machine, &machine->ram, 0, 0, low, errp) &&
           (!high || memory_map(machine, &machine->ram, HOLE_END, low, high, errp));
}

const DeviceType x86_ram_type = { .name = "ram", .size = sizeof(Device), .start = ram_start };

bool register_part_map(Device *dev, IoBus *bus, uint64_t addr, IoRegion region)
{
    RegisterPart *part = container_of(dev, RegisterPart, dev);

    part->region = region;
    iobus_map(bus, &part->region, addr);
    return true;
}

void register_part_unmap(Device *dev)
{
    iobus_unmap(&container_of(dev, RegisterPart, dev)->region);
}

/* "reboot=k" waits for an idle keyboard controller, and then has it pulse the reset line. */
static uint64_t i8042_read(IoRegion *region, uint64_t offset, unsigned size)
{
    return *(const uint8_t *)container_of(region, RegisterPart, region)->dev.wiring;
}

static void i8042_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    if (value == I8042_PULSE_RESET) {
        runstate_request(RUN_REQUEST_RESET);
    }
}

static bool i8042_start(Device *dev, Error **errp)
{
    return register_part_map(dev, dev->machine->ports, I8042_COMMAND_PORT,
                             (IoRegion){ 1, i8042_read, i8042_write });
}

const DeviceType i8042_reset_type = {
    .name = "i8042-reset",
    .size = sizeof(RegisterPart),
    .start = i8042_start,
    .stop = register_part_unmap,
};

void x86_describe(Machine *machine, json_t *abi)
{
    json_object_set_new(abi, "serial", json_boolean(x86_has_serial(machine)));
}

uint8_t x86_checksum(const void *data, size_t size)
{
    uint8_t sum = 0;

    for (size_t i = 0; i < size; i++) {
        sum -= ((const uint8_t *)data)[i];
    }
    return sum;
}

void x86_guid_parse(uint8_t guid[X86_GUID_SIZE], const char *text)
{
    /* Where each byte's digits are: the first three groups are little-endian. */
    static const uint8_t digits[X86_GUID_SIZE] = { 6,  4,  2,  0,  11, 9,  16, 14,
                                                   19, 21, 24, 26, 28, 30, 32, 34 };

    for (unsigned i = 0; i < X86_GUID_SIZE; i++) {
        const char *pair = text + digits[i];

        guid[i] = g_ascii_xdigit_value(pair[0]) * 16 + g_ascii_xdigit_value(pair[1]);
    }
}
