/*
 * Which request comes next, and whether its result is right.
 *
 * Under --verify each slot owns the blocks whose number is its own modulo the number of slots. So
 * requests in flight never overlap, and what a read must return is known without a lock.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "bench.h"

/* Small enough that most reads meet a block that has been written. */
#define VERIFY_DEFAULT_SPAN (64 * MiB)
#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

/* A bijection that spreads every input bit over the output (the finalizer of SplitMix64). */
static uint64_t scramble(uint64_t x)
{
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

static void fill(uint64_t *words, uint64_t bytes, uint64_t key)
{
    for (uint64_t i = 0; i < bytes / sizeof(*words); i++) {
        words[i] = key + i * GOLDEN_RATIO;
    }
}

static bool is_filled(const uint64_t *words, uint64_t bytes, uint64_t key)
{
    uint64_t wrong = 0;

    for (uint64_t i = 0; i < bytes / sizeof(*words); i++) {
        wrong |= words[i] ^ (key + i * GOLDEN_RATIO);
    }
    return !wrong;
}

/* Differs between runs, blocks, and writes to one block. */
static uint64_t content_key(const Bench *bench, uint64_t block)
{
    return scramble(scramble(bench->seed + block) + bench->generations[block]);
}

void bench_create_queues(Bench *bench)
{
    const BenchOptions *opts = &bench->opts;

    bench->queues = g_aligned_alloc0(opts->queues, sizeof(BenchQueue), CACHE_LINE);
    for (int q = 0; q < opts->queues; q++) {
        BenchQueue *queue = &bench->queues[q];

        queue->kick_fd = queue->call_fd = -1;
        queue->slots = g_new0(BenchSlot, opts->depth);
        for (int s = 0; s < opts->depth; s++) {
            queue->slots[s].queue = q;
            queue->slots[s].number = queue->slots[s].read_back = bench->num_slots++;
        }
    }
}

static bool count_blocks(Bench *bench, Error **errp)
{
    const BenchOptions *opts = &bench->opts;
    uint64_t least = opts->verify ? bench->num_slots : 1;
    uint64_t usual = opts->verify ? MAX(VERIFY_DEFAULT_SPAN, least * opts->block_size) : UINT64_MAX;
    uint64_t span = opts->span ? opts->span : MIN(usual, bench->capacity);

    if (opts->block_size % bench->sector_size) {
        return error_setg(errp, "--bs must be a multiple of the disk's %" PRIu32 "-byte sectors",
                          bench->sector_size);
    }
    if (span > bench->capacity) {
        return error_setg(errp, "--span is larger than the disk's %" PRIu64 " bytes",
                          bench->capacity);
    }
    bench->blocks = ALIGN_DOWN(span / opts->block_size, least);
    if (!bench->blocks) {
        error_set(errp, 0, "this load needs %" PRIu64 " bytes of disk, but has %" PRIu64,
                  least * opts->block_size, span);
        error_append_hint(errp, "lower --bs%s", opts->verify ? ", --depth or --queues" : "");
        return false;
    }
    return true;
}

bool bench_plan_workload(Bench *bench, Error **errp)
{
    const BenchOptions *opts = &bench->opts;

    if (!count_blocks(bench, errp)) {
        return false;
    }
    if (opts->verify && !(bench->generations = g_try_new0(uint32_t, bench->blocks))) {
        return error_setg(errp, "--verify has too little memory for this --span");
    }
    bench->seed = scramble(clock_ns());
    for (int q = 0; q < opts->queues; q++) {
        BenchQueue *queue = &bench->queues[q];

        queue->random = scramble(bench->seed + q);
        queue->next_block = bench->blocks / opts->queues * q;
        /* This also faults the buffers in before the clock starts. */
        for (int s = 0; s < opts->depth; s++) {
            fill(queue->slots[s].data, opts->block_size, scramble(queue->random + s));
        }
    }
    return true;
}

void bench_free_workload(Bench *bench)
{
    for (int q = 0; bench->queues && q < bench->opts.queues; q++) {
        g_free(bench->queues[q].slots);
    }
    g_aligned_free(bench->queues);
    g_free(bench->generations);
}

static void choose_by_pattern(const Bench *bench, BenchSlot *slot)
{
    const BenchPattern *pattern = bench->opts.pattern;
    BenchQueue *queue = &bench->queues[slot->queue];
    uint64_t random = scramble(queue->random += GOLDEN_RATIO);

    slot->write = pattern->writes && (!pattern->reads || random & 1);
    if (pattern->random) {
        slot->block = (unsigned __int128)random * bench->blocks >> 64;
    } else {
        slot->block = queue->next_block++;
        if (queue->next_block == bench->blocks) {
            queue->next_block = 0;
        }
    }
    if (bench->generations) {
        slot->block = ALIGN_DOWN(slot->block, bench->num_slots) + slot->number;
    }
}

static bool choose_read_back(const Bench *bench, BenchSlot *slot)
{
    slot->write = false;
    while (bench->generations && slot->read_back < bench->blocks) {
        slot->block = slot->read_back;
        slot->read_back += bench->num_slots;
        if (bench->generations[slot->block]) {
            return true;
        }
    }
    return false;
}

static void prepare_for_verify(Bench *bench, BenchSlot *slot)
{
    if (slot->write) {
        bench->generations[slot->block]++;
        fill(slot->data, bench->opts.block_size, content_key(bench, slot->block));
    } else {
        /* A read that does nothing must not find the right data in place. */
        memset(slot->data, 0, bench->opts.block_size);
    }
}

bool bench_slot_start(BenchWorker *worker, BenchSlot *slot, uint64_t now_ns)
{
    Bench *bench = worker->bench;

    if (likely(worker->phase < BENCH_FINISH)) {
        choose_by_pattern(bench, slot);
    } else if (!choose_read_back(bench, slot)) {
        return false;
    }
    if (bench->generations) {
        prepare_for_verify(bench, slot);
    }
    slot->start_ns = now_ns;
    worker->in_flight++;
    return true;
}

static COLD void complain(Bench *bench, const BenchSlot *slot, const char *what)
{
    if (rate_limit_allow(&bench->complaints)) {
        error_report("queue %u: the %s at offset %" PRIu64 " %s", slot->queue,
                     slot->write ? "write" : "read", slot->block * bench->opts.block_size, what);
    }
}

static void verify_read(BenchWorker *worker, const BenchSlot *slot)
{
    Bench *bench = worker->bench;

    if (is_filled(slot->data, bench->opts.block_size, content_key(bench, slot->block))) {
        worker->counts.verified++;
    } else {
        worker->counts.verify_errors++;
        complain(bench, slot, "returned other data than was last written");
    }
}

void bench_slot_complete(BenchWorker *worker, BenchSlot *slot, bool ok, uint64_t now_ns)
{
    Bench *bench = worker->bench;

    worker->in_flight--;
    counter_add(&worker->completed, 1);
    if (unlikely(!ok)) {
        worker->counts.io_errors++;
        complain(bench, slot, "failed");
        return;
    }
    if (bench->generations && !slot->write && bench->generations[slot->block]) {
        verify_read(worker, slot);
    }
    if (worker->phase == BENCH_MEASURE) {
        worker->counts.reads += !slot->write;
        worker->counts.writes += slot->write;
        bench->queues[slot->queue].measured++;
        histogram_add(&worker->latency, now_ns - slot->start_ns);
    }
}
