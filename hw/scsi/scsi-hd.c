/*
 * scsi-hd: a SCSI disk as a device of the machine.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/virtio-scsi.h"

typedef struct SCSIHardDisk {
    Device dev;
    SCSIDisk disk;
    Work unplugged;
} SCSIHardDisk;

static SCSIDisk *disk_of(Device *dev)
{
    return &container_of(dev, SCSIHardDisk, dev)->disk;
}

static bool scsi_hd_realize(Device *dev, Error **errp)
{
    SCSIDiskConf *conf = &disk_of(dev)->conf;
    json_t *drives = dev->machine->drives;

    if (!scsi_disk_realize(disk_of(dev), container_of(dev->bus, SCSIBus, bus), errp) ||
        !machine_check_reference(drives, conf->block.drive, "-drive or -blockdev", errp)) {
        return false;
    }
    /* Guests have it in /dev/disk/by-id. */
    if (!conf->device_id && json_is_string(json_object_get(drives, conf->block.drive))) {
        conf->device_id = g_strndup(conf->block.drive, SCSI_MAX_DEVICE_ID);
    }
    return true;
}

static bool scsi_hd_start(Device *dev, Error **errp)
{
    return scsi_disk_start(disk_of(dev), dev->label, errp);
}

static void scsi_hd_stop(Device *dev)
{
    scsi_disk_stop(disk_of(dev));
}

static void scsi_hd_finalize(Device *dev)
{
    scsi_disk_finalize(disk_of(dev));
}

/* After a migration, the image here may have another size than the guest has seen. */
static void scsi_hd_set_running(Device *dev, bool running)
{
    if (running) {
        scsi_disk_update_size(disk_of(dev));
    }
}

static void scsi_hd_unplugged(Work *work)
{
    machine_unplugged(&container_of(work, SCSIHardDisk, unplugged)->dev);
}

/* SCSI has no way to ask the guest first. */
static bool scsi_hd_unplug_request(Device *dev, Error **errp)
{
    SCSIHardDisk *hd = container_of(dev, SCSIHardDisk, dev);

    hd->unplugged.fn = scsi_hd_unplugged;
    scsi_disk_unplug(&hd->disk, &hd->unplugged);
    return true;
}

static void scsi_hd_describe(Device *dev, json_t *abi)
{
    scsi_disk_describe(disk_of(dev), abi);
    json_object_set_new(abi, "bus", json_string(dev->bus->name));
}

static void scsi_hd_state(Device *dev, StateIO *s)
{
    scsi_disk_state(disk_of(dev), s);
}

static const PropGroup scsi_hd_groups[] = {
    { NULL, block_conf_props, offsetof(SCSIHardDisk, disk.conf.block) },
    { "scsi-disk-base", scsi_disk_props, offsetof(SCSIHardDisk, disk.conf) },
    { 0 },
};

static const DeviceType scsi_hd = {
    .name = "scsi-hd",
    .help = "a disk on a virtio-scsi controller",
    .size = sizeof(SCSIHardDisk),
    .bus = BUS_SCSI,
    .category = DEVICE_CATEGORY_STORAGE,
    .groups = scsi_hd_groups,
    .realize = scsi_hd_realize,
    .start = scsi_hd_start,
    .stop = scsi_hd_stop,
    .finalize = scsi_hd_finalize,
    .set_running = scsi_hd_set_running,
    .unplug_request = scsi_hd_unplug_request,
    .describe = scsi_hd_describe,
    .state = scsi_hd_state,
};

DEVICE_TYPE_REGISTER(scsi_hd)
