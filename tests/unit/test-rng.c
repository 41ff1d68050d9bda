/*
 * The sources of random bytes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/file.h"
#include "util/object.h"
#include "util/rng.h"

static Rng *add_and_get(const char *type, const char *filename)
{
    g_autoptr(json_t) opts =
        json_pack("{ss ss ss*}", "qom-type", type, "id", "r", "filename", filename);

    g_assert_nonnull(object_add(opts, NULL));
    return rng_get("r", NULL);
}

static void put_and_delete(Rng *rng)
{
    g_assert_false(object_del("r", NULL));
    rng_put(rng);
    g_assert_true(object_del("r", NULL));
    g_assert_null(rng_get("r", NULL));
}

static void check_random(Rng *rng)
{
    uint8_t first[32] = { 0 }, second[32] = { 0 };

    g_assert_cmpuint(rng_read(rng, first, sizeof(first)), ==, sizeof(first));
    g_assert_cmpuint(rng_read(rng, second, sizeof(second)), ==, sizeof(second));
    g_assert_cmpint(memcmp(first, second, sizeof(first)), !=, 0);
}

static void test_without_id(void)
{
    Rng *rng = rng_get(NULL, NULL);

    check_random(rng);
    rng_put(rng);
}

static void test_type(const void *type)
{
    Rng *rng = add_and_get(type, NULL);

    check_random(rng);
    put_and_delete(rng);
}

static void test_pipe_never_blocks(void)
{
    g_autofree char *path = NULL;
    char buf[8];
    int ends[2];
    Rng *rng;

    g_assert_no_errno(pipe(ends));
    path = file_proc_path(ends[0]);
    rng = add_and_get("rng-random", path);
    g_assert_cmpuint(rng_read(rng, buf, sizeof(buf)), ==, 0);
    g_assert_cmpint(write(ends[1], "abc", 3), ==, 3);
    g_assert_cmpuint(rng_read(rng, buf, sizeof(buf)), ==, 3);
    g_assert_cmpmem(buf, 3, "abc", 3);
    close(ends[1]);
    g_assert_cmpuint(rng_read(rng, buf, sizeof(buf)), ==, 0);
    close(ends[0]);
    put_and_delete(rng);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    object_set_select(object_set_new());
    g_test_add_func("/rng/without-id", test_without_id);
    g_test_add_data_func("/rng/builtin", "rng-builtin", test_type);
    g_test_add_data_func("/rng/random", "rng-random", test_type);
    g_test_add_func("/rng/pipe-never-blocks", test_pipe_never_blocks);
    return g_test_run();
}
