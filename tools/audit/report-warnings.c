/*
 * Warns of what is amiss in a realized guest. Each warning has its remedy as text and as data.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/qemu-releases.h"
#include "tools/audit/queue-goal.h"
#include "tools/audit/report.h"
#include "util/fd-limit.h"

#define FIRST_WITH_AUTO_QUEUES QEMU_VERSION(5, 2)
/* A count that was set is too low from this many vCPUs for each queue on. */
#define CROWDED 4

/* QEMU cut a longer serial short until this release, and refuses it since. */
#define FIRST_STRICT_SERIAL QEMU_VERSION(9, 1)
#define SERIAL_MAX 36
#define SERIAL_AS_ID_MAX 20

/* Takes the last three. @device may be NULL. */
static void warn(json_t *list, const char *kind, const char *device, char *message, char *remedy,
                 json_t *fix)
{
    json_array_append_new(list, json_pack("{s:s, s:s?, s:o, s:o, s:o}", "kind", kind, "device",
                                          device, "message", json_text(message), "remedy",
                                          json_text(remedy), "fix", fix));
    g_free(message);
    g_free(remedy);
}

/* ---- Queues ---- */

static FixTarget target_of(const Guest *guest, const Device *dev)
{
    return (FixTarget){ dev->type->name,
                        json_object_get(guest->config->facts.overridden, dev->label) };
}

static json_t *fix_for_more_queues(const Guest *guest, const Device *dev)
{
    unsigned queues = goal_queues(dev);
    json_t *fix = json_object();

    fix_set(fix, target_of(guest, dev), dev->queues->property, json_integer(queues));
    if (goal_lacks_vectors(dev, queues)) {
        fix_set(fix, target_of(guest, dev), "vectors", json_integer(goal_vectors(dev, queues)));
    }
    return fix;
}

/* The first of its family that has an automatic count, or NULL. */
static const MachineType *type_without_pin(const Device *dev)
{
    const MachineFamily *family = dev->machine->type->family;

    if (dev->queues->origin != QUEUE_ORIGIN_MACHINE_TYPE || dev->type->bus != BUS_PCI ||
        !family->prefix) {
        return NULL;
    }
    return qemu_family_type(family, FIRST_WITH_AUTO_QUEUES);
}

static void warn_of_pin(json_t *list, const Guest *guest, const Device *dev, unsigned cpus)
{
    const MachineType *later = type_without_pin(dev);
    json_t *fix = fix_for_more_queues(guest, dev);
    g_autofree char *setting = fix_format(fix), *move = NULL;

    /* A distribution's QEMU need not have the types of upstream. */
    if (later && qemu_name_is_downstream(guest->type_name, dev->machine->type)) {
        move = g_strdup(", or move to a type of QEMU 5.2 or later");
    } else if (later) {
        move = g_strdup_printf(", or move to %s or later", later->name);
        json_object_set_new(fix, "or-machine", json_string(later->name));
    }
    warn(list, "pinned", dev->label, g_strdup_printf("pinned to one queue on %u vCPUs", cpus),
         g_strdup_printf("%s%s; it takes a cold start", setting, move ?: ""), fix);
}

/* Takes @message. */
static void warn_of_few(json_t *list, const Guest *guest, const char *kind, const Device *dev,
                        char *message)
{
    json_t *fix = fix_for_more_queues(guest, dev);

    warn(list, kind, dev->label, message, fix_format(fix), fix);
}

static void warn_of_excess(json_t *list, const Guest *guest, const Device *dev)
{
    unsigned cpus = dev->machine->smp.max_cpus;
    json_t *fix = json_object();
    g_autofree char *setting = NULL;

    fix_set(fix, target_of(guest, dev), dev->queues->property, json_integer(cpus));
    setting = fix_format(fix);
    warn(list, "more-queues-than-vcpus", dev->label,
         g_strdup_printf("more queues (%u) than vCPUs (%u)", dev->queues->count, cpus),
         g_strdup_printf("%s: Linux uses one for each vCPU at most", setting), fix);
}

static void warn_of_count(json_t *list, const Guest *guest, const Device *dev)
{
    const QueuePlan *plan = dev->queues;
    const CpuTopology *smp = &dev->machine->smp;
    unsigned cpus = smp->cpus + guest->config->hotplugged_cpus, goal = goal_queues(dev);
    bool by_type = plan->origin == QUEUE_ORIGIN_MACHINE_TYPE;

    if (plan->count > smp->max_cpus) {
        warn_of_excess(list, guest, dev);
    } else if (plan->count >= goal) {
        return;
    } else if ((!plan->automatic || by_type) && plan->count == 1 && cpus > 1) {
        warn_of_pin(list, guest, dev, cpus);
    } else if (by_type || plan->origin == QUEUE_ORIGIN_VCPUS) {
        warn_of_few(list, guest, "hotplug", dev,
                    g_strdup_printf("fewer queues (%u) than vCPUs (up to %u), because those that "
                                    "hotplug adds do not count",
                                    plan->count, smp->max_cpus));
    } else if (!plan->automatic && plan->count * CROWDED <= MIN(cpus, goal)) {
        warn_of_few(list, guest, "few-queues", dev,
                    g_strdup_printf("only %u queues for %u vCPUs", plan->count, cpus));
    }
}

static void warn_of_vectors(json_t *list, const Guest *guest, const Device *dev)
{
    const QueuePlan *plan = dev->queues;
    unsigned needed = goal_vectors(dev, plan->count);
    json_t *fix;

    if (goal_lacks_vectors(dev, plan->count)) {
        fix = json_object();
        fix_set(fix, target_of(guest, dev), "vectors", json_integer(needed));
        warn(list, "few-vectors", dev->label,
             g_strdup_printf("its %u queues share one interrupt: it has %u vectors, and needs %u",
                             plan->count, plan->vectors, needed),
             fix_format(fix), fix);
    }
}

static void warn_of_descriptors(json_t *list, unsigned fds)
{
    if (fds > FD_LIMIT_USUAL) {
        warn(list, "descriptors", NULL,
             g_strdup_printf("about %u file descriptors, more than the usual limit of %u", fds,
                             FD_LIMIT_USUAL),
             g_strdup_printf("allow %u or more (ulimit -Hn, LimitNOFILE=, or max_files in "
                             "libvirt's qemu.conf), or use fewer queues",
                             fds),
             json_pack("{s:i}", "max-files", fds));
    }
}

/* ---- What a QEMU refuses ---- */

static void warn_of_serial(json_t *list, const Guest *guest, json_t *opts)
{
    const char *serial = opts_text(opts, "serial"), *driver = opts_text(opts, "driver");
    int limit = json_object_get(opts, "device_id") ? SERIAL_MAX : SERIAL_AS_ID_MAX;
    g_autofree char *id = NULL;
    json_t *fix;

    if (!serial || g_strcmp0(driver, "scsi-hd") != 0 || strlen(serial) <= (size_t)limit) {
        return;
    }
    id = opts_text(opts, "id") ? g_utf8_make_valid(opts_text(opts, "id"), -1) : NULL;
    fix = json_pack("{s:i}", "max-serial-length", limit);
    warn(list, "long-serial", id,
         g_strdup_printf("its serial has %zu characters; QEMU 9.1 and later refuse more than %d%s",
                         strlen(serial), limit,
                         guest->qemu >= FIRST_STRICT_SERIAL ? ", so the guest cannot start" : ""),
         g_strdup_printf("shorten it to %d, and check what the guest mounts by /dev/disk/by-id",
                         limit),
         fix);
}

static void warn_of_refusals(json_t *list, const Guest *guest)
{
    const GPtrArray *entries = guest->config->entries[SECTION_DEVICE];
    json_t *text;
    size_t i;

    for (i = 0; i < entries->len; i++) {
        warn_of_serial(list, guest, ((ConfigEntry *)entries->pdata[i])->opts);
    }
    json_array_foreach (guest->config->facts.refusals, i, text) {
        warn(list, "refused-option", NULL, g_strdup(json_string_value(text)),
             g_strdup("set the property on the device itself (libvirt: <qemu:override>)"),
             json_object());
    }
}

/* ---- The machine type ---- */

static json_t *fix_by_move(const MachineType *type)
{
    return json_pack("{s:s}", "machine", type->name);
}

static void warn_unversioned(json_t *list, const Guest *guest)
{
    const char *name = guest->type_name;
    const MachineType *type = qemu_type_find(name, guest->qemu ?: QEMU_NEWEST);

    warn(list, "unversioned-machine", NULL,
         g_strdup_printf("the machine type '%s' has no version, so an upgrade can change the disks",
                         name ?: "pc"),
         g_strdup_printf("name the versioned type that the guest runs on now, in the form %s",
                         type->name),
         guest->qemu ? fix_by_move(type) : json_object());
}

static void warn_unknown(json_t *list, const Guest *guest)
{
    const char *name = report_type_name(guest);

    warn(list, "unknown-machine", NULL,
         name ? g_strdup_printf("the machine type '%s' is unknown", name)
              : g_strdup("the machine type is unknown"),
         g_strdup("check its spelling; -M TYPE answers for the type that it was made from"),
         json_object());
}

static void warn_if_missing(json_t *list, const Guest *guest)
{
    const MachineType *type = guest->setup->machine->type;
    const MachineType *nearest = qemu_nearest_type(guest->qemu, type);
    bool downstream = qemu_name_is_downstream(guest->type_name, type);

    if (nearest != type || downstream) {
        warn(list, "missing-machine", NULL,
             g_strdup_printf("%sQEMU %u.%u does not have the machine type %s, so the guest cannot "
                             "start there or migrate there",
                             downstream ? "upstream " : "", VERSION_MAJOR(guest->qemu),
                             VERSION_MINOR(guest->qemu), guest->type_name),
             g_strdup_printf("%smove it to %s; --machine %s shows what that changes",
                             downstream ? "keep it on a QEMU of its distribution, or " : "",
                             nearest->name, nearest->name),
             fix_by_move(nearest));
    }
}

static void warn_of_type(json_t *list, const Guest *guest)
{
    const char *name = guest->type_name;

    if (guest->type_is_unknown) {
        warn_unknown(list, guest);
    } else if (!qemu_name_is_unversioned(name)) {
        if (guest->qemu) {
            warn_if_missing(list, guest);
        }
    } else if (name ? guest->type_is_imported ||
                          (strcmp(name, "virtlane") != 0 &&
                           strcmp(name, guest->setup->machine->type->name) != 0)
                    : guest->type_is_imported && !guest->in_doubt) {
        warn_unversioned(list, guest);
    }
}

json_t *report_warnings(const Guest *guest, unsigned fds)
{
    json_t *list = json_array();

    for (unsigned i = 0; i < guest->devices->len; i++) {
        const Device *dev = guest->devices->pdata[i];

        if (dev->queues && guest_knows(guest, dev)) {
            warn_of_count(list, guest, dev);
            warn_of_vectors(list, guest, dev);
        }
    }
    warn_of_descriptors(list, fds);
    warn_of_refusals(list, guest);
    warn_of_type(list, guest);
    return list;
}
