/*
 * The balloon's statistics. The driver posts a buffer that holds them, and the device asks for
 * newer ones by giving that buffer back.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "balloon-internal.h"

/* Of a buffer, with room for those that later drivers add. */
#define MAX_ENTRIES 64

/* By tag. */
static const char *const names[BALLOON_STATS] = {
    "stat-swap-in",      "stat-swap-out",     "stat-major-faults",     "stat-minor-faults",
    "stat-free-memory",  "stat-total-memory", "stat-available-memory", "stat-disk-caches",
    "stat-htlb-pgalloc", "stat-htlb-pgfail",  "stat-oom-kills",        "stat-alloc-stalls",
    "stat-async-scans",  "stat-direct-scans", "stat-async-reclaims",   "stat-direct-reclaims",
};

static void clear_values(BalloonStats *stats)
{
    for (unsigned tag = 0; tag < BALLOON_STATS; tag++) {
        stats->values[tag] = -1;
    }
}

/* ---- On the iothread. All but balloon_stats_refilled() run while control waits. ---- */

static BalloonStats *stats_of(const VirtQueue *vq)
{
    return &container_of(vq->vdev, VirtIOBalloon, vdev)->stats;
}

static void record(BalloonStats *stats, const VirtQueueElement *elem)
{
    struct virtio_balloon_stat entries[MAX_ENTRIES];
    size_t size = iov_to_buf(elem->out, elem->out_num, 0, entries, sizeof(entries));

    clear_values(stats);
    for (size_t i = 0; i < size / sizeof(*entries); i++) {
        if (entries[i].tag < BALLOON_STATS) {
            stats->values[entries[i].tag] = (int64_t)entries[i].val;
        }
    }
    stats->updated = g_get_real_time() / G_USEC_PER_SEC;
    stats->recorded = true;
}

static void read_buffer(void *opaque)
{
    BalloonStats *stats = opaque;
    VirtQueueElement *elem = stats->recorded ? NULL : virtqueue_pop(stats->vq);

    if (elem) {
        record(stats, elem);
        virtqueue_unpop(elem);
    }
}

static void return_buffer(void *opaque)
{
    BalloonStats *stats = opaque;
    VirtQueueElement *elem;

    read_buffer(stats);
    elem = stats->recorded ? virtqueue_pop(stats->vq) : NULL;
    if (elem) {
        stats->recorded = false;
        virtqueue_push(elem, 0);
        read_buffer(stats); /* which asks for a kick */
    }
}

void balloon_stats_refilled(VirtQueue *vq)
{
    main_loop_post(&stats_of(vq)->work);
}

/* A queue that the driver resets loses its buffer. */
void balloon_stats_stopping(VirtQueue *vq)
{
    stats_of(vq)->recorded &= vq->enabled;
}

/* ---- Control ---- */

static void buffer_posted(Work *work)
{
    BalloonStats *stats = container_of(work, BalloonStats, work);

    iothread_call(stats->vq->thread, read_buffer, stats);
}

static gboolean ask_guest(void *opaque)
{
    BalloonStats *stats = opaque;

    iothread_call(stats->vq->thread, return_buffer, stats);
    return G_SOURCE_CONTINUE;
}

void balloon_stats_reschedule(BalloonStats *stats)
{
    g_clear_handle_id(&stats->timer, g_source_remove);
    if (stats->interval_s) {
        ask_guest(stats);
        stats->timer = g_timeout_add(stats->interval_s * MS_PER_S, ask_guest, stats);
    }
}

json_t *balloon_stats_query(const BalloonStats *stats)
{
    json_t *values = json_object();

    for (unsigned tag = 0; tag < BALLOON_STATS; tag++) {
        json_object_set_new(values, names[tag], json_integer(stats->values[tag]));
    }
    return json_pack("{so sI}", "stats", values, "last-update", (json_int_t)stats->updated);
}

void balloon_stats_reset(BalloonStats *stats)
{
    clear_values(stats);
    stats->updated = 0;
    stats->recorded = false;
}

void balloon_stats_start(BalloonStats *stats, VirtQueue *vq)
{
    stats->vq = vq;
    stats->work.fn = buffer_posted;
    balloon_stats_reset(stats);
    balloon_stats_reschedule(stats);
}

void balloon_stats_stop(BalloonStats *stats)
{
    g_clear_handle_id(&stats->timer, g_source_remove);
    main_loop_cancel(&stats->work);
}

void balloon_stats_state(BalloonStats *stats, StateIO *s)
{
    STATE_FIELD(s, stats->values);
    STATE_FIELD(s, stats->updated);
    state_bool(s, &stats->recorded);
}
