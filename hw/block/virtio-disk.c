/*
 * What virtio-blk and virtio-scsi share: how the block layer meets the virtio core.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/block/virtio-disk.h"

#include "block/backend.h"
#include "hw/core/runstate.h"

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
