/*
 * block-stream: copies into an image what it has from its backing files, and then drops those.
 *
 * The image shows the same throughout, so the job needs no filter.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/job/job-internal.h"

typedef struct StreamArgs {
    JobOptions job;
    char *base_node, *base_file, *bottom, *backing_file;
    bool mask_protocol;
} StreamArgs;

typedef struct Stream {
    Job job;
    Copy copy; /* only for finding the data */
    Bits *todo;
    BlockNode *top, *base;
    char *backing_file;
    bool mask_protocol, thawed;
} Stream;

static Stream *stream_of(Job *job)
{
    return container_of(job, Stream, job);
}

static int populate(Stream *stream, const CopyPiece *piece)
{
    BlockNode *top = block_tap_enter(stream->job.target);
    int ret = top ? top->driver->populate(top, piece->offset, piece->bytes) : -ECANCELED;

    if (top) {
        block_tap_leave(stream->job.target);
    }
    return ret;
}

static int copy_step(Job *job, CopyPiece *piece)
{
    Stream *stream = stream_of(job);
    /* With no backing file left, what the image lacks will read as zeroes. */
    bool needed = piece->kind == COPY_DATA || (piece->kind == COPY_ZERO && stream->base);
    int ret = 0;

    while (needed) {
        JobTry try = job_begin_try(job);

        ret = populate(stream, piece);
        needed = job_retries(job, try, ret, false);
    }
    atomic_add(&job->done, ret ? 0 : piece->bytes);
    return ret;
}

static int stream_run(Job *job)
{
    const Stream *stream = stream_of(job);

    return copy_sweep(&stream->copy, stream->todo, job->total, copy_step)
               ?: copy_flush(&stream->copy, job->target);
}

static bool stream_finish(Job *job, Error **errp)
{
    Stream *stream = stream_of(job);
    BlockNode *top = stream->top, *first = block_backing_child(top);
    BLOCK_DRAIN(top);

    if (job_failure(job)) {
        return error_setg(errp, "%s", job->error);
    }
    if (!first) {
        return true;
    }
    if (!chain_write_backing(top, stream->base, stream->backing_file, stream->mask_protocol,
                             errp)) {
        return false;
    }
    block_set_backing(top, stream->base);
    block_node_apply_perm(top, NULL);
    chain_drop(first, stream->base, top);
    if (stream->base) {
        record_restamp(stream->base, top);
    }
    block_observer.changed(top);
    return true;
}

static void stream_end(Job *job, bool succeeded)
{
    Stream *stream = stream_of(job);

    if (stream->thawed) {
        BLOCK_DRAIN(stream->top);

        chain_refreeze(stream->top);
    }
}

static void stream_free(Job *job)
{
    g_clear_pointer(&stream_of(job)->todo, bits_free);
    g_free(stream_of(job)->backing_file);
}

static const JobOps stream_ops = {
    JOB_TYPE_STREAM, sizeof(Stream), stream_run,  NULL,
    stream_finish,   stream_end,     stream_free, .needs_target = true,
};

static bool find_layers(const StreamArgs *args, BlockNode **top, BlockNode **base, Error **errp)
{
    BlockNode *below;

    *top = block_lookup_image(args->job.device, errp);
    below = *top ? block_backing_child(*top) : NULL;
    if (!below) {
        *base = NULL;
        return *top &&
               (!(args->bottom || args->base_node || args->base_file || args->backing_file) ||
                error_setg(errp, "the node '%s' has no backing image to stream from",
                           (*top)->name));
    }
    if (args->bottom && (args->base_node || args->base_file)) {
        return error_setg(errp, "'bottom' cannot be specified together with a base");
    }
    if (!chain_find(below, args->bottom ?: args->base_node, args->base_file, base, errp)) {
        return false;
    }
    *base = args->bottom ? block_backing_child(*base) : *base;
    return *base || !args->backing_file ||
           error_setg(errp, "backing file specified, but streaming the entire chain");
}

static bool check_encryption(const BlockNode *top, const BlockNode *base, Error **errp)
{
    const BlockNode *node = block_backing_child(top);

    while (node != base && !block_write_crypt(node)) {
        node = block_backing_child(node);
    }
    return node == base || block_check_copy(node, top, errp);
}

static bool stream_reach(Transaction *tx, void *args, Error **errp)
{
    BlockNode *top, *base;

    if (!find_layers(args, &top, &base, errp) || !check_active(top, errp)) {
        return false;
    }
    tx_drain(tx, top);
    if (top->temporary) {
        return error_setg(errp, "the node '%s' is the temporary overlay of snapshot=on", top->name);
    }
    return check_encryption(top, base, errp);
}

static bool stream_start(Transaction *tx, void *opaque, Error **errp)
{
    const StreamArgs *args = opaque;
    BlockNode *top, *base;
    Stream *stream;
    uint64_t size;
    Job *job;

    if (!find_layers(args, &top, &base, errp) ||
        !(job = job_new(tx, &stream_ops, &args->job, errp)) || !chain_pin(job, top, base, errp) ||
        (base && !block_check_tappable(base, errp))) {
        return false;
    }
    if (base) {
        job_add_tap(job, base, false);
    }
    stream = stream_of(job);
    size = block_node_size(top);
    job->source = job->target = job->taps->pdata[0];
    stream->top = top;
    stream->base = base;
    stream->backing_file = g_strdup(args->backing_file);
    stream->mask_protocol = args->mask_protocol;
    stream->todo = bits_new(size, copy_shift(size, COPY_USUAL_SHIFT, top));
    stream->copy = (Copy){ job, job->source, .base = base, .size = size,
                           .granule = bits_granule(stream->todo) };
    copy_aim(&stream->copy, job->target, false);
    if (!block_backing_child(top)) {
        return true; /* with nothing to do */
    }
    job->total = bits_set(stream->todo, 0, size);
    stream->thawed = top->read_only;
    return block_set_read_only(top, false, errp);
}

static const Prop stream_args[] = {
    PROP_INCLUDE(job_one_policy_props, StreamArgs, job),
    PROP(STRING, "base-node", StreamArgs, base_node, NULL,
         "the backing file that stays; else none does"),
    PROP(STRING, "base", StreamArgs, base_file, NULL, "the same, by its file"),
    PROP(STRING, "bottom", StreamArgs, bottom, NULL, "or the lowest node that is copied"),
    PROP(STRING, "backing-file", StreamArgs, backing_file, NULL,
         "how the image is to name the base"),
    PROP(BOOL, "backing-mask-protocol", StreamArgs, mask_protocol, "off",
         "name the format of a base that has no format node as raw"),
    PROP_FIXED("filter-node-name", NULL, "the job adds no node"),
    {},
};

const BlockAction action_stream = {
    "block-stream",     stream_args,
    sizeof(StreamArgs), stream_reach,
    stream_start,       "Start a job that makes an image independent of its backing files.",
    .alone = true,
};
