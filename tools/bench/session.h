/*
 * What the bench tells a vhost-user backend, in QEMU's order. Context: the main thread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "driver-ring.h"
#include "hw/virtio/vhost-user-link.h"

typedef struct Session {
    VhostUserLink *link; /* NULL between connections */

    /* These outlive a connection. */
    int inflight_fd; /* -1 if there is no region */
    VhostUserInflight inflight;
} Session;

/* Connect and shake hands. No later call waits longer than @timeout_ns. */
bool session_connect(Session *session, const char *path, uint64_t timeout_ns, Error **errp);
void session_disconnect(Session *session);
bool session_get_config(Session *session, void *config, uint32_t size, Error **errp);
/* Send the features, and the inflight region for @rings rings of @ring_size entries. */
bool session_set_features(Session *session, uint64_t features, unsigned rings, unsigned ring_size,
                          Error **errp);
/* Guest memory is all of @fd, which is mapped at @ram. */
bool session_set_memory(Session *session, int fd, void *ram, size_t size, Error **errp);
bool session_start_ring(Session *session, unsigned index, const DriverRing *ring, int kick_fd,
                        int call_fd, Error **errp);
bool session_stop_ring(Session *session, unsigned index, Error **errp);
