/*
 * Recognises the headers of image formats, and their names.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/driver.h"

#define MAGIC(format, offset, bytes)                                                               \
    {                                                                                              \
        (format), (offset), (bytes), sizeof(bytes) - 1                                             \
    }

static const struct {
    const char *format;
    size_t offset;
    const char *bytes;
    size_t length;
} magics[] = {
    MAGIC("qcow", 0, "QFI\xfb\0\0\0\1"),
    MAGIC("qcow2", 0, "QFI\xfb"),
    MAGIC("qed", 0, "QED\0"),
    MAGIC("vmdk", 0, "KDMV"),
    MAGIC("vmdk", 0, "COWD"),
    MAGIC("vmdk", 0, "# Disk DescriptorFile"),
    MAGIC("vdi", 64, "\x7f\x10\xda\xbe"),
    MAGIC("vhdx", 0, "vhdxfile"),
    MAGIC("vpc", 0, "conectix"),
    MAGIC("luks", 0, "LUKS\xba\xbe"),
    MAGIC("parallels", 0, "WithoutFreeSpace"),
    MAGIC("parallels", 0, "WithouFreSpacExt"),
    MAGIC("bochs", 0, "Bochs Virtual HD Image"),
};

static const char *match(const char *header, ssize_t length)
{
    for (size_t i = 0; i < G_N_ELEMENTS(magics); i++) {
        if (length >= (ssize_t)(magics[i].offset + magics[i].length) &&
            memcmp(header + magics[i].offset, magics[i].bytes, magics[i].length) == 0) {
            return magics[i].format;
        }
    }
    return NULL;
}

const char *block_probe_fd(int fd)
{
    char header[BLOCK_SECTOR_SIZE];

    return match(header, pread(fd, header, sizeof(header), 0));
}

const char *block_probe_node(BlockNode *node)
{
    char header[BLOCK_SECTOR_SIZE];

    return block_pread(node, 0, header, sizeof(header)) < 0 ? NULL : match(header, sizeof(header));
}

const char *block_format_by_name(const char *path)
{
    const char *ending = strrchr(path, '.') ?: "";

    if (!g_ascii_strcasecmp(ending, ".qcow2")) {
        return "qcow2";
    }
    return !g_ascii_strcasecmp(ending, ".raw") || !g_ascii_strcasecmp(ending, ".iso") ? "raw"
                                                                                      : NULL;
}
