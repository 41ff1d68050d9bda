/*
 * Serving a virtqueue on its iothread, whatever its layout.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/ring.h"

/*
 * The elements that a device may have on one thread, shared evenly among its queues there. A queue
 * that has its share waits for its own completions, so a stalled disk holds up no other.
 */
#define LANE_SHARE 4096
#define RING_MIN_SHARE 8
#define SAMPLE_INTERVAL_NS (100 * NS_PER_US)
#define COALESCE_MIN_DEPTH 8
#define COALESCE_LATENCY_SHARE 8
#define COALESCE_MIN_NS (200 * NS_PER_US)
#define COALESCE_HEAVY_MIN_NS NS_PER_MS
#define COALESCE_MAX_NS (4 * NS_PER_MS)

static bool ring_can_pop(const VirtQueueRing *ring)
{
    return ring->state == RING_RUNNING && !ring->unmapped && !load_relaxed(&ring->vq->vdev->broken);
}

static unsigned ring_room(const VirtQueueRing *ring)
{
    unsigned share = MAX(LANE_SHARE / ring->lane->rings, RING_MIN_SHARE);

    return ring->elements < share ? share - ring->elements : 0;
}

static COLD bool ring_replay(VirtQueueRing *ring, VirtQueueElement *elem)
{
    unsigned left = ring->replays->len - 1;
    bool ok =
        ring->layout->replay(ring, elem, g_array_index(ring->replays, RingReplay, left).record);

    g_array_set_size(ring->replays, left);
    if (!left) {
        g_clear_pointer(&ring->replays, g_array_unref);
    }
    return ok;
}

static ALWAYS_INLINE VirtQueueElement *pop(VirtQueueRing *ring)
{
    VirtQueueElement *elem = element_new(ring);

    if (unlikely(ring->replays) ? ring_replay(ring, elem) : ring->layout->pop(ring, elem)) {
        return elem;
    }
    element_free(ring, elem);
    return NULL;
}

VirtQueueElement *ring_pop(VirtQueueRing *ring)
{
    return pop(ring);
}

static bool sample_is_due(const VirtQueueRing *ring)
{
    const RingStats *stats = &ring->stats;

    return !stats->sampled &&
           iothread_turn_ns(ring->lane->thread) >= stats->sampled_ns + SAMPLE_INTERVAL_NS;
}

/* Takes a request off *@left, and its size off *@bytes. False if the batch has to end. */
static ALWAYS_INLINE bool serve_one(VirtQueueRing *ring, bool sample, unsigned *left,
                                    int64_t *bytes)
{
    VirtQueue *vq = ring->vq;
    VirtQueueElement *elem = pop(ring);

    if (!elem) {
        return false;
    }
    if (sample) {
        ring->stats.sampled = elem;
        ring->stats.sampled_ns = clock_ns();
    }
    --*left;
    *bytes -= (int64_t)(elem->in_len + elem->out_len);
    TRACE(request_start, elem, ring->name, vq->index);
    vq->spec.handle(elem);
    return *bytes > 0 && !load_relaxed(&vq->vdev->broken);
}

static bool ring_poll(IOPoller *poller)
{
    VirtQueueRing *ring = container_of(poller, VirtQueueRing, poller);

    if (unlikely(!ring_can_pop(ring))) {
        return false;
    }
    unsigned room = ring_room(ring);
    unsigned count = unlikely(ring->replays) ? MIN(ring->replays->len, room)
                                             : ring->layout->ready(ring, MIN(room, RING_BATCH));

    if (!count) {
        return false;
    }
    if (ring->kicks_on) {
        ring->kicks_on = false;
        ring->layout->set_kicks(ring, false);
    }
    unsigned before = ring->elements, left = count;
    int64_t bytes = IOTHREAD_TURN_BYTES;
    bool more = !sample_is_due(ring) || serve_one(ring, true, &left, &bytes);

    while (more && left) {
        more = serve_one(ring, false, &left, &bytes);
    }
    poller->heavy = bytes <= 0;
    ring->stats.batches++;
    ring->stats.popped += count - left;
    ring->stats.depth_sum += before + count - left;
    return true;
}

/* Ask for a kick. True if requests arrived meanwhile, for which none may come. */
static bool ring_ask_for_kick(VirtQueueRing *ring)
{
    ring->kicks_on = true;
    ring->layout->set_kicks(ring, true);
    smp_mb(); /* our wish before its index; pairs with the driver's barrier before its kick test */
    return ring->replays || ring->layout->ready(ring, 1);
}

static bool ring_arm(IOPoller *poller)
{
    VirtQueueRing *ring = container_of(poller, VirtQueueRing, poller);

    if (!ring_can_pop(ring)) {
        return false;
    }
    ring->throttled = !ring_room(ring);
    return !ring->throttled && ring_ask_for_kick(ring);
}

VirtQueueElement *virtqueue_pop(VirtQueue *vq)
{
    VirtQueueRing *ring = load_acquire(&vq->ring);

    if (!ring || !ring_can_pop(ring)) {
        return NULL;
    }
    if (ring->num_held) {
        return ring_unhold(ring);
    }
    return ring->layout->ready(ring, 1) || ring_ask_for_kick(ring) ? ring_pop(ring) : NULL;
}

void ring_wake(VirtQueueRing *ring)
{
    VirtQueue *vq = ring->vq;

    if (!ring_can_pop(ring)) {
        return;
    }
    if (vq->spec.role != VIRTQUEUE_RECEIVE) {
        iothread_poll_start(vq->thread, &ring->poller);
    } else if ((ring_ask_for_kick(ring) || ring->num_held) && vq->spec.refilled) {
        vq->spec.refilled(vq);
    }
}

/*
 * An interrupt costs a guest far more than a request does. So on a deep queue it waits until as
 * many requests have ended as are left, and for a small part of their latency at most. Large
 * requests, which are taken one in a turn, count as a batch until the last one is next.
 */
static bool interrupt_may_wait(VirtQueueRing *ring)
{
    unsigned left = ring->elements - ring->num_held;

    if (ring->unsignalled >= RING_BATCH || !ring_can_pop(ring)) {
        return false;
    }
    return (left >= COALESCE_MIN_DEPTH && left > ring->unsignalled &&
            ring->vq->spec.role != VIRTQUEUE_RECEIVE) ||
           (ring->poller.heavy && ring->layout->ready(ring, 2) == 2);
}

static void interrupt(VirtQueueRing *ring)
{
    ring->owes_interrupt = ring->interrupt_waits = false;
    ring->unsignalled = 0;
    ring->stats.interrupts++;
    TRACE(interrupt, ring, ring->name);
    ring->vq->vdev->transport->notify(ring->vq);
}

static void interrupt_overdue(IOTimer *timer)
{
    interrupt(container_of(timer, VirtQueueRing, interrupt_timer));
}

static void consider_interrupt(VirtQueueRing *ring)
{
    IOThread *thread = ring->lane->thread;

    if (!interrupt_may_wait(ring)) {
        if (ring->interrupt_waits) {
            iothread_timer_cancel(thread, &ring->interrupt_timer);
        }
        interrupt(ring);
    } else if (!ring->interrupt_waits) {
        uint64_t least = ring->poller.heavy ? COALESCE_HEAVY_MIN_NS : COALESCE_MIN_NS;

        ring->interrupt_waits = true;
        iothread_timer_start(thread, &ring->interrupt_timer,
                             clock_ns() + CLAMP(ring->stats.latency_ns / COALESCE_LATENCY_SHARE,
                                                least, COALESCE_MAX_NS));
    }
}

void ring_publish(VirtQueueRing *ring)
{
    if (ring->unpublished) {
        ring->owes_interrupt |=
            ring->layout->publish(ring) ||
            (ring->notify_on_empty && !ring->elements && !ring->layout->ready(ring, 1));
        ring->unpublished = 0;
        ring->unsignalled *= ring->owes_interrupt;
        if (unlikely(ring->stats.sample_done)) {
            ring_record_latency(&ring->stats);
        }
    }
    if (ring->owes_interrupt) {
        consider_interrupt(ring);
    }
    if (unlikely(ring->throttled)) {
        ring->throttled = false;
        ring_wake(ring);
    }
    if (unlikely(ring->state == RING_DRAINING) && ring->elements == ring->num_held) {
        ring->state = RING_DRAINED;
        sem_post(&ring->drained);
    }
}

static inline void publish_later(VirtQueueRing *ring)
{
    if (!ring->publish_work.queued) {
        iothread_defer(ring->lane->thread, &ring->publish_work);
    }
}

void virtqueue_push(VirtQueueElement *elem, uint32_t written)
{
    VirtQueueRing *ring = elem->vq->ring;

    TRACE(request_end, elem, ring, written);
    if (unlikely(ring->lane->log)) {
        element_log(elem, ring->lane->log);
    }
    ring->stats.bytes += elem->in_len + elem->out_len;
    if (unlikely(elem == ring->stats.sampled)) {
        ring->stats.sampled = NULL;
        ring->stats.sample_done = true;
    }
    ring->unsignalled++;
    ring->layout->push(ring, elem, written);
    element_free(ring, elem);
    publish_later(ring);
}

/* A packed ring shows each completion at once, but the driver gets no further than the first. */
void virtqueue_push_together(VirtQueueElement *const *elems, const uint32_t *written,
                             unsigned count)
{
    VirtQueueRing *ring = elems[0]->vq->ring;
    uint32_t first = ring->next_used, end;

    ring->layout->skip(ring, elems[0]);
    for (unsigned i = 1; i < count; i++) {
        virtqueue_push(elems[i], written[i]);
    }
    end = ring->next_used;
    ring->next_used = first;
    virtqueue_push(elems[0], written[0]);
    ring->next_used = end;
}

void virtqueue_drop(VirtQueueElement *elem, const char *why)
{
    VirtQueueRing *ring = elem->vq->ring;

    ring_break(ring, why);
    element_free(ring, elem);
    publish_later(ring);
}

void ring_hold(VirtQueueRing *ring, VirtQueueElement *elem)
{
    TAILQ_INSERT_TAIL(&ring->held, elem, link);
    ring->num_held++;
}

static void return_to_ring(VirtQueueRing *ring, VirtQueueElement *elem)
{
    if (ring->lane->log) {
        element_log(elem, ring->lane->log); /* the device may have written what it then dropped */
    }
    ring->layout->rewind(ring, elem);
    element_free(ring, elem);
    iothread_poll_stop(ring->lane->thread, &ring->poller);
}

void virtqueue_unpop(VirtQueueElement *elem)
{
    VirtQueueRing *ring = elem->vq->ring;

    if (elem->vq->spec.ordered) {
        return_to_ring(ring, elem);
        return;
    }
    /* The ring cannot take it back: in a packed one, later completions may have overwritten it. */
    TAILQ_INSERT_HEAD(&ring->held, elem, link);
    ring->num_held++;
}

void virtqueue_retry(VirtQueue *vq)
{
    VirtQueueRing *ring = load_acquire(&vq->ring);

    if (ring) {
        ring_wake(ring);
    }
}

static void unlink_held(VirtQueueRing *ring, VirtQueueElement *elem)
{
    TAILQ_REMOVE(&ring->held, elem, link);
    ring->num_held--;
}

VirtQueueElement *ring_unhold(VirtQueueRing *ring)
{
    VirtQueueElement *elem = TAILQ_FIRST(&ring->held);

    if (elem) {
        unlink_held(ring, elem);
    }
    return elem;
}

void virtqueue_put_off(VirtQueueElement *elem)
{
    VirtQueueRing *ring = elem->vq->ring;

    /* The flag before the count; pairs with virtqueue_stop(), which has them the other way. */
    (void)atomic_swap(&ring->vq->vdev->has_put_off, true);
    if (ring->state == RING_RUNNING && !atomic_add(&ring->vq->vdev->draining, 0)) {
        ring->vq->spec.handle(elem); /* its other parts have taken longer than the drain */
        return;
    }
    ring_hold(ring, elem);
    publish_later(ring); /* a drain may be waiting for it */
}

void virtqueue_hold(VirtQueueElement *elem)
{
    VirtQueueRing *ring = elem->vq->ring;

    TRACE(request_held, elem, ring->name);
    ring_hold(ring, elem);
    publish_later(ring);
    main_loop_post(&ring->vq->vdev->held_work);
}

void virtqueue_take_held(VirtQueue *vq, bool (*match)(VirtQueueElement *elem, void *opaque),
                         void (*push)(VirtQueueElement *elem, void *opaque), void *opaque)
{
    VirtQueueRing *ring = load_acquire(&vq->ring);
    VirtQueueElement *next;

    if (!ring || ring->state == RING_STOPPED) {
        return;
    }
    for (VirtQueueElement *elem = TAILQ_FIRST(&ring->held); elem; elem = next) {
        next = TAILQ_NEXT(elem, link);
        if (match(elem, opaque)) {
            unlink_held(ring, elem);
            push(elem, opaque);
        }
    }
}

bool virtqueue_holds(VirtQueue *vq, bool (*match)(VirtQueueElement *elem, void *opaque),
                     void *opaque)
{
    VirtQueueRing *ring = load_acquire(&vq->ring);
    VirtQueueElement *elem = ring ? TAILQ_FIRST(&ring->held) : NULL;

    while (elem && !match(elem, opaque)) {
        elem = TAILQ_NEXT(elem, link);
    }
    return elem;
}

void virtqueue_publish(VirtQueue *vq)
{
    VirtQueueRing *ring = load_acquire(&vq->ring);

    if (ring && (ring->unpublished || ring->owes_interrupt)) {
        ring->unsignalled = RING_BATCH; /* so that the interrupt does not wait */
        ring_publish(ring);
    }
}

static void ring_kick_watch(IOWatch *watch)
{
    ring_wake(container_of(watch, VirtQueueRing, kick_watch));
}

static void ring_kick_work(Work *work)
{
    VirtQueueRing *ring = container_of(work, VirtQueueRing, kick_work);

    ring->stats.kicks++;
    ring_wake(ring);
}

static void ring_publish_work(Work *work)
{
    ring_publish(container_of(work, VirtQueueRing, publish_work));
}

VirtQueueRing *ring_new(VirtQueue *vq)
{
    VirtQueueRing *ring = g_aligned_alloc0(1, ALIGN_UP(sizeof(*ring), CACHE_LINE), CACHE_LINE);

    ring->vq = vq;
    ring->name = vq->vdev->name;
    ring->lane = vq->vdev->lanes[vq->lane];
    ring->poller.poll = ring_poll;
    ring->poller.arm = ring_arm;
    ring->kick_watch.fn = ring_kick_watch;
    ring->kick_work.fn = ring_kick_work;
    ring->publish_work.fn = ring_publish_work;
    ring->interrupt_timer.fn = interrupt_overdue;
    TAILQ_INIT(&ring->held);
    sem_init(&ring->drained, 0, 0);
    return ring;
}

void ring_free(VirtQueueRing *ring)
{
    sem_destroy(&ring->drained);
    g_free(ring->stats.latency);
    g_aligned_free(ring);
}
