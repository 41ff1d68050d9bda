/*
 * Collects what a realized guest says about its queues.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/audit/report.h"

#include "hw/core/queue-plan.h"
#include "hw/pci/pci.h"
#include "system/input.h"

/* The standard streams, the main loop, KVM and its monitor. */
#define FDS_OF_PROCESS 16

const char *report_type_name(const Guest *guest)
{
    const ConfigEntry *entry = config_last(guest->config, SECTION_MACHINE, "type");

    return guest->type_is_unknown &&
                   json_object_get(guest->config->facts.confidential, entry->source)
               ? NULL
               : guest->type_name;
}

/* "id", and where a domain has the device. */
static json_t *identify(const Guest *guest, const char *id)
{
    json_t *device = json_pack("{s:s, s:n, s:n, s:n}", "id", id, "target", "alias", "line");

    json_object_update(device, json_object_get(guest->config->facts.places, id));
    return device;
}

/* A device that lacks the legacy interface says so with its revision. */
static const char *interface_mode(Device *dev)
{
    g_autoptr(json_t) legacy_only = device_prop_get(dev, "disable-modern", NULL);

    if (dev->type->bus != BUS_PCI) {
        return NULL;
    }
    if (json_is_true(legacy_only)) {
        return "legacy";
    }
    return container_of(dev, PCIDevice, dev)->config[PCI_REVISION_ID] ? "modern" : "transitional";
}

static void mark_unknown(json_t *device, bool count_is_known)
{
    json_object_update_new(device, json_pack("{s:n, s:n, s:n, s:n, s:n}", "vectors", "queue-size",
                                             "mode", "fds", "threads"));
    if (!count_is_known) {
        json_object_update_new(device, json_pack("{s:n, s:s, s:b}", "num-queues", "origin",
                                                 "unknown", "upper-bound", false));
    }
}

static json_t *describe_device(const Guest *guest, Device *dev)
{
    const QueuePlan *plan = dev->queues;
    json_t *device = identify(guest, dev->label);

    json_object_update_new(device,
                           json_pack("{s:s, s:i, s:s, s:b, s:i, s:i, s:s?, s:i, s:i, s:[], s:[]}",
                                     "driver", dev->type->name, "num-queues", plan->count, "origin",
                                     queue_origin_name(plan->origin), "upper-bound",
                                     plan->upper_bound, "vectors", plan->vectors, "queue-size",
                                     plan->queue_size, "mode", interface_mode(dev), "fds",
                                     plan->fds, "threads", plan->threads, "scsi-disks", "luns"));
    if (!guest_knows(guest, dev)) {
        mark_unknown(device, guest_knows_count(guest, dev));
    }
    return device;
}

/* Those that virtlane has no model of. @by_id has the others. */
static void add_unknown_devices(const Guest *guest, json_t *devices, json_t *by_id)
{
    json_t *item;
    size_t i;

    json_array_foreach (guest->config->facts.unknown, i, item) {
        const char *id = opts_text(item, "device");

        if (id && !json_object_get(by_id, id)) {
            json_t *device = identify(guest, id);

            json_object_update_new(device,
                                   json_pack("{s:s, s:[], s:[]}", "driver",
                                             opts_text(item, "driver"), "scsi-disks", "luns"));
            mark_unknown(device, false);
            json_array_append_new(devices, device);
        }
    }
}

static json_t *describe_devices(const Guest *guest)
{
    g_autoptr(json_t) by_id = json_object();
    json_t *devices = json_array();

    for (unsigned i = 0; i < guest->devices->len; i++) {
        Device *dev = guest->devices->pdata[i];
        const Device *parent = dev->bus ? dev->bus->parent : NULL;
        json_t *controller = parent ? json_object_get(by_id, parent->label) : NULL;

        if (dev->queues) {
            json_object_set_new(by_id, dev->label, describe_device(guest, dev));
            json_array_append(devices, json_object_get(by_id, dev->label));
        } else if (controller) {
            json_array_append_new(json_object_get(controller, "scsi-disks"),
                                  json_string(dev->label));
            json_array_append_new(json_object_get(controller, "luns"), identify(guest, dev->label));
        }
    }
    add_unknown_devices(guest, devices, by_id);
    return devices;
}

static json_t *list_unknown(const Guest *guest, bool has_devices)
{
    json_t *list = json_array(), *item;
    size_t i;

    json_array_foreach (guest->config->facts.unknown, i, item) {
        json_array_append(list, json_object_get(item, "message"));
    }
    if (guest->type_is_unknown && has_devices) {
        json_array_append_new(
            list, input_message(guest->config,
                                config_last(guest->config, SECTION_MACHINE, "type")->source,
                                "the machine type is not one that virtlane knows"));
    }
    return list;
}

static unsigned count_descriptors(const Guest *guest)
{
    const Machine *machine = guest->setup->machine;
    unsigned fds = FDS_OF_PROCESS + machine->smp.cpus + json_object_size(machine->drives) +
                   json_object_size(machine->chardevs);

    for (unsigned i = 0; i < guest->devices->len; i++) {
        const Device *dev = guest->devices->pdata[i];

        fds += dev->queues ? dev->queues->fds : 0;
    }
    return fds;
}

static json_t *text_or_null(const char *text)
{
    return text ? json_text(text) : json_null();
}

/* A default is no answer if what could not be read may have the setting. */
static void forget_defaults(json_t *report, const Guest *guest)
{
    if (guest->in_doubt && !guest->type_name) {
        json_object_set_new(report, "machine", json_null());
    }
    if (guest->in_doubt && !config_last(guest->config, SECTION_SMP, NULL)) {
        json_object_set_new(report, "vcpus", json_null());
        json_object_set_new(report, "max-vcpus", json_null());
    }
}

json_t *report_new(const Guest *guest)
{
    const Machine *machine = guest->setup->machine;
    const char *given = report_type_name(guest);
    json_t *devices = describe_devices(guest);
    unsigned fds = count_descriptors(guest);
    json_t *report = json_pack(
        "{s:o, s:s, s:o?, s:o, s:o, s:i, s:i, s:o, s:o, s:o, s:s, s:i}", "name",
        text_or_null(machine->name), "emulator", guest->as_qemu ? "qemu" : "virtlane",
        "qemu-version",
        guest->qemu ? json_sprintf("%u.%u", VERSION_MAJOR(guest->qemu), VERSION_MINOR(guest->qemu))
                    : NULL,
        "machine", text_or_null(guest->type_is_unknown ? given : machine->type->name),
        "machine-as-given", text_or_null(given), "vcpus", machine->smp.cpus, "max-vcpus",
        machine->smp.max_cpus, "devices", devices, "unknown",
        list_unknown(guest, json_array_size(devices)), "warnings", report_warnings(guest, fds),
        "board", machine->board->name, "fds", fds);

    forget_defaults(report, guest);
    return report;
}
