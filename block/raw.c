/*
 * The raw format: the bytes of the child, or of a window into it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/channel.h"

#define WHOLE_FILE UINT64_MAX

typedef struct RawState {
    uint64_t offset;
    uint64_t size; /* WHOLE_FILE once checked, if none was given */
} RawState;

typedef struct RawChannel {
    NodeChannel base;
    BlockPool pool;
} RawChannel;

/* A request of the parent's, moved by the offset. */
typedef struct RawRequest {
    BlockRequest child;
    BlockRequest *parent;
    RawChannel *channel;
} RawRequest;

static const Prop raw_props[] = {
    PROP(SIZE, "offset", RawState, offset, "0", "where the disk starts in the file"),
    PROP(SIZE, "size", RawState, size, "0", "the size of the disk; 0 for the rest of the file",
         .max = INT64_MAX),
    {},
};

static bool raw_check(BlockNode *node, Error **errp)
{
    RawState *s = node->state;

    if ((s->offset | s->size) % BLOCK_SECTOR_SIZE) {
        return error_setg(errp, "'offset' and 'size' must be multiples of %d", BLOCK_SECTOR_SIZE);
    }
    if (!s->size) {
        s->size = WHOLE_FILE;
    }
    return true;
}

static bool raw_check_window(BlockNode *node, Error **errp)
{
    const RawState *s = node->state;
    uint64_t available = block_node_size(block_file_child(node));

    if (s->offset > available || (s->size != WHOLE_FILE && s->size > available - s->offset)) {
        return error_setg(errp, "'offset' and 'size' reach past the %" PRIu64 " bytes of '%s'",
                          available, block_node_filename(node));
    }
    return true;
}

static bool raw_open(BlockNode *node, Error **errp)
{
    const RawState *s = node->state;
    const BlockNode *file = block_file_child(node);

    node->discard &= file->discard;
    node->write_align = block_window_align(file, s->offset);
    return raw_check_window(node, errp);
}

static uint64_t raw_size(const BlockNode *node)
{
    const RawState *s = node->state;
    uint64_t available = block_node_size(block_file_child(node));

    return MIN(s->size, available - MIN(s->offset, available));
}

static bool raw_resize(BlockNode *node, uint64_t size, Error **errp)
{
    const RawState *s = node->state;
    BlockNode *file = block_file_child(node);

    if (s->size != WHOLE_FILE) {
        return error_setg(errp, "the node '%s' has a fixed 'size'", node->name);
    }
    return file->driver->resize(file, s->offset + size, errp);
}

static void prepare_child(BlockRequest *child, const BlockRequest *req, const RawState *s)
{
    block_request_copy(child, req);
    child->offset = req->op == BLOCK_OP_FLUSH ? 0 : req->offset + s->offset;
}

static void take_answer(BlockRequest *req, const BlockRequest *child)
{
    if (req->op == BLOCK_OP_STATUS) {
        req->flags = child->flags;
        req->bytes = child->bytes;
    }
}

static int raw_execute(BlockNode *node, BlockRequest *req)
{
    BlockRequest child;
    int ret;

    prepare_child(&child, req, node->state);
    ret = block_execute(block_file_child(node), &child);
    take_answer(req, &child);
    return ret;
}

static void raw_done(BlockRequest *child, int ret)
{
    RawRequest *raw = container_of(child, RawRequest, child);
    BlockRequest *req = raw->parent;

    take_answer(req, child);
    block_pool_put(&raw->channel->pool, raw);
    block_complete(req, ret);
}

static void raw_submit(NodeChannel *base, BlockRequest *req)
{
    RawChannel *channel = container_of(base, RawChannel, base);
    RawRequest *raw = block_pool_get(&channel->pool, sizeof(*raw));

    prepare_child(&raw->child, req, base->node->state);
    if (block_op_writes(req->op)) {
        block_note_write(block_file_child(base->node), raw->child.offset + req->bytes);
    }
    raw->child.done = raw_done;
    raw->parent = req;
    raw->channel = channel;
    block_submit_child(base->file, &raw->child, req);
}

static bool raw_transparent(const BlockNode *node)
{
    const RawState *s = node->state;

    return !s->offset;
}

static void raw_window(const BlockNode *node, uint64_t *start, uint64_t *end)
{
    const RawState *s = node->state;

    *start = s->offset;
    *end = s->size == WHOLE_FILE ? WHOLE_FILE : s->offset + s->size;
}

static bool raw_channel_open(NodeChannel *channel, Error **errp)
{
    channel->submit = raw_submit;
    return true;
}

static void raw_channel_close(NodeChannel *base)
{
    block_pool_destroy(&container_of(base, RawChannel, base)->pool);
}

const BlockDriver block_driver_raw = {
    .name = "raw",
    .props = raw_props,
    .state_size = sizeof(RawState),
    .channel_size = sizeof(RawChannel),
    .has_child[BLOCK_CHILD_FILE] = true,
    .check = raw_check,
    .open = raw_open,
    .set_perm = block_pass_perm,
    .activate = raw_check_window,
    .size = raw_size,
    .resize = raw_resize,
    .execute = raw_execute,
    .window = raw_window,
    .transparent = raw_transparent,
    .channel_open = raw_channel_open,
    .channel_close = raw_channel_close,
};

BLOCK_DRIVER_REGISTER(block_driver_raw)
