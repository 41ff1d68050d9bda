/*
 * The status machine: what a driver does to a device, and which rings run as a result.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/ring.h"
#include "util/peer-event.h"

/* Both wrap counters start at 1. */
#define PACKED_FIRST_BASE (RING_PACKED_WRAP | RING_PACKED_WRAP << 16)

bool virtio_driver_is_ready(const VirtIODevice *vdev)
{
    return !vdev->dma_off && (vdev->status & VIRTIO_CONFIG_S_DRIVER_OK || vdev->early_kick);
}

static bool device_may_run(const VirtIODevice *vdev)
{
    return !vdev->paused && !vdev->resetting && virtio_driver_is_ready(vdev);
}

/* Task management looks into the other queues. */
static const VirtQueueRole stop_order[] = { VIRTQUEUE_CONTROL, VIRTQUEUE_RECEIVE,
                                            VIRTQUEUE_REQUEST };

static bool queue_must_stop(const VirtQueue *vq, VirtQueueRole role)
{
    return vq->spec.role == role && vq->running &&
           (!vq->enabled || !device_may_run(vq->vdev) || virtqueue_is_vhost(vq));
}

/* A guest can stop its queues at will, so that must get no request past a limit. */
static void drain(VirtQueue *vq)
{
    virtqueue_drain(vq, VIRTIO_QUIESCE_RECALL);
}

/* In phases, so that the queues finish their requests side by side. */
static void stop_queues(VirtIODevice *vdev, VirtQueueRole role)
{
    void (*const phases[])(VirtQueue *) = { drain, virtqueue_wait, virtqueue_stop };

    for (size_t phase = 0; phase < G_N_ELEMENTS(phases); phase++) {
        for (unsigned i = 0; i < vdev->num_queues; i++) {
            if (queue_must_stop(&vdev->vqs[i], role)) {
                phases[phase](&vdev->vqs[i]);
            }
        }
    }
}

/* The same, if there is nothing to wait for. Otherwise they go on draining. */
static bool try_stop_queues(VirtIODevice *vdev, VirtQueueRole role)
{
    bool drained = true;

    for (unsigned i = 0; i < vdev->num_queues; i++) {
        if (queue_must_stop(&vdev->vqs[i], role)) {
            drain(&vdev->vqs[i]);
            drained &= virtqueue_is_drained(&vdev->vqs[i]);
        }
    }
    if (drained) {
        stop_queues(vdev, role);
    }
    return drained;
}

static void stop_vhost(VirtIODevice *vdev)
{
    if (vdev->vhost_started) {
        vdev->vhost_started = false;
        vdev->ops->stop_rings(vdev);
    }
}

static void start_vhost(VirtIODevice *vdev)
{
    Error *err = NULL;

    if (vdev->vhost_started || load_relaxed(&vdev->broken)) {
        return;
    }
    vdev->vhost_started = true;
    if (!vdev->ops->start_rings(vdev, &err)) {
        vdev->vhost_started = false;
        if (rate_limit_allow(&vdev->log_limit)) {
            error_prepend(&err, "%s: ", vdev->name);
            error_report_err(g_steal_pointer(&err));
        }
        error_free(err);
        virtio_error(vdev, "the backend did not take the rings");
    }
}

static void update_rings(VirtIODevice *vdev)
{
    bool run = device_may_run(vdev);

    for (size_t i = 0; i < G_N_ELEMENTS(stop_order); i++) {
        stop_queues(vdev, stop_order[i]);
    }
    if (vdev->ops->start_rings) {
        (run ? start_vhost : stop_vhost)(vdev);
    }
    for (size_t i = G_N_ELEMENTS(stop_order); run && i-- > 0;) {
        virtqueue_start_all(vdev, stop_order[i]);
    }
}

void virtio_restart_vhost(VirtIODevice *vdev)
{
    if (vdev->vhost_started) {
        stop_vhost(vdev);
        update_rings(vdev);
    }
}

void virtio_set_running(VirtIODevice *vdev, bool running)
{
    if (running) {
        main_loop_cancel(&vdev->held_work); /* about requests that are retried now */
        if (vdev->ops->resume) {
            vdev->ops->resume(vdev);
        }
    }
    vdev->paused = !running;
    update_rings(vdev);
}

void virtio_set_dma(VirtIODevice *vdev, bool allowed)
{
    if (vdev->dma_off == allowed) {
        vdev->dma_off = !allowed;
        update_rings(vdev);
    }
}

static void clear_queue(VirtQueue *vq)
{
    virtqueue_forget_held(vq);
    vq->enabled = false;
    vq->size = vq->max_size;
    vq->desc_addr = vq->driver_addr = vq->device_addr = 0;
    vq->base = 0;
    store_relaxed(&vq->vector, VIRTIO_NO_VECTOR);
}

static void store_features(VirtIODevice *vdev, uint64_t features)
{
    vdev->guest_features = features;
    if (vdev->ops->set_features) {
        vdev->ops->set_features(vdev);
    }
}

bool virtio_prepare_reset(VirtIODevice *vdev)
{
    vdev->resetting = true;
    for (size_t i = 0; i < G_N_ELEMENTS(stop_order); i++) {
        if (!try_stop_queues(vdev, stop_order[i])) {
            return false;
        }
    }
    return true;
}

void virtio_reset(VirtIODevice *vdev)
{
    TRACE(virtio_status, vdev->name, 0, vdev->guest_features);
    vdev->status = 0;
    vdev->early_kick = vdev->resetting = false;
    update_rings(vdev);
    for (unsigned i = 0; i < vdev->num_queues; i++) {
        clear_queue(&vdev->vqs[i]);
    }
    main_loop_cancel(&vdev->held_work);
    virtio_clear_error(vdev);
    if (vdev->ops->reset) {
        vdev->ops->reset(vdev);
    }
    store_features(vdev, 0);
}

static bool features_can_work(const VirtIODevice *vdev)
{
    return !(vdev->host_features & BIT(VIRTIO_F_ACCESS_PLATFORM)) ||
           virtio_has_feature(vdev, VIRTIO_F_ACCESS_PLATFORM);
}

void virtio_set_status(VirtIODevice *vdev, uint8_t status)
{
    if (!features_can_work(vdev)) {
        status &= ~VIRTIO_CONFIG_S_FEATURES_OK;
    }
    TRACE(virtio_status, vdev->name, status, vdev->guest_features);
    /* Only the device sets NEEDS_RESET, and only a reset opens the features again. */
    vdev->status = (status & ~VIRTIO_CONFIG_S_NEEDS_RESET) |
                   (vdev->status & (VIRTIO_CONFIG_S_NEEDS_RESET | VIRTIO_CONFIG_S_FEATURES_OK));
    update_rings(vdev);
}

void virtio_set_features(VirtIODevice *vdev, uint64_t features)
{
    if (!(vdev->status & (VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK)) &&
        !vdev->early_kick) {
        store_features(vdev, features & vdev->host_features);
    }
}

static unsigned config_overlap(const VirtIODevice *vdev, uint64_t offset, unsigned size)
{
    return offset < vdev->config_size ? MIN(size, vdev->config_size - offset) : 0;
}

void virtio_config_read(VirtIODevice *vdev, uint64_t offset, void *buf, unsigned size)
{
    uint8_t config[VIRTIO_CONFIG_MAX] = { 0 };
    unsigned inside = config_overlap(vdev, offset, size);

    memset(buf, UINT8_MAX, size);
    if (inside) {
        vdev->ops->read_config(vdev, config);
        memcpy(buf, config + offset, inside);
    }
}

void virtio_config_write(VirtIODevice *vdev, uint64_t offset, const void *buf, unsigned size)
{
    uint8_t config[VIRTIO_CONFIG_MAX] = { 0 };
    unsigned inside = config_overlap(vdev, offset, size);

    if (inside && vdev->ops->write_config) {
        vdev->ops->read_config(vdev, config);
        memcpy(config + offset, buf, inside);
        vdev->ops->write_config(vdev, config, offset, inside);
    }
}

bool virtqueue_is_at_start(const VirtQueue *vq)
{
    return vq->base == 0 || vq->base == PACKED_FIRST_BASE;
}

void virtio_queue_enable(VirtQueue *vq)
{
    VirtIODevice *vdev = vq->vdev;

    if (vq->enabled) {
        return;
    }
    stop_vhost(vdev);
    vq->enabled = true;
    vq->base = virtio_has_feature(vdev, VIRTIO_F_RING_PACKED) ? PACKED_FIRST_BASE : 0;
    if (device_may_run(vdev)) {
        update_rings(vdev);
    }
}

void virtio_queue_enable_legacy(VirtQueue *vq, uint64_t addr, unsigned align)
{
    if (vq->enabled) {
        return;
    }
    vq->desc_addr = addr;
    vq->driver_addr = addr + ring_split.area_size(RING_DESC, vq->size);
    vq->device_addr =
        ALIGN_UP(vq->driver_addr + ring_split.area_size(RING_DRIVER, vq->size), align);
    virtio_queue_enable(vq);
}

void virtio_queue_reset(VirtQueue *vq)
{
    stop_vhost(vq->vdev);
    vq->enabled = false;
    update_rings(vq->vdev);
    clear_queue(vq);
}

void virtqueue_kick(VirtQueue *vq)
{
    VirtIODevice *vdev = vq->vdev;

    /* Old firmware and Linux use a legacy device before they set DRIVER_OK. */
    if (vq->enabled && !(vdev->status & VIRTIO_CONFIG_S_DRIVER_OK) && !vdev->early_kick &&
        !virtio_has_feature(vdev, VIRTIO_F_VERSION_1)) {
        vdev->early_kick = true;
        update_rings(vdev);
    }
    if (vq->running) {
        iothread_post(vq->thread, &vq->ring->kick_work);
    } else if (vdev->vhost_started && vq->kick_fd >= 0) {
        peer_event_signal(vq->kick_fd);
    }
}
