/*
 * Recorded bitmaps, which outlive the process for an image of any format.
 *
 * One is worth something only with a proof that nobody else has written meanwhile. There are two:
 * a lock that systemd has kept beside the bitmap's memory, or after a clean stop the file's stamp.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/record/record-internal.h"
#include "util/service.h"

#define RECORD_SUFFIX ".virtlane-bitmaps"
#define KEPT_BITMAP "bitmap"
/* The kind, and the version of the layout. */
#define KEPT_MAGIC UINT64_C(0x766c6269746d0001)
#define CHAIN_DIGITS 64

/* Starts a bitmap's memfd. */
typedef struct KeptHeader {
    uint64_t magic; /* only while every write marks it */
    uint64_t size, shift;
    char chain[CHAIN_DIGITS + 1];
    char name[BLOCK_BITMAP_NAME_MAX + 1];
} KeptHeader;

static_assert(sizeof(KeptHeader) <= BITS_HEADER_BYTES, "it has to fit");

/* As stored, one after the other. */
typedef struct StoredWord {
    uint64_t index, word;
} StoredWord;

/* Why the disk's bitmaps prove nothing even while this process has it, or NULL. */
static const char *sharing_doubt(const BlockNode *node)
{
    g_autoptr(GPtrArray) backends = block_backends_above(node);

    for (unsigned i = 0; i < backends->len; i++) {
        if (!((BlockBackend *)backends->pdata[i])->user.share_rw && !node->force_share) {
            return NULL;
        }
    }
    return "with share-rw or force-share, others may write to the image";
}

bool record_check_tracking(const BlockNode *node, const char **doubt, Error **errp)
{
    *doubt = sharing_doubt(node);
    return note_peek(node)->tracking ||
           error_setg(errp, "the node '%s' is not the image of an active disk", node->name);
}

/* A digest of all else that the disk's content depends on. */
static char *chain_digest(const BlockNode *node)
{
    g_autoptr(GString) text = g_string_new(record_image_format(node));

    while ((node = block_backing_child(node))) {
        g_auto(Image) image = image_find(node);
        g_autofree char *stamp = image_stamp(node, STAMP_NOW);

        g_string_append_printf(text, " %" PRIu64 ":%s", image.identity, stamp ?: MARKER_UNKNOWN);
        node = block_skip_filters((BlockNode *)node);
    }
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, text->str, -1);
}

static bool has_recorded(const BlockNode *node, bool sound)
{
    const BlockBitmap *bitmap;

    BLOCK_FOREACH_BITMAP (bitmap, node) {
        if (bitmap->recorded && !(sound && bitmap->doubt)) {
            return true;
        }
    }
    return false;
}

/* Takes @bits. */
static void adopt(BlockNode *node, const char *name, Bits *bits, const char *doubt)
{
    BlockBitmap *bitmap = block_bitmap_new(name, bits);
    uint64_t size = block_node_size(node);

    if (!block_bitmap_find(node, name, NULL)) {
        BLOCK_DRAIN(node);

        bitmap->recorded = true;
        block_bitmap_doubt(bitmap, doubt ?: sharing_doubt(node));
        block_bitmap_set_bits(bitmap, bits_new(size, bits_modest_shift(size, bits->shift)));
        block_bitmap_attach(bitmap, node);
    }
    block_bitmap_unref(bitmap);
}

static bool is_sane(uint64_t size, uint64_t shift)
{
    return shift >= BLOCK_SECTOR_BITS && shift < BITS_PER_WORD && bits_fit(size, shift);
}

/* ---- In systemd's store ---- */

static bool guest_runs_on(const BlockNode *node)
{
    g_autoptr(GPtrArray) backends = block_backends_above(node);
    bool runs = note_peek(node)->guest_waits;

    for (unsigned i = 0; i < backends->len; i++) {
        runs |= ((BlockBackend *)backends->pdata[i])->has_guest;
    }
    return runs;
}

static void share_memory(BlockNode *node, BlockBitmap *bitmap)
{
    Bits *shared = bits_new_shared(bitmap->bits->size, bitmap->bits->shift);

    if (shared) {
        BLOCK_DRAIN(node);

        block_bitmap_set_bits(bitmap, shared);
    }
}

static void keep_bitmap(const BlockBitmap *bitmap, const char *name, const char *chain)
{
    KeptHeader *header = bitmap->bits->header;
    WITHOUT_BQL();

    *header = (KeptHeader){ .size = bitmap->bits->size, .shift = bitmap->bits->shift };
    g_strlcpy(header->chain, chain, sizeof(header->chain));
    g_strlcpy(header->name, bitmap->name, sizeof(header->name));
    store_release(&header->magic, KEPT_MAGIC);
    fd_store_add(name, bitmap->bits->fd);
}

static char *store_name(const BlockNode *node, const char *kind)
{
    WITHOUT_BQL();

    return fd_store_name(kind, block_descriptor(node));
}

static void unstore(const char *name)
{
    WITHOUT_BQL();

    fd_store_remove(name);
}

static void keep_bitmaps(BlockNode *node, bool wanted)
{
    g_autofree char *name = store_name(node, KEPT_BITMAP),
                    *chain = wanted ? chain_digest(node) : NULL;
    BlockBitmap *bitmap;

    if (note_of(node)->bitmaps_kept) {
        unstore(name);
    }
    note_of(node)->bitmaps_kept = wanted;
    BLOCK_FOREACH_BITMAP (bitmap, node) {
        bool keeps = wanted && bitmap->recorded && !bitmap->doubt;

        if (keeps && !bitmap->bits->header) {
            share_memory(node, bitmap);
        }
        if (keeps && bitmap->bits->header) {
            keep_bitmap(bitmap, name, chain);
        } else {
            bits_revoke(bitmap->bits);
        }
    }
}

void tracking_keep(BlockNode *node)
{
    const Note *note = note_peek(node);
    bool provable =
        service_is_managed() && node->note && block_protocol(node)->fenced && guest_runs_on(node);
    bool bitmaps = provable && note->tracking && has_recorded(node, true);
    bool lock = bitmaps || (provable && note->merging && note->marked);

    if (bitmaps || note->bitmaps_kept) {
        keep_bitmaps(node, bitmaps);
    }
    if (lock != note->lock_kept) {
        g_autofree char *name = store_name(node, BLOCK_KEPT_LOCK);

        note_of(node)->lock_kept = lock;
        WITHOUT_BQL();

        if (lock) {
            fd_store_add(name, block_descriptor(node));
        } else {
            fd_store_remove(name);
        }
    }
}

static void take_kept(BlockNode *node, const char *chain)
{
    g_autofree char *name = store_name(node, KEPT_BITMAP);
    bool found = false;

    for (int fd; (fd = fd_store_take(name)) >= 0; close(fd)) {
        KeptHeader header = { 0 };
        bool valid = pread(fd, &header, sizeof(header), 0) == sizeof(header) &&
                     header.magic == KEPT_MAGIC && is_sane(header.size, header.shift) &&
                     memchr(header.name, 0, sizeof(header.name));
        Bits *bits = valid ? bits_map(fd, header.size, header.shift) : NULL;

        found = true;
        if (bits && block_protocol(node)->inherited_lock &&
            !strncmp(header.chain, chain, CHAIN_DIGITS)) {
            adopt(node, header.name, bits, NULL);
        } else if (bits) {
            bits_free(bits);
        }
    }
    if (found) {
        unstore(name);
    }
}

/* ---- On stable storage ---- */

static json_t *encode(const BlockBitmap *bitmap)
{
    g_autoptr(GArray) words = g_array_new(false, false, sizeof(StoredWord));
    const Bits *bits = bitmap->bits;
    g_autofree char *text = NULL;

    for (uint64_t i = 0; !bitmap->doubt && (i = bits_next_word(bits, i)) < bits_words(bits); i++) {
        StoredWord stored = { i, bits->words[i] };

        g_array_append_val(words, stored);
    }
    text = g_base64_encode((guchar *)words->data, words->len * sizeof(StoredWord));
    return json_pack("{ss sI si ss ss*}", "name", bitmap->name, "size", (json_int_t)bits->size,
                     "shift", bits->shift, "words", text, "doubt", bitmap->doubt);
}

static void decode(BlockNode *node, json_t *entry, const char *doubt)
{
    const char *name, *text, *own_doubt = NULL;
    g_autofree StoredWord *words = NULL;
    json_int_t size;
    gsize bytes;
    Bits *bits;
    int shift;

    if (json_unpack(entry, "{ss sI si ss s?s}", "name", &name, "size", &size, "shift", &shift,
                    "words", &text, "doubt", &own_doubt) ||
        !is_sane(size, shift) || strlen(name) > BLOCK_BITMAP_NAME_MAX) {
        return;
    }
    words = (StoredWord *)g_base64_decode(text, &bytes);
    bits = bits_new(size, shift);
    for (size_t i = 0; i < bytes / sizeof(*words); i++) {
        bits_or_word(bits, words[i].index, words[i].word);
    }
    adopt(node, name, bits, own_doubt ?: doubt);
}

/* NULL unless the image is a regular file. */
static json_t *describe_file(const BlockNode *node, StampTime time, const char *chain)
{
    g_auto(Image) image = image_find(node);
    g_autofree char *stamp = image.fd < 0 ? NULL : image_stamp(node, time);

    return stamp ? json_sprintf("%" PRIu64 " %s %s", image.identity, stamp, chain) : NULL;
}

static void take_stored(BlockNode *node, json_t *record, const char *chain)
{
    g_autoptr(json_t) file = describe_file(node, STAMP_FOUND, chain);
    const char *doubt = NULL;
    json_t *entry;
    size_t i;

    if (!file) {
        doubt = "its server has stopped, and only a regular file shows that nobody wrote meanwhile";
    } else if (!json_equal(file, json_object_get(record, "file"))) {
        doubt = "the image has changed since a server last gave it up: that server was killed, or "
                "another program wrote";
    }
    json_array_foreach (json_object_get(record, "bitmaps"), i, entry) {
        decode(node, entry, doubt);
    }
}

static void store(const BlockNode *node)
{
    g_autoptr(json_t) record = NULL;
    const BlockBitmap *bitmap;
    Error *err = NULL;

    if (has_recorded(node, false)) {
        g_autofree char *chain = chain_digest(node);

        record =
            json_pack("{so* s[]}", "file", describe_file(node, STAMP_SETTLED, chain), "bitmaps");
    }
    BLOCK_FOREACH_BITMAP (bitmap, node) {
        if (bitmap->recorded) {
            json_array_append_new(json_object_get(record, "bitmaps"), encode(bitmap));
        }
    }
    if (!state_store_json(node, RECORD_SUFFIX, record, &err)) {
        warn_report("%s, so the next backup of '%s' will be a full one", err->message,
                    block_node_filename(node));
        error_free(err);
    }
}

/* ---- From the first user to the last ---- */

void tracking_begin(BlockNode *node)
{
    g_autoptr(json_t) record = NULL;
    BlockBitmap *bitmap;

    if (note_peek(node)->overlaid || node->temporary) {
        return;
    }
    if (!note_peek(node)->tracking) {
        bool may_be_kept = service_is_managed() && block_descriptor(node) >= 0;
        g_autofree char *chain = NULL;

        record = state_load_json(node, RECORD_SUFFIX);
        chain = record || may_be_kept ? chain_digest(node) : NULL;
        note_of(node)->tracking = true;
        if (may_be_kept) {
            take_kept(node, chain);
        }
        /* Those in the store are newer, and any other has been removed since. */
        if (record && !has_recorded(node, false)) {
            take_stored(node, record, chain);
        }
    }
    BLOCK_FOREACH_BITMAP (bitmap, node) {
        if (bitmap->recorded) {
            block_bitmap_doubt(bitmap, sharing_doubt(node));
        }
    }
    block_protocol(node)->untouched = false;
}

void tracking_end(BlockNode *node)
{
    BlockBitmap *bitmap;
    Note *note;

    if (!note_peek(node)->tracking) {
        return;
    }
    note = note_of(node);
    store(node);
    note->tracking = false;
    if (note->guest_waits && note->lock_kept) {
        block_protocol(node)->leave_locks = true;
        note->lock_kept = note->bitmaps_kept = false; /* they are the next server's */
    }
    tracking_keep(node);
    BLOCK_FOREACH_BITMAP (bitmap, node) {
        if (bitmap->recorded) {
            bitmap->bits->handed_over = block_protocol(node)->leave_locks;
            block_bitmap_detach(bitmap);
        }
    }
}

void tracking_move(BlockNode *old, BlockNode *successor)
{
    BlockBitmap *bitmap;

    note_of(successor)->tracking |= note_peek(old)->tracking;
    note_of(old)->tracking = false;
    tracking_keep(old);
    BLOCK_FOREACH_BITMAP (bitmap, old) {
        if (bitmap->recorded) {
            bitmap->refs++;
            block_bitmap_detach(bitmap);
            if (!block_bitmap_find(successor, bitmap->name, NULL)) {
                block_bitmap_attach(bitmap, successor);
            }
            block_bitmap_unref(bitmap);
        }
    }
    state_store_json(old, RECORD_SUFFIX, NULL, NULL);
    block_protocol(successor)->untouched = false;
    tracking_keep(successor);
}
