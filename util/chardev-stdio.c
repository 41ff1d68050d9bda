/*
 * The chardev on the process's standard input and output.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/chardev-backend.h"

static bool connect_stdio(Chardev *chr, int *in, int *out, Error **errp)
{
    return chardev_duplicate(STDIN_FILENO, in, errp) && chardev_duplicate(STDOUT_FILENO, out, errp);
}

static const ChardevBackend chardev_stdio = {
    .name = "stdio",
    .short_form = "stdio",
    .position = 2,
    .size = sizeof(Chardev),
    .exclusive = true,
    .connect = connect_stdio,
};

CHARDEV_REGISTER(chardev_stdio)
