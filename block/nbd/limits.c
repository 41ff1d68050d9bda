/*
 * Fits requests to an NBD server's largest size, its alignment, and the commands that it has.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/nbd/client.h"

#define MAX_STATUS_BYTES GiB
#define MAX_BOUNCE_BYTES MiB

static bool server_has(const NbdFacts *facts, BlockOp op)
{
    return (op != BLOCK_OP_DISCARD || facts->trim) && (op != BLOCK_OP_STATUS || facts->status) &&
           (op != BLOCK_OP_WRITE_ZEROES || facts->zero);
}

bool nbd_request_fits(const NbdClient *s, const BlockRequest *req)
{
    const NbdFacts *facts = &s->facts;

    /* With larger blocks every change takes the range lock, for the sake of partial ones. */
    if (facts->align > BLOCK_SECTOR_SIZE &&
        (req->op != BLOCK_OP_READ || (req->offset | req->bytes) % facts->align)) {
        return req->op == BLOCK_OP_FLUSH;
    }
    return req->bytes <= facts->max_bytes && server_has(facts, req->op);
}

static int run(NbdClient *s, BlockOp op, unsigned flags, uint64_t offset, struct iovec data)
{
    BlockRequest req = {
        .op = op, .flags = flags, .offset = offset, .bytes = data.iov_len, .iov = &data, .niov = 1
    };

    return nbd_client_execute(s, &req);
}

static int query_status(NbdClient *s, BlockRequest *req)
{
    uint64_t start = ALIGN_DOWN(req->offset, s->facts.align), skip = req->offset - start;
    BlockRequest query = {
        .op = BLOCK_OP_STATUS,
        .offset = start,
        .bytes = ALIGN_UP(MIN(skip + req->bytes, MAX_STATUS_BYTES), s->facts.align),
    };
    int ret = nbd_client_execute(s, &query);

    if (ret < 0 || query.bytes <= skip) {
        req->bytes = BLOCK_SECTOR_SIZE;
        return ret;
    }
    req->flags &= query.flags | ~BLOCK_ALLOCATED;
    req->bytes = MIN(req->bytes, query.bytes - skip);
    return 0;
}

/* The @bytes of @req at @offset, which lie in the whole blocks of @range, through a buffer. */
static int bounce(NbdClient *s, const BlockRequest *req, uint64_t offset, uint64_t bytes,
                  const LockedRange *range)
{
    struct iovec blocks = { .iov_len = range->end - range->start };
    g_autofree char *buffer = blocks.iov_base = g_malloc(blocks.iov_len);
    char *part = buffer + (offset - range->start);
    int ret = 0;

    if (req->op == BLOCK_OP_READ || bytes < blocks.iov_len) {
        ret = run(s, BLOCK_OP_READ, 0, range->start, blocks);
    }
    if (ret < 0) {
        return ret;
    }
    if (req->op == BLOCK_OP_READ) {
        iov_from_buf(req->iov, req->niov, offset - req->offset, part, bytes);
        return 0;
    }
    if (req->op == BLOCK_OP_WRITE) {
        iov_to_buf(req->iov, req->niov, offset - req->offset, part, bytes);
    } else {
        memset(part, 0, bytes);
    }
    return run(s, BLOCK_OP_WRITE, req->flags & BLOCK_FUA, range->start, blocks);
}

/* Carry out a piece of @req from *@offset on: part of one block, or whole ones. */
static int step(NbdClient *s, const BlockRequest *req, uint64_t *offset)
{
    uint64_t align = s->facts.align, start = *offset, left = req->offset + req->bytes - start;
    bool partial = start % align || left < align;
    bool no_data = req->op > BLOCK_OP_WRITE && !partial && server_has(&s->facts, req->op);
    uint64_t most = no_data ? s->facts.max_bytes : MIN(s->facts.max_bytes, MAX_BOUNCE_BYTES);
    uint64_t bytes = MIN(left, partial ? align - start % align : most);
    LockedRange range;
    int ret = 0;

    bytes = partial ? bytes : ALIGN_DOWN(bytes, align);
    *offset += bytes;
    range = (LockedRange){ ALIGN_DOWN(start, align), ALIGN_UP(*offset, align),
                           partial && req->op != BLOCK_OP_READ };
    range_lock(&s->ranges, &range);
    if (no_data) {
        ret = run(s, req->op, req->flags, start, (struct iovec){ .iov_len = bytes });
    } else if (req->op != BLOCK_OP_DISCARD) {
        ret = bounce(s, req, start, bytes, &range);
    }
    range_unlock(&s->ranges, &range);
    return ret;
}

int nbd_request_execute(BlockNode *node, BlockRequest *req)
{
    NbdClient *s = node->state;
    BlockRequest part = block_request_within(req, s->facts.size);
    uint64_t offset = req->offset;
    int ret = 0;

    if (part.bytes < req->bytes && req->op != BLOCK_OP_READ && req->op != BLOCK_OP_FLUSH) {
        return -ENOSPC;
    }
    if (req->op == BLOCK_OP_STATUS) {
        req->flags |= BLOCK_ALLOCATED;
        return s->facts.status ? query_status(s, req) : 0;
    }
    if (req->op == BLOCK_OP_FLUSH ||
        (part.bytes && part.bytes == req->bytes && nbd_request_fits(s, req))) {
        return nbd_client_execute(s, &part);
    }
    while (!ret && offset < part.offset + part.bytes) {
        ret = step(s, &part, &offset);
    }
    return ret;
}
