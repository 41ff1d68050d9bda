/*
 * A file that a tool makes, which gets its name only when it is whole.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/disk/new-file.h"

#include "tools/disk/session.h"
#include "util/file.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/xattr.h>

#define PRIVATE_MODE (S_IRUSR | S_IWUSR)
#define ACL_ATTRIBUTE "system.posix_acl_access"

int directory_open(int parent, const char *path, Error **errp)
{
    int fd = openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0) {
        error_set(errp, errno, "cannot open the directory '%s'", path);
    }
    return fd;
}

bool directory_sync(int directory, const char *label, Error **errp)
{
    /* Some network file systems have no such call, and need none. */
    return !fsync(directory) || errno == EINVAL ||
           error_setg_errno(errp, errno, "cannot sync the directory of '%s'", label);
}

/* ---- Making and removing ---- */

static void remove_temporary_at_end(int sock, void *opaque)
{
    const NewFile *file = opaque;
    char byte;

    if (!read(sock, &byte, 1)) {
        unlinkat(file->directory, file->temporary, 0);
    }
}

static bool create_named(NewFile *file, Error **errp)
{
    g_autofree char *id = random_id();

    file->temporary = g_strdup_printf(".virtlane-%s.part", id);
    if (!guard_start(&file->guard, remove_temporary_at_end, file, file->directory, errp)) {
        return false;
    }
    file->fd = openat(file->directory, file->temporary, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
                      PRIVATE_MODE);
    return file->fd >= 0 || error_setg_errno(errp, errno, "cannot create '%s'", file->label);
}

NewFile *new_file_in(int directory, const char *label, bool named, Error **errp)
{
    g_autoptr(NewFile) file = g_new0(NewFile, 1);

    file->label = g_strdup(label);
    file->home = -1;
    file->directory = fcntl(directory, F_DUPFD_CLOEXEC, 0);
    file->fd =
        named ? -1 : openat(file->directory, ".", O_RDWR | O_TMPFILE | O_CLOEXEC, PRIVATE_MODE);
    return file->fd >= 0 || create_named(file, errp) ? g_steal_pointer(&file) : NULL;
}

static bool refuse_existing(const char *label, Error **errp)
{
    error_setg(errp, "'%s' exists, and is never overwritten", label);
    error_append_hint(errp, "choose a new name");
    return false;
}

static bool check_unused(const char *path, Error **errp)
{
    struct stat st;

    if (!*path || g_str_has_suffix(path, "/")) {
        return error_setg(errp, "'%s' is not the name of a file", path);
    }
    if (!lstat(path, &st)) {
        return refuse_existing(path, errp);
    }
    return errno == ENOENT || error_setg_errno(errp, errno, "cannot create '%s'", path);
}

NewFile *new_file_for(const char *path, bool named, Error **errp)
{
    g_autofree char *parent = g_path_get_dirname(path);
    AUTO_CLOSE int directory =
        check_unused(path, errp) ? directory_open(AT_FDCWD, parent, errp) : -1;

    return directory < 0 ? NULL : new_file_in(directory, path, named, errp);
}

void new_file_free(NewFile *file)
{
    struct stat there;

    if (file->name && !file->keep &&
        !fstatat(file->home, file->name, &there, AT_SYMLINK_NOFOLLOW) &&
        file_is_same(file->fd, &there)) {
        unlinkat(file->home, file->name, 0);
    }
    if (file->temporary && file->fd >= 0) {
        unlinkat(file->directory, file->temporary, 0);
    }
    guard_stop(&file->guard, true);
    close_fd(&file->fd);
    close_fd(&file->directory);
    close_fd(&file->home);
    g_free(file->temporary);
    g_free(file->name);
    g_free(file->label);
    g_free(file);
}

/* ---- Access ---- */

/* Also drops what the directory's default ACL has given the file. */
static bool copy_acl(const char *path, int fd)
{
    g_autofree void *acl = g_malloc(XATTR_SIZE_MAX);
    ssize_t size = getxattr(path, ACL_ATTRIBUTE, acl, XATTR_SIZE_MAX);

    if (size >= 0) {
        return !fsetxattr(fd, ACL_ATTRIBUTE, acl, size, 0);
    }
    return (errno == ENODATA || errno == ENOTSUP) &&
           (!fremovexattr(fd, ACL_ATTRIBUTE) || errno == ENODATA || errno == ENOTSUP);
}

void new_file_inherit(NewFile *file, const char *path, const struct stat *st)
{
    bool same_group = !fchown(file->fd, -1, st->st_gid) && copy_acl(path, file->fd);
    mode_t shared = same_group ? st->st_mode & (S_IRGRP | S_IWGRP | S_IROTH | S_IWOTH) : 0;

    if (fchmod(file->fd, PRIVATE_MODE | shared) < 0 || fchown(file->fd, st->st_uid, -1) < 0) {
        warn_report("cannot give '%s' the owner and the mode of '%s': %s; make sure that the "
                    "server can open it when it next starts",
                    file->label, path, strerror(errno));
    }
}

/* ---- The name ---- */

static bool sync_file(NewFile *file, Error **errp)
{
    return !fsync(file->fd) || error_setg_errno(errp, errno, "cannot write '%s'", file->label);
}

/* Returns 0 or -1, and sets errno. */
static int give_name(NewFile *file, const char *name)
{
    g_autofree char *link = file_proc_path(file->fd);
    AUTO_CLOSE int placeholder = -1;

    if (!file->temporary) {
        return linkat(AT_FDCWD, link, file->home, name, AT_SYMLINK_FOLLOW);
    }
    if (!renameat2(file->directory, file->temporary, file->home, name, RENAME_NOREPLACE)) {
        return 0;
    }
    /* NFS lacks that flag. A link would not move the name that the descriptor has. */
    if (errno == EINVAL) {
        placeholder =
            openat(file->home, name, O_RDONLY | O_CREAT | O_EXCL | O_CLOEXEC, PRIVATE_MODE);
    }
    if (placeholder < 0) {
        return -1;
    }
    close_fd(&placeholder);
    if (renameat(file->directory, file->temporary, file->home, name) < 0) {
        int code = errno;

        unlinkat(file->home, name, 0);
        errno = code;
        return -1;
    }
    return 0;
}

bool new_file_publish_as(NewFile *file, int directory, const char *name, Error **errp)
{
    if (!sync_file(file, errp)) {
        return false;
    }
    file->home = fcntl(directory, F_DUPFD_CLOEXEC, 0);
    if (give_name(file, name) < 0) {
        return errno == EEXIST ? refuse_existing(file->label, errp)
                               : error_setg_errno(errp, errno, "cannot create '%s'", file->label);
    }
    file->name = g_strdup(name);
    /* The first is for the count of its links. */
    return (file->temporary || sync_file(file, errp)) &&
           directory_sync(file->home, file->label, errp);
}

bool new_file_publish(NewFile *file, Error **errp)
{
    g_autofree char *name = g_path_get_basename(file->label);

    return new_file_publish_as(file, file->directory, name, errp);
}
