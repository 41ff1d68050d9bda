/*
 * Leads whoever is about to use an image to its overlay, or refuses.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/snapshot/snapshot.h"

static bool starting;

void block_set_starting(bool is_starting)
{
    starting = is_starting;
}

static BlockNode *overlay_of(const BlockNode *base)
{
    const BlockEdge *edge;

    LIST_FOREACH (edge, &base->users, link) {
        if (edge->parent && edge == &edge->parent->children[BLOCK_CHILD_BACKING]) {
            return edge->parent;
        }
    }
    return NULL;
}

BlockNode *block_node_to_serve(BlockNode *node, bool read_only, Error **errp)
{
    if (node->frozen && read_only && !starting) {
        return node;
    }
    if (read_only && !starting && (node->overlaid || (node->job && !node->mirror))) {
        error_setg(errp, "the node '%s' is no longer the snapshot: a commit has written to it",
                   node->name);
        error_append_hint(errp, "finish the commit, and take a new snapshot");
        return NULL;
    }
    for (BlockNode *overlay; node->overlaid; node = overlay) {
        overlay = overlay_of(node);
        if (!overlay) {
            error_setg(errp, "the overlay of the node '%s' has been removed", node->name);
            error_append_hint(errp, "remove that node too, and add it again");
            return NULL;
        }
    }
    return node;
}

static bool refuse_merged(const BlockNode *node, const Marker *marker, Error **errp)
{
    error_setg(errp, "'%s' is out of date: it has been committed into '%s'",
               block_node_filename(node), marker->peer);
    error_append_hint(errp, "use that image instead");
    marker_hint(marker, node, "if this file has been made anew", errp);
    return false;
}

static bool refuse_base(const BlockNode *base, const Marker *marker, Error **errp)
{
    error_prepend(errp, "'%s' has the overlay '%s', but: ", block_node_filename(base),
                  marker->peer);
    error_append_hint(errp,
                      "the writes since the snapshot are in the overlay: use that as the image");
    marker_hint(marker, base,
                marker->state == MARKER_FROZEN
                    ? "if you have merged it with 'qemu-img commit', or want the disk as it was"
                    : "if you have merged it with 'qemu-img commit'",
                errp);
    return false;
}

/* Sets *@merged if the process before us died between the two last steps of a commit. */
static bool check_overlay(const BlockNode *base, const Marker *marker, const BlockNode *overlay,
                          bool *merged, Error **errp)
{
    g_auto(Marker) own = { 0 };

    if (!marker_leads_to(marker, overlay)) {
        return error_setg(errp, "that is no longer the same file");
    }
    if (!marker_read(overlay, &own, errp)) {
        return false;
    }
    *merged = own.state == MARKER_MERGED && marker->state == MARKER_MERGING;
    return true;
}

/* Sets *@next to the overlay that now has the users of @base, if there is one. */
static bool follow(BlockNode *base, const Marker *marker, BlockNode **next, Error **errp)
{
    BlockNode *overlay;
    bool merged = false, ok;

    if (!marker_is_of(marker, base)) {
        return error_setg(errp, "it has been copied since, or was in use with another format");
    }
    overlay =
        block_check_movable(base, errp) ? block_overlay_open(base, marker->peer, NULL, errp) : NULL;
    if (!overlay) {
        return false;
    }
    ok = check_overlay(base, marker, overlay, &merged, errp) &&
         (merged ? base->read_only || marker_remove(base, errp)
                 : block_overlay_insert(base, overlay, errp));
    if (!ok || merged) {
        block_node_del(overlay->name, NULL);
        return ok;
    }
    note_report("'%s' has the overlay '%s', which is served instead", block_node_filename(base),
                marker->peer);
    base->frozen = marker->state == MARKER_FROZEN;
    overlay->waking = base->waking;
    block_file_child(overlay)->waking = base->waking;
    *next = overlay;
    return true;
}

bool block_follow_markers(BlockNode *node, Error **errp)
{
    /* A loop of markers ends at the lock of an image that is open already. */
    while (node && !node->overlaid && !node->temporary) {
        g_auto(Marker) marker = { 0 };
        BlockNode *base = g_steal_pointer(&node);

        if (!marker_read(base, &marker, errp)) {
            return false;
        }
        if (marker.state == MARKER_MERGED) {
            return refuse_merged(base, &marker, errp);
        }
        if (marker.state && !follow(base, &marker, &node, errp)) {
            return refuse_base(base, &marker, errp);
        }
    }
    return true;
}

bool block_check_overlaid(BlockNode *base, Error **errp)
{
    const BlockNode *overlay = overlay_of(base);
    g_auto(Marker) marker = { 0 };

    if (!overlay || !marker_read(base, &marker, errp)) {
        return !overlay;
    }
    if (marker.state == MARKER_MERGED || !marker_leads_to(&marker, overlay)) {
        error_setg(errp, "'%s' is no longer the overlay of '%s'", block_node_filename(overlay),
                   block_node_filename(base));
        error_append_hint(errp, "another process has committed it: restart this one");
        return false;
    }
    base->frozen = marker.state == MARKER_FROZEN;
    return true;
}
