/*
 * The engine aio=native: one Linux AIO context for each iothread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/file/file.h"
#include "util/fd-limit.h"

#include <sys/eventfd.h>

/* The host's budget, fs.aio-max-nr, is 65536 by default. Past this depth, workers take over. */
#define DEPTH 512
#define BATCH 64

struct LinuxAio {
    IOThread *thread;
    unsigned refs;
    io_context_t context;
    int event_fd;
    int watch_result;
    IOWatch watch;
    Work submit;
    unsigned count;
    struct iocb *batch[BATCH];
};

static GSList *contexts;

static int native_probe(void)
{
    /* A context that does not exist gives EINVAL, unless the call is forbidden or missing. */
    int ret = io_destroy(NULL);

    return ret == -EINVAL ? 0 : ret;
}

static void finish(struct iocb *iocb, long result)
{
    BlockRequest *req = block_request_of(iocb);
    FileState *s = req->at->node->state;

    if (result == -EOPNOTSUPP) {
        store_relaxed(&s->no_nowait, true);
    }
    file_transfer_done(req, result);
}

static void reap(IOWatch *watch)
{
    LinuxAio *aio = container_of(watch, LinuxAio, watch);
    struct io_event events[BATCH];
    long count;

    do {
        count = io_getevents(aio->context, 0, BATCH, events, &(struct timespec){ 0 });
        for (long i = 0; i < count; i++) {
            iothread_count_io(aio->thread, -1);
            finish(events[i].obj, (long)events[i].res);
        }
    } while (count == BATCH || count == -EINTR);
}

static void submit_batch(Work *work)
{
    LinuxAio *aio = container_of(work, LinuxAio, submit);
    unsigned count = aio->count;
    struct iocb *batch[BATCH];

    /* A request that fails here may bring new ones. */
    memcpy(batch, aio->batch, count * sizeof(struct iocb *));
    aio->count = 0;
    for (unsigned i = 0; i < count;) {
        long taken = io_submit(aio->context, count - i, &batch[i]);

        if (taken > 0) {
            iothread_count_io(aio->thread, (int)taken);
            i += taken;
        } else {
            finish(batch[i++], taken ? taken : -EAGAIN);
        }
    }
}

static void enqueue(LinuxAio *aio, const FileState *s, BlockRequest *req)
{
    struct iocb *iocb = &BLOCK_SCRATCH(req, FileRequest)->iocb;
    /* Without this, io_submit() waits for block allocation and for metadata. */
    int flags = load_relaxed(&s->no_nowait) ? 0 : RWF_NOWAIT;

    if (req->op == BLOCK_OP_WRITE) {
        io_prep_pwritev2(iocb, s->fd, req->iov, (int)req->niov, (long long)req->offset, flags);
    } else {
        io_prep_preadv2(iocb, s->fd, req->iov, (int)req->niov, (long long)req->offset, flags);
    }
    io_set_eventfd(iocb, aio->event_fd);
    aio->batch[aio->count++] = iocb;
    if (aio->count == BATCH || (s->aio_max_batch && aio->count >= s->aio_max_batch)) {
        submit_batch(&aio->submit);
    } else {
        iothread_defer(aio->thread, &aio->submit);
    }
}

static void native_submit(NodeChannel *base, BlockRequest *req)
{
    FileChannel *channel = file_channel(base);

    if (file_transfer_begin(channel, req)) {
        enqueue(channel->aio, channel->file, req);
    } else {
        file_submit_to_workers(base, req);
    }
}

static void start_watching(void *opaque)
{
    LinuxAio *aio = opaque;

    aio->watch_result = iothread_watch(aio->thread, &aio->watch, aio->event_fd);
}

static void stop_watching(void *opaque)
{
    LinuxAio *aio = opaque;

    iothread_unwatch(aio->thread, aio->event_fd);
}

static void destroy(LinuxAio *aio)
{
    if (aio->context) {
        io_destroy(aio->context);
    }
    close_fd(&aio->event_fd);
    fd_limit_release(1);
    g_free(aio);
}

static bool set_up(LinuxAio *aio, Error **errp)
{
    int ret;

    aio->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    ret = aio->event_fd < 0 ? -errno : io_setup(DEPTH, &aio->context);
    if (ret < 0) {
        error_setg_errno(errp, -ret, "cannot set up aio=native");
        error_append_hint(errp, "raise the sysctl fs.aio-max-nr");
        return false;
    }
    iothread_call(aio->thread, start_watching, aio);
    return aio->watch_result == 0 ||
           error_setg_errno(errp, -aio->watch_result, "cannot wait for aio=native");
}

/* All files share the context of a thread. */
static LinuxAio *get_context(IOThread *thread, Error **errp)
{
    LinuxAio *aio;

    for (GSList *item = contexts; item; item = item->next) {
        aio = item->data;
        if (aio->thread == thread) {
            aio->refs++;
            return aio;
        }
    }
    if (!fd_limit_reserve(1, errp)) {
        return NULL;
    }
    aio = g_new(LinuxAio, 1);
    *aio = (LinuxAio){ .thread = thread, .refs = 1, .watch.fn = reap, .submit.fn = submit_batch };
    if (!set_up(aio, errp)) {
        destroy(aio);
        return NULL;
    }
    contexts = g_slist_prepend(contexts, aio);
    return aio;
}

static bool native_attach(FileChannel *channel, Error **errp)
{
    channel->aio = get_context(channel->base.thread, errp);
    return channel->aio;
}

static void native_detach(FileChannel *channel)
{
    LinuxAio *aio = channel->aio;

    if (--aio->refs == 0) {
        contexts = g_slist_remove(contexts, aio);
        iothread_call(aio->thread, stop_watching, aio);
        destroy(aio);
    }
}

const FileEngine file_engine_native = {
    .name = "native",
    .needs_direct = true,
    .probe = native_probe,
    .attach = native_attach,
    .detach = native_detach,
    .submit = native_submit,
};
