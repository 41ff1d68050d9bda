/*
 * What scsi-hd and scsi-cd share: a logical unit as a device of the machine. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/scsi/virtio-scsi.h"

typedef struct SCSIDevice {
    Device dev;
    SCSIDisk disk;
    Work unplugged;
} SCSIDevice;

static inline SCSIDisk *scsi_device_disk(Device *dev)
{
    return &container_of(dev, SCSIDevice, dev)->disk;
}

/* Without a device_id, take the id of its -drive. Context: realize. */
void scsi_device_name_after_drive(Device *dev);

/* For the hooks of the same names. */
void scsi_device_finalize(Device *dev);
bool scsi_device_unplug_request(Device *dev, Error **errp);
