/*
 * The host's ends of NICs. Context: control, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/iothread.h"

#include <sys/uio.h>

/* What a tap can have. */
#define NETDEV_MAX_QUEUES 256
/* The largest IP packet, with an Ethernet header and VLAN tags. */
#define NET_FRAME_MAX (64 * KiB + 64)

typedef struct Netdev Netdev;

/* ---- Options ---- */

/* What a netdev asks of the host once it is open, beyond reading and writing. */
typedef enum NetdevReach {
    NETDEV_REACHES_NOTHING,
    NETDEV_REACHES_TAP,
    NETDEV_REACHES_SOCKET, /* it connects to a Unix socket again */
    NETDEV_REACHES_INTERNET,
} NetdevReach;

/* These follow from the options alone, so realize can rely on them. */
typedef struct NetdevTraits {
    unsigned queues;
    bool offloads; /* it takes partial checksums and large segments, and can give them */
    bool vhost;
    NetdevReach reach;
} NetdevTraits;

/* "type", "id", and the members of each type. */
extern const Prop netdev_props[];

/* Check the options of a -netdev. Opens nothing. */
bool netdev_check(json_t *opts, Error **errp);
/* Of options that have passed that check. */
NetdevTraits netdev_traits(json_t *opts);
/* The options of @type, or with NULL the types. */
bool netdev_print_help(const char *type, Error **errp);

/* ---- The list ---- */

/* Open it, before the devices are realized and before the sandbox closes. */
bool netdev_add(json_t *opts, Error **errp);
/* One that no NIC has. The error's code is ENODEV if there is none. */
bool netdev_del(const char *id, Error **errp);
/* When the devices are gone. */
void netdev_close_all(void);

/* ---- For NICs ---- */

typedef struct NetQueue NetQueue;
struct NetQueue {
    Netdev *netdev;
    int fd;
    int vhost_fd; /* -1 without vhost */

    /* The NIC's. .ready runs on .thread, when it may be worth trying again in either direction. */
    IOThread *thread;
    void (*ready)(void *opaque);
    void *opaque;

    IOWatch watch;
    bool watched;
};

typedef struct NetdevSettings {
    unsigned header_size; /* of the virtio-net header */
    uint64_t offloads;    /* the VIRTIO_NET_F_GUEST_* that received frames may use */
    unsigned queues;      /* the first so many receive */
} NetdevSettings;

/* Each netdev has one NIC at a time; @user names it in errors. */
Netdev *netdev_claim(const char *id, const char *user, Error **errp);
/* When this returns, no .ready runs. */
void netdev_release(Netdev *netdev);
NetQueue *netdev_queue(Netdev *netdev, unsigned index);
bool netdev_configure(Netdev *netdev, NetdevSettings settings, Error **errp);

/*
 * Frames. @iov[0] is the virtio-net header, which a netdev without offloads neither reads nor
 * fills; it may change that entry of the list. Context: the queue's iothread.
 */

typedef enum NetSendResult {
    NET_SENT,
    NET_DROPPED,
    NET_BUSY, /* nothing has been sent */
} NetSendResult;

NetSendResult net_queue_send(NetQueue *queue, struct iovec *iov, unsigned count);
/* The frame's size without the header, or -1 if none waits. A larger one than fits is cut. */
ssize_t net_queue_receive(NetQueue *queue, struct iovec *iov, unsigned count);
/* After NET_BUSY or -1: call .ready at each change from now on, until net_queue_unwatch(). */
void net_queue_watch(NetQueue *queue);
void net_queue_unwatch(NetQueue *queue);
