/*
 * virtio-rng on PCI: the driver posts buffers, and gets them back with random bytes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/virtio-pci.h"
#include "util/rng.h"

#define QUEUE_SIZE 8
#define BYTES_PER_BUFFER 4096
#define EMPTY_SOURCE_NS (20 * NS_PER_MS)

typedef struct VirtIORng {
    VirtIOPCIProxy proxy;
    VirtIODevice vdev;
    char *source_id;
    uint64_t max_bytes;
    uint32_t period_ms;
    Rng *source;

    /* The iothread's. */
    uint64_t quota, period_end_ns;
    IOTimer timer;
    bool waiting; /* for .timer */
} VirtIORng;

static VirtIORng *rng_of(VirtIODevice *vdev)
{
    return container_of(vdev, VirtIORng, vdev);
}

static void wait_until(VirtIORng *rng, uint64_t deadline_ns)
{
    rng->waiting = true;
    iothread_timer_start(rng->vdev.vqs->thread, &rng->timer, deadline_ns);
}

/* False if there is nothing for @elem now. */
static bool fill(VirtIORng *rng, VirtQueueElement *elem)
{
    uint8_t bytes[BYTES_PER_BUFFER];
    size_t size = MIN(MIN(elem->in_len, sizeof(bytes)), rng->quota);

    if (!elem->in_len) {
        virtqueue_drop(elem, "a buffer for random bytes is not writable");
        return true;
    }
    size = size ? rng_read(rng->source, bytes, size) : 0;
    if (!size) {
        virtqueue_unpop(elem);
        return false;
    }
    rng->quota -= size;
    virtqueue_push(elem, iov_from_buf(elem->in, elem->in_num, 0, bytes, size));
    return true;
}

static void refilled(VirtQueue *vq)
{
    VirtIORng *rng = rng_of(vq->vdev);
    uint64_t now = clock_ns();
    VirtQueueElement *elem;

    if (now >= rng->period_end_ns) {
        rng->period_end_ns = now + rng->period_ms * NS_PER_MS;
        rng->quota = rng->max_bytes;
    }
    for (unsigned done = 0; !rng->waiting && (elem = virtqueue_pop(vq));) {
        if (!fill(rng, elem)) {
            wait_until(rng, rng->quota ? now + EMPTY_SOURCE_NS : rng->period_end_ns);
        } else if (++done == QUEUE_SIZE) {
            wait_until(rng, now); /* the thread's other queues have their turn first */
        }
    }
}

static void timer_expired(IOTimer *timer)
{
    VirtIORng *rng = container_of(timer, VirtIORng, timer);

    rng->waiting = false;
    refilled(rng->vdev.vqs);
}

static void stopping(VirtQueue *vq)
{
    VirtIORng *rng = rng_of(vq->vdev);

    if (rng->waiting) {
        rng->waiting = false;
        iothread_timer_cancel(vq->thread, &rng->timer);
    }
}

static bool start(VirtIODevice *vdev, Error **errp)
{
    VirtIORng *rng = rng_of(vdev);

    rng->timer.fn = timer_expired;
    rng->source = rng_get(rng->source_id, errp);
    return rng->source;
}

static void stop(VirtIODevice *vdev)
{
    rng_put(rng_of(vdev)->source);
}

static bool realize(VirtIOPCIProxy *proxy, Error **errp)
{
    static const VirtIODeviceOps ops = { VIRTIO_ID_RNG, .start = start, .stop = stop };
    static const VirtQueueSpec queue = { VIRTQUEUE_RECEIVE, QUEUE_SIZE, .refilled = refilled,
                                         .stopping = stopping };
    VirtIORng *rng = container_of(proxy, VirtIORng, proxy);

    if (rng->source_id && !machine_check_reference(proxy->pci.dev.machine->rngs, rng->source_id,
                                                   "-object rng-random", errp)) {
        return false;
    }
    virtio_add_queues(&rng->vdev, 1, queue);
    return virtio_init(&rng->vdev, &ops, 0, 0, errp) && virtio_pci_plug(proxy, errp);
}

static const Prop props[] = {
    PROP(STRING, "rng", VirtIORng, source_id, NULL,
         "an -object rng-random or rng-builtin; the host's getrandom() if left out"),
    PROP(UINT, "max-bytes", VirtIORng, max_bytes, "9223372036854775807",
         "the most that the guest gets in each period", .min = 1, .max = INT64_MAX),
    PROP(UINT, "period", VirtIORng, period_ms, "65536", "of max-bytes, in milliseconds", .min = 1,
         .max = UINT32_MAX),
    {},
};

static const PropGroup groups[] = {
    VIRTIO_PCI_PROP_GROUPS,
    { "virtio-device", virtio_props, offsetof(VirtIORng, vdev.conf) },
    { "virtio-rng-device", props },
    {},
};

static const VirtIOPCIType virtio_rng_pci = {
    .name = "virtio-rng-pci",
    .help = "random bytes from the host",
    .size = sizeof(VirtIORng),
    .vdev_offset = offsetof(VirtIORng, vdev),
    .transitional_id = VIRTIO_TRANS_ID_RNG,
    .class_code = PCI_CLASS_UNCLASSIFIED,
    .groups = groups,
    .realize = realize,
};
VIRTIO_PCI_TYPE_REGISTER(virtio_rng_pci)
