/*
 * Persistent dirty bitmaps. The node has them, and the image only stores them.
 *
 * While the image is written they are marked as in use there, so that a crash leaves them known to
 * be stale. When it is given up, they are written to new clusters, and the header then leads to
 * those.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/dirty.h"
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
#define MAX_GRANULARITY_BITS 31
/* Of all bitmaps together. */
#define MAX_TABLE_ENTRIES BIT(22)
#define MAX_MEMORY_BYTES GiB

/* Big-endian. The extra data and the name follow. */
typedef struct RawBitmap {
    uint64_t table_offset;
    uint32_t table_entries, flags;
    uint8_t type, granularity_bits;
    uint16_t name_length;
    uint32_t extra_length;
} RawBitmap;

/* What the file has. */
struct Qcow2Bitmaps {
    GByteArray *directory;
    GArray *clusters; /* Qcow2Extent: of the directory, the tables and the bits */
    Error *problem;   /* why a read-only image cannot become writable */
};

static Qcow2Bitmaps *stored_new(void)
{
    Qcow2Bitmaps stored = { g_byte_array_new(), g_array_new(false, false, sizeof(Qcow2Extent)) };

    return g_memdup2(&stored, sizeof(stored));
}

static void stored_free(Qcow2Bitmaps *stored)
{
    g_byte_array_unref(stored->directory);
    g_array_unref(stored->clusters);
    error_free(stored->problem);
    g_free(stored);
}

static uint64_t entry_bytes(const RawBitmap *raw)
{
    return ALIGN_UP(sizeof(*raw) + be32toh(raw->extra_length) + be16toh(raw->name_length),
                    ENTRY_ALIGN);
}

#define FOREACH_ENTRY(raw, stored)                                                                 \
    for (size_t at_ = 0; at_ < (stored)->directory->len &&                                         \
                         ((raw) = (RawBitmap *)((stored)->directory->data + at_), true);           \
         at_ += entry_bytes(raw))

static char *entry_name(const RawBitmap *raw)
{
    return g_strndup((const char *)(raw + 1) + be32toh(raw->extra_length),
                     be16toh(raw->name_length));
}

static uint64_t entries_needed(const Qcow2 *s, unsigned shift)
{
    return DIV_ROUND_UP(s->size, s->cluster_size * CHAR_BIT << shift);
}

static uint64_t memory_needed(const Qcow2 *s, unsigned shift)
{
    return (s->size >> shift) / CHAR_BIT;
}

static void note_clusters(const Qcow2 *s, Qcow2Bitmaps *stored, uint64_t offset, uint64_t bytes)
{
    Qcow2Extent extent = qcow2_extent(s, offset, bytes);

    g_array_append_val(stored->clusters, extent);
}

/* ---- Loading ---- */

static bool claim(Qcow2 *s, const char *what, uint64_t offset, uint64_t bytes, Error **errp)
{
    note_clusters(s, s->bitmaps, offset, bytes);
    return qcow2_claim(s, what, offset, bytes, errp);
}

static bool load_cluster(Qcow2 *s, uint64_t index, uint64_t entry, Bits *bits, Error **errp)
{
    uint64_t count = s->cluster_size / sizeof(uint64_t), first = index * count;
    uint64_t coverage = s->cluster_size * CHAR_BIT << bits->shift;
    g_autofree uint64_t *words = NULL;

    if (entry == ENTRY_ALL_ONES) {
        bits_set(bits, index * coverage, coverage);
        return true;
    }
    words = qcow2_buffer(s->cluster_size);
    if (!qcow2_succeeded(block_pread(s->file, entry, words, s->cluster_size), "read a bitmap",
                         errp)) {
        return false;
    }
    for (uint64_t i = 0; i < count; i++) {
        bits_or_word(bits, first + i, words[i]);
    }
    return true;
}

/* With no @bits, only claim its clusters. */
static bool load_table(Qcow2 *s, const RawBitmap *raw, Bits *bits, Error **errp)
{
    Qcow2Table table = { be64toh(raw->table_offset), be32toh(raw->table_entries) };
    g_autofree uint64_t *entries = NULL;

    if (!claim(s, "a bitmap table", table.offset, table.entries * sizeof(uint64_t), errp) ||
        !(entries = qcow2_read_table(s, table.offset, table.entries, errp))) {
        return false;
    }
    for (uint32_t i = 0; i < table.entries; i++) {
        if ((entries[i] > ENTRY_ALL_ONES &&
             !claim(s, "a bitmap", entries[i], s->cluster_size, errp)) ||
            (entries[i] && bits && !load_cluster(s, i, entries[i], bits, errp))) {
            return false;
        }
    }
    return true;
}

static bool refuse_bitmap(const char *what, Error **errp)
{
    error_setg(errp, "it has %s, which writes would spoil", what);
    error_append_hint(errp, "add read-only=on, or remove it with 'qemu-img bitmap --remove'");
    return false;
}

static bool check_directory(Qcow2 *s, Error **errp)
{
    const GByteArray *directory = s->bitmaps->directory;
    uint64_t at = 0, table_entries = 0, memory = 0;

    for (uint32_t i = 0; i < s->header.bitmaps; i++) {
        const RawBitmap *raw = (RawBitmap *)(directory->data + at);

        if (at + sizeof(*raw) > directory->len || (at += entry_bytes(raw)) > directory->len ||
            (table_entries += be32toh(raw->table_entries)) > MAX_TABLE_ENTRIES) {
            return qcow2_damaged(errp, "a bitmap is too large");
        }
        uint32_t flags = be32toh(raw->flags);

        if (raw->type != TYPE_DIRTY_TRACKING || (flags & ~KNOWN_FLAGS) ||
            (raw->extra_length && !(flags & FLAG_EXTRA_DATA_COMPATIBLE)) ||
            raw->granularity_bits < BLOCK_SECTOR_BITS ||
            raw->granularity_bits > MAX_GRANULARITY_BITS) {
            return refuse_bitmap("a persistent bitmap of an unknown kind", errp);
        }
        if (!(flags & FLAG_IN_USE) &&
            be32toh(raw->table_entries) != entries_needed(s, raw->granularity_bits)) {
            return qcow2_damaged(errp, "a bitmap's table does not fit the disk's size");
        }
        memory += memory_needed(s, raw->granularity_bits);
        if (memory > MAX_MEMORY_BYTES) {
            return refuse_bitmap("more than 1 GiB of persistent bitmaps", errp);
        }
    }
    g_byte_array_set_size(s->bitmaps->directory, at);
    return true;
}

static bool load_bitmap(Qcow2 *s, const RawBitmap *raw, GHashTable *names, Error **errp)
{
    char *name = entry_name(raw);
    BlockBitmap *bitmap = block_bitmap_new(name, bits_new(s->size, raw->granularity_bits));
    bool stale = be32toh(raw->flags) & FLAG_IN_USE;
    bool ok = (g_hash_table_add(names, name) || qcow2_damaged(errp, "two bitmaps have one name")) &&
              load_table(s, raw, stale ? NULL : bitmap->bits, errp);

    bitmap->persistent = true;
    bitmap->enabled = !stale && (be32toh(raw->flags) & FLAG_AUTO);
    if (stale) {
        block_bitmap_doubt(bitmap, "the last program that wrote to the image did not store it");
    }
    if (ok) {
        block_bitmap_attach(bitmap, s->node);
    }
    block_bitmap_unref(bitmap);
    return ok;
}

static bool load_all(Qcow2 *s, Error **errp)
{
    uint64_t offset = s->header.bitmap_directory_offset, bytes = s->header.bitmap_directory_bytes;
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    const RawBitmap *raw;

    if (s->header.bitmaps > MAX_BITMAPS || bytes > MAX_DIRECTORY_BYTES) {
        return qcow2_damaged(errp, "the bitmap directory is too large");
    }
    if (!claim(s, "the bitmap directory", offset, bytes, errp)) {
        return false;
    }
    g_byte_array_set_size(s->bitmaps->directory, bytes);
    if ((bytes && !qcow2_succeeded(qcow2_read_bytes(s, offset, s->bitmaps->directory->data, bytes),
                                   "read the bitmap directory", errp)) ||
        !check_directory(s, errp)) {
        return false;
    }
    FOREACH_ENTRY (raw, s->bitmaps) {
        if (!load_bitmap(s, raw, names, errp)) {
            return false;
        }
    }
    return true;
}

void qcow2_bitmaps_load(Qcow2 *s)
{
    s->bitmaps = stored_new();
    if (s->header.bitmaps) {
        load_all(s, &s->bitmaps->problem);
    }
}

bool qcow2_bitmaps_check(const Qcow2 *s, Error **errp)
{
    const Error *problem = s->bitmaps->problem;

    if (problem) {
        error_set(errp, 0, "%s", problem->message);
    }
    if (problem && problem->hint) {
        g_auto(GStrv) hints = g_strsplit(problem->hint, "\n", -1);

        for (char **hint = hints; *hint; hint++) {
            error_append_hint(errp, "%s", *hint);
        }
    }
    return !problem;
}

void qcow2_bitmaps_free(Qcow2 *s)
{
    BlockBitmap *bitmap;

    BLOCK_FOREACH_BITMAP (bitmap, s->node) {
        if (bitmap->persistent) {
            block_bitmap_detach(bitmap);
        }
    }
    g_clear_pointer(&s->bitmaps, stored_free);
}

int qcow2_bitmaps_set_in_use(Qcow2 *s)
{
    const GByteArray *directory = s->bitmaps->directory;
    RawBitmap *raw;
    int ret;

    if (!directory->len) {
        return 0;
    }
    FOREACH_ENTRY (raw, s->bitmaps) {
        raw->flags |= htobe32(FLAG_IN_USE);
    }
    ret = qcow2_patch(s, s->header.bitmap_directory_offset, directory->data, directory->len);
    return ret ? ret : qcow2_sync(s);
}

/* ---- Storing ---- */

bool qcow2_can_store(BlockNode *node, const BlockBitmap *bitmap, Error **errp)
{
    const Qcow2 *s = node->state;
    uint64_t count = 1, entries = entries_needed(s, bitmap->bits->shift);
    uint64_t memory = memory_needed(s, bitmap->bits->shift);
    const BlockBitmap *other;

    if (s->header.version < 3 || !load_relaxed(&s->writable) || !s->size) {
        return error_setg(errp,
                          "only a writable image of version 3 that is not empty stores bitmaps");
    }
    BLOCK_FOREACH_BITMAP (other, node) {
        count += other->persistent;
        entries += other->persistent ? entries_needed(s, other->bits->shift) : 0;
        memory += other->persistent ? memory_needed(s, other->bits->shift) : 0;
    }
    return (count <= MAX_BITMAPS && entries <= MAX_TABLE_ENTRIES && memory <= MAX_MEMORY_BYTES) ||
           error_setg(errp, "the image has no room for another bitmap that fine");
}

/* Write the cluster @index of @bits, and set its table @entry. */
static int store_cluster(Qcow2 *s, Qcow2Bitmaps *stored, const Bits *bits, uint64_t index,
                         uint64_t *entry)
{
    uint64_t count = s->cluster_size / sizeof(uint64_t), first = index * count;
    g_autofree uint64_t *words = qcow2_buffer(s->cluster_size);
    Qcow2Extent extent;
    int ret = qcow2_allocate(s, 1, &extent);

    if (ret) {
        return ret;
    }
    qcow2_set_metadata(s, extent, true);
    g_array_append_val(stored->clusters, extent);
    memcpy(words, bits->words + first, MIN(count, bits_words(bits) - first) * sizeof(uint64_t));
    *entry = extent.first << s->cluster_bits;
    return block_pwrite(s->file, *entry, words, s->cluster_size);
}

static int store_table(Qcow2 *s, Qcow2Bitmaps *stored, const BlockBitmap *bitmap, RawBitmap *raw)
{
    const Bits *bits = bitmap->bits;
    uint64_t count = entries_needed(s, bits->shift),
             per_cluster = s->cluster_size / sizeof(uint64_t);
    g_autofree uint64_t *entries = g_new0(uint64_t, count);
    uint64_t offset = 0;
    int ret = qcow2_allocate_table(s, count * sizeof(uint64_t), &offset);

    if (offset) {
        note_clusters(s, stored, offset, count * sizeof(uint64_t));
    }
    for (uint64_t i = 0; !ret && !bitmap->doubt && (i = bits_next_word(bits, i)) < bits_words(bits);
         i = ALIGN_UP(i + 1, per_cluster)) {
        ret = store_cluster(s, stored, bits, i / per_cluster, &entries[i / per_cluster]);
    }
    raw->table_offset = htobe64(offset);
    raw->table_entries = htobe32(count);
    return ret ? ret : qcow2_write_table(s, offset, entries, count);
}

/* @old is the entry that it had, whose extra data stay; or NULL. */
static int store_bitmap(Qcow2 *s, Qcow2Bitmaps *stored, const BlockBitmap *bitmap,
                        const RawBitmap *old)
{
    static const uint8_t padding[ENTRY_ALIGN];
    GByteArray *directory = stored->directory;
    uint32_t extra = old ? be32toh(old->extra_length) : 0;
    RawBitmap raw = {
        .flags = htobe32((bitmap->doubt ? FLAG_IN_USE : 0) | (bitmap->enabled ? FLAG_AUTO : 0) |
                         (extra ? FLAG_EXTRA_DATA_COMPATIBLE : 0)),
        .type = TYPE_DIRTY_TRACKING,
        .granularity_bits = bitmap->bits->shift,
        .name_length = htobe16(strlen(bitmap->name)),
        .extra_length = htobe32(extra),
    };
    int ret = store_table(s, stored, bitmap, &raw);

    g_byte_array_append(directory, (uint8_t *)&raw, sizeof(raw));
    g_byte_array_append(directory, extra ? (const uint8_t *)(old + 1) : padding, extra);
    g_byte_array_append(directory, (uint8_t *)bitmap->name, strlen(bitmap->name));
    g_byte_array_append(directory, padding, ALIGN_UP(directory->len, ENTRY_ALIGN) - directory->len);
    return ret;
}

/* Sets *@count, and the directory's *@offset. */
static int store_all(Qcow2 *s, Qcow2Bitmaps *stored, uint32_t *count, uint64_t *offset)
{
    g_autoptr(GHashTable) old = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GSList) oldest_first = g_slist_reverse(g_slist_copy(s->node->bitmaps));
    RawBitmap *raw;
    int ret = 0;

    FOREACH_ENTRY (raw, s->bitmaps) {
        g_hash_table_insert(old, entry_name(raw), raw);
    }
    for (const GSList *item = oldest_first; item && !ret; item = item->next) {
        const BlockBitmap *bitmap = item->data;

        if (bitmap->persistent) {
            ret = store_bitmap(s, stored, bitmap, g_hash_table_lookup(old, bitmap->name));
            ++*count;
        }
    }
    if (ret || !*count) {
        return ret;
    }
    ret = qcow2_allocate_table(s, stored->directory->len, offset);
    if (*offset) {
        note_clusters(s, stored, *offset, stored->directory->len);
    }
    ret = ret ? ret : qcow2_patch(s, *offset, stored->directory->data, stored->directory->len);
    return ret ? ret : qcow2_sync(s);
}

int qcow2_bitmaps_store(Qcow2 *s)
{
    Qcow2Bitmaps *stored = stored_new(), *unused = stored;
    uint64_t offset = 0;
    uint32_t count = 0;
    int ret = store_all(s, stored, &count, &offset);

    if (!ret && (count || s->header.bitmaps)) {
        ret = qcow2_header_set_bitmaps(s, count, offset, stored->directory->len);
    }
    s->may_leak |= ret != 0;
    s->node->lacks_bitmaps = ret && count;
    if (!ret) {
        unused = s->bitmaps;
        s->bitmaps = stored;
    }
    /* After a failed write of the header, nothing is freed until the old one is back. */
    for (unsigned i = 0; i < unused->clusters->len; i++) {
        qcow2_release(s, g_array_index(unused->clusters, Qcow2Extent, i));
    }
    stored_free(unused);
    return ret;
}
