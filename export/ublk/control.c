/*
 * Making, finding and taking over the kernel's ublk devices.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/ublk/ublk.h"

#include "util/keeper.h"
#include "util/uring.h"

#include <fcntl.h>
#include <glob.h>

#define CONTROL_PATH "/dev/ublk-control"
#define CHAR_DEVICES "/sys/class/ublk-char"
/* The kernel takes a moment to notice that a server has died. */
#define RECOVERY_WAIT_NS (5 * NS_PER_S)
#define RECOVERY_RETRY_US 20000

/* The sandbox allows no new ring, so the exports share one, a command at a time. */
static struct io_uring ring;
static int ring_error = -ENOSYS;
static pthread_mutex_t ring_lock = PTHREAD_MUTEX_INITIALIZER;

void ublk_prepare(void)
{
    struct io_uring_params params = { .flags = IORING_SETUP_SQE128 };

    /* A process that could not use ublk gets no ring that passes commands to drivers. */
    if (!ring_error || (geteuid() && eaccess(CONTROL_PATH, W_OK)) || iothread_uring_probe()) {
        return;
    }
    ring_error = uring_create(&ring, 1, &params, BIT(IORING_OP_URING_CMD));
    if (!ring_error) {
        iothread_uring_allow(IORING_OP_URING_CMD);
        iothread_expect_uring();
        keeper_retain();
    }
}

UblkControl *ublk_control_open(Error **errp)
{
    g_autofree UblkControl *control = g_new0(UblkControl, 1);
    AUTO_CLOSE int fd = open(CONTROL_PATH, O_RDWR | O_CLOEXEC);
    int ret = -errno;

    if (fd < 0) {
        error_setg_errno(errp, -ret, "cannot open " CONTROL_PATH);
        error_append_hint(errp,
                          ret == -ENOENT
                              ? "load the kernel's module (Linux 6.4 or later): modprobe ublk_drv"
                              : "ublk needs root");
        return NULL;
    }
    if (ring_error) {
        error_setg_errno(errp, -(iothread_uring_probe() ?: ring_error), "ublk needs io_uring");
        return NULL;
    }
    control->fd = g_steal_fd(&fd);
    return g_steal_pointer(&control);
}

void ublk_control_close(UblkControl *control)
{
    close(control->fd);
    g_free(control);
}

int ublk_command(UblkControl *control, unsigned op, uint32_t id, void *buf, size_t size,
                 uint64_t data)
{
    struct ublksrv_ctrl_cmd command = {
        .dev_id = id,
        .queue_id = UINT16_MAX,
        .len = size,
        .addr = (uintptr_t)buf,
        .data = { data },
    };
    MUTEX_GUARD(&ring_lock);
    struct io_uring_sqe *sqe = io_uring_get_sqe(&ring);
    struct io_uring_cqe *cqe;

    assert(sqe);                      /* there is one command at a time */
    memset(sqe, 0, 2 * sizeof(*sqe)); /* the ring's entries are twice the size */
    sqe->opcode = IORING_OP_URING_CMD;
    sqe->fd = control->fd;
    sqe->cmd_op = op;
    memcpy((char *)sqe + offsetof(struct io_uring_sqe, cmd), &command, sizeof(command));

    int ret = io_uring_submit(&ring);

    if (ret < 0) {
        return ret;
    }
    WITHOUT_BQL();

    do {
        ret = io_uring_wait_cqe(&ring, &cqe);
    } while (ret == -EINTR);
    if (!ret) {
        ret = MIN(cqe->res, 0);
        io_uring_cqe_seen(&ring, cqe);
    }
    return ret;
}

static bool get_info(UblkControl *control, uint32_t id, struct ublksrv_ctrl_dev_info *info)
{
    return !ublk_command(control, UBLK_ENCODE_READ(UBLK_CMD_GET_DEV_INFO), id, info, sizeof(*info),
                         0);
}

static bool get_params(UblkControl *control, uint32_t id, struct ublk_params *params)
{
    *params = (struct ublk_params){ .len = sizeof(*params) };
    return !ublk_command(control, UBLK_ENCODE_READ(UBLK_CMD_GET_PARAMS), id, params,
                         sizeof(*params), 0);
}

int ublk_set_size(UblkControl *control, uint32_t id, uint64_t sectors)
{
    struct ublk_params params;

    if (get_params(control, id, &params) && params.basic.dev_sectors == sectors) {
        return 0;
    }
    return ublk_command(control, UBLK_U_CMD_UPDATE_SIZE, id, NULL, 0, sectors);
}

/* Where an old kernel would wait, the device stays for a later export of its image to delete. */
void ublk_delete(UblkControl *control, uint32_t id)
{
    if (ublk_command(control, UBLK_U_CMD_DEL_DEV_ASYNC, id, NULL, 0, 0) && !ublk_in_use(id)) {
        ublk_command(control, UBLK_ENCODE(UBLK_CMD_DEL_DEV), id, NULL, 0, 0);
    }
}

/* The device's users must not find another disk behind it. It may have grown. */
static bool check_same_disk(UblkControl *control, uint32_t id, const struct ublk_params *wanted,
                            Error **errp)
{
    struct ublk_params params;

    if (!get_params(control, id, &params) || params.basic.attrs != wanted->basic.attrs ||
        params.basic.logical_bs_shift != wanted->basic.logical_bs_shift ||
        params.basic.dev_sectors > wanted->basic.dev_sectors) {
        error_setg(errp,
                   "/dev/ublkb%" PRIu32
                   " waits for this image, but with other settings or a larger size",
                   id);
        error_append_hint(errp, "give writable, writethrough and logical-block-size as before");
        return false;
    }
    return true;
}

/* 1: recovery has begun, and *@info is the device's. 0: it is not one to take over. -1: error. */
static int try_recovery(UblkControl *control, uint32_t id, struct ublksrv_ctrl_dev_info *info,
                        const UblkDisk *disk, Error **errp)
{
    uint64_t deadline = clock_ns() + RECOVERY_WAIT_NS;
    struct ublksrv_ctrl_dev_info found;

    while (get_info(control, id, &found) && found.ublksrv_flags == info->ublksrv_flags) {
        if (found.state == UBLK_S_DEV_DEAD) {
            ublk_delete(control, id);
            break;
        }
        if (found.state == UBLK_S_DEV_QUIESCED) {
            /* Before the recovery begins, since that cannot be begun again. */
            if (!check_same_disk(control, id, &disk->params, errp) ||
                !disk->check_files(disk->opaque, id, errp)) {
                return -1;
            }
            if (!ublk_command(control, UBLK_ENCODE(UBLK_CMD_START_USER_RECOVERY), id, NULL, 0, 0)) {
                *info = found;
                return 1;
            }
        }
        if (found.ublksrv_pid == getpid() || clock_ns() > deadline) {
            break; /* a live export shares the image */
        }
        g_usleep(RECOVERY_RETRY_US);
    }
    return 0;
}

static int find_and_recover(UblkControl *control, struct ublksrv_ctrl_dev_info *info,
                            const UblkDisk *disk, Error **errp)
{
    g_autoptr(GDir) dir = g_dir_open(CHAR_DEVICES, 0, NULL);
    const char *name;
    uint64_t id;
    int ret = 0;

    while (!ret && dir && (name = g_dir_read_name(dir))) {
        if (g_str_has_prefix(name, "ublkc") && parse_uint(name + strlen("ublkc"), &id) &&
            (info->dev_id == UBLK_ANY_DEVICE || info->dev_id == id)) {
            ret = try_recovery(control, id, info, disk, errp);
        }
    }
    return ret;
}

bool ublk_claim(UblkControl *control, struct ublksrv_ctrl_dev_info *info, UblkDisk *disk,
                bool *recovering, Error **errp)
{
    int ret = find_and_recover(control, info, disk, errp);

    *recovering = ret > 0;
    if (ret) {
        return *recovering;
    }
    ret =
        ublk_command(control, UBLK_ENCODE(UBLK_CMD_ADD_DEV), info->dev_id, info, sizeof(*info), 0);
    if (ret == -EEXIST) {
        error_setg(errp, "ublk device %" PRIu32 " has another server, or another image",
                   info->dev_id);
        error_append_hint(errp, "leave dev-id out to get a free one");
        return false;
    }
    if (ret) {
        error_setg_errno(errp, -ret, "cannot add a ublk device");
        error_append_hint(errp,
                          "it needs root, Linux 6.4 or later, and room under ublk_drv's ublks_max");
        return false;
    }
    ret = ublk_command(control, UBLK_ENCODE(UBLK_CMD_SET_PARAMS), info->dev_id, &disk->params,
                       sizeof(disk->params), 0);
    if (ret) {
        ublk_command(control, UBLK_ENCODE(UBLK_CMD_DEL_DEV), info->dev_id, NULL, 0, 0);
        return error_setg_errno(errp, -ret, "the kernel refuses the disk's size or block size");
    }
    return true;
}

/* The kernel tells of mounts and stacked devices by refusing O_EXCL, but not of plain opens. */
static int find_user(KeeperCall *call)
{
    g_autofree char *path = g_strdup_printf("/dev/ublkb%d", call->number);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_EXCL | O_CLOEXEC);
    bool used = fd < 0 && errno == EBUSY;
    g_autofree char *mounts = NULL, *mounted = g_strconcat(path, " ", NULL);
    glob_t links;

    /* A device that has been stopped can no longer be opened, but may still be mounted. */
    used |= fd < 0 && g_file_get_contents("/proc/self/mounts", &mounts, NULL, NULL) &&
            strstr(mounts, mounted);
    close_fd(&fd);
    if (used || glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &links)) {
        return used;
    }
    for (size_t i = 0; !used && i < links.gl_pathc; i++) {
        g_autofree char *target = g_file_read_link(links.gl_pathv[i], NULL);

        used = target && g_str_has_prefix(target, path) && !g_ascii_isdigit(target[strlen(path)]);
    }
    globfree(&links);
    return used;
}

KEEPER_TASK(find_user_task, find_user, false)

/* Landlock hides the descriptors of other processes. */
bool ublk_in_use(uint32_t id)
{
    g_autofree KeeperCall *call = keeper_call_new(-1, (int)id, NULL, NULL);

    return keeper_run(&find_user_task, call);
}
