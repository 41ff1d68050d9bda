/*
 * A virtio device whose rings are served by a backend, in the kernel or in another process.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/virtio/virtio.h"

/* A ring as the backend was given it. It outlives the queue's registers, which a reset clears. */
typedef struct VhostRing {
    uint16_t size; /* 0: the backend does not get this ring */
    void *desc, *driver, *device;
    int call_fd;
} VhostRing;

typedef struct VhostDev {
    VirtIODevice vdev;
    bool probed;
    uint64_t backend_features; /* what the backend offered when it was probed */

    VhostRing *rings;       /* one for each queue, from vhost_start() on */
    unsigned memory_serial; /* of the map that the backend has */
    bool packed;
    bool resumed; /* the rings have run since the last reset */
} VhostDev;

/* The end of a probe: the backend offers @features and @queues request queues. */
bool vhost_set_limits(VhostDev *vhost, uint64_t features, uint32_t queues, Error **errp);

/*
 * In place of virtio_init(). The guest is offered those of @features that the backend has too, and
 * @max_rings queues at most.
 */
bool vhost_init(VhostDev *vhost, const VirtIODeviceOps *ops, uint64_t features,
                unsigned config_size, unsigned queue_size, unsigned max_rings, Error **errp);

/* For the hooks of the same names. */
void vhost_start(VhostDev *vhost);
void vhost_stop(VhostDev *vhost);
void vhost_reset(VhostDev *vhost);
void vhost_describe(const VhostDev *vhost, json_t *abi);

/* The features that the guest is offered, and has accepted, as far as they concern a backend. */
uint64_t vhost_shown_features(const VhostDev *vhost);
uint64_t vhost_acked_features(const VhostDev *vhost);
/* The start of start_rings: fill in .rings from the enabled queues that the backend takes. */
bool vhost_prepare_rings(VhostDev *vhost, Error **errp);
/* The backend has the rings: make it, and the driver, look for what came in between. */
void vhost_wake_rings(VhostDev *vhost);

/* The next entry that the device will fill in a split @ring. */
uint16_t vhost_ring_used_idx(const VhostRing *ring);
/* Make the rings look empty to a backend that could not be stopped. */
void vhost_retract_rings(VhostDev *vhost);
/* Mark what a backend writes of the rings in the machine's dirty log. */
void vhost_mark_rings_dirty(const VhostDev *vhost);
