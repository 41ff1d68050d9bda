/*
 * Gets the key out of a LUKS header.
 *
 * Nobody vouches for the header. So the library sees only a bounded part of it, and tries only the
 * key slots whose cipher and cost are known to be harmless. For a cipher that it lacks, it would
 * turn to the kernel's device mapper.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/crypt/cryptsetup.h"

#include "block/encryption.h"
#include "util/cipher.h"

/* LUKS2's text is padded with zeroes, so one that ends before this is whole. */
#define METADATA_BYTES (512 * KiB)
/* Twice LUKS2's largest area for key slots. */
#define MAX_HEADER_BYTES (256 * MiB)
/* 4,000 stripes of the longest key. */
#define SLOT_BYTES (256 * KiB)
#define ARGON2_MAX_LANES 16
/* Each pass starts threads, which cost as much as this. */
#define ARGON2_LEAST_KIB 16384

/* The start of a header of version 1. It is big-endian. */
typedef struct RawLuks1 {
    char magic[8]; /* with the version */
    char cipher[32], mode[32], hash[32];
    uint32_t data_sector, key_bytes;
    char digest[20], digest_salt[32];
    uint32_t digest_iterations;
} RawLuks1;

typedef struct Attempt {
    Cryptsetup *setup;
    LuksPlace place;
    const Key *passphrase;
    LuksLimits left;
    uint64_t digest_work; /* to check the key of one slot */
    unsigned tried;
    Error *skipped; /* why the first slot was that could not be tried */
} Attempt;

static bool copy_in(Attempt *a, uint64_t offset, uint64_t bytes, Error **errp)
{
    uint64_t start = MIN(ALIGN_DOWN(offset, BLOCK_SECTOR_SIZE), a->place.bytes);
    int ret = cryptsetup_copy_in(a->setup, a->place, start, MIN(bytes, a->place.bytes - start));

    return !ret || error_setg_errno(errp, -ret, "cannot read the LUKS header");
}

/* ---- The volume ---- */

static bool load(Attempt *a, Error **errp)
{
    int ret = libcryptsetup.crypt_load(a->setup->device, CRYPT_LUKS, NULL);

    if (ret >= 0) {
        return true;
    }
    if (g_strcmp0(block_probe_fd(a->setup->fd), "luks") != 0) {
        error_setg(errp, "it has no LUKS header");
        error_append_hint(errp, "'qemu-img info' shows its format");
        return false;
    }
    cryptsetup_succeeded(a->setup, ret, "its LUKS header is damaged", errp);
    error_append_hint(errp, "restore the header, or try 'cryptsetup repair' on a copy");
    return false;
}

static bool refuse_feature(const char *feature, Error **errp)
{
    g_autofree char *printable = g_strescape(feature, NULL);

    return error_setg(errp, "LUKS with %s is not supported", printable);
}

static bool check_cipher(const char *cipher, const char *mode, Error **errp)
{
    g_autofree char *feature = g_strdup_printf("the cipher %s-%s", cipher, mode);

    if (!g_str_equal(cipher, LUKS_CIPHER) || !g_str_equal(mode, LUKS_MODE)) {
        refuse_feature(feature, errp);
        error_append_hint(errp, "'cryptsetup reencrypt --cipher " LUKS_CIPHER "-" LUKS_MODE
                                " --key-size 512' changes it");
        return false;
    }
    return true;
}

static bool has_text(json_t *object, const char *key, const char *text)
{
    return !g_strcmp0(opts_text(object, key), text);
}

static bool check_segments(json_t *metadata, Error **errp)
{
    json_t *segments = json_object_get(metadata, "segments"),
           *data = json_object_get(segments, "0");
    json_t *needs = json_object_get(json_object_get(metadata, "config"), "requirements");

    if (json_object_size(segments) != 1 || json_array_size(json_object_get(needs, "mandatory"))) {
        error_setg(errp, "it is being reencrypted, or needs an unknown feature of LUKS2");
        error_append_hint(errp, "'cryptsetup luksDump' shows which; 'cryptsetup reencrypt "
                                "--resume-only' finishes the first");
        return false;
    }
    if (!has_text(data, "type", "crypt") || !has_text(data, "iv_tweak", "0")) {
        return refuse_feature("a segment of another kind", errp);
    }
    if (json_object_get(data, "integrity")) {
        return refuse_feature("integrity protection", errp);
    }
    return has_text(data, "size", "dynamic") || refuse_feature("a fixed size", errp);
}

static bool inspect_luks2(Attempt *a, Error **errp)
{
    g_autoptr(json_t) metadata = NULL;
    const char *text, *id;
    json_t *digest;

    if (libcryptsetup.crypt_dump_json(a->setup->device, &text, 0) < 0 ||
        !(metadata = json_loads(text, 0, NULL))) {
        return error_setg(errp, "its LUKS header is damaged: the metadata are malformed");
    }
    json_object_foreach (json_object_get(metadata, "digests"), id, digest) {
        json_t *count = json_object_get(digest, "iterations");
        uint64_t work = json_is_integer(count) ? (uint64_t)json_integer_value(count) : UINT32_MAX;

        a->digest_work = MAX(a->digest_work, MIN(work, UINT32_MAX));
    }
    return check_segments(metadata, errp);
}

static bool read_luks1(int fd, uint64_t offset, RawLuks1 *raw)
{
    return pread(fd, raw, sizeof(*raw), (off_t)offset) == sizeof(*raw) &&
           !memcmp(raw->magic, "LUKS\xba\xbe\0\1", sizeof(raw->magic));
}

/* The library does not tell this number. */
static bool inspect_luks1(Attempt *a, Error **errp)
{
    RawLuks1 raw;

    if (!read_luks1(a->setup->fd, 0, &raw)) {
        return error_setg(errp, "cannot read the LUKS header");
    }
    a->digest_work = be32toh(raw.digest_iterations);
    return true;
}

bool block_check_luks_cipher(int fd, uint64_t offset, Error **errp)
{
    RawLuks1 raw;

    if (!read_luks1(fd, offset, &raw)) {
        return true;
    }
    raw.cipher[sizeof(raw.cipher) - 1] = raw.mode[sizeof(raw.mode) - 1] = '\0';
    return check_cipher(raw.cipher, raw.mode, errp) &&
           (xts_takes_key(be32toh(raw.key_bytes)) || refuse_feature("this size of key", errp));
}

static bool inspect(Attempt *a, LuksVolume *volume, Error **errp)
{
    struct crypt_device *device = a->setup->device;

    volume->version = g_strcmp0(libcryptsetup.crypt_get_type(device), CRYPT_LUKS1) ? 2 : 1;
    if (!(volume->version == 1 ? inspect_luks1 : inspect_luks2)(a, errp) ||
        !check_cipher(libcryptsetup.crypt_get_cipher(device) ?: "",
                      libcryptsetup.crypt_get_cipher_mode(device) ?: "", errp)) {
        return false;
    }
    volume->sector_size = libcryptsetup.crypt_get_sector_size(device);
    volume->data_offset = libcryptsetup.crypt_get_data_offset(device) * BLOCK_SECTOR_SIZE;
    return (is_power_of_2(volume->sector_size) && volume->sector_size >= BLOCK_SECTOR_SIZE &&
            volume->sector_size <= XTS_MAX_SECTOR_BYTES) ||
           refuse_feature("this sector size", errp);
}

/* Sets the .setup of @a, also if it fails later. */
static bool read_volume(Attempt *a, LuksVolume *volume, Error **errp)
{
    *volume = (LuksVolume){ 0 };
    a->place.bytes = ALIGN_DOWN(MIN(a->place.bytes, MAX_HEADER_BYTES), BLOCK_SECTOR_SIZE);
    a->setup = cryptsetup_open(a->place.bytes, errp);
    return a->setup && copy_in(a, 0, METADATA_BYTES, errp) && load(a, errp) &&
           inspect(a, volume, errp);
}

static void attempt_clear(Attempt *a)
{
    g_clear_pointer(&a->setup, cryptsetup_close);
    g_clear_pointer(&a->skipped, error_free);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Attempt, attempt_clear)

bool luks_reuse_key(LuksPlace place, const LuksVolume *held, LuksLimits limits, LuksVolume *volume)
{
    g_auto(Attempt) a = { .place = place };
    const Key *key = held->key;

    if (!key || !read_volume(&a, volume, NULL) || a.digest_work > limits.work ||
        libcryptsetup.crypt_volume_key_verify(a.setup->device, key->bytes, key->length) < 0) {
        return false;
    }
    volume->key = key_from(key->bytes, key->length);
    volume->iterations = held->iterations;
    return true;
}

/* ---- Its key slots ---- */

static bool check_slot_cipher(struct crypt_device *device, int slot, Error **errp)
{
    size_t own_bytes = 0;
    const char *cipher = libcryptsetup.crypt_keyslot_get_encryption(device, slot, &own_bytes);

    return (!g_strcmp0(cipher, LUKS_CIPHER "-" LUKS_MODE) && xts_takes_key(own_bytes) &&
            xts_takes_key(libcryptsetup.crypt_keyslot_get_key_size(device, slot))) ||
           error_setg(errp, "key slot %d uses neither AES-128 nor AES-256 in " LUKS_MODE, slot);
}

static bool charge(Attempt *a, int slot, const struct crypt_pbkdf_type *kdf, Error **errp)
{
    bool is_argon2 = g_strcmp0(kdf->type, CRYPT_KDF_PBKDF2) != 0;
    uint64_t work =
        a->digest_work +
        (uint64_t)kdf->iterations * (is_argon2 ? MAX(kdf->max_memory_kb, ARGON2_LEAST_KIB) : 1);

    if (kdf->parallel_threads > ARGON2_MAX_LANES) {
        return error_setg(errp, "key slot %d needs more than %d threads", slot, ARGON2_MAX_LANES);
    }
    if (kdf->max_memory_kb * KiB > a->left.memory) {
        error_setg(errp, "key slot %d needs %" PRIu32 " KiB of memory, which is over the limit",
                   slot, kdf->max_memory_kb);
        error_append_hint(errp, "if you trust the image, raise kdf-max-memory");
        return false;
    }
    if (work > a->left.work) {
        error_setg(errp, "key slot %d would take too long: it needs %" PRIu64 " units of work",
                   slot, work);
        error_append_hint(errp, "if you trust the image, raise kdf-max-work");
        return false;
    }
    a->left.work -= work;
    return true;
}

/* Sets the key of @volume if the passphrase is the slot's. False if that cannot be told. */
static bool try_slot(Attempt *a, int slot, LuksVolume *volume, Error **errp)
{
    struct crypt_device *device = a->setup->device;
    g_autofree char *failure = g_strdup_printf("cannot open key slot %d", slot);
    g_autoptr(Key) key = key_new(XTS_256_KEY_BYTES);
    struct crypt_pbkdf_type kdf = { 0 };
    uint64_t offset = 0, length;
    int ret = libcryptsetup.crypt_keyslot_get_pbkdf(device, slot, &kdf)
                  ?: libcryptsetup.crypt_keyslot_area(device, slot, &offset, &length);

    if (!cryptsetup_succeeded(a->setup, ret, failure, errp) ||
        !check_slot_cipher(device, slot, errp) || !charge(a, slot, &kdf, errp) ||
        !copy_in(a, offset, SLOT_BYTES, errp)) {
        return false;
    }
    ret = libcryptsetup.crypt_volume_key_get(device, slot, key->bytes, &key->length,
                                             a->passphrase->bytes, a->passphrase->length);
    if (ret >= 0 && xts_takes_key(key->length)) {
        volume->key = g_steal_pointer(&key);
        volume->iterations = g_strcmp0(kdf.type, CRYPT_KDF_PBKDF2)
                                 ? 0
                                 : CLAMP(kdf.iterations, LUKS_MIN_ITERATIONS, LUKS_MAX_ITERATIONS);
    }
    return cryptsetup_succeeded(a->setup, ret == -EPERM ? 0 : ret, failure, errp);
}

/* An unbound slot has some other key than that of the data. */
static void try_slots(Attempt *a, crypt_keyslot_priority priority, LuksVolume *volume)
{
    struct crypt_device *device = a->setup->device;
    int count = libcryptsetup.crypt_keyslot_max(libcryptsetup.crypt_get_type(device));

    for (int slot = 0; slot < count && !volume->key; slot++) {
        crypt_keyslot_info state = libcryptsetup.crypt_keyslot_status(device, slot);

        if ((state == CRYPT_SLOT_ACTIVE || state == CRYPT_SLOT_ACTIVE_LAST) &&
            libcryptsetup.crypt_keyslot_get_priority(device, slot) == priority) {
            a->tried += try_slot(a, slot, volume, a->skipped ? NULL : &a->skipped);
        }
    }
}

static bool explain_failure(Attempt *a, Error **errp)
{
    const Key *passphrase = a->passphrase;

    if (a->skipped) {
        error_prepend(&a->skipped, "%s", a->tried ? "the passphrase opens no other, and " : "");
        error_propagate(errp, g_steal_pointer(&a->skipped));
    } else if (!a->tried) {
        error_set(errp, 0, "its LUKS header has no key slot in use");
    } else {
        error_set(errp, 0, "the passphrase is wrong: it opens no key slot");
        if (passphrase->length && passphrase->bytes[passphrase->length - 1] == '\n') {
            error_append_hint(errp, "the secret ends in a newline, which counts as part of it");
        }
    }
    return false;
}

bool luks_unlock(LuksPlace place, const Key *passphrase, LuksLimits limits, LuksVolume *volume,
                 Error **errp)
{
    g_auto(Attempt) a = { NULL, place, passphrase, limits };

    if (!read_volume(&a, volume, errp)) {
        return false;
    }
    try_slots(&a, CRYPT_SLOT_PRIORITY_PREFER, volume);
    try_slots(&a, CRYPT_SLOT_PRIORITY_NORMAL, volume);
    return volume->key || explain_failure(&a, errp);
}
