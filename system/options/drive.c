/*
 * Translates -drive into the options of block nodes, and of a device.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/drive.h"

#include "block/drive.h"
#include "block/record.h"
#include "block/throttle.h"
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

struct Drive {
    char *id, *interface, *file, *format, *aio, *locking, *serial;
    int cache;
    int32_t index;
    BlockDriveConf conf;
    ThrottleLimits limits;
    char *throttle_group;
    bool is_virtio;
    bool format_guessed, protocol_guessed;
    json_t *node; /* as for blockdev-add */
};

/* What is not here belongs to the node. */
static const Prop drive_props[] = {
    PROP(STRING, "id", Drive, id, NULL, "the name that a device refers to"),
    PROP(STRING, "if", Drive, interface, NULL, "none, or virtio to make a device too"),
    PROP(STRING, "file", Drive, file, NULL, "the image's path"),
    PROP(STRING, "format", Drive, format, NULL, "the image's format"),
    PROP(STRING, "aio", Drive, aio, NULL, "io_uring, native or threads"),
    PROP(STRING, "locking", Drive, locking, NULL, "lock the image as QEMU does"),
    PROP(STRING, "serial", Drive, serial, NULL, "the serial number, with if=virtio"),
    PROP(ENUM, "cache", Drive, cache, "writeback", "the cache mode", .choices = cache_names),
    PROP(INT, "index", Drive, index, "-1", "numbers a drive that has no id"),
    PROP(ENUM, "rerror", Drive, conf.rerror, "auto", "what to do when a read fails",
         .choices = block_on_error_names),
    PROP(ENUM, "werror", Drive, conf.werror, "auto", "what to do when a write fails",
         .choices = block_on_error_names),
    PROP_FIXED("media", "disk", "there are no removable media"),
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

static bool check_interface(Drive *drive, Error **errp)
{
    drive->is_virtio = g_strcmp0(drive->interface, "virtio") == 0;
    if (!drive->is_virtio && g_strcmp0(drive->interface, "none") != 0) {
        if (drive->interface) {
            error_setg(errp, "if=%s is not supported", drive->interface);
        } else {
            error_setg(errp, "'if' is missing, and its default in QEMU, if=ide, is not supported");
        }
        error_append_hint(errp, "use if=virtio, or if=none with a -device that names the drive");
        return false;
    }
    if (drive->serial && !drive->is_virtio) {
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
    bool read_only = false;

    if (!drive->conf.snapshot) {
        return true;
    }
    if (!props_take(props, &read_only, flat, errp)) {
        return false;
    }
    drive->conf.snapshot = !read_only;
    json_object_set_new(flat, "read-only", json_true());
    return true;
}

static bool is_network(json_t *node)
{
    return network_name_known(json_string_value(json_object_get(node, "driver")) ?: "");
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
    const char *driver = json_string_value(json_object_get(drive->node, "driver"));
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
        error_append_hint(errp, "add file=PATH; a drive cannot be empty");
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

    drive->format_guessed = !json_object_get(drive->node, "driver") && !named;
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

static bool parse_drive(Drive *drive, json_t *opts, unsigned index, Error **errp)
{
    g_autoptr(json_t) flat = json_object();

    flatten(flat, NULL, opts);
    if (!props_take(drive_props, drive, flat, errp) || !check_interface(drive, errp) ||
        !take_limits(drive, flat, errp) || !protect_image(drive, flat, errp)) {
        return false;
    }
    if (!drive->id) {
        drive->id = g_strdup_printf("%s%u", drive->interface,
                                    drive->index < 0 ? index : (unsigned)drive->index);
    }
    if (!build_node(drive, flat, errp) || !block_drive_check(drive->id, drive->node, errp)) {
        suggest_drive_option(flat, errp);
        return false;
    }
    return true;
}

Drive *drive_new(json_t *opts, unsigned index, Error **errp)
{
    Drive *drive = g_new0(Drive, 1);

    drive->node = json_object();
    if (!parse_drive(drive, opts, index, errp)) {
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

json_t *drive_devices(const Drive *drive, Machine *machine)
{
    json_t *opts =
        drive->is_virtio ? json_pack("{ss ss}", "driver", "virtio-blk", "drive", drive->id) : NULL;

    if (opts && drive->serial) {
        json_object_set_new(opts, "serial", json_string_nocheck(drive->serial));
    }
    return json_pack("[o*]", opts);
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

bool drive_open(const Drive *drive, Error **errp)
{
    g_autoptr(json_t) node = json_deep_copy(drive->node);
    json_t *file = json_object_get(node, "file");
    const char *path = json_string_value(json_object_get(file, "filename"));
    struct stat st;

    if (path && drive->format_guessed &&
        !record_settle_raw_file(path, !opts_is_on(node, "read-only") && !drive->conf.snapshot,
                                "format=", errp)) {
        return false;
    }
    if (path && drive->protocol_guessed && stat(path, &st) == 0 && S_ISBLK(st.st_mode)) {
        json_object_set_new(file, "driver", json_string("host_device"));
    }
    return block_drive_add(drive->id, node, &drive->conf, errp) &&
           (!(is_network(node) || is_network(file)) || check_network_drive(drive, errp)) &&
           (!throttle_limits_any(&drive->limits) ||
            block_set_throttle(drive->id, true, drive->throttle_group, &drive->limits, errp));
}
