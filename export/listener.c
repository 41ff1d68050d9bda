/*
 * Where an export listens, and who may connect.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/listener.h"

#include "util/keeper.h"

#include <glib-unix.h>
#include <grp.h>
#include <pwd.h>
#include <sys/socket.h>
#include <sys/un.h>

#define MODE_GROUP 0660
#define MODE_MAX 0777

static const PropType mode_type =
    PROP_TYPE("SocketMode", PROP(STRING, "octal", ListenerMode, text, NULL, "as in \"0660\""),
              PROP(UINT, "bits", ListenerMode, bits, NULL, "as a number"));

const Prop listener_props[] = {
    PROP(STRUCT, "addr", Listener, addr, NULL,
         "addr.type=unix,addr.path=PATH, or addr.type=fd,addr.str=NUMBER-OR-NAME",
         .type = &socket_address_type, .required = true),
    PROP_BASE(listener_access_props),
    { 0 },
};

const Prop listener_access_props[] = {
    PROP(STRING, "owner", Listener, owner, NULL, "the socket's user, by name or number"),
    PROP(STRING, "group", Listener, group, NULL, "the socket's group, by name or number"),
    PROP(ALTERNATE, "mode", Listener, mode, NULL,
         "its mode, in octal; else 0600, or 0660 with a group", .type = &mode_type,
         PROP_GIVEN(Listener, has_mode)),
    { 0 },
};

static bool parse_id(const char *what, const char *name, uint32_t *id, Error **errp)
{
    guint64 number;

    if (!g_ascii_string_to_unsigned(name, 10, 0, UINT32_MAX - 1, &number, NULL)) {
        return error_setg(errp, "%s: there is none named '%s'", what, name);
    }
    *id = number;
    return true;
}

static bool parse_mode(const ListenerMode *given, mode_t *mode, Error **errp)
{
    guint64 number = given->bits;
    bool ok = given->text ? g_ascii_string_to_unsigned(given->text, 8, 0, MODE_MAX, &number, NULL)
                          : number <= MODE_MAX;

    *mode = number;
    return ok || error_setg(errp, "mode must be permission bits in octal, such as \"0660\"");
}

static bool parse_access(const Listener *listener, SocketAccess *access, Error **errp)
{
    const struct passwd *user = listener->owner ? getpwnam(listener->owner) : NULL;
    const struct group *group = listener->group ? getgrnam(listener->group) : NULL;

    *access = (SocketAccess){
        .owner = user ? user->pw_uid : (uid_t)-1,
        .group = group ? group->gr_gid : (gid_t)-1,
        .mode = listener->group ? MODE_GROUP : SOCKET_MODE_PRIVATE,
    };
    return (user || !listener->owner || parse_id("owner", listener->owner, &access->owner, errp)) &&
           (group || !listener->group ||
            parse_id("group", listener->group, &access->group, errp)) &&
           (!listener->has_mode || parse_mode(&listener->mode, &access->mode, errp));
}

static bool check_address(const Listener *listener, SocketAccess *access, Error **errp)
{
    if (listener->addr.type == SOCKET_ADDRESS_UNIX) {
        return parse_access(listener, access, errp);
    }
    if (listener->addr.type == SOCKET_ADDRESS_INET && !listener->allow_tcp) {
        return error_setg(errp, "addr: this export passes descriptors, which takes a Unix socket");
    }
    if (listener->owner || listener->group || listener->has_mode) {
        error_setg(errp, "owner, group and mode cannot be set on an inherited or a TCP socket");
        error_append_hint(errp, "in a socket unit, use SocketUser=, SocketGroup= and SocketMode=");
        return false;
    }
    return true;
}

static GSList *parked;

void listener_park(Listener *listener)
{
    parked = g_slist_prepend(parked, listener);
}

static bool take_parked(Listener *listener)
{
    for (GSList *item = parked; item; item = item->next) {
        Listener *other = item->data;

        if (!g_strcmp0(other->addr.path, listener->addr.path) &&
            !g_strcmp0(other->addr.fd, listener->addr.fd)) {
            parked = g_slist_delete_link(parked, item);
            listener->fd = other->fd;
            listener->path = g_steal_pointer(&other->path);
            listener->open = true;
            other->open = false;
            return true;
        }
    }
    return false;
}

char *listener_name(const Listener *listener)
{
    struct sockaddr_un address = { 0 };
    socklen_t length = sizeof(address) - 1;

    if (listener->path) {
        return g_strdup(listener->path);
    }
    getsockname(listener->fd, (struct sockaddr *)&address, &length);
    return *address.sun_path ? g_canonicalize_filename(address.sun_path, NULL)
                             : g_strconcat("@", address.sun_path + 1, NULL);
}

bool listener_open(Listener *listener, Error **errp)
{
    const char *path = listener->addr.path;
    SocketAccess access = { 0 };

    if (take_parked(listener)) {
        return true;
    }
    if (check_address(listener, &access, errp)) {
        listener->fd = socket_address_listen(&listener->addr, &access, errp);
        listener->open = listener->fd >= 0;
    }
    if (listener->open) {
        g_unix_set_fd_nonblocking(listener->fd, true, NULL);
        listener->path = path ? g_canonicalize_filename(path, NULL) : NULL;
    }
    return listener->open;
}

void listener_close(Listener *listener)
{
    parked = g_slist_remove(parked, listener);
    if (!listener->open) {
        return;
    }
    /* First, while it is live: once it is stale, a successor may put its own socket there. */
    if (listener->path) {
        keeper_remove(listener->path);
    }
    close(listener->fd);
    g_clear_pointer(&listener->path, g_free);
    listener->open = false;
}
