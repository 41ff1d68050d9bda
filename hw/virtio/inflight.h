/*
 * The inflight record: which requests of a ring the device has, kept in memory that the vhost-user
 * frontend holds on to, so that a new process can finish them.
 *
 * The layouts are those of the vhost-user specification. The process can die between any two
 * stores, so their order matters, though only to the compiler. The frontend can write here too: an
 * index that is read back is checked like the guest's. Context: the queue's iothread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/virtio/ring.h"

#define INFLIGHT_VERSION 1

typedef struct InflightSplitEntry {
    uint8_t inflight;
    uint8_t padding[5];
    uint16_t next; /* in the batch that is being published */
    uint64_t order;
} InflightSplitEntry;

typedef struct InflightSplit {
    uint64_t features;
    uint16_t version, size;
    uint16_t last_batch_head;
    uint16_t used_idx;            /* the ring's, once that batch is struck off */
    InflightSplitEntry entries[]; /* by head */
} InflightSplit;

/* A packed ring's descriptors are overwritten by completions, so the record has copies. */
typedef struct InflightPackedEntry {
    uint8_t inflight;
    uint8_t padding;
    uint16_t next;      /* in the request, or in the free list */
    uint16_t last, num; /* of the request that starts here */
    uint64_t order;
    uint16_t id, flags;
    uint32_t len;
    uint64_t addr;
} InflightPackedEntry;

/* Where the next completion goes; and where it went before the one that is under way. */
typedef union InflightPackedUsed {
    struct {
        uint16_t idx, old_idx;
        uint8_t wrap, old_wrap;
    };
    uint64_t all; /* one store, so that a crash cannot part an index from its wrap counter */
} InflightPackedUsed;

typedef struct InflightPacked {
    uint64_t features;
    uint16_t version, size;
    uint16_t free_head, old_free_head;
    InflightPackedUsed used;
    uint64_t padding;
    InflightPackedEntry entries[];
} InflightPacked;

/*
 * Start a record, or else bring the one that is there to a consistent state, set the ring's
 * positions from it and list its requests in ring->replays. They return NULL, or what is wrong.
 */
const char *inflight_split_begin(VirtQueueRing *ring);
const char *inflight_packed_begin(VirtQueueRing *ring);
/* Make ring->replays the record's requests, and count them. */
unsigned inflight_split_list(VirtQueueRing *ring);
/*
 * The ring stops with requests in the record, which stays behind if the guest migrates. Offer them
 * in the ring again and move next_avail back, so that whoever has only the base finds them too.
 */
void inflight_packed_give_back(VirtQueueRing *ring);

static inline void inflight_split_pop(VirtQueueRing *ring, uint16_t head)
{
    InflightSplitEntry *entry = &((InflightSplit *)ring->inflight)->entries[head];

    entry->order = ++ring->inflight_order;
    store_release(&entry->inflight, 1);
}

static inline void inflight_split_push(VirtQueueRing *ring, uint16_t head)
{
    InflightSplit *record = ring->inflight;

    record->entries[head].next = record->last_batch_head;
    record->last_batch_head = head;
}

/* The driver can see the last @count requests that were pushed: strike them off. */
void inflight_split_published(VirtQueueRing *ring, unsigned count);

/* Copy the next descriptor of @elem, of which elem->ndescs are there. False if the ring broke. */
bool inflight_packed_add(VirtQueueRing *ring, VirtQueueElement *elem,
                         const struct vring_packed_desc *desc);
/* All of @elem's descriptors are there. */
void inflight_packed_pop(VirtQueueRing *ring, const VirtQueueElement *elem);
/* Around the store that completes @elem. @from is the position before; next_used is after. */
void inflight_packed_push(VirtQueueRing *ring, const VirtQueueElement *elem, uint32_t from);
void inflight_packed_pushed(VirtQueueRing *ring);

/* ---- Positions in a packed ring: the first lap has the wrap counter set, the second clear. ----
 */

static inline bool packed_wrap(const VirtQueueRing *ring, uint32_t position)
{
    return position < ring->size;
}

static inline uint32_t packed_index(const VirtQueueRing *ring, uint32_t position)
{
    return position < ring->size ? position : position - ring->size;
}

static inline uint32_t packed_position(const VirtQueueRing *ring, uint32_t index, bool wrap)
{
    return wrap ? index : index + ring->size;
}

/* @count is at most the ring's size. */
static inline uint32_t packed_advance(const VirtQueueRing *ring, uint32_t position, uint32_t count)
{
    position += count;
    return position < 2 * ring->size ? position : position - 2 * ring->size;
}

static inline struct vring_packed_desc *packed_slot(const VirtQueueRing *ring, uint32_t position)
{
    return (struct vring_packed_desc *)ring->area[RING_DESC] + packed_index(ring, position);
}

#define PACKED_F_AVAIL (1u << VRING_PACKED_DESC_F_AVAIL)
#define PACKED_F_USED (1u << VRING_PACKED_DESC_F_USED)

static inline bool packed_is_available(const VirtQueueRing *ring, uint32_t position)
{
    /* The flags before the rest of the chain; pairs with the driver's barrier before its flags. */
    uint16_t flags = load_acquire(&packed_slot(ring, position)->flags);

    return (flags & (PACKED_F_AVAIL | PACKED_F_USED)) ==
           (packed_wrap(ring, position) ? PACKED_F_AVAIL : PACKED_F_USED);
}
