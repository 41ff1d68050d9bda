/*
 * The copy engine: several threads that make blocking calls, skip holes, and write no zeroes that
 * the target has already.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/crypt/crypt.h"
#include "block/job/job-internal.h"

#include <fcntl.h>
#include <sys/mman.h>

/* Through the page cache a copy is the CPU's work. Otherwise it competes with the guest's depth. */
#define CACHED_THREADS 4
#define MAX_THREADS 32
#define MAX_BYTES_IN_FLIGHT (16 * MiB)
#define WRITE_BACK_BYTES (16 * MiB)
/* Less work than this for each is not worth a thread. */
#define COST_PER_THREAD MiB
/* The least that a file system leaves out. */
#define HOLE_BYTES 4096
/* A shorter run of zeroes is cheaper to write than to ask about. */
#define LONG_ZEROES (64 * KiB)
/* So that a job which skips can still be paused, and shows progress. */
#define MAX_SKIP GiB

unsigned copy_shift(uint64_t size, unsigned shift, const BlockNode *target)
{
    uint32_t cluster = target ? block_skip_filters((BlockNode *)target)->cluster_size : 0;

    return bits_modest_shift(size, cluster ? MAX(shift, (unsigned)__builtin_ctz(cluster)) : shift);
}

static uint64_t chunk_of(uint64_t granule)
{
    return MAX(COPY_CHUNK, granule);
}

void *copy_buffer(uint64_t granule)
{
    /* Zeroed, since a null node reads nothing into it; and only what is used takes memory. */
    void *buf =
        mmap(NULL, chunk_of(granule), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (buf == MAP_FAILED) {
        g_error("out of memory");
    }
    return buf;
}

void copy_buffer_free(void *buf, uint64_t granule)
{
    munmap(buf, chunk_of(granule));
}

static bool stands_alone(BlockNode *node)
{
    node = block_skip_filters(node);
    return !node->names_backing && !block_backing_child(node);
}

bool copy_is_blank(BlockNode *target, bool promised)
{
    BlockRequest req = { .op = BLOCK_OP_STATUS };
    uint64_t size = block_node_size(target);

    /* Zeroed storage decrypts to noise, so the user's word does not count then. */
    if (promised && !block_write_crypt(target)) {
        return true;
    }
    if (!target->active) {
        return false;
    }
    for (; stands_alone(target) && req.offset < size; req.offset += req.bytes) {
        req.flags = BLOCK_ALLOCATED | BLOCK_ROUGH;
        req.bytes = size - req.offset;
        if (block_node_execute(target, &req) < 0 || (req.flags & BLOCK_ALLOCATED)) {
            break;
        }
    }
    return req.offset >= size;
}

static int run(const Copy *copy, BlockTap *tap, BlockRequest req)
{
    JobTry try;
    int ret;

    do {
        BlockRequest attempt = req;

        try = job_begin_try(copy->job);
        ret = block_tap_execute(tap, &attempt);
    } while (job_retries(copy->job, try, ret, tap == copy->from));
    return ret;
}

/* ---- Reading ---- */

static int ask_node(BlockNode *node, const BlockNode *base, unsigned flags, CopyPiece *piece)
{
    BlockRequest req = { BLOCK_OP_STATUS, flags | BLOCK_ALLOCATED, piece->offset, piece->bytes };
    BlockLayerStatus status;
    int ret;

    if (base) {
        ret = block_find_layer(node, base, piece->offset, &piece->bytes, &status);
        piece->kind = ret == -ENOENT               ? COPY_SKIP
                      : status == BLOCK_LAYER_ZERO ? COPY_ZERO
                                                   : COPY_DATA;
        return ret == -ENOENT ? 0 : MIN(ret, 0);
    }
    ret = block_execute(node, &req);
    piece->bytes = req.bytes;
    piece->kind = req.flags & BLOCK_ALLOCATED ? COPY_DATA : COPY_ZERO;
    return ret;
}

/* A granule that has anything of two kinds is data. */
static int ask(const Copy *copy, unsigned flags, CopyPiece *piece)
{
    uint64_t limit = piece->bytes;
    JobTry try;
    int ret;

    do {
        BlockNode *node = block_tap_enter(copy->from);

        try = job_begin_try(copy->job);
        piece->bytes = limit;
        ret = node ? ask_node(node, copy->base, flags, piece) : -ECANCELED;
        if (node) {
            block_tap_leave(copy->from);
        }
    } while (job_retries(copy->job, try, ret, true));
    if (piece->bytes < limit) {
        piece->kind = piece->bytes < copy->granule ? COPY_DATA : piece->kind;
        piece->bytes = piece->kind == COPY_DATA
                           ? MIN(ALIGN_UP(MAX(piece->bytes, 1), copy->granule), limit)
                           : ALIGN_DOWN(piece->bytes, copy->granule);
    }
    return ret;
}

/* Whether it is as quick to read @bytes as to ask. Zeroes are still found. */
static bool is_short(const Copy *copy, uint64_t bytes)
{
    return !copy->base && bytes <= chunk_of(copy->granule);
}

int copy_look(const Copy *copy, CopyPiece *piece, bool is_data)
{
    int ret = 0;

    piece->kind = COPY_DATA;
    if (!is_data && !is_short(copy, piece->bytes)) {
        ret = ask(copy, BLOCK_ROUGH, piece);
    }
    piece->bytes = MIN(piece->bytes, piece->kind == COPY_DATA ? chunk_of(copy->granule) : MAX_SKIP);
    return ret;
}

int copy_fetch(const Copy *copy, const CopyPiece *piece)
{
    struct iovec iov = { piece->buf, piece->bytes };
    BlockRequest req = {
        BLOCK_OP_READ, copy->vouched ? BLOCK_VOUCH : 0, piece->offset, piece->bytes, &iov, 1,
    };

    return piece->kind == COPY_DATA ? run(copy, copy->from, req) : 0;
}

/* ---- Writing ---- */

/* Lowers *@bytes to a run that is a hole in the target, or is not. */
static bool is_hole(BlockTap *tap, uint64_t offset, uint64_t *bytes)
{
    BlockRequest req = { BLOCK_OP_STATUS, BLOCK_ALLOCATED, offset, *bytes };
    BlockNode *node = block_tap_enter(tap);
    bool known;

    req.flags |= *bytes <= COPY_CHUNK ? BLOCK_ROUGH : 0;
    known = node && stands_alone(node) && !block_execute(node, &req) && req.bytes;
    if (node) {
        block_tap_leave(tap);
    }
    *bytes = known ? req.bytes : *bytes;
    return known && !(req.flags & BLOCK_ALLOCATED);
}

static int write_zeroes(const Copy *copy, uint64_t offset, uint64_t bytes)
{
    int ret = 0;

    for (uint64_t end = offset + bytes; offset < end && !ret; offset += bytes) {
        bytes = end - offset;
        if (!is_hole(copy->to, offset, &bytes)) {
            ret = run(copy, copy->to,
                      (BlockRequest){ BLOCK_OP_WRITE_ZEROES, copy->flags | BLOCK_MAY_UNMAP, offset,
                                      bytes });
        }
    }
    return ret;
}

/* Where the run of units from @at on ends that are all zeroes, or that all are not. */
static uint64_t run_end(const CopyPiece *piece, uint64_t at, uint64_t unit, bool zero)
{
    for (; at < piece->bytes; at += unit) {
        if (buffer_is_zero((char *)piece->buf + at, MIN(unit, piece->bytes - at)) != zero) {
            break;
        }
    }
    return MIN(at, piece->bytes);
}

int copy_write(const Copy *copy, const CopyPiece *piece)
{
    bool blank = copy->written && !bits_any(copy->written, piece->offset, piece->bytes);
    uint64_t unit = MAX(copy->unit, blank ? HOLE_BYTES : LONG_ZEROES);
    int ret = 0;

    if (piece->kind != COPY_DATA) {
        return piece->kind == COPY_SKIP || blank ? 0
                                                 : write_zeroes(copy, piece->offset, piece->bytes);
    }
    for (uint64_t at = 0, data, end; at < piece->bytes && !ret; at = end) {
        data = run_end(piece, at, unit, true);
        end = run_end(piece, data, unit, false);

        struct iovec iov = { (char *)piece->buf + data, end - data };

        ret = blank ? 0 : write_zeroes(copy, piece->offset + at, data - at);
        if (copy->written) {
            bits_set(copy->written, piece->offset + data, end - data);
        }
        if (!ret && end > data) {
            ret = run(copy, copy->to,
                      (BlockRequest){ BLOCK_OP_WRITE, copy->flags, piece->offset + data, end - data,
                                      &iov, 1 });
        }
    }
    return ret;
}

int copy_flush(const Copy *copy, BlockTap *tap)
{
    return run(copy, tap, (BlockRequest){ .op = BLOCK_OP_FLUSH });
}

static bool is_cached(const BlockNode *node)
{
    node = block_protocol(node);
    return node->driver->descriptor && !node->direct;
}

void copy_aim(Copy *copy, BlockTap *to, bool is_blank)
{
    copy->to = to;
    copy->cached = is_cached(to->edge.node) && is_cached(copy->from->edge.node);
    copy->unit = block_skip_filters(to->edge.node)->cluster_size;
    copy->written = is_blank ? bits_new(copy->size, __builtin_ctzll(copy->granule)) : NULL;
}

void copy_clear(Copy *copy)
{
    g_clear_pointer(&copy->written, bits_free);
}

/* ---- Sweeping ---- */

typedef struct Sweep {
    const Copy *copy;
    const Bits *todo;
    CopyStep *step;
    pthread_mutex_t lock;
    uint64_t cursor;
    uint64_t data_end; /* up to here the source has said that it has data */

    pthread_mutex_t flight_lock;
    pthread_cond_t landed;
    uint64_t in_flight; /* bytes of data */
    uint64_t copied;    /* the same; atomic */
} Sweep;

/* Leaves .bytes at 0 at the end of the pass. */
static int pick(Sweep *sweep, CopyPiece *piece)
{
    const Copy *copy = sweep->copy;
    uint64_t chunk = chunk_of(copy->granule), at, end;
    MUTEX_GUARD(&sweep->lock);
    int ret;

    piece->bytes = 0;
    if (bits_next_set(sweep->todo, sweep->cursor, copy->size) == copy->size) {
        sweep->cursor = copy->size;
        return job_failure(copy->job);
    }
    ret = job_pause_point(copy->job);
    at = sweep->cursor = bits_next_set(sweep->todo, sweep->cursor, copy->size);
    if (ret || at == copy->size) {
        return ret;
    }
    /* Whoever copies for a request may clear a bit at any time, so its first granule counts as set.
     */
    end = bits_next_clear(sweep->todo, at + copy->granule, MIN(at + 2 * chunk, copy->size));
    *piece = (CopyPiece){ at, MIN(end - at, chunk), COPY_DATA, piece->buf };
    if (at >= sweep->data_end && !is_short(copy, end - at)) {
        /* A long hole is not measured to its end for each piece of it. */
        piece->bytes = MIN(copy->size - at, sweep->data_end ? UINT64_MAX : MAX_SKIP);
        ret = ask(copy, 0, piece);
        sweep->data_end = piece->kind == COPY_DATA ? at + piece->bytes : 0;
    }
    if (piece->kind != COPY_DATA) {
        end = bits_next_clear(sweep->todo, at + copy->granule, at + MIN(piece->bytes, MAX_SKIP));
    } else {
        end = MIN(MIN(end, at + chunk), copy->base ? sweep->data_end : end);
        job_charge(copy->job, end - at);
    }
    piece->bytes = end - at;
    sweep->cursor = end;
    return ret;
}

static void count_flight(Sweep *sweep, int64_t bytes)
{
    MUTEX_GUARD(&sweep->flight_lock);

    while (bytes > 0 && sweep->in_flight >= MAX_BYTES_IN_FLIGHT) {
        pthread_cond_wait(&sweep->landed, &sweep->flight_lock);
    }
    sweep->in_flight += bytes;
    if (sweep->in_flight < MAX_BYTES_IN_FLIGHT) {
        pthread_cond_signal(&sweep->landed);
    }
}

/* So that the target's storage works while the copy goes on, and its flush is short. */
static void start_write_back(const Copy *copy)
{
    const BlockNode *node = block_tap_enter(copy->to);

    if (node && is_cached(node)) {
        node = block_protocol(node);
        sync_file_range(node->driver->descriptor(node), 0, 0, SYNC_FILE_RANGE_WRITE);
    }
    if (node) {
        block_tap_leave(copy->to);
    }
}

static void *sweep_thread(void *opaque)
{
    Sweep *sweep = opaque;
    CopyPiece piece = { .buf = copy_buffer(sweep->copy->granule) };
    int ret = 0;

    while (!ret && !(ret = pick(sweep, &piece)) && piece.bytes) {
        int64_t bytes = piece.kind == COPY_DATA ? (int64_t)piece.bytes : 0;

        count_flight(sweep, bytes);
        ret = sweep->step(sweep->copy->job, &piece);
        count_flight(sweep, -bytes);
        if (atomic_add(&sweep->copied, bytes) % WRITE_BACK_BYTES + bytes >= WRITE_BACK_BYTES) {
            start_write_back(sweep->copy);
        }
    }
    job_fail(sweep->copy->job, ret, NULL);
    copy_buffer_free(piece.buf, sweep->copy->granule);
    return NULL;
}

int copy_sweep(const Copy *copy, const Bits *todo, uint64_t cost, CopyStep *step)
{
    Sweep sweep = { copy,
                    todo,
                    step,
                    PTHREAD_MUTEX_INITIALIZER,
                    .flight_lock = PTHREAD_MUTEX_INITIALIZER,
                    .landed = PTHREAD_COND_INITIALIZER };
    unsigned wanted =
        MIN(cost / COST_PER_THREAD, (copy->cached ? CACHED_THREADS : MAX_THREADS) - 1U);
    unsigned helpers = 0;
    pthread_t threads[MAX_THREADS - 1];

    while (helpers < wanted &&
           thread_start_small(&threads[helpers], "block-copy", sweep_thread, &sweep, NULL)) {
        helpers++;
    }
    sweep_thread(&sweep);
    while (helpers) {
        pthread_join(threads[--helpers], NULL);
    }
    return job_failure(copy->job);
}
