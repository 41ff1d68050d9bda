/*
 * Every operation on a file, with blocking system calls.
 *
 * The asynchronous engines serve only the plain cases, and leave to this file whatever is
 * unaligned, cut short or interrupted.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/file/file.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/fs.h>
#include <sys/ioctl.h>

bool file_request_aligned(const FileState *s, const BlockRequest *req)
{
    uint64_t places = req->offset, addresses = 0;

    if (s->align == 1) {
        return true;
    }
    for (unsigned i = 0; i < req->niov; i++) {
        places |= req->iov[i].iov_len;
        addresses |= (uintptr_t)req->iov[i].iov_base;
    }
    return !(places & (s->align - 1)) && !(addresses & (s->memory_align - 1));
}

/* ---- Reads and writes ---- */

/*
 * One system call, from byte @skip. A segment may end inside a sector, but a call should not:
 * if the next one failed, that sector would be part old and part new.
 */
static ssize_t transfer_once(int fd, bool write, const struct iovec *iov, unsigned count,
                             size_t skip, off_t offset)
{
    struct iovec part[IOV_MAX];

    if (skip || count > IOV_MAX) {
        unsigned used = iov_slice(iov, count, skip, SIZE_MAX, part, IOV_MAX);
        size_t bytes = iov_size(part, used), excess = (offset + bytes) % BLOCK_SECTOR_SIZE;

        count = count > IOV_MAX && excess < bytes
                    ? iov_slice(iov, count, skip, bytes - excess, part, IOV_MAX)
                    : used;
        iov = part;
    }
    if (count == 1) {
        return write ? pwrite(fd, iov->iov_base, iov->iov_len, offset)
                     : pread(fd, iov->iov_base, iov->iov_len, offset);
    }
    return write ? pwritev(fd, iov, (int)count, offset) : preadv(fd, iov, (int)count, offset);
}

/* All of an aligned transfer. What lies past the end of the file reads as zeroes. */
static int transfer(const FileState *s, bool write, const struct iovec *iov, unsigned count,
                    uint64_t offset)
{
    size_t skip = 0;
    bool at_end = false;

    for (;;) {
        ssize_t done;

        for (; count && skip >= iov->iov_len; iov++, count--) {
            skip -= iov->iov_len;
        }
        if (!count || at_end) {
            iov_memset(iov, count, skip, 0, iov_size(iov, count) - skip);
            return 0;
        }
        done = transfer_once(s->fd, write, iov, count, skip, (off_t)offset);
        if (done < 0 && (errno == EINTR || errno == EAGAIN)) {
            continue;
        }
        if (done < 0 || (write && !done)) {
            return done ? -errno : -ENOSPC;
        }
        skip += done;
        offset += done;
        /* O_DIRECT cannot go on inside a block, where only some file systems stop before the end.
         */
        at_end =
            !write && (!done || (done % s->align && offset >= (uint64_t)lseek(s->fd, 0, SEEK_END)));
    }
}

static int transfer_buf(const FileState *s, bool write, void *buf, size_t bytes, uint64_t offset)
{
    return transfer(s, write, &(struct iovec){ buf, bytes }, 1, offset);
}

/*
 * A write of the last block, even a failed one, must not grow the disk from @size towards @end.
 * A file that somebody has grown further is left alone.
 */
static bool restore_end(const FileState *s, uint64_t size, uint64_t end)
{
    off_t now = lseek(s->fd, 0, SEEK_END);

    return now <= (off_t)size || now > (off_t)end || ftruncate(s->fd, (off_t)size) == 0;
}

/* Write the blocks @start to @end, of which @req has the bytes @from to @to. */
static int write_bounced(const FileState *s, const BlockRequest *req, char *buf, uint64_t start,
                         uint64_t end)
{
    uint64_t from = MAX(start, req->offset), to = MIN(end, req->offset + req->bytes);
    uint64_t size = load_relaxed(&s->size);
    int ret = 0;

    if (from > start) {
        ret = transfer_buf(s, false, buf, s->align, start);
    }
    if (to < end && !ret) {
        ret = transfer_buf(s, false, buf + (end - start - s->align), s->align, end - s->align);
    }
    if (ret < 0) {
        return ret;
    }
    if (req->op == BLOCK_OP_WRITE) {
        iov_to_buf(req->iov, req->niov, from - req->offset, buf + (from - start), to - from);
    } else {
        memset(buf + (from - start), 0, to - from);
    }
    ret = transfer_buf(s, true, buf, end - start, start);
    if (end > size && to <= size && !s->is_device && !restore_end(s, size, end) && !ret) {
        return -errno;
    }
    return ret;
}

static int read_bounced(const FileState *s, const BlockRequest *req, char *buf, uint64_t start,
                        uint64_t end)
{
    uint64_t from = MAX(start, req->offset), to = MIN(end, req->offset + req->bytes);
    int ret = transfer_buf(s, false, buf, end - start, start);

    if (!ret) {
        iov_from_buf(req->iov, req->niov, from - req->offset, buf + (from - start), to - from);
    }
    return ret;
}

/* A read, a write or a write of zeroes through an aligned buffer. */
static int bounce(const FileState *s, const BlockRequest *req)
{
    uint64_t start = ALIGN_DOWN(req->offset, s->align);
    uint64_t end = ALIGN_UP(req->offset + req->bytes, s->align);
    size_t chunk = MIN(end - start, FILE_MAX_ALIGN);
    g_autofree void *buf = NULL;
    int ret = req->bytes ? -posix_memalign(&buf, MAX(s->memory_align, sizeof(void *)), chunk) : 0;

    for (; req->bytes && start < end && !ret; start += chunk) {
        ret = req->op == BLOCK_OP_READ ? read_bounced(s, req, buf, start, MIN(end, start + chunk))
                                       : write_bounced(s, req, buf, start, MIN(end, start + chunk));
    }
    return ret;
}

static int read_or_write(const FileState *s, const BlockRequest *req)
{
    if (file_request_aligned(s, req)) {
        return transfer(s, req->op == BLOCK_OP_WRITE, req->iov, req->niov, req->offset);
    }
    return bounce(s, req);
}

/* ---- Zeroes and holes ---- */

static bool unsupported(int ret)
{
    return ret == -EOPNOTSUPP || ret == -ENOSYS || ret == -ENOTTY || ret == -EINVAL ||
           ret == -ENODEV || ret == -EBUSY;
}

static int allocate(const FileState *s, int mode, uint64_t start, uint64_t end)
{
    int ret = TEMP_FAILURE_RETRY(
        fallocate(s->fd, mode | FALLOC_FL_KEEP_SIZE, (off_t)start, (off_t)(end - start)));

    return ret < 0 ? -errno : 0;
}

static int fill_zeroes(const FileState *s, uint64_t start, uint64_t end)
{
    BlockRequest req = { .op = BLOCK_OP_WRITE_ZEROES, .offset = start, .bytes = end - start };

    return bounce(s, &req);
}

static int zero_blocks(const FileState *s, uint64_t start, uint64_t end, bool unmap)
{
    int ret = unmap ? allocate(s, FALLOC_FL_PUNCH_HOLE, start, end) : -EOPNOTSUPP;

    if (unsupported(ret)) {
        ret = allocate(s, FALLOC_FL_ZERO_RANGE, start, end);
    }
    return unsupported(ret) ? fill_zeroes(s, start, end) : ret;
}

static int write_zeroes(const BlockNode *node, const BlockRequest *req)
{
    const FileState *s = node->state;
    uint64_t limit = req->offset + req->bytes;
    uint64_t start = ALIGN_UP(req->offset, s->zero_align), end = ALIGN_DOWN(limit, s->zero_align);
    int ret;

    if (start >= end) {
        return fill_zeroes(s, req->offset, limit);
    }
    ret = fill_zeroes(s, req->offset, start);
    ret = ret ? ret : zero_blocks(s, start, end, node->discard && (req->flags & BLOCK_MAY_UNMAP));
    return ret ? ret : fill_zeroes(s, end, limit);
}

/* A discard is a hint: where the storage cannot follow it, it has succeeded. */
static int discard(const BlockNode *node, const BlockRequest *req)
{
    const FileState *s = node->state;
    uint64_t start = ALIGN_UP(req->offset, s->zero_align);
    uint64_t end = ALIGN_DOWN(req->offset + req->bytes, s->zero_align);
    int ret;

    if (start >= end || !node->discard) {
        return 0;
    }
    if (s->is_device) {
        ret = ioctl(s->fd, BLKDISCARD, (uint64_t[]){ start, end - start }) < 0 ? -errno : 0;
    } else {
        ret = allocate(s, FALLOC_FL_PUNCH_HOLE, start, end);
    }
    return unsupported(ret) ? 0 : ret;
}

/* What cannot be shown to be a hole counts as allocated. */
static int status(const FileState *s, BlockRequest *req)
{
    off_t offset = (off_t)req->offset;
    off_t data = lseek(s->fd, offset, SEEK_DATA);
    off_t hole;

    if ((data < 0 && errno == ENXIO) || data >= offset + BLOCK_SECTOR_SIZE) {
        req->flags &= ~BLOCK_ALLOCATED;
        if (data >= 0) {
            req->bytes = MIN(req->bytes, ALIGN_DOWN((uint64_t)(data - offset), BLOCK_SECTOR_SIZE));
        }
        return 0;
    }
    req->flags |= BLOCK_ALLOCATED;
    /* This search has no bound: it may walk every extent, or on tmpfs every page, of the file. */
    hole = data < 0 || (req->flags & BLOCK_ROUGH) ? -1 : lseek(s->fd, data, SEEK_HOLE);
    if (hole > offset) {
        req->bytes = MIN(req->bytes, ALIGN_UP((uint64_t)(hole - offset), BLOCK_SECTOR_SIZE));
    }
    return 0;
}

/* ---- Syncs ---- */

uint64_t file_sync_ticket(FileState *s)
{
    /* The writes before the count; pairs with the increment in run_sync(). */
    return atomic_add(&s->sync.started, 0) + 1;
}

/*
 * The kernel reports a failed write-back once, to whichever sync looks first, and then calls the
 * pages clean. So syncs take turns, nothing else here syncs (no O_DSYNC or RWF_DSYNC), and after
 * one has failed none may succeed.
 *
 * Drops the lock meanwhile, so that those whom the last sync has served can leave.
 */
static void run_sync(const BlockNode *node, int (*call)(int fd))
{
    FileState *s = node->state;
    FileSync *sync = &s->sync;
    int code;

    atomic_add(&sync->started, 1);
    pthread_mutex_unlock(&sync->lock);
    code = TEMP_FAILURE_RETRY(call(s->fd)) < 0 ? errno : 0;
    if (block_sync_loses_writes(node, code)) {
        error_report("cannot sync '%s': %s; writes may be lost, so every flush fails until the "
                     "image is opened again",
                     s->filename, strerror(code));
    }
    pthread_mutex_lock(&sync->lock);
    sync->error = block_sync_loses_writes(node, sync->error) ? sync->error : code;
    sync->ended++;
    pthread_cond_broadcast(&sync->changed);
}

int file_sync(BlockNode *node, uint64_t ticket)
{
    FileState *s = node->state;
    FileSync *sync = &s->sync;

    if (node->read_only || node->no_flush) {
        return 0;
    }
    MUTEX_GUARD(&sync->lock);

    while (!block_sync_loses_writes(node, sync->error) && sync->ended < ticket) {
        if (load_relaxed(&sync->started) == sync->ended) {
            run_sync(node, fdatasync);
        } else {
            pthread_cond_wait(&sync->changed, &sync->lock);
        }
    }
    return -sync->error;
}

/* Even after a failure, so that a change that is being taken back does not last. */
int file_sync_attributes(const BlockNode *node)
{
    FileState *s = node->state;
    FileSync *sync = &s->sync;
    WITHOUT_BQL();
    MUTEX_GUARD(&sync->lock);

    while (load_relaxed(&sync->started) != sync->ended) {
        pthread_cond_wait(&sync->changed, &sync->lock);
    }
    run_sync(node, fsync);
    return -sync->error;
}

/* ---- Dispatch ---- */

static int modify(const BlockNode *node, const BlockRequest *req)
{
    switch (req->op) {
    case BLOCK_OP_WRITE:
        return read_or_write(node->state, req);
    case BLOCK_OP_WRITE_ZEROES:
        return write_zeroes(node, req);
    default:
        return discard(node, req);
    }
}

static int modify_locked(const BlockNode *node, const BlockRequest *req)
{
    FileState *s = node->state;
    LockedRange range = {
        .start = ALIGN_DOWN(req->offset, s->align),
        .end = ALIGN_UP(req->offset + req->bytes, s->align),
        .exclusive = (req->offset | req->bytes) % s->align,
    };
    int ret;

    range_lock(&s->writes, &range);
    ret = modify(node, req);
    range_unlock(&s->writes, &range);
    return ret;
}

int file_execute(BlockNode *node, BlockRequest *req)
{
    FileState *s = node->state;
    int ret;

    switch (req->op) {
    case BLOCK_OP_READ:
        return read_or_write(s, req);
    case BLOCK_OP_STATUS:
        return status(s, req);
    case BLOCK_OP_FLUSH:
        return file_sync(node, file_sync_ticket(s));
    default:
        ret = file_needs_rmw(s) ? modify_locked(node, req) : modify(node, req);
        return ret || !(req->flags & BLOCK_FUA) ? ret : file_sync(node, file_sync_ticket(s));
    }
}
