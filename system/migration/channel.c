/*
 * The socket or file that a migration goes through.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/node.h"
#include "stream.h"
#include "util/file.h"
#include "util/keeper.h"

#include <glib-unix.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

static bool parse_socket(Channel *channel, const char *text, Error **errp)
{
    SocketAddress *address = &channel->address;

    channel->kind = CHANNEL_SOCKET;
    if (!socket_address_parse(address, text, errp)) {
        return false;
    }
    address->keep_alive = true;
    return !address->port ||
           g_ascii_string_to_unsigned(address->port, 10, 0, UINT16_MAX, NULL, NULL) ||
           error_setg(errp, "'tcp:%s' does not end in a port number", text);
}

/* A socket leads to a peer that answers. Anything else only takes or gives saved state. */
static bool take_descriptor(Channel *channel, const char *name, Error **errp)
{
    struct stat st = { 0 };

    channel->fd = fd_inherited(name, errp);
    if (channel->fd < 0) {
        return false;
    }
    channel->kind = !fstat(channel->fd, &st) && S_ISSOCK(st.st_mode) ? CHANNEL_FD : CHANNEL_FILE;
    channel->is_pipe = S_ISFIFO(st.st_mode);
    channel->path = g_strconcat("fd:", name, NULL);
    g_unix_set_fd_nonblocking(channel->fd, true, NULL);
    return true;
}

static bool parse_uri(Channel *channel, const char *uri, Error **errp)
{
    const char *colon = strchr(uri, ':');

    if (g_str_has_prefix(uri, "tcp:") || (g_str_has_prefix(uri, "unix:") && colon[1])) {
        return parse_socket(channel, *uri == 't' ? colon + 1 : uri, errp);
    }
    if (g_str_has_prefix(uri, "fd:")) {
        return take_descriptor(channel, colon + 1, errp);
    }
    if (!g_str_has_prefix(uri, "file:") || !colon[1]) {
        return error_setg(errp, "'%s' is not a supported migration URI", uri);
    }
    if (strstr(uri, ",offset=")) {
        return error_setg(errp, "offset= is not supported: saved state is a file of its own");
    }
    channel->kind = CHANNEL_FILE;
    channel->path = g_strdup(colon + 1);
    return true;
}

Channel *channel_new(const char *uri, Error **errp)
{
    Channel *channel = g_new(Channel, 1);

    *channel = (Channel){
        .fd = -1,
        .listen_fd = -1,
        .cancel_fd = eventfd(0, EFD_CLOEXEC),
        .timeout_ms = CHANNEL_NO_TIMEOUT,
    };
    if (channel->cancel_fd < 0) {
        error_set(errp, errno, "cannot make an eventfd");
    } else if (parse_uri(channel, uri, errp)) {
        return channel;
    } else {
        error_append_hint(errp, "use unix:PATH, tcp:HOST:PORT, file:PATH or fd:NAME");
    }
    channel_free(channel);
    return NULL;
}

static void stop_listening(Channel *channel)
{
    if (channel->listen_fd >= 0 && channel->address.path) {
        keeper_remove(channel->address.path);
    }
    close_fd(&channel->listen_fd);
}

void channel_free(Channel *channel)
{
    stop_listening(channel);
    if (channel->temporary) {
        unlink(channel->temporary);
    }
    file_close(&channel->fd);
    close_fd(&channel->cancel_fd);
    g_free(channel->temporary);
    g_free(channel->path);
    socket_address_clear(&channel->address);
    g_free(channel);
}

void channel_cancel(Channel *channel)
{
    eventfd_write(channel->cancel_fd, 1);
}

/* Returns 1 if @fd is ready, 0 after @timeout_ms, or -1. */
static int wait_for(const Channel *channel, int fd, short events, int timeout_ms, Error **errp)
{
    struct pollfd fds[] = { { channel->cancel_fd, POLLIN }, { fd, events } };
    int ready = TEMP_FAILURE_RETRY(poll(fds, G_N_ELEMENTS(fds), timeout_ms));

    if (ready < 0 || fds[0].revents) {
        error_set(errp, ready < 0 ? errno : ECANCELED, "the migration was stopped");
        return -1;
    }
    return ready;
}

static bool wait_for_peer(const Channel *channel, int fd, short events, Error **errp)
{
    int ready = wait_for(channel, fd, events, channel->timeout_ms, errp);

    if (!ready) {
        error_set(errp, ETIMEDOUT, "the other side has stalled for %d s",
                  channel->timeout_ms / MS_PER_S);
    }
    return ready > 0;
}

bool channel_sleep(const Channel *channel, int ms, Error **errp)
{
    return wait_for(channel, -1, 0, ms, errp) >= 0;
}

/* ---- TCP ---- */

typedef struct PeerWaiter {
    SocketWaiter base;
    const Channel *channel;
} PeerWaiter;

static bool peer_waiter_wait(SocketWaiter *waiter, int sock, short events, Error **errp)
{
    return wait_for_peer(container_of(waiter, PeerWaiter, base)->channel, sock, events, errp);
}

/* ---- Files ---- */

static bool check_regular_if_there(const char *path, Error **errp)
{
    struct stat st;

    if (!stat(path, &st) && !S_ISREG(st.st_mode)) {
        error_set(errp, 0, "'%s' is not a regular file", path);
        error_append_hint(errp, "to pass the stream through another program, use unix:PATH");
        return false;
    }
    return true;
}

/* A save replaces nothing but an earlier one. */
static bool check_replaceable(const char *path, Error **errp)
{
    AUTO_FILE_CLOSE int fd = file_open(path, O_RDONLY | O_NONBLOCK, NULL);
    char start[sizeof(STREAM_MAGIC) - 1];
    ssize_t got = fd < 0 ? -1 : pread(fd, start, sizeof(start), 0);

    if (fd < 0
            ? !g_file_test(path, G_FILE_TEST_EXISTS)
            : !block_file_is_in_use(fd) &&
                  (!got || (got == sizeof(start) && !memcmp(start, STREAM_MAGIC, sizeof(start))))) {
        return true;
    }
    error_setg(errp, "'%s' is in use, or is not saved state, so it is not replaced", path);
    error_append_hint(errp, "choose a new name");
    return false;
}

static int open_passed_file(const char *path, Error **errp)
{
    AUTO_FILE_CLOSE int fd = file_open(path, O_WRONLY, errp);
    struct stat st;

    if (fd < 0 || fstat(fd, &st) || !S_ISREG(st.st_mode)) {
        return g_steal_fd(&fd);
    }
    if (st.st_size && block_file_is_in_use(fd)) {
        error_set(errp, 0, "'%s' is in use, so it is not replaced", path);
    } else if (ftruncate(fd, 0)) {
        error_set(errp, errno, "cannot empty '%s'", path);
    } else {
        return g_steal_fd(&fd);
    }
    return -1;
}

/*
 * It holds the guest's secrets, so only its owner may read it. Where the file system allows, it
 * has no name until it is whole, so that no kill leaves it behind.
 */
static int file_create(Channel *channel, Error **errp)
{
    g_autofree char *target = realpath(channel->path, NULL), *parent = NULL;
    int fd;

    if (file_is_fdset(channel->path)) {
        return open_passed_file(channel->path, errp);
    }
    if (!check_replaceable(channel->path, errp)) {
        return -1;
    }
    if (target) {
        g_free(channel->path);
        channel->path = g_steal_pointer(&target);
    }
    parent = g_path_get_dirname(channel->path);
    channel->temporary = g_strdup_printf("%s/.virtlane-%08x.part", parent, g_random_int());
    fd = open(parent, O_TMPFILE | O_WRONLY | O_CLOEXEC, S_IRUSR | S_IWUSR);
    channel->nameless = fd >= 0;
    if (fd < 0) {
        fd = open(channel->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, S_IRUSR | S_IWUSR);
    }
    if (fd < 0) {
        error_set(errp, errno, "cannot create '%s'", channel->path);
        g_clear_pointer(&channel->temporary, g_free);
    }
    return fd;
}

static bool commit_temporary(Channel *channel, Error **errp)
{
    g_autofree char *parent = g_path_get_dirname(channel->path),
                    *link = file_proc_path(channel->fd);
    AUTO_CLOSE int directory = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (directory < 0 || fsync(channel->fd)) {
        return error_setg_errno(errp, errno, "cannot write '%s'", channel->path);
    }
    if (!check_replaceable(channel->path, errp)) {
        return false;
    }
    if ((channel->nameless &&
         linkat(AT_FDCWD, link, AT_FDCWD, channel->temporary, AT_SYMLINK_FOLLOW)) ||
        rename(channel->temporary, channel->path) || fsync(channel->fd) || fsync(directory)) {
        return error_setg_errno(errp, errno, "cannot write '%s'", channel->path);
    }
    g_clear_pointer(&channel->temporary, g_free);
    return true;
}

bool channel_commit_file(Channel *channel, Error **errp)
{
    if (channel->temporary) {
        return commit_temporary(channel, errp);
    }
    return !fsync(channel->fd) || errno == EINVAL /* a pipe */ ||
           error_setg_errno(errp, errno, "cannot write '%s'", channel->path);
}

/* ---- All kinds ---- */

bool channel_listen(Channel *channel, Error **errp)
{
    if (channel->fd >= 0) {
        if (socket_is_listening(channel->fd)) {
            channel->listen_fd = g_steal_fd(&channel->fd);
        }
        return true;
    }
    if (channel->kind == CHANNEL_FILE) {
        channel->fd = check_regular_if_there(channel->path, errp)
                          ? file_open(channel->path, O_RDONLY, errp)
                          : -1;
        return channel->fd >= 0;
    }
    channel->listen_fd = socket_address_listen(&channel->address, NULL, errp);
    return channel->listen_fd >= 0;
}

bool channel_accept(Channel *channel, Error **errp)
{
    while (channel->fd < 0) {
        if (wait_for(channel, channel->listen_fd, POLLIN, CHANNEL_NO_TIMEOUT, errp) < 0) {
            return false;
        }
        channel->fd = accept4(channel->listen_fd, NULL, NULL, SOCK_CLOEXEC);
        if (channel->fd < 0 && errno != EAGAIN && errno != ECONNABORTED) {
            return error_setg_errno(errp, errno, "cannot accept the source's connection");
        }
    }
    stop_listening(channel);
    return true;
}

bool channel_connect(Channel *channel, Error **errp)
{
    if (channel->fd >= 0) {
        return true;
    }
    if (channel->kind == CHANNEL_SOCKET) {
        PeerWaiter waiter = { { peer_waiter_wait }, channel };

        channel->fd = socket_address_connect(&channel->address, &waiter.base, errp);
    } else if (check_regular_if_there(channel->path, errp)) {
        channel->fd = file_create(channel, errp);
    }
    return channel->fd >= 0;
}

static ssize_t transfer_some(const Channel *channel, bool writing, void *buf, size_t size)
{
    if (channel->kind == CHANNEL_FILE) {
        return writing ? write(channel->fd, buf, size) : read(channel->fd, buf, size);
    }
    return writing ? send(channel->fd, buf, size, MSG_DONTWAIT | MSG_NOSIGNAL)
                   : recv(channel->fd, buf, size, MSG_DONTWAIT);
}

static bool transfer(Channel *channel, bool writing, uint8_t *buf, size_t size, Error **errp)
{
    while (size) {
        ssize_t done;

        if (!wait_for_peer(channel, channel->fd, writing ? POLLOUT : POLLIN, errp)) {
            return false;
        }
        done = transfer_some(channel, writing, buf, size);
        if (done > 0) {
            buf += done;
            size -= done;
            counter_add(&channel->transferred, done);
        } else if (!done) {
            return error_setg(errp, channel->kind == CHANNEL_FILE ? "the file is truncated"
                                                                  : "the connection was closed");
        } else if (errno != EAGAIN && errno != EINTR) {
            return error_setg_errno(errp, errno, "cannot %s", writing ? "write" : "read");
        }
    }
    return true;
}

bool channel_read(Channel *channel, void *buf, size_t size, Error **errp)
{
    return transfer(channel, false, buf, size, errp);
}

bool channel_write(Channel *channel, const void *buf, size_t size, Error **errp)
{
    return transfer(channel, true, (void *)buf, size, errp);
}
