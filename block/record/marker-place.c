/*
 * Where a marker's text is kept.
 *
 * It belongs to the image and not to a name for it: an extended attribute of the file, or else a
 * file next to its real path. A block device or a network image has a file in the state directory.
 * A server that has given root up can write to none of these, so its keeper does.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/record/record-internal.h"
#include "util/file.h"
#include "util/keeper.h"
#include "util/own-files.h"

#include <linux/limits.h>
#include <sys/xattr.h>

#define ATTRIBUTE "user.virtlane.marker"

typedef enum PlaceOp {
    PLACE_LOAD,
    PLACE_STORE,
    PLACE_REMOVE,
} PlaceOp;

static_assert(MARKER_TEXT_MAX < KEEPER_TEXT_BYTES, "it has to fit");

/* ---- Here, or in the keeper. These return -errno, and set *@in_file if they got to .place. ----
 */

static int read_file(const char *path, char *text)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | O_NOFOLLOW);
    ssize_t length = fd < 0 ? -1 : read(fd, text, MARKER_TEXT_MAX);
    int code = errno;

    /* One that is there and cannot be read, as in the sandbox, must not pass for none. */
    if (length < 0 && (code == ENAMETOOLONG || !g_file_test(path, G_FILE_TEST_EXISTS))) {
        return -ENOENT;
    }
    return length >= 0 ? (int)length : -code;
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

static int load(const Image *image, char *text, int *in_file)
{
    if (has_attribute(image->fd)) {
        ssize_t length = fgetxattr(image->fd, ATTRIBUTE, text, MARKER_TEXT_MAX);

        if (length >= 0 || errno != ENODATA) {
            return length >= 0 ? (int)length : -errno;
        }
    }
    /* Even where attributes work: the marker may be from a time when they did not. */
    *in_file = true;
    return read_file(image->place, text);
}

/* This and the next return 1 if they have changed the attribute. */
static int store(const Image *image, const char *text, int *in_file)
{
    int code = image->fd < 0                                                ? ENOTSUP
               : fsetxattr(image->fd, ATTRIBUTE, text, strlen(text), 0) < 0 ? errno
                                                                            : 0;
    bool forbidden = (code == EACCES || code == EPERM) && !has_attribute(image->fd);

    if (code != ENOTSUP && !forbidden) {
        return code ? -code : 1;
    }
    *in_file = true;
    return image->links > 1 ? -EMLINK : -state_store(image->place, text, MARKER_MODE);
}

static int remove_both(const Image *image)
{
    int code = state_remove(image->place);

    if (code || !has_attribute(image->fd)) {
        return -code;
    }
    return fremovexattr(image->fd, ATTRIBUTE) < 0 ? -errno : 1;
}

/* The call has a PlaceOp and the marker's text, and gets *in_file as its number. */
static int carry_out(const Image *image, KeeperCall *call)
{
    PlaceOp op = call->number;

    call->number = false;
    return op == PLACE_LOAD    ? load(image, call->text, &call->number)
           : op == PLACE_STORE ? store(image, call->text, &call->number)
                               : remove_both(image);
}

/* The place is that of the descriptor, or else it has to be one of the server's own files. */
static int keep_marker(KeeperCall *call)
{
    g_auto(Image) image = image_of_descriptor(call->fd, NULL);
    bool may_write = call->fd < 0 ? own_files_cover(call->more, true)
                                  : (fcntl(call->fd, F_GETFL) & O_ACCMODE) == O_RDWR ||
                                        (image.name && own_files_cover(image.name, true));

    if (call->fd < 0) {
        image.place = g_canonicalize_filename(call->more, NULL);
    }
    if (!image.place) {
        return -ENOENT;
    }
    if (call->fd < 0 && (!may_write || strcmp(image.place, call->more) != 0 ||
                         !g_str_has_suffix(image.place, RECORD_MARKER_SUFFIX))) {
        return -EACCES;
    }
    return may_write || call->number == PLACE_LOAD ? carry_out(&image, call) : -EACCES;
}

KEEPER_TASK(marker_task, keep_marker, true)

/* ---- For a node ---- */

static int run(const BlockNode *node, const Image *image, KeeperCall *call)
{
    int op = call->number, ret;

    call->fd = block_descriptor(node);
    if (keeper_outranks() && (image->fd >= 0 || op != PLACE_LOAD)) {
        g_autofree char *real = call->fd < 0 ? file_resolve(image->place) : NULL;

        g_strlcpy(call->more, real ?: "", sizeof(call->more));
        ret = keeper_run(&marker_task, call);
    } else {
        ret = carry_out(image, call);
    }
    return op != PLACE_LOAD && ret > 0 ? image->protocol->driver->sync_attributes(image->protocol)
                                       : ret;
}

/* Where version 1 has the marker of a network image: by its address as that was spelt. */
static char *spelt_place(const BlockNode *node)
{
    return block_descriptor(node) >= 0
               ? NULL
               : state_path(record_marker_directory(), block_node_filename(node),
                            RECORD_MARKER_SUFFIX);
}

void marker_claim_places(const BlockNode *node)
{
    g_auto(Image) image = image_find(node);
    g_autofree char *spelt = spelt_place(node);

    if (spelt) {
        own_files_add(image.place, true);
        own_files_add(spelt, true);
    }
}

int marker_load_file(const char *path, char *text, char **place)
{
    g_free(*place);
    *place = g_strdup(path);
    return read_file(path, text);
}

int marker_load_text(const BlockNode *node, char *text, char **place)
{
    g_auto(Image) image = image_find(node);
    g_autofree KeeperCall *call = keeper_call_new(-1, PLACE_LOAD, NULL, NULL);
    g_autofree char *spelt = spelt_place(node);
    int length = run(node, &image, call);

    memcpy(text, call->text, CLAMP(length, 0, MARKER_TEXT_MAX));
    *place = call->number ? g_strdup(image.place) : NULL;
    return length == -ENOENT && spelt ? marker_load_file(spelt, text, place) : length;
}

bool marker_store_text(const BlockNode *node, const char *text, Error **errp)
{
    g_auto(Image) image = image_find(node);
    g_autofree KeeperCall *call = keeper_call_new(-1, PLACE_STORE, text, NULL);
    int code = -run(node, &image, call);

    if (code == EMLINK) {
        error_setg(errp, "'%s' has hard links, and takes no extended attribute", image.name);
        error_append_hint(errp, "remove the other links, through which no marker would be found");
    } else if (code && call->number) {
        error_setg_errno(errp, code, "cannot write '%s', the marker of '%s'", image.place,
                         image.name);
        error_append_hint(errp, "that directory has to exist, and be writable for the server");
    } else if (code) {
        error_setg_errno(errp, code, "cannot mark '%s'", image.name);
    }
    return !code;
}

static int remove_at(const BlockNode *node, const Image *image)
{
    g_autofree KeeperCall *look = keeper_call_new(-1, PLACE_LOAD, NULL, NULL);
    g_autofree KeeperCall *call = keeper_call_new(-1, PLACE_REMOVE, NULL, NULL);

    return run(node, image, look) == -ENOENT ? 0 : -run(node, image, call);
}

int marker_remove_text(const BlockNode *node)
{
    g_auto(Image) image = image_find(node);
    g_auto(Image) spelt = { image.protocol, -1, .place = spelt_place(node) };

    return remove_at(node, &image) ?: spelt.place ? remove_at(node, &spelt) : 0;
}
