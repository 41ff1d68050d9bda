/*
 * The driver's side of a split or packed virtqueue, for chains of three segments. Context: one
 * thread at a time.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

#include <linux/virtio_config.h>
#include <linux/virtio_ring.h>

#define DRIVER_CHAIN_SEGS 3

/* The shape that the descriptors of both layouts have. It is in guest memory. */
typedef union DriverChain {
    struct vring_desc split[DRIVER_CHAIN_SEGS];
    struct vring_packed_desc packed[DRIVER_CHAIN_SEGS];
} DriverChain;

typedef struct DriverSeg {
    const void *base; /* in guest memory */
    uint32_t len;
    uint16_t flags; /* 0 or VRING_DESC_F_WRITE */
} DriverSeg;

typedef struct DriverRing {
    const char *ram; /* where guest address 0 is mapped */
    void *desc, *driver, *device;
    bool packed, indirect, event_idx;
    uint16_t size;

    /* Of a split ring, free-running indices; of a packed one, descriptors since the start. */
    uint32_t avail, published, used;
    uint16_t known_used; /* split: the device's index, when it was last read */
    /* Packed: the flags that make the batch's first descriptor, and so the batch, available. */
    uint16_t first_flags;

    /*
     * IDs are reused oldest first, so that a chain that is completed twice finds its ID free,
     * unless the second completion is a whole ring late.
     */
    void **tokens; /* by ID; NULL if it is free */
    uint16_t *free_ids;
    uint32_t next_free, last_free;
} DriverRing;

/* The guest memory that a ring of @size entries needs, at a page boundary. */
size_t driver_ring_bytes(unsigned size);
/* @area is zeroed guest memory, and @size a power of 2. */
void driver_ring_init(DriverRing *ring, const void *ram, void *area, unsigned size,
                      uint64_t features);
void driver_ring_destroy(DriverRing *ring);
/* What a frontend can tell a backend that takes the ring over, for SET_VRING_BASE. Any thread. */
uint32_t driver_ring_base(const DriverRing *ring);

/* Add a chain, for which there must be room. @table is its own until it is used. */
void driver_ring_add(DriverRing *ring, const DriverSeg *segs, DriverChain *table, void *token);
/* Show the device what was added. Returns true if it wants a kick. */
bool driver_ring_publish(DriverRing *ring);

bool driver_ring_has_used(DriverRing *ring);
/* After driver_ring_has_used(): the chain's token, or NULL if that chain was not in flight. */
void *driver_ring_take_used(DriverRing *ring);
/* Ask for an interrupt. Returns true if chains were used meanwhile. */
bool driver_ring_arm(DriverRing *ring);
/* For a driver that polls. */
void driver_ring_disarm(DriverRing *ring);
