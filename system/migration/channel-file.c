/*
 * The file that a machine is saved to, or restored from.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/node.h"
#include "stream.h"
#include "util/file.h"

static bool check_regular_if_there(const char *path, Error **errp)
{
    struct stat st;

    if (!stat(path, &st) && !S_ISREG(st.st_mode)) {
        error_set(errp, 0, "'%s' is not a regular file", path);
        error_append_hint(errp, "to pass the stream through another program, use unix:PATH");
        return false;
    }
    return true;
}

/* A save replaces nothing but an earlier one. */
static bool check_replaceable(const char *path, Error **errp)
{
    AUTO_FILE_CLOSE int fd = file_open(path, O_RDONLY | O_NONBLOCK, NULL);
    char start[sizeof(STREAM_MAGIC) - 1];
    ssize_t got = fd < 0 ? -1 : pread(fd, start, sizeof(start), 0);

    if (fd < 0
            ? !g_file_test(path, G_FILE_TEST_EXISTS)
            : !block_file_is_in_use(fd) &&
                  (!got || (got == sizeof(start) && !memcmp(start, STREAM_MAGIC, sizeof(start))))) {
        return true;
    }
    error_setg(errp, "'%s' is in use, or is not saved state, so it is not replaced", path);
    error_append_hint(errp, "choose a new name");
    return false;
}

static int open_passed_file(const char *path, Error **errp)
{
    AUTO_FILE_CLOSE int fd = file_open(path, O_WRONLY, errp);
    struct stat st;

    if (fd < 0 || fstat(fd, &st) || !S_ISREG(st.st_mode)) {
        return g_steal_fd(&fd);
    }
    if (st.st_size && block_file_is_in_use(fd)) {
        error_set(errp, 0, "'%s' is in use, so it is not replaced", path);
    } else if (ftruncate(fd, 0)) {
        error_set(errp, errno, "cannot empty '%s'", path);
    } else {
        return g_steal_fd(&fd);
    }
    return -1;
}

/*
 * It holds the guest's secrets, so only its owner may read it. Where the file system allows, it
 * has no name until it is whole, so that no kill leaves it behind.
 */
static int file_create(Channel *channel, Error **errp)
{
    g_autofree char *target = realpath(channel->path, NULL), *parent = NULL;
    int fd;

    if (file_is_fdset(channel->path)) {
        return open_passed_file(channel->path, errp);
    }
    if (!check_replaceable(channel->path, errp)) {
        return -1;
    }
    if (target) {
        g_free(channel->path);
        channel->path = g_steal_pointer(&target);
    }
    parent = g_path_get_dirname(channel->path);
    channel->temporary = g_strdup_printf("%s/.virtlane-%08x.part", parent, g_random_int());
    fd = open(parent, O_TMPFILE | O_WRONLY | O_CLOEXEC, S_IRUSR | S_IWUSR);
    channel->nameless = fd >= 0;
    if (fd < 0) {
        fd = open(channel->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, S_IRUSR | S_IWUSR);
    }
    if (fd < 0) {
        error_set(errp, errno, "cannot create '%s'", channel->path);
        g_clear_pointer(&channel->temporary, g_free);
    }
    return fd;
}

bool channel_open_file(Channel *channel, bool writing, Error **errp)
{
    if (check_regular_if_there(channel->path, errp)) {
        channel->fd =
            writing ? file_create(channel, errp) : file_open(channel->path, O_RDONLY, errp);
    }
    return channel->fd >= 0;
}

static bool commit_temporary(Channel *channel, Error **errp)
{
    g_autofree char *parent = g_path_get_dirname(channel->path),
                    *link = file_proc_path(channel->fd);
    AUTO_CLOSE int directory = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (directory < 0 || fsync(channel->fd)) {
        return error_setg_errno(errp, errno, "cannot write '%s'", channel->path);
    }
    if (!check_replaceable(channel->path, errp)) {
        return false;
    }
    if ((channel->nameless &&
         linkat(AT_FDCWD, link, AT_FDCWD, channel->temporary, AT_SYMLINK_FOLLOW)) ||
        rename(channel->temporary, channel->path) || fsync(channel->fd) || fsync(directory)) {
        return error_setg_errno(errp, errno, "cannot write '%s'", channel->path);
    }
    g_clear_pointer(&channel->temporary, g_free);
    return true;
}

bool channel_commit_file(Channel *channel, Error **errp)
{
    if (channel->temporary) {
        return commit_temporary(channel, errp);
    }
    return !fsync(channel->fd) || errno == EINVAL /* a pipe */ ||
           error_setg_errno(errp, errno, "cannot write '%s'", channel->path);
}
