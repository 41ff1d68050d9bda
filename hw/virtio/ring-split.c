/*
 * The split ring layout.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/inflight.h"

static inline struct vring_avail *avail_of(const VirtQueueRing *ring)
{
    return ring->area[RING_DRIVER];
}

static inline struct vring_used *used_of(const VirtQueueRing *ring)
{
    return ring->area[RING_DEVICE];
}

static inline uint16_t head_at(const VirtQueueRing *ring, uint32_t index)
{
    return load_relaxed(&avail_of(ring)->ring[index & (ring->size - 1)]);
}

static size_t split_area_size(RingArea area, unsigned size)
{
    /* Each ring has flags and an index before it, and an event index after it. */
    size_t entry = area == RING_DRIVER ? sizeof(uint16_t) : sizeof(struct vring_used_elem);

    return area == RING_DESC ? (size_t)size * RING_DESC_SIZE : 3 * sizeof(uint16_t) + size * entry;
}

static const char *split_check_position(const VirtQueue *vq)
{
    const VirtQueueElement *elem;

    TAILQ_FOREACH (elem, &vq->ring->held, link) {
        if (elem->id >= vq->size) {
            return "the held requests do not fit their ring";
        }
    }
    return NULL;
}

static const char *split_begin(VirtQueueRing *ring, uint32_t base)
{
    VirtQueueElement *elem;

    if (!is_power_of_2(ring->size)) {
        return "the size of a split ring is not a power of 2";
    }
    ring->heads_out = g_malloc0(ring->size);
    TAILQ_FOREACH (elem, &ring->held, link) {
        ring->heads_out[elem->id] = true;
    }
    ring->next_avail = base;
    ring->next_used = load_relaxed(&used_of(ring)->idx);

    const char *problem = ring->inflight ? inflight_split_begin(ring) : NULL;

    ring->seen_avail = ring->next_avail;
    return problem;
}

static uint32_t split_base(const VirtQueueRing *ring)
{
    return (uint16_t)ring->next_avail;
}

/* The driver never reads these slots, and cannot need them while the requests are out. */
static void offer_again(VirtQueueRing *ring, uint16_t head)
{
    uint16_t *slot = &avail_of(ring)->ring[--ring->next_avail & (ring->size - 1)];

    store_relaxed(slot, head);
    ring_log(ring, RING_DRIVER, slot, sizeof(*slot));
}

static void split_give_back(VirtQueueRing *ring)
{
    unsigned count = ring->inflight ? inflight_split_list(ring) : 0;
    const VirtQueueElement *elem;

    for (unsigned i = 0; i < count; i++) {
        offer_again(ring, g_array_index(ring->replays, RingReplay, i).record);
    }
    if (!ring->inflight) {
        TAILQ_FOREACH_REVERSE (elem, &ring->held, HeldList, link) {
            offer_again(ring, elem->id);
        }
    }
}

/*
 * The driver has just written the descriptors on another CPU. Ask for the whole batch's cache lines
 * at once, so that their misses overlap. Nothing that is read here is trusted or kept.
 */
static void prefetch_batch(const VirtQueueRing *ring, unsigned count)
{
    const struct vring_desc *descs = ring->area[RING_DESC];

    for (unsigned i = 0; i < count; i++) {
        const struct vring_desc *desc =
            &descs[head_at(ring, ring->next_avail + i) & (ring->size - 1)];

        __builtin_prefetch(lane_map_recent(ring->lane, load_relaxed(&desc->addr), 1));
    }
}

static unsigned split_ready(VirtQueueRing *ring, unsigned most)
{
    uint16_t count = ring->seen_avail - ring->next_avail;

    if (count < most) {
        /* The index before the entries; pairs with the driver's barrier before its index. */
        ring->seen_avail = load_acquire(&avail_of(ring)->idx);
        count = ring->seen_avail - ring->next_avail;
    }
    if (unlikely(count > ring->size)) {
        ring->seen_avail = ring->next_avail;
        return ring_break(ring, "the available index moved by more than the ring's size");
    }
    count = MIN(count, most);
    if (count > 1) {
        prefetch_batch(ring, count);
    }
    return count;
}

static ALWAYS_INLINE bool read_chain(VirtQueueRing *ring, VirtQueueElement *elem, uint16_t head)
{
    DescTable table = { .host = ring->area[RING_DESC], .count = ring->size };
    uint32_t index = head, left = table.count;
    bool indirect = false;

    if (unlikely(head >= ring->size)) {
        return ring_break(ring, "a head is outside the descriptor table");
    }
    if (unlikely(ring->heads_out[head])) {
        return ring_break(ring, "a head was offered again while the device had it");
    }
    for (;;) {
        struct vring_desc desc;

        if (unlikely(!desc_table_read(ring, &table, index, &desc))) {
            return false;
        }
        if (desc.flags & VRING_DESC_F_INDIRECT) {
            if (unlikely(indirect || desc.flags & VRING_DESC_F_NEXT)) {
                return ring_break(ring, "an indirect descriptor is nested or chained");
            }
            if (unlikely(!desc_table_open(ring, &table, desc.addr, desc.len))) {
                return false;
            }
            indirect = true;
            index = 0;
            left = table.count;
            continue;
        }
        if (unlikely(
                !element_add(ring, elem, desc.addr, desc.len, desc.flags & VRING_DESC_F_WRITE))) {
            return false;
        }
        if (!(desc.flags & VRING_DESC_F_NEXT)) {
            break;
        }
        index = desc.next;
        if (unlikely(index >= table.count || !--left)) {
            return ring_break(ring, "a descriptor chain loops, or leaves its table");
        }
    }
    ring->heads_out[head] = true;
    elem->id = head;
    elem->ndescs = 1;
    return true;
}

static bool split_pop(VirtQueueRing *ring, VirtQueueElement *elem)
{
    if (unlikely((uint16_t)ring->next_avail == ring->seen_avail) && !split_ready(ring, 1)) {
        return false;
    }
    uint16_t head = head_at(ring, ring->next_avail);

    if (unlikely(!read_chain(ring, elem, head))) {
        return false;
    }
    ring->next_avail++;
    if (ring->inflight) {
        inflight_split_pop(ring, head);
    }
    return true;
}

static bool split_replay(VirtQueueRing *ring, VirtQueueElement *elem, uint16_t record)
{
    return read_chain(ring, elem, record);
}

static void split_push(VirtQueueRing *ring, const VirtQueueElement *elem, uint32_t written)
{
    struct vring_used_elem *slot = &used_of(ring)->ring[ring->next_used++ & (ring->size - 1)];
    uint16_t head = elem->id;

    ring->unpublished++;
    ring->heads_out[head] = false;
    if (ring->inflight) {
        inflight_split_push(ring, head);
    }
    *slot = (struct vring_used_elem){ head, written };
    ring_log(ring, RING_DEVICE, slot, sizeof(*slot));
}

static void split_rewind(VirtQueueRing *ring, const VirtQueueElement *elem)
{
    ring->next_avail--;
    ring->heads_out[elem->id] = false;
}

static void split_skip(VirtQueueRing *ring, const VirtQueueElement *elem)
{
    ring->next_used++;
}

static bool split_publish(VirtQueueRing *ring)
{
    struct vring_used *used = used_of(ring);
    uint16_t index = ring->next_used;

    /* Data and entries before the index; pairs with the driver's barrier after it reads it. */
    store_release(&used->idx, index);
    ring_log(ring, RING_DEVICE, &used->idx, sizeof(used->idx));
    if (ring->inflight) {
        inflight_split_published(ring, ring->unpublished);
    }
    /* Our index before its wish; pairs with the driver's barrier after it asks for interrupts. */
    smp_mb();
    if (ring->event_idx) {
        return vring_need_event(load_relaxed(&avail_of(ring)->ring[ring->size]), index,
                                index - ring->unpublished);
    }
    return !(load_relaxed(&avail_of(ring)->flags) & VRING_AVAIL_F_NO_INTERRUPT);
}

static void split_set_kicks(VirtQueueRing *ring, bool wanted)
{
    struct vring_used *used = used_of(ring);

    if (!ring->event_idx) {
        ring_store_device(ring, &used->flags, wanted ? 0 : VRING_USED_F_NO_NOTIFY);
    } else if (wanted) { /* an event index that is left behind asks for no kicks */
        ring_store_device(ring, (uint16_t *)&used->ring[ring->size], ring->next_avail);
    }
}

const RingLayout ring_split = {
    .area_size = split_area_size,
    .area_align = { VRING_DESC_ALIGN_SIZE, VRING_AVAIL_ALIGN_SIZE, VRING_USED_ALIGN_SIZE },
    .check_position = split_check_position,
    .begin = split_begin,
    .base = split_base,
    .give_back = split_give_back,
    .ready = split_ready,
    .pop = split_pop,
    .replay = split_replay,
    .push = split_push,
    .rewind = split_rewind,
    .skip = split_skip,
    .publish = split_publish,
    .set_kicks = split_set_kicks,
};
