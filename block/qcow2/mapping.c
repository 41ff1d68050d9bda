/*
 * From guest offsets to the file: the L1 table, and the cache of L2 entries.
 *
 * The cache is indexed by guest offset, and holds nothing that both the file and the log of waiting
 * entries lack. Readers take no lock: a sequence count tells them when a slot has changed under
 * them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

/* Stands in the cache for an entry that is damaged. It is never written: writes have stopped. */
#define DAMAGED_WORD UINT64_MAX

typedef struct Slice {
    uint64_t words[QCOW2_SLICE_WORDS];
} __attribute__((aligned(QCOW2_SLICE_BYTES))) Slice;

bool qcow2_mapping_load(Qcow2 *s, Error **errp)
{
    const Qcow2Header *header = &s->header;

    if (!qcow2_claim(s, "the L1 table", header->l1_offset, header->l1_size * sizeof(uint64_t),
                     errp) ||
        !(s->l1 = qcow2_read_table(s, header->l1_offset, header->l1_size, errp))) {
        return false;
    }
    for (uint32_t i = 0; i < header->l1_size; i++) {
        if (s->l1[i] &&
            !qcow2_claim(s, "an L2 table", s->l1[i] & ~QCOW2_COPIED, s->cluster_size, errp)) {
            return false;
        }
    }
    qcow2_cache_reset(s);
    return true;
}

static void cache_free(Qcow2Cache *cache)
{
    g_clear_pointer(&cache->slots, g_free);
    g_clear_pointer(&cache->words, g_free);
}

void qcow2_cache_reset(Qcow2 *s)
{
    Qcow2Cache *cache = &s->cache;
    uint64_t slice_bytes = MIN(QCOW2_SLICE_BYTES, s->cluster_size), slots = 1;

    cache_free(cache);
    cache->word_bits = __builtin_ctzll(slice_bytes / sizeof(uint64_t));
    cache->entry_bits = cache->word_bits - s->extended;
    while (slots << cache->entry_bits < qcow2_clusters(s, s->size) &&
           2 * slots * slice_bytes <= s->cache_bytes) {
        slots *= 2;
    }
    /* Only the pages that come into use take memory. */
    cache->slots = g_new0(Qcow2Slot, slots);
    cache->words = g_malloc0(slots * slice_bytes);
    cache->mask = slots - 1;
}

void qcow2_mapping_free(Qcow2 *s)
{
    cache_free(&s->cache);
    g_clear_pointer(&s->l1, g_free);
}

/* ---- The cache ---- */

static uint64_t l1_entry(const Qcow2 *s, uint64_t cluster)
{
    return load_acquire(&s->l1[cluster >> s->l2_bits]); /* pairs with qcow2_own_table() */
}

static uint64_t slot_index(const Qcow2 *s, uint64_t cluster)
{
    return (cluster >> s->cache.entry_bits) & s->cache.mask;
}

static uint64_t slot_tag(const Qcow2 *s, uint64_t cluster)
{
    return (cluster >> s->cache.entry_bits) + 1;
}

static uint64_t *slot_words(const Qcow2 *s, uint64_t cluster)
{
    return s->cache.words + (slot_index(s, cluster) << s->cache.word_bits);
}

uint64_t qcow2_slice_left(const Qcow2 *s, uint64_t cluster)
{
    return BIT(s->cache.entry_bits) - qcow2_index_in_slice(s, cluster);
}

static pthread_mutex_t *stripe(Qcow2 *s, uint64_t cluster)
{
    return &s->stripes[slot_index(s, cluster) % QCOW2_STRIPES];
}

static size_t slice_bytes(const Qcow2 *s)
{
    return sizeof(uint64_t) << s->cache.word_bits;
}

static uint64_t slice_offset(const Qcow2 *s, uint64_t table, uint64_t cluster)
{
    uint64_t in_table = cluster & (BIT(s->l2_bits) - 1);

    return (table & QCOW2_OFFSET_MASK) + (in_table >> s->cache.entry_bits) * slice_bytes(s);
}

static bool peek(const Qcow2 *s, uint64_t cluster, Qcow2Entry *entry)
{
    const Qcow2Slot *slot = &s->cache.slots[slot_index(s, cluster)];
    /* These loads stay in order; each pairs with a store in publish(). */
    uint64_t sequence = load_acquire(&slot->sequence);

    if (load_acquire(&slot->tag) != slot_tag(s, cluster)) {
        return false;
    }
    *entry = qcow2_entry_decode(s, slot_words(s, cluster), qcow2_index_in_slice(s, cluster));
    return sequence % 2 == 0 && load_relaxed(&slot->sequence) == sequence;
}

/* Put the entries @from to @to of @slice into the slot of @cluster. The stripe is held. */
static void publish(Qcow2 *s, uint64_t cluster, const Slice *slice, uint64_t from, uint64_t to)
{
    Qcow2Slot *slot = &s->cache.slots[slot_index(s, cluster)];
    uint64_t *words = slot_words(s, cluster);

    store_relaxed(&slot->sequence, slot->sequence + 1);
    store_release(&slot->tag, slot_tag(s, cluster));
    for (uint64_t i = from << s->extended; i < to << s->extended; i++) {
        store_release(&words[i], slice->words[i]);
    }
    store_release(&slot->sequence, slot->sequence + 1);
}

static void swap_bytes(const Qcow2 *s, Slice *to, const Slice *from)
{
    for (uint64_t i = 0; i < BIT(s->cache.word_bits); i++) {
        to->words[i] = be64toh(from->words[i]);
    }
}

static void check_slice(Qcow2 *s, uint64_t first, Slice *slice)
{
    for (uint64_t i = 0; i < BIT(s->cache.entry_bits); i++) {
        const char *fault = qcow2_entry_fault(s, qcow2_entry_decode(s, slice->words, i));

        if (fault) {
            qcow2_corrupt(s, "the L2 entry for offset %#" PRIx64 " %s",
                          (first + i) << s->cluster_bits, fault);
            slice->words[i << s->extended] = DAMAGED_WORD;
        }
    }
}

/* The stripe is held. */
static bool is_cached(const Qcow2 *s, uint64_t cluster)
{
    return s->cache.slots[slot_index(s, cluster)].tag == slot_tag(s, cluster);
}

/* The stripe is held, and @cluster has a table. */
static int load_slice(Qcow2 *s, uint64_t cluster)
{
    uint64_t table, head;
    Slice slice;
    int ret;

    if (is_cached(s, cluster)) {
        return 0;
    }
    /* A table that was copied meanwhile may have been freed and used again. */
    do {
        table = l1_entry(s, cluster);
        head = qcow2_log_head(s);
        ret = block_pread(s->file, slice_offset(s, table, cluster), &slice, slice_bytes(s));
        swap_bytes(s, &slice, &slice);
    } while (table != l1_entry(s, cluster) ||
             (!ret && !qcow2_log_apply(s, cluster, slice.words, head)));
    if (ret) {
        return ret;
    }
    check_slice(s, cluster - qcow2_index_in_slice(s, cluster), &slice);
    publish(s, cluster, &slice, 0, BIT(s->cache.entry_bits));
    return 0;
}

static int get_entry(Qcow2 *s, uint64_t cluster, bool wait, Qcow2Entry *entry)
{
    if (unlikely(!peek(s, cluster, entry))) {
        int ret;

        if (!wait) {
            return -EAGAIN;
        }
        pthread_mutex_lock(stripe(s, cluster));
        ret = load_slice(s, cluster);
        *entry = qcow2_entry_decode(s, slot_words(s, cluster), qcow2_index_in_slice(s, cluster));
        pthread_mutex_unlock(stripe(s, cluster));
        if (ret) {
            return ret;
        }
    }
    return entry->word == DAMAGED_WORD ? -EIO : 0;
}

/* ---- Lookups ---- */

/* How many subclusters from @first on are like it. */
static unsigned classify(uint64_t bitmap, unsigned first, Qcow2Kind *kind)
{
    uint32_t data = (uint32_t)bitmap, zero = bitmap >> QCOW2_SUBCLUSTERS, same;

    if (data & BIT(first)) {
        *kind = QCOW2_KIND_DATA;
        same = data;
    } else if (zero & BIT(first)) {
        *kind = QCOW2_KIND_ZERO;
        same = zero;
    } else {
        *kind = QCOW2_KIND_BACKING;
        same = ~(data | zero);
    }
    return __builtin_ctzll(~((uint64_t)same >> first));
}

/* The run at @offset that one entry describes. */
static ALWAYS_INLINE int map_one(Qcow2 *s, uint64_t offset, bool wait, Qcow2Run *run)
{
    unsigned subcluster_bits = s->cluster_bits - QCOW2_SUBCLUSTER_ORDER;
    uint64_t cluster = offset >> s->cluster_bits, within = offset & (s->cluster_size - 1);
    uint64_t table = l1_entry(s, cluster), first = within >> subcluster_bits;
    int ret;

    *run = (Qcow2Run){ .kind = QCOW2_KIND_BACKING };
    if (!table) {
        run->bytes = (offset | (BIT(s->cluster_bits + s->l2_bits) - 1)) + 1 - offset;
        return 0;
    }
    ret = get_entry(s, cluster, wait, &run->entry);
    if (ret) {
        return ret;
    }
    run->bytes =
        ((first + classify(run->entry.bitmap, first, &run->kind)) << subcluster_bits) - within;
    if (run->entry.word & QCOW2_COMPRESSED) {
        run->kind = QCOW2_KIND_COMPRESSED;
    } else if (run->kind == QCOW2_KIND_DATA) {
        run->host = (run->entry.word & QCOW2_OFFSET_MASK) + within;
        run->in_place = table & run->entry.word & QCOW2_COPIED;
    }
    return 0;
}

static bool continues(const Qcow2Run *run, const Qcow2Run *next)
{
    return next->kind == run->kind && next->in_place == run->in_place &&
           (run->kind != QCOW2_KIND_DATA || next->host == run->host + run->bytes);
}

int qcow2_map(Qcow2 *s, uint64_t offset, uint64_t bytes, bool wait, Qcow2Run *run)
{
    int ret = map_one(s, offset, wait, run);
    Qcow2Run next;

    /* Only the first entry is worth a wait. */
    while (!ret && run->bytes < bytes && run->kind != QCOW2_KIND_COMPRESSED &&
           map_one(s, offset + run->bytes, false, &next) == 0 && continues(run, &next)) {
        run->bytes += next.bytes;
    }
    run->bytes = MIN(run->bytes, bytes);
    if (unlikely(load_relaxed(&s->waiting.in_doubt)) && !ret) {
        return !wait ? -EAGAIN : qcow2_log_doubts(s, offset, run->bytes) ? -EIO : 0;
    }
    return ret;
}

int qcow2_entries_get(Qcow2 *s, uint64_t cluster, unsigned count, Qcow2Entry *entries)
{
    int ret = 0;

    for (unsigned i = 0; i < count && !ret; i++) {
        entries[i] = (Qcow2Entry){ 0 };
        if (l1_entry(s, cluster + i)) {
            ret = get_entry(s, cluster + i, true, &entries[i]);
        }
    }
    return ret;
}

unsigned qcow2_count_vacant(const Qcow2 *s, uint64_t cluster, unsigned count)
{
    unsigned vacant = 0;
    Qcow2Entry entry;

    while ((l1_entry(s, cluster) & QCOW2_COPIED) && vacant < count &&
           peek(s, cluster + vacant, &entry) && !entry.word) {
        vacant++;
    }
    return vacant;
}

/* ---- Changes ---- */

/* The data's refcounts stay: they count the L1 tables that lead to it, not the L2 tables. */
static int copy_table(Qcow2 *s, uint64_t from, uint64_t to)
{
    g_autofree void *table = qcow2_buffer(s->cluster_size);
    int ret = block_pread(s->file, from, table, s->cluster_size);

    ret = ret ? ret : block_pwrite(s->file, to, table, s->cluster_size);
    return ret ? ret : qcow2_sync(s);
}

/* Spares each slice of a new table its read. Nobody looks for them before the table is linked. */
static void cache_empty_table(Qcow2 *s, uint64_t index)
{
    static const Slice empty;

    for (uint64_t cluster = index << s->l2_bits;
         cluster < MIN((index + 1) << s->l2_bits, qcow2_clusters(s, s->size));
         cluster += BIT(s->cache.entry_bits)) {
        MUTEX_GUARD(stripe(s, cluster));

        publish(s, cluster, &empty, 0, BIT(s->cache.entry_bits));
    }
}

static int replace_table(Qcow2 *s, uint64_t index)
{
    uint64_t old = s->l1[index], offset;
    Qcow2Extent table;
    int ret = qcow2_allocate(s, 1, &table);

    if (ret) {
        return ret;
    }
    offset = table.first << s->cluster_bits;
    /* A cluster from the reserve reads as an empty table already, so that needs no sync. */
    ret = old ? copy_table(s, old, offset) : qcow2_occupy(s, offset);
    ret = ret || old || qcow2_reserve_is_stable(s) ? ret : qcow2_sync(s);
    if (ret) {
        qcow2_release(s, table);
        return ret;
    }
    qcow2_set_metadata(s, table, true);
    /* After a failure the link may be in the file or not, so both tables keep their counts. */
    ret = qcow2_patch_word(s, s->header.l1_offset + index * sizeof(old), offset | QCOW2_COPIED);
    if (ret) {
        return ret;
    }
    if (!old) {
        cache_empty_table(s, index);
    }
    store_release(&s->l1[index], offset | QCOW2_COPIED);
    qcow2_release(s, qcow2_extent(s, old, old ? s->cluster_size : 0));
    return 0;
}

int qcow2_own_table(Qcow2 *s, uint64_t cluster)
{
    int ret = 0;

    if (!(l1_entry(s, cluster) & QCOW2_COPIED)) {
        pthread_mutex_lock(&s->l1_lock);
        if (!(l1_entry(s, cluster) & QCOW2_COPIED)) {
            ret = replace_table(s, cluster >> s->l2_bits);
        }
        pthread_mutex_unlock(&s->l1_lock);
    }
    return ret;
}

static void encode_entries(const Qcow2 *s, Slice *slice, uint64_t cluster, unsigned count,
                           const Qcow2Entry *entries)
{
    for (unsigned i = 0; i < count; i++) {
        qcow2_entry_encode(s, slice->words, qcow2_index_in_slice(s, cluster) + i, entries[i]);
    }
}

static int write_slice(Qcow2 *s, uint64_t cluster, const Slice *slice)
{
    Slice raw;

    swap_bytes(s, &raw, slice);
    return block_pwrite(s->file, slice_offset(s, l1_entry(s, cluster), cluster), &raw,
                        slice_bytes(s));
}

/* The stripe is held, and the slice is cached. */
static int set_waiting(Qcow2 *s, uint64_t cluster, unsigned count, const Qcow2Entry *entries,
                       bool needs_sync)
{
    uint64_t first = qcow2_index_in_slice(s, cluster);
    int ret = qcow2_log_append(s, cluster, count, entries, slot_words(s, cluster), needs_sync);
    Slice slice;

    if (!ret) {
        encode_entries(s, &slice, cluster, count, entries);
        publish(s, cluster, &slice, first, first + count);
    }
    return ret;
}

/* Returns what qcow2_log_append() does if they can neither wait nor go to the file. */
static int set_entries(Qcow2 *s, uint64_t cluster, unsigned count, const Qcow2Entry *entries,
                       bool needs_sync)
{
    MUTEX_GUARD(stripe(s, cluster));
    uint64_t first = qcow2_index_in_slice(s, cluster);
    int ret = load_slice(s, cluster);
    Slice slice;

    if (ret || !load_relaxed(&s->writable)) {
        return ret ? ret : -EIO;
    }
    ret = set_waiting(s, cluster, count, entries, needs_sync);
    if (ret != -EAGAIN || needs_sync) {
        return ret;
    }
    memcpy(&slice, slot_words(s, cluster), slice_bytes(s));
    encode_entries(s, &slice, cluster, count, entries);
    ret = write_slice(s, cluster, &slice);
    if (ret) {
        /* Only the file knows how much of it has arrived. */
        store_release(&s->cache.slots[slot_index(s, cluster)].tag, 0);
    } else {
        publish(s, cluster, &slice, first, first + count);
    }
    return ret;
}

int qcow2_entries_set(Qcow2 *s, uint64_t cluster, unsigned count, const Qcow2Entry *entries,
                      bool needs_sync)
{
    for (;;) {
        int ret = set_entries(s, cluster, count, entries, needs_sync);

        if (ret == -EAGAIN && needs_sync) {
            needs_sync = false;
            ret = qcow2_sync(s);
        } else if (ret == -ENOBUFS) {
            ret = qcow2_write_out(s);
        } else {
            return ret;
        }
        if (ret) {
            return ret;
        }
    }
}

int qcow2_entries_try_set(Qcow2 *s, uint64_t cluster, unsigned count, const Qcow2Entry *entries,
                          bool needs_sync)
{
    bool done;

    if (pthread_mutex_trylock(stripe(s, cluster))) {
        return -EBUSY;
    }
    done = is_cached(s, cluster) && load_relaxed(&s->writable) &&
           !set_waiting(s, cluster, count, entries, needs_sync);
    pthread_mutex_unlock(stripe(s, cluster));
    return done ? 0 : -EAGAIN;
}

/* Without the stripe while it writes: a load that meets the write mends it from the log. */
int qcow2_slice_write(Qcow2 *s, uint64_t cluster, uint64_t end)
{
    Slice slice;
    int ret;

    pthread_mutex_lock(stripe(s, cluster));
    ret = load_slice(s, cluster);
    memcpy(&slice, slot_words(s, cluster), slice_bytes(s));
    qcow2_log_undo(s, cluster, slice.words, end);
    pthread_mutex_unlock(stripe(s, cluster));
    return ret ?: load_relaxed(&s->writable) ? write_slice(s, cluster, &slice) : -EIO;
}
