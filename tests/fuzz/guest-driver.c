/*
 * The virtio driver of a fuzzer that plays a guest. It finds the rings in the device's registers,
 * so it works on every transport, and never waits for its descriptors to come back.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guest.h"

#include "hw/virtio/inflight.h"

/* Rings that step_start() lays out are in the first quarter of RAM, and buffers in the last. */
#define RING_BYTES (16 * KiB)
#define BUFFERS (GUEST_RAM / 4 * 3)
#define BUFFERS_SIZE (GUEST_RAM / 8)
/* Where split_ram has its seam. */
#define SEAM (GUEST_RAM / 2)
#define CHAIN_MAX (2 * VIRTQUEUE_MAX_SEGS)

enum {
    REQUEST_INDIRECT = 1 << 0,
    REQUEST_NO_KICK = 1 << 1,
    REQUEST_NO_WAIT = 1 << 2,
    REQUEST_REWIND = 1 << 3, /* to where the device has last started or stopped */
    REQUEST_OUT_ON_SEAM = 1 << 4,
    REQUEST_IN_ON_SEAM = 1 << 5,
    REQUEST_TABLE_ON_SEAM = 1 << 6,
    REQUEST_MANY = 1 << 7,
};

typedef struct Queue {
    Guest *guest;
    VirtQueue *vq;
    DriverRing *ring;
    unsigned number; /* among all of the machine */
} Queue;

typedef struct Chain {
    unsigned count;
    struct vring_desc descs[CHAIN_MAX];
} Chain;

/* The high half of a byte chooses the device, and the low half its queue. */
static bool take_queue(Guest *guest, Input *args, Queue *queue)
{
    const GPtrArray *listeners = guest->machine->listeners;
    VirtIODevice *found[GUEST_MAX_DEVICES];
    unsigned choice = input_take(args, 1), count = 0;

    for (unsigned i = 0; i < listeners->len && count < GUEST_MAX_DEVICES; i++) {
        MemoryListener *listener = listeners->pdata[i];

        if (listener->turn) { /* only a virtio device's has one */
            found[count++] = container_of(listener, VirtIODevice, listener);
        }
    }
    if (!count) {
        return false;
    }
    unsigned device = (choice >> 4) % count;
    unsigned index = choice % GUEST_MAX_QUEUES % found[device]->num_queues;

    *queue = (Queue){ guest, &found[device]->vqs[index], &guest->rings[device][index],
                      device * GUEST_MAX_QUEUES + index };
    return true;
}

static bool is_packed(const Queue *queue)
{
    return virtio_has_feature(queue->vq->vdev, VIRTIO_F_RING_PACKED);
}

static uint64_t allocate(Guest *guest, size_t size, bool on_seam)
{
    uint64_t addr = BUFFERS + guest->buffers_used % BUFFERS_SIZE;

    guest->buffers_used += ALIGN_UP(size, RING_DESC_SIZE);
    return on_seam ? SEAM - MIN(size / 2, RING_DESC_SIZE + 1) : addr;
}

/* One descriptor of @first bytes, and the rest in pieces of @piece. 0 is as much as there is. */
static void chain_add(Chain *chain, uint64_t addr, uint32_t size, uint32_t first, uint32_t piece,
                      uint16_t flags)
{
    for (uint32_t len = first; size && chain->count < CHAIN_MAX; len = piece) {
        len = len ? MIN(len, size) : size;
        chain->descs[chain->count++] = (struct vring_desc){ addr, len, flags };
        addr += len;
        size -= len;
    }
}

static uint16_t next_flag(const Chain *chain, unsigned i)
{
    return i + 1 < chain->count ? VRING_DESC_F_NEXT : 0;
}

static void make_indirect(const Queue *queue, Chain *chain, bool on_seam)
{
    uint32_t size = chain->count * RING_DESC_SIZE;
    uint64_t table = allocate(queue->guest, size, on_seam);

    for (unsigned i = 0; i < chain->count; i++) {
        struct vring_desc *desc = &chain->descs[i];

        /* A packed descriptor has its flags where a split one has its link. */
        desc->next = is_packed(queue) ? desc->flags : i + 1;
        desc->flags |= next_flag(chain, i);
    }
    guest_write(queue->guest, table, chain->descs, size);
    chain->descs[0] = (struct vring_desc){ table, size, VRING_DESC_F_INDIRECT };
    chain->count = 1;
}

static void offer_split(const Queue *queue, const Chain *chain)
{
    const VirtQueue *vq = queue->vq;
    uint64_t index_addr = vq->driver_addr + offsetof(struct vring_avail, idx);
    uint16_t head = queue->ring->next % vq->size, index = 0;

    for (unsigned i = 0, at = head; i < chain->count; i++, at = queue->ring->next) {
        struct vring_desc desc = chain->descs[i];

        desc.flags |= next_flag(chain, i);
        desc.next = queue->ring->next = (at + 1) % vq->size;
        guest_write(queue->guest, vq->desc_addr + at * sizeof(desc), &desc, sizeof(desc));
    }
    guest_memory_read(queue->guest->machine->memory, index_addr, &index, sizeof(index));
    guest_write(queue->guest, index_addr + (1 + index % vq->size) * sizeof(head), &head,
                sizeof(head));
    index++;
    guest_write(queue->guest, index_addr, &index, sizeof(index));
}

/* From the last descriptor back, since the first one makes the chain available. */
static void offer_packed(const Queue *queue, const Chain *chain)
{
    const VirtQueue *vq = queue->vq;
    DriverRing *ring = queue->ring;
    unsigned first = ring->next % vq->size + ring->second_lap * vq->size;

    for (unsigned i = chain->count; i-- > 0;) {
        const struct vring_desc *from = &chain->descs[i];
        uint16_t lap = (first + i) / vq->size % 2 ? PACKED_F_USED : PACKED_F_AVAIL;
        struct vring_packed_desc desc = { from->addr, from->len, first % vq->size,
                                          from->flags | next_flag(chain, i) | lap };

        guest_write(queue->guest, vq->desc_addr + (first + i) % vq->size * sizeof(desc), &desc,
                    sizeof(desc));
    }
    ring->next = (first + chain->count) % vq->size;
    ring->second_lap = (first + chain->count) / vq->size % 2;
}

/* The device reads the rest of the step, and then the padding. */
void step_request(Guest *guest, Input *args)
{
    static Chain chain;
    Queue queue;

    if (!take_queue(guest, args, &queue) || !queue.vq->size) {
        return;
    }
    uint8_t flags = input_take(args, 1);
    uint32_t padding = input_take(args, 2), in_size = input_take(args, 2);
    uint32_t out_first = input_take(args, 1), in_first = input_take(args, 2);
    uint32_t piece = input_take(args, 1);
    uint64_t out = allocate(guest, args->size + padding, flags & REQUEST_OUT_ON_SEAM);
    uint64_t in = allocate(guest, in_size, flags & REQUEST_IN_ON_SEAM);

    guest_write(guest, out, args->data, args->size);
    chain.count = 0;
    chain_add(&chain, out, args->size + padding, out_first, piece, 0);
    chain_add(&chain, in, in_size, in_first, piece, VRING_DESC_F_WRITE);
    if (flags & REQUEST_INDIRECT) {
        make_indirect(&queue, &chain, flags & REQUEST_TABLE_ON_SEAM);
    }
    if (flags & REQUEST_REWIND) {
        *queue.ring =
            (DriverRing){ queue.vq->base % RING_PACKED_WRAP, !(queue.vq->base & RING_PACKED_WRAP) };
    }
    for (unsigned n = flags & REQUEST_MANY && chain.count < RING_BATCH ? RING_BATCH + 1 : 1; n--;) {
        (is_packed(&queue) ? offer_packed : offer_split)(&queue, &chain);
    }
    if (!(flags & REQUEST_NO_KICK)) {
        virtqueue_kick(queue.vq);
    }
    if (!(flags & (REQUEST_NO_KICK | REQUEST_NO_WAIT))) {
        iothread_sync(queue.vq->thread);
    }
}

void step_kick(Guest *guest, Input *args)
{
    Queue queue;

    if (take_queue(guest, args, &queue)) {
        virtqueue_kick(queue.vq);
        iothread_sync(queue.vq->thread);
    }
}

/* Write over a ring, or over the buffers and indirect tables of the first requests. */
void step_corrupt_ring(Guest *guest, Input *args)
{
    Queue queue;

    if (take_queue(guest, args, &queue)) {
        const VirtQueue *vq = queue.vq;
        uint64_t areas[] = { vq->desc_addr, vq->driver_addr, vq->device_addr, BUFFERS };
        uint64_t area = areas[input_take(args, 1) % G_N_ELEMENTS(areas)];
        uint64_t offset = input_take(args, 1);

        guest_write(guest, area + offset, args->data, args->size);
    }
}

/* ---- In place of a transport ---- */

static void enable_queue(const Queue *queue, uint16_t size)
{
    VirtQueue *vq = queue->vq;
    uint64_t addr = queue->number * RING_BYTES;
    static const uint8_t zeroes[RING_BYTES / 2];

    *queue->ring = (DriverRing){ 0 };
    vq->size = size;
    vq->desc_addr = addr;
    vq->driver_addr = addr + RING_DESC_SIZE * MIN(size, vq->max_size);
    vq->device_addr = vq->driver_addr + RING_BYTES / 16;
    guest_write(queue->guest, addr, zeroes, MIN(vq->device_addr - addr + KiB, sizeof(zeroes)));
    virtio_queue_enable(vq);
}

/* Reset the device, and bring it up with all of its queues. */
static void step_start(Guest *guest, Input *args)
{
    Queue queue;

    if (!take_queue(guest, args, &queue)) {
        return;
    }
    VirtIODevice *vdev = queue.vq->vdev;
    unsigned first = queue.number - queue.vq->index;
    DriverRing *rings = queue.ring - queue.vq->index;
    uint16_t size = input_take(args, 2);

    virtio_reset(vdev);
    virtio_set_features(vdev, input_take(args, 6));
    for (unsigned i = 0; i < MIN(vdev->num_queues, GUEST_MAX_QUEUES); i++) {
        enable_queue(&(Queue){ guest, &vdev->vqs[i], &rings[i], first + i }, size);
    }
    virtio_set_status(vdev, VIRTIO_CONFIG_S_DRIVER_OK);
}

/* Without a size, the queue stays off. */
static void step_reset_queue(Guest *guest, Input *args)
{
    Queue queue;

    if (take_queue(guest, args, &queue)) {
        virtio_queue_reset(queue.vq);
        if (args->size) {
            enable_queue(&queue, input_take(args, 2));
        }
    }
}

/* The status, and then maybe the features. */
static void step_status(Guest *guest, Input *args)
{
    Queue queue;

    if (take_queue(guest, args, &queue)) {
        virtio_set_status(queue.vq->vdev, input_take(args, 1) | VIRTIO_CONFIG_S_ACKNOWLEDGE);
        if (args->size) {
            virtio_set_features(queue.vq->vdev, input_take(args, 6));
        }
    }
}

static void step_config(Guest *guest, Input *args)
{
    Queue queue;

    if (take_queue(guest, args, &queue)) {
        unsigned offset = input_take(args, 1);

        virtio_config_write(queue.vq->vdev, offset, args->data, args->size);
    }
}

const Step guest_driver_steps[] = {
    { 's', step_start }, { 'r', step_reset_queue }, { 't', step_status }, { 'c', step_config }, {},
};
