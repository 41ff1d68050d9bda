/*
 * Checks a configuration, and realizes the machine that it describes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/setup.h"

#include "block/node.h"
#include "net/netdev.h"
#include "system/drive.h"
#include "system/memory-backend.h"
#include "system/setup-machine.h"
#include "util/chardev.h"
#include "util/iothread.h"
#include "util/rng.h"

#define PROP_TEXT(name, field) PROP(STRING, name, ProcessOptions, field, NULL, "see --help")
#define PROP_FLAG(name, field) PROP(BOOL, name, ProcessOptions, field, "off", "see --help")

static const Prop process_props[] = {
    PROP_TEXT("name", name),
    PROP_TEXT("uuid", uuid),
    PROP_TEXT("pidfile", pidfile),
    PROP_TEXT("log-file", log_file),
    PROP_TEXT("incoming", incoming),
    PROP_TEXT("serial", serial),
    PROP_TEXT("qtest", qtest),
    PROP_TEXT("qtest-log", qtest_log),
    PROP(UINT, "quit-timeout", ProcessOptions, quit_timeout_s, "600", "see --help"),
    PROP_FLAG("daemonize", daemonize),
    PROP_FLAG("keep-going", keep_going),
    PROP_FLAG("S", paused),
    PROP_FLAG("snapshot", snapshot),
    PROP_FLAG("no-reboot", no_reboot),
    PROP_FLAG("no-shutdown", no_shutdown),
    PROP_FLAG("nographic", nographic),
    PROP_FLAG("nodefaults", nodefaults),
    PROP_FLAG("console", console),
    PROP_FLAG("skip-unsupported", skip_unsupported),
    {},
};

const Prop monitor_option_props[] = {
    PROP(STRING, "chardev", MonitorOptions, chardev, NULL, "where it listens", .required = true),
    PROP(STRING, "id", MonitorOptions, id, NULL, "its name"),
    PROP(BOOL, "pretty", MonitorOptions, pretty, "off", "indent the JSON"),
    PROP_FIXED("mode", "control", "there is no human monitor"),
    {},
};

/* The names that the entries have taken so far. */
typedef struct Check {
    Setup *setup;
    json_t *iothreads, *rngs, *chardevs, *drives;
} Check;

/* Whether only the entry's name matters: "explain" answers for storage that cannot run here. */
static bool name_is_enough(const Setup *setup, const ConfigEntry *entry)
{
    return entry->imported && !setup->will_run;
}

static bool claim_name(json_t *set, const char *name, Error **errp)
{
    if (name && json_object_get(set, name)) {
        error_set(errp, 0, "the name '%s' is taken", name);
        error_append_hint(errp, "give each a name of its own");
        return false;
    }
    if (name) {
        json_object_set_new_nocheck(set, name, json_true());
    }
    return true;
}

Object *setup_find_object(const Setup *setup, const char *id)
{
    return id ? object_set_lookup(setup->objects, id) : NULL;
}

static bool check_object(void *opaque, const ConfigEntry *entry, Error **errp)
{
    Check *check = opaque;
    Setup *setup = check->setup;
    Object *object;

    if (name_is_enough(setup, entry) &&
        !object_type_find(opts_text(entry->opts, "qom-type"), NULL)) {
        return true;
    }
    object = object_new(entry->opts, errp);
    if (!object || !object_set_add(setup->objects, object, errp)) {
        return false;
    }
    if (object_is(object, TYPE_IOTHREAD)) {
        return claim_name(check->iothreads, object->id, errp);
    }
    if (object_is(object, TYPE_RNG)) {
        return claim_name(check->rngs, object->id, errp);
    }
    return !object_is_memory(object) || setup->config->has_machine ||
           error_setg(errp, "only a machine has memory");
}

static bool is_stdio(const ConfigEntry *entry)
{
    return !g_strcmp0(opts_text(entry->opts, "backend"), "stdio");
}

static bool check_chardev(void *opaque, const ConfigEntry *entry, Error **errp)
{
    Check *check = opaque;

    if (!name_is_enough(check->setup, entry)) {
        Chardev *chr = chardev_new(entry->opts, errp);

        if (!chr) {
            return false;
        }
        chardev_free(chr);
    }
    if (check->setup->process.daemonize && is_stdio(entry)) {
        error_set(errp, 0, "stdio cannot be used with -daemonize");
        error_append_hint(errp, "use a file or a socket, as in -serial file:PATH");
        return false;
    }
    return claim_name(check->chardevs, opts_text(entry->opts, "id"), errp);
}

/* Add the names of a node, and of those that are nested in it. */
static bool claim_node_names(json_t *set, json_t *opts, Error **errp)
{
    const char *key;
    json_t *member;

    json_object_foreach (opts, key, member) {
        if (g_str_has_suffix(key, "node-name") ? !claim_name(set, json_string_value(member), errp)
                                               : !claim_node_names(set, member, errp)) {
            return false;
        }
    }
    return true;
}

static bool check_blockdev(void *opaque, const ConfigEntry *entry, Error **errp)
{
    Check *check = opaque;

    if (check->setup->process.snapshot) {
        error_setg(errp, "-snapshot protects only the images of -drive, and this would be written");
        error_append_hint(errp, "give the image with -drive, or make an overlay with qemu-img");
        return false;
    }
    return (name_is_enough(check->setup, entry) || block_node_check(entry->opts, errp)) &&
           claim_node_names(check->drives, entry->opts, errp);
}

static bool check_drive(void *opaque, const ConfigEntry *entry, Error **errp)
{
    Check *check = opaque;
    g_autoptr(json_t) opts = json_pack("{sb}", "snapshot", check->setup->process.snapshot);
    Drive *drive;
    int flash_unit;

    json_object_update(opts, entry->opts);
    if (!setup_take_flash_unit(check->setup, opts, &flash_unit, errp)) {
        return false;
    }
    drive = drive_new(opts, &check->setup->drive_numbers, errp);
    if (!drive) {
        return false;
    }
    g_hash_table_insert(check->setup->drives, (void *)entry, drive);
    if (flash_unit >= 0) {
        check->setup->flash_drives[flash_unit] = drive_id(drive);
    }
    if (!claim_name(check->drives, drive_id(drive), errp)) {
        return false;
    }
    json_object_set_new_nocheck(check->drives, drive_id(drive), json_string("drive"));
    return claim_node_names(check->drives, entry->opts, errp);
}

static bool check_monitor(void *opaque, const ConfigEntry *entry, Error **errp)
{
    Check *check = opaque;
    MonitorOptions monitor = { 0 };
    bool ok = props_parse(monitor_option_props, &monitor, entry->opts, errp) &&
              machine_check_reference(check->chardevs, monitor.chardev, "-chardev", errp);

    props_free(monitor_option_props, &monitor);
    return ok;
}

static bool check_netdev(void *opaque, const ConfigEntry *entry, Error **errp)
{
    Machine *machine = opaque;
    const char *id = opts_text(entry->opts, "id");

    return netdev_check(entry->opts, errp) && claim_name(machine->netdevs, id, errp) &&
           !json_object_set_nocheck(machine->netdevs, id, entry->opts);
}

static bool add_global(void *opaque, const ConfigEntry *entry, Error **errp)
{
    typedef struct GlobalOptions {
        char *driver, *property;
        json_t *value;
    } GlobalOptions;
    static const Prop props[] = {
        PROP(STRING, "driver", GlobalOptions, driver, NULL, "a device type", .required = true),
        PROP(STRING, "property", GlobalOptions, property, NULL, "its property", .required = true),
        PROP(ANY, "value", GlobalOptions, value, NULL, "the new default", .required = true),
        {},
    };
    GlobalOptions global = { 0 };
    bool ok = props_parse(props, &global, entry->opts, errp) &&
              machine_add_global(opaque, global.driver, global.property, global.value, errp);

    props_free(props, &global);
    return ok;
}

/* -nographic puts the console on stdio, unless something else is there. */
static void add_default_console(Setup *setup)
{
    ProcessOptions *process = &setup->process;
    const GPtrArray *chardevs = setup->config->entries[SECTION_CHARDEV];

    if (process->serial || process->nodefaults ||
        !(process->nographic || (process->console && !process->daemonize))) {
        return;
    }
    for (unsigned i = 0; i < chardevs->len; i++) {
        if (is_stdio(chardevs->pdata[i])) {
            return;
        }
    }
    process->serial = g_strdup("serial0");
    config_add(setup->config, SECTION_CHARDEV,
               json_pack("{s:s, s:s}", "backend", "stdio", "id", process->serial), "-nographic");
}

static bool realize_board(Setup *setup, const Check *check, Error **errp)
{
    Machine *machine = setup->machine;
    const char *serial = setup->process.serial;

    json_object_update(machine->iothreads, check->iothreads);
    json_object_update(machine->rngs, check->rngs);
    json_object_update(machine->chardevs, check->chardevs);
    json_object_update(machine->drives, check->drives);
    if (serial && *serial) {
        if (!machine_check_reference(machine->chardevs, serial, "-chardev", errp)) {
            return config_blame(setup->config, SECTION_PROCESS, "serial", errp);
        }
        machine->serial = g_strdup(serial);
        machine->serial_escapes = setup->process.nographic;
    }
    machine->accel = setup->will_run ? setup->accel : NULL;
    return config_foreach(setup->config, SECTION_NETDEV, check_netdev, machine, errp) &&
           config_foreach(setup->config, SECTION_GLOBAL, add_global, machine, errp) &&
           board_realize(machine, errp);
}

static bool check_all(Setup *setup, const MachineType *type, Error **errp)
{
    g_autoptr(json_t) iothreads = json_object(), rngs = json_object();
    g_autoptr(json_t) chardevs = json_object(), drives = json_object();
    Check check = { setup, iothreads, rngs, chardevs, drives };
    const Config *config = setup->config;

    if (!config_merge(config, SECTION_PROCESS, process_props, &setup->process, errp) ||
        !sandbox_options_parse(&setup->sandbox, config, errp)) {
        return false;
    }
    if (setup_wants_no_machine(setup)) {
        setup->config->has_machine = false;
        if (!setup_no_machine(setup, errp)) {
            return false;
        }
    } else {
        add_default_console(setup);
    }
    if (!config_foreach(config, SECTION_OBJECT, check_object, &check, errp) ||
        !config_foreach(config, SECTION_CHARDEV, check_chardev, &check, errp) ||
        !config_foreach(config, SECTION_BLOCKDEV, check_blockdev, &check, errp) ||
        !config_foreach(config, SECTION_DRIVE, check_drive, &check, errp) ||
        !config_foreach(config, SECTION_MONITOR, check_monitor, &check, errp)) {
        return false;
    }
    return !config->has_machine ||
           (setup_machine(setup, type, errp) && realize_board(setup, &check, errp));
}

Setup *setup_new(Config *config, const MachineType *type, bool will_run, Error **errp)
{
    g_autoptr(Setup) setup = g_new0(Setup, 1);

    setup->config = config;
    setup->will_run = will_run;
    setup->objects = object_set_new();
    setup->drives = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)drive_free);
    setup->device_source = g_hash_table_new(NULL, NULL);
    return check_all(setup, type, errp) ? g_steal_pointer(&setup) : NULL;
}

void setup_free(Setup *setup)
{
    g_clear_pointer(&setup->machine, machine_free);
    g_hash_table_unref(setup->device_source);
    g_hash_table_unref(setup->drives);
    g_clear_pointer(&setup->default_ram, object_free);
    object_set_free(setup->objects);
    props_free(machine_option_props, &setup->options);
    sandbox_options_free(&setup->sandbox);
    props_free(process_props, &setup->process);
    g_free(setup);
}

static bool realize_device(Setup *setup, json_t *opts, const char *source, Error **errp)
{
    Device *dev = device_new(setup->machine, opts, errp);

    if (!dev) {
        return false;
    }
    if ((setup->will_run && !device_probe(dev, errp)) || !device_realize(dev, errp)) {
        device_free(dev);
        return false;
    }
    g_hash_table_insert(setup->device_source, dev, (char *)source);
    return true;
}

/* Takes @devices, the list of those that @entry stands for. */
static bool realize_devices(Setup *setup, json_t *devices, const ConfigEntry *entry, Error **errp)
{
    bool ok = true;

    for (size_t i = 0; ok && i < json_array_size(devices); i++) {
        ok = realize_device(setup, json_array_get(devices, i), entry->source, errp);
    }
    json_decref(devices);
    return ok;
}

static bool realize_device_entry(void *opaque, const ConfigEntry *entry, Error **errp)
{
    Setup *setup = opaque;

    return realize_devices(setup, setup_replace_ide(setup->machine, entry->opts), entry, errp);
}

const Drive *setup_drive(const Setup *setup, const ConfigEntry *entry)
{
    return g_hash_table_lookup(setup->drives, entry);
}

static bool realize_drive_entry(void *opaque, const ConfigEntry *entry, Error **errp)
{
    Setup *setup = opaque;

    return realize_devices(setup, drive_devices(setup_drive(setup, entry), setup->machine), entry,
                           errp);
}

bool setup_realize_devices(Setup *setup, Error **errp)
{
    ObjectSet *outer = object_set_select(setup->objects);
    bool ok;

    setup_reserve_ide(setup);
    ok = config_foreach(setup->config, SECTION_DEVICE, realize_device_entry, setup, errp) &&
         config_foreach(setup->config, SECTION_DRIVE, realize_drive_entry, setup, errp);
    object_set_select(outer);
    return ok;
}
