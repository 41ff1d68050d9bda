/*
 * Keeping the inflight record, and recovering from it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/inflight.h"

static const char *const corrupt = "the inflight record is corrupt, or belongs to another ring";

size_t virtqueue_inflight_size(bool packed, unsigned size)
{
    size_t bytes = packed ? sizeof(InflightPacked) + size * sizeof(InflightPackedEntry)
                          : sizeof(InflightSplit) + size * sizeof(InflightSplitEntry);

    return ALIGN_UP(bytes, CACHE_LINE);
}

static void add_replay(VirtQueueRing *ring, uint16_t record, uint64_t order)
{
    RingReplay replay = { order, record };

    if (!ring->replays) {
        ring->replays = g_array_new(false, false, sizeof(RingReplay));
    }
    g_array_append_val(ring->replays, replay);
    ring->inflight_order = MAX(ring->inflight_order, order);
}

static int newest_first(const void *a, const void *b)
{
    uint64_t x = ((const RingReplay *)a)->order, y = ((const RingReplay *)b)->order;

    return (x < y) - (x > y);
}

static void sort_replays(VirtQueueRing *ring)
{
    if (ring->replays) {
        g_array_sort(ring->replays, newest_first);
    }
}

/* ---- Split rings ---- */

void inflight_split_published(VirtQueueRing *ring, unsigned count)
{
    InflightSplit *record = ring->inflight;
    uint16_t head = record->last_batch_head;

    compiler_barrier();
    while (count--) {
        InflightSplitEntry *entry = &record->entries[head & (ring->size - 1)];

        entry->inflight = 0;
        head = entry->next;
    }
    store_release(&record->used_idx, ring->next_used);
}

unsigned inflight_split_list(VirtQueueRing *ring)
{
    const InflightSplit *record = ring->inflight;

    g_clear_pointer(&ring->replays, g_array_unref);
    for (unsigned head = 0; head < ring->size; head++) {
        if (record->entries[head].inflight) {
            add_replay(ring, head, record->entries[head].order);
        }
    }
    sort_replays(ring);
    return ring->replays ? ring->replays->len : 0;
}

const char *inflight_split_begin(VirtQueueRing *ring)
{
    InflightSplit *record = ring->inflight;

    if (!record->version) {
        memset(record, 0, virtqueue_inflight_size(false, ring->size));
        record->size = ring->size;
        record->used_idx = ring->next_used;
        store_release(&record->version, INFLIGHT_VERSION);
        /* Cloud Hypervisor up to 51 gives the available index, past what nobody has taken yet. */
        if ((uint16_t)(ring->next_avail - ring->next_used) <= ring->size) {
            ring->next_avail = ring->next_used;
        }
        return NULL;
    }
    uint16_t not_struck_off = ring->next_used - load_relaxed(&record->used_idx);

    if (record->version != INFLIGHT_VERSION || record->size < ring->size ||
        not_struck_off > ring->size) {
        return corrupt;
    }
    inflight_split_published(ring, not_struck_off);

    /* Requests complete out of order, so the used index alone does not say where to go on. */
    ring->next_avail = ring->next_used + inflight_split_list(ring);
    return NULL;
}

/* ---- Packed rings ---- */

static void store_used(VirtQueueRing *ring, uint32_t old, uint32_t position)
{
    InflightPackedUsed used = { .all = 0 };

    used.idx = packed_index(ring, position);
    used.wrap = packed_wrap(ring, position);
    used.old_idx = packed_index(ring, old);
    used.old_wrap = packed_wrap(ring, old);
    store_release(&((InflightPacked *)ring->inflight)->used.all, used.all);
}

bool inflight_packed_add(VirtQueueRing *ring, VirtQueueElement *elem,
                         const struct vring_packed_desc *desc)
{
    InflightPacked *record = ring->inflight;
    uint16_t index = load_relaxed(&record->free_head);

    if (unlikely(index >= ring->size)) {
        return ring_break(ring, corrupt);
    }
    InflightPackedEntry *entry = &record->entries[index];

    if (!elem->ndescs) {
        elem->record = index;
    }
    entry->addr = desc->addr;
    entry->len = desc->len;
    entry->id = desc->id;
    entry->flags = desc->flags;
    record->entries[elem->record].last = index;
    record->free_head = entry->next;
    return true;
}

void inflight_packed_pop(VirtQueueRing *ring, const VirtQueueElement *elem)
{
    InflightPacked *record = ring->inflight;
    InflightPackedEntry *first = &record->entries[elem->record];

    first->num = elem->ndescs;
    first->order = ++ring->inflight_order;
    first->inflight = 1;
    store_release(&record->old_free_head, record->free_head); /* from here on it is ours */
}

void inflight_packed_push(VirtQueueRing *ring, const VirtQueueElement *elem, uint32_t from)
{
    InflightPacked *record = ring->inflight;
    uint16_t last = load_relaxed(&record->entries[elem->record].last);

    if (likely(last < ring->size)) {
        record->entries[last].next = record->old_free_head;
    }
    record->free_head = elem->record;
    store_used(ring, from, ring->next_used);
}

void inflight_packed_pushed(VirtQueueRing *ring)
{
    InflightPacked *record = ring->inflight;
    uint16_t head = load_relaxed(&record->free_head);

    store_release(&record->old_free_head, head);
    store_used(ring, ring->next_used, ring->next_used);
    compiler_barrier();
    if (likely(head < ring->size)) {
        record->entries[head].inflight = 0;
    }
}

static void packed_create(VirtQueueRing *ring)
{
    InflightPacked *record = ring->inflight;

    memset(record, 0, virtqueue_inflight_size(true, ring->size));
    for (unsigned i = 0; i < ring->size; i++) {
        record->entries[i].next = i + 1;
    }
    record->size = ring->size;
    store_used(ring, ring->next_used, ring->next_used);
    store_release(&record->version, INFLIGHT_VERSION);
}

/* A step that was under way is finished if the driver could see it, and else undone. */
static bool packed_settle(VirtQueueRing *ring)
{
    InflightPacked *record = ring->inflight;
    InflightPackedUsed used = { .all = load_relaxed(&record->used.all) };

    if (used.idx >= ring->size || used.old_idx >= ring->size) {
        return false;
    }
    uint32_t old = packed_position(ring, used.old_idx, used.old_wrap);

    ring->next_used = packed_position(ring, used.idx, used.wrap);
    if (ring->next_used != old && !packed_is_available(ring, old)) {
        record->old_free_head = record->free_head;
    } else {
        record->free_head = record->old_free_head;
        ring->next_used = old;
    }
    store_used(ring, ring->next_used, ring->next_used);

    uint16_t index = load_relaxed(&record->free_head);

    for (unsigned left = ring->size; left && index < ring->size; left--) {
        record->entries[index].inflight = 0;
        index = load_relaxed(&record->entries[index].next);
    }
    return true;
}

/* Make ring->replays the record's requests, and count their descriptors. */
static uint32_t packed_list(VirtQueueRing *ring)
{
    const InflightPacked *record = ring->inflight;
    uint32_t descs = 0;

    g_clear_pointer(&ring->replays, g_array_unref);
    for (unsigned i = 0; i < ring->size; i++) {
        if (record->entries[i].inflight) {
            add_replay(ring, i, record->entries[i].order);
            descs += record->entries[i].num;
        }
    }
    sort_replays(ring);
    return descs;
}

const char *inflight_packed_begin(VirtQueueRing *ring)
{
    InflightPacked *record = ring->inflight;

    if (!record->version) {
        packed_create(ring);
        return NULL;
    }
    /* The position comes from here too: after a crash, the base that QEMU sends is stale. */
    if (record->version != INFLIGHT_VERSION || record->size != ring->size || !packed_settle(ring)) {
        return corrupt;
    }
    ring->descs_out = packed_list(ring);
    if (ring->descs_out > ring->size) {
        return corrupt;
    }
    ring->next_avail = packed_advance(ring, ring->next_used, ring->descs_out);
    return NULL;
}

/* Write the request at entry @index back to the ring, at next_avail. */
static void packed_offer(VirtQueueRing *ring, uint16_t index)
{
    const InflightPackedEntry *entries = ((InflightPacked *)ring->inflight)->entries;
    unsigned left = load_relaxed(&entries[index].num);

    for (left = MIN(left, ring->size); left && index < ring->size; left--) {
        const InflightPackedEntry *entry = &entries[index];
        struct vring_packed_desc *slot = packed_slot(ring, ring->next_avail);
        uint16_t flags = (entry->flags & ~(PACKED_F_AVAIL | PACKED_F_USED)) |
                         (packed_wrap(ring, ring->next_avail) ? PACKED_F_AVAIL : PACKED_F_USED);

        *slot = (struct vring_packed_desc){ entry->addr, entry->len, entry->id, flags };
        ring_log(ring, RING_DESC, slot, sizeof(*slot));
        ring->next_avail = packed_advance(ring, ring->next_avail, 1);
        index = load_relaxed(&entry->next);
    }
}

void inflight_packed_give_back(VirtQueueRing *ring)
{
    if (packed_list(ring) != ring->descs_out || !ring->replays) {
        return; /* the frontend has written to the record */
    }
    ring->next_avail = ring->next_used;
    for (unsigned i = ring->replays->len; i-- > 0;) {
        packed_offer(ring, g_array_index(ring->replays, RingReplay, i).record);
    }
    ring->next_avail = ring->next_used;
}
