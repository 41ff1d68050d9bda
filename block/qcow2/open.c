/*
 * The qcow2 driver: its options, and taking and giving up an image.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

#include "util/file.h"
#include "util/own-files.h"

#define MAX_WORKERS 64

static const PropType paths_type =
    PROP_TYPE("BackingPaths", PROP(STRING, "one", Qcow2Paths, one, NULL, "a path"),
              PROP_LIST(STRING, "many", Qcow2Paths, many, "paths"));

static const Prop qcow2_props[] = {
    PROP(SIZE, "l2-cache-size", Qcow2, cache_bytes, "32M", "the most memory for L2 entries",
         .max = 16 * GiB),
    PROP(SIZE, "cache-size", Qcow2, cache_bytes, NULL, "the same as l2-cache-size",
         .max = 16 * GiB),
    PROP(
        ALTERNATE, "allow-backing", Qcow2, allow_backing, NULL,
        "a file, a directory or a list of them that the chain's headers may name, beyond the usual",
        .type = &paths_type),
    PROP(BOOL, "discard-no-unref", Qcow2, keeps_discarded, "off",
         "a discard keeps the clusters allocated, which spares the image fragmentation"),
    PROP_POINTER(STRUCT, "encrypt", Qcow2, encryption, "the key of an encrypted image",
                 .type = &qcow2_encryption_type),
    PROP_TUNING("l2-cache-entry-size", "4096", "L2 entries are cached 4 KiB at a time"),
    PROP_TUNING("refcount-cache-size", NULL, "clusters are counted many at a time"),
    PROP_TUNING("cache-clean-interval", "0", "the cache takes memory only for what has been used"),
    PROP_TUNING("lazy-refcounts", "off", "clusters are counted ahead, which is as fast"),
    PROP_TUNING("overlap-check", "cached", "the checks are always on"),
    PROP_TUNING("pass-discard-request", NULL, "discard=unmap passes all discards on"),
    PROP_TUNING("pass-discard-snapshot", NULL, "no snapshot is ever deleted"),
    PROP_TUNING("pass-discard-other", NULL, "discard=unmap passes all discards on"),
    PROP_FIXED("data-file", NULL, "external data files are not supported"),
    {},
};

static bool qcow2_check(BlockNode *node, Error **errp)
{
    Qcow2 *s = node->state;
    json_t *path;
    size_t i;

    if (s->allow_backing.one) {
        json_object_set_new(node->options, "allow-backing",
                            json_pack("[o]", json_string_nocheck(s->allow_backing.one)));
    }
    json_array_foreach (json_object_get(node->options, "allow-backing"), i, path) {
        if (!json_string_length(path)) {
            return error_setg(errp, "'allow-backing' must be a path, or a list of paths");
        }
        own_files_add(json_string_value(path), false);
    }
    return qcow2_encryption_check(s, errp);
}

/* A view's backing file is written. An unused node over a writable one may be about to become one.
 */
static bool lets_backing_change(const BlockNode *node, BlockPerm users)
{
    return node->is_view || (!users.use && !block_backing_child(node)->read_only);
}

static bool qcow2_set_perm(BlockNode *node, BlockPerm users, Error **errp)
{
    const unsigned changes = BLOCK_PERM_WRITE | BLOCK_PERM_RESIZE;
    BlockEdge *backing = &node->children[BLOCK_CHILD_BACKING];
    BlockPerm perm = { 0 };

    /* Whatever the users allow, the metadata in memory are good only while nobody else writes. */
    if (node->active) {
        perm = (BlockPerm){ BLOCK_PERM_READ, node->force_share ? 0 : changes };
    }
    if (backing->node &&
        !block_edge_set_perm(
            backing, (BlockPerm){ perm.use, lets_backing_change(node, users) ? 0 : perm.forbid },
            errp)) {
        return false;
    }
    perm.use |= node->active && !node->read_only ? changes : 0;
    return block_edge_set_perm(&node->children[BLOCK_CHILD_FILE], perm, errp);
}

/* ---- Taking the image ---- */

static bool read_header(Qcow2 *s, bool again, Error **errp)
{
    Qcow2Header header;

    if (!qcow2_header_read(s, &header, errp)) {
        return false;
    }
    if (again && (s->lost_backing || g_strcmp0(header.backing_name, s->header.backing_name))) {
        qcow2_header_free(&header);
        error_setg(errp, "its backing file has changed since it was opened");
        error_append_hint(errp, "remove the node and add it again");
        return false;
    }
    if (!qcow2_unlock_data(s, &header, errp)) {
        qcow2_header_free(&header);
        return false;
    }
    WITH_BQL(); /* for the queries */

    qcow2_header_free(&s->header);
    s->header = header;
    s->node->names_backing = header.backing_name;
    s->node->cluster_size = BIT(header.cluster_bits);
    s->cluster_bits = header.cluster_bits;
    s->cluster_size = BIT(header.cluster_bits);
    s->extended = header.incompatible & QCOW2_INCOMPAT_EXTENDED_L2;
    s->l2_bits = __builtin_ctzll(s->cluster_size / sizeof(uint64_t)) - s->extended;
    s->corrupt = header.incompatible & QCOW2_INCOMPAT_CORRUPT;
    store_relaxed(&s->size, ALIGN_DOWN(header.size, BLOCK_SECTOR_SIZE));
    return true;
}

static void unload(Qcow2 *s)
{
    store_relaxed(&s->writable, false);
    qcow2_waiting_drop(s);
    qcow2_mapping_free(s);
    qcow2_refcounts_free(s);
    qcow2_bitmaps_free(s);
    qcow2_inflated_free(s);
    g_hash_table_remove_all(s->metadata);
    g_array_set_size(s->snapshots, 0);
    g_array_set_size(s->reserve.extents, 0);
    g_array_set_size(s->released, 0);
    store_relaxed(&s->released_clusters, 0);
    s->reserve.goal = 0;
    s->has_written = s->may_leak = false;
    g_clear_pointer(&s->header_undo, g_byte_array_unref);
}

static bool check_not_corrupt(const Qcow2 *s, Error **errp)
{
    if (load_relaxed(&s->corrupt) && !s->node->read_only) {
        error_setg(errp, "it is marked as corrupt");
        error_append_hint(errp, "add read-only=on, or try 'qemu-img check -r all' on a copy");
        return false;
    }
    return true;
}

/* Writes nothing. */
static bool load_tables(Qcow2 *s, Error **errp)
{
    if (!check_not_corrupt(s, errp) || !qcow2_claim(s, "the header", 0, BLOCK_SECTOR_SIZE, errp) ||
        !qcow2_claim(s, "the LUKS header", s->header.luks_offset, s->header.luks_bytes, errp) ||
        !qcow2_refcounts_load(s, errp) || !qcow2_mapping_load(s, errp) ||
        !qcow2_snapshots_load(s, errp)) {
        return false;
    }
    qcow2_bitmaps_load(s);
    return qcow2_check_complete(s, errp);
}

/* Writes in place must stay inside the file, and QEMU may leave the last cluster short. */
static int complete_last_cluster(Qcow2 *s)
{
    uint64_t size = block_node_size(s->file), count = 0;
    int ret = size % s->cluster_size ? qcow2_refcount_get(s, size >> s->cluster_bits, &count) : 0;

    return count ? qcow2_resize_file(s, ALIGN_UP(size, s->cluster_size)) : ret;
}

static bool same_time(struct timespec one, struct timespec other)
{
    return one.tv_sec == other.tv_sec && one.tv_nsec == other.tv_nsec;
}

static bool start_writing(Qcow2 *s, Error **errp)
{
    uint64_t unknown;
    int ret = 0;

    if (!qcow2_bitmaps_check(s, errp)) {
        return false;
    }
    s->has_written = true;
    s->found_mtime = file_mtime(block_descriptor(s->file));
    s->found_file_size = block_node_size(s->file);
    if (!qcow2_waiting_recover(s, errp)) {
        return false;
    }
    /* That includes the bit of a token whose record is not here, before anything is freed. */
    unknown = s->header.autoclear & ~(s->header.bitmaps ? QCOW2_AUTOCLEAR_BITMAPS : 0) &
              ~(s->waiting.has_token ? QCOW2_AUTOCLEAR_TOKEN : 0);
    if (unknown) {
        ret = qcow2_header_set_features(s, 0, unknown);
    }
    if (!ret && s->header.unclean && !s->may_leak && !qcow2_rebuild_refcounts(s, errp)) {
        return false;
    }
    ret = ret ? ret : complete_last_cluster(s);
    /* A process that was killed may have left the counts that we build on unsynced. */
    ret = ret ? ret : qcow2_sync(s);
    ret = ret ? ret : qcow2_bitmaps_set_in_use(s);
    if (!qcow2_succeeded(ret, "prepare it for writing", errp)) {
        return false;
    }
    s->opened_mtime = file_mtime(block_descriptor(s->file));
    if (!same_time(s->found_mtime, s->opened_mtime)) {
        file_await_tick(s->opened_mtime);
    }
    store_relaxed(&s->writable, true);
    return true;
}

static bool load(Qcow2 *s, Error **errp)
{
    if (!load_tables(s, errp) || !qcow2_check_ephemeral(s, errp) ||
        (!s->node->read_only && !start_writing(s, errp))) {
        unload(s);
        return false;
    }
    return true;
}

static bool name_image(const Qcow2 *s, Error **errp)
{
    error_prepend(errp, "cannot use '%s': ", block_node_filename(s->node));
    return false;
}

static bool qcow2_activate(BlockNode *node, Error **errp)
{
    Qcow2 *s = node->state;

    return s->l1 || (read_header(s, true, errp) && load(s, errp)) || name_image(s, errp);
}

static bool qcow2_look_again(BlockNode *node, Error **errp)
{
    return read_header(node->state, true, errp) || name_image(node->state, errp);
}

static bool qcow2_follow_header(BlockNode *node, bool backing_replaced, Error **errp)
{
    Qcow2 *s = node->state;
    g_autofree char *name = g_strdup(s->header.backing_name);
    g_autofree char *format = g_strdup(s->header.backing_format);

    if (!read_header(s, false, errp)) {
        return name_image(s, errp);
    }
    s->lost_backing |=
        !node->backing_given && (backing_replaced || g_strcmp0(name, s->header.backing_name) ||
                                 g_strcmp0(format, s->header.backing_format));
    if (s->lost_backing && !qcow2_reopen_backing(s, errp)) {
        return name_image(s, errp);
    }
    s->lost_backing = false;
    return true;
}

/* ---- Giving it up ---- */

/* A full disk must not prevent this: it only leaves the image unclean, or the bitmaps stale. */
static void tidy_up(Qcow2 *s)
{
    const char *name = block_node_filename(s->node);
    int ret = qcow2_bitmaps_store(s);

    if (ret) {
        warn_report("cannot store the bitmaps of '%s': %s; the next backup must be a full one",
                    name, strerror(-ret));
    }
    s->may_leak |= qcow2_space_return(s) != 0;
}

/*
 * Records take the mtime for a sign that the disk has changed. So it goes back if only opening and
 * closing have written, as they do for bitmaps.
 */
static bool stop_writing(Qcow2 *s, Error **errp)
{
    int fd = block_descriptor(s->file);
    bool unchanged;

    s->may_resume = load_relaxed(&s->writable);
    if (!s->may_resume) {
        return true;
    }
    if (s->waiting.count && !qcow2_succeeded(qcow2_flush(s), "flush it", errp)) {
        return false;
    }
    unchanged = same_time(s->opened_mtime, file_mtime(fd));
    qcow2_waiting_end(s);
    tidy_up(s);
    store_relaxed(&s->writable, false);
    if (!qcow2_succeeded(qcow2_sync(s), "flush it", errp)) {
        return false;
    }
    if (unchanged && !same_time(s->found_mtime, file_mtime(fd))) {
        futimens(fd, (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, s->found_mtime });
    }
    return true;
}

static bool resume_writing(Qcow2 *s, Error **errp)
{
    if (!check_not_corrupt(s, errp)) {
        return false;
    }
    if (s->has_written && !s->may_resume) {
        error_setg(errp, "it takes no writes, after an earlier error");
        error_append_hint(errp, "open it again");
        return false;
    }
    s->may_resume = false;
    return start_writing(s, errp);
}

/* The tables stay in memory, so that no failure here can take the image from its readers. */
static bool qcow2_read_only_changed(BlockNode *node, Error **errp)
{
    Qcow2 *s = node->state;

    return !s->l1 || (node->read_only ? stop_writing(s, errp) : resume_writing(s, errp)) ||
           name_image(s, errp);
}

/* From the file alone, since what is in memory has the failures in it. */
static void recount(Qcow2 *s)
{
    uint64_t found_file_size = s->found_file_size;
    g_autoptr(Error) err = NULL;

    if (read_header(s, true, &err) && load_tables(s, &err)) {
        s->found_file_size = found_file_size;
        qcow2_rebuild_refcounts(s, &err);
    }
    if (err) {
        warn_report("cannot free the unused clusters of '%s': %s; its next writer will",
                    block_node_filename(s->node), err->message);
    }
    unload(s);
}

static bool qcow2_deactivate(BlockNode *node, Error **errp)
{
    Qcow2 *s = node->state;
    bool leaks;

    if (!stop_writing(s, errp)) {
        return name_image(s, errp);
    }
    leaks = s->may_leak && s->may_resume && !node->read_only;
    unload(s);
    if (leaks) {
        recount(s);
    }
    return true;
}

/* ---- The node ---- */

static void init_state(Qcow2 *s, BlockNode *node)
{
    pthread_mutex_t *const locks[] = {
        &s->reclaim_lock,       &s->l1_lock,          &s->alloc_lock,    &s->header_lock,
        &s->metadata_lock,      &s->released_lock,    &s->channels_lock, &s->waiting.token_lock,
        &s->waiting.write_lock, &s->waiting.log_lock,
    };

    for (size_t i = 0; i < G_N_ELEMENTS(locks); i++) {
        pthread_mutex_init(locks[i], NULL);
    }
    for (unsigned i = 0; i < QCOW2_STRIPES; i++) {
        pthread_mutex_init(&s->stripes[i], NULL);
    }
    qcow2_inflaters_init(s);
    range_lock_init(&s->ranges);
    block_workers_init(&s->workers, MAX_WORKERS, qcow2_work);
    s->node = node;
    s->file = block_file_child(node);
    s->metadata = g_hash_table_new(NULL, NULL);
    s->snapshots = g_array_new(false, false, sizeof(Qcow2Table));
    s->reserve.extents = g_array_new(false, false, sizeof(Qcow2Extent));
    s->released = g_array_new(false, false, sizeof(Qcow2Extent));
}

static void qcow2_close(BlockNode *node)
{
    Qcow2 *s = node->state;

    unload(s);
    qcow2_waiting_destroy(s);
    g_clear_pointer(&s->crypt, crypt_forget_key);
    qcow2_header_free(&s->header);
    g_hash_table_unref(s->metadata);
    g_array_unref(s->snapshots);
    json_decref(s->snapshot_info);
    g_array_unref(s->reserve.extents);
    g_array_unref(s->released);
}

/* An inactive image may be changing, so only its header is read. */
static bool qcow2_open(BlockNode *node, Error **errp)
{
    Qcow2 *s = node->state;
    bool ok;

    init_state(s, node);
    ok = read_header(s, false, errp) && qcow2_open_backing(s, errp);
    if (ok) {
        qcow2_waiting_init(s);
        ok = !node->active || load(s, errp);
    }
    if (!ok) {
        name_image(s, errp);
        qcow2_close(node);
    }
    return ok;
}

static uint64_t qcow2_size(const BlockNode *node)
{
    const Qcow2 *s = node->state;

    return load_relaxed(&s->size);
}

static void qcow2_backing_changed(BlockNode *node)
{
    Qcow2 *s = node->state;

    s->backing = node->children[BLOCK_CHILD_BACKING].node;
}

static void set_text(json_t *object, const char *key, const char *text)
{
    if (text) {
        json_object_set_new(object, key, json_text(text));
    }
}

/* Without the header lock, whose holder may be waiting for the storage. */
static void qcow2_describe(const BlockNode *node, json_t *info, json_t *image)
{
    Qcow2 *s = node->state;
    const Qcow2Header *header = &s->header;
    json_t *data = json_pack("{ss si ss sb sb sb}", "compat", header->version > 2 ? "1.1" : "0.10",
                             "refcount-bits", 1 << header->refcount_order, "compression-type",
                             header->compression == QCOW2_ZSTD ? "zstd" : "zlib", "lazy-refcounts",
                             !!(header->compatible & QCOW2_COMPAT_LAZY_REFCOUNTS), "corrupt",
                             load_relaxed(&s->corrupt), "extended-l2", s->extended);

    json_object_set_new(image, "cluster-size", json_integer((json_int_t)s->cluster_size));
    json_object_set_new(image, "dirty-flag",
                        json_boolean(load_relaxed(&header->incompatible) & QCOW2_INCOMPAT_DIRTY));
    json_object_set_new(image, "format-specific",
                        json_pack("{ss so}", "type", "qcow2", "data", data));
    if (s->snapshot_info) {
        json_object_set_new(image, "snapshots", json_deep_copy(s->snapshot_info));
    }
    if (s->crypt) {
        crypt_describe(s->crypt, info, image);
    }
    set_text(image, "backing-filename", header->backing_name);
    set_text(image, "backing-filename-format", header->backing_format);
}

const BlockDriver block_driver_qcow2 = {
    .name = "qcow2",
    .props = qcow2_props,
    .state_size = sizeof(Qcow2),
    .channel_size = sizeof(Qcow2Channel),
    .has_child = { [BLOCK_CHILD_FILE] = true, [BLOCK_CHILD_BACKING] = true },
    .check = qcow2_check,
    .open = qcow2_open,
    .close = qcow2_close,
    .set_perm = qcow2_set_perm,
    .activate = qcow2_activate,
    .look_again = qcow2_look_again,
    .follow_header = qcow2_follow_header,
    .deactivate = qcow2_deactivate,
    .read_only_changed = qcow2_read_only_changed,
    .size = qcow2_size,
    .resize = qcow2_resize,
    .execute = qcow2_execute,
    .backing_changed = qcow2_backing_changed,
    .layer_status = qcow2_layer_status,
    .populate = qcow2_populate,
    .set_backing_name = qcow2_set_backing_name,
    .accept_loss = qcow2_accept_loss,
    .can_store = qcow2_can_store,
    .channel_open = qcow2_channel_open,
    .channel_close = qcow2_channel_close,
    .describe = qcow2_describe,
};

BLOCK_DRIVER_REGISTER(block_driver_qcow2)
