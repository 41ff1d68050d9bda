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

static void transfer_done(BlockRequest *io, int ret)
{
    SCSIRequest *req = SCSI_REQUEST(io);

    if (likely(!ret) || scsi_req_proceed(req, ret, NULL)) {
        scsi_req_good(req, io->bytes);
    }
}

/* The command has nothing to transfer, or cannot run. */
static COLD void end_early(SCSIRequest *req, SCSIExtent extent, bool write)
{
    if ((write && !scsi_req_check_writable(req)) || !scsi_req_check_transfer(req, extent)) {
        return;
    }
    if (((uint64_t)extent.blocks << req->disk->block_bits) > (write ? req->out_len : req->in_len)) {
        scsi_req_refuse(req, VIRTIO_SCSI_S_OVERRUN);
    } else if (extent.blocks) {
        scsi_req_fail(req, SENSE_LBA_OUT_OF_RANGE); /* the disk has grown only just now */
    } else {
        scsi_req_good_slow(req, 0);
    }
}

static ALWAYS_INLINE void transfer(SCSIRequest *req, SCSIExtent extent, bool write, bool fua)
{
    const SCSIDisk *disk = req->disk;
    uint64_t bytes = (uint64_t)extent.blocks << disk->block_bits;
    BlockRequest *io = &req->io;

    if (unlikely(!extent.blocks || extent.blocks > disk->max_io_blocks ||
                 bytes > (write ? req->out_len : req->in_len) || (write && disk->read_only) ||
                 !scsi_disk_has_extent(disk, extent))) {
        end_early(req, extent, write);
        return;
    }
    io->op = write ? BLOCK_OP_WRITE : BLOCK_OP_READ;
    io->flags = !write ? 0 : fua ? BLOCK_FUA : scsi_disk_write_flags(disk);
    io->offset = extent.lba << disk->block_bits;
    io->bytes = bytes;
    io->iov = virtqueue_slice(VIRTQUEUE_ELEMENT(req), !write, write ? req->out_skip : req->in_skip,
                              bytes, &io->niov);
    if (unlikely(!io->iov)) {
        scsi_req_refuse(req, VIRTIO_SCSI_S_FAILURE);
        return;
    }
    io->done = transfer_done;
    blk_submit(scsi_req_channel(req), io);
}

static COLD void read_after_flush(BlockRequest *io, int ret)
{
    SCSIRequest *req = SCSI_REQUEST(io);

    if (scsi_req_proceed(req, ret, NULL)) {
        transfer(req, scsi_req_extent(req), false, false);
    }
}

static ALWAYS_INLINE void read_or_write(SCSIRequest *req, unsigned cdb_length, bool write)
{
    bool fua = cdb_length != 6 && (req->cdb[1] & CDB_FUA);

    /* FUA on a read asks for what is on the medium, so the cache goes there first. */
    if (unlikely(fua && !write)) {
        req->io = (BlockRequest){ .op = BLOCK_OP_FLUSH, .done = read_after_flush };
        blk_submit(scsi_req_channel(req), &req->io);
        return;
    }
    transfer(req, scsi_cdb_extent(req->cdb, cdb_length), write, fua);
}

void scsi_read(SCSIRequest *req)
{
    read_or_write(req, scsi_cdb_length(req->cdb[0]), false);
}

void scsi_write(SCSIRequest *req)
{
    read_or_write(req, scsi_cdb_length(req->cdb[0]), true);
}

/* The sizes that guests use have copies of their own, in which the decoding is constant. */

void scsi_read_10(SCSIRequest *req)
{
    read_or_write(req, 10, false);
}

void scsi_write_10(SCSIRequest *req)
{
    read_or_write(req, 10, true);
}

void scsi_read_16(SCSIRequest *req)
{
    read_or_write(req, 16, false);
}

void scsi_write_16(SCSIRequest *req)
{
    read_or_write(req, 16, true);
}

/* Reading back would only reach the host's cache. That the write is stable is the real check. */
void scsi_write_and_verify(SCSIRequest *req)
{
    transfer(req, scsi_req_extent(req), true, true);
}

/* GOOD, as opposed to CONDITION MET, says that the blocks did not fit in the cache. */
void scsi_pre_fetch(SCSIRequest *req)
{
    if (scsi_req_check_extent(req, scsi_req_extent(req))) {
        scsi_req_good_slow(req, 0);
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
        scsi_req_good_slow(req, 0);
    } else {
        scsi_req_flush(req, 0);
    }
}
