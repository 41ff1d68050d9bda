/*
 * Scatter-gather lists. Context: any thread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

#include <sys/uio.h>

size_t iov_size(const struct iovec *iov, unsigned count);

/* Each works on up to @bytes from byte @offset of the list, and returns how many there were. */
size_t iov_to_buf(const struct iovec *iov, unsigned count, size_t offset, void *buf, size_t bytes);
size_t iov_from_buf(const struct iovec *iov, unsigned count, size_t offset, const void *buf,
                    size_t bytes);
size_t iov_memset(const struct iovec *iov, unsigned count, size_t offset, int value, size_t bytes);

/* Describe those bytes in up to @room entries of @out, as far as they fit. Returns the count. */
unsigned iov_slice(const struct iovec *iov, unsigned count, size_t offset, size_t bytes,
                   struct iovec *out, unsigned room);

bool buffer_is_zero(const void *buf, size_t size);
bool iov_is_zero(const struct iovec *iov, unsigned count);
