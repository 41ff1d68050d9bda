/*
 * The QMP commands that describe machine types, devices and iothreads.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/drive.h"
#include "hw/core/machine-type.h"
#include "hw/misc/virtio-balloon.h"
#include "system/qmp.h"
#include "system/qmp/balloon.h"
#include "system/qmp/device.h"
#include "util/iothread.h"

static json_t *qmp_query_iothreads(void *args, Error **errp)
{
    const GPtrArray *threads = iothread_list();
    json_t *list = json_array();

    for (unsigned i = 0; threads && i < threads->len; i++) {
        const IOThreadConf *conf = iothread_conf(threads->pdata[i]);

        json_array_append_new(
            list, json_pack("{s:o, s:i, s:I, s:I, s:I}", "id", json_text(conf->id), "thread-id",
                            iothread_tid(threads->pdata[i]), "poll-max-ns",
                            (json_int_t)conf->poll_max_ns, "poll-grow", (json_int_t)conf->poll_grow,
                            "poll-shrink", (json_int_t)conf->poll_shrink));
    }
    return list;
}

static json_t *qmp_query_machines(void *args, Error **errp)
{
    json_t *list = json_array();

    for (unsigned i = 0; i < machine_types()->len; i++) {
        json_t *info =
            json_pack("{s:s, s:i, s:b, s:b, s:b}", "name",
                      machine_type_name(machine_types()->pdata[i]), "cpu-max", MACHINE_MAX_CPUS,
                      "hotpluggable-cpus", false, "numa-mem-supported", false, "deprecated", false);

        if (i == 0) {
            json_object_set_new(info, "alias", json_string("virtlane"));
            json_object_set_new(info, "is-default", json_true());
        }
        json_array_append_new(list, info);
    }
    return list;
}

static json_t *describe_prop(const DeviceType *type, const Prop *prop)
{
    json_t *info = json_pack("{s:s, s:s, s:s*}", "name", prop->name, "type", prop_type_name(prop),
                             "description", prop->help);

    if (prop->def) {
        const Prop alone[] = { *prop, {} };
        g_autofree void *scratch = g_malloc0(type->size);

        props_set_defaults(alone, scratch);
        json_object_set_new(info, "default-value", prop_get(prop, scratch));
        props_free(alone, scratch);
    }
    return info;
}

typedef struct ListPropertiesArgs {
    char *type;
} ListPropertiesArgs;

static const Prop list_properties_args[] = {
    PROP(STRING, "typename", ListPropertiesArgs, type, NULL, "a device type", .required = true),
    {},
};

static json_t *qmp_device_list_properties(void *opaque, Error **errp)
{
    const ListPropertiesArgs *args = opaque;
    const DeviceType *type = device_type_find(args->type, errp);
    json_t *list;

    if (!type) {
        (*errp)->code = ENODEV;
        return NULL;
    }
    list = json_array();
    for (const PropGroup *group = type->groups; group && group->props; group++) {
        for (const Prop *prop = group->props; prop->name; prop++) {
            if (prop->kind != PROP_KIND_FIXED || prop->def) {
                json_array_append_new(list, describe_prop(type, prop));
            }
        }
    }
    return list;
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
    Device *dev = qmp_find_device(args->path, errp);

    if (!dev) {
        return NULL;
    }
    if (!strcmp(args->property, "type")) {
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
    dev = qmp_find_device(args->path, errp);
    return qmp_ok(dev && qmp_balloon_set_interval(dev, args->value, errp));
}

static json_t *qmp_query_tpm(void *args, Error **errp)
{
    return json_array();
}

static const PropType iothread_type =
    PROP_TYPE("IOThreadInfo", MEMBER(STRING, "id", "its name"),
              MEMBER(INT, "thread-id", "the host's"), MEMBER(UINT, "poll-max-ns", "its option"),
              MEMBER(UINT, "poll-grow", "its option"), MEMBER(UINT, "poll-shrink", "its option"));
static const PropType machine_type =
    PROP_TYPE("MachineInfo", MEMBER(STRING, "name", "the machine type"),
              MEMBER_OPT(STRING, "alias", "another name for it"),
              MEMBER_OPT(BOOL, "is-default", "it is the newest"),
              MEMBER(UINT, "cpu-max", "the most vCPUs"), MEMBER(BOOL, "hotpluggable-cpus", "false"),
              MEMBER(BOOL, "numa-mem-supported", "false"), MEMBER(BOOL, "deprecated", "false"));
static const PropType property_type =
    PROP_TYPE("ObjectPropertyInfo", MEMBER(STRING, "name", "the property"),
              MEMBER(STRING, "type", "its type"), MEMBER_OPT(STRING, "description", "its meaning"),
              MEMBER_OPT(ANY, "default-value", "if it has one"));

static const QmpCommand machine_commands[] = {
    { "qom-set", qom_set_args, sizeof(QomSetArgs), qmp_qom_set, .concurrent = true,
      .help = "Put a disk on a filter node or take it off, or set how often a balloon is polled." },
    { "query-tpm", .run = qmp_query_tpm, .concurrent = true,
      .returns = QMP_VALUE(ANY, .list = true),
      .help = "List the TPM devices, of which a machine has none." },
    { "query-iothreads", .run = qmp_query_iothreads, .concurrent = true,
      .returns = QMP_LIST(iothread_type), .help = "List the iothreads." },
    { "query-machines", .run = qmp_query_machines, .concurrent = true,
      .returns = QMP_LIST(machine_type), .help = "List the machine types." },
    { "device-list-properties", list_properties_args, sizeof(ListPropertiesArgs),
      .run = qmp_device_list_properties, .returns = QMP_LIST(property_type),
      .help = "List a device type's properties." },
    { "qom-get", qom_get_args, sizeof(QomGetArgs), .run = qmp_qom_get,
      .returns = QMP_VALUE(ANY, .required = true),
      .help = "Read a device's property. An automatic count reads as its result." },
    {},
};
QMP_REGISTER(machine_commands)
