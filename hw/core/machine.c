/*
 * A machine's buses, devices and -global values, and the steps that reach all of its devices.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/device-props.h"
#include "util/trace.h"

static void global_free(void *opaque)
{
    GlobalProp *global = opaque;

    g_free(global->driver);
    g_free(global->property);
    json_decref(global->value);
    g_free(global);
}

Machine *machine_new(const MachineType *type)
{
    Machine *machine = g_new(Machine, 1);

    *machine = (Machine){
        .type = type,
        .board = board_find(type->board),
        .smp = { .cpus = 1, .max_cpus = 1, .sockets = 1, .dies = 1, .cores = 1, .threads = 1 },
        .ram = { .name = "ram", .size = MACHINE_DEFAULT_RAM, .fd = -1 },
        .iothreads = json_object(),
        .rngs = json_object(),
        .chardevs = json_object(),
        .drives = json_object(),
        .netdevs = json_object(),
        .globals = g_ptr_array_new_with_free_func(global_free),
        .buses = g_ptr_array_new(),
        .windows = g_ptr_array_new_with_free_func(g_free),
        .listeners = g_ptr_array_new(),
        .board_devices = g_ptr_array_new(),
        .devices = g_ptr_array_new(),
        .by_label = g_hash_table_new(g_str_hash, g_str_equal),
        .ports = iobus_new(),
        .mmio = iobus_new(),
    };
    return machine;
}

static void free_backwards(const GPtrArray *devices)
{
    while (devices->len) {
        device_free(devices->pdata[devices->len - 1]);
    }
}

void machine_free_devices(Machine *machine)
{
    free_backwards(machine->devices);
    free_backwards(machine->board_devices);
}

void machine_free(Machine *machine)
{
    machine_free_devices(machine);
    g_ptr_array_unref(machine->board_devices);
    g_ptr_array_unref(machine->listeners);
    g_ptr_array_unref(machine->windows);
    g_clear_pointer(&machine->ram_and_rom, guest_memory_unref);
    g_clear_pointer(&machine->memory, guest_memory_unref);
    g_clear_pointer(&machine->ram.mapping, host_mapping_unref);
    close_fd(&machine->ram.fd);
    iobus_free(machine->ports);
    iobus_free(machine->mmio);
    g_ptr_array_unref(machine->devices);
    g_hash_table_unref(machine->by_label);
    g_ptr_array_unref(machine->buses);
    g_ptr_array_unref(machine->globals);
    json_decref(machine->iothreads);
    json_decref(machine->rngs);
    json_decref(machine->chardevs);
    json_decref(machine->drives);
    json_decref(machine->netdevs);
    json_decref(machine->incoming_queues);
    g_free(machine->cpu);
    g_free(machine->name);
    g_free(machine->uuid);
    g_free(machine->kernel);
    g_free(machine->initrd);
    g_free(machine->cmdline);
    g_free(machine->serial);
    g_free(machine->firmware.bios);
    g_free(machine->firmware.flash[0]);
    g_free(machine->firmware.flash[1]);
    g_free(machine->firmware.order);
    g_free(machine->firmware.once);
    json_decref(machine->firmware.smbios);
    g_free(machine);
}

bool machine_add_global(Machine *machine, const char *driver, const char *property, json_t *value,
                        Error **errp)
{
    GlobalProp *global;

    if (machine->globals->len == MACHINE_MAX_GLOBALS) {
        return error_setg(errp, "a machine takes %d -global options at most", MACHINE_MAX_GLOBALS);
    }
    if (!device_check_global(driver, property, value, errp)) {
        return false;
    }
    global = g_new(GlobalProp, 1);
    *global = (GlobalProp){ g_strdup(driver), g_strdup(property), json_incref(value) };
    g_ptr_array_add(machine->globals, global);
    return true;
}

void machine_add_bus(Machine *machine, Bus *bus)
{
    g_ptr_array_add(machine->buses, bus);
}

void machine_remove_bus(Machine *machine, Bus *bus)
{
    g_ptr_array_remove(machine->buses, bus);
}

Bus *machine_find_bus(Machine *machine, BusKind kind, const char *name)
{
    Bus *aliased = NULL;

    for (unsigned i = 0; i < machine->buses->len; i++) {
        Bus *bus = machine->buses->pdata[i];

        if (bus->kind != kind) {
            continue;
        }
        if (!name || !strcmp(name, bus->name)) {
            return bus;
        }
        if (!aliased && !g_strcmp0(name, bus->alias)) {
            aliased = bus;
        }
    }
    return aliased;
}

Device *machine_find_device(Machine *machine, const char *id, Error **errp)
{
    Device *dev = g_hash_table_lookup(machine->by_label, id);

    if (dev) {
        return dev;
    }
    error_set(errp, 0, "there is no device '%s'", id);
    if (errp) {
        (*errp)->code = ENODEV;
    }
    return NULL;
}

void machine_unplugged(Device *dev)
{
    main_loop_post(&dev->unplug_work);
}

bool machine_check_reference(json_t *set, const char *name, const char *option, Error **errp)
{
    g_autofree const char **names = NULL;
    unsigned count = 0;
    const char *known;
    json_t *value;

    if (json_object_get(set, name)) {
        return true;
    }
    names = g_new0(const char *, json_object_size(set) + 1);
    json_object_foreach (set, known, value) {
        names[count++] = known;
    }
    error_set(errp, 0, "no %s is named '%s'", option, name);
    if (!count || !error_suggest(errp, name, names)) {
        error_append_hint(errp, "define it with %s", option);
    }
    return false;
}

static void set_device_running(Device *dev, bool running)
{
    if (dev->started && dev->type->set_running) {
        TAKE_TURN(&dev->turn);

        dev->type->set_running(dev, running);
    }
}

/* The user's devices, then the board's. */
static Device *nth_device(const Machine *machine, unsigned n)
{
    const GPtrArray *first = machine->devices;

    return n < first->len ? first->pdata[n] : machine->board_devices->pdata[n - first->len];
}

static unsigned count_devices(const Machine *machine)
{
    return machine->devices->len + machine->board_devices->len;
}

/* Whatever submits requests stops before what serves them, and starts after it. */
void machine_set_running(Machine *machine, bool running)
{
    if (machine->running == running) {
        return;
    }
    TRACE(machine_running, running);
    if (running) {
        machine->running = true;
        for (unsigned i = count_devices(machine); i-- > 0;) {
            set_device_running(nth_device(machine, i), true);
        }
        machine->accel->set_running(machine, true);
    } else {
        machine->accel->set_running(machine, false);
        machine->running = false;
        for (unsigned i = 0; i < count_devices(machine); i++) {
            set_device_running(nth_device(machine, i), false);
        }
    }
}

void machine_reset(Machine *machine)
{
    for (unsigned i = 0; i < count_devices(machine); i++) {
        Device *dev = nth_device(machine, i);

        if (dev->started && dev->type->reset) {
            TAKE_TURN(&dev->turn);

            dev->type->reset(dev);
        }
    }
    if (machine->accel->reset) {
        machine->accel->reset(machine);
    }
}

bool machine_notify(Machine *machine, MachineEvent event)
{
    bool used = false;

    for (unsigned i = 0; i < count_devices(machine); i++) {
        Device *dev = nth_device(machine, i);

        if (dev->started && dev->type->notify) {
            TAKE_TURN(&dev->turn);

            used |= dev->type->notify(dev, event);
        }
    }
    return used;
}
