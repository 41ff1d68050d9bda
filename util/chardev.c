/*
 * Character devices: their options, their names and their descriptors.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/chardev.h"

#include "util/file.h"
#include "util/keeper.h"
#include "util/socket.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

static const char *const backend_names[] = { "null", "stdio", "file", "socket", NULL };

static const Prop common_props[] = {
    PROP(STRING, "id", Chardev, id, NULL, "its name", .required = true),
    PROP(ENUM, "backend", Chardev, backend, NULL, "its kind", .choices = backend_names,
         .required = true),
    PROP_FIXED("mux", "off", "a chardev has one user"),
    {},
};

static const Prop no_props[] = { {} };

static const Prop file_props[] = {
    PROP(STRING, "path", Chardev, path, NULL, "the file to write", .required = true),
    PROP(BOOL, "append", Chardev, append, "off", "keep what the file holds"),
    {},
};

static const Prop socket_props[] = {
    PROP(STRING, "path", Chardev, path, NULL, "the Unix socket"),
    PROP(STRING, "fd", Chardev, fd, NULL, "an inherited listening socket, in place of path"),
    PROP(BOOL, "server", Chardev, server, "off", "listen rather than connect"),
    PROP(BOOL, "wait", Chardev, wait, "on", "a server holds start-up until a client comes"),
    PROP(BOOL, "nowait", Chardev, nowait, "off", "the old spelling of wait=off"),
    PROP(UINT, "reconnect-ms", Chardev, reconnect_ms, "0", "pause before a client tries again"),
    PROP(UINT, "reconnect", Chardev, reconnect_s, "0", "the same in seconds",
         .max = UINT32_MAX / MS_PER_S),
    PROP_FIXED("host", NULL, "only Unix sockets are supported; use path="),
    PROP_FIXED("port", NULL, "only Unix sockets are supported; use path="),
    {},
};

static const Prop *const backend_props[] = {
    [CHARDEV_NULL] = no_props,
    [CHARDEV_STDIO] = no_props,
    [CHARDEV_FILE] = file_props,
    [CHARDEV_SOCKET] = socket_props,
};

static GSList *chardevs;

static bool check_socket(Chardev *chr, Error **errp)
{
    if (!chr->path == !chr->fd) {
        return error_setg(errp, "a socket needs either path= or fd=");
    }
    if (chr->fd && !chr->server) {
        return error_setg(errp, "fd= names a listening socket, so it needs server=on");
    }
    if (chr->reconnect_s && chr->reconnect_ms) {
        return error_setg(errp, "give either reconnect= or reconnect-ms=, not both");
    }
    chr->reconnect_ms += chr->reconnect_s * MS_PER_S;
    if (chr->server && chr->reconnect_ms) {
        error_set(errp, 0, "only a client can reconnect");
        error_append_hint(errp, "leave reconnect-ms= out: a server always takes the next client");
        return false;
    }
    chr->wait = chr->wait && !chr->nowait;
    return true;
}

Chardev *chardev_new(json_t *opts, Error **errp)
{
    g_autoptr(json_t) rest = json_copy(opts);
    Chardev *chr = g_new0(Chardev, 1);

    chr->listen_fd = chr->file_fd = -1;
    if (!props_take(common_props, chr, rest, errp) ||
        !props_parse(backend_props[chr->backend], chr, rest, errp) ||
        (chr->backend == CHARDEV_SOCKET && !check_socket(chr, errp))) {
        chardev_free(chr);
        return NULL;
    }
    return chr;
}

json_t *chardev_expand(const char *id, const char *backend, json_t *opts, Error **errp)
{
    const char *colon = strchr(backend, ':');
    json_t *full;

    if (g_str_has_prefix(backend, "file:") || g_str_has_prefix(backend, "unix:")) {
        full = json_pack("{ss}", "backend", backend[0] == 'f' ? "file" : "socket");
        /* A path is any bytes, not UTF-8. */
        json_object_set_new(full, "path", json_string_nocheck(colon + 1));
    } else if (g_str_equal(backend, "stdio") || g_str_equal(backend, "null")) {
        full = json_pack("{ss}", "backend", backend);
    } else {
        error_set(errp, 0, "'%s' is not a supported character device", backend);
        error_append_hint(errp, "use stdio, null, file:PATH or unix:PATH");
        return NULL;
    }
    json_object_set_new(full, "id", json_string_nocheck(id));
    json_object_update_missing(full, opts);
    return full;
}

void chardev_free(Chardev *chr)
{
    if (!chr) {
        return;
    }
    if (chr->listen_fd >= 0 && chr->path) {
        keeper_remove(chr->path);
    }
    close_fd(&chr->listen_fd);
    file_close(&chr->file_fd);
    props_free(common_props, chr);
    props_free(backend_props[chr->backend], chr);
    g_free(chr->user);
    g_free(chr);
}

static bool check_unique(const Chardev *chr, Error **errp)
{
    for (const GSList *item = chardevs; item; item = item->next) {
        const Chardev *other = item->data;

        if (g_str_equal(other->id, chr->id)) {
            return error_setg(errp, "there is a chardev '%s' already", chr->id);
        }
        if (other->backend == CHARDEV_STDIO && chr->backend == CHARDEV_STDIO) {
            error_set(errp, 0, "'%s' and '%s' cannot both use stdio", other->id, chr->id);
            error_append_hint(errp, "put one of them on unix:PATH or file:PATH");
            return false;
        }
    }
    return true;
}

static bool open_file(Chardev *chr, const char *path, int flags, Error **errp)
{
    chr->file_fd = file_open(path, O_WRONLY | flags, errp);
    return chr->file_fd >= 0;
}

static bool open_server(Chardev *chr, Error **errp)
{
    struct pollfd client = { .events = POLLIN };

    chr->listen_fd = chr->fd ? socket_inherited(chr->fd, errp) : unix_listen(chr->path, NULL, errp);
    if (chr->listen_fd < 0 || !chr->wait) {
        return chr->listen_fd >= 0;
    }
    note_report("chardev '%s' waits for a client; wait=off would start without one", chr->id);
    client.fd = chr->listen_fd;
    /* Not restarted after a signal, which asks the process to end. */
    return poll(&client, 1, -1) > 0 || error_setg_errno(errp, errno, "no client came");
}

static bool open_backend(Chardev *chr, Error **errp)
{
    switch (chr->backend) {
    case CHARDEV_NULL:
        return open_file(chr, "/dev/null", 0, errp);
    case CHARDEV_FILE:
        return open_file(chr, chr->path, O_CREAT | (chr->append ? O_APPEND : O_TRUNC), errp);
    default:
        return !chr->server || open_server(chr, errp);
    }
}

bool chardev_open(Chardev *chr, Error **errp)
{
    if (!check_unique(chr, errp) || !open_backend(chr, errp)) {
        chardev_free(chr);
        return false;
    }
    chardevs = g_slist_append(chardevs, chr);
    return true;
}

void chardev_close_all(void)
{
    g_slist_free_full(g_steal_pointer(&chardevs), (GDestroyNotify)chardev_free);
}

static Chardev *find_unused(const char *id, Error **errp)
{
    for (const GSList *item = chardevs; item; item = item->next) {
        Chardev *chr = item->data;

        if (!g_str_equal(chr->id, id)) {
            continue;
        }
        if (chr->user) {
            error_set(errp, 0, "chardev '%s' is in use by %s", id, chr->user);
            return NULL;
        }
        return chr;
    }
    error_set(errp, 0, "there is no chardev '%s'", id);
    return NULL;
}

bool chardev_close(const char *id, Error **errp)
{
    Chardev *chr = find_unused(id, errp);

    if (!chr) {
        return false;
    }
    chardevs = g_slist_remove(chardevs, chr);
    chardev_free(chr);
    return true;
}

Chardev *chardev_claim(const char *id, const char *user, Error **errp)
{
    Chardev *chr = find_unused(id, errp);

    if (!chr) {
        error_append_hint(errp, "give %s a -chardev of its own", user);
        return NULL;
    }
    chr->user = g_strdup(user);
    return chr;
}

void chardev_release(Chardev *chr)
{
    g_clear_pointer(&chr->user, g_free);
}

static int duplicate(int fd, Error **errp)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    if (copy < 0) {
        error_set(errp, errno, "cannot duplicate a descriptor");
    }
    return copy;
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

bool chardev_connect(Chardev *chr, int *in, int *out, Error **errp)
{
    *in = *out = -1;
    if (chr->file_fd >= 0) {
        *out = duplicate(chr->file_fd, errp);
        return *out >= 0;
    }
    *in = chr->backend == CHARDEV_STDIO ? duplicate(STDIN_FILENO, errp)
                                        : chardev_connect_socket(chr, errp);
    if (*in < 0) {
        return false;
    }
    *out = duplicate(chr->backend == CHARDEV_STDIO ? STDOUT_FILENO : *in, errp);
    if (*out < 0) {
        close_fd(in);
    }
    return *out >= 0;
}
