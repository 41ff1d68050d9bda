/*
 * Between the kernel's VDUSE device and the virtio core: status, memory and interrupts.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/vduse/vduse.h"

#include <glib-unix.h>
#include <linux/vduse.h>
#include <sys/ioctl.h>

/* Of the kernel's table. A host driver has one for each ring; a VM has one for each memory slot. */
#define IOTLB_MAX_ENTRIES 8192
#define STATUS_RUNNING                                                                             \
    (VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER | VIRTIO_CONFIG_S_FEATURES_OK |          \
     VIRTIO_CONFIG_S_DRIVER_OK)

static VduseExport *vduse_of(const VirtIODevice *vdev)
{
    return container_of(vdev->transport_state, VduseExport, export);
}

/* ---- Memory ---- */

/* Context: a signal handler. The driver named a page that it never set up. */
static void memory_fault(void *opaque)
{
    store_relaxed(&((VirtIODevice *)opaque)->broken, true);
}

static void region_clear(void *region)
{
    host_mapping_unref(((GuestRegion *)region)->mapping);
}

static bool map_entry(VirtIODevice *vdev, GArray *regions, const struct vduse_iotlb_entry *entry,
                      int fd, Error **errp)
{
    GuestRegion region = { .addr = entry->start, .size = entry->last - entry->start + 1, .fd = -1 };

    if (entry->perm != VDUSE_ACCESS_RW) {
        return true; /* a VM's ROM, which holds neither rings nor buffers */
    }
    region.mapping = host_mapping_from_fd(fd, entry->offset, region.size, true, errp);
    if (!region.mapping) {
        return false;
    }
    region.host = host_mapping_base(region.mapping);
    g_array_append_val(regions, region);
    return host_mapping_guard(region.mapping, memory_fault, vdev, errp);
}

/* Each call gives the first entry that the range touches, so the whole table can be walked. */
static GuestMemory *read_iotlb(VirtIODevice *vdev, Error **errp)
{
    g_autoptr(GArray) regions = g_array_new(false, false, sizeof(GuestRegion));
    struct vduse_iotlb_entry entry = { .last = UINT64_MAX };

    g_array_set_clear_func(regions, region_clear);
    do {
        entry = (struct vduse_iotlb_entry){ .start = entry.last + 1, .last = UINT64_MAX };
        AUTO_CLOSE int fd = ioctl(vduse_of(vdev)->fd, VDUSE_IOTLB_GET_FD, &entry);

        if (fd < 0 && errno == EINVAL) {
            break;
        }
        if (fd < 0 ? !error_setg_errno(errp, errno, "cannot read the kernel's address table")
                   : !map_entry(vdev, regions, &entry, fd, errp)) {
            return NULL;
        }
    } while (entry.last != UINT64_MAX && regions->len < IOTLB_MAX_ENTRIES);
    return guest_memory_new((GuestRegion *)regions->data, regions->len, errp);
}

static bool load_memory(VirtIODevice *vdev, Error **errp)
{
    GuestMemory *memory = read_iotlb(vdev, errp);

    virtio_set_memory(vdev, memory);
    guest_memory_unref(memory);
    return memory;
}

static void report(VirtIODevice *vdev, Error *err)
{
    if (rate_limit_allow(&vdev->log_limit)) {
        error_report("%s: %s", vdev->name, err->message);
    }
    error_free(err);
}

/* ---- The transport's hooks ---- */

static void notify(VirtQueue *vq)
{
    uint32_t index = vq->index;

    ioctl(vduse_of(vq->vdev)->fd, VDUSE_VQ_INJECT_IRQ, &index);
}

static void notify_config(VirtIODevice *vdev)
{
    g_autofree struct vduse_config_data *data = g_malloc0(sizeof(*data) + vdev->config_size);

    data->length = vdev->config_size;
    virtio_config_read(vdev, 0, data->buffer, data->length);
    ioctl(vduse_of(vdev)->fd, VDUSE_DEV_SET_CONFIG, data);
    ioctl(vduse_of(vdev)->fd, VDUSE_DEV_INJECT_CONFIG_IRQ); /* refused while there is no driver */
}

/* The kernel announces no entry that it adds for a driver of its own. */
static void memory_missed(VirtIODevice *vdev)
{
    Error *err = NULL;

    if (!load_memory(vdev, &err)) {
        report(vdev, err);
        virtio_error(vdev, "its memory cannot be mapped");
    }
}

static void active_changed(VirtIODevice *vdev, bool active)
{
    TAKE_TURN(&vduse_of(vdev)->turn);

    vduse_of(vdev)->active = active;
    if (vduse_of(vdev)->watch) { /* else the export is stopping them */
        virtio_set_running(vdev, active);
    }
}

const VirtIOTransportOps vduse_transport = {
    .remote_guest = true,
    .no_status = true,
    .notify = notify,
    .notify_config = notify_config,
    .memory_missed = memory_missed,
    .active_changed = active_changed,
};

/* ---- The kernel's messages ---- */

static bool load_queue(VduseExport *vduse, VirtQueue *vq, Error **errp)
{
    struct vduse_vq_info info = { .index = vq->index };

    if (ioctl(vduse->fd, VDUSE_VQ_GET_INFO, &info)) {
        return error_setg_errno(errp, errno, "cannot read the state of queue %u", vq->index);
    }
    if (!info.ready) {
        return true;
    }
    struct vduse_vq_eventfd kick = { vq->index, virtqueue_kick_fd(vq) };

    if (kick.fd < 0 || ioctl(vduse->fd, VDUSE_VQ_SETUP_KICKFD, &kick)) {
        return error_setg_errno(errp, kick.fd < 0 ? -kick.fd : errno,
                                "cannot get the kicks of queue %u", vq->index);
    }
    vq->size = MIN(info.num, UINT16_MAX);
    vq->desc_addr = info.desc_addr;
    vq->driver_addr = info.driver_addr;
    vq->device_addr = info.device_addr;
    virtio_queue_enable(vq);
    vq->base = info.split.avail_index;
    return true;
}

static bool start_driver(VduseExport *vduse, Error **errp)
{
    VirtIODevice *vdev = vduse->vdev;
    uint64_t features;

    if (ioctl(vduse->fd, VDUSE_DEV_GET_FEATURES, &features)) {
        return error_setg_errno(errp, errno, "cannot read the driver's features");
    }
    if (features & ~vdev->host_features) {
        return error_setg(
            errp, "the driver uses the features %#" PRIx64 ", which these options do not offer",
            features & ~vdev->host_features);
    }
    virtio_set_features(vdev, features);
    for (unsigned i = 0; i < vdev->num_queues; i++) {
        if (!load_queue(vduse, &vdev->vqs[i], errp)) {
            return false;
        }
    }
    if (!load_memory(vdev, errp)) {
        return false;
    }
    virtio_set_status(vdev, STATUS_RUNNING);
    return true;
}

static bool set_status(VduseExport *vduse, uint8_t status, Error **errp)
{
    VirtIODevice *vdev = vduse->vdev;

    if (!status) {
        virtio_reset(vdev);
        virtio_set_memory(vdev, NULL);
        memset(vdev->inflight, 0, vdev->inflight_stride * vdev->num_queues);
    }
    return !(status & ~vdev->status & VIRTIO_CONFIG_S_DRIVER_OK) || start_driver(vduse, errp);
}

static bool handle(VduseExport *vduse, const struct vduse_dev_request *request,
                   struct vduse_dev_response *response, Error **errp)
{
    VirtIODevice *vdev = vduse->vdev;
    uint32_t index = request->vq_state.index;
    bool ok = true;

    if (request->type == VDUSE_SET_STATUS) {
        return set_status(vduse, request->s.status, errp);
    }
    /* A position is exact, and an old mapping out of use, only with no request in flight. */
    virtio_set_running(vdev, false);
    if (request->type == VDUSE_UPDATE_IOTLB) {
        ok = load_memory(vdev, errp);
    } else if (request->type == VDUSE_GET_VQ_STATE && index < vdev->num_queues) {
        response->vq_state.index = index;
        response->vq_state.split.avail_index = vdev->vqs[index].base;
    } else {
        ok = error_setg(errp, "the kernel's message %" PRIu32 " is unknown", request->type);
    }
    virtio_set_running(vdev, vduse->active);
    return ok;
}

static gboolean serve_message(int fd, GIOCondition condition, void *opaque)
{
    VduseExport *vduse = opaque;
    struct vduse_dev_request request;
    Error *err = NULL;

    while (!turn_is_free(&vduse->turn)) {
        turn_wait();
        if (g_source_is_destroyed(g_main_current_source())) {
            return G_SOURCE_REMOVE;
        }
    }
    TAKE_TURN(&vduse->turn);

    if (condition & G_IO_ERR) {
        error_report("%s: the kernel has given the VDUSE device up, after a time-out",
                     vduse->vdev->name);
        vduse->watch = 0;
        return G_SOURCE_REMOVE;
    }
    if (read(fd, &request, sizeof(request)) != sizeof(request)) {
        return G_SOURCE_CONTINUE;
    }
    struct vduse_dev_response response = { .request_id = request.request_id };

    if (!handle(vduse, &request, &response, &err)) {
        response.result = VDUSE_REQ_RESULT_FAILED;
        report(vduse->vdev, err);
    }
    if (write(fd, &response, sizeof(response)) < 0) {
        error_report("%s: cannot answer the kernel: %s", vduse->vdev->name, strerror(errno));
    }
    return G_SOURCE_CONTINUE;
}

bool vduse_serve(VduseExport *vduse, bool resume, Error **errp)
{
    VirtIODevice *vdev = vduse->vdev;
    struct vduse_vq_info first = { .index = 0 };

    vduse->watch = g_unix_fd_add(vduse->fd, G_IO_IN, serve_message, vduse);
    virtio_set_running(vdev, vduse->active);
    if (!resume || ioctl(vduse->fd, VDUSE_VQ_GET_INFO, &first) || !first.ready) {
        return true;
    }
    if (!start_driver(vduse, errp)) {
        return false;
    }
    notify_config(vdev);
    /* The server before us may have died between a completion and its interrupt. */
    for (unsigned i = 0; i < vdev->num_queues; i++) {
        notify(&vdev->vqs[i]);
    }
    return true;
}
