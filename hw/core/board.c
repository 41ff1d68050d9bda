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

bool board_realize(Machine *machine, Error **errp)
{
    for (const BoardPart *part = machine->board->parts; part->type; part++) {
        if ((!part->wanted || part->wanted(machine)) &&
            !device_add_to_board(machine, part->type, part->wiring, errp)) {
            return false;
        }
    }
    return true;
}

bool board_start(Machine *machine, Error **errp)
{
    for (unsigned i = 0; i < machine->board_devices->len; i++) {
        if (!device_start(machine->board_devices->pdata[i], errp)) {
            return false;
        }
    }
    return true;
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
