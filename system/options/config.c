/*
 * The configuration tree.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/config.h"

static void entry_free(void *opaque)
{
    ConfigEntry *entry = opaque;

    json_decref(entry->opts);
    g_free(entry->source);
    g_free(entry);
}

Config *config_new(void)
{
    Config *config = g_new0(Config, 1);

    for (Section section = 0; section < SECTION_COUNT; section++) {
        config->entries[section] = g_ptr_array_new_with_free_func(entry_free);
    }
    config->unsupported = json_array();
    config->skipped = json_array();
    config->dropped = json_object();
    config->facts = (InputFacts){ .unknown = json_array(),
                                  .refusals = json_array(),
                                  .places = json_object(),
                                  .overridden = json_object(),
                                  .confidential = json_object() };
    return config;
}

void config_free(Config *config)
{
    for (Section section = 0; section < SECTION_COUNT; section++) {
        g_ptr_array_unref(config->entries[section]);
    }
    json_decref(config->unsupported);
    json_decref(config->skipped);
    json_decref(config->dropped);
    json_decref(config->facts.unknown);
    json_decref(config->facts.refusals);
    json_decref(config->facts.places);
    json_decref(config->facts.overridden);
    json_decref(config->facts.confidential);
    g_free(config);
}

void config_add(Config *config, Section section, json_t *opts, const char *source)
{
    ConfigEntry *entry = g_new(ConfigEntry, 1);

    *entry = (ConfigEntry){ opts, g_strdup(source), config->imported };
    g_ptr_array_add(config->entries[section], entry);
}

void config_append(Config *config, const Config *more)
{
    /* Half of one topology does not fit half of another. */
    if (more->entries[SECTION_SMP]->len) {
        g_ptr_array_set_size(config->entries[SECTION_SMP], 0);
        config->hotplugged_cpus = 0;
    }
    config->has_machine |= more->has_machine;
    config->imported = more->imported;
    for (Section section = 0; section < SECTION_INPUT; section++) {
        for (unsigned i = 0; i < more->entries[section]->len; i++) {
            const ConfigEntry *entry = more->entries[section]->pdata[i];

            config_add(config, section, json_incref(entry->opts), entry->source);
        }
    }
}

bool config_foreach(const Config *config, Section section, ConfigFn *fn, void *opaque, Error **errp)
{
    for (unsigned i = 0; i < config->entries[section]->len; i++) {
        const ConfigEntry *entry = config->entries[section]->pdata[i];

        if (!fn(opaque, entry, errp)) {
            error_prepend(errp, "%s: ", entry->source);
            return false;
        }
    }
    return true;
}

typedef struct Merge {
    const Prop *props;
    void *obj;
    json_t *so_far;
} Merge;

static bool merge_entry(void *opaque, const ConfigEntry *entry, Error **errp)
{
    Merge *merge = opaque;

    json_object_update(merge->so_far, entry->opts);
    return props_parse(merge->props, merge->obj, merge->so_far, errp);
}

bool config_merge(const Config *config, Section section, const Prop *props, void *obj, Error **errp)
{
    g_autoptr(json_t) so_far = json_object();

    props_set_defaults(props, obj);
    return config_foreach(config, section, merge_entry, &(Merge){ props, obj, so_far }, errp);
}

const ConfigEntry *config_last(const Config *config, Section section, const char *key)
{
    for (unsigned i = config->entries[section]->len; i-- > 0;) {
        const ConfigEntry *entry = config->entries[section]->pdata[i];

        if (!key || json_object_get(entry->opts, key)) {
            return entry;
        }
    }
    return NULL;
}

const char *config_text(const Config *config, Section section, const char *key)
{
    const ConfigEntry *entry = config_last(config, section, key);

    return entry ? opts_text(entry->opts, key) : NULL;
}

bool config_blame(const Config *config, Section section, const char *key, Error **errp)
{
    const ConfigEntry *entry = config_last(config, section, key);

    if (entry) {
        error_prepend(errp, "%s: ", entry->source);
    }
    return false;
}

bool opts_is_on(json_t *opts, const char *key)
{
    bool on = json_is_true(json_object_get(opts, key));

    return (!opts_text(opts, key) || parse_bool(opts_text(opts, key), &on)) && on;
}

void opts_set_text(json_t *opts, const char *key, const char *text)
{
    if (text) {
        json_object_set_new_nocheck(opts, key, json_string_nocheck(text));
    }
}

json_t *opts_with_text(const char *key, const char *text)
{
    json_t *opts = json_object();

    opts_set_text(opts, key, text);
    return opts;
}
