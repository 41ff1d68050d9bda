/*
 * The event queue of virtio-scsi: disks that come, go or change their size.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/bus.h"

typedef struct Delivery {
    VirtQueue *vq;
    struct virtio_scsi_event event;
} Delivery;

/* An event that finds no buffer is lost. The next one says so, and the driver scans the bus. */
static void deliver(VirtQueue *vq, struct virtio_scsi_event event)
{
    VirtIOSCSI *scsi = VIRTIO_SCSI(vq->vdev);
    VirtQueueElement *elem = virtqueue_pop(vq);

    if (!elem) {
        store_relaxed(&scsi->events_missed, true);
        return;
    }
    if (elem->in_len < sizeof(event)) {
        virtqueue_drop(elem, "a buffer is too short for a SCSI event");
        return;
    }
    if (atomic_swap(&scsi->events_missed, false)) {
        event.event |= VIRTIO_SCSI_T_EVENTS_MISSED;
    }
    virtqueue_push(elem, iov_from_buf(elem->in, elem->in_num, 0, &event, sizeof(event)));
}

void virtio_scsi_events_refilled(VirtQueue *vq)
{
    if (load_relaxed(&VIRTIO_SCSI(vq->vdev)->events_missed)) {
        deliver(vq, (struct virtio_scsi_event){ .event = VIRTIO_SCSI_T_NO_EVENT });
    }
}

static void run_delivery(void *opaque)
{
    const Delivery *delivery = opaque;

    deliver(delivery->vq, delivery->event);
}

void virtio_scsi_send_event(const SCSIDisk *disk, uint32_t type, uint32_t reason)
{
    VirtIODevice *vdev = &SCSI_CONTROLLER(disk->bus)->vdev;
    unsigned lun = disk->conf.lun;
    Delivery delivery = {
        .vq = &vdev->vqs[VIRTIO_SCSI_EVENT_QUEUE],
        .event = { .event = type, .lun = { 1, disk->conf.target }, .reason = reason },
    };

    if (virtio_has_feature(vdev, type == VIRTIO_SCSI_T_PARAM_CHANGE ? VIRTIO_SCSI_F_CHANGE
                                                                    : VIRTIO_SCSI_F_HOTPLUG)) {
        put_be(delivery.event.lun + 2, 2, scsi_lun_encode(lun));
        iothread_call(delivery.vq->thread, run_delivery, &delivery);
    }
}
