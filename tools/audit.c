/*
 * Chooses the machine type that a guest would get, and realizes the guest on it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/audit.h"

#include "hw/core/abi.h"
#include "hw/core/machine-type.h"
#include "system/drive.h"
#include "system/input.h"
#include "system/qemu-releases.h"
#include "tools/report.h"

static void warn_unversioned(json_t *notes, const char *name, const MachineType *type,
                             unsigned qemu)
{
    report_warn(
        notes, "unversioned-machine", NULL,
        g_strdup_printf("the machine type '%s' has no version, so an upgrade can change the disks",
                        name ?: "pc"),
        g_strdup_printf("name the versioned type that the guest runs on now, in the form %s",
                        qemu ? type->name : qemu_resolve_unversioned(QEMU_NEWEST, name)->name));
}

static void warn_unknown(json_t *notes, const char *name, const MachineType *guess)
{
    report_warn(notes, "unknown-machine", NULL,
                g_strdup_printf("the machine type '%s' is unknown; the answer is for %s", name,
                                guess->name),
                g_strdup_printf("check its spelling, or move the guest to %s", guess->name));
}

static void warn_if_missing(json_t *notes, const MachineType *type, unsigned qemu)
{
    const MachineType *oldest = qemu_oldest_type(qemu, type->family);
    const MachineType *nearest =
        type->version < oldest->version ? oldest : qemu_newest_type(qemu, type->family);

    if (type->version < oldest->version || type->version > qemu) {
        report_warn(notes, "missing-machine", NULL,
                    g_strdup_printf("QEMU %u.%u does not have the machine type %s, so the guest "
                                    "cannot start there or migrate there",
                                    VERSION_MAJOR(qemu), VERSION_MINOR(qemu), type->name),
                    g_strdup_printf("move it to %s; --machine %s shows what that changes",
                                    nearest->name, nearest->name));
    }
}

/* @name is NULL if none was given. A name from an input may be one that virtlane does not know. */
static const MachineType *choose_type(const Audit *audit, const char *name, bool imported,
                                      json_t *notes, Error **errp)
{
    const MachineType *type = machine_type_find(name ?: "pc", imported ? NULL : errp);

    if (machine_alias_family(name)) {
        type = audit->qemu ? qemu_resolve_unversioned(audit->qemu, name) : type;
        if (imported || (name && strcmp(name, "virtlane") != 0 && strcmp(name, type->name) != 0)) {
            warn_unversioned(notes, name, type, audit->qemu);
        }
    } else if (!type && imported) {
        type = machine_type_guess(name);
        warn_unknown(notes, name, type);
    }
    if (type && audit->qemu) {
        warn_if_missing(notes, type, audit->qemu);
    }
    return type;
}

static bool entry_is_read_only(const ConfigEntry *entry)
{
    return opts_is_on(entry->opts, "read-only") || opts_is_on(entry->opts, "readonly");
}

/* By the name of each drive and node. A device learns this only when it starts. */
static json_t *read_only_by_name(const Setup *setup)
{
    const GPtrArray *drives = setup->config->entries[SECTION_DRIVE];
    const GPtrArray *nodes = setup->config->entries[SECTION_BLOCKDEV];
    json_t *names = json_object();

    for (unsigned i = 0; i < drives->len; i++) {
        json_object_set_new_nocheck(names, drive_id(setup_drive(setup, drives->pdata[i])),
                                    json_boolean(entry_is_read_only(drives->pdata[i])));
    }
    for (unsigned i = 0; i < nodes->len; i++) {
        const ConfigEntry *entry = nodes->pdata[i];

        json_object_set_new_nocheck(names, opts_text(entry->opts, "node-name"),
                                    json_boolean(entry_is_read_only(entry)));
    }
    return names;
}

/* As abi_describe(), less the machine and its bridges. */
static json_t *describe_disks(const Setup *setup)
{
    g_autoptr(json_t) read_only = read_only_by_name(setup);
    json_t *devices = json_object();

    for (unsigned i = 0; i < setup->machine->devices->len; i++) {
        Device *dev = setup->machine->devices->pdata[i];
        g_autoptr(json_t) drive = device_prop_get(dev, "drive", NULL);
        json_t *abi;

        if (!dev->queues && !drive) {
            continue;
        }
        abi = abi_describe_device(dev);
        json_object_update(abi, json_object_get(setup->config->dropped, dev->label));
        if (drive) {
            json_object_set_new(abi, "read-only",
                                json_boolean(opts_is_on(read_only, json_string_value(drive))));
        }
        json_object_set_new(devices, dev->label, abi);
    }
    return json_pack("{s:o}", "devices", devices);
}

static json_t *realize(const Audit *audit, Config *config, const char *name, bool imported,
                       json_t **disks, Error **errp)
{
    g_autoptr(json_t) notes = json_pack("{s:[]}", "warnings");
    const MachineType *type = choose_type(audit, name, imported, notes, errp);
    g_autoptr(Setup) setup = NULL;
    json_t *report;

    if (!type) {
        config_blame(config, SECTION_MACHINE, "type", errp);
        return NULL;
    }
    /* virtlane's own default depends on whether the guest needs firmware. */
    setup = setup_new(config, name || imported || audit->qemu ? type : NULL, false, errp);
    if (!setup || !setup_realize_devices(setup, errp)) {
        return NULL;
    }
    report = report_new(setup);
    json_array_extend(json_object_get(report, "warnings"), json_object_get(notes, "warnings"));
    if (disks) {
        *disks = describe_disks(setup);
    }
    return report;
}

static json_t *realize_as_given(const Audit *audit, Config *config, bool from_input, json_t **disks,
                                Error **errp)
{
    const ConfigEntry *entry = config_last(config, SECTION_MACHINE, "type");

    return realize(audit, config, config_text(config, SECTION_MACHINE, "type"),
                   entry ? entry->imported : from_input, disks, errp);
}

/* The report on the guest after its move, with what the move changes. */
static json_t *realize_moved(const Audit *audit, Config *config, json_t **disks, Error **errp)
{
    g_autoptr(json_t) old_disks = NULL, new_disks = NULL;
    g_autoptr(json_t) before = realize_as_given(audit, config, true, &old_disks, errp);
    json_t *after = before ? realize(audit, config, audit->move_to, false, &new_disks, errp) : NULL;

    if (after) {
        json_object_set(after, "moved-from", json_object_get(before, "machine"));
        json_object_set_new(after, "changes", audit_differences(old_disks, new_disks));
    }
    if (after && disks) {
        *disks = g_steal_pointer(&new_disks);
    }
    return after;
}

json_t *audit_guest(const Audit *audit, const ConfigEntry *input, json_t **disks, Error **errp)
{
    g_autoptr(Config) config =
        input ? input_load(input, audit->options, false, errp) : config_new();
    g_autoptr(json_t) report = NULL;
    json_t *whole;

    if (!config) {
        return NULL;
    }
    if (!input) {
        config_append(config, audit->options);
        config->has_machine = true;
    }
    report = audit->move_to ? realize_moved(audit, config, disks, errp)
                            : realize_as_given(audit, config, input, disks, errp);
    if (!report || !input) {
        return g_steal_pointer(&report);
    }
    whole = json_pack("{s:o}", "source", json_text(input_path(input)));
    json_object_update(whole, report);
    json_object_set(whole, "unsupported", config->unsupported);
    json_object_set(whole, "skipped", config->skipped);
    return whole;
}
