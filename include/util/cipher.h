/*
 * AES, from libgcrypt, which is loaded on first use. Context: any thread, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/key.h"

#define AES_BLOCK_BYTES 16
#define AES_256_KEY_BYTES 32
#define XTS_128_KEY_BYTES 32
#define XTS_256_KEY_BYTES 64
#define XTS_MAX_SECTOR_BYTES 4096

/* Must have succeeded before any other function here is called. Context: no iothread. */
bool cipher_load(Error **errp);

/* In place. The @key has 256 bits, and @data is whole blocks. */
bool cipher_decrypt_cbc(const Key *key, const void *iv, Key *data, Error **errp);

/* dm-crypt's aes-xts-plain64, for one thread at a time. */
typedef struct Xts Xts;

static inline bool xts_takes_key(size_t bytes)
{
    return bytes == XTS_128_KEY_BYTES || bytes == XTS_256_KEY_BYTES;
}

Xts *xts_new(const Key *key, uint32_t sector_size, Error **errp);
void xts_free(Xts *xts);
/*
 * In place, for the @bytes that are at @offset of the volume. Both are multiples of 512, whatever
 * the sector size. Returns 0 or -EIO.
 */
int xts_encrypt(Xts *xts, uint64_t offset, void *buf, size_t bytes);
int xts_decrypt(Xts *xts, uint64_t offset, void *buf, size_t bytes);
