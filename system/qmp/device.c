/*
 * The QMP commands that add and remove devices.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/qmp/device.h"
#include "block/drive.h"
#include "system/migration.h"
#include "system/qmp.h"
#include "system/vm.h"

static char *label_in_path(const char *path)
{
    static const char *const prefixes[] = { DEVICE_PATH_NAMED, DEVICE_PATH_ANONYMOUS };
    static const char backend[] = DEVICE_PATH_BACKEND;

    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++) {
        if (g_str_has_prefix(path, prefixes[i])) {
            path += strlen(prefixes[i]);
        }
    }
    return g_strndup(path, strlen(path) - (g_str_has_suffix(path, backend) ? strlen(backend) : 0));
}

Device *qmp_find_device(const char *path, Error **errp)
{
    g_autofree char *label = label_in_path(path);
    Machine *machine = vm_machine(errp);

    return machine ? machine_find_device(machine, label, errp) : NULL;
}

Device *qmp_awaited_device(const char *path)
{
    g_autofree char *label = label_in_path(path);

    return vm_awaited_machine() ? machine_find_device(vm_awaited_machine(), label, NULL) : NULL;
}

/* The two sides of a migration have agreed on the devices. */
static bool check_not_migrating(const char *command, Error **errp)
{
    bool awaited = vm_run_state() == RUN_STATE_INMIGRATE;

    if (!awaited && !migration_in_progress()) {
        return true;
    }
    error_set(errp, 0, "%s is not allowed during a migration", command);
    error_append_hint(errp, awaited ? "a destination has all of its devices on the command line"
                                    : "wait for its end, or use migrate_cancel");
    return false;
}

/* Nodes have come and gone since the command line. All but @wanted matter only for a hint. */
static void refresh_drives(Machine *machine, const char *wanted)
{
    g_autofree const char **all = NULL;

    json_object_clear(machine->drives);
    if (wanted && (block_is_drive(wanted) || block_lookup(wanted, NULL))) {
        json_object_set_new(machine->drives, wanted,
                            block_is_drive(wanted) ? json_string("drive") : json_true());
        return;
    }
    all = block_names();
    for (const char **name = all; *name; name++) {
        json_object_set_new(machine->drives, *name, json_true());
    }
}

static json_t *qmp_device_add(void *args, Error **errp)
{
    Machine *machine = vm_machine(errp);
    Device *dev;

    if (!machine || !check_not_migrating("device_add", errp)) {
        return NULL;
    }
    refresh_drives(machine, opts_text(args, "drive"));
    dev = device_new(machine, args, errp);
    if (!dev) {
        return NULL;
    }
    dev->hotplugged = true;
    if (!dev->type->unplug_request) {
        error_set(errp, 0, "%s does not support hotplug", dev->type->name);
        error_append_hint(errp, "it has to be on the command line");
    } else if (device_probe(dev, errp) && device_realize(dev, errp) && device_start(dev, errp)) {
        if (machine->running && dev->type->set_running) {
            TAKE_TURN(&dev->turn);

            dev->type->set_running(dev, true);
        }
        return qmp_ok(true);
    }
    device_free(dev);
    return NULL;
}

typedef struct DeviceDelArgs {
    char *id;
} DeviceDelArgs;

static const Prop device_del_args[] = {
    PROP(STRING, "id", DeviceDelArgs, id, NULL, "a device's id or path", .required = true),
    {},
};

static json_t *qmp_device_del(void *opaque, Error **errp)
{
    const DeviceDelArgs *args = opaque;
    Device *dev = qmp_find_device(args->id, errp);

    if (!dev || !check_not_migrating("device_del", errp)) {
        return NULL;
    }
    if (!dev->type->unplug_request) {
        return qmp_ok(error_setg(errp, "%s cannot be unplugged: %s does not support hotplug",
                                 dev->label, dev->type->name));
    }
    TAKE_TURN(&dev->turn);

    return qmp_ok(dev->type->unplug_request(dev, errp));
}

static const QmpCommand device_commands[] = {
    { "device_add", device_name_props, .run = qmp_device_add, .feature = "json-cli-hotplug",
      .help = "Plug a device in. The other arguments are its properties." },
    { "device_del", device_del_args, sizeof(DeviceDelArgs), .run = qmp_device_del,
      .help = "Ask the guest to give a device up." },
    {},
};
QMP_REGISTER(device_commands)
