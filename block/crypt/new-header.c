/*
 * New LUKS headers. They have version 1, which QEMU reads too.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/crypt/cryptsetup.h"

#include "util/cipher.h"

#define USUAL_MILLISECONDS 2000
#define MAX_MILLISECONDS 5000

static const char *const cipher_names[] = { "aes-256", "aes-128", NULL };
static const char *const hash_names[] = { "sha256", "sha1", "sha512", NULL };

const Prop luks_recipe_props[] = {
    PROP(STRING, "key-secret", LuksRecipe, secret, NULL, "the secret that has the passphrase",
         .required = true),
    PROP(ENUM, "cipher-alg", LuksRecipe, cipher, "aes-256", "the cipher", .choices = cipher_names),
    PROP(ENUM, "hash-alg", LuksRecipe, hash, "sha256", "the hash of PBKDF2", .choices = hash_names),
    PROP(UINT, "iter-time", LuksRecipe, milliseconds, G_STRINGIFY(USUAL_MILLISECONDS),
         "milliseconds that trying a passphrase is to take", .min = 1, .max = MAX_MILLISECONDS),
    PROP(UINT, "iterations", LuksRecipe, iterations, NULL, "of PBKDF2, in place of iter-time",
         .min = LUKS_MIN_ITERATIONS, .max = LUKS_MAX_ITERATIONS),
    PROP_FIXED("cipher-mode", "xts", "no other mode is supported"),
    PROP_FIXED("ivgen-alg", "plain64", "no other kind of tweak is supported"),
    PROP_FIXED("ivgen-hash-alg", "sha256", "plain64 uses no hash"),
    {},
};

static int format(struct crypt_device *device, const LuksRecipe *recipe, const Key *passphrase)
{
    struct crypt_params_luks1 params = {
        .hash = hash_names[recipe->hash],
        .data_alignment = LUKS_NEW_HEADER_BYTES / BLOCK_SECTOR_SIZE,
    };
    struct crypt_pbkdf_type kdf = {
        .type = CRYPT_KDF_PBKDF2,
        .hash = params.hash,
        .time_ms = recipe->milliseconds ?: USUAL_MILLISECONDS,
        .iterations = recipe->iterations,
        .flags = recipe->iterations ? CRYPT_PBKDF_NO_BENCHMARK : 0,
    };
    size_t key_bytes = recipe->cipher ? XTS_128_KEY_BYTES : XTS_256_KEY_BYTES;
    int ret = libcryptsetup.crypt_set_pbkdf_type(device, &kdf)
                  ?: libcryptsetup.crypt_format(device, CRYPT_LUKS1, LUKS_CIPHER, LUKS_MODE, NULL,
                                                NULL, key_bytes, &params);

    return ret
               ?: libcryptsetup.crypt_keyslot_add_by_volume_key(
                      device, 0, NULL, 0, passphrase->bytes, passphrase->length);
}

GBytes *luks_new_header(const LuksRecipe *recipe, const Key *passphrase, Error **errp)
{
    /* The library wants room for some data. */
    g_autoptr(Cryptsetup) setup = cryptsetup_open(2 * LUKS_NEW_HEADER_BYTES, errp);
    g_autofree void *header = g_malloc(LUKS_NEW_HEADER_BYTES);
    int ret;

    if (!setup) {
        return NULL;
    }
    if (!passphrase->length) {
        error_set(errp, 0, "the passphrase is empty");
        return NULL;
    }
    ret = format(setup->device, recipe, passphrase);
    if (ret >= 0 && pread(setup->fd, header, LUKS_NEW_HEADER_BYTES, 0) != LUKS_NEW_HEADER_BYTES) {
        ret = -EIO;
    }
    return cryptsetup_succeeded(setup, ret, "cannot make a LUKS header", errp)
               ? g_bytes_new_take(g_steal_pointer(&header), LUKS_NEW_HEADER_BYTES)
               : NULL;
}
