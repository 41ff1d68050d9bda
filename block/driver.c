/*
 * Helpers for drivers: blocking I/O, and pools.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/driver.h"

int block_node_execute(BlockNode *node, BlockRequest *req)
{
    WITHOUT_BQL();

    return block_execute(node, req);
}

int block_find_layer(BlockNode *node, const BlockNode *base, uint64_t offset, uint64_t *bytes,
                     BlockLayerStatus *status)
{
    *status = BLOCK_LAYER_BACKING;
    for (int depth = 0; node && node != base; node = block_backing_child(node), depth++) {
        BlockRequest req = { .op = BLOCK_OP_STATUS, .flags = BLOCK_ALLOCATED, .offset = offset };
        int ret;

        while (node->driver->is_filter) {
            node = block_file_child(node);
        }
        /* An image hides what lies past its end in those below it. */
        if (offset >= block_node_size(node)) {
            *status = BLOCK_LAYER_ZERO;
            return MAX(depth - 1, 0);
        }
        *bytes = req.bytes = MIN(*bytes, block_node_size(node) - offset);
        if (node->driver->layer_status) {
            ret = node->driver->layer_status(node, offset, bytes, status);
        } else {
            ret = block_execute(node, &req);
            *bytes = req.bytes;
            *status = req.flags & BLOCK_ALLOCATED ? BLOCK_LAYER_DATA : BLOCK_LAYER_ZERO;
        }
        if (ret < 0 || *status != BLOCK_LAYER_BACKING) {
            return ret == -ENOENT ? -EIO : ret ?: depth;
        }
    }
    return -ENOENT;
}

uint64_t block_pass_size(const BlockNode *node)
{
    return block_node_size(block_file_child(node));
}

bool block_pass_resize(BlockNode *node, uint64_t size, Error **errp)
{
    BlockNode *file = block_file_child(node);

    return file->driver->resize(file, size, errp);
}

uint64_t block_node_bytes(const BlockNode *node)
{
    return block_node_size(node);
}

int block_run(BlockNode *node, BlockOp op, uint64_t offset, uint64_t bytes, unsigned flags)
{
    BlockRequest req = { .op = op, .flags = flags, .offset = offset, .bytes = bytes };

    return block_node_execute(node, &req);
}

static int transfer(BlockNode *node, BlockOp op, uint64_t offset, struct iovec iov)
{
    BlockRequest req = { .op = op, .offset = offset, .bytes = iov.iov_len, .iov = &iov, .niov = 1 };

    return block_node_execute(node, &req);
}

int block_pread(BlockNode *node, uint64_t offset, void *buf, size_t bytes)
{
    return transfer(node, BLOCK_OP_READ, offset, (struct iovec){ buf, bytes });
}

int block_pwrite(BlockNode *node, uint64_t offset, const void *buf, size_t bytes)
{
    return transfer(node, BLOCK_OP_WRITE, offset, (struct iovec){ (void *)buf, bytes });
}

void block_pool_destroy(BlockPool *pool)
{
    while (pool->first) {
        g_free(block_pool_get(pool, 0));
    }
}
