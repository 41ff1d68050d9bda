/*
 * Which files a header may lead to. Its maker is not trusted, and a guest reads what it names.
 *
 * Context: no iothread, without the BQL.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

#include "block/graph.h"
#include "util/file.h"
#include "util/own-files.h"
#include "util/quote.h"

#include <blkid.h>

/* Less, or an odd size, is a key or a document rather than a disk. */
#define LEAST_RAW_BYTES MiB
#define WORLD_READS_DIRECTORY (S_IROTH | S_IXOTH)

static GPtrArray *confinement; /* real paths, or NULL */

void block_confine_backing_files(char *const *paths, size_t count)
{
    confinement = paths ? g_ptr_array_new() : NULL;
    for (size_t i = 0; paths && i < count; i++) {
        g_ptr_array_add(confinement, file_resolve(paths[i]));
    }
}

static bool is_confined_away(const char *real)
{
    for (unsigned i = 0; confinement && i < confinement->len; i++) {
        if (file_is_within(real, confinement->pdata[i])) {
            return false;
        }
    }
    return confinement;
}

/* The image that is opening @node, or has it as its backing file; or NULL. */
static const BlockNode *image_above(const BlockNode *node)
{
    return node->opener ?: block_overlay_of(node);
}

/* By the options of @node, or of an image above it. */
static bool is_allowed(const BlockNode *node, const char *real)
{
    json_t *path;
    size_t i;

    for (; node; node = image_above(node)) {
        json_array_foreach (json_object_get(node->options, "allow-backing"), i, path) {
            g_autofree char *place = file_resolve(json_string_value(path));

            if (file_is_within(real, place)) {
                return true;
            }
        }
    }
    return false;
}

static bool is_disk_image(int fd)
{
    const char *usage = NULL;
    Qcow2Header header;
    blkid_probe probe;
    bool found;

    if (qcow2_header_peek(fd, &header)) {
        qcow2_header_free(&header);
        return true;
    }
    if (!g_strcmp0(block_probe_fd(fd), "luks")) {
        return true;
    }
    probe = blkid_new_probe();
    found = probe && !blkid_probe_set_device(probe, fd, 0, 0) &&
            !blkid_probe_enable_partitions(probe, true) &&
            !blkid_probe_set_superblocks_flags(probe, BLKID_SUBLKS_USAGE) &&
            !blkid_do_fullprobe(probe) &&
            (blkid_probe_has_value(probe, "PTTYPE") ||
             (!blkid_probe_lookup_value(probe, "USAGE", &usage, NULL) &&
              g_str_equal(usage, "filesystem")));
    blkid_free_probe(probe);
    return found;
}

/* The real path of the directory that the image of @node was named in, or NULL. */
static char *directory_of(const BlockNode *node)
{
    g_autofree char *given = g_path_get_dirname(block_node_filename(node));

    return block_descriptor(node) < 0 ? NULL : realpath(given, NULL);
}

/* The image may have been named through a link. */
static bool is_beside(const BlockNode *node, const char *real)
{
    g_autofree char *directory = g_path_get_dirname(real), *named = directory_of(node);
    g_autofree char *image = file_real_path(block_descriptor(node));
    g_autofree char *own = image ? g_path_get_dirname(image) : NULL;

    return !g_strcmp0(directory, named) || !g_strcmp0(directory, own);
}

/* The file, and each directory below the one that it shares with the image of @node. */
static bool is_public(const BlockNode *node, const char *real, const struct stat *st)
{
    g_autofree char *own = directory_of(node), *path = g_strdup(real);
    bool public = st->st_mode & S_IROTH;
    struct stat dir;

    for (char *slash; public && (slash = strrchr(path, '/')) != path;) {
        *slash = '\0';
        if (own && file_is_within(own, path)) {
            break;
        }
        public =
            !stat(path, &dir) && (dir.st_mode & WORLD_READS_DIRECTORY) == WORLD_READS_DIRECTORY;
    }
    return public;
}

/* NULL if it is an ordinary member of a chain. */
static const char *refusal_reason(const BlockNode *node, int fd, const char *real,
                                  const struct stat *st)
{
    if (is_beside(node, real)) {
        return (st->st_size >= (off_t)LEAST_RAW_BYTES && !(st->st_size % BLOCK_SECTOR_SIZE)) ||
                       is_disk_image(fd)
                   ? NULL
                   : "is no disk image";
    }
    if (!is_public(node, real, st)) {
        return "is in another directory, and private";
    }
    return is_disk_image(fd) ? NULL
                             : "is in another directory, and has no partition table or file system";
}

static int refuse(const char *real, const char *why, Error **errp)
{
    g_autofree char *printable = g_strescape(real, NULL);
    g_autofree char *value = quote_commas(printable);
    g_autofree char *quoted = g_shell_quote(printable), *in_option = g_shell_quote(value);

    error_setg(errp, "its header names the backing file %s, which %s", quoted, why);
    error_append_hint(errp,
                      "if its guest is meant to read all of that, add allow-backing=%s to the "
                      "image's options, or --allow-backing %s to 'serve' or 'run'",
                      in_option, quoted);
    return -1;
}

static int open_handle(const char *path, Error **errp)
{
    int fd = file_is_fdset(path) ? -1 : file_open(path, O_PATH, errp);

    if (file_is_fdset(path)) {
        error_set(errp, 0, "its header names a set of descriptors as its backing file");
    }
    if (fd < 0) {
        error_append_hint(errp, "put the backing file there, or use 'qemu-img rebase -u'");
    }
    return fd;
}

int qcow2_admit_backing(const BlockNode *node, const char *path, Error **errp)
{
    /* Opening a device can set it going. */
    AUTO_CLOSE int handle = open_handle(path, errp), fd = -1;
    g_autofree char *real = file_real_path(handle);
    const char *why;
    struct stat st;
    bool allowed;

    if (handle < 0) {
        error_prepend(errp, "in its backing chain: ");
        return -1;
    }
    if (fstat(handle, &st) || !real) {
        return refuse(path, "is no file in a directory", errp);
    }
    if (is_confined_away(real)) {
        error_set(errp, 0,
                  "its header names the backing file '%s', which is outside -sandbox dirs=", real);
        return -1;
    }
    allowed = is_allowed(node, real);
    if (!S_ISREG(st.st_mode) && !(allowed && S_ISBLK(st.st_mode))) {
        return refuse(real, "is no regular file", errp);
    }
    fd = file_open(path, O_RDONLY | O_NONBLOCK, errp);
    if (fd < 0) {
        return -1;
    }
    why = !file_is_same(fd, &st) ? "is being replaced"
          : allowed              ? NULL
                                 : refusal_reason(node, fd, real, &st);
    if (!why && !allowed && !own_files_follow(block_node_filename(node), real, false, NULL)) {
        why = "this server has not had before";
    }
    return why ? refuse(real, why, errp) : g_steal_fd(&fd);
}
