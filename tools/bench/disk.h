/*
 * What differs between a virtio-blk and a virtio-scsi disk.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "bench.h"
#include "session.h"

#include <linux/virtio_blk.h>
#include <linux/virtio_scsi.h>

/* All of a request but its data, in guest memory. */
struct BenchRequest {
    DriverChain table;
    union {
        struct {
            struct virtio_blk_outhdr header;
            uint8_t status;
        } blk;
        struct {
            struct virtio_scsi_cmd_req command;
            struct virtio_scsi_cmd_resp response;
        } scsi;
    };
} __attribute__((aligned(CACHE_LINE)));

typedef struct DiskType {
    unsigned fixed_rings; /* those before the request queues */
    uint64_t features;    /* to accept where they are on offer */

    /*
     * Context: the main thread. Each type has one of these, which sets the Bench's disk fields.
     * The first runs before the rings do, and may lower *@max_queues.
     */
    bool (*read_config)(Bench *bench, Session *session, unsigned *max_queues, Error **errp);
    bool (*probe)(Bench *bench, Error **errp);

    /* Context: the slot's worker. */
    void (*build)(const Bench *bench, const BenchSlot *slot, DriverSeg *segs);
    bool (*succeeded)(const BenchSlot *slot);
    /* Whether a request that has not succeeded is simply to be sent again. May be NULL. */
    bool (*wants_retry)(const BenchSlot *slot);
} DiskType;

extern const DiskType bench_blk_disk, bench_scsi_disk;

/* For .probe: run a request of the first queue's first slot to its end. */
bool bench_run_one(Bench *bench, const DriverSeg *segs, Error **errp);
