/*
 * Stands between the block layer and the C library, through the linker's --wrap.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

#include <sys/uio.h>

typedef enum SpyCall {
    SPY_READ,
    SPY_WRITE,
    SPY_SYNC,
    SPY_FALLOCATE,
    SPY_TRUNCATE,
} SpyCall;

typedef struct SpyEvent {
    SpyCall call;
    int fd;
    int mode; /* of fallocate() */
    uint64_t offset, bytes;
    const struct iovec *iov;
    int niov;
} SpyEvent;

/* Change these only while no request is in flight. The hooks run on any thread. */
extern struct Spy {
    /* Returns an errno to fail the call with, or 0. May lower .bytes of a read or a write. */
    int (*before)(SpyEvent *event);
    /* After a call that succeeded. */
    void (*after)(const SpyEvent *event);
    /* What statx() says that O_DIRECT needs; 0 for the truth. */
    uint32_t direct_align;
    /* The hooks see syncs, but the kernel does not. */
    bool skip_syncs;
} spy;
