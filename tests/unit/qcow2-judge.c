/*
 * Does in a millisecond what qemu-img's check and convert do in thirty. It leaves out bitmaps.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/unit/qcow2-judge.h"

#include <libdeflate.h>
#include <stdbool.h>
#include <string.h>

#define SECTOR UINT64_C(512)
#define OFFSET_MASK UINT64_C(0x00fffffffffffe00)
#define COPIED (UINT64_C(1) << 63)
#define COMPRESSED (UINT64_C(1) << 62)
#define EXTENDED_L2 16

typedef struct Image {
    const GByteArray *file;
    Xts *xts;
    uint64_t cluster_size, entry_size;
    unsigned *uses; /* of each cluster of the file, and of one more */
    bool damaged;
} Image;

static uint64_t number(const Image *image, uint64_t offset, unsigned bytes)
{
    uint64_t value = 0;

    for (uint64_t at = offset; at < offset + bytes; at++) {
        value = value << 8 | (at < image->file->len ? image->file->data[at] : 0);
    }
    return value;
}

static uint64_t refcount(const Image *image, uint64_t offset)
{
    unsigned bytes = (1u << number(image, 96, 4)) / 8;
    uint64_t cluster = offset / image->cluster_size, per_block = image->cluster_size / bytes;
    uint64_t slot = cluster / per_block * 8, block = 0;

    if (slot < number(image, 56, 4) * image->cluster_size) {
        block = number(image, number(image, 48, 8) + slot, 8);
    }
    return block ? number(image, block + cluster % per_block * bytes, bytes) : 0;
}

static void use(Image *image, uint64_t offset, uint64_t bytes)
{
    image->damaged |= offset + bytes >= image->file->len + image->cluster_size;
    for (uint64_t at = offset - offset % image->cluster_size;
         at < offset + bytes && !image->damaged; at += image->cluster_size) {
        image->damaged = ++image->uses[at / image->cluster_size] > refcount(image, at);
    }
}

static void use_cluster(Image *image, uint64_t entry, bool active)
{
    uint64_t offset = entry & OFFSET_MASK;

    if (offset) {
        use(image, offset, image->cluster_size);
        image->damaged |= offset % image->cluster_size ||
                          (active && (entry & COPIED) && refcount(image, offset) != 1);
    }
}

/* Returns the length. */
static uint64_t locate_compressed(const Image *image, uint64_t entry, uint64_t *offset)
{
    unsigned bits = 70 - number(image, 20, 4);

    *offset = entry & ((UINT64_C(1) << bits) - 1);
    return (((entry & (COMPRESSED - 1)) >> bits) + 1) * SECTOR - *offset % SECTOR;
}

static void use_tables(Image *image, uint64_t l1, uint64_t l1_size, bool active)
{
    use(image, l1, l1_size * 8);
    for (uint64_t i = 0; i < l1_size && !image->damaged; i++) {
        uint64_t l1_entry = number(image, l1 + i * 8, 8), table = l1_entry & OFFSET_MASK, offset;

        use_cluster(image, l1_entry, active);
        for (uint64_t at = 0; table && at < image->cluster_size; at += image->entry_size) {
            uint64_t entry = number(image, table + at, 8);

            if (entry & COMPRESSED) {
                uint64_t bytes = locate_compressed(image, entry, &offset);

                use(image, offset, bytes);
            } else {
                use_cluster(image, entry, active);
            }
        }
    }
}

static void use_all(Image *image)
{
    uint64_t reftable = number(image, 48, 8), bytes = number(image, 56, 4) * image->cluster_size;
    uint64_t first = number(image, 64, 8), at = first;

    use(image, 0, image->cluster_size);
    use(image, reftable, bytes);
    for (uint64_t slot = 0; slot < bytes && !image->damaged; slot += 8) {
        use_cluster(image, number(image, reftable + slot, 8), false);
    }
    use_tables(image, number(image, 40, 8), number(image, 36, 4), true);
    for (uint64_t left = number(image, 60, 4); left && !image->damaged; left--) {
        use_tables(image, number(image, at, 8), number(image, at + 8, 4), false);
        at +=
            40 + number(image, at + 12, 2) + number(image, at + 14, 2) + number(image, at + 36, 4);
        at += -at % 8;
    }
    use(image, first, at - first);
}

static uint64_t word_at(const uint8_t *data, size_t length, uint64_t offset)
{
    uint64_t word = 0;

    if (offset + sizeof(word) <= length) {
        memcpy(&word, data + offset, sizeof(word));
    }
    return word;
}

static uint64_t data_word(const Image *image, uint64_t offset)
{
    uint64_t sector[SECTOR / sizeof(uint64_t)];

    /* The first word depends on no more than the first block. */
    sector[0] = word_at(image->file->data, image->file->len, offset);
    if (image->xts) {
        memset(sector + 1, 0, SECTOR - sizeof(*sector));
        sector[1] = word_at(image->file->data, image->file->len, offset + sizeof(*sector));
        g_assert_cmpint(xts_decrypt(image->xts, offset, sector, SECTOR), ==, 0);
    }
    return sector[0];
}

static uint8_t *inflate_cluster(Image *image, uint64_t entry)
{
    struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
    uint64_t offset, bytes = locate_compressed(image, entry, &offset);
    uint8_t *data = g_malloc0(image->cluster_size);

    image->damaged |= offset >= image->file->len ||
                      libdeflate_deflate_decompress(inflater, image->file->data + offset,
                                                    MIN(bytes, image->file->len - offset), data,
                                                    image->cluster_size, NULL);
    libdeflate_free_decompressor(inflater);
    return data;
}

static void read_cluster(Image *image, uint64_t cluster, GBytes *backing, GArray *words)
{
    uint64_t per_table = image->cluster_size / image->entry_size, index = cluster / per_table;
    uint64_t table = index < number(image, 36, 4)
                         ? number(image, number(image, 40, 8) + index * 8, 8) & OFFSET_MASK
                         : 0;
    uint64_t place = table + cluster % per_table * image->entry_size;
    uint64_t entry = table ? number(image, place, 8) : 0;
    uint64_t bitmap = entry & 1 ? (uint64_t)UINT32_MAX << 32 : entry & OFFSET_MASK ? UINT32_MAX : 0;
    g_autofree uint8_t *inflated = entry & COMPRESSED ? inflate_cluster(image, entry) : NULL;

    if (table && image->entry_size > 8) {
        bitmap = number(image, place + 8, 8);
    }
    for (uint64_t at = 0; at < image->cluster_size; at += SECTOR) {
        uint64_t state = bitmap >> (at * 32 / image->cluster_size), word = 0;

        if (inflated) {
            word = word_at(inflated, image->cluster_size, at);
        } else if (state & 1) {
            word = data_word(image, (entry & OFFSET_MASK) + at);
        } else if (!(state >> 32 & 1) && number(image, 8, 8)) {
            word = word_at(g_bytes_get_data(backing, NULL), g_bytes_get_size(backing),
                           cluster * image->cluster_size + at);
        }
        g_array_append_val(words, word);
    }
}

GArray *qcow2_judge(const GByteArray *file, GBytes *backing, Xts *xts)
{
    g_autoptr(GArray) words = g_array_new(false, false, sizeof(uint64_t));
    Image image = { file, xts };

    image.cluster_size = UINT64_C(1) << number(&image, 20, 4);
    image.entry_size = number(&image, 72, 8) & EXTENDED_L2 ? 16 : 8;
    image.uses = g_new0(unsigned, file->len / image.cluster_size + 2);
    use_all(&image);
    for (uint64_t i = 0; i < number(&image, 24, 8) / image.cluster_size && !image.damaged; i++) {
        read_cluster(&image, i, backing, words);
    }
    g_free(image.uses);
    return image.damaged ? NULL : g_steal_pointer(&words);
}
