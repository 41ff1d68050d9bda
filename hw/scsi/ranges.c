/*
 * VERIFY, WRITE SAME and UNMAP: the commands that work through ranges of blocks in steps.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/commands.h"

/* Bounds the memory that a command takes, unless one block is larger. */
#define CHUNK_SIZE (64 * KiB)

enum {
    CDB_NO_DATA = 0x01,
    CDB_COMPARE = 0x02,
    CDB_UNMAP = 0x08,
    UNMAP_HEADER_SIZE = 8,
    UNMAP_EXTENT_SIZE = 16,
};

static size_t block_size(const SCSIRequest *req)
{
    return (size_t)1 << req->disk->block_bits;
}

static void finish(SCSIRequest *req, uint32_t transferred)
{
    g_free(req->buffer.iov_base);
    scsi_req_good(req, transferred);
}

/* Prepare to pass @extent through the buffer, of which @copies are allocated in a row. */
static void begin_chunks(SCSIRequest *req, SCSIExtent extent, unsigned copies)
{
    uint64_t bytes = extent.blocks * block_size(req);

    req->start = extent.lba * block_size(req);
    req->end = req->start + bytes;
    req->buffer.iov_len = MAX(MIN(bytes, CHUNK_SIZE), block_size(req));
    req->buffer.iov_base = g_malloc0_n(copies, req->buffer.iov_len);
}

/* False if @offset is the end of the range. */
static bool submit_chunk(SCSIRequest *req, uint64_t offset)
{
    if (offset == req->end) {
        return false;
    }
    req->chunk.iov_base = req->buffer.iov_base;
    req->chunk.iov_len = MIN(req->buffer.iov_len, req->end - offset);
    req->io.offset = offset;
    req->io.bytes = req->chunk.iov_len;
    req->io.iov = &req->chunk;
    req->io.niov = 1;
    blk_submit_later(scsi_req_channel(req), &req->io);
    return true;
}

/* ---- VERIFY ---- */

static bool compare_chunk(SCSIRequest *req)
{
    const VirtQueueElement *elem = VIRTQUEUE_ELEMENT(req);
    uint8_t *stored = req->buffer.iov_base;
    uint8_t *sent = stored + req->buffer.iov_len;
    uint64_t position = req->io.offset - req->start;
    size_t i = 0;

    iov_to_buf(elem->out, elem->out_num, req->out_skip + position, sent, req->io.bytes);
    if (!memcmp(stored, sent, req->io.bytes)) {
        return true;
    }
    while (stored[i] == sent[i]) {
        i++;
    }
    g_free(stored);
    return scsi_req_miscompare(req, position + i);
}

static void verify_done(BlockRequest *io, int ret)
{
    SCSIRequest *req = SCSI_REQUEST(io);
    bool compare = req->cdb[1] & CDB_COMPARE;

    if (scsi_req_proceed(req, ret, req->buffer.iov_base) && (!compare || compare_chunk(req)) &&
        !submit_chunk(req, io->offset + io->bytes)) {
        finish(req, compare ? req->end - req->start : 0);
    }
}

void scsi_verify(SCSIRequest *req)
{
    SCSIExtent extent = scsi_req_extent(req);
    bool compare = req->cdb[1] & CDB_COMPARE;

    if (!scsi_req_check_transfer(req, extent)) {
        return;
    }
    if (compare && extent.blocks * block_size(req) > req->out_len) {
        scsi_req_refuse(req, VIRTIO_SCSI_S_OVERRUN);
        return;
    }
    begin_chunks(req, extent, compare ? 2 : 1);
    req->io = (BlockRequest){ .op = BLOCK_OP_READ, .done = verify_done };
    if (!submit_chunk(req, req->start)) {
        finish(req, 0);
    }
}

/* ---- WRITE SAME ---- */

static size_t pattern_size(const SCSIRequest *req)
{
    return req->cdb[1] & CDB_NO_DATA ? 0 : block_size(req);
}

static void write_same_done(BlockRequest *io, int ret)
{
    SCSIRequest *req = SCSI_REQUEST(io);

    if (scsi_req_proceed(req, ret, req->buffer.iov_base) &&
        !submit_chunk(req, io->offset + io->bytes)) {
        finish(req, pattern_size(req));
    }
}

static bool check_write_same(SCSIRequest *req, SCSIExtent extent)
{
    if (!scsi_req_check_writable(req) || !scsi_req_check_transfer(req, extent)) {
        return false;
    }
    if (!extent.blocks) { /* the block limits page has WSNZ */
        return scsi_req_bad_field(req, req->cdb[0] == SCSI_WRITE_SAME_10 ? 7 : 10);
    }
    return pattern_size(req) <= req->out_len || scsi_req_refuse(req, VIRTIO_SCSI_S_OVERRUN);
}

void scsi_write_same(SCSIRequest *req)
{
    SCSIExtent extent = scsi_req_extent(req);
    size_t size = block_size(req);
    BlockRequest *io = &req->io;
    uint8_t *block;

    if (!check_write_same(req, extent)) {
        return;
    }
    begin_chunks(req, extent, 1);
    block = req->buffer.iov_base;
    scsi_req_receive(req, block, pattern_size(req));
    *io = (BlockRequest){ .flags = scsi_disk_write_flags(req->disk), .done = write_same_done };

    if (!block[0] && !memcmp(block, block + 1, size - 1)) {
        g_clear_pointer(&req->buffer.iov_base, g_free);
        io->op = BLOCK_OP_WRITE_ZEROES;
        io->flags |= req->cdb[1] & CDB_UNMAP ? BLOCK_MAY_UNMAP : 0;
        io->offset = req->start;
        io->bytes = req->end - req->start;
        blk_submit(scsi_req_channel(req), io);
        return;
    }
    for (size_t at = size; at < req->buffer.iov_len; at += size) {
        memcpy(block + at, block, size);
    }
    io->op = BLOCK_OP_WRITE;
    submit_chunk(req, req->start);
}

/* ---- UNMAP. The buffer is the parameter list, and .start and .end are positions in it. ---- */

static SCSIExtent unmap_extent(const uint8_t *descriptor)
{
    return (SCSIExtent){ get_be(descriptor, 8), get_be(descriptor + 8, 4) };
}

static void unmap_next(BlockRequest *io, int ret)
{
    SCSIRequest *req = SCSI_REQUEST(io);
    uint8_t *list = req->buffer.iov_base;

    if (!scsi_req_proceed(req, ret, list)) {
        return;
    }
    while (req->start < req->end) {
        SCSIExtent extent = unmap_extent(list + req->start);

        req->start += UNMAP_EXTENT_SIZE;
        if (extent.blocks) {
            io->offset = extent.lba * block_size(req);
            io->bytes = extent.blocks * block_size(req);
            blk_submit_later(scsi_req_channel(req), io);
            return;
        }
    }
    finish(req, req->buffer.iov_len);
}

/* Nothing is unmapped unless the whole list is valid. Sets req->end. */
static bool check_unmap_list(SCSIRequest *req, const uint8_t *list, size_t size)
{
    if (size < UNMAP_HEADER_SIZE || get_be(list, 2) + 2 > size ||
        get_be(list + 2, 2) + UNMAP_HEADER_SIZE > size) {
        return scsi_req_fail(req, SENSE_PARAMETER_LIST_LENGTH);
    }
    if (get_be(list + 2, 2) / UNMAP_EXTENT_SIZE > SCSI_MAX_UNMAP_EXTENTS) {
        return scsi_req_bad_parameter(req, 2);
    }
    req->end = UNMAP_HEADER_SIZE + ALIGN_DOWN(get_be(list + 2, 2), UNMAP_EXTENT_SIZE);
    for (size_t at = UNMAP_HEADER_SIZE; at < req->end; at += UNMAP_EXTENT_SIZE) {
        SCSIExtent extent = unmap_extent(list + at);

        /* An empty extent may start right behind the last block. */
        if ((extent.blocks || extent.lba != load_relaxed(&req->disk->blocks)) &&
            !scsi_req_check_extent(req, extent)) {
            return false;
        }
        if (extent.blocks > req->disk->max_unmap_blocks) {
            return scsi_req_bad_parameter(req, at + 8);
        }
    }
    return true;
}

void scsi_unmap(SCSIRequest *req)
{
    size_t size = get_be(req->cdb + 7, 2);
    g_autofree uint8_t *list = g_malloc(size);

    if (!scsi_req_check_writable(req) || !scsi_req_receive(req, list, size)) {
        return;
    }
    if (!size) {
        scsi_req_good(req, 0);
    } else if (check_unmap_list(req, list, size)) {
        req->buffer = (struct iovec){ g_steal_pointer(&list), size };
        req->start = UNMAP_HEADER_SIZE;
        req->io = (BlockRequest){ .op = BLOCK_OP_DISCARD, .done = unmap_next };
        unmap_next(&req->io, 0);
    }
}
