/*
 * Finds the arguments of a QEMU command in a file.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

/*
 * The words after the program's name, which goes to *@program if there is one. @bytes are shell
 * words, a line of ps, a log of libvirt's, or separated by NULs. No error quotes them.
 */
char **command_words(const GByteArray *bytes, char **program, Error **errp);
