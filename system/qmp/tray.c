/*
 * The QMP commands that move trays and change media.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/tray.h"
#include "system/drive.h"
#include "system/migration.h"
#include "system/qmp.h"
#include "system/qmp/device.h"
#include "system/vm.h"

typedef enum ReadOnlyMode {
    MODE_RETAIN,
    MODE_READ_ONLY,
    MODE_READ_WRITE,
} ReadOnlyMode;

static const char *const mode_names[] = { "retain", "read-only", "read-write", NULL };

typedef struct TrayArgs {
    char *device, *id, *node_name, *filename, *format;
    ReadOnlyMode mode;
    bool force;
} TrayArgs;

#define PROP_ID(...) PROP(STRING, "id", TrayArgs, id, NULL, "a device's id or path", __VA_ARGS__)

static const Prop tray_args[] = {
    PROP(STRING, "device", TrayArgs, device, NULL, "the id of a drive"),
    PROP_ID(.required = false),
    {},
};

static const Prop open_args[] = {
    PROP_BASE(tray_args),
    PROP(BOOL, "force", TrayArgs, force, "off", "open the tray even if the guest has locked it"),
    {},
};

static const Prop remove_args[] = {
    PROP_ID(.required = true),
    {},
};

static const Prop insert_args[] = {
    PROP_ID(.required = true),
    PROP(STRING, "node-name", TrayArgs, node_name, NULL, "the medium", .required = true),
    {},
};

static const Prop change_args[] = {
    PROP_BASE(open_args),
    PROP(STRING, "filename", TrayArgs, filename, NULL, "as file= of -drive", .required = true),
    PROP(STRING, "format", TrayArgs, format, NULL, "as format= of -drive"),
    PROP(ENUM, "read-only-mode", TrayArgs, mode, "retain", "read-write is refused",
         .choices = mode_names),
    {},
};

static BlockTray *take_tray(const TrayArgs *args, Error **errp)
{
    g_autofree char *label = NULL;
    const Device *dev;

    if (!args->device == !args->id) {
        error_set(errp, 0, "give either 'device' or 'id'");
        return NULL;
    }
    /* The change would be lost with the state that is on its way. */
    if (vm_run_state() == RUN_STATE_INMIGRATE || migration_in_progress()) {
        error_set(errp, 0, "the machine is being migrated; wait for that, or cancel it");
        return NULL;
    }
    if (args->device) {
        return block_tray_take(args->device, true, errp);
    }
    dev = qmp_find_device(args->id, errp);
    label = dev ? g_strdup(dev->label) : NULL; /* the device may go during the wait */
    return label ? block_tray_take(label, false, errp) : NULL;
}

/* A lock is no error here: clients wait for the event. */
static json_t *open_tray(void *opaque, Error **errp)
{
    const TrayArgs *args = opaque;
    g_autoptr(BlockTray) tray = take_tray(args, errp);

    if (tray) {
        block_tray_open(tray, args->force, NULL);
    }
    return qmp_ok(tray);
}

static json_t *close_tray(void *args, Error **errp)
{
    g_autoptr(BlockTray) tray = take_tray(args, errp);

    if (tray) {
        block_tray_close(tray);
    }
    return qmp_ok(tray);
}

static json_t *remove_medium(void *args, Error **errp)
{
    g_autoptr(BlockTray) tray = take_tray(args, errp);

    return qmp_ok(tray && block_tray_remove(tray, errp));
}

static json_t *insert_medium(void *opaque, Error **errp)
{
    const TrayArgs *args = opaque;
    g_autoptr(BlockTray) tray = take_tray(args, errp);

    return qmp_ok(tray && block_tray_insert(tray, args->node_name, errp));
}

static json_t *eject(void *opaque, Error **errp)
{
    const TrayArgs *args = opaque;
    g_autoptr(BlockTray) tray = take_tray(args, errp);

    return qmp_ok(tray && block_tray_eject(tray, args->force, errp));
}

static json_t *change_medium(void *opaque, Error **errp)
{
    const TrayArgs *args = opaque;
    g_autoptr(BlockTray) tray = NULL;
    g_autoptr(json_t) node = NULL;

    if (args->mode == MODE_READ_WRITE) {
        return qmp_ok(error_setg(errp, "read-only-mode cannot be read-write for a CD-ROM"));
    }
    node = drive_medium_opts(args->filename, args->format, errp);
    tray = node ? take_tray(args, errp) : NULL;
    return qmp_ok(tray && block_tray_change(tray, node, args->force, errp));
}

/* A medium on stalled storage must not keep machine_turn. */
#define ARGS(props) .args = (props), .args_size = sizeof(TrayArgs), .concurrent = true

static const QmpCommand tray_commands[] = {
    { "blockdev-open-tray", ARGS(open_args), .run = open_tray,
      .help = "Open a tray. If the guest has locked it, ask the guest to." },
    { "blockdev-close-tray", ARGS(tray_args), .run = close_tray, .help = "Close a tray." },
    { "blockdev-remove-medium", ARGS(remove_args), .run = remove_medium,
      .help = "Take the medium out of an open tray." },
    { "blockdev-insert-medium", ARGS(insert_args), .run = insert_medium,
      .help = "Put a node into an open, empty tray." },
    { "blockdev-change-medium", ARGS(change_args), .run = change_medium,
      .help = "Open a tray, replace its medium with an image, and close it." },
    { "eject", ARGS(open_args), .run = eject, .help = "Open a tray, and take its medium out." },
    {},
};

QMP_REGISTER(tray_commands)
