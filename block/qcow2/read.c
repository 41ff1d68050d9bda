/*
 * Reads and allocation queries, with blocking calls.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

/* With @backed from the backing node, and else in data clusters. */
static int transfer(Qcow2 *s, bool backed, BlockOp op, uint64_t offset, uint64_t bytes,
                    Qcow2Data data)
{
    struct iovec one;
    g_autofree struct iovec *many = data.niov > 1 ? g_new(struct iovec, data.niov) : NULL;
    struct iovec *iov = many ? many : &one;
    BlockRequest req = { .op = op, .offset = offset, .bytes = bytes, .iov = iov };

    req.niov = iov_slice(data.iov, data.niov, data.skip, bytes, iov, data.niov);
    return backed ? block_execute(s->backing, &req) : qcow2_execute_data(s, &req);
}

int qcow2_transfer(Qcow2 *s, BlockOp op, uint64_t offset, uint64_t bytes, Qcow2Data data)
{
    return transfer(s, false, op, offset, bytes, data);
}

uint64_t qcow2_backed_bytes(const Qcow2 *s, uint64_t offset, uint64_t bytes)
{
    uint64_t size = s->backing ? block_node_size(s->backing) : 0;

    return offset < size ? MIN(bytes, size - offset) : 0;
}

static int read_run(Qcow2 *s, uint64_t offset, const Qcow2Run *run, Qcow2Data data)
{
    uint64_t backed = 0;

    switch (run->kind) {
    case QCOW2_KIND_DATA:
        return qcow2_transfer(s, BLOCK_OP_READ, run->host, run->bytes, data);
    case QCOW2_KIND_COMPRESSED:
        return qcow2_read_compressed(s, run->entry.word, offset, run->bytes, data);
    case QCOW2_KIND_BACKING:
        backed = qcow2_backed_bytes(s, offset, run->bytes);
        break;
    case QCOW2_KIND_ZERO:
        break;
    }
    iov_memset(data.iov, data.niov, data.skip + backed, 0, run->bytes - backed);
    return backed ? transfer(s, true, BLOCK_OP_READ, offset, backed, data) : 0;
}

int qcow2_read(Qcow2 *s, uint64_t offset, uint64_t bytes, Qcow2Data data)
{
    int ret = 0;

    while (bytes && !ret) {
        Qcow2Run run;

        ret = qcow2_map(s, offset, bytes, true, &run);
        ret = ret ? ret : read_run(s, offset, &run, data);
        offset += run.bytes;
        bytes -= run.bytes;
        data.skip += run.bytes;
    }
    return ret;
}

int qcow2_status(Qcow2 *s, uint64_t offset, uint64_t *bytes, unsigned flags, bool *zero)
{
    BlockRequest below = { BLOCK_OP_STATUS, flags | BLOCK_ALLOCATED, offset };
    Qcow2Run run;
    int ret = qcow2_map(s, offset, *bytes, true, &run);

    if (ret) {
        return ret;
    }
    below.bytes = run.kind == QCOW2_KIND_BACKING ? qcow2_backed_bytes(s, offset, run.bytes) : 0;
    if (!below.bytes) {
        *bytes = run.bytes;
        *zero = run.kind == QCOW2_KIND_BACKING || run.kind == QCOW2_KIND_ZERO;
        return 0;
    }
    ret = block_execute(s->backing, &below);
    *bytes = below.bytes;
    *zero = !(below.flags & BLOCK_ALLOCATED);
    return ret;
}

int qcow2_layer_status(BlockNode *node, uint64_t offset, uint64_t *bytes, BlockLayerStatus *status)
{
    Qcow2Run run;
    int ret = qcow2_map(node->state, offset, *bytes, true, &run);

    if (ret < 0) {
        return ret;
    }
    *bytes = run.bytes;
    *status = run.kind == QCOW2_KIND_BACKING ? BLOCK_LAYER_BACKING
              : run.kind == QCOW2_KIND_ZERO  ? BLOCK_LAYER_ZERO
                                             : BLOCK_LAYER_DATA;
    return 0;
}
