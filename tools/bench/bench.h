/*
 * The load generator: what its parts share.
 *
 * The main thread plays the VMM: it talks to the backend and keeps the time. Workers play the
 * guest: each keeps requests in flight on its own queues, and touches no other's.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "driver-ring.h"
#include "histogram.h"
#include "util/error.h"

#define BENCH_SECTOR 512
#define BENCH_PAGE (4 * KiB)
#define BENCH_MAX_DEPTH 256
#define BENCH_USUAL_QUEUES 4

typedef struct Bench Bench;
typedef struct BenchWorker BenchWorker;
typedef struct BenchRequest BenchRequest;

typedef struct BenchPattern {
    const char *name;
    bool random, reads, writes;
} BenchPattern;

typedef struct BenchOptions {
    char *socket, *file; /* one of them */
    const BenchPattern *pattern;
    int queues; /* 0 until the target has chosen */
    int depth, threads;
    uint64_t block_size;
    uint64_t span; /* 0: the default */
    double seconds, warmup, timeout;
    gboolean scsi, packed, no_indirect, poll, reconnect; /* of a socket */
    gboolean direct, overwrite, verify, json, progress;
} BenchOptions;

typedef enum BenchPhase {
    BENCH_WARMUP,
    BENCH_MEASURE,
    BENCH_FINISH, /* what is in flight completes, and --verify reads back what it wrote */
    BENCH_ABORT,
} BenchPhase;

/* The place of one request in flight. */
typedef struct BenchSlot {
    BenchRequest *request; /* in guest memory; only vhost-user has it */
    void *data;
    uint64_t block, start_ns;
    uint64_t number;    /* among the slots of all queues */
    uint64_t read_back; /* the next block to look at in BENCH_FINISH */
    unsigned queue;
    bool write;
} BenchSlot;

typedef struct BenchQueue {
    BenchSlot *slots;
    uint64_t random, next_block;
    uint64_t measured;

    /* Of vhost-user. */
    DriverRing ring;
    int kick_fd, call_fd;
    bool ready; /* it has interrupted, and has not been found empty since */
} __attribute__((aligned(CACHE_LINE))) BenchQueue;

/* Only uint64_t, so that sets of them add up as arrays. */
typedef struct BenchCounts {
    uint64_t reads, writes; /* in BENCH_MEASURE; the others cover the whole run */
    uint64_t kicks, interrupts;
    uint64_t verified;
    uint64_t io_errors, verify_errors, duplicates, lost;
} BenchCounts;

struct BenchWorker {
    Bench *bench;
    GThread *thread;
    BenchQueue *queues;
    unsigned num_queues;
    BenchPhase phase; /* as of this batch */
    uint64_t in_flight;
    uint64_t completed; /* the main thread watches it for progress */
    Error *error;
    BenchCounts counts;
    Histogram latency;
} __attribute__((aligned(CACHE_LINE)));

/* What is measured: a vhost-user backend, or a file. Context: the main thread, but for .work. */
typedef struct BenchTarget {
    /* Call bench_create_queues(), give each slot its buffer, and set the Bench's disk fields. */
    bool (*open)(Bench *bench, Error **errp);
    /* Keep the worker's queues busy while bench_worker_continues(). */
    bool (*work)(BenchWorker *worker, Error **errp);
    /* bench->watch_fd has become readable. */
    bool (*recover)(Bench *bench, Error **errp);
    /* Also after .open has failed. */
    void (*close)(Bench *bench);
} BenchTarget;

struct Bench {
    BenchOptions opts;
    const BenchTarget *target;
    void *target_state;

    /* The disk. */
    uint64_t capacity;
    uint32_t sector_size;
    int watch_fd;     /* -1, or the backend's socket */
    pid_t server_pid; /* the process that does the I/O; 0 if that is not known */

    BenchQueue *queues;
    BenchWorker *workers;
    BenchPhase phase; /* the main thread writes it */
    int done_fd;      /* an eventfd that counts the workers that have ended */

    /* The workload. */
    uint64_t blocks, num_slots, seed;
    uint32_t *generations; /* --verify: how often each block has been written */
    RateLimit complaints;

    /* The result. */
    uint64_t measured_ns;
    int64_t server_cpu_ns; /* -1 if it is not known */
    unsigned reconnects;
};

extern const BenchTarget bench_vhost_user_target, bench_file_target;

/* options.c. Call bench_options_free() after a failure too. */
bool bench_options_parse(BenchOptions *opts, int argc, char **argv, Error **errp);
void bench_options_free(BenchOptions *opts);

/* run.c. False if the run was cut short; what was measured until then can still be reported. */
bool bench_run(Bench *bench, Error **errp);

/* report.c. Returns the number of faults. */
uint64_t bench_report(const Bench *bench);

/* workload.c. Context: the main thread. */
void bench_create_queues(Bench *bench);
bool bench_plan_workload(Bench *bench, Error **errp);
void bench_free_workload(Bench *bench);

/* Context: the worker. Choose the next request of @slot; false if it has no more to do. */
bool bench_slot_start(BenchWorker *worker, BenchSlot *slot, uint64_t now_ns);
void bench_slot_complete(BenchWorker *worker, BenchSlot *slot, bool ok, uint64_t now_ns);

/* Call before each batch. Context: the worker. */
static inline bool bench_worker_continues(BenchWorker *worker)
{
    worker->phase = load_relaxed(&worker->bench->phase);
    return worker->in_flight && worker->phase != BENCH_ABORT;
}

static inline uint64_t bench_seconds_to_ns(double seconds)
{
    return (uint64_t)(seconds * NS_PER_S);
}

/* How far apart the slots' buffers are. */
static inline uint64_t bench_buffer_size(const Bench *bench)
{
    return ALIGN_UP(bench->opts.block_size, BENCH_PAGE);
}
