/*
 * Turns a request into a call of libnbd, and the reply into its answer.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/nbd/client.h"

#define ALONE_TIMEOUT_MS 30000
#define STATE_EMPTY (LIBNBD_STATE_HOLE | LIBNBD_STATE_ZERO)

NbdCommand *nbd_command_new(BlockRequest *req, uint64_t end)
{
    static const char zeroes[BLOCK_SECTOR_SIZE];
    NbdCommand *cmd = g_new(NbdCommand, 1);
    char tail[BLOCK_SECTOR_SIZE];

    *cmd = (NbdCommand){
        .req = req, .op = req->op, .flags = req->flags, .offset = req->offset, .bytes = req->bytes
    };
    if (unlikely(req->offset + req->bytes > end)) {
        size_t missing = req->offset + req->bytes - end;

        cmd->bytes -= missing;
        if (req->op == BLOCK_OP_READ) {
            iov_memset(req->iov, req->niov, cmd->bytes, 0, missing);
        } else if (req->op == BLOCK_OP_WRITE) {
            iov_to_buf(req->iov, req->niov, cmd->bytes, tail, missing);
            cmd->error = memcmp(tail, zeroes, missing) != 0 ? EIO : 0;
        }
    }
    return cmd;
}

void nbd_command_free(NbdCommand *cmd)
{
    if (cmd->owns_data) {
        g_free(cmd->data);
    }
    g_free(cmd);
}

void nbd_command_fill(NbdCommand *cmd, void *data)
{
    cmd->data = data;
    cmd->owns_data = true;
    iov_to_buf(cmd->req->iov, cmd->req->niov, 0, data, cmd->bytes);
}

/* libnbd takes no vectors, and the journal needs a copy of a write. */
static void *buffer(NbdCommand *cmd)
{
    const BlockRequest *req = cmd->req;

    if (!cmd->data && cmd->op == BLOCK_OP_WRITE) {
        nbd_command_fill(cmd, g_malloc(cmd->bytes));
    } else if (!cmd->data) {
        cmd->owns_data |= req->niov != 1;
        cmd->data = cmd->owns_data ? g_malloc(cmd->bytes) : req->iov->iov_base;
    }
    return cmd->data;
}

/* NOLINTBEGIN(readability-non-const-parameter): the types are libnbd's */
static int note_reply(void *opaque, int *error)
{
    NbdCommand *cmd = opaque;

    cmd->answered = true;
    cmd->error = *error;
    return 1; /* libnbd may forget the command */
}

static int note_extents(void *opaque, const char *context, uint64_t offset, uint32_t *entries,
                        size_t count, int *error)
{
    NbdCommand *cmd = opaque;

    if (count >= 2 && (entries[1] & STATE_EMPTY) == STATE_EMPTY &&
        entries[0] >= BLOCK_SECTOR_SIZE) {
        cmd->flags &= ~BLOCK_ALLOCATED;
    } else {
        cmd->flags |= BLOCK_ALLOCATED;
    }
    cmd->run = count >= 2 ? MAX(entries[0], BLOCK_SECTOR_SIZE) : cmd->bytes;
    return 0;
}
/* NOLINTEND(readability-non-const-parameter) */

static int64_t start(NbdCommand *cmd, struct nbd_handle *handle, uint32_t flags)
{
    nbd_completion_callback done = { .callback = note_reply, .user_data = cmd };
    nbd_extent_callback extents = { .callback = note_extents, .user_data = cmd };

    switch (cmd->op) {
    case BLOCK_OP_READ:
        return libnbd.nbd_aio_pread(handle, buffer(cmd), cmd->bytes, cmd->offset, done, 0);
    case BLOCK_OP_WRITE:
        return libnbd.nbd_aio_pwrite(handle, buffer(cmd), cmd->bytes, cmd->offset, done, flags);
    case BLOCK_OP_WRITE_ZEROES:
        flags |= cmd->flags & BLOCK_MAY_UNMAP ? 0 : LIBNBD_CMD_FLAG_NO_HOLE;
        return libnbd.nbd_aio_zero(handle, cmd->bytes, cmd->offset, done, flags);
    case BLOCK_OP_DISCARD:
        return libnbd.nbd_aio_trim(handle, cmd->bytes, cmd->offset, done, flags);
    case BLOCK_OP_STATUS:
        cmd->flags |= BLOCK_ALLOCATED;
        cmd->run = cmd->bytes;
        return libnbd.nbd_aio_block_status(handle, cmd->bytes, cmd->offset, extents, done,
                                           LIBNBD_CMD_FLAG_REQ_ONE);
    default:
        return libnbd.nbd_aio_flush(handle, done, 0);
    }
}

void nbd_command_send(NbdCommand *cmd, struct nbd_handle *handle, bool fua)
{
    cmd->answered = false;
    if (start(cmd, handle, fua ? LIBNBD_CMD_FLAG_FUA : 0) < 0) {
        cmd->answered = true;
        cmd->error = libnbd.nbd_get_errno() ?: EIO;
    }
}

void nbd_command_deliver(const NbdCommand *cmd)
{
    BlockRequest *req = cmd->req;

    if (cmd->op == BLOCK_OP_READ && cmd->owns_data) {
        iov_from_buf(req->iov, req->niov, 0, cmd->data, cmd->bytes);
    } else if (cmd->op == BLOCK_OP_STATUS) {
        req->flags = cmd->flags;
        req->bytes = cmd->run >= cmd->bytes ? req->bytes : ALIGN_DOWN(cmd->run, BLOCK_SECTOR_SIZE);
    }
}

bool nbd_command_run_alone(NbdCommand *cmd, struct nbd_handle *handle, const char *what,
                           Error **errp)
{
    nbd_command_send(cmd, handle, false);
    while (!cmd->answered) {
        if (libnbd.nbd_poll(handle, ALONE_TIMEOUT_MS) <= 0) {
            return error_setg(errp, "cannot %s: the server does not answer", what);
        }
    }
    return !cmd->error || error_setg_errno(errp, cmd->error, "cannot %s", what);
}
