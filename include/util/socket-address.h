/*
 * The address of a socket, wherever one is given. Context: any thread but an iothread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/props.h"
#include "util/socket.h"

typedef enum SocketAddressType {
    SOCKET_ADDRESS_INET,
    SOCKET_ADDRESS_UNIX,
    SOCKET_ADDRESS_FD,
} SocketAddressType;

typedef struct SocketAddress {
    SocketAddressType type;
    char *host, *port; /* an empty host is this one to connect to, and refused to listen on */
    bool keep_alive;
    OnOffAuto ipv4, ipv6;
    char *path;
    char *fd; /* a number or a name */
} SocketAddress;

/* QEMU's SocketAddress; and SocketAddressLegacy, which has all members but the type in "data". */
extern const PropType socket_address_type, socket_address_legacy_type;

/* From "unix:PATH", or else "HOST:PORT" with brackets around an IPv6 address. */
bool socket_address_parse(SocketAddress *address, const char *text, Error **errp);
void socket_address_clear(SocketAddress *address);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SocketAddress, socket_address_clear)
/* As QMP spells it, with only the members that say where it is. */
json_t *socket_address_describe(const SocketAddress *address);

/* @waiter may be NULL, and matters only for TCP. */
int socket_address_connect(const SocketAddress *address, SocketWaiter *waiter, Error **errp);
/* @access may be NULL, and matters only for a path. A port of 0 becomes the one that it got. */
int socket_address_listen(SocketAddress *address, const SocketAccess *access, Error **errp);
/* What the connected @sock has reached, in one spelling. It goes to the zeroed @resolved. */
void socket_address_resolve(const SocketAddress *address, int sock, SocketAddress *resolved);
