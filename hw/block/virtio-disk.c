/*
 * What virtio-blk and virtio-scsi share: how the block layer meets the virtio core.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/block/virtio-disk.h"

#include "hw/core/runstate.h"

BlockChannel **virtio_disk_channels(const VirtIODevice *vdev, BlockBackend *blk, Error **errp)
{
    g_autofree BlockChannel **channels = g_new(BlockChannel *, vdev->num_lanes);

    for (unsigned lane = 0; lane < vdev->num_lanes; lane++) {
        channels[lane] = blk_channel(blk, virtio_lane_thread(vdev, lane), errp);
        if (!channels[lane]) {
            return NULL;
        }
    }
    return g_steal_pointer(&channels);
}

void virtio_disk_active_changed(VirtIODevice *vdev, bool active)
{
    if (vdev->transport->active_changed) {
        vdev->transport->active_changed(vdev, active);
    }
}

/* The device is the owner of its backends. */
void virtio_disk_quiesce(VirtIODevice *vdev, VirtIOQuiesce how)
{
    static const BlockPace paces[] = {
        [VIRTIO_QUIESCE_WAIT] = BLOCK_PACE_KEEP,
        [VIRTIO_QUIESCE_RECALL] = BLOCK_PACE_RECALL,
        [VIRTIO_QUIESCE_FINISH] = BLOCK_PACE_BYPASS,
    };

    block_pace(vdev, paces[how]);
}

/* A machine pauses until its operator has made room. A guest that runs elsewhere cannot. */
void virtio_disk_held(VirtIODevice *vdev)
{
    if (vdev->transport->remote_guest) {
        virtio_retry_later(vdev);
    } else if (!vdev->paused) {
        runstate_request(RUN_REQUEST_IO_ERROR);
    }
}
