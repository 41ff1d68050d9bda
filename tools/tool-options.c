/*
 * The options of a subcommand.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/tool-options.h"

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
    error_append_hint(errp, "'%s --help' lists the options", program);
    return false;
}
