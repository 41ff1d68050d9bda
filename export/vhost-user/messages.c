/*
 * The table of vhost-user messages, and those about features and the configuration space.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/vhost-user/session.h"
#include "util/trace.h"

/* A frontend that reconnects expects what it was offered before, so no release takes one away. */
#define PROTOCOL_FEATURES                                                                          \
    (BIT(VHOST_USER_PROTOCOL_F_MQ) | BIT(VHOST_USER_PROTOCOL_F_LOG_SHMFD) |                        \
     BIT(VHOST_USER_PROTOCOL_F_REPLY_ACK) | BIT(VHOST_USER_PROTOCOL_F_BACKEND_REQ) |               \
     BIT(VHOST_USER_PROTOCOL_F_CONFIG) | BIT(VHOST_USER_PROTOCOL_F_INFLIGHT_SHMFD) |               \
     BIT(VHOST_USER_PROTOCOL_F_CONFIGURE_MEM_SLOTS))
#define TRANSPORT_FEATURES (BIT(VHOST_USER_F_LOG_ALL) | BIT(VHOST_USER_F_PROTOCOL_FEATURES))
/* QEMU passes on some bits that it offered the guest by itself. None changes how a ring works. */
#define FRONTEND_FEATURES ((BIT(VIRTIO_F_NOTIFY_ON_EMPTY) - 1) | BIT(VIRTIO_F_RING_RESET))
#define CONFIG_HEADER offsetof(VhostUserConfig, bytes)
#define CONFIG_MMIO_OFFSET 0x100

static bool reply_u64(VhostUserMsg *msg, uint64_t value)
{
    msg->u64 = value;
    msg->hdr.size = sizeof(value);
    return true;
}

static bool get_features(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    return reply_u64(msg, s->vdev->host_features | TRANSPORT_FEATURES);
}

static bool set_features(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    VirtIODevice *vdev = s->vdev;
    uint64_t unknown = msg->u64 & ~(vdev->host_features | TRANSPORT_FEATURES | FRONTEND_FEATURES);

    if (unknown) {
        return error_setg(errp, "the features %#" PRIx64 " were not offered", unknown);
    }
    if (!session_any_ring_started(s)) {
        virtio_set_features(vdev, msg->u64);
    } else if ((msg->u64 & vdev->host_features) != vdev->guest_features) {
        return error_setg(errp, "the features cannot change while a ring is started");
    }
    s->features = msg->u64;
    session_update_log(s);
    return session_start_rings(s, errp);
}

static bool get_protocol_features(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    /* QEMU warns about a backend that offers CONFIG for a device whose space it keeps itself. */
    return reply_u64(msg, PROTOCOL_FEATURES &
                              ~(s->vu->no_config ? BIT(VHOST_USER_PROTOCOL_F_CONFIG) : 0));
}

static bool set_protocol_features(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    if (msg->u64 & ~PROTOCOL_FEATURES) {
        return error_setg(errp, "the protocol features %#" PRIx64 " were not offered",
                          msg->u64 & ~PROTOCOL_FEATURES);
    }
    s->protocol_features = msg->u64;
    return true;
}

static bool get_queue_num(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    return reply_u64(msg, s->vdev->num_queues);
}

static bool get_max_mem_slots(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    return reply_u64(msg, VHOST_USER_MAX_MEM_SLOTS);
}

/* The connection is the ownership; and signalling the log's eventfd is up to the backend. */
static bool nothing_to_do(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    return true;
}

static bool reset_owner(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    for (unsigned i = 0; i < s->vdev->num_queues; i++) {
        s->vdev->vqs[i].enabled = s->rings[i].started = false;
    }
    session_stop_rings(s);
    return true;
}

static bool set_backend_req_fd(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    close_fd(&s->backend_sock);
    s->backend_sock = g_steal_fd(&msg->fds[0]);
    return true;
}

/* Cloud Hypervisor and Firecracker count from 0x100, where virtio-mmio has the space. */
static uint32_t config_offset(const VhostUserConfig *config)
{
    return config->offset - (config->offset >= CONFIG_MMIO_OFFSET ? CONFIG_MMIO_OFFSET : 0);
}

static bool check_config(const VhostUserMsg *msg, Error **errp)
{
    const VhostUserConfig *config = &msg->config;

    if (config->size != msg->hdr.size - CONFIG_HEADER ||
        config_offset(config) > VHOST_USER_MAX_CONFIG - config->size) {
        return error_setg(errp,
                          "%" PRIu32 " bytes at %" PRIu32 " do not fit the message or the space",
                          config->size, config->offset);
    }
    return true;
}

static bool get_config(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    uint8_t space[VIRTIO_CONFIG_MAX] = { 0 }; /* a newer frontend asks for fields that we lack */

    if (!check_config(msg, errp)) {
        return false;
    }
    s->vdev->ops->read_config(s->vdev, space);
    s->config_read = true;
    memcpy(msg->config.bytes, space + config_offset(&msg->config), msg->config.size);
    return true;
}

/* Whatever a guest could write here would be lost at a restart, so no field is writable. */
static bool set_config(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    return check_config(msg, errp) &&
           error_setg_errno(errp, EROFS, "the configuration space cannot be written");
}

enum {
    REPLIES = 1 << 0,
    ONE_FD = 1 << 1,
    ANY_FDS = 1 << 2,    /* the handler counts them */
    LONGER = 1 << 3,     /* .size is the least */
    RING = 1 << 4,       /* the payload starts with a ring's index */
    RING_AND_FD = 1 << 5 /* the payload is an index and the flag that no descriptor comes */
};

typedef struct MessageType {
    const char *name;
    MessageHandler *handler;
    size_t size;
    unsigned flags;
} MessageType;

#define MESSAGE(name, handler, size, flags) [VHOST_USER_##name] = { #name, handler, size, flags }
#define U64 sizeof(uint64_t)
#define STATE sizeof(VhostUserVringState)
/* Some frontends send the padding at its end, and some do not. */
#define INFLIGHT offsetof(VhostUserInflight, padding)

static const MessageType message_types[] = {
    MESSAGE(GET_FEATURES, get_features, 0, REPLIES),
    MESSAGE(SET_FEATURES, set_features, U64, 0),
    MESSAGE(SET_OWNER, nothing_to_do, 0, 0),
    MESSAGE(RESET_OWNER, reset_owner, 0, 0),
    MESSAGE(SET_MEM_TABLE, session_set_mem_table, offsetof(VhostUserMemTable, regions),
            LONGER | ANY_FDS),
    MESSAGE(SET_LOG_BASE, session_set_log_base, sizeof(VhostUserLog), ONE_FD | REPLIES),
    MESSAGE(SET_LOG_FD, nothing_to_do, 0, LONGER | ONE_FD),
    MESSAGE(SET_VRING_NUM, session_set_vring_num, STATE, RING),
    MESSAGE(SET_VRING_ADDR, session_set_vring_addr, sizeof(VhostUserVringAddr), RING),
    MESSAGE(SET_VRING_BASE, session_set_vring_base, STATE, RING),
    MESSAGE(GET_VRING_BASE, session_get_vring_base, STATE, RING | REPLIES),
    MESSAGE(SET_VRING_KICK, session_set_vring_kick, U64, RING_AND_FD),
    MESSAGE(SET_VRING_CALL, session_set_vring_call, U64, RING_AND_FD),
    MESSAGE(SET_VRING_ERR, session_set_vring_err, U64, RING_AND_FD),
    MESSAGE(GET_PROTOCOL_FEATURES, get_protocol_features, 0, REPLIES),
    MESSAGE(SET_PROTOCOL_FEATURES, set_protocol_features, U64, 0),
    MESSAGE(GET_QUEUE_NUM, get_queue_num, 0, REPLIES),
    MESSAGE(SET_VRING_ENABLE, session_set_vring_enable, STATE, RING),
    MESSAGE(SET_BACKEND_REQ_FD, set_backend_req_fd, 0, ONE_FD),
    MESSAGE(GET_CONFIG, get_config, CONFIG_HEADER, LONGER | REPLIES),
    MESSAGE(SET_CONFIG, set_config, CONFIG_HEADER, LONGER),
    MESSAGE(GET_INFLIGHT_FD, session_get_inflight_fd, INFLIGHT, LONGER | REPLIES),
    MESSAGE(SET_INFLIGHT_FD, session_set_inflight_fd, INFLIGHT, LONGER | ONE_FD),
    MESSAGE(GET_MAX_MEM_SLOTS, get_max_mem_slots, 0, REPLIES),
    MESSAGE(ADD_MEM_REG, session_add_mem_reg, sizeof(VhostUserMemReg), ONE_FD),
    /* Older QEMUs send the region's descriptor with it. */
    MESSAGE(REM_MEM_REG, session_rem_mem_reg, sizeof(VhostUserMemReg), ANY_FDS),
};

static bool check_shape(const VhostUserSession *s, const MessageType *type, const VhostUserMsg *msg,
                        Error **errp)
{
    unsigned fds = type->flags & ONE_FD ? 1 : 0;
    uint64_t ring = type->flags & RING ? msg->state.index : 0;

    if (type->flags & LONGER ? msg->hdr.size < type->size : msg->hdr.size != type->size) {
        return error_setg(errp, "its payload has %" PRIu32 " bytes, not %zu", msg->hdr.size,
                          type->size);
    }
    if (type->flags & RING_AND_FD) {
        fds = !(msg->u64 & VHOST_USER_VRING_NO_FD);
        ring = msg->u64 & ~(uint64_t)VHOST_USER_VRING_NO_FD;
    }
    if (!(type->flags & ANY_FDS) && msg->nfds != fds) {
        return error_setg(errp, "it brings %u file descriptors, not %u", msg->nfds, fds);
    }
    if (ring >= s->vdev->num_queues) {
        return error_setg(errp, "ring %" PRIu64 " does not exist: the export has %u", ring,
                          s->vdev->num_queues);
    }
    return true;
}

bool session_dispatch(VhostUserSession *s, VhostUserMsg *msg, bool *reply, Error **errp)
{
    uint32_t request = msg->hdr.request;
    const MessageType *type =
        request < G_N_ELEMENTS(message_types) ? &message_types[request] : NULL;
    bool wants_ack = msg->hdr.flags & VHOST_USER_NEED_REPLY;
    Error *err = NULL;

    if (!type || !type->handler) {
        return error_setg(
            errp, "message %" PRIu32 " is unknown, or of a feature that was not offered", request);
    }
    TRACE(vhost_user_message, s->vdev->name, request);
    if (request != VHOST_USER_ADD_MEM_REG && request != VHOST_USER_REM_MEM_REG) {
        session_settle_memory(s);
    }
    bool ok = check_shape(s, type, msg, &err) && type->handler(s, msg, &err);

    if (type->flags & ONE_FD || !(type->flags & REPLIES)) {
        vhost_user_close_fds(msg); /* those that came with it do not go back */
    }
    msg->hdr.flags = VHOST_USER_REPLY;
    if (type->flags & REPLIES) {
        *reply = ok;
    } else if (wants_ack && session_has(s, VHOST_USER_PROTOCOL_F_REPLY_ACK)) {
        *reply = reply_u64(msg, !ok);
    }
    /* A guest can cause that one, so it is refused without ending the connection. */
    if (request == VHOST_USER_SET_CONFIG && err && err->code == EROFS) {
        error_free(err);
        return true;
    }
    error_prepend(&err, "%s: ", type->name);
    error_propagate(errp, err);
    return ok;
}
