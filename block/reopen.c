/*
 * Changes to the options of an open node.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/dirty.h"
#include "block/graph.h"

/* ---- Read-only and back ---- */

static bool tell_driver(BlockNode *node, Error **errp)
{
    WITHOUT_BQL();

    return !node->driver->read_only_changed || node->driver->read_only_changed(node, errp);
}

/* A failure leaves the node as it was, if the image lets it. */
static bool flip(BlockNode *node, Error **errp)
{
    bool ok;

    node->read_only = !node->read_only;
    /* The write lock is held whenever something may be written. */
    ok = node->read_only ? tell_driver(node, errp)
                         : block_node_apply_perm(node, errp) && tell_driver(node, errp);
    if (!ok) {
        node->read_only = !node->read_only;
        tell_driver(node, NULL);
    }
    block_node_apply_perm(node, NULL);
    return ok;
}

/* A child that others use stays as it is. */
static bool freeze(BlockNode *node, Error **errp)
{
    BlockNode *file = block_file_child(node);

    return node->read_only ||
           ((!node->active || block_node_flush(node, errp)) && flip(node, errp) &&
            (!file || block_node_users(file) > 1 || freeze(file, errp)));
}

static bool open_for_writing(BlockNode *node, Error **errp)
{
    WITHOUT_BQL();

    return node->driver->open_for_writing(node, errp);
}

static bool thaw(BlockNode *node, Error **errp)
{
    BlockNode *file = block_file_child(node);

    if (file && !thaw(file, errp)) {
        return false;
    }
    if (!file && node->opened_read_only) {
        if (!node->driver->open_for_writing) {
            error_setg(errp, "'%s' was opened read-only", block_node_filename(node));
            error_append_hint(errp, "open it with read-only=off");
            return false;
        }
        if (!open_for_writing(node, errp)) {
            return false;
        }
        node->opened_read_only = false;
    }
    return !node->read_only || flip(node, errp);
}

bool block_set_read_only(BlockNode *node, bool read_only, Error **errp)
{
    return read_only ? freeze(node, errp) : thaw(node, errp);
}

/* ---- blockdev-reopen ---- */

/* What can change. */
typedef struct Settings {
    bool read_only, no_flush, discard;
    BlockDetectZeroes detect_zeroes;
    BlockNode *backing;
} Settings;

typedef struct Reopening {
    BlockNode *node;
    Settings old, new;
} Reopening;

static Settings settings_of(const BlockNode *node)
{
    return (Settings){ node->read_only, node->no_flush, node->discard, node->detect_zeroes,
                       block_backing_child(node) };
}

static bool refuse_change(const BlockNode *node, const char *option, Error **errp)
{
    return error_setg(errp, "Cannot change the option '%s' of the node '%s'", option, node->name);
}

static bool same_driver_options(const BlockNode *node, const BlockNode *wish, Error **errp)
{
    g_autoptr(json_t) now = json_copy(node->options);
    const char *key;
    json_t *value;

    json_object_foreach (wish->options, key, value) {
        if (!json_equal(value, json_object_get(now, key))) {
            return refuse_change(node, key, errp);
        }
        json_object_del(now, key);
    }
    return !json_object_size(now) ||
           refuse_change(node, json_object_iter_key(json_object_iter(now)), errp);
}

static bool check_backing(const BlockNode *node, const BlockNode *backing, Error **errp)
{
    if (backing &&
        (block_chain_contains(backing, node) || block_protocol(backing) == block_protocol(node))) {
        return error_setg(errp, "Making '%s' a backing child of '%s' would create a cycle",
                          backing->name, node->name);
    }
    if (backing && (backing->active != node->active ||
                    block_backing_depth(backing) >= BLOCK_MAX_BACKING_FILES)) {
        return error_setg(errp, "the node '%s' is inactive, or its chain too long", backing->name);
    }
    return true;
}

static bool check_new_settings(const Reopening *r, Error **errp)
{
    const BlockEdge *edge;

    LIST_FOREACH (edge, &r->node->users, link) {
        if (r->new.read_only && !r->old.read_only && edge->blk && !blk_read_only(edge->blk)) {
            return error_setg(errp, "the node '%s' cannot become read-only: '%s' writes to it",
                              r->node->name, edge->user);
        }
        if (r->new.discard != r->old.discard && edge->blk) {
            return error_setg(errp, "'discard' cannot change while '%s' has the node", edge->user);
        }
    }
    return (r->new.backing == r->old.backing || check_backing(r->node, r->new.backing, errp)) &&
           ((r->new.read_only == r->old.read_only && r->new.backing == r->old.backing) ||
            block_check_untapped(r->node, errp));
}

/* Add the change that @wish asks of @node to @plan, and those for its inline children. */
static bool plan_node(GArray *plan, BlockNode *node, const BlockNode *wish, Error **errp)
{
    Reopening r = { node, settings_of(node), settings_of(wish) };
    const char *fixed = wish->driver != node->driver                         ? "driver"
                        : wish->direct != node->direct                       ? "cache.direct"
                        : wish->force_share != node->force_share             ? "force-share"
                        : wish->name && !g_str_equal(wish->name, node->name) ? "node-name"
                                                                             : NULL;

    if (fixed ? !refuse_change(node, fixed, errp) : !same_driver_options(node, wish, errp)) {
        return false;
    }
    r.new.backing = r.old.backing;
    for (BlockChildRole role = 0; role < BLOCK_CHILD_COUNT; role++) {
        const BlockChildConf *conf = &wish->child_conf[role];
        BlockNode *child = node->children[role].node;
        BlockNode *named = conf->name ? block_node_find(conf->name, errp) : NULL;

        if (conf->name && !named) {
            return false;
        }
        if (role == BLOCK_CHILD_BACKING && (named || conf->none)) {
            r.new.backing = named ? block_skip_implicit(named) : NULL;
        } else if ((named && named != block_skip_implicit(child)) || (conf->unopened && !child)) {
            return refuse_change(node, block_child_names[role], errp);
        } else if (conf->unopened && !plan_node(plan, child, conf->unopened, errp)) {
            return false;
        }
    }
    g_array_append_val(plan, r);
    return check_new_settings(&r, errp);
}

/*
 * libvirt merges a checkpoint's bitmaps down at a commit. If the image could not store them, those
 * of the overlays alone would later pass for all that has changed.
 */
static void doubt_bitmaps_above(BlockNode *node)
{
    BlockNode *above;

    TAILQ_FOREACH (above, &block_nodes, link) {
        BlockBitmap *bitmap;

        if (above == node || !block_chain_contains(above, node)) {
            continue;
        }
        BLOCK_FOREACH_BITMAP (bitmap, above) {
            if (block_bitmap_find(node, bitmap->name, NULL)) {
                block_bitmap_doubt(bitmap, "a backing file could not store its part");
            }
        }
    }
}

static bool change_read_only(BlockNode *node, bool read_only, Error **errp)
{
    if (!block_set_read_only(node, read_only, errp)) {
        return false;
    }
    if (read_only && node->lacks_bitmaps) {
        doubt_bitmaps_above(node);
    }
    return true;
}

static bool apply_settings(BlockNode *node, const Settings *settings, Error **errp)
{
    BlockNode *old_backing = block_backing_child(node);
    BlockRewiring *rewiring = block_rewire_begin(node);

    node->no_flush = settings->no_flush;
    node->discard = settings->discard;
    node->detect_zeroes = settings->detect_zeroes;
    block_rewire_end(rewiring);
    if (settings->backing != old_backing) {
        if (!check_backing(node, settings->backing, errp)) {
            return false;
        }
        block_set_backing(node, settings->backing);
        if (old_backing) {
            block_node_apply_perm(old_backing, NULL);
        }
    }
    return block_node_apply_perm(node, errp) && (settings->read_only == node->read_only ||
                                                 change_read_only(node, settings->read_only, errp));
}

static bool has_writing_parent(const BlockNode *node)
{
    const BlockEdge *edge;

    LIST_FOREACH (edge, &node->users, link) {
        if (edge->parent && !edge->parent->read_only && block_file_child(edge->parent) == node) {
            return true;
        }
    }
    return false;
}

/* Parents first, which the plan has last. */
static bool carry_out(GArray *plan, Error **errp)
{
    g_autoptr(GPtrArray) nodes = g_ptr_array_new();
    g_autoptr(BlockDrain) drain = NULL;
    unsigned left = plan->len;
    bool ok = true;

    for (unsigned i = 0; i < plan->len; i++) {
        g_ptr_array_add(nodes, g_array_index(plan, Reopening, i).node);
    }
    drain = block_drain_nodes((BlockNode **)nodes->pdata, nodes->len);
    while (left && ok) {
        Reopening *r = &g_array_index(plan, Reopening, --left);

        ok = !r->new.read_only || r->node->read_only || !has_writing_parent(r->node) ||
             error_setg(errp, "the node '%s' cannot become read-only: a node writes to it",
                        r->node->name);
        ok = ok && apply_settings(r->node, &r->new, errp);
    }
    for (; !ok && left < plan->len; left++) {
        Reopening *r = &g_array_index(plan, Reopening, left);

        apply_settings(r->node, &r->old, NULL);
    }
    return ok;
}

static int by_height(const void *one, const void *other)
{
    return (int)((const Reopening *)one)->node->height -
           (int)((const Reopening *)other)->node->height;
}

bool block_reopen(json_t *const *options, size_t count, Error **errp)
{
    BLOCK_SCOPE();
    g_autoptr(GArray) plan = g_array_new(false, false, sizeof(Reopening));

    for (size_t i = 0; i < count; i++) {
        BlockNode *wish = block_node_parse(options[i], NULL, BLOCK_CHILD_FILE, errp);
        BlockNode *node = wish && (wish->name || error_setg(errp, "'node-name' is missing"))
                              ? block_node_find(wish->name, errp)
                              : NULL;
        bool ok = node && plan_node(plan, node, wish, errp);

        g_clear_pointer(&wish, block_node_free);
        if (!ok) {
            return false;
        }
    }
    g_array_sort(plan, by_height);
    return carry_out(plan, errp);
}
