/*
 * Translates -drive into the options of block nodes, and of a device.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/drive.h"

#include "block/drive.h"
#include "block/record.h"
#include "block/throttle.h"
#include "hw/core/machine.h"
#include "hw/ide/ahci.h"
#include "system/config.h"
#include "system/options/keyval.h"
#include "system/options/network-name.h"

#include <sys/stat.h>

static const char *const cache_names[] = {
    "writeback", "none", "off", "writethrough", "directsync", "unsafe", NULL,
};

/* In the order of cache_names. */
static const struct {
    bool write_cache, direct, no_flush;
} cache_modes[] = {
    { true, false, false },  { true, true, false },  { true, true, false },
    { false, false, false }, { false, true, false }, { true, false, true },
};

typedef enum DriveInterface {
    IF_NONE,
    IF_VIRTIO,
    IF_IDE,
} DriveInterface;

typedef enum DriveMedia {
    MEDIA_DISK,
    MEDIA_CDROM,
} DriveMedia;

static const char *const interface_names[] = { "none", "virtio", "ide", NULL };
static const char *const media_names[] = { "disk", "cdrom", NULL };

/* Where a board has no SATA ports, the drives with if=ide share this virtio-scsi controller. */
#define CDROM_CONTROLLER "cdrom-scsi"

struct Drive {
    char *id, *if_name, *file, *format, *aio, *locking, *serial;
    int cache;
    int32_t index;
    BlockDriveConf conf;
    ThrottleLimits limits;
    char *throttle_group;
    DriveInterface interface;
    DriveMedia media;
    bool format_guessed, protocol_guessed;
    json_t *node; /* as for blockdev-add; NULL if the drive is empty */
};

/* What is not here belongs to the node. */
static const Prop drive_props[] = {
    PROP(STRING, "id", Drive, id, NULL, "the name that a device refers to"),
    PROP(STRING, "if", Drive, if_name, NULL, "none; or virtio or ide, to make a device too"),
    PROP(STRING, "file", Drive, file, NULL, "the image's path"),
    PROP(STRING, "format", Drive, format, NULL, "the image's format"),
    PROP(STRING, "aio", Drive, aio, NULL, "io_uring, native or threads"),
    PROP(STRING, "locking", Drive, locking, NULL, "lock the image as QEMU does"),
    PROP(STRING, "serial", Drive, serial, NULL, "the serial number, unless if=none"),
    PROP(ENUM, "cache", Drive, cache, "writeback", "the cache mode", .choices = cache_names),
    PROP(INT, "index", Drive, index, "-1", "numbers a drive that has no id; the port of if=ide"),
    PROP(ENUM, "rerror", Drive, conf.rerror, "auto", "what to do when a read fails",
         .choices = block_on_error_names),
    PROP(ENUM, "werror", Drive, conf.werror, "auto", "what to do when a write fails",
         .choices = block_on_error_names),
    PROP(ENUM, "media", Drive, media, "disk", "a cdrom is read-only", .choices = media_names),
    PROP(BOOL, "snapshot", Drive, conf.snapshot, "off", "write to a temporary overlay"),
    PROP(STRING, "throttling.group", Drive, throttle_group, NULL, "who shares its limits"),
    PROP(STRING, "group", Drive, throttle_group, NULL, "the same as throttling.group"),
    PROP_FIXED("copy-on-read", "off", "reads never write to the image"),
    PROP_FIXED("bus", "0", "use index= to number drives"),
    PROP_FIXED("unit", NULL, "use index= to number drives"),
    {},
};

static const Prop write_cache_props[] = {
    PROP(BOOL, "cache.writeback", Drive, conf.write_cache, NULL, "the device's write cache"),
    {},
};

/* Copy the members of @object into @flat, with dotted keys for those of nested objects. */
static void flatten(json_t *flat, const char *prefix, json_t *object)
{
    const char *key;
    json_t *value;

    json_object_foreach (object, key, value) {
        g_autofree char *path = prefix ? g_strjoin(".", prefix, key, NULL) : g_strdup(key);

        if (json_is_object(value)) {
            flatten(flat, path, value);
        } else {
            json_object_set_nocheck(flat, g_str_equal(path, "readonly") ? "read-only" : path,
                                    value);
        }
    }
}

/* Set the dotted @key of the node's options to @text, if that is not NULL. */
static bool set_text(Drive *drive, const char *key, const char *text, Error **errp)
{
    g_autoptr(json_t) value = text ? json_string_nocheck(text) : NULL;

    return !text || keyval_insert(drive->node, key, value, errp);
}

static void set_default(json_t *object, const char *key, json_t *value)
{
    if (json_object_get(object, key)) {
        json_decref(value);
    } else {
        json_object_set_new(object, key, value);
    }
}

static bool parse_interface(Drive *drive, Error **errp)
{
    const char *name = drive->if_name ?: "ide";

    while (interface_names[drive->interface] &&
           !g_str_equal(interface_names[drive->interface], name)) {
        drive->interface++;
    }
    if (!interface_names[drive->interface]) {
        error_setg(errp, "if=%s is not supported", name);
    } else if (drive->interface != IF_IDE || drive->media == MEDIA_CDROM) {
        return true;
    } else if (drive->if_name) {
        error_setg(errp, "if=ide is not supported for a hard disk, only with media=cdrom");
    } else {
        error_setg(errp, "'if' is missing, and its default in QEMU, if=ide, is not supported for a "
                         "hard disk");
    }
    error_append_hint(errp, "use if=virtio, or if=none with a -device that names the drive");
    return false;
}

static bool check_interface(Drive *drive, Error **errp)
{
    if (!parse_interface(drive, errp)) {
        return false;
    }
    if (drive->serial && drive->interface == IF_NONE) {
        error_setg(errp, "'serial' needs if=virtio");
        error_append_hint(errp, "set it on the -device instead");
        return false;
    }
    if (drive->conf.rerror == BLOCK_ON_ERROR_ENOSPC) {
        return error_setg(errp, "rerror must be report, ignore or stop: a read needs no space");
    }
    return true;
}

/* As throttling.iops-read, or by the older names, which are QMP's. */
static bool take_limits(Drive *drive, json_t *flat, Error **errp)
{
    static const char prefix[] = "throttling.";
    g_autoptr(json_t) limits = json_object();
    const char *key;
    json_t *value;
    void *next;

    json_object_foreach_safe (flat, next, key, value) {
        if (g_str_has_prefix(key, prefix)) {
            json_object_set_nocheck(limits, key + strlen(prefix), value);
            json_object_del(flat, key);
        }
    }
    if (!props_take(throttle_qmp_props, &drive->limits, flat, errp) ||
        !props_parse(throttle_limit_props, &drive->limits, limits, errp) ||
        !throttle_limits_check(&drive->limits, errp)) {
        error_prepend(errp, "throttling: ");
        return false;
    }
    if (drive->throttle_group && !throttle_limits_any(&drive->limits)) {
        error_setg(errp, "throttling.group needs a limit");
        error_append_hint(errp, "give every drive of a group the group's limits");
        return false;
    }
    return true;
}

/* The image under a temporary overlay is only read, and a read-only drive needs no overlay. */
static bool protect_image(Drive *drive, json_t *flat, Error **errp)
{
    static const Prop props[] = {
        { "read-only", PROP_KIND_BOOL, .size = sizeof(bool), .help = "never write" },
        {},
    };
    bool read_only = drive->media == MEDIA_CDROM;

    if (!drive->conf.snapshot && !read_only) {
        return true;
    }
    if (!props_take(props, &read_only, flat, errp)) {
        return false;
    }
    if (drive->media == MEDIA_CDROM && !read_only) {
        return error_setg(errp, "read-only cannot be off with media=cdrom");
    }
    drive->conf.snapshot = !read_only;
    json_object_set_new(flat, "read-only", json_true());
    return true;
}

/* Whether nothing at all is said about an image. A virtio disk has to have one. */
static bool is_empty(const Drive *drive, json_t *flat)
{
    return drive->interface != IF_VIRTIO && !(drive->file && *drive->file) && !drive->format &&
           !drive->aio && !drive->locking && !drive->cache &&
           !throttle_limits_any(&drive->limits) &&
           json_object_size(flat) == (json_object_get(flat, "read-only") ? 1 : 0);
}

static bool is_network(json_t *node)
{
    return network_name_known(opts_text(node, "driver") ?: "");
}

/* @prefix leads to the node that file= describes. Its driver may be given as well. */
static bool set_network_name(Drive *drive, const char *prefix, Error **errp)
{
    g_autoptr(json_t) opts = network_name_parse(drive->file, errp);
    json_t *node = *prefix ? json_object_get(drive->node, "file") : drive->node, *value;
    const char *key;

    if (json_equal(json_object_get(node, "driver"), json_object_get(opts, "driver"))) {
        json_object_del(opts, "driver");
    }
    json_object_foreach (opts, key, value) {
        g_autofree char *path = g_strconcat(prefix, key, NULL);

        if (!keyval_insert(drive->node, path, value, errp)) {
            return false;
        }
    }
    return opts;
}

/* As in QEMU, what comes before a colon in the first component of file= names a protocol. */
static bool set_file(Drive *drive, Error **errp)
{
    const char *file = drive->file;
    g_autofree char *protocol = g_strndup(file, strcspn(file, ":/"));
    const char *rest = file + strlen(protocol) + 1;

    if (rest[-1] != ':') {
        return set_text(drive, "file.filename", file, errp);
    }
    if (g_str_has_prefix(protocol, "null-") && g_str_equal(rest, "//")) {
        return set_text(drive, "file.driver", protocol, errp);
    }
    if (g_str_equal(protocol, "file") || g_str_equal(protocol, "host_device")) {
        return set_text(drive, "file.driver", protocol, errp) &&
               set_text(drive, "file.filename", rest, errp);
    }
    if (network_name_known(protocol)) {
        return set_network_name(drive, "file.", errp);
    }
    /* What follows the protocol may hold a key or a password. */
    error_setg(errp, "the protocol '%s' of file= is not supported", protocol);
    error_append_hint(errp, "for a local file of that name, write file=./%s:...", protocol);
    return false;
}

/* The node that has the file name: the "file" child, unless the drive is that node alone. */
static bool set_protocol(Drive *drive, Error **errp)
{
    const char *driver = opts_text(drive->node, "driver");
    bool alone = g_strcmp0(driver, "file") == 0 || g_strcmp0(driver, "host_device") == 0 ||
                 (driver && g_str_has_prefix(driver, "null-"));
    json_t *child;

    if (is_network(drive->node)) {
        return !drive->file || set_network_name(drive, "", errp);
    }
    if (alone) {
        return set_text(drive, "filename", drive->file, errp) &&
               set_text(drive, "aio", drive->aio, errp) &&
               set_text(drive, "locking", drive->locking, errp);
    }
    if (drive->file && *drive->file && !set_file(drive, errp)) {
        return false;
    }
    child = json_object_get(drive->node, "file");
    if (!child) {
        error_setg(errp, "'file' is missing");
        error_append_hint(errp,
                          "add file=PATH; only a CD-ROM drive can be empty, and then it takes "
                          "no options for an image");
        return false;
    }
    drive->protocol_guessed = !json_object_get(child, "driver");
    set_default(child, "driver", json_string("file"));
    return is_network(child) || (set_text(drive, "file.aio", drive->aio, errp) &&
                                 set_text(drive, "file.locking", drive->locking, errp));
}

/* A backing file that is given by name alone is a local file, as the drive's own is. */
static void default_backing_protocol(json_t *node)
{
    while ((node = json_object_get(node, "backing"))) {
        json_t *file = json_object_get(node, "file");

        if (json_is_object(file)) {
            set_default(file, "driver", json_string("file"));
        }
    }
}

static bool build_node(Drive *drive, json_t *flat, Error **errp)
{
    const char *key;
    json_t *value;

    drive->conf.write_cache = cache_modes[drive->cache].write_cache;
    if (!props_take(write_cache_props, drive, flat, errp)) {
        return false;
    }
    set_default(flat, "cache.direct", json_boolean(cache_modes[drive->cache].direct));
    set_default(flat, "cache.no-flush", json_boolean(cache_modes[drive->cache].no_flush));
    json_object_foreach (flat, key, value) {
        if (!keyval_insert(drive->node, key, value, errp)) {
            return false;
        }
    }
    if (!set_text(drive, "driver", drive->format, errp)) {
        error_prepend(errp, "format: ");
        return false;
    }
    const char *named = block_format_by_name(drive->file ?: opts_text(json_object_get(drive->node, "file"), "filename") ?: "");

    /* A CD-ROM is raw whatever it starts with, which no guest can have written. */
    drive->format_guessed =
        !json_object_get(drive->node, "driver") && !named && drive->media != MEDIA_CDROM;
    set_default(drive->node, "driver", json_string(named ?: "raw"));
    default_backing_protocol(drive->node);
    return keyval_make_lists(drive->node, errp) && set_protocol(drive, errp);
}

/* The node's own message cannot know the options of -drive. */
static void suggest_drive_option(json_t *flat, Error **errp)
{
    const char *names[G_N_ELEMENTS(drive_props)];
    const char *key;
    json_t *value;

    for (size_t i = 0; i < G_N_ELEMENTS(drive_props); i++) {
        names[i] = drive_props[i].name;
    }
    json_object_foreach (flat, key, value) {
        g_autofree char *quoted = g_strdup_printf("'%s'", key);

        if (errp && strstr((*errp)->message, quoted) && error_suggest(errp, key, names)) {
            return;
        }
    }
}

/* As in QEMU, a drive with if=ide and no index gets the lowest that is free so far. */
static bool take_ide_index(Drive *drive, DriveNumbers *numbers, Error **errp)
{
    if (drive->index < 0) {
        drive->index = __builtin_ctz(~numbers->ide_taken);
    }
    if (drive->index >= AHCI_PORTS) {
        error_setg(errp, "if=ide has room for %d drives, with index 0..%d", AHCI_PORTS,
                   AHCI_PORTS - 1);
    } else if (numbers->ide_taken & BIT(drive->index)) {
        error_setg(errp, "another drive has if=ide,index=%d", drive->index);
    } else {
        numbers->ide_taken |= BIT(drive->index);
        return true;
    }
    error_append_hint(errp, "-cdrom has index 2; for more drives, use if=none and -device scsi-cd");
    return false;
}

/* Drives without an id are numbered by interface: virtio0, virtio1, none0, ide2-cd0. */
static bool number_drive(Drive *drive, DriveNumbers *numbers, Error **errp)
{
    unsigned number;

    if (drive->interface == IF_IDE) {
        if (!take_ide_index(drive, numbers, errp)) {
            return false;
        }
        drive->id = drive->id ?: g_strdup_printf("ide%d-cd0", drive->index);
        return true;
    }
    number = drive->interface == IF_VIRTIO ? numbers->virtio++ : numbers->none++;
    if (!drive->id) {
        drive->id = g_strdup_printf("%s%u", drive->if_name,
                                    drive->index < 0 ? number : (unsigned)drive->index);
    }
    return true;
}

static bool parse_drive(Drive *drive, json_t *opts, DriveNumbers *numbers, Error **errp)
{
    g_autoptr(json_t) flat = json_object();

    flatten(flat, NULL, opts);
    if (!props_take(drive_props, drive, flat, errp) || !check_interface(drive, errp) ||
        !take_limits(drive, flat, errp) || !protect_image(drive, flat, errp) ||
        !number_drive(drive, numbers, errp)) {
        return false;
    }
    if (is_empty(drive, flat)) {
        drive->conf.write_cache = true;
        return block_drive_check(drive->id, NULL, errp);
    }
    drive->node = json_object();
    if (!build_node(drive, flat, errp) || !block_drive_check(drive->id, drive->node, errp)) {
        suggest_drive_option(flat, errp);
        return false;
    }
    return true;
}

Drive *drive_new(json_t *opts, DriveNumbers *numbers, Error **errp)
{
    Drive *drive = g_new0(Drive, 1);

    if (!parse_drive(drive, opts, numbers, errp)) {
        g_clear_pointer(&drive, drive_free);
    }
    return drive;
}

void drive_free(Drive *drive)
{
    if (drive) {
        props_free(drive_props, drive);
        json_decref(drive->node);
        g_free(drive);
    }
}

const char *drive_id(const Drive *drive)
{
    return drive->id;
}

/* Returns the drive's own device, after adding to @devices what has to come before it. */
static json_t *place_cdrom(const Drive *drive, Machine *machine, json_t *devices)
{
    if (board_device(machine, &ich9_ahci_type)) {
        return json_pack("{ss so}", "driver", "ide-cd", "bus",
                         json_sprintf(AHCI_DEFAULT_BUS_NAME ".%d", drive->index));
    }
    if (!machine_find_device(machine, CDROM_CONTROLLER, NULL)) {
        json_array_append_new(
            devices, json_pack("{ss ss}", "driver", "virtio-scsi", "id", CDROM_CONTROLLER));
    }
    return json_pack("{ss ss si si}", "driver", "scsi-cd", "bus", CDROM_CONTROLLER ".0", "scsi-id",
                     drive->index, "lun", 0);
}

json_t *drive_devices(const Drive *drive, Machine *machine)
{
    json_t *devices = json_array(), *opts;

    if (drive->interface == IF_NONE) {
        return devices;
    }
    opts = drive->interface == IF_IDE ? place_cdrom(drive, machine, devices)
                                      : opts_with_text("driver", "virtio-blk");
    opts_set_text(opts, "drive", drive->id);
    opts_set_text(opts, "serial", drive->serial);
    json_array_append_new(devices, opts);
    return devices;
}

static bool check_network_drive(const Drive *drive, Error **errp)
{
    BlockNode *node = block_lookup(drive->id, NULL);

    if (drive->aio || drive->locking) {
        note_report("drive '%s': 'aio' and 'locking' have no effect on network storage", drive->id);
    }
    return !drive->format_guessed || record_settle_raw_node(node, "format=", errp);
}

json_t *drive_node_opts(const Drive *drive)
{
    return drive->node;
}

/* A copy of the node's options, with the protocol that suits what is at the path now. */
static json_t *settle_protocol(const Drive *drive)
{
    json_t *node = json_deep_copy(drive->node), *file = json_object_get(node, "file");
    const char *path = opts_text(file, "filename");
    struct stat st;
    WITHOUT_BQL();

    if (path && drive->protocol_guessed && stat(path, &st) == 0 && S_ISBLK(st.st_mode)) {
        json_object_set_new(file, "driver", json_string("host_device"));
    }
    return node;
}

json_t *drive_medium_opts(const char *file, const char *format, Error **errp)
{
    g_autoptr(json_t) opts = json_pack("{ss ss}", "if", "none", "media", "cdrom");
    Drive *drive;
    json_t *node;

    if (!*file) {
        error_setg(errp, "the image's name is empty");
        return NULL;
    }
    opts_set_text(opts, "file", file);
    opts_set_text(opts, "format", format);
    drive = drive_new(opts, &(DriveNumbers){ 0 }, errp);
    node = drive ? settle_protocol(drive) : NULL;
    drive_free(drive);
    return node;
}

bool drive_open(const Drive *drive, Error **errp)
{
    g_autoptr(json_t) node = settle_protocol(drive);
    json_t *file = json_object_get(node, "file");
    const char *path = opts_text(file, "filename");

    if (path && drive->format_guessed &&
        !record_settle_raw_file(path, !opts_is_on(node, "read-only") && !drive->conf.snapshot,
                                "format=", errp)) {
        return false;
    }
    return block_drive_add(drive->id, node, &drive->conf, errp) &&
           (!(is_network(node) || is_network(file)) || check_network_drive(drive, errp)) &&
           (!throttle_limits_any(&drive->limits) ||
            block_set_throttle(drive->id, true, drive->throttle_group, &drive->limits, errp));
}
