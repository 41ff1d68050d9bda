/*
 * Notes that a disk goes on in another image. Only for an export does that reach the images.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/record/record-internal.h"
#include "util/own-files.h"

static bool is_local_or_network(const BlockNode *node)
{
    return block_descriptor(node) >= 0 || block_protocol(node)->driver->identity;
}

bool record_check_current(const BlockNode *node, Error **errp)
{
    g_auto(Marker) marker = { 0 };

    if (note_peek(node)->overlaid && block_overlay_of(node)) {
        return error_setg(errp, "the node '%s' has an overlay already", node->name);
    }
    if (!record_image_format(node) || !is_local_or_network(node)) {
        return !block_is_exported(node) ||
               error_setg(errp,
                          "the node '%s' is not a whole image, so no other can take its place",
                          node->name);
    }
    return marker_read(node, &marker, errp) &&
           (!marker.state || error_setg(errp, "'%s' is out of date: the disk goes on in '%s'",
                                        block_node_filename(node), marker.peer));
}

bool record_check_successor(const BlockNode *node, Error **errp)
{
    g_auto(Marker) marker = { 0 };

    return marker_read(node, &marker, errp) &&
           ((marker.state != MARKER_FROZEN && marker.state != MARKER_MERGING) ||
            error_setg(errp, "'%s' has an overlay itself: '%s'", block_node_filename(node),
                       marker.peer));
}

static bool has_marker(const BlockNode *node)
{
    g_auto(Marker) marker = { 0 };

    return marker_read(node, &marker, NULL) && marker.state;
}

static bool make_current(BlockNode *node, Error **errp)
{
    Note *note = note_of(node);

    g_clear_pointer(&note->successor, g_free);
    note->overlaid = note->frozen = note->marked = note->merging = false;
    return marker_remove(node, errp);
}

/* Before the marker that leads to @successor, so that whoever follows it is not refused. */
static bool announce(const BlockNode *old, BlockNode *successor, Error **errp)
{
    g_auto(Image) image = image_find(old);
    Note *note = note_of(block_protocol(successor));
    char *name = record_image_name(successor);

    g_free(note->name);
    note->name = name;
    note->is_successor = true;
    guest_record_succeed(old, successor);
    WITHOUT_BQL();

    return block_descriptor(successor) < 0 || successor->read_only ||
           own_files_succeed(image.name, block_descriptor(successor), errp);
}

/* ---- Snapshots ---- */

bool record_freeze(BlockNode *base, BlockNode *top, Error **errp)
{
    Note *note = note_of(base);

    note->marked = block_is_exported(base);
    note->overlaid = note->frozen = true;
    top->lacks_writes |= base->lacks_writes;
    if (!make_current(top, errp) ||
        (note->marked &&
         (!announce(base, top, errp) || !marker_write(base, MARKER_FROZEN, top, errp)))) {
        record_thaw(base);
        return false;
    }
    return true;
}

void record_thaw(BlockNode *base)
{
    make_current(base, NULL);
}

/* ---- Commits ---- */

static bool is_renewed_as(const Marker *marker, const BlockNode *overlay)
{
    g_autofree char *name = record_image_name(overlay);

    return g_str_equal(marker->peer, name) && marker_name_is_renewed(name);
}

bool record_begin_merge(BlockNode *base, BlockNode *top, Error **errp)
{
    BlockNode *overlay = block_image_above(top, base);
    g_auto(Marker) marker = { 0 };
    Note *note = note_of(base);

    if (!marker_read(base, &marker, errp)) {
        return false;
    }
    if (marker.state && !marker_leads_to(&marker, overlay) && !is_renewed_as(&marker, overlay)) {
        return error_setg(errp, "'%s' belongs with '%s'", block_node_filename(base), marker.peer);
    }
    note->marked = marker.state || (block_is_exported(base) && record_image_format(base));
    if (note->marked && !marker_write(base, MARKER_MERGING, overlay, errp)) {
        note->marked = marker.state;
        return false;
    }
    note->frozen = false;
    note->merging = true;
    tracking_keep(base);
    return true;
}

void record_restamp(BlockNode *base, BlockNode *overlay)
{
    Note *note = note_of(base);
    g_auto(Marker) marker = { 0 };
    Error *err = NULL;

    if (note->marked) {
        g_auto(Image) image = image_find(overlay);

        marker = (Marker){
            .state = note->frozen ? MARKER_FROZEN : MARKER_MERGING,
            .format = g_strdup(record_image_format(base)),
            .peer_identity = image.identity,
            .stamp = image_stamp(base, STAMP_SETTLED) ?: g_strdup(MARKER_UNKNOWN),
            .peer_format = g_strdup("qcow2"),
            .peer = g_strdup(image.name),
        };
        if (!marker_store(base, &marker, &err)) {
            error_report_err(err);
        }
    }
    note->merging = false;
    tracking_keep(base);
}

/* ---- Moves ---- */

/* A format that writes as it closes would change the stamp after the marker has it. */
static bool retire(BlockNode *old, Error **errp)
{
    note_of(old)->retired = old->driver->read_only_changed && !old->read_only;
    return !note_of(old)->retired || block_set_read_only(old, true, errp);
}

/* @successor holds the disk of @old now, whatever a killed server once left undone in it. */
static void pass_on_loss(const BlockNode *old, BlockNode *successor)
{
    Error *err = NULL;

    if (!old->lacks_writes && !guest_accept_loss(successor, &err)) {
        error_report_err(err);
    }
    successor->lacks_writes = old->lacks_writes;
}

bool record_leave(BlockNode *old, BlockNode *successor, Error **errp)
{
    bool below = block_chain_contains(old, successor);
    Error *err = NULL;

    /* A target that was left before is the disk only once the old image says so. */
    if (!below && !make_current(successor, errp)) {
        return false;
    }
    pass_on_loss(old, block_skip_filters(successor));
    /* A read-only image may be other disks' too, and does not go out of date. */
    if ((block_is_exported(old) || note_peek(successor)->marked) && !old->temporary &&
        !old->read_only &&
        (!announce(old, successor, errp) || !retire(old, errp) ||
         !marker_write(old, MARKER_MOVED, successor, errp))) {
        record_stay(old);
        return false;
    }
    if (below && !make_current(successor, &err)) {
        error_append_hint(&err, "keep '%s' until the next start", block_node_filename(old));
        error_report_err(err);
    }
    tracking_keep(successor);
    g_free(note_of(old)->successor);
    note_of(old)->successor = g_strdup(successor->name);
    return true;
}

void record_stay(BlockNode *old)
{
    Error *err = NULL;

    make_current(old, NULL);
    if (note_of(old)->retired && !block_set_read_only(old, false, &err)) {
        error_report_err(err);
    }
    note_of(old)->retired = false;
}

void record_drop(BlockNode *node, BlockNode *successor)
{
    Note *note = note_of(node);
    Error *err = NULL;

    if (note->overlaid) {
        note->overlaid = note->frozen = note->marked = false;
        note->successor = g_strdup(successor->name);
    }
    if (has_marker(node) && !marker_write(node, MARKER_MOVED, successor, &err)) {
        error_append_hint(&err, "keep '%s' until no options name it", block_node_filename(node));
        error_report_err(err);
    }
}

void record_follow_users(BlockNode *old, BlockNode *successor)
{
    tracking_move(old, successor);
    limits_move(old, successor);
}
