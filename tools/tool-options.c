/*
 * The options of a subcommand.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/tool-options.h"

/* Hint at what the first unknown long option in @words misspells. */
static void suggest_option(const GOptionEntry *entries, char **words, Error **errp)
{
    g_autoptr(GPtrArray) list = g_ptr_array_new_with_free_func(g_free);

    for (; entries->long_name; entries++) {
        g_ptr_array_add(list, g_strconcat("--", entries->long_name, NULL));
    }
    g_ptr_array_add(list, NULL);
    for (const char *const *names = (const char *const *)list->pdata; *words; words++) {
        g_autofree char *name = g_strndup(*words, strcspn(*words, "="));

        if (g_str_has_prefix(name, "--") && !g_strv_contains(names, name)) {
            error_suggest(errp, name, names);
            return;
        }
    }
}

bool tool_parse_options(const ToolUsage *usage, int *argc, char ***argv, Error **errp)
{
    g_autoptr(GOptionContext) context = g_option_context_new(usage->operands);
    g_autofree char *program = g_strconcat("virtlane ", usage->name, NULL);
    g_autoptr(GError) problem = NULL;

    g_set_prgname(program);
    g_option_context_set_summary(context, usage->summary);
    g_option_context_add_main_entries(context, usage->entries, NULL);
    if (g_option_context_parse(context, argc, argv, &problem)) {
        return true;
    }
    error_setg(errp, "%s: %s", usage->name, problem->message);
    suggest_option(usage->entries, *argv, errp);
    error_append_hint(errp, "'%s --help' lists the options", program);
    return false;
}
