/*
 * Lanes: what a device keeps on each of its iothreads, so that they share nothing.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/ring.h"

/*
 * An element has room for the longest request, but only the pages that requests reach are ever
 * touched. An odd number of cache lines keeps the elements out of each other's cache sets.
 */
#define ELEMENT_BYTES                                                                              \
    (sizeof(VirtQueueElement) +                                                                    \
     (VIRTQUEUE_MAX_SEGS + ELEMENT_TAIL_SEGS + ELEMENT_CUTS) * sizeof(struct iovec))
#define ELEMENT_STRIDE ((DIV_ROUND_UP(ELEMENT_BYTES, CACHE_LINE) | 1) * CACHE_LINE)
#define ELEMENTS_PER_CHUNK 16

/* Context: control. */
static GSList *pools;

void element_pool_grow(ElementPool *pool)
{
    uint8_t *chunk = g_aligned_alloc(ELEMENTS_PER_CHUNK, ELEMENT_STRIDE, CACHE_LINE);

    g_ptr_array_add(pool->chunks, chunk);
    for (size_t i = 0; i < ELEMENTS_PER_CHUNK; i++) {
        VirtQueueElement *elem = (VirtQueueElement *)(chunk + i * ELEMENT_STRIDE);

        TAILQ_NEXT(elem, link) = pool->spare;
        pool->spare = elem;
    }
}

static ElementPool *element_pool_get(IOThread *thread)
{
    ElementPool *pool;

    for (GSList *item = pools; item; item = item->next) {
        pool = item->data;
        if (pool->thread == thread) {
            pool->lanes++;
            return pool;
        }
    }
    pool = g_aligned_alloc0(1, ALIGN_UP(sizeof(*pool), CACHE_LINE), CACHE_LINE);
    pool->thread = thread;
    pool->lanes = 1;
    pool->chunks = g_ptr_array_new_with_free_func(g_aligned_free);
    pools = g_slist_prepend(pools, pool);
    return pool;
}

static void element_pool_put(ElementPool *pool)
{
    if (!--pool->lanes) {
        pools = g_slist_remove(pools, pool);
        g_ptr_array_unref(pool->chunks);
        g_aligned_free(pool);
    }
}

static void memory_use_free(Work *work)
{
    MemoryUse *use = container_of(work, MemoryUse, free_work);

    guest_memory_unref(use->map);
    g_aligned_free(use);
}

static MemoryUse *memory_use_new(GuestMemory *map)
{
    MemoryUse *use = g_aligned_alloc0(1, ALIGN_UP(sizeof(*use), CACHE_LINE), CACHE_LINE);

    use->map = map ? guest_memory_ref(map) : guest_memory_new(NULL, 0, NULL);
    use->users = 1;
    use->free_work.fn = memory_use_free;
    return use;
}

/* Unmapping gigabytes takes long, so an iothread leaves it to the main loop. */
void memory_use_retire(MemoryUse *use)
{
    main_loop_post(&use->free_work);
}

typedef struct MemorySwap {
    VirtIOLane *lane;
    MemoryUse *use; /* in: the new one; out: the old one if nothing uses it any more */
} MemorySwap;

static void swap_memory(void *opaque)
{
    MemorySwap *swap = opaque;
    VirtIOLane *lane = swap->lane;
    MemoryUse *old = lane->memory;

    lane->memory = swap->use;
    lane->recent = (GuestRegion){ 0 };
    for (unsigned i = 0; lane->rings && i < lane->vdev->num_queues; i++) {
        VirtQueue *vq = &lane->vdev->vqs[i];

        if (vq->thread == lane->thread && vq->running) {
            ring_remap(vq->ring);
        }
    }
    swap->use = --old->users ? NULL : old;
}

void virtio_set_memory(VirtIODevice *vdev, GuestMemory *memory)
{
    for (unsigned i = 0; i < vdev->num_lanes; i++) {
        MemorySwap swap = { vdev->lanes[i], memory_use_new(memory) };

        iothread_call(swap.lane->thread, swap_memory, &swap);
        if (swap.use) {
            memory_use_free(&swap.use->free_work);
        }
    }
}

typedef struct LogSwap {
    VirtIOLane *lane;
    const DirtyLog *log;
} LogSwap;

static void swap_log(void *opaque)
{
    LogSwap *swap = opaque;

    swap->lane->log = swap->log;
}

void virtio_set_dirty_log(VirtIODevice *vdev, const DirtyLog *log)
{
    for (unsigned i = 0; i < vdev->num_lanes; i++) {
        iothread_call(vdev->lanes[i]->thread, swap_log, &(LogSwap){ vdev->lanes[i], log });
    }
}

IOThread *virtio_lane_thread(const VirtIODevice *vdev, unsigned lane)
{
    return vdev->lanes[lane]->thread;
}

VirtIOLane *lane_new(VirtIODevice *vdev, IOThread *thread)
{
    VirtIOLane *lane = g_aligned_alloc0(1, ALIGN_UP(sizeof(*lane), CACHE_LINE), CACHE_LINE);

    lane->vdev = vdev;
    lane->thread = thread;
    lane->pool = element_pool_get(thread);
    lane->memory = memory_use_new(NULL);
    return lane;
}

void lane_free(VirtIOLane *lane)
{
    iothread_sync(lane->thread);
    assert(lane->memory->users == 1);
    memory_use_free(&lane->memory->free_work);
    element_pool_put(lane->pool);
    g_aligned_free(lane);
}
