/*
 * Turns each option's argument into entries of the configuration tree.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/options.h"
#include "system/options/keyval.h"
#include "system/options/table.h"
#include "system/options/usb.h"
#include "util/chardev.h"

/* The serial port is a part of the board, so this device is another way to write -serial. */
#define SERIAL_DEVICE "isa-serial"

bool option_add_opts(const OptionUse *use, json_t *opts)
{
    if (opts) {
        config_add(use->config, use->option->section, opts, use->source);
    }
    return opts;
}

static json_t *parse_arg(const OptionUse *use, Error **errp)
{
    return keyval_parse(use->arg, use->option->key, errp);
}

bool option_add_list(const OptionUse *use, Error **errp)
{
    return option_add_opts(use, parse_arg(use, errp));
}

bool option_add_value(const OptionUse *use, Error **errp)
{
    return option_add_opts(use, opts_with_text(use->option->key, use->arg ?: use->option->value));
}

/* QEMU takes kernel_irqchip for kernel-irqchip, and so on. */
bool option_add_machine(const OptionUse *use, Error **errp)
{
    g_autoptr(json_t) given = parse_arg(use, errp);
    json_t *opts, *value;
    const char *key;

    if (!given) {
        return false;
    }
    opts = json_object();
    json_object_foreach (given, key, value) {
        g_autofree char *dashed = g_strdelimit(g_strdup(key), "_", '-');

        json_object_set(opts, dashed, value);
    }
    return option_add_opts(use, opts);
}

/* Several -accel are a list to choose from, as "-machine accel=kvm:tcg" is. */
bool option_add_accel(const OptionUse *use, Error **errp)
{
    const ConfigEntry *earlier = config_last(use->config, SECTION_MACHINE, "accel");
    json_t *opts;

    if (!option_add_machine(use, errp)) {
        return false;
    }
    opts = config_last(use->config, SECTION_MACHINE, NULL)->opts;
    if (earlier && strstr(earlier->source, "-accel ") && opts_text(opts, "accel")) {
        g_autofree char *both = g_strconcat(opts_text(earlier->opts, "accel") ?: "", ":",
                                            opts_text(opts, "accel"), NULL);

        opts_set_text(opts, "accel", both);
    }
    return true;
}

bool option_add_name(const OptionUse *use, Error **errp)
{
    typedef struct Name {
        char *guest;
    } Name;
    static const Prop props[] = {
        PROP(STRING, "guest", Name, guest, NULL, "the name"),
        PROP_FIXED("debug-threads", "on", "threads always have names"),
        {},
    };
    g_autoptr(json_t) opts = keyval_parse_flat(use->arg, use->option->key, errp);
    Name name = { 0 };
    bool ok = opts && props_parse(props, &name, opts, errp) &&
              option_add_opts(use, opts_with_text("name", name.guest));

    props_free(props, &name);
    return ok;
}

/* Checked here, since it applies to the errors of all later checks. */
bool option_add_msg(const OptionUse *use, Error **errp)
{
    typedef struct Msg {
        bool timestamp, guest_name;
    } Msg;
    static const Prop props[] = {
        PROP(BOOL, "timestamp", Msg, timestamp, "off", "the time, in UTC"),
        PROP(BOOL, "guest-name", Msg, guest_name, "off", "the name from -name"),
        {},
    };
    g_autoptr(json_t) opts = parse_arg(use, errp);

    return opts && props_parse(props, &(Msg){ 0 }, opts, errp) &&
           option_add_opts(use, g_steal_pointer(&opts));
}

bool option_add_global(const OptionUse *use, Error **errp)
{
    size_t dot = strcspn(use->arg, ".=");
    const char *equals = strchr(use->arg, '=');
    g_autofree char *driver = NULL, *property = NULL;
    json_t *opts;

    if (!equals) {
        error_set(errp, 0, "there is no value");
        error_append_hint(errp, "write TYPE.PROPERTY=VALUE, as in virtio-blk-pci.num-queues=2");
        return false;
    }
    if (use->arg[dot] != '.') {
        return option_add_opts(use, keyval_parse_flat(use->arg, NULL, errp));
    }
    driver = g_strndup(use->arg, dot);
    property = g_strndup(use->arg + dot + 1, equals - use->arg - dot - 1);
    opts = opts_with_text("driver", driver);
    opts_set_text(opts, "property", property);
    opts_set_text(opts, "value", equals + 1);
    return option_add_opts(use, opts);
}

/* Its keys stay flat, since "file=PATH,file.locking=off" cannot be nested. */
bool option_add_drive(const OptionUse *use, Error **errp)
{
    return option_add_opts(use, keyval_parse_flat(use->arg, NULL, errp));
}

/* The comma before the next ",value=" in @text, or its end. A doubled comma is text. */
static const char *next_value(const char *text)
{
    while (*text && !g_str_has_prefix(text, ",value=")) {
        text += g_str_has_prefix(text, ",,") ? 2 : 1;
    }
    return text;
}

/* Each value= of type 11 is a string of its own, so each becomes an entry. */
bool option_add_smbios(const OptionUse *use, Error **errp)
{
    const char *end = next_value(use->arg);
    g_autofree char *head = g_strndup(use->arg, end - use->arg);

    do {
        const char *value = end;
        g_autofree char *text = NULL;

        end = *end ? next_value(end + 1) : end;
        text = g_strdup_printf("%s%.*s", head, (int)(end - value), value);
        if (!option_add_opts(use, keyval_parse_flat(text, NULL, errp))) {
            return false;
        }
    } while (*end);
    return true;
}

static bool add_port(const OptionUse *use, const char *key, const char *chardev, Error **errp)
{
    const char *earlier = config_text(use->config, SECTION_PROCESS, key);

    if (earlier && *earlier) {
        error_set(errp, 0, "the machine has one %s port only", key);
        error_append_hint(errp, "it is taken by %s",
                          config_last(use->config, SECTION_PROCESS, key)->source);
        return false;
    }
    config_add(use->config, SECTION_PROCESS, opts_with_text(key, chardev), use->source);
    return true;
}

static bool add_isa_serial(const OptionUse *use, json_t *opts, Error **errp)
{
    typedef struct IsaSerial {
        char *chardev, *id;
    } IsaSerial;
    static const Prop props[] = {
        PROP_FIXED("driver", SERIAL_DEVICE, "the type of the device"),
        PROP(STRING, "chardev", IsaSerial, chardev, NULL, "where it leads", .required = true),
        PROP(STRING, "id", IsaSerial, id, NULL, "its name"),
        PROP_FIXED("index", "0", "there is one serial port"),
        {},
    };
    IsaSerial serial = { 0 };
    bool ok =
        props_parse(props, &serial, opts, errp) && add_port(use, "serial", serial.chardev, errp);

    props_free(props, &serial);
    return ok;
}

const char **options_other_devices(void)
{
    size_t count = g_strv_length((char **)option_usb_controllers);
    const char **names = g_new0(const char *, count + 2);

    memcpy(names, option_usb_controllers, count * sizeof(*names));
    names[count] = SERIAL_DEVICE;
    return names;
}

bool option_add_device(const OptionUse *use, Error **errp)
{
    g_autoptr(json_t) opts = parse_arg(use, errp);

    if (!g_strcmp0(opts_text(opts, "driver"), SERIAL_DEVICE)) {
        return add_isa_serial(use, opts, errp);
    }
    if (option_is_usb_device(opts)) {
        return option_add_usb_device(use, opts, errp);
    }
    return option_add_opts(use, g_steal_pointer(&opts));
}

/* The id of the chardev that the short form @text names, or that is added for it as @id. */
static const char *add_short_chardev(const OptionUse *use, const char *text, const char *id,
                                     Error **errp)
{
    g_autoptr(json_t) opts = NULL;
    g_autofree char *backend = NULL;
    json_t *full;

    if (g_str_has_prefix(text, "chardev:")) {
        return text + strlen("chardev:");
    }
    if (g_str_has_prefix(text, "file:")) {
        opts = opts_with_text("backend", text); /* commas and all */
    } else if (!(opts = keyval_parse_flat(text, "backend", errp))) {
        return NULL;
    }
    backend = g_strdup(opts_text(opts, "backend") ?: "");
    json_object_del(opts, "backend");
    full = chardev_expand(id, backend, opts, errp);
    if (!full) {
        return NULL;
    }
    config_add(use->config, SECTION_CHARDEV, full, use->source);
    return id;
}

bool option_add_port(const OptionUse *use, Error **errp)
{
    const char *key = use->option->key, *text = use->arg, *chardev;
    g_autofree char *id = g_strconcat(key, "0", NULL);

    if (!strcmp(text, "none")) {
        config_add(use->config, SECTION_PROCESS,
                   opts_with_text(key, config_text(use->config, SECTION_PROCESS, key) ?: ""),
                   use->source);
        return true;
    }
    if (g_str_has_prefix(text, "mon:")) {
        note_report("%s: there is no human monitor, so this is the console alone", use->source);
        text += strlen("mon:");
    }
    chardev = add_short_chardev(use, text, id, errp);
    return chardev && add_port(use, key, chardev, errp);
}

bool option_add_qmp(const OptionUse *use, Error **errp)
{
    g_autofree char *id =
        g_strdup_printf("compat_monitor%u", use->config->entries[SECTION_MONITOR]->len);
    const char *chardev;
    json_t *opts;

    if (!strcmp(use->arg, "none")) {
        return true;
    }
    chardev = add_short_chardev(use, use->arg, id, errp);
    if (!chardev) {
        return false;
    }
    opts = opts_with_text("chardev", chardev);
    opts_set_text(opts, "pretty", use->option->value);
    config_add(use->config, SECTION_MONITOR, opts, use->source);
    return true;
}

/* In qemu-storage-daemon -monitor is QMP on a chardev; in QEMU it is the human monitor. */
bool option_add_monitor(const OptionUse *use, Error **errp)
{
    static const char *const devices[] = { "stdio", "vc", "pty", "null", NULL };
    g_autoptr(json_t) opts = NULL;
    const char *chardev, *mode;

    if (!strcmp(use->arg, "none")) {
        return true;
    }
    opts = parse_arg(use, errp);
    if (!opts) {
        return false;
    }
    chardev = opts_text(opts, "chardev") ?: "";
    mode = opts_text(opts, "mode") ?: use->option->value;
    if (!g_strcmp0(mode, "readline") || strchr(chardev, ':') ||
        g_strv_contains(devices, use->arg)) {
        error_set(errp, 0, "virtlane has no human monitor");
        error_append_hint(errp, "use QMP: -qmp unix:PATH,server=on,wait=off, or mode=control");
        return false;
    }
    return option_add_opts(use, g_steal_pointer(&opts));
}

bool option_check_fixed(const OptionUse *use, Error **errp)
{
    g_autoptr(json_t) opts = parse_arg(use, errp);

    return opts && props_parse(use->option->fixed, NULL, opts, errp);
}

bool option_check_none(const OptionUse *use, Error **errp)
{
    if (use->arg && strcmp(use->arg, "none") != 0) {
        error_set(errp, 0, "virtlane cannot give a guest %s", use->option->value);
        error_append_hint(errp, "leave the option out; or keep QEMU, and let 'virtlane serve' "
                                "serve its disks");
        return false;
    }
    return true;
}

/* libvirt gives every guest this one, which no device can refer to. */
bool option_add_audiodev(const OptionUse *use, Error **errp)
{
    static const Prop props[] = {
        PROP_FIXED("driver", "none", "virtlane cannot give a guest sound"),
        {},
    };
    g_autoptr(json_t) opts = parse_arg(use, errp);

    json_object_del(opts, "id");
    return opts && props_parse(props, NULL, opts, errp);
}
