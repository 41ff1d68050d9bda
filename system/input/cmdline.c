/*
 * Takes what bears on disks from a whole QEMU command line.
 *
 * A command line can hold secrets, so a message names an option by its id and never quotes it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/machine-type.h"
#include "hw/pci/bus.h"
#include "system/input/import.h"
#include "system/input/words.h"
#include "system/options/keyval.h"
#include "system/options/table.h"

/* The host bridge's, and those of the two PC boards' other functions. */
#define BOARD_SLOTS (BIT(0) | BIT(1) | BIT(PCI_SLOTS - 1))

typedef struct Cmdline {
    const Import *import;
    Config *parsed;      /* by the ordinary handlers of the options */
    json_t *buses;       /* the names that the devices so far provide */
    uint32_t slots_used; /* by any device on any bus */
    bool shared_memory;
} Cmdline;

typedef void TakeFn(Cmdline *cmdline, json_t *opts, const char *source);

static json_t *copy_members(json_t *opts, const char *const *names)
{
    json_t *copy = json_object();

    for (; *names; names++) {
        json_object_set(copy, *names, json_object_get(opts, *names));
    }
    return copy;
}

#define COPY_MEMBERS(opts, ...) copy_members(opts, (const char *const[]){ __VA_ARGS__, NULL })

static bool has_any_prefix(const char *text, const char *const *prefixes)
{
    while (*prefixes && !g_str_has_prefix(text, *prefixes)) {
        prefixes++;
    }
    return *prefixes;
}

/* Storage, and the bridges that lead to it. Any other device would come without its backend. */
static bool type_is_imported(const DeviceType *type)
{
    return type->category == DEVICE_CATEGORY_STORAGE || type->category == DEVICE_CATEGORY_BRIDGE;
}

/* Whether a -global for @driver reaches a type that is imported. */
static bool global_is_imported(const char *driver)
{
    for (unsigned i = 0; i < device_types()->len; i++) {
        const DeviceType *type = device_types()->pdata[i];
        bool reaches = g_str_equal(type->name, driver);

        for (const PropGroup *group = type->groups; group && group->props; group++) {
            reaches |= !g_strcmp0(group->owner, driver);
        }
        if (reaches && type_is_imported(type)) {
            return true;
        }
    }
    return false;
}

static void take_machine(Cmdline *cmdline, json_t *opts, const char *source)
{
    config_add(cmdline->import->config, SECTION_MACHINE, COPY_MEMBERS(opts, "type"), source);
}

static void take_smp(Cmdline *cmdline, json_t *opts, const char *source)
{
    /* Levels that only other boards have would not multiply out. */
    bool foreign = false;

    for (const char *const *level =
             (const char *const[]){ "drawers", "books", "clusters", "modules", NULL };
         *level; level++) {
        foreign |= g_strcmp0(opts_text(opts, *level) ?: "1", "1") != 0;
    }
    config_add(cmdline->import->config, SECTION_SMP,
               foreign && json_object_get(opts, "cpus") ? COPY_MEMBERS(opts, "cpus", "maxcpus")
                                                        : json_incref(opts),
               source);
}

static void take_global(Cmdline *cmdline, json_t *opts, const char *source)
{
    const char *driver = opts_text(opts, "driver") ?: "";
    const char *property = opts_text(opts, "property") ?: "";

    if (!global_is_imported(driver)) {
        return;
    }
    if (device_check_global(driver, property, json_object_get(opts, "value"), NULL)) {
        config_add(cmdline->import->config, SECTION_GLOBAL, json_incref(opts), source);
    } else {
        import_unsupported(cmdline->import, source, "this setting of %s.%s", driver, property);
    }
}

static void take_object(Cmdline *cmdline, json_t *opts, const char *source)
{
    const char *type = opts_text(opts, "qom-type") ?: "";
    json_t *share = json_object_get(opts, "share");

    if (!strcmp(type, "iothread")) {
        config_add(cmdline->import->config, SECTION_OBJECT, COPY_MEMBERS(opts, "qom-type", "id"),
                   source);
    } else if (g_str_has_prefix(type, "memory-backend-")) {
        cmdline->shared_memory |=
            share ? opts_is_on(opts, "share")
                  : !strcmp(type, "memory-backend-memfd") || !strcmp(type, "memory-backend-shm");
    }
}

static void take_chardev(Cmdline *cmdline, json_t *opts, const char *source)
{
    config_add(cmdline->import->config, SECTION_CHARDEV, COPY_MEMBERS(opts, "id"), source);
}

static void take_blockdev(Cmdline *cmdline, json_t *opts, const char *source)
{
    config_add(cmdline->import->config, SECTION_BLOCKDEV, json_incref(opts), source);
}

/* Its image has no bearing on queues, so null storage stands in for it. */
static void take_drive(Cmdline *cmdline, json_t *opts, const char *source)
{
    const char *interface = opts_text(opts, "if") ?: "ide";
    bool is_virtio = !strcmp(interface, "virtio");
    json_t *drive;

    if (!is_virtio && strcmp(interface, "none") != 0) {
        if (strcmp(interface, "pflash") != 0) {
            import_unsupported(cmdline->import, source, "a drive with if=%s", interface);
        }
        return;
    }
    drive = COPY_MEMBERS(opts, "if", "id", "index", "node-name", "readonly", "read-only",
                         is_virtio ? "serial" : NULL);
    opts_set_text(drive, "driver", "null-co");
    config_add(cmdline->import->config, SECTION_DRIVE, drive, source);
}

/* The slot of "addr", which is SLOT[.FUNCTION] in hexadecimal, or a devfn as a number. */
static void note_slot(Cmdline *cmdline, json_t *opts, const char *source)
{
    json_t *addr = json_object_get(opts, "addr");
    uint64_t slot = json_is_string(addr) ? g_ascii_strtoull(json_string_value(addr), NULL, 16)
                                         : (uint64_t)json_integer_value(addr) >> 3;

    cmdline->slots_used |= BIT(slot % PCI_SLOTS);
}

/* A bus that comes from -readconfig, as on Proxmox, or from a bridge that virtlane lacks. */
static void add_missing_bus(Cmdline *cmdline, const char *name, const char *source)
{
    json_t *known = json_object_get(cmdline->buses, name);
    unsigned slot = PCI_SLOTS - 1;
    bool express = known ? json_is_string(known) : strstr(name, "port") != NULL;

    if (json_is_true(known)) {
        return;
    }
    while (slot && (cmdline->slots_used & BIT(slot))) {
        slot--;
    }
    cmdline->slots_used |= BIT(slot);
    json_object_set_new_nocheck(cmdline->buses, name, json_true());
    config_add(cmdline->import->config, SECTION_DEVICE,
               json_pack("{s:s, s:o, s:o}", "driver", express ? "pcie-root-port" : "pci-bridge",
                         "id", json_text(name), "addr", json_sprintf("%#x", slot)),
               source);
}

static void pass_over_device(Cmdline *cmdline, json_t *opts, const char *source)
{
    static const char *const ports[] = { "ioh3420", "xio3130-downstream", NULL };
    static const char *const storage[] = {
        "ide-",
        "scsi-",
        "nvme",
        "lsi",
        "megasas",
        "mptsas",
        "pvscsi",
        "am53",
        "dc390",
        "ufs",
        "usb-storage",
        "virtio-blk",
        "vhost-vdpa-device",
        NULL,
    };
    const char *driver = opts_text(opts, "driver") ?: "", *id = opts_text(opts, "id");

    if (id && has_any_prefix(driver, ports)) {
        json_object_set_new_nocheck(cmdline->buses, id, json_string("express"));
    } else if (has_any_prefix(driver, storage) || json_object_get(opts, "drive")) {
        import_unsupported(cmdline->import, source, "the device type %s", driver);
    } else if (strstr(driver, "-cpu")) {
        cmdline->import->config->hotplugged_cpus++;
    }
}

static void take_device(Cmdline *cmdline, json_t *opts, const char *source)
{
    const char *driver = opts_text(opts, "driver") ?: "";
    const char *id = opts_text(opts, "id"), *bus = opts_text(opts, "bus");
    const DeviceType *type = device_type_resolve(machine_types()->pdata[0], driver, NULL);

    if (!type || !type_is_imported(type)) {
        pass_over_device(cmdline, opts, source);
        return;
    }
    if (type->bus == BUS_SCSI && !json_object_get(cmdline->buses, bus ?: "")) {
        import_unsupported(cmdline->import, source,
                           "a disk on a controller other than virtio-scsi");
        return;
    }
    if (type->bus == BUS_PCI && bus) {
        add_missing_bus(cmdline, bus, source);
    }
    if (g_str_has_prefix(driver, "virtio-scsi")) {
        g_autofree char *name = g_strconcat(id ?: "scsi", ".0", NULL);

        json_object_set_new_nocheck(cmdline->buses, name, json_true());
        json_object_set_new(cmdline->buses, "", json_true()); /* for a disk that names no bus */
    } else if (id) {
        json_object_set_new_nocheck(cmdline->buses, id, json_true());
    }
    import_device(cmdline->import, json_copy(opts), source);
}

static void take_all(Cmdline *cmdline, Section section, TakeFn *take)
{
    const GPtrArray *entries = cmdline->parsed->entries[section];

    for (unsigned i = 0; i < entries->len; i++) {
        const ConfigEntry *entry = entries->pdata[i];
        const char *id = opts_text(entry->opts, "id") ?: opts_text(entry->opts, "node-name");
        g_autofree char *source =
            g_strdup_printf("%s%s%.*s", entry->source, id ? " " : "", QUOTED_NAME_MAX, id ?: "");

        take(cmdline, entry->opts, source);
    }
}

static void take_name(Cmdline *cmdline, const OptionUse *use)
{
    g_autoptr(json_t) opts = keyval_parse_flat(use->arg ?: "", use->option->key, NULL);

    if (opts) {
        config_add(cmdline->import->config, SECTION_PROCESS,
                   opts_with_text("name", opts_text(opts, use->option->key)), use->source);
    }
}

static bool parse_option(Cmdline *cmdline, const char *word, const char *arg, Error **errp)
{
    const Option *option = option_find_in_qemu(word);
    g_autofree char *source = g_strdup_printf("%s: %s", cmdline->import->file, word);
    OptionUse use = { cmdline->parsed, option, arg, source };

    switch (option ? option->import : IMPORT_NOTHING) {
    case IMPORT_NOTHING:
        return true;
    case IMPORT_NAME:
        take_name(cmdline, &use);
        return true;
    case IMPORT_UNSUPPORTED:
        import_unsupported(cmdline->import, source, "%s", option->value);
        return true;
    case IMPORT_AS_USUAL:
    case IMPORT_AS_LIST:
        break;
    }
    cmdline->parsed->has_machine = true;
    if (!arg || !(option->import == IMPORT_AS_LIST ? option_add_list : option->add)(&use, NULL)) {
        error_set(errp, 0, "%s: its argument is missing, or is neither KEY=VALUE,... nor JSON",
                  source);
        error_append_hint(errp, "copy the command with its quotes, or copy /proc/PID/cmdline");
        return false;
    }
    return true;
}

static bool parse_words(Cmdline *cmdline, char **words, Error **errp)
{
    while (*words) {
        const char *word = *words++;
        const Option *option = option_find(word);
        /* Of an option that virtlane lacks, only the next word tells whether it has an argument. */
        bool has_arg = *words && (option ? option->arg != NULL : **words != '-');

        if (*word != '-') {
            import_unsupported(cmdline->import, cmdline->import->file,
                               "a word that belongs to no option (an IDE disk, to QEMU)");
        } else if (!parse_option(cmdline, word, has_arg ? *words++ : NULL, errp)) {
            return false;
        }
    }
    return true;
}

static void take_sections(Cmdline *cmdline)
{
    const Import *import = cmdline->import;

    take_all(cmdline, SECTION_MACHINE, take_machine);
    take_all(cmdline, SECTION_SMP, take_smp);
    take_all(cmdline, SECTION_GLOBAL, take_global);
    take_all(cmdline, SECTION_OBJECT, take_object);
    take_all(cmdline, SECTION_CHARDEV, take_chardev);
    take_all(cmdline, SECTION_BLOCKDEV, take_blockdev);
    take_all(cmdline, SECTION_DRIVE, take_drive);
    take_all(cmdline, SECTION_DEVICE, note_slot);
    take_all(cmdline, SECTION_DEVICE, take_device);
    /* Of the guest's memory, a disk cares only whether a backend can share it. */
    if (cmdline->shared_memory) {
        config_add(import->config, SECTION_OBJECT,
                   json_pack("{s:s, s:s, s:I}", "qom-type", "memory-backend-memfd", "id", "#ram",
                             "size", (json_int_t)MACHINE_DEFAULT_RAM),
                   import->file);
        config_add(import->config, SECTION_MACHINE, opts_with_text("memory-backend", "#ram"),
                   import->file);
    }
}

bool import_cmdline(const Import *import, const GByteArray *bytes, Error **errp)
{
    g_autoptr(Config) parsed = config_new();
    g_autoptr(json_t) buses = json_pack("{s:b, s:b}", "pci.0", true, "pcie.0", true);
    Cmdline cmdline = { import, parsed, buses, .slots_used = BOARD_SLOTS };
    g_autofree char *program = NULL;
    g_auto(GStrv) words = command_words(bytes, &program, errp);

    if (!words) {
        error_prepend(errp, "%s: ", import->file);
        return false;
    }
    if (!parse_words(&cmdline, words, errp)) {
        return false;
    }
    if (!program && !parsed->has_machine) {
        error_set(errp, 0, "%s: this is not a QEMU command line", import->file);
        error_append_hint(errp, "-cmdline takes libvirt's log of a guest, the output of "
                                "'qm showcmd', or /proc/PID/cmdline");
        return false;
    }
    if (program && g_str_has_suffix(program, "s390x")) {
        config_add(import->config, SECTION_MACHINE, opts_with_text("type", "s390-ccw-virtio"),
                   import->file);
    }
    take_sections(&cmdline);
    return true;
}
