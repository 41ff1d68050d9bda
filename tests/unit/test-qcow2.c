/*
 * The qcow2 driver against qemu-img, on every kind of image.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/unit/block-harness.h"
#include "tests/unit/syscall-spy.h"

#include <fcntl.h>
#include <sys/stat.h>

#define SIZE (6 * MiB + 3 * 512) /* that of "source", which ends inside a cluster */
#define CLUSTER (64 * KiB)

#define CREATE "qemu-img create -f qcow2 "
#define CONVERT "qemu-img convert -f raw -O qcow2 "
#define EMPTY(options) CREATE "-o " options " image $(stat -c %s source)"
#define FULL(options) CONVERT "-o " options " source image"
#define OVER_RAW(options) CREATE "-o " options " -F raw -b source image"
#define SNAPSHOTS                                                                                  \
    " && qemu-img snapshot -c first image && qemu-io -c 'write -P 7 1M 300k' image"                \
    " && qemu-img snapshot -c second image && qemu-io -c 'write -P 8 3M 70k' image"
/* qemu-io's abort command leaves the image as a crash does. */
#define CRASH_AFTER(commands)                                                                      \
    " && (ulimit -c 0; qemu-io " commands " -c abort image; qemu-img info --output=json image"     \
    " | grep '\"dirty-flag\": true')"

typedef struct Kind {
    const char *name, *make;
    const char *node, *file; /* more options */
    bool snapshots;
} Kind;

static const Kind kinds[] = {
    { "empty", EMPTY("compat=1.1") },
    { "full", FULL("compat=1.1") },
    { "v2", FULL("compat=0.10") },
    { "v2-over-raw", OVER_RAW("compat=0.10") },
    { "v2-snapshots", FULL("compat=0.10,cluster_size=4k") SNAPSHOTS, .snapshots = true },
    { "cluster-512", EMPTY("cluster_size=512,refcount_bits=64") },
    { "cluster-2m", OVER_RAW("cluster_size=2M") },
    { "refcount-1", FULL("cluster_size=1k,refcount_bits=1") },
    { "refcount-2", FULL("cluster_size=2k,refcount_bits=2") SNAPSHOTS, .snapshots = true },
    { "refcount-4", EMPTY("cluster_size=8k,refcount_bits=4") },
    { "refcount-8", OVER_RAW("cluster_size=512,refcount_bits=8") },
    { "refcount-32", FULL("cluster_size=4k,refcount_bits=32") },
    { "preallocated", EMPTY("preallocation=metadata") },
    { "zero-clusters",
      OVER_RAW("compat=1.1") " && qemu-io -c 'write 0 3M' -c 'write -z 1M 4M' image" },
    { "zlib", CONVERT "-c source image" },
    { "zlib-small", CONVERT "-c -o cluster_size=1k source image" SNAPSHOTS, .snapshots = true },
#ifdef CONFIG_ZSTD
    { "zstd", CONVERT "-c -o compression_type=zstd source image" },
#endif
    { "extended", EMPTY("extended_l2=on") },
    { "extended-preallocated", OVER_RAW("extended_l2=on,cluster_size=16k,preallocation=metadata") },
    { "extended-over-raw", OVER_RAW("extended_l2=on,cluster_size=256k") },
    { "extended-snapshots",
      OVER_RAW("extended_l2=on") " && qemu-io -c 'write 2M 6k' -c 'write -z "
                                 "2060k 8k' image" SNAPSHOTS,
      .snapshots = true },
    { "extended-zlib", CONVERT "-c -o extended_l2=on source image" },
    { "chain", "rm -rf deep && mkdir deep && " CONVERT "-c source deep/base && " CREATE
               "-F qcow2 -b base -o cluster_size=4k deep/middle 5M && qemu-io"
               " -c 'write 1M 20k' -c 'write -z 2M 1M' deep/middle && " CREATE
               "-F qcow2 -b deep/middle image 6M" },
    { "dirty",
      EMPTY("lazy_refcounts=on,cluster_size=512") CRASH_AFTER("-c 'write 0 2M' -c flush") },
    { "dirty-snapshots",
      FULL("lazy_refcounts=on") SNAPSHOTS CRASH_AFTER("-c 'write 0 2M' -c flush"),
      .snapshots = true },
    { "tiny-cache", FULL("cluster_size=1k"), .node = "'l2-cache-size': 2048," },
    { "no-discard", FULL("compat=1.1"), .file = "'discard': 'ignore', 'aio': 'threads'," },
    { "direct", OVER_RAW("cluster_size=2k"), .node = "'cache': {'direct': true}," },
};

static TestDisk *open_image(const char *node, const char *file)
{
    return test_disk_open(test_json("{%s 'driver': 'qcow2', 'discard': 'unmap',"
                                    " 'file': {%s 'driver': 'file', 'filename': 'image'}}",
                                    node ? node : "", file ? file : ""));
}

/* Syncs are slow, and test-qcow2-crash is the one that needs them. */
static TestDisk *open_unsynced(const char *node, const char *file)
{
    spy.skip_syncs = true;
    return open_image(node, file);
}

/* Runs of noise, of text that compresses, and of holes. */
static void make_source(void)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(1);
    AUTO_CLOSE int fd = open("source", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    static uint32_t run[40 * KiB];

    for (off_t at = 0; at < (off_t)SIZE; at += sizeof(run)) {
        int kind = g_rand_int_range(rand, 0, 4);

        for (size_t i = 0; i < G_N_ELEMENTS(run); i++) {
            run[i] = kind == 1 ? g_rand_int(rand) : (uint32_t)(at + i / 16);
        }
        g_assert_true(!kind || pwrite(fd, run, sizeof(run), at) == sizeof(run));
    }
    g_assert_cmpint(ftruncate(fd, SIZE), ==, 0);
}

/* What qemu-img says that the image holds. */
static TestLoad load_for_image(uint32_t seed)
{
    TestLoad load = { .seed = seed, .requests = 400, .max_bytes = 200 * KiB, .flush_rate = 3 };

    SHELL("qemu-img convert -O raw image model");
    g_assert_true(g_file_get_contents("model", (char **)&load.model, &load.size, NULL));
    return load;
}

/* The image is closed. Frees the model. */
static void assert_image(TestLoad *load)
{
    g_assert_true(g_file_set_contents_full("model", (char *)load->model, (gssize)load->size,
                                           G_FILE_SET_CONTENTS_NONE, 0600, NULL));
    SHELL("qemu-img check image && qemu-img compare -f qcow2 -F raw image model");
    g_free(load->model);
}

static void grow(TestDisk *disk, TestLoad *load, uint64_t size)
{
    ASSERT_OK(block_node_resize(blk_node(disk->blk), size, &err));
    load->model = g_realloc(load->model, size);
    memset(load->model + load->size, 0, size - load->size);
    load->size = size;
}

#define SUM_SNAPSHOTS                                                                              \
    "for s in first second; do qemu-img convert -l $s -O raw image old || exit;"                   \
    " head -c $(stat -c %%s source) old | cksum; done"

static void test_differential(const void *opaque)
{
    const Kind *kind = opaque;
    TestDisk *disk;
    TestLoad load;

    SHELL("rm -f image && %s", kind->make);
    if (kind->snapshots) {
        SHELL(SUM_SNAPSHOTS " > sums");
    }
    load = load_for_image(g_str_hash(kind->name) + (g_test_slow() ? g_test_rand_int() : 0));
    load.requests *= g_test_slow() ? 10 : 1;
    disk = open_unsynced(kind->node, kind->file);
    test_load_verify(disk, &load);
    test_load_run(disk, &load);

    ASSERT_OK(block_set_all_active(false, &err));
    SHELL("qemu-img check image");
    ASSERT_OK(block_set_all_active(true, &err));
    if (!g_str_equal(kind->name, "v2-snapshots")) {
        grow(disk, &load, 9 * MiB);
    }
    load.seed++;
    test_load_run(disk, &load);
    test_load_verify(disk, &load);
    test_disk_close(disk);

    assert_image(&load);
    if (kind->snapshots) {
        SHELL(SUM_SNAPSHOTS " | cmp - sums");
    }
}

/* Small clusters make both the L1 table and the refcount table move, several times. */
static void test_tables_grow(void)
{
    TestDisk *disk;

    SHELL(CREATE "-o cluster_size=512,refcount_bits=64 image 0");
    disk = open_unsynced(NULL, NULL);
    for (uint64_t size = MiB; size <= GiB; size *= 4) {
        ASSERT_OK(block_node_resize(blk_node(disk->blk), size, &err));
        g_assert_cmpint(test_fill(disk, 0, size / 2, MIN(size / 2, 4 * MiB), 5), ==, 0);
    }
    g_assert_false(block_node_resize(blk_node(disk->blk), MiB, NULL));
    g_assert_false(block_node_resize(blk_node(disk->blk), 129 * GiB, NULL));
    test_disk_close(disk);
    SHELL("qemu-img check image && qemu-io -c 'read -P 5 512M 4M' -c 'read -P 5 512k 512k' image");
}

static void test_growth_hides_backing(void)
{
    static const char *const options[] = { "compat=0.10", "compat=1.1", "extended_l2=on" };

    for (size_t i = 0; i < G_N_ELEMENTS(options); i++) {
        TestDisk *disk;
        TestLoad load;

        SHELL(CREATE "-o %s -F raw -b source image 1000k && qemu-io -c 'write 999k 1k' image",
              options[i]);
        load = load_for_image(0);
        disk = open_unsynced(NULL, NULL);
        grow(disk, &load, 8 * MiB);
        test_load_verify(disk, &load);
        test_disk_close(disk);
        assert_image(&load);
    }
}

static struct stat image_stat(void)
{
    struct stat st;

    g_assert_cmpint(stat("image", &st), ==, 0);
    return st;
}

static void test_space_is_used_again(void)
{
    TestDisk *disk;

    SHELL(CREATE "image 16M");
    disk = open_unsynced(NULL, NULL);
    for (int round = 1; round <= 20; round++) {
        g_assert_cmpint(test_fill(disk, 0, MiB + 512, 8 * MiB, round), ==, 0);
        test_expect(disk, MiB, 512, 0);
        g_assert_cmpint(test_status(disk, 0), ==, -(int64_t)MiB);
        g_assert_cmpint(test_status(disk, MiB), >, 0);
        g_assert_cmpint(test_io(disk, 1, BLOCK_OP_DISCARD, 0, 16 * MiB, NULL), ==, 0);
        g_assert_cmpint(image_stat().st_blocks * 512, <, MiB);
        g_assert_cmpint(test_io(disk, 2, BLOCK_OP_FLUSH, 0, 0, NULL), ==, 0);
    }
    g_assert_cmpint(image_stat().st_size, <, 16 * MiB);
    test_disk_close(disk);
    g_assert_cmpint(image_stat().st_size, <, MiB);
    SHELL("qemu-img check image");
}

/* As on a logical volume: the file cannot grow, and its unused part is not zero. */
static void test_fixed_size(void)
{
    uint64_t written = 0;
    TestDisk *disk;
    int ret;

    SHELL(CREATE
          "image 16M && truncate -s 256k image && seq 1000000 >> image && truncate -s 5000k image");
    disk = test_disk_open(
        test_json("{'driver': 'qcow2', 'discard': 'unmap', 'file': {'driver': 'raw',"
                  " 'size': '5000k', 'file': {'driver': 'file', 'filename': 'image'}}}"));
    while (!(ret = test_fill(disk, 0, written, 512, 1))) {
        test_expect(disk, written + 512, CLUSTER - 512, 0);
        written += CLUSTER;
    }
    g_assert_cmpint(ret, ==, -ENOSPC);
    /* All but the header, two tables, a refcount block and an L2 table. */
    g_assert_cmpuint(written / CLUSTER, ==, 5000 * KiB / CLUSTER - 5);
    g_assert_cmpint(test_io(disk, 0, BLOCK_OP_DISCARD, 0, CLUSTER, NULL), ==, 0);
    g_assert_cmpint(test_fill(disk, 0, written, 512, 1), ==, 0);
    test_disk_close(disk);
    SHELL("qemu-img check image");
}

static sem_t reader_stopped, reader_go;

static int stop_first_read(SpyEvent *event)
{
    static bool stopped;

    if (event->call == SPY_READ && !atomic_swap(&stopped, true)) {
        sem_post(&reader_stopped);
        sem_wait(&reader_go);
    }
    return 0;
}

/* A read that has looked up its cluster must not get what another offset later writes there. */
static void test_cluster_outlives_its_readers(void)
{
    static uint8_t found[CLUSTER];
    TestRequest *read, *flush;
    TestDisk *disk;

    SHELL(CREATE "image 16M && qemu-io -c 'write -P 1 0 64k' image");
    disk = open_unsynced(NULL, "'aio': 'threads',");
    test_expect(disk, 0, CLUSTER, 1);
    sem_init(&reader_stopped, 0, 0);
    sem_init(&reader_go, 0, 0);
    spy.before = stop_first_read;
    read = test_start(disk, 0, BLOCK_OP_READ, 0, 0, CLUSTER, found);
    sem_wait(&reader_stopped);

    g_assert_cmpint(test_io(disk, 1, BLOCK_OP_DISCARD, 0, CLUSTER, NULL), ==, 0);
    flush = test_start(disk, 1, BLOCK_OP_FLUSH, 0, 0, 0, NULL);
    g_usleep(G_USEC_PER_SEC / 20);
    g_assert_cmpint(test_fill(disk, 2, MiB, 8 * MiB, 2), ==, 0);
    sem_post(&reader_go);
    g_assert_cmpint(test_finish(read) | test_finish(flush), ==, 0);
    g_assert_cmpint(found[0], !=, 2);
    spy.before = NULL;
    test_disk_close(disk);
}

static int fail_some(SpyEvent *event)
{
    return event->call != SPY_SYNC && g_random_int_range(0, 40) == 0 ? ENOSPC : 0;
}

/* Calls fail at random, and each request is retried until it works, as werror=stop does. */
static void test_errors(const void *make)
{
    TestDisk *disk;
    TestLoad load;

    SHELL("rm -f image && %s", (const char *)make);
    load = load_for_image(9);
    load.retry = true;
    load.max_bytes = 16 * KiB;
    load.requests = 2000;
    disk = open_unsynced(NULL, "'aio': 'threads',");
    g_random_set_seed(load.seed);
    spy.before = fail_some;
    test_load_run(disk, &load);
    spy.before = NULL;
    test_load_verify(disk, &load);
    test_disk_close(disk);
    /* An error may leak clusters, but do no more. */
    SHELL("qemu-img check image || test $? = 3");
    SHELL("qemu-img check -r leaks image");
    assert_image(&load);
}

int main(int argc, char **argv)
{
    harness_init(&argc, &argv);
    make_source();
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
        g_autofree char *path = g_strconcat("/qcow2/differential/", kinds[i].name, NULL);

        g_test_add_data_func(path, &kinds[i], test_differential);
    }
    g_test_add_func("/qcow2/tables-grow", test_tables_grow);
    g_test_add_func("/qcow2/growth-hides-backing", test_growth_hides_backing);
    g_test_add_func("/qcow2/space-is-used-again", test_space_is_used_again);
    g_test_add_func("/qcow2/fixed-size", test_fixed_size);
    g_test_add_func("/qcow2/cluster-outlives-its-readers", test_cluster_outlives_its_readers);
    g_test_add_data_func("/qcow2/errors/overlay", OVER_RAW("extended_l2=on"), test_errors);
    g_test_add_data_func("/qcow2/errors/snapshots", FULL("cluster_size=4k") SNAPSHOTS, test_errors);
    g_test_add_data_func("/qcow2/errors/small", EMPTY("cluster_size=1k,refcount_bits=64"),
                         test_errors);
    return harness_run();
}
