/*
 * LUKS headers, which libcryptsetup reads and makes.
 *
 * Context: no iothread, without the BQL. A derivation of a key takes seconds.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/driver.h"
#include "util/key.h"

/* Any change to a header of either version changes these first bytes. */
#define LUKS_START_BYTES 4096
#define LUKS_NEW_HEADER_BYTES (2 * MiB)
/* Of a new key slot. They stay well within the usual limit on work. */
#define LUKS_MIN_ITERATIONS 1000
#define LUKS_MAX_ITERATIONS BIT(26)

/* Where a header is, and the most bytes that it may have. */
typedef struct LuksPlace {
    BlockNode *file;
    uint64_t offset, bytes;
} LuksPlace;

/* What the key slots of one header may cost: in all, and at a time. */
typedef struct LuksLimits {
    uint64_t work; /* iterations of PBKDF2, and KiB that Argon2 passes over */
    uint64_t memory;
} LuksLimits;

typedef struct LuksVolume {
    Key *key;
    unsigned version;
    uint32_t sector_size;
    uint32_t iterations; /* for a new slot like that which had the key; 0 after Argon2 */
    uint64_t data_offset;
} LuksVolume;

bool luks_unlock(LuksPlace place, const Key *passphrase, LuksLimits limits, LuksVolume *volume,
                 Error **errp);
/* Whether the header at @place is for the key of @held. If so, it does what luks_unlock() does. */
bool luks_reuse_key(LuksPlace place, const LuksVolume *held, LuksLimits limits, LuksVolume *volume);

/* Zeroed, it gives qemu-img's defaults. */
typedef struct LuksRecipe {
    char *secret;
    int cipher, hash;
    uint32_t milliseconds, iterations;
} LuksRecipe;

extern const Prop luks_recipe_props[];

/* A header of version 1, with a new key. Its data would start right after it. */
GBytes *luks_new_header(const LuksRecipe *recipe, const Key *passphrase, Error **errp);
