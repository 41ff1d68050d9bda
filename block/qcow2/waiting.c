/*
 * L2 entries that wait for a flush.
 *
 * An entry must not reach the disk before its data, and a sync for each would cost more than the
 * write. So they are in the cache and in a log, until one sync can serve them all. While any may
 * wait, every change goes through the log, and only the write-out touches the file's tables.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

static Qcow2Change *change_at(const Qcow2 *s, uint64_t position)
{
    return &s->waiting.log->changes[position % QCOW2_MAX_WAITING];
}

static uint64_t slice_of(const Qcow2 *s, uint64_t cluster)
{
    return cluster >> s->cache.entry_bits;
}

int qcow2_log_append(Qcow2 *s, uint64_t cluster, unsigned count, const Qcow2Entry *entries,
                     const uint64_t *words, bool needs_sync)
{
    MUTEX_GUARD(&s->waiting.log_lock);
    Qcow2Log *log = s->waiting.log;

    if (!s->waiting.allowed || s->waiting.count + count > QCOW2_MAX_WAITING) {
        return s->waiting.allowed ? -ENOBUFS : -EAGAIN;
    }
    for (unsigned i = 0; i < count; i++) {
        *change_at(s, log->tail + i) =
            (Qcow2Change){ cluster + i, entries[i],
                           qcow2_entry_decode(s, words, qcow2_index_in_slice(s, cluster) + i),
                           needs_sync };
    }
    compiler_barrier(); /* a kill leaves no entry that is half there */
    store_relaxed(&log->tail, log->tail + count);
    store_relaxed(&s->waiting.count, log->tail - log->head);
    return 0;
}

uint64_t qcow2_log_head(Qcow2 *s)
{
    MUTEX_GUARD(&s->waiting.log_lock);

    return s->waiting.log ? s->waiting.log->head : 0;
}

bool qcow2_log_apply(Qcow2 *s, uint64_t cluster, uint64_t *words, uint64_t head)
{
    MUTEX_GUARD(&s->waiting.log_lock);

    if (s->waiting.log && s->waiting.log->head != head) {
        return false;
    }
    for (uint64_t at = head; at < head + s->waiting.count; at++) {
        const Qcow2Change *change = change_at(s, at);

        if (slice_of(s, change->cluster) == slice_of(s, cluster)) {
            qcow2_entry_encode(s, words, qcow2_index_in_slice(s, change->cluster), change->entry);
        }
    }
    return true;
}

void qcow2_log_undo(Qcow2 *s, uint64_t cluster, uint64_t *words, uint64_t end)
{
    MUTEX_GUARD(&s->waiting.log_lock);

    for (uint64_t at = s->waiting.log->tail; at > end; at--) {
        const Qcow2Change *change = change_at(s, at - 1);

        if (slice_of(s, change->cluster) == slice_of(s, cluster)) {
            qcow2_entry_encode(s, words, qcow2_index_in_slice(s, change->cluster), change->old);
        }
    }
}

bool qcow2_log_doubts(Qcow2 *s, uint64_t offset, uint64_t bytes)
{
    MUTEX_GUARD(&s->waiting.log_lock);
    uint64_t first = offset >> s->cluster_bits, end = qcow2_clusters(s, offset + bytes);

    for (uint64_t i = 0; i < s->waiting.count; i++) {
        const Qcow2Change *change = change_at(s, s->waiting.log->head + i);

        if (change->needs_sync && change->cluster >= first && change->cluster < end) {
            return true;
        }
    }
    return false;
}

static int compare_numbers(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

/* The entries up to @end stay as they are meanwhile, since only a write-out frees their places. */
static int write_slices(Qcow2 *s, uint64_t head, uint64_t end)
{
    g_autofree uint64_t *slices = g_new(uint64_t, end - head);
    bool needs_sync = false;
    int ret;

    for (uint64_t at = head; at < end; at++) {
        slices[at - head] = slice_of(s, change_at(s, at)->cluster);
        needs_sync |= change_at(s, at)->needs_sync;
    }
    ret = needs_sync ? qcow2_sync(s) : 0;
    if (ret && load_relaxed(&s->waiting.in_doubt)) {
        s->waiting.log->serial = 0;
    }
    qsort(slices, end - head, sizeof(*slices), compare_numbers);
    for (uint64_t i = 0; i < end - head && !ret; i++) {
        if (!i || slices[i] != slices[i - 1]) {
            ret = qcow2_slice_write(s, slices[i] << s->cache.entry_bits, end);
        }
    }
    return ret;
}

static uint64_t log_tail(Qcow2 *s)
{
    MUTEX_GUARD(&s->waiting.log_lock);

    return s->waiting.log->tail;
}

static void retire(Qcow2 *s, uint64_t end)
{
    MUTEX_GUARD(&s->waiting.log_lock);

    store_relaxed(&s->waiting.log->head, end);
    store_relaxed(&s->waiting.count, s->waiting.log->tail - end);
}

/* Those who queue up behind one write-out share the next. */
int qcow2_write_out(Qcow2 *s)
{
    if (!load_relaxed(&s->waiting.count)) {
        return 0;
    }
    uint64_t needed = log_tail(s);
    MUTEX_GUARD(&s->waiting.write_lock);
    uint64_t head = qcow2_log_head(s), end = log_tail(s);
    int ret;

    if (head >= needed) {
        return 0;
    }
    ret = load_relaxed(&s->writable) ? write_slices(s, head, end) : -EIO;
    if (!ret) {
        retire(s, end);
    }
    return ret;
}
