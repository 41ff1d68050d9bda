/*
 * Reads and mends the marker of an image that is known by its path.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/record/record-internal.h"

/* It goes at the end of the scope. */
static BlockNode *open_path(const char *path, Error **errp)
{
    g_autoptr(json_t) opts = json_pack("{ss so sb}", "driver", "file", "filename",
                                       json_string_nocheck(path), "read-only", true);

    return block_node_open_options(opts, errp);
}

/* The image's own marker, or else that of its name. *@node is NULL if the image is gone. */
static bool find_marker(const char *path, BlockNode **node, Marker *marker, Error **errp)
{
    *node = NULL;
    marker_search_servers();
    if (g_file_test(path, G_FILE_TEST_EXISTS) &&
        (!(*node = open_path(path, errp)) || !marker_read(*node, marker, errp))) {
        return false;
    }
    return marker->state || marker_read_by_name(path, marker, errp);
}

bool record_resolve(char **path, char **format, Error **errp)
{
    for (unsigned hops = 0; hops < BLOCK_MAX_DEPTH; hops++) {
        BLOCK_SCOPE();
        g_auto(Marker) marker = { 0 };
        BlockNode *node;

        /* Whoever may not read the image can still learn of its name. */
        if (!find_marker(*path, &node, &marker, NULL) &&
            !marker_read_by_name(*path, &marker, errp)) {
            return false;
        }
        if (!marker.state) {
            return true;
        }
        if (marker.state == MARKER_MERGED || !g_strcmp0(marker.peer_format, MARKER_UNKNOWN)) {
            return error_setg(errp, "the disk of '%s' is now in '%s': name that by hand", *path,
                              marker.peer);
        }
        g_free(*path);
        g_free(*format);
        *path = g_steal_pointer(&marker.peer);
        *format = g_strdup(marker.peer_format ?: "qcow2");
    }
    return error_setg(errp, "the markers of '%s' go round", *path);
}

/* Fails while a server writes to the image, or has it as a backing file. */
static bool lock_image(BlockNode *node, BlockEdge *edge, Error **errp)
{
    block_edge_attach(edge, node, "virtlane disk");
    return block_edge_set_perm(edge, (BlockPerm){ 0, BLOCK_PERM_READ }, errp);
}

static void unlock_image(BlockEdge *edge)
{
    if (edge->node) {
        block_edge_detach(edge);
    }
}

bool record_forget(const char *path, bool *found, Error **errp)
{
    BLOCK_SCOPE();
    BlockEdge edge __attribute__((cleanup(unlock_image))) = { 0 };
    g_auto(Marker) marker = { 0 };
    BlockNode *node;

    *found = !find_marker(path, &node, &marker, NULL) || marker.state;
    if (!g_file_test(path, G_FILE_TEST_EXISTS)) {
        return marker_remove_by_name(path, errp);
    }
    node = node ?: open_path(path, errp);
    return node && (!*found || (lock_image(node, &edge, errp) && marker_remove(node, errp)));
}

bool record_trust(const char *path, Error **errp)
{
    BLOCK_SCOPE();
    BlockEdge edge __attribute__((cleanup(unlock_image))) = { 0 };
    g_auto(Marker) marker = { 0 };
    BlockNode *node, *peer;

    if (!find_marker(path, &node, &marker, errp)) {
        return false;
    }
    if (!node || !marker.state || marker.state == MARKER_MERGED) {
        return error_setg(errp, "'%s' is missing, or has no successor", path);
    }
    peer = follow_deleted(&marker, errp) ? open_path(marker.peer, errp) : NULL;
    if (!peer || !lock_image(node, &edge, errp)) {
        return false;
    }
    g_auto(Image) image = image_find(peer);

    g_free(marker.stamp);
    marker.stamp = image_stamp(node, STAMP_SETTLED) ?: g_strdup(MARKER_UNKNOWN);
    marker.peer_format = marker.peer_format ?: g_strdup("qcow2");
    marker.peer_identity = image.identity;
    return marker_store(node, &marker, errp);
}
