/*
 * The guest's view of a virtio-scsi controller that a backend serves.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/vhost-scsi-common.h"

#define MIN_QUEUE_SIZE 4

const Prop vhost_scsi_common_props[] = {
    PROP(UINT, "num_queues", VhostSCSICommonConf, scsi.num_queues, "4294967295",
         "request queues; the default is one for each vCPU, if the backend has as many"),
    PROP(UINT, "virtqueue_size", VhostSCSICommonConf, scsi.virtqueue_size, "128",
         "entries of each ring", .min = MIN_QUEUE_SIZE, .max = VIRTQUEUE_MAX_SIZE),
    PROP(UINT, "max_sectors", VhostSCSICommonConf, scsi.max_sectors, "65535",
         "the largest transfer that the driver should send, in sectors"),
    PROP(UINT, "cmd_per_lun", VhostSCSICommonConf, scsi.cmd_per_lun, "128",
         "how many commands the driver should queue for each disk"),
    PROP(BOOL, "t10_pi", VhostSCSICommonConf, t10_pi, "off",
         "offer protection information, if the backend does"),
    PROP(UINT, "boot_tpgt", VhostSCSICommonConf, boot_tpgt, "0", "the target that firmware boots"),
    PROP(INT, "bootindex", VhostSCSICommonConf, bootindex, "-1", "its place in the boot order"),
    {},
};

QueuePlan *vhost_scsi_plan(VhostDev *vhost, const VhostSCSICommonConf *conf, Device *dev)
{
    vhost->vdev.dev = dev;
    queue_plan_init(&vhost->vdev.plan, dev, "num_queues", conf->scsi.num_queues,
                    VIRTIO_SCSI_AUTO_NUM_QUEUES, VIRTIO_SCSI_FIXED_QUEUES);
    return &vhost->vdev.plan;
}

bool vhost_scsi_common_features(const VhostSCSICommonConf *conf, uint64_t *features, Error **errp)
{
    *features =
        virtio_scsi_conf_features(&conf->scsi) | (conf->t10_pi ? BIT(VIRTIO_SCSI_F_T10_PI) : 0);
    return is_power_of_2(conf->scsi.virtqueue_size) ||
           error_setg(errp, "virtqueue_size must be a power of 2, not %u",
                      conf->scsi.virtqueue_size);
}

void vhost_scsi_common_describe(const VhostSCSICommonConf *conf, json_t *abi)
{
    virtio_scsi_conf_describe(&conf->scsi, abi);
    json_object_set_new(abi, "t10_pi", json_boolean(conf->t10_pi));
}

/* No message tells a backend of other sizes, so it would misread every command. */
void vhost_scsi_common_write_config(VirtIODevice *vdev, const uint8_t *config, unsigned offset,
                                    unsigned size)
{
    const struct virtio_scsi_config *written = (const struct virtio_scsi_config *)config;

    if (written->cdb_size != VIRTIO_SCSI_CDB_DEFAULT_SIZE ||
        written->sense_size != VIRTIO_SCSI_SENSE_DEFAULT_SIZE) {
        virtio_error(vdev, "the driver changed cdb_size or sense_size, which vhost cannot follow");
    }
}
