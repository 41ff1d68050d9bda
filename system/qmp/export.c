/*
 * The QMP commands about exports.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/export.h"
#include "block/drive.h"
#include "system/qmp.h"
#include "system/vm.h"

typedef enum DelMode {
    DEL_SAFE,
    DEL_HARD,
} DelMode;

typedef struct DelArgs {
    char *id;
    DelMode mode;
} DelArgs;

static const char *const del_modes[] = { "safe", "hard", NULL };

static const Prop del_args[] = {
    PROP(STRING, "id", DelArgs, id, NULL, "the export", .required = true),
    PROP(ENUM, "mode", DelArgs, mode, "safe", "hard drops a client", .choices = del_modes),
    { 0 },
};

/* That is how a manager lets a migration's source mirror a disk to the destination. */
static bool awaits_copy(json_t *args)
{
    return vm_run_state() == RUN_STATE_INMIGRATE && !g_strcmp0(opts_text(args, "type"), "nbd") &&
           opts_text(args, "node-name") && opts_is_on(args, "writable") &&
           !opts_is_on(args, "allow-inactive");
}

static bool add_for_copy(json_t *args, Error **errp)
{
    BLOCK_SCOPE();
    BlockNode *node = block_lookup(opts_text(args, "node-name"), errp);

    if (!node || block_node_is_active(node)) {
        return node && export_add(args, errp);
    }
    if (!block_begin_receiving(node, errp)) {
        return false;
    }
    if (!export_add(args, errp)) {
        block_cancel_receiving(node);
        return false;
    }
    return true;
}

static json_t *block_export_add(void *args, Error **errp)
{
    return qmp_ok(awaits_copy(args) ? add_for_copy(args, errp) : export_add(args, errp));
}

static json_t *block_export_del(void *opaque, Error **errp)
{
    const DelArgs *args = opaque;

    return qmp_ok(export_del(args->id, args->mode == DEL_HARD, errp));
}

static json_t *query_block_exports(void *args, Error **errp)
{
    return export_query();
}

static json_t *nbd_server_start_command(void *args, Error **errp)
{
    return qmp_ok(nbd_server_start(args, true, errp));
}

static json_t *nbd_server_stop_command(void *args, Error **errp)
{
    return qmp_ok(nbd_server_stop(errp));
}

static const PropType export_type = PROP_TYPE(
    "BlockExportInfo", MEMBER(STRING, "id", "its name"), MEMBER(STRING, "type", "its kind"),
    MEMBER(STRING, "node-name", "as its options have it"),
    MEMBER(BOOL, "shutting-down", "it is being removed"),
    MEMBER_OPT(STRING, "error", "why it has not started yet, with --keep-going"),
    MEMBER_OPT(BOOL, "connected", "a vhost-user export has a frontend"),
    MEMBER_OPT(STRING, "device", "a ublk export's block device"));

static const QmpCommand export_commands[] = {
    { "block-export-add", export_add_props, .run = block_export_add, .concurrent = true,
      .help = "Serve a node." },
    { "block-export-del", .args = del_args, .args_size = sizeof(DelArgs), .run = block_export_del,
      .concurrent = true, .help = "Remove an export, once its requests are done." },
    { "nbd-server-start", nbd_server_qmp_props, .run = nbd_server_start_command, .concurrent = true,
      .help = "Listen for NBD clients." },
    { "nbd-server-stop", .run = nbd_server_stop_command, .concurrent = true,
      .help = "Stop that, and remove the NBD exports." },
    { "query-block-exports", .run = query_block_exports, .concurrent = true,
      .returns = QMP_LIST(export_type), .help = "List the exports." },
    { 0 },
};

QMP_REGISTER(export_commands)
