/*
 * Dirty bitmaps.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"

const PropType block_bitmap_name_type = PROP_TYPE(
    "BlockDirtyBitmap",
    PROP(STRING, "node", BlockBitmapName, node, NULL, "a drive or a node", .required = true),
    PROP(STRING, "name", BlockBitmapName, name, NULL, "its bitmap", .required = true));
const PropType block_bitmap_ref_type =
    PROP_TYPE("BlockDirtyBitmapOrStr",
              PROP(STRING, "local", BlockBitmapRef, local, NULL, "one of the same node"),
              PROP_POINTER(STRUCT, "external", BlockBitmapRef, external, "one of any node",
                           .type = &block_bitmap_name_type));

BlockBitmap *block_bitmap_new(const char *name, Bits *bits)
{
    BlockBitmap bitmap = { .name = g_strdup(name), .bits = bits, .enabled = true, .refs = 1 };

    return g_memdup2(&bitmap, sizeof(bitmap));
}

void block_bitmap_unref(BlockBitmap *bitmap)
{
    WITH_BQL();

    if (!--bitmap->refs) {
        bits_free(bitmap->bits);
        g_free(bitmap->name);
        g_free(bitmap->doubt);
        g_free(bitmap);
    }
}

void block_bitmaps_changed(BlockNode *node)
{
    WITH_BQL();

    block_rewire_end(block_rewire_begin(node));
}

void block_bitmap_attach(BlockBitmap *bitmap, BlockNode *node)
{
    WITH_BQL();

    bitmap->refs++;
    bitmap->node = node;
    node->bitmaps = g_slist_prepend(node->bitmaps, bitmap);
    block_bitmaps_changed(node);
}

void block_bitmap_detach(BlockBitmap *bitmap)
{
    WITH_BQL();
    BlockNode *node = g_steal_pointer(&bitmap->node);

    if (node) {
        node->bitmaps = g_slist_remove(node->bitmaps, bitmap);
        block_bitmaps_changed(node);
        block_bitmap_unref(bitmap);
    }
}

BlockBitmap *block_bitmap_find(const BlockNode *node, const char *name, Error **errp)
{
    BlockBitmap *bitmap;

    BLOCK_FOREACH_BITMAP (bitmap, node) {
        if (!g_strcmp0(bitmap->name, name)) {
            return bitmap;
        }
    }
    error_set(errp, 0, "Dirty bitmap '%s' not found", name);
    return NULL;
}

bool block_bitmap_check_name(const char *name, Error **errp)
{
    return (*name && strlen(name) <= BLOCK_BITMAP_NAME_MAX) ||
           error_setg(errp, "Bitmap name must have 1 to %d bytes", BLOCK_BITMAP_NAME_MAX);
}

bool block_bitmap_check_node(const BlockNode *node, Error **errp)
{
    const BlockEdge *edge;

    LIST_FOREACH (edge, &node->users, link) {
        if (edge->parent && edge->parent->driver->backing_changed &&
            block_file_child(edge->parent) == node) {
            error_setg(errp, "the node '%s' holds the file of '%s', not its disk", node->name,
                       edge->user);
            error_append_hint(errp, "give the bitmap to that node");
            return false;
        }
    }
    return true;
}

bool block_bitmap_check_storable(BlockNode *node, const BlockBitmap *bitmap, Error **errp)
{
    if (!node->driver->can_store) {
        error_setg(errp, "Can't store persistent bitmaps to %s", node->name);
        error_append_hint(errp, "only qcow2 can; recorded=true works for any format");
        return false;
    }
    return node->driver->can_store(node, bitmap, errp);
}

bool block_bitmap_check_idle(const BlockBitmap *bitmap, Error **errp)
{
    return !bitmap->busy ||
           error_setg(errp, "Bitmap '%s' is currently in use by another operation", bitmap->name);
}

bool block_bitmap_check_writable(const BlockBitmap *bitmap, Error **errp)
{
    return !bitmap->persistent || !bitmap->node->read_only ||
           error_setg(errp, "Bitmap '%s' is readonly and cannot be modified", bitmap->name);
}

bool block_bitmap_check_consistent(const BlockBitmap *bitmap, Error **errp)
{
    if (bitmap->doubt) {
        error_setg(errp, "Bitmap '%s' is inconsistent and cannot be used: %s", bitmap->name,
                   bitmap->doubt);
        error_append_hint(errp, "remove it with block-dirty-bitmap-remove, and make a full backup");
    }
    return !bitmap->doubt;
}

bool block_bitmap_check_usable(const BlockBitmap *bitmap, Error **errp)
{
    return block_bitmap_check_idle(bitmap, errp) && block_bitmap_check_consistent(bitmap, errp);
}

void block_bitmap_doubt(BlockBitmap *bitmap, const char *why)
{
    WITH_BQL();

    bitmap->doubt = bitmap->doubt ?: g_strdup(why);
}

void block_bitmap_set_bits(BlockBitmap *bitmap, Bits *bits)
{
    g_autoptr(Bits) old = bitmap->bits;

    bits_merge(bits, old);
    /* A backup may have other data there, from before the disk shrank. */
    if (bitmap->enabled && bits->size > old->size) {
        bits_set(bits, old->size, bits->size - old->size);
    }
    bitmap->bits = bits;
    if (bitmap->node) {
        block_bitmaps_changed(bitmap->node);
    }
}

bool block_bitmaps_check_resize(const BlockNode *node, uint64_t size, Error **errp)
{
    const BlockBitmap *bitmap;

    BLOCK_FOREACH_BITMAP (bitmap, node) {
        if (!block_bitmap_check_idle(bitmap, errp)) {
            return false;
        }
        if (!bitmap->recorded && !bits_fit(size, bitmap->bits->shift)) {
            return error_setg(errp, "the bitmap '%s' is too fine for that size", bitmap->name);
        }
    }
    return true;
}

void block_bitmaps_resize(BlockNode *node)
{
    uint64_t size = block_node_size(node);
    BlockBitmap *bitmap;

    BLOCK_FOREACH_BITMAP (bitmap, node) {
        unsigned shift = bitmap->bits->shift;

        if (bitmap->bits->size != size && !bitmap->busy) {
            block_bitmap_set_bits(
                bitmap,
                bits_new(size, bits_fit(size, shift) ? shift : bits_modest_shift(size, shift)));
        }
    }
}

void block_bitmaps_mark(const BlockNode *node, const BlockRequest *req)
{
    BlockBitmap *bitmap;

    BLOCK_FOREACH_BITMAP (bitmap, node) {
        if (bitmap->enabled) {
            bits_set(bitmap->bits, req->offset, req->bytes);
        }
    }
}

json_t *block_bitmaps_describe(const BlockNode *node)
{
    json_t *list = NULL;
    const BlockBitmap *bitmap;

    BLOCK_FOREACH_BITMAP (bitmap, node) {
        if (bitmap->name) {
            list = list ?: json_array();
            json_array_append_new(
                list,
                json_pack("{so sI sI sb sb sb so* so* so*}", "name", json_text(bitmap->name),
                          "count", (json_int_t)bits_count(bitmap->bits), "granularity",
                          (json_int_t)bits_granule(bitmap->bits), "recording",
                          bitmap->enabled && !bitmap->doubt, "busy", bitmap->busy > 0, "persistent",
                          bitmap->persistent, "recorded", bitmap->recorded ? json_true() : NULL,
                          "inconsistent", bitmap->doubt ? json_true() : NULL, "reason",
                          bitmap->doubt ? json_text(bitmap->doubt) : NULL));
        }
    }
    return list;
}

BlockBitmap *block_bitmap_lookup(const BlockBitmapName *name, Error **errp)
{
    BlockNode *node = block_lookup_image(name->node, errp);

    return node ? block_bitmap_find(node, name->name, errp) : NULL;
}

/* ---- For exports ---- */

static BlockBitmap *find_in_chain(BlockNode *node, const char *name, Error **errp)
{
    for (;;) {
        BlockNode *next =
            node->driver->is_filter ? block_file_child(node) : block_backing_child(node);
        BlockBitmap *bitmap = block_bitmap_find(node, name, next ? NULL : errp);

        if (bitmap || !next) {
            return bitmap;
        }
        node = next;
    }
}

BlockBitmap *block_bitmap_borrow(BlockBackend *blk, const BlockBitmapRef *ref, Error **errp)
{
    BLOCK_SCOPE();
    BlockNode *served = blk_claim(blk);
    BlockBitmap *bitmap = ref->external ? block_bitmap_lookup(ref->external, errp)
                                        : find_in_chain(served, ref->local, errp);

    if (!bitmap || !block_bitmap_check_consistent(bitmap, errp)) {
        return NULL;
    }
    bitmap->busy++;
    bitmap->refs++;
    return bitmap;
}

void block_bitmap_return(BlockBitmap *bitmap)
{
    bitmap->busy--;
    block_bitmap_unref(bitmap);
}

const char *block_bitmap_name(const BlockBitmap *bitmap)
{
    return bitmap->name;
}

bool block_bitmap_run(const BlockBitmap *bitmap, uint64_t offset, uint64_t *bytes)
{
    const Bits *bits = bitmap->bits;
    bool dirty;

    /* What it no longer follows may have changed. */
    if (offset >= bits->size || !load_relaxed(&bitmap->node)) {
        return true;
    }
    dirty = bits_get(bits, offset);
    *bytes = (dirty ? bits_next_clear : bits_next_set)(
                 bits, ALIGN_UP(offset + 1, bits_granule(bits)), MIN(offset + *bytes, bits->size)) -
             offset;
    return dirty;
}
