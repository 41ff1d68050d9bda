/*
 * Image locks that QEMU and its tools respect.
 *
 * For each permission there is one byte that its users lock and one that those who forbid it lock,
 * both shared. A process takes its own bytes first and then looks for the opposite ones, so of two
 * that race at least one sees the other. The locks belong to the open file description that does
 * the I/O, and so last as long as any write that the kernel still has in flight.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/file/file.h"

#include "util/service.h"

#include <fcntl.h>

#define USE_BYTES 100
#define FORBID_BYTES 200
#define TAKE_OVER_RETRY_US 1000

static const char *const perm_names[BLOCK_PERM_BITS] = {
    "consistent read",
    "write",
    "write unchanged",
    "resize",
};

static struct flock byte_lock(short type, off_t byte)
{
    return (struct flock){ .l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1 };
}

static bool lock_failed(const FileState *s, unsigned bit, int code, Error **errp)
{
    if (code != EAGAIN && code != EACCES) {
        error_setg_errno(errp, code, "cannot lock '%s'", s->filename);
        error_append_hint(errp, "mount its file system with locks; with locking=off, nothing keeps "
                                "a second writer out");
        return false;
    }
    error_setg(errp, "cannot get the \"%s\" lock on '%s': the image is in use", perm_names[bit],
               s->filename);
    error_append_hint(errp, "'fuser -v' names the other process; a guest that runs there has the "
                            "current data, so leave it be");
    if (errp) {
        (*errp)->code = EAGAIN;
    }
    return false;
}

/* Make the bytes from @base that are locked, *@held, equal @wanted. */
static bool set_bytes(FileState *s, off_t base, unsigned *held, unsigned wanted, Error **errp)
{
    for (unsigned bit = 0; bit < BLOCK_PERM_BITS; bit++) {
        struct flock lock = byte_lock(wanted & BIT(bit) ? F_RDLCK : F_UNLCK, base + bit);

        if ((*held ^ wanted) & BIT(bit)) {
            if (fcntl(s->fd, F_OFD_SETLK, &lock) < 0) {
                return lock_failed(s, bit, errno, errp);
            }
            *held ^= BIT(bit);
        }
    }
    return true;
}

static bool set_locks(FileState *s, BlockPerm perm, Error **errp)
{
    return set_bytes(s, USE_BYTES, &s->locked.use, perm.use, errp) &&
           set_bytes(s, FORBID_BYTES, &s->locked.forbid, perm.forbid, errp);
}

static bool nobody_holds(const FileState *s, off_t base, unsigned bits, Error **errp)
{
    for (unsigned bit = 0; bit < BLOCK_PERM_BITS; bit++) {
        struct flock lock = byte_lock(F_WRLCK, base + bit);

        if (!(bits & BIT(bit))) {
            continue;
        }
        if (fcntl(s->fd, F_OFD_GETLK, &lock) < 0) {
            return lock_failed(s, bit, errno, errp);
        }
        if (lock.l_type != F_UNLCK) {
            return lock_failed(s, bit, EAGAIN, errp);
        }
    }
    return true;
}

static bool nobody_objects(const FileState *s, BlockPerm old, BlockPerm perm, Error **errp)
{
    return nobody_holds(s, FORBID_BYTES, perm.use & ~old.use, errp) &&
           nobody_holds(s, USE_BYTES, perm.forbid & ~old.forbid, errp);
}

/* ---- A lock that the last server has left in systemd's store ---- */

/* Such a descriptor or -1, and whether it still keeps writers out. We do not, so far. */
static int take_inherited(const FileState *s, const char *name, bool *holds)
{
    int fd = fd_store_take(name);

    *holds = fd >= 0 && !nobody_holds(s, FORBID_BYTES, BLOCK_PERM_WRITE, NULL) &&
             nobody_holds(&(FileState){ .filename = s->filename, .fd = fd }, FORBID_BYTES,
                          BLOCK_PERM_WRITE, NULL);
    return fd;
}

/*
 * Our bytes are locked before that descriptor is closed, so there is no gap. It is not unlocked,
 * nor used as ours: only its end shows that the kernel has finished the dead server's writes.
 */
static void let_inherited_end(const FileState *s, const char *name, int *fd, BlockPerm old,
                              BlockPerm perm)
{
    uint64_t deadline = clock_ns() + BLOCK_LOCK_WAIT_NS;

    fd_store_remove(name);
    close_fd(fd);
    while (!nobody_objects(s, old, perm, NULL) && clock_ns() < deadline) {
        g_usleep(TAKE_OVER_RETRY_US);
    }
}

/* Sets *@inherited if it has taken over from such a lock. */
static bool change_locks(FileState *s, BlockPerm perm, bool *inherited, Error **errp)
{
    BlockPerm old = s->locked;
    BlockPerm both = { old.use | perm.use, old.forbid | perm.forbid };
    bool begins = service_is_managed() && !((old.use | old.forbid) & BLOCK_PERM_WRITE) &&
                  ((perm.use | perm.forbid) & BLOCK_PERM_WRITE);
    WITHOUT_BQL();
    g_autofree char *name = begins ? fd_store_name(BLOCK_KEPT_LOCK, s->fd) : NULL;
    AUTO_CLOSE int kept = begins ? take_inherited(s, name, inherited) : -1;
    bool ok = set_locks(s, both, errp);

    if (kept >= 0) {
        let_inherited_end(s, name, &kept, old, perm);
    }
    ok = ok && nobody_objects(s, old, perm, errp);
    set_locks(s, ok ? perm : old, NULL);
    return ok;
}

void file_note_found(BlockNode *node)
{
    const FileState *s = node->state;
    WITHOUT_BQL();

    node->untouched = !fstat(s->fd, &node->found);
}

bool file_set_perm(BlockNode *node, BlockPerm perm, Error **errp)
{
    FileState *s = node->state;
    bool was_guarded = s->locked.forbid & BLOCK_PERM_WRITE, inherited = node->inherited_lock, ok;

    if (s->locking == ON_OFF_AUTO_OFF || node->leave_locks ||
        (perm.use == s->locked.use && perm.forbid == s->locked.forbid)) {
        return true;
    }
    ok = change_locks(s, perm, &inherited, errp);
    if (!was_guarded && (s->locked.forbid & BLOCK_PERM_WRITE)) {
        file_note_found(node);
    }
    node->fenced = s->locks_fence && (s->locked.forbid & BLOCK_PERM_WRITE);
    node->inherited_lock = inherited && node->fenced;
    return ok;
}

bool file_copy_locks(const FileState *s, int fd, Error **errp)
{
    return set_locks(&(FileState){ .filename = s->filename, .fd = fd }, s->locked, errp);
}
