/*
 * From an NBD command to block requests, and from their result to a reply.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/nbd/nbd.h"

/* NBD's error numbers are Linux's, but it has only a few. */
static uint32_t wire_error(int ret)
{
    switch (-ret) {
    case 0:
    case EPERM:
    case EINVAL:
    case ENOMEM:
    case ENOSPC:
        return -ret;
    case EROFS:
        return EPERM;
    case EDQUOT:
    case EFBIG:
        return ENOSPC;
    default:
        return EIO;
    }
}

/* @fields bytes of the chunk's payload are in the reply itself, and the rest is the data. */
static void put_chunk(NbdRequest *req, unsigned type, size_t fields)
{
    NbdChunk *chunk = &req->reply.chunk;

    chunk->magic = htobe32(NBD_STRUCTURED_REPLY_MAGIC);
    chunk->flags = htobe16(NBD_REPLY_FLAG_DONE);
    chunk->type = htobe16(type);
    chunk->cookie = req->header.cookie;
    chunk->length = htobe32(fields + req->unsent[1].iov_len);
    req->unsent[0].iov_len = offsetof(NbdChunk, data_offset) + fields;
}

void nbd_command_answer(NbdRequest *req, int ret)
{
    const NbdRequestHeader *header = &req->header;
    NbdChunk *chunk = &req->reply.chunk;
    bool reads = header->type == NBD_CMD_READ;

    req->unsent[0] = (struct iovec){ &req->reply, sizeof(NbdSimpleReply) };
    req->unsent[1] = reads && !ret ? (struct iovec){ nbd_request_payload(req), header->length }
                                   : (struct iovec){ 0 };
    if (!req->client->terms.structured || !(reads || header->type == NBD_CMD_BLOCK_STATUS)) {
        req->reply.simple = (NbdSimpleReply){ htobe32(NBD_SIMPLE_REPLY_MAGIC),
                                              htobe32(wire_error(ret)), header->cookie };
    } else if (ret) {
        chunk->error.code = htobe32(wire_error(ret));
        chunk->error.message_length = 0;
        put_chunk(req, NBD_REPLY_TYPE_ERROR, sizeof(chunk->error));
    } else {
        chunk->data_offset = htobe64(header->offset);
        put_chunk(req, NBD_REPLY_TYPE_OFFSET_DATA, sizeof(chunk->data_offset));
    }
    nbd_client_reply(req);
}

bool nbd_command_wants_stable(const NbdRequest *req)
{
    return req->header.flags & NBD_CMD_FLAG_FUA ||
           req->client->terms.export->export.conf.writethrough;
}

/* A trim leaves the sectors alone that it has only a part of. */
static uint64_t trim_bytes(const NbdRequest *req, uint64_t offset)
{
    uint64_t end = ALIGN_DOWN(req->header.offset + req->header.length, BLOCK_SECTOR_SIZE);

    return MIN(end - MIN(offset, end), BLOCK_REQUEST_MAX_BYTES);
}

static void block_done(BlockRequest *block, int ret)
{
    NbdRequest *req = container_of(block, NbdRequest, block);

    if (ret) {
        blk_handle_error(req->client->channel, block, ret); /* for the log and the event */
    } else if (block->op == BLOCK_OP_DISCARD && trim_bytes(req, block->offset + block->bytes)) {
        block->offset += block->bytes;
        block->bytes = trim_bytes(req, block->offset);
        blk_submit_later(req->client->channel, block);
        return;
    } else if (block->op == BLOCK_OP_DISCARD && nbd_command_wants_stable(req)) {
        *block = (BlockRequest){ .op = BLOCK_OP_FLUSH, .done = block_done };
        blk_submit_later(req->client->channel, block);
        return;
    }
    nbd_command_answer(req, ret);
}

size_t nbd_command_buffer_size(const NbdRequestHeader *header)
{
    size_t sectors =
        ALIGN_UP(header->offset % BLOCK_SECTOR_SIZE + header->length, BLOCK_SECTOR_SIZE);
    /* One more, to change a sector in. */
    size_t spare = (header->offset | header->length) % BLOCK_SECTOR_SIZE ? BLOCK_SECTOR_SIZE : 0;

    switch (header->type) {
    case NBD_CMD_READ:
        return header->length <= NBD_MAX_PAYLOAD ? sectors : 0;
    case NBD_CMD_WRITE:
        return sectors + spare;
    case NBD_CMD_WRITE_ZEROES:
        return spare;
    case NBD_CMD_BLOCK_STATUS:
        return NBD_STATUS_BYTES;
    default:
        return 0;
    }
}

typedef struct Command {
    bool known, writes;
    BlockOp op;
    unsigned flags; /* beside FUA, which every command may have */
} Command;

static const Command commands[] = {
    [NBD_CMD_READ] = { true, false, BLOCK_OP_READ, NBD_CMD_FLAG_DF },
    [NBD_CMD_WRITE] = { true, true, BLOCK_OP_WRITE },
    [NBD_CMD_FLUSH] = { true, false, BLOCK_OP_FLUSH },
    [NBD_CMD_TRIM] = { true, true, BLOCK_OP_DISCARD },
    [NBD_CMD_WRITE_ZEROES] = { true, true, BLOCK_OP_WRITE_ZEROES, NBD_CMD_FLAG_NO_HOLE },
    [NBD_CMD_BLOCK_STATUS] = { true, false, BLOCK_OP_STATUS, NBD_CMD_FLAG_REQ_ONE },
};

static int check(const NbdRequest *req, const Command *command)
{
    const NbdRequestHeader *header = &req->header;
    const NbdTerms *terms = &req->client->terms;
    uint64_t size = blk_size(terms->export->blk);

    if (!command || !command->known || header->flags & ~(command->flags | NBD_CMD_FLAG_FUA)) {
        return -EINVAL;
    }
    if (command->op == BLOCK_OP_FLUSH) {
        return 0;
    }
    if (command->writes && blk_read_only(terms->export->blk)) {
        return -EPERM;
    }
    if (header->offset > size || header->length > size - header->offset) {
        return command->writes && command->op != BLOCK_OP_DISCARD ? -ENOSPC : -EINVAL;
    }
    if (!header->length ||
        (header->offset | header->length) % nbd_export_alignment(terms->export) ||
        (command->op == BLOCK_OP_READ && header->length > NBD_MAX_PAYLOAD) ||
        (command->op == BLOCK_OP_STATUS && !terms->contexts)) {
        return -EINVAL;
    }
    return 0;
}

void nbd_command_run(NbdRequest *req)
{
    const NbdRequestHeader *header = &req->header;
    const Command *command = header->type < G_N_ELEMENTS(commands) ? &commands[header->type] : NULL;
    BlockRequest *block = &req->block;
    int ret = check(req, command);

    if (ret) {
        nbd_command_answer(req, ret);
        return;
    }
    if (command->op == BLOCK_OP_STATUS) {
        nbd_status_run(req);
        return;
    }
    if (command->op == BLOCK_OP_WRITE || command->op == BLOCK_OP_WRITE_ZEROES) {
        nbd_write_run(req);
        return;
    }
    req->data = (struct iovec){ req->buffer, req->size };
    block->op = command->op;
    block->flags = 0;
    block->offset = block->bytes = 0;
    if (block->op == BLOCK_OP_READ) {
        block->offset = ALIGN_DOWN(header->offset, BLOCK_SECTOR_SIZE);
        block->bytes = req->size;
    } else if (block->op == BLOCK_OP_DISCARD) {
        block->offset = ALIGN_UP(header->offset, BLOCK_SECTOR_SIZE);
        block->bytes = trim_bytes(req, block->offset);
    }
    block->iov = &req->data;
    block->niov = req->size != 0;
    block->done = block_done;
    blk_submit(req->client->channel, block);
}
