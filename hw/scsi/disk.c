/*
 * The life of a SCSI disk: its properties, its image, and how it joins and leaves the bus.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/block/virtio-disk.h"
#include "hw/scsi/commands.h"

#include <semaphore.h>

#define DEFAULT_DISCARD_GRANULARITY (4 * KiB)

enum {
    MAX_VENDOR = 8,
    MAX_PRODUCT = 16,
    MAX_VERSION = 4,
    MAX_SERIAL = 36,
    MAX_SERIAL_AS_ID = 20,
};

/* Guests name disks after the identity, so its defaults are QEMU's. */
/* clang-format off */
#define UNIT_PROPS(product_)                                                                       \
    PROP_FIXED("channel", "0", "virtio-scsi has one channel"),                                     \
    PROP(UINT, "scsi-id", SCSIDiskConf, target, "4294967295",                                      \
         "the target, 0..255; the default is the first that has the LUN free"),                    \
    PROP(UINT, "lun", SCSIDiskConf, lun, "4294967295",                                             \
         "the logical unit, 0..16383; the default is the first free one of scsi-id, or 0"),        \
    PROP(STRING, "serial", SCSIDiskConf, serial, NULL, "the serial number, up to 36 characters"),  \
    PROP(STRING, "device_id", SCSIDiskConf, device_id, NULL,                                       \
         "the name in VPD page 0x83; the default is the serial, or else the -drive's id"),         \
    PROP(STRING, "vendor", SCSIDiskConf, vendor, "QEMU", "up to 8 characters"),                    \
    PROP(STRING, "product", SCSIDiskConf, product, product_, "up to 16 characters"),               \
    PROP(STRING, "ver", SCSIDiskConf, version, "2.5+", "the revision, up to 4 characters"),        \
    PROP(UINT, "wwn", SCSIDiskConf, wwn, "0", "the world wide name of the disk; 0 for none"),      \
    PROP(UINT, "port_wwn", SCSIDiskConf, port_wwn, "0", "that of its port; 0 for none"),           \
    PROP(UINT, "port_index", SCSIDiskConf, port_index, "0", "the number of its port; 0 for none")
/* clang-format on */

const Prop scsi_disk_props[] = {
    UNIT_PROPS("QEMU HARDDISK"),
    PROP(UINT, "rotation_rate", SCSIDiskConf, rotation_rate, "0",
         "revolutions a minute; 1 for a solid-state disk, 0 for unknown"),
    PROP(SIZE, "max_io_size", SCSIDiskConf, max_io_size, "2147483647",
         "the most bytes in a READ, a WRITE or a WRITE SAME"),
    PROP(SIZE, "max_unmap_size", SCSIDiskConf, max_unmap_size, "512M",
         "the most bytes in an extent of an UNMAP"),
    PROP(BOOL, "dpofua", SCSIDiskConf, dpofua, "on", "tell the guest that writes may have FUA"),
    PROP_FIXED("removable", "off", "only scsi-cd has a removable medium"),
    PROP_FIXED("scsi_version", "5", "the disk implements SPC-3"),
    { 0 },
};

const Prop scsi_cd_props[] = {
    UNIT_PROPS("QEMU CD-ROM"),
    PROP_FIXED("scsi_version", "5", "the drive implements SPC-3"),
    { 0 },
};

static bool check_length(const char *property, const char *text, size_t limit, Error **errp)
{
    return !text || strlen(text) <= limit ||
           error_setg(errp, "%s has %zu characters, but a SCSI disk can show at most %zu", property,
                      strlen(text), limit);
}

static bool check_identity(const SCSIDiskConf *conf, Error **errp)
{
    if (!check_length("vendor", conf->vendor, MAX_VENDOR, errp) ||
        !check_length("product", conf->product, MAX_PRODUCT, errp) ||
        !check_length("ver", conf->version, MAX_VERSION, errp) ||
        !check_length("serial", conf->serial, MAX_SERIAL, errp) ||
        !check_length("device_id", conf->device_id, SCSI_MAX_DEVICE_ID, errp)) {
        return false;
    }
    if (!conf->device_id && conf->serial && strlen(conf->serial) > MAX_SERIAL_AS_ID) {
        error_set(errp, 0,
                  "serial has %zu characters, but at most %d while it is the device_id too",
                  strlen(conf->serial), MAX_SERIAL_AS_ID);
        error_append_hint(errp, "add device_id=%.*s, which is what QEMU up to 9.0 showed",
                          MAX_SERIAL_AS_ID, conf->serial);
        return false;
    }
    return true;
}

static bool blocks_in(const SCSIDisk *disk, const char *property, uint64_t bytes, uint32_t *blocks,
                      Error **errp)
{
    *blocks = MIN(bytes, BLOCK_REQUEST_MAX_BYTES) >> disk->block_bits;
    return *blocks || error_setg(errp, "%s must be at least one block of %u bytes", property,
                                 disk->conf.block.logical_block_size);
}

bool scsi_unit_realize(SCSIDisk *disk, SCSIBus *bus, Error **errp)
{
    SCSIDiskConf *conf = &disk->conf;

    if (!check_identity(conf, errp)) {
        return false;
    }
    if (!conf->device_id) {
        conf->device_id = g_strdup(conf->serial);
    }
    return scsi_bus_claim(bus, disk, errp);
}

bool scsi_disk_realize(SCSIDisk *disk, SCSIBus *bus, Error **errp)
{
    SCSIDiskConf *conf = &disk->conf;
    uint32_t granularity = conf->block.discard_granularity;

    if (!block_conf_validate(&conf->block, errp)) {
        return false;
    }
    disk->type = SCSI_TYPE_DISK;
    disk->dispatch = scsi_disk_dispatch;
    if (granularity == BLOCK_CONF_DISCARD_AUTO) {
        granularity = MAX(conf->block.logical_block_size, DEFAULT_DISCARD_GRANULARITY);
    }
    disk->block_bits = __builtin_ctz(conf->block.logical_block_size);
    disk->unmap_granularity = granularity >> disk->block_bits;
    return blocks_in(disk, "max_io_size", conf->max_io_size, &disk->max_io_blocks, errp) &&
           blocks_in(disk, "max_unmap_size", conf->max_unmap_size, &disk->max_unmap_blocks, errp) &&
           scsi_unit_realize(disk, bus, errp);
}

void scsi_disk_finalize(SCSIDisk *disk)
{
    if (disk->bus) {
        scsi_bus_release(disk);
    }
}

void scsi_disk_update_size(SCSIDisk *disk)
{
    uint64_t blocks = blk_size(disk->blk) >> disk->block_bits;

    if (blocks == disk->blocks || disk->removal) {
        return;
    }
    store_relaxed(&disk->blocks, blocks);
    scsi_disk_raise(disk, SCSI_ATTENTION_CAPACITY);
    virtio_scsi_send_event(disk, VIRTIO_SCSI_T_PARAM_CHANGE,
                           SENSE_ASC(SENSE_CAPACITY_CHANGED) | SENSE_ASCQ(SENSE_CAPACITY_CHANGED)
                                                                   << 8);
}

static void resized(void *disk)
{
    scsi_disk_update_size(disk);
}

static void active_changed(void *disk, bool active)
{
    virtio_disk_active_changed(&SCSI_CONTROLLER(((SCSIDisk *)disk)->bus)->vdev, active);
}

static void close_image(SCSIDisk *disk)
{
    g_clear_pointer(&disk->blk, blk_detach);
    g_clear_pointer(&disk->channels, g_free);
}

static bool open_image(SCSIDisk *disk, const char *name, Error **errp)
{
    const VirtIODevice *vdev = &SCSI_CONTROLLER(disk->bus)->vdev;
    BlockUser user = {
        .name = name,
        .read_only = disk->conf.read_only,
        .opaque = disk,
        .resized = resized,
        .active_changed = active_changed,
        .owner = vdev,
        .is_export = vdev->transport->remote_guest,
    };

    disk->blk = block_conf_attach(&disk->conf.block, user, errp);
    if (!disk->blk) {
        return false;
    }
    disk->channels = virtio_disk_channels(vdev, disk->blk, errp);
    if (!disk->channels) {
        close_image(disk);
        return false;
    }
    return true;
}

bool scsi_unit_check_vacant(SCSIDisk *disk, Error **errp)
{
    const VirtIOSCSI *scsi = SCSI_CONTROLLER(disk->bus);

    /* They were meant for a disk that has been unplugged, and must not reach this one. */
    if (scsi->vdev.guest_features && scsi_bus_holds_commands(disk->bus, scsi_disk_address(disk))) {
        error_set(errp, 0, "failed commands for scsi-id=%u,lun=%u still wait to be retried",
                  disk->conf.target, disk->conf.lun);
        error_append_hint(errp, "resume the guest first, or give the disk another address");
        return false;
    }
    return true;
}

void scsi_unit_join(SCSIDisk *disk)
{
    disk->attention =
        SCSI_CONTROLLER(disk->bus)->conf.stateless ? 0 : 1U << SCSI_ATTENTION_POWER_ON;
    scsi_bus_attach(disk);
}

bool scsi_disk_start(SCSIDisk *disk, const char *name, Error **errp)
{
    if (!scsi_unit_check_vacant(disk, errp) || !open_image(disk, name, errp)) {
        return false;
    }
    disk->blocks = blk_size(disk->blk) >> disk->block_bits;
    disk->read_only = blk_read_only(disk->blk);
    disk->default_write_cache = block_conf_write_cache(&disk->conf.block, disk->blk);
    disk->write_cache = disk->default_write_cache;
    disk->geometry = block_conf_geometry(&disk->conf.block, disk->blk);
    scsi_unit_join(disk);
    return true;
}

struct SCSIRemoval {
    SCSISweep sweep;
    Work *done;
    sem_t swept;
};

static void removal_swept(SCSISweep *sweep)
{
    SCSIRemoval *removal = container_of(sweep, SCSIRemoval, sweep);

    if (removal->done) {
        main_loop_post(removal->done);
    }
    sem_post(&removal->swept);
}

void scsi_disk_unplug(SCSIDisk *disk, Work *done)
{
    if (disk->removal) {
        return;
    }
    disk->removal = g_new0(SCSIRemoval, 1);
    disk->removal->done = done;
    disk->removal->sweep = (SCSISweep){
        .bus = disk->bus,
        .address = scsi_disk_address(disk),
        .response = VIRTIO_SCSI_S_BAD_TARGET,
        .done = removal_swept,
    };
    sem_init(&disk->removal->swept, 0, 0);
    scsi_bus_detach(disk);
    scsi_sweep_start(&disk->removal->sweep);
}

void scsi_unit_leave(SCSIDisk *disk, void (*close_medium)(SCSIDisk *disk))
{
    scsi_disk_unplug(disk, NULL);
    bql_sem_wait(&disk->removal->swept);
    if (disk->removal->done) {
        main_loop_cancel(disk->removal->done);
    }
    close_medium(disk);
    sem_destroy(&disk->removal->swept);
    g_clear_pointer(&disk->removal, g_free);
}

void scsi_disk_stop(SCSIDisk *disk)
{
    scsi_unit_leave(disk, close_image);
}

void scsi_unit_describe(const SCSIDisk *disk, const Prop *props, json_t *abi)
{
    for (const Prop *prop = props; prop->name; prop++) {
        if (prop->kind != PROP_KIND_FIXED) {
            json_object_set_new(abi, prop->name, prop_get(prop, &disk->conf));
        }
    }
}

void scsi_disk_describe(const SCSIDisk *disk, json_t *abi)
{
    block_conf_describe(&disk->conf.block, abi);
    if (disk->blk) {
        json_object_set_new(abi, "read-only", json_boolean(disk->read_only));
    }
    scsi_unit_describe(disk, scsi_disk_props, abi);
}

void scsi_unit_state(SCSIDisk *disk, StateIO *s)
{
    STATE_FIELD(s, disk->attention);
    if (disk->attention >> SCSI_ATTENTION_COUNT) {
        state_fail(s, "unknown unit attentions %#x", disk->attention);
    }
}

void scsi_disk_state(SCSIDisk *disk, StateIO *s)
{
    uint64_t blocks = disk->blocks;
    bool read_only = disk->read_only;

    STATE_FIELD(s, blocks);
    STATE_FIELD(s, disk->geometry.cyls); /* guessed from a size that may have changed since */
    STATE_FIELD(s, disk->geometry.heads);
    state_bool(s, &read_only);
    scsi_unit_state(disk, s);
    state_bool(s, &disk->write_cache);
    if (blocks > disk->blocks) {
        state_fail(s, "the guest's disk has %" PRIu64 " blocks, but this image only %" PRIu64,
                   blocks, disk->blocks);
    } else if (read_only != disk->read_only) {
        state_fail(s, "the guest's disk is %s, but this one is not",
                   read_only ? "read-only" : "writable");
    } else {
        disk->blocks = blocks; /* until scsi_disk_update_size() tells the guest */
    }
}
