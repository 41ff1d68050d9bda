/*
 * What the readers of domains and of command lines share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/input/import.h"

#include "hw/core/machine-type.h"
#include "system/input.h"

#include <linux/virtio_blk.h>

#define NOT_SHOWN "a setting of this section, whose text is not shown"

Config *import_begin(Import *import)
{
    import->config = config_new();
    import->config->has_machine = import->config->imported = true;
    import->config->facts.is_from_input = true;
    return import->config;
}

void import_finish(const Import *import)
{
    if (!import->will_run) {
        import_reduce(import->config);
    }
    config_append(import->config, import->options);
    if (!import->will_run) {
        input_resolve_globals(import->config);
    }
}

const char *import_default_machine(const char *arch)
{
    if (!strcmp(arch, "x86_64") || !strcmp(arch, "i386") || !strcmp(arch, "i686")) {
        return "pc";
    }
    if (g_str_has_prefix(arch, "ppc64")) {
        return "pseries";
    }
    return strcmp(arch, "s390x") ? "virt" : "s390-ccw-virtio";
}

/* ---- Messages ---- */

static json_t *message_new(const char *source, const char *text)
{
    g_autofree char *line = g_strconcat(source, ": ", text, NULL);

    return json_text(line);
}

json_t *input_message(const Config *config, const char *source, const char *text)
{
    return message_new(source,
                       json_object_get(config->facts.confidential, source) ? NOT_SHOWN : text);
}

bool input_conceal(const Config *config, Error **errp)
{
    const char *source;
    json_t *unused;

    json_object_foreach (errp ? config->facts.confidential : NULL, source, unused) {
        const char *message = (*errp)->message;

        if (g_str_has_prefix(message, source) && message[strlen(source)] == ':') {
            g_clear_pointer(errp, error_free);
            return error_setg(errp, "%s: there is a mistake in " NOT_SHOWN, source);
        }
    }
    return false;
}

void import_unsupported(const Import *import, const char *source, const char *fmt, ...)
{
    g_autofree char *what = NULL;
    va_list args;

    va_start(args, fmt);
    what = g_strdup_vprintf(fmt, args);
    va_end(args);
    json_array_append_new(import->config->unsupported, input_message(import->config, source, what));
}

void import_unknown(const Import *import, const char *source, const char *why)
{
    json_array_append_new(import->config->facts.unknown,
                          json_pack("{s:o}", "message", message_new(source, why)));
}

void import_unknown_device(const Import *import, const char *source, const char *id,
                           const char *driver)
{
    json_array_append_new(import->config->facts.unknown,
                          json_pack("{s:o, s:o, s:o}", "message",
                                    message_new(source, "virtlane has no model of this device"),
                                    "device", json_text(id), "driver", json_text(driver)));
}

void import_place(const Import *import, const char *id, const char *target, const char *alias,
                  long line)
{
    json_object_set_new(import->config->facts.places, id,
                        json_pack("{s:s?, s:s?, s:o?}", "target", target, "alias", alias, "line",
                                  line ? json_integer(line) : NULL));
}

/* ---- Devices ---- */

const DeviceType *import_device_type(const char *driver)
{
    const DeviceType *type = device_type_resolve(machine_types()->pdata[0], driver ?: "", NULL);

    return type && (type->category == DEVICE_CATEGORY_STORAGE ||
                    type->category == DEVICE_CATEGORY_BRIDGE)
               ? type
               : NULL;
}

/* Add @name to the set that @sets has for the device of @opts. */
static void add_to_set(json_t *sets, json_t *opts, const char *name)
{
    const char *id = opts_text(opts, "id");

    if (!json_object_get(sets, id)) {
        json_object_set_new(sets, id, json_object());
    }
    json_object_set_new(json_object_get(sets, id), name, json_true());
}

static void drop_what_is_lacking(const Import *import, json_t *opts, const char *source)
{
    const DeviceType *type = import_device_type(opts_text(opts, "driver"));
    const char *name;
    json_t *value;
    void *next;

    json_object_foreach_safe (type ? opts : NULL, next, name, value) {
        const Prop *prop =
            props_find(device_name_props, name) ?: device_type_find_prop(type, name, NULL);

        if (!prop) {
            import_unsupported(import, source, "the property %s", name);
            if (strstr(name, "queue") || strstr(name, "vector")) {
                import_unknown(import, source, "it has an unknown setting of queues or vectors");
            }
            json_object_del(opts, name);
        } else if (prop->kind == PROP_KIND_FIXED && !prop_set(prop, NULL, value, NULL)) {
            import_unsupported(import, source, "the value of %s (%s)", name, prop->help);
            if (opts_is_on(opts, name)) {
                add_to_set(import->config->dropped, opts, name);
            }
            json_object_del(opts, name);
        }
    }
}

/* The guest sees no more of it, and the device would warn of the rest, and quote it. */
static void cut_blk_serial(json_t *opts)
{
    const char *serial = opts_text(opts, "serial");

    if (serial && g_str_has_prefix(opts_text(opts, "driver"), "virtio-blk")) {
        g_autofree char *seen = g_strndup(serial, VIRTIO_BLK_ID_BYTES);

        opts_set_text(opts, "serial", seen);
    }
}

void import_device(const Import *import, json_t *opts, const char *source)
{
    if (!import->will_run) {
        cut_blk_serial(opts);
    }
    drop_what_is_lacking(import, opts, source);
    config_add(import->config, SECTION_DEVICE, opts, source);
}

void import_amend_device(const Import *import, json_t *opts, const char *name, json_t *value,
                         const char *source)
{
    const DeviceType *type = import_device_type(opts_text(opts, "driver"));
    const char *id = opts_text(opts, "id");

    if (!strcmp(name, "driver") && !import_device_type(json_string_value(value))) {
        if (type && type->bus != BUS_SCSI && type->category == DEVICE_CATEGORY_STORAGE) {
            import_unknown_device(import, source, id, type->name);
        }
        json_decref(value);
        return;
    }
    add_to_set(import->config->facts.overridden, opts, name);
    json_object_del(json_object_get(import->config->dropped, id), name);
    json_object_del(opts, name);
    json_object_set_new(opts, name, value);
    drop_what_is_lacking(import, opts, source);
}

json_t *import_index(const Config *config, Section section)
{
    json_t *index = json_object();

    for (unsigned i = 0; i < config->entries[section]->len; i++) {
        const ConfigEntry *entry = config->entries[section]->pdata[i];

        json_object_set_nocheck(index, opts_text(entry->opts, "id"), entry->opts);
    }
    return index;
}
