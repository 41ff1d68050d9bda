/*
 * Unix stream sockets, with descriptor passing.
 *
 * All descriptors are close-on-exec, and the calls block. Context: any thread but an iothread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

#include <sys/types.h>

#define SOCKET_MAX_FDS 8
#define SOCKET_BACKLOG 128
#define SOCKET_MODE_PRIVATE 0600
#define SOCKET_CONNECT_TIMEOUT_S 5

/* Who may connect. -1 leaves the owner or the group alone. */
typedef struct SocketAccess {
    uid_t owner;
    gid_t group;
    mode_t mode;
} SocketAccess;

/*
 * Listen on @path. A stale socket there is replaced; a live one, or another kind of file, is
 * refused. Nobody can connect before @access applies; NULL is for the owner alone.
 */
int unix_listen(const char *path, const SocketAccess *access, Error **errp);
int unix_connect(const char *path, Error **errp);
/* The same, but it does not wait for a server whose backlog is full. */
int unix_connect_now(const char *path, Error **errp);

/*
 * A descriptor that the process inherited: @name is its number, or one of systemd's
 * LISTEN_FDNAMES. Returns a duplicate. In a QMP command, a name from getfd comes first, and is used
 * up.
 */
int fd_inherited(const char *name, Error **errp);
/* The same for a listening socket. */
int socket_inherited(const char *name, Error **errp);
bool socket_is_listening(int fd);

/*
 * How a transfer waits for its peer. With one, the socket never blocks, even if the peer has it too
 * and changes its flags. With NULL, the socket's own settings apply.
 */
typedef struct SocketWaiter SocketWaiter;
struct SocketWaiter {
    /* Wait for poll()'s @events, or return false to give up. */
    bool (*wait)(SocketWaiter *waiter, int sock, short events, Error **errp);
};

/* Send all of @buf, with @nfds descriptors. Never raises SIGPIPE. */
bool socket_send(int sock, const void *buf, size_t size, const int *fds, unsigned nfds,
                 SocketWaiter *waiter, Error **errp);

/* As read(). *@fd is the first descriptor that came along, or -1; any others are closed. */
ssize_t socket_read(int sock, void *buf, size_t size, int *fd);

/*
 * Receive exactly @size bytes. Descriptors are appended to @fds (room for SOCKET_MAX_FDS; the
 * count is *@nfds), and are the caller's to close after a failure too. Returns 1, or 0 if the peer
 * left before the first byte, or -1. The error's code is EMFILE if descriptors were lost.
 */
int socket_recv(int sock, void *buf, size_t size, int *fds, unsigned *nfds, SocketWaiter *waiter,
                Error **errp);
