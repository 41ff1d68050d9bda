/*
 * The scratch space of a request that goes down in parts, one after the other.
 *
 * Context: the request's iothread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/channel.h"

typedef struct BlockProgress {
    uint64_t started; /* bytes */
    unsigned pending; /* its parts, plus one until the last has started */
    int ret;
} BlockProgress;

static inline BlockProgress *block_progress(BlockRequest *req)
{
    return BLOCK_SCRATCH(req, BlockProgress);
}

static inline void block_progress_begin(BlockRequest *req)
{
    *block_progress(req) = (BlockProgress){ .pending = 1 };
}

/* A part has ended. The last one completes @req. */
static inline void block_progress_put(BlockRequest *req)
{
    BlockProgress *progress = block_progress(req);

    if (!--progress->pending) {
        block_complete(req, progress->ret);
    }
}
