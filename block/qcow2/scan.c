/*
 * Walks over every L2 table, for the images whose refcounts cannot be believed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

/* References are counted for this many clusters at a time, which bounds the memory. */
#define WINDOW_CLUSTERS BIT(22)
#define MAX_WINDOWS 256

typedef struct Scan {
    Qcow2 *s;
    uint64_t first;   /* of the window */
    uint32_t *counts; /* NULL to check the entries only */
    uint64_t end;     /* past the highest cluster seen */
} Scan;

static void count_extent(Scan *scan, Qcow2Extent extent)
{
    for (uint64_t cluster = extent.first; cluster < extent.first + extent.count; cluster++) {
        scan->end = MAX(scan->end, cluster + 1);
        if (scan->counts && cluster - scan->first < WINDOW_CLUSTERS) {
            uint32_t *count = &scan->counts[cluster - scan->first];

            *count += *count < UINT32_MAX;
        }
    }
}

static bool scan_l2(Scan *scan, uint64_t offset, Error **errp)
{
    Qcow2 *s = scan->s;
    g_autofree uint64_t *words = NULL;

    if (!qcow2_check_place(s, "an L2 table", offset, s->cluster_size, errp) ||
        !(words = qcow2_read_table(s, offset, s->cluster_size / sizeof(uint64_t), errp))) {
        return false;
    }
    for (uint64_t i = 0; i < BIT(s->l2_bits); i++) {
        Qcow2Entry entry = qcow2_entry_decode(s, words, i);
        const char *fault = qcow2_entry_fault(s, entry);

        if (fault) {
            return qcow2_damaged(errp, "an entry of the L2 table at %#" PRIx64 " %s", offset,
                                 fault);
        }
        count_extent(scan, qcow2_entry_extent(s, entry));
    }
    return true;
}

/* The active L2 tables are among the metadata, which are counted apart. */
static bool scan_l1(Scan *scan, const uint64_t *l1, uint32_t entries, Error **errp)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);

    for (uint32_t i = 0; i < entries; i++) {
        uint64_t offset = l1[i] & ~QCOW2_COPIED;

        /* Else a small file could keep the scan busy for days. */
        if (offset && !g_hash_table_add(seen, GSIZE_TO_POINTER(offset))) {
            return qcow2_damaged(errp, "an L1 table has the L2 table at %#" PRIx64 " twice",
                                 offset);
        }
        if (offset && !scan_l2(scan, offset, errp)) {
            return false;
        }
        if (offset && l1 != scan->s->l1) {
            count_extent(scan, qcow2_extent(scan->s, offset, scan->s->cluster_size));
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
    return scan_l1(scan, s->l1, s->header.l1_size, errp);
}

bool qcow2_check_complete(Qcow2 *s, Error **errp)
{
    uint64_t count;
    int ret = qcow2_refcount_get(s, qcow2_clusters(s, block_node_size(s->file)), &count);

    /* A count beyond the end may also be a mere leak: only the L2 tables can tell. */
    return qcow2_succeeded(ret, "read the refcounts", errp) &&
           (!count || scan_l1(&(Scan){ s }, s->l1, s->header.l1_size, errp));
}

static int store_window(const Scan *scan, uint64_t end)
{
    Qcow2 *s = scan->s;
    int ret = 0;

    for (uint64_t cluster = scan->first; cluster < end && !ret; cluster++) {
        uint64_t stored, count = scan->counts[cluster - scan->first];

        count += qcow2_is_metadata(s, (Qcow2Extent){ cluster, 1 });
        ret = qcow2_refcount_get(s, cluster, &stored);
        if (!ret && stored != count) {
            ret = qcow2_refcount_set(s, cluster, count);
        }
    }
    return ret;
}

/* Past the last cluster that is in use, or that claims to be. */
static bool find_end(Qcow2 *s, uint64_t *end, Error **errp)
{
    Scan scan = { s, .end = qcow2_metadata_end(s) };
    uint64_t count;
    int ret;

    if (!scan_all(&scan, errp)) {
        return false;
    }
    while (!(ret = qcow2_refcount_get(s, scan.end, &count)) && count) {
        scan.end++;
    }
    if (scan.end > MAX_WINDOWS * WINDOW_CLUSTERS) {
        return qcow2_damaged(errp, "it was not closed cleanly, and is too large to repair here");
    }
    *end = scan.end;
    return qcow2_succeeded(ret, "read the refcounts", errp);
}

bool qcow2_rebuild_refcounts(Qcow2 *s, Error **errp)
{
    uint64_t end;
    int ret = 0;

    if (!find_end(s, &end, errp)) {
        return false;
    }
    /* Until the counts are right, only what lies past the end is known to be free. */
    s->refcounts.cursor = end;
    for (uint64_t first = 0; first < end && !ret; first += WINDOW_CLUSTERS) {
        g_autofree uint32_t *counts = g_new0(uint32_t, WINDOW_CLUSTERS);
        Scan scan = { s, first, counts };

        if (!scan_all(&scan, errp)) {
            return false;
        }
        ret = store_window(&scan, MIN(end, first + WINDOW_CLUSTERS));
    }
    s->refcounts.cursor = 0;
    ret = ret ? ret : qcow2_refcounts_commit(s);
    ret = ret ? ret : qcow2_header_set_features(s, 0, QCOW2_INCOMPAT_DIRTY, 0);
    return qcow2_succeeded(ret, "rebuild the refcounts", errp);
}
