/*
 * The marker of an image whose disk goes on in another.
 *
 * It belongs to the image and not to a name for it: an extended attribute of the file, or else a
 * file next to its real path. A block device or a network image has a file in the state directory.
 * A copy there, for the image's name, tells when the image has been deleted or replaced.
 * The places and the text are a released format, which docs/records.md describes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/record/record-internal.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/xattr.h>

#define ATTRIBUTE "user.virtlane.marker"
#define NAME_SUFFIX ".virtlane-name"
#define TEXT_MAX (PATH_MAX + 256)
/* Everybody who opens the image has to be able to read it, whatever the umask. */
#define MARKER_MODE (S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH)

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

/* This and load() return the length of the text, or -errno: -ENOENT if there is no marker. */
static ssize_t load_file(const char *path, char *text, Marker *marker)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    ssize_t length = fd < 0 ? -1 : read(fd, text, TEXT_MAX);
    int code = errno;

    g_free(marker->place);
    marker->place = g_strdup(path);
    /* One that is there and cannot be read, as in the sandbox, must not pass for none. */
    if (length < 0 && (code == ENAMETOOLONG || !g_file_test(path, G_FILE_TEST_EXISTS))) {
        return -ENOENT;
    }
    return length >= 0 ? length : -code;
}

/* Listing needs no permission, so it still works when the image has got another owner or mode. */
static bool has_attribute(int fd)
{
    g_autofree char *names = NULL;
    ssize_t length;

    if (fd < 0 || fgetxattr(fd, ATTRIBUTE, NULL, 0) >= 0) {
        return fd >= 0;
    }
    if (errno != EACCES && errno != EPERM) {
        return errno != ENODATA && errno != ENOTSUP;
    }
    names = g_malloc(XATTR_LIST_MAX);
    length = flistxattr(fd, names, XATTR_LIST_MAX);
    for (ssize_t at = 0; at < length; at += (ssize_t)strlen(names + at) + 1) {
        if (g_str_equal(names + at, ATTRIBUTE)) {
            return true;
        }
    }
    return length < 0;
}

/* Where version 1 has the marker of a network image: by its address as that was spelt. */
static char *spelt_place(const BlockNode *node)
{
    return block_descriptor(node) >= 0
               ? NULL
               : state_path(record_marker_directory(), block_node_filename(node),
                            RECORD_MARKER_SUFFIX);
}

static ssize_t load(const BlockNode *node, char *text, Marker *marker)
{
    g_auto(Image) image = image_find(node);
    g_autofree char *spelt = spelt_place(node);
    ssize_t length;

    if (has_attribute(image.fd)) {
        length = fgetxattr(image.fd, ATTRIBUTE, text, TEXT_MAX);
        if (length >= 0 || errno != ENODATA) {
            return length >= 0 ? length : -errno;
        }
    }
    /* Even where attributes work: the marker may be from a time when they did not. */
    length = load_file(image.place, text, marker);
    return length == -ENOENT && spelt ? load_file(spelt, text, marker) : length;
}

static bool understand(const char *name, const char *text, ssize_t length, Marker *marker,
                       Error **errp)
{
    if (length == -ENOENT || (length >= 0 && parse(text, marker))) {
        return true;
    }
    if (length < 0) {
        return error_setg_errno(errp, (int)-length, "cannot look for the marker of '%s' in '%s'",
                                name, marker->place ?: ATTRIBUTE);
    }
    error_setg(errp, "the snapshot marker of '%s' is damaged, or from a newer virtlane", name);
    marker_hint(marker, name, "if the image has no overlay", errp);
    return false;
}

bool marker_read(const BlockNode *node, Marker *marker, Error **errp)
{
    WITHOUT_BQL();
    char text[TEXT_MAX + 1] = "";

    return understand(block_node_filename(node), text, load(node, text, marker), marker, errp);
}

/* The copies for @path: as it is spelt, and with the links that still lead somewhere resolved. */
static char **name_places(const char *path)
{
    g_autofree char *spelt = g_canonicalize_filename(path, NULL);
    g_autofree char *parent = g_path_get_dirname(path), *base = g_path_get_basename(path);
    g_autofree char *directory = realpath(parent, NULL);
    g_autofree char *real = realpath(path, NULL)
                                ?: directory ? g_build_filename(directory, base, NULL)
                                             : g_strdup(spelt);
    char **places = g_new0(char *, 3);

    places[0] = state_path(record_directory(), spelt, NAME_SUFFIX);
    places[1] = g_str_equal(real, spelt) ? NULL : state_path(record_directory(), real, NAME_SUFFIX);
    return places;
}

bool marker_read_by_name(const char *path, Marker *marker, Error **errp)
{
    WITHOUT_BQL();
    g_auto(GStrv) places = name_places(path);
    char text[TEXT_MAX + 1] = "";
    ssize_t length = -ENOENT;

    for (char **place = places; *place && length == -ENOENT; place++) {
        length = load_file(*place, text, marker);
    }
    return understand(path, text, length, marker, errp);
}

/* ---- Writing. Functions that return int return 0 or an errno. ---- */

static int sync_attributes(const Image *image)
{
    return -image->protocol->driver->sync_attributes(image->protocol);
}

static bool store_text(const Image *image, const char *text, Error **errp)
{
    int code = image->fd < 0 ? ENOTSUP
               : fsetxattr(image->fd, ATTRIBUTE, text, strlen(text), 0) < 0
                   ? errno
                   : sync_attributes(image);
    bool forbidden = (code == EACCES || code == EPERM) && !has_attribute(image->fd);

    if (code != ENOTSUP && !forbidden) {
        return !code || error_setg_errno(errp, code, "cannot mark '%s'", image->name);
    }
    if (image->links > 1) {
        error_setg(errp, "'%s' has hard links, and takes no extended attribute", image->name);
        error_append_hint(errp, "remove the other links, through which no marker would be found");
        return false;
    }
    code = state_store(image->place, text, MARKER_MODE);
    if (code) {
        error_setg_errno(errp, code, "cannot write '%s', the marker of '%s'", image->place,
                         image->name);
        error_append_hint(errp, "that directory has to exist, and be writable for the server");
    }
    return !code;
}

static void store_by_name(const char *path, const char *text)
{
    g_auto(GStrv) places = name_places(path);
    int code = 0;

    for (char **place = places; *place && !code; place++) {
        code = state_store(*place, text, MARKER_MODE);
    }
    if (code) {
        warn_report("cannot write to '%s': %s; so keep '%s' until no options name it",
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

    if (!store_text(&image, text, errp)) {
        return false;
    }
    if (block_descriptor(node) >= 0) {
        store_by_name(block_node_filename(node), text);
    }
    return true;
}

/* As which format a path alone would open all of @node's disk. */
static const char *format_to_open(const BlockNode *node)
{
    bool whole = !block_backing_child(node) == !node->names_backing;

    return block_descriptor(node) >= 0 && whole ? record_image_format(node) : NULL;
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
        .peer_format =
            (char *)(state == MARKER_MOVED ? format_to_open(peer) ?: MARKER_UNKNOWN : "qcow2"),
        .peer = image.name,
    };

    return marker_store(node, &marker, errp);
}

bool marker_remove_by_name(const char *path, Error **errp)
{
    WITHOUT_BQL();
    g_auto(GStrv) places = name_places(path);

    for (char **place = places; *place; place++) {
        int code = state_remove(*place);

        if (code) {
            return error_setg_errno(errp, code, "cannot remove '%s'", *place);
        }
    }
    return true;
}

bool marker_remove(const BlockNode *node, Error **errp)
{
    WITHOUT_BQL();
    g_auto(Image) image = image_find(node);
    g_autofree char *spelt = spelt_place(node);
    int code;

    /* First, since a copy without its marker means that the image has been replaced. */
    if (!spelt && !marker_remove_by_name(block_node_filename(node), errp)) {
        return false;
    }
    code = state_remove(image.place) ?: spelt ? state_remove(spelt) : 0;
    if (!code && has_attribute(image.fd)) {
        code = fremovexattr(image.fd, ATTRIBUTE) < 0 ? errno : sync_attributes(&image);
    }
    return !code || error_setg_errno(errp, code, "cannot remove the marker of '%s'",
                                     block_node_filename(node));
}
