/*
 * The dirty bitmaps that a migration carries, and the aliases by which the two sides know them.
 *
 * They are sent once, while the guest is paused. The destination keeps them aside until it has the
 * guest, so a migration that fails leaves its images as they were.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "bitmaps.h"

#include "block/bitmap.h"
#include "migration-internal.h"
#include "sections.h"

#define WORDS_PER_SECTION 65536
/* Of all that arrive. */
#define MAX_BITMAPS 8192
#define MAX_BYTES GiB

/* ---- Aliases ---- */

typedef struct Transform {
    bool persistent, has_persistent;
} Transform;

typedef struct Alias {
    char *name, *alias;
} Alias;

typedef struct BitmapAlias {
    Alias names;
    Transform *transform; /* may be NULL */
} BitmapAlias;

typedef struct NodeAlias {
    Alias names;
    PROP_LIST_OF(BitmapAlias) bitmaps;
} NodeAlias;

static const PropType transform_type =
    PROP_TYPE("BitmapMigrationBitmapAliasTransform",
              PROP(BOOL, "persistent", Transform, persistent, NULL,
                   "whether the image is to store it", PROP_GIVEN(Transform, has_persistent)));

static const PropType bitmap_alias_type =
    PROP_TYPE("BitmapMigrationBitmapAlias",
              PROP(STRING, "name", BitmapAlias, names.name, NULL, "the bitmap on this side",
                   .required = true),
              PROP(STRING, "alias", BitmapAlias, names.alias, NULL, "its name in the stream",
                   .required = true),
              PROP_POINTER(STRUCT, "transform", BitmapAlias, transform, "what to change",
                           .type = &transform_type));

static const PropType node_alias_type = PROP_TYPE(
    "BitmapMigrationNodeAlias",
    PROP(STRING, "node-name", NodeAlias, names.name, NULL, "the node on this side",
         .required = true),
    PROP(STRING, "alias", NodeAlias, names.alias, NULL, "its name in the stream", .required = true),
    PROP_LIST(STRUCT, "bitmaps", NodeAlias, bitmaps, "those of its bitmaps that move",
              .type = &bitmap_alias_type, .required = true));

#define MAPPING_PARAMETER "block-bitmap-mapping"

const Prop bitmap_mapping_props[] = {
    PROP_LIST(STRUCT, MAPPING_PARAMETER, BitmapMapping, nodes,
              "the bitmaps that dirty-bitmaps moves; else all, by their own names",
              .type = &node_alias_type),
    {},
};

/* Both kinds of item start with an Alias. */
#define ALIASES(list) (list).items, (list).count, sizeof(*(list).items)

static bool check_unique(const void *items, size_t count, size_t size, Error **errp)
{
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) aliases = g_hash_table_new(g_str_hash, g_str_equal);

    for (size_t i = 0; i < count; i++) {
        const Alias *item = (const void *)((const char *)items + i * size);

        if (!g_hash_table_add(names, item->name) || !g_hash_table_add(aliases, item->alias)) {
            return error_setg(errp, MAPPING_PARAMETER " has '%s' or its alias '%s' twice",
                              item->name, item->alias);
        }
    }
    return true;
}

static const void *find_alias(const void *items, size_t count, size_t size, const char *alias)
{
    for (size_t i = 0; i < count; i++) {
        const Alias *item = (const void *)((const char *)items + i * size);

        if (g_str_equal(item->alias, alias)) {
            return item;
        }
    }
    return NULL;
}

bool bitmap_mapping_check(const BitmapMapping *mapping, Error **errp)
{
    for (size_t i = 0; i < mapping->nodes.count; i++) {
        if (!check_unique(ALIASES(mapping->nodes.items[i].bitmaps), errp)) {
            return false;
        }
    }
    return check_unique(ALIASES(mapping->nodes), errp);
}

static void transform(const BitmapAlias *bitmap, BlockBitmapCopy *copy)
{
    if (bitmap->transform && bitmap->transform->has_persistent) {
        copy->persistent = bitmap->transform->persistent;
    }
}

static bool blame(const BlockBitmapName *name, Error **errp)
{
    error_prepend(errp, "the bitmap '%s' of '%s': ", name->name, name->node);
    return false;
}

/* What a section starts with, after the two aliases. Its words follow. */
static void shape_state(BlockBitmapCopy *copy, StateIO *s)
{
    STATE_FIELD(s, copy->size);
    STATE_FIELD(s, copy->shift);
    state_bool(s, &copy->enabled);
    state_bool(s, &copy->persistent);
}

/* ---- The source ---- */

/* With no @sections, only check it. */
static bool save_bitmap(GArray *sections, const NodeAlias *node, const BitmapAlias *bitmap,
                        Error **errp)
{
    const BlockBitmapName name = { node->names.name, bitmap->names.name };
    g_autoptr(GArray) words = g_array_new(false, false, sizeof(BlockBitmapWord));
    BlockBitmapCopy copy = { .words = words };
    unsigned sent = 0;

    if (!sections) {
        return block_bitmap_check_source(&name, errp) || blame(&name, errp);
    }
    if (!block_bitmap_copy(&name, &copy, errp)) {
        return blame(&name, errp);
    }
    transform(bitmap, &copy);
    do {
        StateIO s = { .data = sections_add(sections, SECTION_TYPE_BITMAP) };
        unsigned count = MIN(words->len - sent, WORDS_PER_SECTION);

        g_free(sections_string_state(&s, node->names.alias));
        g_free(sections_string_state(&s, bitmap->names.alias));
        shape_state(&copy, &s);
        if (count) {
            state_bytes(&s, &g_array_index(words, BlockBitmapWord, sent),
                        count * sizeof(BlockBitmapWord));
        }
        sent += count;
    } while (sent < words->len);
    return true;
}

static bool save_mapped(GArray *sections, const BitmapMapping *mapping, Error **errp)
{
    for (size_t i = 0; i < mapping->nodes.count; i++) {
        const NodeAlias *node = &mapping->nodes.items[i];

        for (size_t k = 0; k < node->bitmaps.count; k++) {
            if (!save_bitmap(sections, node, &node->bitmaps.items[k], errp)) {
                return false;
            }
        }
    }
    return true;
}

static bool save_all(GArray *sections, Error **errp)
{
    g_autoptr(json_t) nodes = block_bitmap_list();
    json_t *names, *item;
    const char *node;
    size_t i;

    json_object_foreach (nodes, node, names) {
        /* Such a name depends on the order in which a process has opened its nodes. */
        if (*node == '#') {
            return error_setg(
                errp, "the node '%s' has bitmaps, but no name; set " MAPPING_PARAMETER, node);
        }
        json_array_foreach (names, i, item) {
            char *name = (char *)json_string_value(item);

            if (!save_bitmap(sections, &(NodeAlias){ { (char *)node, (char *)node } },
                             &(BitmapAlias){ { name, name } }, errp)) {
                return false;
            }
        }
    }
    return true;
}

bool bitmaps_save(GArray *sections, Error **errp)
{
    const BitmapMapping *mapping = &migration_parameters.bitmap_mapping;

    return !migration_has(CAPABILITY_DIRTY_BITMAPS) ||
           (mapping->nodes.items ? save_mapped(sections, mapping, errp) : save_all(sections, errp));
}

bool bitmaps_check(bool answers, Error **errp)
{
    if (!answers && migration_has(CAPABILITY_DIRTY_BITMAPS)) {
        return error_setg(
            errp,
            "dirty-bitmaps needs a socket; a saved guest's persistent bitmaps stay in its images");
    }
    return bitmaps_save(NULL, errp);
}

/* ---- The destination ---- */

typedef struct Arrival {
    BlockBitmapName name;
    BlockBitmapCopy copy;
} Arrival;

static void arrival_free(void *opaque)
{
    Arrival *arrival = opaque;

    props_free(block_bitmap_name_type.props, &arrival->name);
    g_array_unref(arrival->copy.words);
    g_free(arrival);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Arrival, arrival_free)

/* Give it the names that its aliases stand for here. */
static bool resolve(Arrival *arrival, Error **errp)
{
    const BitmapMapping *mapping = &migration_parameters.bitmap_mapping;
    const NodeAlias *node = find_alias(ALIASES(mapping->nodes), arrival->name.node);
    const BitmapAlias *bitmap =
        node ? find_alias(ALIASES(node->bitmaps), arrival->name.name) : NULL;

    if (!bitmap) {
        return !mapping->nodes.items ||
               error_setg(errp, "the destination's " MAPPING_PARAMETER " lacks it");
    }
    props_free(block_bitmap_name_type.props, &arrival->name);
    arrival->name = (BlockBitmapName){ g_strdup(node->names.name), g_strdup(bitmap->names.name) };
    transform(bitmap, &arrival->copy);
    return true;
}

/* The one that the section before was for, if this one is for that too. */
static Arrival *find_continued(const BitmapLoader *loader, const BlockBitmapName *name)
{
    Arrival *last =
        loader->arrivals->len ? loader->arrivals->pdata[loader->arrivals->len - 1] : NULL;

    return last && g_str_equal(last->name.node, name->node) &&
                   g_str_equal(last->name.name, name->name)
               ? last
               : NULL;
}

static bool admit(BitmapLoader *loader, const Arrival *arrival, Error **errp)
{
    uint64_t bytes;

    if (!block_bitmap_check_copy(&arrival->name, &arrival->copy, &bytes, errp)) {
        return false;
    }
    loader->bytes += bytes;
    return (loader->arrivals->len < MAX_BITMAPS && loader->bytes <= MAX_BYTES) ||
           error_setg(errp, "there are more than %d bitmaps, or than 1 GiB of them", MAX_BITMAPS);
}

static bool load_words(BlockBitmapCopy *copy, const StateIO *s, Error **errp)
{
    size_t bytes = s->data->len - s->pos, count = bytes / sizeof(BlockBitmapWord);
    uint64_t most = (copy->size >> copy->shift) / (sizeof(uint64_t) * CHAR_BIT) + 1;

    if (bytes % sizeof(BlockBitmapWord) || copy->words->len + count > most) {
        return error_setg(errp, "its words are cut short, or more than it can have");
    }
    g_array_append_vals(copy->words, s->data->data + s->pos, count);
    return true;
}

bool bitmaps_load(BitmapLoader *loader, GByteArray *section, Error **errp)
{
    g_autoptr(Arrival) fresh = g_new0(Arrival, 1);
    StateIO s = { .loading = true, .data = section };
    Arrival *arrival;

    loader->arrivals = loader->arrivals ?: g_ptr_array_new_with_free_func(arrival_free);
    fresh->copy.words = g_array_new(false, false, sizeof(BlockBitmapWord));
    fresh->name.node = sections_string_state(&s, NULL);
    fresh->name.name = sections_string_state(&s, NULL);
    shape_state(&fresh->copy, &s);
    if (!state_ok(&s)) {
        error_propagate(errp, s.error);
        return false;
    }
    if (!resolve(fresh, errp) ||
        (!(arrival = find_continued(loader, &fresh->name)) && !admit(loader, fresh, errp))) {
        return blame(&fresh->name, errp);
    }
    if (!arrival) {
        arrival = g_steal_pointer(&fresh);
        g_ptr_array_add(loader->arrivals, arrival);
    }
    return load_words(&arrival->copy, &s, errp) || blame(&arrival->name, errp);
}

bool bitmaps_install(const BitmapLoader *loader, Error **errp)
{
    for (unsigned i = 0; loader->arrivals && i < loader->arrivals->len; i++) {
        const Arrival *arrival = loader->arrivals->pdata[i];

        if (!block_bitmap_install(&arrival->name, &arrival->copy, errp)) {
            return blame(&arrival->name, errp);
        }
    }
    return true;
}

void bitmap_loader_clear(BitmapLoader *loader)
{
    g_clear_pointer(&loader->arrivals, g_ptr_array_unref);
}
