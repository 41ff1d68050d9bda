/*
 * What a type of netdev implements.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "net/netdev.h"

typedef struct NetdevType {
    const char *name;
    const char *help;
    size_t size; /* of its struct, which starts with a Netdev, and which .props fill */
    const Prop *props;

    /* Check the options, and fill in .traits, which start at one queue. Opens nothing. */
    bool (*check)(Netdev *netdev, Error **errp);
    /* Give the queues their descriptors, which are closed for it. */
    bool (*open)(Netdev *netdev, Error **errp);
    /* Also after an open that failed. May be NULL. */
    void (*close)(Netdev *netdev);
    /* netdev->settings are the earlier ones, or zero. May be NULL. */
    bool (*configure)(Netdev *netdev, NetdevSettings settings, Error **errp);

    /* As net_queue_send() and net_queue_receive(). */
    NetSendResult (*send)(NetQueue *queue, struct iovec *iov, unsigned count);
    ssize_t (*receive)(NetQueue *queue, struct iovec *iov, unsigned count);
    /* A watched descriptor has changed, and the NIC is about to hear so. May be NULL. */
    void (*changed)(NetQueue *queue);
} NetdevType;

struct Netdev {
    const NetdevType *type;
    char *id;
    char *user; /* NULL while it is free */
    NetdevTraits traits;
    NetdevSettings settings;
    NetQueue *queues;
};

void netdev_type_register(const NetdevType *type);
#define NETDEV_TYPE_REGISTER(type) AT_STARTUP(type, netdev_type_register(&(type)))

/* As fd_inherited(), but the process keeps no other copy, so the tap or socket ends with it. */
int netdev_take_fd(const char *name, Error **errp);

/* For a write to a descriptor that keeps frames apart. */
static inline NetSendResult net_send_result(ssize_t written)
{
    return written >= 0 ? NET_SENT : errno == EAGAIN ? NET_BUSY : NET_DROPPED;
}
