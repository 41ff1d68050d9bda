/*
 * Holds requests until their time has come: the driver "throttle", and the same for one backend.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/channel.h"
#include "block/throttle/throttle.h"

typedef struct ThrottleState {
    char *group_name;
    ThrottleGroup *group;
} ThrottleState;

typedef struct ThrottleQueue {
    STAILQ_HEAD(, BlockRequest) waiting;
    IOTimer timer; /* pending for the first that waits */
    NodeChannel *below;
} ThrottleQueue;

typedef struct ThrottleChannel {
    NodeChannel base;
    ThrottleGroup *group;
    unsigned bypasses;
    ThrottleQueue queues[2]; /* reads, and writes */
} ThrottleChannel;

/* ---- On an iothread ---- */

static uint64_t *start_ns(BlockRequest *req)
{
    return BLOCK_SCRATCH(req, uint64_t);
}

/* The timer is not pending. The queue is in order before anything can complete and come back. */
static void release(ThrottleQueue *queue, uint64_t until_ns)
{
    STAILQ_HEAD(, BlockRequest) due = STAILQ_HEAD_INITIALIZER(due);
    BlockRequest *req;

    while ((req = STAILQ_FIRST(&queue->waiting)) && *start_ns(req) <= until_ns) {
        STAILQ_REMOVE_HEAD(&queue->waiting, link);
        STAILQ_INSERT_TAIL(&due, req, link);
    }
    if (req) {
        iothread_timer_start(queue->below->thread, &queue->timer, *start_ns(req));
    }
    while ((req = STAILQ_FIRST(&due))) {
        STAILQ_REMOVE_HEAD(&due, link);
        queue->below->submit(queue->below, req);
    }
}

static void timer_expired(IOTimer *timer)
{
    release(container_of(timer, ThrottleQueue, timer), clock_ns());
}

/* Zeroes and discards move no data. */
static uint64_t bytes_moved(const BlockRequest *req)
{
    return req->op <= BLOCK_OP_WRITE ? req->bytes : 0;
}

static uint64_t admit(ThrottleGroup *group, const BlockRequest *req, uint64_t now_ns)
{
    MUTEX_GUARD(&group->lock);

    return throttle_meter_admit(&group->meter, req->op != BLOCK_OP_READ, bytes_moved(req), now_ns);
}

static void give_back(ThrottleGroup *group, BlockRequest *req)
{
    pthread_mutex_lock(&group->lock);
    throttle_meter_refund(&group->meter, req->op != BLOCK_OP_READ, bytes_moved(req));
    pthread_mutex_unlock(&group->lock);
    block_complete(req, BLOCK_RECALLED);
}

static void throttle_submit(NodeChannel *base, BlockRequest *req)
{
    ThrottleChannel *channel = container_of(base, ThrottleChannel, base);
    ThrottleQueue *queue = &channel->queues[req->op != BLOCK_OP_READ];
    bool counts = req->op != BLOCK_OP_FLUSH && req->op != BLOCK_OP_STATUS;
    uint64_t now = clock_ns(), start = counts ? admit(channel->group, req, now) : now;

    if (start <= now || channel->bypasses) {
        base->file->submit(base->file, req);
        return;
    }
    if (block_request_origin(req)->pace == BLOCK_PACE_RECALL) {
        give_back(channel->group, req);
        return;
    }
    *start_ns(req) = start;
    if (STAILQ_EMPTY(&queue->waiting)) {
        iothread_timer_start(base->thread, &queue->timer, start);
    }
    STAILQ_INSERT_TAIL(&queue->waiting, req, link);
}

static void bypass_channel(ThrottleChannel *channel)
{
    channel->bypasses++;
    for (size_t i = 0; i < G_N_ELEMENTS(channel->queues); i++) {
        ThrottleQueue *queue = &channel->queues[i];

        if (!STAILQ_EMPTY(&queue->waiting)) {
            iothread_timer_cancel(channel->base.thread, &queue->timer);
            release(queue, UINT64_MAX);
        }
    }
}

static ThrottleChannel *as_throttle(NodeChannel *channel)
{
    return channel->driver_submit == throttle_submit && channel->served == channel
               ? container_of(channel, ThrottleChannel, base)
               : NULL;
}

void throttle_bypass(NodeChannel *channel, bool on)
{
    if (!channel) {
        return;
    }
    throttle_bypass(channel->file, on);
    throttle_bypass(channel->backing, on);
    ThrottleChannel *throttle = as_throttle(channel);

    if (throttle && on) {
        bypass_channel(throttle);
    } else if (throttle) {
        throttle->bypasses--;
    }
}

static void recall_from(ThrottleChannel *channel, ThrottleQueue *queue, const BlockChannel *origin)
{
    STAILQ_HEAD(, BlockRequest) all = STAILQ_HEAD_INITIALIZER(all);
    STAILQ_HEAD(, BlockRequest) recalled = STAILQ_HEAD_INITIALIZER(recalled);
    BlockRequest *req;

    if (STAILQ_EMPTY(&queue->waiting)) {
        return;
    }
    iothread_timer_cancel(channel->base.thread, &queue->timer);
    STAILQ_CONCAT(&all, &queue->waiting);
    while ((req = STAILQ_FIRST(&all))) {
        STAILQ_REMOVE_HEAD(&all, link);
        if (block_request_origin(req) == origin) {
            STAILQ_INSERT_TAIL(&recalled, req, link);
        } else {
            STAILQ_INSERT_TAIL(&queue->waiting, req, link);
        }
    }
    release(queue, 0);
    while ((req = STAILQ_FIRST(&recalled))) {
        STAILQ_REMOVE_HEAD(&recalled, link);
        give_back(channel->group, req);
    }
}

void throttle_recall(NodeChannel *channel, const BlockChannel *origin)
{
    if (!channel) {
        return;
    }
    ThrottleChannel *throttle = as_throttle(channel);

    for (size_t i = 0; throttle && i < G_N_ELEMENTS(throttle->queues); i++) {
        recall_from(throttle, &throttle->queues[i], origin);
    }
    throttle_recall(channel->file, origin);
    throttle_recall(channel->backing, origin);
}

/* ---- Channels ---- */

static void init_channel(NodeChannel *base, ThrottleGroup *group)
{
    ThrottleChannel *channel = container_of(base, ThrottleChannel, base);

    base->submit = base->driver_submit = throttle_submit;
    base->served = base;
    channel->group = group;
    for (size_t i = 0; i < G_N_ELEMENTS(channel->queues); i++) {
        STAILQ_INIT(&channel->queues[i].waiting);
        channel->queues[i].timer.fn = timer_expired;
        channel->queues[i].below = base->file;
    }
}

NodeChannel *throttle_channel_new(ThrottleGroup *group, NodeChannel *below)
{
    NodeChannel *channel =
        g_aligned_alloc0(1, ALIGN_UP(sizeof(ThrottleChannel), CACHE_LINE), CACHE_LINE);

    channel->thread = below->thread;
    channel->file = below;
    init_channel(channel, group);
    return channel;
}

/* ---- The driver ---- */

static const Prop throttle_props[] = {
    PROP(STRING, "throttle-group", ThrottleState, group_name, NULL,
         "the id of a -object throttle-group", .required = true),
    {},
};

ThrottleGroup *throttle_node_group(const BlockNode *node)
{
    const ThrottleState *s = node->state;

    return node->driver == &block_driver_throttle ? s->group : NULL;
}

static bool throttle_open(BlockNode *node, Error **errp)
{
    ThrottleState *s = node->state;
    WITH_BQL();

    s->group = throttle_group_ref(throttle_group_find(s->group_name));
    if (!s->group) {
        error_setg(errp, "there is no throttle group '%s'", s->group_name);
        error_append_hint(errp, "add -object throttle-group,id=%s,limits.iops-total=N",
                          s->group_name);
        return false;
    }
    node->discard = block_file_child(node)->discard;
    node->write_align = block_file_child(node)->write_align;
    return true;
}

static void throttle_close(BlockNode *node)
{
    WITH_BQL();

    throttle_group_unref(throttle_node_group(node));
}

/* A format's metadata and the control plane's work are not limited. */
static int throttle_execute(BlockNode *node, BlockRequest *req)
{
    return block_execute(block_file_child(node), req);
}

static bool throttle_channel_open(NodeChannel *channel, Error **errp)
{
    init_channel(channel, throttle_node_group(channel->node));
    return true;
}

const BlockDriver block_driver_throttle = {
    .name = "throttle",
    .props = throttle_props,
    .state_size = sizeof(ThrottleState),
    .channel_size = sizeof(ThrottleChannel),
    .has_child[BLOCK_CHILD_FILE] = true,
    .is_filter = true,
    .open = throttle_open,
    .close = throttle_close,
    .set_perm = block_pass_perm,
    .size = block_pass_size,
    .resize = block_pass_resize,
    .execute = throttle_execute,
    .channel_open = throttle_channel_open,
};

BLOCK_DRIVER_REGISTER(block_driver_throttle)
