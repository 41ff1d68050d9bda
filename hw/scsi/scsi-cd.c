/*
 * scsi-cd: an MMC drive as a logical unit of a virtio-scsi controller.
 *
 * To the bus it is a disk of no blocks, so the fast path passes on all of its commands.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/commands.h"
#include "hw/scsi/device.h"
#include "hw/scsi/mmc.h"

typedef struct SCSICdrom {
    SCSIDevice base;
    MmcDrive mmc;
} SCSICdrom;

static SCSICdrom *cdrom_of(Device *dev)
{
    return container_of(dev, SCSICdrom, base.dev);
}

/* ---- Commands. Context: the queue's iothread. ---- */

static bool concerns_the_bus(const SCSIRequest *req)
{
    switch (req->cdb[0]) {
    case SCSI_REPORT_LUNS:
        return true;
    case SCSI_INQUIRY:
        return req->cdb[1] & SCSI_INQUIRY_VPD;
    default:
        return false;
    }
}

/* The bus's attentions come before the drive's. */
static SCSISense take_bus_attention(SCSICdrom *cd, uint8_t opcode)
{
    bool reports = opcode == SCSI_REQUEST_SENSE || !mmc_ignores_attention(opcode);
    SCSISense sense = reports ? scsi_disk_take_attention(&cd->base.disk) : SENSE_NONE;

    if (SENSE_ASC(sense) == SENSE_ASC(SENSE_POWER_ON_OR_RESET)) {
        mmc_bus_reset(&cd->mmc);
    }
    if (sense != SENSE_NONE) {
        mmc_set_sense(&cd->mmc, sense);
    }
    return opcode == SCSI_REQUEST_SENSE ? SENSE_NONE : sense;
}

static void dispatch(SCSIRequest *req)
{
    SCSICdrom *cd = container_of(req->disk, SCSICdrom, base.disk);
    MmcResult result;

    if (concerns_the_bus(req)) {
        scsi_disk_dispatch(req);
        return;
    }
    result.sense = take_bus_attention(cd, req->cdb[0]);
    if (result.sense == SENSE_NONE) {
        mmc_execute(&cd->mmc, req->cdb, &result);
    }
    if (result.sense != SENSE_NONE) {
        scsi_req_fail(req, result.sense);
    } else if (result.bytes) {
        scsi_transfer(req, BLOCK_OP_READ, 0, result.offset, result.bytes);
    } else {
        scsi_req_reply(req, result.reply, result.size, result.size);
    }
}

/* ---- The device ---- */

static bool scsi_cd_realize(Device *dev, Error **errp)
{
    SCSICdrom *cd = cdrom_of(dev);
    SCSIDisk *disk = &cd->base.disk;
    const SCSIDiskConf *conf = &disk->conf;

    if (!scsi_unit_realize(disk, container_of(dev->bus, SCSIBus, bus), errp) ||
        !mmc_check_conf(&conf->block, dev->machine, errp)) {
        return false;
    }
    scsi_device_name_after_drive(dev);
    disk->type = SCSI_TYPE_CDROM;
    disk->dispatch = dispatch;
    cd->mmc.identity =
        (MmcIdentity){ MMC_INTERFACE_SCSI, conf->vendor, conf->product, conf->version };
    return true;
}

static bool scsi_cd_start(Device *dev, Error **errp)
{
    SCSICdrom *cd = cdrom_of(dev);
    SCSIDisk *disk = &cd->base.disk;
    const VirtIODevice *vdev = &SCSI_CONTROLLER(disk->bus)->vdev;
    g_autofree IOThread **threads = g_new(IOThread *, vdev->num_lanes);

    for (unsigned lane = 0; lane < vdev->num_lanes; lane++) {
        threads[lane] = virtio_lane_thread(vdev, lane);
    }
    if (!scsi_unit_check_vacant(disk, errp) ||
        !mmc_start(&cd->mmc, &disk->conf.block, dev->label, vdev, threads, vdev->num_lanes, errp)) {
        return false;
    }
    disk->channels = cd->mmc.channels;
    scsi_unit_join(disk);
    return true;
}

static void close_medium(SCSIDisk *disk)
{
    mmc_stop(&container_of(disk, SCSICdrom, base.disk)->mmc);
}

static void scsi_cd_stop(Device *dev)
{
    scsi_unit_leave(scsi_device_disk(dev), close_medium);
}

static void scsi_cd_reset(Device *dev)
{
    mmc_reset(&cdrom_of(dev)->mmc);
}

static void scsi_cd_set_running(Device *dev, bool running)
{
    if (running) {
        block_tray_clear_error(cdrom_of(dev)->mmc.tray);
    }
}

static void scsi_cd_describe(Device *dev, json_t *abi)
{
    scsi_unit_describe(scsi_device_disk(dev), scsi_cd_props, abi);
    json_object_set_new(abi, "bus", json_string(dev->bus->name));
}

static void scsi_cd_state(Device *dev, StateIO *s)
{
    scsi_unit_state(scsi_device_disk(dev), s);
    mmc_state(&cdrom_of(dev)->mmc, s);
}

static const PropGroup scsi_cd_groups[] = {
    { NULL, mmc_props, offsetof(SCSICdrom, base.disk.conf.block) },
    { NULL, scsi_cd_props, offsetof(SCSICdrom, base.disk.conf) },
    {},
};

/* It has no category, since an audit is about disks and imports all storage. */
static const DeviceType scsi_cd = {
    .name = "scsi-cd",
    .help = "a CD-ROM drive on a virtio-scsi controller",
    .size = sizeof(SCSICdrom),
    .bus = BUS_SCSI,
    .groups = scsi_cd_groups,
    .realize = scsi_cd_realize,
    .start = scsi_cd_start,
    .stop = scsi_cd_stop,
    .finalize = scsi_device_finalize,
    .reset = scsi_cd_reset,
    .set_running = scsi_cd_set_running,
    .unplug_request = scsi_device_unplug_request,
    .describe = scsi_cd_describe,
    .state = scsi_cd_state,
};

DEVICE_TYPE_REGISTER(scsi_cd)
