/*
 * Writes and zeroes, which NBD allows at any byte.
 *
 * The sector at either end is read, changed and written back, while no other write of the export
 * touches it. An export that shares its image offers whole sectors only.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/nbd/nbd.h"

#define RETRY_NS (100 * NS_PER_US)

static uint64_t end_of(const NbdRequest *req)
{
    return req->header.offset + req->header.length;
}

static void finish(NbdRequest *req, int ret)
{
    range_unlock(&req->client->terms.export->writes, &req->range);
    nbd_command_answer(req, ret);
}

static void submit(NbdRequest *req, BlockOp op, uint64_t bytes, void *buf,
                   void (*done)(BlockRequest *block, int ret))
{
    BlockRequest *block = &req->block;
    bool first = req->written == req->range.start && !req->range.exclusive;

    req->data = (struct iovec){ buf, buf ? bytes : 0 };
    block->op = op;
    block->flags = op != BLOCK_OP_READ && nbd_command_wants_stable(req) ? BLOCK_FUA : 0;
    if (op == BLOCK_OP_WRITE_ZEROES && !(req->header.flags & NBD_CMD_FLAG_NO_HOLE)) {
        block->flags |= BLOCK_MAY_UNMAP;
    }
    block->offset = req->written;
    block->bytes = bytes;
    block->iov = &req->data;
    block->niov = buf != NULL;
    block->done = done;
    (first ? blk_submit : blk_submit_later)(req->client->channel, block);
}

static void advance(NbdRequest *req);

static void written(BlockRequest *block, int ret)
{
    NbdRequest *req = container_of(block, NbdRequest, block);

    req->written += block->bytes;
    if (ret) {
        blk_handle_error(req->client->channel, block, ret); /* for the log and the event */
    }
    if (ret || req->written == req->range.end) {
        finish(req, ret);
    } else {
        advance(req);
    }
}

/* A write's buffer starts with the sector in which it starts. */
static uint8_t *data_at(const NbdRequest *req, uint64_t offset)
{
    return req->buffer + (offset - req->range.start);
}

static void sector_read(BlockRequest *block, int ret)
{
    NbdRequest *req = container_of(block, NbdRequest, block);
    uint64_t from = MAX(req->written, req->header.offset);
    uint64_t to = MIN(req->written + BLOCK_SECTOR_SIZE, end_of(req));
    uint8_t *sector = req->data.iov_base;

    if (ret) {
        written(block, ret);
        return;
    }
    if (req->header.type == NBD_CMD_WRITE) {
        memcpy(sector + (from - req->written), data_at(req, from), to - from);
    } else {
        memset(sector + (from - req->written), 0, to - from);
    }
    submit(req, BLOCK_OP_WRITE, BLOCK_SECTOR_SIZE, sector, written);
}

static void advance(NbdRequest *req)
{
    uint64_t whole = ALIGN_DOWN(end_of(req), BLOCK_SECTOR_SIZE) - req->written;

    if (req->written < req->header.offset || !whole) {
        submit(req, BLOCK_OP_READ, BLOCK_SECTOR_SIZE, req->buffer + req->size - BLOCK_SECTOR_SIZE,
               sector_read);
    } else if (req->header.type == NBD_CMD_WRITE) {
        submit(req, BLOCK_OP_WRITE, whole, data_at(req, req->written), written);
    } else {
        submit(req, BLOCK_OP_WRITE_ZEROES, MIN(whole, BLOCK_REQUEST_MAX_BYTES), NULL, written);
    }
}

static void try_start(IOTimer *timer)
{
    NbdRequest *req = container_of(timer, NbdRequest, retry);

    if (range_trylock(&req->client->terms.export->writes, &req->range)) {
        advance(req);
    } else {
        timer->fn = try_start;
        iothread_timer_start(req->client->thread, timer, clock_ns() + RETRY_NS);
    }
}

void nbd_write_run(NbdRequest *req)
{
    req->range = (LockedRange){
        .start = ALIGN_DOWN(req->header.offset, BLOCK_SECTOR_SIZE),
        .end = ALIGN_UP(end_of(req), BLOCK_SECTOR_SIZE),
        .exclusive = (req->header.offset | req->header.length) % BLOCK_SECTOR_SIZE,
    };
    req->written = req->range.start;
    try_start(&req->retry);
}
