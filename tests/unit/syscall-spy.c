/*
 * Stands between the block layer and the C library, through the linker's --wrap.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/unit/syscall-spy.h"

#include <fcntl.h>
#include <sys/stat.h>

#define WRAP(type, name, ...)                                                                      \
    type real_##name(__VA_ARGS__) __asm__("__real_" #name);                                        \
    type spy_##name(__VA_ARGS__) __asm__("__wrap_" #name);                                         \
    type spy_##name(__VA_ARGS__)

struct Spy spy;

static ssize_t perform(const SpyEvent *event);

static ssize_t watch(SpyEvent event)
{
    uint64_t asked = event.bytes;
    int code = spy.before ? spy.before(&event) : 0;
    struct iovec part;
    ssize_t ret;

    if (code) {
        errno = code;
        return -1;
    }
    if (event.bytes < asked) {
        while (!event.iov->iov_len) {
            event.iov++;
        }
        part = (struct iovec){ event.iov->iov_base, MIN(event.iov->iov_len, event.bytes) };
        event.iov = &part;
        event.niov = 1;
    }
    ret = perform(&event);
    if (ret >= 0 && spy.after) {
        event.bytes = event.iov ? (uint64_t)ret : event.bytes;
        spy.after(&event);
    }
    return ret;
}

static ssize_t transfer(SpyCall call, int fd, const struct iovec *iov, int niov, off_t offset)
{
    SpyEvent event = { .call = call, .fd = fd, .offset = offset, .iov = iov, .niov = niov };

    for (int i = 0; i < niov; i++) {
        event.bytes += iov[i].iov_len;
    }
    return watch(event);
}

WRAP(ssize_t, pread64, int fd, void *buf, size_t bytes, off_t offset)
{
    return transfer(SPY_READ, fd, &(struct iovec){ buf, bytes }, 1, offset);
}

WRAP(ssize_t, pwrite64, int fd, void *buf, size_t bytes, off_t offset)
{
    return transfer(SPY_WRITE, fd, &(struct iovec){ buf, bytes }, 1, offset);
}

WRAP(ssize_t, preadv64, int fd, const struct iovec *iov, int niov, off_t offset)
{
    return transfer(SPY_READ, fd, iov, niov, offset);
}

WRAP(ssize_t, pwritev64, int fd, const struct iovec *iov, int niov, off_t offset)
{
    return transfer(SPY_WRITE, fd, iov, niov, offset);
}

WRAP(int, fdatasync, int fd)
{
    return (int)watch((SpyEvent){ .call = SPY_SYNC, .fd = fd });
}

WRAP(int, fallocate64, int fd, int mode, off_t offset, off_t bytes)
{
    return (int)watch((SpyEvent){ SPY_FALLOCATE, fd, mode, offset, bytes });
}

WRAP(int, ftruncate64, int fd, off_t size)
{
    return (int)watch((SpyEvent){ .call = SPY_TRUNCATE, .fd = fd, .offset = size });
}

WRAP(int, statx, int fd, const char *path, int flags, unsigned mask, struct statx *st)
{
    int ret = real_statx(fd, path, flags, mask, st);

#ifdef STATX_DIOALIGN
    if (spy.direct_align) {
        st->stx_mask |= STATX_DIOALIGN;
        st->stx_dio_mem_align = st->stx_dio_offset_align = spy.direct_align;
    }
#endif
    return ret;
}

static ssize_t perform(const SpyEvent *event)
{
    off_t offset = (off_t)event->offset;

    switch (event->call) {
    case SPY_READ:
        return real_preadv64(event->fd, event->iov, event->niov, offset);
    case SPY_WRITE:
        return real_pwritev64(event->fd, event->iov, event->niov, offset);
    case SPY_SYNC:
        return spy.skip_syncs ? 0 : real_fdatasync(event->fd);
    case SPY_FALLOCATE:
        return real_fallocate64(event->fd, event->mode, offset, (off_t)event->bytes);
    default:
        return real_ftruncate64(event->fd, offset);
    }
}
