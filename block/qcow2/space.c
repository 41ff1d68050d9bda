/*
 * Hands out the file's clusters, and takes them back.
 *
 * Clusters are counted and zeroed ahead, many at a time. Once a sync has covered that, a write can
 * link one without another: if the link survives a power loss and the data do not, the guest reads
 * zeroes, as it did before. Freeing goes the other way: unlink, sync, wait for the requests that
 * saw the link, and only then lower the count. A crash leaks what was under way in either
 * direction, so the image is marked as unclean meanwhile, and the next writer counts its references
 * anew.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

/* The reserve lengthens the file, so it is large only while the guest uses it up quickly. */
#define MIN_RESERVE_CLUSTERS 32
#define MAX_RESERVE_CLUSTERS 16384
#define MAX_RESERVE_BYTES GiB
#define MAX_RESERVE_SHARE 4 /* of the disk's size */
#define RESERVE_GROWTH 8
#define QUICK_NS NS_PER_S
#define SLOW_NS (10 * NS_PER_S)
/* Space inside the file has to be zeroed, which may mean writing it. */
#define MAX_ZEROED_BYTES (64 * MiB)
#define MAX_RESERVE_EXTENTS 1024

#define MAX_RELEASED_CLUSTERS 16384

/* ---- Allocation ---- */

int qcow2_begin_change(Qcow2 *s)
{
    int ret = load_relaxed(&s->writable) ? qcow2_header_settle(s) : -EIO;

    /* An image that could not be counted must not ask for it. It may still grow by half. */
    if (ret || load_acquire(&s->header.unclean) ||
        qcow2_clusters(s, block_node_size(s->file)) > QCOW2_MAX_COUNTED_CLUSTERS / 2) {
        return ret;
    }
    return qcow2_header_set_unclean(s, true);
}

static uint64_t next_goal(const Qcow2 *s)
{
    uint64_t age = clock_ns() - s->reserve.filled_ns, goal = s->reserve.goal;
    uint64_t most = MIN(MAX_RESERVE_BYTES, s->size / MAX_RESERVE_SHARE) >> s->cluster_bits;

    if (age < QUICK_NS) {
        goal *= RESERVE_GROWTH;
    } else if (age > SLOW_NS) {
        goal /= RESERVE_GROWTH;
    }
    most = MIN(most, MAX_RESERVE_CLUSTERS);
    goal = MIN(goal, most);
    return MAX(goal, MIN_RESERVE_CLUSTERS);
}

static void release_reserve(Qcow2 *s)
{
    for (unsigned i = 0; i < s->reserve.extents->len; i++) {
        qcow2_release(s, g_array_index(s->reserve.extents, Qcow2Extent, i));
    }
    g_array_set_size(s->reserve.extents, 0);
}

static int gather(Qcow2 *s, uint64_t goal)
{
    uint64_t file_end = block_node_size(s->file) >> s->cluster_bits;
    uint64_t may_zero = MAX_ZEROED_BYTES >> s->cluster_bits;
    GArray *extents = s->reserve.extents;
    int ret = 0;

    while (goal && may_zero && extents->len < MAX_RESERVE_EXTENTS) {
        uint64_t limit = s->refcounts.cursor < file_end ? MIN(goal, may_zero) : goal;
        Qcow2Extent extent;

        ret = qcow2_refcounts_take(s, limit, &extent);
        if (ret) {
            break;
        }
        qcow2_extents_append(extents, extent);
        goal -= extent.count;
        may_zero -= extent.first < file_end ? extent.count : 0;
    }
    return ret == -ENOSPC && extents->len ? 0 : ret;
}

/* Sets *@is_full if the file has no free cluster, and cannot grow. */
static int refill(Qcow2 *s, bool *is_full)
{
    int ret;

    s->reserve.goal = next_goal(s);
    ret = gather(s, s->reserve.goal);
    if (ret == -ENOSPC) {
        ret = gather(s, 1);
    }
    *is_full = ret == -ENOSPC;
    ret = ret ?: s->refcounts.unwritten_to ? qcow2_refcounts_commit(s) : qcow2_refcounts_write(s);
    counter_add(&s->reserve.fills, 1);
    if (ret) {
        release_reserve(s);
        s->reserve.goal = 0;
    }
    s->reserve.filled_ns = clock_ns();
    return ret;
}

static void take_head(Qcow2 *s, uint64_t limit, Qcow2Extent *extent)
{
    Qcow2Extent *head = &g_array_index(s->reserve.extents, Qcow2Extent, 0);

    *extent = (Qcow2Extent){ head->first, MIN(head->count, limit) };
    head->first += extent->count;
    block_note_write(s->file, head->first << s->cluster_bits);
    head->count -= extent->count;
    if (!head->count) {
        g_array_remove_index(s->reserve.extents, 0);
    }
}

static int take_from_reserve(Qcow2 *s, uint64_t limit, Qcow2Extent *extent, bool *is_full)
{
    MUTEX_GUARD(&s->alloc_lock);
    int ret = qcow2_begin_change(s);

    if (!ret && !s->reserve.extents->len) {
        ret = refill(s, is_full);
    }
    if (!ret) {
        take_head(s, limit, extent);
    }
    return ret;
}

bool qcow2_try_allocate(Qcow2 *s, uint64_t limit, Qcow2Extent *extent)
{
    bool ok;

    if (pthread_mutex_trylock(&s->alloc_lock)) {
        return false;
    }
    ok = s->reserve.extents->len;
    if (ok) {
        take_head(s, limit, extent);
    }
    pthread_mutex_unlock(&s->alloc_lock);
    return ok;
}

static int reclaim(Qcow2 *s);

/* Whether clusters have been freed, by this thread or another, since the count was @reclaims. */
static bool make_room(Qcow2 *s, uint64_t reclaims)
{
    MUTEX_GUARD(&s->reclaim_lock);

    if (load_relaxed(&s->released_clusters)) {
        reclaim(s);
    }
    return load_relaxed(&s->reclaims) != reclaims;
}

int qcow2_allocate(Qcow2 *s, uint64_t limit, Qcow2Extent *extent)
{
    for (;;) {
        uint64_t reclaims = load_relaxed(&s->reclaims);
        bool is_full = false;
        int ret = take_from_reserve(s, limit, extent, &is_full);

        if (!is_full || !make_room(s, reclaims)) {
            return ret;
        }
    }
}

int qcow2_allocate_table(Qcow2 *s, uint64_t bytes, uint64_t *offset)
{
    Qcow2Extent extent = { 0 };
    int ret =
        qcow2_begin_change(s) ?: qcow2_refcounts_take_all(s, qcow2_clusters(s, bytes), &extent);

    if (ret == -ENOSPC) {
        release_reserve(s);
        if (make_room(s, s->reclaims)) {
            ret = qcow2_refcounts_take_all(s, qcow2_clusters(s, bytes), &extent);
        }
    }
    if (ret) {
        return ret;
    }
    qcow2_set_metadata(s, extent, true);
    *offset = extent.first << s->cluster_bits;
    return qcow2_refcounts_commit(s);
}

/* ---- Freeing ---- */

void qcow2_release(Qcow2 *s, Qcow2Extent extent)
{
    if (extent.count) {
        MUTEX_GUARD(&s->released_lock);

        qcow2_extents_append(s->released, extent);
        counter_add(&s->released_clusters, extent.count);
    }
}

bool qcow2_flush_is_due(const Qcow2 *s)
{
    return load_relaxed(&s->released_clusters) >= MAX_RELEASED_CLUSTERS;
}

static GArray *take_released(Qcow2 *s)
{
    MUTEX_GUARD(&s->released_lock);
    GArray *list = s->released;

    s->released = g_array_new(false, false, sizeof(Qcow2Extent));
    store_relaxed(&s->released_clusters, 0);
    return list;
}

static int compare_extents(const void *left, const void *right)
{
    const Qcow2Extent *a = left, *b = right;

    return (a->first > b->first) - (a->first < b->first);
}

/* Appends @cluster to @freed if that was its last reference. */
static int drop_reference(Qcow2 *s, uint64_t cluster, GArray *freed)
{
    uint64_t count;
    int ret = qcow2_refcount_get(s, cluster, &count);

    if (!ret && !count) {
        return qcow2_corrupt(s, "the cluster at %#" PRIx64 " was in use but had no refcount",
                             cluster << s->cluster_bits);
    }
    ret = ret ? ret : qcow2_refcount_set(s, cluster, count - 1);
    if (!ret && count == 1) {
        qcow2_extents_append(freed, (Qcow2Extent){ cluster, 1 });
    }
    return ret;
}

static int drop_references(Qcow2 *s, GArray *list)
{
    MUTEX_GUARD(&s->alloc_lock);
    g_autoptr(GArray) freed = g_array_new(false, false, sizeof(Qcow2Extent));
    int ret = load_relaxed(&s->writable) ? qcow2_header_settle(s) : -EIO;

    g_array_sort(list, compare_extents);
    for (unsigned i = 0; i < list->len && !ret; i++) {
        Qcow2Extent extent = g_array_index(list, Qcow2Extent, i);

        for (uint64_t n = 0; n < extent.count && !ret; n++) {
            ret = drop_reference(s, extent.first + n, freed);
        }
    }
    for (unsigned i = 0; i < freed->len; i++) {
        Qcow2Extent extent = g_array_index(freed, Qcow2Extent, i);

        qcow2_set_metadata(s, extent, false);
        s->refcounts.cursor = MIN(s->refcounts.cursor, extent.first);
        if (!ret) {
            qcow2_discard_clusters(s, extent);
        }
    }
    if (freed->len) {
        counter_add(&s->reclaims, 1);
    }
    return ret ? ret : qcow2_refcounts_write(s);
}

/* The reclaim lock is held. Only a failed sync is an error: any other failure just leaks. */
static int reclaim(Qcow2 *s)
{
    g_autoptr(GArray) list = take_released(s);
    int ret = qcow2_write_out(s) ?: qcow2_sync(s);

    for (unsigned i = 0; ret && i < list->len; i++) {
        qcow2_release(s, g_array_index(list, Qcow2Extent, i));
    }
    if (!ret && list->len) {
        qcow2_wait_for_users(s);
        if (drop_references(s, list)) {
            store_relaxed(&s->may_leak, true);
        }
    }
    return ret;
}

int qcow2_flush(Qcow2 *s)
{
    int ret;

    if (!load_relaxed(&s->released_clusters) || pthread_mutex_trylock(&s->reclaim_lock)) {
        return qcow2_write_out(s) ?: qcow2_sync(s);
    }
    ret = reclaim(s);
    pthread_mutex_unlock(&s->reclaim_lock);
    return ret;
}

int qcow2_trim_file(Qcow2 *s)
{
    uint64_t size = block_node_size(s->file), end = qcow2_clusters(s, size), count = 0;
    int ret = 0;

    while (end > qcow2_clusters(s, s->found_file_size) &&
           !(ret = qcow2_refcount_get(s, end - 1, &count)) && !count) {
        end--;
    }
    return ret || end << s->cluster_bits >= size ? ret
                                                 : qcow2_resize_file(s, end << s->cluster_bits);
}

int qcow2_space_return(Qcow2 *s)
{
    MUTEX_GUARD(&s->reclaim_lock);
    int ret = 0;

    release_reserve(s);
    /* A commit that moves the refcount table releases the old one. */
    do {
        ret = qcow2_header_settle(s) ?: reclaim(s) ?: qcow2_refcounts_commit(s);
    } while (!ret && load_relaxed(&s->released_clusters));
    ret = ret ?: qcow2_trim_file(s);
    return ret || s->may_leak ? ret : qcow2_header_set_unclean(s, false);
}
