/*
 * The ioctls that all of the kernel's vhost drivers have.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/vhost-kernel.h"

#include "util/linux-compat.h"

#include <sys/ioctl.h>

#define VHOST_IOCTL(fd, request, arg, errp)                                                        \
    (ioctl(fd, request, arg) == 0 || error_setg_errno(errp, errno, #request " failed"))

bool vhost_kernel_attach(int fd, uint64_t *features, unsigned *rings, Error **errp)
{
    struct vhost_vring_state state = {};

    /* The kernel connects no backend without a memory table, but an empty one will do. */
    if (!VHOST_IOCTL(fd, VHOST_SET_OWNER, NULL, errp) ||
        !VHOST_IOCTL(fd, VHOST_SET_MEM_TABLE, &(struct vhost_memory){}, errp) ||
        !VHOST_IOCTL(fd, VHOST_GET_FEATURES, features, errp)) {
        return false;
    }
    /* No ioctl tells the count, but each refuses a ring beyond it. */
    while (state.index < VIRTIO_QUEUE_MAX && ioctl(fd, VHOST_GET_VRING_BASE, &state) == 0) {
        state.index++;
    }
    *rings = state.index;
    return true;
}

static bool set_memory(int fd, const GuestMemory *memory, Error **errp)
{
    g_autofree struct vhost_memory *table =
        g_malloc0(sizeof(*table) + memory->count * sizeof(table->regions[0]));

    table->nregions = memory->count;
    for (unsigned i = 0; i < memory->count; i++) {
        table->regions[i].guest_phys_addr = memory->regions[i].addr;
        table->regions[i].memory_size = memory->regions[i].size;
        table->regions[i].userspace_addr = (uintptr_t)memory->regions[i].host;
    }
    return VHOST_IOCTL(fd, VHOST_SET_MEM_TABLE, table, errp);
}

bool vhost_kernel_add_worker(int fd, unsigned index, Error **errp)
{
    struct vhost_worker_state worker = {};
    struct vhost_vring_worker binding = { .index = index };

    if (!VHOST_IOCTL(fd, VHOST_NEW_WORKER, &worker, errp)) {
        return false;
    }
    binding.worker_id = worker.worker_id;
    return VHOST_IOCTL(fd, VHOST_ATTACH_VRING_WORKER, &binding, errp);
}

static bool give_ring(int fd, const VhostRing *ring, const VirtQueue *vq, Error **errp)
{
    struct vhost_vring_state size = { vq->index, ring->size }, base = { vq->index, vq->base };
    struct vhost_vring_file kick = { vq->index, vq->kick_fd }, call = { vq->index, ring->call_fd };
    struct vhost_vring_addr addr = {
        .index = vq->index,
        .desc_user_addr = (uintptr_t)ring->desc,
        .used_user_addr = (uintptr_t)ring->device,
        .avail_user_addr = (uintptr_t)ring->driver,
    };

    return VHOST_IOCTL(fd, VHOST_SET_VRING_NUM, &size, errp) &&
           VHOST_IOCTL(fd, VHOST_SET_VRING_BASE, &base, errp) &&
           VHOST_IOCTL(fd, VHOST_SET_VRING_ADDR, &addr, errp) &&
           VHOST_IOCTL(fd, VHOST_SET_VRING_CALL, &call, errp) &&
           VHOST_IOCTL(fd, VHOST_SET_VRING_KICK, &kick, errp);
}

bool vhost_kernel_give_rings(int fd, VhostDev *vhost, Error **errp)
{
    uint64_t features = vhost_acked_features(vhost);

    if (!vhost_prepare_rings(vhost, errp) ||
        !set_memory(fd, vhost->vdev.dev->machine->memory, errp) ||
        !VHOST_IOCTL(fd, VHOST_SET_FEATURES, &features, errp)) {
        return false;
    }
    for (unsigned i = 0; i < vhost->vdev.num_queues; i++) {
        if (vhost->rings[i].size && !give_ring(fd, &vhost->rings[i], &vhost->vdev.vqs[i], errp)) {
            return false;
        }
    }
    return true;
}

void vhost_kernel_take_rings(int fd, VhostDev *vhost)
{
    for (unsigned i = 0; i < vhost->vdev.num_queues; i++) {
        struct vhost_vring_state base = { i };

        if (!vhost->rings[i].size) {
            continue;
        }
        if (ioctl(fd, VHOST_GET_VRING_BASE, &base) == 0) {
            vhost->vdev.vqs[i].base = base.num;
        }
        /* The kernel writes to every ring that has an address, even if the next driver has none. */
        ioctl(fd, VHOST_SET_VRING_KICK, &(struct vhost_vring_file){ i, VHOST_FILE_UNBIND });
        ioctl(fd, VHOST_SET_VRING_ADDR, &(struct vhost_vring_addr){ i });
    }
}
