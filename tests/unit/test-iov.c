/*
 * The search for zeroes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/iov.h"

#define MAX_SIZE 600

static void test_every_byte_counts_and_no_other(void)
{
    uint8_t room[MAX_SIZE + 2], *buf = room + 1;

    for (size_t size = 0; size <= MAX_SIZE; size++) {
        memset(room, 0xff, sizeof(room));
        memset(buf, 0, size);
        g_assert_true(buffer_is_zero(buf, size));
        for (size_t at = 0; at < size; at++) {
            buf[at] = BIT(at % CHAR_BIT);
            g_assert_false(buffer_is_zero(buf, size));
            buf[at] = 0;
        }
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/iov/every-byte-counts-and-no-other", test_every_byte_counts_and_no_other);
    return g_test_run();
}
