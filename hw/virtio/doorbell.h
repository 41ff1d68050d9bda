/*
 * A queue's doorbell, which becomes an ioeventfd when it is first rung.
 *
 * Each registration costs the kernel a copy of its table of doorbells, so a queue that the guest
 * never uses has none. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/virtio/virtio.h"

typedef struct VirtQueueDoorbell {
    Doorbell where;
    bool tried, registered;
} VirtQueueDoorbell;

/* The driver's kick has taken an exit at @where. Spare it the next ones, if possible. */
void doorbell_register(VirtQueueDoorbell *doorbell, VirtQueue *vq, Doorbell where);
/* Before the address goes away, and before virtio_stop(). */
void doorbell_release(VirtQueueDoorbell *doorbell, VirtQueue *vq);
