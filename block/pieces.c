/*
 * Large reads and writes, which go down in pieces.
 *
 * A channel starts one piece in each turn of its iothread, so no request keeps the thread for long,
 * and no driver needs a buffer of the guest's choosing.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/progress.h"

/* Enough to keep storage busy, since the largest request of a usual guest is one piece. */
#define MAX_PIECES_IN_FLIGHT 32

typedef struct Piece {
    BlockRequest req;
    BlockRequest *whole;
    struct iovec iov[];
} Piece;

static void schedule(BlockChannel *channel)
{
    if (!STAILQ_EMPTY(&channel->large) && channel->pieces < MAX_PIECES_IN_FLIGHT) {
        iothread_defer(channel->thread, &channel->piece_work);
    }
}

static void piece_done(BlockRequest *child, int ret)
{
    g_autofree Piece *piece = container_of(child, Piece, req);
    BlockRequest *req = piece->whole;
    BlockProgress *progress = block_progress(req);

    progress->ret = progress->ret ?: ret;
    req->channel->pieces--;
    schedule(req->channel);
    block_progress_put(req);
}

static BlockRequest *cut_piece(BlockRequest *req)
{
    BlockProgress *progress = block_progress(req);
    Piece *piece = g_malloc(sizeof(*piece) + req->niov * sizeof(*piece->iov));
    BlockRequest *child = &piece->req;

    piece->whole = req;
    block_request_copy(child, req);
    child->offset += progress->started;
    child->bytes =
        MIN(req->bytes - progress->started, BLOCK_PIECE_BYTES - child->offset % BLOCK_PIECE_BYTES);
    child->iov = piece->iov;
    child->niov =
        iov_slice(req->iov, req->niov, progress->started, child->bytes, piece->iov, req->niov);
    child->done = piece_done;
    progress->started += child->bytes;
    return child;
}

/* The list is in order before anything completes, since the channel may be freed after that. */
static void take_turn(Work *work)
{
    BlockChannel *channel = container_of(work, BlockChannel, piece_work);
    BlockRequest *req = STAILQ_FIRST(&channel->large);
    BlockProgress *progress = block_progress(req);
    BlockRequest *piece = progress->ret ? NULL : cut_piece(req);

    if (!piece || progress->started == req->bytes) {
        STAILQ_REMOVE_HEAD(&channel->large, link);
    } else {
        progress->pending++;
    }
    channel->pieces += piece != NULL;
    schedule(channel);
    if (piece) {
        block_submit_child(channel->top, piece, req);
    } else {
        block_progress_put(req);
    }
}

void block_submit_in_pieces(BlockChannel *channel, BlockRequest *req)
{
    block_progress_begin(req);
    channel->piece_work.fn = take_turn;
    STAILQ_INSERT_TAIL(&channel->large, req, link);
    schedule(channel);
}
