/*
 * Where a request queue's elements arrive. Plain reads and writes go straight to the disk.
 *
 * Plain means READ or WRITE (10) or (16) with no flag, headers of the default sizes in segments of
 * their own, and exactly the room that the CDB asks for: what Linux sends. All else, and all that
 * would fail, is left to scsi_execute(), which starts from scratch.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/commands.h"

#define REQUEST_SIZE sizeof(struct virtio_scsi_cmd_req)
#define RESPONSE_SIZE sizeof(struct virtio_scsi_cmd_resp)

static void plain_done(BlockRequest *io, int ret)
{
    SCSIRequest *req = SCSI_REQUEST(io);
    VirtQueueElement *elem = VIRTQUEUE_ELEMENT(req);

    if (unlikely(ret || req->sweep)) {
        scsi_transfer_done(io, ret);
        return;
    }
    /* No sense data, no residual, GOOD and VIRTIO_SCSI_S_OK. */
    memset(elem->in[0].iov_base, 0, VIRTIO_SCSI_SENSE_OFFSET);
    LIST_REMOVE(req, link);
    virtqueue_push(elem, elem->in_len);
}

static ALWAYS_INLINE bool has_plain_layout(const VirtQueueElement *elem, uint64_t bytes, bool write)
{
    return elem->out_len == REQUEST_SIZE + (write ? bytes : 0) &&
           elem->in_len == RESPONSE_SIZE + (write ? 0 : bytes) &&
           elem->in[0].iov_len == RESPONSE_SIZE;
}

static ALWAYS_INLINE bool disk_is_willing(const SCSIDisk *disk, SCSIExtent extent, bool write)
{
    return !load_relaxed(&disk->attention) && !(write && disk->read_only) &&
           extent.blocks - 1 < disk->max_io_blocks && scsi_disk_has_extent(disk, extent);
}

static ALWAYS_INLINE bool submit_plain(SCSIRequest *req, SCSIDisk *disk, unsigned cdb_length,
                                       bool write)
{
    const VirtQueueElement *elem = VIRTQUEUE_ELEMENT(req);
    SCSIExtent extent = scsi_cdb_extent(req->cdb, cdb_length);
    uint64_t bytes = (uint64_t)extent.blocks << disk->block_bits;
    uint8_t group = req->cdb[cdb_length == 10 ? 6 : 14], control = req->cdb[cdb_length - 1];
    BlockRequest *io = &req->io;

    if (unlikely((req->cdb[1] | group | control) || !has_plain_layout(elem, bytes, write) ||
                 !disk_is_willing(disk, extent, write))) {
        return false;
    }
    req->in_skip = RESPONSE_SIZE;
    req->out_len = write ? bytes : 0;
    req->in_len = write ? 0 : bytes;
    req->disk = disk;
    io->op = write ? BLOCK_OP_WRITE : BLOCK_OP_READ;
    io->flags = write ? scsi_disk_write_flags(disk) : 0;
    io->offset = extent.lba << disk->block_bits;
    io->bytes = bytes;
    io->iov = (write ? elem->out : elem->in) + 1;
    io->niov = (write ? elem->out_num : elem->in_num) - 1;
    io->done = plain_done;
    scsi_req_begin(req);
    blk_submit(scsi_req_channel(req), io);
    return true;
}

static ALWAYS_INLINE bool try_plain(VirtQueueElement *elem)
{
    const VirtIOSCSI *scsi = VIRTIO_SCSI(elem->vq->vdev);
    SCSIRequest *req = (SCSIRequest *)elem->private;
    SCSIAddress address;
    SCSIDisk *disk;

    if (unlikely(!elem->out_num || elem->out[0].iov_len != REQUEST_SIZE || elem->overlong ||
                 !load_relaxed(&scsi->default_sizes))) {
        return false;
    }
    const uint8_t *header = elem->out[0].iov_base;

    memcpy(&req->header, header, sizeof(req->header));
    memcpy(req->cdb, header + VIRTIO_SCSI_CDB_OFFSET, SCSI_CDB_MAX);
    compiler_barrier(); /* or the compiler may read the guest's copy again after a check */
    disk =
        scsi_address_parse(req->header.lun, &address) ? scsi_bus_disk(&scsi->bus, address) : NULL;
    if (unlikely(!disk)) {
        return false;
    }
    switch (req->cdb[0]) {
    case SCSI_READ_10:
        return submit_plain(req, disk, 10, false);
    case SCSI_WRITE_10:
        return submit_plain(req, disk, 10, true);
    case SCSI_READ_16:
        return submit_plain(req, disk, 16, false);
    case SCSI_WRITE_16:
        return submit_plain(req, disk, 16, true);
    default:
        return false;
    }
}

void virtio_scsi_handle_command(VirtQueueElement *elem)
{
    if (unlikely(!try_plain(elem))) {
        scsi_execute(elem);
    }
}
