/*
 * Backends: attaching users to nodes, and their channels.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"
#include "block/throttle/throttle.h"

#define DEPTH_WORKERS 4

struct BlockBackendList block_backends = TAILQ_HEAD_INITIALIZER(block_backends);

static BlockOnError first_policy(BlockOnError user, BlockOnError drive, BlockOnError fallback)
{
    if (user != BLOCK_ON_ERROR_AUTO) {
        return user;
    }
    return drive != BLOCK_ON_ERROR_AUTO ? drive : fallback;
}

/* Only under the locks is it certain whether the image still is the disk. */
static bool take_image(BlockBackend *blk, Error **errp)
{
    BlockPerm perm = {
        .use = BLOCK_PERM_READ | (blk->user.read_only ? 0 : BLOCK_PERM_WRITE),
        .forbid = blk->user.share_rw ? 0 : BLOCK_PERM_WRITE,
    };

    /* Whoever activates the node will look. */
    return block_edge_wait_for_perm(&blk->edge, perm, errp) &&
           (!blk_node(blk)->active || block_observer.taken(&blk->edge, errp));
}

static int find_depth(BlockNode *unused, BlockRequest *req)
{
    return block_execute_depth(blk_node(req->channel->blk), req);
}

/* Two processes cannot keep each other out of a read-modify-write. */
static bool check_sharing(const BlockNode *node, const BlockUser *user, Error **errp)
{
    uint32_t block_size = user->block_size ?: BLOCK_SECTOR_SIZE;
    uint32_t needed = block_protocol(node)->write_align;

    if (!user->share_rw || user->read_only || node->read_only || node->write_align <= block_size) {
        return true;
    }
    error_setg(errp,
               "'%s' cannot be shared: its storage takes only whole blocks of %" PRIu32
               " bytes, so a write could undo another's write beside it",
               block_node_filename(node), needed);
    if (node->write_align != needed) {
        error_append_hint(errp, "give an offset that is a multiple of that");
    } else {
        error_append_hint(errp,
                          "if its guests are set up for that, give them all a logical block size "
                          "of %" PRIu32,
                          needed);
    }
    if (block_protocol(node)->direct && block_descriptor(node) >= 0) {
        error_append_hint(errp, "a file with no data may take smaller blocks than it can show; "
                                "'qemu-img create' makes one that does show it");
    }
    return false;
}

BlockBackend *blk_attach(const char *name, const BlockUser *user, Error **errp)
{
    BLOCK_SCOPE();
    BlockNode *node = block_lookup(name, errp);
    BlockDrive *drive = block_drive_find(name);
    BlockDriveConf defaults = drive ? drive->conf : (BlockDriveConf){ 0 };
    BlockBackend *blk;

    node = node ? block_observer.resolve(node, user, errp) : NULL;
    if (!node || !check_sharing(node, user, errp) || !block_workers_prepare(errp)) {
        return NULL;
    }
    if (drive && drive->blk && !block_drive_check_unused(drive, errp)) {
        return NULL;
    }
    blk = g_new0(BlockBackend, 1);
    blk->user = *user;
    /* That disk's guest will be the machine's own, and end with the process. */
    blk->edge.fills_in = node->receiving && user->is_export && !user->read_only;
    blk->user.is_export &= !blk->edge.fills_in;
    if (blk->user.is_export && !user->read_only) {
        block_expect_exports();
    }
    blk->user.name = g_strdup(user->name ? user->name : "");
    blk->user.path = g_strdup(user->path);
    blk->user.read_only |= node->read_only;
    blk->user.rerror = first_policy(user->rerror, defaults.rerror, BLOCK_ON_ERROR_REPORT);
    blk->user.werror = first_policy(user->werror, defaults.werror, BLOCK_ON_ERROR_ENOSPC);
    blk->size = block_node_size(node);
    blk->discard = node->discard;
    block_workers_init(&blk->depth_workers, DEPTH_WORKERS, find_depth);
    blk->drive = drive;
    if (drive) {
        drive->blk = blk;
        blk->throttle = throttle_group_ref(drive->throttle);
    }
    blk->edge.blk = blk;
    block_edge_attach(&blk->edge, block_above_implicit(node), blk->user.name);
    TAILQ_INSERT_TAIL(&block_backends, blk, link);
    if (!take_image(blk, errp)) {
        blk_detach(blk);
        return NULL;
    }
    blk->attached = true;
    return blk;
}

void blk_drain_begin(BlockBackend *blk)
{
    BlockChannel *channel;

    if (!blk->drains++) {
        LIST_FOREACH (channel, &blk->channels, link) {
            channel->closing = true;
            block_channel_close(channel);
        }
    }
}

void blk_drain_wait(BlockBackend *blk)
{
    BlockChannel *channel;

    LIST_FOREACH (channel, &blk->channels, link) {
        if (channel->closing) {
            channel->closing = false;
            bql_sem_wait(&channel->drained);
        }
    }
}

void blk_drain_end(BlockBackend *blk)
{
    uint64_t old_size = blk->size;
    BlockChannel *channel;

    if (--blk->drains) {
        return;
    }
    store_relaxed(&blk->size, block_node_size(blk->edge.node));
    LIST_FOREACH (channel, &blk->channels, link) {
        block_channel_open(channel);
    }
    if (blk->size != old_size && blk->attached && blk->user.resized) {
        blk->user.resized(blk->user.opaque);
    }
}

void blk_detach(BlockBackend *blk)
{
    BLOCK_SCOPE();
    BlockChannel *channel;

    blk->attached = false;
    blk_claim(blk);
    /* This also waits for the iothreads to return from their last completions. */
    blk_drain_begin(blk);
    blk_drain_wait(blk);
    while ((channel = LIST_FIRST(&blk->channels))) {
        LIST_REMOVE(channel, link);
        block_channel_free(channel);
    }
    if (blk->drive) {
        blk->drive->blk = NULL;
    }
    TAILQ_REMOVE(&block_backends, blk, link);
    block_observer.leaving(blk);
    block_edge_detach(&blk->edge);
    throttle_group_unref(blk->throttle);
    g_free((char *)blk->user.name);
    g_free((char *)blk->user.path);
    g_free(blk);
}

BlockChannel *blk_channel(BlockBackend *blk, IOThread *thread, Error **errp)
{
    BlockChannel *channel;

    LIST_FOREACH (channel, &blk->channels, link) {
        if (channel->thread == thread) {
            return channel;
        }
    }
    channel = block_channel_new(blk, thread, errp);
    if (channel) {
        LIST_INSERT_HEAD(&blk->channels, channel, link);
        if (!blk->drains) {
            block_channel_open(channel);
        }
    }
    return channel;
}

void blk_set_throttle(BlockBackend *blk, ThrottleGroup *group)
{
    BLOCK_DRAIN(blk_node(blk));
    BlockRewiring *rewiring = block_rewire_begin(blk_node(blk));

    throttle_group_unref(blk->throttle);
    blk->throttle = throttle_group_ref(group);
    block_rewire_end(rewiring);
}

void blk_set_has_guest(BlockBackend *blk, bool has_guest)
{
    BLOCK_SCOPE();
    BlockNode *node = block_skip_filters(blk_claim(blk));

    blk->has_guest = has_guest;
    blk->idle &= !has_guest;
    block_observer.changed(node);
}

static BlockBackend *find_user(const char *name)
{
    BlockBackend *blk;

    TAILQ_FOREACH (blk, &block_backends, link) {
        if (*name && (g_str_equal(blk->user.name, name) || !g_strcmp0(blk->user.path, name))) {
            break;
        }
    }
    return blk;
}

void block_set_no_disk_error(const char *name, bool users, Error **errp)
{
    error_set(errp, 0, "there is no %s '%s'", users ? "disk or export" : "drive", name);
    error_append_hint(errp, "'device' takes a drive's id, and 'id' a device's or an export's");
    if (errp) {
        (*errp)->code = ENODEV;
    }
}

bool block_find_disk(const char *name, bool drives, bool users, BlockDrive **drive,
                     BlockBackend **blk, Error **errp)
{
    BlockClaim result;

    do {
        *drive = drives ? block_drive_find(name) : NULL;
        *blk = *drive ? (*drive)->blk : users ? find_user(name) : NULL;
        if (!*drive && !*blk) {
            block_set_no_disk_error(name, users, errp);
            return false;
        }
        *drive = *blk ? (*blk)->drive : *drive;
        result = *blk ? block_try_claim(blk_node(*blk), errp) : block_drive_try_claim(*drive, errp);
    } while (result == BLOCK_WAITED);
    return result == BLOCK_CLAIMED;
}

void blk_pace(BlockBackend *blk, BlockPace pace)
{
    BlockChannel *channel;

    blk->pace = pace;
    LIST_FOREACH (channel, &blk->channels, link) {
        block_channel_pace(channel);
    }
}

void block_pace(const void *owner, BlockPace pace)
{
    BlockBackend *blk;

    TAILQ_FOREACH (blk, &block_backends, link) {
        if (blk->user.owner == owner) {
            blk_pace(blk, pace);
        }
    }
}

BlockNode *blk_node(const BlockBackend *blk)
{
    return blk->edge.node;
}

unsigned block_node_users(const BlockNode *node)
{
    const BlockEdge *edge;
    unsigned count = 0;

    LIST_FOREACH (edge, &node->users, link) {
        count++;
    }
    return count;
}

bool block_node_flush(BlockNode *node, Error **errp)
{
    int ret = block_run(node, BLOCK_OP_FLUSH, 0, 0, 0);

    return ret == 0 || error_setg_errno(errp, -ret, "cannot flush '%s'", block_node_filename(node));
}

bool blk_is_active(const BlockBackend *blk)
{
    return blk_node(blk)->active && !blk_node(blk)->leaving && !blk_node(blk)->waking;
}

uint64_t blk_size(const BlockBackend *blk)
{
    return load_relaxed(&blk->size);
}

bool blk_read_only(const BlockBackend *blk)
{
    return blk->user.read_only;
}

bool blk_can_discard(const BlockBackend *blk)
{
    return blk->discard;
}

bool blk_default_write_cache(const BlockBackend *blk)
{
    return !blk->drive || blk->drive->conf.write_cache;
}
