/*
 * Takes a fuzzer's input apart.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/fuzz/input.h"

#include <glib.h>

Input input_split(Input *input, size_t size)
{
    Input front = { input->data, MIN(size, input->size) };

    input->data += front.size;
    input->size -= front.size;
    return front;
}

void input_bytes(Input *input, void *buf, size_t size)
{
    Input front = input_split(input, size);

    memcpy(memset(buf, 0, size), front.data, front.size);
}

uint64_t input_take(Input *input, size_t bytes)
{
    uint64_t value = 0;

    input_bytes(input, &value, bytes);
    return GUINT64_FROM_LE(value);
}
