/*
 * A SCSI command in a virtqueue element: its data, and the ways in which it ends.
 *
 * Context: the queue's iothread. A function that returns false has ended the command.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/scsi/bus.h"

#define VIRTIO_SCSI_CDB_OFFSET offsetof(struct virtio_scsi_cmd_req, cdb)
#define VIRTIO_SCSI_SENSE_OFFSET offsetof(struct virtio_scsi_cmd_resp, sense)

struct SCSIRequest {
    /* The start of struct virtio_scsi_cmd_req, and the CDB. */
    struct {
        uint8_t lun[8];
        uint64_t tag;
    } header;
    uint8_t cdb[SCSI_CDB_MAX];

    uint32_t out_skip, in_skip; /* the sizes of the two headers */
    uint32_t out_len, in_len;   /* the room for data behind them; at most one is not 0 */
    SCSIDisk *disk;             /* NULL if the LUN is absent */
    SCSISweep *sweep;           /* NULL unless the command is being aborted */
    LIST_ENTRY(SCSIRequest) link;
    BlockRequest io;

    /* For commands that take several steps. Only they set these, and they free .buffer. */
    struct iovec buffer;
    struct iovec chunk;
    uint64_t start, end;
};

static_assert(sizeof(SCSIRequest) <= VIRTQUEUE_PRIVATE_SIZE, "a command fits in its element");

#define SCSI_REQUEST(io_) container_of(io_, SCSIRequest, io)

typedef struct SCSIExtent {
    uint64_t lba;
    uint32_t blocks;
} SCSIExtent;

static inline VirtIOSCSI *scsi_req_controller(SCSIRequest *req)
{
    return VIRTIO_SCSI(VIRTQUEUE_ELEMENT(req)->vq->vdev);
}

/* Copy the header out of the guest's reach. NULL if the element is too short for the headers. */
SCSIRequest *scsi_req_parse(VirtQueueElement *elem);

/* From here until its end, sweeps see the command. */
static ALWAYS_INLINE void scsi_req_begin(SCSIRequest *req)
{
    const VirtQueue *vq = VIRTQUEUE_ELEMENT(req)->vq;

    req->sweep = NULL;
    LIST_INSERT_HEAD(&VIRTIO_SCSI(vq->vdev)->bus.lanes[vq->lane].requests, req, link);
}

/* ---- Ends ---- */

void scsi_req_good(SCSIRequest *req, uint32_t transferred);

/* Send as much of @data as the CDB's @allocation length allows. */
void scsi_req_reply(SCSIRequest *req, const void *data, size_t size, uint64_t allocation);

/* These return false. */

/* With a VIRTIO_SCSI_S_* in place of a SCSI status. */
bool scsi_req_refuse(SCSIRequest *req, uint8_t response);
bool scsi_req_fail(SCSIRequest *req, SCSISense sense);
/* The sense data points at byte @index of the CDB, of the parameter list, or of the data. */
bool scsi_req_bad_field(SCSIRequest *req, unsigned index);
bool scsi_req_bad_parameter(SCSIRequest *req, unsigned index);
bool scsi_req_miscompare(SCSIRequest *req, uint32_t index);

/* ---- Steps ---- */

/* Copy @size bytes of the command's data, which the driver has to have sent. */
bool scsi_req_receive(SCSIRequest *req, void *buf, size_t size);
/* Check that @extent lies on the disk. */
bool scsi_req_check_extent(SCSIRequest *req, SCSIExtent extent);
/* The same for the extent of the CDB, which also has to be within the maximum transfer length. */
bool scsi_req_check_transfer(SCSIRequest *req, SCSIExtent extent);
bool scsi_req_check_writable(SCSIRequest *req);

/* The blocks that a CDB of 6, 10, 12 or 16 bytes names. */
static ALWAYS_INLINE SCSIExtent scsi_cdb_extent(const uint8_t *cdb, unsigned length)
{
    switch (length) {
    case 6:
        return (SCSIExtent){ get_be(cdb + 1, 3) & (BIT(21) - 1), cdb[4] ?: UINT8_MAX + 1 };
    case 10:
        return (SCSIExtent){ get_be(cdb + 2, 4), get_be(cdb + 7, 2) };
    case 12:
        return (SCSIExtent){ get_be(cdb + 2, 4), get_be(cdb + 6, 4) };
    default:
        return (SCSIExtent){ get_be(cdb + 2, 8), get_be(cdb + 10, 4) };
    }
}

SCSIExtent scsi_req_extent(const SCSIRequest *req);

static ALWAYS_INLINE bool scsi_disk_has_extent(const SCSIDisk *disk, SCSIExtent extent)
{
    uint64_t blocks = load_relaxed(&disk->blocks);

    return extent.lba < blocks && extent.blocks <= blocks - extent.lba;
}

static ALWAYS_INLINE BlockChannel *scsi_req_channel(SCSIRequest *req)
{
    return req->disk->channels[VIRTQUEUE_ELEMENT(req)->vq->lane];
}

/* The flags of a write that does not ask for FUA. */
static ALWAYS_INLINE unsigned scsi_disk_write_flags(const SCSIDisk *disk)
{
    return load_relaxed(&disk->write_cache) ? 0 : BLOCK_FUA;
}

/*
 * req->io has ended with @ret. True if the command goes on; else it has failed, was aborted, or is
 * held, and @owned (may be NULL) has been freed.
 */
bool scsi_req_proceed(SCSIRequest *req, int ret, void *owned);

/* Flush the disk, and end the command, which has received @transferred bytes. */
void scsi_req_flush(SCSIRequest *req, uint32_t transferred);
