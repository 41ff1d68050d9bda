/*
 * What every vhost frontend does: features, ring addresses and notifiers.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/vhost.h"

#include "hw/virtio/ring.h"
#include "util/peer-event.h"

#include <sys/eventfd.h>

/*
 * These need nothing of the backend. Addresses are not translated, so ACCESS_PLATFORM changes
 * nothing for it, and would make it wait for IOTLB messages.
 */
#define LOCAL_FEATURES (BIT(VIRTIO_F_ANY_LAYOUT) | BIT(VIRTIO_F_ACCESS_PLATFORM))
/* Besides those of the queues: connections, the error notifier, the inflight region, the log. */
#define DEVICE_FDS 6

bool vhost_set_limits(VhostDev *vhost, uint64_t features, uint32_t queues, Error **errp)
{
    if (!(features & BIT(VIRTIO_F_VERSION_1))) {
        return error_setg(errp, "the backend does not offer VIRTIO_F_VERSION_1");
    }
    vhost->probed = true;
    vhost->backend_features = features;
    vhost->vdev.plan.backend_limit = queues;
    return true;
}

static void note_limits(const VhostDev *vhost)
{
    const VirtIODevice *vdev = &vhost->vdev;

    if (vdev->plan.origin == QUEUE_ORIGIN_BACKEND) {
        note_report("%s: %s is %u, all that the backend offers; give it more queues to get one for "
                    "each vCPU",
                    vdev->dev->label, vdev->plan.property, vdev->plan.count);
    }
    if (vdev->conf.packed && !(vhost->backend_features & BIT(VIRTIO_F_RING_PACKED))) {
        warn_report("%s: packed=on, but the backend has only split rings", vdev->dev->label);
    }
}

bool vhost_init(VhostDev *vhost, const VirtIODeviceOps *ops, uint64_t features,
                unsigned config_size, unsigned queue_size, unsigned max_rings, Error **errp)
{
    VirtIODevice *vdev = &vhost->vdev;

    /* No vhost message clears one ring's part of the backend's state. */
    vdev->conf.queue_reset = false;
    vdev->plan.upper_bound = vdev->plan.automatic && !vhost->probed;
    if (!queue_plan_validate(&vdev->plan, vdev->dev, max_rings, errp)) {
        return false;
    }
    for (unsigned i = 0; i < vdev->plan.fixed; i++) {
        virtio_add_queues(vdev, 1, (VirtQueueSpec){ VIRTQUEUE_CONTROL, queue_size });
    }
    virtio_add_queues(vdev, vdev->plan.count, (VirtQueueSpec){ VIRTQUEUE_REQUEST, queue_size });
    if (!virtio_init(vdev, ops, features, config_size, errp)) {
        return false;
    }
    vdev->plan.fds += vdev->num_queues + DEVICE_FDS;
    if (vhost->probed) {
        vdev->host_features &= vhost->backend_features | LOCAL_FEATURES;
        note_limits(vhost);
    }
    return true;
}

void vhost_start(VhostDev *vhost)
{
    vhost->rings = g_new0(VhostRing, vhost->vdev.num_queues);
    for (unsigned i = 0; i < vhost->vdev.num_queues; i++) {
        vhost->rings[i].call_fd = -1;
    }
}

static void forget_ring(VhostDev *vhost, unsigned index)
{
    VhostRing *ring = &vhost->rings[index];

    if (ring->call_fd >= 0) {
        virtio_set_call_fd(&vhost->vdev.vqs[index], -1);
        close_fd(&ring->call_fd);
    }
    ring->size = 0;
}

void vhost_reset(VhostDev *vhost)
{
    for (unsigned i = 0; vhost->rings && i < vhost->vdev.num_queues; i++) {
        forget_ring(vhost, i);
    }
    vhost->resumed = false;
}

void vhost_stop(VhostDev *vhost)
{
    vhost_reset(vhost);
    g_clear_pointer(&vhost->rings, g_free);
}

uint64_t vhost_shown_features(const VhostDev *vhost)
{
    return vhost->vdev.host_features & vhost->backend_features & ~LOCAL_FEATURES;
}

void vhost_describe(const VhostDev *vhost, json_t *abi)
{
    if (vhost->probed) {
        json_object_set_new(abi, "backend-features",
                            json_sprintf("%#" PRIx64, vhost_shown_features(vhost)));
    }
}

uint64_t vhost_acked_features(const VhostDev *vhost)
{
    /* Some backends refuse a legacy driver, whose rings are the same on a little-endian machine. */
    return (vhost->vdev.guest_features & vhost_shown_features(vhost)) | BIT(VIRTIO_F_VERSION_1);
}

static const RingLayout *layout_of(const VhostDev *vhost)
{
    return vhost->packed ? &ring_packed : &ring_split;
}

static void *map_area(const VhostDev *vhost, RingArea area, uint64_t addr, unsigned size)
{
    const GuestMemory *memory = vhost->vdev.dev->machine->memory;
    const RingLayout *layout = layout_of(vhost);

    if (addr % layout->area_align[area]) {
        return NULL;
    }
    return guest_memory_map(memory, addr, layout->area_size(area, size));
}

static bool prepare_ring(VhostDev *vhost, VirtQueue *vq, Error **errp)
{
    VhostRing *ring = &vhost->rings[vq->index];
    int kick_fd = virtqueue_kick_fd(vq);

    ring->size = 0;
    if (!vq->size || vq->size > vq->max_size || (!vhost->packed && !is_power_of_2(vq->size))) {
        return error_setg(errp, "queue %u has the invalid size %u", vq->index, vq->size);
    }
    ring->desc = map_area(vhost, RING_DESC, vq->desc_addr, vq->size);
    ring->driver = map_area(vhost, RING_DRIVER, vq->driver_addr, vq->size);
    ring->device = map_area(vhost, RING_DEVICE, vq->device_addr, vq->size);
    if (!ring->desc || !ring->driver || !ring->device) {
        return error_setg(errp, "queue %u is misaligned, or lies outside RAM", vq->index);
    }
    if (ring->call_fd < 0) {
        ring->call_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    }
    if (kick_fd < 0 || ring->call_fd < 0) {
        return error_setg_errno(errp, kick_fd < 0 ? -kick_fd : errno, "cannot make an eventfd");
    }
    if (vq->call_fd != ring->call_fd) {
        virtio_set_call_fd(vq, ring->call_fd);
    }
    ring->size = vq->size;
    return true;
}

bool vhost_prepare_rings(VhostDev *vhost, Error **errp)
{
    VirtIODevice *vdev = &vhost->vdev;

    vhost->packed = virtio_has_feature(vdev, VIRTIO_F_RING_PACKED);
    for (unsigned i = 0; i < vdev->num_queues; i++) {
        if (!vdev->vqs[i].enabled || !virtqueue_is_vhost(&vdev->vqs[i])) {
            forget_ring(vhost, i);
        } else if (!prepare_ring(vhost, &vdev->vqs[i], errp)) {
            vhost_reset(vhost);
            return false;
        }
    }
    return true;
}

void vhost_wake_rings(VhostDev *vhost)
{
    for (unsigned i = 0; i < vhost->vdev.num_queues; i++) {
        if (!vhost->rings[i].size) {
            continue;
        }
        peer_event_signal(vhost->vdev.vqs[i].kick_fd);
        /* The last backend may have completed a request, and stopped before it could signal. */
        if (vhost->resumed) {
            peer_event_signal(vhost->rings[i].call_fd);
        }
    }
    vhost->resumed = true;
}

uint16_t vhost_ring_used_idx(const VhostRing *ring)
{
    const struct vring_used *used = ring->device;

    return load_acquire(&used->idx);
}

static void mark_dirty(const VhostDev *vhost, const void *host, uint64_t size)
{
    const Machine *machine = vhost->vdev.dev->machine;

    dirty_log_mark(machine->dirty_log, guest_memory_addr(machine->memory, host), size);
}

void vhost_retract_rings(VhostDev *vhost)
{
    for (unsigned i = 0; i < vhost->vdev.num_queues; i++) {
        const VhostRing *ring = &vhost->rings[i];
        struct vring_avail *avail = ring->driver;

        if (ring->size && vhost->packed) {
            memset(ring->desc, 0, ring_packed.area_size(RING_DESC, ring->size));
        } else if (ring->size) {
            store_release(&avail->idx, vhost_ring_used_idx(ring));
            mark_dirty(vhost, avail, sizeof(*avail));
        }
    }
    vhost_mark_rings_dirty(vhost);
}

void vhost_mark_rings_dirty(const VhostDev *vhost)
{
    for (unsigned i = 0; i < vhost->vdev.num_queues; i++) {
        const VhostRing *ring = &vhost->rings[i];

        if (!ring->size) {
            continue;
        }
        mark_dirty(vhost, ring->device, layout_of(vhost)->area_size(RING_DEVICE, ring->size));
        if (vhost->packed) {
            mark_dirty(vhost, ring->desc, ring_packed.area_size(RING_DESC, ring->size));
        }
    }
}
