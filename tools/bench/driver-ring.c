/*
 * The driver's side of a split or packed virtqueue.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "driver-ring.h"

#define PACKED_AVAIL (1u << VRING_PACKED_DESC_F_AVAIL)
#define PACKED_USED (1u << VRING_PACKED_DESC_F_USED)
#define PACKED_WRAP (1u << VRING_PACKED_EVENT_F_WRAP_CTR)

/* The areas share no cache line. A split ring's are the larger ones, so they fit both layouts. */
static size_t driver_area_bytes(unsigned size)
{
    return ALIGN_UP(sizeof(struct vring_avail) + (size + 1) * sizeof(uint16_t), CACHE_LINE);
}

size_t driver_ring_bytes(unsigned size)
{
    return size * sizeof(struct vring_desc) + driver_area_bytes(size) + sizeof(struct vring_used) +
           size * sizeof(struct vring_used_elem) + sizeof(uint16_t);
}

static unsigned descs_per_chain(const DriverRing *ring)
{
    return ring->indirect ? 1 : DRIVER_CHAIN_SEGS;
}

static unsigned slot_of(const DriverRing *ring, uint32_t count)
{
    return count & (ring->size - 1);
}

/* The wrap counter starts at 1, and flips with each lap. */
static bool wrap_of(const DriverRing *ring, uint32_t count)
{
    return !(count & ring->size);
}

void driver_ring_init(DriverRing *ring, const void *ram, void *area, unsigned size,
                      uint64_t features)
{
    char *driver = (char *)area + size * sizeof(struct vring_desc);

    *ring = (DriverRing){
        .ram = ram,
        .desc = area,
        .driver = driver,
        .device = driver + driver_area_bytes(size),
        .packed = features & BIT(VIRTIO_F_RING_PACKED),
        .indirect = features & BIT(VIRTIO_RING_F_INDIRECT_DESC),
        .event_idx = features & BIT(VIRTIO_RING_F_EVENT_IDX),
        .size = size,
        .tokens = g_new0(void *, size),
        .free_ids = g_new(uint16_t, size),
    };
    for (unsigned id = 0; id + descs_per_chain(ring) <= size; id += descs_per_chain(ring)) {
        ring->free_ids[ring->last_free++] = id;
    }
}

void driver_ring_destroy(DriverRing *ring)
{
    g_free(ring->tokens);
    g_free(ring->free_ids);
}

uint32_t driver_ring_base(const DriverRing *ring)
{
    const struct vring_used *used = ring->device;

    /* Memory does not show where a packed ring stands: that is for the inflight region to say. */
    return ring->packed ? PACKED_WRAP << 16 | PACKED_WRAP : load_acquire(&used->idx);
}

static uint64_t guest_addr(const DriverRing *ring, const void *host)
{
    return (const char *)host - ring->ram;
}

static uint16_t link_flag(unsigned seg)
{
    return seg + 1 < DRIVER_CHAIN_SEGS ? VRING_DESC_F_NEXT : 0;
}

static void split_add(DriverRing *ring, const DriverSeg *segs, DriverChain *table, uint16_t head)
{
    struct vring_desc *descs = ring->desc;
    struct vring_avail *avail = ring->driver;
    struct vring_desc *chain = ring->indirect ? table->split : descs + head;
    unsigned first = ring->indirect ? 0 : head;

    for (unsigned i = 0; i < DRIVER_CHAIN_SEGS; i++) {
        chain[i] = (struct vring_desc){ guest_addr(ring, segs[i].base), segs[i].len,
                                        segs[i].flags | link_flag(i), first + i + 1 };
    }
    if (ring->indirect) {
        descs[head] =
            (struct vring_desc){ guest_addr(ring, table), sizeof(*table), VRING_DESC_F_INDIRECT };
    }
    avail->ring[slot_of(ring, ring->avail++)] = head;
}

static void packed_put(DriverRing *ring, const void *base, uint32_t len, uint16_t id,
                       uint16_t flags)
{
    struct vring_packed_desc *descs = ring->desc;
    struct vring_packed_desc *desc = &descs[slot_of(ring, ring->avail)];

    desc->addr = guest_addr(ring, base);
    desc->len = len;
    desc->id = id;
    flags |= wrap_of(ring, ring->avail) ? PACKED_AVAIL : PACKED_USED;
    if (ring->avail++ == ring->published) {
        ring->first_flags = flags;
    } else {
        desc->flags = flags;
    }
}

static void packed_add(DriverRing *ring, const DriverSeg *segs, DriverChain *table, uint16_t id)
{
    for (unsigned i = 0; i < DRIVER_CHAIN_SEGS; i++) {
        if (ring->indirect) {
            table->packed[i] = (struct vring_packed_desc){ guest_addr(ring, segs[i].base),
                                                           segs[i].len, 0, segs[i].flags };
        } else {
            packed_put(ring, segs[i].base, segs[i].len, id, segs[i].flags | link_flag(i));
        }
    }
    if (ring->indirect) {
        packed_put(ring, table, sizeof(*table), id, VRING_DESC_F_INDIRECT);
    }
}

void driver_ring_add(DriverRing *ring, const DriverSeg *segs, DriverChain *table, void *token)
{
    uint16_t id = ring->free_ids[slot_of(ring, ring->next_free++)];

    ring->tokens[id] = token;
    if (ring->packed) {
        packed_add(ring, segs, table, id);
    } else {
        split_add(ring, segs, table, id);
    }
}

static bool split_publish(DriverRing *ring, uint32_t old)
{
    struct vring_avail *avail = ring->driver;
    struct vring_used *used = ring->device;

    store_release(&avail->idx, ring->avail); /* pairs with the device's load of the index */
    smp_mb(); /* the index before the device's wish; pairs with its barrier when it re-arms */
    if (ring->event_idx) {
        return vring_need_event(load_relaxed((uint16_t *)&used->ring[ring->size]), ring->avail,
                                old);
    }
    return !(load_relaxed(&used->flags) & VRING_USED_F_NO_NOTIFY);
}

static bool packed_publish(DriverRing *ring, uint32_t old)
{
    struct vring_packed_desc *descs = ring->desc;
    struct vring_packed_desc_event event;
    uint32_t word, wanted;

    /* Pairs with the device's load of the flags. */
    store_release(&descs[slot_of(ring, old)].flags, ring->first_flags);
    smp_mb(); /* the flags before the device's wish; pairs with its barrier when it re-arms */
    word = load_relaxed((uint32_t *)ring->device);
    memcpy(&event, &word, sizeof(event));
    if (event.flags != VRING_PACKED_EVENT_FLAG_DESC) {
        return event.flags != VRING_PACKED_EVENT_FLAG_DISABLE;
    }
    /* A slot and a wrap counter name one position in two laps. */
    wanted = (event.off_wrap & ~PACKED_WRAP) + (event.off_wrap & PACKED_WRAP ? 0 : ring->size);
    return ((wanted - old) & (2 * ring->size - 1)) < ring->avail - old;
}

bool driver_ring_publish(DriverRing *ring)
{
    uint32_t old = ring->published;

    if (old == ring->avail) {
        return false;
    }
    ring->published = ring->avail;
    return ring->packed ? packed_publish(ring, old) : split_publish(ring, old);
}

/* The loads pair with the stores by which the device publishes. */
bool driver_ring_has_used(DriverRing *ring)
{
    const struct vring_packed_desc *descs = ring->desc;
    const struct vring_used *used = ring->device;

    if (ring->packed) {
        unsigned both = PACKED_AVAIL | PACKED_USED;
        unsigned flags = load_acquire(&descs[slot_of(ring, ring->used)].flags);

        return (flags & both) == (wrap_of(ring, ring->used) ? both : 0);
    }
    if (ring->known_used == (uint16_t)ring->used) {
        ring->known_used = load_acquire(&used->idx);
    }
    return ring->known_used != (uint16_t)ring->used;
}

void *driver_ring_take_used(DriverRing *ring)
{
    const struct vring_packed_desc *descs = ring->desc;
    const struct vring_used *used = ring->device;
    unsigned slot = slot_of(ring, ring->used);
    uint32_t id = ring->packed ? load_relaxed(&descs[slot].id) : load_relaxed(&used->ring[slot].id);

    ring->used += ring->packed ? descs_per_chain(ring) : 1;
    if (id >= ring->size || !ring->tokens[id]) {
        return NULL;
    }
    ring->free_ids[slot_of(ring, ring->last_free++)] = id;
    return g_steal_pointer(&ring->tokens[id]);
}

bool driver_ring_arm(DriverRing *ring)
{
    struct vring_packed_desc_event *event = ring->driver;
    struct vring_avail *avail = ring->driver;

    if (ring->event_idx && ring->packed) {
        store_relaxed(&event->off_wrap,
                      slot_of(ring, ring->used) | (wrap_of(ring, ring->used) ? PACKED_WRAP : 0));
        store_release(&event->flags, VRING_PACKED_EVENT_FLAG_DESC);
    } else if (ring->event_idx) {
        store_relaxed(&avail->ring[ring->size], ring->used);
    }
    smp_mb(); /* the wish before the used ring; pairs with the device's barrier before it signals */
    return driver_ring_has_used(ring);
}

void driver_ring_disarm(DriverRing *ring)
{
    struct vring_packed_desc_event *event = ring->driver;
    struct vring_avail *avail = ring->driver;

    /* With EVENT_IDX a split ring has no such flag; a stale event costs one interrupt in 65,536. */
    if (ring->packed) {
        store_relaxed(&event->flags, VRING_PACKED_EVENT_FLAG_DISABLE);
    } else if (!ring->event_idx) {
        store_relaxed(&avail->flags, VRING_AVAIL_F_NO_INTERRUPT);
    }
}
