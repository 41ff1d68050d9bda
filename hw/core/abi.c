/*
 * Describes and compares what guests see.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/abi.h"

json_t *abi_describe_device(Device *dev)
{
    json_t *abi = json_pack("{s:s}", "driver", dev->type->name);

    if (dev->type->describe) {
        dev->type->describe(dev, abi);
    }
    return abi;
}

/* Its settings are the machine's, as "TYPE.PROPERTY". */
static void describe_part(Device *dev, json_t *abi)
{
    g_autoptr(json_t) own = json_object();
    const char *property;
    json_t *value;

    if (dev->type->describe) {
        dev->type->describe(dev, own);
    }
    json_object_foreach (own, property, value) {
        g_autofree char *key = g_strjoin(".", dev->type->name, property, NULL);

        json_object_set(abi, key, value);
    }
}

json_t *abi_describe(Machine *machine)
{
    const CpuTopology *smp = &machine->smp;
    json_t *devices = json_object();
    json_t *abi = json_pack(
        "{s:s, s:i, s:i, s:i, s:i, s:i, s:i, s:I}", "type", machine_type_name(machine->type),
        "cpus", smp->cpus, "maxcpus", smp->max_cpus, "sockets", smp->sockets, "dies", smp->dies,
        "cores", smp->cores, "threads", smp->threads, "memory", (json_int_t)machine->ram.size);

    if (machine->board->describe) {
        machine->board->describe(machine, abi);
    }
    for (unsigned i = 0; i < machine->board_devices->len; i++) {
        describe_part(machine->board_devices->pdata[i], abi);
    }
    memory_describe(machine, abi);
    if (machine->accel && machine->accel->describe) {
        machine->accel->describe(machine, abi);
    }
    for (unsigned i = 0; i < machine->devices->len; i++) {
        Device *dev = machine->devices->pdata[i];

        json_object_set_new(devices, dev->label, abi_describe_device(dev));
    }
    return json_pack("{s:o, s:o}", "machine", abi, "devices", devices);
}

/* An object with the keys of both, those of @a first. */
static json_t *all_keys(json_t *a, json_t *b)
{
    json_t *keys = json_object();

    json_object_update(keys, a);
    json_object_update_missing(keys, b);
    return keys;
}

static void compare_member(json_t *list, const char *device, const char *property, json_t *a,
                           json_t *b)
{
    json_t *value_a = json_object_get(a, property) ?: json_null();
    json_t *value_b = json_object_get(b, property) ?: json_null();

    if (!json_equal(value_a, value_b)) {
        json_array_append_new(list, json_pack("{s:s?, s:s, s:O, s:O}", "device", device, "property",
                                              property, "a", value_a, "b", value_b));
    }
}

static void compare_members(json_t *list, const char *device, json_t *a, json_t *b)
{
    g_autoptr(json_t) keys = all_keys(a, b);
    const char *property;
    json_t *unused;

    json_object_foreach (keys, property, unused) {
        compare_member(list, device, property, a, b);
    }
}

json_t *abi_compare(json_t *a, json_t *b)
{
    json_t *devices_a = json_object_get(a, "devices"), *devices_b = json_object_get(b, "devices");
    g_autoptr(json_t) labels = all_keys(devices_a, devices_b);
    json_t *list = json_array(), *unused;
    const char *label;

    compare_members(list, NULL, json_object_get(a, "machine"), json_object_get(b, "machine"));
    json_object_foreach (labels, label, unused) {
        json_t *device_a = json_object_get(devices_a, label);
        json_t *device_b = json_object_get(devices_b, label);

        if (device_a && device_b) {
            compare_members(list, label, device_a, device_b);
        } else {
            json_array_append_new(list,
                                  json_pack("{s:s, s:s, s:O?, s:O?}", "device", label, "property",
                                            "driver", "a", json_object_get(device_a, "driver"), "b",
                                            json_object_get(device_b, "driver")));
        }
    }
    return list;
}

char *abi_format_value(json_t *value)
{
    char *dumped, *text;

    if (!value || json_is_null(value)) {
        return g_strdup("absent");
    }
    if (json_is_boolean(value)) {
        return g_strdup(json_is_true(value) ? "on" : "off");
    }
    if (json_string_length(value)) {
        return g_strescape(json_string_value(value), NULL);
    }
    dumped = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    text = g_strdup(dumped);
    free(dumped);
    return text;
}

char *abi_format_difference(json_t *difference, const char *where_a, const char *where_b)
{
    g_autofree char *a = abi_format_value(json_object_get(difference, "a"));
    g_autofree char *b = abi_format_value(json_object_get(difference, "b"));

    return g_strdup_printf("%s: %s is %s %s, but %s %s",
                           opts_text(difference, "device") ?: "machine",
                           opts_text(difference, "property"), a, where_a, b, where_b);
}
