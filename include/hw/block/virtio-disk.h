/*
 * What virtio-blk and virtio-scsi share: how the block layer meets the virtio core.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/backend.h"
#include "hw/virtio/virtio.h"

/* A channel to @blk for each lane of @vdev. The array is the caller's; @blk keeps the channels. */
BlockChannel **virtio_disk_channels(const VirtIODevice *vdev, BlockBackend *blk, Error **errp);
/* Tell the transport that an image has been taken, or let go of. */
void virtio_disk_active_changed(VirtIODevice *vdev, bool active);

/* For the hooks of the same names in VirtIODeviceOps. */
void virtio_disk_quiesce(VirtIODevice *vdev, VirtIOQuiesce how);
void virtio_disk_held(VirtIODevice *vdev);
