/*
 * Starting and stopping a virtqueue. Each step runs on the queue's iothread while control waits.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/ring.h"

#include <sys/eventfd.h>

VirtQueueRing *virtqueue_ring(VirtQueue *vq)
{
    if (!vq->ring) {
        store_release(&vq->ring, ring_new(vq)); /* pairs with virtqueue_pop() and its kind */
    }
    return vq->ring;
}

/* Point the ring into the lane's present map. Changes nothing if it fails. */
static const char *ring_map(VirtQueueRing *ring)
{
    MemoryUse *memory = ring->lane->memory;
    void *area[RING_AREAS];

    for (RingArea i = 0; i < RING_AREAS; i++) {
        area[i] = guest_memory_map(memory->map, ring->area_addr[i],
                                   ring->layout->area_size(i, ring->size));
        if (!area[i]) {
            return "a ring lies outside guest memory";
        }
        if ((uintptr_t)area[i] % ring->layout->area_align[i]) {
            return "a ring is not aligned";
        }
    }
    memcpy(ring->area, area, sizeof(area));
    memory_use_get(memory);
    g_clear_pointer(&ring->memory, memory_use_put);
    ring->memory = memory;
    return NULL;
}

/* A frontend changes a region by removing it and adding it again: in between, the ring waits. */
void ring_remap(VirtQueueRing *ring)
{
    ring->unmapped = ring_map(ring) != NULL;
    ring_wake(ring);
}

static void ring_release(VirtQueueRing *ring)
{
    g_clear_pointer(&ring->memory, memory_use_put);
    g_clear_pointer(&ring->heads_out, g_free);
    g_clear_pointer(&ring->replays, g_array_unref);
}

static void ring_retry_held(void *opaque)
{
    VirtQueueRing *ring = opaque;

    if (ring->state != RING_RUNNING || ring->vq->spec.role == VIRTQUEUE_RECEIVE) {
        return;
    }
    /* One that fails again at once goes to the back, and waits for the next time. */
    for (unsigned left = ring->num_held; left && ring->num_held; left--) {
        ring->vq->spec.handle(ring_unhold(ring));
    }
}

static void ring_forget_held(void *opaque)
{
    VirtQueueRing *ring = opaque;

    for (VirtQueueElement *elem; (elem = ring_unhold(ring));) {
        element_free(ring, elem);
    }
}

typedef struct RingStart {
    VirtQueueRing *ring;
    const char *problem;
} RingStart;

static const char *ring_prepare(VirtQueueRing *ring)
{
    VirtQueue *vq = ring->vq;
    const VirtIODevice *vdev = vq->vdev;

    if (!vq->size || vq->size > vq->max_size) {
        return "a ring's size is 0, or more than the device offers";
    }
    ring->layout = ring_layout_of(vdev);
    ring->event_idx = virtio_has_feature(vdev, VIRTIO_RING_F_EVENT_IDX);
    ring->notify_on_empty = virtio_has_feature(vdev, VIRTIO_F_NOTIFY_ON_EMPTY);
    ring->size = vq->size;
    ring->area_addr[RING_DESC] = vq->desc_addr;
    ring->area_addr[RING_DRIVER] = vq->driver_addr;
    ring->area_addr[RING_DEVICE] = vq->device_addr;
    ring->inflight = vdev->inflight ? vdev->inflight + vq->index * vdev->inflight_stride : NULL;
    ring->unmapped = ring->throttled = false;
    ring->kicks_on = true;
    ring->misses = 0;
    ring->stats.sampled = NULL;

    const char *problem = ring_map(ring) ?: ring->layout->check_position(vq);

    if (!problem) {
        problem = ring->layout->begin(ring, vq->base);
    }
    if (!problem && vq->kick_fd >= 0 &&
        iothread_watch(vq->thread, &ring->kick_watch, vq->kick_fd)) {
        problem = "the kick descriptor cannot be polled";
    }
    return problem;
}

static void ring_start(void *opaque)
{
    RingStart *start = opaque;
    VirtQueueRing *ring = start->ring;

    if (ring->vq->vdev->inflight) {
        ring_forget_held(ring); /* the record has them too */
    }
    start->problem = ring_prepare(ring);
    if (start->problem) {
        ring_release(ring);
        return;
    }
    TRACE(queue_start, ring->name, ring->vq->index, ring->size);
    ring->state = RING_RUNNING;
    ring->lane->rings++;
    ring_retry_held(ring);
    if (ring->replays && ring->vq->spec.handle) {
        ring->poller.poll(&ring->poller); /* before a drain can come between */
    }
    ring_wake(ring);
}

const char *virtqueue_start(VirtQueue *vq)
{
    RingStart start = { virtqueue_ring(vq) };

    assert(!vq->running);
    iothread_call(vq->thread, ring_start, &start);
    vq->running = !start.problem;
    return start.problem;
}

typedef struct LaneStart {
    VirtIODevice *vdev;
    VirtQueueRole role;
    unsigned lane;
} LaneStart;

static bool waits_to_start(const LaneStart *batch, const VirtQueue *vq)
{
    return vq->spec.role == batch->role && vq->lane == batch->lane && vq->enabled && !vq->running &&
           !load_relaxed(&batch->vdev->broken) && !virtqueue_is_vhost(vq);
}

static void lane_start(void *opaque)
{
    const LaneStart *batch = opaque;

    for (unsigned i = 0; i < batch->vdev->num_queues; i++) {
        VirtQueue *vq = &batch->vdev->vqs[i];

        if (waits_to_start(batch, vq)) {
            RingStart start = { vq->ring };

            ring_start(&start);
            vq->running = !start.problem;
            if (start.problem) {
                virtio_error(batch->vdev, start.problem);
            }
        }
    }
}

void virtqueue_start_all(VirtIODevice *vdev, VirtQueueRole role)
{
    for (unsigned lane = 0; lane < vdev->num_lanes; lane++) {
        LaneStart batch = { vdev, role, lane };
        IOThread *thread = NULL;

        for (unsigned i = 0; i < vdev->num_queues; i++) {
            if (waits_to_start(&batch, &vdev->vqs[i])) {
                virtqueue_ring(&vdev->vqs[i]);
                thread = vdev->vqs[i].thread;
            }
        }
        if (thread) {
            iothread_call(thread, lane_start, &batch);
        }
    }
}

static void ring_drain(void *opaque)
{
    VirtQueueRing *ring = opaque;

    if (ring->state == RING_RUNNING) {
        TRACE(queue_drain, ring->name, ring->vq->index, ring->elements);
        ring->state = RING_DRAINING;
        iothread_poll_stop(ring->lane->thread, &ring->poller);
        if (ring->vq->spec.stopping) {
            ring->vq->spec.stopping(ring->vq);
        }
        ring_publish(ring);
    }
}

static void quiesce(VirtIODevice *vdev, VirtIOQuiesce how)
{
    if (vdev->ops->quiesce) {
        vdev->ops->quiesce(vdev, how);
    }
}

void virtqueue_drain(VirtQueue *vq, VirtIOQuiesce how)
{
    if (vq->draining) {
        return;
    }
    vq->draining = true;
    iothread_call(vq->thread, ring_drain, vq->ring);
    if (atomic_add(&vq->vdev->draining, 1) == 0) {
        quiesce(vq->vdev, how);
    }
}

void virtqueue_wait(VirtQueue *vq)
{
    bql_sem_wait(&vq->ring->drained);
}

bool virtqueue_is_drained(VirtQueue *vq)
{
    int posts = 0;

    sem_getvalue(&vq->ring->drained, &posts);
    return posts > 0;
}

static void ring_stop(void *opaque)
{
    VirtQueueRing *ring = opaque;
    VirtQueue *vq = ring->vq;

    assert(ring->state == RING_DRAINED);
    ring_publish(ring);
    if (vq->vdev->transport->remote_guest && (ring->num_held || ring->replays)) {
        ring->layout->give_back(ring);
    }
    ring->layout->set_kicks(ring, true); /* for whoever serves it next */
    vq->base = ring->layout->base(ring);
    if (vq->kick_fd >= 0) {
        iothread_unwatch(vq->thread, vq->kick_fd);
    }
    TRACE(queue_stop, ring->name, vq->index);
    ring->state = RING_STOPPED;
    ring->lane->rings--;
    ring_release(ring);
}

void virtqueue_stop(VirtQueue *vq)
{
    VirtIODevice *vdev = vq->vdev;

    iothread_call(vq->thread, ring_stop, vq->ring);
    vq->running = vq->draining = false;
    if (vdev->draining == 1) {
        quiesce(vdev, VIRTIO_QUIESCE_WAIT);
    }
    if (atomic_add(&vdev->draining, -1) == 1 && atomic_swap(&vdev->has_put_off, false)) {
        virtio_retry_held(vdev);
    }
}

static void ring_fail_held(void *opaque)
{
    VirtQueueRing *ring = opaque;
    VirtQueueElement *elem;

    while ((elem = ring_unhold(ring)) || (ring->replays && (elem = ring_pop(ring)))) {
        ring->vq->vdev->ops->fail(elem);
    }
}

void virtqueue_fail_held(VirtQueue *vq)
{
    iothread_call(vq->thread, ring_fail_held, vq->ring);
}

void virtqueue_forget_held(VirtQueue *vq)
{
    assert(!vq->running);
    if (vq->ring && vq->ring->num_held) {
        iothread_call(vq->thread, ring_forget_held, vq->ring);
    }
}

void virtio_retry_held(VirtIODevice *vdev)
{
    for (unsigned i = 0; i < vdev->num_queues; i++) {
        if (vdev->vqs[i].running) {
            iothread_call(vdev->vqs[i].thread, ring_retry_held, vdev->vqs[i].ring);
        }
    }
}

typedef struct KickSwap {
    VirtQueue *vq;
    int fd;
    int ret;
} KickSwap;

static void ring_swap_kick(void *opaque)
{
    KickSwap *swap = opaque;
    VirtQueue *vq = swap->vq;

    swap->ret = swap->fd < 0 ? 0 : iothread_watch(vq->thread, &vq->ring->kick_watch, swap->fd);
    if (!swap->ret && vq->kick_fd >= 0) {
        iothread_unwatch(vq->thread, vq->kick_fd);
    }
    ring_wake(vq->ring);
}

int virtqueue_set_kick_fd(VirtQueue *vq, int fd)
{
    KickSwap swap = { vq, fd };

    if (vq->running) {
        iothread_call(vq->thread, ring_swap_kick, &swap);
    }
    if (swap.ret) {
        close(fd);
        return swap.ret;
    }
    close_fd(&vq->kick_fd);
    vq->kick_fd = fd;
    return 0;
}

int virtqueue_kick_fd(VirtQueue *vq)
{
    if (vq->kick_fd < 0) {
        int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        int ret = fd < 0 ? -errno : virtqueue_set_kick_fd(vq, fd);

        if (ret) {
            return ret;
        }
    }
    return vq->kick_fd;
}
