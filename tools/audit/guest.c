/*
 * Realizes a guest for the audit.
 *
 * An input was written for QEMU, which takes more than virtlane's machine does: other buses, other
 * slots, longer names. None of that changes a disk's queues. So a device that is refused gets a
 * second try on a spare machine, with only the properties that do.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/audit/guest.h"

#include "hw/core/abi.h"
#include "hw/core/queue-plan.h"
#include "hw/pci/bus.h"
#include "system/drive.h"
#include "system/input.h"

#define HEX 16
#define LAST_WITH_SCSI_FEATURE QEMU_VERSION(2, 4)

/* What decides queues, vectors and the interface, and what no QEMU would start without. */
static const char *const essentials[] = {
    "driver",
    "id",
    "drive",
    "chardev",
    "wwpn",
    "iothread",
    "num-queues",
    "num_queues",
    "queue-size",
    "virtqueue_size",
    "vectors",
    "disable-legacy",
    "disable-modern",
    QUEUE_SOFT_CAP_PROPERTY,
    NULL,
};

static Device *make_device(Guest *guest, Machine *machine, json_t *opts, Error **errp)
{
    Device *dev = device_new(machine, opts, errp);

    if (dev && !dev->id) { /* both machines would count from 0 */
        g_free(dev->label);
        dev->label = g_strdup_printf(
            "%s#%d", dev->type->name,
            (int)json_integer_value(json_object_get(guest->anonymous, dev->type->name)));
    }
    return dev;
}

/* Takes @dev, which may be NULL. */
static bool add_device(Guest *guest, Device *dev, Error **errp)
{
    if (!dev || !device_realize(dev, errp)) {
        g_clear_pointer(&dev, device_free);
        return false;
    }
    if (!dev->id) {
        json_int_t count = json_integer_value(json_object_get(guest->anonymous, dev->type->name));

        json_object_set_new(guest->anonymous, dev->type->name, json_integer(count + 1));
    }
    g_ptr_array_add(guest->devices, dev);
    return true;
}

/* ---- The second try ---- */

/* The small board has PCI and virtio-mmio, and with no bridge on it, no slot is spoken for. */
static Machine *spare_machine(Guest *guest)
{
    if (!guest->spare) {
        guest->spare_type = *guest->setup->machine->type;
        guest->spare_type.board = BOARD_SMALL;
        guest->spare = setup_new(guest->config, &guest->spare_type, false, NULL);
    }
    return guest->spare ? guest->spare->machine : NULL;
}

/* As pci_describe() has it. */
static json_t *describe_addr(json_t *addr)
{
    unsigned devfn = (uint8_t)json_integer_value(addr);
    char *end;

    if (json_is_string(addr)) {
        devfn = (uint8_t)g_ascii_strtoull(json_string_value(addr), &end, HEX) * PCI_FUNCTIONS;
        devfn += *end == '.' ? (uint8_t)g_ascii_strtoull(end + 1, NULL, HEX) : 0;
    }
    return json_sprintf("%02x.%x", devfn / PCI_FUNCTIONS, devfn % PCI_FUNCTIONS);
}

/* Move all but the essentials out of @opts. They are typed as in a device, if one takes them. */
static json_t *take_rest(Machine *machine, json_t *opts, const DeviceType *type, bool express)
{
    Device *whole = device_new(machine, opts, NULL);
    json_t *rest = json_object(), *value;
    const char *name;
    void *next;

    json_object_foreach_safe (opts, next, name, value) {
        if (!g_strv_contains(essentials, name) &&
            (type->bus != BUS_SCSI || strcmp(name, "bus") != 0)) {
            json_t *typed = !strcmp(name, "addr") ? describe_addr(value)
                            : whole               ? device_prop_get(whole, name, NULL)
                                                  : NULL;

            if (!typed) {
                typed = json_is_string(value) ? json_text(json_string_value(value))
                                              : json_incref(value);
            }
            json_object_set_new(rest, name, typed);
            json_object_del(opts, name);
        }
    }
    if (!json_object_get(rest, "addr")) {
        json_object_set_new(rest, "addr", express ? describe_addr(NULL) : json_null());
    }
    g_clear_pointer(&whole, device_free);
    return rest;
}

/* Behind an Express port, "auto" leaves the legacy interface out. */
static Device *make_express_device(Guest *guest, Machine *machine, json_t *opts, Error **errp)
{
    Device *dev = make_device(guest, machine, opts, errp);
    g_autoptr(json_t) setting = dev ? device_prop_get(dev, "disable-legacy", NULL) : NULL;

    if (g_strcmp0(json_string_value(setting), "auto") != 0 ||
        g_str_has_suffix(dev->type->name, "-transitional")) {
        return dev;
    }
    device_free(dev);
    opts_set_text(opts, "disable-legacy", "on");
    return make_device(guest, machine, opts, errp);
}

static bool add_essentials(Guest *guest, Machine *home, json_t *given, const DeviceType *type,
                           Error **errp)
{
    Machine *machine = type->bus == BUS_PCI || type->bus == BUS_MMIO ? spare_machine(guest) : home;
    bool express = json_object_get(guest->express_buses, opts_text(given, "bus"));
    g_autoptr(json_t) opts = json_copy(given), rest = NULL;
    Device *dev;

    if (!machine) {
        return false;
    }
    rest = take_rest(machine, opts, type, express);
    dev = (express ? make_express_device : make_device)(guest, machine, opts, errp);
    if (!add_device(guest, dev, errp)) {
        return false;
    }
    json_object_set(guest->as_given, dev->label, rest);
    return true;
}

/* The spare machine, if that has the device's controller. Or its id, so that this is refused. */
static Machine *home_of(const Guest *guest, json_t *opts)
{
    Machine *first = guest->setup->machine, *spare = guest->spare ? guest->spare->machine : NULL;
    const char *id = opts_text(opts, "id"), *bus = opts_text(opts, "bus");
    const DeviceType *type = device_type_find(opts_text(opts, "driver") ?: "", NULL);

    if (!spare || (id && machine_find_device(first, id, NULL))) {
        return first;
    }
    return (id && machine_find_device(spare, id, NULL)) ||
                   (type && type->bus == BUS_SCSI && !machine_find_bus(first, BUS_SCSI, bus) &&
                    machine_find_bus(spare, BUS_SCSI, bus))
               ? spare
               : first;
}

/* A machine that is as large as one may be has refused the device for that. */
static bool gets_second_try(Machine *home, json_t *opts)
{
    const char *id = opts_text(opts, "id");

    return home->buses->len < PCI_BUSES && !(id && machine_find_device(home, id, NULL));
}

static bool realize_options(Guest *guest, const ConfigEntry *entry, json_t *opts, Error **errp)
{
    const char *driver = opts_text(opts, "driver") ?: "";
    Machine *home = home_of(guest, opts);
    g_autoptr(Error) first = NULL;
    const DeviceType *type;

    if (!strcmp(driver, "pcie-root-port")) {
        json_object_set_new(guest->express_buses, opts_text(opts, "id"), json_true());
    }
    if (add_device(guest, make_device(guest, home, opts, &first), &first)) {
        return true;
    }
    type = device_type_resolve(home->type, driver, NULL);
    if (entry->imported && type && gets_second_try(home, opts) &&
        (type->category == DEVICE_CATEGORY_BRIDGE ||
         add_essentials(guest, home, opts, type, errp))) {
        json_array_append_new(guest->lacking,
                              input_message(guest->config, entry->source, first->message));
        return true;
    }
    error_propagate(errp, g_steal_pointer(&first));
    return false;
}

/* ---- The guest ---- */

static bool realize_device_entry(void *guest, const ConfigEntry *entry, Error **errp)
{
    return realize_options(guest, entry, entry->opts, errp);
}

static bool realize_drive_entry(void *opaque, const ConfigEntry *entry, Error **errp)
{
    Guest *guest = opaque;
    g_autoptr(json_t) devices =
        drive_devices(setup_drive(guest->setup, entry), guest->setup->machine);

    for (size_t i = 0; i < json_array_size(devices); i++) {
        if (!realize_options(guest, entry, json_array_get(devices, i), errp)) {
            return false;
        }
    }
    return true;
}

static void note_doubts(Guest *guest)
{
    json_t *item;
    size_t i;

    json_array_foreach (guest->config->facts.unknown, i, item) {
        guest->in_doubt |= !opts_text(item, "device");
        json_object_set_new(guest->unknown_ids, opts_text(item, "device"), json_true());
    }
}

bool guest_realize(Guest *guest, const MachineType *type, Error **errp)
{
    const Config *config = guest->config;
    ObjectSet *outer;
    bool ok;

    guest->devices = g_ptr_array_new();
    guest->lacking = json_array();
    guest->as_given = json_object();
    guest->express_buses = json_object();
    guest->unknown_ids = json_object();
    guest->anonymous = json_object();
    note_doubts(guest);
    guest->setup = setup_new(guest->config, type, false, errp);
    if (!guest->setup) {
        return input_conceal(config, errp);
    }
    outer = object_set_select(guest->setup->objects);
    ok = config_foreach(config, SECTION_DEVICE, realize_device_entry, guest, errp) &&
         config_foreach(config, SECTION_DRIVE, realize_drive_entry, guest, errp);
    object_set_select(outer);
    return ok || input_conceal(config, errp);
}

void guest_free(Guest *guest)
{
    g_clear_pointer(&guest->spare, setup_free);
    g_clear_pointer(&guest->setup, setup_free);
    g_clear_pointer(&guest->devices, g_ptr_array_unref);
    json_decref(guest->lacking);
    json_decref(guest->as_given);
    json_decref(guest->express_buses);
    json_decref(guest->unknown_ids);
    json_decref(guest->anonymous);
    g_free(guest);
}

bool guest_knows(const Guest *guest, const Device *dev)
{
    return !guest->in_doubt && !guest->type_is_unknown &&
           !json_object_get(guest->unknown_ids, dev->label);
}

bool guest_knows_count(const Guest *guest, const Device *dev)
{
    QueueOrigin origin = dev->queues->origin;

    if (json_object_get(guest->unknown_ids, dev->label)) {
        return false;
    }
    return guest_knows(guest, dev) || origin == QUEUE_ORIGIN_EXPLICIT ||
           (!guest->in_doubt && (origin == QUEUE_ORIGIN_GLOBAL ||
                                 (dev->type->bus == BUS_MMIO && origin == QUEUE_ORIGIN_TRANSPORT)));
}

/* ---- What the guest sees ---- */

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

static json_t *describe_disk(const Guest *guest, Device *dev)
{
    json_t *abi = abi_describe_device(dev);

    json_object_update_existing(abi, json_object_get(guest->as_given, dev->label));
    json_object_update(abi, json_object_get(guest->config->dropped, dev->label));
    /* No line of the compat table can say this, since virtlane has no such feature. */
    if (dev->machine->type->version <= LAST_WITH_SCSI_FEATURE &&
        device_type_find_prop(dev->type, "scsi", NULL) && !device_prop_origin(dev, "scsi")) {
        json_object_set_new(abi, "scsi", json_true());
    }
    return abi;
}

json_t *guest_describe_disks(const Guest *guest)
{
    g_autoptr(json_t) read_only = read_only_by_name(guest->setup);
    json_t *devices = json_object();

    for (unsigned i = 0; i < guest->devices->len; i++) {
        Device *dev = guest->devices->pdata[i];
        g_autoptr(json_t) drive = device_prop_get(dev, "drive", NULL);
        json_t *abi;

        if (!dev->queues && !drive) {
            continue;
        }
        abi = describe_disk(guest, dev);
        if (drive) {
            json_object_set_new(abi, "read-only",
                                json_boolean(opts_is_on(read_only, json_string_value(drive))));
        }
        json_object_set_new(devices, dev->label, abi);
    }
    return json_pack("{s:o, s:O}", "devices", devices, "overridden",
                     guest->config->facts.overridden);
}
