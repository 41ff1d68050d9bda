/*
 * The marker of an image whose disk goes on in another.
 *
 * A copy in the state directory, for the image's name, tells when the image has been deleted or
 * replaced.
 * The places and the text are a released format, which docs/records.md describes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/crypt/crypt.h"
#include "block/record/record-internal.h"
#include "util/file.h"

#define NAME_SUFFIX ".virtlane-name"
#define RENEWED_SUFFIX ".virtlane-renewed"

enum {
    FIELD_VERSION,
    FIELD_STATE,
    FIELD_FORMAT,
    FIELD_IDENTITY,
    FIELD_PEER_IDENTITY,
    FIELD_STAMP, /* version 1 has the peer here, and ends */
    FIELD_PEER_FORMAT,
    FIELD_PEER,
};

static const char *const state_names[] = { "none", "frozen", "merging", "merged", "moved", NULL };

void marker_clear(Marker *marker)
{
    g_free(marker->format);
    g_free(marker->stamp);
    g_free(marker->peer_format);
    g_free(marker->peer);
    g_free(marker->place);
    *marker = (Marker){ 0 };
}

bool marker_leads_to(const Marker *marker, const BlockNode *peer)
{
    g_auto(Image) image = image_find(peer);

    return marker->peer_identity == image.identity &&
           (!g_strcmp0(marker->peer, image.name) ||
            !g_strcmp0(marker->peer, block_node_filename(peer)));
}

void marker_hint(const Marker *marker, const char *name, const char *when, Error **errp)
{
    bool is_local = name[strcspn(name, ":/")] != ':' || !marker->place;
    g_autofree char *quoted = g_shell_quote(is_local ? name : marker->place);

    error_append_hint(errp, "%s, run: %s %s", when, is_local ? "virtlane disk forget" : "rm",
                      quoted);
}

/* ---- Reading ---- */

static bool parse(const char *text, Marker *marker)
{
    bool is_first = g_str_has_prefix(text, "1 ");
    unsigned last = is_first ? FIELD_STAMP : FIELD_PEER;
    g_auto(GStrv) fields = g_strsplit(text, " ", (int)last + 1);

    if (g_strv_length(fields) != last + 1 || (!is_first && !g_str_has_prefix(text, "2 "))) {
        return false;
    }
    for (MarkerState state = MARKER_FROZEN; state_names[state]; state++) {
        if (g_str_equal(fields[FIELD_STATE], state_names[state]) &&
            state != (is_first ? MARKER_MOVED : MARKER_MERGED)) {
            marker->state = state;
        }
    }
    marker->format = g_strdup(fields[FIELD_FORMAT]);
    marker->peer = g_strdup(fields[last]);
    if (!is_first) {
        marker->stamp = g_strdup(fields[FIELD_STAMP]);
        marker->peer_format = g_strdup(fields[FIELD_PEER_FORMAT]);
    }
    return marker->state && parse_uint(fields[FIELD_IDENTITY], &marker->identity) &&
           parse_uint(fields[FIELD_PEER_IDENTITY], &marker->peer_identity);
}

static bool understand(const char *name, const char *text, ssize_t length, Marker *marker,
                       Error **errp)
{
    if (length == -ENOENT || (length >= 0 && parse(text, marker))) {
        return true;
    }
    if (length < 0) {
        return error_setg_errno(errp, (int)-length, "cannot look for the marker of '%s' in '%s'",
                                name, marker->place ?: "its attributes");
    }
    error_setg(errp, "the snapshot marker of '%s' is damaged, or from a newer virtlane", name);
    marker_hint(marker, name, "if the image has no overlay", errp);
    return false;
}

bool marker_read(const BlockNode *node, Marker *marker, Error **errp)
{
    WITHOUT_BQL();
    char text[MARKER_TEXT_MAX + 1] = "";
    int length = marker_load_text(node, text, &marker->place);

    return understand(block_node_filename(node), text, length, marker, errp);
}

static bool searches_servers;

void marker_search_servers(void)
{
    searches_servers = true;
}

static void add_places(GPtrArray *places, const char *name, const char *suffix)
{
    g_autoptr(GDir) servers =
        searches_servers ? g_dir_open(record_marker_directory(), 0, NULL) : NULL;

    g_ptr_array_add(places, state_path(record_directory(), name, suffix));
    for (const char *entry; servers && (entry = g_dir_read_name(servers));) {
        g_autofree char *directory = g_build_filename(record_marker_directory(), entry, NULL);
        g_autofree char *place = state_path(directory, name, suffix);

        if (g_file_test(place, G_FILE_TEST_EXISTS)) {
            g_ptr_array_add(places, g_steal_pointer(&place));
        }
    }
}

/* The files for @path: as it is spelt, and with the links that still lead somewhere resolved. */
static char **name_places(const char *path, const char *suffix)
{
    g_autofree char *spelt = g_canonicalize_filename(path, NULL), *real = file_resolve(path);
    GPtrArray *places = g_ptr_array_new();

    add_places(places, spelt, suffix);
    if (!g_str_equal(real, spelt)) {
        add_places(places, real, suffix);
    }
    g_ptr_array_add(places, NULL);
    return (char **)g_ptr_array_free(places, false);
}

bool marker_read_by_name(const char *path, Marker *marker, Error **errp)
{
    WITHOUT_BQL();
    g_auto(GStrv) places = name_places(path, NAME_SUFFIX);
    char text[MARKER_TEXT_MAX + 1] = "";
    ssize_t length = -ENOENT;

    for (char **place = places; *place && length == -ENOENT; place++) {
        length = marker_load_file(*place, text, &marker->place);
    }
    return understand(path, text, length, marker, errp);
}

bool marker_name_is_renewed(const char *path)
{
    WITHOUT_BQL();
    g_auto(GStrv) places = name_places(path, RENEWED_SUFFIX);

    return g_file_test(*places, G_FILE_TEST_EXISTS);
}

/* ---- Writing ---- */

/* These two return 0 or an errno. */
static int store_by_name(const char *path, const char *suffix, const char *text)
{
    g_auto(GStrv) places = name_places(path, suffix);
    int code = 0;

    for (char **place = places; *place && !code; place++) {
        code = state_store(*place, text, MARKER_MODE);
    }
    return code;
}

static int remove_by_name(const char *path, const char *suffix)
{
    g_auto(GStrv) places = name_places(path, suffix);
    int code = 0;

    for (char **place = places; *place && !code; place++) {
        code = state_remove(*place);
    }
    return code;
}

void marker_renew_name(const char *path)
{
    WITHOUT_BQL();
    int code = store_by_name(path, RENEWED_SUFFIX, path);

    if (code) {
        warn_report("cannot write to '%s': %s; so name '%s' in the options before a restart",
                    record_directory(), strerror(code), path);
    }
}

bool marker_store(const BlockNode *node, const Marker *marker, Error **errp)
{
    WITHOUT_BQL();
    g_auto(Image) image = image_find(node);
    g_autofree char *text = g_strdup_printf(
        "2 %s %s %" PRIu64 " %" PRIu64 " %s %s %s", state_names[marker->state], marker->format,
        image.identity, marker->peer_identity, marker->stamp, marker->peer_format, marker->peer);
    int code = remove_by_name(marker->peer, RENEWED_SUFFIX);

    if (code) {
        return error_setg_errno(errp, code, "cannot write to '%s'", record_directory());
    }
    if (!marker_store_text(node, text, errp)) {
        return false;
    }
    code = block_descriptor(node) < 0 ? 0
                                      : store_by_name(block_node_filename(node), NAME_SUFFIX, text);
    if (code) {
        warn_report("cannot write to '%s': %s; so keep '%s' until no options name it",
                    record_directory(), strerror(code), block_node_filename(node));
    }
    return true;
}

/* As which format a path, and the secret of @old, would open all of @node's disk. */
static const char *format_to_open(const BlockNode *old, const BlockNode *node)
{
    bool whole = !block_backing_child(node) == !node->names_backing;

    return block_descriptor(node) >= 0 && whole && block_shares_secret(old, node)
               ? record_image_format(node)
               : NULL;
}

bool marker_write(const BlockNode *node, MarkerState state, const BlockNode *peer, Error **errp)
{
    g_auto(Image) image = image_find(peer);
    g_autofree char *stamp = state == MARKER_MERGING ? NULL : image_stamp(node, STAMP_SETTLED);
    Marker marker = {
        .state = state,
        .format = (char *)record_image_format(node),
        .peer_identity = image.identity,
        .stamp = stamp ?: (char *)MARKER_UNKNOWN,
        .peer_format = (char *)(state == MARKER_MOVED ? format_to_open(node, peer) ?: MARKER_UNKNOWN
                                                      : "qcow2"),
        .peer = image.name,
    };

    return marker_store(node, &marker, errp);
}

bool marker_remove_by_name(const char *path, Error **errp)
{
    WITHOUT_BQL();
    int code = remove_by_name(path, NAME_SUFFIX);

    return !code || error_setg_errno(errp, code, "cannot remove the record of '%s' from '%s'", path,
                                     record_directory());
}

bool marker_remove(const BlockNode *node, Error **errp)
{
    WITHOUT_BQL();
    int code;

    /* First, since a copy without its marker means that the image has been replaced. */
    if (block_descriptor(node) >= 0 && !marker_remove_by_name(block_node_filename(node), errp)) {
        return false;
    }
    code = marker_remove_text(node);
    return !code || error_setg_errno(errp, code, "cannot remove the marker of '%s'",
                                     block_node_filename(node));
}
