/*
 * How an iothread reaches a file without waiting: the engines, and the choice among them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/file/file.h"

#include <liburing.h>
#include <limits.h>

#define MAX_WORKERS 32

static const FileEngine engine_inline;

/* ---- Submission ---- */

static int run_flush(BlockNode *node, BlockRequest *req)
{
    return file_sync(node, BLOCK_SCRATCH(req, FileRequest)->sync_ticket);
}

/* One thread serves all flushes: those that queue up behind a sync share the next. */
static void submit_flush(FileChannel *channel, BlockRequest *req)
{
    FileState *s = channel->file;

    if (channel->base.node->no_flush || channel->engine == &engine_inline) {
        block_complete(req, 0);
        return;
    }
    BLOCK_SCRATCH(req, FileRequest)->sync_ticket = file_sync_ticket(s);
    block_workers_submit(&s->flusher, &channel->base, req);
}

void file_submit_to_workers(NodeChannel *base, BlockRequest *req)
{
    FileChannel *channel = file_channel(base);

    if (req->op == BLOCK_OP_FLUSH) {
        submit_flush(channel, req);
    } else {
        block_workers_submit(&channel->file->workers, base, req);
    }
}

bool file_transfer_begin(FileChannel *channel, BlockRequest *req)
{
    FileState *s = channel->file;
    LockedRange *range = &BLOCK_SCRATCH(req, FileRequest)->range;

    TRACE(file_submit, req, channel->base.node->name);
    req->at = &channel->base;
    if (req->op > BLOCK_OP_WRITE || req->niov > IOV_MAX ||
        (s->align > 1 && !file_request_aligned(s, req))) {
        return false;
    }
    if (req->op == BLOCK_OP_WRITE && file_needs_rmw(s)) {
        *range = (LockedRange){ .start = req->offset, .end = req->offset + req->bytes };
        return range_trylock(&s->writes, range);
    }
    return true;
}

void file_transfer_done(BlockRequest *req, long result)
{
    FileChannel *channel = file_channel(req->at);
    bool write = req->op == BLOCK_OP_WRITE;

    TRACE(file_complete, req, result);
    if (write && file_needs_rmw(channel->file)) {
        range_unlock(&channel->file->writes, &BLOCK_SCRATCH(req, FileRequest)->range);
    }
    if (likely(result == (long)req->bytes)) {
        if (unlikely(write && (req->flags & BLOCK_FUA))) {
            submit_flush(channel, req);
        } else {
            block_complete(req, 0);
        }
    } else if (result >= 0 || result == -EAGAIN || result == -EINTR || result == -EOPNOTSUPP ||
               result == -ECANCELED) {
        /* Doing the first part twice does no harm. */
        file_submit_to_workers(&channel->base, req);
    } else {
        block_complete(req, (int)result);
    }
}

static void uring_done(UringOp *op, int result)
{
    file_transfer_done(block_request_of(op), result);
}

static void submit_uring(NodeChannel *base, BlockRequest *req)
{
    FileChannel *channel = file_channel(base);
    UringOp *op = &BLOCK_SCRATCH(req, FileRequest)->uring;
    bool write = req->op == BLOCK_OP_WRITE;
    struct io_uring_sqe *sqe;

    if (unlikely(!file_transfer_begin(channel, req))) {
        file_submit_to_workers(base, req);
        return;
    }
    op->done = uring_done;
    sqe = iothread_get_sqe(base->thread, op);
    if (unlikely(!sqe)) {
        file_transfer_done(req, -EAGAIN);
        return;
    }
    if (req->niov == 1) {
        io_uring_prep_rw(write ? IORING_OP_WRITE : IORING_OP_READ, sqe, channel->file->fd,
                         req->iov->iov_base, req->bytes, req->offset);
    } else {
        io_uring_prep_rw(write ? IORING_OP_WRITEV : IORING_OP_READV, sqe, channel->file->fd,
                         req->iov, req->niov, req->offset);
    }
}

/* Zeroes and discards can be gigabytes long, so even in memory they go to a worker. */
static void submit_inline(NodeChannel *base, BlockRequest *req)
{
    int fd = file_channel(base)->file->fd;
    ssize_t done = -1;

    if (unlikely(req->op > BLOCK_OP_WRITE)) {
        file_submit_to_workers(base, req);
        return;
    }
    if (likely(req->niov == 1)) {
        done = req->op == BLOCK_OP_READ
                   ? pread(fd, req->iov->iov_base, req->bytes, (off_t)req->offset)
                   : pwrite(fd, req->iov->iov_base, req->bytes, (off_t)req->offset);
    }
    block_complete(req, likely(done == (ssize_t)req->bytes) ? 0 : file_execute(base->node, req));
}

/* ---- The choice ---- */

static bool attach_uring(FileChannel *channel, Error **errp)
{
    return iothread_use_uring(channel->base.thread, errp);
}

static const FileEngine engine_inline = { .name = "inline", .submit = submit_inline };
static const FileEngine engine_threads = { .name = "threads", .submit = file_submit_to_workers };
static const FileEngine engine_uring = {
    .name = "io_uring",
    .probe = iothread_uring_probe,
    .attach = attach_uring,
    .submit = submit_uring,
};

/* What aio= takes, the best first. The last always works. */
static const FileEngine *const engines[] = {
    &engine_uring,
#ifdef CONFIG_LINUX_AIO
    &file_engine_native,
#endif
    &engine_threads,
};

const char *const file_engine_names[] = {
    "io_uring",
#ifdef CONFIG_LINUX_AIO
    "native",
#endif
    "threads",
    NULL,
};

static_assert(G_N_ELEMENTS(file_engine_names) == G_N_ELEMENTS(engines) + 1, "one name for each");

static int probe(const FileEngine *engine)
{
    return engine->probe ? engine->probe() : 0;
}

bool file_check_engine(const BlockNode *node, Error **errp)
{
    FileState *s = node->state;

    if (!s->has_aio) {
        return true;
    }
    s->engine = engines[s->aio];
    if (s->engine->needs_direct && !node->direct) {
        error_setg(errp, "aio=%s needs cache.direct=on", s->engine->name);
        error_append_hint(errp, "add that (cache=none for a -drive), or leave aio out");
        return false;
    }
    return true;
}

/* The best that works of those after @failed, or of all. */
static const FileEngine *next_engine(const BlockNode *node, const FileEngine *failed)
{
    for (size_t i = 0; i < G_N_ELEMENTS(engines); i++) {
        if (failed) {
            failed = failed == engines[i] ? NULL : failed;
        } else if ((node->direct || !engines[i]->needs_direct) && probe(engines[i]) == 0) {
            return engines[i];
        }
    }
    g_assert_not_reached();
}

bool file_start_engine(BlockNode *node, Error **errp)
{
    FileState *s = node->state;
    int ret;

    if (!s->engine) {
        /* tmpfs has no non-blocking mode, so io_uring would send every request to a thread. */
        s->engine = file_in_memory(s) ? &engine_inline : next_engine(node, NULL);
    }
    ret = probe(s->engine);
    if (ret < 0) {
        error_setg_errno(errp, -ret, "aio=%s is not available here", s->engine->name);
        error_append_hint(errp, "leave aio out to get the fastest engine that works");
        return false;
    }
    if (s->engine == &engine_uring) {
        iothread_expect_uring();
    }
    block_workers_init(&s->workers, MAX_WORKERS, file_execute);
    block_workers_init(&s->flusher, 1, run_flush);
    return true;
}

/* What an engine needs for each iothread comes out of the host's budgets, which may be used up. */
bool file_channel_open(NodeChannel *base, Error **errp)
{
    FileChannel *channel = file_channel(base);
    FileState *s = base->node->state;
    Error *err = NULL;

    channel->file = s;
    channel->engine = s->engine;
    while (channel->engine->attach && !channel->engine->attach(channel, &err)) {
        if (s->has_aio && errp) {
            error_append_hint(&err, "or leave aio out, to get the fastest engine that works");
            error_propagate(errp, err);
            return false;
        }
        channel->engine = s->has_aio ? &engine_threads : next_engine(base->node, channel->engine);
        error_prepend(&err, "'%s' uses aio=%s: ", s->filename, channel->engine->name);
        warn_report("%s; %s", err->message, err->hint ?: "that is slower");
        g_clear_pointer(&err, error_free);
        s->engine = s->has_aio ? s->engine : channel->engine;
    }
    base->submit = channel->engine->submit;
    return true;
}

void file_channel_close(NodeChannel *base)
{
    FileChannel *channel = file_channel(base);

    if (channel->engine->detach) {
        channel->engine->detach(channel);
    }
}
