/*
 * Walks a command line, and finds each word in the table of options.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/options.h"

#include "system/options/keyval.h"
#include "system/options/table.h"

#define HELP_COLUMN 30

static const char *strip_dashes(const char *word)
{
    return word + MIN(strspn(word, "-"), 2);
}

const Option *option_find_in_qemu(const char *word)
{
    for (const Option *option = option_table; option->name || option->help; option++) {
        if (word[0] == '-' && !g_strcmp0(option->name, strip_dashes(word))) {
            return option;
        }
    }
    return NULL;
}

const Option *option_find(const char *word)
{
    const Option *option = option_find_in_qemu(word);

    return option && option->add ? option : NULL;
}

const char **options_names(void)
{
    GPtrArray *names = g_ptr_array_new();

    for (const Option *option = option_table; option->name || option->help; option++) {
        if (option->add) {
            g_ptr_array_add(names, (char *)option->name);
        }
    }
    g_ptr_array_add(names, NULL);
    return (const char **)g_ptr_array_free(names, false);
}

bool options_takes_argument(const char *word)
{
    const Option *option = option_find(word);

    return option && option->arg;
}

/* The option as it was written, less any secret in it. @arg may be NULL. */
static char *option_source(const char *word, const char *arg)
{
    /* Where a secret may start: an object's data, a Ceph key, a password, a URL's user part. */
    static const char *const markers[] = { "data=", "\"data\"", "key=", "password", "secret" };
    size_t length;

    if (!arg) {
        return g_strdup(word);
    }
    length = strlen(arg);
    for (size_t i = 0; i < G_N_ELEMENTS(markers); i++) {
        const char *found = strstr(arg, markers[i]);

        if (found) {
            length = MIN(length, found - arg + strlen(markers[i]));
        }
    }
    if (strstr(arg, "://") && strchr(strstr(arg, "://"), '@')) {
        length = MIN(length, strstr(arg, "://") - arg + strlen("://"));
    }
    return g_strdup_printf("%s %.*s%s", word, (int)length, arg, arg[length] ? "..." : "");
}

static void refuse_word(const char *word, Error **errp)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    g_autofree const char **known = options_names();
    int dashes = (int)(strip_dashes(word) - word);

    if (!dashes) {
        error_set(errp, 0, "'%s' is neither an option nor a command", word);
        error_append_hint(errp, "an image is given as -drive file=%s,format=raw,if=virtio", word);
        return;
    }
    for (const char **name = known; *name; name++) {
        g_ptr_array_add(names, g_strdup_printf("%.*s%s", dashes, word, *name));
    }
    g_ptr_array_add(names, NULL);
    error_set(errp, 0, "%s: there is no such option", word);
    if (!error_suggest(errp, word, (const char *const *)names->pdata)) {
        error_append_hint(errp, "virtlane has a part of QEMU's options; --help lists them");
    }
}

static OptionsResult use_option(const OptionUse *use, Error **errp)
{
    const Option *option = use->option;

    if (option->print_help) {
        g_autoptr(json_t) flat = keyval_parse_flat(use->arg, option->key, NULL);

        if (json_object_get(flat, "help")) {
            return option->print_help(opts_text(flat, option->key), errp) ? OPTIONS_ANSWERED
                                                                          : OPTIONS_ERROR;
        }
    }
    use->config->has_machine |= !option->daemon_too;
    return option->add(use, errp) ? OPTIONS_OK : OPTIONS_ERROR;
}

/* Take one option, and its argument, from the front of *@words. */
static OptionsResult take_option(Config *config, char *const **words, Error **errp)
{
    const char *word = *(*words)++;
    /* qemu-storage-daemon also takes --NAME=ARGUMENT. */
    const char *equals = g_str_has_prefix(word, "--") ? strchr(word, '=') : NULL;
    g_autofree char *name = equals ? g_strndup(word, equals - word) : g_strdup(word);
    g_autofree char *source = NULL;
    OptionUse use = { config, option_find(name), equals ? equals + 1 : NULL };
    OptionsResult result;

    if (!use.option) {
        refuse_word(name, errp);
        return OPTIONS_ERROR;
    }
    if (use.option->arg && !use.arg && **words) {
        use.arg = *(*words)++;
    }
    if (!use.option->arg != !use.arg) {
        error_set(errp, 0, "%s %s argument", name, use.arg ? "takes no" : "needs an");
        error_append_hint(errp, "write %s %s", name, use.option->arg ?: "alone");
        return OPTIONS_ERROR;
    }
    use.source = source = option_source(name, use.arg);
    result = use_option(&use, errp);
    if (result == OPTIONS_ERROR) {
        error_prepend(errp, "%s: ", source);
    }
    return result;
}

OptionsResult options_parse(Config *config, char *const *words, Error **errp)
{
    OptionsResult result = OPTIONS_OK;

    while (*words && result == OPTIONS_OK) {
        result = take_option(config, &words, errp);
    }
    return result;
}

void options_print_help(FILE *out)
{
    for (const Option *option = option_table; option->name || option->help; option++) {
        int width;

        if (!option->name) {
            fprintf(out, "\n%s:\n", option->help);
        } else if (option->help) {
            width =
                fprintf(out, "  -%s%s%s", option->name, option->arg ? " " : "", option->arg ?: "");
            if (width >= HELP_COLUMN) {
                fputc('\n', out);
                width = 0;
            }
            fprintf(out, "%*s%s\n", HELP_COLUMN - width, "", option->help);
        }
    }
}
