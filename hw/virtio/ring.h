/*
 * A running virtqueue, as its iothread sees it, and what the two ring layouts implement.
 *
 * Context: the queue's iothread, unless said. All of a ring is guest memory: read each field once,
 * and check the copy.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/virtio/virtio.h"
#include "util/trace.h"

#include <semaphore.h>

/* The most requests that one queue pops before the next has its turn. */
#define RING_BATCH 32
/* Of an indirect table: what a split ring's 16-bit links can reach. */
#define RING_INDIRECT_MAX 65536
#define RING_DESC_SIZE 16
/* The wrap counter, in a packed ring's half of a base or event offset. */
#define RING_PACKED_WRAP (1u << VRING_PACKED_EVENT_F_WRAP_CTR)

/* An element's segments follow it in memory. A few more than the limit are for cuts and tails. */
#define ELEMENT_CUTS 2
#define ELEMENT_TAIL_SEGS 132
#define ELEMENT_SEGS(elem) ((struct iovec *)((elem) + 1))

/* One thread's spare elements. */
typedef struct ElementPool {
    IOThread *thread;
    unsigned lanes; /* Context: control */
    VirtQueueElement *spare;
    GPtrArray *chunks;
} ElementPool;

/* One lane's hold on a memory map. Only that thread counts, so a request needs no atomic. */
struct MemoryUse {
    GuestMemory *map;
    unsigned users;
    Work free_work;
};

/* A device as one iothread sees it. */
struct VirtIOLane {
    VirtIODevice *vdev;
    IOThread *thread;
    ElementPool *pool;
    MemoryUse *memory;
    GuestRegion recent; /* of .memory: where the last buffer was */
    const DirtyLog *log;
    unsigned rings; /* that are running */
};

typedef enum RingState {
    RING_STOPPED,
    RING_RUNNING,
    RING_DRAINING,
    RING_DRAINED,
} RingState;

typedef enum RingArea {
    RING_DESC,
    RING_DRIVER,
    RING_DEVICE,
    RING_AREAS,
} RingArea;

typedef struct RingLayout {
    /* The bytes and the alignment of an area. */
    size_t (*area_size)(RingArea area, unsigned size);
    uint8_t area_align[RING_AREAS];

    /* NULL, or why the stopped @vq cannot go on from its base with its held requests. */
    const char *(*check_position)(const VirtQueue *vq);
    /* Take up the ring at @base, or where the inflight record says. NULL, or what is wrong. */
    const char *(*begin)(VirtQueueRing *ring, uint32_t base);
    uint32_t (*base)(const VirtQueueRing *ring);
    /* Of a ring that stops: make its base include its held requests. A packed one needs a record.
     */
    void (*give_back)(VirtQueueRing *ring);

    /* How many requests may be waiting, @most at most. 0 is exact. */
    unsigned (*ready)(VirtQueueRing *ring, unsigned most);
    /* Fill in the fresh @elem. False if there is no request, or the ring has just broken. */
    bool (*pop)(VirtQueueRing *ring, VirtQueueElement *elem);
    /* The same, for the request at entry @record of the inflight record. */
    bool (*replay)(VirtQueueRing *ring, VirtQueueElement *elem, uint16_t record);
    void (*push)(VirtQueueRing *ring, const VirtQueueElement *elem, uint32_t written);
    /* Undo the pop of @elem, the latest of those that are out. All earlier pushes were in order. */
    void (*rewind)(VirtQueueRing *ring, const VirtQueueElement *elem);
    /* Move next_used on as a push of @elem would, and write nothing. */
    void (*skip)(VirtQueueRing *ring, const VirtQueueElement *elem);
    /* Show the driver what was pushed. True if it wants an interrupt for that. */
    bool (*publish)(VirtQueueRing *ring);
    void (*set_kicks)(VirtQueueRing *ring, bool wanted);
} RingLayout;

extern const RingLayout ring_split, ring_packed;

static inline const RingLayout *ring_layout_of(const VirtIODevice *vdev)
{
    return virtio_has_feature(vdev, VIRTIO_F_RING_PACKED) ? &ring_packed : &ring_split;
}

/* A request that an earlier run left in the inflight record. */
typedef struct RingReplay {
    uint64_t order;
    uint16_t record;
} RingReplay;

typedef struct RingStats {
    uint64_t popped;
    uint64_t bytes; /* of the requests that were pushed: whole buffers, with headers */
    /* Reading the clock for each request would cost more than serving it, so one is timed at a
     * time. */
    const VirtQueueElement *sampled;
    uint64_t sampled_ns, latency_ns; /* when it began; how long the last one took */
    bool sample_done;
    uint64_t batches, depth_sum;
    uint64_t kicks, interrupts;
    uint64_t latency_sum_ns, *latency;
} RingStats;

struct VirtQueueRing {
    const RingLayout *layout;
    VirtQueue *vq;
    VirtIOLane *lane;
    const char *name; /* the device's, within reach of a tracepoint */
    RingState state;
    bool event_idx, notify_on_empty;
    bool kicks_on;
    bool throttled; /* it has its share of elements, and waits for a completion */
    bool unmapped;  /* the lane's map lacks the ring or a buffer: wait for the next */
    unsigned size;
    void *area[RING_AREAS];
    uint64_t area_addr[RING_AREAS];
    MemoryUse *memory;

    /* Split: free-running 16-bit indices. Packed: positions, which count two laps of the ring. */
    uint32_t next_avail, next_used;
    uint16_t seen_avail;  /* split: the driver's index when we last looked */
    uint32_t unpublished; /* how far next_used has moved since the last publication */
    uint32_t descs_out;   /* packed: descriptors between next_used and next_avail */
    uint8_t *heads_out;   /* split: a flag for each head that the device has */

    unsigned elements; /* popped and not pushed */
    unsigned num_held;
    unsigned unsignalled; /* requests that the interrupt would be for */
    bool owes_interrupt, interrupt_waits;
    RingStats stats;
    TAILQ_HEAD(HeldList, VirtQueueElement) held;

    uint32_t missed_at; /* the request that the map lacked a buffer of */
    unsigned misses;

    void *inflight;
    uint64_t inflight_order;
    GArray *replays; /* RingReplay, the oldest last; NULL when there are no more */

    IOPoller poller;
    IOTimer interrupt_timer;
    IOWatch kick_watch;
    Work kick_work, publish_work;
    sem_t drained;
};

/* ---- lane.c ---- */

/* Context: control. */
VirtIOLane *lane_new(VirtIODevice *vdev, IOThread *thread);
void lane_free(VirtIOLane *lane);

void element_pool_grow(ElementPool *pool);
void memory_use_retire(MemoryUse *use);

static inline MemoryUse *memory_use_get(MemoryUse *use)
{
    use->users++;
    return use;
}

static inline void memory_use_put(MemoryUse *use)
{
    if (unlikely(!--use->users)) {
        memory_use_retire(use);
    }
}

static inline VirtQueueElement *element_new(VirtQueueRing *ring)
{
    ElementPool *pool = ring->lane->pool;

    if (unlikely(!pool->spare)) {
        element_pool_grow(pool);
    }
    VirtQueueElement *elem = pool->spare;

    pool->spare = TAILQ_NEXT(elem, link);
    elem->vq = ring->vq;
    elem->out = elem->in = ELEMENT_SEGS(elem);
    elem->out_num = elem->in_num = 0;
    elem->out_len = elem->in_len = 0;
    elem->overlong = false;
    elem->memory = memory_use_get(ring->lane->memory);
    ring->elements++;
    return elem;
}

static inline void element_free(VirtQueueRing *ring, VirtQueueElement *elem)
{
    ElementPool *pool = ring->lane->pool;

    memory_use_put(elem->memory);
    TAILQ_NEXT(elem, link) = pool->spare;
    pool->spare = elem;
    ring->elements--;
}

/* ---- element.c ---- */

/* Stop the device. Returns false, for "return ring_break(...)". */
static inline bool ring_break(VirtQueueRing *ring, const char *why)
{
    virtio_error(ring->vq->vdev, why);
    return false;
}

/* Wait for a map that has the address, if the transport may find one; else break. False. */
bool ring_miss(VirtQueueRing *ring, const char *why) COLD;

bool element_add_slow(VirtQueueRing *ring, VirtQueueElement *elem, uint64_t addr, uint32_t len,
                      bool in);
void element_log(const VirtQueueElement *elem, const DirtyLog *log);

/* The host address of a range in the lane's recent region, or NULL. */
static inline void *lane_map_recent(const VirtIOLane *lane, uint64_t addr, uint64_t len)
{
    uint64_t offset = addr - lane->recent.addr;

    if (likely(offset < lane->recent.size && len <= lane->recent.size - offset)) {
        return lane->recent.host + offset;
    }
    return NULL;
}

/* Append a descriptor's buffer to @elem, or break the ring. */
static ALWAYS_INLINE bool element_add(VirtQueueRing *ring, VirtQueueElement *elem, uint64_t addr,
                                      uint32_t len, bool in)
{
    unsigned count = elem->out_num + elem->in_num;
    const GuestRegion *recent = &ring->lane->recent;
    uint64_t offset = addr - recent->addr;

    /* A length of 0 wraps around, and so takes the slow way too. */
    if (unlikely(offset >= recent->size || (uint64_t)len - 1 >= recent->size - offset ||
                 count >= VIRTQUEUE_MAX_SEGS || (!in && elem->in_num))) {
        return element_add_slow(ring, elem, addr, len, in);
    }
    ELEMENT_SEGS(elem)[count] = (struct iovec){ recent->host + offset, len };
    if (in) {
        elem->in_num++;
        elem->in_len += len;
    } else {
        elem->out_num++;
        elem->out_len += len;
        elem->in++;
    }
    return true;
}

/* A descriptor table: the ring's own or an indirect one. */
typedef struct DescTable {
    const uint8_t *host; /* NULL if the table spans regions */
    uint64_t addr;
    uint32_t count;
} DescTable;

/* The table that an indirect descriptor names. False if the ring has broken. */
static ALWAYS_INLINE bool desc_table_open(VirtQueueRing *ring, DescTable *table, uint64_t addr,
                                          uint32_t len)
{
    if (unlikely(!len || len % RING_DESC_SIZE || len / RING_DESC_SIZE > RING_INDIRECT_MAX)) {
        return ring_break(ring, "an indirect table has an impossible size");
    }
    *table = (DescTable){ lane_map_recent(ring->lane, addr, len), addr, len / RING_DESC_SIZE };
    if (unlikely(!table->host)) {
        table->host = guest_memory_map(ring->lane->memory->map, addr, len);
    }
    return true;
}

/* Copy entry @index, which is in range, to @desc. False if the ring has broken. */
static ALWAYS_INLINE bool desc_table_read(VirtQueueRing *ring, const DescTable *table,
                                          uint32_t index, void *desc)
{
    size_t offset = (size_t)index * RING_DESC_SIZE;

    if (likely(table->host)) {
        memcpy(desc, table->host + offset, RING_DESC_SIZE);
        compiler_barrier(); /* or the compiler may read the guest's copy again after a check */
        return true;
    }
    uint8_t copy[RING_DESC_SIZE] = { 0 }; /* so that @desc can stay in registers */
    bool ok = guest_memory_read(ring->lane->memory->map, table->addr + offset, copy, sizeof(copy));

    memcpy(desc, copy, sizeof(copy));
    return ok || ring_miss(ring, "an indirect table lies outside guest memory");
}

/* We wrote @size bytes at @field, in @area. */
static inline void ring_log(const VirtQueueRing *ring, RingArea area, const void *field,
                            size_t size)
{
    if (unlikely(ring->lane->log)) {
        size_t offset = (const uint8_t *)field - (const uint8_t *)ring->area[area];

        dirty_log_mark(ring->lane->log, ring->area_addr[area] + offset, size);
    }
}

/* Store a 16-bit field of the device's area, but leave its page clean if nothing changes. */
static inline void ring_store_device(const VirtQueueRing *ring, uint16_t *field, uint16_t value)
{
    if (load_relaxed(field) != value) {
        store_relaxed(field, value);
        ring_log(ring, RING_DEVICE, field, sizeof(*field));
    }
}

/* ---- virtqueue.c ---- */

/* Context: control. */
VirtQueueRing *ring_new(VirtQueue *vq);
void ring_free(VirtQueueRing *ring);

/* Serve the ring, after a kick or at its start. */
void ring_wake(VirtQueueRing *ring);
void ring_publish(VirtQueueRing *ring);
/* The next request: those to be replayed come first. NULL if there is none. */
VirtQueueElement *ring_pop(VirtQueueRing *ring);
void ring_hold(VirtQueueRing *ring, VirtQueueElement *elem);
/* The oldest held element, which is no longer held; or NULL. */
VirtQueueElement *ring_unhold(VirtQueueRing *ring);

/* ---- virtqueue-control.c ---- */

/* The lane has a new memory map. */
void ring_remap(VirtQueueRing *ring);
/* Make vq->ring if it is not there. Context: control. */
VirtQueueRing *virtqueue_ring(VirtQueue *vq);
/*
 * Start the enabled queues that have @role, with one call to each iothread. One that cannot start
 * breaks the device. Context: control.
 */
void virtqueue_start_all(VirtIODevice *vdev, VirtQueueRole role);

/* ---- virtio-status.c ---- */

/* Whether the driver wants the rings served, as they are unless the machine is paused. */
bool virtio_driver_is_ready(const VirtIODevice *vdev);

/* ---- virtio-stats.c ---- */

/* The sampled request has been published. */
void ring_record_latency(RingStats *stats);
/* Context: control. */
void virtio_stats_add(VirtIODevice *vdev);
void virtio_stats_remove(VirtIODevice *vdev);

/* ---- virtio-threads.c. Context: control. ---- */

/* Check the iothread properties, and count the threads in the plan. Starts nothing. */
bool virtio_threads_validate(VirtIODevice *vdev, Error **errp);
/* Give each queue its thread and lane. After a failure, some lanes may exist. */
bool virtio_threads_assign(VirtIODevice *vdev, Error **errp);
