/*
 * The types of devices and objects, and their properties, as a manager probes for them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/machine-type.h"
#include "system/options.h"
#include "system/qmp.h"
#include "system/qmp/cpu.h"
#include "system/qmp/device.h"
#include "system/setup.h"

/*
 * The boards lack these. But unless they are listed, libvirt refuses the PS/2 mouse and keyboard
 * that it has put into every domain of QEMU's, and 9.0 refuses to turn the VMware port off.
 */
static const char *const absent_parts[] = { "i8042", "vmport" };

/* libvirt takes the binary for an x86 emulator, so CCW would mislead it. */
static bool is_listed(const DeviceType *type)
{
    return type->bus != BUS_CCW;
}

static void add_name(json_t *set, const char *name)
{
    if (name) {
        json_object_set_new(set, name, json_pack("{ss}", "name", name));
    }
}

/* -global takes the names of its groups too. */
static void add_device_type(json_t *set, const DeviceType *type)
{
    add_name(set, type->name);
    for (const PropGroup *group = type->groups; group && group->props; group++) {
        add_name(set, group->owner);
    }
}

static json_t *qmp_qom_list_types(void *args, Error **errp)
{
    g_autoptr(json_t) set = json_object();
    g_autofree const char **others = options_other_devices();
    json_t *list = json_array(), *entry;
    const char *name;

    for (unsigned i = 0; i < device_types()->len; i++) {
        if (is_listed(device_types()->pdata[i])) {
            add_device_type(set, device_types()->pdata[i]);
        }
    }
    for (size_t i = 0; i < G_N_ELEMENTS(absent_parts); i++) {
        add_name(set, absent_parts[i]);
    }
    for (const char **other = others; *other; other++) {
        add_name(set, *other);
    }
    for (unsigned i = 0; i < object_types()->len; i++) {
        add_name(set, ((const ObjectType *)object_types()->pdata[i])->name);
    }
    for (const X86Model *model = x86_models; model->name; model++) {
        g_autofree char *type = g_strconcat(model->name, X86_CPU_TYPE_SUFFIX, NULL);

        add_name(set, type);
    }
    json_object_foreach (set, name, entry) {
        json_array_append(list, entry);
    }
    return list;
}

/* @size is that of the struct that @props fill. */
static void describe_props(json_t *list, const Prop *props, size_t size)
{
    for (const Prop *prop = props; prop->name; prop++) {
        const Prop alone[] = { *prop, {} };
        g_autofree void *scratch = NULL;
        json_t *info;

        if (prop->kind == PROP_KIND_INCLUDE) {
            describe_props(list, prop->type->props, size);
            continue;
        }
        if (!prop_has_value(prop)) {
            continue;
        }
        info = json_pack("{s:s, s:s, s:s*}", "name", prop->name, "type", prop_type_name(prop),
                         "description", prop->help);
        json_array_append_new(list, info);
        if (prop->def) {
            scratch = g_malloc0(size);
            props_set_defaults(alone, scratch);
            json_object_set_new(info, "default-value", prop_get(prop, scratch));
            props_free(alone, scratch);
        }
    }
}

typedef struct ListPropertiesArgs {
    char *type;
} ListPropertiesArgs;

static const Prop list_properties_args[] = {
    PROP(STRING, "typename", ListPropertiesArgs, type, NULL, "the type", .required = true),
    {},
};

static json_t *qmp_device_list_properties(void *opaque, Error **errp)
{
    const ListPropertiesArgs *args = opaque;
    const DeviceType *type =
        board_part_with_owner(args->type) ?: device_type_find(args->type, errp);
    json_t *list;

    if (!type) {
        (*errp)->code = ENODEV;
        return NULL;
    }
    list = json_array();
    for (const PropGroup *group = type->groups; group && group->props; group++) {
        describe_props(list, group->props, type->size);
    }
    return list;
}

static json_t *qmp_qom_list_properties(void *opaque, Error **errp)
{
    const ListPropertiesArgs *args = opaque;
    const ObjectType *type = object_type_find(args->type, NULL);
    json_t *list;

    /* libvirt asks for QEMU's classes, such as generic-pc-machine, and crashes if it is refused. */
    if (g_str_has_suffix(args->type, "-machine")) {
        list = json_array();
        describe_props(list, machine_option_props, sizeof(MachineOptions));
        return list;
    }
    if (g_str_has_suffix(args->type, X86_CPU_TYPE_SUFFIX)) {
        list = json_pack("[{ss ss}]", "name", CPU_UNAVAILABLE_PROPERTY, "type", "strList");
        describe_props(list, x86_cpu_props, sizeof(X86Cpu));
        return list;
    }
    if (!type) {
        return qmp_device_list_properties(opaque, errp);
    }
    list = json_array();
    for (const Prop *const *props = type->tables; *props; props++) {
        describe_props(list, *props, type->size);
    }
    return list;
}

const PropType qmp_property_type =
    PROP_TYPE("ObjectPropertyInfo", MEMBER(STRING, "name", "the property"),
              MEMBER(STRING, "type", "its type"), MEMBER_OPT(STRING, "description", "its meaning"),
              MEMBER_OPT(ANY, "default-value", "if it has one"));
static const PropType type_info_type =
    PROP_TYPE("ObjectTypeInfo", MEMBER(STRING, "name", "a type"));

static const QmpCommand type_commands[] = {
    { "qom-list-types", .run = qmp_qom_list_types, .concurrent = true,
      .returns = QMP_LIST(type_info_type),
      .help =
          "List the names that -device, -global and -object take on x86, and the CPUs' types." },
    { "qom-list-properties", list_properties_args, sizeof(ListPropertiesArgs),
      .run = qmp_qom_list_properties, .concurrent = true, .returns = QMP_LIST(qmp_property_type),
      .help = "List the properties of a type of object, device or CPU, or of TYPE-machine." },
    { "device-list-properties", list_properties_args, sizeof(ListPropertiesArgs),
      .run = qmp_device_list_properties, .concurrent = true, .returns = QMP_LIST(qmp_property_type),
      .help = "List a device type's properties." },
    {},
};

QMP_REGISTER(type_commands)
