/*
 * Tries options on a machine that is realized and never started.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/libvirt/adopt-internal.h"
#include "system/options/table.h"
#include "system/setup.h"

#define SOURCE "option"

/* Not with options_parse(), which would answer a value of "help". */
static bool add_option(Config *config, const char *name, const char *arg, Error **errp)
{
    const OptionUse use = { config, option_find(name), arg, SOURCE };

    return use.option ? use.option->add(&use, errp) : error_setg(errp, "virtlane has no %s", name);
}

static bool realize(const Adopt *adopt, char **words, Error **errp)
{
    g_autoptr(Config) config = config_new();
    g_autoptr(Setup) setup = NULL;

    config->has_machine = true;
    if (adopt->boots_directly && !add_option(config, "-kernel", "kernel", errp)) {
        return false;
    }
    for (; words[0] && words[1]; words += 2) {
        if (!add_option(config, words[0], words[1], errp)) {
            return false;
        }
    }
    setup = setup_new(config, adopt->type, false, errp);
    return setup && setup_realize_devices(setup, errp);
}

static char *find_refusal(const Adopt *adopt, const char *options)
{
    g_auto(GStrv) words = g_strsplit(options, ADOPT_SEPARATOR, -1);
    g_autoptr(Error) err = NULL;

    if (realize(adopt, words, &err)) {
        return NULL;
    }
    return g_strdup(err->message +
                    (g_str_has_prefix(err->message, SOURCE ": ") ? strlen(SOURCE ": ") : 0));
}

const char *adopt_try(Adopt *adopt, const char *options)
{
    if (!g_hash_table_contains(adopt->tried, options)) {
        g_hash_table_insert(adopt->tried, g_strdup(options), find_refusal(adopt, options));
    }
    return g_hash_table_lookup(adopt->tried, options);
}
