/*
 * The nodes that are open, the edges between them, and their channels.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"

#include <fcntl.h>

struct BlockNodeList block_nodes = TAILQ_HEAD_INITIALIZER(block_nodes);

static GHashTable *nodes_by_name;

AT_STARTUP(nodes_by_name, nodes_by_name = g_hash_table_new(g_str_hash, g_str_equal))

BlockNode *block_node_find(const char *name, Error **errp)
{
    g_autofree const char **names = NULL;
    BlockNode *node;

    while ((node = g_hash_table_lookup(nodes_by_name, name))) {
        BlockClaim result = block_try_claim(node, errp);

        if (result != BLOCK_WAITED) {
            return result == BLOCK_CLAIMED ? node : NULL;
        }
    }
    if (!errp) {
        return NULL;
    }
    names = block_names();
    error_setg(errp, "there is no block node '%s'", name);
    if (block_drive_find(name)) {
        error_append_hint(errp, "that is a drive's id: give the drive a node-name, and use that");
    } else if (!error_suggest(errp, name, names)) {
        error_append_hint(errp, "define it first, with -blockdev node-name=%s,...", name);
    }
    return NULL;
}

bool block_name_free(const char *name, Error **errp)
{
    if (g_hash_table_contains(nodes_by_name, name) || block_drive_find(name)) {
        error_setg(errp, "the name '%s' is taken by another block node or drive", name);
        error_append_hint(errp, "give each node-name and each drive's id a name of its own");
        return false;
    }
    return true;
}

const char *block_node_name(const BlockNode *node)
{
    return node->name;
}

const char *block_node_filename(const BlockNode *node)
{
    while (!node->driver->filename) {
        node = block_file_child(node);
    }
    return node->driver->filename(node);
}

unsigned block_backing_depth(const BlockNode *node)
{
    unsigned depth = 0;

    while ((node = block_backing_child(node))) {
        depth++;
    }
    return depth;
}

BlockNode *block_skip_filters(BlockNode *node)
{
    while (node->driver->is_filter) {
        node = block_file_child(node);
    }
    return node;
}

BlockNode *block_skip_implicit(const BlockNode *node)
{
    while (node->driver->is_implicit) {
        node = block_file_child(node);
    }
    return (BlockNode *)node;
}

char *block_new_name(void)
{
    static unsigned unnamed;

    return g_strdup_printf("#block%03u", unnamed++);
}

void block_node_list(BlockNode *node)
{
    TAILQ_INSERT_TAIL(&block_nodes, node, link);
    g_hash_table_insert(nodes_by_name, node->name, node);
}

static void set_name(BlockNode *node, char *name)
{
    node->name = name;
    for (BlockChildRole role = 0; role < BLOCK_CHILD_COUNT; role++) {
        node->children[role].user = name;
    }
    g_hash_table_insert(nodes_by_name, name, node);
}

void block_node_swap_names(BlockNode *one, BlockNode *other)
{
    char *name = one->name;

    set_name(one, other->name);
    set_name(other, name);
}

/* ---- Opening and closing ---- */

static void detach_children(BlockNode *node)
{
    for (BlockChildRole role = 0; role < BLOCK_CHILD_COUNT; role++) {
        if (node->children[role].node) {
            block_edge_detach(&node->children[role]);
        }
    }
}

/* Free a node that is not listed, and whose driver is closed. */
static void discard_node(BlockNode *node)
{
    while (node->bitmaps) {
        block_bitmap_detach(node->bitmaps->data);
    }
    detach_children(node);
    block_unclaim(node);
    block_node_free(node);
}

static void shut_node(BlockNode *node)
{
    Error *err = NULL;

    if (node->active && !block_node_deactivate(node, &err)) {
        error_report_err(err);
    }
    block_observer.closing(node);
}

static void close_driver(BlockNode *node)
{
    WITHOUT_BQL();

    if (node->driver->close) {
        node->driver->close(node);
    }
}

void block_node_close(BlockNode *node)
{
    assert(LIST_EMPTY(&node->users) && LIST_EMPTY(&node->channels));
    shut_node(node);
    TAILQ_REMOVE(&block_nodes, node, link);
    g_hash_table_remove(nodes_by_name, node->name);
    close_driver(node);
    discard_node(node);
}

void block_edge_attach(BlockEdge *edge, BlockNode *node, const char *user)
{
    edge->node = node;
    edge->user = user;
    edge->perm = (BlockPerm){ 0 };
    LIST_INSERT_HEAD(&node->users, edge, link);
}

void block_edge_detach(BlockEdge *edge)
{
    BlockNode *node = g_steal_pointer(&edge->node);

    LIST_REMOVE(edge, link);
    if (!node->owned && LIST_EMPTY(&node->users)) {
        block_node_close(node);
    } else {
        block_node_apply_perm(node, NULL);
    }
}

static bool check_child(BlockNode *parent, BlockChildRole role, Error **errp)
{
    BlockNode *child = parent->children[role].node;

    parent->height = MAX(parent->height, child->height + 1);
    if (parent->height >= BLOCK_MAX_DEPTH) {
        return error_setg(errp, "nodes are nested more than %d deep", BLOCK_MAX_DEPTH);
    }
    if (role == BLOCK_CHILD_FILE && !block_observer.check_whole(child, errp)) {
        return false;
    }
    /* Neither would follow the parent as it grows the file. */
    if (role == BLOCK_CHILD_FILE && parent->driver->backing_changed &&
        (child->driver->is_implicit || child->bitmaps)) {
        return error_setg(errp, "the node '%s' has a job or a bitmap", child->name);
    }
    if (parent->active && !child->active) {
        error_setg(errp, "an active node cannot use the inactive node '%s'", child->name);
        error_append_hint(errp, "give both active=off");
        return false;
    }
    if (role == BLOCK_CHILD_FILE && child->read_only && !parent->read_only) {
        if (!parent->auto_read_only) {
            error_setg(errp, "'%s' is read-only, so a writable node cannot use it",
                       block_node_filename(child));
            error_append_hint(errp, "make it writable, or add read-only=on");
            return false;
        }
        parent->read_only = true;
    }
    return true;
}

static bool attach_child(BlockNode *parent, BlockChildRole role, BlockNode *child, Error **errp)
{
    parent->children[role].parent = parent;
    block_edge_attach(&parent->children[role],
                      role == BLOCK_CHILD_FILE ? block_above_implicit(child)
                                               : block_skip_implicit(child),
                      parent->name);
    return check_child(parent, role, errp);
}

static bool apply_perm(void *node, Error **errp)
{
    return block_node_apply_perm(node, errp);
}

bool block_node_open_child(BlockNode *parent, BlockChildRole role, json_t *opts, Error **errp)
{
    WITH_BQL();
    BlockNode *child = block_node_parse(opts, parent, role, errp);

    return child && block_node_open(child, errp) && attach_child(parent, role, child, errp) &&
           block_wait_for_locks(apply_perm, parent, errp);
}

static bool open_children(BlockNode *node, Error **errp)
{
    for (BlockChildRole role = 0; role < BLOCK_CHILD_COUNT; role++) {
        BlockChildConf *conf = &node->child_conf[role];
        BlockNode *child = g_steal_pointer(&conf->unopened);

        if (!child && !conf->name) {
            continue;
        }
        if (child ? !block_node_open(child, errp) : !(child = block_node_find(conf->name, errp))) {
            return false;
        }
        if (!attach_child(node, role, child, errp)) {
            return false;
        }
    }
    return true;
}

static bool open_driver(BlockNode *node, Error **errp)
{
    WITHOUT_BQL();

    return !node->driver->open || node->driver->open(node, errp);
}

bool block_node_open(BlockNode *node, Error **errp)
{
    const BlockChildConf *backing = &node->child_conf[BLOCK_CHILD_BACKING];

    node->backing_given = backing->unopened || backing->name || backing->none;
    node->name = node->name ?: block_new_name();
    block_try_claim(node, NULL);
    /* A format takes its locks before it reads the image. */
    if (!open_children(node, errp) || !block_name_free(node->name, errp) ||
        (block_file_child(node) && !block_wait_for_locks(apply_perm, node, errp)) ||
        !open_driver(node, errp)) {
        discard_node(node);
        return false;
    }
    /* Another thread may have taken it meanwhile. */
    if (!block_name_free(node->name, errp)) {
        shut_node(node);
        close_driver(node);
        discard_node(node);
        return false;
    }
    node->opened_read_only = node->read_only;
    node->opener = NULL;
    block_node_list(node);
    return true;
}

BlockNode *block_node_open_options(json_t *opts, Error **errp)
{
    BlockNode *node = block_node_parse(opts, NULL, BLOCK_CHILD_FILE, errp);

    return node && block_node_open(node, errp) ? node : NULL;
}

static BlockNode *parse_named(json_t *opts, Error **errp)
{
    BlockNode *node = block_node_parse(opts, NULL, BLOCK_CHILD_FILE, errp);

    if (node && !node->name) {
        error_setg(errp, "'node-name' is missing");
        error_append_hint(errp, "add node-name=NAME, by which a device or an export finds it");
        g_clear_pointer(&node, block_node_free);
    }
    return node;
}

bool block_node_check(json_t *opts, Error **errp)
{
    BlockNode *node = parse_named(opts, errp);

    if (!node) {
        return false;
    }
    block_node_free(node);
    return true;
}

BlockNode *block_node_add(json_t *opts, Error **errp)
{
    BLOCK_SCOPE();
    BlockNode *node = parse_named(opts, errp);

    if (!node || !block_node_open(node, errp)) {
        return NULL;
    }
    node->owned = true;
    return node;
}

bool block_node_del(const char *name, Error **errp)
{
    BLOCK_SCOPE();
    BlockNode *node = block_node_find(name, errp);

    if (!node) {
        return false;
    }
    if (node->driver->is_implicit) {
        return error_setg(errp, "the node '%s' belongs to a job", name);
    }
    if (!LIST_EMPTY(&node->users)) {
        error_setg(errp, "the node '%s' is in use by '%s'", name, LIST_FIRST(&node->users)->user);
        error_append_hint(errp, "remove that first");
        return false;
    }
    block_node_close(node);
    return true;
}

bool block_close_all(Error **errp)
{
    BLOCK_SCOPE();
    Error *first = NULL;
    BlockNode *node;

    assert(TAILQ_EMPTY(&block_backends));
    block_workers_settle();
    block_claim_all();
    TAILQ_FOREACH_REVERSE (node, &block_nodes, BlockNodeList, link) {
        if (node->active && !block_node_deactivate(node, first ? NULL : &first)) {
            node->active = false;
        }
    }
    block_drive_remove_all();
    while (!TAILQ_EMPTY(&block_nodes)) {
        TAILQ_FOREACH_REVERSE (node, &block_nodes, BlockNodeList, link) {
            if (LIST_EMPTY(&node->users)) {
                break;
            }
        }
        block_node_close(node);
    }
    if (first) {
        error_propagate(errp, first);
        return false;
    }
    return true;
}

bool block_file_is_in_use(int fd)
{
    struct flock any = { .l_type = F_WRLCK };
    const BlockNode *node;
    struct statx own, other;

    if (statx(fd, "", AT_EMPTY_PATH, STATX_INO, &own) ||
        (!fcntl(fd, F_OFD_GETLK, &any) && any.l_type != F_UNLCK)) {
        return true;
    }
    WITH_BQL();

    TAILQ_FOREACH (node, &block_nodes, link) {
        if (node->driver->descriptor &&
            !statx(node->driver->descriptor(node), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
                   STATX_INO, &other) &&
            own.stx_ino == other.stx_ino && own.stx_dev_major == other.stx_dev_major &&
            own.stx_dev_minor == other.stx_dev_minor) {
            return true;
        }
    }
    return false;
}

/* ---- Channels ---- */

static void free_channel(NodeChannel *channel)
{
    g_clear_pointer(&channel->file, block_node_channel_put);
    g_clear_pointer(&channel->backing, block_node_channel_put);
    block_pool_destroy(&channel->own_requests);
    g_aligned_free(channel);
}

static NodeChannel *new_channel(BlockNode *node, IOThread *thread, Error **errp)
{
    NodeChannel *channel =
        g_aligned_alloc0(1, ALIGN_UP(node->driver->channel_size, CACHE_LINE), CACHE_LINE);
    BlockNode *file = block_file_child(node), *backing = block_backing_child(node);

    *channel = (NodeChannel){ .node = node, .thread = thread, .refs = 1 };
    if ((file && !(channel->file = block_node_channel_get(file, thread, errp))) ||
        (backing && !(channel->backing = block_node_channel_get(backing, thread, errp))) ||
        !node->driver->channel_open(channel, errp)) {
        free_channel(channel);
        return NULL;
    }
    block_node_route(channel);
    LIST_INSERT_HEAD(&node->channels, channel, link);
    return channel;
}

NodeChannel *block_node_channel_get(BlockNode *node, IOThread *thread, Error **errp)
{
    NodeChannel *channel;

    while (node->driver->transparent && node->driver->transparent(node) &&
           !block_node_intercepts(node)) {
        node = block_file_child(node);
    }
    LIST_FOREACH (channel, &node->channels, link) {
        if (channel->thread == thread) {
            channel->refs++;
            return channel;
        }
    }
    return new_channel(node, thread, errp);
}

void block_node_channel_put(NodeChannel *channel)
{
    if (--channel->refs) {
        return;
    }
    if (channel->node->driver->channel_close) {
        channel->node->driver->channel_close(channel);
    }
    LIST_REMOVE(channel, link);
    free_channel(channel);
}
