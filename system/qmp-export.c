/*
 * The QMP commands about exports.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/export.h"
#include "system/qmp.h"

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

static json_t *block_export_add(void *args, Error **errp)
{
    return qmp_ok(export_add(args, errp));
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

static const QmpCommand export_commands[] = {
    { "block-export-add", .raw_args = true, .run = block_export_add },
    { "block-export-del", .args = del_args, .args_size = sizeof(DelArgs), .run = block_export_del },
    { "query-block-exports", .run = query_block_exports },
    { 0 },
};

QMP_REGISTER(export_commands)
