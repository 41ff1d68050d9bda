/*
 * Unix stream sockets, with descriptor passing.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/socket.h"

#include "util/fdset.h"
#include "util/keeper.h"
#include "util/props.h"
#include "util/service.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

typedef union FdControl {
    struct cmsghdr align;
    char bytes[CMSG_SPACE(SOCKET_MAX_FDS * sizeof(int))];
} FdControl;

/* A path that is too long is reached through its *@directory, which has to stay open meanwhile. */
static int unix_socket(const char *path, struct sockaddr_un *addr, int *directory, Error **errp)
{
    g_autofree char *parent = g_path_get_dirname(path), *base = g_path_get_basename(path);
    g_autofree char *shorter = NULL;

    if (strlen(path) >= sizeof(addr->sun_path)) {
        *directory = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (*directory < 0) {
            error_set(errp, errno, "cannot find the directory of the socket '%s'", path);
            return -1;
        }
        shorter = g_strdup_printf("/proc/self/fd/%d/%s", *directory, base);
    }
    *addr = (struct sockaddr_un){ .sun_family = AF_UNIX };
    if (!*path || g_strlcpy(addr->sun_path, shorter ?: path, sizeof(addr->sun_path)) >=
                      sizeof(addr->sun_path)) {
        error_setg(errp, "the socket path '%s' must have 1 to %zu bytes, or a shorter last part",
                   path, sizeof(addr->sun_path) - 1);
        return -1;
    }
    int sock = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (sock < 0) {
        error_setg_errno(errp, errno, "cannot create a socket for '%s'", path);
    }
    return sock;
}

/*
 * Connecting a datagram socket tells whether anything is bound to the file (EPROTOTYPE) or not
 * (ECONNREFUSED), and a live server sees no connection.
 */
static bool remove_stale(const char *path, const struct sockaddr_un *addr, Error **errp)
{
    struct stat st;

    if (lstat(path, &st)) {
        return true; /* nothing is there, or bind() will say what is wrong */
    }
    if (!S_ISSOCK(st.st_mode)) {
        error_setg(errp, "cannot listen on '%s': the file exists and is not a socket", path);
        error_append_hint(errp, "choose another path");
        return false;
    }
    AUTO_CLOSE int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (!connect(probe, (const struct sockaddr *)addr, sizeof(*addr)) || errno == EPROTOTYPE) {
        error_setg_errno(errp, EADDRINUSE, "another server is listening on '%s'", path);
        error_append_hint(errp, "choose another path: a guest may depend on that server");
        return false;
    }
    if (errno != ECONNREFUSED || unlink(path)) {
        return error_setg_errno(errp, errno, "cannot replace the socket '%s'", path);
    }
    return true;
}

static bool set_access(const char *path, const SocketAccess *access, Error **errp)
{
    if (lchown(path, access->owner, access->group)) {
        error_setg_errno(errp, errno, "cannot set the owner and group of '%s'", path);
        error_append_hint(errp, "only root can give a file away, or to a group that it is not in");
        return false;
    }
    if (fchmodat(AT_FDCWD, path, access->mode, AT_SYMLINK_NOFOLLOW)) {
        return error_setg_errno(errp, errno, "cannot set the mode of '%s'", path);
    }
    return true;
}

int unix_listen(const char *path, const SocketAccess *access, Error **errp)
{
    struct sockaddr_un addr;
    AUTO_CLOSE int directory = -1, sock = unix_socket(path, &addr, &directory, errp);

    if (sock < 0 || !remove_stale(path, &addr, errp)) {
        return -1;
    }
    if (bind(sock, (struct sockaddr *)&addr, sizeof(addr))) {
        error_setg_errno(errp, errno, "cannot listen on '%s'", path);
        return -1;
    }
    /* Connections are refused until listen(), so nobody gets in under the first mode. */
    if (set_access(path, access ?: &(SocketAccess){ -1, -1, SOCKET_MODE_PRIVATE }, errp)) {
        if (!listen(sock, SOCKET_BACKLOG)) {
            keeper_adopt(path);
            return g_steal_fd(&sock);
        }
        error_setg_errno(errp, errno, "cannot listen on '%s'", path);
    }
    unlink(path);
    return -1;
}

static int connect_within(const char *path, struct timeval limit, Error **errp)
{
    struct timeval none = { 0 };
    struct sockaddr_un addr;
    AUTO_CLOSE int directory = -1, sock = unix_socket(path, &addr, &directory, errp);

    if (sock < 0) {
        return -1;
    }
    /* A server that accepts nobody would otherwise block us once its backlog is full. */
    setsockopt(sock, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
    if (TEMP_FAILURE_RETRY(connect(sock, (struct sockaddr *)&addr, sizeof(addr)))) {
        error_setg_errno(errp, errno, "cannot connect to '%s'", path);
        return -1;
    }
    setsockopt(sock, SOL_SOCKET, SO_SNDTIMEO, &none, sizeof(none));
    return g_steal_fd(&sock);
}

int unix_connect(const char *path, Error **errp)
{
    return connect_within(path, (struct timeval){ .tv_sec = SOCKET_CONNECT_TIMEOUT_S }, errp);
}

int unix_connect_now(const char *path, Error **errp)
{
    return connect_within(path, (struct timeval){ .tv_usec = 1 }, errp); /* 0 is for ever */
}

static int socket_option(int fd, int option)
{
    int value;
    socklen_t size = sizeof(value);

    return getsockopt(fd, SOL_SOCKET, option, &value, &size) ? -1 : value;
}

bool socket_is_listening(int fd)
{
    return socket_option(fd, SO_ACCEPTCONN) == 1;
}

int fd_inherited(const char *name, Error **errp)
{
    uint64_t number;
    int fd = named_fd_take(name);

    if (fd >= 0) {
        return fd;
    }
    fd = parse_uint(name, &number) && number <= INT_MAX ? (int)number : service_find_fd(name);
    /* All that this process opens is close-on-exec, and of what it inherited only systemd's. */
    if (!service_passed(fd) && fcntl(fd, F_GETFD) != 0) {
        error_setg(errp, "the process inherited no descriptor '%s'", name);
        error_append_hint(errp,
                          "give its number, its path or FileDescriptorName= in the socket unit, or "
                          "a name from getfd on this connection");
        return -1;
    }
    fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0) {
        error_setg_errno(errp, errno, "cannot use descriptor '%s'", name);
    }
    return fd;
}

int socket_inherited(const char *name, Error **errp)
{
    AUTO_CLOSE int fd = fd_inherited(name, errp);

    if (fd < 0) {
        return -1;
    }
    if (socket_option(fd, SO_DOMAIN) != AF_UNIX || socket_option(fd, SO_TYPE) != SOCK_STREAM ||
        !socket_is_listening(fd)) {
        error_setg(errp, "descriptor '%s' is not a listening Unix stream socket", name);
        error_append_hint(errp, "in a socket unit, use ListenStream=PATH and Accept=no");
        return -1;
    }
    return g_steal_fd(&fd);
}

bool socket_send(int sock, const void *buf, size_t size, const int *fds, unsigned nfds,
                 SocketWaiter *waiter, Error **errp)
{
    struct iovec iov = { (void *)buf, size };
    struct msghdr msg = { .msg_iov = &iov, .msg_iovlen = 1 };
    FdControl control = { .bytes = { 0 } };

    assert(nfds <= SOCKET_MAX_FDS);
    if (nfds) {
        msg.msg_control = &control;
        msg.msg_controllen = CMSG_SPACE(nfds * sizeof(int));
        control.align.cmsg_level = SOL_SOCKET;
        control.align.cmsg_type = SCM_RIGHTS;
        control.align.cmsg_len = CMSG_LEN(nfds * sizeof(int));
        memcpy(control.bytes + CMSG_LEN(0), fds, nfds * sizeof(int));
    }
    while (iov.iov_len) {
        ssize_t sent =
            TEMP_FAILURE_RETRY(sendmsg(sock, &msg, MSG_NOSIGNAL | (waiter ? MSG_DONTWAIT : 0)));

        if (sent < 0 && errno == EAGAIN && waiter) {
            if (!waiter->wait(waiter, sock, POLLOUT, errp)) {
                return false;
            }
            continue;
        }
        if (sent < 0) {
            return error_setg_errno(errp, errno == EAGAIN ? ETIMEDOUT : errno, "cannot send");
        }
        iov.iov_base = (char *)iov.iov_base + sent;
        iov.iov_len -= sent;
        msg.msg_controllen = 0;
    }
    return true;
}

static bool collect_fds(struct msghdr *msg, int *fds, unsigned *nfds, Error **errp)
{
    unsigned arrived = 0;
    bool excess = false;

    for (struct cmsghdr *cmsg = CMSG_FIRSTHDR(msg); cmsg; cmsg = CMSG_NXTHDR(msg, cmsg)) {
        if (cmsg->cmsg_level != SOL_SOCKET || cmsg->cmsg_type != SCM_RIGHTS) {
            continue;
        }
        for (size_t at = CMSG_LEN(0); at < cmsg->cmsg_len; at += sizeof(int), arrived++) {
            int fd;

            memcpy(&fd, (char *)cmsg + at, sizeof(fd));
            if (fds && *nfds < SOCKET_MAX_FDS) {
                fds[(*nfds)++] = fd;
            } else {
                close(fd);
                excess = true;
            }
        }
    }
    if (excess || (msg->msg_flags & MSG_CTRUNC && arrived == SOCKET_MAX_FDS)) {
        return error_setg(errp, "a message brought too many file descriptors");
    }
    if (msg->msg_flags & MSG_CTRUNC) {
        return error_setg_errno(errp, EMFILE, "cannot receive a file descriptor");
    }
    return true;
}

ssize_t socket_read(int sock, void *buf, size_t size, int *fd)
{
    struct iovec iov = { buf, size };
    FdControl control;
    struct msghdr msg = {
        .msg_iov = &iov,
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof(control),
    };
    ssize_t got = recvmsg(sock, &msg, MSG_CMSG_CLOEXEC);
    int fds[SOCKET_MAX_FDS];
    unsigned nfds = 0;

    if (got > 0) {
        collect_fds(&msg, fds, &nfds, NULL);
    }
    *fd = nfds ? fds[0] : -1;
    while (nfds > 1) {
        close(fds[--nfds]);
    }
    return got;
}

int socket_recv(int sock, void *buf, size_t size, int *fds, unsigned *nfds, SocketWaiter *waiter,
                Error **errp)
{
    for (size_t done = 0; done < size;) {
        struct iovec iov = { (char *)buf + done, size - done };
        FdControl control;
        struct msghdr msg = {
            .msg_iov = &iov,
            .msg_iovlen = 1,
            .msg_control = &control,
            .msg_controllen = sizeof(control),
        };
        ssize_t got =
            TEMP_FAILURE_RETRY(recvmsg(sock, &msg, MSG_CMSG_CLOEXEC | (waiter ? MSG_DONTWAIT : 0)));

        if (got < 0 && errno == EAGAIN && waiter) {
            if (!waiter->wait(waiter, sock, POLLIN, errp)) {
                return -1;
            }
            continue;
        }
        if (got < 0 && errno != ECONNRESET) {
            error_setg_errno(errp, errno == EAGAIN ? ETIMEDOUT : errno, "cannot receive");
            return -1;
        }
        if (got <= 0 && !done) {
            return 0;
        }
        if (got <= 0) {
            error_setg(errp, "the peer left in the middle of a message");
            return -1;
        }
        if (!collect_fds(&msg, fds, nfds, errp)) {
            return -1;
        }
        done += got;
    }
    return 1;
}
