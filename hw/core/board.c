/*
 * The registry of boards, and the making of their parts.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/machine.h"

static GSList *boards;

void board_register(const Board *board)
{
    boards = g_slist_prepend(boards, (Board *)board);
}

const Board *board_find(const char *name)
{
    for (GSList *link = boards; link; link = link->next) {
        const Board *board = link->data;

        if (!strcmp(board->name, name)) {
            return board;
        }
    }
    return NULL;
}

const DeviceType *board_part_with_owner(const char *owner)
{
    for (GSList *link = boards; link; link = link->next) {
        for (const BoardPart *part = ((const Board *)link->data)->parts; part->type; part++) {
            if (part->type->groups && !g_strcmp0(part->type->groups->owner, owner)) {
                return part->type;
            }
        }
    }
    return NULL;
}

static bool is_wanted(const BoardPart *part, const Machine *machine)
{
    return !part->wanted || part->wanted(machine);
}

/* A part that is there already just takes its place in the order. */
static bool add_parts(Machine *machine, Error **errp)
{
    for (const BoardPart *part = machine->board->parts; part->type; part++) {
        Device *dev = board_device(machine, part->type);

        if (dev) {
            g_ptr_array_remove(machine->board_devices, dev);
            g_ptr_array_add(machine->board_devices, dev);
        } else if (is_wanted(part, machine) &&
                   !device_add_to_board(machine, part->type, part->wiring, errp)) {
            return false;
        }
    }
    return true;
}

bool board_realize(Machine *machine, Error **errp)
{
    return machine->board->check(machine, errp) && add_parts(machine, errp);
}

bool board_start(Machine *machine, Error **errp)
{
    for (unsigned i = 0; i < machine->board_devices->len; i++) {
        Device *dev = machine->board_devices->pdata[i];

        if (!dev->started && !device_start(dev, errp)) {
            return false;
        }
    }
    return true;
}

static bool has_part(const Board *board, const Device *dev)
{
    for (const BoardPart *part = board->parts; part->type; part++) {
        if (part->type == dev->type && part->wiring == dev->wiring) {
            return is_wanted(part, dev->machine);
        }
    }
    return false;
}

bool board_change(Machine *machine, const Board *board, Error **errp)
{
    const GPtrArray *parts = machine->board_devices;

    assert(!machine->devices->len);
    if (!board->check(machine, errp)) {
        return false;
    }
    for (unsigned i = parts->len; i-- > 0;) {
        if (!has_part(board, parts->pdata[i])) {
            device_free(parts->pdata[i]);
        }
    }
    machine->board = board;
    return add_parts(machine, errp) && (!machine->ram.mapping || board_start(machine, errp));
}

bool board_refuse_pc_options(const Machine *machine, Error **errp)
{
    const FirmwareConf *firmware = &machine->firmware;
    const char *what = firmware->bios || firmware->flash[0] ? "firmware"
                       : firmware->smbios                   ? "SMBIOS"
                       : machine->rtc_offset_s              ? "real-time clock"
                       : machine->sata == ON_OFF_AUTO_ON    ? "SATA controller"
                                                            : NULL;

    if (what) {
        error_set(errp, 0, "this machine type's board has no %s", what);
        error_append_hint(errp, "use -machine q35");
    }
    return !what;
}

Device *board_device(const Machine *machine, const DeviceType *type)
{
    for (unsigned i = 0; i < machine->board_devices->len; i++) {
        Device *dev = machine->board_devices->pdata[i];

        if (dev->type == type) {
            return dev;
        }
    }
    return NULL;
}
