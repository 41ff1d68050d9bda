/*
 * One connection to a vhost-user backend: the handshake, and requests with a deadline.
 *
 * A call that fails leaves the link unusable. The error's code is ETIMEDOUT if the backend was
 * silent. Context: control, or the main thread of a tool.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/virtio/vhost-user-proto.h"
#include "util/main-loop.h"

typedef struct VhostUserLink {
    int sock;
    int channel; /* on which the backend makes requests, or -1 */
    Work *config_changed;
    pid_t pid;
    uint32_t timeout_ms;
    uint64_t deadline_ns;
    SocketWaiter waiter;

    /* These start as a device needs them. Another user changes them before the handshake. */
    uint64_t wanted_protocol;
    const char *timeout_option; /* what the user sets .timeout_ms with */

    /* From the handshake. */
    uint64_t features, protocol;
    uint32_t queues;
    /* What has been sent on this connection. */
    bool has_memory, has_log;
} VhostUserLink;

/* A request with @value in the payload's member @member. */
#define VHOST_USER_MSG(request_, member, ...)                                                      \
    (&(VhostUserMsg){ .hdr = { VHOST_USER_##request_, 0, sizeof(((VhostUserMsg *)0)->member) },    \
                      .member = __VA_ARGS__ })

/*
 * Takes @sock, and asks the first question without waiting: the socket is readable once the backend
 * is alive. @config_changed is posted whenever the backend announces that; with NULL, the backend
 * gets no channel for its requests.
 */
VhostUserLink *vhost_user_link_new(int sock, uint32_t timeout_ms, Work *config_changed,
                                   Error **errp);
void vhost_user_link_free(VhostUserLink *link);

/* Start the clock for one exchange, which may have many messages. */
void vhost_user_link_begin(VhostUserLink *link);
bool vhost_user_link_handshake(VhostUserLink *link, Error **errp);

static inline bool vhost_user_link_has(const VhostUserLink *link, unsigned protocol_feature)
{
    return link->protocol & BIT(protocol_feature);
}

/* Send a request that has no reply, with the descriptor @fd unless that is -1. */
bool vhost_user_link_set(VhostUserLink *link, VhostUserMsg *msg, int fd, Error **errp);
/*
 * Send a request, and replace it with the reply, which has @size bytes or more. Its descriptor goes
 * to *@fd (-1: none came) if @fd is not NULL.
 */
bool vhost_user_link_get(VhostUserLink *link, VhostUserMsg *msg, size_t size, int *fd,
                         Error **errp);
/* Wait until the backend has acted on all that was sent. */
bool vhost_user_link_sync(VhostUserLink *link, Error **errp);
/* Answer a request on .channel, if there is one. Closes the channel if the backend has. */
bool vhost_user_link_serve(VhostUserLink *link, Error **errp);
