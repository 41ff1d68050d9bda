/*
 * A netdev that is a Unix stream socket. Each frame follows its length, in 4 big-endian bytes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "net/netdev-type.h"
#include "util/event.h"
#include "util/iov.h"
#include "util/socket-address.h"

#include <sys/socket.h>
#include <sys/un.h>

#define LENGTH_SIZE sizeof(uint32_t)
#define BUFFER_SIZE (LENGTH_SIZE + NET_FRAME_MAX)
#define PATH_LIMIT (sizeof(((struct sockaddr_un *)NULL)->sun_path) - 1)

/* The bytes from .start to .end are still to be taken. */
typedef struct Buffer {
    uint8_t *bytes;
    size_t start, end;
} Buffer;

typedef struct Stream {
    Netdev netdev;
    SocketAddress addr;
    uint32_t reconnect_s, reconnect_ms;
    guint reconnect_timer;
    Work lost_work;
    RateLimit log_limit;

    /* The iothread's. */
    Buffer in;
    Buffer rest; /* of a frame that the socket took only a part of */
    const char *lost_why;
} Stream;

static const Prop props[] = {
    PROP(STRUCT, "addr", Stream, addr, NULL,
         "the peer: addr.type=unix,addr.path=PATH, or addr.type=fd,addr.str=FD",
         .type = &socket_address_type, .required = true),
    PROP(UINT, "reconnect-ms", Stream, reconnect_ms, "0",
         "how soon to connect again, also at the start; 0 for never"),
    PROP(UINT, "reconnect", Stream, reconnect_s, "0", "the same in seconds",
         .max = UINT32_MAX / MS_PER_S),
    PROP_FIXED("server", "off", "the peer has to listen, as passt does"),
    {},
};

static const EventType events[] = {
    { "NETDEV_STREAM_CONNECTED",
      PROP_TABLE(MEMBER(STRING, "netdev-id", "the netdev"),
                 MEMBER(STRUCT, "addr", "its peer", .type = &socket_address_type)),
      "A stream netdev has reached its peer." },
    { "NETDEV_STREAM_DISCONNECTED", PROP_TABLE(MEMBER(STRING, "netdev-id", "the netdev")),
      "A stream netdev has lost its peer." },
    {},
};

EVENT_REGISTER(events)

static Stream *stream_of(Netdev *netdev)
{
    return container_of(netdev, Stream, netdev);
}

/* ---- Frames. Context: the iothread. ---- */

static void hang_up(NetQueue *queue, const char *why)
{
    Stream *stream = stream_of(queue->netdev);

    net_queue_unwatch(queue);
    close_fd(&queue->fd);
    stream->in.start = stream->in.end = stream->rest.start = stream->rest.end = 0;
    stream->lost_why = why;
    main_loop_post(&stream->lost_work);
    queue->ready(queue->opaque); /* frames that wait for room are dropped now */
}

static ssize_t send_some(NetQueue *queue, struct iovec *iov, unsigned count)
{
    struct msghdr msg = { .msg_iov = iov, .msg_iovlen = count };
    ssize_t sent = sendmsg(queue->fd, &msg, MSG_DONTWAIT | MSG_NOSIGNAL);

    if (sent < 0 && errno != EAGAIN) {
        hang_up(queue, "the peer takes no more frames");
    }
    return sent;
}

static void send_rest(NetQueue *queue)
{
    Buffer *rest = &stream_of(queue->netdev)->rest;
    ssize_t sent = 1;

    while (sent > 0 && rest->start < rest->end) {
        sent = send_some(queue,
                         &(struct iovec){ rest->bytes + rest->start, rest->end - rest->start }, 1);
        rest->start += MAX(sent, 0);
    }
}

static NetSendResult stream_send(NetQueue *queue, struct iovec *iov, unsigned count)
{
    Buffer *rest = &stream_of(queue->netdev)->rest;
    uint32_t length = htobe32(iov_size(iov + 1, count - 1));
    ssize_t sent = -1;

    iov[0] = (struct iovec){ &length, LENGTH_SIZE };
    send_rest(queue);
    if (queue->fd >= 0 && rest->start == rest->end) {
        sent = send_some(queue, iov, count);
    }
    if (sent < 0) {
        return queue->fd < 0 ? NET_DROPPED : NET_BUSY;
    }
    rest->start = 0;
    rest->end = iov_to_buf(iov, count, sent, rest->bytes, BUFFER_SIZE);
    if (rest->end) {
        net_queue_watch(queue);
    }
    return NET_SENT;
}

static bool read_more(NetQueue *queue, Buffer *in)
{
    ssize_t got;

    memmove(in->bytes, in->bytes + in->start, in->end - in->start);
    in->end -= in->start;
    in->start = 0;
    got = recv(queue->fd, in->bytes + in->end, BUFFER_SIZE - in->end, MSG_DONTWAIT);
    if (got > 0) {
        in->end += got;
    } else if (!got || errno != EAGAIN) {
        hang_up(queue, "the peer has closed the connection");
    }
    return got > 0;
}

/* The length of the next frame, if all of it is there; else -1. */
static ssize_t next_frame(NetQueue *queue, const Buffer *in)
{
    size_t have = in->end - in->start;
    uint32_t length;

    if (have < LENGTH_SIZE) {
        return -1;
    }
    memcpy(&length, in->bytes + in->start, LENGTH_SIZE);
    length = be32toh(length);
    if (length > NET_FRAME_MAX) {
        hang_up(queue, "the peer has sent a length that no frame has");
        return -1;
    }
    return length <= have - LENGTH_SIZE ? (ssize_t)length : -1;
}

static ssize_t stream_receive(NetQueue *queue, struct iovec *iov, unsigned count)
{
    Buffer *in = &stream_of(queue->netdev)->in;
    ssize_t length;

    while ((length = next_frame(queue, in)) < 0) {
        if (queue->fd < 0 || !read_more(queue, in)) {
            return -1;
        }
    }
    iov_from_buf(iov + 1, count - 1, 0, in->bytes + in->start + LENGTH_SIZE, length);
    in->start += LENGTH_SIZE + length;
    return length;
}

/* ---- The connection. Context: control. ---- */

/* Unlike unix_connect(), this does not wait for a peer that accepts nobody. */
static int connect_now(const char *path, Error **errp)
{
    AUTO_CLOSE int sock = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un addr = { .sun_family = AF_UNIX };

    g_strlcpy(addr.sun_path, path, sizeof(addr.sun_path));
    if (sock < 0 || connect(sock, (struct sockaddr *)&addr, sizeof(addr))) {
        error_set(errp, errno, "cannot connect to '%s'", path);
        error_append_hint(errp, "start the peer first, or set reconnect-ms");
        return -1;
    }
    return g_steal_fd(&sock);
}

static int take_socket(const char *name, Error **errp)
{
    AUTO_CLOSE int sock = netdev_take_fd(name, errp);
    socklen_t size = sizeof(int);
    int type = 0;

    if (sock >= 0 && (getsockopt(sock, SOL_SOCKET, SO_TYPE, &type, &size) || type != SOCK_STREAM ||
                      socket_is_listening(sock))) {
        error_set(errp, 0, "descriptor '%s' is not a connected stream socket", name);
        return -1;
    }
    return g_steal_fd(&sock);
}

typedef struct Connection {
    NetQueue *queue;
    int fd;
} Connection;

static void use_connection(void *opaque)
{
    Connection *connection = opaque;

    connection->queue->fd = connection->fd;
    connection->queue->ready(connection->queue->opaque);
}

static bool try_connect(Stream *stream, Error **errp)
{
    const SocketAddress *addr = &stream->addr;
    NetQueue *queue = stream->netdev.queues;
    int fd = addr->path ? connect_now(addr->path, errp) : take_socket(addr->fd, errp);

    if (fd < 0) {
        return false;
    }
    if (queue->thread) {
        iothread_call(queue->thread, use_connection, &(Connection){ queue, fd });
    } else {
        queue->fd = fd;
    }
    event_emit("NETDEV_STREAM_CONNECTED",
               json_pack("{so so}", "netdev-id", json_text(stream->netdev.id), "addr",
                         socket_address_describe(addr)));
    return true;
}

static gboolean reconnect(void *opaque)
{
    Stream *stream = opaque;

    if (!try_connect(stream, NULL)) {
        return G_SOURCE_CONTINUE;
    }
    stream->reconnect_timer = 0;
    return G_SOURCE_REMOVE;
}

static void go_on_without_peer(Stream *stream, const char *why)
{
    if (rate_limit_allow(&stream->log_limit)) {
        warn_report("netdev %s: %s; frames are dropped%s", stream->netdev.id, why,
                    stream->reconnect_ms ? " until it is there" : "");
    }
    if (stream->reconnect_ms) {
        stream->reconnect_timer = g_timeout_add(stream->reconnect_ms, reconnect, stream);
    }
}

static void report_loss(Work *work)
{
    Stream *stream = container_of(work, Stream, lost_work);

    go_on_without_peer(stream, stream->lost_why);
    event_emit("NETDEV_STREAM_DISCONNECTED",
               json_pack("{so}", "netdev-id", json_text(stream->netdev.id)));
}

static bool stream_check(Netdev *netdev, Error **errp)
{
    Stream *stream = stream_of(netdev);
    const char *path = stream->addr.path;

    if (stream->addr.type == SOCKET_ADDRESS_INET) {
        error_set(errp, 0, "addr.type=inet is not supported");
        error_append_hint(errp, "use addr.type=unix,addr.path=PATH");
        return false;
    }
    if (path && (!*path || strlen(path) > PATH_LIMIT)) {
        return error_setg(errp, "addr.path must have 1 to %zu bytes", PATH_LIMIT);
    }
    if (stream->reconnect_s && stream->reconnect_ms) {
        return error_setg(errp, "reconnect and reconnect-ms cannot both be set");
    }
    stream->reconnect_ms += stream->reconnect_s * MS_PER_S;
    netdev->traits.reach = stream->reconnect_ms ? NETDEV_REACHES_SOCKET : NETDEV_REACHES_NOTHING;
    return path || !stream->reconnect_ms || error_setg(errp, "reconnecting needs addr.path");
}

static bool stream_open(Netdev *netdev, Error **errp)
{
    Stream *stream = stream_of(netdev);
    g_autoptr(Error) err = NULL;

    stream->lost_work.fn = report_loss;
    stream->in.bytes = g_malloc(BUFFER_SIZE);
    stream->rest.bytes = g_malloc(BUFFER_SIZE);
    if (!stream->reconnect_ms) {
        return try_connect(stream, errp);
    }
    if (!try_connect(stream, &err)) {
        go_on_without_peer(stream, err->message);
    }
    return true;
}

static void stream_close(Netdev *netdev)
{
    Stream *stream = stream_of(netdev);

    main_loop_cancel(&stream->lost_work);
    g_clear_handle_id(&stream->reconnect_timer, g_source_remove);
    g_free(stream->in.bytes);
    g_free(stream->rest.bytes);
}

static const NetdevType stream_type = {
    .name = "stream",
    .help = "a Unix socket, such as that of passt",
    .size = sizeof(Stream),
    .props = props,
    .check = stream_check,
    .open = stream_open,
    .close = stream_close,
    .send = stream_send,
    .receive = stream_receive,
    .changed = send_rest,
};
NETDEV_TYPE_REGISTER(stream_type)
