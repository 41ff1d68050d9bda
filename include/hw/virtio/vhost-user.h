/*
 * The vhost-user frontend, which knows no device type.
 *
 * While the backend is away, the rings stand still and all else works. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/virtio/vhost.h"
#include "util/chardev.h"

typedef struct VhostUserConf {
    char *chardev;
    uint32_t timeout_ms;
} VhostUserConf;

extern const Prop vhost_user_props[];

typedef struct ConfigRange {
    unsigned offset, size;
} ConfigRange;

/* What the frontend has to know of a device type. */
typedef struct VhostUserLayout {
    unsigned fixed_queues;
    /* The rest is zero unless the backend owns the configuration space. */
    unsigned config_size;
    ConfigRange writable; /* the driver's writes to it go to the backend */
    ConfigRange stable;   /* a backend that comes back must not have changed it */
} VhostUserLayout;

typedef struct VhostUser {
    VhostDev vhost;
    VhostUserConf conf;
    VhostUserLayout layout;
    uint8_t config[VIRTIO_CONFIG_MAX]; /* as the backend last gave it */
    bool config_written;

    /* The connection. */
    Chardev *chr;
    struct VhostUserLink *link;      /* NULL while the backend is away */
    struct VhostUserLink *candidate; /* connected, and yet to answer */
    guint hangup_watch, channel_watch, error_watch, retry_source;
    Work config_work;
    bool timed_out;       /* we hung up on a backend that may be alive */
    char *last_complaint; /* is not logged twice in a row */

    /* The rings. */
    int error_fd;
    bool rings_wanted;  /* between start_rings and stop_rings */
    bool rings_running; /* the backend has them */
    bool rings_lost;    /* it went without saying where they stand */
    bool rings_busy;    /* it gave them back with requests outstanding */
    struct {
        int fd;
        uint64_t size, offset;
    } inflight;

    /* Migration. */
    HostMapping *log; /* NULL while the backend does not log */
    int log_fd;
    uint64_t log_size;
    bool stopped_under_log;
} VhostUser;

/* The property groups of a VhostUser at offset @at of a device. */
#define VHOST_USER_PROP_GROUPS(at)                                                                 \
    { "virtio-device", virtio_props, (at) + offsetof(VhostUser, vhost.vdev.conf) },                \
    {                                                                                              \
        NULL, vhost_user_props, (at) + offsetof(VhostUser, conf)                                   \
    }

static inline VhostUser *vhost_user_of(VirtIODevice *vdev)
{
    return container_of(vdev, VhostUser, vhost.vdev);
}

/* For DeviceType.probe: connect, and learn the backend's limits and configuration. */
bool vhost_user_probe(VhostUser *vu, Device *dev, const VhostUserLayout *layout, Error **errp);
/* In place of virtio_init(); see vhost_init(). */
bool vhost_user_init(VhostUser *vu, const VirtIODeviceOps *ops, uint64_t features,
                     unsigned config_size, unsigned queue_size, Error **errp);
/* For DeviceType.finalize. */
void vhost_user_finalize(VhostUser *vu);

/* VirtIODeviceOps.write_config, where the backend owns the configuration space. */
void vhost_user_write_config(VirtIODevice *vdev, const uint8_t *config, unsigned offset,
                             unsigned size);

/* The hooks that every vhost-user device has, for its VirtIODeviceOps. */
#define VHOST_USER_DEVICE_OPS                                                                      \
    .start = vhost_user_start, .stop = vhost_user_stop, .reset = vhost_user_reset,                 \
    .start_rings = vhost_user_start_rings, .stop_rings = vhost_user_stop_rings,                    \
    .set_dirty_logging = vhost_user_set_dirty_logging, .sync_dirty = vhost_user_sync_dirty,        \
    .state = vhost_user_state

bool vhost_user_start(VirtIODevice *vdev, Error **errp);
void vhost_user_stop(VirtIODevice *vdev);
void vhost_user_reset(VirtIODevice *vdev);
bool vhost_user_start_rings(VirtIODevice *vdev, Error **errp);
void vhost_user_stop_rings(VirtIODevice *vdev);
bool vhost_user_set_dirty_logging(VirtIODevice *vdev, bool on, Error **errp);
void vhost_user_sync_dirty(VirtIODevice *vdev);
void vhost_user_state(VirtIODevice *vdev, StateIO *s);
