/*
 * virtio-scsi controllers that a backend serves: another process, or the kernel's vhost-scsi.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/scsi/virtio-scsi.h"
#include "hw/virtio/vhost-user.h"

/* The properties that both have. */
typedef struct VhostSCSICommonConf {
    VirtIOSCSIConf scsi;
    bool t10_pi;
    uint32_t boot_tpgt;
    int32_t bootindex;
} VhostSCSICommonConf;

typedef struct VhostUserSCSI {
    VhostUser vu;
    VhostSCSICommonConf common;
} VhostUserSCSI;

typedef struct VhostSCSI {
    VhostDev vhost;
    VhostSCSICommonConf common;
    char *wwpn, *vhostfd;
    bool worker_per_virtqueue;
    struct VhostKernel *kernel; /* from the probe on */
} VhostSCSI;

extern const Prop vhost_scsi_common_props[];
extern const Prop vhost_user_scsi_props[];
extern const Prop vhost_scsi_props[];

/* The property groups of each at offset @at of a device. */
/* clang-format off */
#define VHOST_USER_SCSI_PROP_GROUPS(at)                                                            \
    VHOST_USER_PROP_GROUPS((at) + offsetof(VhostUserSCSI, vu)),                                    \
    { NULL, vhost_scsi_common_props, (at) + offsetof(VhostUserSCSI, common) },                     \
    { "vhost-user-scsi", vhost_user_scsi_props, (at) }

#define VHOST_SCSI_PROP_GROUPS(at)                                                                 \
    { "virtio-device", virtio_props, (at) + offsetof(VhostSCSI, vhost.vdev.conf) },                \
    { NULL, vhost_scsi_common_props, (at) + offsetof(VhostSCSI, common) },                         \
    { "vhost-scsi", vhost_scsi_props, (at) }
/* clang-format on */

/* A binding's realize hook: plan, let the transport resolve AUTO in the plan, then realize. */
QueuePlan *vhost_scsi_plan(VhostDev *vhost, const VhostSCSICommonConf *conf, Device *dev);

bool vhost_user_scsi_probe(VhostUserSCSI *scsi, Device *dev, Error **errp);
bool vhost_user_scsi_realize(VhostUserSCSI *scsi, Error **errp);

bool vhost_scsi_probe(VhostSCSI *scsi, Error **errp);
bool vhost_scsi_realize(VhostSCSI *scsi, Error **errp);
void vhost_scsi_finalize(VhostSCSI *scsi);
