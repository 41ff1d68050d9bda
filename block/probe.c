/*
 * Recognises image formats and archives, by their first bytes or by their names.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/driver.h"

#define MAGIC(name, offset, bytes, ...)                                                            \
    {                                                                                              \
        (name), (offset), (bytes), sizeof(bytes) - 1, __VA_ARGS__                                  \
    }

typedef struct Magic {
    const char *name;
    size_t offset;
    const char *bytes;
    size_t length;
    const char *unpack; /* the command for an archive */
} Magic;

static const Magic magics[] = {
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
    MAGIC("xz", 0,
          "\xfd"
          "7zXZ\0",
          "xz -dk"),
    MAGIC("gzip", 0, "\x1f\x8b\x08", "gzip -dk"),
    MAGIC("zstd", 0, "\x28\xb5\x2f\xfd", "zstd -d"),
    MAGIC("bzip2", 4, "1AY&SY", "bzip2 -dk"),
    MAGIC("lz4", 0, "\x04\x22\x4d\x18", "lz4 -d"),
    MAGIC("zip", 0, "PK\3\4", "unzip"),
    MAGIC("7z", 0, "7z\xbc\xaf\x27\x1c", "7z x"),
    MAGIC("tar", 257, "ustar", "tar -xf"),
};

static const char *match(const char *header, ssize_t length)
{
    for (size_t i = 0; i < G_N_ELEMENTS(magics); i++) {
        if (length >= (ssize_t)(magics[i].offset + magics[i].length) &&
            memcmp(header + magics[i].offset, magics[i].bytes, magics[i].length) == 0) {
            return magics[i].name;
        }
    }
    return NULL;
}

static const Magic *find(const char *name)
{
    for (size_t i = 0; name && i < G_N_ELEMENTS(magics); i++) {
        if (g_str_equal(magics[i].name, name)) {
            return &magics[i];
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

bool block_probe_is_archive(const char *kind)
{
    return find(kind) && find(kind)->unpack;
}

bool block_probe_vhd_footer(int fd)
{
    char footer[BLOCK_SECTOR_SIZE];
    off_t offset = lseek(fd, 0, SEEK_END) - (off_t)sizeof(footer);

    return !g_strcmp0(match(footer, pread(fd, footer, sizeof(footer), offset)), "vpc");
}

char *block_probe_remedy(const char *kind, const char *path)
{
    const Magic *magic = find(kind);
    g_autofree char *quoted = path ? g_shell_quote(path) : g_strdup("IMAGE");

    if (!magic || g_str_equal(kind, "qcow2") || g_str_equal(kind, "luks")) {
        return NULL;
    }
    if (magic->unpack) {
        return g_strdup_printf("%s %s", magic->unpack, quoted);
    }
    return g_strdup_printf("qemu-img convert -f %s -O qcow2 %s %s.qcow2", kind, quoted, quoted);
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
