/*
 * The drivers file and host_device: options, opening, and the size.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/file/file.h"
#include "util/fd-limit.h"
#include "util/file.h"
#include "util/main-loop.h"
#include "util/own-files.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define STAT_BLOCK_SIZE 512

static const Prop file_props[] = {
    PROP(STRING, "filename", FileState, filename, NULL, "the image's path", .required = true),
    PROP(ENUM, "aio", FileState, aio, NULL, "the engine; default: the fastest",
         .choices = file_engine_names, PROP_GIVEN(FileState, has_aio)),
    PROP(ON_OFF_AUTO, "locking", FileState, locking, "auto", "lock the image as QEMU does"),
    PROP(BOOL, "drop-cache", FileState, drop_cache, "on", "drop cached pages on activation"),
    PROP(UINT, "aio-max-batch", FileState, aio_max_batch, "0",
         "the most requests that aio=native submits at once; 0 for no limit"),
    PROP_FIXED("pr-manager", NULL, "persistent reservations are not passed to the host"),
    PROP_FIXED("x-check-cache-dropped", "off", "it is a debugging aid of QEMU's"),
    {},
};

static bool file_check(BlockNode *node, Error **errp)
{
    const FileState *s = node->state;

    if (!*s->filename) {
        return error_setg(errp, "'filename' is empty");
    }
    own_files_add(s->filename, !node->read_only);
    return file_check_engine(node, errp);
}

static bool write_forbidden(int code)
{
    return code == EACCES || code == EROFS || code == EPERM;
}

/* A read-only block device opens for writing, and then fails each write. */
static bool device_read_only(int fd)
{
    struct stat st;
    int read_only;

    return fstat(fd, &st) == 0 && S_ISBLK(st.st_mode) && ioctl(fd, BLKROGET, &read_only) == 0 &&
           read_only;
}

static int try_open(const BlockNode *node, const char *path, bool writable, Error **errp)
{
    /* O_NONBLOCK keeps a FIFO from hanging the open; it is cleared once the type is known. */
    int fd = file_open(
        path, (writable ? O_RDWR : O_RDONLY) | (node->direct ? O_DIRECT : 0) | O_NONBLOCK, errp);

    if (fd >= 0 && writable && device_read_only(fd)) {
        file_close(&fd);
        error_set(errp, EROFS, "cannot open '%s'", path);
    }
    return fd;
}

static bool open_descriptor(BlockNode *node, Error **errp)
{
    FileState *s = node->state;
    Error *err = NULL;

    s->fd = try_open(node, s->filename, !node->read_only, &err);
    if (s->fd < 0 && write_forbidden(err->code) && !node->read_only && node->auto_read_only) {
        g_clear_pointer(&err, error_free);
        node->read_only = true;
        s->fd = try_open(node, s->filename, false, &err);
    }
    if (s->fd >= 0) {
        return true;
    }
    if (err->code == ENOENT && !err->hint) {
        error_append_hint(&err, "check the path; 'qemu-img create' makes a new image");
    } else if (err->code == EINVAL && node->direct) {
        error_append_hint(&err, "its file system has no O_DIRECT: use cache.direct=off");
    } else if (write_forbidden(err->code) && !node->read_only) {
        error_append_hint(&err, "make it writable for this user, or add read-only=on");
    }
    error_propagate(errp, err);
    return false;
}

static bool check_type(BlockNode *node, Error **errp)
{
    FileState *s = node->state;
    struct stat st;

    if (fstat(s->fd, &st) < 0 || fcntl(s->fd, F_SETFL, node->direct ? O_DIRECT : 0) < 0) {
        return error_setg_errno(errp, errno, "cannot examine '%s'", s->filename);
    }
    s->is_device = S_ISBLK(st.st_mode);
    if (!s->is_device && !S_ISREG(st.st_mode)) {
        return error_setg(errp, "'%s' is neither a regular file nor a block device", s->filename);
    }
    if (!s->is_device && node->driver == &block_driver_host_device) {
        error_setg(errp, "'%s' is not a block device", s->filename);
        error_append_hint(errp, "use driver=file");
        return false;
    }
    return true;
}

static bool read_size(FileState *s, Error **errp)
{
    off_t size = lseek(s->fd, 0, SEEK_END);

    if (size < 0) {
        return error_setg_errno(errp, errno, "cannot read the size of '%s'", s->filename);
    }
    store_relaxed(&s->size, ALIGN_UP((uint64_t)size, BLOCK_SECTOR_SIZE));
    return true;
}

static bool file_node_open(BlockNode *node, Error **errp)
{
    FileState *s = node->state;

    if (!fd_limit_reserve(1, errp)) {
        return false;
    }
    s->sync = (FileSync){ .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER };
    ASSERT_MAY_BLOCK();
    range_lock_init(&s->writes);
    if (!open_descriptor(node, errp) || !check_type(node, errp) ||
        !file_read_alignment(node, errp) || !read_size(s, errp) || !file_start_engine(node, errp)) {
        file_close(&s->fd);
        fd_limit_release(1);
        return false;
    }
    file_note_found(node);
    s->locks_fence = file_locks_fence(s->fd);
    s->real_paths = file_is_fdset(s->filename) ? g_string_chunk_new(NAME_MAX) : NULL;
    return true;
}

static void file_node_close(BlockNode *node)
{
    FileState *s = node->state;

    g_clear_pointer(&s->real_paths, g_string_chunk_free);
    file_close(&s->fd);
    fd_limit_release(1);
}

static bool file_activate(BlockNode *node, Error **errp)
{
    FileState *s = node->state;
    int code;

    if (s->drop_cache && !node->direct) {
        /* Dirty pages are not dropped. */
        code = -file_sync(node, file_sync_ticket(s));
        code = code ? code : posix_fadvise(s->fd, 0, 0, POSIX_FADV_DONTNEED);
        if (code) {
            return error_setg_errno(errp, code, "cannot drop the cached pages of '%s'",
                                    s->filename);
        }
    }
    file_note_found(node);
    return read_size(s, errp);
}

/* Syncing would add to a migration's downtime, and a reader has nothing dirty. */
static bool file_look_again(BlockNode *node, Error **errp)
{
    FileState *s = node->state;

    if (s->drop_cache && !node->direct) {
        posix_fadvise(s->fd, 0, MiB * 2, POSIX_FADV_DONTNEED); /* a format's header */
    }
    return read_size(s, errp);
}

static uint64_t file_size(const BlockNode *node)
{
    const FileState *s = node->state;

    return load_relaxed(&s->size);
}

static bool resize_device(FileState *s, uint64_t size, Error **errp)
{
    if (!read_size(s, errp)) {
        return false;
    }
    if (size > s->size) {
        error_setg(errp, "the block device '%s' has only %" PRIu64 " bytes", s->filename, s->size);
        error_append_hint(errp, "grow the device first, for example with lvextend");
        return false;
    }
    return true;
}

static bool file_resize(BlockNode *node, uint64_t size, Error **errp)
{
    FileState *s = node->state;
    /* A read-modify-write of the last block puts the end of the file back afterwards. */
    LockedRange tail = { ALIGN_DOWN(MIN(size, file_size(node)), s->align), UINT64_MAX, true };
    int code = 0;

    ASSERT_MAY_BLOCK();
    if (s->is_device) {
        return resize_device(s, size, errp);
    }
    range_lock(&s->writes, &tail);
    if (ftruncate(s->fd, (off_t)size) < 0) {
        code = errno;
    } else {
        store_relaxed(&s->size, size);
    }
    range_unlock(&s->writes, &tail);
    return !code || error_setg_errno(errp, code, "cannot resize '%s'", s->filename);
}

static int open_writable(const BlockNode *node, Error **errp)
{
    const FileState *s = node->state;
    g_autofree char *link = file_proc_path(s->fd);
    g_autoptr(Error) err = NULL;
    /* A set may have such a descriptor, and the keeper knows a file only by its name. */
    int fd = try_open(node, s->filename, true, NULL);
    struct stat st;

    if (fd < 0 || fstat(fd, &st) || !file_is_same(s->fd, &st)) {
        file_close(&fd);
        fd = try_open(node, link, true, &err);
    }
    if (fd >= 0) {
        fcntl(fd, F_SETFL, node->direct ? O_DIRECT : 0);
        return fd;
    }
    error_set(errp, err->code, "cannot open '%s' for writing", s->filename);
    if (file_is_fdset(s->filename)) {
        error_append_hint(errp, "add a descriptor of the same file that can write to its set");
    }
    return -1;
}

/* The new description takes the locks before the old one drops them, and then takes its number. */
static bool file_open_for_writing(BlockNode *node, Error **errp)
{
    FileState *s = node->state;

    if ((fcntl(s->fd, F_GETFL) & O_ACCMODE) == O_RDWR && !device_read_only(s->fd)) {
        return true;
    }
    AUTO_FILE_CLOSE int fd = open_writable(node, errp);

    return fd >= 0 && file_copy_locks(s, fd, errp) && file_replace(s->fd, &fd, errp);
}

/* The engine and its channels stay, so the file has to be of the same kind. */
static bool file_change(BlockNode *node, const char *path, Error **errp)
{
    FileState *s = node->state, other = { .filename = (char *)path };
    BlockNode trial = { .driver = node->driver, .state = &other, .direct = node->direct };
    AUTO_FILE_CLOSE int fd = try_open(node, path, !node->read_only, errp);

    other.fd = fd;
    if (fd < 0 || !check_type(&trial, errp) || !file_read_alignment(&trial, errp)) {
        return false;
    }
    if (other.is_device != s->is_device || file_in_memory(&other) != file_in_memory(s) ||
        other.align != s->align || other.memory_align != s->memory_align ||
        other.zero_align != s->zero_align) {
        error_setg(errp, "'%s' is on another kind of storage now", path);
        error_append_hint(errp, "restart the server");
        return false;
    }
    if (!file_replace(s->fd, &fd, errp)) {
        return false;
    }
    s->locked = (BlockPerm){ 0 };
    s->sync.error = 0;
    s->locks_fence = file_locks_fence(s->fd);
    return true;
}

static int file_descriptor(const BlockNode *node)
{
    const FileState *s = node->state;

    return s->fd;
}

/* A file that was passed goes by the path that it has now: its sender may have renamed it. */
static const char *file_filename(const BlockNode *node)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    FileState *s = node->state;
    g_autofree char *path = s->real_paths ? file_real_path(s->fd) : NULL;

    if (!path) {
        return s->filename;
    }
    MUTEX_GUARD(&lock);

    return g_string_chunk_insert_const(s->real_paths, path);
}

/* From what the kernel has cached, since the storage may not answer. */
static void file_describe(const BlockNode *node, json_t *info, json_t *image)
{
    const FileState *s = node->state;
    g_autofree char *link = file_proc_path(s->fd);
    g_autofree char *path = g_file_read_link(link, NULL);
    g_autofree char *uri = path ? g_filename_to_uri(path, NULL, NULL) : NULL;
    struct statx st;

    json_object_set_new(info, "aio", json_string(s->engine->name));
    if (!statx(s->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_BLOCKS | STATX_INO, &st)) {
        json_object_set_new(image, "actual-size",
                            json_integer((json_int_t)st.stx_blocks * STAT_BLOCK_SIZE));
        json_object_set_new(image, "host-file",
                            json_pack("{sI sI ss*}", "device",
                                      (json_int_t)makedev(st.stx_dev_major, st.stx_dev_minor),
                                      "inode", (json_int_t)st.stx_ino, "uri", uri));
    }
}

#define FILE_DRIVER(name_)                                                                         \
    {                                                                                              \
        .name = (name_), .props = file_props, .state_size = sizeof(FileState),                     \
        .channel_size = sizeof(FileChannel), .check = file_check, .open = file_node_open,          \
        .close = file_node_close, .set_perm = file_set_perm, .activate = file_activate,            \
        .look_again = file_look_again, .size = file_size, .resize = file_resize,                   \
        .execute = file_execute, .channel_open = file_channel_open,                                \
        .channel_close = file_channel_close, .filename = file_filename, .describe = file_describe, \
        .open_for_writing = file_open_for_writing, .descriptor = file_descriptor,                  \
        .sync_attributes = file_sync_attributes, .change_file = file_change,                       \
    }

const BlockDriver block_driver_file = FILE_DRIVER("file");
const BlockDriver block_driver_host_device = FILE_DRIVER("host_device");

BLOCK_DRIVER_REGISTER(block_driver_file)
BLOCK_DRIVER_REGISTER(block_driver_host_device)
