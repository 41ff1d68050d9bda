/*
 * The file driver, with each engine, and with system calls that misbehave.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/query.h"
#include "tests/unit/block-harness.h"
#include "tests/unit/syscall-spy.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#define SIZE (4 * MiB)
#define BLOCK (4 * KiB)
#define SECTOR ((uint64_t)BLOCK_SECTOR_SIZE)

typedef struct Engine {
    const char *name, *aio;
    bool direct;
} Engine;

static const Engine engines[] = {
    { "threads", "threads", false },   { "threads-direct", "threads", true },
    { "io_uring", "io_uring", false }, { "io_uring-direct", "io_uring", true },
    { "native", "native", true },
};

/* NULL if the test has to be skipped. */
static TestDisk *open_image(const Engine *engine, uint64_t size)
{
    g_autoptr(Error) err = NULL;
    TestDisk *disk;

    test_make_file("image", size);
    disk = test_disk_try_open(test_json("{'driver': 'file', 'filename': 'image', 'aio': '%s',"
                                        " 'discard': 'unmap', 'cache': {'direct': %s}}",
                                        engine->aio, engine->direct ? "true" : "false"),
                              &err);
    if (!disk) {
        g_assert_true(strstr(err->message, "aio=") || (engine->direct && err->code == EINVAL));
        g_test_skip(err->message);
    }
    return disk;
}

static void close_image(TestDisk *disk)
{
    spy = (struct Spy){ 0 };
    test_disk_close(disk);
}

static void run_load(TestDisk *disk, const char *path, uint64_t size)
{
    g_autofree uint8_t *model = g_malloc0(size);
    TestLoad load = { model, size, .seed = 1, .requests = 1500, .max_bytes = 128 * KiB };

    test_load_run(disk, &load);
    test_load_verify(disk, &load);
    close_image(disk);
    test_assert_file(path, model, size);
}

static void test_random(const void *engine)
{
    TestDisk *disk = open_image(engine, SIZE);

    if (disk) {
        run_load(disk, "image", SIZE);
    }
}

static void test_memory(void)
{
    char path[] = "/dev/shm/block-test-XXXXXX";
    g_autoptr(json_t) nodes = NULL;
    TestDisk *disk;

    g_assert_cmpint(close(mkstemp(path)), ==, 0);
    test_make_file(path, SIZE);
    disk =
        test_disk_open(test_json("{'driver': 'file', 'filename': '%s', 'discard': 'unmap'}", path));
    nodes = block_query_nodes(true);
    g_assert_cmpstr(json_string_value(json_object_get(json_array_get(nodes, 0), "aio")), ==,
                    "inline");
    run_load(disk, path, SIZE);
    unlink(path);
}

/* ---- Storage that misbehaves ---- */

static int insist_on_blocks(SpyEvent *event)
{
    for (int i = 0; i < event->niov; i++) {
        g_assert_cmpuint(((uintptr_t)event->iov[i].iov_base | event->iov[i].iov_len) % BLOCK, ==,
                         0);
    }
    g_assert_true(!event->iov || event->offset % BLOCK == 0);
    return 0;
}

/* The size ends inside a block, and must stay there. */
static void test_4k_storage(const void *engine)
{
    TestDisk *disk;

    spy = (struct Spy){ .direct_align = BLOCK, .before = insist_on_blocks };
    disk = open_image(engine, SIZE + SECTOR);
    if (disk) {
        g_assert_cmpint(test_fill(disk, 0, SIZE, SECTOR, 0), ==, 0);
        run_load(disk, "image", SIZE + SECTOR);
    }
    spy = (struct Spy){ 0 };
}

static uint64_t bytes_moved;

static void count_bytes(const SpyEvent *event)
{
    bytes_moved += event->iov ? event->bytes : 0;
}

/* ZFS reports its recordsize, and takes far less. */
static void test_preferred_alignment(void)
{
    TestDisk *disk;

    spy = (struct Spy){ .direct_align = 2 * MiB };
    disk = open_image(&engines[1], SIZE);
    spy = (struct Spy){ .after = count_bytes };
    if (disk) {
        g_assert_cmpint(test_fill(disk, 0, BLOCK, BLOCK, 1), ==, 0);
        g_assert_cmpuint(bytes_moved, ==, BLOCK);
        close_image(disk);
    }
    spy = (struct Spy){ 0 };
}

/* Holds the calls of one kind until the test lets each go. */
static struct {
    SpyCall call;
    sem_t arrived, go;
    unsigned count;
    int error;
} gate;

static int wait_at_gate(SpyEvent *event)
{
    if (event->call != gate.call) {
        return 0;
    }
    atomic_add(&gate.count, 1);
    sem_post(&gate.arrived);
    sem_wait(&gate.go);
    return atomic_swap(&gate.error, 0);
}

static void close_gate(SpyCall call)
{
    gate.call = call;
    gate.count = 0;
    sem_init(&gate.arrived, 0, 0);
    sem_init(&gate.go, 0, 0);
    spy.before = wait_at_gate;
}

static void let_pass(unsigned calls)
{
    while (calls--) {
        sem_post(&gate.go);
    }
}

static void pause_after_read(const SpyEvent *event)
{
    if (event->call == SPY_READ) {
        sem_post(&gate.arrived);
        sem_wait(&gate.go);
    }
}

/* A whole-block write from another thread lands between the read and the write of a sector's. */
static void test_rmw_race(const void *engine)
{
    static uint8_t sector[SECTOR], block[BLOCK] __attribute__((aligned(BLOCK)));
    TestRequest *small, *large;
    TestDisk *disk;

    spy.direct_align = BLOCK;
    disk = open_image(engine, SIZE);
    spy.direct_align = 0;
    if (!disk) {
        return;
    }
    g_assert_cmpint(test_fill(disk, 0, 0, BLOCK, 1), ==, 0);
    close_gate(SPY_READ);
    spy = (struct Spy){ .after = pause_after_read };
    small = test_start(disk, 0, BLOCK_OP_WRITE, 0, 0, SECTOR, memset(sector, 2, SECTOR));
    sem_wait(&gate.arrived);
    large = test_start(disk, 1, BLOCK_OP_WRITE, 0, 0, BLOCK, memset(block, 3, BLOCK));
    g_usleep(G_USEC_PER_SEC / 50);
    let_pass(1);
    g_assert_cmpint(test_finish(small) | test_finish(large), ==, 0);
    spy.after = NULL;
    test_expect(disk, SECTOR, BLOCK - SECTOR, 3);
    close_image(disk);
}

static int interrupt_and_cut(SpyEvent *event)
{
    static unsigned calls;
    unsigned turn = atomic_add(&calls, 1);

    if (event->call == SPY_FALLOCATE) {
        return turn % 2 ? EOPNOTSUPP : EINTR;
    }
    if (event->iov && turn % 3) {
        event->bytes = event->bytes / 2 + 1;
    }
    return !event->iov || turn % 5 ? 0 : turn % 2 ? EINTR : EAGAIN;
}

static void test_short_transfers(void)
{
    TestDisk *disk = open_image(&engines[0], SIZE);

    spy.before = interrupt_and_cut;
    run_load(disk, "image", SIZE);
}

static void test_end_of_file(const void *engine)
{
    TestDisk *disk = open_image(engine, BLOCK + 100);

    if (!disk) {
        return;
    }
    g_assert_cmpuint(blk_size(disk->blk), ==, BLOCK + SECTOR);
    test_expect(disk, 0, BLOCK + SECTOR, 0);
    g_assert_cmpint(test_fill(disk, 0, BLOCK, 2 * SECTOR, 1), ==, -EIO);
    g_assert_cmpint(test_fill(disk, 0, BLOCK, SECTOR, 1), ==, 0);
    test_expect(disk, BLOCK, SECTOR, 1);
    close_image(disk);
}

static void submit_request(void *opaque)
{
    TestRequest *request = opaque;

    blk_submit(request->channel, &request->req);
}

/* The last segment that fits into one system call ends @early bytes before its sector. */
static void write_many_segments(const void *engine, size_t early)
{
    enum {
        COUNT = 2 * IOV_MAX + 1
    };
    static uint8_t data[COUNT][SECTOR] __attribute__((aligned(BLOCK)));
    static struct iovec iov[COUNT];
    TestDisk *disk = open_image(engine, sizeof(data));
    TestRequest *request;

    if (!disk) {
        return;
    }
    for (unsigned i = 0; i < COUNT; i++) {
        iov[i] = (struct iovec){ memset(data[i], (int)(i % 251), SECTOR), SECTOR };
    }
    iov[IOV_MAX - 1].iov_len -= early;
    iov[IOV_MAX] = (struct iovec){ data[IOV_MAX - 1] + (SECTOR - early), SECTOR + early };
    request = test_start(disk, 0, BLOCK_OP_WRITE, 0, 0, 0, NULL);
    sem_wait(&request->done);
    request->req.bytes = sizeof(data);
    request->req.iov = iov;
    request->req.niov = COUNT;
    iothread_call(iothread_list()->pdata[0], submit_request, request);
    g_assert_cmpint(test_finish(request), ==, 0);
    close_image(disk);
    test_assert_file("image", data, sizeof(data));
}

static void test_many_segments(const void *engine)
{
    write_many_segments(engine, 0);
    write_many_segments(engine, 100);
}

/* More requests than it has workers are stuck in one file. */
static void test_stalled_neighbour(void)
{
    static uint8_t buf[SECTOR];
    TestDisk *stalled = open_image(&engines[0], SIZE), other = { 0 };
    g_autoptr(json_t) opts =
        test_json("{'driver': 'file', 'filename': 'other', 'aio': 'threads', 'node-name': 'b'}");
    TestRequest *stuck[200];

    test_make_file("other", SIZE);
    ASSERT_OK(block_node_add(opts, &err));
    ASSERT_OK(other.blk = blk_attach("b", &(BlockUser){ .name = "other" }, &err));
    ASSERT_OK(other.channels[0] = blk_channel(other.blk, iothread_list()->pdata[0], &err));
    close_gate(SPY_WRITE);
    for (size_t i = 0; i < G_N_ELEMENTS(stuck); i++) {
        stuck[i] = test_start(stalled, 0, BLOCK_OP_WRITE, 0, 0, SECTOR, buf);
    }
    test_expect(&other, 0, BLOCK, 0);
    let_pass(G_N_ELEMENTS(stuck));
    for (size_t i = 0; i < G_N_ELEMENTS(stuck); i++) {
        g_assert_cmpint(test_finish(stuck[i]), ==, 0);
    }
    blk_detach(other.blk);
    close_image(stalled);
}

/* ---- Flushes ---- */

/* What the image held when the last sync began. */
static uint8_t synced[TEST_THREADS][BLOCK];

static int copy_at_sync(SpyEvent *event)
{
    if (event->call == SPY_SYNC) {
        AUTO_CLOSE int fd = open("image", O_RDONLY | O_CLOEXEC);

        g_assert_cmpint(read(fd, synced, sizeof(synced)), ==, sizeof(synced));
    }
    return 0;
}

static void test_flush_covers_all(const void *engine)
{
    TestDisk *disk = open_image(engine, SIZE);
    int value = 0;

    if (!disk) {
        return;
    }
    spy.before = copy_at_sync;
    for (unsigned flusher = 0; flusher < TEST_THREADS; flusher++) {
        value++;
        for (unsigned writer = 0; writer < TEST_THREADS; writer++) {
            if (writer != flusher) {
                g_assert_cmpint(test_fill(disk, writer, writer * BLOCK, BLOCK, value), ==, 0);
            }
        }
        g_assert_cmpint(test_io(disk, flusher, BLOCK_OP_FLUSH, 0, 0, NULL), ==, 0);
        for (unsigned writer = 0; writer < TEST_THREADS; writer++) {
            g_assert_true(writer == flusher || synced[writer][BLOCK - 1] == value);
        }
    }
    close_image(disk);
}

static void test_fua(const void *engine)
{
    static uint8_t block[BLOCK] __attribute__((aligned(BLOCK)));
    TestDisk *disk = open_image(engine, SIZE);

    if (!disk) {
        return;
    }
    spy.before = copy_at_sync;
    for (int value = 8; value < 10; value++) { /* the second overwrites, which is another path */
        memset(block, value, BLOCK);
        g_assert_cmpint(
            test_finish(test_start(disk, 1, BLOCK_OP_WRITE, BLOCK_FUA, 0, BLOCK, block)), ==, 0);
        g_assert_cmpint(synced[0][0], ==, value);
    }
    g_assert_cmpint(
        test_finish(test_start(disk, 1, BLOCK_OP_WRITE_ZEROES, BLOCK_FUA, 0, BLOCK, NULL)), ==, 0);
    g_assert_cmpint(synced[0][0], ==, 0);
    close_image(disk);
}

/* One flush is in its sync while one more arrives on each thread. */
static void pile_up_flushes(TestDisk *disk, TestRequest **first, TestRequest **later)
{
    close_gate(SPY_SYNC);
    *first = test_start(disk, 0, BLOCK_OP_FLUSH, 0, 0, 0, NULL);
    sem_wait(&gate.arrived);
    for (unsigned i = 0; i < TEST_THREADS; i++) {
        later[i] = test_start(disk, i, BLOCK_OP_FLUSH, 0, 0, 0, NULL);
    }
}

static void test_flushes_share(void)
{
    TestDisk *disk = open_image(&engines[0], SIZE);
    TestRequest *first, *later[TEST_THREADS];

    pile_up_flushes(disk, &first, later);
    let_pass(1);
    g_assert_cmpint(test_finish(first), ==, 0);
    sem_wait(&gate.arrived);
    for (unsigned i = 0; i < TEST_THREADS; i++) {
        g_assert_false(test_finished(later[i]));
    }
    let_pass(TEST_THREADS);
    for (unsigned i = 0; i < TEST_THREADS; i++) {
        g_assert_cmpint(test_finish(later[i]), ==, 0);
    }
    g_assert_cmpuint(gate.count, ==, 2);
    close_image(disk);
}

/* Only the first sync sees the error, as with the real kernel. */
static void test_failed_sync_stays(void)
{
    TestDisk *disk = open_image(&engines[0], SIZE);
    TestRequest *first, *later[TEST_THREADS];

    gate.error = ENOSPC;
    pile_up_flushes(disk, &first, later);
    let_pass(2 * TEST_THREADS);
    g_assert_cmpint(test_finish(first), ==, -ENOSPC);
    for (unsigned i = 0; i < TEST_THREADS; i++) {
        g_assert_cmpint(test_finish(later[i]), ==, -ENOSPC);
    }
    spy.before = NULL;
    g_assert_false(block_node_flush(blk_node(disk->blk), NULL));
    g_assert_false(block_node_set_active(blk_node(disk->blk), false, NULL));
    g_assert_false(test_disk_try_close(disk, NULL));
}

/* ---- Holes ---- */

/* With O_DIRECT a lack of space loses nothing, but any other failure may have. */
static void test_failed_direct_sync(void)
{
    TestDisk *disk = open_image(&engines[1], SIZE);
    static const int errors[] = { ENOSPC, 0, EIO, 0 }, results[] = { -ENOSPC, 0, -EIO, -EIO };

    if (!disk) {
        return;
    }
    close_gate(SPY_SYNC);
    let_pass(G_N_ELEMENTS(errors));
    for (size_t i = 0; i < G_N_ELEMENTS(errors); i++) {
        store_relaxed(&gate.error, errors[i]);
        g_assert_cmpint(test_finish(test_start(disk, 0, BLOCK_OP_FLUSH, 0, 0, 0, NULL)), ==,
                        results[i]);
    }
    spy.before = NULL;
    g_assert_false(test_disk_try_close(disk, NULL));
}

static void test_holes(void)
{
    TestDisk *disk = open_image(&engines[0], SIZE);

    g_assert_cmpint(test_fill(disk, 0, 0, 3 * MiB, 1), ==, 0);
    g_assert_cmpint(test_io(disk, 0, BLOCK_OP_DISCARD, 0, MiB, NULL), ==, 0);
    g_assert_cmpint(
        test_finish(test_start(disk, 0, BLOCK_OP_WRITE_ZEROES, BLOCK_MAY_UNMAP, MiB, MiB, NULL)),
        ==, 0);
    g_assert_cmpint(test_status(disk, 0), ==, -2 * (int64_t)MiB);
    g_assert_cmpint(test_status(disk, 2 * MiB), ==, MiB);
    g_assert_cmpint(test_status(disk, 3 * MiB), ==, -(int64_t)MiB);
    /* A rough answer may count a hole as data, but never data as a hole. */
    g_assert_cmpint(test_status_with(disk, 0, BLOCK_ROUGH), ==, -2 * (int64_t)MiB);
    g_assert_cmpint(test_status_with(disk, 2 * MiB, BLOCK_ROUGH), ==, 2 * MiB);
    close_image(disk);

    disk = test_disk_open(test_json("{'driver': 'file', 'filename': 'image'}"));
    g_assert_cmpint(test_io(disk, 0, BLOCK_OP_DISCARD, 0, SIZE, NULL), ==, 0);
    test_expect(disk, 2 * MiB, MiB, 1);
    close_image(disk);
}

static void add_for_engines(const char *name, GTestDataFunc test, bool only_direct)
{
    for (size_t i = 0; i < G_N_ELEMENTS(engines); i++) {
        g_autofree char *path = g_strdup_printf("/file/%s/%s", name, engines[i].name);

        if (engines[i].direct || !only_direct) {
            g_test_add_data_func(path, &engines[i], test);
        }
    }
}

int main(int argc, char **argv)
{
    harness_init(&argc, &argv);
    add_for_engines("random", test_random, false);
    add_for_engines("4k-storage", test_4k_storage, true);
    add_for_engines("rmw-race", test_rmw_race, true);
    add_for_engines("end-of-file", test_end_of_file, false);
    add_for_engines("many-segments", test_many_segments, false);
    add_for_engines("flush-covers-all-queues", test_flush_covers_all, false);
    add_for_engines("fua", test_fua, false);
    g_test_add_func("/file/memory", test_memory);
    g_test_add_func("/file/short-transfers", test_short_transfers);
    g_test_add_func("/file/stalled-neighbour", test_stalled_neighbour);
    g_test_add_func("/file/flushes-share", test_flushes_share);
    g_test_add_func("/file/failed-sync-stays", test_failed_sync_stays);
    g_test_add_func("/file/failed-direct-sync", test_failed_direct_sync);
    g_test_add_func("/file/preferred-alignment", test_preferred_alignment);
    g_test_add_func("/file/holes", test_holes);
    return harness_run();
}
