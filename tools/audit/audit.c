/*
 * Chooses whose answer a guest gets and on which machine type, and puts its report together.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/audit/audit.h"

#include "hw/core/queue-plan.h"
#include "system/input.h"
#include "system/qemu-releases.h"
#include "tools/audit/report.h"

bool audit_configure(Audit *audit, const char *qemu, const char *machine, Error **errp)
{
    if (qemu && !(audit->qemu = qemu_version_parse(qemu, errp))) {
        error_prepend(errp, "--qemu: ");
        return false;
    }
    if (machine && !qemu_check_move(machine, errp)) {
        error_prepend(errp, "--machine: ");
        return false;
    }
    audit->move_to = machine;
    return true;
}

static bool prefers_qemu(const Audit *audit, const Config *config)
{
    return audit->qemu || config->facts.emulator == EMULATOR_QEMU ||
           (audit->assume_qemu && config->facts.emulator == EMULATOR_UNNAMED);
}

/* Sets .as_qemu and .type_is_unknown. */
static const MachineType *choose_type(const Audit *audit, Guest *guest, Error **errp)
{
    const char *name = guest->type_name;
    const MachineType *own = machine_type_find(name ?: "pc", NULL), *type;

    if (own && !prefers_qemu(audit, guest->config)) {
        return own;
    }
    type = qemu_type_find(name, audit->qemu ?: QEMU_NEWEST);
    if (!type && !guest->type_is_imported) {
        return machine_type_find(name, errp);
    }
    guest->type_is_unknown = !type;
    type = type ?: machine_type_guess(name);
    guest->as_qemu = audit->qemu || machine_type_is_qemu(type);
    return type;
}

Guest *audit_realize(const Audit *audit, Config *config, const char *name, Error **errp)
{
    const ConfigEntry *entry = config_last(config, SECTION_MACHINE, "type");
    g_autoptr(Guest) guest = g_new0(Guest, 1);
    const MachineType *type;

    guest->config = config;
    guest->qemu = audit->qemu;
    guest->type_name = name ?: config_text(config, SECTION_MACHINE, "type");
    guest->type_is_imported = !name && (entry ? entry->imported : config->facts.is_from_input);
    type = choose_type(audit, guest, errp);
    if (!type) {
        config_blame(config, SECTION_MACHINE, "type", errp);
        return NULL;
    }
    /* virtlane's own default depends on whether the guest needs firmware. */
    if (!guest->type_name && !guest->type_is_imported && !guest->as_qemu) {
        type = NULL;
    }
    return guest_realize(guest, type, errp) ? g_steal_pointer(&guest) : NULL;
}

char *audit_move_target(const Audit *audit, const Guest *guest, const char **why_not)
{
    const MachineType *type = guest->setup->machine->type;
    g_autofree char *target =
        qemu_move_target(audit->move_to, guest->type_name, audit->qemu ?: QEMU_NEWEST);
    bool is_own = qemu_name_is_unversioned(guest->type_name)
                      ? !g_strcmp0(guest->type_name, "virtlane")
                      : !machine_type_is_qemu(type);

    *why_not = NULL;
    if (is_own && g_strcmp0(target, audit->move_to) != 0) {
        *why_not = "it is virtlane's own, and QEMU's versions do not apply to it";
    } else if (!target) {
        *why_not = "its family has no type of that version";
    }
    return *why_not ? NULL : g_steal_pointer(&target);
}

/* Only virtlane caps an automatic count, and has one on CCW. */
static bool may_differ_in_qemu(const Guest *guest)
{
    for (unsigned i = 0; i < guest->devices->len; i++) {
        const Device *dev = guest->devices->pdata[i];

        if (dev->queues &&
            (dev->queues->origin == QUEUE_ORIGIN_SOFT_CAP || dev->type->bus == BUS_CCW)) {
            return !guest->as_qemu && qemu_name_is_unversioned(guest->type_name);
        }
    }
    return false;
}

static void add_qemu_counts(json_t *report, const Guest *guest)
{
    g_autoptr(Guest) other =
        audit_realize(&(Audit){ .qemu = QEMU_NEWEST }, guest->config, guest->type_name, NULL);
    g_autoptr(json_t) theirs = other ? report_new(other) : NULL;
    json_t *device;
    size_t i;

    json_array_foreach (json_object_get(report, "devices"), i, device) {
        json_t *count =
            json_object_get(json_array_get(json_object_get(theirs, "devices"), i), "num-queues");

        if (count && !json_equal(count, json_object_get(device, "num-queues"))) {
            json_object_set(device, "num-queues-in-qemu", count);
        }
    }
}

static json_t *report_on(const Guest *guest, json_t **disks)
{
    json_t *report = report_new(guest);

    if (may_differ_in_qemu(guest)) {
        add_qemu_counts(report, guest);
    }
    if (disks) {
        *disks = guest_describe_disks(guest);
    }
    return report;
}

/* The report on the guest after its move, with what the move changes. */
static json_t *report_on_move(const Audit *audit, const Guest *guest, json_t **disks, Error **errp)
{
    const char *why_not;
    g_autofree char *target = audit_move_target(audit, guest, &why_not);
    g_autoptr(Guest) moved = target ? audit_realize(audit, guest->config, target, errp) : NULL;
    g_autoptr(json_t) old_disks = NULL, new_disks = NULL, before = NULL;
    json_t *after;

    if (target && !moved) {
        return NULL;
    }
    before = report_on(guest, &old_disks);
    after = report_on(moved ?: guest, &new_disks);
    json_object_set(after, "moved-from", json_object_get(before, "machine"));
    json_object_set_new(after, "changes",
                        report_is_certain(before) ? audit_differences(old_disks, new_disks)
                                                  : json_null());
    json_object_set(after, "unknown", json_object_get(before, "unknown"));
    if (disks) {
        *disks = g_steal_pointer(&new_disks);
    }
    return after;
}

/* What only virtlane's machine lacks says nothing about a release of QEMU. */
static json_t *add_input(json_t *report, const Guest *guest, const ConfigEntry *input)
{
    json_t *whole = json_pack("{s:o}", "source", json_text(input_path(input)));
    json_t *unsupported = json_array();

    if (!guest->qemu) {
        json_array_extend(unsupported, guest->config->unsupported);
        json_array_extend(unsupported, guest->lacking);
    }
    json_object_update(whole, report);
    json_object_set_new(whole, "unsupported", unsupported);
    json_object_set_new(whole, "skipped",
                        guest->qemu ? json_array() : json_incref(guest->config->skipped));
    return whole;
}

static Config *config_of_options(const Audit *audit)
{
    Config *config = config_new();

    config_append(config, audit->options);
    config->has_machine = true;
    if (audit->qemu) {
        input_resolve_globals(config);
    }
    return config;
}

json_t *audit_guest(const Audit *audit, const ConfigEntry *input, json_t **disks, Error **errp)
{
    g_autoptr(Config) config =
        input ? input_load(input, audit->options, false, errp) : config_of_options(audit);
    g_autoptr(Guest) guest = config ? audit_realize(audit, config, NULL, errp) : NULL;
    g_autoptr(json_t) report = NULL;

    if (!guest) {
        return NULL;
    }
    report = audit->move_to ? report_on_move(audit, guest, disks, errp) : report_on(guest, disks);
    return report && input ? add_input(report, guest, input) : g_steal_pointer(&report);
}
