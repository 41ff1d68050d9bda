/*
 * What the parts of the qcow2 driver share. docs/qcow2.md explains the design.
 *
 * Iothreads serve what the cached mapping allows in place, without locks. Everything else runs on
 * workers, with blocking calls, and so does everything here that names no other context. Functions
 * that return int return 0 or -errno.
 *
 * Locks are taken in this order: guest ranges, token, l1, reclaim, write-out, allocation, a stripe
 * of the L2 cache. The others are leaves.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/crypt/crypt.h"
#include "block/record.h"
#include "block/workers.h"
#include "util/range-lock.h"

#define QCOW2_INCOMPAT_DIRTY BIT(0)
#define QCOW2_INCOMPAT_CORRUPT BIT(1)
#define QCOW2_INCOMPAT_DATA_FILE BIT(2)
#define QCOW2_INCOMPAT_COMPRESSION BIT(3)
#define QCOW2_INCOMPAT_EXTENDED_L2 BIT(4)
#define QCOW2_COMPAT_LAZY_REFCOUNTS BIT(0)
#define QCOW2_AUTOCLEAR_BITMAPS BIT(0)
#define QCOW2_AUTOCLEAR_TOKEN BIT(63) /* our own: no other writer has come since the token */

/* In L1, L2 and bitmap table entries. */
#define QCOW2_OFFSET_MASK UINT64_C(0x00fffffffffffe00)
#define QCOW2_COPIED BIT(63) /* the refcount is 1, so the cluster may be written in place */
#define QCOW2_COMPRESSED BIT(62)

#define QCOW2_SUBCLUSTER_ORDER 5
#define QCOW2_SUBCLUSTERS (1U << QCOW2_SUBCLUSTER_ORDER)
#define QCOW2_ALL_DATA UINT64_C(0x00000000ffffffff)
#define QCOW2_ALL_ZERO UINT64_C(0xffffffff00000000)

/* QEMU's limits, which every image therefore keeps. */
#define QCOW2_MAX_L1_BYTES (32 * MiB)
#define QCOW2_MAX_REFTABLE_BYTES (8 * MiB)

/* Whose references can be counted anew. */
#define QCOW2_MAX_COUNTED_CLUSTERS BIT(30)

/* The unit in which L2 tables are cached and written, unless clusters are smaller. */
#define QCOW2_SLICE_BYTES 4096
#define QCOW2_SLICE_WORDS (QCOW2_SLICE_BYTES / sizeof(uint64_t))
#define QCOW2_STRIPES 64
#define QCOW2_INFLATED_SLOTS 32

typedef enum Qcow2Compression {
    QCOW2_ZLIB,
    QCOW2_ZSTD,
} Qcow2Compression;

/* Says that L2 entries may be waiting, and where. It is of one host, and in its byte order. */
typedef struct Qcow2Token {
    RecordPagesId record;
    uint64_t serial; /* 0 if there is no token */
} Qcow2Token;

/* The header, in host byte order. */
typedef struct Qcow2Header {
    uint32_t version, cluster_bits, refcount_order;
    uint64_t size;
    uint64_t l1_offset, reftable_offset, snapshots_offset;
    uint32_t l1_size, reftable_clusters, snapshots;
    uint64_t incompatible, compatible, autoclear;
    Qcow2Compression compression;
    char *backing_name, *backing_format; /* NULL if absent */
    bool unclean;                        /* the dirty bit, or what stands for it in version 2 */
    Qcow2Token token;
    uint32_t bitmaps;
    uint64_t bitmap_directory_offset, bitmap_directory_bytes;
    bool encrypted;
    uint64_t luks_offset, luks_bytes;
} Qcow2Header;

/* An L2 entry. Those of images without subclusters get the bitmap that means the same. */
typedef struct Qcow2Entry {
    uint64_t word;   /* without the zero flag */
    uint64_t bitmap; /* 0 if compressed */
} Qcow2Entry;

/* Clusters of the image file. */
typedef struct Qcow2Extent {
    uint64_t first, count;
} Qcow2Extent;

/* A table that the header does not describe. */
typedef struct Qcow2Table {
    uint64_t offset;
    uint32_t entries;
} Qcow2Table;

typedef struct Qcow2Slot {
    uint64_t sequence; /* odd while the slot changes */
    uint64_t tag;      /* the number of the guest's slice, plus one */
} Qcow2Slot;

/* Direct-mapped. It has what the file has, with the waiting entries on top. */
typedef struct Qcow2Cache {
    Qcow2Slot *slots;
    uint64_t *words;
    uint64_t mask;
    unsigned word_bits, entry_bits; /* of one slice */
} Qcow2Cache;

/* Under the allocation lock. */
typedef struct Qcow2Refcounts {
    uint64_t *table; /* may be ahead of the file, and larger */
    uint64_t entries;
    uint64_t unwritten_from, unwritten_to; /* entries that the file lacks */
    uint8_t *block;
    uint64_t block_number; /* plus one */
    size_t dirty_from, dirty_to;
    uint64_t cursor; /* no cluster below this is free */
} Qcow2Refcounts;

/* Clusters that are counted, and read as zeroes. */
typedef struct Qcow2Reserve {
    GArray *extents;
    uint64_t goal, filled_ns;
    uint64_t fills, stable_fills; /* all, and those that a sync has covered; for any thread */
} Qcow2Reserve;

#define QCOW2_MAX_WAITING 16384

typedef struct Qcow2Change {
    uint64_t cluster;
    Qcow2Entry entry, old;
    uint64_t needs_sync; /* before it may be in the file */
} Qcow2Change;

/* The entries that the file lacks, oldest first. An export's is in its record, as version 1. */
typedef struct Qcow2Log {
    uint64_t serial;     /* of its token; 0 once their data may have been lost */
    uint64_t head, tail; /* free-running; for any thread */
    Qcow2Change changes[QCOW2_MAX_WAITING];
} Qcow2Log;

typedef struct Qcow2Waiting {
    bool allowed; /* for any thread; changes under the log's lock, and never with entries waiting */
    Qcow2Log *log;
    RecordPages *record; /* that has the log, or NULL */
    bool refused;        /* there is no way to keep a token, or a record */
    bool has_token;      /* the header's is ours */
    uint64_t count;      /* of the log's entries; for any thread */
    pthread_mutex_t token_lock, write_lock, log_lock;
    bool in_doubt; /* a sync has failed, and may have lost their data; for any thread */
} Qcow2Waiting;

typedef struct Qcow2Inflated {
    pthread_mutex_t lock;
    uint64_t word;
    void *data;
} Qcow2Inflated;

typedef struct Qcow2Channel Qcow2Channel;
typedef struct Qcow2Bitmaps Qcow2Bitmaps;

typedef struct Qcow2Paths {
    char *one;
    PROP_LIST_OF(char *) many;
} Qcow2Paths;

typedef struct Qcow2Encryption {
    enum {
        QCOW2_LUKS,
        QCOW2_EPHEMERAL
    } format;
    Crypt crypt;
    bool found_empty;
} Qcow2Encryption;

typedef struct Qcow2 {
    uint64_t cache_bytes;        /* an option */
    bool keeps_discarded;        /* the same */
    Qcow2Paths allow_backing;    /* the same; the node's options have it as a list */
    Qcow2Encryption *encryption; /* the same; may be NULL */
    Crypt *crypt;                /* inside that */
    bool lost_backing;           /* the header names another than the node has */

    BlockNode *node, *file, *backing;
    Qcow2Header header;
    uint64_t size; /* for any thread */
    uint64_t cluster_size;
    unsigned cluster_bits;
    unsigned l2_bits; /* of the entries in a table */
    bool extended;
    bool writable;    /* loaded for writing, and not found corrupt since; for any thread */
    bool may_resume;  /* writes have stopped on request, and not for an error */
    bool has_written; /* since the tables were loaded */
    bool corrupt;
    bool may_leak;           /* a failure has left counts too high; for any thread */
    GByteArray *header_undo; /* the old bytes of a write that has failed; for any thread to test */

    /* Only while the node is active. */
    uint64_t *l1;
    Qcow2Cache cache;
    Qcow2Refcounts refcounts;
    Qcow2Reserve reserve;
    Qcow2Waiting waiting;
    GHashTable *metadata;  /* the clusters that must never hold guest data */
    GArray *snapshots;     /* the Qcow2Table of each one's L1 */
    json_t *snapshot_info; /* for queries, so under the BQL; may be NULL */
    Qcow2Bitmaps *bitmaps;
    uint64_t found_file_size;
    struct timespec found_mtime, opened_mtime; /* before and after it was prepared for writing */

    /* References that L2 tables have given up, but that the refcounts still include. */
    GArray *released;
    uint64_t released_clusters;  /* for any thread */
    uint64_t reclaims;           /* how often clusters have been freed; the same */
    unsigned changes_at_workers; /* from channels; the same */
    unsigned epoch;
    LIST_HEAD(, Qcow2Channel) channels;

    RangeLock ranges;
    pthread_mutex_t reclaim_lock, l1_lock, alloc_lock, stripes[QCOW2_STRIPES];
    pthread_mutex_t header_lock, metadata_lock, released_lock, channels_lock;
    Qcow2Inflated inflated[QCOW2_INFLATED_SLOTS];
    BlockWorkers workers, inflaters;
} Qcow2;

static inline uint64_t qcow2_clusters(const Qcow2 *s, uint64_t bytes)
{
    return DIV_ROUND_UP(bytes, s->cluster_size);
}

/* The clusters that hold any of these bytes. */
static inline Qcow2Extent qcow2_extent(const Qcow2 *s, uint64_t offset, uint64_t bytes)
{
    uint64_t first = offset >> s->cluster_bits;

    return (Qcow2Extent){ first, bytes ? qcow2_clusters(s, offset + bytes) - first : 0 };
}

static inline uint64_t qcow2_index_in_slice(const Qcow2 *s, uint64_t cluster)
{
    return cluster & (BIT(s->cache.entry_bits) - 1);
}

static inline void qcow2_extents_append(GArray *list, Qcow2Extent extent)
{
    Qcow2Extent *last = list->len ? &g_array_index(list, Qcow2Extent, list->len - 1) : NULL;

    if (last && last->first + last->count == extent.first) {
        last->count += extent.count;
    } else {
        g_array_append_val(list, extent);
    }
}

/* ---- file-io.c ---- */

/* Zeroed, fit for O_DIRECT, and a whole number of sectors. Free it with g_free(). */
void *qcow2_buffer(size_t bytes);
/* The same, not zeroed. */
void *qcow2_dirty_buffer(size_t bytes);
/* Write an empty table. On a full disk, changes that wait for a hole would hold up all others. */
int qcow2_occupy(Qcow2 *s, uint64_t offset);
/* These two take any offset and length. Patches of one sector must not run at the same time. */
int qcow2_read_bytes(Qcow2 *s, uint64_t offset, void *buf, size_t bytes);
int qcow2_patch(Qcow2 *s, uint64_t offset, const void *buf, size_t bytes);
int qcow2_patch_word(Qcow2 *s, uint64_t offset, uint64_t word);
/* A table of 64-bit words, in host byte order. NULL after an error. */
uint64_t *qcow2_read_table(Qcow2 *s, uint64_t offset, uint64_t entries, Error **errp);
/* Pads the last sector with zeroes. */
int qcow2_write_table(Qcow2 *s, uint64_t offset, const uint64_t *table, uint64_t entries);
int qcow2_sync(Qcow2 *s);
/* Tell the file that it can forget them, if the node passes discards on. */
void qcow2_discard_clusters(Qcow2 *s, Qcow2Extent extent);
int qcow2_resize_file(Qcow2 *s, uint64_t size);
/* True if @ret is 0. Else an error that says "cannot @what". */
bool qcow2_succeeded(int ret, const char *what, Error **errp);

/* ---- header.c ---- */

/* False if @fd is no image that could be opened. */
bool qcow2_header_peek(int fd, Qcow2Header *header);
bool qcow2_header_read(Qcow2 *s, Qcow2Header *header, Error **errp);
void qcow2_header_free(Qcow2Header *header);
/*
 * Each is atomic, and if it succeeds has changed s->header and reached stable storage. After a
 * failure the file may have either header, so no table may change until the old one is settled.
 */
int qcow2_header_settle(Qcow2 *s);
int qcow2_header_set_unclean(Qcow2 *s, bool unclean);
/* -ENAMETOOLONG if that could not be atomic. */
int qcow2_header_set_token(Qcow2 *s, Qcow2Token token);
int qcow2_header_set_features(Qcow2 *s, uint64_t set_incompatible, uint64_t clear_autoclear);
int qcow2_header_set_size(Qcow2 *s, uint64_t size);
int qcow2_header_set_l1(Qcow2 *s, uint64_t offset, uint32_t entries);
int qcow2_header_set_reftable(Qcow2 *s, uint64_t offset, uint32_t clusters);
int qcow2_header_set_bitmaps(Qcow2 *s, uint32_t count, uint64_t offset, uint64_t bytes);
bool qcow2_set_backing_name(BlockNode *node, const char *name, const char *format, Error **errp);
/* The L1 entries that a disk of @size needs. */
uint64_t qcow2_l1_entries(const Qcow2Header *header, uint64_t size);

/* ---- layout.c ---- */

/* An error that says that the image is damaged. The macro evaluates to false. */
void qcow2_set_damaged(Error **errp, const char *fmt, ...) G_GNUC_PRINTF(2, 3);
#define qcow2_damaged(errp, ...) (qcow2_set_damaged(errp, __VA_ARGS__), error_false())
/* The same, found while the image is in use: stops writes and marks the image. Returns -EIO. */
int qcow2_corrupt(Qcow2 *s, const char *fmt, ...) G_GNUC_PRINTF(2, 3);
/* Check that @what is aligned and inside the file. */
bool qcow2_check_place(Qcow2 *s, const char *what, uint64_t offset, uint64_t bytes, Error **errp);
/* And that it overlaps no other metadata, of which it then is part. */
bool qcow2_claim(Qcow2 *s, const char *what, uint64_t offset, uint64_t bytes, Error **errp);
void qcow2_set_metadata(Qcow2 *s, Qcow2Extent extent, bool is_metadata);
bool qcow2_is_metadata(Qcow2 *s, Qcow2Extent extent);
/* Past the last cluster of metadata. */
uint64_t qcow2_metadata_end(Qcow2 *s);
bool qcow2_snapshots_load(Qcow2 *s, Error **errp);

/* ---- mapping.c ---- */

typedef enum Qcow2Kind {
    QCOW2_KIND_BACKING, /* not allocated in this image */
    QCOW2_KIND_ZERO,
    QCOW2_KIND_DATA,
    QCOW2_KIND_COMPRESSED,
} Qcow2Kind;

/* Guest bytes that are all of one kind, and for data, next to each other in the file. */
typedef struct Qcow2Run {
    Qcow2Kind kind;
    bool in_place; /* data that may be overwritten */
    uint64_t host, bytes;
    Qcow2Entry entry; /* of the first cluster */
} Qcow2Run;

bool qcow2_mapping_load(Qcow2 *s, Error **errp);
/* An empty cache for the present size. No request is in flight. */
void qcow2_cache_reset(Qcow2 *s);
void qcow2_mapping_free(Qcow2 *s);

/* The run at @offset, of at most @bytes. Without @wait: -EAGAIN if not cached, on any thread. */
int qcow2_map(Qcow2 *s, uint64_t offset, uint64_t bytes, bool wait, Qcow2Run *run);
/* How many clusters from @cluster on share its slice. */
uint64_t qcow2_slice_left(const Qcow2 *s, uint64_t cluster);
int qcow2_entries_get(Qcow2 *s, uint64_t cluster, unsigned count, Qcow2Entry *entries);
/* Make sure that @cluster has an L2 table that no snapshot shares. */
int qcow2_own_table(Qcow2 *s, uint64_t cluster);
/*
 * Within one slice of an owned table. They wait if that is allowed, and are otherwise in the file
 * before anybody can use them. If it @needs_sync, they get there only after what has been written.
 */
int qcow2_entries_set(Qcow2 *s, uint64_t cluster, unsigned count, const Qcow2Entry *entries,
                      bool needs_sync);
/* The same if they can wait. -EBUSY: try again soon; else -EAGAIN. Context: any thread. */
int qcow2_entries_try_set(Qcow2 *s, uint64_t cluster, unsigned count, const Qcow2Entry *entries,
                          bool needs_sync);
/* How many of @count clusters of one slice are cached as having no cluster. Context: any thread. */
unsigned qcow2_count_vacant(const Qcow2 *s, uint64_t cluster, unsigned count);
/* Write the slice of @cluster as it was before the log's entry @end. */
int qcow2_slice_write(Qcow2 *s, uint64_t cluster, uint64_t end);

/* ---- waiting.c. The callers of the first three hold the stripe. ---- */

/* Adds all of @count changes, or none: -ENOBUFS if the log is full, -EAGAIN if none may wait. */
int qcow2_log_append(Qcow2 *s, uint64_t cluster, unsigned count, const Qcow2Entry *entries,
                     const uint64_t *words, bool needs_sync);
/* Put them on @words, the file's slice of @cluster. False if some have left since the log's @head.
 */
bool qcow2_log_apply(Qcow2 *s, uint64_t cluster, uint64_t *words, uint64_t head);
/* Take those from @end on back out. */
void qcow2_log_undo(Qcow2 *s, uint64_t cluster, uint64_t *words, uint64_t end);
uint64_t qcow2_log_head(Qcow2 *s);
/* Whether the range has an entry that leads to neither old nor new data, if those are lost. */
bool qcow2_log_doubts(Qcow2 *s, uint64_t offset, uint64_t bytes);
/* Bring the entries that wait into the file. They need a sync after that. */
int qcow2_write_out(Qcow2 *s);

/* ---- token.c ---- */

/* The driver's open() and close(). */
void qcow2_waiting_init(Qcow2 *s);
void qcow2_waiting_destroy(Qcow2 *s);
/* Let entries wait from now on, if that can be done. */
void qcow2_waiting_begin(Qcow2 *s);
/* And no longer, if none does. The file has been synced. */
void qcow2_waiting_end(Qcow2 *s);
/* Forget those that could not be written; a record keeps them. */
void qcow2_waiting_drop(Qcow2 *s);
/* Write those of a killed server, or else say that the node lacks writes. */
bool qcow2_waiting_recover(Qcow2 *s, Error **errp);
bool qcow2_accept_loss(BlockNode *node, Error **errp);

/* ---- entry.c. Context: any thread. ---- */

/* Entry @index of the table @words, which is in host byte order. */
Qcow2Entry qcow2_entry_decode(const Qcow2 *s, const uint64_t *words, uint64_t index);
void qcow2_entry_encode(const Qcow2 *s, uint64_t *words, uint64_t index, Qcow2Entry entry);
/* The place of a compressed cluster, in bytes. */
uint64_t qcow2_compressed_offset(const Qcow2 *s, uint64_t word, uint64_t *bytes);
/* The clusters that @entry holds a reference to. */
Qcow2Extent qcow2_entry_extent(const Qcow2 *s, Qcow2Entry entry);
/* What is wrong with @entry, or NULL. Context: no iothread. */
const char *qcow2_entry_fault(Qcow2 *s, Qcow2Entry entry);

/* ---- refcount.c. The caller holds the allocation lock, or is alone. ---- */

bool qcow2_refcounts_load(Qcow2 *s, Error **errp);
void qcow2_refcounts_free(Qcow2 *s);
int qcow2_refcount_get(Qcow2 *s, uint64_t cluster, uint64_t *count);
/* Whether any block counts a part of @extent, which is aligned to its size. */
bool qcow2_refcounts_cover(const Qcow2 *s, Qcow2Extent extent);
/* Past the last cluster that has a count. */
int qcow2_refcounts_end(Qcow2 *s, uint64_t *end);
int qcow2_refcount_set(Qcow2 *s, uint64_t cluster, uint64_t count);
/* Take, zero and count up to @limit free clusters, at least one. They need a commit. */
int qcow2_refcounts_take(Qcow2 *s, uint64_t limit, Qcow2Extent *extent);
/* The same for exactly @count. */
int qcow2_refcounts_take_all(Qcow2 *s, uint64_t count, Qcow2Extent *extent);
/* Write the counts that have changed. That is enough for those that fell. */
int qcow2_refcounts_write(Qcow2 *s);
/* Bring every count, and the zeroes, to stable storage. */
int qcow2_refcounts_commit(Qcow2 *s);

/* ---- space.c ---- */

/* Before the tables change in a way that a crash could leak clusters from. */
int qcow2_begin_change(Qcow2 *s);
/* Up to @limit clusters from the reserve, at least one. */
int qcow2_allocate(Qcow2 *s, uint64_t limit, Qcow2Extent *extent);
/* The same if that takes no wait. Context: any thread, as for the next. */
bool qcow2_try_allocate(Qcow2 *s, uint64_t limit, Qcow2Extent *extent);

/* Whether all that were handed out so far may be linked with no sync before. */
static inline bool qcow2_reserve_is_stable(const Qcow2 *s)
{
    return load_relaxed(&s->reserve.stable_fills) == load_relaxed(&s->reserve.fills);
}

/* The same for a table of @bytes in one piece. No request is in flight. */
int qcow2_allocate_table(Qcow2 *s, uint64_t bytes, uint64_t *offset);
/* Drop a reference to @extent, once that is safe. The file no longer has the link. */
void qcow2_release(Qcow2 *s, Qcow2Extent extent);
/* Write what waits, sync, and drop the references that were released before. */
int qcow2_flush(Qcow2 *s);
/* Whether so much is released that it should not wait for the guest's next flush. */
bool qcow2_flush_is_due(const Qcow2 *s);
/* Give the reserve back, cut off what it added, and mark the image clean. No request is in flight.
 */
int qcow2_space_return(Qcow2 *s);
/* Cut off the free clusters at the end, as far as they lie past .found_file_size. */
int qcow2_trim_file(Qcow2 *s);

/* ---- scan.c ---- */

/* Refuse an image that has lost its end. */
bool qcow2_check_complete(Qcow2 *s, Error **errp);
/* Count the references of an image that is marked as unclean, and clear the mark. */
bool qcow2_rebuild_refcounts(Qcow2 *s, Error **errp);

/* ---- bitmaps.c. No request is in flight. ---- */

/* Give the node its persistent bitmaps, as far as they can be read. */
void qcow2_bitmaps_load(Qcow2 *s);
/* Whether all could, as a writer needs. */
bool qcow2_bitmaps_check(const Qcow2 *s, Error **errp);
void qcow2_bitmaps_free(Qcow2 *s);
int qcow2_bitmaps_set_in_use(Qcow2 *s);
int qcow2_bitmaps_store(Qcow2 *s);
bool qcow2_can_store(BlockNode *node, const BlockBitmap *bitmap, Error **errp);

/* ---- read.c and write.c. The caller holds the guest range, widened to whole clusters. ---- */

/* A place in a request's buffers. */
typedef struct Qcow2Data {
    const struct iovec *iov;
    unsigned niov;
    size_t skip;
} Qcow2Data;

/* Read or write @bytes of @data at @offset of the file, in data clusters. */
int qcow2_transfer(Qcow2 *s, BlockOp op, uint64_t offset, uint64_t bytes, Qcow2Data data);
int qcow2_read(Qcow2 *s, uint64_t offset, uint64_t bytes, Qcow2Data data);
/* Lowers *@bytes to a run that either reads as zeroes for certain, or may not. */
int qcow2_status(Qcow2 *s, uint64_t offset, uint64_t *bytes, unsigned flags, bool *zero);
int qcow2_layer_status(BlockNode *node, uint64_t offset, uint64_t *bytes, BlockLayerStatus *status);
/* How much of the run is the backing node's; past its end, the image reads as zeroes. */
uint64_t qcow2_backed_bytes(const Qcow2 *s, uint64_t offset, uint64_t bytes);
int qcow2_write(Qcow2 *s, uint64_t offset, uint64_t bytes, Qcow2Data data);
int qcow2_write_zeroes(Qcow2 *s, uint64_t offset, uint64_t bytes, bool unmap);
/* Copy in what the image has only from its backing file. The range is one of whole clusters. */
int qcow2_copy_up(Qcow2 *s, uint64_t offset, uint64_t bytes);
int qcow2_discard(Qcow2 *s, uint64_t offset, uint64_t bytes);

/* ---- compressed.c ---- */

/* Copy @bytes at the guest's @offset out of the compressed cluster @word. */
int qcow2_read_compressed(Qcow2 *s, uint64_t word, uint64_t offset, uint64_t bytes, Qcow2Data data);
void qcow2_inflaters_init(Qcow2 *s);
void qcow2_inflated_free(Qcow2 *s);

/* ---- request.c ---- */

struct Qcow2Channel {
    NodeChannel base;
    /* Requests that may use a mapping that they have read, by the parity of their epoch. */
    unsigned users[2];
    BlockPool whole, pieces;
    NodeChannel *data; /* the way to data clusters: the file's channel, or the next */
    CryptChannel cipher;
    LIST_ENTRY(Qcow2Channel) link;
};

static inline Qcow2Channel *qcow2_channel(NodeChannel *base)
{
    return container_of(base, Qcow2Channel, base);
}

/* A request's scratch space on an iothread. */
typedef struct Qcow2Progress {
    unsigned pending; /* its parts, plus one while they are being submitted */
    unsigned parity;
    int ret;
    bool needs_worker;
} Qcow2Progress;

/* A part of @req has ended with @ret. After -EAGAIN a worker does all of @req. Context: iothread.
 */
void qcow2_part_done(BlockRequest *req, int ret);
int qcow2_execute(BlockNode *node, BlockRequest *req);
/* The same for a worker. */
int qcow2_work(BlockNode *node, BlockRequest *req);
int qcow2_populate(BlockNode *node, uint64_t offset, uint64_t bytes);
/* Context: control. */
bool qcow2_channel_open(NodeChannel *base, Error **errp);
void qcow2_channel_close(NodeChannel *base);
/* Wait for every request on an iothread that read the mapping before this call. */
void qcow2_wait_for_users(Qcow2 *s);

/* ---- allocate.c and compressed.c. Context: iothread. ---- */

/* Start a part of @req on @run, which is at its byte @skip. Returns its length, or 0. */
uint64_t qcow2_submit_allocating(Qcow2 *s, BlockRequest *req, size_t skip, const Qcow2Run *run);
uint64_t qcow2_submit_compressed(Qcow2 *s, BlockRequest *req, size_t skip, const Qcow2Run *run);

/* ---- backing.c. Context: the driver's open(). ---- */

/* Open the backing file that the header names, unless the options say otherwise. */
bool qcow2_open_backing(Qcow2 *s, Error **errp);
/* The same in place of the one that the drained, inactive node has. */
bool qcow2_reopen_backing(Qcow2 *s, Error **errp);

/* ---- backing-rules.c ---- */

/* A descriptor of the file @path that the header of @node names, or -1 if it may not. */
int qcow2_admit_backing(const BlockNode *node, const char *path, Error **errp);

/* ---- encryption.c ---- */

extern const PropType qcow2_encryption_type;

/* Of the options. Sets .crypt. Context: control. */
bool qcow2_encryption_check(Qcow2 *s, Error **errp);
/* Get the key that the newly read @header calls for, if any. */
bool qcow2_unlock_data(Qcow2 *s, const Qcow2Header *header, Error **errp);
/* With the tables loaded: a random key must not be put on data that are there. */
bool qcow2_check_ephemeral(Qcow2 *s, Error **errp);
/* A read, a write or a write of zeroes in the file's data clusters. */
int qcow2_execute_data(Qcow2 *s, BlockRequest *req);
/* Set .data. Context: control. */
void qcow2_data_channel_open(Qcow2 *s, Qcow2Channel *channel);

/* ---- resize.c ---- */

bool qcow2_resize(BlockNode *node, uint64_t size, Error **errp);
