/*
 * A receive queue and a transmit queue, served by one iothread from one queue of the netdev.
 *
 * The kernel reads each frame straight into the guest's buffers. Its size is not known before, so
 * the pair pops enough of them for the largest, and keeps those that are left over. What does not
 * fit spills into a buffer of the pair's, and waits there for the driver to post more.
 *
 * Context: the pair's iothread, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "virtio-net-internal.h"

#define RX_BATCH 64
/* The most buffers for one frame, and the most segments that are read into directly. */
#define WINDOW_MAX 256
/* One byte more than any frame has, to tell one that was cut. */
#define SPILL_SIZE (NET_FRAME_MAX + 1)
/* How long a frame waits for more buffers from a driver that has posted too few. */
#define PATIENCE_NS (500 * NS_PER_MS)

struct VirtIONetPair {
    VirtQueue *rx, *tx;
    NetQueue *host;
    PairSettings settings;
    bool tx_blocked;
    uint64_t rx_dropped, tx_dropped;

    IOPoller poller;
    bool may_receive;
    /* The receive buffers that have been popped, the oldest first, and their bytes. */
    VirtQueueElement *window[WINDOW_MAX];
    unsigned count;
    uint64_t room;

    struct virtio_net_hdr_v1 header; /* of the frame that was read last */
    uint8_t *spill;
    size_t spilled; /* the size of the frame that waits there, or 0 */
    IOTimer patience;
    bool is_patient;
};

static void wake_receiver(VirtIONetPair *pair)
{
    pair->may_receive = true;
    iothread_poll_start(pair->host->thread, &pair->poller);
}

static void host_ready(void *opaque)
{
    VirtIONetPair *pair = opaque;

    if (pair->tx_blocked) {
        pair->tx_blocked = false;
        virtqueue_retry(pair->tx);
    }
    wake_receiver(pair);
}

/* ---- Transmitting ---- */

static NetSendResult send_element(VirtIONetPair *pair, const VirtQueueElement *elem)
{
    unsigned header_size = pair->settings.header_size, count;
    uint64_t size = elem->out_len - header_size;
    struct iovec iov[1 + VIRTQUEUE_MAX_SEGS];
    struct virtio_net_hdr_v1 header;

    if (pair->settings.link_down || elem->overlong || size < ETH_HLEN || size > NET_FRAME_MAX) {
        return NET_DROPPED;
    }
    iov[0] =
        (struct iovec){ &header, iov_to_buf(elem->out, elem->out_num, 0, &header, header_size) };
    count = 1 + iov_slice(elem->out, elem->out_num, header_size, size, iov + 1, VIRTQUEUE_MAX_SEGS);
    return count <= IOV_MAX ? net_queue_send(pair->host, iov, count) : NET_DROPPED;
}

void pair_transmit(VirtIONetPair *pair, VirtQueueElement *elem)
{
    NetSendResult result;

    if (elem->out_len < pair->settings.header_size) {
        virtqueue_drop(elem, "a frame to be sent has no header");
        return;
    }
    result = pair->tx_blocked ? NET_BUSY : send_element(pair, elem);
    if (result == NET_BUSY) {
        pair->tx_blocked = true;
        net_queue_watch(pair->host);
        virtqueue_unpop(elem);
        return;
    }
    counter_add(&pair->tx_dropped, result == NET_DROPPED);
    virtqueue_push(elem, 0);
}

/* ---- The window of receive buffers ---- */

static bool window_is_full(const VirtIONetPair *pair)
{
    return pair->count &&
           (!pair->settings.mergeable || pair->count == MIN(WINDOW_MAX, pair->rx->size));
}

static bool window_holds(const VirtIONetPair *pair, size_t size)
{
    return pair->room >= pair->settings.header_size + size;
}

static void window_fill(VirtIONetPair *pair, size_t size)
{
    VirtQueueElement *elem;

    while (!window_holds(pair, size) && !window_is_full(pair) && (elem = virtqueue_pop(pair->rx))) {
        if (elem->out_num || elem->overlong || elem->in_len < pair->settings.header_size) {
            virtqueue_drop(elem, "a receive buffer is not writable, or has no room for the header");
            return;
        }
        pair->window[pair->count++] = elem;
        pair->room += elem->in_len;
    }
}

/* Where a frame goes, as far as WINDOW_MAX entries of @iov can say. Returns how many there are. */
static unsigned window_map(const VirtIONetPair *pair, struct iovec *iov, size_t *bytes)
{
    unsigned used = 0;

    *bytes = 0;
    for (unsigned i = 0; i < pair->count; i++) {
        const VirtQueueElement *elem = pair->window[i];
        unsigned more = iov_slice(elem->in, elem->in_num, i ? 0 : pair->settings.header_size,
                                  SPILL_SIZE - *bytes, iov + used, WINDOW_MAX - used);

        *bytes += iov_size(iov + used, more);
        used += more;
    }
    return used;
}

static void window_write(const VirtIONetPair *pair, const uint8_t *frame, size_t size)
{
    for (size_t i = 0, done = 0; done < size; i++) {
        const VirtQueueElement *elem = pair->window[i];

        done += iov_from_buf(elem->in, elem->in_num, i ? 0 : pair->settings.header_size,
                             frame + done, size - done);
    }
}

/* The window has a frame of @size bytes: add the header, and hand its buffers to the driver. */
static void window_complete(VirtIONetPair *pair, size_t size)
{
    const VirtQueueElement *first = pair->window[0];
    size_t left = pair->settings.header_size + size;
    uint32_t written[WINDOW_MAX];
    unsigned used = 0;

    for (; left; used++) {
        written[used] = MIN(left, pair->window[used]->in_len);
        left -= written[used];
        pair->room -= pair->window[used]->in_len;
    }
    pair->header.num_buffers = used;
    if (!(pair->settings.offloads & BIT(VIRTIO_NET_F_GUEST_CSUM))) {
        pair->header.flags = 0;
    }
    iov_from_buf(first->in, first->in_num, 0, &pair->header, pair->settings.header_size);
    virtqueue_push_together(pair->window, written, used);
    pair->count -= used;
    memmove(pair->window, pair->window + used, pair->count * sizeof(pair->window[0]));
}

/* ---- Receiving ---- */

static uint64_t offloads_used(const struct virtio_net_hdr_v1 *header)
{
    uint64_t used =
        (header->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM ? BIT(VIRTIO_NET_F_GUEST_CSUM) : 0) |
        (header->gso_type & VIRTIO_NET_HDR_GSO_ECN ? BIT(VIRTIO_NET_F_GUEST_ECN) : 0);

    switch (header->gso_type & ~VIRTIO_NET_HDR_GSO_ECN) {
    case VIRTIO_NET_HDR_GSO_NONE:
        return used;
    case VIRTIO_NET_HDR_GSO_TCPV4:
        return used | BIT(VIRTIO_NET_F_GUEST_TSO4);
    case VIRTIO_NET_HDR_GSO_TCPV6:
        return used | BIT(VIRTIO_NET_F_GUEST_TSO6);
    case VIRTIO_NET_HDR_GSO_UDP:
        return used | BIT(VIRTIO_NET_F_GUEST_UFO);
    default:
        return UINT64_MAX;
    }
}

/* A tap still has the frames that it queued before its offloads were last set. */
static bool admit(VirtIONetPair *pair, const struct iovec *iov, unsigned count, size_t size)
{
    const PairSettings *settings = &pair->settings;
    uint8_t start[RX_FILTER_BYTES] = { 0 };

    if (settings->link_down || size < ETH_HLEN || size > NET_FRAME_MAX ||
        offloads_used(&pair->header) & ~settings->offloads) {
        counter_add(&pair->rx_dropped, 1);
        return false;
    }
    iov_to_buf(iov, count, 0, start, MIN(size, sizeof(start)));
    return rx_filter_accepts(&settings->filter, start);
}

static void set_patient(VirtIONetPair *pair, bool patient)
{
    if (patient && !pair->is_patient) {
        iothread_timer_start(pair->host->thread, &pair->patience, clock_ns() + PATIENCE_NS);
    } else if (!patient && pair->is_patient) {
        iothread_timer_cancel(pair->host->thread, &pair->patience);
    }
    pair->is_patient = patient;
}

static void patience_ended(IOTimer *timer)
{
    VirtIONetPair *pair = container_of(timer, VirtIONetPair, patience);

    pair->is_patient = false;
    pair->spilled = 0;
    counter_add(&pair->rx_dropped, 1);
    wake_receiver(pair);
}

/* These three return the size of the frame that they have dealt with, or -1 if there is none. */

static ssize_t deliver_spilled(VirtIONetPair *pair)
{
    size_t size = pair->spilled;

    if (admit(pair, &(struct iovec){ pair->spill, SPILL_SIZE }, 1, size)) {
        window_fill(pair, size);
        if (window_holds(pair, size)) {
            window_write(pair, pair->spill, size);
            window_complete(pair, size);
        } else if (window_is_full(pair)) {
            counter_add(&pair->rx_dropped, 1);
        } else {
            set_patient(pair, pair->count);
            return -1;
        }
    }
    set_patient(pair, false);
    pair->spilled = 0;
    return (ssize_t)size;
}

static ssize_t read_frame(VirtIONetPair *pair)
{
    struct iovec iov[1 + WINDOW_MAX + 1];
    size_t direct;
    unsigned count = window_map(pair, iov + 1, &direct);
    ssize_t size;

    pair->header = (struct virtio_net_hdr_v1){ 0 };
    iov[0] = (struct iovec){ &pair->header, pair->settings.header_size };
    iov[1 + count] = (struct iovec){ pair->spill + direct, SPILL_SIZE - direct };
    size = net_queue_receive(pair->host, iov, count + 2);
    if (size < 0) {
        net_queue_watch(pair->host);
    } else if ((size_t)size > direct) {
        iov_to_buf(iov + 1, count, 0, pair->spill, direct);
        pair->spilled = size;
        return deliver_spilled(pair);
    } else if (admit(pair, iov + 1, count, size)) {
        window_complete(pair, size);
    }
    return size;
}

static ssize_t receive_one(VirtIONetPair *pair)
{
    bool large = pair->settings.offloads & GUEST_SEGMENT_OFFLOADS;

    if (!pair->settings.receives || load_relaxed(&pair->rx->vdev->broken)) {
        return -1;
    }
    if (pair->spilled) {
        return deliver_spilled(pair);
    }
    window_fill(pair, large ? NET_FRAME_MAX : ETH_FRAME_LEN + VLAN_TAG_SIZE);
    return pair->count ? read_frame(pair) : -1;
}

/* Whatever ends a batch early, lack of frames or of buffers, calls wake_receiver() when it is over.
 */
static bool poll_receiver(IOPoller *poller)
{
    VirtIONetPair *pair = container_of(poller, VirtIONetPair, poller);
    int64_t bytes = IOTHREAD_TURN_BYTES;
    unsigned frames = 0;

    while (pair->may_receive && frames < RX_BATCH && bytes > 0) {
        ssize_t size = receive_one(pair);

        pair->may_receive = size >= 0;
        frames += size >= 0;
        bytes -= MAX(size, 0);
    }
    poller->heavy = bytes <= 0;
    return frames;
}

static bool arm_receiver(IOPoller *poller)
{
    return container_of(poller, VirtIONetPair, poller)->may_receive;
}

void pair_refilled(VirtIONetPair *pair)
{
    wake_receiver(pair);
}

void pair_stopping(VirtIONetPair *pair)
{
    set_patient(pair, false);
    while (pair->count) {
        virtqueue_unpop(pair->window[--pair->count]);
    }
    pair->room = 0;
}

/* ---- Context: control ---- */

typedef struct PairCall {
    VirtIONetPair *pair;
    const PairSettings *settings;
    struct iovec frame;
} PairCall;

static void configure(void *opaque)
{
    const PairCall *call = opaque;

    call->pair->settings = *call->settings;
    host_ready(call->pair);
}

void pair_configure(VirtIONetPair *pair, const PairSettings *settings)
{
    iothread_call(pair->rx->thread, configure, &(PairCall){ pair, settings });
}

static void inject(void *opaque)
{
    const PairCall *call = opaque;
    const PairSettings *settings = &call->pair->settings;
    struct virtio_net_hdr_v1 header = { 0 };
    struct iovec iov[] = { { &header, settings->header_size }, call->frame };

    if (!settings->link_down) {
        net_queue_send(call->pair->host, iov, G_N_ELEMENTS(iov));
    }
}

void pair_inject(VirtIONetPair *pair, void *frame, size_t size)
{
    iothread_call(pair->rx->thread, inject, &(PairCall){ pair, .frame = { frame, size } });
}

static void rest(void *opaque)
{
    VirtIONetPair *pair = opaque;

    net_queue_unwatch(pair->host);
    iothread_poll_stop(pair->rx->thread, &pair->poller);
    pair->tx_blocked = false;
    pair->spilled = 0;
}

void pair_rest(VirtIONetPair *pair)
{
    iothread_call(pair->rx->thread, rest, pair);
}

void pair_add_drops(const VirtIONetPair *pair, uint64_t *received, uint64_t *sent)
{
    *received += load_relaxed(&pair->rx_dropped);
    *sent += load_relaxed(&pair->tx_dropped);
}

VirtIONetPair *pair_new(VirtQueue *rx, NetQueue *host)
{
    VirtIONetPair *pair = g_aligned_alloc0(1, ALIGN_UP(sizeof(*pair), CACHE_LINE), CACHE_LINE);

    pair->rx = rx;
    pair->tx = rx + 1;
    pair->host = host;
    pair->poller = (IOPoller){ poll_receiver, arm_receiver };
    pair->patience.fn = patience_ended;
    pair->spill = g_malloc(SPILL_SIZE);
    host->thread = rx->thread;
    host->ready = host_ready;
    host->opaque = pair;
    return pair;
}

void pair_free(VirtIONetPair *pair)
{
    pair_rest(pair);
    g_free(pair->spill);
    g_aligned_free(pair);
}
