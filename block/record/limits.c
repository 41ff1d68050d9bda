/*
 * The limits of an export that were set for good. They are kept for its image, under its id.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/record/record-internal.h"
#include "block/throttle/throttle.h"

#define RECORD_SUFFIX ".virtlane-limits"

static bool store(BlockBackend *blk, const BlockNode *node, bool remove, Error **errp)
{
    g_autoptr(json_t) record = state_load_json(node, RECORD_SUFFIX) ?: json_object();
    const ThrottleGroup *group = throttle_group_of(blk->throttle, blk_node(blk));

    if (group && !remove) {
        json_object_set_new(record, blk->user.name,
                            json_pack("{ss so}", "group", group->name, "limits",
                                      props_get(throttle_limit_props, &group->meter.limits)));
    } else {
        json_object_del(record, blk->user.name);
    }
    return state_store_json(node, RECORD_SUFFIX, json_object_size(record) ? record : NULL, errp);
}

bool record_keep_limits(const char *id, Error **errp)
{
    BLOCK_SCOPE();
    BlockDrive *drive;
    BlockBackend *blk;

    if (!block_find_disk(id, true, true, &drive, &blk, errp)) {
        return false;
    }
    /* A machine's options are its manager's business, and it ends with its guest. */
    if (!blk || !blk->user.is_export) {
        return true;
    }
    blk->keeps_throttle = true;
    return store(blk, block_skip_filters(blk_node(blk)), false, errp);
}

void limits_restore(BlockBackend *blk)
{
    g_autoptr(json_t) record =
        blk->user.is_export && !blk->keeps_throttle
            ? state_load_json(block_skip_filters(blk_node(blk)), RECORD_SUFFIX)
            : NULL;
    json_t *entry = json_object_get(record, blk->user.name);
    ThrottleLimits limits = { 0 };
    Error *err = NULL;

    if (!entry) {
        return;
    }
    blk->keeps_throttle = true;
    if (!props_parse(throttle_limit_props, &limits, json_object_get(entry, "limits"), &err) ||
        !block_set_throttle(blk->user.name, false,
                            json_string_value(json_object_get(entry, "group")), &limits, &err)) {
        error_prepend(&err, "%s: cannot restore its limits: ", blk->user.name);
        error_report_err(err);
        return;
    }
    note_report("%s: it has the limits that 'virtlane disk throttle' gave it", blk->user.name);
}

void limits_move(BlockNode *old, BlockNode *successor)
{
    g_autoptr(GPtrArray) backends = block_backends_above(successor);

    for (unsigned i = 0; i < backends->len; i++) {
        BlockBackend *blk = backends->pdata[i];
        Error *err = NULL;

        if (blk->keeps_throttle &&
            (!store(blk, successor, false, &err) || !store(blk, old, true, &err))) {
            error_prepend(&err, "%s: its limits will not outlive the process: ", blk->user.name);
            error_report_err(err);
        }
    }
}
