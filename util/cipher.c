/*
 * AES, from libgcrypt. Of Debian's libraries it is the fastest on sectors of 512 bytes, and it lets
 * its caller choose the memory for key schedules.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/cipher.h"

#include "util/library.h"
#include "util/main-loop.h"

#include <gcrypt.h>

/* Tweaks count these, also where sectors are larger. */
#define TWEAK_UNIT 512

#define GCRYPT_FUNCTIONS(X)                                                                        \
    X(gcry_set_allocation_handler)                                                                 \
    X(gcry_check_version)                                                                          \
    X(gcry_control)                                                                                \
    X(gcry_strerror)                                                                               \
    X(gcry_cipher_open)                                                                            \
    X(gcry_cipher_close)                                                                           \
    X(gcry_cipher_setkey)                                                                          \
    X(gcry_cipher_setiv)                                                                           \
    X(gcry_cipher_encrypt)                                                                         \
    X(gcry_cipher_decrypt)

static struct {
    GCRYPT_FUNCTIONS(LIBRARY_MEMBER)
} gcrypt;

/* ---- The library's secure memory. Its own pool has a fixed size. ---- */

static pthread_mutex_t secure_lock = PTHREAD_MUTEX_INITIALIZER;
static GHashTable *secure_blocks; /* from their bytes to each Key */

static void *secure_allocate(size_t size)
{
    Key *key = key_new(size);
    MUTEX_GUARD(&secure_lock);

    g_hash_table_insert(secure_blocks, key->bytes, key);
    return key->bytes;
}

static int is_secure(const void *block)
{
    MUTEX_GUARD(&secure_lock);

    return g_hash_table_contains(secure_blocks, block);
}

static void release(void *block)
{
    MUTEX_GUARD(&secure_lock);

    if (!g_hash_table_remove(secure_blocks, block)) {
        free(block);
    }
}

/* No cipher grows its state. */
static void *reallocate(void *block, size_t size)
{
    return is_secure(block) ? NULL : realloc(block, size);
}

static void initialize(void)
{
    secure_blocks = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)key_free);
    gcrypt.gcry_set_allocation_handler(malloc, secure_allocate, is_secure, reallocate, release);
    gcrypt.gcry_check_version(NULL);
    gcrypt.gcry_control(GCRYCTL_INITIALIZATION_FINISHED, 0);
}

bool cipher_load(Error **errp)
{
    static const char *const names[] = { GCRYPT_FUNCTIONS(LIBRARY_NAME) NULL };
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    return library_load("libgcrypt.so.20", names, &gcrypt, errp) &&
           !pthread_once(&once, initialize);
}

static bool succeeded(gcry_error_t code, Error **errp)
{
    return !code || error_setg(errp, "libgcrypt cannot use AES: %s", gcrypt.gcry_strerror(code));
}

static gcry_cipher_hd_t open_aes(int algorithm, int mode, const Key *key, Error **errp)
{
    gcry_cipher_hd_t handle = NULL;

    if (!succeeded(gcrypt.gcry_cipher_open(&handle, algorithm, mode, GCRY_CIPHER_SECURE)
                       ?: gcrypt.gcry_cipher_setkey(handle, key->bytes, key->length),
                   errp)) {
        g_clear_pointer(&handle, gcrypt.gcry_cipher_close);
    }
    return handle;
}

bool cipher_decrypt_cbc(const Key *key, const void *iv, Key *data, Error **errp)
{
    gcry_cipher_hd_t handle = open_aes(GCRY_CIPHER_AES256, GCRY_CIPHER_MODE_CBC, key, errp);
    bool ok =
        handle && succeeded(gcrypt.gcry_cipher_setiv(handle, iv, AES_BLOCK_BYTES), errp) &&
        succeeded(gcrypt.gcry_cipher_decrypt(handle, data->bytes, data->length, NULL, 0), errp);

    g_clear_pointer(&handle, gcrypt.gcry_cipher_close);
    return ok;
}

/* ---- XTS ---- */

struct Xts {
    gcry_cipher_hd_t handle;
    uint32_t sector_size;
};

typedef __typeof__(gcry_cipher_encrypt) Direction;

Xts *xts_new(const Key *key, uint32_t sector_size, Error **errp)
{
    int algorithm = key->length == XTS_128_KEY_BYTES ? GCRY_CIPHER_AES128 : GCRY_CIPHER_AES256;
    Xts xts = { open_aes(algorithm, GCRY_CIPHER_MODE_XTS, key, errp), sector_size };

    assert(is_power_of_2(sector_size) && sector_size <= XTS_MAX_SECTOR_BYTES);
    return xts.handle ? g_memdup2(&xts, sizeof(xts)) : NULL;
}

void xts_free(Xts *xts)
{
    gcrypt.gcry_cipher_close(xts->handle);
    g_free(xts);
}

static gcry_error_t run_sector(Xts *xts, Direction *run, uint64_t offset, char *sector,
                               size_t bytes)
{
    uint64_t tweak[] = { htole64(offset / TWEAK_UNIT), 0 };

    return gcrypt.gcry_cipher_setiv(xts->handle, tweak, sizeof(tweak))
               ?: run(xts->handle, sector, bytes, NULL, 0);
}

/*
 * In XTS no block depends on another's content. So a part of a sector needs only its place in it,
 * and a small write neither reads nor rewrites its neighbours.
 */
static gcry_error_t run_inside_sector(Xts *xts, Direction *run, uint64_t offset, size_t skip,
                                      char *part, size_t bytes)
{
    char sector[XTS_MAX_SECTOR_BYTES];
    gcry_error_t code;

    memset(sector, 0, skip);
    memcpy(sector + skip, part, bytes);
    code = run_sector(xts, run, offset - skip, sector, skip + bytes);
    memcpy(part, sector + skip, bytes);
    return code;
}

static int run_sectors(Xts *xts, Direction *run, uint64_t offset, char *buf, size_t bytes)
{
    gcry_error_t code = 0;

    while (bytes && !code) {
        size_t skip = offset & (xts->sector_size - 1), step = MIN(bytes, xts->sector_size - skip);

        code = likely(!skip) ? run_sector(xts, run, offset, buf, step)
                             : run_inside_sector(xts, run, offset, skip, buf, step);
        offset += step;
        buf += step;
        bytes -= step;
    }
    return code ? -EIO : 0;
}

int xts_encrypt(Xts *xts, uint64_t offset, void *buf, size_t bytes)
{
    return run_sectors(xts, gcrypt.gcry_cipher_encrypt, offset, buf, bytes);
}

int xts_decrypt(Xts *xts, uint64_t offset, void *buf, size_t bytes)
{
    return run_sectors(xts, gcrypt.gcry_cipher_decrypt, offset, buf, bytes);
}
