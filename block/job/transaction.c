/*
 * Runs actions at one instant: all of them, or none.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/job/job-internal.h"

typedef struct Hook {
    TransactionHook *fn;
    void *opaque;
} Hook;

struct Transaction {
    GPtrArray *nodes, *group;
    GArray *on_outcome, *on_end;
};

void tx_drain(Transaction *tx, BlockNode *node)
{
    g_ptr_array_add(tx->nodes, node);
}

void tx_on_outcome(Transaction *tx, TransactionHook *hook, void *opaque)
{
    g_array_append_vals(tx->on_outcome, &(Hook){ hook, opaque }, 1);
}

void tx_on_end(Transaction *tx, TransactionHook *hook, void *opaque)
{
    g_array_append_vals(tx->on_end, &(Hook){ hook, opaque }, 1);
}

GPtrArray *tx_group(Transaction *tx)
{
    return tx->group;
}

bool check_active(const BlockNode *node, Error **errp)
{
    if (!node->active) {
        error_setg(errp, "the node '%s' is inactive", node->name);
        error_append_hint(errp, "its guest is off, or runs in another process");
    }
    return node->active;
}

bool check_target(BlockNode *source, BlockNode *target, Error **errp)
{
    if (!check_active(source, errp) || !check_active(target, errp) ||
        !block_check_untapped(block_skip_filters(target), errp)) {
        return false;
    }
    for (BlockNode *node = source; node; node = block_backing_child(block_skip_filters(node))) {
        if (block_protocol(node) == block_protocol(target)) {
            return error_setg(errp, "Source and target cannot be the same");
        }
    }
    if (target->read_only) {
        return error_setg(errp, "the target '%s' is read-only", target->name);
    }
    if (block_node_size(source) != block_node_size(target)) {
        return error_setg(errp,
                          "Source and target image have different sizes: %" PRIu64 " and %" PRIu64,
                          block_node_size(source), block_node_size(target));
    }
    return true;
}

static void call_hooks(const GArray *hooks, bool committed)
{
    for (unsigned i = 0; i < hooks->len; i++) {
        const Hook *hook = &g_array_index(hooks, Hook, committed ? i : hooks->len - 1 - i);

        hook->fn(hook->opaque, committed);
    }
}

static bool run_all(const PropChoice *steps, size_t count, bool grouped, Error **errp)
{
    BLOCK_SCOPE();
    g_autoptr(GPtrArray) nodes = g_ptr_array_new(), group = grouped ? g_ptr_array_new() : NULL;
    g_autoptr(GArray) on_outcome = g_array_new(false, false, sizeof(Hook));
    g_autoptr(GArray) on_end = g_array_new(false, false, sizeof(Hook));
    Transaction tx = { nodes, group, on_outcome, on_end };
    BlockDrain *drain;
    bool ok = true;

    for (size_t i = 0; i < count && ok; i++) {
        const BlockAction *action = steps[i].variant->opaque;

        ok = !action->reach || action->reach(&tx, steps[i].data, errp);
    }
    drain = block_drain_nodes((BlockNode **)nodes->pdata, ok ? nodes->len : 0);
    for (size_t i = 0; i < count && ok; i++) {
        const BlockAction *action = steps[i].variant->opaque;

        ok = action->run(&tx, steps[i].data, errp);
    }
    call_hooks(on_outcome, ok);
    block_drain_end(drain);
    call_hooks(on_end, ok);
    return ok;
}

bool block_action_run(const BlockAction *action, json_t *json, Error **errp)
{
    g_autofree void *args = g_malloc0(action->args_size);
    bool ok = props_parse(action->args, args, json, errp) &&
              run_all(&(PropChoice){ &(PropVariant){ .opaque = action }, args }, 1, false, errp);

    props_free(action->args, args);
    return ok;
}

/* ---- The command ---- */

static bool run_abort(Transaction *tx, void *args, Error **errp)
{
    return error_setg(errp, "Transaction aborted using Abort action");
}

static const BlockAction action_abort = { "abort", PROP_TABLE({}), .run = run_abort };

const BlockAction *const block_actions[] = {
    &action_backup,        &action_mirror,
    &action_commit,        &action_stream,
    &action_create,        &action_snapshot,
    &action_snapshot_sync, &action_bitmap_add,
    &action_bitmap_remove, &action_bitmap_clear,
    &action_bitmap_enable, &action_bitmap_disable,
    &action_bitmap_merge,  NULL,
};

static PropRegistry registry;

static void add_action(const BlockAction *action)
{
    if (!action->alone) {
        prop_registry_add(&registry, &(PropVariant){ action->name, action->args,
                                                     MAX(action->args_size, 1), action });
    }
}

static void register_actions(void)
{
    add_action(&action_abort);
    for (const BlockAction *const *action = block_actions; *action; action++) {
        add_action(*action);
    }
}

AT_STARTUP(actions, register_actions())

typedef struct Step {
    PropChoice action;
} Step;

typedef enum CompletionMode {
    COMPLETION_INDIVIDUAL,
    COMPLETION_GROUPED,
} CompletionMode;

typedef struct Properties {
    CompletionMode mode;
} Properties;

typedef struct TransactionArgs {
    PROP_LIST_OF(Step) steps;
    Properties properties;
} TransactionArgs;

static const char *const completion_modes[] = { "individual", "grouped", NULL };

static const PropType step_type =
    PROP_TYPE("TransactionAction", PROP(REGISTRY, "type", Step, action, NULL, "the command",
                                        .registry = &registry, .nested = "data", .required = true));
static const PropType properties_type =
    PROP_TYPE("TransactionProperties",
              PROP(ENUM, "completion-mode", Properties, mode, "individual",
                   "grouped: if one job fails, so do the others", .choices = completion_modes));

const Prop block_transaction_props[] = {
    PROP_LIST(STRUCT, "actions", TransactionArgs, steps, "what to do, in order", .type = &step_type,
              .required = true),
    PROP(STRUCT, "properties", TransactionArgs, properties, NULL, "how its jobs end",
         .type = &properties_type),
    {},
};

bool block_transaction(json_t *json, Error **errp)
{
    TransactionArgs args = { 0 };
    bool ok = props_parse(block_transaction_props, &args, json, errp) &&
              run_all(&args.steps.items->action, args.steps.count,
                      args.properties.mode == COMPLETION_GROUPED, errp);

    props_free(block_transaction_props, &args);
    return ok;
}
