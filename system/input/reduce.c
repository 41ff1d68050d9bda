/*
 * Takes out of an input what has no bearing on its disks, so that it cannot stop an audit.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/machine.h"
#include "system/input/import.h"

#define RAM_ID "#ram"

const GPtrArray *import_move_section(Config *config, Section section, Config *holder)
{
    GPtrArray *entries = config->entries[section];

    config->entries[section] = holder->entries[section];
    holder->entries[section] = entries;
    return entries;
}

static bool is_shared_memory(json_t *opts)
{
    const char *type = opts_text(opts, "qom-type") ?: "";

    if (json_object_get(opts, "share")) {
        return g_str_has_prefix(type, "memory-backend-") && opts_is_on(opts, "share");
    }
    return !strcmp(type, "memory-backend-memfd") || !strcmp(type, "memory-backend-shm");
}

/* Devices name iothreads. Of memory, a disk cares only whether a backend can share it. */
static void reduce_objects(Config *config, const GPtrArray *objects)
{
    const ConfigEntry *shared = NULL;

    for (unsigned i = 0; i < objects->len; i++) {
        const ConfigEntry *entry = objects->pdata[i];

        if (!g_strcmp0(opts_text(entry->opts, "qom-type"), "iothread")) {
            config_add(config, SECTION_OBJECT,
                       json_pack("{s:s, s:O*}", "qom-type", "iothread", "id",
                                 json_object_get(entry->opts, "id")),
                       entry->source);
        } else if (is_shared_memory(entry->opts)) {
            shared = entry;
        }
    }
    if (shared) {
        config_add(config, SECTION_OBJECT,
                   json_pack("{s:s, s:s, s:I}", "qom-type", "memory-backend-memfd", "id", RAM_ID,
                             "size", (json_int_t)MACHINE_DEFAULT_RAM),
                   shared->source);
        config_add(config, SECTION_MACHINE, opts_with_text("memory-backend", RAM_ID),
                   shared->source);
    }
}

/* 0 if it is absent, as it is to QEMU. False if it is no count. */
static bool read_count(json_t *smp, const char *key, uint64_t *count)
{
    json_t *value = json_object_get(smp, key);

    *count = json_integer_value(value);
    return !value || ((json_is_integer(value) ||
                       (json_is_string(value) && parse_uint(json_string_value(value), count))) &&
                      *count <= UINT16_MAX);
}

/* Only "cpus" and "maxcpus", by the rules of any board. NULL if @smp has a mistake. */
static json_t *count_vcpus(json_t *smp)
{
    static const char *const levels[] = { "drawers",  "books",   "sockets", "dies",
                                          "clusters", "modules", "cores",   "threads" };
    uint64_t cpus, max, product = 1, count;
    size_t known = !!json_object_get(smp, "cpus") + !!json_object_get(smp, "maxcpus");

    for (size_t i = 0; i < G_N_ELEMENTS(levels); i++) {
        if (!read_count(smp, levels[i], &count)) {
            return NULL;
        }
        product = MIN(product * (count ?: 1), UINT32_MAX);
        known += !!json_object_get(smp, levels[i]);
    }
    if (known < json_object_size(smp) || !read_count(smp, "cpus", &cpus) ||
        !read_count(smp, "maxcpus", &max)) {
        return NULL;
    }
    max = max ?: cpus ?: product;
    return json_pack("{s:I, s:I}", "cpus", (json_int_t)(cpus ?: max), "maxcpus", (json_int_t)max);
}

/* A mistake stays, for the machine's own check to name it. */
static void reduce_smp(Config *config)
{
    GPtrArray *entries = config->entries[SECTION_SMP];
    g_autoptr(json_t) merged = json_object();
    ConfigEntry *last = NULL;
    json_t *counts;

    for (unsigned i = 0; i < entries->len; i++) {
        last = entries->pdata[i];
        json_object_update(merged, last->opts);
    }
    counts = last ? count_vcpus(merged) : NULL;
    if (counts) {
        json_decref(last->opts);
        last->opts = counts;
        g_ptr_array_remove_range(entries, 0, entries->len - 1);
    }
}

static void drop_key(Config *config, Section section, const char *key)
{
    for (unsigned i = 0; i < config->entries[section]->len; i++) {
        json_object_del(((ConfigEntry *)config->entries[section]->pdata[i])->opts, key);
    }
}

void import_reduce(Config *config)
{
    g_autoptr(Config) dropped = config_new();

    import_move_section(config, SECTION_CPU, dropped);
    import_move_section(config, SECTION_MEMORY, dropped);
    drop_key(config, SECTION_PROCESS, "uuid");
    drop_key(config, SECTION_MACHINE, "memory-backend");
    reduce_objects(config, import_move_section(config, SECTION_OBJECT, dropped));
    reduce_smp(config);
}
