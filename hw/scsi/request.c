/*
 * How a SCSI command ends: responses, sense data and the error policy.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/request.h"

enum {
    SENSE_CURRENT_FIXED = 0x70,
    SENSE_INFORMATION_VALID = 0x80,
    SENSE_HEADER_SIZE = 8,
    SENSE_POINTER_VALID = 0x80,
    SENSE_POINTER_IN_CDB = 0x40,
};

SCSIRequest *scsi_req_parse(VirtQueueElement *elem)
{
    const VirtIOSCSI *scsi = VIRTIO_SCSI(elem->vq->vdev);
    SCSIRequest *req = (SCSIRequest *)elem->private;

    req->out_skip = VIRTIO_SCSI_CDB_OFFSET + load_relaxed(&scsi->cdb_size);
    req->in_skip = VIRTIO_SCSI_SENSE_OFFSET + load_relaxed(&scsi->sense_size);
    if (elem->out_len < req->out_skip || elem->in_len < req->in_skip) {
        return NULL;
    }
    req->out_len = elem->out_len - req->out_skip;
    req->in_len = elem->in_len - req->in_skip;
    memset(req->cdb, 0, sizeof(req->cdb));
    iov_to_buf(elem->out, elem->out_num, 0, &req->header, sizeof(req->header));
    iov_to_buf(elem->out, elem->out_num, VIRTIO_SCSI_CDB_OFFSET, req->cdb,
               MIN(sizeof(req->cdb), req->out_skip - VIRTIO_SCSI_CDB_OFFSET));
    return req;
}

static void finish(SCSIRequest *req, uint8_t code, const uint8_t *sense, uint32_t transferred)
{
    VirtQueueElement *elem = VIRTQUEUE_ELEMENT(req);
    SCSISweep *sweep = req->sweep;
    struct virtio_scsi_cmd_resp response = { .response = code };

    if (sweep) {
        response.response = sweep->response;
    } else if (sense) {
        response.status = SCSI_STATUS_CHECK_CONDITION;
        response.sense_len = MIN(SENSE_FIXED_SIZE, req->in_skip - VIRTIO_SCSI_SENSE_OFFSET);
        memcpy(response.sense, sense, SENSE_FIXED_SIZE);
    }
    response.resid = req->out_len + req->in_len - (sweep ? 0 : transferred);
    iov_from_buf(elem->in, elem->in_num, 0, &response,
                 VIRTIO_SCSI_SENSE_OFFSET + response.sense_len);
    LIST_REMOVE(req, link);
    virtqueue_push(elem, req->in_skip + MIN(transferred, req->in_len));
    if (sweep) {
        scsi_sweep_command_ended(sweep);
    }
}

void scsi_req_good(SCSIRequest *req, uint32_t transferred)
{
    finish(req, VIRTIO_SCSI_S_OK, NULL, transferred);
}

void scsi_req_reply(SCSIRequest *req, const void *data, size_t size, uint64_t allocation)
{
    const VirtQueueElement *elem = VIRTQUEUE_ELEMENT(req);

    size = MIN(size, allocation);
    if (size > req->in_len) {
        scsi_req_refuse(req, VIRTIO_SCSI_S_OVERRUN);
        return;
    }
    iov_from_buf(elem->in, elem->in_num, req->in_skip, data, size);
    scsi_req_good(req, size);
}

bool scsi_req_refuse(SCSIRequest *req, uint8_t response)
{
    finish(req, response, NULL, 0);
    return false;
}

void scsi_sense_build(uint8_t data[SENSE_FIXED_SIZE], SCSISense sense)
{
    memset(data, 0, SENSE_FIXED_SIZE);
    data[0] = SENSE_CURRENT_FIXED;
    data[2] = SENSE_KEY(sense);
    data[7] = SENSE_FIXED_SIZE - SENSE_HEADER_SIZE;
    data[12] = SENSE_ASC(sense);
    data[13] = SENSE_ASCQ(sense);
}

static bool fail_at(SCSIRequest *req, SCSISense sense, uint8_t pointer_flags, unsigned index)
{
    uint8_t data[SENSE_FIXED_SIZE];

    scsi_sense_build(data, sense);
    data[15] = pointer_flags;
    put_be(data + 16, 2, index);
    finish(req, VIRTIO_SCSI_S_OK, data, 0);
    return false;
}

bool scsi_req_fail(SCSIRequest *req, SCSISense sense)
{
    return fail_at(req, sense, 0, 0);
}

bool scsi_req_bad_field(SCSIRequest *req, unsigned index)
{
    return fail_at(req, SENSE_INVALID_FIELD, SENSE_POINTER_VALID | SENSE_POINTER_IN_CDB, index);
}

bool scsi_req_bad_parameter(SCSIRequest *req, unsigned index)
{
    return fail_at(req, SENSE_INVALID_PARAMETER, SENSE_POINTER_VALID, index);
}

bool scsi_req_miscompare(SCSIRequest *req, uint32_t index)
{
    uint8_t data[SENSE_FIXED_SIZE];

    scsi_sense_build(data, SENSE_MISCOMPARE);
    data[0] |= SENSE_INFORMATION_VALID;
    put_be(data + 3, 4, index);
    finish(req, VIRTIO_SCSI_S_OK, data, 0);
    return false;
}

bool scsi_req_receive(SCSIRequest *req, void *buf, size_t size)
{
    const VirtQueueElement *elem = VIRTQUEUE_ELEMENT(req);

    if (size > req->out_len) {
        return scsi_req_refuse(req, VIRTIO_SCSI_S_OVERRUN);
    }
    iov_to_buf(elem->out, elem->out_num, req->out_skip, buf, size);
    return true;
}

SCSIExtent scsi_req_extent(const SCSIRequest *req)
{
    return scsi_cdb_extent(req->cdb, scsi_cdb_length(req->cdb[0]));
}

bool scsi_req_check_extent(SCSIRequest *req, SCSIExtent extent)
{
    return scsi_disk_has_extent(req->disk, extent) || scsi_req_fail(req, SENSE_LBA_OUT_OF_RANGE);
}

bool scsi_req_check_transfer(SCSIRequest *req, SCSIExtent extent)
{
    static const uint8_t length_field[] = { [6] = 4, [10] = 7, [12] = 6, [16] = 10 };

    return scsi_req_check_extent(req, extent) &&
           (extent.blocks <= req->disk->max_io_blocks ||
            scsi_req_bad_field(req, length_field[scsi_cdb_length(req->cdb[0])]));
}

bool scsi_req_check_writable(SCSIRequest *req)
{
    return !req->disk->read_only || scsi_req_fail(req, SENSE_WRITE_PROTECTED);
}

static SCSISense sense_of_error(int ret)
{
    switch (ret) {
    case -ENOSPC:
        return SENSE_SPACE_ALLOCATION_FAILED;
    case -ENOMEM:
        return SENSE_TARGET_FAILURE;
    default:
        return SENSE_IO_TERMINATED;
    }
}

bool scsi_req_proceed(SCSIRequest *req, int ret, void *owned)
{
    BlockErrorAction action = BLOCK_ERROR_IGNORE;

    if (req->sweep) {
        action = BLOCK_ERROR_REPORT;
    } else if (ret == BLOCK_RECALLED) {
        action = BLOCK_ERROR_STOP;
    } else if (ret == -EFAULT) {
        virtqueue_touch_buffers(VIRTQUEUE_ELEMENT(req));
        action = BLOCK_ERROR_REPORT;
    } else if (ret < 0) {
        action = blk_handle_error(scsi_req_channel(req), &req->io, ret);
    }
    if (action == BLOCK_ERROR_IGNORE) {
        return true;
    }
    g_free(owned);
    if (action == BLOCK_ERROR_REPORT) {
        return scsi_req_fail(req, sense_of_error(ret));
    }
    LIST_REMOVE(req, link);
    (ret == BLOCK_RECALLED ? virtqueue_put_off : virtqueue_hold)(VIRTQUEUE_ELEMENT(req));
    return false;
}

static void flush_done(BlockRequest *io, int ret)
{
    SCSIRequest *req = SCSI_REQUEST(io);

    if (scsi_req_proceed(req, ret, NULL)) {
        scsi_req_good(req, req->end);
    }
}

void scsi_req_flush(SCSIRequest *req, uint32_t transferred)
{
    req->end = transferred;
    req->io = (BlockRequest){ .op = BLOCK_OP_FLUSH, .done = flush_done };
    blk_submit(scsi_req_channel(req), &req->io);
}
