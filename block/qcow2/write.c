/*
 * Writes, zeroes and discards that may change the mapping, with blocking calls.
 *
 * An L2 entry is set last, so that it never leads to anything but the old content or the new.
 * Unless the old content is zeroes, which is what a cluster from the reserve holds, it needs a sync
 * between the data and its own way to the file.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

#define MAX_ENTRIES QCOW2_SLICE_WORDS
#define MAX_COPY_UP_BYTES (8 * MiB)
#define MAX_GAP_BYTES (32 * KiB)

/* A write to clusters that follow each other, in the guest's view and in the file. */
typedef struct Placement {
    uint64_t offset, bytes; /* the guest's */
    Qcow2Data data;
    uint64_t cluster, host; /* the first, and its offset in the file */
    unsigned count;
    Qcow2Entry old[MAX_ENTRIES];
} Placement;

static int reads_as_zeroes(Qcow2 *s, uint64_t offset, uint64_t bytes, bool *zero)
{
    int ret = 0;

    for (*zero = true; bytes && *zero && !ret;) {
        uint64_t length = bytes;

        ret = qcow2_status(s, offset, &length, BLOCK_ROUGH, zero);
        offset += length;
        bytes -= length;
    }
    return ret;
}

static uint64_t host_offset(const Qcow2 *s, const Placement *p, uint64_t offset)
{
    return p->host + offset - (p->cluster << s->cluster_bits);
}

static int read_into(Qcow2 *s, uint64_t offset, void *buf, size_t bytes)
{
    return qcow2_read(s, offset, bytes, (Qcow2Data){ &(struct iovec){ buf, bytes }, 1 });
}

/* Write the guest's data, widened to @start and @end with the old content. */
static int write_padded(Qcow2 *s, const Placement *p, uint64_t start, uint64_t end)
{
    size_t head = p->offset - start, tail = end - p->offset - p->bytes;
    /* Inside one cluster, reading what will be replaced is cheaper than a second read. */
    size_t gap = head && tail && p->count == 1 && p->bytes <= MAX_GAP_BYTES ? p->bytes : 0;
    g_autofree char *old = qcow2_buffer(head + gap + tail);
    g_autofree struct iovec *iov = g_new(struct iovec, p->data.niov + 2);
    unsigned last =
        1 + iov_slice(p->data.iov, p->data.niov, p->data.skip, p->bytes, iov + 1, p->data.niov);
    int ret = read_into(s, start, old, gap ? end - start : head);

    if (!ret && !gap) {
        ret = read_into(s, end - tail, old + head, tail);
    }
    iov[0] = (struct iovec){ old, head };
    iov[last] = (struct iovec){ old + head + gap, tail };
    return ret ? ret
               : qcow2_transfer(s, BLOCK_OP_WRITE, host_offset(s, p, start), end - start,
                                (Qcow2Data){ iov, last + 1 });
}

/* Which subclusters of @cluster the guest's bytes @start to @end cover. */
static uint64_t subcluster_mask(const Qcow2 *s, uint64_t cluster, uint64_t start, uint64_t end)
{
    unsigned bits = s->cluster_bits - QCOW2_SUBCLUSTER_ORDER;
    uint64_t base = cluster << s->cluster_bits;
    uint64_t from = (MAX(start, base) - base) >> bits;
    uint64_t to = MIN(end - base, s->cluster_size) >> bits;

    return BIT(to) - BIT(from);
}

/* Point the guest's bytes @start to @end at the clusters of @p. */
static int link_clusters(Qcow2 *s, const Placement *p, uint64_t start, uint64_t end,
                         bool needs_sync)
{
    Qcow2Entry entries[MAX_ENTRIES];

    for (unsigned i = 0; i < p->count; i++) {
        uint64_t mask = subcluster_mask(s, p->cluster + i, start, end);

        entries[i].word = (p->host + i * s->cluster_size) | QCOW2_COPIED;
        entries[i].bitmap = (p->old[i].bitmap | mask) & ~(mask << QCOW2_SUBCLUSTERS);
    }
    return qcow2_entries_set(s, p->cluster, p->count, entries, needs_sync);
}

/* Copy on write, in units of @granule. Sets the range that then has data. */
static int copy_on_write(Qcow2 *s, const Placement *p, uint64_t granule, uint64_t *start,
                         uint64_t *end)
{
    *start = ALIGN_DOWN(p->offset, granule);
    *end = ALIGN_UP(p->offset + p->bytes, granule);
    return write_padded(s, p, *start, *end);
}

/*
 * Parts without data of clusters that the image has: subclusters, or clusters that were allocated
 * ahead. The file may hold anything there. @limit entries are known.
 */
static int fill_own_clusters(Qcow2 *s, Placement *p, unsigned limit)
{
    uint64_t first = p->cluster << s->cluster_bits, start, end;
    int ret;

    p->host = p->old[0].word & QCOW2_OFFSET_MASK;
    limit = MIN(limit, qcow2_extent(s, p->offset, p->bytes).count);
    for (p->count = 1; p->count < limit &&
                       p->old[p->count].word == p->old[0].word + p->count * s->cluster_size;) {
        p->count++;
    }
    p->bytes = MIN(p->bytes, first + p->count * s->cluster_size - p->offset);
    ret =
        copy_on_write(s, p, s->cluster_size / (s->extended ? QCOW2_SUBCLUSTERS : 1), &start, &end);
    return ret ? ret : link_clusters(s, p, start, end, true);
}

/* Old data in the image itself has to move as a whole. A backing file's can stay where it is. */
static uint64_t copy_granule(const Qcow2 *s, const Placement *p)
{
    bool whole = !s->extended;

    for (unsigned i = 0; i < p->count; i++) {
        whole |= p->old[i].word != 0;
    }
    return whole ? s->cluster_size : s->cluster_size / QCOW2_SUBCLUSTERS;
}

static int fill_new_clusters(Qcow2 *s, Placement *p)
{
    uint64_t start = p->cluster << s->cluster_bits, end;
    Qcow2Extent extent;
    bool zero = false;
    int ret = qcow2_allocate(s, p->count, &extent);

    if (ret) {
        return ret;
    }
    p->host = extent.first << s->cluster_bits;
    p->count = extent.count;
    end = start + (extent.count << s->cluster_bits);
    p->bytes = MIN(p->bytes, end - p->offset);

    ret = s->crypt ? 0 : reads_as_zeroes(s, start, end - start, &zero);
    if (!ret && zero) {
        ret = qcow2_transfer(s, BLOCK_OP_WRITE, host_offset(s, p, p->offset), p->bytes, p->data);
    } else if (!ret) {
        ret = copy_on_write(s, p, copy_granule(s, p), &start, &end);
    }
    if (ret) {
        qcow2_release(s, extent);
        return ret;
    }
    /* After a failure either entry may be in the file, so both keep their references. */
    ret = link_clusters(s, p, start, end, !zero || !qcow2_reserve_is_stable(s));
    for (unsigned i = 0; i < p->count && !ret; i++) {
        qcow2_release(s, qcow2_entry_extent(s, p->old[i]));
    }
    return ret;
}

/* How many clusters from the one at @offset on are in the range and in one slice. */
static unsigned clusters_in_slice(const Qcow2 *s, uint64_t offset, uint64_t bytes)
{
    Qcow2Extent range = qcow2_extent(s, offset, bytes);

    return MIN(range.count, qcow2_slice_left(s, range.first));
}

/* Write the start of the range, and lower *@bytes to what that was. */
static int write_some(Qcow2 *s, uint64_t offset, uint64_t *bytes, Qcow2Data data)
{
    unsigned limit = clusters_in_slice(s, offset, *bytes);
    Placement p; /* too large to zero for each write */
    Qcow2Run run;
    int ret;

    p.cluster = offset >> s->cluster_bits;
    ret = qcow2_own_table(s, p.cluster);
    ret = ret ? ret : qcow2_map(s, offset, *bytes, true, &run);
    ret = ret ? ret : qcow2_entries_get(s, p.cluster, limit, p.old);
    if (ret || !load_relaxed(&s->writable)) {
        return ret ? ret : -EIO;
    }
    if (run.in_place) {
        *bytes = run.bytes;
        return qcow2_transfer(s, BLOCK_OP_WRITE, run.host, run.bytes, data);
    }
    p.offset = offset;
    p.data = data;
    for (p.count = 0; p.count < limit && !(p.old[p.count].word & QCOW2_COPIED);) {
        p.count++;
    }
    p.bytes = p.count ? *bytes : run.bytes;
    ret = p.count ? fill_new_clusters(s, &p) : fill_own_clusters(s, &p, limit);
    *bytes = p.bytes;
    return ret;
}

int qcow2_write(Qcow2 *s, uint64_t offset, uint64_t bytes, Qcow2Data data)
{
    int ret = 0;

    while (bytes && !ret) {
        uint64_t length = bytes;

        ret = write_some(s, offset, &length, data);
        offset += length;
        bytes -= length;
        data.skip += length;
    }
    return ret;
}

/* ---- Zeroes and discards ---- */

/* The header counts too: with backing=null, others will still see the backing file. */
static bool has_backing(const Qcow2 *s)
{
    return s->backing || s->header.backing_name;
}

/* Version 2 has no entry for zeroes. */
static bool can_unmap(const Qcow2 *s)
{
    return s->header.version > 2 || !has_backing(s);
}

/*
 * Space goes back to the host at once. A crash may then show zeroes early, which is allowed. An
 * encrypted image would show noise, so its space goes once the new entries are stable.
 */
static void release_entries(Qcow2 *s, const Qcow2Entry *old, const Qcow2Entry *now, unsigned count)
{
    for (unsigned i = 0, run; i < count; i += run) {
        Qcow2Extent extent = qcow2_entry_extent(s, old[i]);

        run = 1;
        if ((old[i].word & QCOW2_COPIED) && s->node->discard && (!s->crypt || now[i].word)) {
            while (i + run < count && old[i + run].word == old[i].word + run * s->cluster_size) {
                extent.count = ++run;
            }
            qcow2_discard_clusters(s, extent);
        }
        if (!now[i].word) {
            qcow2_release(s, extent);
        }
    }
}

/* Make whole clusters read as zeroes and take no space. Lowers *@bytes to what was done. */
static int unmap_some(Qcow2 *s, uint64_t offset, uint64_t *bytes)
{
    Qcow2Entry empty = { 0, has_backing(s) ? QCOW2_ALL_ZERO : 0 };
    Qcow2Entry old[MAX_ENTRIES], entries[MAX_ENTRIES];
    uint64_t cluster = offset >> s->cluster_bits;
    unsigned count = clusters_in_slice(s, offset, ALIGN_DOWN(*bytes, s->cluster_size));
    int ret = qcow2_entries_get(s, cluster, count, old);
    bool changes = false;

    *bytes = count * s->cluster_size;
    for (unsigned i = 0; i < count && !ret; i++) {
        bool keeps = s->keeps_discarded && s->header.version > 2 && (old[i].word & QCOW2_COPIED);

        entries[i] = keeps ? (Qcow2Entry){ old[i].word, QCOW2_ALL_ZERO } : empty;
        changes |= old[i].word || (old[i].bitmap != empty.bitmap && has_backing(s));
    }
    if (!changes) {
        return ret;
    }
    /* A discard must work on a full disk, where the header may be the one thing that cannot. */
    if (qcow2_begin_change(s)) {
        store_relaxed(&s->may_leak, true);
    }
    ret = qcow2_own_table(s, cluster);
    ret = ret ? ret : qcow2_entries_set(s, cluster, count, entries, false);
    if (!ret && s->crypt && s->keeps_discarded) {
        ret = qcow2_flush(s);
    }
    if (!ret) {
        release_entries(s, old, entries, count);
    }
    return ret;
}

/* Within one cluster. */
static int write_zero_data(Qcow2 *s, uint64_t offset, uint64_t bytes)
{
    g_autofree void *zeroes = NULL;
    bool zero;
    int ret = reads_as_zeroes(s, offset, bytes, &zero);

    /* With backing=null, others will not see zeroes there. */
    if (ret || (zero && (s->backing || !has_backing(s)))) {
        return ret;
    }
    zeroes = qcow2_buffer(bytes);
    return qcow2_write(s, offset, bytes, (Qcow2Data){ &(struct iovec){ zeroes, bytes }, 1 });
}

static int zero_some(Qcow2 *s, uint64_t offset, uint64_t *bytes, bool unmap)
{
    uint64_t in_cluster = MIN(*bytes, s->cluster_size - offset % s->cluster_size);
    bool whole = in_cluster == s->cluster_size && can_unmap(s);
    Qcow2Run run;
    int ret;

    if (whole && unmap) {
        return unmap_some(s, offset, bytes);
    }
    ret = qcow2_map(s, offset, unmap ? in_cluster : *bytes, true, &run);
    if (ret || !load_relaxed(&s->writable)) {
        return ret ? ret : -EIO;
    }
    *bytes = run.bytes;
    if (run.in_place) {
        return qcow2_execute_data(s, &(BlockRequest){ BLOCK_OP_WRITE_ZEROES,
                                                      unmap ? BLOCK_MAY_UNMAP : 0, run.host,
                                                      run.bytes });
    }
    if (run.kind == QCOW2_KIND_ZERO) {
        return 0;
    }
    if (whole && run.bytes >= s->cluster_size) {
        return unmap_some(s, offset, bytes);
    }
    *bytes = in_cluster;
    return write_zero_data(s, offset, in_cluster);
}

int qcow2_write_zeroes(Qcow2 *s, uint64_t offset, uint64_t bytes, bool unmap)
{
    int ret = 0;

    while (bytes && !ret) {
        uint64_t length = bytes;

        ret = zero_some(s, offset, &length, unmap);
        offset += length;
        bytes -= length;
    }
    return ret;
}

int qcow2_discard(Qcow2 *s, uint64_t offset, uint64_t bytes)
{
    uint64_t start = ALIGN_UP(offset, s->cluster_size);
    uint64_t end = ALIGN_DOWN(offset + bytes, s->cluster_size);

    return start < end && can_unmap(s) ? qcow2_write_zeroes(s, start, end - start, true) : 0;
}

/* ---- From the backing file ---- */

/* Lowers *@bytes to what was done. */
static int copy_up_run(Qcow2 *s, uint64_t offset, uint64_t *bytes)
{
    g_autofree void *buf = NULL;
    uint64_t zeroes = *bytes;
    bool zero;
    int ret = qcow2_status(s, offset, &zeroes, BLOCK_ROUGH, &zero);

    if (!ret && zero && can_unmap(s) && offset % s->cluster_size == 0 &&
        zeroes >= s->cluster_size) {
        *bytes = zeroes;
        return unmap_some(s, offset, bytes);
    }
    *bytes = MIN(*bytes, MAX_COPY_UP_BYTES);
    buf = qcow2_buffer(*bytes);
    ret = ret ? ret : read_into(s, offset, buf, *bytes);
    return ret ? ret
               : qcow2_write(s, offset, *bytes, (Qcow2Data){ &(struct iovec){ buf, *bytes }, 1 });
}

int qcow2_copy_up(Qcow2 *s, uint64_t offset, uint64_t bytes)
{
    uint64_t end = MIN(offset + bytes, s->size);
    int ret = 0;

    for (Qcow2Run run; offset < end && !ret; offset += run.bytes) {
        ret = qcow2_map(s, offset, end - offset, true, &run);
        if (!ret && run.kind == QCOW2_KIND_BACKING) {
            ret = copy_up_run(s, offset, &run.bytes);
        }
    }
    return ret;
}
