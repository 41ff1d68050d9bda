/*
 * What scsi-hd and scsi-cd share: a logical unit as a device of the machine.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/device.h"

/* Guests have it in /dev/disk/by-id. */
void scsi_device_name_after_drive(Device *dev)
{
    SCSIDiskConf *conf = &scsi_device_disk(dev)->conf;

    if (!conf->device_id && opts_text(dev->machine->drives, conf->block.drive)) {
        conf->device_id = g_strndup(conf->block.drive, SCSI_MAX_DEVICE_ID);
    }
}

void scsi_device_finalize(Device *dev)
{
    scsi_disk_finalize(scsi_device_disk(dev));
}

static void unplugged(Work *work)
{
    machine_unplugged(&container_of(work, SCSIDevice, unplugged)->dev);
}

/* SCSI has no way to ask the guest first. */
bool scsi_device_unplug_request(Device *dev, Error **errp)
{
    SCSIDevice *device = container_of(dev, SCSIDevice, dev);

    device->unplugged.fn = unplugged;
    scsi_disk_unplug(&device->disk, &device->unplugged);
    return true;
}
