/*
 * Takes what bears on disks from a whole QEMU command line.
 *
 * A command line can hold secrets, so a message names an option by its id and never quotes it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/input/qemu-options.h"
#include "system/input/words.h"
#include "system/options/table.h"
#include "system/qemu-releases.h"

#define SYSTEM_EMULATOR "qemu-system-"

typedef struct Cmdline {
    const Import *import;
    const Config *parsed;
    json_t *scsi_buses;    /* the set of those of virtio-scsi so far */
    const char *interface; /* of a drive that names none */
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

static void take_machine(Cmdline *cmdline, json_t *opts, const char *source)
{
    config_add(cmdline->import->config, SECTION_MACHINE, COPY_MEMBERS(opts, "type"), source);
}

static void take_chardev(Cmdline *cmdline, json_t *opts, const char *source)
{
    config_add(cmdline->import->config, SECTION_CHARDEV, COPY_MEMBERS(opts, "id"), source);
}

/* Its image has no bearing on queues, so null storage stands in for it. */
static void take_drive(Cmdline *cmdline, json_t *opts, const char *source)
{
    const char *interface = opts_text(opts, "if") ?: cmdline->interface;
    bool is_virtio = !strcmp(interface, "virtio");
    json_t *drive;

    if (strchr(interface, '$')) {
        import_unknown(cmdline->import, source, "its interface is a shell variable");
    }
    if (!is_virtio && strcmp(interface, "none") != 0) {
        if (strcmp(interface, "pflash") != 0) {
            import_unsupported(cmdline->import, source, "a drive with if=%s", interface);
        }
        /* A -device may take it all the same, as long as the board has not. */
        if (!opts_text(opts, "id")) {
            return;
        }
    }
    drive = COPY_MEMBERS(opts, "id", "index", "node-name", "readonly", "read-only",
                         is_virtio ? "serial" : NULL);
    opts_set_text(drive, "if", is_virtio ? "virtio" : "none");
    opts_set_text(drive, "driver", "null-co");
    config_add(cmdline->import->config, SECTION_DRIVE, drive, source);
}

static void pass_over_device(Cmdline *cmdline, json_t *opts, const char *source)
{
    /* clang-format off */
    static const char *const ports[] = {
        "ioh3420", "xio3130-downstream", "cxl-rp", "cxl-downstream", "pnv-phb-root-port", NULL,
    };
    static const char *const with_queues[] = {
        "virtio-blk", "virtio-scsi", "vhost-scsi", "vhost-user-blk", "vhost-user-scsi",
        "vhost-vdpa-device", NULL,
    };
    static const char *const storage[] = {
        "ide-", "scsi-", "nvme", "lsi", "megasas", "mptsas", "pvscsi", "am53", "dc390", "ufs",
        "usb-storage", NULL,
    };
    /* clang-format on */
    const char *driver = opts_text(opts, "driver") ?: "", *id = opts_text(opts, "id");
    json_t *port;

    if (id && has_any_prefix(driver, ports)) {
        port = COPY_MEMBERS(opts, "id", "bus", "addr", "multifunction");
        opts_set_text(port, "driver", "pcie-root-port");
        import_device(cmdline->import, port, source);
    } else if (has_any_prefix(driver, with_queues)) {
        import_unknown_device(cmdline->import, source, id ?: driver, driver);
    } else if (strchr(driver, '$')) {
        import_unknown(cmdline->import, source, "its type is a shell variable");
    } else if (has_any_prefix(driver, storage) || json_object_get(opts, "drive")) {
        import_unsupported(cmdline->import, source, "the device type %s", driver);
    } else if (strstr(driver, "-cpu")) {
        cmdline->import->config->hotplugged_cpus++;
    }
}

static void note_scsi_bus(Cmdline *cmdline, json_t *opts)
{
    if (g_str_has_prefix(opts_text(opts, "driver") ?: "", "virtio-scsi")) {
        g_autofree char *name = g_strconcat(opts_text(opts, "id") ?: "scsi", ".0", NULL);

        json_object_set_new_nocheck(cmdline->scsi_buses, name, json_true());
        /* For a disk that names no bus. */
        json_object_set_new(cmdline->scsi_buses, "", json_true());
    }
}

static void take_device(Cmdline *cmdline, json_t *opts, const char *source)
{
    const DeviceType *type = import_device_type(opts_text(opts, "driver"));

    if (!type) {
        pass_over_device(cmdline, opts, source);
    } else if (type->bus == BUS_SCSI &&
               !json_object_get(cmdline->scsi_buses, opts_text(opts, "bus") ?: "")) {
        import_unsupported(cmdline->import, source,
                           "a disk on a controller other than virtio-scsi");
    } else {
        note_scsi_bus(cmdline, opts);
        import_device(cmdline->import, json_copy(opts), source);
    }
}

/* With NULL for @take, the entries are taken as they are. */
static void take_all(Cmdline *cmdline, Section section, TakeFn *take)
{
    const GPtrArray *entries = cmdline->parsed->entries[section];
    Config *config = cmdline->import->config;

    for (unsigned i = 0; i < entries->len; i++) {
        const ConfigEntry *entry = entries->pdata[i];
        const char *id = opts_text(entry->opts, "id") ?: opts_text(entry->opts, "node-name");
        g_autofree char *source =
            id && !json_object_get(config->facts.confidential, entry->source)
                ? g_strdup_printf("%s %.*s", entry->source, QUOTED_NAME_MAX, id)
                : g_strdup(entry->source);

        if (take) {
            take(cmdline, entry->opts, source);
        } else {
            config_add(config, section, json_incref(entry->opts), source);
        }
    }
}

static const char *default_interface(const Config *config)
{
    const MachineFamily *family = qemu_family(config_text(config, SECTION_MACHINE, "type"));
    const char *board = family ? family->alias : "";

    if (!strcmp(board, "virt") || family == &machine_families[FAMILY_S390]) {
        return "virtio";
    }
    return strcmp(board, "pseries") ? "ide" : "scsi";
}

/* QEMU takes it for an image, but more often it is a piece of an argument that lost its quotes. */
static void take_stray_word(Cmdline *cmdline, const char *source)
{
    if (strcmp(cmdline->interface, "virtio") != 0) {
        import_unsupported(cmdline->import, source,
                           "a word that belongs to no option (an IDE disk, to QEMU)");
    } else {
        import_unknown(cmdline->import, source,
                       "a word belongs to no option, and QEMU would make a virtio disk of it");
    }
}

static void take_sections(const QemuOptions *options)
{
    g_autoptr(json_t) scsi_buses = json_object();
    Cmdline cmdline = { options->import, options->parsed, scsi_buses };
    const Config *config = options->import->config;
    const GPtrArray *earlier = config->entries[SECTION_DEVICE];

    for (unsigned i = 0; i < earlier->len; i++) {
        note_scsi_bus(&cmdline, ((ConfigEntry *)earlier->pdata[i])->opts);
    }
    take_all(&cmdline, SECTION_MACHINE, take_machine);
    cmdline.interface = default_interface(config);
    if (options->stray_word) {
        take_stray_word(&cmdline, options->stray_word);
    }
    take_all(&cmdline, SECTION_SMP, NULL);
    take_all(&cmdline, SECTION_GLOBAL, NULL);
    take_all(&cmdline, SECTION_OBJECT, NULL);
    take_all(&cmdline, SECTION_CHARDEV, take_chardev);
    take_all(&cmdline, SECTION_BLOCKDEV, NULL);
    take_all(&cmdline, SECTION_DRIVE, take_drive);
    take_all(&cmdline, SECTION_DEVICE, take_device);
}

bool import_words(const Import *import, const QemuWord *words, Error **errp)
{
    QemuOptions options = { import };
    bool ok = qemu_options_parse(&options, words, errp);

    if (ok) {
        take_sections(&options);
    }
    config_free(options.parsed);
    return ok;
}

static void take_program(const Import *import, const char *program)
{
    const char *name = strstr(strrchr(program, '/') ?: program, SYSTEM_EMULATOR);
    const char *type = name ? import_default_machine(name + strlen(SYSTEM_EMULATOR)) : "pc";

    import->config->facts.emulator = EMULATOR_QEMU;
    if (strcmp(type, "pc") != 0) {
        config_add(import->config, SECTION_MACHINE, opts_with_text("type", type), import->file);
    }
}

bool import_cmdline(const Import *import, const GByteArray *bytes, Error **errp)
{
    g_autofree char *program = NULL;
    g_auto(GStrv) texts = command_words(bytes, &program, errp);
    g_autofree QemuWord *words = NULL;
    bool describes_guest = program;

    if (!texts) {
        error_prepend(errp, "%s: ", import->file);
        return false;
    }
    words = g_new0(QemuWord, g_strv_length(texts) + 1);
    for (size_t i = 0; texts[i]; i++) {
        const Option *option = describes_guest ? NULL : option_find_in_qemu(texts[i]);

        words[i] = (QemuWord){ texts[i], import->file };
        describes_guest |=
            option && option->import != IMPORT_NOTHING && option->import != IMPORT_NAME;
    }
    if (!describes_guest) {
        error_set(errp, 0, "%s: this is not a QEMU command line", import->file);
        error_append_hint(errp, "-cmdline takes libvirt's log of a guest, the output of "
                                "'qm showcmd', or /proc/PID/cmdline");
        return false;
    }
    if (program) {
        take_program(import, program);
    }
    return import_words(import, words, errp);
}
