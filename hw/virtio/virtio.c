/*
 * The life of a virtio device: realize, start, stop, and what goes wrong in between.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/ring.h"
#include "util/fd-limit.h"
#include "util/peer-event.h"

#include <glib-unix.h>

#define RETRY_HELD_MS 200

const Prop virtio_props[] = {
    PROP(BOOL, "indirect_desc", VirtIOConf, indirect_desc, "on", "offer indirect descriptors"),
    PROP(BOOL, "event_idx", VirtIOConf, event_idx, "on",
         "offer event indices, which save kicks and interrupts"),
    PROP(BOOL, "notify_on_empty", VirtIOConf, notify_on_empty, "on",
         "offer a legacy driver an interrupt whenever a ring runs empty"),
    PROP(BOOL, "any_layout", VirtIOConf, any_layout, "on",
         "tell a legacy driver that it may cut requests anywhere"),
    PROP(BOOL, "iommu_platform", VirtIOConf, iommu_platform, "off",
         "make the driver use its DMA API; addresses are not translated"),
    PROP(BOOL, "packed", VirtIOConf, packed, "off", "offer packed rings"),
    PROP(BOOL, "queue_reset", VirtIOConf, queue_reset, "on", "offer the reset of single queues"),
    PROP_FIXED("in_order", "off", "requests complete in the order that storage finishes them"),
    { 0 },
};

/* The names under which "describe" shows feature bits. */
static const struct {
    const char *property;
    size_t offset;
    unsigned bit;
} ring_features[] = {
    { "indirect_desc", offsetof(VirtIOConf, indirect_desc), VIRTIO_RING_F_INDIRECT_DESC },
    { "event_idx", offsetof(VirtIOConf, event_idx), VIRTIO_RING_F_EVENT_IDX },
    { "notify_on_empty", offsetof(VirtIOConf, notify_on_empty), VIRTIO_F_NOTIFY_ON_EMPTY },
    { "any_layout", offsetof(VirtIOConf, any_layout), VIRTIO_F_ANY_LAYOUT },
    { "iommu_platform", offsetof(VirtIOConf, iommu_platform), VIRTIO_F_ACCESS_PLATFORM },
    { "packed", offsetof(VirtIOConf, packed), VIRTIO_F_RING_PACKED },
    { "queue_reset", offsetof(VirtIOConf, queue_reset), VIRTIO_F_RING_RESET },
};

static bool ring_feature_on(const VirtIODevice *vdev, size_t i)
{
    return *(const bool *)((const char *)&vdev->conf + ring_features[i].offset);
}

void virtio_error(VirtIODevice *vdev, const char *why)
{
    const char *none = NULL;

    if (__atomic_compare_exchange_n(&vdev->broken_why, &none, why, false, __ATOMIC_SEQ_CST,
                                    __ATOMIC_SEQ_CST)) {
        store_relaxed(&vdev->broken, true);
        main_loop_post(&vdev->broken_work);
    }
}

void virtio_abandon(VirtIODevice *vdev, const char *why)
{
    store_relaxed(&vdev->broken_why, why);
    store_relaxed(&vdev->broken, true);
}

void virtio_clear_error(VirtIODevice *vdev)
{
    main_loop_cancel(&vdev->broken_work);
    store_relaxed(&vdev->broken, false);
    store_relaxed(&vdev->broken_why, NULL);
}

static void report_broken(Work *work)
{
    VirtIODevice *vdev = container_of(work, VirtIODevice, broken_work);
    const char *why = load_acquire(&vdev->broken_why);

    if (rate_limit_allow(&vdev->log_limit)) {
        error_report("%s: %s; the device stops until the guest resets it", vdev->name, why);
    }
    if (vdev->transport->broken) {
        vdev->transport->broken(vdev);
        return;
    }
    vdev->status |= VIRTIO_CONFIG_S_NEEDS_RESET;
    virtio_notify_config(vdev);
}

static gboolean retry_held(void *opaque)
{
    VirtIODevice *vdev = opaque;

    vdev->retry_timer = 0;
    if (vdev->ops->resume) {
        vdev->ops->resume(vdev);
    }
    virtio_retry_held(vdev);
    return G_SOURCE_REMOVE;
}

void virtio_retry_later(VirtIODevice *vdev)
{
    if (!vdev->retry_timer) {
        vdev->retry_timer = g_timeout_add(RETRY_HELD_MS, retry_held, vdev);
    }
}

static void report_held(Work *work)
{
    VirtIODevice *vdev = container_of(work, VirtIODevice, held_work);

    vdev->ops->held(vdev);
}

static void report_missed(Work *work)
{
    VirtIODevice *vdev = container_of(work, VirtIODevice, missed_work);

    vdev->transport->memory_missed(vdev);
}

void virtio_notify_config(VirtIODevice *vdev)
{
    vdev->config_generation++;
    if (vdev->transport->no_status || vdev->status & VIRTIO_CONFIG_S_DRIVER_OK) {
        vdev->transport->notify_config(vdev);
    }
}

void virtio_add_queues(VirtIODevice *vdev, unsigned count, VirtQueueSpec spec)
{
    assert(count <= VIRTIO_QUEUE_MAX - vdev->num_queues);
    vdev->vqs = g_renew(VirtQueue, vdev->vqs, vdev->num_queues + count);
    for (; count; count--, spec.group++, vdev->num_queues++) {
        vdev->vqs[vdev->num_queues] = (VirtQueue){
            .vdev = vdev,
            .index = vdev->num_queues,
            .spec = spec,
            .max_size = spec.size,
            .size = spec.size,
            .vector = VIRTIO_NO_VECTOR,
            .kick_fd = -1,
            .call_fd = -1,
        };
        vdev->num_groups = MAX(vdev->num_groups, spec.group + 1U);
    }
    vdev->plan.queue_size = MAX(vdev->plan.queue_size, spec.size);
}

bool virtio_init(VirtIODevice *vdev, const VirtIODeviceOps *ops, uint64_t features,
                 unsigned config_size, Error **errp)
{
    vdev->ops = ops;
    if (virtio_uses_iothreads(vdev) && !virtio_threads_validate(vdev, errp)) {
        return false;
    }
    vdev->host_features = features | BIT(VIRTIO_F_VERSION_1);
    for (size_t i = 0; i < G_N_ELEMENTS(ring_features); i++) {
        vdev->host_features |= ring_feature_on(vdev, i) ? BIT(ring_features[i].bit) : 0;
    }
    vdev->config_size = config_size;
    vdev->paused = true;
    vdev->broken_work.fn = report_broken;
    vdev->held_work.fn = report_held;
    vdev->missed_work.fn = report_missed;
    return true;
}

static void release(VirtIODevice *vdev)
{
    virtio_stats_remove(vdev);
    for (unsigned i = 0; i < vdev->num_lanes; i++) {
        lane_free(vdev->lanes[i]);
    }
    g_clear_pointer(&vdev->lanes, g_free);
    vdev->num_lanes = 0;
    for (unsigned i = 0; i < vdev->num_queues; i++) {
        VirtQueue *vq = &vdev->vqs[i];

        virtio_relay_calls(vq, false);
        close_fd(&vq->kick_fd);
        g_clear_pointer(&vq->ring, ring_free);
    }
    main_loop_cancel(&vdev->broken_work);
    main_loop_cancel(&vdev->held_work);
    main_loop_cancel(&vdev->missed_work);
    g_clear_handle_id(&vdev->retry_timer, g_source_remove);
    fd_limit_release(vdev->fds_reserved);
    vdev->fds_reserved = 0;
}

bool virtio_start(VirtIODevice *vdev, Error **errp)
{
    if (!fd_limit_reserve(vdev->plan.fds, errp)) {
        return false;
    }
    vdev->fds_reserved = vdev->plan.fds;
    if ((virtio_uses_iothreads(vdev) && !virtio_threads_assign(vdev, errp)) ||
        (vdev->ops->start && !vdev->ops->start(vdev, errp))) {
        release(vdev);
        return false;
    }
    if (vdev->ops->has_statistics) {
        virtio_stats_add(vdev);
    }
    return true;
}

void virtio_stop(VirtIODevice *vdev)
{
    virtio_set_running(vdev, false);
    for (unsigned i = 0; i < vdev->num_queues; i++) {
        virtqueue_forget_held(&vdev->vqs[i]);
    }
    if (vdev->ops->stop) {
        vdev->ops->stop(vdev);
    }
    release(vdev);
}

void virtio_finalize(VirtIODevice *vdev)
{
    if (vdev->ops && vdev->ops->finalize) {
        vdev->ops->finalize(vdev);
    }
    g_clear_pointer(&vdev->vqs, g_free);
}

void virtio_describe(VirtIODevice *vdev, json_t *abi)
{
    if (vdev->plan.property) {
        json_object_set_new(abi, vdev->plan.property, json_integer(vdev->plan.count));
    }
    for (size_t i = 0; i < G_N_ELEMENTS(ring_features); i++) {
        json_object_set_new(abi, ring_features[i].property, json_boolean(ring_feature_on(vdev, i)));
    }
    if (vdev->ops->describe) {
        vdev->ops->describe(vdev, abi);
    }
}

static gboolean relay_call(int fd, GIOCondition condition, void *opaque)
{
    VirtQueue *vq = opaque;

    if (peer_event_take(fd)) {
        vq->vdev->transport->notify(vq);
    }
    return G_SOURCE_CONTINUE;
}

void virtio_relay_calls(VirtQueue *vq, bool relay)
{
    if (!relay) {
        g_clear_handle_id(&vq->call_relay, g_source_remove);
    } else if (!vq->call_relay && vq->call_fd >= 0) {
        vq->call_relay = g_unix_fd_add(vq->call_fd, G_IO_IN, relay_call, vq);
    }
}

void virtio_set_call_fd(VirtQueue *vq, int fd)
{
    const VirtIOTransportOps *transport = vq->vdev->transport;
    int old = vq->call_fd;

    virtio_relay_calls(vq, false);
    vq->call_fd = fd;
    if (transport->call_fd_changed) {
        transport->call_fd_changed(vq);
    } else {
        virtio_relay_calls(vq, true);
    }
    if (old >= 0 && old != fd) {
        relay_call(old, G_IO_IN, vq); /* a signal that nobody had taken yet */
    }
}
