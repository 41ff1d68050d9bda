/*
 * The vduse-blk export: the virtio-blk core on the VDUSE transport.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/blk-device.h"
#include "export/vduse/vduse.h"

typedef struct VduseBlkExport {
    VduseExport vduse;
    ExportBlk device;
} VduseBlkExport;

static bool vduse_blk_start(Export *base, Error **errp)
{
    VduseExport *vduse = container_of(base, VduseExport, export);
    ExportBlk *device = &container_of(vduse, VduseBlkExport, vduse)->device;
    VirtIOBlock *vblk = &device->blk;

    vduse->vdev_started = vduse_export_prepare(vduse, &vblk->vdev, errp) &&
                          export_blk_realize(device, &base->conf, vduse->queue_size, errp) &&
                          virtio_start(&vblk->vdev, errp);
    if (!vduse->vdev_started || !export_check_writable(vblk->blk, base->conf.writable, errp)) {
        return false;
    }
    vduse->active = blk_is_active(vblk->blk);
    return vduse_export_register(vduse, vblk->blk, errp);
}

static const PropGroup vduse_blk_groups[] = {
    { NULL, vduse_export_props, 0 },
    EXPORT_BLK_PROP_GROUPS(offsetof(VduseBlkExport, device)),
    { 0 },
};

static const ExportType vduse_blk_export = {
    .name = "vduse-blk",
    .help = "a virtio disk of this host, once it is added with the vdpa tool",
    .size = sizeof(VduseBlkExport),
    .groups = vduse_blk_groups,
    .start = vduse_blk_start,
    .has_client = vduse_export_has_client,
    .stop = vduse_export_stop,
};

EXPORT_TYPE_REGISTER(vduse_blk_export)
