/*
 * A kind of chardev that is added from outside, as a new backend's file would.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/chardev-backend.h"

typedef struct Loop {
    Chardev chr;
    bool broken;
    int ends[2];
} Loop;

static unsigned open_loops;

static bool loop_open(Chardev *chr, Error **errp)
{
    Loop *loop = container_of(chr, Loop, chr);

    if (loop->broken || pipe(loop->ends) < 0) {
        return error_setg(errp, "no pipe");
    }
    open_loops++;
    return true;
}

static bool loop_connect(Chardev *chr, int *in, int *out, Error **errp)
{
    const Loop *loop = container_of(chr, Loop, chr);

    return chardev_duplicate(loop->ends[0], in, errp) &&
           chardev_duplicate(loop->ends[1], out, errp);
}

static void loop_close(Chardev *chr)
{
    const Loop *loop = container_of(chr, Loop, chr);

    close(loop->ends[0]);
    close(loop->ends[1]);
    open_loops--;
}

static const ChardevBackend chardev_loop = {
    .name = "loop",
    .short_form = "loop",
    .size = sizeof(Loop),
    .props = PROP_TABLE(PROP(BOOL, "broken", Loop, broken, "off", "fail to open")),
    .exclusive = true,
    .open = loop_open,
    .connect = loop_connect,
    .close = loop_close,
};

CHARDEV_REGISTER(chardev_loop)

static bool open_loop(const char *id, bool broken)
{
    g_autoptr(json_t) more = json_pack("{sb}", "broken", broken);
    g_autoptr(json_t) opts = chardev_expand(id, "loop", more, NULL);

    return chardev_open(chardev_new(opts, NULL), NULL);
}

static void test_life(void)
{
    AUTO_CLOSE int in = -1, out = -1;
    Chardev *chr;
    char byte = 0;

    g_assert_false(open_loop("a", true));
    g_assert_true(open_loop("a", false));
    g_assert_false(open_loop("b", false));
    g_assert_cmpuint(open_loops, ==, 1);
    chr = chardev_claim("a", "the test", NULL);
    g_assert_true(chardev_connect(chr, &in, &out, NULL));
    g_assert_cmpint(write(out, "x", 1), ==, 1);
    g_assert_cmpint(read(in, &byte, 1), ==, 1);
    g_assert_cmpint(byte, ==, 'x');
    chardev_release(chr);
    g_assert_true(chardev_close("a", NULL));
    g_assert_cmpuint(open_loops, ==, 0);
}

static void test_unknown_kind(void)
{
    g_autoptr(json_t) opts = json_pack("{ss ss}", "id", "a", "backend", "vc");
    g_autoptr(Error) err = NULL;

    g_assert_null(chardev_new(opts, &err));
    g_assert_nonnull(strstr(err->message, "null, stdio, file, socket, loop"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/chardev/life", test_life);
    g_test_add_func("/chardev/unknown-kind", test_unknown_kind);
    return g_test_run();
}
