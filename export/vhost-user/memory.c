/*
 * The memory that a vhost-user frontend shares: guest RAM, the dirty log, and the inflight region.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/vhost-user/session.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#define SETTLE_NS (20 * NS_PER_MS)
#define LOG_REPLY_NS (2 * NS_PER_S)

/* Context: a signal handler, on any thread. */
static void file_truncated(void *opaque)
{
    session_abandon(opaque, "it shrank a memory file that was in use");
}

static HostMapping *map_shared(VhostUserSession *s, int fd, uint64_t offset, uint64_t size,
                               Error **errp)
{
    g_autoptr(HostMapping) mapping = host_mapping_from_fd(fd, offset, size, true, errp);

    return mapping && host_mapping_charge(mapping, s->account, errp) &&
                   host_mapping_guard(mapping, file_truncated, s, errp)
               ? g_steal_pointer(&mapping)
               : NULL;
}

/* ---- Guest RAM ---- */

static SessionRegion *region_at(const VhostUserSession *s, unsigned i)
{
    return &g_array_index(s->regions, SessionRegion, i);
}

bool session_translate(const VhostUserSession *s, uint64_t user_addr, uint64_t *guest_addr)
{
    for (unsigned i = 0; i < s->regions->len; i++) {
        const VhostUserRegion *wire = &region_at(s, i)->wire;

        if (user_addr - wire->user_addr < wire->size) {
            *guest_addr = wire->guest_addr + (user_addr - wire->user_addr);
            return true;
        }
    }
    return false;
}

static bool add_region(VhostUserSession *s, const VhostUserRegion *wire, int fd, Error **errp)
{
    if (s->regions->len == VHOST_USER_MAX_MEM_SLOTS) {
        return error_setg(errp, "all %d memory slots are in use", VHOST_USER_MAX_MEM_SLOTS);
    }
    SessionRegion region = { *wire, map_shared(s, fd, wire->mmap_offset, wire->size, errp) };

    if (region.mapping) {
        g_array_append_val(s->regions, region);
    }
    return region.mapping;
}

/* Requests in flight keep the mapping alive, through the map that they began on. */
static void remove_region(VhostUserSession *s, unsigned i)
{
    host_mapping_unref(region_at(s, i)->mapping);
    g_array_remove_index(s->regions, i);
}

static void remove_all_regions(VhostUserSession *s)
{
    while (s->regions->len) {
        remove_region(s, s->regions->len - 1);
    }
}

static bool commit_regions(VhostUserSession *s, Error **errp)
{
    g_autofree GuestRegion *regions = g_new(GuestRegion, s->regions->len);

    for (unsigned i = 0; i < s->regions->len; i++) {
        const SessionRegion *region = region_at(s, i);

        regions[i] = (GuestRegion){
            .addr = region->wire.guest_addr,
            .size = region->wire.size,
            .host = host_mapping_base(region->mapping),
            .mapping = region->mapping,
            .fd = -1,
        };
    }
    GuestMemory *memory = guest_memory_new(regions, s->regions->len, errp);

    if (!memory) {
        return false;
    }
    if (s->settle_ns) {
        s->settle_ns = clock_ns() + SETTLE_NS;
    }
    virtio_set_memory(s->vdev, s->settle_ns ? NULL : memory);
    guest_memory_unref(memory);
    return true;
}

void session_settle_memory(VhostUserSession *s)
{
    if (s->settle_ns) {
        s->settle_ns = 0;
        commit_regions(s, NULL); /* it has been checked */
    }
}

bool session_set_mem_table(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    const VhostUserMemTable *table = &msg->table;

    if (table->count != msg->nfds || msg->hdr.size < offsetof(VhostUserMemTable, regions) +
                                                         table->count * sizeof(VhostUserRegion)) {
        return error_setg(errp,
                          "it names %" PRIu32 " regions, in %" PRIu32 " bytes and %u descriptors",
                          table->count, msg->hdr.size, msg->nfds);
    }
    remove_all_regions(s);
    for (unsigned i = 0; i < table->count; i++) {
        if (!add_region(s, &table->regions[i], msg->fds[i], errp)) {
            return false;
        }
    }
    return commit_regions(s, errp);
}

bool session_add_mem_reg(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    return add_region(s, &msg->reg.region, msg->fds[0], errp) && commit_regions(s, errp);
}

bool session_rem_mem_reg(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    const VhostUserRegion *gone = &msg->reg.region;

    for (unsigned i = 0; i < s->regions->len; i++) {
        const VhostUserRegion *wire = &region_at(s, i)->wire;

        if (wire->guest_addr == gone->guest_addr && wire->size == gone->size &&
            wire->user_addr == gone->user_addr) {
            remove_region(s, i);
            s->settle_ns = clock_ns();
            return commit_regions(s, errp);
        }
    }
    return error_setg(errp, "there is no region of %#" PRIx64 " bytes at %#" PRIx64, gone->size,
                      gone->guest_addr);
}

/* ---- The dirty log ---- */

void session_update_log(VhostUserSession *s)
{
    virtio_set_dirty_log(s->vdev, session_is_logging(s) ? s->log : NULL);
}

static void replace_log(VhostUserSession *s, HostMapping *mapping, uint64_t bytes)
{
    HostMapping *old_mapping = s->log_mapping;
    DirtyLog *old_log = g_steal_pointer(&s->log);

    s->log_mapping = mapping;
    if (mapping) {
        s->log = g_new(DirtyLog, 1);
        *s->log = (DirtyLog){ host_mapping_base(mapping), bytes * CHAR_BIT };
    }
    session_update_log(s);
    g_free(old_log);
    host_mapping_unref(old_mapping);
}

/*
 * QEMU takes any reply to SET_LOG_BASE. rust-vmm's frontend waits for the request's own 16 bytes,
 * but before 0.16 reads 8, which have to be zeroes. Nothing tells them apart until that has failed.
 */
bool session_check_log_reply(VhostUserSession *s, Error **errp)
{
    int unread = 0;

    s->log_reply_ns = 0;
    if (ioctl(s->sock, SIOCOUTQ, &unread) < 0 || !unread) {
        return true;
    }
    s->vu->short_log_reply = true;
    return error_setg(errp, "it has left a part of a reply unread, as Cloud Hypervisor does up to "
                            "51; its migration has failed, and the next will work");
}

bool session_set_log_base(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    HostMapping *mapping =
        map_shared(s, msg->fds[0], msg->log.mmap_offset, msg->log.mmap_size, errp);

    if (!mapping) {
        return false;
    }
    replace_log(s, mapping, msg->log.mmap_size);
    if (s->vu->short_log_reply) {
        msg->u64 = 0;
        msg->hdr.size = sizeof(msg->u64);
    } else {
        s->log_reply_ns = clock_ns() + LOG_REPLY_NS;
    }
    return session_start_rings(s, errp);
}

/* ---- The inflight region ---- */

static bool check_inflight(const VhostUserSession *s, const VhostUserInflight *inflight,
                           Error **errp)
{
    if (!inflight->num_queues || inflight->num_queues > s->vdev->num_queues ||
        !inflight->queue_size || inflight->queue_size > VIRTQUEUE_SPEC_MAX_SIZE) {
        return error_setg(errp, "the export cannot have %u queues of %u entries",
                          inflight->num_queues, inflight->queue_size);
    }
    return !session_any_ring_started(s) || error_setg(errp, "a ring is started");
}

static bool use_inflight(VhostUserSession *s, const VhostUserInflight *inflight, int fd,
                         Error **errp)
{
    uint64_t stride = inflight->mmap_size / inflight->num_queues;

    if ((stride | inflight->mmap_offset) % sizeof(uint64_t)) {
        return error_setg(errp, "the records are not aligned");
    }
    HostMapping *mapping = map_shared(s, fd, inflight->mmap_offset, inflight->mmap_size, errp);

    if (!mapping) {
        return false;
    }
    host_mapping_unref(s->inflight_mapping);
    s->inflight_mapping = mapping;
    s->vdev->inflight = host_mapping_base(mapping);
    s->vdev->inflight_stride = stride;
    s->inflight_queues = inflight->num_queues;
    return true;
}

bool session_get_inflight_fd(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    VhostUserInflight *inflight = &msg->inflight;
    bool packed = virtio_has_feature(s->vdev, VIRTIO_F_RING_PACKED);

    if (!check_inflight(s, inflight, errp)) {
        return false;
    }
    /*
     * QEMU 10.0.13 names its queue-size here, but lets the guest have rings of its own maximum.
     * What a ring leaves unused takes no memory.
     */
    unsigned entries = MAX(inflight->queue_size, VIRTQUEUE_MAX_SIZE);

    inflight->mmap_offset = 0;
    inflight->mmap_size = inflight->num_queues * virtqueue_inflight_size(packed, entries);

    AUTO_CLOSE int fd = memfd_create("virtlane-inflight", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0 || ftruncate(fd, (off_t)inflight->mmap_size) ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)) {
        return error_setg_errno(errp, errno, "cannot create the region");
    }
    if (!use_inflight(s, inflight, fd, errp)) {
        return false;
    }
    msg->fds[msg->nfds++] = g_steal_fd(&fd);
    return true;
}

bool session_set_inflight_fd(VhostUserSession *s, VhostUserMsg *msg, Error **errp)
{
    return check_inflight(s, &msg->inflight, errp) &&
           use_inflight(s, &msg->inflight, msg->fds[0], errp);
}

void session_free_memory(VhostUserSession *s)
{
    remove_all_regions(s);
    g_array_unref(s->regions);
    virtio_set_memory(s->vdev, NULL);
    replace_log(s, NULL, 0);
    s->vdev->inflight = NULL;
    g_clear_pointer(&s->inflight_mapping, host_mapping_unref);
    mapping_account_unref(s->account);
}
