/*
 * Serving virtio-blk requests. Context: the queue's iothread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/block/virtio-blk.h"

#include <linux/virtio_blk.h>

static inline VirtIOBlock *virtio_blk_of(VirtIODevice *vdev)
{
    return container_of(vdev, VirtIOBlock, vdev);
}

void virtio_blk_handle(VirtQueueElement *elem);
void virtio_blk_fail(VirtQueueElement *elem);
