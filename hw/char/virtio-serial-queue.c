/*
 * Copies between virtio-serial's queues and the main loop. No element is kept beyond a call.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "virtio-serial-internal.h"

/* So that a guest with tiny buffers cannot keep the iothread. */
#define BUFFERS_PER_READ 128

typedef struct Transfer {
    VirtQueue *vq;
    const uint8_t *from;
    void *to;
    size_t size, done;
    uint64_t *taken;
    bool found; /* a buffer, at the last attempt */
} Transfer;

/* Context of these: the iothread, while control waits. */

static VirtQueueElement *pop(Transfer *transfer)
{
    VirtQueueElement *elem = virtqueue_pop(transfer->vq);
    const char *fault = NULL;

    if (elem && elem->overlong) {
        fault = "a buffer has too many segments";
    } else if (elem && transfer->vq->index % SERIAL_PAIR == SERIAL_TO_GUEST && !elem->in_len) {
        fault = "a buffer for input is not writable";
    }
    if (fault) {
        virtqueue_drop(g_steal_pointer(&elem), fault);
    }
    transfer->found = elem;
    return elem;
}

static void fill_one(void *opaque)
{
    Transfer *transfer = opaque;
    VirtQueueElement *elem = pop(transfer);

    if (elem) {
        size_t size = iov_from_buf(elem->in, elem->in_num, 0, transfer->from + transfer->done,
                                   transfer->size - transfer->done);

        virtqueue_push(elem, size);
        transfer->done += size;
    }
}

static void fill_many(void *opaque)
{
    Transfer *transfer = opaque;

    do {
        fill_one(transfer);
    } while (transfer->found && transfer->done < transfer->size);
}

static void drain_many(void *opaque)
{
    Transfer *transfer = opaque;
    uint64_t *taken = transfer->taken;
    VirtQueueElement *elem;

    for (unsigned i = 0; i < BUFFERS_PER_READ && (elem = pop(transfer)); i++) {
        size_t size =
            iov_to_buf(elem->out, elem->out_num, *taken, (uint8_t *)transfer->to + transfer->done,
                       transfer->size - transfer->done);

        transfer->done += size;
        *taken += size;
        if (*taken < elem->out_len) {
            virtqueue_unpop(elem);
            return;
        }
        *taken = 0;
        virtqueue_push(elem, 0);
    }
}

static void drain_message(void *opaque)
{
    Transfer *transfer = opaque;
    VirtQueueElement *elem = pop(transfer);

    if (elem && elem->out_len < transfer->size) {
        virtqueue_drop(elem, "a control message is too short");
        transfer->found = false;
    } else if (elem) {
        iov_to_buf(elem->out, elem->out_num, 0, transfer->to, transfer->size);
        virtqueue_push(elem, 0);
    }
}

/* Context of the rest: control. */

static bool run(void (*fn)(void *opaque), Transfer *transfer)
{
    if (transfer->vq->running) {
        iothread_call(transfer->vq->thread, fn, transfer);
    }
    return transfer->found;
}

size_t serial_queue_write(VirtQueue *vq, const void *data, size_t size)
{
    Transfer transfer = { vq, .from = data, .size = size };

    run(fill_many, &transfer);
    return transfer.done;
}

bool serial_queue_send(VirtQueue *vq, const void *data, size_t size)
{
    return run(fill_one, &(Transfer){ vq, .from = data, .size = size });
}

bool serial_queue_read(VirtQueue *vq, uint64_t *taken, GByteArray *data, size_t room)
{
    Transfer transfer = { vq, .size = room, .taken = taken };
    unsigned before = data->len;

    transfer.to = g_byte_array_set_size(data, before + room)->data + before;
    run(drain_many, &transfer);
    g_byte_array_set_size(data, before + transfer.done);
    return transfer.found;
}

bool serial_queue_receive(VirtQueue *vq, struct virtio_console_control *message)
{
    return run(drain_message, &(Transfer){ vq, .to = message, .size = sizeof(*message) });
}
