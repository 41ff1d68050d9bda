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

static bool give_ring(int fd, unsigned index, const VhostRing *ring, const VirtQueue *vq, bool logs,
                      Error **errp)
{
    struct vhost_vring_state size = { index, ring->size }, base = { index, vq->base };
    struct vhost_vring_file kick = { index, vq->kick_fd }, call = { index, ring->call_fd };
    struct vhost_vring_addr addr = {
        .index = index,
        .flags = logs ? BIT(VHOST_VRING_F_LOG) : 0,
        .desc_user_addr = (uintptr_t)ring->desc,
        .used_user_addr = (uintptr_t)ring->device,
        .avail_user_addr = (uintptr_t)ring->driver,
        .log_guest_addr = vq->device_addr,
    };

    return VHOST_IOCTL(fd, VHOST_SET_VRING_NUM, &size, errp) &&
           VHOST_IOCTL(fd, VHOST_SET_VRING_BASE, &base, errp) &&
           VHOST_IOCTL(fd, VHOST_SET_VRING_ADDR, &addr, errp) &&
           VHOST_IOCTL(fd, VHOST_SET_VRING_CALL, &call, errp) &&
           VHOST_IOCTL(fd, VHOST_SET_VRING_KICK, &kick, errp);
}

static bool set_log(int fd, const DirtyLog *log, Error **errp)
{
    uint64_t base = (uintptr_t)log->bits;

    return VHOST_IOCTL(fd, VHOST_SET_LOG_BASE, &base, errp);
}

bool vhost_kernel_give_part(VhostKernelPart part, const VhostDev *vhost, uint64_t features,
                            Error **errp)
{
    const Machine *machine = vhost->vdev.dev->machine;
    bool logs = features & BIT(VHOST_F_LOG_ALL);

    if (!set_memory(part.fd, machine->memory, errp) ||
        (logs && !set_log(part.fd, machine->dirty_log, errp)) ||
        !VHOST_IOCTL(part.fd, VHOST_SET_FEATURES, &features, errp)) {
        return false;
    }
    for (unsigned i = 0; i < part.count; i++) {
        const VhostRing *ring = &vhost->rings[part.first + i];

        if (ring->size &&
            !give_ring(part.fd, i, ring, &vhost->vdev.vqs[part.first + i], logs, errp)) {
            return false;
        }
    }
    return true;
}

void vhost_kernel_take_part(VhostKernelPart part, VhostDev *vhost)
{
    for (unsigned i = 0; i < part.count; i++) {
        struct vhost_vring_state base = { i };

        if (!vhost->rings[part.first + i].size) {
            continue;
        }
        if (ioctl(part.fd, VHOST_GET_VRING_BASE, &base) == 0) {
            vhost->vdev.vqs[part.first + i].base = base.num;
        }
        /* The kernel writes to every ring that has an address, even if the next driver has none. */
        ioctl(part.fd, VHOST_SET_VRING_KICK, &(struct vhost_vring_file){ i, VHOST_FILE_UNBIND });
        ioctl(part.fd, VHOST_SET_VRING_ADDR, &(struct vhost_vring_addr){ i });
    }
}

bool vhost_kernel_give_rings(int fd, VhostDev *vhost, Error **errp)
{
    return vhost_prepare_rings(vhost, errp) &&
           vhost_kernel_give_part((VhostKernelPart){ fd, 0, vhost->vdev.num_queues }, vhost,
                                  vhost_acked_features(vhost), errp);
}

void vhost_kernel_take_rings(int fd, VhostDev *vhost)
{
    vhost_kernel_take_part((VhostKernelPart){ fd, 0, vhost->vdev.num_queues }, vhost);
}
