/*
 * -cpu, whose features have dots in their names, and may be written as +NAME and -NAME.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/options/keyval.h"
#include "system/options/table.h"

static char *spell_out(const char *text)
{
    g_auto(GStrv) items = g_strsplit(text, ",", 0);

    for (char **item = items; *item; item++) {
        if (**item == '+' || **item == '-') {
            g_autofree char *terse = *item;

            *item = g_strconcat(terse + 1, *terse == '+' ? "=on" : "=off", NULL);
        }
    }
    return g_strjoinv(",", items);
}

bool option_add_cpu(const OptionUse *use, Error **errp)
{
    g_autofree char *text = NULL;

    if (*use->arg == '{') {
        return option_add_list(use, errp);
    }
    text = spell_out(use->arg);
    return option_add_opts(use, keyval_parse_flat(text, use->option->key, errp));
}
