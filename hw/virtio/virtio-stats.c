/*
 * The counters of every queue, for "query-queues".
 *
 * Only a ring's own thread touches its counters, and it also makes the report, so counting takes
 * no atomics.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/ring.h"
#include "util/buckets.h"

#include <sys/eventfd.h>

/* Latencies are counted in 4 buckets for each power of 2, up to a minute. */
#define LATENCY_FINE_BITS 2
#define LATENCY_MAX_BITS 36
#define LATENCY_BUCKETS BUCKET_COUNT(LATENCY_MAX_BITS, LATENCY_FINE_BITS)

static GList *devices;

void virtio_stats_add(VirtIODevice *vdev)
{
    devices = g_list_append(devices, vdev);
}

void virtio_stats_remove(VirtIODevice *vdev)
{
    devices = g_list_remove(devices, vdev);
}

void ring_record_latency(RingStats *stats)
{
    uint64_t ns = MIN(clock_ns() - stats->sampled_ns, BIT(LATENCY_MAX_BITS) - 1);

    if (!stats->latency) {
        stats->latency = g_new0(uint64_t, LATENCY_BUCKETS);
    }
    stats->latency[bucket_of(ns, LATENCY_FINE_BITS)]++;
    stats->latency_sum_ns += ns;
    stats->latency_ns = ns;
    stats->sample_done = false;
}

/* A list of [the bucket's upper bound in ns, its count], without the empty ones. */
static json_t *describe_latency(const RingStats *stats)
{
    json_t *list = json_array();

    for (unsigned i = 0; stats->latency && i < LATENCY_BUCKETS; i++) {
        if (stats->latency[i]) {
            json_array_append_new(
                list, json_pack("[I, I]", (json_int_t)bucket_start(i + 1, LATENCY_FINE_BITS),
                                (json_int_t)stats->latency[i]));
        }
    }
    return list;
}

/* Nothing else reads a kick eventfd, so it has counted every kick for free. */
static void collect_kicks(VirtQueueRing *ring)
{
    eventfd_t kicks;
    struct iovec iov = { &kicks, sizeof(kicks) };

    /* A frontend shares the descriptor's flags, so O_NONBLOCK cannot be counted on. */
    if (ring->vq->kick_fd >= 0 &&
        preadv2(ring->vq->kick_fd, &iov, 1, -1, RWF_NOWAIT) == sizeof(kicks)) {
        ring->stats.kicks += kicks;
        ring_wake(ring); /* epoll forgets an edge once the count is gone */
    }
}

static json_t *describe_ring(VirtQueueRing *ring)
{
    const VirtIODevice *vdev = ring->vq->vdev;
    const RingStats *stats = &ring->stats;
    uint64_t requests = MAX(stats->popped, ring->elements) - ring->elements;
    uint64_t headers = requests * vdev->ops->request_overhead;

    collect_kicks(ring);
    const struct {
        const char *name;
        uint64_t value;
    } counters[] = {
        { "index", ring->vq->spec.group },
        { "requests", requests },
        { "bytes", MAX(stats->bytes, headers) - headers },
        { "kicks", stats->kicks },
        { "interrupts", stats->interrupts },
        { "batches", stats->batches },
        { "depth-sum", stats->depth_sum },
        { "in-flight", ring->elements },
        { "latency-sum-ns", stats->latency_sum_ns },
    };
    json_t *info =
        json_pack("{s:o, s:o}", "iothread", json_text(iothread_conf(ring->lane->thread)->id),
                  "latency", describe_latency(stats));

    for (size_t i = 0; i < G_N_ELEMENTS(counters); i++) {
        json_object_set_new(info, counters[i].name,
                            json_integer((json_int_t)(counters[i].value & INT64_MAX)));
    }
    return info;
}

typedef struct LaneReport {
    const VirtIODevice *vdev;
    unsigned lane;
    json_t **queues; /* by index */
} LaneReport;

static void describe_lane(void *opaque)
{
    const LaneReport *report = opaque;
    const VirtIODevice *vdev = report->vdev;

    for (unsigned i = 0; i < vdev->num_queues; i++) {
        const VirtQueue *vq = &vdev->vqs[i];

        if (vq->spec.role == VIRTQUEUE_REQUEST && vq->lane == report->lane && vq->ring) {
            report->queues[i] = describe_ring(vq->ring);
        }
    }
}

json_t *virtio_query_queues(void)
{
    json_t *list = json_array();

    for (GList *item = devices; item; item = item->next) {
        const VirtIODevice *vdev = item->data;
        g_autofree json_t **by_index = g_new0(json_t *, vdev->num_queues);
        json_t *queues = json_array();

        for (unsigned lane = 0; lane < vdev->num_lanes; lane++) {
            iothread_call(virtio_lane_thread(vdev, lane), describe_lane,
                          &(LaneReport){ vdev, lane, by_index });
        }
        for (unsigned i = 0; i < vdev->num_queues; i++) {
            if (by_index[i]) {
                json_array_append_new(queues, by_index[i]);
            }
        }
        json_array_append_new(
            list, json_pack("{s:o, s:o}", "name", json_text(vdev->name), "queues", queues));
    }
    return list;
}
