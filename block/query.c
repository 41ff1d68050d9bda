/*
 * Describes drives, backends and nodes for QMP.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/query.h"
#include "block/graph.h"
#include "block/throttle/throttle.h"

const char *const block_io_status_names[] = { "ok", "failed", "nospace", NULL };

static void set_uint(json_t *object, const char *key, uint64_t value)
{
    json_object_set_new(object, key, json_integer((json_int_t)value));
}

static void add_driver_info(const BlockNode *node, json_t *info, json_t *image)
{
    if (block_file_child(node)) {
        add_driver_info(block_file_child(node), info, image);
    }
    if (node->driver->describe) {
        node->driver->describe(node, info, image);
    }
}

static json_t *describe_children(const BlockNode *node)
{
    json_t *children = json_array();

    for (BlockChildRole role = 0; role < BLOCK_CHILD_COUNT; role++) {
        if (node->children[role].node) {
            json_array_append_new(children,
                                  json_pack("{ss ss}", "child", block_child_names[role],
                                            "node-name", node->children[role].node->name));
        }
    }
    return children;
}

/* @images keeps each node's "image", for those above it to share. With NULL, none is nested. */
static json_t *describe_node(const BlockNode *node, const ThrottleGroup *throttle, bool write_cache,
                             json_t *images)
{
    const BlockNode *backing = block_backing_child(node);
    json_t *bitmaps = block_bitmaps_describe(node);
    g_autoptr(json_t) filename = json_text(block_node_filename(node));
    json_t *image = json_pack("{sO ss sI}", "filename", filename, "format", node->driver->name,
                              "virtual-size", (json_int_t)block_node_size(node));
    json_t *info = json_pack("{sO ss ss sb sb sb ss s{sb sb sb} so so}", "file", filename,
                             "node-name", node->name, "drv", node->driver->name, "ro",
                             node->read_only, "active", node->active, "encrypted", false,
                             "detect_zeroes", block_detect_zeroes_names[node->detect_zeroes],
                             "cache", "writeback", write_cache, "direct", node->direct, "no-flush",
                             node->no_flush, "image", image, "children", describe_children(node));

    set_uint(info, "write_threshold", load_relaxed(&node->write_threshold));
    throttle_group_describe(throttle, info);
    json_object_set_new(info, "discard", json_string(node->discard ? "unmap" : "ignore"));
    block_observer.describe(node, info);
    if (bitmaps) {
        json_object_set_new(info, "dirty-bitmaps", bitmaps);
    }
    add_driver_info(node, info, image);
    if (backing) {
        json_object_set_new(info, "backing_file", json_text(block_node_filename(backing)));
    }
    if (backing && images) {
        if (!json_object_get(images, backing->name)) {
            json_decref(describe_node(backing, NULL, true, images));
        }
        json_object_set(image, "backing-image", json_object_get(images, backing->name));
    }
    json_object_set(images, node->name, image);
    set_uint(info, "backing_file_depth", block_backing_depth(node));
    return info;
}

json_t *block_query_nodes(bool flat)
{
    g_autoptr(json_t) images = flat ? NULL : json_object();
    json_t *list = json_array();
    const BlockNode *node;

    TAILQ_FOREACH_REVERSE (node, &block_nodes, BlockNodeList, link) {
        json_array_append_new(list, describe_node(node, throttle_node_group(node), true, images));
    }
    return list;
}

/* An entry of the lists. It has at least one of the three. */
typedef struct Disk {
    const BlockDrive *drive;
    const BlockBackend *blk;
    const BlockTray *tray;
} Disk;

/* @node is NULL if there is no medium. */
typedef json_t *Describe(const BlockNode *node, Disk disk);

static void append_disk(json_t *list, Describe *describe, Disk disk)
{
    const BlockNode *node = disk.drive ? disk.drive->edge.node
                            : disk.blk ? blk_node(disk.blk)
                                       : NULL;
    const BlockUser *user = disk.tray ? &disk.tray->user : disk.blk ? &disk.blk->user : NULL;
    json_t *entry = describe(node ? block_skip_implicit(node) : NULL, disk);

    json_object_set_new(entry, "device", json_string(disk.drive ? disk.drive->id : ""));
    if (user) {
        json_object_set_new(entry, "qdev", json_text(user->path ?: user->name));
    }
    if (user && user->path) {
        json_object_set_new(entry, "id", json_text(user->name));
    }
    json_array_append_new(list, entry);
}

static json_t *list_disks(Describe *describe)
{
    json_t *list = json_array();
    const BlockBackend *blk;
    const BlockTray *tray;

    for (const GList *item = block_drive_list(); item; item = item->next) {
        const BlockDrive *drive = item->data;

        append_disk(list, describe, (Disk){ drive, drive->blk, drive->tray });
    }
    TAILQ_FOREACH (blk, &block_backends, link) {
        if (!blk->drive && !blk->user.removable) {
            append_disk(list, describe, (Disk){ .blk = blk });
        }
    }
    TAILQ_FOREACH (tray, &block_trays, link) {
        if (!tray->drive) {
            append_disk(list, describe, (Disk){ .blk = tray->blk, .tray = tray });
        }
    }
    return list;
}

static json_t *describe_medium(const BlockNode *node, Disk disk)
{
    const ThrottleGroup *throttle =
        throttle_group_of(disk.drive ? disk.drive->throttle : disk.blk->throttle, node);
    g_autoptr(json_t) images = json_object();

    return describe_node(node, throttle, !disk.drive || disk.drive->conf.write_cache, images);
}

static json_t *describe_disk(const BlockNode *node, Disk disk)
{
    BlockTrayStatus tray = disk.tray ? block_tray_status(disk.tray) : (BlockTrayStatus){ 0 };
    BlockIoStatus status = disk.blk ? load_relaxed(&disk.blk->io_status) : BLOCK_IO_STATUS_OK;

    return json_pack("{ss sb sb so* ss so*}", "type", "unknown", "removable", disk.tray || !node,
                     "locked", tray.locked, "tray_open", disk.tray ? json_boolean(tray.open) : NULL,
                     "io-status", block_io_status_names[status], "inserted",
                     node ? describe_medium(node, disk) : NULL);
}

json_t *block_query(void)
{
    return list_disks(describe_disk);
}

/* ---- Statistics ---- */

static void add_stats(BlockOpStats *totals, const BlockBackend *blk)
{
    const BlockChannel *channel;

    LIST_FOREACH (channel, &blk->channels, link) {
        for (BlockOp op = 0; op < BLOCK_OP_COUNT; op++) {
            const BlockOpStats *stats = &channel->stats[op];
            BlockOpStats *total = &totals[op == BLOCK_OP_WRITE_ZEROES ? BLOCK_OP_WRITE : op];
            uint64_t highest = load_relaxed(&stats->highest_offset);

            total->done += load_relaxed(&stats->done);
            total->bytes += load_relaxed(&stats->bytes);
            total->failed += load_relaxed(&stats->failed);
            total->invalid += load_relaxed(&stats->invalid);
            total->time_ns += load_relaxed(&stats->time_ns);
            total->highest_offset = MAX(total->highest_offset, highest);
        }
    }
}

static void set_counter(json_t *stats, const char *prefix, const char *op, const char *suffix,
                        uint64_t value)
{
    g_autofree char *key = g_strconcat(prefix, op, suffix, NULL);

    set_uint(stats, key, value);
}

/* Requests are never merged, but clients expect that member. */
static void set_op_stats(json_t *stats, const char *op, const BlockOpStats *total, bool has_data)
{
    set_counter(stats, "", op, "_operations", total->done);
    set_counter(stats, "failed_", op, "_operations", total->failed);
    set_counter(stats, "invalid_", op, "_operations", total->invalid);
    set_counter(stats, "", op, "_total_time_ns", total->time_ns);
    if (has_data) {
        set_counter(stats, "", op, "_bytes", total->bytes);
        set_counter(stats, "", op, "_merged", 0);
    }
}

static json_t *stats_entry(const BlockNode *node, const BlockOpStats *totals)
{
    json_t *stats =
        json_pack("{sb sb s[]}", "account_invalid", true, "account_failed", true, "timed_stats");

    set_op_stats(stats, "rd", &totals[BLOCK_OP_READ], true);
    set_op_stats(stats, "wr", &totals[BLOCK_OP_WRITE], true);
    set_op_stats(stats, "unmap", &totals[BLOCK_OP_DISCARD], true);
    set_op_stats(stats, "flush", &totals[BLOCK_OP_FLUSH], false);
    set_op_stats(stats, "zone_append", &(BlockOpStats){ 0 }, true);
    set_uint(stats, "wr_highest_offset", totals[BLOCK_OP_WRITE].highest_offset);
    return json_pack("{ss* so}", "node-name", node ? node->name : NULL, "stats", stats);
}

static bool passes_offsets_on(const BlockNode *node)
{
    return node->driver->is_filter ||
           (node->driver->transparent && node->driver->transparent(node));
}

/* Requests that come straight from a backend are counted only there. */
static uint64_t highest_write(const BlockNode *node)
{
    BlockOpStats totals[BLOCK_OP_COUNT] = { 0 };
    uint64_t highest = load_relaxed(&node->highest_write);
    const BlockEdge *edge;

    LIST_FOREACH (edge, &node->users, link) {
        uint64_t above =
            edge->parent && passes_offsets_on(edge->parent) ? highest_write(edge->parent) : 0;

        highest = MAX(highest, above);
        if (edge->blk) {
            add_stats(totals, edge->blk);
        }
    }
    return MAX(highest, totals[BLOCK_OP_WRITE].highest_offset);
}

/* What the node's own devices and exports have submitted. */
static json_t *node_stats(const BlockNode *node)
{
    BlockOpStats totals[BLOCK_OP_COUNT] = { 0 };
    const BlockEdge *edge;

    LIST_FOREACH (edge, &block_above_implicit((BlockNode *)node)->users, link) {
        if (edge->blk) {
            add_stats(totals, edge->blk);
        }
    }
    totals[BLOCK_OP_WRITE].highest_offset = highest_write(node);
    return stats_entry(node, totals);
}

/* QEMU's "parent" is the file below. Takes @entry. */
static json_t *with_parent(json_t *entry, const BlockNode *node)
{
    if (node && block_file_child(node)) {
        json_object_set_new(entry, "parent", node_stats(block_file_child(node)));
    }
    return entry;
}

static json_t *disk_stats(const BlockNode *node, Disk disk)
{
    BlockOpStats totals[BLOCK_OP_COUNT] = { 0 };

    if (disk.blk) {
        add_stats(totals, disk.blk);
    }
    return with_parent(stats_entry(node, totals), node);
}

json_t *block_query_stats(bool nodes)
{
    const BlockNode *node;
    json_t *list;

    if (!nodes) {
        return list_disks(disk_stats);
    }
    list = json_array();
    TAILQ_FOREACH_REVERSE (node, &block_nodes, BlockNodeList, link) {
        json_array_append_new(list, with_parent(node_stats(node), node));
    }
    return list;
}
