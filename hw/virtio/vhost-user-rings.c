/*
 * Handing the rings to a vhost-user backend, and getting them back.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/vhost-user-private.h"
#include "util/peer-event.h"

#define SETTLE_PAUSE_US 500
/* A packed ring's base has the available position in its low half, and the used one above. */
#define PACKED_BASE_USED_SHIFT 16

static bool send_features(VhostUser *vu, Error **errp)
{
    uint64_t features = vhost_acked_features(&vu->vhost) |
                        (vu->link->features & BIT(VHOST_USER_F_PROTOCOL_FEATURES)) |
                        (vu->log ? BIT(VHOST_USER_F_LOG_ALL) : 0);

    return vhost_user_link_set(vu->link, VHOST_USER_MSG(SET_FEATURES, u64, features), -1, errp);
}

static bool send_memory(VhostUser *vu, Error **errp)
{
    const Machine *machine = vu->vhost.vdev.dev->machine;
    const GuestMemory *memory = machine->memory;
    VhostUserMsg msg = { .hdr = { VHOST_USER_SET_MEM_TABLE } };

    if (vu->link->has_memory && vu->vhost.memory_serial == machine->memory_serial) {
        return true;
    }
    for (unsigned i = 0; i < memory->count; i++) {
        const GuestRegion *region = &memory->regions[i];

        if (region->fd >= 0) {
            assert(msg.nfds < VHOST_USER_MAX_TABLE_REGIONS);
            msg.table.regions[msg.table.count++] =
                (VhostUserRegion){ region->addr, region->size, (uintptr_t)region->host,
                                   region->fd_offset };
            msg.fds[msg.nfds++] = region->fd;
        }
    }
    msg.hdr.size = offsetof(VhostUserMemTable, regions) + msg.nfds * sizeof(VhostUserRegion);
    vu->link->has_memory = true;
    vu->vhost.memory_serial = machine->memory_serial;
    return vhost_user_link_set(vu->link, &msg, -1, errp);
}

static bool send_log(VhostUser *vu, Error **errp)
{
    VhostUserMsg *msg = VHOST_USER_MSG(SET_LOG_BASE, log, { .mmap_size = vu->log_size });

    if (!vu->log || vu->link->has_log) {
        return true;
    }
    msg->fds[msg->nfds++] = vu->log_fd;
    vu->link->has_log = true;
    return vhost_user_link_get(vu->link, msg, 0, NULL, errp);
}

/* The frontend only keeps the region alive from one backend to the next, and never maps it. */
static bool send_inflight(VhostUser *vu, Error **errp)
{
    const VirtIODevice *vdev = &vu->vhost.vdev;
    VhostUserInflight region = { .num_queues = vdev->num_queues,
                                 .queue_size = vdev->vqs[0].max_size };

    if (!vhost_user_link_has(vu->link, VHOST_USER_PROTOCOL_F_INFLIGHT_SHMFD)) {
        return true;
    }
    if (vu->inflight.fd < 0) {
        VhostUserMsg *msg = VHOST_USER_MSG(GET_INFLIGHT_FD, inflight, region);

        if (!vhost_user_link_get(vu->link, msg, offsetof(VhostUserInflight, padding),
                                 &vu->inflight.fd, errp)) {
            return false;
        }
        vu->inflight.size = msg->inflight.mmap_size;
        vu->inflight.offset = msg->inflight.mmap_offset;
    }
    if (!vu->inflight.size || vu->inflight.fd < 0) {
        close_fd(&vu->inflight.fd);
        return true;
    }
    region.mmap_size = vu->inflight.size;
    region.mmap_offset = vu->inflight.offset;
    return vhost_user_link_set(vu->link, VHOST_USER_MSG(SET_INFLIGHT_FD, inflight, region),
                               vu->inflight.fd, errp);
}

static bool send_addresses(VhostUser *vu, unsigned index, Error **errp)
{
    const VhostRing *ring = &vu->vhost.rings[index];
    const VhostUserVringAddr addr = {
        .index = index,
        .flags = vu->log ? VHOST_USER_VRING_F_LOG : 0,
        .desc = (uintptr_t)ring->desc,
        .used = (uintptr_t)ring->device,
        .avail = (uintptr_t)ring->driver,
        .log = vu->vhost.vdev.vqs[index].device_addr,
    };

    return vhost_user_link_set(vu->link, VHOST_USER_MSG(SET_VRING_ADDR, addr, addr), -1, errp);
}

static bool send_ring(VhostUser *vu, unsigned i, Error **errp)
{
    const VhostRing *ring = &vu->vhost.rings[i];
    const VirtQueue *vq = &vu->vhost.vdev.vqs[i];
    VhostUserLink *link = vu->link;

    return vhost_user_link_set(link, VHOST_USER_MSG(SET_VRING_NUM, state, { i, ring->size }), -1,
                               errp) &&
           vhost_user_link_set(link, VHOST_USER_MSG(SET_VRING_BASE, state, { i, vq->base }), -1,
                               errp) &&
           send_addresses(vu, i, errp) &&
           vhost_user_link_set(link, VHOST_USER_MSG(SET_VRING_CALL, u64, i), ring->call_fd, errp) &&
           vhost_user_link_set(link, VHOST_USER_MSG(SET_VRING_ERR, u64, i), vu->error_fd, errp) &&
           vhost_user_link_set(link, VHOST_USER_MSG(SET_VRING_KICK, u64, i), vq->kick_fd, errp) &&
           (!(link->features & BIT(VHOST_USER_F_PROTOCOL_FEATURES)) ||
            vhost_user_link_set(link, VHOST_USER_MSG(SET_VRING_ENABLE, state, { i, 1 }), -1, errp));
}

static bool for_each_ring(VhostUser *vu, bool (*fn)(VhostUser *vu, unsigned index, Error **errp),
                          Error **errp)
{
    for (unsigned i = 0; i < vu->vhost.vdev.num_queues; i++) {
        if (vu->vhost.rings[i].size && !fn(vu, i, errp)) {
            return false;
        }
    }
    return true;
}

/*
 * A split ring goes on from its last completion, and the inflight region knows which of the
 * requests before that are open. A packed ring's position is in the region alone.
 */
static bool recover_position(VhostUser *vu, unsigned index, Error **errp)
{
    if (vu->vhost.packed) {
        return vu->inflight.fd >= 0;
    }
    vu->vhost.vdev.vqs[index].base = vhost_ring_used_idx(&vu->vhost.rings[index]);
    return true;
}

bool vhost_user_run_rings(VhostUser *vu, Error **errp)
{
    if (vu->rings_lost && !for_each_ring(vu, recover_position, NULL)) {
        virtio_error(&vu->vhost.vdev, "the last backend kept no record of its packed rings");
        return true;
    }
    vu->stopped_under_log = false;
    if (!send_features(vu, errp) || !send_inflight(vu, errp) || !send_memory(vu, errp) ||
        !send_log(vu, errp)) {
        return false;
    }
    vu->rings_running = true;
    if (!for_each_ring(vu, send_ring, errp) || !vhost_user_link_sync(vu->link, errp)) {
        return false;
    }
    vu->rings_lost = vu->rings_busy = false;
    vhost_wake_rings(&vu->vhost);
    return true;
}

bool vhost_user_update_logging(VhostUser *vu, Error **errp)
{
    return send_memory(vu, errp) && send_log(vu, errp) && send_features(vu, errp) &&
           (!vu->rings_running || for_each_ring(vu, send_addresses, errp)) &&
           vhost_user_link_sync(vu->link, errp);
}

static bool ring_is_enabled(VhostUser *vu, unsigned index, Error **errp)
{
    return vu->vhost.vdev.vqs[index].enabled;
}

bool vhost_user_start_rings(VirtIODevice *vdev, Error **errp)
{
    VhostUser *vu = vhost_user_of(vdev);
    Error *err = NULL;

    /* A legacy driver can take one ring away, and its next one must not meet the old record. */
    if (!vu->rings_lost && !vu->rings_busy && !for_each_ring(vu, ring_is_enabled, NULL)) {
        close_fd(&vu->inflight.fd);
    }
    if (!vhost_prepare_rings(&vu->vhost, errp)) {
        return false;
    }
    vu->rings_wanted = true;
    if (vu->link) {
        vhost_user_link_begin(vu->link);
        if (!vhost_user_run_rings(vu, &err)) {
            vhost_user_drop_link(vu, err);
        }
    }
    return true;
}

bool vhost_user_get_base(VhostUser *vu, unsigned index, uint32_t *base, Error **errp)
{
    VhostUserMsg *msg = VHOST_USER_MSG(GET_VRING_BASE, state, { index });

    if (!vhost_user_link_get(vu->link, msg, sizeof(msg->state), NULL, errp)) {
        return false;
    }
    if (msg->state.index != index) {
        return error_setg(errp, "the backend stopped ring %u in place of %u", msg->state.index,
                          index);
    }
    *base = vu->vhost.packed ? msg->state.num : (uint16_t)msg->state.num;
    return true;
}

static bool stop_ring(VhostUser *vu, unsigned index, Error **errp)
{
    return vhost_user_get_base(vu, index, &vu->vhost.vdev.vqs[index].base, errp);
}

/* Is every request complete that the backend has taken from the stopped ring? */
static bool ring_is_idle(VhostUser *vu, unsigned index, Error **errp)
{
    uint32_t base = vu->vhost.vdev.vqs[index].base;

    if (vu->vhost.packed) {
        return (uint16_t)base == base >> PACKED_BASE_USED_SHIFT;
    }
    return base == vhost_ring_used_idx(&vu->vhost.rings[index]);
}

/*
 * qemu-storage-daemon answers GET_VRING_BASE before its requests are complete. A backend with an
 * inflight region may leave requests there on purpose, and is not waited for.
 */
static bool rings_settle(VhostUser *vu)
{
    while (!for_each_ring(vu, ring_is_idle, NULL)) {
        if (vu->inflight.fd >= 0 || vu->vhost.packed || clock_ns() > vu->link->deadline_ns) {
            return false;
        }
        WITHOUT_BQL();

        g_usleep(SETTLE_PAUSE_US);
    }
    return true;
}

void vhost_user_stop_rings(VirtIODevice *vdev)
{
    VhostUser *vu = vhost_user_of(vdev);
    Error *err = NULL;

    vu->rings_wanted = false;
    if (!vu->rings_running) {
        return;
    }
    vhost_user_link_begin(vu->link);
    if (!for_each_ring(vu, stop_ring, &err)) {
        vhost_user_drop_link(vu, err);
        return;
    }
    vu->rings_running = false;
    vu->stopped_under_log = vu->log;
    vu->rings_busy = !rings_settle(vu);
}

void vhost_user_reset(VirtIODevice *vdev)
{
    VhostUser *vu = vhost_user_of(vdev);

    /* A backend that wakes up must not serve, into memory that is reused, what it slept through. */
    if (vu->rings_lost && !vdev->dma_off) {
        vhost_retract_rings(&vu->vhost);
    }
    if (vu->log) {
        vhost_mark_rings_dirty(&vu->vhost);
    }
    vu->rings_lost = vu->rings_busy = false;
    close_fd(&vu->inflight.fd);
    peer_event_take(vu->error_fd);
    vhost_reset(&vu->vhost);
}
