/*
 * The driver luks: a header, and after it the disk's bytes, encrypted.
 *
 * Zeroes in the file do not decrypt to zeroes. So a hole is data like any other, and zeroes have to
 * be written.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/crypt/crypt.h"
#include "block/workers.h"

#define MAX_WORKERS 16

typedef struct LuksState {
    Crypt crypt;
    BlockWorkers workers;
} LuksState;

static const Prop luks_props[] = {
    PROP_INCLUDE(crypt_props, LuksState, crypt),
    PROP_FIXED("header", NULL, "a detached header is not supported"),
    {},
};

static const LuksVolume *volume_of(const BlockNode *node)
{
    return &((const LuksState *)node->state)->crypt.volume;
}

static bool luks_check(BlockNode *node, Error **errp)
{
    const LuksState *s = node->state;

    if (!s->crypt.secret) {
        error_setg(errp, "a LUKS image needs its passphrase");
        error_append_hint(errp, CRYPT_SECRET_HINT("key-secret"));
        return false;
    }
    return true;
}

static bool check_volume(LuksPlace place, LuksVolume *volume, Error **errp)
{
    if (!volume->data_offset) {
        return error_setg(errp, "it is a detached LUKS header, which is not supported");
    }
    return volume->data_offset <= place.bytes ||
           error_setg(errp, "its data start past its end: it may be truncated");
}

/* Another process may have given the image a new key, or a new header. */
static bool luks_unlock_node(BlockNode *node, Error **errp)
{
    LuksState *s = node->state;
    BlockNode *file = block_file_child(node);

    if (!crypt_unlock(&s->crypt, (LuksPlace){ file, 0, block_node_size(file) }, check_volume,
                      errp)) {
        error_prepend(errp, "cannot use '%s': ", block_node_filename(node));
        return false;
    }
    return true;
}

static int luks_execute(BlockNode *node, BlockRequest *req)
{
    LuksState *s = node->state;
    BlockNode *file = block_file_child(node);

    switch (req->op) {
    case BLOCK_OP_STATUS:
        req->flags |= BLOCK_ALLOCATED;
        return 0;
    case BLOCK_OP_FLUSH:
        return block_execute(file, req);
    case BLOCK_OP_DISCARD:
        return node->discard ? block_run(file, req->op, volume_of(node)->data_offset + req->offset,
                                         req->bytes, 0)
                             : 0;
    default:
        return crypt_execute(&s->crypt, file, req);
    }
}

static bool luks_open(BlockNode *node, Error **errp)
{
    LuksState *s = node->state;
    const BlockNode *file = block_file_child(node);

    if (!luks_unlock_node(node, errp)) {
        return false;
    }
    block_workers_init(&s->workers, MAX_WORKERS, luks_execute);
    node->crypt = &s->crypt;
    node->discard &= file->discard;
    node->write_align = block_window_align(file, volume_of(node)->data_offset);
    return true;
}

static void luks_close(BlockNode *node)
{
    crypt_forget_key(&((LuksState *)node->state)->crypt);
}

static uint64_t luks_size(const BlockNode *node)
{
    const LuksVolume *volume = volume_of(node);
    uint64_t available = block_node_size(block_file_child(node));

    return ALIGN_DOWN(available - MIN(volume->data_offset, available), volume->sector_size);
}

static bool luks_resize(BlockNode *node, uint64_t size, Error **errp)
{
    const LuksVolume *volume = volume_of(node);
    BlockNode *file = block_file_child(node);

    if (size % volume->sector_size || size > INT64_MAX - volume->data_offset) {
        return error_setg(errp, "the size must be a multiple of %" PRIu32 " below 8 EiB",
                          volume->sector_size);
    }
    if (!file->driver->resize(file, volume->data_offset + size, errp)) {
        if (size > luks_size(node)) {
            error_prepend(errp,
                          "after the LUKS header of %" PRIu64 " bytes, the largest size that fits "
                          "is %" PRIu64 ": ",
                          volume->data_offset, luks_size(node));
        }
        return false;
    }
    return true;
}

static void luks_submit(NodeChannel *base, BlockRequest *req)
{
    BlockNode *node = base->node;

    if (req->op == BLOCK_OP_WRITE) {
        block_note_write(block_file_child(node),
                         volume_of(node)->data_offset + req->offset + req->bytes);
    }
    if (likely(req->op <= BLOCK_OP_WRITE)) {
        crypt_submit(base, req);
    } else if (req->op == BLOCK_OP_FLUSH) {
        base->file->submit(base->file, req);
    } else {
        block_workers_submit(&((LuksState *)node->state)->workers, base, req);
    }
}

static bool luks_channel_open(NodeChannel *base, Error **errp)
{
    LuksState *s = base->node->state;

    crypt_channel_open(container_of(base, CryptChannel, base), &s->crypt);
    base->submit = luks_submit;
    return true;
}

static void luks_channel_close(NodeChannel *base)
{
    crypt_channel_close(container_of(base, CryptChannel, base));
}

static void luks_describe(const BlockNode *node, json_t *info, json_t *image)
{
    crypt_describe(node->crypt, info, image);
}

const BlockDriver block_driver_luks = {
    .name = "luks",
    .props = luks_props,
    .state_size = sizeof(LuksState),
    .channel_size = sizeof(CryptChannel),
    .has_child[BLOCK_CHILD_FILE] = true,
    .check = luks_check,
    .open = luks_open,
    .close = luks_close,
    .set_perm = block_pass_perm,
    .activate = luks_unlock_node,
    .look_again = luks_unlock_node,
    .size = luks_size,
    .resize = luks_resize,
    .execute = luks_execute,
    .channel_open = luks_channel_open,
    .channel_close = luks_channel_close,
    .describe = luks_describe,
};

BLOCK_DRIVER_REGISTER(block_driver_luks)
