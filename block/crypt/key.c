/*
 * The key of an open image.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/crypt/crypt.h"

#include "util/secret.h"

const Prop crypt_props[] = {
    PROP(STRING, "key-secret", Crypt, secret, NULL, "the secret that has the passphrase"),
    PROP(SIZE, "kdf-max-work", Crypt, limits.work, "128M",
         "for all key slots: iterations of PBKDF2, and KiB that Argon2 passes over"),
    PROP(SIZE, "kdf-max-memory", Crypt, limits.memory, "2G", "for a key slot that uses Argon2"),
    {},
};

void crypt_forget_key(Crypt *crypt)
{
    g_slist_free_full(g_steal_pointer(&crypt->spare), (GDestroyNotify)xts_free);
    g_clear_pointer(&crypt->volume.key, key_free);
    g_clear_pointer(&crypt->start, g_bytes_unref);
}

/* Takes the key of @volume. */
static bool use_volume(Crypt *crypt, LuksVolume volume, Error **errp)
{
    Xts *xts = cipher_load(errp) ? xts_new(volume.key, volume.sector_size, errp) : NULL;

    if (!xts) {
        key_free(volume.key);
        return false;
    }
    WITH_BQL(); /* for the queries */

    crypt_forget_key(crypt);
    crypt->volume = volume;
    crypt->generation++;
    crypt_give_back(crypt, xts);
    return true;
}

static GBytes *read_start(LuksPlace place, Error **errp)
{
    size_t bytes = ALIGN_DOWN(MIN(place.bytes, LUKS_START_BYTES), BLOCK_SECTOR_SIZE);
    g_autofree void *start = g_malloc0(LUKS_START_BYTES);
    int ret = bytes ? block_pread(place.file, place.offset, start, bytes) : 0;

    if (ret) {
        error_set(errp, -ret, "cannot read the LUKS header");
        return NULL;
    }
    return g_bytes_new_take(g_steal_pointer(&start), LUKS_START_BYTES);
}

static Key *get_passphrase(const Crypt *crypt, Error **errp)
{
    WITH_BQL();

    return secret_get(crypt->secret, errp);
}

/* A change of the key slots leaves the key as it is, but may have removed our passphrase. */
static bool find_key(const Crypt *crypt, LuksPlace place, LuksVolume *volume, Error **errp)
{
    g_autoptr(Key) passphrase = NULL;

    if (luks_reuse_key(place, &crypt->volume, crypt->limits, volume)) {
        return true;
    }
    passphrase = get_passphrase(crypt, errp);
    return passphrase && luks_unlock(place, passphrase, crypt->limits, volume, errp);
}

bool crypt_unlock(Crypt *crypt, LuksPlace place, CryptCheck *check, Error **errp)
{
    g_autoptr(GBytes) start = read_start(place, errp);
    LuksVolume volume;

    if (!start || (crypt->start && g_bytes_equal(start, crypt->start))) {
        return start;
    }
    if (!find_key(crypt, place, &volume, errp)) {
        return false;
    }
    if (!check(place, &volume, errp)) {
        key_free(volume.key);
        return false;
    }
    if (!use_volume(crypt, volume, errp)) {
        return false;
    }
    crypt->start = g_steal_pointer(&start);
    return true;
}

bool crypt_use_random_key(Crypt *crypt, Error **errp)
{
    LuksVolume volume = { .sector_size = BLOCK_SECTOR_SIZE };

    key_forbid_dumps();
    volume.key = key_random(XTS_256_KEY_BYTES, errp);
    return volume.key && use_volume(crypt, volume, errp);
}

static Xts *take_spare(Crypt *crypt)
{
    MUTEX_GUARD(&crypt->lock);
    Xts *xts = crypt->spare ? crypt->spare->data : NULL;

    crypt->spare = g_slist_delete_link(crypt->spare, crypt->spare);
    return xts;
}

Xts *crypt_borrow(Crypt *crypt)
{
    return take_spare(crypt) ?: xts_new(crypt->volume.key, crypt->volume.sector_size, NULL);
}

void crypt_give_back(Crypt *crypt, Xts *xts)
{
    MUTEX_GUARD(&crypt->lock);

    crypt->spare = g_slist_prepend(crypt->spare, xts);
}

GBytes *crypt_new_header_like(const Crypt *crypt, Error **errp)
{
    LuksRecipe recipe = { .iterations = crypt->volume.iterations };
    g_autoptr(Key) passphrase = crypt->secret ? secret_get(crypt->secret, errp) : NULL;
    WITHOUT_BQL();

    if (!crypt->secret) {
        error_set(errp, 0, "the disk's key is ephemeral, so it has no passphrase for a new image");
    }
    return passphrase ? luks_new_header(&recipe, passphrase, errp) : NULL;
}

void crypt_describe(const Crypt *crypt, json_t *info, json_t *image)
{
    const LuksVolume *volume = &crypt->volume;
    json_t *details = json_pack("{ss si}", "format", crypt->secret ? "luks" : "ephemeral",
                                "sector-size", volume->sector_size);

    if (crypt->secret) {
        json_object_update_new(details, json_pack("{so si}", "key-secret", json_text(crypt->secret),
                                                  "version", volume->version));
    }
    if (volume->iterations) {
        json_object_set_new(details, "iterations", json_integer(volume->iterations));
    }
    json_object_set_new(info, "encrypted", json_true());
    json_object_set_new(info, "encryption", details);
    json_object_set_new(image, "encrypted", json_true());
}
