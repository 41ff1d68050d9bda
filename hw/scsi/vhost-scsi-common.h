/*
 * What vhost-user-scsi and vhost-scsi share: the frontend owns the configuration space.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/scsi/vhost-scsi.h"

#include <linux/virtio_scsi.h>

/* Check @conf, and work out the features that it asks for. */
bool vhost_scsi_common_features(const VhostSCSICommonConf *conf, uint64_t *features, Error **errp);
void vhost_scsi_common_describe(const VhostSCSICommonConf *conf, json_t *abi);
/* For VirtIODeviceOps. */
void vhost_scsi_common_write_config(VirtIODevice *vdev, const uint8_t *config, unsigned offset,
                                    unsigned size);
