/*
 * Virtqueues, split and packed: from a ring in guest memory to requests and back.
 *
 * The queue's iothread pops each chain, copies and validates its descriptors once, and hands the
 * element to the device. The device gives it back exactly once, with virtqueue_push() or
 * virtqueue_drop(), maybe after virtqueue_hold(). Completions are published in batches. From a
 * receive queue the device pops buffers itself, when it has something to put in them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/memory.h"
#include "util/iothread.h"
#include "util/iov.h"

/* Of the machine's rings. A vhost-user frontend may go up to the specification's limit. */
#define VIRTQUEUE_MAX_SIZE 1024
#define VIRTQUEUE_SPEC_MAX_SIZE 32768
/* Segments of a request: 1,024 of data, and room for headers and for memory region boundaries. */
#define VIRTQUEUE_MAX_SEGS 1088
#define VIRTQUEUE_PRIVATE_SIZE 512
#define VIRTIO_NO_VECTOR 0xffff

typedef struct VirtIODevice VirtIODevice;
typedef struct VirtQueue VirtQueue;
typedef struct VirtQueueElement VirtQueueElement;
typedef struct VirtQueueRing VirtQueueRing;
typedef struct MemoryUse MemoryUse;

struct VirtQueueElement {
    VirtQueue *vq;
    struct iovec *out, *in; /* what the device reads, and what it writes */
    uint32_t out_num, in_num;
    uint64_t out_len, in_len;
    /*
     * The chain has too many segments, so the request has to fail. Only the first 128 bytes of
     * each direction, and the last byte of .in, are sure to be there.
     */
    bool overlong;

    /* The ring's own. */
    uint16_t id, ndescs, record;
    MemoryUse *memory;
    TAILQ_ENTRY(VirtQueueElement) link;

    /* The device's request. Not zeroed. */
    uint64_t private[VIRTQUEUE_PRIVATE_SIZE / sizeof(uint64_t)];
};

#define VIRTQUEUE_ELEMENT(request) container_of(request, VirtQueueElement, private)

typedef enum VirtQueueRole {
    VIRTQUEUE_REQUEST, /* the driver submits work, and .handle gets each element */
    VIRTQUEUE_CONTROL, /* the same, about the other queues: it stops first, and starts last */
    VIRTQUEUE_RECEIVE, /* the driver posts buffers, which the device pops when it needs them */
} VirtQueueRole;

/* What a device declares of a queue. Context of the hooks: the queue's iothread. */
typedef struct VirtQueueSpec {
    VirtQueueRole role;
    uint16_t size;
    uint16_t group; /* queues of one group share an iothread; groups count from 0 */

    /* Serve a request, from scratch: a held one comes here again. */
    void (*handle)(VirtQueueElement *elem);
    /* A receive queue has buffers again, after virtqueue_pop() has found none. May be NULL. */
    void (*refilled)(VirtQueue *vq);
    /* The queue is stopping: push or unpop each element that the device keeps. May be NULL. */
    void (*stopping)(VirtQueue *vq);
    /*
     * The device completes elements in the ring's order, and gives them back in the reverse. Then
     * none is ever held, so the position of a stopped ring is all that a vhost backend needs.
     */
    bool ordered;
} VirtQueueSpec;

/* What a drain does with requests that the device is delaying, as a throttle does. */
typedef enum VirtIOQuiesce {
    VIRTIO_QUIESCE_WAIT,   /* nothing: they take their time, as they do without a drain */
    VIRTIO_QUIESCE_RECALL, /* they come back, with virtqueue_put_off() */
    VIRTIO_QUIESCE_FINISH, /* they go ahead at once; only for what no guest can bring about */
} VirtIOQuiesce;

struct VirtQueue {
    VirtIODevice *vdev;
    unsigned index;
    VirtQueueSpec spec;

    /* Set when the device starts. */
    IOThread *thread;
    unsigned lane; /* the index of .thread in vdev->lanes, for the device's per-thread state */

    /* The transport's registers. Context: control; the ring copies them when it starts. */
    uint16_t max_size, size;
    uint64_t desc_addr, driver_addr, device_addr;
    uint16_t vector; /* iothreads read it: use load_relaxed() and store_relaxed() */
    bool enabled;
    /* Where a stopped ring goes on, in the encoding of VHOST_USER_SET_VRING_BASE. */
    uint32_t base;
    bool running;
    bool draining; /* between virtqueue_drain() and virtqueue_stop() */
    int kick_fd;   /* -1, or an eventfd that the queue owns */
    int call_fd;   /* -1, or the eventfd through which a vhost backend signals; not owned */
    guint call_relay;

    VirtQueueRing *ring; /* made when the queue first starts */
};

/* ---- For devices. Context: the queue's iothread. ---- */

/*
 * Complete @elem, of whose .in the device wrote (or says that it wrote) @written bytes. Past the
 * first UINT32_MAX, it may have written only the very last byte: the dirty log gets no others.
 */
void virtqueue_push(VirtQueueElement *elem, uint32_t written);
/* Complete @count elements so that the driver sees all or none. Not with an inflight record. */
void virtqueue_push_together(VirtQueueElement *const *elems, const uint32_t *written,
                             unsigned count);
/* The request is so malformed that it cannot even fail: stop the device until it is reset. */
void virtqueue_drop(VirtQueueElement *elem, const char *why);

/*
 * Keep @elem to be handled again; the device's .held hook decides when. The device must have freed
 * what it allocated for it. A held element delays no drain, is saved with
 * the machine, and is forgotten at a reset.
 */
void virtqueue_hold(VirtQueueElement *elem);
/* The same for a request that a drain has recalled: it is handled again when no queue drains. */
void virtqueue_put_off(VirtQueueElement *elem);
/* Call @push, which has to push it, on each held element for which @match is true. */
void virtqueue_take_held(VirtQueue *vq, bool (*match)(VirtQueueElement *elem, void *opaque),
                         void (*push)(VirtQueueElement *elem, void *opaque), void *opaque);
/* Whether @match is true for a held element, also while the queue is stopped. */
bool virtqueue_holds(VirtQueue *vq, bool (*match)(VirtQueueElement *elem, void *opaque),
                     void *opaque);
/* Show the driver what has been pushed, without waiting for the end of the batch. */
void virtqueue_publish(VirtQueue *vq);

/*
 * The next buffer of a receive queue, which the device may keep until .stopping. NULL if there is
 * none, or the queue is not running.
 */
VirtQueueElement *virtqueue_pop(VirtQueue *vq);
/*
 * Give @elem back unused: it is the next to be popped, also after a pause or a migration. A request
 * queue has to be ordered for that, and then rests until virtqueue_retry() or a kick.
 */
void virtqueue_unpop(VirtQueueElement *elem);
void virtqueue_retry(VirtQueue *vq);

/* The kernel said EFAULT: fault here too, so that the transport hears that memory is gone. */
void virtqueue_touch_buffers(const VirtQueueElement *elem);

struct iovec *virtqueue_slice_slow(VirtQueueElement *elem, bool in, uint64_t skip, uint64_t bytes,
                                   unsigned *count);

/*
 * The *@count segments that hold exactly @bytes from byte @skip of elem->in (or elem->out), which
 * is long enough. Cuts segments if need be. That never fails if the slice is the same each time;
 * after many different ones, as when a driver rewrites a held request, the result is NULL.
 */
static inline struct iovec *virtqueue_slice(VirtQueueElement *elem, bool in, uint64_t skip,
                                            uint64_t bytes, unsigned *count)
{
    struct iovec *iov = in ? elem->in : elem->out;
    unsigned first = skip != 0;

    if (likely(bytes && (!skip || iov[0].iov_len == skip) && iov[first].iov_len == bytes)) {
        *count = 1;
        return iov + first;
    }
    return virtqueue_slice_slow(elem, in, skip, bytes, count);
}

/* ---- For transports. Context: control. ---- */

/* The driver rang the doorbell. A ring that starts later looks for requests anyway. */
void virtqueue_kick(VirtQueue *vq);
/* The eventfd that kicks @vq, for an ioeventfd. Made on first use and kept; -errno on failure. */
int virtqueue_kick_fd(VirtQueue *vq);

/* ---- For vhost-user exports, which run rings without the status machine. Context: control. ----
 */

/* Replace the kick eventfd with @fd, which the queue then owns. -1: none. 0 or -errno. */
int virtqueue_set_kick_fd(VirtQueue *vq, int fd);

/* Whether its base is that of a ring that has never been used. */
bool virtqueue_is_at_start(const VirtQueue *vq);

/* The bytes of one queue's record in a vhost-user inflight region. */
size_t virtqueue_inflight_size(bool packed, unsigned size);

/*
 * Serve the ring from vq->base. With vdev->inflight, keep a record that outlives the process,
 * and first replay what an earlier run left in it. Returns NULL, or what is wrong with the ring.
 */
const char *virtqueue_start(VirtQueue *vq);
/*
 * Pop no more. Then virtqueue_wait() (the BQL need not be held), then virtqueue_stop(). The first
 * queue of a device that drains decides @how it quiesces.
 */
void virtqueue_drain(VirtQueue *vq, VirtIOQuiesce how);
/* Wait until each request of the draining @vq is complete or held. */
void virtqueue_wait(VirtQueue *vq);
/* Whether virtqueue_wait() would return at once. */
bool virtqueue_is_drained(VirtQueue *vq);
/* Publish what is complete, leave the ring alone from now on, and set vq->base. */
void virtqueue_stop(VirtQueue *vq);

/* Between virtqueue_wait() and virtqueue_stop(): complete the held requests with an error. */
void virtqueue_fail_held(VirtQueue *vq);
/* On a stopped queue: drop the held requests without a word. */
void virtqueue_forget_held(VirtQueue *vq);
/* Handle the held requests of the running queues again. Starting a queue does so too. */
void virtio_retry_held(VirtIODevice *vdev);
