/*
 * The chardev on a Unix socket, as a server or as a client.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/chardev-backend.h"
#include "util/keeper.h"
#include "util/socket.h"

#include <poll.h>
#include <sys/socket.h>

typedef struct SocketChardev {
    Chardev chr;
    char *fd; /* an inherited listening socket, in place of .chr.path */
    /* Old spellings, which are folded into .chr.wait and .chr.reconnect_ms. */
    bool nowait;
    uint32_t reconnect_s;
} SocketChardev;

static const Prop socket_props[] = {
    PROP(STRING, "path", SocketChardev, chr.path, NULL, "the Unix socket"),
    PROP(STRING, "fd", SocketChardev, fd, NULL, "an inherited listening socket, in place of path"),
    PROP(BOOL, "server", SocketChardev, chr.server, "off", "listen rather than connect"),
    PROP(BOOL, "wait", SocketChardev, chr.wait, "on",
         "a server holds start-up until a client comes"),
    PROP(BOOL, "nowait", SocketChardev, nowait, "off", "the old spelling of wait=off"),
    PROP(UINT, "reconnect-ms", SocketChardev, chr.reconnect_ms, "0",
         "pause before a client tries again"),
    PROP(UINT, "reconnect", SocketChardev, reconnect_s, "0", "the same in seconds",
         .max = UINT32_MAX / MS_PER_S),
    PROP_FIXED("host", NULL, "only Unix sockets are supported; use path="),
    PROP_FIXED("port", NULL, "only Unix sockets are supported; use path="),
    {},
};

static bool check_socket(Chardev *chr, Error **errp)
{
    const SocketChardev *sock = container_of(chr, SocketChardev, chr);

    if (!chr->path == !sock->fd) {
        return error_setg(errp, "a socket needs either path= or fd=");
    }
    if (sock->fd && !chr->server) {
        return error_setg(errp, "fd= names a listening socket, so it needs server=on");
    }
    if (sock->reconnect_s && chr->reconnect_ms) {
        return error_setg(errp, "give either reconnect= or reconnect-ms=, not both");
    }
    chr->reconnect_ms += sock->reconnect_s * MS_PER_S;
    if (chr->server && chr->reconnect_ms) {
        error_set(errp, 0, "only a client can reconnect");
        error_append_hint(errp, "leave reconnect-ms= out: a server always takes the next client");
        return false;
    }
    chr->wait = chr->wait && !sock->nowait;
    return true;
}

static void close_socket(Chardev *chr)
{
    if (chr->listen_fd >= 0 && chr->path) {
        keeper_remove(chr->path);
    }
    close_fd(&chr->listen_fd);
}

static bool open_socket(Chardev *chr, Error **errp)
{
    const char *fd = container_of(chr, SocketChardev, chr)->fd;

    if (!chr->server) {
        return true;
    }
    chr->listen_fd = fd ? socket_inherited(fd, errp) : unix_listen(chr->path, NULL, errp);
    if (chr->listen_fd < 0 || !chr->wait) {
        return chr->listen_fd >= 0;
    }
    note_report("chardev '%s' waits for a client; wait=off would start without one", chr->id);
    /* Not restarted after a signal, which asks the process to end. */
    if (poll(&(struct pollfd){ chr->listen_fd, POLLIN }, 1, -1) <= 0) {
        error_set(errp, errno, "no client came");
        close_socket(chr);
        return false;
    }
    return true;
}

int chardev_connect_socket(Chardev *chr, Error **errp)
{
    int sock;

    if (!chr->server) {
        return unix_connect(chr->path, errp);
    }
    sock = TEMP_FAILURE_RETRY(accept4(chr->listen_fd, NULL, NULL, SOCK_CLOEXEC));
    if (sock < 0) {
        error_set(errp, errno, "chardev '%s' cannot accept a client", chr->id);
    }
    return sock;
}

static bool connect_socket(Chardev *chr, int *in, int *out, Error **errp)
{
    *in = chardev_connect_socket(chr, errp);
    return *in >= 0 && chardev_duplicate(*in, out, errp);
}

static bool connect_socket_now(Chardev *chr, int *in, int *out, Error **errp)
{
    if (!chr->server) {
        *in = unix_connect_now(chr->path, errp);
        return *in >= 0 && chardev_duplicate(*in, out, errp);
    }
    if (poll(&(struct pollfd){ chr->listen_fd, POLLIN }, 1, 0) <= 0) {
        return error_setg(errp, "chardev '%s' has no client", chr->id);
    }
    return connect_socket(chr, in, out, errp);
}

static char *socket_filename(const Chardev *chr)
{
    return g_strconcat(
        chr->path ? "unix:" : "fd:", chr->path ?: container_of(chr, SocketChardev, chr)->fd,
        chr->server ? ",server=on" : "", NULL);
}

const ChardevBackend chardev_socket = {
    .name = "socket",
    .short_form = "unix:",
    .position = 4,
    .size = sizeof(SocketChardev),
    .props = socket_props,
    .check = check_socket,
    .open = open_socket,
    .connect = connect_socket,
    .connect_now = connect_socket_now,
    .close = close_socket,
    .filename = socket_filename,
};

CHARDEV_REGISTER(chardev_socket)
