/*
 * A SCSI disk: one logical unit of a virtio-scsi controller. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/block/conf.h"
#include "hw/core/state.h"

#define SCSI_MAX_TARGET 255
#define SCSI_MAX_LUN 16383
#define SCSI_MAX_DEVICE_ID 247
#define SCSI_ADDRESS_AUTO UINT32_MAX

typedef struct SCSIBus SCSIBus;
typedef struct SCSIDisk SCSIDisk;
typedef struct SCSIRemoval SCSIRemoval;
typedef struct SCSIRequest SCSIRequest;

typedef struct SCSIDiskConf {
    BlockConf block;
    uint32_t target, lun; /* realize replaces SCSI_ADDRESS_AUTO */
    char *serial, *device_id, *vendor, *product, *version;
    uint64_t wwn, port_wwn;
    uint16_t port_index, rotation_rate;
    uint64_t max_io_size, max_unmap_size;
    bool dpofua;
    bool read_only; /* not a property: an export that is not writable */
} SCSIDiskConf;

struct SCSIDisk {
    /* What each READ and WRITE looks at. */
    uint64_t blocks;    /* atomic */
    uint32_t attention; /* atomic: a bit for each pending unit attention */
    uint32_t max_io_blocks;
    uint8_t block_bits;
    bool read_only;
    bool write_cache;        /* atomic */
    BlockChannel **channels; /* by lane */

    SCSIDiskConf conf;
    SCSIBus *bus; /* NULL until the disk has its address */
    BlockBackend *blk;
    BlockGeometry geometry;
    uint32_t max_unmap_blocks;
    uint32_t unmap_granularity; /* blocks; 0 if the disk is fully provisioned */
    bool default_write_cache;
    SCSIRemoval *removal; /* NULL while the guest can reach the disk */
    uint8_t type;         /* SCSI_TYPE_* */
    /* Runs each command that the fast path has passed on. Context: the queue's iothread. */
    void (*dispatch)(SCSIRequest *req);
};

extern const Prop scsi_disk_props[], scsi_cd_props[];

/* Check the properties, and take an address on @bus. */
bool scsi_disk_realize(SCSIDisk *disk, SCSIBus *bus, Error **errp);
/* Attach to the image and appear on the bus, whose controller has started. Keeps @name. */
bool scsi_disk_start(SCSIDisk *disk, const char *name, Error **errp);
/* Vanish from the bus. @done (may be NULL) runs in the main loop once no command uses the disk. */
void scsi_disk_unplug(SCSIDisk *disk, Work *done);
/*
 * Unplug the disk if that has not begun, wait for its commands, and let go of the image. A
 * controller that stops does so for the disks that it still has.
 */
void scsi_disk_stop(SCSIDisk *disk);
/* Give the address back. Also if realize failed or never ran; not if the controller is gone. */
void scsi_disk_finalize(SCSIDisk *disk);

/* Tell the guest if the image no longer has the size that it knows. */
void scsi_disk_update_size(SCSIDisk *disk);
void scsi_disk_describe(const SCSIDisk *disk, json_t *abi);
void scsi_disk_state(SCSIDisk *disk, StateIO *s);

/* ---- The parts of those steps that a unit of another type needs too ---- */

/* Check the identity, and take an address on @bus. */
bool scsi_unit_realize(SCSIDisk *disk, SCSIBus *bus, Error **errp);
/* Whether no command is left over from a unit that had its address. */
bool scsi_unit_check_vacant(SCSIDisk *disk, Error **errp);
void scsi_unit_join(SCSIDisk *disk);
/* Unplug it if that has not begun, wait for its commands, and then call @close_medium. */
void scsi_unit_leave(SCSIDisk *disk, void (*close_medium)(SCSIDisk *disk));
void scsi_unit_describe(const SCSIDisk *disk, const Prop *props, json_t *abi);
void scsi_unit_state(SCSIDisk *disk, StateIO *s);
