/*
 * Turns blockdev-add's arguments into a tree of unopened nodes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"

#define NAME_MAX_LENGTH 127

const char *const block_child_names[BLOCK_CHILD_COUNT] = { "file", "backing" };
const char *const block_detect_zeroes_names[] = { "off", "on", "unmap", NULL };

static PropRegistry drivers;
static bool start_inactive;

/* "off" and "on" are older spellings. */
static const char *const discard_names[] = { "ignore", "unmap", "off", "on", NULL };
enum {
    DISCARD_IGNORE,
    DISCARD_UNMAP,
    DISCARD_OFF,
    DISCARD_ON,
};

typedef struct CacheOptions {
    bool direct, no_flush;
} CacheOptions;

static const PropType cache_type =
    PROP_TYPE("BlockdevCacheOptions",
              PROP(BOOL, "direct", CacheOptions, direct, NULL, "bypass the host's page cache"),
              PROP(BOOL, "no-flush", CacheOptions, no_flush, NULL, "ignore flushes"));

typedef struct NodeOptions {
    char *driver, *name;
    bool read_only, auto_read_only, force_share, active;
    CacheOptions cache;
    int discard;
    BlockDetectZeroes detect_zeroes;
} NodeOptions;

/* No defaults here: they come from the parent. */
static const Prop node_props[] = {
    PROP(STRING, "driver", NodeOptions, driver, NULL, "the block driver", .required = true),
    PROP(STRING, "node-name", NodeOptions, name, NULL, "the name that others refer to"),
    PROP(STRUCT, "cache", NodeOptions, cache, NULL, "cache.direct and cache.no-flush",
         .type = &cache_type),
    PROP(BOOL, "read-only", NodeOptions, read_only, NULL, "never write"),
    PROP(BOOL, "auto-read-only", NodeOptions, auto_read_only, NULL,
         "be read-only if the image cannot be written"),
    PROP(BOOL, "force-share", NodeOptions, force_share, NULL, "read while others write"),
    PROP(BOOL, "active", NodeOptions, active, NULL, "take the image at once"),
    PROP(ENUM, "discard", NodeOptions, discard, NULL, "pass discards on", .choices = discard_names),
    PROP(ENUM, "detect-zeroes", NodeOptions, detect_zeroes, NULL,
         "turn writes of zeroes into write-zeroes requests", .choices = block_detect_zeroes_names),
    {},
};

/* For the schema: "file" and "backing" are not in a driver's own table. */
static const PropType reference_type =
    PROP_TYPE("BlockdevRef", MEMBER(STRUCT, "definition", "a new node", .type = &block_node_type),
              MEMBER(STRING, "reference", "a node's name"), MEMBER(NIL, "null", "no backing file"));
static const Prop child_props[] = {
    MEMBER(ALTERNATE, "file", "the node that has its data", .type = &reference_type),
    MEMBER_OPT(ALTERNATE, "backing", "its backing file; else the header's",
               .type = &reference_type),
};

const Prop block_node_props[] = {
    MEMBER(REGISTRY, "driver", "the block driver", .registry = &drivers),
    PROP_BASE(node_props + 1),
    {},
};
const PropType block_node_type = { "BlockdevOptions", block_node_props };

void block_driver_register(const BlockDriver *driver)
{
    GArray *props = g_array_new(true, true, sizeof(Prop));

    for (BlockChildRole role = 0; role < BLOCK_CHILD_COUNT; role++) {
        if (driver->has_child[role]) {
            g_array_append_val(props, child_props[role]);
        }
    }
    for (const Prop *prop = driver->props; prop->name; prop++) {
        g_array_append_val(props, *prop);
    }
    prop_registry_add(&drivers, &(PropVariant){ driver->name, (Prop *)g_array_free(props, false),
                                                driver->state_size, driver });
}

void block_set_start_inactive(bool inactive)
{
    start_inactive = inactive;
}

bool block_name_check(const char *key, const char *name, Error **errp)
{
    size_t length = strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-._");

    if (g_ascii_isalpha(name[0]) && !name[length] && length <= NAME_MAX_LENGTH) {
        return true;
    }
    error_setg(errp, "%s '%s' is not a valid name", key, name);
    error_append_hint(errp, "use up to %d letters, digits, '-', '.' and '_', a letter first",
                      NAME_MAX_LENGTH);
    return false;
}

static const BlockDriver *find_driver(const char *name, Error **errp)
{
    g_autofree const char **names = g_new0(const char *, drivers.count + 1);

    for (size_t i = 0; i < drivers.count; i++) {
        if (g_str_equal(name, drivers.variants[i].name)) {
            return drivers.variants[i].opaque;
        }
        names[i] = drivers.variants[i].name;
    }

    g_autofree char *list = g_strjoinv(", ", (char **)names);
    g_autofree char *remedy = block_probe_remedy(name, NULL);

    error_setg(errp, "the block driver '%s' is not supported", name);
    if (remedy) {
        error_append_hint(errp, "first run: %s", remedy);
    } else {
        error_suggest(errp, name, names);
        error_append_hint(errp, "the drivers are %s", list);
    }
    return NULL;
}

static NodeOptions inherited_options(const BlockNode *parent, BlockChildRole role)
{
    if (!parent) {
        return (NodeOptions){ .active = !start_inactive };
    }
    return (NodeOptions){
        .read_only = parent->read_only || role == BLOCK_CHILD_BACKING,
        .auto_read_only = parent->auto_read_only,
        .force_share = parent->force_share,
        .active = parent->active,
        .cache = { parent->direct, parent->no_flush },
        /* The parent passes on only the discards that it wants. */
        .discard = DISCARD_UNMAP,
    };
}

static bool check_cache(json_t *cache, Error **errp)
{
    if (cache && !json_is_object(cache)) {
        error_setg(errp, "'cache' takes no value of its own here");
        error_append_hint(errp, "write cache.direct=on|off and cache.no-flush=on|off");
        return false;
    }
    return true;
}

static bool apply_options(BlockNode *node, NodeOptions *options, Error **errp)
{
    if (options->name && !block_name_check("node-name", options->name, errp)) {
        return false;
    }
    if (options->force_share && !options->read_only) {
        return error_setg(errp, "force-share=on needs read-only=on");
    }
    node->name = g_steal_pointer(&options->name);
    node->read_only = options->read_only;
    node->auto_read_only = options->auto_read_only;
    node->force_share = options->force_share;
    node->active = options->active;
    node->direct = options->cache.direct;
    node->no_flush = options->cache.no_flush;
    node->discard = options->discard == DISCARD_UNMAP || options->discard == DISCARD_ON;
    node->detect_zeroes = options->detect_zeroes;
    if (node->detect_zeroes == BLOCK_DETECT_ZEROES_UNMAP && !node->discard) {
        return error_setg(errp, "detect-zeroes=unmap needs discard=unmap");
    }
    node->driver = find_driver(options->driver, errp);
    return node->driver;
}

static bool parse_child(BlockNode *node, BlockChildRole role, json_t *value, Error **errp)
{
    BlockChildConf *conf = &node->child_conf[role];
    const char *key = block_child_names[role];
    const char *text = json_string_value(value);

    if (role == BLOCK_CHILD_BACKING &&
        (!value || json_is_null(value) || (text && (!*text || g_str_equal(text, "null"))))) {
        conf->none = value;
        return true;
    }
    if (text) {
        conf->name = g_strdup(text);
        return true;
    }
    if (!json_is_object(value)) {
        error_setg(errp, "the driver '%s' needs '%s', a node", node->driver->name, key);
        error_append_hint(errp, "write %s=NODE-NAME, or %s.driver=file,%s.filename=PATH", key, key,
                          key);
        return false;
    }
    conf->unopened = block_node_parse(value, node, role, errp);
    if (!conf->unopened) {
        error_prepend(errp, "%s: ", key);
    }
    return conf->unopened;
}

/* Say which of the common options a leftover member of @opts misspells. */
static void suggest_common_option(const BlockNode *node, json_t *opts, Error **errp)
{
    const char *names[G_N_ELEMENTS(node_props)];
    const char *key;
    json_t *value;

    for (size_t i = 0; i < G_N_ELEMENTS(node_props); i++) {
        names[i] = node_props[i].name;
    }
    json_object_foreach (opts, key, value) {
        if (!props_find(node->driver->props, key)) {
            error_suggest(errp, key, names);
            return;
        }
    }
}

static bool parse_driver_options(BlockNode *node, json_t *opts, Error **errp)
{
    const BlockDriver *driver = node->driver;

    for (BlockChildRole role = 0; role < BLOCK_CHILD_COUNT; role++) {
        const char *key = block_child_names[role];

        if (driver->has_child[role]) {
            if (!parse_child(node, role, json_object_get(opts, key), errp)) {
                return false;
            }
            json_object_del(opts, key);
        } else if (json_is_null(json_object_get(opts, key))) {
            json_object_del(opts, key);
        }
    }
    node->options = json_incref(opts);
    node->state = g_malloc0(driver->state_size);
    if (!props_parse(driver->props, node->state, opts, errp)) {
        error_prepend(errp, "driver '%s': ", driver->name);
        suggest_common_option(node, opts, errp);
        return false;
    }
    return !driver->check || driver->check(node, errp);
}

BlockNode *block_node_parse(json_t *opts, const BlockNode *parent, BlockChildRole role,
                            Error **errp)
{
    unsigned nesting = 0;

    for (const BlockNode *above = parent; above; above = above->opener) {
        nesting++;
    }
    if (nesting >= BLOCK_MAX_DEPTH) {
        error_setg(errp, "nodes are nested more than %d deep", BLOCK_MAX_DEPTH);
        return NULL;
    }

    g_autoptr(json_t) rest = json_copy(opts);
    NodeOptions options = inherited_options(parent, role);
    BlockNode *node = g_new0(BlockNode, 1);

    node->opener = parent;
    if (!check_cache(json_object_get(rest, "cache"), errp) ||
        !props_take(node_props, &options, rest, errp) || !apply_options(node, &options, errp) ||
        !parse_driver_options(node, rest, errp)) {
        g_clear_pointer(&node, block_node_free);
    }
    props_free(node_props, &options);
    return node;
}

void block_node_free(BlockNode *node)
{
    for (BlockChildRole role = 0; role < BLOCK_CHILD_COUNT; role++) {
        g_clear_pointer(&node->child_conf[role].unopened, block_node_free);
        g_free(node->child_conf[role].name);
    }
    if (node->state) {
        props_free(node->driver->props, node->state);
    }
    g_free(node->state);
    json_decref(node->options);
    g_free(node->name);
    g_free(node);
}
