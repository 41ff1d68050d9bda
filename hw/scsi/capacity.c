/*
 * READ CAPACITY and GET LBA STATUS: how large a disk is, and which of its blocks take space.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/commands.h"

enum {
    CAPACITY_10_SIZE = 8,
    CAPACITY_16_SIZE = 32,
    CAPACITY_THIN = 0x80,
    LBA_STATUS_SIZE = 24, /* with one descriptor */
    LBA_MAPPED = 0,
    LBA_DEALLOCATED = 1,
};

static uint64_t last_block(const SCSIDisk *disk)
{
    uint64_t blocks = load_relaxed(&disk->blocks);

    return blocks ? blocks - 1 : 0;
}

void scsi_read_capacity_10(SCSIRequest *req)
{
    uint64_t last = last_block(req->disk);
    uint8_t data[CAPACITY_10_SIZE];

    put_be(data, 4, MIN(last, UINT32_MAX)); /* all ones send the guest to READ CAPACITY (16) */
    put_be(data + 4, 4, BIT(req->disk->block_bits));
    scsi_req_reply(req, data, sizeof(data), sizeof(data));
}

void scsi_read_capacity_16(SCSIRequest *req)
{
    const SCSIDisk *disk = req->disk;
    uint8_t data[CAPACITY_16_SIZE] = { 0 };

    put_be(data, 8, last_block(disk));
    put_be(data + 8, 4, BIT(disk->block_bits));
    data[13] = __builtin_ctz(disk->conf.block.physical_block_size) - disk->block_bits;
    data[14] = disk->unmap_granularity ? CAPACITY_THIN : 0;
    scsi_req_reply(req, data, sizeof(data), get_be(req->cdb + 10, 4));
}

static void lba_status_done(BlockRequest *io, int ret)
{
    SCSIRequest *req = SCSI_REQUEST(io);
    uint8_t data[LBA_STATUS_SIZE] = { 0 };
    uint64_t blocks = io->bytes >> req->disk->block_bits;
    /* A block is deallocated only if all of it is known to be. */
    bool mapped = ret < 0 || !blocks || (io->flags & BLOCK_ALLOCATED);

    if (!scsi_req_proceed(req, ret, NULL)) {
        return;
    }
    put_be(data, 4, sizeof(data) - 4);
    put_be(data + 8, 8, io->offset >> req->disk->block_bits);
    put_be(data + 16, 4, MAX(blocks, 1));
    data[20] = mapped || !req->disk->unmap_granularity ? LBA_MAPPED : LBA_DEALLOCATED;
    scsi_req_reply(req, data, sizeof(data), get_be(req->cdb + 10, 4));
}

void scsi_get_lba_status(SCSIRequest *req)
{
    const SCSIDisk *disk = req->disk;
    uint64_t lba = get_be(req->cdb + 2, 8);
    uint64_t blocks = load_relaxed(&disk->blocks);

    if (lba >= blocks) {
        scsi_req_fail(req, SENSE_LBA_OUT_OF_RANGE);
        return;
    }
    blocks = MIN(blocks - lba, BLOCK_REQUEST_MAX_BYTES >> disk->block_bits);
    req->io = (BlockRequest){
        .op = BLOCK_OP_STATUS,
        .offset = lba << disk->block_bits,
        .bytes = blocks << disk->block_bits,
        .done = lba_status_done,
    };
    blk_submit(scsi_req_channel(req), &req->io);
}
