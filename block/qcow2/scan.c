/*
 * Walks over every L2 table, for the images whose refcounts cannot be believed.
 *
 * Each table is read once, however many snapshots share it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

#define CHUNK_CLUSTERS 256
#define CHUNKS (QCOW2_MAX_COUNTED_CLUSTERS / CHUNK_CLUSTERS)

/* A number for each cluster, in about a byte for each that has one. */
typedef struct Counts {
    GPtrArray *chunks;  /* of bytes, or NULL */
    GHashTable *excess; /* what a full byte lacks */
} Counts;

typedef struct Scan {
    Qcow2 *s;
    Counts tables; /* how many L1 tables lead to each L2 table */
    Counts references;
    bool only_checks;
} Scan;

static Counts counts_new(void)
{
    return (Counts){ g_ptr_array_new_with_free_func(g_free), g_hash_table_new(NULL, NULL) };
}

static void scan_clear(Scan *scan)
{
    g_ptr_array_unref(scan->tables.chunks);
    g_hash_table_unref(scan->tables.excess);
    g_ptr_array_unref(scan->references.chunks);
    g_hash_table_unref(scan->references.excess);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Scan, scan_clear)

static uint8_t *chunk_of(const Counts *counts, uint64_t cluster)
{
    return cluster / CHUNK_CLUSTERS < counts->chunks->len
               ? counts->chunks->pdata[cluster / CHUNK_CLUSTERS]
               : NULL;
}

static uint64_t count_of(const Counts *counts, uint64_t cluster)
{
    const uint8_t *chunk = chunk_of(counts, cluster);
    uint64_t count = chunk ? chunk[cluster % CHUNK_CLUSTERS] : 0;

    return count < UINT8_MAX ? count
                             : count + GPOINTER_TO_SIZE(g_hash_table_lookup(
                                           counts->excess, GSIZE_TO_POINTER(cluster)));
}

static bool count_add(Counts *counts, uint64_t cluster, uint64_t more, Error **errp)
{
    uint64_t count = count_of(counts, cluster) + more, index = cluster / CHUNK_CLUSTERS;

    if (index < CHUNKS && !chunk_of(counts, cluster)) {
        g_ptr_array_set_size(counts->chunks, (int)MAX(counts->chunks->len, index + 1));
        counts->chunks->pdata[index] = g_try_malloc0(CHUNK_CLUSTERS);
    }
    if (!chunk_of(counts, cluster)) {
        return qcow2_damaged(errp, "it was not closed cleanly, and is too large to repair here");
    }
    chunk_of(counts, cluster)[cluster % CHUNK_CLUSTERS] = MIN(count, UINT8_MAX);
    if (count > UINT8_MAX) {
        g_hash_table_insert(counts->excess, GSIZE_TO_POINTER(cluster),
                            GSIZE_TO_POINTER(count - UINT8_MAX));
    }
    return true;
}

/* ---- The tables ---- */

/* A small sparse file can have millions of tables. */
static bool is_hole(Qcow2 *s, uint64_t offset)
{
    BlockRequest req = { BLOCK_OP_STATUS, BLOCK_ALLOCATED | BLOCK_ROUGH, offset, s->cluster_size };

    return block_descriptor(s->file) >= 0 && !block_node_execute(s->file, &req) &&
           !(req.flags & BLOCK_ALLOCATED) && req.bytes == s->cluster_size;
}

static bool scan_l2(Scan *scan, uint64_t offset, uint64_t users, Error **errp)
{
    Qcow2 *s = scan->s;
    g_autofree uint64_t *words = NULL;

    if (is_hole(s, offset)) {
        return true;
    }
    words = qcow2_read_table(s, offset, s->cluster_size / sizeof(uint64_t), errp);
    for (uint64_t i = 0; words && i < BIT(s->l2_bits); i++) {
        Qcow2Entry entry = qcow2_entry_decode(s, words, i);
        const char *fault = qcow2_entry_fault(s, entry);
        Qcow2Extent extent = qcow2_entry_extent(s, entry);

        if (fault) {
            return qcow2_damaged(errp, "an entry of the L2 table at %#" PRIx64 " %s", offset,
                                 fault);
        }
        for (uint64_t n = 0; n < extent.count && !scan->only_checks; n++) {
            if (!count_add(&scan->references, extent.first + n, users, errp)) {
                return false;
            }
        }
    }
    return words;
}

/* The active L2 tables are among the metadata, which are counted apart. */
static bool scan_l1(Scan *scan, const uint64_t *l1, uint32_t entries, Error **errp)
{
    Qcow2 *s = scan->s;

    for (uint32_t i = 0; i < entries; i++) {
        uint64_t offset = l1[i] & ~QCOW2_COPIED, cluster = offset >> s->cluster_bits;

        if (offset && (!qcow2_check_place(s, "an L2 table", offset, s->cluster_size, errp) ||
                       !count_add(&scan->tables, cluster, 1, errp) ||
                       (l1 != s->l1 && !count_add(&scan->references, cluster, 1, errp)))) {
            return false;
        }
    }
    return true;
}

static bool scan_all(Scan *scan, Error **errp)
{
    Qcow2 *s = scan->s;

    for (unsigned i = 0; i < s->snapshots->len; i++) {
        Qcow2Table table = g_array_index(s->snapshots, Qcow2Table, i);
        g_autofree uint64_t *l1 = qcow2_read_table(s, table.offset, table.entries, errp);

        if (!l1 || !scan_l1(scan, l1, table.entries, errp)) {
            return false;
        }
    }
    if (!scan_l1(scan, s->l1, s->header.l1_size, errp)) {
        return false;
    }
    for (uint64_t cluster = 0; cluster / CHUNK_CLUSTERS < scan->tables.chunks->len;
         cluster += chunk_of(&scan->tables, cluster) ? 1 : CHUNK_CLUSTERS) {
        uint64_t users = count_of(&scan->tables, cluster);

        if (users && !scan_l2(scan, cluster << s->cluster_bits, users, errp)) {
            return false;
        }
    }
    return true;
}

bool qcow2_check_complete(Qcow2 *s, Error **errp)
{
    uint64_t count;
    int ret = qcow2_refcount_get(s, qcow2_clusters(s, block_node_size(s->file)), &count);
    bool ok = qcow2_succeeded(ret, "read the refcounts", errp);

    /* A count beyond the end may also be a mere leak: only the L2 tables can tell. */
    for (uint32_t i = 0; ok && count && i < s->header.l1_size; i++) {
        ok = !s->l1[i] ||
             scan_l2(&(Scan){ s, .only_checks = true }, s->l1[i] & ~QCOW2_COPIED, 1, errp);
    }
    return ok;
}

/* ---- The refcounts ---- */

/* Past the last cluster that is in use. */
static uint64_t end_of_references(const Scan *scan)
{
    uint64_t end = (uint64_t)scan->references.chunks->len * CHUNK_CLUSTERS;

    while (end && !count_of(&scan->references, end - 1)) {
        end--;
    }
    return MAX(end, qcow2_metadata_end(scan->s));
}

static int store_counts(Scan *scan, uint64_t end, GArray *leaks)
{
    Qcow2 *s = scan->s;
    int ret = 0;

    for (uint64_t cluster = 0; cluster < end && !ret; cluster++) {
        uint64_t stored, count = count_of(&scan->references, cluster);
        Qcow2Extent chunk = { cluster, CHUNK_CLUSTERS };

        if (cluster % CHUNK_CLUSTERS == 0 && !chunk_of(&scan->references, cluster) &&
            !qcow2_refcounts_cover(s, chunk) && !qcow2_is_metadata(s, chunk)) {
            cluster += CHUNK_CLUSTERS - 1;
            continue;
        }
        count += qcow2_is_metadata(s, (Qcow2Extent){ cluster, 1 });
        ret = qcow2_refcount_get(s, cluster, &stored);
        if (!ret && stored != count) {
            ret = qcow2_refcount_set(s, cluster, count);
        }
        if (!ret && stored && !count) {
            qcow2_extents_append(leaks, (Qcow2Extent){ cluster, 1 });
        }
    }
    return ret;
}

bool qcow2_rebuild_refcounts(Qcow2 *s, Error **errp)
{
    g_auto(Scan) scan = { s, counts_new(), counts_new() };
    g_autoptr(GArray) leaks = g_array_new(false, false, sizeof(Qcow2Extent));
    uint64_t used, end;
    int ret;

    if (!scan_all(&scan, errp)) {
        return false;
    }
    used = end_of_references(&scan);
    ret = qcow2_refcounts_end(s, &end);
    end = MAX(end, used);
    if (!ret && end > QCOW2_MAX_COUNTED_CLUSTERS) {
        return qcow2_damaged(errp, "it was not closed cleanly, and is too large to repair here");
    }
    /* Until the counts are right, only what lies past the end is known to be free. */
    s->refcounts.cursor = end;
    ret = ret ?: store_counts(&scan, end, leaks);
    s->refcounts.cursor = 0;
    ret = ret ?: qcow2_refcounts_commit(s);
    for (unsigned i = 0; i < leaks->len && !ret; i++) {
        qcow2_discard_clusters(s, g_array_index(leaks, Qcow2Extent, i));
    }
    /* If the leaks reach the file's end, they have made it that long. */
    if (!ret && end > used && end >= qcow2_clusters(s, block_node_size(s->file))) {
        s->found_file_size = 0;
    }
    ret = ret ?: qcow2_header_set_unclean(s, false);
    if (!ret) {
        qcow2_trim_file(s); /* not all storage can shrink */
    }
    s->found_file_size = block_node_size(s->file);
    return qcow2_succeeded(ret, "rebuild the refcounts", errp);
}
