/*
 * The block-dirty-bitmap commands.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/job/job-internal.h"

#define USUAL_GRANULARITY (64 * KiB)
#define LEAST_USUAL_GRANULARITY (4 * KiB)

typedef struct BitmapArgs {
    char *node_name, *name;
    uint32_t granularity;
    bool persistent, recorded, disabled;
    PROP_LIST_OF(BlockBitmapRef) sources;

    /* For undoing. */
    BlockNode *node;
    BlockBitmap *bitmap;
    Bits *old_bits;
    bool was_attached, was_enabled;
} BitmapArgs;

static bool reach_node(Transaction *tx, const char *name, Error **errp)
{
    BlockNode *node = block_lookup_image(name, errp);

    if (node) {
        tx_drain(tx, node);
    }
    return node;
}

static bool bitmap_reach(Transaction *tx, void *opaque, Error **errp)
{
    const BitmapArgs *args = opaque;

    for (size_t i = 0; i < args->sources.count; i++) {
        const BlockBitmapName *source = args->sources.items[i].external;

        if (source && !reach_node(tx, source->node, errp)) {
            return false;
        }
    }
    return reach_node(tx, args->node_name, errp);
}

static void end_change(void *opaque, bool committed)
{
    BitmapArgs *args = opaque;
    BlockBitmap *bitmap = args->bitmap;

    if (!committed) {
        Bits *new_bits = bitmap->bits;

        if (args->old_bits) {
            bitmap->bits = args->old_bits;
            args->old_bits = new_bits;
        }
        bitmap->enabled = args->was_enabled;
        if (!args->was_attached) {
            block_bitmap_detach(bitmap);
        } else if (!bitmap->node) {
            block_bitmap_attach(bitmap, args->node);
        }
        block_bitmaps_changed(args->node);
    }
    g_clear_pointer(&args->old_bits, bits_free);
    block_bitmap_unref(bitmap);
    block_observer.changed(args->node);
}

/* Note how @bitmap is now. */
static void begin_change(Transaction *tx, BitmapArgs *args, BlockBitmap *bitmap)
{
    args->bitmap = bitmap;
    args->was_attached = bitmap->node;
    args->was_enabled = bitmap->enabled;
    bitmap->refs++;
    tx_on_outcome(tx, end_change, args);
}

static BlockBitmap *find_to_change(Transaction *tx, BitmapArgs *args, bool sound, Error **errp)
{
    BlockBitmap *bitmap;

    args->node = block_lookup_image(args->node_name, NULL);
    bitmap = block_bitmap_find(args->node, args->name, errp);
    if (!bitmap || !(sound ? block_bitmap_check_usable : block_bitmap_check_idle)(bitmap, errp) ||
        !block_bitmap_check_writable(bitmap, errp)) {
        return NULL;
    }
    begin_change(tx, args, bitmap);
    return bitmap;
}

/* ---- Adding ---- */

static bool choose_shift(const BitmapArgs *args, unsigned *shift, Error **errp)
{
    uint64_t size = block_node_size(args->node);
    uint32_t usual = CLAMP(args->node->cluster_size ?: USUAL_GRANULARITY, LEAST_USUAL_GRANULARITY,
                           USUAL_GRANULARITY);

    if (args->granularity &&
        (!is_power_of_2(args->granularity) || args->granularity < BLOCK_SECTOR_SIZE)) {
        return error_setg(errp, "Granularity must be power of 2 and at least 512");
    }
    *shift = __builtin_ctz(args->granularity ?: usual);
    if (!args->granularity) {
        *shift = bits_modest_shift(size, *shift);
    }
    return bits_fit(size, *shift) ||
           error_setg(errp, "the granularity is too fine for the disk's size");
}

static bool check_new(const BitmapArgs *args, Error **errp)
{
    if (!block_bitmap_check_name(args->name, errp)) {
        return false;
    }
    if (block_bitmap_find(args->node, args->name, NULL)) {
        return error_setg(errp, "Bitmap already exists: %s", args->name);
    }
    if (args->recorded && (args->persistent || args->disabled)) {
        return error_setg(errp, "a recorded bitmap is neither persistent nor disabled");
    }
    return block_bitmap_check_node(args->node, errp) && check_active(args->node, errp);
}

static bool bitmap_add(Transaction *tx, void *opaque, Error **errp)
{
    BitmapArgs *args = opaque;
    const char *doubt = NULL;
    BlockBitmap *bitmap;
    unsigned shift;

    args->node = block_lookup_image(args->node_name, NULL);
    if (!check_new(args, errp) || !choose_shift(args, &shift, errp) ||
        (args->recorded && !record_check_tracking(args->node, &doubt, errp))) {
        return false;
    }
    bitmap = block_bitmap_new(args->name, bits_new(block_node_size(args->node), shift));
    bitmap->enabled = !args->disabled;
    bitmap->persistent = args->persistent;
    bitmap->recorded = args->recorded;
    block_bitmap_doubt(bitmap, doubt);
    begin_change(tx, args, bitmap);
    block_bitmap_unref(bitmap);
    if (args->persistent && !block_bitmap_check_storable(args->node, bitmap, errp)) {
        return false;
    }
    block_bitmap_attach(bitmap, args->node);
    return true;
}

/* ---- Changing ---- */

static bool bitmap_remove(Transaction *tx, void *args, Error **errp)
{
    BlockBitmap *bitmap = find_to_change(tx, args, false, errp);

    if (bitmap) {
        block_bitmap_detach(bitmap);
    }
    return bitmap;
}

/* Give the bitmap clear bits, and keep those that it had for undoing. */
static BlockBitmap *renew(Transaction *tx, BitmapArgs *args, Error **errp)
{
    BlockBitmap *bitmap = find_to_change(tx, args, true, errp);

    if (bitmap) {
        args->old_bits = bitmap->bits;
        bitmap->bits = bits_new(args->old_bits->size, args->old_bits->shift);
        block_bitmaps_changed(args->node);
    }
    return bitmap;
}

static bool bitmap_clear(Transaction *tx, void *args, Error **errp)
{
    return renew(tx, args, errp);
}

static bool set_enabled(Transaction *tx, BitmapArgs *args, bool enabled, Error **errp)
{
    BlockBitmap *bitmap = find_to_change(tx, args, true, errp);

    if (!bitmap || (bitmap->recorded && !enabled)) {
        return bitmap && error_setg(errp, "a recorded bitmap cannot be disabled");
    }
    bitmap->enabled = enabled;
    block_bitmaps_changed(args->node);
    return true;
}

static bool bitmap_enable(Transaction *tx, void *args, Error **errp)
{
    return set_enabled(tx, args, true, errp);
}

static bool bitmap_disable(Transaction *tx, void *args, Error **errp)
{
    return set_enabled(tx, args, false, errp);
}

static bool bitmap_merge(Transaction *tx, void *opaque, Error **errp)
{
    BitmapArgs *args = opaque;
    BlockBitmap *bitmap = renew(tx, args, errp);

    if (!bitmap) {
        return false;
    }
    bits_merge(bitmap->bits, args->old_bits);
    for (size_t i = 0; i < args->sources.count; i++) {
        const BlockBitmapRef *ref = &args->sources.items[i];
        const BlockBitmap *source = ref->external ? block_bitmap_lookup(ref->external, errp)
                                                  : block_bitmap_find(args->node, ref->local, errp);

        if (!source || !block_bitmap_check_consistent(source, errp)) {
            return false;
        }
        if (source->bits->size != bitmap->bits->size) {
            return error_setg(errp, "Bitmaps are of different sizes and can't be merged");
        }
        bits_merge(bitmap->bits, source->bits);
    }
    return true;
}

/* ---- The tables ---- */

#define NODE_ARG                                                                                   \
    PROP(STRING, "node", BitmapArgs, node_name, NULL, "a drive or a node", .required = true)

static const Prop name_args[] = {
    NODE_ARG,
    PROP(STRING, "name", BitmapArgs, name, NULL, "the bitmap", .required = true),
    {},
};

static const Prop add_args[] = {
    PROP_BASE(name_args),
    PROP(SIZE, "granularity", BitmapArgs, granularity, "0", "the bytes for each bit; 0 to choose"),
    PROP(BOOL, "persistent", BitmapArgs, persistent, "off", "store it in the qcow2 image"),
    PROP(BOOL, "recorded", BitmapArgs, recorded, "off",
         "keep it in the disk's record, for any format, and move it with the disk"),
    PROP(BOOL, "disabled", BitmapArgs, disabled, "off", "it notes no write until it is enabled"),
    {},
};

static const Prop merge_args[] = {
    NODE_ARG,
    PROP(STRING, "target", BitmapArgs, name, NULL, "the bitmap that gets the bits",
         .required = true),
    PROP_LIST(ALTERNATE, "bitmaps", BitmapArgs, sources, "those that have them",
              .type = &block_bitmap_ref_type, .required = true),
    {},
};

#define BITMAP_ACTION(verb, table, help)                                                           \
    const BlockAction action_bitmap_##verb = {                                                     \
        "block-dirty-bitmap-" #verb, table, sizeof(BitmapArgs), bitmap_reach, bitmap_##verb, help  \
    }

BITMAP_ACTION(add, add_args, "Start noting which parts of a node are written.");
BITMAP_ACTION(remove, name_args, "Remove a bitmap, also one that is inconsistent.");
BITMAP_ACTION(clear, name_args, "Forget what a bitmap has noted.");
BITMAP_ACTION(enable, name_args, "Let a bitmap note writes again.");
BITMAP_ACTION(disable, name_args, "Keep a bitmap as it is.");
BITMAP_ACTION(merge, merge_args, "Set in a bitmap what is set in others.");
