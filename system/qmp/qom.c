/*
 * The tree of devices that QMP shows, and their properties.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/drive.h"
#include "hw/misc/virtio-balloon.h"
#include "system/qmp.h"
#include "system/qmp/balloon.h"
#include "system/qmp/cpu.h"
#include "system/qmp/device.h"
#include "system/vm.h"

#define TYPE_PROPERTY "type"
#define CONTAINER "container"

static Device *find_realized(const char *path, Error **errp)
{
    return qmp_awaited_device(path) ?: qmp_find_device(path, errp);
}

static void add_entry(json_t *list, const char *name, const char *type)
{
    json_array_append_new(list, json_pack("{ss ss}", "name", name, "type", type));
}

static void add_child(json_t *list, const char *name, const char *type)
{
    g_autofree char *child = g_strdup_printf("child<%s>", type);

    add_entry(list, name, child);
}

static void add_devices(json_t *list, bool named)
{
    const Machine *machine = vm_awaited_machine() ?: vm_machine(NULL);

    for (unsigned i = 0; machine && i < machine->devices->len; i++) {
        const Device *dev = machine->devices->pdata[i];

        if (named == (dev->id != NULL)) {
            add_child(list, dev->label, dev->type->name);
        }
    }
}

static bool add_properties(json_t *list, const char *path, Error **errp)
{
    const Device *dev = find_realized(path, errp);

    if (!dev) {
        return false;
    }
    for (const PropGroup *group = dev->type->groups; group && group->props; group++) {
        for (const Prop *prop = group->props; prop->name; prop++) {
            if (prop_has_value(prop)) {
                add_entry(list, prop->name, prop_type_name(prop));
            }
        }
        if (group->props == virtio_balloon_props) {
            add_entry(list, BALLOON_STATS_PROPERTY, "guest statistics");
        }
    }
    return true;
}

/* Only the features that it has, since libvirt reads each that is listed at every start. */
static void add_cpu_properties(json_t *list, const X86Cpu *cpu)
{
    g_auto(GStrv) features = x86_features_list(cpu->features);

    add_entry(list, CPU_UNAVAILABLE_PROPERTY, "strList");
    for (char **name = features; *name; name++) {
        add_entry(list, *name, "bool");
    }
}

typedef struct QomListArgs {
    char *path;
} QomListArgs;

static const Prop qom_list_args[] = {
    PROP(STRING, "path", QomListArgs, path, NULL, "a device's id or path, or a path above those",
         .required = true),
    {},
};

static json_t *qmp_qom_list(void *opaque, Error **errp)
{
    const char *path = ((QomListArgs *)opaque)->path;
    g_autofree char *folder = g_strconcat(path, g_str_has_suffix(path, "/") ? "" : "/", NULL);
    const X86Cpu *cpu = qmp_find_cpu(path);
    g_autoptr(json_t) list = json_array();

    add_entry(list, TYPE_PROPERTY, "string");
    if (!strcmp(path, "/")) {
        add_child(list, "machine", CONTAINER);
    } else if (!strcmp(folder, "/machine/")) {
        add_child(list, "peripheral", CONTAINER);
        add_child(list, "peripheral-anon", CONTAINER);
    } else if (!strcmp(folder, DEVICE_PATH_NAMED) || !strcmp(folder, DEVICE_PATH_ANONYMOUS)) {
        add_devices(list, !strcmp(folder, DEVICE_PATH_NAMED));
    } else if (cpu) {
        add_cpu_properties(list, cpu);
    } else if (!add_properties(list, path, errp)) {
        return NULL;
    }
    return g_steal_pointer(&list);
}

typedef struct QomGetArgs {
    char *path, *property;
} QomGetArgs;

static const Prop qom_get_args[] = {
    PROP(STRING, "path", QomGetArgs, path, NULL, "a device's id or path", .required = true),
    PROP(STRING, "property", QomGetArgs, property, NULL, "its property", .required = true),
    {},
};

static json_t *qmp_qom_get(void *opaque, Error **errp)
{
    const QomGetArgs *args = opaque;
    const X86Cpu *cpu = qmp_find_cpu(args->path);
    Device *dev;

    if (cpu) {
        return qmp_cpu_get(cpu, args->property, errp);
    }
    dev = find_realized(args->path, errp);
    if (!dev) {
        return NULL;
    }
    if (!strcmp(args->property, TYPE_PROPERTY)) {
        return json_string(dev->type->name);
    }
    return qmp_balloon_get(dev, args->property) ?: device_prop_get(dev, args->property, errp);
}

typedef struct QomSetArgs {
    char *path;
    enum {
        SET_DRIVE,
        SET_STATS_INTERVAL
    } property;
    json_t *value;
} QomSetArgs;

static const char *const settable[] = {
    [SET_DRIVE] = "drive",
    [SET_STATS_INTERVAL] = BALLOON_INTERVAL_PROPERTY,
    NULL,
};

static const Prop qom_set_args[] = {
    PROP(STRING, "path", QomSetArgs, path, NULL, "a device's id or path, or an export's id",
         .required = true),
    PROP(ENUM, "property", QomSetArgs, property, "drive", "the guest has seen the others",
         .choices = settable),
    PROP(ANY, "value", QomSetArgs, value, NULL, "a node that shows the same image, or seconds",
         .required = true),
    {},
};

static bool set_drive(const QomSetArgs *args, Error **errp)
{
    const Device *dev = qmp_find_device(args->path, NULL);
    g_autofree char *user = g_strdup(dev ? dev->label : args->path);

    if (!json_is_string(args->value)) {
        return error_setg(errp, "value must be the name of a node");
    }
    return block_change_node(user, json_string_value(args->value), errp);
}

static json_t *qmp_qom_set(void *opaque, Error **errp)
{
    const QomSetArgs *args = opaque;
    const Device *dev;

    if (args->property == SET_DRIVE) {
        return qmp_ok(set_drive(args, errp));
    }
    if (qmp_awaited_device(args->path)) {
        return qmp_postpone();
    }
    dev = qmp_find_device(args->path, errp);
    return qmp_ok(dev && qmp_balloon_set_interval(dev, args->value, errp));
}

static const QmpCommand qom_commands[] = {
    { "qom-list", qom_list_args, sizeof(QomListArgs), qmp_qom_list, .concurrent = true,
      .returns = QMP_LIST(qmp_property_type),
      .help =
          "List the devices below /machine/peripheral, or the properties of one or of a vCPU." },
    { "qom-get", qom_get_args, sizeof(QomGetArgs), .run = qmp_qom_get,
      .returns = QMP_VALUE(ANY, .required = true),
      .help = "Read a device's property. An automatic count reads as its result." },
    { "qom-set", qom_set_args, sizeof(QomSetArgs), qmp_qom_set, .concurrent = true,
      .help = "Put a disk on a filter node or take it off, or set how often a balloon is polled." },
    {},
};

QMP_REGISTER(qom_commands)
