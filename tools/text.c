/*
 * Users' text in the commands and files that the tools write.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/text.h"

#define SHELL_SAFE G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.,:=/+@%"

char *text_shell_word(const char *text)
{
    return *text && !text[strspn(text, SHELL_SAFE)] ? g_strdup(text) : g_shell_quote(text);
}

bool text_is_plain(const char *text)
{
    for (const char *at = text; *at; at++) {
        if (g_ascii_iscntrl(*at)) {
            return false;
        }
    }
    return g_utf8_validate(text, -1, NULL);
}
