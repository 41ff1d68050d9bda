/*
 * Making a VDUSE device, or taking over the one that an earlier process left.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/vduse/vduse.h"

#include "util/keeper.h"

#include <fcntl.h>
#include <linux/vduse.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#define DEVICE_DIR "/dev/vduse"
/* Like the devices, it is gone after a reboot. */
#define RECORD_DIR "/run/virtlane"
/* The control device, the device, and a memory file in passing. */
#define EXPORT_FDS 3
#define NAME_CHARS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_."
#define NAME_MAX_LEN 200
/* A killed server's descriptor may stay open for a moment. */
#define BUSY_WAIT_NS (2 * NS_PER_S)
#define BUSY_RETRY_US 10000

const Prop vduse_export_props[] = {
    PROP(STRING, "name", VduseExport, name, NULL, "the device's name, for 'vdpa dev add name NAME'",
         .required = true),
    PROP(UINT, "num-queues", VduseExport, num_queues, NULL, "else one for each CPU of the host",
         .min = 1, .max = VIRTIO_QUEUE_MAX),
    PROP(UINT, "queue-size", VduseExport, queue_size, "256", "entries of each ring", .min = 1),
    { 0 },
};

bool vduse_export_prepare(VduseExport *vduse, VirtIODevice *vdev, Error **errp)
{
    const char *name = vduse->name;
    unsigned count = vduse->num_queues ?: export_host_queues();

    vduse->vdev = vdev;
    vduse->control_fd = vduse->fd = -1;
    if (!*name || *name == '.' || name[strspn(name, NAME_CHARS)] || strlen(name) > NAME_MAX_LEN ||
        !strcmp(name, "control")) {
        return error_setg(
            errp, "name must be up to %d letters, digits, '-', '_' and '.', and not 'control'",
            NAME_MAX_LEN);
    }
    if (!export_prepare_vdev(&vduse->export, vdev, &vduse_transport, errp)) {
        return false;
    }
    vdev->conf.iommu_platform = true; /* the kernel insists: addresses are its IOVAs */
    vdev->plan = (QueuePlan){ .count = count, .fds = EXPORT_FDS + count };
    return true;
}

static bool open_control(VduseExport *vduse, Error **errp)
{
    uint64_t version = VDUSE_API_VERSION;

    vduse->control_fd = open(DEVICE_DIR "/control", O_RDWR | O_CLOEXEC);
    if (vduse->control_fd < 0) {
        int code = errno;

        error_setg_errno(errp, code, "cannot open " DEVICE_DIR "/control");
        error_append_hint(errp, code == ENOENT
                                    ? "load the kernel's modules: modprobe -a vduse virtio_vdpa"
                                    : "VDUSE needs root");
        return false;
    }
    return !ioctl(vduse->control_fd, VDUSE_SET_API_VERSION, &version) ||
           error_setg_errno(errp, errno, "the kernel's VDUSE lacks version 0 of its interface");
}

/* Fails with EBUSY while a server has it open, or it is on the vDPA bus. */
static bool destroy_device(const VduseExport *vduse)
{
    char name[VDUSE_NAME_MAX] = { 0 };

    g_strlcpy(name, vduse->name, sizeof(name));
    return !ioctl(vduse->control_fd, VDUSE_DESTROY_DEV, name);
}

static bool create_device(VduseExport *vduse, Error **errp)
{
    VirtIODevice *vdev = vduse->vdev;
    g_autofree struct vduse_dev_config *config = g_malloc0(sizeof(*config) + vdev->config_size);

    g_strlcpy(config->name, vduse->name, sizeof(config->name));
    config->device_id = vdev->ops->device_id;
    config->features = vdev->host_features;
    config->vq_num = vdev->num_queues;
    config->vq_align = getpagesize();
    config->config_size = vdev->config_size;
    virtio_config_read(vdev, 0, config->config, vdev->config_size);
    vduse->registered = !ioctl(vduse->control_fd, VDUSE_CREATE_DEV, config);
    return vduse->registered ||
           error_setg_errno(errp, errno, "cannot create the VDUSE device '%s'", vduse->name);
}

static bool open_device(VduseExport *vduse, Error **errp)
{
    g_autofree char *path = g_build_filename(DEVICE_DIR, vduse->name, NULL);
    uint64_t deadline = clock_ns() + BUSY_WAIT_NS;

    while ((vduse->fd = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK)) < 0) {
        if (errno != EBUSY) {
            return error_setg_errno(errp, errno, "cannot open %s", path);
        }
        if (clock_ns() > deadline) {
            error_setg(errp, "another server has the VDUSE device '%s'", vduse->name);
            error_append_hint(errp, "choose another name");
            return false;
        }
        g_usleep(BUSY_RETRY_US);
    }
    vduse->registered = true;
    return true;
}

static bool set_up_queues(VduseExport *vduse, Error **errp)
{
    for (unsigned i = 0; i < vduse->vdev->num_queues; i++) {
        struct vduse_vq_config config = { .index = i, .max_size = vduse->queue_size };

        if (ioctl(vduse->fd, VDUSE_VQ_SETUP, &config)) {
            return error_setg_errno(errp, errno, "cannot set up queue %u", i);
        }
    }
    return true;
}

/* The inflight records, in a file so that they outlive the process. */
static bool open_record(VduseExport *vduse, bool resume, Error **errp)
{
    VirtIODevice *vdev = vduse->vdev;
    size_t stride = virtqueue_inflight_size(false, vduse->queue_size),
           size = stride * vdev->num_queues;
    struct stat st;

    vduse->record_path = g_strconcat(RECORD_DIR "/vduse-", vduse->name, NULL);
    mkdir(RECORD_DIR, S_IRWXU | S_IRGRP | S_IXGRP | S_IROTH | S_IXOTH);
    AUTO_CLOSE int fd =
        open(vduse->record_path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | (resume ? 0 : O_CREAT | O_TRUNC),
             S_IRUSR | S_IWUSR);

    if (resume && (fd < 0 || fstat(fd, &st) || (size_t)st.st_size != size)) {
        error_setg(
            errp,
            "the VDUSE device '%s' is in use, and was made with other queues or by another program",
            vduse->name);
        error_append_hint(errp,
                          "give the same num-queues and queue-size, or first run: vdpa dev del %s",
                          vduse->name);
        return false;
    }
    if (fd < 0 || (errno = posix_fallocate(fd, 0, (off_t)size))) {
        return error_setg_errno(errp, errno, "cannot create %s", vduse->record_path);
    }
    keeper_adopt(vduse->record_path);
    vduse->record = host_mapping_from_fd(fd, 0, size, true, errp);
    if (!vduse->record) {
        return false;
    }
    vdev->inflight = host_mapping_base(vduse->record);
    vdev->inflight_stride = stride;
    return true;
}

bool vduse_export_register(VduseExport *vduse, BlockBackend *blk, Error **errp)
{
    if (!open_control(vduse, errp)) {
        return false;
    }
    /* One that was left behind idle is made anew; one that a driver uses is taken over. */
    bool resume = !destroy_device(vduse) && errno == EBUSY;
    g_autofree char *path = g_build_filename(DEVICE_DIR, vduse->name, NULL);

    return (resume || create_device(vduse, errp)) && open_device(vduse, errp) &&
           open_record(vduse, resume, errp) &&
           (vduse->files = guest_record_of_device(path, blk, resume, errp)) &&
           (resume || set_up_queues(vduse, errp)) && vduse_serve(vduse, resume, errp);
}

bool vduse_export_has_client(Export *export)
{
    return container_of(export, VduseExport, export)->vdev->status != 0;
}

void vduse_export_stop(Export *export)
{
    VduseExport *vduse = container_of(export, VduseExport, export);

    turn_end(turn_take(&vduse->turn));
    g_clear_handle_id(&vduse->watch, g_source_remove);
    g_clear_pointer(&vduse->files, guest_record_close);
    export_finalize_vdev(vduse->vdev, vduse->vdev_started);
    close_fd(&vduse->fd);
    if (vduse->registered && destroy_device(vduse)) {
        if (vduse->record_path) {
            keeper_remove(vduse->record_path);
        }
    } else if (vduse->record) {
        note_report(
            "%s: the VDUSE device '%s' is on the vDPA bus, and its I/O waits for the next server",
            export->conf.id, vduse->name);
    }
    close_fd(&vduse->control_fd);
    host_mapping_unref(vduse->record);
    g_free(vduse->record_path);
}
