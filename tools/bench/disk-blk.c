/*
 * Requests to a virtio-blk disk.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "disk.h"

#define NO_STATUS 0xff

static bool blk_read_config(Bench *bench, Session *session, unsigned *max_queues, Error **errp)
{
    struct virtio_blk_config config;
    uint64_t offered = session->link->features;
    bool has_sector_size = offered & BIT(VIRTIO_BLK_F_BLK_SIZE);

    if (!(offered & bench_blk_disk.features)) {
        error_set(errp, 0, "the backend has none of the features of a virtio-blk disk");
        error_append_hint(errp, "if this is a vhost-user-scsi socket, add --scsi");
        return false;
    }
    if (!session_get_config(session, &config,
                            offsetof(struct virtio_blk_config, max_discard_sectors), errp)) {
        return false;
    }
    if (bench->opts.pattern->writes && offered & BIT(VIRTIO_BLK_F_RO)) {
        return error_setg(errp, "the disk is read-only, and --rw %s writes",
                          bench->opts.pattern->name);
    }
    bench->capacity = config.capacity * BENCH_SECTOR;
    bench->sector_size = has_sector_size && config.blk_size ? config.blk_size : BENCH_SECTOR;
    *max_queues = MIN(*max_queues, offered & BIT(VIRTIO_BLK_F_MQ) ? config.num_queues : 1);
    return true;
}

static void blk_build(const Bench *bench, const BenchSlot *slot, DriverSeg *segs)
{
    BenchRequest *request = slot->request;
    uint64_t size = bench->opts.block_size;

    request->blk.header = (struct virtio_blk_outhdr){
        .type = slot->write ? VIRTIO_BLK_T_OUT : VIRTIO_BLK_T_IN,
        .sector = slot->block * (size / BENCH_SECTOR),
    };
    request->blk.status = NO_STATUS;
    segs[0] = (DriverSeg){ &request->blk.header, sizeof(request->blk.header) };
    segs[1] = (DriverSeg){ slot->data, size, slot->write ? 0 : VRING_DESC_F_WRITE };
    segs[2] = (DriverSeg){ &request->blk.status, 1, VRING_DESC_F_WRITE };
}

static bool blk_succeeded(const BenchSlot *slot)
{
    return slot->request->blk.status == VIRTIO_BLK_S_OK;
}

const DiskType bench_blk_disk = {
    /* Without FLUSH the backend would have to write through. */
    .features = BIT(VIRTIO_BLK_F_FLUSH) | BIT(VIRTIO_BLK_F_MQ) | BIT(VIRTIO_BLK_F_BLK_SIZE) |
                BIT(VIRTIO_BLK_F_RO),
    .read_config = blk_read_config,
    .build = blk_build,
    .succeeded = blk_succeeded,
};
