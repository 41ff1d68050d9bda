/*
 * The drivers copy-before-write, a filter that keeps the state which its node had when it was
 * added, and snapshot-access, which shows that state.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/job/job-internal.h"

#define MAX_WORKERS 16

typedef struct CbwState {
    char *target_name;
    BlockBitmapName *bitmap;
    uint32_t timeout_s, min_cluster_size;

    char *label;
    BlockTap source, target;
    Past past;
} CbwState;

static const Prop cbw_props[] = {
    PROP(STRING, "target", CbwState, target_name, NULL, "the node that takes the old data",
         .required = true),
    PROP_POINTER(STRUCT, "bitmap", CbwState, bitmap, "keep only what is dirty in it now",
                 .type = &block_bitmap_name_type),
    PROP(UINT, "cbw-timeout", CbwState, timeout_s, G_STRINGIFY(COPY_TIMEOUT_S),
         "seconds for which a write waits for that; 0 for ever"),
    PROP(SIZE, "min-cluster-size", CbwState, min_cluster_size, "64k", "the least that is copied",
         .max = 64 * MiB),
    PROP_FIXED("on-cbw-error", "break-snapshot", "a failed copy never fails the guest's write"),
    {},
};

static bool cbw_check(BlockNode *node, Error **errp)
{
    const CbwState *s = node->state;

    return !s->min_cluster_size || is_power_of_2(s->min_cluster_size) ||
           error_setg(errp, "min-cluster-size must be a power of 2");
}

static void cbw_broke(Past *past, int ret, const char *why)
{
    if (!load_acquire(&past->broken)) {
        warn_report("%s has lost its snapshot: %s", container_of(past, CbwState, past)->label,
                    why ?: g_strerror(-ret));
    }
}

static void cbw_lost(BlockTap *tap)
{
    past_break(tap->opaque);
}

static bool expose(CbwState *s, Error **errp)
{
    const BlockBitmap *bitmap = s->bitmap ? block_bitmap_lookup(s->bitmap, errp) : NULL;

    if (!s->bitmap) {
        bits_set(s->past.exposed, 0, s->past.aside.size);
    } else if (bitmap && block_bitmap_check_usable(bitmap, errp)) {
        bits_merge(s->past.exposed, bitmap->bits);
    } else {
        return false;
    }
    return true;
}

static void cbw_close(BlockNode *node)
{
    CbwState *s = node->state;

    past_break(&s->past);
    past_free(&s->past);
    WITH_BQL();

    block_tap_detach(&s->target);
    block_tap_detach(&s->source);
    g_free(s->label);
}

static bool cbw_set_up(BlockNode *node, Error **errp)
{
    WITH_BQL();
    CbwState *s = node->state;
    BlockNode *source = block_skip_implicit(block_file_child(node));
    BlockNode *target = block_node_find(s->target_name, errp);
    uint64_t size = block_node_size(source);
    unsigned shift =
        copy_shift(size, __builtin_ctz(MAX(s->min_cluster_size, BIT(COPY_USUAL_SHIFT))), target);

    s->label = g_strdup_printf("the node '%s'", node->name);
    if (!target || !check_target(source, target, errp) ||
        !block_check_scratch(source, target, errp) || !block_check_tappable(source, errp)) {
        return false;
    }
    s->source = s->target = (BlockTap){ .lost = cbw_lost, .opaque = &s->past };
    block_tap_attach(&s->source, source, node, s->label);
    block_tap_attach(&s->target, target, node, s->label);
    s->past = (Past){
        .aside = { .from = &s->source, .size = size, .granule = BIT(shift) },
        .exposed = bits_new(size, shift),
        .saved = bits_new(size, shift),
        .broke = cbw_broke,
    };
    copy_aim(&s->past.aside, &s->target, copy_is_blank(target, false));
    node->discard = source->discard;
    return block_edge_wait_for_perm(&s->target.edge, TARGET_PERM, errp) && expose(s, errp) &&
           past_start(&s->past, s->timeout_s, errp);
}

static bool cbw_open(BlockNode *node, Error **errp)
{
    if (!cbw_set_up(node, errp)) {
        cbw_close(node);
        return false;
    }
    return true;
}

static int cbw_execute(BlockNode *node, BlockRequest *req)
{
    return past_execute(&((CbwState *)node->state)->past, node, req);
}

static bool cbw_channel_open(NodeChannel *channel, Error **errp)
{
    past_channel_open(channel, &((CbwState *)channel->node->state)->past);
    return true;
}

static const BlockDriver block_driver_cbw = {
    .name = "copy-before-write",
    .props = cbw_props,
    .state_size = sizeof(CbwState),
    .channel_size = sizeof(PastChannel),
    .has_child[BLOCK_CHILD_FILE] = true,
    .is_filter = true,
    .check = cbw_check,
    .open = cbw_open,
    .close = cbw_close,
    .set_perm = job_filter_set_perm,
    .size = block_pass_size,
    .execute = cbw_execute,
    .channel_open = cbw_channel_open,
};

BLOCK_DRIVER_REGISTER(block_driver_cbw)

/* ---- snapshot-access ---- */

static int access_execute(BlockNode *node, BlockRequest *req)
{
    if (req->op == BLOCK_OP_READ || req->op == BLOCK_OP_STATUS) {
        return past_look(&((CbwState *)block_file_child(node)->state)->past, req);
    }
    return req->op == BLOCK_OP_FLUSH ? 0 : -EROFS;
}

static bool access_open(BlockNode *node, Error **errp)
{
    if (block_file_child(node)->driver != &block_driver_cbw) {
        return error_setg(errp, "the 'file' of snapshot-access has to be a copy-before-write node");
    }
    node->read_only = true;
    block_workers_init(node->state, MAX_WORKERS, access_execute);
    return true;
}

/* Its readers mind no write to the present. */
static bool access_set_perm(BlockNode *node, BlockPerm perm, Error **errp)
{
    return block_pass_perm(node, (BlockPerm){ .use = node->active ? BLOCK_PERM_READ : 0 }, errp);
}

static void access_submit(NodeChannel *channel, BlockRequest *req)
{
    block_workers_submit(channel->node->state, channel, req);
}

static bool access_channel_open(NodeChannel *channel, Error **errp)
{
    channel->submit = access_submit;
    return true;
}

static const BlockDriver block_driver_snapshot_access = {
    .name = "snapshot-access",
    .props = PROP_TABLE({}),
    .state_size = sizeof(BlockWorkers),
    .channel_size = sizeof(NodeChannel),
    .has_child[BLOCK_CHILD_FILE] = true,
    .is_past = true,
    .open = access_open,
    .set_perm = access_set_perm,
    .size = block_pass_size,
    .execute = access_execute,
    .channel_open = access_channel_open,
};

BLOCK_DRIVER_REGISTER(block_driver_snapshot_access)
