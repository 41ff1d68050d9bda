/*
 * The chardev on a new pseudo-terminal. It has a peer while somebody has the other side open.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/chardev-backend.h"

#include <fcntl.h>
#include <poll.h>
#include <termios.h>

#define PTY_FLAGS (O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC)

typedef struct PtyChardev {
    Chardev chr;
    int master;
} PtyChardev;

static PtyChardev *pty_of(const Chardev *chr)
{
    return container_of(chr, PtyChardev, chr);
}

/* The master reports a hang-up only once the other side has been opened and closed. */
static bool prepare_slave(const char *path)
{
    AUTO_CLOSE int slave = open(path, PTY_FLAGS);
    struct termios modes;

    if (slave < 0 || tcgetattr(slave, &modes)) {
        return false;
    }
    cfmakeraw(&modes); /* an echo would send the guest its own output */
    return !tcsetattr(slave, TCSANOW, &modes);
}

static bool open_pty(Chardev *chr, Error **errp)
{
    AUTO_CLOSE int master = posix_openpt(PTY_FLAGS);
    char path[PATH_MAX];

    if (master < 0 || unlockpt(master) || ptsname_r(master, path, sizeof(path)) ||
        !prepare_slave(path)) {
        error_set(errp, errno, "cannot create a pty");
        error_append_hint(errp, "that takes /dev/ptmx and /dev/pts");
        return false;
    }
    pty_of(chr)->master = g_steal_fd(&master);
    chr->path = g_strdup(path);
    if (!chr->hotplugged) { /* in the words that scripts look for */
        printf("char device redirected to %s (label %s)\n", path, chr->id);
        fflush(stdout);
    }
    return true;
}

static bool connect_pty(Chardev *chr, int *in, int *out, Error **errp)
{
    struct pollfd master = { pty_of(chr)->master, POLLIN };

    /* One that has closed it again may have left input. */
    if (poll(&master, 1, 0) > 0 && !(master.revents & POLLIN)) {
        return error_setg(errp, "nobody has '%s' open", chr->path);
    }
    return chardev_duplicate(master.fd, in, errp) && chardev_duplicate(master.fd, out, errp);
}

void chardev_pty_flush(Chardev *chr)
{
    int master = pty_of(chr)->master;
    struct termios modes;

    /* What is on its way to the other side, and then what has arrived there. */
    tcflush(master, TCOFLUSH);
    if (!tcgetattr(master, &modes)) {
        tcsetattr(master, TCSAFLUSH, &modes);
    }
}

static void close_pty(Chardev *chr)
{
    close_fd(&pty_of(chr)->master);
    g_clear_pointer(&chr->path, g_free);
}

static char *pty_filename(const Chardev *chr)
{
    return g_strconcat("pty:", chr->path, NULL);
}

const ChardevBackend chardev_pty = {
    .name = "pty",
    .short_form = "pty",
    .size = sizeof(PtyChardev),
    .open = open_pty,
    .connect = connect_pty,
    .close = close_pty,
    .filename = pty_filename,
};

CHARDEV_REGISTER(chardev_pty)
