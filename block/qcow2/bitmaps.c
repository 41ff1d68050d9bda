/*
 * Persistent dirty bitmaps, on which incremental backups rely.
 *
 * The bitmaps stay in the file, marked as in use, so that a crash leaves them known to be stale.
 * One bitmap in memory collects the writes, and is merged into each enabled one when the image is
 * given up.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

#define FLAG_IN_USE BIT(0)
#define FLAG_AUTO BIT(1)
#define FLAG_EXTRA_DATA_COMPATIBLE BIT(2)
#define KNOWN_FLAGS (FLAG_IN_USE | FLAG_AUTO | FLAG_EXTRA_DATA_COMPATIBLE)
#define TYPE_DIRTY_TRACKING 1
#define ENTRY_ALL_ONES BIT(0)
#define ENTRY_ALIGN 8

#define MAX_BITMAPS 65535
#define MAX_DIRECTORY_BYTES (64 * MiB)
#define MAX_TABLE_ENTRIES BIT(22) /* of all bitmaps together */
#define MAX_GRANULARITY_BITS 31
/* Beyond this, writes are tracked more coarsely than asked, which only makes backups larger. */
#define MAX_CHANGE_BITS BIT(28)
#define WORD_BITS 64

/* Big-endian. The extra data and the name follow. */
typedef struct RawBitmap {
    uint64_t table_offset;
    uint32_t table_entries, flags;
    uint8_t type, granularity_bits;
    uint16_t name_length;
    uint32_t extra_length;
} RawBitmap;

/* One that was consistent. Those that were in use are left as they are. */
typedef struct Bitmap {
    uint64_t place; /* of its RawBitmap in the file */
    Qcow2Table table;
    uint32_t flags;
    unsigned granularity_bits;
} Bitmap;

/* The guest bytes that one cluster of @bitmap covers. */
static uint64_t cluster_coverage(const Qcow2 *s, const Bitmap *bitmap)
{
    return s->cluster_size * CHAR_BIT << bitmap->granularity_bits;
}

static uint64_t entries_needed(const Qcow2 *s, const Bitmap *bitmap)
{
    return DIV_ROUND_UP(s->size, cluster_coverage(s, bitmap));
}

/* ---- Loading ---- */

static bool claim_clusters(Qcow2 *s, Qcow2Table table, Error **errp)
{
    g_autofree uint64_t *entries = NULL;

    if (!qcow2_claim(s, "a bitmap table", table.offset, table.entries * sizeof(uint64_t), errp) ||
        !(entries = qcow2_read_table(s, table.offset, table.entries, errp))) {
        return false;
    }
    for (uint32_t i = 0; i < table.entries; i++) {
        if (entries[i] > ENTRY_ALL_ONES &&
            !qcow2_claim(s, "a bitmap", entries[i], s->cluster_size, errp)) {
            return false;
        }
    }
    return true;
}

static bool load_bitmap(Qcow2 *s, const RawBitmap *raw, uint64_t place, Error **errp)
{
    Bitmap bitmap = {
        .place = place,
        .table = { be64toh(raw->table_offset), be32toh(raw->table_entries) },
        .flags = be32toh(raw->flags),
        .granularity_bits = raw->granularity_bits,
    };

    if (raw->type != TYPE_DIRTY_TRACKING || (bitmap.flags & ~KNOWN_FLAGS) ||
        (raw->extra_length && !(bitmap.flags & FLAG_EXTRA_DATA_COMPATIBLE)) ||
        bitmap.granularity_bits < BLOCK_SECTOR_BITS ||
        bitmap.granularity_bits > MAX_GRANULARITY_BITS) {
        error_setg(errp, "it has a persistent bitmap of an unknown kind, which writes would spoil");
        error_append_hint(errp, "add read-only=on, or remove it with 'qemu-img bitmap --remove'");
        return false;
    }
    if (!(bitmap.flags & FLAG_IN_USE)) {
        if (bitmap.table.entries != entries_needed(s, &bitmap)) {
            return qcow2_damaged(errp, "a bitmap's table does not fit the disk's size");
        }
        g_array_append_val(s->bitmaps, bitmap);
    }
    return claim_clusters(s, bitmap.table, errp);
}

bool qcow2_bitmaps_load(Qcow2 *s, Error **errp)
{
    uint64_t offset = s->header.bitmap_directory_offset, bytes = s->header.bitmap_directory_bytes;
    uint64_t at = 0, table_entries = 0;

    s->bitmaps = g_array_new(false, false, sizeof(Bitmap));
    if (s->header.bitmaps > MAX_BITMAPS || bytes > MAX_DIRECTORY_BYTES) {
        return qcow2_damaged(errp, "the bitmap directory is too large");
    }
    if (!qcow2_claim(s, "the bitmap directory", offset, bytes, errp)) {
        return false;
    }
    for (uint32_t i = 0; i < s->header.bitmaps; i++) {
        uint64_t place = offset + at;
        RawBitmap raw;

        if (!qcow2_succeeded(qcow2_read_bytes(s, place, &raw, sizeof(raw)),
                             "read the bitmap directory", errp)) {
            return false;
        }
        at += ALIGN_UP(sizeof(raw) + be32toh(raw.extra_length) + be16toh(raw.name_length),
                       ENTRY_ALIGN);
        table_entries += be32toh(raw.table_entries);
        if (at > bytes || table_entries > MAX_TABLE_ENTRIES) {
            return qcow2_damaged(errp, "a bitmap is too large");
        }
        if (!load_bitmap(s, &raw, place, errp)) {
            return false;
        }
    }
    return true;
}

void qcow2_bitmaps_free(Qcow2 *s)
{
    g_clear_pointer(&s->bitmaps, g_array_unref);
    g_clear_pointer(&s->changes, g_free);
}

/* ---- Tracking ---- */

/* Also brings the length of each table up to date, which shares a word with the flags. */
int qcow2_bitmaps_set_in_use(Qcow2 *s, bool in_use)
{
    int ret = 0;

    for (unsigned i = 0; i < s->bitmaps->len && !ret; i++) {
        const Bitmap *bitmap = &g_array_index(s->bitmaps, Bitmap, i);
        uint32_t fields[] = { htobe32(bitmap->table.entries),
                              htobe32(bitmap->flags | (in_use ? FLAG_IN_USE : 0)) };

        ret = qcow2_patch(s, bitmap->place + offsetof(RawBitmap, table_entries), fields,
                          sizeof(fields));
    }
    return ret || !s->bitmaps->len ? ret : qcow2_sync(s);
}

void qcow2_bitmaps_track(Qcow2 *s)
{
    unsigned bits = UINT_MAX;

    g_clear_pointer(&s->changes, g_free);
    for (unsigned i = 0; i < s->bitmaps->len; i++) {
        const Bitmap *bitmap = &g_array_index(s->bitmaps, Bitmap, i);

        if (bitmap->flags & FLAG_AUTO) {
            bits = MIN(bits, bitmap->granularity_bits);
        }
    }
    if (bits == UINT_MAX) {
        return;
    }
    while (s->size >> bits > MAX_CHANGE_BITS) {
        bits++;
    }
    s->change_bits = bits;
    s->changes = g_new0(uint64_t, (s->size >> bits) / WORD_BITS + 1);
}

void qcow2_bitmaps_mark(Qcow2 *s, uint64_t offset, uint64_t bytes)
{
    uint64_t last = (offset + bytes - 1) >> s->change_bits;

    for (uint64_t bit = offset >> s->change_bits; bit <= last;) {
        uint64_t *word = &s->changes[bit / WORD_BITS];
        uint64_t count = MIN(WORD_BITS - bit % WORD_BITS, last + 1 - bit);
        uint64_t mask = UINT64_MAX >> (WORD_BITS - count) << bit % WORD_BITS;

        if (~load_relaxed(word) & mask) {
            atomic_or(word, mask);
        }
        bit += count;
    }
}

/* ---- Storing ---- */

/* The first changed offset from @offset on, or something past @end. */
static uint64_t next_change(const Qcow2 *s, uint64_t offset, uint64_t end)
{
    while (offset < end) {
        uint64_t bit = offset >> s->change_bits;
        uint64_t rest = s->changes[bit / WORD_BITS] >> bit % WORD_BITS;

        if (rest) {
            return MAX(offset, (bit + __builtin_ctzll(rest)) << s->change_bits);
        }
        offset = ALIGN_UP(bit + 1, WORD_BITS) << s->change_bits;
    }
    return offset;
}

/* Merge the changes into the cluster that the table's entry @index, now @entry, describes. */
static int store_cluster(Qcow2 *s, const Bitmap *bitmap, uint64_t index, uint64_t entry)
{
    uint64_t start = index * cluster_coverage(s, bitmap), offset = entry;
    uint64_t end = MIN(start + cluster_coverage(s, bitmap), s->size);
    uint64_t at = next_change(s, start, end);
    g_autofree uint8_t *bits = NULL;
    Qcow2Extent extent = { 0 };
    int ret;

    if (at >= end || entry == ENTRY_ALL_ONES) {
        return 0;
    }
    bits = qcow2_buffer(s->cluster_size);
    ret =
        entry ? block_pread(s->file, entry, bits, s->cluster_size) : qcow2_allocate(s, 1, &extent);
    if (ret) {
        return ret;
    }
    while (at < end) {
        uint64_t bit = (at - start) >> bitmap->granularity_bits;

        bits[bit / CHAR_BIT] |= BIT(bit % CHAR_BIT);
        at = next_change(s, start + ((bit + 1) << bitmap->granularity_bits), end);
    }
    if (!entry) {
        offset = extent.first << s->cluster_bits;
        qcow2_set_metadata(s, extent, true);
        ret = qcow2_patch_word(s, bitmap->table.offset + index * sizeof(entry), offset);
    }
    return ret ? ret : block_pwrite(s->file, offset, bits, s->cluster_size);
}

/* The directory gets the table's new length later: an old one with the new place only leaks. */
static int grow_table(Qcow2 *s, Bitmap *bitmap, const uint64_t *entries)
{
    Qcow2Table old = bitmap->table;
    uint64_t needed = entries_needed(s, bitmap), offset = 0;
    int ret = needed > MAX_TABLE_ENTRIES
                  ? -EFBIG
                  : qcow2_allocate_table(s, needed * sizeof(uint64_t), &offset);

    ret = ret ? ret : qcow2_write_table(s, offset, entries, old.entries);
    ret = ret ? ret : qcow2_sync(s);
    ret =
        ret ? ret : qcow2_patch_word(s, bitmap->place + offsetof(RawBitmap, table_offset), offset);
    ret = ret ? ret : qcow2_sync(s);
    if (!ret) {
        bitmap->table = (Qcow2Table){ offset, needed };
        qcow2_release(s, qcow2_extent(s, old.offset, old.entries * sizeof(uint64_t)));
    }
    return ret;
}

static int store_bitmap(Qcow2 *s, Bitmap *bitmap)
{
    uint32_t count = bitmap->table.entries;
    g_autofree uint64_t *entries = qcow2_read_table(s, bitmap->table.offset, count, NULL);
    int ret = entries ? 0 : -EIO;

    if (!ret && count < entries_needed(s, bitmap)) {
        ret = grow_table(s, bitmap, entries);
    }
    for (uint32_t i = 0; i < bitmap->table.entries && (bitmap->flags & FLAG_AUTO) && !ret; i++) {
        ret = store_cluster(s, bitmap, i, i < count ? entries[i] : 0);
    }
    return ret;
}

int qcow2_bitmaps_store(Qcow2 *s)
{
    int ret = 0;

    for (unsigned i = 0; i < s->bitmaps->len && !ret; i++) {
        ret = store_bitmap(s, &g_array_index(s->bitmaps, Bitmap, i));
    }
    return ret || !s->bitmaps->len ? ret : qcow2_sync(s);
}
