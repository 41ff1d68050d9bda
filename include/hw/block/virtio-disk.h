/*
 * What virtio-blk and virtio-scsi share: how the block layer meets the virtio core.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/virtio/virtio.h"

/* For the hooks of the same names in VirtIODeviceOps. */
void virtio_disk_quiesce(VirtIODevice *vdev, VirtIOQuiesce how);
void virtio_disk_held(VirtIODevice *vdev);
