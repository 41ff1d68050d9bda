/*
 * Hands the pairs of virtio-net to the kernel's vhost-net, with a descriptor for each.
 *
 * The control queue stays here. So do the pairs while the kernel cannot serve them, and a stopped
 * ring is the same whoever has served it: a guest can migrate between hosts with and without vhost.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/vhost-kernel.h"
#include "virtio-net-internal.h"

#include <linux/vhost.h>
#include <sys/ioctl.h>

/* What changes the rings or the header's size. The tap sees to the offloads. */
#define KERNEL_FEATURES                                                                            \
    (BIT(VIRTIO_F_NOTIFY_ON_EMPTY) | BIT(VIRTIO_RING_F_INDIRECT_DESC) |                            \
     BIT(VIRTIO_RING_F_EVENT_IDX) | BIT(VIRTIO_F_VERSION_1) | BIT(VIRTIO_NET_F_MRG_RXBUF))

static VhostKernelPart part_of(const VirtIONet *net, unsigned pair)
{
    return (VhostKernelPart){ netdev_queue(net->netdev, pair)->vhost_fd, pair * QUEUES_PER_PAIR,
                              QUEUES_PER_PAIR };
}

bool net_vhost_attach(VirtIONet *net, Error **errp)
{
    vhost_start(&net->vhost);
    for (unsigned i = 0; i < net->num_pairs; i++) {
        uint64_t features;
        unsigned rings;

        if (!vhost_kernel_attach(part_of(net, i).fd, &features, &rings, errp)) {
            error_prepend(errp, "vhost-net: ");
            return false;
        }
    }
    return true;
}

/* The netdev may get another NIC. */
void net_vhost_detach(VirtIONet *net)
{
    for (unsigned i = 0; i < net->num_pairs; i++) {
        ioctl(part_of(net, i).fd, VHOST_RESET_OWNER, NULL);
    }
    vhost_stop(&net->vhost);
}

/* The kernel knows neither packed rings, nor a link that is down. */
bool net_vhost_backend_takes(const VirtQueue *vq)
{
    const VirtIONet *net = net_of(vq->vdev);

    return vq->index < net_control_index(net) && !net->link_down &&
           !net_has_feature(net, VIRTIO_F_RING_PACKED);
}

/* With -1, this returns when the kernel has left the pair's rings. */
static bool set_tap(const VirtIONet *net, VhostKernelPart part, int tap, Error **errp)
{
    for (unsigned i = 0; i < part.count; i++) {
        if (net->vhost.rings[part.first + i].size &&
            ioctl(part.fd, VHOST_NET_SET_BACKEND, &(struct vhost_vring_file){ i, tap })) {
            return error_setg_errno(errp, errno, "vhost-net does not take the tap");
        }
    }
    return true;
}

static bool start_pair(VirtIONet *net, unsigned pair, Error **errp)
{
    const VirtIODevice *vdev = &net->vhost.vdev;
    VhostKernelPart part = part_of(net, pair);
    uint64_t features = (vdev->guest_features & KERNEL_FEATURES) |
                        (vdev->dev->machine->dirty_log ? BIT(VHOST_F_LOG_ALL) : 0);

    if (!net_vhost_backend_takes(&vdev->vqs[part.first])) {
        return true;
    }
    pair_rest(net->pairs[pair]);
    return vhost_kernel_give_part(part, &net->vhost, features, errp) &&
           set_tap(net, part, netdev_queue(net->netdev, pair)->fd, errp);
}

void net_vhost_stop_rings(VirtIODevice *vdev)
{
    VirtIONet *net = net_of(vdev);

    for (unsigned i = 0; i < net->num_pairs; i++) {
        set_tap(net, part_of(net, i), VHOST_FILE_UNBIND, NULL);
        vhost_kernel_take_part(part_of(net, i), &net->vhost);
    }
    /* This passes on the interrupts that wait in the call descriptors, so that they are saved. */
    vhost_reset(&net->vhost);
}

bool net_vhost_start_rings(VirtIODevice *vdev, Error **errp)
{
    VirtIONet *net = net_of(vdev);

    if (!vhost_prepare_rings(&net->vhost, errp)) {
        return false;
    }
    for (unsigned i = 0; i < net->num_pairs; i++) {
        if (!start_pair(net, i, errp)) {
            net_vhost_stop_rings(vdev);
            return false;
        }
    }
    vhost_wake_rings(&net->vhost);
    return true;
}

bool net_vhost_set_dirty_logging(VirtIODevice *vdev, bool on, Error **errp)
{
    virtio_restart_vhost(vdev);
    return true;
}
