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

typedef struct I8042 {
    Device dev;
    IoRegion region;
} I8042;

/* "reboot=k" waits for an idle keyboard controller, and then has it pulse the reset line. */
static uint64_t i8042_read(IoRegion *region, uint64_t offset, unsigned size)
{
    return 0;
}

static void i8042_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    if (value == I8042_PULSE_RESET) {
        runstate_request(RUN_REQUEST_RESET);
    }
}

static bool i8042_start(Device *dev, Error **errp)
{
    I8042 *i8042 = container_of(dev, I8042, dev);

    i8042->region = (IoRegion){ .size = 1, .read = i8042_read, .write = i8042_write };
    iobus_map(dev->machine->ports, &i8042->region, I8042_COMMAND_PORT);
    return true;
}

static void i8042_stop(Device *dev)
{
    iobus_unmap(&container_of(dev, I8042, dev)->region);
}

const DeviceType i8042_reset_type = {
    .name = "i8042-reset",
    .size = sizeof(I8042),
    .start = i8042_start,
    .stop = i8042_stop,
};

void x86_describe(Machine *machine, json_t *abi)
{
    json_object_set_new(abi, "serial", json_boolean(x86_has_serial(machine)));
}
