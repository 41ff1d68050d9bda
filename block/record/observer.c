/*
 * What the records do when the block layer takes an image, and gives it up.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/record/record-internal.h"

Note *note_of(BlockNode *node)
{
    node->note = node->note ?: g_new0(Note, 1);
    return node->note;
}

static bool check_whole(const BlockNode *node, Error **errp)
{
    if (note_peek(node)->overlaid) {
        error_setg(errp, "the node '%s' has an overlay, and so is not the whole disk", node->name);
        error_append_hint(errp, "use the overlay's node");
        return false;
    }
    return true;
}

static bool taken(BlockEdge *edge, Error **errp)
{
    if (block_skip_filters(edge->node)->driver->is_past) {
        return true;
    }
    if ((edge->blk && !handover_check(edge->blk, STAMP_FOUND, errp)) ||
        !follow_markers(edge, errp)) {
        return false;
    }
    if (edge->blk) {
        tracking_begin(block_skip_filters(edge->node));
        tracking_keep(block_skip_filters(edge->node));
        limits_restore(edge->blk);
    }
    return true;
}

/* A format that has something to put in order keeps its locks until it has done so. */
static void leaving(BlockBackend *blk)
{
    BlockNode *node = block_skip_filters(blk_node(blk));
    g_autoptr(GPtrArray) backends = block_backends_above(node);

    if (!node->note) {
        return;
    }
    note_of(node)->guest_waits |= blk->has_guest;
    if (backends->len == 1 && !node->driver->deactivate) {
        BLOCK_DRAIN(node);

        tracking_end(node);
    }
}

static void closing(BlockNode *node)
{
    Note *note = node->note;

    if (note) {
        note->tracking = note->merging = false;
        tracking_keep(node);
        g_free(note->name);
        g_free(note->successor);
        g_clear_pointer(&node->note, g_free);
    }
}

static void describe(const BlockNode *node, json_t *info)
{
    if (note_peek(node)->overlaid) {
        json_object_set_new(info, "frozen", json_boolean(note_peek(node)->frozen));
    }
}

const BlockObserver block_observer = {
    .resolve = follow_resolve,
    .check_whole = check_whole,
    .taken = taken,
    .leaving = leaving,
    .releasing = tracking_end,
    .changed = tracking_keep,
    .closing = closing,
    .describe = describe,
};

GPtrArray *record_prepare_successors(void)
{
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    const BlockNode *node;

    /* No other thread changes the list yet. */
    TAILQ_FOREACH (node, &block_nodes, link) {
        if (!node->read_only && !block_file_child(node)) {
            marker_claim_places(node);
        }
        if (node->active || node->read_only) {
            continue;
        }
        g_auto(Image) image = image_find(node);
        g_auto(Marker) marker = { 0 };

        if (!block_file_child(node) && image.fd >= 0) {
            g_ptr_array_add(paths, g_path_get_dirname(image.name));
        }
        /* What is wrong with a marker is said when the node becomes active. */
        if (marker_read(node, &marker, NULL) && marker.state && marker.state != MARKER_MERGED &&
            follow_deleted(&marker, NULL) && g_file_test(marker.peer, G_FILE_TEST_EXISTS) &&
            follow_is_allowed(node, &marker, NULL)) {
            g_ptr_array_add(paths, g_path_get_dirname(marker.peer));
        }
    }
    return paths;
}
