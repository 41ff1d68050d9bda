/*
 * The format of L2 entries.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

#define ZERO_FLAG BIT(0)
/* A compressed entry has this many bits in all, of which cluster_bits - 8 count sectors. */
#define COMPRESSED_BITS 62
#define SECTOR_COUNT_SHORTFALL 8

Qcow2Entry qcow2_entry_decode(const Qcow2 *s, const uint64_t *words, uint64_t index)
{
    /* The words may be the cache's; pairs with the stores in publish(). */
    uint64_t word = load_acquire(&words[index << s->extended]);

    if (s->extended) {
        return (Qcow2Entry){ word, load_acquire(&words[2 * index + 1]) };
    }
    if (word & QCOW2_COMPRESSED) {
        return (Qcow2Entry){ word, 0 };
    }
    if ((word & ZERO_FLAG) && s->header.version > 2) {
        return (Qcow2Entry){ word & ~ZERO_FLAG, QCOW2_ALL_ZERO };
    }
    return (Qcow2Entry){ word, word ? QCOW2_ALL_DATA : 0 };
}

void qcow2_entry_encode(const Qcow2 *s, uint64_t *words, uint64_t index, Qcow2Entry entry)
{
    if (s->extended) {
        words[2 * index] = entry.word;
        words[2 * index + 1] = entry.bitmap;
    } else {
        words[index] = entry.word | (entry.bitmap == QCOW2_ALL_ZERO ? ZERO_FLAG : 0);
    }
}

uint64_t qcow2_compressed_offset(const Qcow2 *s, uint64_t word, uint64_t *bytes)
{
    unsigned offset_bits = COMPRESSED_BITS - (s->cluster_bits - SECTOR_COUNT_SHORTFALL);
    uint64_t offset = word & (BIT(offset_bits) - 1);
    uint64_t sectors = ((word & (BIT(COMPRESSED_BITS) - 1)) >> offset_bits) + 1;

    *bytes = sectors * BLOCK_SECTOR_SIZE - offset % BLOCK_SECTOR_SIZE;
    return offset;
}

Qcow2Extent qcow2_entry_extent(const Qcow2 *s, Qcow2Entry entry)
{
    uint64_t offset = entry.word & QCOW2_OFFSET_MASK, bytes = offset ? s->cluster_size : 0;

    if (entry.word & QCOW2_COMPRESSED) {
        offset = qcow2_compressed_offset(s, entry.word, &bytes);
    }
    return qcow2_extent(s, offset, bytes);
}

static const char *format_fault(const Qcow2 *s, Qcow2Entry entry)
{
    uint64_t offset = entry.word & QCOW2_OFFSET_MASK;

    if (entry.word & QCOW2_COMPRESSED) {
        return entry.bitmap || (entry.word & QCOW2_COPIED) ? "has reserved bits set" : NULL;
    }
    if (entry.word & ~(QCOW2_OFFSET_MASK | QCOW2_COPIED)) {
        return "has reserved bits set";
    }
    if (offset % s->cluster_size) {
        return "is not aligned";
    }
    if (!offset && (entry.word || (entry.bitmap & QCOW2_ALL_DATA))) {
        return "has data but no cluster";
    }
    if (entry.bitmap & entry.bitmap >> QCOW2_SUBCLUSTERS) {
        return "has a subcluster that is both data and zeroes";
    }
    return NULL;
}

const char *qcow2_entry_fault(Qcow2 *s, Qcow2Entry entry)
{
    const char *fault = format_fault(s, entry);
    Qcow2Extent extent = qcow2_entry_extent(s, entry);

    if (fault || !extent.count) {
        return fault;
    }
    /* The last cluster may be incomplete, and a compressed one's length is only an upper bound. */
    if (extent.first >= qcow2_clusters(s, block_node_size(s->file))) {
        return "points outside the file, which may be truncated";
    }
    return qcow2_is_metadata(s, extent) ? "points into the metadata" : NULL;
}
