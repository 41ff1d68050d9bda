/*
 * A queue's doorbell, which becomes an ioeventfd when it is first rung.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "doorbell.h"
#include "hw/core/interrupts.h"

void doorbell_register(VirtQueueDoorbell *doorbell, VirtQueue *vq, Doorbell where)
{
    Machine *machine = vq->vdev->dev->machine;
    int fd;

    if (doorbell->tried || !vq->enabled || !machine_has_ioeventfds(machine)) {
        return;
    }
    /* It fails if the guest has put two BARs in one place. Then kicks go on taking exits. */
    fd = virtqueue_kick_fd(vq);
    doorbell->tried = true;
    doorbell->where = where;
    doorbell->registered = fd >= 0 && !machine_set_ioeventfd(machine, &where, fd, true);
}

void doorbell_release(VirtQueueDoorbell *doorbell, VirtQueue *vq)
{
    Machine *machine = vq->vdev->dev->machine;

    if (doorbell->registered) {
        machine_set_ioeventfd(machine, &doorbell->where, vq->kick_fd, false);
    }
    *doorbell = (VirtQueueDoorbell){};
}
