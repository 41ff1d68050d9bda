/*
 * What the drivers for network storage share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/remote.h"

bool block_node_make_read_only(BlockNode *node, const char *what, Error **errp)
{
    if (!node->read_only && !node->auto_read_only) {
        error_setg(errp, "%s is read-only", what);
        error_append_hint(errp, "add read-only=on");
        return false;
    }
    node->read_only = true;
    return true;
}

BlockRequest block_request_within(const BlockRequest *req, uint64_t size)
{
    BlockRequest part = { .op = req->op, .flags = req->flags };

    if (req->op == BLOCK_OP_FLUSH) {
        return part;
    }
    part.offset = req->offset;
    part.bytes = MIN(req->bytes, size - MIN(req->offset, size));
    if (req->op == BLOCK_OP_READ || req->op == BLOCK_OP_WRITE) {
        part.iov = req->iov;
        part.niov = req->niov;
    }
    if (req->op == BLOCK_OP_READ && part.bytes < req->bytes) {
        iov_memset(req->iov, req->niov, part.bytes, 0, req->bytes - part.bytes);
    }
    return part;
}

void block_wait_prepare(BlockRequest *req)
{
    req->at = NULL;
    sem_init(BLOCK_SCRATCH(req, sem_t), 0, 0);
}

int block_wait(BlockRequest *req)
{
    sem_t *woken = BLOCK_SCRATCH(req, sem_t);

    while (sem_wait(woken) < 0) {
        assert(errno == EINTR);
    }
    sem_destroy(woken);
    return req->ret;
}

void block_wake(BlockRequest *req, int ret)
{
    req->ret = ret;
    sem_post(BLOCK_SCRATCH(req, sem_t));
}
