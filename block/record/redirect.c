/*
 * Changes an export's options when the image that they name can no longer lead to its disk.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/crypt/inherit.h"
#include "block/record/record-internal.h"
#include "util/file.h"
#include "util/own-files.h"

static bool peer_is_there(const Marker *marker, Error **errp)
{
    AUTO_CLOSE int handle = file_open(marker->peer, O_PATH, NULL);
    struct stat st;

    if (g_str_equal(marker->peer_format, MARKER_UNKNOWN)) {
        return error_setg(errp, "it takes options to open that");
    }
    if (handle < 0 || fstat(handle, &st)) {
        return error_setg(errp, "cannot find that");
    }
    return !S_ISREG(st.st_mode) || st.st_ino == marker->peer_identity ||
           error_setg(errp, "that is no longer the same file");
}

/* What a node of any format takes. */
static json_t *common_options(json_t *opts)
{
    static const char *const keys[] = { "node-name", "cache",       "read-only", "auto-read-only",
                                        "active",    "force-share", "discard",   "detect-zeroes" };
    json_t *common = json_object();

    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        json_object_set(common, keys[i], json_object_get(opts, keys[i]));
    }
    return common;
}

/*
 * Walk the markers of the names from @path on, as far as the last peer that has been renewed. That
 * marker goes to @last, and the names before its peer to @passed.
 */
static bool find_renewed(const char *path, Marker *last, json_t *passed, Error **errp)
{
    g_autoptr(json_t) names = json_array();
    g_autofree char *name = g_strdup(path);
    struct stat st;

    for (unsigned hops = 0; hops < BLOCK_MAX_DEPTH; hops++) {
        g_auto(Marker) marker = { 0 };

        if (!marker_read_by_name(name, &marker, errp)) {
            return false;
        }
        /* Whoever puts another file where a disk has moved from may mean that to be the disk. */
        if (!marker.stamp ||
            (marker.state == MARKER_MOVED && !stat(name, &st) && S_ISREG(st.st_mode) &&
             st.st_ino != marker.identity) ||
            !own_files_follow(name, marker.peer, true, NULL)) {
            break;
        }
        json_array_append_new(names, json_string_nocheck(name));
        g_free(name);
        name = g_strdup(marker.peer);
        if (marker_name_is_renewed(name)) {
            marker_clear(last);
            *last = marker;
            marker = (Marker){ 0 };
            json_array_extend(passed, names);
            json_array_clear(names);
        }
    }
    return true;
}

/* @marker stays empty unless @path is gone, and its disk has moved. */
static bool find_moved(const char *path, Marker *marker, Error **errp)
{
    g_autoptr(Error) err = NULL;
    AUTO_CLOSE int handle = file_open(path, O_PATH, &err);

    if (handle >= 0) {
        return true;
    }
    if (!marker_read_by_name(path, marker, errp) ||
        (marker->state && !follow_deleted(marker, errp))) {
        return false;
    }
    if (marker->state != MARKER_MOVED) {
        marker_clear(marker);
        return true;
    }
    return (own_files_follow(path, marker->peer, true, errp) && peer_is_there(marker, errp)) ||
           follow_refuse(path, marker, errp);
}

/* Takes @allowed. */
static json_t *options_for_peer(json_t *opts, const Marker *marker, json_t *allowed)
{
    json_t *redirected = common_options(opts), *given = json_object_get(opts, "allow-backing");

    json_object_update_new(redirected, json_pack("{ss s{ss so}}", "driver", marker->peer_format,
                                                 "file", "driver", "file", "filename",
                                                 json_string_nocheck(marker->peer)));
    json_array_extend(allowed, given);
    if (g_str_equal(marker->peer_format, "qcow2")) {
        json_object_set(redirected, "allow-backing", allowed);
    }
    json_decref(allowed);
    return redirected;
}

static json_t *redirect(json_t *opts, unsigned hops, Error **errp)
{
    json_t *file = json_object_get(opts, "file");
    const char *path = json_string_value(json_object_get(file ?: opts, "filename"));
    g_autoptr(json_t) passed = json_array(), redirected = NULL;
    g_auto(Marker) marker = { 0 };

    if (!path && json_is_object(file)) {
        file = redirect(file, hops, errp);
        redirected = file ? json_copy(opts) : NULL;
        json_object_set_new(redirected, "file", file);
        return g_steal_pointer(&redirected);
    }
    if (!path || file_is_fdset(path) || hops == BLOCK_MAX_DEPTH) {
        return json_incref(opts);
    }
    if (!find_renewed(path, &marker, passed, errp) ||
        (!marker.state && !find_moved(path, &marker, errp))) {
        return NULL;
    }
    if (!marker.state) {
        return json_incref(opts);
    }
    /* Some other node may give a bare file its format. */
    if (!file && !g_str_equal(marker.format, "raw")) {
        error_set(errp, 0, "its format is another node's");
        follow_refuse(path, &marker, errp);
        return NULL;
    }
    redirected = options_for_peer(opts, &marker, g_steal_pointer(&passed));
    if (!block_inherit_key_options(redirected, opts, errp)) {
        follow_refuse(path, &marker, errp);
        return NULL;
    }
    note_report("'%s' has moved to '%s', which is served instead", path, marker.peer);
    return redirect(redirected, hops + 1, errp);
}

BlockNode *record_add_node(json_t *opts, Error **errp)
{
    g_autoptr(json_t) redirected = NULL;
    BlockNode *node;

    /* Which also makes the files that they name the server's own. */
    if (!block_node_check(opts, errp)) {
        return NULL;
    }
    {
        WITHOUT_BQL();

        redirected = redirect(opts, 0, errp);
    }
    node = redirected ? block_node_add(redirected, errp) : NULL;
    if (node && !json_equal(opts, redirected)) {
        note_of(block_protocol(node))->is_successor = true;
    }
    return node;
}
