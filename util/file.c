/*
 * Opens the files that a user names.
 *
 * A passed descriptor shares its open file description with the sender, and with every other
 * duplicate: the offset, O_DIRECT, and the image locks, which never conflict within a description.
 * So the file is opened anew through /proc. Where permissions or the sandbox forbid that, the
 * description is borrowed, by one user at a time, and given back as it was.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/file.h"

#include "util/fdset.h"
#include "util/main-loop.h"
#include "util/own-files.h"

/* FAT's. A file system that shows no fraction of a second may be as coarse. */
#define COARSEST_TICK_NS (2 * NS_PER_S)
#define NEW_FILE_MODE 0666
#define STATUS_FLAGS (O_APPEND | O_DIRECT | O_NONBLOCK)
/* A borrower locks one of these bytes, at random. They are within any file system's offsets. */
#define MARKS_START (INT32_MAX / 2)
#define MARKS_END INT32_MAX

typedef struct SetUser {
    int64_t id;
    bool borrowed;
    int old_flags;
} SetUser;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static GHashTable *set_users; /* by descriptor */

AT_STARTUP(set_users, set_users = g_hash_table_new(NULL, NULL))

static void put_user(int fd, SetUser *user)
{
    MUTEX_GUARD(&lock);

    if (user) {
        g_hash_table_insert(set_users, GINT_TO_POINTER(fd), user);
    }
}

static SetUser *take_user(int fd)
{
    MUTEX_GUARD(&lock);
    void *user = NULL;

    g_hash_table_steal_extended(set_users, GINT_TO_POINTER(fd), NULL, &user);
    return user;
}

bool file_is_fdset(const char *path)
{
    return g_str_has_prefix(path, FDSET_PREFIX);
}

char *file_proc_path(int fd)
{
    return g_strdup_printf("/proc/self/fd/%d", fd);
}

bool file_is_same(int fd, const struct stat *other)
{
    struct stat st;

    return !fstat(fd, &st) && st.st_dev == other->st_dev && st.st_ino == other->st_ino;
}

char *file_real_path(int fd)
{
    g_autofree char *link = file_proc_path(fd);
    g_autofree char *path = g_file_read_link(link, NULL);
    struct stat st;

    if (!path || !g_path_is_absolute(path) ||
        (g_str_has_suffix(path, " (deleted)") && (stat(path, &st) || !file_is_same(fd, &st)))) {
        return NULL;
    }
    return g_steal_pointer(&path);
}

char *file_resolve(const char *path)
{
    g_autofree char *parent = g_path_get_dirname(path), *base = g_path_get_basename(path);
    g_autofree char *directory = realpath(parent, NULL);

    return realpath(path, NULL)
               ?: directory ? g_build_filename(directory, base, NULL)
                            : g_canonicalize_filename(path, NULL);
}

bool file_is_within(const char *path, const char *place)
{
    size_t length = strlen(place);

    return g_str_equal(place, "/") || (!strncmp(path, place, length) && strchr("/", path[length]));
}

int file_sync_directory_of(const char *path)
{
    g_autofree char *name = g_path_get_dirname(path);
    AUTO_CLOSE int fd = open(name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    return fd < 0 || fsync(fd) < 0 ? errno : 0;
}

int file_store(const char *path, const char *text, mode_t mode)
{
    g_autofree char *temporary = g_strconcat(path, ".XXXXXX", NULL);
    AUTO_CLOSE int fd = g_mkstemp_full(temporary, O_WRONLY | O_CLOEXEC, 0);

    if (fd < 0) {
        return errno;
    }
    if (fchmod(fd, mode) < 0 || dprintf(fd, "%s", text) < 0 || fsync(fd) < 0 ||
        rename(temporary, path) < 0) {
        int code = errno;

        unlink(temporary);
        return code;
    }
    return file_sync_directory_of(path);
}

struct timespec file_mtime(int fd)
{
    struct stat st = { 0 };

    fstat(fd, &st);
    return st.st_mtim;
}

void file_await_tick(struct timespec mtime)
{
    struct timespec tick;

    clock_getres(CLOCK_REALTIME_COARSE, &tick);
    /* An old one needs no wait. The margin is for a file server's clock. */
    if (mtime.tv_sec + G_TIME_SPAN_DAY / G_TIME_SPAN_SECOND > time(NULL)) {
        g_usleep((mtime.tv_nsec ? 2 * (uint64_t)tick.tv_nsec : COARSEST_TICK_NS) / NS_PER_US);
    }
}

char *file_identity(int fd)
{
    struct statx st = { 0 };

    statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &st);
    return st.stx_mask & STATX_BTIME ? g_strdup_printf("%llu/%lld.%09u", st.stx_ino,
                                                       st.stx_btime.tv_sec, st.stx_btime.tv_nsec)
                                     : g_strdup_printf("%llu", st.stx_ino);
}

/* ---- Borrowing a description ---- */

static struct flock range(short type, off_t start, off_t length)
{
    return (
        struct flock){ .l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length };
}

/* F_GETLK sees the locks of every description, and F_OFD_GETLK only those of the others. */
static bool has_mark(int fd, off_t start, off_t end)
{
    struct flock any = range(F_WRLCK, start, end - start), other;

    if (start >= end || fcntl(fd, F_GETLK, &any) || any.l_type == F_UNLCK) {
        return false;
    }
    other = range(F_WRLCK, any.l_start, any.l_len);
    return (!fcntl(fd, F_OFD_GETLK, &other) && other.l_type == F_UNLCK) ||
           has_mark(fd, start, any.l_start) ||
           (any.l_len && has_mark(fd, any.l_start + any.l_len, end));
}

/*
 * False if the description has a borrower, in whichever process. Of two that race, at least one
 * sees the other. A file system without locks has none that could be confused.
 */
static bool mark_borrowed(int fd, int mode)
{
    off_t byte = g_random_int_range(MARKS_START, MARKS_END);
    struct flock mark = range(mode == O_WRONLY ? F_WRLCK : F_RDLCK, byte, 1);

    if (fcntl(fd, F_OFD_SETLK, &mark) ||
        (!has_mark(fd, MARKS_START, byte) && !has_mark(fd, byte + 1, MARKS_END))) {
        return true;
    }
    mark.l_type = F_UNLCK;
    fcntl(fd, F_OFD_SETLK, &mark);
    return false;
}

static void give_back(int fd, const SetUser *user)
{
    struct flock all = range(F_UNLCK, 0, 0);

    fcntl(fd, F_SETFL, user->old_flags);
    fcntl(fd, F_OFD_SETLK, &all);
}

/* Returns 0 or an errno. */
static int borrow(int fd, int flags, bool is_regular, SetUser *user)
{
    int code = 0;

    user->old_flags = fcntl(fd, F_GETFL);
    if (!mark_borrowed(fd, user->old_flags & O_ACCMODE)) {
        return EBUSY;
    }
    if (fcntl(fd, F_SETFL, (user->old_flags & ~STATUS_FLAGS) | (flags & STATUS_FLAGS)) ||
        (flags & O_TRUNC && is_regular && ftruncate(fd, 0)) || lseek(fd, 0, SEEK_SET)) {
        code = errno;
        give_back(fd, user);
    }
    user->borrowed = !code;
    return code;
}

/* ---- Opening and closing ---- */

/* Returns a descriptor, for which it may take *@passed, or -errno. */
static int open_passed(int *passed, int flags, SetUser *user)
{
    g_autofree char *link = file_proc_path(*passed);
    struct stat st;
    int fd, code;

    if (fstat(*passed, &st) || !(S_ISREG(st.st_mode) || S_ISBLK(st.st_mode))) {
        return g_steal_fd(passed);
    }
    /* With all the access that was passed: there may be no second chance to get it. */
    fd = open(link, (flags & ~(O_ACCMODE | O_CREAT | O_EXCL | O_NOFOLLOW)) | O_CLOEXEC |
                        (fcntl(*passed, F_GETFL) & O_ACCMODE));
    if (fd >= 0) {
        return fd;
    }
    code = borrow(*passed, flags, S_ISREG(st.st_mode), user);
    return code ? -code : g_steal_fd(passed);
}

static int open_from_set(const char *number, int flags, Error **errp)
{
    g_autoptr(GArray) fds = NULL;
    SetUser user = { 0 };
    int fd = -EBUSY;

    if (!g_ascii_string_to_signed(number, 10, 0, INT64_MAX, &user.id, NULL)) {
        error_set(errp, EINVAL, "it does not end in the number of a set");
        return -1;
    }
    fds = fdset_acquire(user.id, flags & O_ACCMODE, errp);
    if (!fds) {
        return -1;
    }
    for (unsigned i = 0; i < fds->len && fd == -EBUSY; i++) {
        fd = open_passed(&g_array_index(fds, int, i), flags, &user);
    }
    if (fd >= 0) {
        put_user(fd, g_memdup2(&user, sizeof(user)));
        return fd;
    }
    if (fd == -EBUSY) {
        error_set(errp, EBUSY, "its descriptor is in use");
        error_append_hint(errp, "open the file once more, and add that descriptor too");
    } else {
        error_set(errp, -fd, "cannot use its descriptor");
    }
    fdset_release(user.id);
    return -1;
}

int file_open(const char *path, int flags, Error **errp)
{
    int fd;

    if (file_is_fdset(path)) {
        fd = open_from_set(path + strlen(FDSET_PREFIX), flags, errp);
        if (fd < 0) {
            error_prepend(errp, "cannot open '%s': ", path);
        }
        return fd;
    }
    fd = open(path, flags | O_CLOEXEC | O_NOCTTY, NEW_FILE_MODE);
    if (fd < 0 && errno == EACCES) {
        fd = own_files_open(path, flags);
    }
    if (fd < 0) {
        error_set(errp, errno, "cannot open '%s'", path);
    }
    return fd;
}

void file_close(int *fd)
{
    g_autofree SetUser *user = take_user(*fd);

    if (user && user->borrowed) {
        give_back(*fd, user);
    }
    close_fd(fd);
    if (user) {
        fdset_release(user->id);
    }
}

bool file_replace(int fd, int *from, Error **errp)
{
    AUTO_FILE_CLOSE int old = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    if (old < 0 || dup3(*from, fd, O_CLOEXEC) < 0) {
        return error_setg_errno(errp, errno, "cannot duplicate a descriptor");
    }
    put_user(old, take_user(fd));
    put_user(fd, take_user(*from));
    close_fd(from);
    return true;
}
