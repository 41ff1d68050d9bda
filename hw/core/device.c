/*
 * The registry of device types, and the life of a device.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/device-props.h"
#include "util/event.h"
#include "util/trace.h"

#define SCSI_DEVICES_MAX 65536
#define OTHER_DEVICES_MAX 4096

typedef struct DeviceNames {
    char *driver, *id, *bus;
} DeviceNames;

const Prop device_name_props[] = {
    PROP(STRING, "driver", DeviceNames, driver, NULL, "the type of the device", .required = true),
    PROP(STRING, "id", DeviceNames, id, NULL, "its name in messages and QMP"),
    PROP(STRING, "bus", DeviceNames, bus, NULL, "the bus that it sits on"),
    {},
};

static const char *const bus_kind_names[] = {
    [BUS_NONE] = "board",
    [BUS_PCI] = "PCI",
    [BUS_SCSI] = "SCSI",
    [BUS_MMIO] = "virtio-mmio",
    [BUS_CCW] = "CCW",
    [BUS_IDE] = "IDE",
    [BUS_VIRTIO_SERIAL] = "virtio-serial",
};

static const EventType events[] = {
    { "DEVICE_DELETED",
      PROP_TABLE(MEMBER_OPT(STRING, "device", "its id"), MEMBER(STRING, "path", "its path")),
      "An unplugged device is gone." },
    {},
};

EVENT_REGISTER(events)

Turn machine_turn;

static GPtrArray *type_table(void)
{
    static GPtrArray *types;

    if (!types) {
        types = g_ptr_array_new();
    }
    return types;
}

const GPtrArray *device_types(void)
{
    return type_table();
}

void device_type_register(const DeviceType *type)
{
    GPtrArray *types = type_table();
    unsigned at = 0;

    while (at < types->len && strcmp(((DeviceType *)types->pdata[at])->name, type->name) < 0) {
        at++;
    }
    g_ptr_array_insert(types, (int)at, (DeviceType *)type);
}

static const DeviceType *type_by_name(const char *name)
{
    for (unsigned i = 0; i < device_types()->len; i++) {
        const DeviceType *type = device_types()->pdata[i];

        if (!strcmp(type->name, name)) {
            return type;
        }
    }
    return NULL;
}

const DeviceType *device_type_find(const char *name, Error **errp)
{
    const DeviceType *type = type_by_name(name);
    g_autofree const char **names = NULL;

    if (type || !errp) {
        return type;
    }
    if (!strcmp(name, "ide-hd")) {
        error_set(errp, 0, "ide-hd is not supported: there are no IDE or SATA hard disks");
        error_append_hint(errp, "use virtio-blk, or scsi-hd on virtio-scsi");
        return NULL;
    }
    names = g_new0(const char *, device_types()->len + 1);
    for (unsigned i = 0; i < device_types()->len; i++) {
        names[i] = ((DeviceType *)device_types()->pdata[i])->name;
    }
    error_set(errp, 0, "there is no device type '%s'", name);
    if (!names[0] || !error_suggest(errp, name, names)) {
        error_append_hint(
            errp, "virtlane has virtio devices and few others; -device help lists the types");
    }
    return NULL;
}

const DeviceType *device_type_resolve(const MachineType *machine_type, const char *name,
                                      Error **errp)
{
    static const char *const aliases[] = {
        "virtio-blk", "virtio-scsi", "virtio-serial", "virtio-balloon", "virtio-net",
        "virtio-rng", NULL
    };
    g_autofree char *full = NULL;

    if (!g_strv_contains(aliases, name)) {
        return device_type_find(strcmp(name, "ahci") ? name : "ich9-ahci", errp);
    }
    full = g_strconcat(name, "-", machine_type->family->transport, NULL);
    return device_type_find(full, errp);
}

const char *bus_kind_name(BusKind kind)
{
    return bus_kind_names[kind];
}

static bool check_id(Machine *machine, const char *id, Error **errp)
{
    if (!g_ascii_isalpha(id[0]) || id[strspn(id, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-._")]) {
        error_set(errp, 0, "'%s' is not a valid id", id);
        error_append_hint(errp, "start with a letter, and use letters, digits, '-', '.' and '_'");
        return false;
    }
    if (machine_find_device(machine, id, NULL)) {
        error_set(errp, 0, "there is already a device with the id '%s'", id);
        error_append_hint(errp, "give each device an id of its own");
        return false;
    }
    return true;
}

/* No id has a '#', so a label names one device only. The latest of a type has the highest. */
static char *make_label(Machine *machine, const DeviceType *type)
{
    g_autofree char *prefix = g_strconcat(type->name, "#", NULL);
    uint64_t number;

    for (unsigned i = machine->devices->len; i-- > 0;) {
        const Device *other = machine->devices->pdata[i];

        if (g_str_has_prefix(other->label, prefix) &&
            parse_uint(other->label + strlen(prefix), &number)) {
            return g_strdup_printf("%s%" PRIu64, prefix, number + 1);
        }
    }
    return g_strconcat(prefix, "0", NULL);
}

char *device_path(const Device *dev, const char *child)
{
    return g_strconcat(dev->id ? DEVICE_PATH_NAMED : DEVICE_PATH_ANONYMOUS, dev->label, child,
                       NULL);
}

static void emit_deleted(const Device *dev)
{
    g_autofree char *path = device_path(dev, "");

    event_emit("DEVICE_DELETED", json_pack("{s:s*, s:s}", "device", dev->id, "path", path));
}

static void release(Device *dev, bool announce);

/* Whoever has the turn may release it while the main loop waits for that. */
static Device *unplugging;

static void unplug_work_fn(Work *work)
{
    unplugging = container_of(work, Device, unplug_work);
    TAKE_TURN(&machine_turn);

    if (unplugging) {
        release(unplugging, true);
    }
}

static Device *device_alloc(Machine *machine, const DeviceType *type, char *label)
{
    Device *dev = g_malloc0(type->size);

    dev->type = type;
    dev->machine = machine;
    dev->label = label;
    dev->origins = g_hash_table_new(g_str_hash, g_str_equal);
    dev->unplug_work.fn = unplug_work_fn;
    return dev;
}

static Device *device_alloc_named(Machine *machine, DeviceNames *names, Error **errp)
{
    const DeviceType *type = device_type_resolve(machine->type, names->driver, errp);
    Device *dev;

    if (!type || (names->id && !check_id(machine, names->id, errp))) {
        return NULL;
    }
    dev = device_alloc(machine, type, names->id ? g_strdup(names->id) : make_label(machine, type));
    dev->id = g_steal_pointer(&names->id);
    dev->bus_name = g_steal_pointer(&names->bus);
    return dev;
}

Device *device_new(Machine *machine, json_t *opts, Error **errp)
{
    g_autoptr(json_t) rest = json_copy(opts);
    DeviceNames names = { 0 };
    Device *dev = NULL;

    if (props_take(device_name_props, &names, rest, errp)) {
        dev = device_alloc_named(machine, &names, errp);
    }
    props_free(device_name_props, &names);
    if (dev && !device_props_init(dev, rest, errp)) {
        g_clear_pointer(&dev, device_free);
    }
    return dev;
}

bool device_probe(Device *dev, Error **errp)
{
    return !dev->type->probe || dev->type->probe(dev, errp);
}

static void hint_at_buses(const Device *dev, Error **errp)
{
    g_autoptr(GString) names = g_string_new(NULL);
    const GPtrArray *buses = dev->machine->buses;

    for (unsigned i = 0; i < buses->len; i++) {
        const Bus *bus = buses->pdata[i];

        if (bus->kind == dev->type->bus) {
            g_string_append_printf(names, "%s%s", names->len ? ", " : "", bus->name);
        }
    }
    if (names->len) {
        error_append_hint(errp, "the %s buses so far: %s", bus_kind_name(dev->type->bus),
                          names->str);
    }
    if (dev->type->bus == BUS_SCSI) {
        error_append_hint(errp, "put the controller, such as -device virtio-scsi,id=scsi0, before "
                                "its disks; its bus is scsi0.0");
    } else if (dev->type->bus == BUS_MMIO) {
        error_append_hint(errp, "only the small board has one: give -machine virtlane, or "
                                "board=small; virtio-blk and virtio-scsi fit any machine");
    } else if (dev->type->bus == BUS_IDE) {
        error_append_hint(errp, "q35 has ide.0 to ide.5, and -device ich9-ahci,id=ID adds ID.0 to "
                                "ID.5; or use scsi-cd");
    } else if (dev->type->bus == BUS_VIRTIO_SERIAL) {
        error_append_hint(errp, "put the controller, such as -device virtio-serial,id=ser0, before "
                                "its ports; its bus is ser0.0");
    } else if (names->len) {
        error_append_hint(errp, "a bridge has to come before the devices behind it");
    } else {
        error_append_hint(errp, "virtio-blk and virtio-scsi name the devices that fit the machine");
    }
}

static bool find_bus(Device *dev, Error **errp)
{
    BusKind kind = dev->type->bus;

    if (kind == BUS_NONE) {
        return !dev->bus_name || error_setg(errp, "%s takes no bus", dev->type->name);
    }
    dev->bus = machine_find_bus(dev->machine, kind, dev->bus_name);
    if (dev->bus) {
        return true;
    }
    if (dev->bus_name) {
        error_set(errp, 0, "there is no %s bus '%s'", bus_kind_name(kind), dev->bus_name);
    } else {
        error_set(errp, 0, "there is no %s bus for %s", bus_kind_name(kind), dev->type->name);
    }
    hint_at_buses(dev, errp);
    return false;
}

static bool check_room(const Device *dev, Error **errp)
{
    const Machine *machine = dev->machine;

    if (dev->type->bus == BUS_SCSI) {
        return machine->scsi_devices < SCSI_DEVICES_MAX ||
               error_setg(errp, "a machine has %d SCSI disks at most", SCSI_DEVICES_MAX);
    }
    if (machine->devices->len - machine->scsi_devices == OTHER_DEVICES_MAX) {
        error_set(errp, 0, "a machine has %d virtio devices and bridges at most",
                  OTHER_DEVICES_MAX);
        error_append_hint(errp, "one virtio-scsi controller carries thousands of disks");
        return false;
    }
    return true;
}

static bool place_and_realize(Device *dev, Error **errp)
{
    return find_bus(dev, errp) && (!dev->type->realize || dev->type->realize(dev, errp));
}

bool device_add_to_board(Machine *machine, const DeviceType *type, const void *wiring, Error **errp)
{
    Device *dev = device_alloc(machine, type, g_strconcat("board/", type->name, NULL));

    dev->wiring = wiring;
    g_ptr_array_add(machine->board_devices, dev);
    return device_props_init(dev, NULL, errp) && place_and_realize(dev, errp);
}

bool device_realize(Device *dev, Error **errp)
{
    Machine *machine = dev->machine;

    if (!check_room(dev, errp) || !place_and_realize(dev, errp)) {
        return false;
    }
    g_ptr_array_add(machine->devices, dev);
    g_hash_table_insert(machine->by_label, dev->label, dev);
    machine->scsi_devices += dev->type->bus == BUS_SCSI;
    return true;
}

bool device_start(Device *dev, Error **errp)
{
    TAKE_TURN(&dev->turn);

    dev->started = !dev->type->start || dev->type->start(dev, errp);
    TRACE(device_start, dev->label, dev->started);
    return dev->started;
}

/* A child comes after its parent. */
static Device *last_child(const Device *dev)
{
    const GPtrArray *devices = dev->machine->devices;

    for (unsigned i = devices->len; i-- > 0 && devices->pdata[i] != dev;) {
        Device *other = devices->pdata[i];

        if (other->bus && other->bus->parent == dev) {
            return other;
        }
    }
    return NULL;
}

/* Undo what device_realize() has noted, if it has. The latest devices are the first to go. */
static void unlist(Device *dev)
{
    Machine *machine = dev->machine;

    for (unsigned i = machine->devices->len; i-- > 0;) {
        if (machine->devices->pdata[i] == dev) {
            g_ptr_array_remove_index(machine->devices, i);
            g_hash_table_remove(machine->by_label, dev->label);
            machine->scsi_devices -= dev->type->bus == BUS_SCSI;
            return;
        }
    }
    g_ptr_array_remove(machine->board_devices, dev);
}

static void release(Device *dev, bool announce)
{
    Device *child;

    turn_take(&dev->turn);
    while ((child = last_child(dev))) {
        release(child, announce);
    }
    if (dev->started && dev->type->stop) {
        dev->type->stop(dev);
    }
    dev->started = false;
    unlist(dev);
    if (dev->type->finalize) {
        dev->type->finalize(dev);
    }
    turn_end(&dev->turn);
    main_loop_cancel(&dev->unplug_work);
    if (unplugging == dev) {
        unplugging = NULL;
    }
    if (announce) {
        emit_deleted(dev);
    }
    device_props_free(dev);
    g_hash_table_unref(dev->origins);
    g_free(dev->bus_name);
    g_free(dev->label);
    g_free(dev->id);
    g_free(dev);
}

void device_free(Device *dev)
{
    release(dev, false);
}
