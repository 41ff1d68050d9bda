/*
 * The chardevs that only take output: a file, and null.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/chardev-backend.h"
#include "util/file.h"

typedef struct FileChardev {
    Chardev chr;
    bool append;
    int fd;
} FileChardev;

static const Prop file_props[] = {
    PROP(STRING, "path", FileChardev, chr.path, NULL, "the file to write", .required = true),
    PROP(BOOL, "append", FileChardev, append, "off", "keep what the file holds"),
    {},
};

static FileChardev *file_of(Chardev *chr)
{
    return container_of(chr, FileChardev, chr);
}

static bool open_path(Chardev *chr, const char *path, int flags, Error **errp)
{
    file_of(chr)->fd = file_open(path, O_WRONLY | flags, errp);
    return file_of(chr)->fd >= 0;
}

static bool open_null(Chardev *chr, Error **errp)
{
    return open_path(chr, "/dev/null", 0, errp);
}

static bool open_file(Chardev *chr, Error **errp)
{
    return open_path(chr, chr->path, O_CREAT | (file_of(chr)->append ? O_APPEND : O_TRUNC), errp);
}

static bool connect_file(Chardev *chr, int *in, int *out, Error **errp)
{
    return chardev_duplicate(file_of(chr)->fd, out, errp);
}

static void close_file(Chardev *chr)
{
    file_close(&file_of(chr)->fd);
}

static const ChardevBackend chardev_null = {
    .name = "null",
    .short_form = "null",
    .position = 1,
    .size = sizeof(FileChardev),
    .open = open_null,
    .connect = connect_file,
    .close = close_file,
};

static const ChardevBackend chardev_file = {
    .name = "file",
    .short_form = "file:",
    .position = 3,
    .size = sizeof(FileChardev),
    .props = file_props,
    .open = open_file,
    .connect = connect_file,
    .close = close_file,
};

CHARDEV_REGISTER(chardev_null)
CHARDEV_REGISTER(chardev_file)
