/*
 * The QMP commands of the block layer.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/drive.h"
#include "block/query.h"
#include "block/record.h"
#include "block/throttle.h"
#include "system/qmp.h"
#include "system/qmp/device.h"

typedef struct BlockArgs {
    char *device, *node_name;
    uint64_t size;
    bool flag;
} BlockArgs;

static json_t *query_block(void *opaque, Error **errp)
{
    return block_query();
}

static const Prop blockstats_args[] = {
    PROP(BOOL, "query-nodes", BlockArgs, flag, "off", "list the nodes instead of the disks"),
    {},
};

static json_t *query_blockstats(void *opaque, Error **errp)
{
    const BlockArgs *args = opaque;

    return block_query_stats(args->flag);
}

static const Prop named_nodes_args[] = {
    PROP(BOOL, "flat", BlockArgs, flag, "off", "leave out the backing images"),
    {},
};

static json_t *query_named_block_nodes(void *opaque, Error **errp)
{
    const BlockArgs *args = opaque;

    return block_query_nodes(args->flag);
}

static const Prop resize_args[] = {
    PROP(STRING, "device", BlockArgs, device, NULL, "the id of a drive"),
    PROP(STRING, "node-name", BlockArgs, node_name, NULL, "the name of a node"),
    PROP(SIZE, "size", BlockArgs, size, NULL, "the new size", .max = INT64_MAX, .required = true),
    {},
};

static json_t *block_resize(void *opaque, Error **errp)
{
    BLOCK_SCOPE();
    const BlockArgs *args = opaque;
    BlockNode *node = block_lookup_either(args->device, args->node_name, errp);

    return qmp_ok(node && block_node_resize(node, args->size, errp));
}

static const Prop threshold_args[] = {
    PROP(STRING, "node-name", BlockArgs, node_name, NULL, "the node", .required = true),
    PROP(SIZE, "write-threshold", BlockArgs, size, NULL, "an offset; 0 for none", .max = INT64_MAX,
         .required = true),
    {},
};

static json_t *set_write_threshold(void *opaque, Error **errp)
{
    const BlockArgs *args = opaque;

    return qmp_ok(block_set_write_threshold(args->node_name, args->size, errp));
}

static json_t *blockdev_add(void *opts, Error **errp)
{
    return qmp_ok(block_node_add(opts, errp));
}

static const Prop del_args[] = {
    PROP(STRING, "node-name", BlockArgs, node_name, NULL, "the node", .required = true),
    {},
};

static json_t *blockdev_del(void *opaque, Error **errp)
{
    const BlockArgs *args = opaque;

    return qmp_ok(block_node_del(args->node_name, errp));
}

static const Prop set_active_args[] = {
    PROP(STRING, "node-name", BlockArgs, node_name, NULL, "the node; without it, all nodes"),
    PROP(BOOL, "active", BlockArgs, flag, NULL, "take the image, or let go of it",
         .required = true),
    {},
};

static json_t *blockdev_set_active(void *opaque, Error **errp)
{
    BLOCK_SCOPE();
    const BlockArgs *args = opaque;
    BlockNode *node;

    if (!args->node_name) {
        return qmp_ok(block_set_all_active(args->flag, errp));
    }
    node = block_node_find(args->node_name, errp);
    return qmp_ok(node && block_node_set_active(node, args->flag, errp));
}

typedef struct ReopenArgs {
    PROP_LIST_OF(json_t *) options;
} ReopenArgs;

static const Prop reopen_args[] = {
    PROP_LIST(ANY, "options", ReopenArgs, options, "all the options of each node",
              .type = &block_node_type, .required = true),
    {},
};

static json_t *blockdev_reopen(void *opaque, Error **errp)
{
    const ReopenArgs *args = opaque;

    return qmp_ok(block_reopen(args->options.items, args->options.count, errp));
}

typedef struct ThrottleArgs {
    char *device, *id, *group;
    ThrottleLimits limits;
    bool recorded;
} ThrottleArgs;

static const Prop throttle_args[] = {
    PROP(STRING, "device", ThrottleArgs, device, NULL, "the id of a drive"),
    PROP(STRING, "id", ThrottleArgs, id, NULL, "the id of a device or an export"),
    PROP(STRING, "group", ThrottleArgs, group, NULL, "the group that shares the limits"),
    PROP(BOOL, "recorded", ThrottleArgs, recorded, "off", "an export has them after a restart too"),
    PROP_INCLUDE(throttle_qmp_props, ThrottleArgs, limits),
    {},
};

static json_t *block_set_io_throttle(void *opaque, Error **errp)
{
    const ThrottleArgs *args = opaque;
    const char *name = args->device ?: args->id;

    if (args->id && !args->device && qmp_awaited_device(args->id)) {
        return qmp_postpone();
    }
    return qmp_ok(
        (!args->device != !args->id || error_setg(errp, "give either 'device' or 'id'")) &&
        block_set_throttle(name, args->device, args->group, &args->limits, errp) &&
        (!args->recorded || record_keep_limits(name, errp)));
}

#define ARGS(props) .args = (props), .args_size = sizeof(BlockArgs)

static const QmpCommand block_commands[] = {
    { "query-block", .run = query_block, .concurrent = true, .returns = QMP_LIST(block_info_type),
      .help = "List the disks: each drive, and each other device or export." },
    { "query-blockstats", ARGS(blockstats_args), .run = query_blockstats, .concurrent = true,
      .returns = QMP_LIST(block_stats_type), .help = "Count the requests of each disk." },
    { "query-named-block-nodes", ARGS(named_nodes_args), .run = query_named_block_nodes,
      .concurrent = true, .returns = QMP_LIST(block_device_info_type), .help = "List the nodes." },
    { "block_resize", ARGS(resize_args), .run = block_resize, .concurrent = true,
      .help = "Change the size of an image, and tell its guest." },
    { "block_set_io_throttle", throttle_args, sizeof(ThrottleArgs), block_set_io_throttle,
      .concurrent = true, .help = "Set all the limits of a disk. Those that are not given go." },
    { "block-set-write-threshold", ARGS(threshold_args), .run = set_write_threshold,
      .concurrent = true, .help = "Ask for one event when a write to a node passes an offset." },
    { "blockdev-add", block_node_props, .run = blockdev_add, .concurrent = true,
      .help = "Open a node." },
    { "blockdev-del", ARGS(del_args), .run = blockdev_del, .concurrent = true,
      .help = "Flush and close a node that nobody uses." },
    { "blockdev-reopen", reopen_args, sizeof(ReopenArgs), blockdev_reopen, .concurrent = true,
      .help =
          "Change read-only, backing, discard, detect-zeroes or cache.no-flush of open nodes." },
    { "blockdev-set-active", ARGS(set_active_args), .run = blockdev_set_active, .concurrent = true,
      .help = "Take an image, or leave it to another process." },
    {},
};

QMP_REGISTER(block_commands)
