/*
 * A frontend's connection from start to end, and what the device tells it in between.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/vhost-user/session.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

/* For all the rest of a message that has begun, and for room to send a reply. */
#define SOCKET_TIMEOUT_S 3

void session_abandon(VhostUserSession *s, const char *why)
{
    store_relaxed(&s->violation, why);
    virtio_abandon(s->vdev, why);
    eventfd_write(s->vu->wake_fd, 1);
}

/* ---- The transport's hooks. Context: control. ---- */

static VhostUserSession *session_of(const VirtIODevice *vdev)
{
    return ((VhostUserExport *)vdev->transport_state)->session;
}

static bool never_wait(SocketWaiter *waiter, int sock, short events, Error **errp)
{
    return false;
}

static void send_config_change(VhostUserSession *s)
{
    VhostUserMsg msg = { .hdr.request = VHOST_USER_BACKEND_CONFIG_CHANGE_MSG };

    /* If the channel is full, the frontend has such a message to read already. */
    if (s->backend_sock >= 0 && session_has(s, VHOST_USER_PROTOCOL_F_CONFIG)) {
        vhost_user_send(s->backend_sock, &msg, &(SocketWaiter){ never_wait }, NULL);
    }
}

static void notify_config(VirtIODevice *vdev)
{
    VhostUserSession *s = session_of(vdev);

    if (s) {
        s->config_read = s->config_told = false;
        send_config_change(s);
    }
}

/*
 * QEMU drops the message while its guest is paused, and does not read the configuration when it
 * connects again. A guest that arrives with a ring in use has not read what its new QEMU has.
 */
void session_update_config(VhostUserSession *s, const VirtQueue *vq)
{
    bool *has_run = &s->rings[vq->index].has_run;
    bool is_new = virtqueue_is_at_start(vq);

    if (!s->config_told && !s->vu->no_config && !(s->config_read && (is_new || *has_run))) {
        s->config_told = true;
        send_config_change(s);
    }
    *has_run = true;
}

/* The guest's fault, not the frontend's, which would only connect again and bring the same ring. */
static void broken(VirtIODevice *vdev)
{
    VhostUserSession *s = session_of(vdev);

    for (unsigned i = 0; s && i < vdev->num_queues; i++) {
        if (s->rings[i].started) {
            session_signal(s, s->rings[i].err_fd);
        }
    }
}

static void active_changed(VirtIODevice *vdev, bool active)
{
    VhostUserSession *s = session_of(vdev);

    if (!s) {
        return;
    }
    s->suspended = !active;
    if (active) {
        s->take_image_ns = clock_ns();
        eventfd_write(s->vu->wake_fd, 1);
    } else {
        TAKE_TURN(&s->visit);

        session_stop_rings(s);
    }
}

const VirtIOTransportOps vhost_user_transport = {
    .remote_guest = true,
    .no_status = true,
    .notify = session_interrupt,
    .notify_config = notify_config,
    .broken = broken,
    .active_changed = active_changed,
};

/* ---- The loop ---- */

static bool is_due(uint64_t deadline_ns)
{
    return deadline_ns && deadline_ns <= clock_ns();
}

/* For poll(). */
static int ms_until(uint64_t deadline_ns)
{
    return deadline_ns ? clock_ms_until(deadline_ns) : -1;
}

static bool has_to_end(const VhostUserSession *s)
{
    return s->vu->export.stopping || load_relaxed(&s->violation);
}

/* The table is full, so the need is the limit and what this frontend may still bring. */
static void explain_fd_shortage(VhostUserSession *s)
{
    uint64_t needed = SOCKET_MAX_FDS;
    struct rlimit limit = { 0 };

    for (unsigned i = 0; i < s->vdev->num_queues; i++) {
        needed +=
            (s->vdev->vqs[i].kick_fd < 0) + (s->rings[i].call_fd < 0) + (s->rings[i].err_fd < 0);
    }
    getrlimit(RLIMIT_NOFILE, &limit);
    needed += limit.rlim_cur;
    g_clear_pointer(&s->failure, error_free);
    error_setg(&s->failure,
               "up to %" PRIu64 " file descriptors are needed, %d for each queue, but the limit is "
               "%" PRIu64 "; raise it with 'ulimit -n' or systemd's LimitNOFILE=",
               needed, VHOST_USER_RING_FDS, (uint64_t)limit.rlim_cur);
}

/* True if the socket is ready. Context: without the BQL. */
static bool poll_socket(VhostUserSession *s, short events, int timeout)
{
    struct pollfd fds[] = { { s->vu->wake_fd, POLLIN }, { s->sock, events } };
    eventfd_t ignored;

    poll(fds, G_N_ELEMENTS(fds), timeout);
    if (fds[0].revents) {
        eventfd_read(s->vu->wake_fd, &ignored);
    }
    return fds[1].revents;
}

/* In the middle of a message. Context: without the BQL. */
static bool wait_for_frontend(SocketWaiter *waiter, int sock, short events, Error **errp)
{
    VhostUserSession *s = container_of(waiter, VhostUserSession, waiter);

    bql_lock();
    bool ending = has_to_end(s);

    bql_unlock();
    if (ending) {
        return false;
    }
    if (is_due(s->transfer_ns)) {
        return error_setg(errp,
                          events == POLLIN ? "it left a message unfinished for %d s"
                                           : "it read no reply for %d s",
                          SOCKET_TIMEOUT_S);
    }
    poll_socket(s, events, ms_until(s->transfer_ns));
    return true;
}

static SocketWaiter *begin_transfer(VhostUserSession *s)
{
    s->transfer_ns = clock_ns() + SOCKET_TIMEOUT_S * NS_PER_S;
    return &s->waiter;
}

/* False when the frontend has left or has to. */
static bool serve_one(VhostUserSession *s)
{
    int timeout = ms_until(s->settle_ns ?: s->take_image_ns ?: s->log_reply_ns);
    VhostUserMsg msg;
    bool reply = false;

    bql_unlock();
    bool readable = poll_socket(s, POLLIN, timeout);
    int got = readable ? vhost_user_recv(s->sock, &msg, begin_transfer(s), &s->failure) : 0;

    bql_lock();
    session_await_visit(s);
    if (got <= 0) {
        return !readable && (!is_due(s->log_reply_ns) || session_check_log_reply(s, &s->failure));
    }
    if (s->log_reply_ns && !session_check_log_reply(s, &s->failure)) {
        vhost_user_close_fds(&msg);
        return false;
    }

    bool ok = session_dispatch(s, &msg, &reply, &s->failure);

    if (reply) {
        bql_unlock();
        ok &= vhost_user_send(s->sock, &msg, begin_transfer(s), &s->failure);
        bql_lock();
        session_await_visit(s);
    }
    vhost_user_close_fds(&msg);
    return ok;
}

static VhostUserSession *session_new(VhostUserExport *vu, int sock)
{
    unsigned queues = vu->vdev->num_queues;
    VhostUserSession *s = g_malloc0(sizeof(*s) + queues * sizeof(SessionRing));

    s->vu = vu;
    s->vdev = vu->vdev;
    s->sock = sock;
    s->backend_sock = -1;
    s->waiter.wait = wait_for_frontend;
    s->account = mapping_account_new();
    s->regions = g_array_new(false, false, sizeof(SessionRegion));
    for (unsigned i = 0; i < queues; i++) {
        s->rings[i].call_fd = s->rings[i].err_fd = -1;
        vu->vdev->vqs[i].size = 0;
    }
    return s;
}

static void report_end(VhostUserSession *s)
{
    const char *why = load_relaxed(&s->violation);

    if (s->failure && s->failure->code == EMFILE) {
        explain_fd_shortage(s);
    }
    if (!why && s->failure) {
        why = s->failure->message;
    }
    bool abrupt = !s->vu->export.stopping && session_any_ring_started(s);

    if ((!why && !abrupt) || !rate_limit_allow(&s->vu->log_limit)) {
        return;
    }
    if (why) {
        error_report("%s: dropping the frontend: %s", s->vdev->name, why);
    } else {
        note_report("%s: the frontend left without stopping its rings", s->vdev->name);
    }
}

/* The socket stays open until this is done, so the frontend never sees us gone while we write. */
static void session_end(VhostUserSession *s)
{
    VirtIODevice *vdev = s->vdev;

    for (unsigned i = 0; i < vdev->num_queues; i++) {
        s->rings[i].started = false;
    }
    session_stop_rings(s);
    session_leave_images(s);
    session_await_visit(s);
    virtio_reset(vdev);
    session_free_memory(s);
    for (unsigned i = 0; i < vdev->num_queues; i++) {
        virtqueue_set_kick_fd(&vdev->vqs[i], -1);
        close_fd(&s->rings[i].call_fd);
        close_fd(&s->rings[i].err_fd);
    }
    close_fd(&s->backend_sock);
    error_free(s->failure);
}

void session_run(VhostUserExport *vu, int sock)
{
    g_autofree VhostUserSession *s = session_new(vu, sock);

    vu->session = s;
    while (!has_to_end(s) && serve_one(s)) {
        if (is_due(s->settle_ns)) {
            session_settle_memory(s);
        }
        if (is_due(s->take_image_ns) && !s->settle_ns) {
            s->take_image_ns = 0;
            if (!session_start_rings(s, &s->failure)) {
                break;
            }
        }
    }
    report_end(s);
    if (!has_to_end(s) && !s->failure) {
        guest_record_part(vu->record, !session_any_ring_started(s));
    }
    session_end(s);
    vu->session = NULL;
}
