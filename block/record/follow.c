/*
 * Leads whoever is about to use an image to its successor, or refuses.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/crypt/inherit.h"
#include "block/record/record-internal.h"
#include "util/own-files.h"
#include "util/service.h"

/* How long the last server's locks wait for a guest that may be gone. */
#define INHERITED_SECONDS 30

static bool starting = true;

static gboolean drop_inherited(void *opaque)
{
    WITHOUT_BQL();

    fd_store_drop_rest();
    return G_SOURCE_REMOVE;
}

void record_end_start(void)
{
    starting = false;
    if (service_is_managed()) {
        g_timeout_add_seconds(INHERITED_SECONDS, drop_inherited, NULL);
    }
}

/* ---- What this process has done itself ---- */

BlockNode *follow_resolve(BlockNode *node, const BlockUser *user, Error **errp)
{
    const Note *note = note_peek(node);

    if (user->read_only && !starting && note->frozen) {
        return node;
    }
    if (user->read_only && !starting && note->overlaid) {
        error_setg(errp, "the node '%s' is no longer the snapshot: a commit has written to it",
                   node->name);
        error_append_hint(errp, "finish the commit, and take a new snapshot");
        return NULL;
    }
    /* Nodes can be given each other's names, and so lead in a circle. */
    for (unsigned hops = 0; note->overlaid || note->successor; note = note_peek(node)) {
        BlockNode *next =
            note->successor ? block_node_find(note->successor, NULL) : block_overlay_of(node);

        if (!next && note->successor) {
            break; /* its marker will tell */
        }
        if (!next || hops++ == BLOCK_MAX_DEPTH) {
            error_setg(errp, "the overlay of the node '%s' has been removed", node->name);
            error_append_hint(errp, "remove that node too, and add it again");
            return NULL;
        }
        node = next;
    }
    return node;
}

/* ---- Refusals ---- */

static bool refuse_merged(const BlockNode *node, const Marker *marker, Error **errp)
{
    error_setg(errp, "'%s' is out of date: it has been committed into '%s'",
               block_node_filename(node), marker->peer);
    error_append_hint(errp, "use that image instead");
    marker_hint(marker, block_node_filename(node), "if this file has been made anew", errp);
    return false;
}

bool follow_refuse(const char *name, const Marker *marker, Error **errp)
{
    g_autofree char *quoted = g_shell_quote(name);

    if (marker->state == MARKER_MOVED) {
        error_prepend(errp, "the disk of '%s' has moved to '%s', but: ", name, marker->peer);
        error_append_hint(errp, "the writes since then are there: use that as the image");
        if (!g_strcmp0(marker->peer_format, MARKER_UNKNOWN)) {
            error_append_hint(errp,
                              "give its own format, and a passphrase only if it is encrypted");
        }
    } else {
        error_prepend(errp, "'%s' has the overlay '%s', but: ", name, marker->peer);
        error_append_hint(
            errp, "the writes since the snapshot are in the overlay: use that as the image");
    }
    if (errp && (*errp)->code == ESTALE) {
        error_append_hint(
            errp, "if no other program has changed either, run: virtlane disk trust %s", quoted);
    }
    marker_hint(marker, name,
                marker->state == MARKER_MERGING
                    ? "if you have merged it with 'qemu-img commit'"
                    : "to use this image as it is, without those writes",
                errp);
    return false;
}

static bool unproven(const char *why, Error **errp)
{
    error_set(errp, 0, "%s", why);
    if (errp) {
        (*errp)->code = ESTALE;
    }
    return false;
}

/* Whether @node is the image that the marker was written for, and as it was then. */
static bool prove(const BlockNode *node, const Marker *marker, Error **errp)
{
    g_auto(Image) image = image_find(node);
    g_autofree char *stamp = marker->stamp ? image_stamp(node, STAMP_FOUND) : NULL;

    if (g_strcmp0(marker->format, record_image_format(node)) != 0) {
        return error_setg(errp, "it was in use with another format");
    }
    if (marker->identity != image.identity) {
        return unproven("it has been copied since", errp);
    }
    if (!marker->stamp || !g_strcmp0(stamp, marker->stamp) || image.protocol->inherited_lock) {
        return true;
    }
    return unproven(marker->state == MARKER_MERGING && g_str_equal(marker->stamp, MARKER_UNKNOWN)
                        ? "its server died during a commit, so nothing shows who has written since"
                        : "it has been changed since",
                    errp);
}

/* ---- Following ---- */

bool follow_deleted(Marker *marker, Error **errp)
{
    WITHOUT_BQL();

    for (unsigned hops = 0;
         hops < BLOCK_MAX_DEPTH && !g_file_test(marker->peer, G_FILE_TEST_EXISTS); hops++) {
        g_auto(Marker) next = { 0 };

        if (!marker_read_by_name(marker->peer, &next, errp)) {
            return false;
        }
        if (next.state != MARKER_MOVED || next.identity != marker->peer_identity) {
            break;
        }
        g_free(marker->peer);
        g_free(marker->peer_format);
        marker->state = MARKER_MOVED;
        marker->peer = g_steal_pointer(&next.peer);
        marker->peer_format = g_steal_pointer(&next.peer_format);
        marker->peer_identity = next.peer_identity;
    }
    return true;
}

static void wake_with(BlockNode *node, const BlockNode *old)
{
    if (node && node != old) {
        node->waking = old->waking;
        wake_with(block_file_child(node), old);
        wake_with(block_backing_child(node), old);
    }
}

bool follow_is_allowed(const BlockNode *node, const Marker *marker, Error **errp)
{
    WITHOUT_BQL();

    return own_files_follow(block_node_filename(node), marker->peer, !node->read_only, errp);
}

static BlockNode *open_peer(const BlockNode *node, const Marker *marker, Error **errp)
{
    bool moved = marker->state == MARKER_MOVED;
    BlockNode *peer = block_backing_child(node);

    /* A committed overlay has its successor open already, and locked against a second node. */
    for (; moved && peer; peer = block_backing_child(peer)) {
        if (marker_leads_to(marker, peer)) {
            return block_check_still_encrypted(node, peer, errp) ? peer : NULL;
        }
    }
    if (moved && g_str_equal(marker->peer_format, MARKER_UNKNOWN)) {
        error_set(errp, 0, "it takes options to open that");
        return NULL;
    }
    if (!follow_is_allowed(node, marker, errp)) {
        return NULL;
    }
    peer = block_open_like(node, marker->peer, moved ? marker->peer_format : "qcow2", !moved, NULL,
                           errp);
    return peer && (marker_leads_to(marker, peer) ||
                    unproven("that is no longer the same file", errp))
               ? peer
               : NULL;
}

/* The same as block_replace_node(), for a @successor in the chain of @old. */
static bool move_down(BlockNode *old, BlockNode *successor, Error **errp)
{
    BlockNode *above = block_image_above(old, successor);

    block_set_backing(above, NULL);
    successor->discard &= old->discard;
    successor->detect_zeroes = old->detect_zeroes;
    if (block_set_read_only(successor, old->read_only, errp) &&
        block_replace_node(old, successor, errp)) {
        return true;
    }
    block_set_read_only(successor, true, NULL);
    block_set_backing(above, successor);
    block_node_apply_perm(above, NULL);
    return false;
}

static bool move_to(BlockNode *old, BlockNode *successor, Error **errp)
{
    BLOCK_DRAIN(old, successor);

    if (!block_check_movable(old, errp) ||
        !(block_chain_contains(old, successor) ? move_down : block_replace_node)(old, successor,
                                                                                 errp)) {
        return false;
    }
    block_node_swap_names(old, successor);
    successor->owned |= old->owned;
    old->owned = false;
    return true;
}

/* A format may have written to the image as it opened it, and may again as it closes it. */
static void close_moved(BlockNode *old, Marker *marker)
{
    g_autofree char *stamp =
        block_set_read_only(old, true, NULL) ? image_stamp(old, STAMP_NOW) : NULL;

    if (stamp && g_strcmp0(stamp, marker->stamp)) {
        g_free(marker->stamp);
        marker->stamp = image_stamp(old, STAMP_SETTLED) ?: g_strdup(MARKER_UNKNOWN);
        marker_store(old, marker, NULL);
    }
    block_node_close(old);
}

/* Whether the process before us died between the two last steps of a commit into the base. */
static bool was_merged(const Marker *marker, const Marker *of_overlay, const BlockNode *base)
{
    return marker->state == MARKER_MERGING && of_overlay->state >= MARKER_MERGED &&
           marker_leads_to(of_overlay, base);
}

static bool put_on_top(BlockNode *base, BlockNode *overlay, const Marker *marker, Error **errp)
{
    BLOCK_DRAIN(base, overlay);
    BlockSwitch *change =
        block_check_movable(base, errp) ? block_overlay_insert(base, overlay, errp) : NULL;
    g_autofree char *stamp = change && marker->stamp ? image_stamp(base, STAMP_NOW) : NULL;
    Note *note = note_of(base);

    if (!change) {
        return false;
    }
    block_switch_end(change, false);
    overlay->owned = overlay->unasked = note->overlaid = note->marked = true;
    note->frozen = marker->state == MARKER_FROZEN;
    /* A format may have written to it as it opened it. */
    if (stamp && !g_str_equal(stamp, marker->stamp)) {
        record_restamp(base, overlay);
    }
    return true;
}

/* Sets *@next to the node that now has the users of @node, if there is one. */
static bool follow(BlockNode *node, Marker *marker, BlockNode **next, Error **errp)
{
    g_auto(Marker) own = { 0 };
    BlockNode *peer;

    if (marker->state == MARKER_MOVED && !prove(node, marker, errp)) {
        return false;
    }
    peer = !marker->stamp || follow_deleted(marker, errp) ? open_peer(node, marker, errp) : NULL;
    if (!peer || !marker_read(peer, &own, errp)) {
        return false;
    }
    if (was_merged(marker, &own, node)) {
        return node->read_only || marker_remove(node, errp);
    }
    if (!prove(node, marker, errp) ||
        !(marker->state == MARKER_MOVED ? move_to(node, peer, errp)
                                        : put_on_top(node, peer, marker, errp))) {
        return false;
    }
    note_report(marker->state == MARKER_MOVED
                    ? "'%s' has moved to '%s', which is served instead"
                    : "'%s' has the overlay '%s', which is served instead",
                block_node_filename(node), marker->peer);
    wake_with(peer, node);
    note_of(block_protocol(peer))->is_successor = true;
    *next = peer;
    /* At once, since the disk may have moved on into one of its backing files. */
    if (!block_node_users(node)) {
        close_moved(node, marker);
    }
    return true;
}

/* An image with no marker, under a name that had one. */
static bool check_not_replaced(const BlockNode *node, Error **errp)
{
    const char *name = block_node_filename(node);
    g_auto(Marker) marker = { 0 };

    if (block_descriptor(node) < 0 || !marker_read_by_name(name, &marker, errp)) {
        return block_descriptor(node) < 0;
    }
    return !marker.state || unproven("it has been replaced since", errp) ||
           follow_refuse(name, &marker, errp);
}

/* Whoever had the images while they were inactive may have committed an overlay. */
static bool check_still_overlaid(BlockNode *top, Error **errp)
{
    for (BlockNode *base; (base = block_backing_child(top)); top = base) {
        g_auto(Marker) marker = { 0 };

        if (!base->waking || !note_peek(base)->marked) {
            continue;
        }
        if (!marker_read(base, &marker, errp)) {
            return false;
        }
        if (marker.state >= MARKER_MERGED || !marker.state || !marker_leads_to(&marker, top)) {
            error_setg(errp, "'%s' is no longer the overlay of '%s'", block_node_filename(top),
                       block_node_filename(base));
            error_append_hint(errp, "another process has committed it: restart this one");
            return false;
        }
        if (!prove(base, &marker, errp)) {
            return follow_refuse(block_node_filename(base), &marker, errp);
        }
        note_of(base)->frozen = marker.state == MARKER_FROZEN;
    }
    return true;
}

bool follow_markers(BlockEdge *edge, Error **errp)
{
    bool is_export = edge->blk && edge->blk->user.is_export;
    BlockNode *next = block_skip_filters(edge->node);

    if (!check_still_overlaid(next, errp)) {
        return false;
    }
    for (unsigned hops = 0; next && !note_peek(next)->overlaid && !next->temporary; hops++) {
        g_auto(Marker) marker = { 0 };
        BlockNode *node = g_steal_pointer(&next);

        if (!marker_read(node, &marker, errp)) {
            return false;
        }
        if (marker.state == MARKER_MERGED) {
            return refuse_merged(node, &marker, errp);
        }
        if (!marker.state) {
            return !is_export || check_not_replaced(node, errp);
        }
        if (hops == BLOCK_MAX_DEPTH || (marker.stamp && !is_export)) {
            error_set(errp, 0,
                      is_export ? "the markers go round" : "a machine opens only what it is told");
        } else if (follow(node, &marker, &next, errp)) {
            continue;
        }
        return follow_refuse(block_node_filename(node), &marker, errp);
    }
    return true;
}
