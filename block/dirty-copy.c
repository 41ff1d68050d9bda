/*
 * Copies of dirty bitmaps, which a migration carries to another process.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"

/* The most that qcow2 and block-dirty-bitmap-add allow. */
#define MAX_SHIFT 31

/* A drive's node need not have a name that another process would give it too. */
static const char *lasting_name(const BlockNode *node)
{
    for (const GList *item = block_drive_list(); item; item = item->next) {
        const BlockDrive *drive = item->data;

        if (drive->edge.node && block_skip_filters(drive->edge.node) == node) {
            return drive->id;
        }
    }
    return node->name;
}

json_t *block_bitmap_list(void)
{
    json_t *nodes = json_object();
    const BlockBitmap *bitmap;
    const BlockNode *node;

    TAILQ_FOREACH (node, &block_nodes, link) {
        g_autoptr(json_t) names = json_array();

        BLOCK_FOREACH_BITMAP (bitmap, node) {
            if (bitmap->name && !bitmap->recorded) {
                json_array_append_new(names, json_string_nocheck(bitmap->name));
            }
        }
        if (json_array_size(names)) {
            json_object_set(nodes, lasting_name(node), names);
        }
    }
    return nodes;
}

static BlockBitmap *find_source(const BlockBitmapName *name, Error **errp)
{
    BlockBitmap *bitmap = block_bitmap_lookup(name, errp);

    return bitmap && block_bitmap_check_consistent(bitmap, errp) ? bitmap : NULL;
}

bool block_bitmap_check_source(const BlockBitmapName *name, Error **errp)
{
    BLOCK_SCOPE();

    return find_source(name, errp);
}

static bool check_no_writer(const BlockNode *node, Error **errp)
{
    g_autoptr(GPtrArray) backends = block_backends_above(node);

    for (unsigned i = 0; !node->read_only && i < backends->len; i++) {
        const BlockUser *user = &((BlockBackend *)backends->pdata[i])->user;

        if (user->is_export && !user->read_only) {
            return error_setg(errp, "the export '%s' can still write to its node", user->name);
        }
    }
    return block_check_untapped(node, errp);
}

bool block_bitmap_copy(const BlockBitmapName *name, BlockBitmapCopy *copy, Error **errp)
{
    BLOCK_SCOPE();
    const BlockBitmap *bitmap = find_source(name, errp);

    if (!bitmap || !check_no_writer(bitmap->node, errp)) {
        return false;
    }
    const Bits *bits = bitmap->bits;

    *copy = (BlockBitmapCopy){ bits->size, bits->shift, bitmap->enabled, bitmap->persistent,
                               copy->words };
    for (uint64_t i = 0; (i = bits_next_word(bits, i)) < bits_words(bits); i++) {
        g_array_append_vals(copy->words, &(BlockBitmapWord){ i, load_relaxed(&bits->words[i]) }, 1);
    }
    return true;
}

bool block_bitmap_check_copy(const BlockBitmapName *name, const BlockBitmapCopy *copy,
                             uint64_t *bytes, Error **errp)
{
    BLOCK_SCOPE();
    BlockNode *node = block_lookup_image(name->node, errp);
    Bits shape = { .shift = copy->shift };

    if (!node || !block_bitmap_check_name(name->name, errp) ||
        !block_bitmap_check_node(node, errp)) {
        return false;
    }
    if (copy->shift < BLOCK_SECTOR_BITS || copy->shift > MAX_SHIFT || copy->size > INT64_MAX ||
        !bits_fit(copy->size, copy->shift)) {
        return error_setg(errp, "its size or its granularity is out of range");
    }
    *bytes = (MAX(copy->size, block_node_size(node)) >> copy->shift) / CHAR_BIT;
    /* What an inactive image has room for shows only later, and a backing file has its own. */
    return !copy->persistent || (node->driver->can_store && (!node->active || node->read_only)) ||
           block_bitmap_check_storable(node, &(BlockBitmap){ .bits = &shape }, errp);
}

static BlockBitmap *make_bitmap(const char *name, const BlockBitmapCopy *copy)
{
    BlockBitmap *bitmap = block_bitmap_new(name, bits_new(copy->size, copy->shift));

    bitmap->enabled = copy->enabled;
    for (unsigned i = 0; i < copy->words->len; i++) {
        const BlockBitmapWord *word = &g_array_index(copy->words, BlockBitmapWord, i);

        bits_or_word(bitmap->bits, word->index, word->bits);
    }
    return bitmap;
}

/* The guest has left its source by now, so a bitmap that cannot be stored must not stop it. */
static void put_bitmap(BlockNode *node, const char *name, const BlockBitmapCopy *copy)
{
    BLOCK_DRAIN(node);
    BlockBitmap *old = block_bitmap_find(node, name, NULL), *bitmap = make_bitmap(name, copy);
    g_autoptr(Error) err = NULL;

    if (old) {
        block_bitmap_detach(old);
    }
    bitmap->persistent = copy->persistent && block_bitmap_check_storable(node, bitmap, &err);
    if (err) {
        warn_report("the bitmap '%s' lasts only as long as this process: %s", name, err->message);
    }
    block_bitmap_attach(bitmap, node);
    block_bitmap_unref(bitmap);
    block_bitmaps_resize(node);
    block_observer.changed(node);
}

bool block_bitmap_install(const BlockBitmapName *name, const BlockBitmapCopy *copy, Error **errp)
{
    BLOCK_SCOPE();
    BlockNode *node = block_lookup_image(name->node, errp);
    const BlockBitmap *old;

    if (!node || !block_node_set_active(node, true, errp)) {
        return false;
    }
    old = block_bitmap_find(node, name->name, NULL);
    /* A shared backing file has brought its own. */
    if (!old || block_bitmap_check_writable(old, NULL)) {
        put_bitmap(node, name->name, copy);
    }
    return true;
}
