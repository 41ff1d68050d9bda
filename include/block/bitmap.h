/*
 * Dirty bitmaps, as an export sees them. Context: control, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/backend.h"

typedef struct BlockBitmap BlockBitmap;

/* How QMP names one. */
typedef struct BlockBitmapName {
    char *node, *name;
} BlockBitmapName;

/* The same, or only a name. One of the two is NULL. */
typedef struct BlockBitmapRef {
    char *local;
    BlockBitmapName *external;
} BlockBitmapRef;

extern const PropType block_bitmap_name_type, block_bitmap_ref_type;

/* A local one is that of the first image in @blk's chain to have it. It is busy until its return.
 */
BlockBitmap *block_bitmap_borrow(BlockBackend *blk, const BlockBitmapRef *ref, Error **errp);
void block_bitmap_return(BlockBitmap *bitmap);
const char *block_bitmap_name(const BlockBitmap *bitmap);
/* Whether @offset is dirty. Lowers *@bytes to that run. Context: any thread. */
bool block_bitmap_run(const BlockBitmap *bitmap, uint64_t offset, uint64_t *bytes);
