/*
 * The packed ring layout.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/inflight.h"

#define BASE_USED_SHIFT 16

static size_t packed_area_size(RingArea area, unsigned size)
{
    return area == RING_DESC ? (size_t)size * RING_DESC_SIZE
                             : sizeof(struct vring_packed_desc_event);
}

/* From an index with the wrap counter in bit 15. False if it is outside the ring. */
static bool decode(const VirtQueueRing *ring, uint16_t encoded, uint32_t *position)
{
    uint16_t index = encoded & ~RING_PACKED_WRAP;

    *position = packed_position(ring, index, encoded & RING_PACKED_WRAP);
    return index < ring->size;
}

static uint32_t encode(const VirtQueueRing *ring, uint32_t position)
{
    return packed_index(ring, position) | (packed_wrap(ring, position) ? RING_PACKED_WRAP : 0);
}

static uint64_t held_descs(const VirtQueueRing *ring)
{
    const VirtQueueElement *elem;
    uint64_t count = 0;

    TAILQ_FOREACH (elem, &ring->held, link) {
        count += elem->ndescs;
    }
    return count;
}

static const char *packed_check_position(const VirtQueue *vq)
{
    if (vq->base % RING_PACKED_WRAP >= vq->size) {
        return "the position of a packed ring is outside it";
    }
    return held_descs(vq->ring) > vq->size ? "the held requests do not fit their ring" : NULL;
}

static const char *packed_begin(VirtQueueRing *ring, uint32_t base)
{
    ring->descs_out = held_descs(ring);
    decode(ring, base, &ring->next_avail);
    /* The used half of the base follows from the rest, and not every frontend sends it. */
    ring->next_used = (ring->next_avail + 2 * ring->size - ring->descs_out) % (2 * ring->size);
    return ring->inflight ? inflight_packed_begin(ring) : NULL;
}

static uint32_t packed_base(const VirtQueueRing *ring)
{
    return encode(ring, ring->next_avail) | encode(ring, ring->next_used) << BASE_USED_SHIFT;
}

static unsigned packed_ready(VirtQueueRing *ring, unsigned most)
{
    return packed_is_available(ring, ring->next_avail) ? most : 0;
}

static ALWAYS_INLINE bool add_desc(VirtQueueRing *ring, VirtQueueElement *elem,
                                   const struct vring_packed_desc *desc)
{
    DescTable table = { 0 };

    elem->id = desc->id; /* that of the chain's last descriptor counts */
    elem->ndescs++;
    if (!(desc->flags & VRING_DESC_F_INDIRECT)) {
        return element_add(ring, elem, desc->addr, desc->len, desc->flags & VRING_DESC_F_WRITE);
    }
    if (unlikely(desc->flags & VRING_DESC_F_NEXT)) {
        return ring_break(ring, "an indirect descriptor is chained");
    }
    if (unlikely(!desc_table_open(ring, &table, desc->addr, desc->len))) {
        return false;
    }
    for (uint32_t i = 0; i < table.count; i++) {
        struct vring_packed_desc inner;

        if (unlikely(!desc_table_read(ring, &table, i, &inner))) {
            return false;
        }
        if (unlikely(inner.flags & VRING_DESC_F_INDIRECT)) {
            return ring_break(ring, "an indirect descriptor is nested");
        }
        if (unlikely(!element_add(ring, elem, inner.addr, inner.len,
                                  inner.flags & VRING_DESC_F_WRITE))) {
            return false;
        }
    }
    return true;
}

static bool packed_pop(VirtQueueRing *ring, VirtQueueElement *elem)
{
    uint32_t position = ring->next_avail;
    struct vring_packed_desc desc;

    if (!packed_is_available(ring, position)) {
        return false;
    }
    elem->ndescs = 0;
    do {
        if (unlikely((uint64_t)ring->descs_out + elem->ndescs >= ring->size)) {
            return ring_break(ring, "the driver offered more descriptors than the ring has");
        }
        desc = *packed_slot(ring, position);
        compiler_barrier(); /* as in desc_table_read() */
        if (unlikely((ring->inflight && !inflight_packed_add(ring, elem, &desc)) ||
                     !add_desc(ring, elem, &desc))) {
            return false;
        }
        position = packed_advance(ring, position, 1);
    } while (desc.flags & VRING_DESC_F_NEXT);

    ring->next_avail = position;
    ring->descs_out += elem->ndescs;
    if (ring->inflight) {
        inflight_packed_pop(ring, elem);
    }
    return true;
}

static bool packed_replay(VirtQueueRing *ring, VirtQueueElement *elem, uint16_t record)
{
    const InflightPackedEntry *entries = ((InflightPacked *)ring->inflight)->entries;
    uint16_t index = record, count = load_relaxed(&entries[record].num);

    elem->record = record;
    elem->ndescs = 0;
    do {
        if (index >= ring->size || !count || count > ring->size) {
            return ring_break(ring, "a request in the inflight record is corrupt");
        }
        InflightPackedEntry entry = entries[index];

        compiler_barrier(); /* as in desc_table_read() */
        if (!add_desc(
                ring, elem,
                &(struct vring_packed_desc){ entry.addr, entry.len, entry.id, entry.flags })) {
            return false;
        }
        index = entry.next;
    } while (elem->ndescs < count);
    return true;
}

/*
 * Each completion is shown at once, and only the interrupt waits for the batch. If a batch's first
 * flags were written last, a crash would leave used descriptors that the record cannot take back.
 */
static void packed_push(VirtQueueRing *ring, const VirtQueueElement *elem, uint32_t written)
{
    uint32_t position = ring->next_used;
    struct vring_packed_desc *slot = packed_slot(ring, position);
    uint16_t flags = (packed_wrap(ring, position) ? PACKED_F_AVAIL | PACKED_F_USED : 0) |
                     (written ? VRING_DESC_F_WRITE : 0);

    ring->next_used = packed_advance(ring, position, elem->ndescs);
    ring->unpublished += elem->ndescs;
    ring->descs_out -= elem->ndescs;
    if (ring->inflight) {
        inflight_packed_push(ring, elem, position);
    }
    slot->id = elem->id;
    slot->len = written;
    /* Data, id and length before the flags; pairs with the driver's barrier after it reads them. */
    store_release(&slot->flags, flags);
    ring_log(ring, RING_DESC, slot, sizeof(*slot));
    if (ring->inflight) {
        inflight_packed_pushed(ring);
    }
}

static void packed_rewind(VirtQueueRing *ring, const VirtQueueElement *elem)
{
    ring->next_avail = packed_advance(ring, ring->next_avail, 2 * ring->size - elem->ndescs);
    ring->descs_out -= elem->ndescs;
}

static void packed_skip(VirtQueueRing *ring, const VirtQueueElement *elem)
{
    ring->next_used = packed_advance(ring, ring->next_used, elem->ndescs);
}

static bool packed_publish(VirtQueueRing *ring)
{
    struct vring_packed_desc_event *wish = ring->area[RING_DRIVER];
    uint32_t event, laps = 2 * ring->size;

    /* Our flags before its wish; pairs with the driver's barrier after it asks for interrupts. */
    smp_mb();
    /* The flags before the offset; pairs with the driver's barrier between the two. */
    uint16_t flags = load_acquire(&wish->flags);

    if (flags != VRING_PACKED_EVENT_FLAG_DESC || !ring->event_idx) {
        return flags != VRING_PACKED_EVENT_FLAG_DISABLE;
    }
    return !decode(ring, load_relaxed(&wish->off_wrap), &event) ||
           (ring->next_used + laps - event - 1) % laps < ring->unpublished;
}

static void packed_set_kicks(VirtQueueRing *ring, bool wanted)
{
    struct vring_packed_desc_event *wish = ring->area[RING_DEVICE];

    ring_store_device(ring, &wish->flags,
                      wanted ? VRING_PACKED_EVENT_FLAG_ENABLE : VRING_PACKED_EVENT_FLAG_DISABLE);
}

const RingLayout ring_packed = {
    .area_size = packed_area_size,
    .area_align = { RING_DESC_SIZE, sizeof(uint32_t), sizeof(uint32_t) },
    .check_position = packed_check_position,
    .begin = packed_begin,
    .base = packed_base,
    .give_back = inflight_packed_give_back,
    .ready = packed_ready,
    .pop = packed_pop,
    .replay = packed_replay,
    .push = packed_push,
    .rewind = packed_rewind,
    .skip = packed_skip,
    .publish = packed_publish,
    .set_kicks = packed_set_kicks,
};
