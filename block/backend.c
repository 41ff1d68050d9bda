/*
 * Backends: attaching users to nodes, and draining them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"

struct BlockBackendList block_backends = TAILQ_HEAD_INITIALIZER(block_backends);

static BlockOnError first_policy(BlockOnError user, BlockOnError drive, BlockOnError fallback)
{
    if (user != BLOCK_ON_ERROR_AUTO) {
        return user;
    }
    return drive != BLOCK_ON_ERROR_AUTO ? drive : fallback;
}

static bool take_perm(void *opaque, Error **errp)
{
    BlockBackend *blk = opaque;
    BlockPerm perm = {
        .use = BLOCK_PERM_READ | (blk->user.read_only ? 0 : BLOCK_PERM_WRITE),
        .forbid = blk->user.share_rw ? 0 : BLOCK_PERM_WRITE,
    };

    return block_edge_set_perm(&blk->edge, perm, errp);
}

BlockBackend *blk_attach(const char *name, const BlockUser *user, Error **errp)
{
    BlockDrive *drive = block_drive_find(name);
    BlockDriveConf defaults = drive ? drive->conf : (BlockDriveConf){ 0 };
    BlockNode *node = block_lookup(name, errp);
    BlockBackend *blk;

    if (!node) {
        return NULL;
    }
    if (drive && drive->blk) {
        error_setg(errp, "the drive '%s' is already in use by '%s'", name, drive->blk->user.name);
        error_append_hint(errp, "give each disk a -drive of its own, with if=none");
        return NULL;
    }
    blk = g_new0(BlockBackend, 1);
    blk->user = *user;
    blk->user.name = g_strdup(user->name ? user->name : "");
    blk->user.read_only |= node->read_only;
    blk->user.rerror = first_policy(user->rerror, defaults.rerror, BLOCK_ON_ERROR_REPORT);
    blk->user.werror = first_policy(user->werror, defaults.werror, BLOCK_ON_ERROR_ENOSPC);
    blk->size = block_node_size(node);
    blk->drive = drive;
    if (drive) {
        drive->blk = blk;
    }
    block_edge_attach(&blk->edge, node, blk->user.name);
    TAILQ_INSERT_TAIL(&block_backends, blk, link);
    if (!block_wait_for_locks(take_perm, blk, errp)) {
        blk_detach(blk);
        return NULL;
    }
    return blk;
}

static void close_channels(BlockBackend *blk)
{
    BlockChannel *channel;

    LIST_FOREACH (channel, &blk->channels, link) {
        block_channel_close(channel);
    }
    LIST_FOREACH (channel, &blk->channels, link) {
        while (sem_wait(&channel->drained) < 0) {
            assert(errno == EINTR);
        }
    }
}

void blk_detach(BlockBackend *blk)
{
    BlockChannel *next;

    /* This also waits for the iothreads to return from their last completions. */
    close_channels(blk);
    for (BlockChannel *channel = LIST_FIRST(&blk->channels); channel; channel = next) {
        next = LIST_NEXT(channel, link);
        block_channel_free(channel);
    }
    if (blk->drive) {
        blk->drive->blk = NULL;
    }
    TAILQ_REMOVE(&block_backends, blk, link);
    block_edge_detach(&blk->edge);
    g_free((char *)blk->user.name);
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
        block_channel_open(channel);
    }
    return channel;
}

void block_drain_begin(const BlockNode *node)
{
    BlockBackend *blk;

    while (block_file_child(node)) {
        node = block_file_child(node);
    }
    TAILQ_FOREACH (blk, &block_backends, link) {
        assert(!blk->drained);
        if (block_node_reaches(blk->edge.node, node)) {
            blk->drained = true;
            close_channels(blk);
        }
    }
}

void block_drain_end(void)
{
    BlockChannel *channel;
    BlockBackend *blk;

    TAILQ_FOREACH (blk, &block_backends, link) {
        uint64_t old_size = blk->size;

        if (!blk->drained) {
            continue;
        }
        blk->drained = false;
        store_relaxed(&blk->size, block_node_size(blk->edge.node));
        LIST_FOREACH (channel, &blk->channels, link) {
            block_channel_open(channel);
        }
        if (blk->size != old_size && blk->user.resized) {
            blk->user.resized(blk->user.opaque);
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

bool blk_flush(BlockBackend *blk, Error **errp)
{
    return block_node_flush(blk_node(blk), errp);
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
    return blk_node(blk)->discard;
}

bool blk_default_write_cache(const BlockBackend *blk)
{
    return !blk->drive || blk->drive->conf.write_cache;
}
