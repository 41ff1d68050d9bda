/*
 * The vhost-user transport: serves any virtio device to one frontend at a time.
 *
 * Each export has a thread, which accepts, reads messages and handles them under the BQL. It lets
 * go of the BQL to wait for the socket and for storage, so one export holds up no other. Context:
 * control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/record.h"
#include "export/export-type.h"
#include "export/listener.h"
#include "hw/virtio/virtio.h"

typedef struct VhostUserSession VhostUserSession;

typedef struct VhostUserExport {
    Export export;
    Listener listener;
    char *announcement;
    uint32_t num_queues; /* the option; 0: as many as the protocol can name */

    VirtIODevice *vdev;
    bool vdev_started;
    bool no_config;   /* the frontends of this type keep the configuration space themselves */
    GPtrArray *disks; /* BlockBackend */
    bool standby; /* a node began inactive, so the images are held only while a frontend is here */

    GuestRecord *record;

    pthread_t thread;
    bool thread_started;
    int wake_fd;
    bool blocked;              /* the last frontend has stalled a thread; iothreads set it */
    pid_t peer;                /* the last frontend */
    bool short_log_reply;      /* is what that one needs */
    RateLimit log_limit;       /* for what frontends cause; the device has one for its guests */
    VhostUserSession *session; /* NULL without a frontend */
} VhostUserExport;

extern const Prop vhost_user_export_props[];

/* The options, for a type whose struct starts with its VhostUserExport. */
/* clang-format off */
#define VHOST_USER_EXPORT_PROP_GROUPS                                                              \
    { NULL, listener_props, offsetof(VhostUserExport, listener) },                                 \
    { NULL, vhost_user_export_props, 0 }
/* clang-format on */

/*
 * A type's start hook: prepare, realize the device, start it, add each of its disks, and listen.
 * Preparing fills in the ring features, the threads, and a plan with @fixed fixed queues.
 */
bool vhost_user_export_prepare(VhostUserExport *vu, VirtIODevice *vdev, unsigned fixed,
                               Error **errp);
bool vhost_user_export_start_device(VhostUserExport *vu, Error **errp);
bool vhost_user_export_add_disk(VhostUserExport *vu, BlockBackend *blk, bool writable,
                                Error **errp);
bool vhost_user_export_listen(VhostUserExport *vu, Error **errp);

/* The type's other hooks. */
bool vhost_user_export_has_client(Export *export);
void vhost_user_export_describe(Export *export, json_t *info);
void vhost_user_export_request_stop(Export *export);
void vhost_user_export_stop(Export *export);
