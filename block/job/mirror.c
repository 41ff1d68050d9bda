/*
 * blockdev-mirror: makes a target equal to a disk that is being written, and moves the disk there.
 *
 * The job passes over what is dirty, again and again. The guest may leave a quarter as much work
 * as a pass has; beyond that, a write waits for its own copy. So the passes shrink under any load.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/job/job-internal.h"

/* Work is counted in bytes, and each request as so many more. */
#define REQUEST_COST (64 * KiB)
#define SHRINKAGE 4
/* With no more than this to do, the next pass is the last. */
#define LAST_PASS_COST (32 * MiB)
/* How far a ready target may lag, and how often it catches up. */
#define READY_LAG_COST (64 * MiB)
#define READY_PAUSE_NS (20 * NS_PER_MS)
#define FINEST_SHIFT 12

static Mirror *mirror_of(Job *job)
{
    return container_of(job, Mirror, job);
}

/* ---- Copying ---- */

/*
 * The bits are cleared before the source is asked or read, and a write sets them after it has
 * landed. So none is lost.
 */
static int copy_run(Mirror *mirror, CopyPiece *piece, bool is_data)
{
    uint64_t end = piece->offset + piece->bytes;
    int ret = 0;

    bits_clear(mirror->dirty, piece->offset, piece->bytes);
    for (; piece->offset < end && !ret; piece->offset += piece->bytes) {
        piece->bytes = end - piece->offset;
        ret = copy_look(&mirror->copy, piece, is_data) ?: copy_fetch(&mirror->copy, piece) ?: copy_write(&mirror->copy, piece);
        atomic_add(&mirror->job.done, ret ? 0 : piece->bytes);
    }
    return ret;
}

static int copy_range(Mirror *mirror, CopyPiece piece, bool is_data)
{
    LockedRange range = { piece.offset, piece.offset + piece.bytes, true };
    int ret = 0;

    range_lock(&mirror->ranges, &range);
    while (!ret &&
           (piece.offset = bits_next_set(mirror->dirty, piece.offset, range.end)) < range.end) {
        piece.bytes = bits_next_clear(mirror->dirty, piece.offset, range.end) - piece.offset;
        ret = copy_run(mirror, &piece, is_data);
    }
    /* Before another copy finds the bits clear, and takes the range for done. */
    job_fail(&mirror->job, ret, NULL);
    range_unlock(&mirror->ranges, &range);
    return ret;
}

static int copy_step(Job *job, CopyPiece *piece)
{
    return copy_range(mirror_of(job), *piece, piece->kind == COPY_DATA);
}

static uint64_t remaining(const Job *job)
{
    uint64_t done = load_relaxed(&job->done), total = load_relaxed(&job->total);

    return total - MIN(done, total);
}

/* The guest may leave up to @allowance for the next one. */
static int pass(Mirror *mirror, uint64_t allowance)
{
    uint64_t debt = atomic_swap(&mirror->debt, 0);

    store_relaxed(&mirror->allowance, allowance);
    return copy_sweep(&mirror->copy, mirror->dirty, MAX(debt, remaining(&mirror->job)), copy_step);
}

static int catch_up(Mirror *mirror)
{
    int ret = 0;

    for (uint64_t allowance = UINT64_MAX; !ret && allowance;) {
        uint64_t cost = MIN(allowance, MAX(load_relaxed(&mirror->debt), remaining(&mirror->job)));

        allowance = cost <= LAST_PASS_COST ? 0 : cost / SHRINKAGE;
        ret = pass(mirror, allowance);
    }
    store_relaxed(&mirror->allowance, READY_LAG_COST);
    return ret;
}

int mirror_run(Job *job)
{
    Mirror *mirror = mirror_of(job);
    int ret = catch_up(mirror);

    store_relaxed(&job->synced, load_relaxed(&job->write_blocking));
    if (!ret) {
        job_become_ready(job);
    }
    while (!ret && !job_sleep(job, clock_ns() + READY_PAUSE_NS)) {
        bool blocking = load_relaxed(&job->write_blocking);

        ret = remaining(job) ? pass(mirror, READY_LAG_COST) : job_failure(job);
        store_relaxed(&job->synced, blocking);
    }
    /* The long flushes come before the guest has to wait for anything. */
    ret = ret ?: copy_flush(&mirror->copy, job->source) ?: copy_flush(&mirror->copy, job->target);
    return ret ?: catch_up(mirror) ?: copy_flush(&mirror->copy, job->target);
}

void mirror_failed(Job *job)
{
    if (mirror_of(job)->pool) {
        copy_pool_cancel(mirror_of(job)->pool);
    }
}

void mirror_free(Job *job)
{
    Mirror *mirror = mirror_of(job);

    g_clear_pointer(&mirror->pool, copy_pool_free);
    g_clear_pointer(&mirror->dirty, bits_free);
    copy_clear(&mirror->copy);
}

/* ---- The filter ---- */

typedef struct MirrorChannel {
    NodeChannel base;
    BlockPool pool;
} MirrorChannel;

typedef struct MirroredWrite {
    BlockRequest child;
    BlockRequest *parent;
    MirrorChannel *channel;
} MirroredWrite;

static void run_task(void *opaque, CopyTask *task, uint64_t offset, uint64_t bytes, void *buf)
{
    Mirror *mirror = opaque;
    uint64_t start = ALIGN_DOWN(offset, mirror->copy.granule);
    uint64_t end = MIN(ALIGN_UP(offset + bytes, mirror->copy.granule), mirror->copy.size);

    copy_range(mirror, (CopyPiece){ start, end - start, .buf = buf }, false);
}

static void expired(void *mirror)
{
    job_fail(mirror, -ETIMEDOUT, "a write of the guest has waited too long for the target");
}

static void complete(NodeChannel *channel, BlockRequest *req)
{
    block_complete(req, req->ret);
}

/* A write that has failed may have landed in part. Returns whether it has to wait for its copy. */
static bool note_write(Mirror *mirror, const BlockRequest *req)
{
    uint64_t newly = bits_set(mirror->dirty, req->offset, req->bytes);
    bool waits = load_relaxed(&mirror->job.write_blocking);

    if (newly) {
        atomic_add(&mirror->job.total, newly);
        waits |= load_relaxed(&mirror->debt) >= load_relaxed(&mirror->allowance);
        atomic_add(&mirror->debt, waits ? 0 : newly + REQUEST_COST);
    }
    return waits;
}

static void write_done(BlockRequest *child, int ret)
{
    MirroredWrite *write = container_of(child, MirroredWrite, child);
    NodeChannel *channel = &write->channel->base;
    Mirror *mirror = channel->node->state;
    BlockRequest *req = write->parent;

    block_pool_put(&write->channel->pool, write);
    req->ret = ret;
    smp_mb(); /* the data before the look at the bits; pairs with bits_clear() in copy_run() */
    if (note_write(mirror, req)) {
        copy_pool_submit(mirror->pool, channel, req);
    } else {
        complete(channel, req);
    }
}

static void filter_submit(NodeChannel *base, BlockRequest *req)
{
    MirrorChannel *channel = container_of(base, MirrorChannel, base);
    MirroredWrite *write;

    if (!block_op_changes(req->op)) {
        base->file->submit(base->file, req);
        return;
    }
    write = block_pool_get(&channel->pool, sizeof(*write));
    block_request_copy(&write->child, req);
    write->child.done = write_done;
    write->parent = req;
    write->channel = channel;
    block_submit_child(base->file, &write->child, req);
}

static int filter_execute(BlockNode *node, BlockRequest *req)
{
    Mirror *mirror = node->state;
    int ret = block_execute(block_file_child(node), req);

    if (block_op_changes(req->op) && note_write(mirror, req)) {
        copy_pool_execute(mirror->pool, req);
    }
    return ret;
}

static bool filter_channel_open(NodeChannel *channel, Error **errp)
{
    channel->submit = filter_submit;
    return true;
}

static void filter_channel_close(NodeChannel *channel)
{
    block_pool_destroy(&container_of(channel, MirrorChannel, base)->pool);
}

static const BlockDriver mirror_filter = {
    .name = "mirror_top",
    .channel_size = sizeof(MirrorChannel),
    JOB_FILTER,
    .execute = filter_execute,
    .channel_open = filter_channel_open,
    .channel_close = filter_channel_close,
};

bool mirror_set_up(Mirror *mirror, BlockNode *source, BlockNode *target, const BlockNode *base,
                   unsigned shift, const char *filter_name, Error **errp)
{
    static const CopyPoolOps ops = { run_task, expired, complete };
    uint64_t size = block_node_size(source);
    Job *job = &mirror->job;

    if (!job_add_filter(job, source, &mirror_filter, filter_name, errp)) {
        return false;
    }
    job->source = job_add_tap(job, source, true);
    job->target = job_add_tap(job, target, true);
    mirror->copy = (Copy){ job, job->source, .base = base, .size = size, .granule = BIT(shift) };
    mirror->dirty = bits_new(size, shift);
    job->total = bits_set(mirror->dirty, 0, size);
    mirror->allowance = UINT64_MAX;
    range_lock_init(&mirror->ranges);
    mirror->pool = copy_pool_new(&ops, mirror, BIT(shift), COPY_TIMEOUT_S, errp);
    return mirror->pool;
}

/* ---- The pivot ---- */

/* What a write has dirtied just before the last pass came by, without waiting for its copy. */
static int copy_rest(Mirror *mirror)
{
    WITHOUT_BQL();
    CopyPiece piece = { 0, mirror->copy.size, .buf = copy_buffer(mirror->copy.granule) };
    int ret = copy_range(mirror, piece, false);

    copy_buffer_free(piece.buf, mirror->copy.granule);
    return ret;
}

BlockDrain *mirror_settle(Mirror *mirror, Error **errp)
{
    Job *job = &mirror->job;
    BlockNode *nodes[] = { job->source->edge.node, job->target->edge.node };
    g_autoptr(BlockDrain) guest G_GNUC_UNUSED = block_drain_filter(job->filter);
    g_autoptr(BlockDrain) drain = NULL;

    if (job_failure(job) || copy_rest(mirror) < 0) {
        error_set(errp, 0, "%s", job->error);
        return NULL;
    }
    drain = block_drain_nodes(nodes, G_N_ELEMENTS(nodes));
    /* If the source has lost a write, the copy may lack it, and the target's flush would not say.
     */
    return block_node_flush(nodes[0], errp) && block_node_flush(nodes[1], errp)
               ? g_steal_pointer(&drain)
               : NULL;
}

static bool switch_over(Mirror *mirror, BlockNode *source, BlockNode *target, Error **errp)
{
    if (!record_leave(source, target, errp)) {
        return false;
    }
    g_clear_pointer(&mirror->job.filter, block_remove_filter);
    if (!block_replace_node(source, target, errp)) {
        record_stay(source);
        return false;
    }
    record_follow_users(source, block_skip_filters(target));
    source->owned &= !source->unasked;
    return true;
}

static bool mirror_finish(Job *job, Error **errp)
{
    Mirror *mirror = mirror_of(job);
    BlockNode *source = job->source->edge.node, *target = job->target->edge.node;
    g_autoptr(BlockDrain) drain = mirror_settle(mirror, errp);
    bool needs_backing = mirror->copy.base && target->names_backing && !block_backing_child(target);

    if (!drain || job->no_pivot) {
        return drain;
    }
    if (!block_check_movable(source, errp)) {
        return false;
    }
    if (needs_backing) {
        block_set_backing(target, (BlockNode *)mirror->copy.base);
    }
    return block_node_apply_perm(target, errp) && switch_over(mirror, source, target, errp);
}

static const JobOps mirror_ops = {
    JOB_TYPE_MIRROR, sizeof(Mirror), mirror_run, mirror_failed, mirror_finish, .free = mirror_free,
};

/* ---- The command ---- */

typedef enum Sync {
    SYNC_FULL,
    SYNC_TOP,
} Sync;

typedef enum CopyMode {
    COPY_MODE_BACKGROUND,
    COPY_MODE_WRITE_BLOCKING,
} CopyMode;

typedef struct MirrorArgs {
    JobOptions job;
    char *target, *filter_name, *replaces;
    Sync sync;
    CopyMode copy_mode;
    uint32_t granularity;
    bool target_is_blank;
} MirrorArgs;

/* The backing file of a network image is known only to its server. */
static bool may_have_backing(const BlockNode *target)
{
    return target->driver->backing_changed ? target->names_backing || block_backing_child(target)
                                           : block_protocol(target)->driver->identity != NULL;
}

static bool check_mirror(BlockNode *source, BlockNode *target, const MirrorArgs *args, Error **errp)
{
    if (args->granularity &&
        (!is_power_of_2(args->granularity) || args->granularity < BLOCK_SECTOR_SIZE)) {
        return error_setg(errp, "Parameter 'granularity' expects a power of 2 from 512");
    }
    if (block_node_users(target) || target->driver->is_filter) {
        return error_setg(errp, "the target '%s' is in use, or is a filter", target->name);
    }
    if (args->replaces && !g_str_equal(args->replaces, source->name)) {
        return error_setg(errp, "'replaces' has to be the device's image, '%s'", source->name);
    }
    if (args->sync == SYNC_TOP && block_backing_child(source) && !may_have_backing(target)) {
        return error_setg(errp,
                          "with sync=top, the target has to have a backing file, or to name one");
    }
    return block_check_untapped(source, errp) && check_target(source, target, errp) &&
           block_check_movable(source, errp) && record_check_current(source, errp) &&
           record_check_successor(target, errp) && block_check_copy(source, target, errp);
}

static bool mirror_reach(Transaction *tx, void *opaque, Error **errp)
{
    MirrorArgs *args = opaque;
    BlockNode *source = block_lookup_image(args->job.device, errp);
    BlockNode *target = source ? block_node_find(args->target, errp) : NULL;

    if (!target || !check_mirror(source, target, args, errp)) {
        return false;
    }
    args->target_is_blank = copy_is_blank(target, args->target_is_blank);
    tx_drain(tx, source);
    return true;
}

static bool mirror_start(Transaction *tx, void *opaque, Error **errp)
{
    const MirrorArgs *args = opaque;
    BlockNode *source = block_lookup_image(args->job.device, NULL),
              *target = block_node_find(args->target, NULL);
    const BlockNode *base = args->sync == SYNC_TOP ? block_backing_child(source) : NULL;
    /* Part of a cluster would hide the rest of it in a backing file that is not attached yet. */
    unsigned shift = copy_shift(block_node_size(source),
                                args->granularity ? __builtin_ctz(args->granularity) : FINEST_SHIFT,
                                base || target->names_backing ? target : NULL);
    Job *job = job_new(tx, &mirror_ops, &args->job, errp);

    if (!job ||
        !mirror_set_up(mirror_of(job), source, target, base, shift, args->filter_name, errp)) {
        return false;
    }
    job->write_blocking = args->copy_mode == COPY_MODE_WRITE_BLOCKING;
    copy_aim(&mirror_of(job)->copy, job->target, args->target_is_blank && !base);
    return block_edge_wait_for_perm(&job->target->edge, TARGET_PERM, errp);
}

static const char *const sync_names[] = { "full", "top", NULL };
static const char *const copy_modes[] = { "background", "write-blocking", NULL };

static const Prop mirror_args[] = {
    PROP_INCLUDE(job_two_policies_props, MirrorArgs, job),
    PROP(STRING, "target", MirrorArgs, target, NULL, "an unused node of the same size",
         .required = true),
    PROP(ENUM, "sync", MirrorArgs, sync, NULL, "the whole disk, or its top image",
         .choices = sync_names, .required = true),
    PROP(ENUM, "copy-mode", MirrorArgs, copy_mode, "background",
         "write-blocking: every write waits for its copy", .choices = copy_modes),
    PROP(SIZE, "granularity", MirrorArgs, granularity, "0", "the least that is copied; 0 to choose",
         .max = 64 * MiB),
    PROP(STRING, "filter-node-name", MirrorArgs, filter_name, NULL, "the name of the job's filter"),
    PROP(BOOL, "target-is-zero", MirrorArgs, target_is_blank, "off", "the target needs no zeroes"),
    PROP_FIXED("buf-size", "0", "the copy needs no tuning"),
    PROP(STRING, "replaces", MirrorArgs, replaces, NULL, "the device's image, below its filters"),
    {},
};

const BlockAction action_mirror = {
    "blockdev-mirror",
    mirror_args,
    sizeof(MirrorArgs),
    mirror_reach,
    mirror_start,
    "Start a job that copies a disk, follows its writes, and moves it at job-complete.",
    .alone = true,
};
