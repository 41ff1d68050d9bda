/*
 * The frontend of a vhost driver in the kernel, whatever its device type. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/virtio/vhost.h"

/* Become the owner of the vhost device @fd, and learn its features and how many rings it has. */
bool vhost_kernel_attach(int fd, uint64_t *features, unsigned *rings, Error **errp);
/* Give ring @index a thread of its own. The error's code is ENOTTY if the kernel cannot. */
bool vhost_kernel_add_worker(int fd, unsigned index, Error **errp);

/* Hand over RAM and the enabled queues. The device type then makes the kernel serve them. */
bool vhost_kernel_give_rings(int fd, VhostDev *vhost, Error **errp);
/* When the kernel serves them no more: store their positions, and make it forget them. */
void vhost_kernel_take_rings(int fd, VhostDev *vhost);

/* Where a device needs several descriptors: one, with the queues that are its rings 0, 1, ... */
typedef struct VhostKernelPart {
    int fd;
    unsigned first, count;
} VhostKernelPart;

/*
 * The same two steps for a part, after vhost_prepare_rings(). With VHOST_F_LOG_ALL in @features,
 * the kernel writes to the machine's dirty log until it no longer serves the rings.
 */
bool vhost_kernel_give_part(VhostKernelPart part, const VhostDev *vhost, uint64_t features,
                            Error **errp);
void vhost_kernel_take_part(VhostKernelPart part, VhostDev *vhost);
