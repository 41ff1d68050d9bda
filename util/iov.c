/*
 * Scatter-gather lists.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/iov.h"

#define ZERO_CHUNK 256

typedef enum IovAction {
    IOV_READ,
    IOV_WRITE,
    IOV_FILL,
} IovAction;

size_t iov_size(const struct iovec *iov, unsigned count)
{
    size_t size = 0;

    for (unsigned i = 0; i < count; i++) {
        size += iov[i].iov_len;
    }
    return size;
}

static ALWAYS_INLINE size_t iov_walk(IovAction action, const struct iovec *iov, unsigned count,
                                     size_t offset, uint8_t *buf, int value, size_t bytes)
{
    size_t done = 0;

    for (unsigned i = 0; i < count && done < bytes; i++) {
        if (offset >= iov[i].iov_len) {
            offset -= iov[i].iov_len;
            continue;
        }
        uint8_t *at = (uint8_t *)iov[i].iov_base + offset;
        size_t length = MIN(iov[i].iov_len - offset, bytes - done);

        if (action == IOV_READ) {
            memcpy(buf + done, at, length);
        } else if (action == IOV_WRITE) {
            memcpy(at, buf + done, length);
        } else {
            memset(at, value, length);
        }
        done += length;
        offset = 0;
    }
    return done;
}

size_t iov_to_buf(const struct iovec *iov, unsigned count, size_t offset, void *buf, size_t bytes)
{
    return iov_walk(IOV_READ, iov, count, offset, buf, 0, bytes);
}

size_t iov_from_buf(const struct iovec *iov, unsigned count, size_t offset, const void *buf,
                    size_t bytes)
{
    return iov_walk(IOV_WRITE, iov, count, offset, (uint8_t *)buf, 0, bytes);
}

size_t iov_memset(const struct iovec *iov, unsigned count, size_t offset, int value, size_t bytes)
{
    return iov_walk(IOV_FILL, iov, count, offset, NULL, value, bytes);
}

unsigned iov_slice(const struct iovec *iov, unsigned count, size_t offset, size_t bytes,
                   struct iovec *out, unsigned room)
{
    unsigned used = 0;

    for (unsigned i = 0; i < count && bytes && used < room; i++) {
        size_t skip = MIN(offset, iov[i].iov_len);
        size_t length = MIN(iov[i].iov_len - skip, bytes);

        if (length) {
            out[used++] = (struct iovec){ (uint8_t *)iov[i].iov_base + skip, length };
        }
        offset -= skip;
        bytes -= length;
    }
    return used;
}

/* One test for many bytes, since it is the tests that cost. */
static bool chunk_is_zero(const uint8_t *chunk)
{
    typedef uint64_t Words __attribute__((vector_size(16), aligned(1), may_alias));
    Words any = { 0 };

#pragma GCC unroll 16
    for (size_t at = 0; at < ZERO_CHUNK; at += sizeof(any)) {
        any |= *(const Words *)(chunk + at);
    }
    return !(any[0] | any[1]);
}

bool buffer_is_zero(const void *buf, size_t size)
{
    static const uint8_t zeroes[ZERO_CHUNK];
    const uint8_t *bytes = buf;

    if (size && bytes[0]) {
        return false;
    }
    for (; size >= ZERO_CHUNK; bytes += ZERO_CHUNK, size -= ZERO_CHUNK) {
        if (!chunk_is_zero(bytes)) {
            return false;
        }
    }
    return !size || !memcmp(bytes, zeroes, size);
}

bool iov_is_zero(const struct iovec *iov, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        if (!buffer_is_zero(iov[i].iov_base, iov[i].iov_len)) {
            return false;
        }
    }
    return true;
}
