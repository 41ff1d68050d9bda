/*
 * A vhost-user export's life: its device, its socket and its thread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/vhost-user/session.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

/* The listening socket, the wake-up, the record, a connection, and its channel back. */
#define EXPORT_FDS 5
#define ACCEPT_RETRY_MS 100
/* Or a frontend that was dropped for stalling an iothread could do so again at once. */
#define STALL_PAUSE_MS 1000

const Prop vhost_user_export_props[] = {
    PROP(UINT, "num-queues", VhostUserExport, num_queues, NULL,
         "the most request queues to accept; else all that the frontend asks for", .min = 1,
         .max = VHOST_USER_MAX_RINGS),
    PROP(STRING, "announce", VhostUserExport, announcement, NULL,
         "a file that has to be made anew for each guest that starts, as 'virtlane hook' does"),
    { 0 },
};

bool vhost_user_export_prepare(VhostUserExport *vu, VirtIODevice *vdev, unsigned fixed,
                               Error **errp)
{
    unsigned room = VHOST_USER_MAX_RINGS - fixed;

    vu->vdev = vdev;
    vu->disks = g_ptr_array_new();
    vu->wake_fd = -1;
    if (vu->num_queues > room) {
        return error_setg(errp, "num-queues must be 1..%u", room);
    }
    if (!export_prepare_vdev(&vu->export, vdev, &vhost_user_transport, errp)) {
        return false;
    }
    vdev->conf.notify_on_empty = vdev->conf.any_layout = vdev->conf.packed = true;
    /* Queues that nobody has promised to use are paid for when a frontend brings them. */
    vdev->plan = (QueuePlan){
        .fixed = fixed,
        .count = vu->num_queues ?: room,
        .fds = EXPORT_FDS + VHOST_USER_RING_FDS * (fixed + (vu->num_queues ?: 1)),
    };
    return true;
}

bool vhost_user_export_start_device(VhostUserExport *vu, Error **errp)
{
    VirtIODevice *vdev = vu->vdev;

    for (unsigned i = 0; i < vdev->num_queues; i++) {
        vdev->vqs[i].max_size = VIRTQUEUE_SPEC_MAX_SIZE; /* the frontend chooses */
    }
    vu->vdev_started = virtio_start(vdev, errp);
    return vu->vdev_started;
}

bool vhost_user_export_add_disk(VhostUserExport *vu, BlockBackend *blk, bool writable, Error **errp)
{
    g_ptr_array_add(vu->disks, blk);
    vu->standby |= !blk_is_active(blk);
    return export_check_writable(blk, writable, errp);
}

/* The next connection, or -1 if the thread was woken or there is none after all. */
static int accept_frontend(VhostUserExport *vu, uint64_t not_before_ns)
{
    struct pollfd fds[] = { { vu->wake_fd, POLLIN }, { vu->listener.fd, POLLIN } };
    int pause_ms = clock_ms_until(not_before_ns);
    eventfd_t ignored;

    poll(fds, pause_ms ? 1 : G_N_ELEMENTS(fds), pause_ms ?: -1);
    if (fds[0].revents) {
        eventfd_read(vu->wake_fd, &ignored);
    }
    if (!fds[1].revents || fds[0].revents) {
        return -1;
    }
    int sock = accept4(vu->listener.fd, NULL, NULL, SOCK_CLOEXEC);

    if (sock < 0 && errno != EAGAIN) {
        if (rate_limit_allow(&vu->log_limit)) {
            error_report("%s: cannot accept a frontend: %s", vu->vdev->name, strerror(errno));
        }
        poll(fds, 1, ACCEPT_RETRY_MS);
    }
    return sock;
}

/* Hanging up makes a guest's start fail, and one that runs try again. */
static bool greet(VhostUserExport *vu, int sock)
{
    struct ucred peer = { 0 };
    Error *err = NULL;

    getsockopt(sock, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
    if (guest_record_greet(vu->record, peer.pid, vu->announcement, &err)) {
        vu->short_log_reply &= vu->peer == peer.pid;
        vu->peer = peer.pid;
        return true;
    }
    if (rate_limit_allow(&vu->log_limit)) {
        error_prepend(&err, "%s: refusing a frontend: ", vu->vdev->name);
        error_report_err(g_steal_pointer(&err));
    }
    error_free(err);
    return false;
}

/* A second frontend waits in the socket's backlog until the first has left. */
static void *export_thread(void *opaque)
{
    VhostUserExport *vu = opaque;
    uint64_t not_before_ns = 0;

    bql_lock();
    while (!vu->export.stopping) {
        bql_unlock();
        AUTO_CLOSE int sock = accept_frontend(vu, not_before_ns);

        bql_lock();
        if (sock >= 0 && greet(vu, sock)) {
            session_run(vu, sock);
            not_before_ns =
                atomic_swap(&vu->blocked, false) ? clock_ns() + STALL_PAUSE_MS * NS_PER_MS : 0;
        }
    }
    bql_unlock();
    return NULL;
}

bool vhost_user_export_listen(VhostUserExport *vu, Error **errp)
{
    g_autofree char *name = g_strconcat("export ", vu->export.conf.id, NULL);

    vu->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (vu->wake_fd < 0) {
        return error_setg_errno(errp, errno, "cannot create an eventfd");
    }
    if (!listener_open(&vu->listener, errp)) {
        return false;
    }
    g_autofree char *socket = listener_name(&vu->listener);

    vu->record = guest_record_open(socket, vu->disks);
    vu->thread_started = thread_start(&vu->thread, name, export_thread, vu, errp);
    return vu->thread_started;
}

bool vhost_user_export_has_client(Export *export)
{
    return container_of(export, VhostUserExport, export)->session;
}

void vhost_user_export_describe(Export *export, json_t *info)
{
    json_object_set_new(info, "connected", json_boolean(vhost_user_export_has_client(export)));
}

void vhost_user_export_request_stop(Export *export)
{
    eventfd_write(container_of(export, VhostUserExport, export)->wake_fd, 1);
}

void vhost_user_export_stop(Export *export)
{
    VhostUserExport *vu = container_of(export, VhostUserExport, export);

    if (!vu->vdev) {
        return;
    }
    if (vu->thread_started) {
        bql_unlock();
        pthread_join(vu->thread, NULL);
        bql_lock();
    }
    g_clear_pointer(&vu->record, guest_record_close);
    /* Before the image's lock goes, on which a successor waits before it takes the socket. */
    listener_close(&vu->listener);
    export_finalize_vdev(vu->vdev, vu->vdev_started);
    g_ptr_array_unref(vu->disks);
    close_fd(&vu->wake_fd);
}
