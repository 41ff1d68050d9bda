/*
 * How far writes reach into a node, for a manager that grows a volume ahead of its qcow2 image.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/graph.h"
#include "util/event.h"

static const EventType events[] = {
    { "BLOCK_WRITE_THRESHOLD",
      PROP_TABLE(MEMBER(STRING, "node-name", "the node"),
                 MEMBER(UINT, "amount-exceeded", "by how many bytes"),
                 MEMBER(UINT, "write-threshold", "the threshold, which is off from now on")),
      "A write has passed a node's threshold." },
    {},
};

EVENT_REGISTER(events)

/* If *@value is not *@expected, that gets what it is. */
static bool replace(uint64_t *value, uint64_t *expected, uint64_t wanted)
{
    return __atomic_compare_exchange_n(value, expected, wanted, false, __ATOMIC_RELAXED,
                                       __ATOMIC_RELAXED);
}

void block_note_write(BlockNode *node, uint64_t end)
{
    uint64_t highest = load_relaxed(&node->highest_write);
    uint64_t threshold = load_relaxed(&node->write_threshold);

    while (end > highest && !replace(&node->highest_write, &highest, end)) {
    }
    if (threshold && end > threshold && replace(&node->write_threshold, &threshold, 0)) {
        event_emit("BLOCK_WRITE_THRESHOLD",
                   json_pack("{ss sI sI}", "node-name", node->name, "amount-exceeded",
                             (json_int_t)(end - threshold), "write-threshold",
                             (json_int_t)threshold));
    }
}

static void watch_writes(BlockNode *node, bool on)
{
    BLOCK_DRAIN(node);
    BlockRewiring *rewiring = block_rewire_begin(node);

    node->watches_writes = on;
    block_rewire_end(rewiring);
}

bool block_set_write_threshold(const char *name, uint64_t threshold, Error **errp)
{
    BLOCK_SCOPE();
    BlockNode *node = block_node_find(name, errp);

    if (!node) {
        return false;
    }
    store_relaxed(&node->write_threshold, threshold);
    if (node->watches_writes != (threshold != 0)) {
        watch_writes(node, threshold);
    }
    return true;
}
