/*
 * The VDUSE transport: serves a virtio device to the host's own kernel, through its vDPA bus.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/record.h"
#include "export/export-type.h"
#include "hw/virtio/virtio.h"

typedef struct VduseExport {
    Export export;
    char *name;
    uint32_t num_queues, queue_size;

    VirtIODevice *vdev;
    bool vdev_started;
    Turn turn;       /* for whoever starts or stops the queues */
    bool active;     /* the image is ours */
    bool registered; /* the kernel's device is ours */
    int control_fd, fd;
    guint watch;
    char *record_path;
    HostMapping *record;
    GuestRecord *files;
} VduseExport;

extern const Prop vduse_export_props[];

/* A type's start hook: prepare, realize the device, virtio_start() it, and register. */
bool vduse_export_prepare(VduseExport *vduse, VirtIODevice *vdev, Error **errp);
bool vduse_export_register(VduseExport *vduse, BlockBackend *blk, Error **errp);

/* The type's other hooks. */
bool vduse_export_has_client(Export *export);
void vduse_export_stop(Export *export);

/* ---- Between the transport's own files ---- */

extern const VirtIOTransportOps vduse_transport;

/* Answer the kernel's messages from now on. If its driver is at work already, go on serving it. */
bool vduse_serve(VduseExport *vduse, bool resume, Error **errp);
