/*
 * READ, WRITE, and the commands for the cache.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/commands.h"

enum {
    CDB_FUA = 0x08,
    CDB_START = 0x01,
    CDB_NO_FLUSH = 0x04,
};

void scsi_transfer_done(BlockRequest *io, int ret)
{
    SCSIRequest *req = SCSI_REQUEST(io);

    if (scsi_req_proceed(req, ret, NULL)) {
        scsi_req_good(req, io->bytes);
    }
}

void scsi_transfer(SCSIRequest *req, BlockOp op, unsigned flags, uint64_t offset, uint64_t bytes)
{
    BlockRequest *io = &req->io;
    bool write = op == BLOCK_OP_WRITE;

    *io = (BlockRequest){
        .op = op,
        .flags = flags,
        .offset = offset,
        .bytes = bytes,
        .done = scsi_transfer_done,
    };
    if (!io->bytes) {
        scsi_req_good(req, 0);
        return;
    }
    if (io->bytes > (write ? req->out_len : req->in_len)) {
        scsi_req_refuse(req, VIRTIO_SCSI_S_OVERRUN);
        return;
    }
    io->iov = virtqueue_slice(VIRTQUEUE_ELEMENT(req), !write, write ? req->out_skip : req->in_skip,
                              io->bytes, &io->niov);
    if (io->iov) {
        blk_submit(scsi_req_channel(req), io);
    } else {
        scsi_req_refuse(req, VIRTIO_SCSI_S_FAILURE);
    }
}

static void transfer(SCSIRequest *req, bool write, unsigned flags)
{
    SCSIExtent extent = scsi_req_extent(req);
    unsigned bits = req->disk->block_bits;

    if ((!write || scsi_req_check_writable(req)) && scsi_req_check_transfer(req, extent)) {
        scsi_transfer(req, write ? BLOCK_OP_WRITE : BLOCK_OP_READ, flags, extent.lba << bits,
                      (uint64_t)extent.blocks << bits);
    }
}

static bool wants_fua(const SCSIRequest *req)
{
    return scsi_cdb_length(req->cdb[0]) != 6 && (req->cdb[1] & CDB_FUA);
}

static void read_after_flush(BlockRequest *io, int ret)
{
    if (scsi_req_proceed(SCSI_REQUEST(io), ret, NULL)) {
        transfer(SCSI_REQUEST(io), false, 0);
    }
}

void scsi_read(SCSIRequest *req)
{
    /* FUA on a read asks for what is on the medium, so the cache goes there first. */
    if (wants_fua(req)) {
        req->io = (BlockRequest){ .op = BLOCK_OP_FLUSH, .done = read_after_flush };
        blk_submit(scsi_req_channel(req), &req->io);
    } else {
        transfer(req, false, 0);
    }
}

void scsi_write(SCSIRequest *req)
{
    transfer(req, true, wants_fua(req) ? BLOCK_FUA : scsi_disk_write_flags(req->disk));
}

/* Reading back would only reach the host's cache. That the write is stable is the real check. */
void scsi_write_and_verify(SCSIRequest *req)
{
    transfer(req, true, BLOCK_FUA);
}

/* GOOD, as opposed to CONDITION MET, says that the blocks did not fit in the cache. */
void scsi_pre_fetch(SCSIRequest *req)
{
    if (scsi_req_check_extent(req, scsi_req_extent(req))) {
        scsi_req_good(req, 0);
    }
}

void scsi_synchronize_cache(SCSIRequest *req)
{
    SCSIExtent extent = scsi_req_extent(req);

    /* Zeroes mean the whole disk, even an empty one. */
    if ((!extent.lba && !extent.blocks) || scsi_req_check_extent(req, extent)) {
        scsi_req_flush(req, 0);
    }
}

/* A disk writes its cache back before it spins down. This one is then ready again at once. */
void scsi_start_stop_unit(SCSIRequest *req)
{
    if (req->cdb[4] & (CDB_START | CDB_NO_FLUSH)) {
        scsi_req_good(req, 0);
    } else {
        scsi_req_flush(req, 0);
    }
}
