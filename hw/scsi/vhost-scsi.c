/*
 * vhost-scsi: a SCSI controller whose disks are the LUNs of a LIO target in the host's kernel.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/vhost-scsi-common.h"
#include "hw/virtio/vhost-kernel.h"
#include "util/main-loop.h"
#include "util/socket.h"

#include <fcntl.h>
#include <linux/vhost.h>
#include <sys/ioctl.h>

#define DEVICE_PATH "/dev/vhost-scsi"

typedef struct VhostKernel {
    int fd;
    struct vhost_scsi_target target;
    bool serving;
} VhostKernel;

const Prop vhost_scsi_props[] = {
    PROP(STRING, "wwpn", VhostSCSI, wwpn, NULL, "the name of the LIO vhost target"),
    PROP(STRING, "vhostfd", VhostSCSI, vhostfd, NULL, "an inherited descriptor of " DEVICE_PATH),
    PROP(BOOL, "worker_per_virtqueue", VhostSCSI, worker_per_virtqueue, "on",
         "give each request queue a kernel thread of its own"),
    PROP(BOOL, "seg_max_adjust", VhostSCSI, common.scsi.seg_max_adjust, "on",
         "let a command have as many segments as fit in the ring, in place of 126"),
    PROP(BOOL, "hotplug", VhostSCSI, common.scsi.hotplug, "off", "report LUNs that come and go"),
    PROP_FIXED("migratable", "off", "the kernel does not log the buffers that it writes"),
    {},
};

static VhostSCSI *scsi_of(VirtIODevice *vdev)
{
    return container_of(vdev, VhostSCSI, vhost.vdev);
}

static bool connect_target(VhostKernel *kernel, Error **errp)
{
    kernel->serving = ioctl(kernel->fd, VHOST_SCSI_SET_ENDPOINT, &kernel->target) == 0;
    if (!kernel->serving) {
        error_set(errp, errno, "cannot use the target wwpn=%s", kernel->target.vhost_wwpn);
        error_append_hint(errp, "it must be in /sys/kernel/config/target/vhost, with a nexus, and "
                                "serve no other guest");
    }
    return kernel->serving;
}

/* Waits for the commands in flight. */
static void disconnect_target(VhostKernel *kernel)
{
    if (kernel->serving) {
        WITHOUT_BQL();

        ioctl(kernel->fd, VHOST_SCSI_CLEAR_ENDPOINT, &kernel->target);
        kernel->serving = false;
    }
}

/* The first request queue keeps the default worker, along with the idle control and event queues.
 */
static bool add_workers(VhostSCSI *scsi, Error **errp)
{
    VirtIODevice *vdev = &scsi->vhost.vdev;
    g_autoptr(Error) err = NULL;

    for (unsigned i = VIRTIO_SCSI_FIXED_QUEUES + 1; i < vdev->num_queues && !err; i++) {
        vhost_kernel_add_worker(scsi->kernel->fd, i, &err);
    }
    if (!err) {
        return true;
    }
    if (err->code == ENOTTY) {
        note_report("%s: one vhost worker serves all %u request queues, as this kernel lacks "
                    "VHOST_NEW_WORKER (Linux 6.5)",
                    vdev->dev->label, vdev->plan.count);
        vdev->plan.threads = 1;
        return true;
    }
    error_propagate(errp, g_steal_pointer(&err));
    error_append_hint(errp, "raise 'ulimit -u', or set worker_per_virtqueue=off");
    return false;
}

static bool vhost_scsi_start(VirtIODevice *vdev, Error **errp)
{
    VhostSCSI *scsi = scsi_of(vdev);

    if (scsi->worker_per_virtqueue && !add_workers(scsi, errp)) {
        return false;
    }
    vhost_start(&scsi->vhost);
    return true;
}

static void vhost_scsi_stop(VirtIODevice *vdev)
{
    vhost_stop(&scsi_of(vdev)->vhost);
}

static void vhost_scsi_reset(VirtIODevice *vdev)
{
    vhost_reset(&scsi_of(vdev)->vhost);
}

static void vhost_scsi_stop_rings(VirtIODevice *vdev)
{
    VhostSCSI *scsi = scsi_of(vdev);

    disconnect_target(scsi->kernel);
    vhost_kernel_take_rings(scsi->kernel->fd, &scsi->vhost);
}

static bool vhost_scsi_start_rings(VirtIODevice *vdev, Error **errp)
{
    VhostSCSI *scsi = scsi_of(vdev);

    if (!vhost_kernel_give_rings(scsi->kernel->fd, &scsi->vhost, errp) ||
        !connect_target(scsi->kernel, errp)) {
        vhost_scsi_stop_rings(vdev);
        return false;
    }
    vhost_wake_rings(&scsi->vhost);
    return true;
}

static bool vhost_scsi_set_dirty_logging(VirtIODevice *vdev, bool on, Error **errp)
{
    if (on) {
        error_set(errp, 0, "vhost-scsi cannot migrate: the kernel does not log what it writes");
        error_append_hint(errp, "unplug it first, or use virtio-scsi-pci or vhost-user-scsi-pci");
    }
    return !on;
}

static void vhost_scsi_read_config(VirtIODevice *vdev, uint8_t *config)
{
    virtio_scsi_conf_fill(&scsi_of(vdev)->common.scsi, vdev->plan.count, config);
}

static void vhost_scsi_describe(VirtIODevice *vdev, json_t *abi)
{
    vhost_describe(&scsi_of(vdev)->vhost, abi);
    vhost_scsi_common_describe(&scsi_of(vdev)->common, abi);
}

static const VirtIODeviceOps vhost_scsi_ops = {
    .device_id = VIRTIO_ID_SCSI,
    .start = vhost_scsi_start,
    .stop = vhost_scsi_stop,
    .reset = vhost_scsi_reset,
    .read_config = vhost_scsi_read_config,
    .write_config = vhost_scsi_common_write_config,
    .describe = vhost_scsi_describe,
    .start_rings = vhost_scsi_start_rings,
    .stop_rings = vhost_scsi_stop_rings,
    .set_dirty_logging = vhost_scsi_set_dirty_logging,
};

static bool check_wwpn(const VhostSCSI *scsi, Error **errp)
{
    const size_t limit = sizeof(scsi->kernel->target.vhost_wwpn) - 1;

    if (!scsi->wwpn || !scsi->wwpn[0]) {
        error_set(errp, 0, "wwpn is required");
        error_append_hint(errp, "name a target in /sys/kernel/config/target/vhost");
        return false;
    }
    return strlen(scsi->wwpn) <= limit ||
           error_setg(errp, "wwpn may have %zu characters at most", limit);
}

static int open_device(const VhostSCSI *scsi, Error **errp)
{
    int fd =
        scsi->vhostfd ? fd_inherited(scsi->vhostfd, errp) : open(DEVICE_PATH, O_RDWR | O_CLOEXEC);

    if (fd < 0 && !scsi->vhostfd) {
        error_set(errp, errno, "cannot open " DEVICE_PATH);
        error_append_hint(errp, "run 'modprobe vhost_scsi', and give this user access to it");
    }
    return fd;
}

bool vhost_scsi_probe(VhostSCSI *scsi, Error **errp)
{
    int fd = check_wwpn(scsi, errp) ? open_device(scsi, errp) : -1;
    VhostKernel *kernel;
    uint64_t features;
    unsigned rings;
    int version;

    if (fd < 0) {
        return false;
    }
    kernel = scsi->kernel = g_new0(VhostKernel, 1);
    kernel->fd = fd;
    g_strlcpy(kernel->target.vhost_wwpn, scsi->wwpn, sizeof(kernel->target.vhost_wwpn));
    if (ioctl(fd, VHOST_SCSI_GET_ABI_VERSION, &version) || version > VHOST_SCSI_ABI_VERSION) {
        return error_setg(errp, "%s is no vhost-scsi device of a known version",
                          scsi->vhostfd ? "vhostfd" : DEVICE_PATH);
    }
    /* Try the target now: a wrong name should stop the command line, not the guest's driver. */
    if (!vhost_kernel_attach(fd, &features, &rings, errp) || !connect_target(kernel, errp)) {
        return false;
    }
    disconnect_target(kernel);
    return vhost_set_limits(&scsi->vhost, features, rings - VIRTIO_SCSI_FIXED_QUEUES, errp);
}

bool vhost_scsi_realize(VhostSCSI *scsi, Error **errp)
{
    QueuePlan *plan = &scsi->vhost.vdev.plan;
    uint64_t features;

    if (!check_wwpn(scsi, errp) || !vhost_scsi_common_features(&scsi->common, &features, errp) ||
        !vhost_init(&scsi->vhost, &vhost_scsi_ops, features, sizeof(struct virtio_scsi_config),
                    scsi->common.scsi.virtqueue_size, VIRTIO_QUEUE_MAX, errp)) {
        return false;
    }
    plan->threads = scsi->worker_per_virtqueue ? plan->count : 1;
    return true;
}

void vhost_scsi_finalize(VhostSCSI *scsi)
{
    if (scsi->kernel) {
        close(scsi->kernel->fd);
        g_free(scsi->kernel);
    }
}
