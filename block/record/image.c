/*
 * Which image a node has, and what state that is in.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/crypt/crypt.h"
#include "block/record/record-internal.h"
#include "util/file.h"

#include <sys/sysmacros.h>

#define DIGEST_BYTES MiB
#define DIGEST_DIGITS 32

/* ---- Which image ---- */

const char *record_image_format(const BlockNode *node)
{
    for (const BlockNode *file; (file = block_file_child(node)); node = file) {
        if (node->driver == &block_driver_qcow2) {
            return block_write_crypt(file) ? NULL : "qcow2";
        }
        if (node->driver == &block_driver_luks) {
            return g_strcmp0(record_image_format(file), "raw") ? NULL : "luks";
        }
        if (node->driver->is_past || block_node_size(node) != block_node_size(file)) {
            return NULL;
        }
    }
    return "raw";
}

/* NULL if the file is missing or empty. */
static char *read_value(const char *directory, const char *name)
{
    g_autofree char *path = g_build_filename(directory, name, NULL);
    g_autofree char *text = NULL;

    return g_file_get_contents(path, &text, NULL, NULL) && *g_strstrip(text)
               ? g_steal_pointer(&text)
               : NULL;
}

char *state_boot_id(void)
{
    return read_value("/proc/sys/kernel/random", "boot_id");
}

/* What names the device at the sysfs @directory from one boot to the next, or NULL. */
static char *device_key(const char *directory)
{
    static const char *const sources[] = {
        "dm/uuid", "md/uuid", "wwid", "device/wwid", "serial", "loop/backing_file",
    };
    g_autofree char *partition = read_value(directory, "partition");

    if (partition) {
        g_autofree char *parent = g_build_filename(directory, "..", NULL);
        g_autofree char *key = device_key(parent);

        return key ? g_strconcat(key, " partition=", partition, NULL) : NULL;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(sources); i++) {
        g_autofree char *value = read_value(directory, sources[i]);

        if (value) {
            return g_strconcat(sources[i], "=", value, NULL);
        }
    }
    return NULL;
}

static char *marker_path(const char *key)
{
    return state_path(record_marker_directory(), key, RECORD_MARKER_SUFFIX);
}

static void find_device(Image *image, dev_t number)
{
    g_autofree char *directory =
        g_strdup_printf("/sys/dev/block/%u:%u", major(number), minor(number));
    g_autofree char *key = device_key(directory);
    /* A number may be another device's after the next boot, so the marker is of this boot only. */
    g_autofree char *boot = key ? NULL : state_boot_id();

    image->identity = boot ? g_ascii_strtoull(boot, NULL, 16) : 0;
    image->place = marker_path(key ?: directory);
}

Image image_of_descriptor(int fd, const char *given)
{
    Image image = { .fd = -1 };
    struct stat st;

    if (fstat(fd, &st) < 0) {
        return image;
    }
    if (S_ISBLK(st.st_mode)) {
        /* The link that named a device is more stable than the kernel's name for it. */
        image.name = given ? g_canonicalize_filename(given, NULL) : NULL;
        find_device(&image, st.st_rdev);
    } else {
        image.fd = fd;
        image.links = st.st_nlink;
        image.identity = st.st_ino;
        image.name = file_real_path(fd) ?: given ? g_canonicalize_filename(given, NULL) : NULL;
        image.place = image.name ? g_strconcat(image.name, RECORD_MARKER_SUFFIX, NULL) : NULL;
    }
    return image;
}

Image image_find(const BlockNode *node)
{
    WITHOUT_BQL();
    const BlockNode *protocol = block_protocol(node);
    const char *given = block_node_filename(node);
    Image image = image_of_descriptor(block_descriptor(node), given);

    image.protocol = protocol;
    if (!image.name) {
        image.name =
            g_strdup(protocol->driver->identity ? protocol->driver->identity(protocol) : given);
        image.place = marker_path(image.name);
    }
    return image;
}

char *image_id(const BlockNode *node)
{
    WITHOUT_BQL();
    g_auto(Image) image = image_find(node);

    if (image.fd >= 0) {
        return file_identity(image.fd);
    }
    return block_descriptor(node) >= 0 || image.protocol->driver->identity
               ? g_strconcat(IMAGE_ID_OTHER, strrchr(image.place, '/') + 1, NULL)
               : NULL;
}

char *record_image_name(const BlockNode *node)
{
    g_auto(Image) image = image_find(node);

    return g_strdup(block_descriptor(node) < 0 ? block_node_filename(node) : image.name);
}

void image_clear(Image *image)
{
    g_free(image->name);
    g_free(image->place);
}

/* ---- In what state ---- */

static char *digest_stamp(BlockNode *protocol)
{
    uint64_t size = block_node_size(protocol), bytes = MIN(size, DIGEST_BYTES);
    g_autofree uint8_t *start = g_malloc0(bytes + 1);
    g_autofree char *digest = NULL;

    if (bytes && block_pread(protocol, 0, start, bytes) < 0) {
        return NULL;
    }
    digest = g_compute_checksum_for_data(G_CHECKSUM_SHA256, start, bytes);
    return g_strdup_printf("%" PRIu64 "/%.*s", size, DIGEST_DIGITS, digest);
}

char *image_stamp(const BlockNode *node, StampTime time)
{
    WITHOUT_BQL();
    BlockNode *protocol = block_protocol(node);
    int fd = block_descriptor(node);
    struct stat st;

    if (fd < 0 || fstat(fd, &st) || !S_ISREG(st.st_mode)) {
        return digest_stamp(protocol);
    }
    if (time == STAMP_FOUND && protocol->untouched) {
        st = protocol->found;
    }
    if (time == STAMP_SETTLED) {
        if (protocol->driver->sync_attributes(protocol) < 0 || fstat(fd, &st)) {
            return NULL;
        }
        file_await_tick(st.st_mtim);
    }
    return g_strdup_printf("%jd@%jd.%09ld", (intmax_t)st.st_size, (intmax_t)st.st_mtime,
                           st.st_mtim.tv_nsec);
}
