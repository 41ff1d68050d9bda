/*
 * The s390x board: RAM and a channel subsystem. It has no CPU, so a qtest client plays the guest.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/s390x/css.h"

static bool s390x_realize(Machine *machine, Error **errp)
{
    if (machine->accel && machine->accel->has_cpus) {
        error_set(errp, 0, "%s cannot run a guest: virtlane has no s390x CPU, with or without KVM",
                  machine_type_name(machine->type));
        error_append_hint(errp, "use it with -accel qtest, or in \"virtlane explain\"");
        return false;
    }
    machine->board_state = css_new(machine);
    return true;
}

static bool s390x_start(Machine *machine, Error **errp)
{
    GuestRegion ram = {
        .size = machine->ram.size,
        .host = host_mapping_base(machine->ram.mapping),
        .mapping = machine->ram.mapping,
        .fd = machine->ram.fd,
    };

    if (machine->kernel || machine->serial) {
        return error_setg(errp, "%s has no CPU and no console, so it takes no %s",
                          machine_type_name(machine->type),
                          machine->kernel ? "-kernel" : "-serial");
    }
    machine->memory = guest_memory_new(&ram, 1, errp);
    return machine->memory;
}

static void s390x_reset(Machine *machine)
{
    css_reset(machine->board_state);
}

static void s390x_finalize(Machine *machine)
{
    g_clear_pointer(&machine->board_state, css_free);
}

static void s390x_state(Machine *machine, StateIO *s)
{
    css_state(machine->board_state, s);
}

static const Board s390x_board = {
    .name = "s390x",
    .realize = s390x_realize,
    .start = s390x_start,
    .reset = s390x_reset,
    .finalize = s390x_finalize,
    .state = s390x_state,
    .big_endian = true,
    .commands = css_instructions,
};

BOARD_REGISTER(s390x_board)
