/*
 * The table of MMC commands, and those that read blocks or work the tray.
 *
 * Reserved bits are not checked: drivers of optical drives put LUNs and vendors' flags there.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/mmc-internal.h"

enum {
    CDB_DESCRIPTOR_SENSE = 0x01,
    CDB_START = 0x01,
    CDB_LOAD_EJECT = 0x02,
    CDB_POWER_CONDITION = 0xf0,
    CDB_PREVENT = 0x01,
    CDB_PERSISTENT = 0x02,
    CDB_POLLED = 0x01,

    /* READ CD */
    SECTOR_TYPE_MASK = 0x1c,
    SECTOR_TYPE_MODE_1 = 0x08,
    FIELD_USER_DATA = 0x10,

    EVENT_HEADER_SIZE = 4,
    EVENT_SIZE = 8,
    EVENT_CLASS_MEDIA = 4,
    EVENT_NONE_AVAILABLE = 0x80,
    MEDIA_TRAY_OPEN = 0x01,
    MEDIA_PRESENT = 0x02,

    MECHANISM_SIZE = 8,
    MECHANISM_DOOR_OPEN = 0x10,
};

static SCSISense succeed(MmcDrive *drive, const uint8_t *cdb, MmcResult *result)
{
    return SENSE_NONE;
}

static SCSISense take_attention(MmcState *state)
{
    bool changed = state->changed;

    state->changed = false;
    return changed ? SENSE_MEDIUM_CHANGED : SENSE_NONE;
}

/* Also where the bus has delivered it already: SeaBIOS asks, and else waits for a missing disc. */
static SCSISense request_sense(MmcDrive *drive, const uint8_t *cdb, MmcResult *result)
{
    if (cdb[1] & CDB_DESCRIPTOR_SENSE) {
        return SENSE_INVALID_FIELD;
    }
    scsi_sense_build(result->reply, drive->state.sense ?: take_attention(&drive->state));
    return mmc_reply(result, SENSE_FIXED_SIZE, cdb[4]);
}

/* ---- Reading ---- */

static SCSISense read_blocks(const MmcDrive *drive, const uint8_t *cdb, uint64_t count,
                             MmcResult *result)
{
    uint64_t lba = get_be(cdb + 2, 4);

    if (lba >= drive->state.blocks || count > drive->state.blocks - lba) {
        return SENSE_LBA_OUT_OF_RANGE;
    }
    if (count > BLOCK_REQUEST_MAX_BYTES / MMC_BLOCK_SIZE) {
        return SENSE_INVALID_FIELD;
    }
    result->offset = lba * MMC_BLOCK_SIZE;
    result->bytes = count * MMC_BLOCK_SIZE;
    return SENSE_NONE;
}

static SCSISense read_10(MmcDrive *drive, const uint8_t *cdb, MmcResult *result)
{
    return read_blocks(drive, cdb, get_be(cdb + 7, 2), result);
}

static SCSISense read_12(MmcDrive *drive, const uint8_t *cdb, MmcResult *result)
{
    return read_blocks(drive, cdb, get_be(cdb + 6, 4), result);
}

static SCSISense seek(MmcDrive *drive, const uint8_t *cdb, MmcResult *result)
{
    return read_blocks(drive, cdb, 0, result);
}

/* An image has the user data of its sectors, and neither their headers nor any sub-channel. */
static SCSISense read_cd(MmcDrive *drive, const uint8_t *cdb, MmcResult *result)
{
    uint8_t type = cdb[1] & SECTOR_TYPE_MASK, fields = cdb[9];

    if (type && type != SECTOR_TYPE_MODE_1) {
        return SENSE_ILLEGAL_MODE_FOR_TRACK;
    }
    if ((fields & ~FIELD_USER_DATA) || cdb[10]) {
        return SENSE_INVALID_FIELD;
    }
    return read_blocks(drive, cdb, fields ? get_be(cdb + 6, 3) : 0, result);
}

/* ---- The tray ---- */

static SCSISense start_stop_unit(MmcDrive *drive, const uint8_t *cdb, MmcResult *result)
{
    MmcState *state = &drive->state;
    bool open = !(cdb[4] & CDB_START);

    if ((cdb[4] & CDB_POWER_CONDITION) || !(cdb[4] & CDB_LOAD_EJECT) || open == state->open) {
        return SENSE_NONE;
    }
    if (open && state->locked) {
        return state->blocks ? SENSE_REMOVAL_PREVENTED : SENSE_EMPTY_AND_LOCKED;
    }
    mmc_move_tray(state, open);
    block_tray_moved(drive->tray);
    return SENSE_NONE;
}

static SCSISense prevent_allow_removal(MmcDrive *drive, const uint8_t *cdb, MmcResult *result)
{
    if (cdb[4] & CDB_PERSISTENT) {
        return SENSE_INVALID_FIELD;
    }
    drive->state.locked = cdb[4] & CDB_PREVENT;
    return SENSE_NONE;
}

static MmcEvent take_event(MmcState *state)
{
    MmcEvent event = state->medium_event;

    state->medium_event = MMC_EVENT_NONE;
    if (!event && state->eject_requested) {
        state->eject_requested = false;
        return MMC_EVENT_EJECT_REQUEST;
    }
    return event;
}

static SCSISense get_event_status(MmcDrive *drive, const uint8_t *cdb, MmcResult *result)
{
    MmcState *state = &drive->state;
    unsigned allocation = mmc_allocation(cdb);
    uint8_t *reply = result->reply;

    if (!(cdb[1] & CDB_POLLED)) {
        return SENSE_INVALID_FIELD;
    }
    reply[3] = BIT(EVENT_CLASS_MEDIA);
    if (!(cdb[4] & BIT(EVENT_CLASS_MEDIA))) {
        reply[2] = EVENT_NONE_AVAILABLE;
        return mmc_reply_counted(result, EVENT_HEADER_SIZE, allocation);
    }
    reply[2] = EVENT_CLASS_MEDIA;
    reply[4] = allocation > EVENT_HEADER_SIZE ? take_event(state) : MMC_EVENT_NONE;
    reply[5] = state->open ? MEDIA_TRAY_OPEN : state->blocks ? MEDIA_PRESENT : 0;
    return mmc_reply_counted(result, EVENT_SIZE, allocation);
}

static SCSISense mechanism_status(MmcDrive *drive, const uint8_t *cdb, MmcResult *result)
{
    result->reply[1] = drive->state.open ? MECHANISM_DOOR_OPEN : 0;
    return mmc_reply(result, MECHANISM_SIZE, get_be(cdb + 8, 2));
}

/* ---- Dispatch ---- */

typedef enum MmcNeeds {
    NEEDS_NOTHING,
    NEEDS_ATTENTION, /* a unit attention is reported in its place */
    NEEDS_MEDIUM,    /* that too */
} MmcNeeds;

typedef struct MmcCommand {
    uint8_t opcode;
    MmcNeeds needs;
    MmcHandler *run;
} MmcCommand;

static const MmcCommand commands[] = {
    { SCSI_TEST_UNIT_READY, NEEDS_MEDIUM, succeed },
    { SCSI_REQUEST_SENSE, NEEDS_NOTHING, request_sense },
    { SCSI_INQUIRY, NEEDS_NOTHING, mmc_inquiry },
    { SCSI_MODE_SENSE_6, NEEDS_ATTENTION, mmc_mode_sense },
    { SCSI_START_STOP_UNIT, NEEDS_ATTENTION, start_stop_unit },
    { SCSI_PREVENT_ALLOW_REMOVAL, NEEDS_ATTENTION, prevent_allow_removal },
    { SCSI_READ_CAPACITY_10, NEEDS_MEDIUM, mmc_read_capacity },
    { SCSI_READ_10, NEEDS_MEDIUM, read_10 },
    { SCSI_SEEK_10, NEEDS_MEDIUM, seek },
    { SCSI_READ_TOC, NEEDS_MEDIUM, mmc_read_toc },
    { SCSI_GET_CONFIGURATION, NEEDS_NOTHING, mmc_get_configuration },
    { SCSI_GET_EVENT_STATUS, NEEDS_NOTHING, get_event_status },
    { SCSI_READ_DISC_INFORMATION, NEEDS_MEDIUM, mmc_read_disc_information },
    { SCSI_READ_TRACK_INFORMATION, NEEDS_MEDIUM, mmc_read_track_information },
    { SCSI_MODE_SENSE_10, NEEDS_ATTENTION, mmc_mode_sense },
    { SCSI_READ_12, NEEDS_MEDIUM, read_12 },
    { SCSI_READ_DISC_STRUCTURE, NEEDS_MEDIUM, mmc_read_disc_structure },
    { SCSI_SET_CD_SPEED, NEEDS_ATTENTION, succeed },
    { SCSI_MECHANISM_STATUS, NEEDS_ATTENTION, mechanism_status },
    { SCSI_READ_CD, NEEDS_MEDIUM, read_cd },
};

static const MmcCommand *find_command(uint8_t opcode)
{
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        if (commands[i].opcode == opcode) {
            return &commands[i];
        }
    }
    return NULL;
}

bool mmc_ignores_attention(uint8_t opcode)
{
    const MmcCommand *command = find_command(opcode);

    return command && command->needs == NEEDS_NOTHING;
}

static SCSISense dispatch(MmcDrive *drive, const uint8_t *cdb, MmcResult *result)
{
    const MmcCommand *command = find_command(cdb[0]);
    MmcState *state = &drive->state;

    if (state->changed && !mmc_ignores_attention(cdb[0])) {
        return take_attention(state);
    }
    if (!command) {
        return SENSE_INVALID_OPCODE;
    }
    if (command->needs == NEEDS_MEDIUM && !mmc_is_ready(state)) {
        return state->open ? SENSE_TRAY_OPEN : SENSE_NO_MEDIUM;
    }
    return command->run(drive, cdb, result);
}

void mmc_execute(MmcDrive *drive, const uint8_t cdb[SCSI_CDB_MAX], MmcResult *result)
{
    MUTEX_GUARD(&drive->lock);

    *result = (MmcResult){ 0 };
    result->sense = dispatch(drive, cdb, result);
    drive->state.sense = result->sense;
}
