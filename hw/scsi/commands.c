/*
 * The table of commands. It checks CDBs, dispatches them, and is the answer to REPORT SUPPORTED
 * OPERATION CODES.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/commands.h"

#define CDB_SCSI2_LUN 0xe0 /* in byte 1 */

enum {
    HAS_ACTION = 1 << 0, /* byte 1 of .usage is a service action */
    ANY_LUN = 1 << 1,    /* runs for an absent LUN, and despite a unit attention */
};

typedef struct SCSICommand {
    SCSIHandler *run;
    /* The operation code, and then the bits of the CDB that may be set. */
    uint8_t usage[SCSI_CDB_MAX];
    unsigned flags;
} SCSICommand;

static SCSIHandler report_opcodes;

/* Nothing can eject the medium or take the disk from its only initiator, and it is always ready. */
static void succeed(SCSIRequest *req)
{
    scsi_req_good(req, 0);
}

#define ANY_2 0xff, 0xff
#define ANY_4 ANY_2, ANY_2
#define GROUP 0x3f
/* The layouts of the commands that name blocks, with the flags of byte 1. */
#define BLOCKS_6 0x1f, ANY_2, 0xff
#define BLOCKS_10(flags) flags, ANY_4, GROUP, ANY_2
#define BLOCKS_12(flags) flags, ANY_4, ANY_4, GROUP
#define BLOCKS_16(flags) flags, ANY_4, ANY_4, ANY_4, GROUP
#define RW_FLAGS 0x1a     /* DPO, FUA, FUA_NV */
#define VERIFY_FLAGS 0x12 /* DPO, BYTCHK */
#define SYNC_FLAGS 0x06   /* SYNC_NV, IMMED */
#define FETCH_FLAGS 0x02  /* IMMED */

static const SCSICommand commands[] = {
    { succeed, { SCSI_TEST_UNIT_READY } },
    { scsi_request_sense, { SCSI_REQUEST_SENSE, 0x01, 0, 0, 0xff }, ANY_LUN },
    { scsi_read, { SCSI_READ_6, BLOCKS_6 } },
    { scsi_write, { SCSI_WRITE_6, BLOCKS_6 } },
    { scsi_inquiry, { SCSI_INQUIRY, 0x01, 0xff, ANY_2 }, ANY_LUN },
    { scsi_mode_select, { SCSI_MODE_SELECT_6, 0x10, 0, 0, 0xff } },
    { succeed, { SCSI_RESERVE_6 } },
    { succeed, { SCSI_RELEASE_6 } },
    { scsi_mode_sense, { SCSI_MODE_SENSE_6, 0x08, ANY_2, 0xff } },
    { scsi_start_stop_unit, { SCSI_START_STOP_UNIT, 0x01, 0, 0x0f, 0xf7 } },
    { succeed, { SCSI_PREVENT_ALLOW_REMOVAL, 0, 0, 0, 0x03 } },
    { scsi_read_capacity_10, { SCSI_READ_CAPACITY_10, 0, ANY_4, 0, 0, 0x01 } },
    { scsi_read, { SCSI_READ_10, BLOCKS_10(RW_FLAGS) } },
    { scsi_write, { SCSI_WRITE_10, BLOCKS_10(RW_FLAGS) } },
    { scsi_write_and_verify, { SCSI_WRITE_AND_VERIFY_10, BLOCKS_10(VERIFY_FLAGS) } },
    { scsi_verify, { SCSI_VERIFY_10, BLOCKS_10(VERIFY_FLAGS) } },
    { scsi_pre_fetch, { SCSI_PRE_FETCH_10, BLOCKS_10(FETCH_FLAGS) } },
    { scsi_synchronize_cache, { SCSI_SYNCHRONIZE_CACHE_10, BLOCKS_10(SYNC_FLAGS) } },
    { scsi_write_same, { SCSI_WRITE_SAME_10, BLOCKS_10(0x08) } },
    { scsi_unmap, { SCSI_UNMAP, 0, 0, 0, 0, 0, GROUP, ANY_2 } },
    { scsi_mode_select, { SCSI_MODE_SELECT_10, 0x10, 0, 0, 0, 0, 0, ANY_2 } },
    { succeed, { SCSI_RESERVE_10 } },
    { succeed, { SCSI_RELEASE_10 } },
    { scsi_mode_sense, { SCSI_MODE_SENSE_10, 0x18, ANY_2, 0, 0, 0, ANY_2 } },
    { scsi_read, { SCSI_READ_16, BLOCKS_16(RW_FLAGS) } },
    { scsi_write, { SCSI_WRITE_16, BLOCKS_16(RW_FLAGS) } },
    { scsi_write_and_verify, { SCSI_WRITE_AND_VERIFY_16, BLOCKS_16(VERIFY_FLAGS) } },
    { scsi_verify, { SCSI_VERIFY_16, BLOCKS_16(VERIFY_FLAGS) } },
    { scsi_pre_fetch, { SCSI_PRE_FETCH_16, BLOCKS_16(FETCH_FLAGS) } },
    { scsi_synchronize_cache, { SCSI_SYNCHRONIZE_CACHE_16, BLOCKS_16(SYNC_FLAGS) } },
    { scsi_write_same, { SCSI_WRITE_SAME_16, BLOCKS_16(0x09) } },
    { scsi_read_capacity_16,
      { SCSI_SERVICE_ACTION_IN_16, SCSI_READ_CAPACITY_16, ANY_4, ANY_4, ANY_4, 0x01 },
      HAS_ACTION },
    { scsi_get_lba_status,
      { SCSI_SERVICE_ACTION_IN_16, SCSI_GET_LBA_STATUS, ANY_4, ANY_4, ANY_4 },
      HAS_ACTION },
    { scsi_report_luns, { SCSI_REPORT_LUNS, 0, 0xff, 0, 0, 0, ANY_4 }, ANY_LUN },
    { report_opcodes,
      { SCSI_MAINTENANCE_IN, SCSI_REPORT_SUPPORTED_OPCODES, 0x87, 0xff, ANY_2, ANY_4 },
      HAS_ACTION },
    { scsi_read, { SCSI_READ_12, BLOCKS_12(RW_FLAGS) } },
    { scsi_write, { SCSI_WRITE_12, BLOCKS_12(RW_FLAGS) } },
    { scsi_write_and_verify, { SCSI_WRITE_AND_VERIFY_12, BLOCKS_12(VERIFY_FLAGS) } },
    { scsi_verify, { SCSI_VERIFY_12, BLOCKS_12(VERIFY_FLAGS) } },
};

/* The first command with @opcode, or NULL. */
static const SCSICommand *find_opcode(uint8_t opcode)
{
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        if (commands[i].usage[0] == opcode) {
            return &commands[i];
        }
    }
    return NULL;
}

/* @action counts only if the operation code has service actions. */
static const SCSICommand *find_command(uint8_t opcode, unsigned action)
{
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        const SCSICommand *command = &commands[i];

        if (command->usage[0] == opcode &&
            (!(command->flags & HAS_ACTION) || command->usage[1] == action)) {
            return command;
        }
    }
    return NULL;
}

/* ---- Dispatch ---- */

/* Makes every check, in the order in which SAM ranks them. */
void scsi_disk_dispatch(SCSIRequest *req)
{
    const uint8_t *cdb = req->cdb;
    const SCSICommand *command = find_command(cdb[0], cdb[1] & SCSI_ACTION_MASK);

    if (!command || !(command->flags & ANY_LUN)) {
        SCSISense sense = req->disk ? scsi_disk_take_attention(req->disk) : SENSE_LUN_NOT_SUPPORTED;

        if (sense == SENSE_NONE && !find_opcode(cdb[0])) {
            sense = SENSE_INVALID_OPCODE;
        }
        if (sense != SENSE_NONE) {
            scsi_req_fail(req, sense);
            return;
        }
    }
    if (!command) {
        scsi_req_bad_field(req, 1);
        return;
    }
    for (unsigned i = 1; i < scsi_cdb_length(cdb[0]); i++) {
        /* Linux takes a target for SCSI-2 until it has answered, as when its first LUN is added. */
        uint8_t ignored = i == 1 && (command->flags & ANY_LUN) ? CDB_SCSI2_LUN : 0;

        if (cdb[i] & ~(command->usage[i] | ignored)) {
            scsi_req_bad_field(req, i);
            return;
        }
    }
    command->run(req);
}

static SCSIRequest *begin_or_drop(VirtQueueElement *elem)
{
    SCSIRequest *req = scsi_req_parse(elem);

    if (!req) {
        virtqueue_drop(elem, "a SCSI command is shorter than its headers");
        return NULL;
    }
    scsi_req_begin(req);
    return req;
}

void scsi_execute(VirtQueueElement *elem)
{
    const SCSIBus *bus = &VIRTIO_SCSI(elem->vq->vdev)->bus;
    SCSIRequest *req = begin_or_drop(elem);
    SCSIAddress address;

    if (!req) {
        return;
    }
    /* Data in both directions needs VIRTIO_SCSI_F_INOUT, and a residual has 32 bits. */
    if (elem->overlong || (req->out_len && req->in_len) ||
        (elem->out_len | elem->in_len) > UINT32_MAX) {
        scsi_req_refuse(req, VIRTIO_SCSI_S_FAILURE);
        return;
    }
    if (!scsi_address_parse(req->header.lun, &address)) {
        scsi_req_refuse(req, VIRTIO_SCSI_S_BAD_TARGET);
        return;
    }
    req->disk = scsi_bus_disk(bus, address);
    if (req->disk) {
        req->disk->dispatch(req);
    } else if (scsi_bus_target(bus, address.target)) {
        scsi_disk_dispatch(req);
    } else {
        scsi_req_refuse(req, VIRTIO_SCSI_S_BAD_TARGET);
    }
}

void virtio_scsi_fail_command(VirtQueueElement *elem)
{
    SCSIRequest *req = begin_or_drop(elem);

    if (req) {
        scsi_req_fail(req, SENSE_IO_TERMINATED);
    }
}

/* ---- REPORT SUPPORTED OPERATION CODES ---- */

enum {
    REPORT_TIMEOUTS = 0x80,
    REPORT_OPTIONS = 0x07,
    REPORT_ALL = 0,
    REPORT_OPCODE = 1,
    REPORT_ACTION = 2,
    REPORT_EITHER = 3,

    REPORT_HEADER_SIZE = 4,
    DESCRIPTOR_SIZE = 8,
    DESCRIPTOR_HAS_ACTION = 0x01,
    DESCRIPTOR_HAS_TIMEOUTS = 0x02,
    TIMEOUTS_SIZE = 12,
    NOT_SUPPORTED = 1,
    SUPPORTED = 3,
};

/* The host's storage can take any time, so the timeouts are left unspecified. */
static size_t put_timeouts(uint8_t *out, bool wanted)
{
    if (!wanted) {
        return 0;
    }
    put_be(out, 2, TIMEOUTS_SIZE - 2);
    return TIMEOUTS_SIZE;
}

static size_t report_all(uint8_t *data, bool timeouts)
{
    size_t size = REPORT_HEADER_SIZE;

    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        const SCSICommand *command = &commands[i];
        uint8_t *out = data + size;

        out[0] = command->usage[0];
        out[5] = timeouts ? DESCRIPTOR_HAS_TIMEOUTS : 0;
        if (command->flags & HAS_ACTION) {
            put_be(out + 2, 2, command->usage[1]);
            out[5] |= DESCRIPTOR_HAS_ACTION;
        }
        put_be(out + 6, 2, scsi_cdb_length(out[0]));
        size += DESCRIPTOR_SIZE + put_timeouts(out + DESCRIPTOR_SIZE, timeouts);
    }
    put_be(data, 4, size - REPORT_HEADER_SIZE);
    return size;
}

static size_t report_one(uint8_t *data, const SCSICommand *command, bool timeouts)
{
    unsigned length;

    if (!command) {
        data[1] = NOT_SUPPORTED;
        return REPORT_HEADER_SIZE;
    }
    length = scsi_cdb_length(command->usage[0]);
    data[1] = SUPPORTED | (timeouts ? REPORT_TIMEOUTS : 0);
    put_be(data + 2, 2, length);
    memcpy(data + REPORT_HEADER_SIZE, command->usage, length);
    length += REPORT_HEADER_SIZE;
    return length + put_timeouts(data + length, timeouts);
}

static void report_opcodes(SCSIRequest *req)
{
    uint8_t data[REPORT_HEADER_SIZE + G_N_ELEMENTS(commands) * (DESCRIPTOR_SIZE + TIMEOUTS_SIZE)];
    const uint8_t *cdb = req->cdb;
    const SCSICommand *first = find_opcode(cdb[3]);
    unsigned options = cdb[2] & REPORT_OPTIONS;
    bool timeouts = cdb[2] & REPORT_TIMEOUTS;
    size_t size;

    if (options > REPORT_EITHER ||
        (first && options == (first->flags & HAS_ACTION ? REPORT_OPCODE : REPORT_ACTION))) {
        scsi_req_bad_field(req, 2);
        return;
    }
    memset(data, 0, sizeof(data));
    size = options == REPORT_ALL
               ? report_all(data, timeouts)
               : report_one(data, find_command(cdb[3], get_be(cdb + 4, 2)), timeouts);
    scsi_req_reply(req, data, size, get_be(cdb + 6, 4));
}
