/*
 * Reads and writes through a cipher, in parts that each have a buffer.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/crypt/crypt.h"
#include "block/progress.h"

/* A part stays in the CPU's cache from the storage to the guest. */
#define PART_BYTES (256 * KiB)
/* And this much in its fastest one, between the cipher and the copy. */
#define STEP_BYTES (16 * KiB)
/* For one channel. Further requests wait, and a stalled image takes nothing from another. */
#define MAX_BUFFERED_BYTES (8 * MiB)

/* Their sizes are powers of two, which suit O_DIRECT. */
#define LEAST_BUFFER_BITS 12
#define BUFFER_SIZES 7
#define MAX_SPARE_BYTES (4 * MiB) /* of each size, for one thread */

static_assert(BIT(LEAST_BUFFER_BITS + BUFFER_SIZES - 1) == PART_BYTES, "the largest is a part");

static void *buffer_new(size_t bytes)
{
    return aligned_alloc(BIT(LEAST_BUFFER_BITS), ALIGN_UP(bytes, BIT(LEAST_BUFFER_BITS)));
}

/* From the bytes of @req at @skip to cipher text in @buf; or for a read, the other way. */
static int convert(Xts *xts, const BlockRequest *req, size_t skip, char *buf, size_t bytes)
{
    int ret = 0;

    for (size_t step; bytes && !ret; skip += step, buf += step, bytes -= step) {
        step = MIN(bytes, STEP_BYTES);
        if (req->op == BLOCK_OP_WRITE) {
            iov_to_buf(req->iov, req->niov, skip, buf, step);
        } else if (req->op == BLOCK_OP_WRITE_ZEROES) {
            memset(buf, 0, step);
        }
        if (req->op != BLOCK_OP_READ) {
            ret = xts_encrypt(xts, req->offset + skip, buf, step);
        } else if (!(ret = xts_decrypt(xts, req->offset + skip, buf, step))) {
            iov_from_buf(req->iov, req->niov, skip, buf, step);
        }
    }
    return ret;
}

/* Make @io carry the bytes of @req from @skip on, in @buffer. */
static void describe_part(const Crypt *crypt, const BlockRequest *req, size_t skip,
                          const struct iovec *buffer, BlockRequest *io)
{
    io->op = req->op == BLOCK_OP_READ ? BLOCK_OP_READ : BLOCK_OP_WRITE;
    io->flags = req->flags & ~BLOCK_MAY_UNMAP;
    io->offset = crypt->volume.data_offset + req->offset + skip;
    io->bytes = buffer->iov_len;
    io->iov = buffer;
    io->niov = 1;
}

/* ---- With blocking calls ---- */

/* A thread has a cipher only while it computes, so few are ever made. */
static int convert_borrowing(Crypt *crypt, const BlockRequest *req, size_t skip,
                             const struct iovec *buffer)
{
    Xts *xts = crypt_borrow(crypt);
    int ret = xts ? convert(xts, req, skip, buffer->iov_base, buffer->iov_len) : -EIO;

    if (xts) {
        crypt_give_back(crypt, xts);
    }
    return ret;
}

int crypt_execute(Crypt *crypt, BlockNode *file, const BlockRequest *req)
{
    g_autofree void *buf = buffer_new(MIN(req->bytes, PART_BYTES));
    int ret = buf || !req->bytes ? 0 : -ENOMEM;

    for (uint64_t skip = 0; skip < req->bytes && !ret; skip += PART_BYTES) {
        struct iovec buffer = { buf, MIN(req->bytes - skip, PART_BYTES) };
        BlockRequest io = { 0 };

        describe_part(crypt, req, skip, &buffer, &io);
        io.flags &= ~BLOCK_FUA;
        ret = io.op == BLOCK_OP_READ
                  ? block_execute(file, &io) ?: convert_borrowing(crypt, req, skip, &buffer)
                  : convert_borrowing(crypt, req, skip, &buffer) ?: block_execute(file, &io);
    }
    return ret || !(req->flags & BLOCK_FUA) ? ret : block_run(file, BLOCK_OP_FLUSH, 0, 0, 0);
}

/* ---- Spare buffers, which all images of an iothread share ---- */

typedef struct Spares {
    BlockPool pool;
    size_t bytes;
} Spares;

static void spares_free(void *opaque)
{
    Spares *spares = opaque;

    for (unsigned i = 0; i < BUFFER_SIZES; i++) {
        block_pool_destroy(&spares[i].pool);
    }
    g_free(spares);
}

static size_t buffer_size(size_t bytes)
{
    return BIT(MAX(g_bit_storage(bytes - 1), LEAST_BUFFER_BITS));
}

static Spares *spares_of_size(size_t size)
{
    static GPrivate key = G_PRIVATE_INIT(spares_free);
    Spares *spares = g_private_get(&key);

    if (unlikely(!spares)) {
        spares = g_new0(Spares, BUFFER_SIZES);
        g_private_set(&key, spares);
    }
    return &spares[__builtin_ctzll(size) - LEAST_BUFFER_BITS];
}

static void *buffer_get(size_t size)
{
    Spares *spares = spares_of_size(size);

    if (unlikely(!spares->bytes)) {
        return buffer_new(size);
    }
    spares->bytes -= size;
    return block_pool_get(&spares->pool, size);
}

static void buffer_put(void *buffer, size_t size)
{
    Spares *spares = spares_of_size(size);

    if (unlikely(!buffer || spares->bytes >= MAX_SPARE_BYTES)) {
        g_free(buffer);
        return;
    }
    spares->bytes += size;
    block_pool_put(&spares->pool, buffer);
}

/* ---- On an iothread ---- */

typedef struct Part {
    BlockRequest io;
    BlockRequest *parent;
    CryptChannel *channel;
    size_t skip;
    struct iovec buffer;
} Part;

static void take_cipher(CryptChannel *channel)
{
    g_clear_pointer(&channel->xts, xts_free);
    channel->xts = crypt_borrow(channel->crypt);
    channel->generation = channel->crypt->generation;
}

static int convert_part(const Part *part)
{
    CryptChannel *channel = part->channel;

    if (unlikely(channel->generation != channel->crypt->generation || !channel->xts)) {
        take_cipher(channel);
    }
    return channel->xts ? convert(channel->xts, part->parent, part->skip, part->buffer.iov_base,
                                  part->buffer.iov_len)
                        : -EIO;
}

static void start_waiting(CryptChannel *channel);

static void part_done(BlockRequest *io, int ret)
{
    Part *part = container_of(io, Part, io);
    CryptChannel *channel = part->channel;
    BlockRequest *req = part->parent;
    BlockProgress *progress = block_progress(req);
    size_t size = buffer_size(part->buffer.iov_len);

    if (likely(!ret) && req->op == BLOCK_OP_READ) {
        ret = convert_part(part);
    }
    progress->ret = progress->ret ?: ret;
    buffer_put(part->buffer.iov_base, size);
    channel->buffered -= size;
    block_pool_put(&channel->parts, part);
    start_waiting(channel);
    block_progress_put(req);
}

static void start_part(CryptChannel *channel, BlockRequest *req)
{
    BlockProgress *progress = block_progress(req);
    Part *part = block_pool_get(&channel->parts, sizeof(*part));
    size_t bytes = MIN(req->bytes - progress->started, PART_BYTES);
    int ret;

    part->parent = req;
    part->channel = channel;
    part->skip = progress->started;
    part->buffer = (struct iovec){ buffer_get(buffer_size(bytes)), bytes };
    part->io.done = part_done;
    describe_part(channel->crypt, req, part->skip, &part->buffer, &part->io);
    channel->buffered += buffer_size(bytes);
    progress->started += bytes;
    if (progress->started == req->bytes) {
        STAILQ_REMOVE_HEAD(&channel->waiting, link);
    } else {
        progress->pending++;
    }
    ret = progress->ret ?: part->buffer.iov_base ? 0 : -ENOMEM;
    if (likely(!ret) && req->op == BLOCK_OP_WRITE) {
        ret = convert_part(part);
    }
    if (unlikely(ret)) {
        part_done(&part->io, ret);
    } else {
        block_submit_child(channel->base.file, &part->io, req);
    }
}

/* Where the storage is memory, each part ends before the next starts, and leaves it its buffer. */
static void start_waiting(CryptChannel *channel)
{
    if (channel->starting) {
        return;
    }
    channel->starting = true;
    while (!STAILQ_EMPTY(&channel->waiting) && channel->buffered < MAX_BUFFERED_BYTES) {
        start_part(channel, STAILQ_FIRST(&channel->waiting));
    }
    channel->starting = false;
}

void crypt_submit(NodeChannel *base, BlockRequest *req)
{
    CryptChannel *channel = container_of(base, CryptChannel, base);

    block_progress_begin(req);
    STAILQ_INSERT_TAIL(&channel->waiting, req, link);
    start_waiting(channel);
}

void crypt_channel_open(CryptChannel *channel, Crypt *crypt)
{
    channel->base.submit = crypt_submit;
    channel->crypt = crypt;
    STAILQ_INIT(&channel->waiting);
    take_cipher(channel);
}

void crypt_channel_close(CryptChannel *channel)
{
    g_clear_pointer(&channel->xts, xts_free);
    block_pool_destroy(&channel->parts);
}
