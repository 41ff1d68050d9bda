/*
 * The frontend's side of a vhost-user connection.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/vhost-user-link.h"

#include <poll.h>
#include <sys/socket.h>

#define PROTOCOL_FEATURES                                                                          \
    (BIT(VHOST_USER_PROTOCOL_F_MQ) | BIT(VHOST_USER_PROTOCOL_F_LOG_SHMFD) |                        \
     BIT(VHOST_USER_PROTOCOL_F_REPLY_ACK) | BIT(VHOST_USER_PROTOCOL_F_CONFIG) |                    \
     BIT(VHOST_USER_PROTOCOL_F_INFLIGHT_SHMFD))
#define SILENT_PROCESS_TIMEOUT_MS 50

#define BARE_MSG(request) (&(VhostUserMsg){ .hdr = { VHOST_USER_##request } })

/*
 * A process that has just missed a deadline and has said nothing since. It may serve a hundred
 * disks, and the machine must not wait out the whole time for each.
 */
static struct {
    pid_t pid;
    uint64_t until_ns;
} silent;

void vhost_user_link_begin(VhostUserLink *link)
{
    uint32_t timeout_ms = link->timeout_ms;
    uint64_t now = clock_ns();

    if (link->pid && link->pid == silent.pid && now < silent.until_ns) {
        timeout_ms = MIN(timeout_ms, SILENT_PROCESS_TIMEOUT_MS);
    }
    link->deadline_ns = now + timeout_ms * NS_PER_MS;
}

/* Sleep until one of @fds is ready. */
static bool wait_for(VhostUserLink *link, struct pollfd *fds, unsigned count, Error **errp)
{
    for (int left; (left = clock_ms_until(link->deadline_ns));) {
        WITHOUT_BQL();

        if (poll(fds, count, left) > 0) {
            return true;
        }
    }
    silent.pid = link->pid;
    silent.until_ns = clock_ns() + link->timeout_ms * NS_PER_MS;
    error_set(errp, ETIMEDOUT, "the backend did not answer within %u ms", link->timeout_ms);
    error_append_hint(errp, "if it is only slow, raise %s", link->timeout_option);
    return false;
}

/* The deadline is the exchange's, so a backend that sends a message in drips gains no time. */
static bool wait_for_socket(SocketWaiter *waiter, int sock, short events, Error **errp)
{
    return wait_for(container_of(waiter, VhostUserLink, waiter), &(struct pollfd){ sock, events },
                    1, errp);
}

bool vhost_user_link_serve(VhostUserLink *link, Error **errp)
{
    VhostUserMsg msg;
    int got;

    if (poll(&(struct pollfd){ link->channel, POLLIN }, 1, 0) <= 0) {
        return true;
    }
    got = vhost_user_recv(link->channel, &msg, &link->waiter, errp);
    if (got <= 0) {
        close_fd(&link->channel);
        return got == 0;
    }
    vhost_user_close_fds(&msg);
    msg.u64 = msg.hdr.request != VHOST_USER_BACKEND_CONFIG_CHANGE_MSG;
    if (!msg.u64) {
        main_loop_post(link->config_changed);
    }
    if (!(msg.hdr.flags & VHOST_USER_NEED_REPLY)) {
        return true;
    }
    msg.hdr.flags = VHOST_USER_REPLY;
    msg.hdr.size = sizeof(msg.u64);
    msg.nfds = 0;
    return vhost_user_send(link->channel, &msg, &link->waiter, errp);
}

/* The backend may not answer before its own request has its reply. */
static bool serve_until_reply(VhostUserLink *link, Error **errp)
{
    struct pollfd fds[] = { { link->sock, POLLIN }, { -1, POLLIN } };

    while (!fds[0].revents) {
        fds[1].fd = link->channel;
        if (!wait_for(link, fds, G_N_ELEMENTS(fds), errp) ||
            (fds[1].revents && !vhost_user_link_serve(link, errp))) {
            return false;
        }
    }
    return true;
}

static bool receive_reply(VhostUserLink *link, VhostUserMsg *msg, size_t size, int *fd,
                          Error **errp)
{
    uint32_t request = msg->hdr.request;
    int got =
        serve_until_reply(link, errp) ? vhost_user_recv(link->sock, msg, &link->waiter, errp) : -1;
    bool valid;

    if (got <= 0) {
        return got == 0 && error_setg(errp, "the backend hung up");
    }
    if (link->pid && link->pid == silent.pid) {
        silent.pid = 0;
        vhost_user_link_begin(link);
    }
    valid =
        msg->hdr.request == request && (msg->hdr.flags & VHOST_USER_REPLY) && msg->hdr.size >= size;
    if (valid && fd) {
        *fd = msg->nfds ? g_steal_fd(&msg->fds[0]) : -1;
    }
    vhost_user_close_fds(msg);
    return valid || error_setg(errp, "the backend's reply to request %u is malformed", request);
}

bool vhost_user_link_get(VhostUserLink *link, VhostUserMsg *msg, size_t size, int *fd, Error **errp)
{
    return vhost_user_send(link->sock, msg, &link->waiter, errp) &&
           receive_reply(link, msg, size, fd, errp);
}

bool vhost_user_link_set(VhostUserLink *link, VhostUserMsg *msg, int fd, Error **errp)
{
    if (fd >= 0) {
        msg->fds[msg->nfds++] = fd;
    }
    if (!vhost_user_link_has(link, VHOST_USER_PROTOCOL_F_REPLY_ACK)) {
        return vhost_user_send(link->sock, msg, &link->waiter, errp);
    }
    msg->hdr.flags = VHOST_USER_NEED_REPLY;
    return vhost_user_link_get(link, msg, sizeof(msg->u64), NULL, errp) &&
           (!msg->u64 || error_setg(errp, "the backend refused request %u", msg->hdr.request));
}

static bool get_number(VhostUserLink *link, VhostUserMsg *msg, uint64_t *value, Error **errp)
{
    bool answered = vhost_user_link_get(link, msg, sizeof(msg->u64), NULL, errp);

    *value = msg->u64;
    return answered;
}

bool vhost_user_link_sync(VhostUserLink *link, Error **errp)
{
    uint64_t features;

    return vhost_user_link_has(link, VHOST_USER_PROTOCOL_F_REPLY_ACK) ||
           get_number(link, BARE_MSG(GET_FEATURES), &features, errp);
}

static bool negotiate_protocol(VhostUserLink *link, Error **errp)
{
    uint64_t offered, queues = 1;

    if (!get_number(link, BARE_MSG(GET_PROTOCOL_FEATURES), &offered, errp) ||
        !vhost_user_link_set(
            link, VHOST_USER_MSG(SET_PROTOCOL_FEATURES, u64, offered & link->wanted_protocol), -1,
            errp)) {
        return false;
    }
    link->protocol = offered & link->wanted_protocol;
    if (vhost_user_link_has(link, VHOST_USER_PROTOCOL_F_MQ) &&
        !get_number(link, BARE_MSG(GET_QUEUE_NUM), &queues, errp)) {
        return false;
    }
    link->queues = MIN(queues, UINT32_MAX);
    return queues || error_setg(errp, "the backend offers no queue");
}

static bool open_channel(VhostUserLink *link, Error **errp)
{
    AUTO_CLOSE int theirs = -1;
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair)) {
        return error_setg_errno(errp, errno, "cannot make a socket for the backend's requests");
    }
    link->channel = pair[0];
    theirs = pair[1];
    return vhost_user_link_set(link, BARE_MSG(SET_BACKEND_REQ_FD), theirs, errp);
}

bool vhost_user_link_handshake(VhostUserLink *link, Error **errp)
{
    VhostUserMsg *hello = BARE_MSG(GET_FEATURES);

    vhost_user_link_begin(link);
    if (!receive_reply(link, hello, sizeof(hello->u64), NULL, errp)) {
        return false;
    }
    link->features = hello->u64;
    link->queues = 1;
    if ((link->features & BIT(VHOST_USER_F_PROTOCOL_FEATURES)) && !negotiate_protocol(link, errp)) {
        return false;
    }
    return vhost_user_link_set(link, BARE_MSG(SET_OWNER), -1, errp) &&
           (!vhost_user_link_has(link, VHOST_USER_PROTOCOL_F_BACKEND_REQ) ||
            open_channel(link, errp));
}

VhostUserLink *vhost_user_link_new(int sock, uint32_t timeout_ms, Work *config_changed,
                                   Error **errp)
{
    VhostUserLink *link = g_new0(VhostUserLink, 1);
    struct ucred peer = {};

    getsockopt(sock, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
    link->sock = sock;
    link->channel = -1;
    link->waiter.wait = wait_for_socket;
    link->config_changed = config_changed;
    link->pid = peer.pid;
    link->timeout_ms = timeout_ms;
    link->timeout_option = "backend-timeout-ms";
    link->wanted_protocol =
        PROTOCOL_FEATURES | (config_changed ? BIT(VHOST_USER_PROTOCOL_F_BACKEND_REQ) : 0);
    if (!vhost_user_send(sock, BARE_MSG(GET_FEATURES), NULL, errp)) {
        g_clear_pointer(&link, vhost_user_link_free);
    }
    return link;
}

void vhost_user_link_free(VhostUserLink *link)
{
    if (link->config_changed) {
        main_loop_cancel(link->config_changed);
    }
    close_fd(&link->sock);
    close_fd(&link->channel);
    g_free(link);
}
