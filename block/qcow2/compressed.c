/*
 * Reads of compressed clusters.
 *
 * An iothread reads the cluster, and a worker inflates it. There are as many of those as CPUs, so
 * that requests end in the order in which they came.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

#include <libdeflate.h>
#ifdef CONFIG_ZSTD
#include <zstd.h>
#endif

/* Of input, for all images. Beyond it, each worker of an image reads for itself. */
#define MAX_BYTES_UNDER_WAY (32 * MiB)

/* Both take input that goes on with the next cluster's bytes. */
static bool inflate_zlib(void *out, size_t out_bytes, void *in, size_t in_bytes)
{
    struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
    bool ok;

    if (!inflater) {
        g_error("out of memory"); /* as g_malloc() does */
    }
    ok = libdeflate_deflate_decompress(inflater, in, in_bytes, out, out_bytes, NULL) ==
         LIBDEFLATE_SUCCESS;
    libdeflate_free_decompressor(inflater);
    return ok;
}

#ifdef CONFIG_ZSTD
/* Frame by frame and in one step each, which needs no memory for a window. */
static bool inflate_zstd(void *out, size_t out_bytes, void *in, size_t in_bytes)
{
    size_t produced = 0, used = 0;

    while (produced < out_bytes) {
        size_t frame = ZSTD_findFrameCompressedSize((char *)in + used, in_bytes - used), length;

        if (ZSTD_isError(frame)) {
            return false;
        }
        length =
            ZSTD_decompress((char *)out + produced, out_bytes - produced, (char *)in + used, frame);
        if (ZSTD_isError(length)) {
            return false;
        }
        produced += length;
        used += frame;
    }
    return true;
}
#endif

static bool (*const inflaters[])(void *out, size_t out_bytes, void *in, size_t in_bytes) = {
    [QCOW2_ZLIB] = inflate_zlib,
#ifdef CONFIG_ZSTD
    [QCOW2_ZSTD] = inflate_zstd,
#endif
};

/* A slot never goes stale: no compressed cluster is written, so an entry is never used again. */
static Qcow2Inflated *slot_of(Qcow2 *s, uint64_t offset)
{
    return &s->inflated[(offset >> s->cluster_bits) % QCOW2_INFLATED_SLOTS];
}

static void copy_out(const Qcow2 *s, const Qcow2Inflated *slot, uint64_t offset, uint64_t bytes,
                     Qcow2Data data)
{
    iov_from_buf(data.iov, data.niov, data.skip, (char *)slot->data + offset % s->cluster_size,
                 bytes);
}

/* Context: any thread. */
static bool read_cached(Qcow2 *s, uint64_t word, uint64_t offset, uint64_t bytes, Qcow2Data data)
{
    Qcow2Inflated *slot = slot_of(s, offset);
    bool found;

    if (pthread_mutex_trylock(&slot->lock)) {
        return false;
    }
    found = slot->word == word;
    if (found) {
        copy_out(s, slot, offset, bytes, data);
    }
    pthread_mutex_unlock(&slot->lock);
    return found;
}

/* @input starts at the cluster's first byte. */
static int read_inflating(Qcow2 *s, uint64_t word, void *input, uint64_t offset, uint64_t bytes,
                          Qcow2Data data)
{
    uint64_t length, place = qcow2_compressed_offset(s, word, &length);
    Qcow2Inflated *slot = slot_of(s, offset);
    MUTEX_GUARD(&slot->lock);

    if (slot->word != word) {
        slot->data = slot->data ?: g_malloc(s->cluster_size);
        slot->word = 0;
        if (!inflaters[s->header.compression](slot->data, s->cluster_size, input, length)) {
            return qcow2_corrupt(s, "the compressed cluster at %#" PRIx64 " is invalid", place);
        }
        slot->word = word;
    }
    copy_out(s, slot, offset, bytes, data);
    return 0;
}

int qcow2_read_compressed(Qcow2 *s, uint64_t word, uint64_t offset, uint64_t bytes, Qcow2Data data)
{
    uint64_t length, place = qcow2_compressed_offset(s, word, &length);
    g_autofree void *input = NULL;

    if (read_cached(s, word, offset, bytes, data)) {
        return 0;
    }
    input = g_malloc(length);
    return qcow2_read_bytes(s, place, input, length)
               ?: read_inflating(s, word, input, offset, bytes, data);
}

void qcow2_inflated_free(Qcow2 *s)
{
    for (unsigned i = 0; i < QCOW2_INFLATED_SLOTS; i++) {
        g_clear_pointer(&s->inflated[i].data, g_free);
        s->inflated[i].word = 0;
    }
}

/* ---- From an iothread ---- */

typedef struct Part {
    BlockRequest io;
    BlockRequest *parent;
    size_t skip;
    uint64_t bytes, word;
    struct iovec input; /* whole sectors */
} Part;

static uint64_t bytes_under_way;

static void finish(BlockRequest *io, int ret)
{
    Part *part = container_of(io, Part, io);
    BlockRequest *req = part->parent;

    atomic_add(&bytes_under_way, -part->input.iov_len);
    g_free(part->input.iov_base);
    g_free(part);
    qcow2_part_done(req, ret);
}

static int inflate_part(BlockNode *node, BlockRequest *io)
{
    Part *part = container_of(io, Part, io);
    const BlockRequest *req = part->parent;
    uint64_t length, place = qcow2_compressed_offset(node->state, part->word, &length);

    return read_inflating(
        node->state, part->word, (char *)part->input.iov_base + (place - io->offset),
        req->offset + part->skip, part->bytes, (Qcow2Data){ req->iov, req->niov, part->skip });
}

static void input_read(BlockRequest *io, int ret)
{
    NodeChannel *channel = container_of(io, Part, io)->parent->at;
    Qcow2 *s = channel->node->state;

    if (ret) {
        finish(io, ret);
    } else {
        io->done = finish;
        block_workers_submit(&s->inflaters, channel, io);
    }
}

uint64_t qcow2_submit_compressed(Qcow2 *s, BlockRequest *req, size_t skip, const Qcow2Run *run)
{
    uint64_t length, place = qcow2_compressed_offset(s, run->entry.word, &length);
    uint64_t start = ALIGN_DOWN(place, BLOCK_SECTOR_SIZE), span = place + length - start;
    Part *part;

    if (read_cached(s, run->entry.word, req->offset + skip, run->bytes,
                    (Qcow2Data){ req->iov, req->niov, skip })) {
        return run->bytes;
    }
    if (load_relaxed(&bytes_under_way) > MAX_BYTES_UNDER_WAY ||
        start + span > block_node_size(s->file)) {
        return 0;
    }
    atomic_add(&bytes_under_way, span);
    part = g_new(Part, 1);
    *part = (Part){
        .io = { BLOCK_OP_READ, 0, start, span, &part->input, 1, input_read },
        .parent = req,
        .skip = skip,
        .bytes = run->bytes,
        .word = run->entry.word,
        .input = { qcow2_dirty_buffer(span), span },
    };
    BLOCK_SCRATCH(req, Qcow2Progress)->pending++;
    block_submit_child(req->at->file, &part->io, req);
    return run->bytes;
}

void qcow2_inflaters_init(Qcow2 *s)
{
    for (unsigned i = 0; i < QCOW2_INFLATED_SLOTS; i++) {
        pthread_mutex_init(&s->inflated[i].lock, NULL);
    }
    block_workers_init(&s->inflaters, iothread_pool_size(), inflate_part);
}
