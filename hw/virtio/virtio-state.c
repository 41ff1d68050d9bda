/*
 * The saved state of a virtio device, with the requests that wait for a retry.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/ring.h"

#define HELD_MAX_SEGS (VIRTQUEUE_MAX_SEGS + ELEMENT_CUTS)

typedef struct HeldState {
    VirtQueueRing *ring;
    StateIO *s;
} HeldState;

/* When loading, @elem is fresh. */
static void element_state(VirtQueueRing *ring, VirtQueueElement *elem, StateIO *s)
{
    const GuestMemory *map = elem->memory->map;
    uint32_t out_num = elem->out_num, in_num = elem->in_num;

    STATE_FIELD(s, elem->id);
    STATE_FIELD(s, elem->ndescs);
    STATE_FIELD(s, out_num);
    STATE_FIELD(s, in_num);
    if ((uint64_t)out_num + in_num > HELD_MAX_SEGS || !elem->ndescs) {
        state_fail(s, "a held request has an impossible number of buffers");
    }
    for (uint32_t i = 0; state_ok(s) && i < out_num + in_num; i++) {
        const struct iovec *seg = &ELEMENT_SEGS(elem)[i];
        uint64_t addr = s->loading ? 0 : guest_memory_addr(map, seg->iov_base);
        uint32_t len = s->loading ? 0 : seg->iov_len;

        STATE_FIELD(s, addr);
        STATE_FIELD(s, len);
        if (s->loading && state_ok(s) &&
            (!guest_memory_map(map, addr, len) ||
             !element_add(ring, elem, addr, len, i >= out_num))) {
            state_fail(s, "a held request has a buffer outside RAM");
        }
    }
}

/* Context: the queue's iothread, which owns the elements. */
static void held_state(void *opaque)
{
    VirtQueueRing *ring = ((HeldState *)opaque)->ring;
    StateIO *s = ((HeldState *)opaque)->s;
    uint32_t count = ring->num_held;

    STATE_FIELD(s, count);
    if (count > ring->vq->size) {
        state_fail(s, "queue %u cannot hold %" PRIu32 " requests", ring->vq->index, count);
    }
    for (uint32_t i = 0; state_ok(s) && i < count; i++) {
        VirtQueueElement *elem = s->loading ? element_new(ring) : ring_unhold(ring);

        ring_hold(ring, elem);
        element_state(ring, elem, s);
    }
}

static void queue_state(VirtQueue *vq, StateIO *s)
{
    bool has_held = vq->ring && vq->ring->num_held;

    STATE_FIELD(s, vq->size);
    STATE_FIELD(s, vq->desc_addr);
    STATE_FIELD(s, vq->driver_addr);
    STATE_FIELD(s, vq->device_addr);
    STATE_FIELD(s, vq->vector);
    STATE_FIELD(s, vq->base);
    state_bool(s, &vq->enabled);
    state_bool(s, &has_held);
    if (has_held && (!vq->thread || !vq->enabled)) {
        state_fail(s, "queue %u holds requests, but is not served here", vq->index);
    }
    if (has_held && vq->spec.ordered) {
        state_fail(s, "queue %u cannot hold requests", vq->index);
    }
    if (has_held && state_ok(s)) {
        iothread_call(vq->thread, held_state, &(HeldState){ virtqueue_ring(vq), s });
    }
}

/*
 * A guest can corrupt a position, by changing the layout under a stopped ring. But if the ring had
 * then been started, it would have broken the device. A vhost backend judges its own positions.
 */
static void check_position(VirtQueue *vq, StateIO *s)
{
    const char *problem;

    if (!vq->enabled || !vq->size || !vq->thread || !virtio_driver_is_ready(vq->vdev)) {
        return;
    }
    virtqueue_ring(vq);
    problem = ring_layout_of(vq->vdev)->check_position(vq);
    if (problem) {
        state_fail(s, "queue %u: %s", vq->index, problem);
    }
}

void virtio_state(VirtIODevice *vdev, StateIO *s)
{
    uint32_t num_queues = vdev->num_queues;
    bool broken = vdev->broken;

    assert(vdev->paused);
    if (s->loading) {
        virtio_reset(vdev);
    }
    STATE_FIELD(s, num_queues);
    STATE_FIELD(s, vdev->status);
    STATE_FIELD(s, vdev->guest_features);
    STATE_FIELD(s, vdev->config_generation);
    state_bool(s, &vdev->dma_off);
    state_bool(s, &vdev->early_kick);
    state_bool(s, &broken);
    if (num_queues != vdev->num_queues) {
        state_fail(s, "it has %" PRIu32 " queues, but the device has %u", num_queues,
                   vdev->num_queues);
    }
    if (vdev->guest_features & ~vdev->host_features) {
        state_fail(s, "the guest uses the features %#" PRIx64 ", which the device does not offer",
                   vdev->guest_features & ~vdev->host_features);
    }
    for (unsigned i = 0; state_ok(s) && i < vdev->num_queues; i++) {
        queue_state(&vdev->vqs[i], s);
        if (s->loading && !broken) {
            check_position(&vdev->vqs[i], s);
        }
    }
    if (state_ok(s) && vdev->ops->state) {
        vdev->ops->state(vdev, s);
    }
    if (!s->loading || !state_ok(s)) {
        return;
    }
    if (vdev->ops->set_features) {
        vdev->ops->set_features(vdev);
    }
    if (broken) {
        virtio_error(vdev, "its ring was broken before the migration");
    }
}
