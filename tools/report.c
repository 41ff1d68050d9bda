/*
 * Collects what a realized machine says about its queues, and warns of what is amiss.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/report.h"

#include "hw/core/machine-type.h"
#include "hw/core/queue-plan.h"
#include "util/fd-limit.h"

/* The standard streams, the main loop, KVM and its monitor. */
#define FDS_OF_PROCESS 16

void report_warn(json_t *report, const char *kind, const char *device, char *message, char *remedy)
{
    json_array_append_new(json_object_get(report, "warnings"),
                          json_pack("{s:s, s:s?, s:o, s:o}", "kind", kind, "device", device,
                                    "message", json_text(message), "remedy", json_text(remedy)));
    g_free(message);
    g_free(remedy);
}

static json_t *disks_of(const Device *controller)
{
    const GPtrArray *devices = controller->machine->devices;
    json_t *disks = json_array();

    for (unsigned i = 0; i < devices->len; i++) {
        const Device *dev = devices->pdata[i];

        if (dev->bus && dev->bus->parent == controller) {
            json_array_append_new(disks, json_string(dev->label));
        }
    }
    return disks;
}

static json_t *describe_device(const Device *dev)
{
    const QueuePlan *plan = dev->queues;

    return json_pack("{s:s, s:s, s:i, s:s, s:b, s:i, s:i, s:i, s:i, s:o}", "id", dev->label,
                     "driver", dev->type->name, "num-queues", plan->count, "origin",
                     queue_origin_name(plan->origin), "upper-bound", plan->upper_bound, "vectors",
                     plan->vectors, "queue-size", plan->queue_size, "fds", plan->fds, "threads",
                     plan->threads, "scsi-disks", disks_of(dev));
}

static char *remedy_for_pin(const Device *dev)
{
    const QueuePlan *plan = dev->queues;
    const MachineFamily *family = dev->machine->type->family;

    if (plan->origin != QUEUE_ORIGIN_MACHINE_TYPE) {
        return g_strdup_printf("remove %s%s=1 (libvirt: queues='1') for an automatic count",
                               plan->origin == QUEUE_ORIGIN_GLOBAL ? "the -global " : "",
                               plan->property);
    }
    return g_strdup_printf(
        "set %s=%u (libvirt: <driver queues='%u'/>), or move to %s%s, and restart the guest",
        plan->property, dev->machine->smp.cpus, dev->machine->smp.cpus,
        dev->type->bus == BUS_CCW ? family->own_type : family->prefix,
        dev->type->bus == BUS_CCW ? " under virtlane" : "5.2 or later");
}

static void warn_of_count(json_t *report, const Setup *setup, const Device *dev)
{
    const QueuePlan *plan = dev->queues;
    const CpuTopology *smp = &dev->machine->smp;
    unsigned cpus = smp->cpus + setup->config->hotplugged_cpus;
    bool pinned = !plan->automatic || plan->origin == QUEUE_ORIGIN_MACHINE_TYPE;

    if (pinned && plan->count == 1 && cpus > 1) {
        report_warn(report, "pinned", dev->label,
                    g_strdup_printf("pinned to one queue on %u vCPUs", cpus), remedy_for_pin(dev));
    } else if (plan->count > smp->max_cpus) {
        report_warn(report, "more-queues-than-vcpus", dev->label,
                    g_strdup_printf("more queues (%u) than vCPUs (%u)", plan->count, smp->max_cpus),
                    g_strdup_printf("remove %s (libvirt: queues): Linux uses one for each vCPU at "
                                    "most",
                                    plan->property));
    } else if (plan->origin == QUEUE_ORIGIN_VCPUS && plan->count < smp->max_cpus) {
        report_warn(report, "hotplug", dev->label,
                    g_strdup_printf("fewer queues (%u) than vCPUs (up to %u), because those that "
                                    "hotplug adds do not count",
                                    plan->count, smp->max_cpus),
                    g_strdup_printf("set %s=%u (libvirt: <driver queues='%u'/>)", plan->property,
                                    smp->max_cpus, smp->max_cpus));
    }
}

static void add_descriptors(json_t *report, const Setup *setup, unsigned of_devices)
{
    const Machine *machine = setup->machine;
    unsigned fds = FDS_OF_PROCESS + machine->smp.cpus + json_object_size(machine->drives) +
                   json_object_size(machine->chardevs) + of_devices;

    json_object_set_new(report, "fds", json_integer(fds));
    if (fds > FD_LIMIT_USUAL) {
        report_warn(report, "descriptors", NULL,
                    g_strdup_printf("about %u file descriptors, more than the usual limit of %u",
                                    fds, FD_LIMIT_USUAL),
                    g_strdup_printf("allow %u or more (ulimit -Hn, LimitNOFILE=, or max_files in "
                                    "libvirt's qemu.conf), or use fewer queues",
                                    fds));
    }
}

json_t *report_new(const Setup *setup)
{
    const Machine *machine = setup->machine;
    json_t *devices = json_array();
    json_t *report = json_pack("{s:o?, s:s, s:i, s:i, s:o, s:[]}", "name",
                               machine->name ? json_text(machine->name) : NULL, "machine",
                               machine_type_name(machine->type), "vcpus", machine->smp.cpus,
                               "max-vcpus", machine->smp.max_cpus, "devices", devices, "warnings");
    unsigned fds = 0;

    json_object_set_new(report, "board", json_string(machine->board->name));
    for (unsigned i = 0; i < machine->devices->len; i++) {
        const Device *dev = machine->devices->pdata[i];

        if (dev->queues) {
            json_array_append_new(devices, describe_device(dev));
            warn_of_count(report, setup, dev);
            fds += dev->queues->fds;
        }
    }
    add_descriptors(report, setup, fds);
    return report;
}
