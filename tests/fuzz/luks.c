/*
 * Fuzzes the luks driver with hostile headers.
 *
 * An input that starts with a brace is the JSON of LUKS2, and gets a valid checksum. In it, @SALT,
 * @DIGEST and @PEPPER stand for the values that make its key slot open. Any other input is laid
 * over a valid header of LUKS1, with exclusive or.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/crypt/luks.h"
#include "tests/fuzz/peer.h"
#include "util/object.h"

#include <fcntl.h>

#define PASSPHRASE "fuzz"
#define IMAGE_BYTES (LUKS_NEW_HEADER_BYTES + 64 * KiB)
#define SLOT_BYTES (256 * KiB)
#define SALT_BYTES 32

#define LUKS1_BYTES 4096 /* its first slot follows */
#define LUKS1_DIGEST_AT 112
#define LUKS1_DIGEST_BYTES 20
#define LUKS1_DIGEST_SALT_AT 132
#define LUKS1_SLOT_SALT_AT 216

#define LUKS2_BYTES 16384 /* of each of two copies; the slot follows */
#define LUKS2_SIZE_AT 8
#define LUKS2_HASH_AT 72
#define LUKS2_CHECKSUM_AT 448
#define LUKS2_TEXT_AT 4096

static const guchar *valid;
static int image_fd;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    g_autoptr(json_t) secret =
        json_pack("{ss ss ss}", "qom-type", "secret", "id", "key", "data", PASSPHRASE);
    g_autoptr(Key) passphrase = key_from(PASSPHRASE, strlen(PASSPHRASE));
    LuksRecipe recipe = { .iterations = LUKS_MIN_ITERATIONS };
    GBytes *header;

    peer_init();
    object_set_select(object_set_new());
    MUST(object_add(secret, &err));
    MUST((image_fd = open(peer_path("image"), O_RDWR | O_CREAT | O_CLOEXEC, 0600)) >= 0);
    WITHOUT_BQL();

    MUST(header = luks_new_header(&recipe, passphrase, &err));
    valid = g_bytes_unref_to_data(header, &(size_t){ 0 });
    return 0;
}

static void put(const void *data, size_t size, off_t offset)
{
    MUST(pwrite(image_fd, data, size, offset) == (ssize_t)size);
}

static void write_luks1(const uint8_t *data, size_t size)
{
    uint8_t header[LUKS1_BYTES];

    for (size_t i = 0; i < sizeof(header); i++) {
        header[i] = valid[i] ^ (i < size ? data[i] : 0);
    }
    put(header, sizeof(header), 0);
    put(valid + LUKS1_BYTES, SLOT_BYTES, LUKS1_BYTES);
}

static void fill_in(GString *text, const char *name, size_t offset, size_t bytes)
{
    g_autofree char *value = g_base64_encode(valid + offset, bytes);

    g_string_replace(text, name, value, 1);
}

static void write_luks2(const uint8_t *data, size_t size)
{
    g_autoptr(GString) text = g_string_new_len((const char *)data, (gssize)size);
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    uint8_t header[LUKS2_BYTES] = "LUKS\xba\xbe\0\2";

    fill_in(text, "@SALT", LUKS1_SLOT_SALT_AT, SALT_BYTES);
    fill_in(text, "@DIGEST", LUKS1_DIGEST_AT, LUKS1_DIGEST_BYTES);
    fill_in(text, "@PEPPER", LUKS1_DIGEST_SALT_AT, SALT_BYTES);
    memcpy(header + LUKS2_SIZE_AT, &(uint64_t){ htobe64(LUKS2_BYTES) }, sizeof(uint64_t));
    memcpy(header + LUKS2_HASH_AT, "sha256", sizeof("sha256"));
    memcpy(header + LUKS2_TEXT_AT, text->str, MIN(text->len, LUKS2_BYTES - LUKS2_TEXT_AT));
    g_checksum_update(checksum, header, sizeof(header));
    g_checksum_get_digest(checksum, header + LUKS2_CHECKSUM_AT,
                          &(size_t){ LUKS2_TEXT_AT - LUKS2_CHECKSUM_AT });
    put(header, sizeof(header), 0);
    put(valid + LUKS1_BYTES, SLOT_BYTES, (off_t)2 * LUKS2_BYTES);
}

/* The disk lies inside the file, and behind its header. */
static void use(BlockNode *node)
{
    uint64_t size = block_node_size(node);
    char data[BLOCK_SECTOR_SIZE] = "data", found[BLOCK_SECTOR_SIZE];

    if (size) {
        MUST(!block_pwrite(node, 0, data, sizeof(data)));
        MUST(!block_pwrite(node, size - sizeof(data), data, sizeof(data)));
        MUST(block_node_set_active(node, false, &err) && block_node_set_active(node, true, &err));
        MUST(!block_pread(node, size - sizeof(found), found, sizeof(found)));
        g_assert_cmpmem(found, sizeof(found), data, sizeof(data));
    }
    g_assert_cmpint(lseek(image_fd, 0, SEEK_END), ==, IMAGE_BYTES);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(json_t) opts =
        json_pack("{ss ss ss ss ss s{ss ss}}", "driver", "luks", "node-name", "disk", "key-secret",
                  "key", "kdf-max-work", "128k", "kdf-max-memory", "4M", "file", "driver", "file",
                  "filename", peer_path("image"));
    g_autoptr(Error) error = NULL;
    BlockNode *node;

    peer_wipe(image_fd, IMAGE_BYTES);
    (size && *data == '{' ? write_luks2 : write_luks1)(data, size);
    node = block_node_add(opts, &error);
    g_assert_true(!node != !error);
    if (node) {
        use(node);
    }
    MUST(block_close_all(&err));
    peer_run_pending();
    return 0;
}
