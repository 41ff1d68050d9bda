/*
 * Users' text in the commands and files that the tools write.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

/* @text as one word of a shell command. It gets quotes only if it needs them. */
char *text_shell_word(const char *text);
/* Whether @text is UTF-8 without control characters, as a path in a unit or in XML must be. */
bool text_is_plain(const char *text);
