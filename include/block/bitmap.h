/*
 * Dirty bitmaps, as exports and migrations see them. Context: control, unless said.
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

/* ---- Moving one to another process. These wait for storage without the BQL. ---- */

/* Bit N of it stands for the granule 64 * .index + N. */
typedef struct BlockBitmapWord {
    uint64_t index, bits;
} BlockBitmapWord;

typedef struct BlockBitmapCopy {
    uint64_t size; /* of its node */
    uint8_t shift; /* the logarithm of its granularity */
    bool enabled, persistent;
    GArray *words; /* the BlockBitmapWords that are not 0 */
} BlockBitmapCopy;

/* An object with the list of names for each drive or node. Recorded bitmaps stay on their host. */
json_t *block_bitmap_list(void);
/* Whether it exists, and is consistent. */
bool block_bitmap_check_source(const BlockBitmapName *name, Error **errp);
/* The machine is paused. Fails if anything else could still write. The caller makes .words. */
bool block_bitmap_copy(const BlockBitmapName *name, BlockBitmapCopy *copy, Error **errp);
/* Whether the untrusted @copy can become the bitmap @name, as far as is known yet. @bytes: the
 * memory that it will take. */
bool block_bitmap_check_copy(const BlockBitmapName *name, const BlockBitmapCopy *copy,
                             uint64_t *bytes, Error **errp);
/* Make the node active, and give it such a copy, in place of any bitmap of that name. */
bool block_bitmap_install(const BlockBitmapName *name, const BlockBitmapCopy *copy, Error **errp);
