/*
 * Takes a fuzzer's input apart.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* What is left of the input. Past its end there are zeroes. */
typedef struct Input {
    const uint8_t *data;
    size_t size;
} Input;

/* The next @size bytes, as an input of their own. */
Input input_split(Input *input, size_t size);
void input_bytes(Input *input, void *buf, size_t size);
/* A little-endian number of up to 8 bytes. */
uint64_t input_take(Input *input, size_t bytes);
