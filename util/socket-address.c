/*
 * The address of a socket.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/socket-address.h"

#include "util/inet.h"

#include <netdb.h>
#include <sys/socket.h>
#include <sys/un.h>

static const Prop inet_props[] = {
    PROP(STRING, "host", SocketAddress, host, NULL, "a name or an address", .required = true),
    PROP(STRING, "port", SocketAddress, port, "10809", "a number or a service"),
    PROP(BOOL, "keep-alive", SocketAddress, keep_alive, "off", "notice a peer that has vanished"),
    PROP(ON_OFF_AUTO, "ipv4", SocketAddress, ipv4, "auto", "use IPv4"),
    PROP(ON_OFF_AUTO, "ipv6", SocketAddress, ipv6, "auto", "use IPv6"),
    {},
};

static const Prop unix_props[] = {
    PROP(STRING, "path", SocketAddress, path, NULL, "the socket", .required = true),
    PROP_FIXED("abstract", "off", "anybody could connect to an abstract socket"),
    {},
};

static const Prop fd_props[] = {
    PROP(STRING, "str", SocketAddress, fd, NULL, "a descriptor, inherited or from getfd",
         .required = true),
    {},
};

/* By SocketAddressType. */
static const PropVariant families[] = {
    { "inet", inet_props },
    { "unix", unix_props },
    { "fd", fd_props },
    {},
};

#define TYPE_TAG(...)                                                                              \
    PROP(UNION, "type", SocketAddress, type, NULL, "inet, unix or fd", .variants = families,       \
         .required = true, __VA_ARGS__)

const PropType socket_address_type = PROP_TYPE("SocketAddress", TYPE_TAG());
const PropType socket_address_legacy_type =
    PROP_TYPE("SocketAddressLegacy", TYPE_TAG(.nested = "data"));

void socket_address_clear(SocketAddress *address)
{
    props_free(socket_address_type.props, address);
}

bool socket_address_parse(SocketAddress *address, const char *text, Error **errp)
{
    const char *colon = strrchr(text, ':');
    size_t length = colon ? (size_t)(colon - text) : 0;
    size_t bracket = length >= 2 && text[0] == '[' && colon[-1] == ']';

    if (g_str_has_prefix(text, "unix:")) {
        address->type = SOCKET_ADDRESS_UNIX;
        address->path = g_strdup(text + strlen("unix:"));
        return *address->path || error_setg(errp, "'%s' has no path", text);
    }
    if (!colon || !colon[1]) {
        return error_setg(errp, "'%s' does not end in a port number", text);
    }
    address->type = SOCKET_ADDRESS_INET;
    address->host = g_strndup(text + bracket, length - 2 * bracket);
    address->port = g_strdup(colon + 1);
    return true;
}

json_t *socket_address_describe(const SocketAddress *address)
{
    const char *const texts[] = { address->host, address->path, address->fd };
    const PropVariant *family = &families[address->type];

    return json_pack("{ss so so*}", "type", family->name, family->props->name,
                     json_string_nocheck(texts[address->type]), "port",
                     address->port ? json_string_nocheck(address->port) : NULL);
}

/* -1 if the options leave none. */
static int inet_family(const SocketAddress *address, Error **errp)
{
    bool v4 = address->ipv4 == ON_OFF_AUTO_ON || address->ipv6 == ON_OFF_AUTO_OFF;
    bool v6 = address->ipv6 == ON_OFF_AUTO_ON || address->ipv4 == ON_OFF_AUTO_OFF;

    if (address->ipv4 == ON_OFF_AUTO_OFF && address->ipv6 == ON_OFF_AUTO_OFF) {
        error_set(errp, 0, "ipv4 and ipv6 cannot both be off");
        return -1;
    }
    return v4 == v6 ? AF_UNSPEC : v4 ? AF_INET : AF_INET6;
}

int socket_address_connect(const SocketAddress *address, SocketWaiter *waiter, Error **errp)
{
    int family, sock;

    if (address->type != SOCKET_ADDRESS_INET) {
        return address->path ? unix_connect(address->path, errp) : fd_inherited(address->fd, errp);
    }
    family = inet_family(address, errp);
    sock = family < 0 ? -1
                      : inet_connect(*address->host ? address->host : NULL, address->port, family,
                                     waiter, errp);
    if (sock >= 0) {
        inet_tune(sock, address->keep_alive);
    }
    return sock;
}

int socket_address_listen(SocketAddress *address, const SocketAccess *access, Error **errp)
{
    int family, sock;

    if (address->type != SOCKET_ADDRESS_INET) {
        return address->path ? unix_listen(address->path, access, errp)
                             : socket_inherited(address->fd, errp);
    }
    family = inet_family(address, errp);
    sock = family < 0 ? -1 : inet_listen(address->host, address->port, family, errp);
    if (sock >= 0) {
        g_autofree char *asked = address->port;

        address->port = inet_local_port(sock) ?: g_steal_pointer(&asked);
        inet_tune(sock, address->keep_alive);
    }
    return sock;
}

void socket_address_resolve(const SocketAddress *address, int sock, SocketAddress *resolved)
{
    struct sockaddr_storage peer = { 0 };
    socklen_t length = sizeof(peer) - 1;
    const char *bound = ((struct sockaddr_un *)&peer)->sun_path;
    char host[NI_MAXHOST], port[NI_MAXSERV];

    getpeername(sock, (struct sockaddr *)&peer, &length);
    if (peer.ss_family != AF_UNIX &&
        !getnameinfo((struct sockaddr *)&peer, length, host, sizeof(host), port, sizeof(port),
                     NI_NUMERICHOST | NI_NUMERICSERV)) {
        *resolved = (SocketAddress){ SOCKET_ADDRESS_INET, g_strdup(host), g_strdup(port) };
    } else if (address->path || g_path_is_absolute(bound)) {
        const char *path = address->path ?: bound;

        resolved->type = SOCKET_ADDRESS_UNIX;
        resolved->path = realpath(path, NULL) ?: g_canonicalize_filename(path, NULL);
    } else {
        resolved->type = SOCKET_ADDRESS_FD; /* no other connection is known to be the same */
        resolved->fd = g_uuid_string_random();
    }
}
