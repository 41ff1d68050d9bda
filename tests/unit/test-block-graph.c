/*
 * Backends, drains, permissions and inactive nodes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/query.h"
#include "tests/unit/block-harness.h"

#define SIZE (4 * MiB)
#define SECTOR ((uint64_t)BLOCK_SECTOR_SIZE)
#define RAW_ON_FILE "'driver': 'raw', 'file': {'driver': 'file', 'filename': 'image'}"

static json_int_t disk_stat(const char *name)
{
    g_autoptr(json_t) disks = block_query_stats(false);
    json_t *value = json_object_get(json_object_get(json_array_get(disks, 0), "stats"), name);

    g_assert_nonnull(value);
    return json_integer_value(value);
}

static void test_bad_requests(void)
{
    static const uint64_t size = 8 * GiB;
    static const struct {
        uint64_t offset, bytes;
    } bad[] = {
        { 1, SECTOR },  { 0, SECTOR + 1 },   { size, SECTOR },        { size + SECTOR, 0 },
        { 0, 2 * GiB }, { -SECTOR, SECTOR }, { -SECTOR, 2 * SECTOR }, { SECTOR, -SECTOR },
    };
    TestDisk *disk = test_disk_open(test_json("{'driver': 'null-co', 'size': '8G'}"));

    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        g_assert_cmpint(test_io(disk, 0, BLOCK_OP_READ, bad[i].offset, bad[i].bytes, NULL), ==,
                        -EIO);
        g_assert_cmpint(test_io(disk, 1, BLOCK_OP_DISCARD, bad[i].offset, bad[i].bytes, NULL), ==,
                        -EIO);
    }
    g_assert_cmpint(test_io(disk, 0, BLOCK_OP_READ, size, 0, NULL), ==, 0);
    g_assert_cmpint(test_io(disk, 1, BLOCK_OP_READ, 0, BLOCK_REQUEST_MAX_BYTES, NULL), ==, 0);
    g_assert_cmpint(test_fill(disk, 2, size - SECTOR, SECTOR, 0), ==, 0);
    g_assert_cmpint(disk_stat("invalid_rd_operations"), ==, G_N_ELEMENTS(bad));
    g_assert_cmpint(disk_stat("rd_operations"), ==, 2);
    g_assert_cmpint(disk_stat("rd_bytes"), ==, BLOCK_REQUEST_MAX_BYTES);
    g_assert_cmpint(disk_stat("wr_highest_offset"), ==, size);
    test_disk_close(disk);
}

static void test_read_only(void)
{
    TestDisk *disk =
        test_disk_open(test_json("{'driver': 'null-aio', 'read-only': true, 'read-zeroes': true}"));

    test_expect(disk, 0, SECTOR, 0);
    g_assert_cmpint(test_fill(disk, 0, 0, SECTOR, 1), ==, -EROFS);
    g_assert_cmpint(test_io(disk, 0, BLOCK_OP_WRITE_ZEROES, 0, SECTOR, NULL), ==, -EROFS);
    g_assert_cmpint(test_io(disk, 0, BLOCK_OP_DISCARD, 0, SECTOR, NULL), ==, -EROFS);
    g_assert_false(block_node_resize(blk_node(disk->blk), SIZE, NULL));
    test_disk_close(disk);
}

static void test_raw_window(void)
{
    g_autofree uint8_t *file = g_malloc0(SIZE);
    TestLoad load = { file + MiB, 2 * MiB, .seed = 2, .requests = 500, .max_bytes = 64 * KiB };
    TestDisk *disk;

    test_make_file("image", SIZE);
    g_assert_null(
        test_disk_try_open(test_json("{" RAW_ON_FILE ", 'offset': '3M', 'size': '2M'}"), NULL));
    disk = test_disk_open(
        test_json("{" RAW_ON_FILE ", 'offset': '1M', 'size': '2M', 'discard': 'unmap'}"));
    g_assert_cmpuint(blk_size(disk->blk), ==, load.size);
    g_assert_cmpint(test_status(disk, 0), ==, -(int64_t)load.size);
    test_load_run(disk, &load);
    g_assert_cmpint(test_fill(disk, 0, load.size, SECTOR, 1), ==, -EIO);
    g_assert_false(block_node_resize(blk_node(disk->blk), SIZE, NULL));
    test_disk_close(disk);
    test_assert_file("image", file, SIZE);
}

static void test_drain_waits(void)
{
    TestDisk *disk = test_disk_open(test_json("{'driver': 'null-co', 'latency-ns': 30000000}"));
    TestRequest *request = test_start(disk, 2, BLOCK_OP_WRITE, 0, SIZE, SECTOR, NULL);

    ASSERT_OK(block_node_resize(blk_node(disk->blk), SIZE, &err));
    g_assert_true(test_finished(request));
    g_assert_cmpint(test_finish(request), ==, 0);
    g_assert_cmpuint(disk->resizes, ==, 1);
    g_assert_cmpint(test_fill(disk, 2, SIZE, SECTOR, 1), ==, -EIO);
    test_disk_close(disk);
}

typedef struct Background {
    TestDisk *disk;
    TestLoad load;
    bool finished;
} Background;

static void *run_background(void *opaque)
{
    Background *background = opaque;

    test_load_run(background->disk, &background->load);
    store_release(&background->finished, true);
    return NULL;
}

/* Requests that come during a drain are parked, and none is lost. */
static void test_resize_under_load(void)
{
    g_autofree uint8_t *model = g_malloc0(SIZE);
    Background background = { .load = { model, SIZE, 3, 5000, 64 * KiB } };
    unsigned resizes = 0;
    GThread *thread;

    test_make_file("image", SIZE);
    background.disk = test_disk_open(test_json("{" RAW_ON_FILE "}"));
    thread = g_thread_new("load", run_background, &background);
    do {
        resizes++;
        ASSERT_OK(block_node_resize(blk_node(background.disk->blk), SIZE + resizes * SECTOR, &err));
    } while (!load_acquire(&background.finished));
    g_thread_join(thread);
    g_assert_cmpuint(background.disk->resizes, ==, resizes);
    test_load_verify(background.disk, &background.load);
    test_disk_close(background.disk);
}

static void test_two_users(void)
{
    static const struct {
        BlockUser first, second;
        bool allowed;
    } cases[] = {
        { { 0 }, { 0 }, false },
        { { 0 }, { .read_only = true }, false },
        { { .share_rw = true }, { 0 }, false },
        { { .share_rw = true }, { .read_only = true }, false },
        { { 0 }, { .read_only = true, .share_rw = true }, true },
        { { .share_rw = true }, { .share_rw = true }, true },
        { { .read_only = true }, { .read_only = true }, true },
    };
    g_autoptr(json_t) opts = test_json("{'driver': 'raw', 'node-name': 'top', 'file':"
                                       " {'driver': 'null-co', 'node-name': 'bottom'}}");

    ASSERT_OK(block_node_add(opts, &err));
    for (size_t i = 0; i < 2 * G_N_ELEMENTS(cases); i++) {
        BlockBackend *first, *second;

        ASSERT_OK(first = blk_attach("top", &cases[i / 2].first, &err));
        second = blk_attach(i % 2 ? "top" : "bottom", &cases[i / 2].second, NULL);
        g_assert_cmpint(second != NULL, ==, cases[i / 2].allowed);
        g_assert_false(block_node_del("top", NULL));
        g_clear_pointer(&second, blk_detach);
        blk_detach(first);
    }
    g_assert_false(block_node_del("bottom", NULL));
    ASSERT_OK(block_node_del("top", &err));
    g_assert_null(block_node_find("bottom", NULL));
}

/* Two nodes on one file lock each other out, as two processes do. */
static void test_hand_over(void)
{
    g_autoptr(json_t) opts = test_json("{" RAW_ON_FILE ", 'node-name': 'next', 'active': false}");
    g_autoptr(Error) busy = NULL;
    TestDisk *disk, next = { 0 };

    test_make_file("image", SIZE);
    disk = test_disk_open(test_json("{" RAW_ON_FILE "}"));
    ASSERT_OK(block_node_add(opts, &err));
    ASSERT_OK(next.blk = blk_attach("next", &(BlockUser){ .name = "next" }, &err));
    ASSERT_OK(next.channels[0] = blk_channel(next.blk, iothread_list()->pdata[0], &err));
    g_assert_cmpint(test_fill(&next, 0, 0, SECTOR, 1), ==, -EPERM);
    g_assert_false(block_node_set_active(blk_node(next.blk), true, &busy));
    g_assert_cmpint(busy->code, ==, EAGAIN);
    g_assert_false(block_node_is_active(blk_node(next.blk)));

    ASSERT_OK(block_node_resize(blk_node(disk->blk), 2 * SIZE, &err));
    g_assert_cmpint(test_fill(disk, 0, SIZE, SECTOR, 2), ==, 0);
    ASSERT_OK(block_node_set_active(blk_node(disk->blk), false, &err));
    g_assert_cmpint(test_fill(disk, 0, 0, SECTOR, 1), ==, -EPERM);
    ASSERT_OK(block_node_set_active(blk_node(next.blk), true, &err));
    test_expect(&next, SIZE, SECTOR, 2);
    g_assert_false(block_node_set_active(blk_node(disk->blk), true, NULL));

    blk_detach(next.blk);
    ASSERT_OK(block_set_all_active(true, &err));
    g_assert_cmpint(test_fill(disk, 0, 0, SECTOR, 1), ==, 0);
    test_disk_close(disk);
}

int main(int argc, char **argv)
{
    harness_init(&argc, &argv);
    g_test_add_func("/block/bad-requests", test_bad_requests);
    g_test_add_func("/block/read-only", test_read_only);
    g_test_add_func("/block/raw-window", test_raw_window);
    g_test_add_func("/block/drain-waits", test_drain_waits);
    g_test_add_func("/block/resize-under-load", test_resize_under_load);
    g_test_add_func("/block/two-users", test_two_users);
    g_test_add_func("/block/hand-over", test_hand_over);
    return harness_run();
}
