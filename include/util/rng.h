/*
 * Sources of random bytes for a guest: "-object rng-random" and "-object rng-builtin".
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

/* The parent of both object types. */
#define TYPE_RNG "rng"

typedef struct Rng Rng;

/*
 * The object @id, or with NULL the built-in source. It cannot be deleted until rng_put(). Context:
 * control.
 */
Rng *rng_get(const char *id, Error **errp);
void rng_put(Rng *rng);

/* Up to @size bytes, without blocking; 0 if there are none now. Context: any thread. */
size_t rng_read(Rng *rng, void *buf, size_t size);
