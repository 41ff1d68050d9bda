/*
 * blockdev-backup: copies a disk as it was when the job began.
 *
 * The guest goes on writing to its own image, so a failure needs no recovery.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/job/job-internal.h"

typedef enum Sync {
    SYNC_FULL,
    SYNC_TOP,
    SYNC_NONE,
    SYNC_INCREMENTAL,
    SYNC_BITMAP,
} Sync;

typedef enum BitmapMode {
    BITMAP_ON_SUCCESS,
    BITMAP_NEVER,
    BITMAP_ALWAYS,
} BitmapMode;

typedef struct BackupArgs {
    JobOptions job;
    char *target, *scratch, *bitmap, *filter_name;
    Sync sync;
    BitmapMode bitmap_mode;
    bool has_bitmap_mode;
    uint32_t timeout_s;

    bool target_is_blank, scratch_is_blank;
} BackupArgs;

typedef struct Backup {
    Job job;
    Past past;
    Copy to_target; /* past.aside is for the target too, unless there is a scratch node */
    bool has_scratch;
    Bits *pending; /* what the target lacks; NULL for sync=none */
    BlockBitmap *bitmap;
    BlockBitmap *since; /* what has been written since the start, if the bitmap is to become that */
    BitmapMode bitmap_mode;
} Backup;

static Backup *backup_of(Job *job)
{
    return container_of(job, Backup, job);
}

/* ---- Running ---- */

static void delivered(Past *past, const CopyPiece *piece)
{
    Backup *backup = container_of(past, Backup, past);

    atomic_add(&backup->job.done, piece->bytes);
    if (backup->pending) {
        bits_clear(backup->pending, piece->offset, piece->bytes);
    }
}

static void broke(Past *past, int ret, const char *why)
{
    job_fail(&container_of(past, Backup, past)->job, ret, why);
}

static const Copy *target_copy(const Backup *backup)
{
    return backup->has_scratch ? &backup->to_target : &backup->past.aside;
}

static int copy_step(Job *job, CopyPiece *range)
{
    Backup *backup = backup_of(job);
    uint64_t end = range->offset + range->bytes;
    CopyPiece piece = *range;
    int ret = 0;

    for (; piece.offset < end && !ret; piece.offset += piece.bytes) {
        piece.bytes = end - piece.offset;
        ret = past_take(&backup->past, &piece, range->kind == COPY_DATA);
        if (ret > 0 && !(ret = copy_write(target_copy(backup), &piece))) {
            delivered(&backup->past, &piece);
        }
    }
    return ret;
}

static int backup_run(Job *job)
{
    Backup *backup = backup_of(job);
    int ret;

    if (!backup->pending) {
        job_sleep(job, NO_DEADLINE);
        return job_failure(job);
    }
    ret = copy_sweep(target_copy(backup), backup->pending, job->total, copy_step);
    if (!ret) {
        copy_pool_settle(backup->past.pool);
    }
    return ret ?: job_failure(job) ?: copy_flush(target_copy(backup), job->target);
}

static void backup_failed(Job *job)
{
    past_break(&backup_of(job)->past);
}

/* ---- Ending ---- */

static void end_bitmap(Backup *backup, bool succeeded)
{
    BlockBitmap *bitmap = backup->bitmap, *since = backup->since;
    BlockNode *node = backup->job.source->edge.node;
    bool began = backup->job.status != JOB_UNDEFINED;
    BLOCK_DRAIN(node);

    block_bitmap_detach(since);
    if (bitmap->node && began && (succeeded || backup->bitmap_mode == BITMAP_ALWAYS)) {
        Bits *old = bitmap->bits;

        bitmap->bits = since->bits;
        since->bits = old;
        bits_merge(bitmap->bits, backup->pending);
        block_bitmaps_changed(node);
    }
    block_bitmap_unref(since);
    block_observer.changed(node);
}

static void backup_end(Job *job, bool succeeded)
{
    Backup *backup = backup_of(job);

    past_break(&backup->past);
    if (backup->since) {
        end_bitmap(backup, succeeded);
    }
    g_clear_pointer(&backup->bitmap, block_bitmap_return);
}

static void backup_free(Job *job)
{
    Backup *backup = backup_of(job);

    past_free(&backup->past);
    copy_clear(&backup->to_target);
    g_clear_pointer(&backup->pending, bits_free);
}

static const JobOps backup_ops = {
    JOB_TYPE_BACKUP, sizeof(Backup),    backup_run,
    backup_failed,   .end = backup_end, .free = backup_free,
};

/* ---- The filter ---- */

static int filter_execute(BlockNode *node, BlockRequest *req)
{
    return past_execute(&backup_of(node->state)->past, node, req);
}

static bool filter_channel_open(NodeChannel *channel, Error **errp)
{
    past_channel_open(channel, &backup_of(channel->node->state)->past);
    return true;
}

static const BlockDriver backup_filter = {
    .name = "copy-before-write",
    .channel_size = sizeof(PastChannel),
    JOB_FILTER,
    .execute = filter_execute,
    .channel_open = filter_channel_open,
};

/* ---- Starting ---- */

static bool check_args(BackupArgs *args, Error **errp)
{
    bool by_bitmap = args->sync == SYNC_INCREMENTAL || args->sync == SYNC_BITMAP;

    if (!args->bitmap && (by_bitmap || args->has_bitmap_mode)) {
        return error_setg(errp,
                          "must provide a valid bitmap name for that sync mode or bitmap-mode");
    }
    if (args->sync == SYNC_INCREMENTAL && args->bitmap_mode != BITMAP_ON_SUCCESS) {
        return error_setg(
            errp, "Bitmap sync mode must be 'on-success' when using sync mode 'incremental'");
    }
    if (args->bitmap && !args->has_bitmap_mode && args->sync != SYNC_INCREMENTAL) {
        return error_setg(errp, "Bitmap sync mode must be given when providing a bitmap");
    }
    if (args->bitmap &&
        (args->sync == SYNC_NONE || (!by_bitmap && args->bitmap_mode == BITMAP_NEVER))) {
        return error_setg(errp, "the bitmap would have no effect with that sync mode");
    }
    return args->sync != SYNC_NONE || !args->scratch ||
           error_setg(errp, "with sync=none, the target itself is the scratch node");
}

static bool reach_target(Transaction *tx, const char *name, bool *is_blank, Error **errp)
{
    BlockNode *node = block_lookup(name, errp);

    if (node) {
        *is_blank = copy_is_blank(node, *is_blank);
        tx_drain(tx, node);
    }
    return node;
}

static bool backup_reach(Transaction *tx, void *opaque, Error **errp)
{
    BackupArgs *args = opaque;
    BlockNode *source = check_args(args, errp) ? block_lookup_image(args->job.device, errp) : NULL;

    if (source) {
        tx_drain(tx, source);
    }
    return source && reach_target(tx, args->target, &args->target_is_blank, errp) &&
           (!args->scratch || reach_target(tx, args->scratch, &args->scratch_is_blank, errp));
}

static bool take_bitmap(Backup *backup, const BackupArgs *args, BlockNode *source, Error **errp)
{
    BlockBitmap *bitmap = block_bitmap_find(source, args->bitmap, errp);

    if (!bitmap || !block_bitmap_check_usable(bitmap, errp) ||
        (args->bitmap_mode != BITMAP_NEVER && !block_bitmap_check_writable(bitmap, errp))) {
        return false;
    }
    bitmap->busy++;
    bitmap->refs++;
    backup->bitmap = bitmap;
    backup->bitmap_mode = args->bitmap_mode;
    if (args->bitmap_mode != BITMAP_NEVER) {
        backup->since = block_bitmap_new(NULL, bits_new(bitmap->bits->size, bitmap->bits->shift));
        backup->since->enabled = bitmap->enabled;
        block_bitmap_attach(backup->since, source);
    }
    return true;
}

static void choose_ranges(Backup *backup, Sync sync, unsigned shift)
{
    uint64_t size = backup->past.aside.size;
    Bits *exposed = backup->past.exposed = bits_new(size, shift);

    if (sync == SYNC_INCREMENTAL || sync == SYNC_BITMAP) {
        bits_merge(exposed, backup->bitmap->bits);
    } else {
        bits_set(exposed, 0, size);
    }
    if (sync != SYNC_NONE) {
        backup->pending = bits_new(size, shift);
        bits_merge(backup->pending, exposed);
    }
    backup->job.total = bits_count(exposed);
}

/* Others may read such a target: it shows the source as it was, and so never changes for them. */
static bool make_view(Backup *backup, BlockNode *target, Error **errp)
{
    backup->past.view = block_skip_filters(target);
    backup->past.aside.flags = BLOCK_SERIALISING;
    block_set_view(backup->past.view);
    return block_edge_wait_for_perm(
        &backup->job.target->edge,
        (BlockPerm){ BLOCK_PERM_READ | BLOCK_PERM_WRITE_UNCHANGED, BLOCK_PERM_WRITE }, errp);
}

static bool aim(Backup *backup, const BackupArgs *args, BlockNode *target, BlockNode *scratch,
                Error **errp)
{
    Job *job = &backup->job;
    Past *past = &backup->past;
    bool is_view = block_chain_contains(target, job->source->edge.node);

    job->target = job_add_tap(job, target, true);
    if (!scratch) {
        copy_aim(&past->aside, job->target, args->target_is_blank);
        return is_view ? make_view(backup, target, errp)
                       : block_edge_wait_for_perm(&job->target->edge, TARGET_PERM, errp);
    }
    if (is_view || block_chain_contains(scratch, job->source->edge.node) ||
        block_protocol(scratch) == block_protocol(target)) {
        return error_setg(errp, "the scratch node and the target have to be images of their own");
    }
    backup->has_scratch = true;
    backup->to_target = past->aside;
    copy_aim(&backup->to_target, job->target, args->target_is_blank);
    copy_aim(&past->aside, job_add_tap(job, scratch, true), args->scratch_is_blank);
    past->saved = bits_new(past->aside.size, past->exposed->shift);
    return block_edge_wait_for_perm(&job->target->edge, TARGET_PERM, errp) &&
           block_edge_wait_for_perm(&past->aside.to->edge, TARGET_PERM, errp);
}

static bool check_encryption(const BackupArgs *args, const BlockNode *source,
                             const BlockNode *target, const BlockNode *scratch, Error **errp)
{
    if (args->sync == SYNC_NONE || block_chain_contains(target, source)) {
        return block_check_scratch(source, target, errp);
    }
    return (!scratch || block_check_scratch(source, scratch, errp)) &&
           block_check_copy(source, target, errp);
}

static bool backup_start(Transaction *tx, void *opaque, Error **errp)
{
    const BackupArgs *args = opaque;
    BlockNode *source = block_lookup_image(args->job.device, NULL),
              *target = block_lookup(args->target, NULL);
    BlockNode *scratch = args->scratch ? block_lookup(args->scratch, NULL) : NULL;
    uint64_t size = block_node_size(source);
    unsigned shift = copy_shift(size, copy_shift(size, COPY_USUAL_SHIFT, scratch), target);
    Backup *backup;
    Job *job;

    if (!block_check_tappable(source, errp) || !check_target(source, target, errp) ||
        (scratch && !check_target(source, scratch, errp)) ||
        !check_encryption(args, source, target, scratch, errp) ||
        !(job = job_new(tx, &backup_ops, &args->job, errp)) ||
        !job_add_filter(job, source, &backup_filter, args->filter_name, errp)) {
        return false;
    }
    backup = backup_of(job);
    job->source = job_add_tap(job, source, false);
    backup->past = (Past){
        .aside = { job, job->source,
                   .base = args->sync == SYNC_TOP ? block_backing_child(source) : NULL,
                   .size = size, .granule = BIT(shift) },
        .delivered = delivered,
        .broke = broke,
    };
    if (args->bitmap && !take_bitmap(backup, args, source, errp)) {
        return false;
    }
    choose_ranges(backup, args->sync, shift);
    return aim(backup, args, target, scratch, errp) &&
           past_start(&backup->past, args->timeout_s, errp);
}

static const char *const sync_names[] = { "full", "top", "none", "incremental", "bitmap", NULL };
static const char *const bitmap_modes[] = { "on-success", "never", "always", NULL };

static const Prop backup_args[] = {
    PROP_INCLUDE(job_two_policies_props, BackupArgs, job),
    PROP(STRING, "target", BackupArgs, target, NULL, "a node of the same size", .required = true),
    PROP(ENUM, "sync", BackupArgs, sync, NULL, "what to copy", .choices = sync_names,
         .required = true),
    PROP(STRING, "bitmap", BackupArgs, bitmap, NULL, "a bitmap of the device"),
    PROP(ENUM, "bitmap-mode", BackupArgs, bitmap_mode, NULL, "when it forgets what was copied",
         .choices = bitmap_modes, PROP_GIVEN(BackupArgs, has_bitmap_mode)),
    PROP(STRING, "filter-node-name", BackupArgs, filter_name, NULL, "the name of the job's filter"),
    PROP(STRING, "scratch", BackupArgs, scratch, NULL,
         "a node of the same size that takes old data, so that the guest never waits for the "
         "target"),
    PROP(BOOL, "target-is-zero", BackupArgs, target_is_blank, "off", "the target needs no zeroes"),
    PROP(UINT, "cbw-timeout", BackupArgs, timeout_s, G_STRINGIFY(COPY_TIMEOUT_S),
         "seconds for which a write waits for its old data to be copied; 0 for ever"),
    PROP_FIXED("on-cbw-error", "break-snapshot", "a failed copy never fails the guest's write"),
    PROP_FIXED("compress", "off", "compress the copy afterwards, with 'qemu-img convert -c'"),
    PROP_FIXED("discard-source", "off", "a backup never changes its source"),
    PROP_FIXED("x-perf", NULL, "the copy needs no tuning"),
    {},
};

const BlockAction action_backup = {
    "blockdev-backup", backup_args,  sizeof(BackupArgs),
    backup_reach,      backup_start, "Start a job that copies a disk as it is now.",
};
