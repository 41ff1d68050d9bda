/*
 * Channel programs: chains of channel command words, and the commands that every device has.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/s390x/css.h"

/* A program runs under the BQL, and can be a loop. */
#define MAX_PROGRAM_LENGTH 256
#define CCW_SIZE 8

enum {
    CCW_NO_OPERATION = 0x03,
    CCW_BASIC_SENSE = 0x04,
    CCW_TRANSFER_IN_CHANNEL = 0x08,
    CCW_SENSE_ID = 0xe4,
    CCW_KIND_MASK = 0x0f,

    CCW_CHAIN_COMMAND = 0x40,
    CCW_SUPPRESS_LENGTH = 0x20,

    SUBCHANNEL_INCORRECT_LENGTH = 0x40,
    SUBCHANNEL_PROGRAM_CHECK = 0x20,
    SENSE_COMMAND_REJECT = 0x80,
    SENSE_ID_SIZE = 7,
};

typedef struct CommandWord {
    uint8_t code, flags;
    uint16_t count;
    uint32_t addr;
} CommandWord;

static bool fetch(const Subchannel *sch, uint32_t addr, bool format_1, CommandWord *ccw)
{
    uint64_t word;

    if (addr % CCW_SIZE ||
        !guest_memory_read(sch->css->dev.machine->memory, addr, &word, CCW_SIZE)) {
        return false;
    }
    word = be64toh(word);
    *ccw = format_1 ? (CommandWord){ word >> 56, word >> 48, word >> 32, word }
                    : (CommandWord){ word >> 56, word >> 24, word, (word >> 32) & (BIT(24) - 1) };
    return ccw->addr <= INT32_MAX && (ccw->code & CCW_KIND_MASK);
}

static ChannelResult give(ChannelCommand *command, const void *data, size_t size)
{
    command->used = MIN(command->count, size);
    memcpy(command->data, data, command->used);
    return CHANNEL_OK;
}

static ChannelResult dispatch(Subchannel *sch, ChannelCommand *command)
{
    uint8_t id[SENSE_ID_SIZE] = { UINT8_MAX, sch->cu_type >> 8, sch->cu_type, sch->cu_model };
    uint8_t sense[CSS_SENSE_SIZE] = { sch->sense };

    sch->sense = 0;
    switch (command->code) {
    case CCW_NO_OPERATION:
        command->used = command->count;
        return CHANNEL_OK;
    case CCW_BASIC_SENSE:
        return give(command, sense, sizeof(sense));
    case CCW_SENSE_ID:
        return give(command, id, sizeof(id));
    default:
        return sch->ops->execute(sch, command);
    }
}

/* Leaves the outcome in the status word. */
static void execute(Subchannel *sch, const CommandWord *ccw)
{
    const Machine *machine = sch->css->dev.machine;
    uint8_t nothing;
    ChannelCommand command = {
        .code = ccw->code,
        .data = ccw->count ? guest_memory_map(machine->memory, ccw->addr, ccw->count) : &nothing,
        .count = ccw->count,
    };
    ChannelResult result = CHANNEL_PROGRAM_CHECK;

    /* No virtio driver uses data chaining, skipping, indirect addresses or suspension. */
    if (command.data && !(ccw->flags & ~(CCW_CHAIN_COMMAND | CCW_SUPPRESS_LENGTH))) {
        result = dispatch(sch, &command);
        dirty_log_mark(load_acquire(&machine->dirty_log), ccw->addr, command.used);
    }
    sch->scsw.count = htobe16(command.count - command.used);
    sch->scsw.device_status = DEVICE_CHANNEL_END | DEVICE_END;
    if (result == CHANNEL_PROGRAM_CHECK) {
        sch->scsw.subchannel_status = SUBCHANNEL_PROGRAM_CHECK;
    } else if (result == CHANNEL_REJECT) {
        sch->scsw.device_status |= DEVICE_UNIT_CHECK;
        sch->sense = SENSE_COMMAND_REJECT;
    } else if (sch->scsw.count && !(ccw->flags & CCW_SUPPRESS_LENGTH)) {
        sch->scsw.subchannel_status = SUBCHANNEL_INCORRECT_LENGTH;
    }
}

static bool has_failed(const Subchannel *sch)
{
    return sch->scsw.subchannel_status || (sch->scsw.device_status & DEVICE_UNIT_CHECK);
}

void subchannel_run(Subchannel *sch, uint32_t addr, bool format_1)
{
    CommandWord ccw;

    for (unsigned length = 0;; length++) {
        sch->scsw.ccw_addr = htobe32(addr + CCW_SIZE);
        if (length == MAX_PROGRAM_LENGTH || !fetch(sch, addr, format_1, &ccw)) {
            sch->scsw.subchannel_status = SUBCHANNEL_PROGRAM_CHECK;
            break;
        }
        if ((ccw.code & CCW_KIND_MASK) == CCW_TRANSFER_IN_CHANNEL) {
            addr = ccw.addr;
            continue;
        }
        execute(sch, &ccw);
        if (has_failed(sch) || !(ccw.flags & CCW_CHAIN_COMMAND)) {
            break;
        }
        addr += CCW_SIZE;
    }
    subchannel_post_status(sch, SCSW_START | SCSW_PRIMARY | SCSW_SECONDARY |
                                    (has_failed(sch) ? SCSW_ALERT : 0));
}
