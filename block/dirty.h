/*
 * Dirty bitmaps: which parts of a node have been written since some moment.
 *
 * A write marks them before it starts, so that a killed process leaves too many bits and never too
 * few. Context: control, with the node claimed, and drained for whatever changes a bitmap.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/bitmap.h"
#include "block/bits.h"
#include "block/driver.h"

#define BLOCK_BITMAP_NAME_MAX 1023

struct BlockBitmap {
    char *name;      /* NULL if it is a job's own */
    BlockNode *node; /* NULL once it is removed */
    Bits *bits;
    bool enabled;
    bool persistent; /* the node's format stores it */
    bool recorded;   /* the disk's record does */
    unsigned busy;   /* how many jobs and exports use it */
    char *doubt;     /* why it may lack writes, or NULL */
    unsigned refs;
};

/* An enabled one, which has no node yet. Context: any thread. */
BlockBitmap *block_bitmap_new(const char *name, Bits *bits);
void block_bitmap_unref(BlockBitmap *bitmap);
/* The node has a reference of its own. These two take the BQL if they have to. */
void block_bitmap_attach(BlockBitmap *bitmap, BlockNode *node);
void block_bitmap_detach(BlockBitmap *bitmap);
/* After a change to .enabled or to .bits. */
void block_bitmaps_changed(BlockNode *node);

BlockBitmap *block_bitmap_find(const BlockNode *node, const char *name, Error **errp);
BlockBitmap *block_bitmap_lookup(const BlockBitmapName *name, Error **errp);
/* For a new one: whether it can have that name, that node, and be persistent there. */
bool block_bitmap_check_name(const char *name, Error **errp);
bool block_bitmap_check_node(const BlockNode *node, Error **errp);
bool block_bitmap_check_storable(BlockNode *node, const BlockBitmap *bitmap, Error **errp);
/* Whether it is neither busy nor inconsistent. */
bool block_bitmap_check_usable(const BlockBitmap *bitmap, Error **errp);
bool block_bitmap_check_writable(const BlockBitmap *bitmap, Error **errp);
bool block_bitmap_check_consistent(const BlockBitmap *bitmap, Error **errp);
bool block_bitmap_check_idle(const BlockBitmap *bitmap, Error **errp);
/* Unless @why is NULL, it is inconsistent from now on. */
void block_bitmap_doubt(BlockBitmap *bitmap, const char *why);
/* Give it the memory @bits, which it takes, with what is set now. */
void block_bitmap_set_bits(BlockBitmap *bitmap, Bits *bits);

/* Whether every bitmap of @node could follow it to @size; and making them. New parts are dirty. */
bool block_bitmaps_check_resize(const BlockNode *node, uint64_t size, Error **errp);
void block_bitmaps_resize(BlockNode *node);
/* Context: whoever submits @req. */
void block_bitmaps_mark(const BlockNode *node, const BlockRequest *req);
/* As QMP's list of BlockDirtyInfo, or NULL if there is none. Needs no claim. */
json_t *block_bitmaps_describe(const BlockNode *node);

#define BLOCK_FOREACH_BITMAP(bitmap, node)                                                         \
    for (GSList *at_ = (node)->bitmaps, *next_;                                                    \
         at_ && ((bitmap) = at_->data, next_ = at_->next, true); at_ = next_)
