/*
 * When a vhost-user export's rings run, and how its images pass to another server.
 *
 * A ring runs while it is started and enabled and the images are ours. Nothing reads it otherwise,
 * so a destination can be set up in full while the source still writes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/vhost-user/session.h"

#include "util/peer-event.h"

#include <glib-unix.h>
#include <sys/eventfd.h>

/* While another process has an image. It adds to a migration's downtime. */
#define TAKE_IMAGE_RETRY_NS (20 * NS_PER_MS)
/* While an image is not the one that the guest has had. */
#define WRONG_IMAGE_RETRY_NS NS_PER_S
/* A frontend that has sent nothing about a ring for this long has set them all up. */
#define RINGS_SETTLE_NS (100 * NS_PER_MS)

static void signal_frontend(VhostUserSession *s, int fd, bool (*send_signal)(int fd))
{
    if (fd >= 0 && !load_relaxed(&s->violation) && unlikely(!send_signal(fd))) {
        store_relaxed(&s->vu->blocked, true);
        session_abandon(s, "it has made a ring's descriptor blocking, and filled it");
    }
}

void session_signal(VhostUserSession *s, int fd)
{
    signal_frontend(s, fd, peer_event_signal);
}

void session_interrupt(VirtQueue *vq)
{
    VhostUserSession *s = ((const VhostUserExport *)vq->vdev->transport_state)->session;

    signal_frontend(s, load_acquire(&s->rings[vq->index].call_fd), peer_event_signal_fast);
}

bool session_any_ring_started(const VhostUserSession *s)
{
    for (unsigned i = 0; i < s->vdev->num_queues; i++) {
        if (s->rings[i].started) {
            return true;
        }
    }
    return false;
}

/* ---- The images ---- */

static void set_has_guest(VhostUserSession *s, bool has_guest)
{
    for (unsigned i = 0; s->has_guest != has_guest && i < s->vu->disks->len; i++) {
        blk_set_has_guest(s->vu->disks->pdata[i], has_guest);
    }
    s->has_guest = has_guest;
}

static bool has_used_ring(const VhostUserSession *s)
{
    for (unsigned i = 0; i < s->vdev->num_queues; i++) {
        if (s->rings[i].started && !virtqueue_is_at_start(&s->vdev->vqs[i])) {
            return true;
        }
    }
    return false;
}

/* Until the next ring starts, nothing is left that only this process knows. */
static void settle_images(const VhostUserSession *s)
{
    for (unsigned i = 0; i < s->vu->disks->len; i++) {
        blk_settle(s->vu->disks->pdata[i], true);
    }
}

/* Waiting for a lock is part of every migration. Anything else takes an operator. */
static void report_wait(const VhostUserSession *s, Error *err)
{
    error_prepend(&err, "%s: the guest's requests wait: ", s->vdev->name);
    if (err->code == EAGAIN) {
        note_report("%s", err->message);
        error_free(err);
    } else {
        error_report_err(err);
    }
}

/* All or none, so that two servers cannot each wait for what the other has. */
static bool take_images(VhostUserSession *s)
{
    const GPtrArray *disks = s->vu->disks;
    g_autoptr(GPtrArray) taken = g_ptr_array_new();
    g_autoptr(Error) err = NULL;

    if (s->wrong_image) {
        guest_record_look_again(s->vu->record);
        s->suspended = s->wrong_image = false;
    }
    for (unsigned i = 0; !err && i < disks->len; i++) {
        if (blk_is_active(disks->pdata[i])) {
            continue;
        }
        if (s->suspended) {
            return false;
        }
        if (blk_take_image(disks->pdata[i], &err)) {
            g_ptr_array_add(taken, disks->pdata[i]);
        }
    }
    s->wrong_image =
        !err && !s->has_guest && !guest_record_admit(s->vu->record, has_used_ring(s), &err);
    if (!err) {
        s->said_waiting = false;
        set_has_guest(s, true);
        session_await_visit(s);
        return !s->suspended;
    }
    for (unsigned i = 0; i < taken->len; i++) {
        blk_release_image(taken->pdata[i], true, NULL);
    }
    if (!s->said_waiting && rate_limit_allow(&s->vu->log_limit)) {
        report_wait(s, g_steal_pointer(&err));
    }
    s->said_waiting = true;
    s->suspended = false;
    s->take_image_ns = clock_ns() + (s->wrong_image ? WRONG_IMAGE_RETRY_NS : TAKE_IMAGE_RETRY_NS);
    return false;
}

void session_leave_images(VhostUserSession *s)
{
    settle_images(s);
    /* The guest of a server that exits waits for the next one. */
    if (!s->vu->export.exiting) {
        set_has_guest(s, false);
    }
    /* Cloud Hypervisor up to 51 ends a migration by leaving, with its rings just disabled. */
    if (s->vu->standby || session_is_logging(s)) {
        session_release_images(s, false);
    }
}

void session_release_images(VhostUserSession *s, bool handover)
{
    const GPtrArray *disks = s->vu->disks;

    if (handover) {
        set_has_guest(s, false);
    }
    for (unsigned i = 0; i < disks->len; i++) {
        g_autoptr(Error) err = NULL;

        if (!blk_release_image(disks->pdata[i], handover, &err) &&
            rate_limit_allow(&s->vu->log_limit)) {
            error_prepend(&err,
                          "%s: the image cannot be handed over, and stays locked: ", s->vdev->name);
            error_report_err(g_steal_pointer(&err));
        }
    }
}

/* ---- Starting and stopping ---- */

static bool ring_is_ready(const VhostUserSession *s, const VirtQueue *vq)
{
    bool enabled = vq->enabled || !(s->features & BIT(VHOST_USER_F_PROTOCOL_FEATURES));

    return s->rings[vq->index].started && enabled && (s->log || !session_is_logging(s));
}

/*
 * Task management that was left in the control queue must find its commands, but frontends start
 * that ring first, and no message says which is the last.
 */
static bool waits_for_other_rings(VhostUserSession *s, const VirtQueue *vq)
{
    if (vq->spec.role != VIRTQUEUE_CONTROL || clock_ns() >= s->control_ns) {
        return false;
    }
    s->take_image_ns = s->control_ns; /* which starts the rings again */
    eventfd_write(s->vu->wake_fd, 1);
    return true;
}

static bool start_ring(VhostUserSession *s, VirtQueue *vq, Error **errp)
{
    bool packed = virtio_has_feature(s->vdev, VIRTIO_F_RING_PACKED);

    if (vq->running || !ring_is_ready(s, vq) || !take_images(s) || waits_for_other_rings(s, vq)) {
        return true;
    }
    if (s->inflight_mapping &&
        (vq->index >= s->inflight_queues ||
         virtqueue_inflight_size(packed, vq->size) > s->vdev->inflight_stride)) {
        return error_setg(errp, "ring %u does not fit the inflight region", vq->index);
    }
    const char *problem = virtqueue_start(vq);

    if (problem) {
        return error_setg(errp, "cannot start ring %u: %s", vq->index, problem);
    }
    /* A server before us may have died between a completion and its signal. */
    session_signal(s, s->rings[vq->index].call_fd);
    session_update_config(s, vq);
    return true;
}

bool session_start_rings(VhostUserSession *s, Error **errp)
{
    for (unsigned i = s->vdev->num_queues; i-- > 0;) { /* a control queue last */
        if (!start_ring(s, &s->vdev->vqs[i], errp)) {
            return false;
        }
    }
    return true;
}

/* Stop those of @count rings from @first that run, and that nobody else is stopping. */
static void stop_rings(VhostUserSession *s, unsigned first, unsigned count)
{
    /* Held requests go back into the ring. For a migration's last round that is too late. */
    bool carried = !session_is_logging(s) &&
                   (s->inflight_mapping || !virtio_has_feature(s->vdev, VIRTIO_F_RING_PACKED));
    VirtIOQuiesce how = carried                 ? VIRTIO_QUIESCE_RECALL
                        : session_is_logging(s) ? VIRTIO_QUIESCE_FINISH
                                                : VIRTIO_QUIESCE_WAIT;
    VirtQueue *vqs[VHOST_USER_MAX_RINGS];
    unsigned stopping = 0;

    for (unsigned i = first; i < first + count; i++) {
        if (s->vdev->vqs[i].running && !s->rings[i].stopping) {
            s->rings[i].stopping = true;
            vqs[stopping++] = &s->vdev->vqs[i];
            virtqueue_drain(&s->vdev->vqs[i], s->vu->export.stopping ? VIRTIO_QUIESCE_FINISH : how);
        }
    }
    for (unsigned i = 0; i < stopping; i++) {
        virtqueue_wait(vqs[i]);
    }
    for (unsigned i = 0; i < stopping; i++) {
        if (!carried) {
            virtqueue_fail_held(vqs[i]);
        }
        virtqueue_stop(vqs[i]);
        virtqueue_forget_held(vqs[i]);
        s->rings[vqs[i]->index].stopping = false;
    }
    session_await_visit(s);
}

void session_await_visit(VhostUserSession *s)
{
    while (!turn_is_free(&s->visit)) {
        turn_wait();
    }
}

void session_stop_rings(VhostUserSession *s)
{
    stop_rings(s, 0, s->vdev->num_queues);
}

/* ---- The messages ---- */

/* Also where the payload is an index with a flag: the dispatcher has checked all of it. */
static VirtQueue *queue_of(const VhostUserSession *s, const VhostUserMsg *msg)
{
    return &s->vdev->vqs[msg->state.index & VHOST_USER_VRING_INDEX_MASK];
}

static bool check_stopped(const VirtQueue *vq, Error **errp)
{
    return !vq->running || error_setg(errp, "ring %u is running", vq->index);
}

bool session_set_vring_num(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    VirtQueue *vq = queue_of(s, msg);

    if (!msg->state.num || msg->state.num > vq->max_size) {
        return error_setg(errp, "a ring has 1..%u entries, not %" PRIu32, vq->max_size,
                          msg->state.num);
    }
    if (!check_stopped(vq, errp)) {
        return false;
    }
    vq->size = msg->state.num;
    return true;
}

bool session_set_vring_addr(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    VirtQueue *vq = queue_of(s, msg);
    uint64_t desc, driver, device;

    if (!session_translate(s, msg->addr.desc, &desc) ||
        !session_translate(s, msg->addr.avail, &driver) ||
        !session_translate(s, msg->addr.used, &device)) {
        return error_setg(errp, "ring %u lies outside the shared memory", vq->index);
    }
    /* The same addresses come again when logging starts. We log the ring with all else. */
    if ((desc != vq->desc_addr || driver != vq->driver_addr || device != vq->device_addr) &&
        !check_stopped(vq, errp)) {
        return false;
    }
    vq->desc_addr = desc;
    vq->driver_addr = driver;
    vq->device_addr = device;
    s->rings[vq->index].has_addr = true;
    return true;
}

bool session_set_vring_base(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    VirtQueue *vq = queue_of(s, msg);

    if (!check_stopped(vq, errp)) {
        return false;
    }
    vq->base = msg->state.num;
    return true;
}

bool session_get_vring_base(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    VirtQueue *vq = queue_of(s, msg);
    bool was_started = s->rings[vq->index].started;

    s->rings[vq->index].started = false;
    stop_rings(s, vq->index, 1);
    virtqueue_set_kick_fd(vq, -1);
    msg->state.num = vq->base;
    if (session_any_ring_started(s)) {
        return true;
    }
    if (was_started) {
        virtio_clear_error(s->vdev); /* all that we see of a reset */
        s->config_told = false;
    }
    /* Also with no ring started: that is how a frontend hands over a paused guest. */
    if (session_is_logging(s)) {
        session_release_images(s, true);
    } else if (was_started) {
        settle_images(s);
    }
    return true;
}

bool session_set_vring_enable(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    VirtQueue *vq = queue_of(s, msg);

    if (msg->state.num > 1) {
        return error_setg(errp, "%" PRIu32 " is neither 0 nor 1", msg->state.num);
    }
    vq->enabled = msg->state.num;
    s->control_ns = clock_ns() + RINGS_SETTLE_NS;
    if (!ring_is_ready(s, vq)) {
        stop_rings(s, vq->index, 1);
    }
    return start_ring(s, vq, errp);
}

/* The message's descriptor or -1. An iothread writes to some, and should not wait there. */
static int take_fd(VhostUserMsg *msg)
{
    int fd = msg->nfds ? g_steal_fd(&msg->fds[0]) : -1;

    if (fd >= 0) {
        g_unix_set_fd_nonblocking(fd, true, NULL);
    }
    return fd;
}

bool session_set_vring_kick(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    VirtQueue *vq = queue_of(s, msg);

    if (!msg->nfds) {
        return error_setg(errp, "a ring cannot do without a kick descriptor");
    }
    if (!s->rings[vq->index].has_addr || !vq->size) {
        return error_setg(errp, "ring %u has no address or size yet", vq->index);
    }
    int ret = virtqueue_set_kick_fd(vq, take_fd(msg));

    if (ret) {
        return error_setg_errno(errp, -ret, "the descriptor cannot be polled");
    }
    s->rings[vq->index].started = true;
    s->suspended = false;
    s->control_ns = clock_ns() + RINGS_SETTLE_NS;
    return start_ring(s, vq, errp);
}

bool session_set_vring_call(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    VirtQueue *vq = queue_of(s, msg);
    int old = atomic_swap(&s->rings[vq->index].call_fd, take_fd(msg));

    if (vq->running) {
        iothread_sync(vq->thread); /* it may be about to write to the old one */
        session_signal(s, s->rings[vq->index].call_fd);
    }
    close_fd(&old);
    return true;
}

bool session_set_vring_err(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    SessionRing *ring = &s->rings[queue_of(s, msg)->index];

    close_fd(&ring->err_fd);
    ring->err_fd = take_fd(msg);
    return true;
}
