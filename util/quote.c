/*
 * Users' text in a command line that virtlane writes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/quote.h"

#include <glib.h>

char *quote_commas(const char *value)
{
    GString *text = g_string_new(value);

    g_string_replace(text, ",", ",,", 0);
    return g_string_free(text, FALSE);
}
