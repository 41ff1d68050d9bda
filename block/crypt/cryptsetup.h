/*
 * libcryptsetup, on a copy of a header in memory. So it works for every protocol, and the library
 * never reaches an image.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/crypt/luks.h"
#include "util/library.h"

#include <libcryptsetup.h>

#define LUKS_CIPHER "aes"
#define LUKS_MODE "xts-plain64"

#define CRYPTSETUP_FUNCTIONS(X)                                                                    \
    X(crypt_set_log_callback)                                                                      \
    X(crypt_metadata_locking)                                                                      \
    X(crypt_init)                                                                                  \
    X(crypt_free)                                                                                  \
    X(crypt_load)                                                                                  \
    X(crypt_dump_json)                                                                             \
    X(crypt_get_type)                                                                              \
    X(crypt_get_cipher)                                                                            \
    X(crypt_get_cipher_mode)                                                                       \
    X(crypt_get_sector_size)                                                                       \
    X(crypt_get_data_offset)                                                                       \
    X(crypt_keyslot_max)                                                                           \
    X(crypt_keyslot_status)                                                                        \
    X(crypt_keyslot_area)                                                                          \
    X(crypt_keyslot_get_priority)                                                                  \
    X(crypt_keyslot_get_key_size)                                                                  \
    X(crypt_keyslot_get_encryption)                                                                \
    X(crypt_keyslot_get_pbkdf)                                                                     \
    X(crypt_volume_key_verify)                                                                     \
    X(crypt_volume_key_get)                                                                        \
    X(crypt_set_pbkdf_type)                                                                        \
    X(crypt_format)                                                                                \
    X(crypt_keyslot_add_by_volume_key)

typedef struct Libcryptsetup {
    CRYPTSETUP_FUNCTIONS(LIBRARY_MEMBER)
} Libcryptsetup;

extern Libcryptsetup libcryptsetup;

typedef struct Cryptsetup {
    struct crypt_device *device;
    int fd;      /* of the copy */
    char *path;  /* the same, for the library */
    char *fault; /* the first that it has logged, or NULL */
} Cryptsetup;

/* The copy starts as @bytes of zeroes. Other threads wait until it is closed. */
Cryptsetup *cryptsetup_open(uint64_t bytes, Error **errp);
void cryptsetup_close(Cryptsetup *setup);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Cryptsetup, cryptsetup_close)

/* Read a part of the header at @place into the copy. Nobody else waits for that. 0 or -errno. */
int cryptsetup_copy_in(Cryptsetup *setup, LuksPlace place, uint64_t offset, size_t bytes);
/* True unless @ret, a result of the library, is negative. Else an error that starts with @what. */
bool cryptsetup_succeeded(Cryptsetup *setup, int ret, const char *what, Error **errp);
