/*
 * The answers to "-machine help", "-device TYPE,help" and the like.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/export.h"
#include "hw/core/machine-type.h"
#include "hw/x86/cpu.h"
#include "system/options/table.h"
#include "system/setup.h"

#define NAME_WIDTH 36
#define LINE_WIDTH 80

static void print_entry(const char *name, const char *help)
{
    printf("%-*s %s\n", NAME_WIDTH, name, help);
}

static void print_machine_type(const MachineType *type, bool is_default)
{
    g_autofree char *help =
        machine_type_is_qemu(type)
            ? g_strdup_printf("%s board, with the disks of QEMU %u.%u", type->board,
                              VERSION_MAJOR(type->version), VERSION_MINOR(type->version))
            : g_strdup_printf("%s board%s", type->board,
                              is_default ? " (default with -kernel)" : "");

    print_entry(type->name, help);
}

bool help_machines(const char *topic, Error **errp)
{
    static const char *const aliases[] = { "virtlane", "q35", "pc" };

    if (topic) {
        if (!machine_type_find(topic, errp)) {
            return false;
        }
        printf("%s options:\n", topic);
        props_print_help(machine_option_props, stdout);
        return true;
    }
    puts("Supported machines are:");
    for (size_t i = 0; i < G_N_ELEMENTS(aliases); i++) {
        g_autofree char *help =
            g_strconcat("alias of ", machine_type_find(aliases[i], NULL)->name, NULL);

        print_entry(aliases[i], help);
    }
    for (unsigned i = 0; i < machine_types()->len; i++) {
        print_machine_type(machine_types()->pdata[i], i == 0);
    }
    return true;
}

bool help_accels(const char *topic, Error **errp)
{
    print_entry("kvm", "runs the guest on the host's CPUs");
    print_entry("qtest", "no CPU: a client on -qtest plays the guest");
    return true;
}

bool help_cpus(const char *topic, Error **errp)
{
    g_auto(GStrv) features = x86_features_list(x86_features_all());
    size_t column = 0;

    for (const X86Model *model = x86_models; model->name; model++) {
        print_entry(model->name, model->help);
    }
    puts("\nOptions:");
    props_print_help(x86_cpu_props, stdout);
    puts("\nFeatures:");
    for (char **name = features; *name; name++) {
        column += printf(" %s", *name);
        if (!name[1] || column + strlen(name[1]) >= LINE_WIDTH) {
            putchar('\n');
            column = 0;
        }
    }
    return true;
}

bool help_devices(const char *topic, Error **errp)
{
    const DeviceType *type;

    if (!topic) {
        for (unsigned i = 0; i < device_types()->len; i++) {
            type = device_types()->pdata[i];
            printf("name \"%s\", bus %s, desc \"%s\"\n", type->name, bus_kind_name(type->bus),
                   type->help);
        }
        puts(
            "\n\"virtio-blk\" and \"virtio-scsi\" stand for the PCI devices, or on s390x the CCW.");
        return true;
    }
    type = device_type_resolve(machine_types()->pdata[0], topic, errp);
    if (!type) {
        return false;
    }
    printf("%s options:\n", type->name);
    for (const PropGroup *group = type->groups; group && group->props; group++) {
        props_print_help(group->props, stdout);
    }
    return true;
}

bool help_exports(const char *topic, Error **errp)
{
    export_print_help(stdout);
    return true;
}

bool help_objects(const char *topic, Error **errp)
{
    const ObjectType *type;

    if (!topic) {
        for (unsigned i = 0; i < object_types()->len; i++) {
            type = object_types()->pdata[i];
            print_entry(type->name, type->help);
        }
        return true;
    }
    type = object_type_find(topic, errp);
    if (!type) {
        return false;
    }
    printf("%s options:\n", type->name);
    for (const Prop *const *props = type->tables; *props; props++) {
        props_print_help(*props, stdout);
    }
    return true;
}
