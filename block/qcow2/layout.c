/*
 * Where an image's metadata lie, so that nothing overlaps them; and what to do if it does.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"
#include "util/event.h"

/* The set of metadata clusters maps each group of them to a mask, which has to fit a pointer. */
#define GROUP_CLUSTERS 32

#define MAX_SNAPSHOTS 65536
#define MAX_SNAPSHOT_TABLE_BYTES (64 * MiB)
#define MAX_SNAPSHOT_L1_BYTES GiB /* of all snapshots together */
#define SNAPSHOT_ALIGN 8

/* Big-endian. The extra data, the id and the name follow. */
typedef struct RawSnapshot {
    uint64_t l1_offset;
    uint32_t l1_size;
    uint16_t id_length, name_length;
    uint32_t seconds, nanoseconds;
    uint64_t guest_clock;
    uint32_t state_bytes, extra_length;
} RawSnapshot;

static_assert(sizeof(void *) == sizeof(uint64_t), "a group's number has to fit a pointer");

static const EventType events[] = {
    { "BLOCK_IMAGE_CORRUPTED",
      PROP_TABLE(MEMBER(STRING, "device", "empty"), MEMBER(STRING, "node-name", "its node"),
                 MEMBER(STRING, "msg", "what is wrong"),
                 MEMBER(BOOL, "fatal", "it was writable, and is no longer")),
      "A qcow2 image has turned out to be damaged." },
    {},
};

EVENT_REGISTER(events)

void qcow2_set_damaged(Error **errp, const char *fmt, ...)
{
    g_autofree char *cause = NULL;
    va_list args;

    va_start(args, fmt);
    cause = g_strdup_vprintf(fmt, args);
    va_end(args);
    error_setg(errp, "the image is damaged: %s", cause);
    error_append_hint(errp, "restore it, or try 'qemu-img check -r all' on a copy");
}

int qcow2_corrupt(Qcow2 *s, const char *fmt, ...)
{
    bool was_writable = atomic_swap(&s->writable, false);
    g_autofree char *cause = NULL;
    va_list args;

    if (atomic_swap(&s->corrupt, true)) {
        return -EIO;
    }
    va_start(args, fmt);
    cause = g_strdup_vprintf(fmt, args);
    va_end(args);
    error_report("'%s' is damaged: %s; it takes no writes until 'qemu-img check -r all' has "
                 "repaired it",
                 block_node_filename(s->node), cause);
    if (was_writable && s->header.version > 2) {
        qcow2_header_set_features(s, QCOW2_INCOMPAT_CORRUPT, 0);
    }
    event_emit("BLOCK_IMAGE_CORRUPTED",
               json_pack("{ss ss ss sb}", "device", "", "node-name", s->node->name, "msg", cause,
                         "fatal", was_writable));
    return -EIO;
}

static void *group_key(uint64_t cluster)
{
    return GSIZE_TO_POINTER(cluster / GROUP_CLUSTERS);
}

static size_t group_mask(Qcow2 *s, uint64_t cluster)
{
    return GPOINTER_TO_SIZE(g_hash_table_lookup(s->metadata, group_key(cluster)));
}

void qcow2_set_metadata(Qcow2 *s, Qcow2Extent extent, bool is_metadata)
{
    MUTEX_GUARD(&s->metadata_lock);

    for (uint64_t cluster = extent.first; cluster < extent.first + extent.count; cluster++) {
        size_t old = group_mask(s, cluster), bit = BIT(cluster % GROUP_CLUSTERS);
        size_t mask = is_metadata ? old | bit : old & ~bit;

        if (mask != old) {
            g_hash_table_insert(s->metadata, group_key(cluster), GSIZE_TO_POINTER(mask));
        }
    }
}

bool qcow2_is_metadata(Qcow2 *s, Qcow2Extent extent)
{
    MUTEX_GUARD(&s->metadata_lock);

    for (uint64_t cluster = extent.first; cluster < extent.first + extent.count; cluster++) {
        size_t mask = group_mask(s, cluster);

        if (mask & BIT(cluster % GROUP_CLUSTERS)) {
            return true;
        }
        cluster |= mask ? 0 : GROUP_CLUSTERS - 1;
    }
    return false;
}

uint64_t qcow2_metadata_end(Qcow2 *s)
{
    MUTEX_GUARD(&s->metadata_lock);
    GHashTableIter iter;
    uint64_t end = 0;
    void *group;

    g_hash_table_iter_init(&iter, s->metadata);
    while (g_hash_table_iter_next(&iter, &group, NULL)) {
        end = MAX(end, (GPOINTER_TO_SIZE(group) + 1) * GROUP_CLUSTERS);
    }
    while (end && !(group_mask(s, end - 1) & BIT((end - 1) % GROUP_CLUSTERS))) {
        end--;
    }
    return end;
}

bool qcow2_check_place(Qcow2 *s, const char *what, uint64_t offset, uint64_t bytes, Error **errp)
{
    uint64_t size = block_node_size(s->file);

    if (offset % s->cluster_size) {
        return qcow2_damaged(errp, "%s at %#" PRIx64 " is not aligned", what, offset);
    }
    if (bytes && (offset > size || bytes > size - offset)) {
        return qcow2_damaged(errp, "%s at %#" PRIx64 " is outside the file, which may be truncated",
                             what, offset);
    }
    return true;
}

bool qcow2_claim(Qcow2 *s, const char *what, uint64_t offset, uint64_t bytes, Error **errp)
{
    if (!qcow2_check_place(s, what, offset, bytes, errp)) {
        return false;
    }
    if (qcow2_is_metadata(s, qcow2_extent(s, offset, bytes))) {
        return qcow2_damaged(errp, "%s at %#" PRIx64 " overlaps other metadata", what, offset);
    }
    qcow2_set_metadata(s, qcow2_extent(s, offset, bytes), true);
    return true;
}

/* Add QMP's SnapshotInfo to @list. The entry ends at @end in the table. */
static bool describe_snapshot(Qcow2 *s, const RawSnapshot *raw, uint64_t end, json_t *list,
                              Error **errp)
{
    size_t id_length = be16toh(raw->id_length), length = id_length + be16toh(raw->name_length);
    g_autofree char *text = g_malloc0(length + 1), *id = NULL;

    if (length && !qcow2_succeeded(
                      qcow2_read_bytes(s, s->header.snapshots_offset + end - length, text, length),
                      "read the snapshot table", errp)) {
        return false;
    }
    id = g_strndup(text, id_length);
    json_array_append_new(
        list, json_pack("{so so}", "id", json_text(id), "name", json_text(text + id_length)));
    return true;
}

/* *@used is the length of the table so far, without the padding of its last entry. */
static bool load_snapshot(Qcow2 *s, uint64_t *used, uint64_t *l1_total, json_t *list, Error **errp)
{
    uint64_t at = ALIGN_UP(*used, SNAPSHOT_ALIGN), l1_bytes;
    RawSnapshot raw;
    Qcow2Table l1;

    if (!qcow2_check_place(s, "the snapshot table", s->header.snapshots_offset, at + sizeof(raw),
                           errp) ||
        !qcow2_succeeded(qcow2_read_bytes(s, s->header.snapshots_offset + at, &raw, sizeof(raw)),
                         "read the snapshot table", errp)) {
        return false;
    }
    l1 = (Qcow2Table){ be64toh(raw.l1_offset), be32toh(raw.l1_size) };
    l1_bytes = l1.entries * sizeof(uint64_t);
    *l1_total += l1_bytes;
    *used = at + sizeof(raw) + be32toh(raw.extra_length) + be16toh(raw.id_length) +
            be16toh(raw.name_length);
    if (*used > MAX_SNAPSHOT_TABLE_BYTES || l1_bytes > QCOW2_MAX_L1_BYTES ||
        *l1_total > MAX_SNAPSHOT_L1_BYTES) {
        return qcow2_damaged(errp, "the tables of the snapshots are too large");
    }
    g_array_append_val(s->snapshots, l1);
    return qcow2_claim(s, "a snapshot's L1 table", l1.offset, l1_bytes, errp) &&
           qcow2_check_place(s, "the snapshot table", s->header.snapshots_offset, *used, errp) &&
           describe_snapshot(s, &raw, *used, list, errp);
}

static void publish_snapshots(Qcow2 *s, json_t *list)
{
    WITH_BQL();

    json_decref(s->snapshot_info);
    s->snapshot_info = json_array_size(list) ? json_incref(list) : NULL;
}

bool qcow2_snapshots_load(Qcow2 *s, Error **errp)
{
    g_autoptr(json_t) list = json_array();
    uint64_t used = 0, l1_total = 0;

    if (s->header.snapshots > MAX_SNAPSHOTS) {
        return qcow2_damaged(errp, "it claims to have %" PRIu32 " snapshots", s->header.snapshots);
    }
    for (uint32_t i = 0; i < s->header.snapshots; i++) {
        if (!load_snapshot(s, &used, &l1_total, list, errp)) {
            return false;
        }
    }
    publish_snapshots(s, list);
    return !used || qcow2_claim(s, "the snapshot table", s->header.snapshots_offset, used, errp);
}
