/*
 * verify-io: read and write a disk from every CPU, and check all that is read.
 *
 * Each thread owns a range of the disk and follows a seeded sequence of requests. So the number of
 * requests that it completed says what each block has to hold, and --check verifies that in the
 * image file on the host.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    BLOCK_BYTES = 4096,
    BLOCK_WORDS = BLOCK_BYTES / sizeof(uint64_t),
    MAX_REQUEST_BLOCKS = 4,
    REQUEST_WORDS = MAX_REQUEST_BLOCKS * BLOCK_WORDS,
    THREAD_BLOCKS = 64,
    /* The first requests write the whole range, so that every later read can be checked. */
    FILL_REQUESTS = THREAD_BLOCKS / MAX_REQUEST_BLOCKS,
    /* A read buffer is checked again this many reads later: a migration may have missed it. */
    KEPT_READS = 64,
    PROGRESS_INTERVAL_US = 100000,
};

/* A block starts with its stamp; the other words follow from that. */
enum {
    STAMP_SEED,
    STAMP_BLOCK,
    STAMP_GENERATION,
    STAMP_WORDS,
};

typedef struct Request {
    bool is_write;
    uint64_t block;
    size_t count;
    uint64_t generations[MAX_REQUEST_BLOCKS];
} Request;

typedef struct Worker {
    pthread_t thread;
    uint64_t first_block;
    uint64_t random;
    _Atomic uint64_t completed;
    uint64_t reported;
    uint64_t generations[THREAD_BLOCKS];
    Request kept[KEPT_READS];
} Worker;

static struct {
    int seed, depth, reads, requests, no_flush, check;
} opt = { .seed = 1, .depth = 2, .reads = 50, .requests = 64 };

static int disk;
static atomic_bool stopping;

/* SplitMix64's output function. */
static uint64_t mix(uint64_t x)
{
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

static uint64_t random_below(Worker *w, uint64_t limit)
{
    return mix(++w->random) % limit;
}

static void fill_block(uint64_t *words, uint64_t block, uint64_t generation)
{
    uint64_t step = mix(mix(mix(opt.seed) + block) + generation) | 1;

    words[STAMP_SEED] = opt.seed;
    words[STAMP_BLOCK] = block;
    words[STAMP_GENERATION] = generation;
    for (size_t i = STAMP_WORDS; i < BLOCK_WORDS; i++) {
        words[i] = i * step;
    }
}

static void check_block(const uint64_t *words, uint64_t block, uint64_t generation,
                        const char *when)
{
    uint64_t expected[BLOCK_WORDS];

    fill_block(expected, block, generation);
    if (memcmp(words, expected, sizeof(expected)) != 0) {
        errx(1,
             "bad block %" PRIu64 " %s: expected seed %d generation %" PRIu64
             "; its stamp says block %" PRIu64 " seed %" PRIu64 " generation %" PRIu64,
             block, when, opt.seed, generation, words[STAMP_BLOCK], words[STAMP_SEED],
             words[STAMP_GENERATION]);
    }
}

static void check_request(const Request *req, const uint64_t *buffer, const char *when)
{
    for (size_t i = 0; i < req->count; i++) {
        check_block(buffer + i * BLOCK_WORDS, req->block + i, req->generations[i], when);
    }
}

/* Decide a worker's next request, and note what the disk holds after it. */
static Request next_request(Worker *w)
{
    Request req = { .is_write = true, .count = MAX_REQUEST_BLOCKS };
    uint64_t start = w->completed * MAX_REQUEST_BLOCKS;

    if (w->completed >= FILL_REQUESTS) {
        req.is_write = (int)random_below(w, 100) >= opt.reads;
        req.count = 1 + random_below(w, MAX_REQUEST_BLOCKS);
        start = random_below(w, THREAD_BLOCKS - req.count + 1);
    }
    req.block = w->first_block + start;
    for (size_t i = 0; i < req.count; i++) {
        w->generations[start + i] += req.is_write;
        req.generations[i] = w->generations[start + i];
    }
    return req;
}

static void transfer(const Request *req, uint64_t *buffer)
{
    size_t length = req->count * BLOCK_BYTES;
    off_t offset = (off_t)req->block * BLOCK_BYTES;
    ssize_t done =
        req->is_write ? pwrite(disk, buffer, length, offset) : pread(disk, buffer, length, offset);

    if (done != (ssize_t)length) {
        errx(1, "%s of block %" PRIu64 ": %s", req->is_write ? "write" : "read", req->block,
             done < 0 ? strerror(errno) : "the disk is too small");
    }
}

static uint64_t *allocate_buffers(size_t count)
{
    void *memory = mmap(NULL, count * REQUEST_WORDS * sizeof(uint64_t), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED) {
        err(1, "mmap");
    }
    return memory;
}

static bool finished(const Worker *w)
{
    if (w->completed < FILL_REQUESTS) {
        return false;
    }
    return opt.requests ? w->completed >= (uint64_t)opt.requests : stopping;
}

static void *work(void *opaque)
{
    Worker *w = opaque;
    uint64_t *write_buffer = allocate_buffers(1);
    uint64_t *read_buffers = allocate_buffers(KEPT_READS);
    size_t slot = 0;

    for (; !finished(w); w->completed++) {
        Request req = next_request(w);

        if (req.is_write) {
            for (size_t i = 0; i < req.count; i++) {
                fill_block(write_buffer + i * BLOCK_WORDS, req.block + i, req.generations[i]);
            }
            transfer(&req, write_buffer);
        } else {
            uint64_t *buffer = read_buffers + slot * REQUEST_WORDS;

            check_request(&w->kept[slot], buffer, "in memory, after a good read");
            transfer(&req, buffer);
            check_request(&req, buffer, "on reading");
            w->kept[slot] = req;
            slot = (slot + 1) % KEPT_READS;
        }
    }
    for (slot = 0; slot < KEPT_READS; slot++) {
        check_request(&w->kept[slot], read_buffers + slot * REQUEST_WORDS, "in memory, at the end");
    }
    return NULL;
}

static Worker *create_workers(size_t count)
{
    Worker *workers = calloc(count, sizeof(*workers));

    if (!workers) {
        err(1, "calloc");
    }
    for (size_t i = 0; i < count; i++) {
        workers[i].first_block = i * THREAD_BLOCKS;
        workers[i].random = mix(mix(opt.seed) + i);
    }
    return workers;
}

static void start_on_cpu(Worker *w, size_t cpu)
{
    pthread_attr_t attr;
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    pthread_attr_init(&attr);
    pthread_attr_setaffinity_np(&attr, sizeof(set), &set);
    errno = pthread_create(&w->thread, &attr, work, w);
    if (errno) {
        err(1, "cannot start a thread on CPU %zu", cpu);
    }
    pthread_attr_destroy(&attr);
}

/* Print a line if every worker has completed a request since the last one. */
static void report_progress(Worker *workers, size_t count)
{
    uint64_t total = 0;

    for (size_t i = 0; i < count; i++) {
        if (workers[i].completed == workers[i].reported) {
            return;
        }
    }
    for (size_t i = 0; i < count; i++) {
        workers[i].reported = workers[i].completed;
        total += workers[i].reported;
    }
    printf("progress: %" PRIu64 "\n", total);
}

static void stop(int signal_number)
{
    (void)signal_number;
    stopping = true;
}

static void run_load(void)
{
    size_t cpus = sysconf(_SC_NPROCESSORS_ONLN);
    size_t count = cpus * opt.depth;
    Worker *workers = create_workers(count);

    signal(SIGTERM, stop);
    for (size_t i = 0; i < count; i++) {
        start_on_cpu(&workers[i], i % cpus);
    }
    while (!opt.requests && !stopping) {
        usleep(PROGRESS_INTERVAL_US);
        report_progress(workers, count);
    }
    for (size_t i = 0; i < count; i++) {
        pthread_join(workers[i].thread, NULL);
    }
    if (!opt.no_flush && fsync(disk) < 0) {
        err(1, "flush");
    }
    printf("verified: --seed=%d --reads=%d requests", opt.seed, opt.reads);
    for (size_t i = 0; i < count; i++) {
        printf(" %" PRIu64, workers[i].completed);
    }
    printf("\n");
    free(workers);
}

static void check_image(char **request_counts, size_t count)
{
    Worker *workers = create_workers(count);
    uint64_t *buffer = allocate_buffers(1);

    for (size_t i = 0; i < count; i++) {
        Worker *w = &workers[i];

        for (uint64_t n = strtoull(request_counts[i], NULL, 10); w->completed < n; w->completed++) {
            next_request(w);
        }
        for (size_t j = 0; j < THREAD_BLOCKS; j++) {
            Request req = { .block = w->first_block + j, .count = 1 };

            transfer(&req, buffer);
            check_block(buffer, req.block, w->generations[j], "in the image");
        }
    }
    free(workers);
}

static void usage(void)
{
    errx(2, "usage: verify-io [--seed=N] [--reads=PERCENT] [--depth=THREADS_PER_CPU]\n"
            "                 [--requests=PER_THREAD, or 0 until SIGTERM] [--no-flush] DISK\n"
            "       verify-io [--seed=N] [--reads=PERCENT] --check IMAGE REQUESTS...");
}

static void parse_options(int argc, char **argv)
{
    static const struct option options[] = {
        { "seed", required_argument, &opt.seed, 0 },
        { "depth", required_argument, &opt.depth, 0 },
        { "reads", required_argument, &opt.reads, 0 },
        { "requests", required_argument, &opt.requests, 0 },
        { "no-flush", no_argument, &opt.no_flush, true },
        { "check", no_argument, &opt.check, true },
        { 0 },
    };
    int index = 0;
    int result;

    while ((result = getopt_long(argc, argv, "", options, &index)) != -1) {
        if (result != 0) {
            usage();
        }
        if (options[index].has_arg) {
            *options[index].flag = (int)strtol(optarg, NULL, 10);
        }
    }
    if (opt.depth < 1 || (opt.check ? argc - optind < 2 : argc - optind != 1)) {
        usage();
    }
}

int main(int argc, char **argv)
{
    parse_options(argc, argv);
    setlinebuf(stdout);
    disk = open(argv[optind], opt.check ? O_RDONLY : O_RDWR | O_DIRECT);
    if (disk < 0) {
        err(1, "%s", argv[optind]);
    }
    if (opt.check) {
        check_image(argv + optind + 1, argc - optind - 1);
    } else {
        run_load();
    }
    return 0;
}
