/*
 * The refcount table and its blocks, and the search for free clusters.
 *
 * New blocks are linked only in memory at first. qcow2_refcounts_commit() links them in the file,
 * after their contents are stable.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

#define BYTE_ORDER_BITS 3
#define SECTOR_ENTRIES (BLOCK_SECTOR_SIZE / sizeof(uint64_t))
#define MAX_FILE_BYTES BIT(56)

static unsigned block_bits(const Qcow2 *s)
{
    return s->cluster_bits + BYTE_ORDER_BITS - s->header.refcount_order;
}

static uint64_t entries_in_file(const Qcow2 *s)
{
    return s->header.reftable_clusters * s->cluster_size / sizeof(uint64_t);
}

bool qcow2_refcounts_load(Qcow2 *s, Error **errp)
{
    Qcow2Refcounts *refs = &s->refcounts;

    *refs = (Qcow2Refcounts){ .entries = entries_in_file(s) };
    if (!qcow2_claim(s, "the refcount table", s->header.reftable_offset,
                     refs->entries * sizeof(uint64_t), errp) ||
        !(refs->table = qcow2_read_table(s, s->header.reftable_offset, refs->entries, errp))) {
        return false;
    }
    for (uint64_t i = 0; i < refs->entries; i++) {
        if (refs->table[i] &&
            !qcow2_claim(s, "a refcount block", refs->table[i], s->cluster_size, errp)) {
            return false;
        }
    }
    refs->block = qcow2_buffer(s->cluster_size);
    return true;
}

void qcow2_refcounts_free(Qcow2 *s)
{
    g_clear_pointer(&s->refcounts.table, g_free);
    g_clear_pointer(&s->refcounts.block, g_free);
}

/* ---- Blocks ---- */

static bool has_block(const Qcow2 *s, uint64_t cluster)
{
    uint64_t index = cluster >> block_bits(s);

    return index < s->refcounts.entries && s->refcounts.table[index];
}

bool qcow2_refcounts_cover(const Qcow2 *s, Qcow2Extent extent)
{
    for (uint64_t i = 0; i < extent.count; i += BIT(block_bits(s))) {
        if (has_block(s, extent.first + i)) {
            return true;
        }
    }
    return false;
}

int qcow2_refcounts_write(Qcow2 *s)
{
    Qcow2Refcounts *refs = &s->refcounts;
    size_t from = ALIGN_DOWN(refs->dirty_from, BLOCK_SECTOR_SIZE);
    size_t to = ALIGN_UP(refs->dirty_to, BLOCK_SECTOR_SIZE);
    int ret;

    if (!to) {
        return 0;
    }
    ret = block_pwrite(s->file, refs->table[refs->block_number - 1] + from, refs->block + from,
                       to - from);
    if (!ret) {
        refs->dirty_to = 0;
    }
    return ret;
}

/* Sets *@bit to the place of the count of @cluster in the loaded block. */
static int load_block(Qcow2 *s, uint64_t cluster, uint64_t *bit)
{
    Qcow2Refcounts *refs = &s->refcounts;
    uint64_t index = cluster >> block_bits(s);
    int ret;

    *bit = (cluster & (BIT(block_bits(s)) - 1)) << s->header.refcount_order;
    if (refs->block_number == index + 1) {
        return 0;
    }
    ret = qcow2_refcounts_write(s);
    if (!ret) {
        ret = block_pread(s->file, refs->table[index], refs->block, s->cluster_size);
        refs->block_number = ret ? 0 : index + 1;
    }
    return ret;
}

/* Counts narrower than a byte start at its low bits; wider ones are big-endian. */
int qcow2_refcount_get(Qcow2 *s, uint64_t cluster, uint64_t *count)
{
    unsigned width = 1U << s->header.refcount_order;
    const uint8_t *at;
    uint64_t bit;
    int ret;

    *count = 0;
    if (!has_block(s, cluster)) {
        return 0;
    }
    ret = load_block(s, cluster, &bit);
    if (ret) {
        return ret;
    }
    at = s->refcounts.block + bit / CHAR_BIT;
    if (width < CHAR_BIT) {
        *count = (*at >> bit % CHAR_BIT) & (BIT(width) - 1);
    }
    for (unsigned i = 0; i < width / CHAR_BIT; i++) {
        *count = *count << CHAR_BIT | at[i];
    }
    return 0;
}

int qcow2_refcounts_end(Qcow2 *s, uint64_t *end)
{
    uint64_t count = 0;
    int ret = 0;

    for (*end = s->refcounts.entries << block_bits(s); *end && !ret;) {
        ret = qcow2_refcount_get(s, *end - 1, &count);
        if (count) {
            break;
        }
        *end -= has_block(s, *end - 1) ? 1 : BIT(block_bits(s));
    }
    return ret;
}

static int add_block(Qcow2 *s, uint64_t cluster);

int qcow2_refcount_set(Qcow2 *s, uint64_t cluster, uint64_t count)
{
    Qcow2Refcounts *refs = &s->refcounts;
    unsigned width = 1U << s->header.refcount_order;
    int ret = has_block(s, cluster) ? 0 : add_block(s, cluster);
    uint64_t bit = 0;
    size_t byte;

    ret = ret ? ret : load_block(s, cluster, &bit);
    if (ret || count >> (width - 1) > 1) {
        return ret ? ret : -EOVERFLOW;
    }
    byte = bit / CHAR_BIT;
    if (width < CHAR_BIT) {
        refs->block[byte] &= ~((BIT(width) - 1) << bit % CHAR_BIT);
        refs->block[byte] |= count << bit % CHAR_BIT;
    }
    for (unsigned i = width / CHAR_BIT; i > 0; i--, count >>= CHAR_BIT) {
        refs->block[byte + i - 1] = count;
    }
    refs->dirty_from = refs->dirty_to ? MIN(refs->dirty_from, byte) : byte;
    refs->dirty_to = MAX(refs->dirty_to, byte + DIV_ROUND_UP(width, CHAR_BIT));
    return 0;
}

/* ---- Free clusters ---- */

/* The first free clusters from the cursor on, up to @limit. The cursor moves to their start. */
static int find_free(Qcow2 *s, uint64_t limit, Qcow2Extent *extent)
{
    *extent = (Qcow2Extent){ s->refcounts.cursor, 0 };
    while (extent->count < limit) {
        uint64_t count;
        int ret = qcow2_refcount_get(s, extent->first + extent->count, &count);

        if (ret) {
            return ret;
        }
        if (!count) {
            extent->count++;
        } else if (extent->count) {
            break;
        } else {
            extent->first++;
        }
    }
    s->refcounts.cursor = extent->first;
    return 0;
}

/* Make the free @extent part of the file, with zeroes in it, and move the cursor past it. */
static int prepare(Qcow2 *s, Qcow2Extent extent)
{
    uint64_t start = extent.first << s->cluster_bits, size = block_node_size(s->file);
    uint64_t end = (extent.first + extent.count) << s->cluster_bits;
    int ret = 0;

    if (qcow2_is_metadata(s, extent)) {
        return qcow2_corrupt(s, "metadata near offset %#" PRIx64 " have no refcount", start);
    }
    if (end > size) {
        ret = end > MAX_FILE_BYTES ? -ENOSPC : qcow2_resize_file(s, end);
    }
    if (!ret && start < size) {
        ret = block_run(s->file, BLOCK_OP_WRITE_ZEROES, start, MIN(end, size) - start,
                        s->node->discard ? BLOCK_MAY_UNMAP : 0);
    }
    if (!ret) {
        s->refcounts.cursor = extent.first + extent.count;
    }
    return ret;
}

static int count_once(Qcow2 *s, Qcow2Extent extent)
{
    int ret = 0;

    for (uint64_t i = 0; i < extent.count && !ret; i++) {
        ret = qcow2_refcount_set(s, extent.first + i, 1);
    }
    return ret;
}

static int widen_table(Qcow2 *s, uint64_t needed)
{
    Qcow2Refcounts *refs = &s->refcounts;
    uint64_t entries = refs->entries;

    while (entries < needed) {
        entries *= 2;
    }
    entries = MIN(entries, QCOW2_MAX_REFTABLE_BYTES / sizeof(uint64_t));
    if (entries < needed) {
        return -ENOSPC;
    }
    if (entries > refs->entries) {
        refs->table = g_renew(uint64_t, refs->table, entries);
        memset(refs->table + refs->entries, 0, (entries - refs->entries) * sizeof(uint64_t));
        refs->entries = entries;
    }
    return 0;
}

/*
 * The block that counts @cluster, which is not beyond the cursor. The block lies at the cursor or
 * later, so it is counted by itself or by a block with a higher index.
 */
static int add_block(Qcow2 *s, uint64_t cluster)
{
    Qcow2Refcounts *refs = &s->refcounts;
    uint64_t index = cluster >> block_bits(s);
    int ret = widen_table(s, index + 1);
    Qcow2Extent block = { 0 };

    ret = ret ? ret : find_free(s, 1, &block);
    ret = ret ? ret : prepare(s, block);
    if (!ret && (ret = qcow2_occupy(s, block.first << s->cluster_bits))) {
        refs->cursor = block.first;
    }
    if (ret) {
        return ret;
    }
    refs->table[index] = block.first << s->cluster_bits;
    ret = count_once(s, block);
    if (ret) {
        refs->table[index] = 0;
        return ret;
    }
    qcow2_set_metadata(s, block, true);
    refs->unwritten_from = refs->unwritten_to ? MIN(refs->unwritten_from, index) : index;
    refs->unwritten_to = MAX(refs->unwritten_to, index + 1);
    return 0;
}

int qcow2_refcounts_take(Qcow2 *s, uint64_t limit, Qcow2Extent *extent)
{
    int ret = find_free(s, 1, extent);
    uint64_t file_end;

    /* The block first, so that it does not come to lie behind clusters that may be given back. */
    if (!ret && !has_block(s, extent->first)) {
        ret = add_block(s, extent->first);
        return ret ? ret : qcow2_refcounts_take(s, limit, extent);
    }
    limit = MIN(limit, ALIGN_UP(extent->first + 1, BIT(block_bits(s))) - extent->first);
    /* A block device cannot grow, so use what there is before asking for more. */
    file_end = block_node_size(s->file) >> s->cluster_bits;
    if (extent->first < file_end) {
        limit = MIN(limit, file_end - extent->first);
    }
    ret = ret ? ret : find_free(s, limit, extent);
    ret = ret ? ret : prepare(s, *extent);
    return ret ? ret : count_once(s, *extent);
}

int qcow2_refcounts_take_all(Qcow2 *s, uint64_t count, Qcow2Extent *extent)
{
    uint64_t cursor = s->refcounts.cursor;
    int ret;

    while (!(ret = find_free(s, count, extent)) && extent->count < count) {
        s->refcounts.cursor += extent->count;
    }
    ret = ret ? ret : prepare(s, *extent);
    ret = ret ? ret : count_once(s, *extent);
    s->refcounts.cursor = cursor;
    return ret;
}

/* ---- Commits ---- */

static int move_table(Qcow2 *s)
{
    Qcow2Refcounts *refs = &s->refcounts;
    Qcow2Extent old = { s->header.reftable_offset >> s->cluster_bits, s->header.reftable_clusters };
    uint64_t entries = refs->entries;
    Qcow2Extent table;
    int ret = qcow2_refcounts_take_all(s, qcow2_clusters(s, entries * sizeof(uint64_t)), &table);

    if (ret) {
        return ret;
    }
    /* Counting the table may have made it longer still. */
    if (refs->entries > entries) {
        qcow2_release(s, table);
        return move_table(s);
    }
    ret = qcow2_refcounts_write(s);
    ret = ret ? ret : qcow2_write_table(s, table.first << s->cluster_bits, refs->table, entries);
    ret = ret ? ret : qcow2_sync(s);
    if (ret) {
        qcow2_release(s, table);
        return ret;
    }
    qcow2_set_metadata(s, table, true);
    ret = qcow2_header_set_reftable(s, table.first << s->cluster_bits, table.count);
    if (!ret) {
        qcow2_release(s, old);
        refs->unwritten_to = 0;
    }
    return ret;
}

int qcow2_refcounts_commit(Qcow2 *s)
{
    Qcow2Refcounts *refs = &s->refcounts;
    int ret;

    if (refs->entries > entries_in_file(s)) {
        return move_table(s);
    }
    ret = qcow2_refcounts_write(s);
    ret = ret ? ret : qcow2_sync(s);
    /* From the top down, so that no block is linked before the one that counts it. */
    while (!ret && refs->unwritten_to) {
        uint64_t first = ALIGN_DOWN(refs->unwritten_to - 1, SECTOR_ENTRIES);

        ret = qcow2_write_table(s, s->header.reftable_offset + first * sizeof(uint64_t),
                                refs->table + first, SECTOR_ENTRIES);
        ret = ret ? ret : qcow2_sync(s);
        if (!ret) {
            refs->unwritten_to = first > refs->unwritten_from ? first : 0;
        }
    }
    return ret;
}
