/*
 * A board: the devices that a machine has before the user adds any.
 *
 * They live like the user's, but start first and are reset last. They are not in machine->devices.
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/device.h"

#define BOARD_SMALL "small"
#define BOARD_COMMAND_MAX_ARGS 8

/* A qtest command that stands in for an instruction of the board's CPU. */
typedef struct BoardCommand {
    const char *name;
    unsigned nargs; /* all are numbers */
    /* @reply holds "OK": append the results, each after a space. An error is sent as FAIL. */
    bool (*run)(Machine *machine, const uint64_t *args, GString *reply, Error **errp);
} BoardCommand;

typedef struct BoardPart {
    const DeviceType *type; /* its name names its saved state, so a board has it once */
    const void *wiring;     /* for dev->wiring */
    bool (*wanted)(const Machine *machine); /* NULL: always */
    bool in_board_section;                  /* saved state of format 1 has it there, with no name */
} BoardPart;

typedef struct Board {
    const char *name;
    const BoardPart *parts; /* ends with an empty entry */
    bool big_endian;
    const BoardCommand *commands; /* NULL, or ends with an empty entry */
    /* Refuse the options that this board has no use for. */
    bool (*check)(const Machine *machine, Error **errp);
    /* What the guest sees, besides what the parts describe. May be NULL. */
    void (*describe)(Machine *machine, json_t *abi);
} Board;

void board_register(const Board *board);
#define BOARD_REGISTER(board) AT_STARTUP(board, board_register(&(board)))
const Board *board_find(const char *name);

/* The part of any board that -global reaches as @owner, which is QEMU's name for it; or NULL. */
const DeviceType *board_part_with_owner(const char *owner);

/* Make the parts, in their order. Opens nothing. */
bool board_realize(Machine *machine, Error **errp);
/* When machine->ram is allocated, and before the accelerator starts. */
bool board_start(Machine *machine, Error **errp);
/*
 * Turn the realized board into @board, before there are other devices. The parts that both have
 * stay as they are, with what they have opened.
 */
bool board_change(Machine *machine, const Board *board, Error **errp);
/* For Board.check: fails if an option is there that only a PC takes. */
bool board_refuse_pc_options(const Machine *machine, Error **errp);
/* The part of that type, or NULL. It can be found from its own realize hook on. */
Device *board_device(const Machine *machine, const DeviceType *type);
