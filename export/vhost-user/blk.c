/*
 * The vhost-user-blk export: the virtio-blk core on the vhost-user transport.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/blk-device.h"
#include "export/vhost-user/vhost-user.h"

typedef struct VhostUserBlkExport {
    VhostUserExport vu;
    ExportBlk device;
} VhostUserBlkExport;

static bool blk_export_start(Export *base, Error **errp)
{
    VhostUserExport *vu = container_of(base, VhostUserExport, export);
    ExportBlk *device = &container_of(vu, VhostUserBlkExport, vu)->device;

    return vhost_user_export_prepare(vu, &device->blk.vdev, 0, errp) &&
           export_blk_realize(device, &base->conf, 0, errp) &&
           vhost_user_export_start_device(vu, errp) &&
           vhost_user_export_add_disk(vu, device->blk.blk, base->conf.writable, errp) &&
           vhost_user_export_listen(vu, errp);
}

static const PropGroup blk_export_groups[] = {
    VHOST_USER_EXPORT_PROP_GROUPS,
    EXPORT_BLK_PROP_GROUPS(offsetof(VhostUserBlkExport, device)),
    { 0 },
};

static const ExportType vhost_user_blk_export = {
    .name = "vhost-user-blk",
    .help = "a disk for QEMU's vhost-user-blk-pci, and for other VMMs",
    .size = sizeof(VhostUserBlkExport),
    .groups = blk_export_groups,
    .start = blk_export_start,
    .describe = vhost_user_export_describe,
    .has_client = vhost_user_export_has_client,
    .request_stop = vhost_user_export_request_stop,
    .stop = vhost_user_export_stop,
};

EXPORT_TYPE_REGISTER(vhost_user_blk_export)
