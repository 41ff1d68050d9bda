/*
 * Writes to clusters that the image does not have yet, on an iothread.
 *
 * This is the common case of write.c: the entry is cached and may wait, and the reserve has a
 * cluster. A part holds its clusters' range, which workers may be waiting for. So it never needs
 * one itself, but gives up and lets a worker do the whole request.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

/* A larger cluster is copied by a worker. */
#define BUFFER_BYTES (64 * KiB)
#define MAX_BUFFERS 256
#define BUFFER_ALIGN 4096
#define RETRY_NS (20 * NS_PER_US)

/* One cluster that is copied, or several that need no old content. */
typedef struct Part {
    BlockRequest io;
    BlockRequest *parent;
    size_t skip;
    uint64_t offset, bytes; /* the guest's */
    LockedRange range;
    Qcow2Extent extent;
    bool needs_sync;
    char *buffer;
    IOTimer retry;
    struct iovec iov[];
} Part;

/* ---- Buffers, which all images of a thread share ---- */

typedef struct Buffers {
    BlockPool spare;
    unsigned used;
} Buffers;

static void buffers_free(void *buffers)
{
    block_pool_destroy(&((Buffers *)buffers)->spare);
    g_free(buffers);
}

static Buffers *own_buffers(void)
{
    static GPrivate key = G_PRIVATE_INIT(buffers_free);

    if (!g_private_get(&key)) {
        g_private_set(&key, g_new0(Buffers, 1));
    }
    return g_private_get(&key);
}

static char *buffer_get(void)
{
    Buffers *buffers = own_buffers();
    char *buffer = buffers->spare.first          ? block_pool_get(&buffers->spare, BUFFER_BYTES)
                   : buffers->used < MAX_BUFFERS ? aligned_alloc(BUFFER_ALIGN, BUFFER_BYTES)
                                                 : NULL;

    buffers->used += buffer != NULL;
    return buffer;
}

static void buffer_put(char *buffer)
{
    own_buffers()->used--;
    block_pool_put(&own_buffers()->spare, buffer);
}

/* ---- The steps of a part ---- */

static Qcow2 *image_of(const Part *part)
{
    return part->parent->at->node->state;
}

static void part_free(Part *part)
{
    range_unlock(&image_of(part)->ranges, &part->range);
    g_clear_pointer(&part->buffer, buffer_put);
    g_free(part);
}

static void finish(Part *part, int ret)
{
    BlockRequest *req = part->parent;
    Qcow2 *s = image_of(part);

    if (ret) {
        qcow2_release(s, part->extent);
    } else {
        block_channel_settle(block_request_origin(req),
                             load_relaxed(&s->waiting.count) >= QCOW2_MAX_WAITING / 2);
    }
    part_free(part);
    /* A worker can make room. */
    qcow2_part_done(req, ret == -ENOSPC ? -EAGAIN : ret);
}

static void link_clusters(IOTimer *retry)
{
    Part *part = container_of(retry, Part, retry);
    Qcow2 *s = image_of(part);
    Qcow2Entry entries[QCOW2_SLICE_WORDS];
    int ret;

    for (uint64_t i = 0; i < part->extent.count; i++) {
        entries[i] = (Qcow2Entry){ (part->extent.first + i) << s->cluster_bits | QCOW2_COPIED,
                                   QCOW2_ALL_DATA };
    }
    ret = qcow2_entries_try_set(s, part->offset >> s->cluster_bits, part->extent.count, entries,
                                part->needs_sync || !qcow2_reserve_is_stable(s));
    if (ret == -EBUSY) {
        retry->fn = link_clusters;
        iothread_timer_start(part->parent->at->thread, retry, clock_ns() + RETRY_NS);
    } else {
        finish(part, ret);
    }
}

static void written(BlockRequest *io, int ret)
{
    Part *part = container_of(io, Part, io);

    if (ret) {
        finish(part, ret);
    } else {
        link_clusters(&part->retry);
    }
}

static void submit(Part *part, NodeChannel *target, BlockOp op, uint64_t offset, unsigned niov,
                   void (*done)(BlockRequest *io, int ret))
{
    BlockRequest *io = &part->io;

    io->op = op;
    io->flags = 0;
    io->offset = offset;
    io->bytes = iov_size(part->iov, niov);
    io->iov = part->iov;
    io->niov = niov;
    io->done = done;
    block_submit_child(target, io, part->parent);
}

/* From byte @within of its first cluster on. */
static void write_iov(Part *part, uint64_t within, unsigned niov)
{
    submit(part, qcow2_channel(part->parent->at)->data, BLOCK_OP_WRITE,
           (part->extent.first << image_of(part)->cluster_bits) + within, niov, written);
}

static void write_guests_data(Part *part)
{
    const BlockRequest *req = part->parent;

    write_iov(part, part->offset - part->range.start,
              iov_slice(req->iov, req->niov, part->skip, part->bytes, part->iov, req->niov));
}

/* The buffer has @known bytes of old content. */
static void write_whole_cluster(Part *part, uint64_t known)
{
    const BlockRequest *req = part->parent;
    uint64_t size = image_of(part)->cluster_size;

    memset(part->buffer + known, 0, size - known);
    iov_to_buf(req->iov, req->niov, part->skip, part->buffer + (part->offset - part->range.start),
               part->bytes);
    part->iov[0] = (struct iovec){ part->buffer, size };
    write_iov(part, 0, 1);
}

static void old_content_read(BlockRequest *io, int ret)
{
    Part *part = container_of(io, Part, io);

    if (ret) {
        finish(part, ret);
    } else if (!image_of(part)->crypt && iov_is_zero(part->iov, 1)) {
        /* The cluster stays sparse. */
        part->needs_sync = false;
        write_guests_data(part);
    } else {
        write_whole_cluster(part, io->bytes);
    }
}

/* ---- Starting one ---- */

static bool may_allocate(const Qcow2 *s, const BlockRequest *req, const Qcow2Run *run)
{
    return run->kind <= QCOW2_KIND_ZERO && !s->extended &&
           !(req->flags & (BLOCK_FUA | BLOCK_SERIALISING)) && load_relaxed(&s->waiting.allowed) &&
           load_relaxed(&s->waiting.count) < QCOW2_MAX_WAITING * 7 / 8;
}

/* The range is held now, so the mapping can be believed. It may have changed since @seen. */
static bool get_clusters(Qcow2 *s, Part *part, const Qcow2Run *seen, bool copies)
{
    Qcow2Extent guests = qcow2_extent(s, part->offset, part->bytes);
    unsigned count = qcow2_count_vacant(s, guests.first, guests.count);
    Qcow2Run run;

    return count && !qcow2_map(s, part->offset, part->bytes, false, &run) &&
           run.kind == seen->kind && run.bytes == part->bytes &&
           (!copies || (part->buffer = buffer_get())) &&
           qcow2_try_allocate(s, count, &part->extent);
}

uint64_t qcow2_submit_allocating(Qcow2 *s, BlockRequest *req, size_t skip, const Qcow2Run *run)
{
    uint64_t offset = req->offset + skip, start = ALIGN_DOWN(offset, s->cluster_size);
    uint64_t backed =
        run->kind == QCOW2_KIND_BACKING ? qcow2_backed_bytes(s, start, s->cluster_size) : 0;
    uint64_t end = MIN(offset + run->bytes,
                       start + (qcow2_slice_left(s, start >> s->cluster_bits) << s->cluster_bits));
    bool fills = backed || s->crypt; /* the zeroes of a new cluster will not do */
    bool copies = fills && (offset > start || end < start + s->cluster_size);
    Part *part;

    if (!may_allocate(s, req, run) || (copies && s->cluster_size > BUFFER_BYTES)) {
        return 0;
    }
    if (fills) {
        end = copies ? MIN(end, start + s->cluster_size) : ALIGN_DOWN(end, s->cluster_size);
    }
    part = g_malloc(sizeof(*part) + req->niov * sizeof(*part->iov));
    *part = (Part){
        .parent = req,
        .skip = skip,
        .offset = offset,
        .bytes = end - offset,
        .range = { start, ALIGN_UP(end, s->cluster_size), true },
        .needs_sync = fills,
    };
    if (!range_trylock(&s->ranges, &part->range)) {
        g_free(part);
        return 0;
    }
    if (!get_clusters(s, part, run, copies)) {
        part_free(part);
        return 0;
    }
    end = MIN(end, start + (part->extent.count << s->cluster_bits));
    part->bytes = end - offset;
    BLOCK_SCRATCH(req, Qcow2Progress)->pending++;
    if (copies && !backed) {
        write_whole_cluster(part, 0);
    } else if (copies) {
        part->iov[0] = (struct iovec){ part->buffer, backed };
        submit(part, req->at->backing, BLOCK_OP_READ, start, 1, old_content_read);
    } else {
        write_guests_data(part);
    }
    return end - offset;
}
