/*
 * The drivers null-co and null-aio, which store nothing.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/channel.h"

typedef struct NullState {
    uint64_t size, latency_ns;
    bool read_zeroes;
} NullState;

static const BlockDriver block_driver_null_aio;

static const Prop null_props[] = {
    PROP(SIZE, "size", NullState, size, "1G", "the size of the disk", .max = BIT(62)),
    PROP(BOOL, "read-zeroes", NullState, read_zeroes, "off", "fill the buffers of reads"),
    PROP(UINT, "latency-ns", NullState, latency_ns, "0", "the time that each request takes",
         .max = BIT(62)),
    {},
};

static uint64_t null_size(const BlockNode *node)
{
    const NullState *s = node->state;

    return ALIGN_UP(load_relaxed(&s->size), BLOCK_SECTOR_SIZE);
}

static bool null_resize(BlockNode *node, uint64_t size, Error **errp)
{
    NullState *s = node->state;

    store_relaxed(&s->size, size);
    return true;
}

static int null_execute(BlockNode *node, BlockRequest *req)
{
    const NullState *s = node->state;

    if (req->op == BLOCK_OP_READ && s->read_zeroes) {
        iov_memset(req->iov, req->niov, 0, 0, req->bytes);
    }
    return 0;
}

static void submit_nothing(NodeChannel *channel, BlockRequest *req)
{
    block_complete(req, 0);
}

static void submit_inline(NodeChannel *channel, BlockRequest *req)
{
    block_complete(req, null_execute(channel->node, req));
}

static void deferred(Work *work)
{
    BlockRequest *req = container_of(work, BlockRequest, work);

    submit_inline(req->at, req);
}

static void submit_deferred(NodeChannel *channel, BlockRequest *req)
{
    req->at = channel;
    req->work = (Work){ .fn = deferred };
    iothread_defer(channel->thread, &req->work);
}

static void expired(IOTimer *timer)
{
    BlockRequest *req = block_request_of(timer);

    submit_inline(req->at, req);
}

static void submit_delayed(NodeChannel *channel, BlockRequest *req)
{
    const NullState *s = channel->node->state;
    IOTimer *timer = BLOCK_SCRATCH(req, IOTimer);

    req->at = channel;
    *timer = (IOTimer){ .fn = expired };
    iothread_timer_start(channel->thread, timer, clock_ns() + s->latency_ns);
}

static bool null_channel_open(NodeChannel *channel, Error **errp)
{
    const NullState *s = channel->node->state;

    if (s->latency_ns) {
        channel->submit = submit_delayed;
    } else if (channel->node->driver == &block_driver_null_aio) {
        channel->submit = submit_deferred;
    } else {
        channel->submit = s->read_zeroes ? submit_inline : submit_nothing;
    }
    return true;
}

static const char *null_filename(const BlockNode *node)
{
    return node->driver == &block_driver_null_aio ? "null-aio://" : "null-co://";
}

#define NULL_DRIVER(name_)                                                                         \
    {                                                                                              \
        .name = (name_), .props = null_props, .state_size = sizeof(NullState),                     \
        .channel_size = sizeof(NodeChannel), .size = null_size, .resize = null_resize,             \
        .execute = null_execute, .channel_open = null_channel_open, .filename = null_filename,     \
    }

static const BlockDriver block_driver_null_co = NULL_DRIVER("null-co");
static const BlockDriver block_driver_null_aio = NULL_DRIVER("null-aio");

BLOCK_DRIVER_REGISTER(block_driver_null_co)
BLOCK_DRIVER_REGISTER(block_driver_null_aio)
