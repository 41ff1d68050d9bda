/*
 * Copies an NBD export into a sparse raw file.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/backup-copy.h"

#include "block/backend.h"

#define NODE_NAME "source"
#define CHUNK_BYTES (2 * MiB)
#define HOLE_BYTES (64 * KiB)
#define BAR_WIDTH 30
#define PERCENT 100

void backup_progress(bool shown, const char *step, uint64_t done, uint64_t total)
{
    static int drawn = -1;
    int percent = done < total ? (int)((double)done / (double)total * PERCENT) : PERCENT;
    g_autofree char *size = NULL, *bar = NULL;

    if (!shown || percent == drawn) {
        return;
    }
    size = g_format_size_full(total, G_FORMAT_SIZE_IEC_UNITS);
    bar = g_strnfill(percent * BAR_WIDTH / PERCENT, '#');
    fprintf(stderr, "\r%-10s [%-*s] %3d%% of %s%s", step, BAR_WIDTH, bar, percent, size,
            done < total ? "" : "\n");
    drawn = done < total ? percent : -1;
}

static json_t *source_options(const char *socket, const char *name)
{
    return json_pack("{ss ss sb ss s{ss so}}", "driver", "nbd", "node-name", NODE_NAME, "read-only",
                     true, "export", name, "server", "type", "unix", "path",
                     json_string_nocheck(socket));
}

bool backup_can_copy(Error **errp)
{
    g_autoptr(json_t) opts = source_options("socket", "name");

    if (!block_node_check(opts, errp)) {
        error_prepend(errp, "backups are read over NBD, but ");
        return false;
    }
    return true;
}

static bool write_all(int fd, struct iovec data, uint64_t offset, Error **errp)
{
    for (size_t done = 0; done < data.iov_len;) {
        ssize_t written =
            pwrite(fd, (char *)data.iov_base + done, data.iov_len - done, (off_t)(offset + done));

        if (written < 0) {
            return error_setg_errno(errp, errno, "cannot write the backup");
        }
        done += written;
    }
    return true;
}

static bool write_sparse(int fd, struct iovec data, uint64_t offset, Error **errp)
{
    for (size_t at = 0; at < data.iov_len; at += HOLE_BYTES) {
        struct iovec piece = { (char *)data.iov_base + at, MIN(HOLE_BYTES, data.iov_len - at) };

        if (!iov_is_zero(&piece, 1) && !write_all(fd, piece, offset + at, errp)) {
            return false;
        }
    }
    return true;
}

static bool ask(BlockNode *source, BlockRequest *req, Error **errp)
{
    int ret = block_node_execute(source, req);

    return !ret || error_setg_errno(errp, -ret, "cannot read the snapshot");
}

static bool copy_node(BlockNode *source, int fd, bool progress, Error **errp)
{
    g_autofree void *buf = g_malloc(CHUNK_BYTES);
    uint64_t size = block_node_bytes(source), offset = 0, data_end = 0;

    while (offset < size) {
        struct iovec data = { buf, MIN(CHUNK_BYTES, data_end - offset) };
        BlockRequest req = { BLOCK_OP_READ, 0, offset, data.iov_len, &data, 1 };

        if (offset == data_end) {
            req =
                (BlockRequest){ BLOCK_OP_STATUS, BLOCK_ALLOCATED, offset, MIN(size - offset, GiB) };
        }
        if (!ask(source, &req, errp) || !write_sparse(fd, data, offset, errp)) {
            return false;
        }
        data_end += req.op == BLOCK_OP_STATUS ? req.bytes : 0;
        offset += req.flags & BLOCK_ALLOCATED ? 0 : req.bytes;
        backup_progress(progress, "copying", offset, size);
    }
    return (ftruncate(fd, (off_t)size) == 0 && fsync(fd) == 0) ||
           error_setg_errno(errp, errno, "cannot write the backup");
}

bool backup_copy(const char *socket, const char *name, int fd, bool progress, Error **errp)
{
    g_autoptr(json_t) opts = source_options(socket, name);
    BlockNode *source = block_node_add(opts, errp);
    bool ok = source && copy_node(source, fd, progress, errp);

    if (source) {
        block_node_del(NODE_NAME, NULL);
    }
    return ok;
}
