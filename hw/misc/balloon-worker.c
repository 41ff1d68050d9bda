/*
 * The thread that serves the balloon's requests, in order.
 *
 * Freeing memory takes long, and waits for storage if the RAM is in a file. So no iothread does it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "balloon-internal.h"
#include "ram-discard.h"

/* A recall is noticed between steps of these sizes. */
#define PFNS_PER_STEP 1024
#define BYTES_PER_STEP (64 * MiB)

static_assert(VIRTIO_BALLOON_PFN_SHIFT == GUEST_PAGE_BITS, "the balloon counts in guest pages");

typedef struct Request {
    BalloonJob job;
    bool tells_first; /* the driver reuses no page before its deflation is complete */
    bool finished;
    Work done;
    STAILQ_ENTRY(Request) link;
} Request;

static_assert(sizeof(Request) <= VIRTQUEUE_PRIVATE_SIZE, "a request fits in its element");

struct BalloonWorker {
    RamDiscard *discard;
    pthread_t thread;
    bool recall;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t wake;
    STAILQ_HEAD(, Request) requests;
    bool quit;
};

/* ---- On the worker. False means that the request has been recalled. ---- */

static bool serve_pages(BalloonWorker *worker, const GuestMemory *memory,
                        const VirtQueueElement *elem, bool given_up)
{
    uint32_t pfns[PFNS_PER_STEP];

    for (uint64_t at = 0; at < elem->out_len; at += sizeof(pfns)) {
        size_t size = iov_to_buf(elem->out, elem->out_num, at, pfns, sizeof(pfns));

        if (load_relaxed(&worker->recall)) {
            return false;
        }
        ram_discard_pages(worker->discard, memory, pfns, size / sizeof(*pfns), given_up);
    }
    return true;
}

static bool serve_range(BalloonWorker *worker, const GuestMemory *memory, const struct iovec *seg,
                        bool needs_zeroes)
{
    uint64_t addr = guest_memory_addr(memory, seg->iov_base), end = addr + seg->iov_len;
    const GuestRegion *region = guest_memory_find(memory, addr);
    uint64_t step = MAX(BYTES_PER_STEP, host_mapping_backing(region->mapping)->page_size);

    if (needs_zeroes && !ram_discard_zeroes(region)) {
        return true;
    }
    for (uint64_t next; addr < end; addr = next) {
        if (load_relaxed(&worker->recall)) {
            return false;
        }
        next = MIN(ALIGN_DOWN(addr, step) + step, end);
        ram_discard_range(worker->discard, region, addr, next - addr);
    }
    return true;
}

static bool serve(BalloonWorker *worker, const GuestMemory *memory, Request *request)
{
    const VirtQueueElement *elem = VIRTQUEUE_ELEMENT(request);

    if (request->job == BALLOON_INFLATE || request->job == BALLOON_DEFLATE) {
        if (!request->tells_first) {
            ram_discard_forget(worker->discard);
        }
        return serve_pages(worker, memory, elem, request->job == BALLOON_INFLATE);
    }
    for (unsigned i = 0; i < elem->in_num; i++) {
        if (!serve_range(worker, memory, &elem->in[i], request->job == BALLOON_REPORT_ZERO)) {
            return false;
        }
    }
    return true;
}

/* NULL at the end. */
static Request *next_request(BalloonWorker *worker)
{
    MUTEX_GUARD(&worker->lock);
    Request *request;

    while (!(request = STAILQ_FIRST(&worker->requests)) && !worker->quit) {
        pthread_cond_wait(&worker->wake, &worker->lock);
    }
    if (request) {
        STAILQ_REMOVE_HEAD(&worker->requests, link);
    }
    return request;
}

static void *worker_thread(void *opaque)
{
    BalloonWorker *worker = opaque;

    for (Request *request; (request = next_request(worker));) {
        GuestMemory *memory = ram_discard_memory(worker->discard);

        request->finished = serve(worker, memory, request);
        guest_memory_unref(memory);
        iothread_post(VIRTQUEUE_ELEMENT(request)->vq->thread, &request->done);
    }
    return NULL;
}

/* ---- On the iothread ---- */

static void request_done(Work *work)
{
    Request *request = container_of(work, Request, done);

    if (request->finished) {
        virtqueue_push(VIRTQUEUE_ELEMENT(request), 0);
    } else {
        virtqueue_put_off(VIRTQUEUE_ELEMENT(request));
    }
}

void balloon_worker_submit(BalloonWorker *worker, VirtQueueElement *elem, BalloonJob job)
{
    Request *request = (Request *)elem->private;
    MUTEX_GUARD(&worker->lock);

    *request = (Request){
        .job = job,
        .tells_first = virtio_has_feature(elem->vq->vdev, VIRTIO_BALLOON_F_MUST_TELL_HOST),
        .done.fn = request_done,
    };
    STAILQ_INSERT_TAIL(&worker->requests, request, link);
    pthread_cond_signal(&worker->wake);
}

/* ---- Control ---- */

void balloon_worker_recall(BalloonWorker *worker, bool recall)
{
    store_relaxed(&worker->recall, recall);
}

void balloon_worker_reset(BalloonWorker *worker)
{
    ram_discard_forget(worker->discard);
}

BalloonWorker *balloon_worker_new(VirtIODevice *vdev, Error **errp)
{
    g_autofree BalloonWorker *worker = g_new(BalloonWorker, 1);

    *worker = (BalloonWorker){
        .discard = ram_discard_new(vdev->dev->machine, vdev->name),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .wake = PTHREAD_COND_INITIALIZER,
    };
    STAILQ_INIT(&worker->requests);
    if (!thread_start_small(&worker->thread, "balloon", worker_thread, worker, errp)) {
        ram_discard_free(worker->discard);
        return NULL;
    }
    return g_steal_pointer(&worker);
}

void balloon_worker_free(BalloonWorker *worker)
{
    pthread_mutex_lock(&worker->lock);
    worker->quit = true;
    pthread_cond_signal(&worker->wake);
    pthread_mutex_unlock(&worker->lock);
    pthread_join(worker->thread, NULL);
    ram_discard_free(worker->discard);
    g_free(worker);
}
