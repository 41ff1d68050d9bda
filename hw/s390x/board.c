/*
 * The s390x board: RAM and a channel subsystem. It has no CPU, so a qtest client plays the guest.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/s390x/css.h"

static bool ram_realize(Device *dev, Error **errp)
{
    const Machine *machine = dev->machine;

    if (machine->accel && machine->accel->has_cpus) {
        error_set(errp, 0, "%s cannot run a guest: virtlane has no s390x CPU, with or without KVM",
                  machine_type_name(machine->type));
        error_append_hint(errp, "use it with -accel qtest, or in \"virtlane explain\"");
        return false;
    }
    return true;
}

static bool ram_start(Device *dev, Error **errp)
{
    Machine *machine = dev->machine;

    if (machine->kernel || machine->serial) {
        return error_setg(errp, "%s has no CPU and no console, so it takes no %s",
                          machine_type_name(machine->type),
                          machine->kernel ? "-kernel" : "-serial");
    }
    return memory_map(machine, &machine->ram, 0, 0, machine->ram.size, errp);
}

static const DeviceType ram_type = {
    .name = "ram",
    .size = sizeof(Device),
    .realize = ram_realize,
    .start = ram_start,
};

static const Board s390x_board = {
    .name = "s390x",
    .parts = (const BoardPart[]){ { &ram_type }, { &css_type, .in_board_section = true }, {} },
    .check = board_refuse_pc_options,
    .big_endian = true,
    .commands = css_instructions,
};

BOARD_REGISTER(s390x_board)
