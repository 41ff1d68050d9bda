/*
 * scsi-hd: a SCSI disk as a device of the machine.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/device.h"

static bool scsi_hd_realize(Device *dev, Error **errp)
{
    SCSIDiskConf *conf = &scsi_device_disk(dev)->conf;
    json_t *drives = dev->machine->drives;

    if (!scsi_disk_realize(scsi_device_disk(dev), container_of(dev->bus, SCSIBus, bus), errp) ||
        !machine_check_reference(drives, conf->block.drive, "-drive or -blockdev", errp)) {
        return false;
    }
    scsi_device_name_after_drive(dev);
    return true;
}

static bool scsi_hd_start(Device *dev, Error **errp)
{
    return scsi_disk_start(scsi_device_disk(dev), dev->label, errp);
}

static void scsi_hd_stop(Device *dev)
{
    scsi_disk_stop(scsi_device_disk(dev));
}

/* After a migration, the image here may have another size than the guest has seen. */
static void scsi_hd_set_running(Device *dev, bool running)
{
    if (running) {
        scsi_disk_update_size(scsi_device_disk(dev));
    }
}

static void scsi_hd_describe(Device *dev, json_t *abi)
{
    scsi_disk_describe(scsi_device_disk(dev), abi);
    json_object_set_new(abi, "bus", json_string(dev->bus->name));
}

static void scsi_hd_state(Device *dev, StateIO *s)
{
    scsi_disk_state(scsi_device_disk(dev), s);
}

static const PropGroup scsi_hd_groups[] = {
    { NULL, block_conf_props, offsetof(SCSIDevice, disk.conf.block) },
    { "scsi-disk-base", scsi_disk_props, offsetof(SCSIDevice, disk.conf) },
    { 0 },
};

static const DeviceType scsi_hd = {
    .name = "scsi-hd",
    .help = "a disk on a virtio-scsi controller",
    .size = sizeof(SCSIDevice),
    .bus = BUS_SCSI,
    .category = DEVICE_CATEGORY_STORAGE,
    .groups = scsi_hd_groups,
    .realize = scsi_hd_realize,
    .start = scsi_hd_start,
    .stop = scsi_hd_stop,
    .finalize = scsi_device_finalize,
    .set_running = scsi_hd_set_running,
    .unplug_request = scsi_device_unplug_request,
    .describe = scsi_hd_describe,
    .state = scsi_hd_state,
};

DEVICE_TYPE_REGISTER(scsi_hd)
