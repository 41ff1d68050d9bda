/*
 * Memory for keys and passphrases. It is never swapped or dumped, and is wiped when it is freed.
 *
 * Context: any thread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

typedef struct Key {
    size_t length; /* may be lowered */
    size_t mapped;
    char bytes[];
} Key;

/* Zeroes, and one more after the last. */
Key *key_new(size_t length);
Key *key_from(const void *bytes, size_t length);
Key *key_random(size_t length, Error **errp);
void key_free(Key *key);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Key, key_free)

/* A key that is in use is also in registers and in libraries, so the process dumps no core. */
void key_forbid_dumps(void);
/* Keep it so after a change of the user, which resets that. */
void key_forbid_dumps_again(void);
