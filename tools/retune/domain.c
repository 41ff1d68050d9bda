/*
 * Retunes one domain, and audits the result before anybody gets it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/queue-plan.h"
#include "system/input.h"
#include "system/qemu-releases.h"
#include "tools/audit/report.h"
#include "tools/retune/retune.h"

/* Whether the release alone decides if a QEMU has @type under this @name. */
static bool is_upstream(const char *name, const MachineType *type)
{
    return !qemu_name_is_unversioned(name) && !qemu_name_is_downstream(name, type);
}

/* The type to move to, or NULL. *@note may say why there is none. */
static char *choose_machine(const Audit *audit, const Guest *guest, DomainEditor *editor,
                            const char **note)
{
    g_autofree char *target = audit->move_to ? audit_move_target(audit, guest, note) : NULL;
    const MachineType *type = guest->setup->machine->type;
    const MachineType *wanted = target ? qemu_type_find(target, QEMU_NEWEST) : NULL;

    if (!target || !g_strcmp0(target, guest->type_name)) {
        return NULL;
    }
    if (!wanted ||
        wanted->family != (guest->type_is_unknown ? qemu_family(guest->type_name) : type->family)) {
        *note = "it is of another family, and stays";
    } else if (domain_editor_machine_is_overridden(editor)) {
        *note = "<qemu:commandline> names it, so it stays";
    } else if (audit->qemu && is_upstream(target, wanted) &&
               qemu_nearest_type(audit->qemu, wanted) != wanted) {
        *note = "the release of --qemu does not have the new type, so it stays";
    } else {
        *note = qemu_name_is_downstream(target, wanted) ||
                        (!guest->type_is_unknown && qemu_name_is_downstream(guest->type_name, type))
                    ? "check that its distribution's QEMU has the new type"
                    : NULL;
        return g_steal_pointer(&target);
    }
    return NULL;
}

/* Returns whether there was anything to set. */
static bool apply(DomainEditor *editor, const GArray *steps)
{
    bool any = false;

    for (unsigned i = 0; i < steps->len; i++) {
        const RetuneStep *step = &g_array_index(steps, RetuneStep, i);

        if (step->queues || step->vectors) {
            domain_editor_set_queues(editor, step->dev->label, step->dev->queues->property,
                                     step->queues, step->vectors);
            any = true;
        }
    }
    return any;
}

static json_t *audit_result(const Audit *audit, const char *path, const GByteArray *bytes,
                            Error **errp)
{
    g_autoptr(Config) config = input_load_domain(path, bytes, audit->options, errp);
    g_autoptr(Guest) guest = config ? audit_realize(audit, config, NULL, errp) : NULL;

    return guest ? report_new(guest) : NULL;
}

/* By their ids: a controller that libvirt would have added changes its place once it is written. */
static json_t *index_devices(json_t *report)
{
    json_t *index = json_object(), *device;
    size_t i;

    json_array_foreach (json_object_get(report, "devices"), i, device) {
        json_object_set(index, opts_text(device, "id"), device);
    }
    return index;
}

static bool check_result(const char *path, const GArray *steps, json_t *report, Error **errp)
{
    g_autoptr(json_t) results = index_devices(report);

    for (unsigned i = 0; i < steps->len; i++) {
        const RetuneStep *step = &g_array_index(steps, RetuneStep, i);
        json_t *device = json_object_get(results, step->dev->label);

        if ((step->queues && step->queues != report_number(device, "num-queues")) ||
            (step->vectors && step->vectors != report_number(device, "vectors"))) {
            return error_setg(errp, "%s: %s: something else in the domain undoes the new setting",
                              input_name(path), step->dev->label);
        }
    }
    return true;
}

static json_t *change_of(json_t *before, json_t *after, const char *key)
{
    return json_pack("{s:O?, s:O?}", "from", json_object_get(before, key), "to",
                     json_object_get(after, key));
}

static json_t *summarize_devices(json_t *before, json_t *after, const GArray *steps)
{
    g_autoptr(json_t) results = index_devices(after);
    json_t *list = json_array(), *device;
    size_t i;

    json_array_foreach (json_object_get(before, "devices"), i, device) {
        json_t *result = json_object_get(results, opts_text(device, "id"));

        json_array_append_new(
            list,
            json_pack("{s:O, s:O, s:O, s:O, s:o, s:o, s:s?}", "id", json_object_get(device, "id"),
                      "target", json_object_get(device, "target"), "alias",
                      json_object_get(device, "alias"), "line", json_object_get(device, "line"),
                      "num-queues", change_of(device, result, "num-queues"), "vectors",
                      change_of(device, result, "vectors"), "note",
                      i < steps->len ? g_array_index(steps, RetuneStep, i).note
                                     : "its queues are unknown"));
    }
    return list;
}

/* The notes of the devices say all that there is to say about their queues. */
static json_t *other_warnings(json_t *report)
{
    json_t *list = json_array(), *warning;
    size_t i;

    json_array_foreach (json_object_get(report, "warnings"), i, warning) {
        if (!json_object_get(json_object_get(warning, "fix"), "set")) {
            json_array_append(list, warning);
        }
    }
    return list;
}

static void warn_of_live_xml(json_t *summary)
{
    json_array_append_new(
        json_object_get(summary, "warnings"),
        json_pack("{s:s, s:n, s:s, s:s, s:{}}", "kind", "live-xml", "device", "message",
                  "this is a running guest's XML; to define it undoes the changes that wait for "
                  "its next start",
                  "remedy", "retune the output of 'virsh dumpxml --inactive --security-info'",
                  "fix"));
}

static json_t *summarize(const char *path, json_t *before, json_t *after, const GArray *steps,
                         const char *machine_note)
{
    json_t *machine = change_of(before, after, "machine-as-given");

    json_object_set_new(machine, "note", machine_note ? json_string(machine_note) : json_null());
    return json_pack("{s:o, s:O, s:b, s:o, s:o, s:O, s:o}", "source", json_text(path), "name",
                     json_object_get(before, "name"), "changed", before != after, "machine",
                     machine, "devices", summarize_devices(before, after, steps), "unknown",
                     json_object_get(after, "unknown"), "warnings", other_warnings(after));
}

GByteArray *retune_domain(const Audit *audit, const char *path, const GByteArray *bytes,
                          json_t **summary, Error **errp)
{
    g_autoptr(DomainEditor) editor = domain_editor_new(path, bytes, audit->options, errp);
    Config *config = editor ? domain_editor_config(editor) : NULL;
    g_autoptr(Guest) guest = config ? audit_realize(audit, config, NULL, errp) : NULL;
    const char *machine_note = NULL;
    g_autofree char *machine = guest ? choose_machine(audit, guest, editor, &machine_note) : NULL;
    g_autoptr(Guest) moved = machine ? audit_realize(audit, config, machine, errp) : NULL;
    g_autoptr(json_t) before = NULL, after = NULL;
    g_autoptr(GByteArray) result = NULL;
    g_autoptr(GArray) steps = NULL;
    bool has_settings;

    if (!guest || (machine && !moved)) {
        return NULL;
    }
    if (machine) {
        domain_editor_set_machine(editor, machine);
    }
    steps = retune_plan(guest, moved ?: guest, editor);
    has_settings = apply(editor, steps);
    result = domain_editor_finish(editor, errp);
    if (!result) {
        return NULL;
    }
    before = report_new(guest);
    if (has_settings) {
        after = audit_result(audit, path, result, errp);
    } else {
        after = moved ? report_new(moved) : json_incref(before);
    }
    if (!after || !check_result(path, steps, after, errp)) {
        return NULL;
    }
    *summary = summarize(path, before, after, steps, machine_note);
    if (result != bytes && domain_editor_is_live(editor)) {
        warn_of_live_xml(*summary);
    }
    return g_steal_pointer(&result);
}
