/*
 * Block status: one chunk of extents for each context that the client has selected.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/nbd/nbd.h"

/* Of one reply, for all its contexts together. A client asks again for the rest. */
#define MAX_STEPS 8192
#define CHUNK_HEADER_BYTES (offsetof(NbdChunk, context) + sizeof(uint32_t))

/* Big-endian. */
typedef struct Extent {
    uint32_t length, flags;
} Extent;

static_assert(MAX_STEPS * sizeof(Extent) + NBD_MAX_CONTEXTS * CHUNK_HEADER_BYTES <=
                  NBD_STATUS_BYTES,
              "a reply fits its buffer");

typedef struct NbdStatus {
    size_t length;     /* of the reply so far, in the request's buffer */
    uint64_t contexts; /* that are left; the lowest is under way */
    size_t chunk;      /* where its chunk starts in the reply */
    uint64_t offset;   /* how far it has come */
    unsigned steps;
} NbdStatus;

static unsigned context_index(const NbdStatus *status)
{
    return __builtin_ctzll(status->contexts);
}

static uint64_t bytes_left(const NbdRequest *req)
{
    return req->header.offset + req->header.length - req->status->offset;
}

static void begin_chunk(NbdRequest *req)
{
    NbdStatus *status = req->status;

    status->chunk = status->length;
    status->offset = req->header.offset;
    status->steps = req->header.flags & NBD_CMD_FLAG_REQ_ONE
                        ? 1
                        : MAX_STEPS / __builtin_popcountll(req->client->terms.contexts);
    status->length += CHUNK_HEADER_BYTES;
}

static void end_chunk(NbdRequest *req)
{
    NbdStatus *status = req->status;
    NbdChunk chunk = {
        .magic = htobe32(NBD_STRUCTURED_REPLY_MAGIC),
        .type = htobe16(NBD_REPLY_TYPE_BLOCK_STATUS),
        .cookie = req->header.cookie,
        .length = htobe32(status->length - status->chunk - offsetof(NbdChunk, context)),
        .context = htobe32(context_index(status) + 1),
    };

    status->contexts &= status->contexts - 1;
    chunk.flags = htobe16(status->contexts ? 0 : NBD_REPLY_FLAG_DONE);
    memcpy(req->buffer + status->chunk, &chunk, CHUNK_HEADER_BYTES);
}

static void add_extent(NbdRequest *req, uint32_t length, uint32_t flags)
{
    NbdStatus *status = req->status;
    Extent *next = (Extent *)(req->buffer + status->length);

    if (status->length > status->chunk + CHUNK_HEADER_BYTES && next[-1].flags == htobe32(flags)) {
        next[-1].length = htobe32(be32toh(next[-1].length) + length);
    } else {
        *next = (Extent){ htobe32(length), htobe32(flags) };
        status->length += sizeof(Extent);
    }
    status->offset += length;
    status->steps--;
}

static void finish(NbdRequest *req, int ret)
{
    g_autofree NbdStatus *status = g_steal_pointer(&req->status);

    if (ret) {
        nbd_command_answer(req, ret);
        return;
    }
    req->unsent[0] = (struct iovec){ req->buffer, status->length };
    req->unsent[1] = (struct iovec){ 0 };
    nbd_client_reply(req);
}

static void advance(NbdRequest *req);

static void node_answered(BlockRequest *block, int ret)
{
    NbdRequest *req = container_of(block, NbdRequest, block);
    const NbdContext *context =
        &g_array_index(req->client->terms.export->contexts, NbdContext, context_index(req->status));

    if (ret) {
        blk_handle_error(req->client->channel, block, ret); /* for the log and the event */
        finish(req, ret);
        return;
    }
    add_extent(req, MIN(block->offset + block->bytes - req->status->offset, bytes_left(req)),
               context->kind == NBD_CONTEXT_KIND_DEPTH ? block_status_depth(block->flags)
               : block->flags & BLOCK_ALLOCATED        ? 0
                                                       : NBD_STATE_HOLE | NBD_STATE_ZERO);
    advance(req);
}

static void advance(NbdRequest *req)
{
    NbdStatus *status = req->status;

    while (status->contexts) {
        const NbdContext *context =
            &g_array_index(req->client->terms.export->contexts, NbdContext, context_index(status));
        uint64_t bytes = bytes_left(req);

        if (!bytes || !status->steps) {
            end_chunk(req);
            if (status->contexts) {
                begin_chunk(req);
            }
        } else if (context->bitmap) {
            bool dirty = block_bitmap_run(context->bitmap, status->offset, &bytes);

            add_extent(req, bytes, dirty ? NBD_STATE_DIRTY : 0);
        } else {
            req->block = (BlockRequest){
                BLOCK_OP_STATUS,
                context->kind == NBD_CONTEXT_KIND_DEPTH ? BLOCK_WANT_DEPTH : 0,
                ALIGN_DOWN(status->offset, BLOCK_SECTOR_SIZE),
                ALIGN_UP(status->offset % BLOCK_SECTOR_SIZE + bytes, BLOCK_SECTOR_SIZE),
                .done = node_answered,
            };
            blk_submit_later(req->client->channel, &req->block);
            return;
        }
    }
    finish(req, 0);
}

void nbd_status_run(NbdRequest *req)
{
    req->status = g_new(NbdStatus, 1);
    *req->status = (NbdStatus){ 0, req->client->terms.contexts };
    begin_chunk(req);
    advance(req);
}
