/*
 * The vhost-user-blk export: the virtio-blk core on the vhost-user transport.
 *
 * A running guest is not told about a restart, so for the same options the features and the
 * configuration space never change, in any release.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/disk-options.h"
#include "export/vhost-user.h"
#include "hw/block/virtio-blk.h"

#include <linux/virtio_blk.h>

typedef struct VhostUserBlkExport {
    VhostUserExport vu;
    VirtIOBlock blk;
    char *serial;
    ExportBlockSizes sizes;
} VhostUserBlkExport;

static const Prop blk_export_props[] = {
    PROP(STRING, "serial", VhostUserBlkExport, serial, NULL,
         "the serial number; 20 bytes are shown"),
    { 0 },
};

/* The strings stay the export's. */
static bool configure(VhostUserBlkExport *export, Error **errp)
{
    const ExportConf *common = &export->vu.export.conf;
    VirtIOBlockConf *conf = &export->blk.conf;

    props_set_defaults(virtio_blk_props, conf);
    conf->serial = export->serial;
    conf->read_only = !common->writable;
    conf->seg_max_adjust = false; /* the frontend picks the ring's size later; QEMU picks 128 */
    conf->config_wce = false;     /* frontends do not send the setting again after a restart */
    return export_configure_disk(&conf->block, common, &export->sizes, errp);
}

static bool blk_export_start(Export *base, Error **errp)
{
    VhostUserBlkExport *export = container_of(base, VhostUserBlkExport, vu.export);
    VhostUserExport *vu = &export->vu;
    VirtIODevice *vdev = &export->blk.vdev;

    if (!configure(export, errp) || !vhost_user_export_prepare(vu, vdev, 0, errp) ||
        !virtio_blk_realize(&export->blk, errp)) {
        return false;
    }
    /* A geometry would follow the size, which can change between two starts. */
    vdev->host_features &= ~BIT(VIRTIO_BLK_F_GEOMETRY);
    vdev->host_features |= BIT(VIRTIO_BLK_F_MQ) | BIT(VIRTIO_BLK_F_FLUSH);
    return vhost_user_export_start_device(vu, errp) &&
           vhost_user_export_add_disk(vu, export->blk.blk, base->conf.writable, errp) &&
           vhost_user_export_listen(vu, errp);
}

static const PropGroup blk_export_groups[] = {
    VHOST_USER_EXPORT_PROP_GROUPS,
    { NULL, export_block_size_props, offsetof(VhostUserBlkExport, sizes) },
    { NULL, blk_export_props, 0 },
    { 0 },
};

static const ExportType vhost_user_blk_export = {
    .name = "vhost-user-blk",
    .help = "a disk for QEMU's vhost-user-blk-pci, and for other VMMs",
    .size = sizeof(VhostUserBlkExport),
    .groups = blk_export_groups,
    .start = blk_export_start,
    .has_client = vhost_user_export_has_client,
    .request_stop = vhost_user_export_request_stop,
    .stop = vhost_user_export_stop,
};

EXPORT_TYPE_REGISTER(vhost_user_blk_export)
