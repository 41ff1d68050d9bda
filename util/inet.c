/*
 * TCP sockets.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/inet.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>

/* Returns 0 or an errno. */
static int listen_at(int sock, const struct addrinfo *address)
{
    int on = 1;

    if (setsockopt(sock, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
        bind(sock, address->ai_addr, address->ai_addrlen) || listen(sock, SOCKET_BACKLOG)) {
        return errno;
    }
    return 0;
}

/* Returns 0 or an errno. */
static int wait_until_writable(int sock, SocketWaiter *waiter)
{
    g_autoptr(Error) err = NULL;
    struct pollfd fd = { sock, POLLOUT };

    if (waiter) {
        return waiter->wait(waiter, sock, POLLOUT, &err) ? 0 : err->code ?: ECANCELED;
    }
    int ready = TEMP_FAILURE_RETRY(poll(&fd, 1, SOCKET_CONNECT_TIMEOUT_S * MS_PER_S));

    if (ready < 0) {
        return errno;
    }
    return ready ? 0 : ETIMEDOUT;
}

/* Returns 0 or an errno. */
static int connect_to(int sock, const struct addrinfo *address, SocketWaiter *waiter)
{
    socklen_t size = sizeof(int);

    if (connect(sock, address->ai_addr, address->ai_addrlen) && errno != EINPROGRESS) {
        return errno;
    }
    int code = wait_until_writable(sock, waiter);

    return !code && getsockopt(sock, SOL_SOCKET, SO_ERROR, &code, &size) ? errno : code;
}

/* Listens if @hints are passive, and else connects. */
static int inet_open(const char *host, const char *port, const struct addrinfo *hints,
                     SocketWaiter *waiter, Error **errp)
{
    bool listens = hints->ai_flags & AI_PASSIVE;
    struct addrinfo *list;
    int code = getaddrinfo(host, port, hints, &list), sock = -1;

    if (code) {
        error_setg(errp, "cannot resolve host '%s', port '%s': %s", host ?: "", port,
                   gai_strerror(code));
        return -1;
    }
    for (const struct addrinfo *at = list; at && sock < 0; at = at->ai_next) {
        sock = socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (sock < 0) {
            code = errno;
        } else if ((code = listens ? listen_at(sock, at) : connect_to(sock, at, waiter))) {
            close_fd(&sock);
        }
    }
    freeaddrinfo(list);
    if (sock < 0) {
        error_setg_errno(errp, code, "cannot %s host '%s', port '%s'",
                         listens ? "listen on" : "connect to", host ?: "", port);
    }
    return sock;
}

int inet_listen(const char *host, const char *port, int family, Error **errp)
{
    const struct addrinfo hints = { .ai_flags = AI_PASSIVE,
                                    .ai_family = family,
                                    .ai_socktype = SOCK_STREAM };

    if (!*host) {
        error_set(errp, 0, "no host is given to listen on");
        error_append_hint(errp,
                          "name an address of this host; 0.0.0.0 or :: lets every network in");
        return -1;
    }
    return inet_open(host, port, &hints, NULL, errp);
}

int inet_connect(const char *host, const char *port, int family, SocketWaiter *waiter, Error **errp)
{
    const struct addrinfo hints = { .ai_family = family, .ai_socktype = SOCK_STREAM };

    return inet_open(host, port, &hints, waiter, errp);
}

char *inet_local_port(int sock)
{
    struct sockaddr_storage bound;
    socklen_t size = sizeof(bound);
    char port[NI_MAXSERV];

    if (getsockname(sock, (struct sockaddr *)&bound, &size) ||
        getnameinfo((struct sockaddr *)&bound, size, NULL, 0, port, sizeof(port), NI_NUMERICSERV)) {
        return NULL;
    }
    return g_strdup(port);
}

void inet_tune(int sock, bool keep_alive)
{
    int on = 1, keep = keep_alive;

    setsockopt(sock, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    setsockopt(sock, SOL_SOCKET, SO_KEEPALIVE, &keep, sizeof(keep));
}
