/*
 * The two ways of a request: in place from an iothread, or on a worker.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

#define PIECE_SEGMENTS 32
#define USERS_POLL_US 100

/* The part of a request that one run covers. One that is the whole request has no .iov. */
typedef struct Piece {
    BlockRequest req;
    BlockRequest *parent;
    struct iovec iov[];
} Piece;

/* ---- On a worker ---- */

static int dispatch(Qcow2 *s, BlockRequest *req)
{
    Qcow2Data data = { req->iov, req->niov };
    bool zero = false;
    int ret;

    switch (req->op) {
    case BLOCK_OP_READ:
        return qcow2_read(s, req->offset, req->bytes, data);
    case BLOCK_OP_WRITE:
        return qcow2_write(s, req->offset, req->bytes, data);
    case BLOCK_OP_WRITE_ZEROES:
        return qcow2_write_zeroes(s, req->offset, req->bytes,
                                  s->node->discard && (req->flags & BLOCK_MAY_UNMAP));
    case BLOCK_OP_DISCARD:
        return s->node->discard ? qcow2_discard(s, req->offset, req->bytes) : 0;
    default:
        ret = qcow2_status(s, req->offset, &req->bytes, req->flags, &zero);
        req->flags = zero ? req->flags & ~BLOCK_ALLOCATED : req->flags | BLOCK_ALLOCATED;
        return ret;
    }
}

static int dispatch_locked(Qcow2 *s, BlockRequest *req, bool writes)
{
    LockedRange range = {
        .start = ALIGN_DOWN(req->offset, s->cluster_size),
        .end = ALIGN_UP(req->offset + req->bytes, s->cluster_size),
        .exclusive = writes,
    };
    int ret;

    range_lock(&s->ranges, &range);
    ret = dispatch(s, req);
    range_unlock(&s->ranges, &range);
    return ret;
}

static int settle(Qcow2 *s)
{
    bool comes_early = load_relaxed(&s->changes_at_workers);
    int ret = qcow2_flush(s);

    if (!ret) {
        qcow2_waiting_end(s);
    }
    return ret ?: comes_early ? -EAGAIN : 0;
}

int qcow2_execute(BlockNode *node, BlockRequest *req)
{
    Qcow2 *s = node->state;
    int ret;

    if (req->op == BLOCK_OP_FLUSH) {
        return req->flags & BLOCK_SETTLE ? settle(s) : qcow2_flush(s);
    }
    if (!s->l1) {
        return -EPERM; /* inactive */
    }
    if (req->op == BLOCK_OP_STATUS) {
        return dispatch(s, req);
    }
    if (req->op == BLOCK_OP_READ) {
        ret = dispatch_locked(s, req, false);
        /* Only a sync tells whether the cache has dropped what a waiting entry leads to. */
        return !ret && (req->flags & BLOCK_VOUCH) && qcow2_log_doubts(s, req->offset, req->bytes)
                   ? qcow2_write_out(s)
                   : ret;
    }
    if (!load_relaxed(&s->writable)) {
        return -EIO;
    }
    ret = dispatch_locked(s, req, true);
    if (ret) {
        store_relaxed(&s->may_leak, true);
    }
    /* What is freed goes back to the host too. */
    if (ret == -ENOSPC && load_relaxed(&s->released_clusters) && qcow2_flush(s) == 0) {
        ret = dispatch_locked(s, req, true);
    }
    if (req->flags & BLOCK_SERIALISING) {
        MUTEX_GUARD(&s->reclaim_lock);

        qcow2_wait_for_users(s);
    }
    return !ret && ((req->flags & BLOCK_FUA) || qcow2_flush_is_due(s)) ? qcow2_flush(s) : ret;
}

/* Only a request from a channel lets entries wait, since that will see them written. */
int qcow2_work(BlockNode *node, BlockRequest *req)
{
    Qcow2 *s = node->state;
    Qcow2Run run;
    int ret;

    if (req->op == BLOCK_OP_WRITE && !(req->flags & BLOCK_FUA) && load_relaxed(&s->writable) &&
        !load_relaxed(&s->waiting.allowed) && !qcow2_map(s, req->offset, req->bytes, true, &run) &&
        !run.in_place) {
        qcow2_waiting_begin(s);
    }
    ret = qcow2_execute(node, req);
    atomic_add(&s->changes_at_workers, -block_op_changes(req->op));
    return ret;
}

int qcow2_populate(BlockNode *node, uint64_t offset, uint64_t bytes)
{
    Qcow2 *s = node->state;
    LockedRange range = { ALIGN_DOWN(offset, s->cluster_size),
                          ALIGN_UP(offset + bytes, s->cluster_size), true };
    int ret;

    if (!load_relaxed(&s->writable)) {
        return -EIO;
    }
    range_lock(&s->ranges, &range);
    ret = qcow2_copy_up(s, range.start, range.end - range.start);
    range_unlock(&s->ranges, &range);
    if (ret) {
        store_relaxed(&s->may_leak, true);
    }
    return ret;
}

/* ---- On an iothread ---- */

static void submit_to_workers(Qcow2 *s, NodeChannel *base, BlockRequest *req)
{
    if (block_op_changes(req->op)) {
        atomic_add(&s->changes_at_workers, 1);
        block_channel_settle(block_request_origin(req), false);
    }
    block_workers_submit(&s->workers, base, req);
}

static void put_progress(BlockRequest *req)
{
    Qcow2Progress *progress = BLOCK_SCRATCH(req, Qcow2Progress);
    unsigned *users = &qcow2_channel(req->at)->users[progress->parity];
    Qcow2 *s = req->at->node->state;

    if (--progress->pending) {
        return;
    }
    store_release(users, *users - 1); /* pairs with has_users() */
    if (unlikely(progress->needs_worker && !progress->ret)) {
        /* It starts over; doing the first pieces twice does no harm. */
        submit_to_workers(s, req->at, req);
    } else {
        block_complete(req, progress->ret);
    }
}

void qcow2_part_done(BlockRequest *req, int ret)
{
    Qcow2Progress *progress = BLOCK_SCRATCH(req, Qcow2Progress);

    if (ret == -EAGAIN) {
        progress->needs_worker = true;
    } else if (ret) {
        progress->ret = ret;
    }
    put_progress(req);
}

static void piece_done(BlockRequest *child, int ret)
{
    Piece *piece = container_of(child, Piece, req);
    BlockRequest *req = piece->parent;
    Qcow2Channel *channel = qcow2_channel(req->at);

    if (unlikely(ret)) {
        BLOCK_SCRATCH(req, Qcow2Progress)->ret = ret;
    }
    block_pool_put(child->iov == req->iov ? &channel->whole : &channel->pieces, piece);
    put_progress(req);
}

/* NULL if the buffers are too scattered. */
static Piece *cut_piece(Qcow2Channel *channel, BlockRequest *req, size_t skip, uint64_t bytes)
{
    Piece *piece =
        block_pool_get(&channel->pieces, sizeof(Piece) + PIECE_SEGMENTS * sizeof(struct iovec));

    piece->req.iov = piece->iov;
    piece->req.niov = iov_slice(req->iov, req->niov, skip, bytes, piece->iov, PIECE_SEGMENTS);
    piece->req.bytes = iov_size(piece->iov, piece->req.niov);
    if (piece->req.bytes % BLOCK_SECTOR_SIZE) {
        block_pool_put(&channel->pieces, piece);
        return NULL;
    }
    return piece;
}

/* Send up to @bytes from @skip on to @offset of @target. Returns how many went. */
static uint64_t submit_piece(BlockRequest *req, size_t skip, uint64_t bytes, NodeChannel *target,
                             uint64_t offset)
{
    Qcow2Channel *channel = qcow2_channel(req->at);
    Piece *piece;

    if (likely(bytes == req->bytes)) {
        piece = block_pool_get(&channel->whole, sizeof(Piece));
        piece->req.iov = req->iov;
        piece->req.niov = req->niov;
        piece->req.bytes = bytes;
    } else if (!(piece = cut_piece(channel, req, skip, bytes))) {
        return 0;
    }
    bytes = piece->req.bytes;
    piece->parent = req;
    piece->req.op = req->op;
    piece->req.flags = req->flags;
    piece->req.offset = offset;
    piece->req.done = piece_done;
    BLOCK_SCRATCH(req, Qcow2Progress)->pending++;
    block_submit_child(target, &piece->req, req);
    return bytes;
}

/* Serve the run at byte @skip of @req. Returns its length, or 0 if it needs a worker. */
static uint64_t submit_run(Qcow2 *s, BlockRequest *req, size_t skip)
{
    uint64_t offset = req->offset + skip, backed;
    Qcow2Run run;

    if (qcow2_map(s, offset, req->bytes - skip, false, &run) < 0) {
        return 0;
    }
    /* The entry that has been found may be waiting, and a stable write needs it stable too. */
    if (req->op == BLOCK_OP_WRITE &&
        unlikely(!run.in_place || ((req->flags & BLOCK_FUA) && load_relaxed(&s->waiting.count)))) {
        return qcow2_submit_allocating(s, req, skip, &run);
    }
    if (unlikely(run.kind == QCOW2_KIND_COMPRESSED)) {
        return qcow2_submit_compressed(s, req, skip, &run);
    }
    if (likely(run.kind == QCOW2_KIND_DATA)) {
        return submit_piece(req, skip, run.bytes, qcow2_channel(req->at)->data, run.host);
    }
    backed = run.kind == QCOW2_KIND_BACKING ? qcow2_backed_bytes(s, offset, run.bytes) : 0;
    if (backed) {
        return submit_piece(req, skip, backed, req->at->backing, offset);
    }
    iov_memset(req->iov, req->niov, skip, 0, run.bytes);
    return run.bytes;
}

static bool may_stay(const Qcow2 *s, const BlockRequest *req)
{
    switch (req->op) {
    case BLOCK_OP_READ:
        return s->l1;
    case BLOCK_OP_WRITE:
        return load_relaxed(&s->writable);
    default:
        return false;
    }
}

static void qcow2_submit(NodeChannel *base, BlockRequest *req)
{
    Qcow2 *s = base->node->state;
    Qcow2Progress *progress = BLOCK_SCRATCH(req, Qcow2Progress);

    if (unlikely(req->op == BLOCK_OP_FLUSH) && !load_relaxed(&s->released_clusters)) {
        if (!(req->flags & BLOCK_SETTLE) && !load_relaxed(&s->waiting.count)) {
            base->file->submit(base->file, req);
            return;
        }
        if (!load_relaxed(&s->waiting.allowed) && !load_relaxed(&s->changes_at_workers) &&
            (req->flags & BLOCK_SETTLE)) {
            block_complete(req, 0);
            return;
        }
    }
    if (unlikely(!may_stay(s, req))) {
        submit_to_workers(s, base, req);
        return;
    }
    req->at = base;
    *progress = (Qcow2Progress){ .pending = 1, .parity = load_relaxed(&s->epoch) % 2 };
    /* The count before the mapping is read; pairs with the swap in qcow2_wait_for_users(). */
    atomic_add(&qcow2_channel(base)->users[progress->parity], 1);
    for (size_t skip = 0; skip < req->bytes && !progress->needs_worker;) {
        uint64_t served = submit_run(s, req, skip);

        progress->needs_worker |= !served;
        skip += served;
    }
    put_progress(req);
}

/* ---- Channels ---- */

static bool has_users(Qcow2 *s, unsigned parity)
{
    MUTEX_GUARD(&s->channels_lock);
    const Qcow2Channel *channel;

    LIST_FOREACH (channel, &s->channels, link) {
        if (load_acquire(&channel->users[parity])) {
            return true;
        }
    }
    return false;
}

/* Such a request may be in either count. New ones go to the other while one drains. */
void qcow2_wait_for_users(Qcow2 *s)
{
    for (size_t i = 0; i < G_N_ELEMENTS(((Qcow2Channel *)NULL)->users); i++) {
        unsigned old = atomic_swap(&s->epoch, load_relaxed(&s->epoch) + 1);

        while (has_users(s, old % 2)) {
            g_usleep(USERS_POLL_US);
        }
    }
}

bool qcow2_channel_open(NodeChannel *base, Error **errp)
{
    Qcow2 *s = base->node->state;
    MUTEX_GUARD(&s->channels_lock);

    base->submit = qcow2_submit;
    qcow2_data_channel_open(s, qcow2_channel(base));
    LIST_INSERT_HEAD(&s->channels, qcow2_channel(base), link);
    return true;
}

void qcow2_channel_close(NodeChannel *base)
{
    Qcow2Channel *channel = qcow2_channel(base);
    Qcow2 *s = base->node->state;
    MUTEX_GUARD(&s->channels_lock);

    LIST_REMOVE(channel, link);
    crypt_channel_close(&channel->cipher);
    block_pool_destroy(&channel->whole);
    block_pool_destroy(&channel->pieces);
}
