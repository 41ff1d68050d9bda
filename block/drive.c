/*
 * The drives that are open.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"
#include "block/throttle/throttle.h"

static GQueue drives = G_QUEUE_INIT;
static GHashTable *drives_by_id;

AT_STARTUP(drives_by_id, drives_by_id = g_hash_table_new(g_str_hash, g_str_equal))

const GList *block_drive_list(void)
{
    return drives.head;
}

BlockDrive *block_drive_find(const char *id)
{
    return g_hash_table_lookup(drives_by_id, id);
}

const char **block_names(void)
{
    GPtrArray *names = g_ptr_array_new();
    const BlockNode *node;

    TAILQ_FOREACH (node, &block_nodes, link) {
        g_ptr_array_add(names, node->name);
    }
    for (const GList *drive = drives.head; drive; drive = drive->next) {
        g_ptr_array_add(names, ((BlockDrive *)drive->data)->id);
    }
    g_ptr_array_add(names, NULL);
    return (const char **)g_ptr_array_free(names, false);
}

bool block_drive_check_unused(const BlockDrive *drive, Error **errp)
{
    if (drive && (drive->blk || drive->tray)) {
        error_setg(errp, "the drive '%s' is already in use by '%s'", drive->id,
                   drive->blk ? drive->blk->user.name : drive->tray->user.name);
        error_append_hint(errp, "give each disk a -drive of its own, with if=none");
        return false;
    }
    return true;
}

BlockClaim block_drive_try_claim(BlockDrive *drive, Error **errp)
{
    if (!drive->edge.node) {
        error_setg(errp, "the drive '%s' has no medium", drive->id);
        error_append_hint(errp, "give it a file; only scsi-cd and ide-cd can do without");
        return BLOCK_REFUSED;
    }
    return block_try_claim(drive->edge.node, errp);
}

BlockNode *block_lookup(const char *name, Error **errp)
{
    BlockDrive *drive = block_drive_find(name);
    BlockClaim result = BLOCK_WAITED;
    BlockNode *node;

    while (drive && result == BLOCK_WAITED) {
        result = block_drive_try_claim(drive, errp);
    }
    if (drive) {
        return result == BLOCK_CLAIMED ? drive->edge.node : NULL;
    }
    node = block_node_find(name, errp);
    if (!node && errp && block_name_free(name, NULL)) {
        g_free((*errp)->message);
        (*errp)->message = g_strdup_printf("there is no drive or block node '%s'", name);
        (*errp)->code = ENODEV;
    }
    return node;
}

BlockNode *block_lookup_image(const char *name, Error **errp)
{
    BlockNode *node = block_lookup(name, errp);

    return node ? block_skip_filters(node) : NULL;
}

BlockNode *block_lookup_either(const char *device, const char *node, Error **errp)
{
    if (!device == !node) {
        error_setg(errp, "give either 'device' or 'node-name'");
        return NULL;
    }
    return device ? block_lookup(device, errp) : block_node_find(node, errp);
}

static BlockNode *parse_drive(const char *id, json_t *opts, Error **errp)
{
    if (!block_name_check("id", id, errp)) {
        return NULL;
    }
    if (g_strcmp0(id, json_string_value(json_object_get(opts, "node-name"))) == 0) {
        error_setg(errp, "the drive's id and its node-name are both '%s'; they must differ", id);
        return NULL;
    }
    return block_node_parse(opts, NULL, BLOCK_CHILD_FILE, errp);
}

bool block_drive_check(const char *id, json_t *opts, Error **errp)
{
    BlockNode *node = opts ? parse_drive(id, opts, errp) : NULL;

    if (!opts) {
        return block_name_check("id", id, errp);
    }
    if (node) {
        block_node_free(node);
        return true;
    }
    return false;
}

bool block_drive_add(const char *id, json_t *opts, const BlockDriveConf *conf, Error **errp)
{
    BLOCK_SCOPE();
    BlockNode *node = NULL;
    BlockDrive *drive;

    if (!block_name_free(id, errp) ||
        (opts && (!(node = parse_drive(id, opts, errp)) || !block_node_open(node, errp)))) {
        return false;
    }
    drive = g_new0(BlockDrive, 1);
    drive->id = g_strdup(id);
    drive->conf = *conf;
    g_queue_push_tail(&drives, drive);
    g_hash_table_insert(drives_by_id, drive->id, drive);
    if (!node) {
        return true;
    }
    block_edge_attach(&drive->edge, node, drive->id);
    return !conf->snapshot || block_add_temporary_overlay(&drive->edge, errp);
}

/* The lowest node that shows the same as @node. */
static BlockNode *shown_by(BlockNode *node)
{
    while (node->driver->is_filter ||
           (node->driver->transparent && node->driver->transparent(node) &&
            block_node_size(node) == block_pass_size(node))) {
        node = block_file_child(node);
    }
    return node;
}

static void doubt_bypassed(BlockNode *old, BlockNode *node)
{
    BlockBitmap *bitmap;

    for (BlockNode *at = old; at != shown_by(old); at = block_file_child(at)) {
        const BlockNode *passed = node;

        while (passed && passed != at) {
            passed = block_file_child(passed);
        }
        BLOCK_FOREACH_BITMAP (bitmap, at) {
            if (!passed) {
                block_bitmap_doubt(bitmap, "its disk was given a node below it");
            }
        }
        block_observer.changed(at);
    }
}

static bool change_node(BlockBackend *blk, BlockNode *node, Error **errp)
{
    g_autoptr(GPtrArray) edges = g_ptr_array_new();
    BlockNode *old = blk_node(blk);
    BLOCK_DRAIN(old, node);
    bool ok;

    g_ptr_array_add(edges, &blk->edge);
    if (blk->drive) {
        g_ptr_array_add(edges, &blk->drive->edge);
    }
    block_move_edges(edges, node);
    ok = block_edge_set_perm(&blk->edge, blk->edge.perm, NULL);
    /* A filter that is being left may stand in the way until it knows so. */
    block_node_apply_perm(old, NULL);
    if (!ok && !block_edge_set_perm(&blk->edge, blk->edge.perm, errp)) {
        block_move_edges(edges, old);
        block_node_apply_perm(node, NULL);
        block_node_apply_perm(old, NULL);
        return false;
    }
    doubt_bypassed(old, node);
    return true;
}

bool block_change_node(const char *user, const char *name, Error **errp)
{
    BLOCK_SCOPE();
    BlockDrive *drive;
    BlockBackend *blk;
    BlockNode *node =
        block_find_disk(user, false, true, &drive, &blk, errp) ? block_node_find(name, errp) : NULL;

    if (!node) {
        return false;
    }
    if (shown_by(node) != shown_by(blk_node(blk))) {
        error_setg(errp, "the node '%s' does not show the image that '%s' has", name, user);
        error_append_hint(errp, "only filters can come and go; blockdev-mirror changes the image");
        return false;
    }
    if (node->active != blk_node(blk)->active || (node->read_only && !blk_read_only(blk))) {
        return error_setg(errp, "the node '%s' is inactive or read-only, unlike the disk", name);
    }
    return change_node(blk, block_above_implicit(node), errp);
}

static void free_drive(void *opaque)
{
    BlockDrive *drive = opaque;

    if (drive->edge.node) {
        block_edge_detach(&drive->edge);
    }
    throttle_group_unref(drive->throttle);
    g_free(drive->id);
    g_free(drive);
}

void block_drive_remove_all(void)
{
    g_hash_table_remove_all(drives_by_id);
    g_queue_clear_full(&drives, free_drive);
}

bool block_is_drive(const char *name)
{
    return block_drive_find(name);
}
