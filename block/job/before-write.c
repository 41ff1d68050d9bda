/*
 * Copy-before-write: keeps a past state of a node by copying old data aside before they are
 * replaced.
 *
 * When that fails or takes too long, the past is lost, and never the write.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/job/job-internal.h"

/* A task may fail while its job lets go of the view. */
static pthread_mutex_t view_lock = PTHREAD_MUTEX_INITIALIZER;

static void invalidate_view(Past *past)
{
    MUTEX_GUARD(&view_lock);

    if (past->view && !past->view_invalid) {
        store_release(&past->view->invalid, true);
    }
    past->view_invalid = true;
}

void past_break(Past *past)
{
    /* Before any write goes on; readers look after they have read. */
    store_release(&past->broken, true);
    invalidate_view(past);
    if (past->pool) {
        copy_pool_cancel(past->pool);
    }
}

static void fail(Past *past, int ret, const char *why)
{
    past->broke(past, ret, why);
    past_break(past);
}

/* ---- Copying aside ---- */

static LockedRange whole_granules(const Past *past, uint64_t offset, uint64_t bytes)
{
    uint64_t granule = past->aside.granule;

    return (LockedRange){ ALIGN_DOWN(offset, granule),
                          MIN(ALIGN_UP(offset + bytes, granule), past->aside.size), true };
}

/* Read the exposed run at .offset. Its range is locked. */
static int read_exposed(Past *past, CopyPiece *piece, bool is_data)
{
    int ret;

    piece->bytes =
        bits_next_clear(past->exposed, piece->offset, piece->offset + piece->bytes) - piece->offset;
    ret = copy_look(&past->aside, piece, is_data);
    return ret ?: copy_fetch(&past->aside, piece);
}

/* If nobody reads them back, old data are safe enough in memory, and the write need not wait. */
static bool is_final(const Past *past)
{
    return !past->saved && !past->view;
}

/* Save the first run of @range that needs it, and move .start past that. */
static int save_run(Past *past, CopyTask *task, LockedRange *range, void *buf)
{
    CopyPiece piece = { .buf = buf };
    int ret = 0;

    range_lock(&past->ranges, range);
    piece.offset = bits_next_set(past->exposed, range->start, range->end);
    piece.bytes = range->end - piece.offset;
    if (piece.bytes) {
        ret = read_exposed(past, &piece, false);
        ret = ret || is_final(past) ? ret : copy_write(&past->aside, &piece);
    }
    if (!ret && past->saved && piece.kind != COPY_SKIP) {
        bits_set(past->saved, piece.offset, piece.bytes);
    }
    if (!ret) {
        bits_clear(past->exposed, piece.offset, piece.bytes);
    }
    range_unlock(&past->ranges, range);
    range->start = piece.offset + piece.bytes;
    if (ret || !piece.bytes) {
        return ret;
    }
    if (is_final(past)) {
        if (!bits_any(past->exposed, range->start, range->end - range->start)) {
            copy_task_release(task);
        }
        ret = copy_write(&past->aside, &piece);
    }
    if (!ret && past->delivered && (!past->saved || piece.kind == COPY_SKIP)) {
        past->delivered(past, &piece);
    }
    return ret;
}

static void run_task(void *opaque, CopyTask *task, uint64_t offset, uint64_t bytes, void *buf)
{
    Past *past = opaque;
    LockedRange range = whole_granules(past, offset, bytes);
    int ret = 0;

    while (range.start < range.end && !ret && !load_acquire(&past->broken)) {
        ret = save_run(past, task, &range, buf);
    }
    if (ret) {
        fail(past, ret, NULL);
    }
}

static void expired(void *opaque)
{
    fail(opaque, -ETIMEDOUT,
         "a write of the guest has waited too long for its old data to be copied");
}

static void pass_on(NodeChannel *channel, BlockRequest *req)
{
    channel->file->submit(channel->file, req);
}

bool past_start(Past *past, uint32_t timeout_s, Error **errp)
{
    static const CopyPoolOps ops = { run_task, expired, pass_on };

    range_lock_init(&past->ranges);
    past->pool = copy_pool_new(&ops, past, past->aside.granule, timeout_s, errp);
    return past->pool;
}

void past_free(Past *past)
{
    /* They use the pointer until they have ended. */
    if (past->pool) {
        copy_pool_free(past->pool);
        past->pool = NULL;
    }
    g_clear_pointer(&past->exposed, bits_free);
    g_clear_pointer(&past->saved, bits_free);
    copy_clear(&past->aside);
}

/* ---- The filter ---- */

static bool has_to_wait(const Past *past, const BlockRequest *req)
{
    return block_op_changes(req->op) && bits_any(past->exposed, req->offset, req->bytes) &&
           !load_acquire(&past->broken);
}

static void submit(NodeChannel *channel, BlockRequest *req)
{
    const Past *past = container_of(channel, PastChannel, base)->past;

    if (has_to_wait(past, req)) {
        copy_pool_submit(past->pool, channel, req);
    } else {
        pass_on(channel, req);
    }
}

void past_channel_open(NodeChannel *channel, Past *past)
{
    container_of(channel, PastChannel, base)->past = past;
    channel->submit = submit;
}

int past_execute(Past *past, BlockNode *filter, BlockRequest *req)
{
    if (has_to_wait(past, req)) {
        copy_pool_execute(past->pool, req);
    }
    return block_execute(block_file_child(filter), req);
}

/* ---- Reading the past ---- */

int past_take(Past *past, CopyPiece *piece, bool is_data)
{
    LockedRange range = { piece->offset, piece->offset + piece->bytes, true };
    Copy back = { past->aside.job, past->aside.to, .granule = past->aside.granule };
    bool exposed, saved;
    int ret = 0;

    range_lock(&past->ranges, &range);
    exposed = bits_get(past->exposed, range.start);
    saved = !exposed && past->saved && bits_get(past->saved, range.start);
    if (exposed) {
        ret = read_exposed(past, piece, is_data);
        bits_clear(past->exposed, piece->offset, ret ? 0 : piece->bytes);
    } else if (saved) {
        piece->bytes = bits_next_clear(past->saved, range.start, range.end) - range.start;
    } else {
        piece->bytes =
            bits_next_set(past->exposed, range.start,
                          past->saved ? bits_next_set(past->saved, range.start, range.end)
                                      : range.end) -
            range.start;
    }
    range_unlock(&past->ranges, &range);
    if (saved) {
        ret = copy_look(&back, piece, false) ?: copy_fetch(&back, piece);
    }
    return ret ?: exposed || saved;
}

/* Carry out the first run of @req, and lower its .bytes to that. The range is locked. */
static int look_at_run(Past *past, BlockRequest *req, size_t skip, struct iovec *iov)
{
    bool exposed = bits_get(past->exposed, req->offset);
    const Bits *holder = exposed ? past->exposed : past->saved;
    const struct iovec *whole = req->iov;

    if (!bits_get(holder, req->offset)) {
        return -EACCES;
    }
    req->bytes = bits_next_clear(holder, req->offset, req->offset + req->bytes) - req->offset;
    if (req->op == BLOCK_OP_READ) {
        req->iov = iov;
        req->niov = iov_slice(whole, req->niov, skip, req->bytes, iov, req->niov);
    }
    return block_tap_execute(exposed ? past->aside.from : past->aside.to, req);
}

int past_look(Past *past, BlockRequest *req)
{
    g_autofree struct iovec *iov = g_new(struct iovec, req->op == BLOCK_OP_READ ? req->niov : 0);
    LockedRange range = { req->offset, req->offset + req->bytes, false };
    BlockRequest part = { 0 };
    int ret = 0;

    range_lock(&past->ranges, &range);
    for (uint64_t done = 0; done < req->bytes && !ret; done += part.bytes) {
        block_request_copy(&part, req);
        part.offset += done;
        part.bytes -= done;
        ret = look_at_run(past, &part, done, iov);
        if (req->op == BLOCK_OP_STATUS) {
            req->flags = part.flags;
            req->bytes = part.bytes;
        }
    }
    range_unlock(&past->ranges, &range);
    return load_acquire(&past->broken) ? -EACCES : ret;
}
