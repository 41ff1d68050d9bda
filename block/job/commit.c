/*
 * block-commit: merges layers of a disk into a backing file, which then takes their place.
 *
 * The base changes only where those layers hide it, so the job can die at any moment. For the
 * active layer it is a mirror.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/job/job-internal.h"

#define FINEST_SHIFT 12

typedef struct CommitArgs {
    JobOptions job;
    char *top_node, *top_file, *base_node, *base_file, *backing_file, *filter_name;
    bool mask_protocol;
} CommitArgs;

typedef struct Commit {
    Mirror mirror; /* for another layer, only its job, its copy and its bits are used */
    BlockNode *top, *base;
    BlockNode *overlay; /* right above the top; NULL for the active layer */
    BlockNode *lowest;  /* right above the base */
    char *backing_file;
    bool mask_protocol;
    bool has_base; /* it has been made writable */
} Commit;

static Commit *commit_of(Job *job)
{
    return container_of(job, Commit, mirror.job);
}

static void let_go_of_base(Commit *commit)
{
    block_edge_set_perm(&commit->mirror.job.target->edge, (BlockPerm){ 0 }, NULL);
    commit->mirror.job.target->edge.despite = NULL;
    commit->has_base = false;
}

static void commit_end(Job *job, bool succeeded)
{
    Commit *commit = commit_of(job);

    if (commit->has_base) {
        BLOCK_DRAIN(commit->base);

        let_go_of_base(commit);
        chain_refreeze(commit->base);
    }
}

static void commit_free(Job *job)
{
    mirror_free(job);
    g_free(commit_of(job)->backing_file);
}

/* ---- The active layer ---- */

static bool active_finish(Job *job, Error **errp)
{
    Commit *commit = commit_of(job);
    BlockNode *top = commit->top, *base = commit->base;
    g_autoptr(BlockDrain) drain = mirror_settle(&commit->mirror, errp);

    if (!drain || job->no_pivot) {
        return drain;
    }
    if (!block_check_movable(top, errp) || !record_leave(top, base, errp)) {
        return false;
    }
    g_clear_pointer(&job->filter, block_remove_filter);
    base->detect_zeroes = top->detect_zeroes;
    /* The job's tap holds all the locks that they need. */
    g_ptr_array_unref(block_move_users(top, base));
    chain_drop(block_backing_child(top), base, base);
    block_set_backing(commit->lowest, NULL);
    let_go_of_base(commit);
    record_follow_users(top, base);
    top->owned &= !top->unasked;
    return true;
}

static const JobOps active_ops = {
    JOB_TYPE_COMMIT, sizeof(Commit), mirror_run,  mirror_failed,
    active_finish,   commit_end,     commit_free, .needs_target = true,
};

/* ---- Another layer, which nobody writes to ---- */

static int copy_step(Job *job, CopyPiece *piece)
{
    const Copy *copy = &commit_of(job)->mirror.copy;
    int ret = copy_fetch(copy, piece) ?: copy_write(copy, piece);

    atomic_add(&job->done, ret ? 0 : piece->bytes);
    return ret;
}

static int inner_run(Job *job)
{
    const Mirror *mirror = &commit_of(job)->mirror;

    return copy_sweep(&mirror->copy, mirror->dirty, job->total, copy_step)
               ?: copy_flush(&mirror->copy, job->target);
}

static bool inner_finish(Job *job, Error **errp)
{
    Commit *commit = commit_of(job);
    BlockNode *overlay = commit->overlay;
    struct timespec overlay_time = record_content_time(overlay);
    bool was_read_only = overlay->read_only, ok;
    BLOCK_DRAIN(commit->base);

    ok = (!job_failure(job) || error_setg(errp, "%s", job->error)) &&
         block_set_read_only(overlay, false, errp) &&
         chain_write_backing(overlay, commit->base, commit->backing_file, commit->mask_protocol,
                             errp);
    if (was_read_only) {
        chain_refreeze(overlay);
        record_set_content_time(overlay, overlay_time);
    }
    if (!ok) {
        return false;
    }
    let_go_of_base(commit);
    block_set_backing(overlay, commit->base);
    block_node_apply_perm(overlay, NULL);
    chain_drop(commit->top, commit->base, overlay);
    block_set_backing(commit->lowest, NULL);
    chain_refreeze(commit->base);
    record_set_content_time(commit->base, record_content_time(commit->top));
    return true;
}

static const JobOps inner_ops = {
    JOB_TYPE_COMMIT, sizeof(Commit), inner_run,   NULL,
    inner_finish,    commit_end,     commit_free, .needs_target = true,
};

/* ---- Starting ---- */

typedef struct Layers {
    BlockNode *root, *overlay, *top, *lowest, *base;
} Layers;

static bool find_layers(const CommitArgs *args, Layers *layers, Error **errp)
{
    layers->root = block_lookup_image(args->job.device, errp);
    if (!layers->root ||
        !chain_find(layers->root, args->top_node, args->top_file, &layers->top, errp)) {
        return false;
    }
    layers->top = layers->top ?: layers->root;
    if (!block_backing_child(layers->top)) {
        return error_setg(errp, "the node '%s' has no backing image to commit into",
                          layers->top->name);
    }
    if (!chain_find(block_backing_child(layers->top), args->base_node, args->base_file,
                    &layers->base, errp)) {
        return false;
    }
    layers->base = layers->base ?: block_image_above(layers->top, NULL);
    layers->lowest = block_image_above(layers->top, layers->base);
    layers->overlay = block_image_above(layers->root, layers->top);
    return true;
}

/* What reads the base, or a layer that is merged into it, would see it change. */
static bool check_unshared(const Layers *layers, Error **errp)
{
    const BlockEdge *edge;

    for (const BlockNode *above = layers->top; above != layers->base;
         above = block_backing_child(above)) {
        const BlockNode *node = block_backing_child(above);

        LIST_FOREACH (edge, &node->users, link) {
            if (edge->parent != above) {
                error_setg(errp, "the node '%s' is in use by '%s'", node->name, edge->user);
                error_append_hint(errp, "remove that first: a commit changes what it reads");
                return false;
            }
        }
    }
    return true;
}

/* Whether the base may be a part of an image, since no marker or header needs our name for it. */
static bool may_be_part(const Layers *layers, const CommitArgs *args)
{
    return layers->base->driver == &block_driver_raw && !block_is_exported(layers->base) &&
           (!layers->overlay || args->backing_file);
}

static bool check_layers(const Layers *layers, const CommitArgs *args, Error **errp)
{
    const BlockNode *top = layers->top, *base = layers->base;

    if (base->driver->is_filter || (!record_image_format(base) && !may_be_part(layers, args))) {
        return error_setg(errp, "the node '%s' is not a plain image", base->name);
    }
    /* A failed resize can leave it so, as can a crash in an O_DIRECT write of its last block. */
    if (block_node_size(base) > block_node_size(top)) {
        error_setg(errp, "the node '%s' is larger than its overlay", base->name);
        error_append_hint(errp, "grow '%s' to %" PRIu64 " bytes with block_resize", top->name,
                          block_node_size(base));
        return false;
    }
    /* The overlay shows zeroes past its end, where it would then have noise. */
    if (block_node_size(base) < block_node_size(top) && block_write_crypt(base) &&
        base->driver != &block_driver_qcow2) {
        error_setg(errp, "the LUKS image '%s' is smaller than its overlay",
                   block_node_filename(base));
        error_append_hint(errp, "merge the two with block-stream, or move the disk to a new image");
        return false;
    }
    if (layers->overlay) {
        return top->read_only || error_setg(errp, "the node '%s' is not read-only", top->name);
    }
    if (top->read_only || top->temporary) {
        return error_setg(errp, "the node '%s' is %s", top->name,
                          top->temporary ? "the temporary overlay of snapshot=on" : "read-only");
    }
    return (!args->backing_file ||
            error_setg(errp, "'backing-file' specified, but 'top' is the active layer")) &&
           block_check_movable(top, errp) && record_check_current(top, errp);
}

static bool commit_reach(Transaction *tx, void *args, Error **errp)
{
    Layers layers;

    if (!find_layers(args, &layers, errp) || !check_active(layers.root, errp) ||
        !block_check_untapped(layers.top, errp) || !check_layers(&layers, args, errp) ||
        !check_unshared(&layers, errp) || !block_check_copy(layers.top, layers.base, errp)) {
        return false;
    }
    tx_drain(tx, layers.base);
    return true;
}

static bool take_base(Commit *commit, Error **errp)
{
    BlockEdge *edge = &commit->mirror.job.target->edge;
    BlockNode *base = commit->base;
    uint64_t size = block_node_size(commit->top);

    edge->despite = &commit->lowest->children[BLOCK_CHILD_BACKING];
    commit->has_base = true;
    /* As a backing file it has taken every discard, and left the choice to the top. */
    base->discard &= commit->top->discard || !block_protocol(base)->opened_read_only;
    if (!block_set_read_only(base, false, errp) ||
        !block_edge_set_perm(
            edge, (BlockPerm){ TARGET_PERM.use | BLOCK_PERM_RESIZE, TARGET_PERM.forbid }, errp) ||
        !record_begin_merge(base, commit->top, errp)) {
        return false;
    }
    copy_aim(&commit->mirror.copy, commit->mirror.job.target, false);
    /* Until an entry of the top is on disk, the base has the only safe copy of that cluster. */
    commit->mirror.copy.vouched = true;
    return block_node_size(base) == size ||
           (block_bitmaps_check_resize(base, size, errp) && block_node_set_size(base, size, errp));
}

static bool set_up_inner(Commit *commit, unsigned shift, Error **errp)
{
    Mirror *mirror = &commit->mirror;
    Job *job = &mirror->job;
    uint64_t size = block_node_size(commit->top);

    job->source = job_add_tap(job, commit->top, true);
    job->target = job_add_tap(job, commit->base, true);
    mirror->copy =
        (Copy){ job, job->source, .base = commit->base, .size = size, .granule = BIT(shift) };
    mirror->dirty = bits_new(size, shift);
    job->total = bits_set(mirror->dirty, 0, size);
    return chain_pin(job, commit->overlay, commit->top, errp);
}

static bool commit_start(Transaction *tx, void *opaque, Error **errp)
{
    const CommitArgs *args = opaque;
    Commit *commit;
    Layers layers;
    unsigned shift;
    Job *job;

    if (!find_layers(args, &layers, errp) ||
        !(job = job_new(tx, layers.overlay ? &inner_ops : &active_ops, &args->job, errp))) {
        return false;
    }
    commit = commit_of(job);
    commit->overlay = layers.overlay;
    commit->top = layers.top;
    commit->lowest = layers.lowest;
    commit->base = layers.base;
    commit->backing_file = g_strdup(args->backing_file);
    commit->mask_protocol = args->mask_protocol;
    shift = copy_shift(block_node_size(layers.top), FINEST_SHIFT, NULL);
    if (layers.overlay && args->filter_name) {
        return error_setg(errp, "only a commit of the active layer has a filter to name");
    }
    return (layers.overlay ? set_up_inner(commit, shift, errp)
                           : mirror_set_up(&commit->mirror, layers.top, layers.base, layers.base,
                                           shift, args->filter_name, errp)) &&
           chain_pin(job, block_backing_child(layers.top), layers.base, errp) &&
           take_base(commit, errp);
}

static const Prop commit_args[] = {
    PROP_INCLUDE(job_one_policy_props, CommitArgs, job),
    PROP(STRING, "top-node", CommitArgs, top_node, NULL,
         "the highest layer to merge; else the active one"),
    PROP(STRING, "top", CommitArgs, top_file, NULL, "the same, by its file"),
    PROP(STRING, "base-node", CommitArgs, base_node, NULL,
         "the image to merge into; else the deepest"),
    PROP(STRING, "base", CommitArgs, base_file, NULL, "the same, by its file"),
    PROP(STRING, "backing-file", CommitArgs, backing_file, NULL,
         "how the image above the top is to name the base"),
    PROP(BOOL, "backing-mask-protocol", CommitArgs, mask_protocol, "off",
         "name the format of a base that has no format node as raw"),
    PROP(STRING, "filter-node-name", CommitArgs, filter_name, NULL, "the name of the job's filter"),
    {},
};

const BlockAction action_commit = {
    "block-commit", commit_args,  sizeof(CommitArgs),
    commit_reach,   commit_start, "Start a job that merges layers of a disk into a backing file.",
    .alone = true,
};
