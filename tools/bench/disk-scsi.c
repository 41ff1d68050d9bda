/*
 * Requests to target 0, LUN 0 of a virtio-scsi controller.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "disk.h"

#define OP_READ_10 0x28
#define OP_WRITE_10 0x2a
#define OP_READ_16 0x88
#define OP_WRITE_16 0x8a
#define OP_SERVICE_ACTION_IN_16 0x9e
#define ACTION_READ_CAPACITY 0x10
#define CAPACITY_DATA_SIZE 32

#define STATUS_GOOD 0x00
#define STATUS_CHECK_CONDITION 0x02
#define SENSE_KEY_BYTE 2
#define SENSE_KEY_MASK 0x0f
#define KEY_UNIT_ATTENTION 0x06

#define NO_RESPONSE 0xff
#define FLAT_SPACE_LUN 0x40
/* A disk may have a few unit attentions to report before it answers. */
#define PROBE_ATTEMPTS 8

/* The fields of the commands, which are big-endian. */
typedef struct __attribute__((packed)) Cdb10 {
    uint8_t opcode, flags;
    uint32_t lba;
    uint8_t group;
    uint16_t length;
} Cdb10;

typedef struct __attribute__((packed)) Cdb16 {
    uint8_t opcode, flags;
    uint64_t lba;
    uint32_t length;
} Cdb16;

typedef struct __attribute__((packed)) CapacityData {
    uint64_t last_lba;
    uint32_t block_length;
} CapacityData;

/* Returns the zeroed CDB, for the caller to fill. */
static void *frame(const BenchSlot *slot, bool write, uint32_t size, DriverSeg *segs)
{
    struct virtio_scsi_cmd_req *command = &slot->request->scsi.command;
    struct virtio_scsi_cmd_resp *response = &slot->request->scsi.response;

    *command = (struct virtio_scsi_cmd_req){ .lun = { 1, 0, FLAT_SPACE_LUN }, .tag = slot->number };
    response->response = NO_RESPONSE;
    segs[0] = (DriverSeg){ command, sizeof(*command) };
    segs[write ? 2 : 1] = (DriverSeg){ response, sizeof(*response), VRING_DESC_F_WRITE };
    segs[write ? 1 : 2] = (DriverSeg){ slot->data, size, write ? 0 : VRING_DESC_F_WRITE };
    return command->cdb;
}

static void scsi_build(const Bench *bench, const BenchSlot *slot, DriverSeg *segs)
{
    uint32_t length = (uint32_t)bench->opts.block_size / bench->sector_size;
    uint64_t lba = slot->block * length;
    void *cdb = frame(slot, slot->write, bench->opts.block_size, segs);

    /* A request of the largest --bs still has fewer than 65,536 sectors. */
    if (lba + length <= UINT32_MAX) {
        *(Cdb10 *)cdb = (Cdb10){ .opcode = slot->write ? OP_WRITE_10 : OP_READ_10,
                                 .lba = htobe32(lba),
                                 .length = htobe16(length) };
    } else {
        *(Cdb16 *)cdb = (Cdb16){ .opcode = slot->write ? OP_WRITE_16 : OP_READ_16,
                                 .lba = htobe64(lba),
                                 .length = htobe32(length) };
    }
}

static bool is_good(const struct virtio_scsi_cmd_resp *response)
{
    return response->response == VIRTIO_SCSI_S_OK && response->status == STATUS_GOOD;
}

static bool scsi_succeeded(const BenchSlot *slot)
{
    return is_good(&slot->request->scsi.response) && !slot->request->scsi.response.resid;
}

static bool scsi_wants_retry(const BenchSlot *slot)
{
    const struct virtio_scsi_cmd_resp *response = &slot->request->scsi.response;

    return response->response == VIRTIO_SCSI_S_OK && response->status == STATUS_CHECK_CONDITION &&
           (response->sense[SENSE_KEY_BYTE] & SENSE_KEY_MASK) == KEY_UNIT_ATTENTION;
}

static bool scsi_probe(Bench *bench, Error **errp)
{
    const BenchSlot *slot = &bench->queues[0].slots[0];
    const CapacityData *data = slot->data;
    DriverSeg segs[DRIVER_CHAIN_SEGS];
    unsigned attempts = 0;

    do {
        *(Cdb16 *)frame(slot, false, CAPACITY_DATA_SIZE, segs) =
            (Cdb16){ OP_SERVICE_ACTION_IN_16, ACTION_READ_CAPACITY,
                     .length = htobe32(CAPACITY_DATA_SIZE) };
        if (!bench_run_one(bench, segs, errp)) {
            return false;
        }
    } while (scsi_wants_retry(slot) && ++attempts < PROBE_ATTEMPTS);

    bench->sector_size = be32toh(data->block_length);
    bench->capacity = (be64toh(data->last_lba) + 1) * bench->sector_size;
    return (is_good(&slot->request->scsi.response) && bench->sector_size >= BENCH_SECTOR) ||
           error_setg(errp, "READ CAPACITY finds no disk at target 0, LUN 0");
}

const DiskType bench_scsi_disk = {
    .fixed_rings = 2,
    .probe = scsi_probe,
    .build = scsi_build,
    .succeeded = scsi_succeeded,
    .wants_retry = scsi_wants_retry,
};
