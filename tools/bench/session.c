/*
 * Sets a vhost-user backend up for the bench's memory and rings.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "session.h"

#include <sys/eventfd.h>

#define WANTED_PROTOCOL                                                                            \
    (BIT(VHOST_USER_PROTOCOL_F_MQ) | BIT(VHOST_USER_PROTOCOL_F_REPLY_ACK) |                        \
     BIT(VHOST_USER_PROTOCOL_F_CONFIG) | BIT(VHOST_USER_PROTOCOL_F_INFLIGHT_SHMFD))

bool session_connect(Session *session, const char *path, uint64_t timeout_ns, Error **errp)
{
    uint32_t timeout_ms = MIN(DIV_ROUND_UP(timeout_ns, NS_PER_MS), INT32_MAX);
    VhostUserLink *link;
    int sock;

    session_disconnect(session);
    sock = unix_connect(path, errp);
    link = session->link = sock < 0 ? NULL : vhost_user_link_new(sock, timeout_ms, NULL, errp);
    if (!link) {
        return false;
    }
    link->wanted_protocol = WANTED_PROTOCOL;
    link->timeout_option = "--timeout";
    if (!vhost_user_link_handshake(link, errp)) {
        if (!link->features) {
            error_append_hint(errp, "a vhost-user backend serves one frontend at a time");
        }
        return false;
    }
    return link->features & BIT(VHOST_USER_F_PROTOCOL_FEATURES) ||
           error_setg(errp, "the backend has no protocol features, so it serves no disk");
}

void session_disconnect(Session *session)
{
    g_clear_pointer(&session->link, vhost_user_link_free);
}

/* The link, with the whole timeout before it. */
static VhostUserLink *begin(Session *session)
{
    vhost_user_link_begin(session->link);
    return session->link;
}

bool session_get_config(Session *session, void *config, uint32_t size, Error **errp)
{
    uint32_t payload = offsetof(VhostUserConfig, bytes) + size;
    VhostUserMsg msg = { .hdr = { VHOST_USER_GET_CONFIG, 0, payload }, .config.size = size };

    if (!vhost_user_link_has(session->link, VHOST_USER_PROTOCOL_F_CONFIG)) {
        return error_setg(errp, "the backend has no configuration space");
    }
    if (!vhost_user_link_get(begin(session), &msg, payload, NULL, errp)) {
        return false;
    }
    memcpy(config, msg.config.bytes, size);
    return true;
}

static bool get_inflight(Session *session, unsigned rings, unsigned ring_size, Error **errp)
{
    VhostUserInflight region = { .num_queues = rings, .queue_size = ring_size };
    VhostUserMsg *msg = VHOST_USER_MSG(GET_INFLIGHT_FD, inflight, region);

    if (!vhost_user_link_get(session->link, msg, offsetof(VhostUserInflight, num_queues),
                             &session->inflight_fd, errp)) {
        return false;
    }
    region.mmap_size = msg->inflight.mmap_size;
    region.mmap_offset = msg->inflight.mmap_offset;
    session->inflight = region;
    if (!region.mmap_size) {
        close_fd(&session->inflight_fd);
    }
    return true;
}

bool session_set_features(Session *session, uint64_t features, unsigned rings, unsigned ring_size,
                          Error **errp)
{
    VhostUserLink *link = begin(session);

    features |= BIT(VHOST_USER_F_PROTOCOL_FEATURES);
    if (features & ~link->features) {
        return error_setg(errp, "the backend lacks the virtio features 0x%" PRIx64,
                          features & ~link->features);
    }
    if (!vhost_user_link_set(link, VHOST_USER_MSG(SET_FEATURES, u64, features), -1, errp)) {
        return false;
    }
    if (!vhost_user_link_has(link, VHOST_USER_PROTOCOL_F_INFLIGHT_SHMFD)) {
        return true;
    }
    if (session->inflight_fd < 0 && !get_inflight(session, rings, ring_size, errp)) {
        return false;
    }
    return session->inflight_fd < 0 ||
           vhost_user_link_set(link, VHOST_USER_MSG(SET_INFLIGHT_FD, inflight, session->inflight),
                               session->inflight_fd, errp);
}

bool session_set_memory(Session *session, int fd, void *ram, size_t size, Error **errp)
{
    VhostUserMsg msg = {
        .hdr = { VHOST_USER_SET_MEM_TABLE, 0, offsetof(VhostUserMemTable, regions[1]) },
        .table = { .count = 1, .regions = { { 0, size, (uintptr_t)ram, 0 } } },
    };

    return vhost_user_link_set(begin(session), &msg, fd, errp);
}

bool session_start_ring(Session *session, unsigned index, const DriverRing *ring, int kick_fd,
                        int call_fd, Error **errp)
{
    VhostUserLink *link = begin(session);
    VhostUserVringState size = { index, ring->size }, base = { index, driver_ring_base(ring) };
    VhostUserVringState enable = { index, 1 };
    VhostUserVringAddr addr = {
        .index = index,
        .desc = (uintptr_t)ring->desc,
        .used = (uintptr_t)ring->device,
        .avail = (uintptr_t)ring->driver,
    };

    if (!vhost_user_link_set(link, VHOST_USER_MSG(SET_VRING_NUM, state, size), -1, errp) ||
        !vhost_user_link_set(link, VHOST_USER_MSG(SET_VRING_BASE, state, base), -1, errp) ||
        !vhost_user_link_set(link, VHOST_USER_MSG(SET_VRING_ADDR, addr, addr), -1, errp) ||
        !vhost_user_link_set(link, VHOST_USER_MSG(SET_VRING_CALL, u64, index), call_fd, errp) ||
        !vhost_user_link_set(link, VHOST_USER_MSG(SET_VRING_KICK, u64, index), kick_fd, errp) ||
        !vhost_user_link_set(link, VHOST_USER_MSG(SET_VRING_ENABLE, state, enable), -1, errp)) {
        return false;
    }
    /* The last backend may have taken a kick with it. */
    eventfd_write(kick_fd, 1);
    return true;
}

bool session_stop_ring(Session *session, unsigned index, Error **errp)
{
    VhostUserMsg *msg = VHOST_USER_MSG(GET_VRING_BASE, state, { index });

    return vhost_user_link_get(begin(session), msg, sizeof(msg->state), NULL, errp);
}
