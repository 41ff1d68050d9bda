/*
 * The bus of a controller: which disk has which address, and which commands are in flight.
 *
 * Iothreads find disks without a lock. A disk that was taken off the bus stays valid until a sweep
 * has been through every lane.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/scsi/protocol.h"
#include "hw/scsi/virtio-scsi.h"

#include <linux/virtio_scsi.h>

#define SCSI_CONTROLLER(bus_) container_of(bus_, VirtIOSCSI, bus)
#define VIRTIO_SCSI(vdev_) container_of(vdev_, VirtIOSCSI, vdev)

/* What one iothread knows of the bus. */
struct SCSILane {
    LIST_HEAD(, SCSIRequest) requests;
} __attribute__((aligned(CACHE_LINE)));

/* Made for its first disk, and kept. Only the pages of .luns that hold a disk cost memory. */
struct SCSITarget {
    unsigned disks; /* atomic */
    unsigned end;   /* atomic: no LUN from here on has ever been used */
    SCSIDisk *luns[SCSI_MAX_LUN + 1];
};

typedef struct SCSISweep SCSISweep;

typedef struct SCSIAddress {
    uint16_t target, lun;
} SCSIAddress;

/* ---- Context: the bus's iothreads, or control ---- */

/* Decode virtio's 8 bytes. False if they cannot name a logical unit. */
static inline bool scsi_address_parse(const uint8_t *field, SCSIAddress *address)
{
    unsigned lun = get_be(field + 2, 2);

    address->target = field[1];
    address->lun = lun & SCSI_MAX_LUN;
    return field[0] == 1 && ((lun & ~SCSI_MAX_LUN) == SCSI_LUN_FLAT || lun <= UINT8_MAX);
}

static inline SCSIDisk *scsi_target_disk(const SCSITarget *target, unsigned lun)
{
    return load_acquire(&target->luns[lun]); /* pairs with scsi_bus_attach() */
}

static inline SCSIDisk *scsi_bus_disk(const SCSIBus *bus, SCSIAddress address)
{
    const SCSITarget *target = load_acquire(&bus->targets[address.target]);

    return likely(target) ? scsi_target_disk(target, address.lun) : NULL;
}

/* NULL unless the target has a disk. */
const SCSITarget *scsi_bus_target(const SCSIBus *bus, unsigned id);

/* Unit attentions, most urgent first. The numbers are saved state. */
typedef enum SCSIAttention {
    SCSI_ATTENTION_POWER_ON,
    SCSI_ATTENTION_LUN_RESET,
    SCSI_ATTENTION_NEXUS_LOSS,
    SCSI_ATTENTION_CAPACITY,
    SCSI_ATTENTION_LUNS,
    SCSI_ATTENTION_COUNT,
} SCSIAttention;

void scsi_disk_raise(SCSIDisk *disk, SCSIAttention attention);
/* Raise or clear @attention on each disk of the target @id. */
void scsi_target_set_attention(const SCSIBus *bus, unsigned id, SCSIAttention attention, bool on);
/* Clear the most urgent attention and return its sense, or else SENSE_NONE. */
SCSISense scsi_disk_take_attention(SCSIDisk *disk);

/* A visit to each lane in turn, which looks for commands and may abort them. */
struct SCSISweep {
    SCSIBus *bus;
    SCSIAddress address;
    bool whole_target, by_tag;
    uint64_t tag;
    /* The commands end with this VIRTIO_SCSI_S_*. With VIRTIO_SCSI_S_OK they are left alone. */
    uint8_t response;
    /* The driver can see the end of each aborted command. Context: the last lane's iothread. */
    void (*done)(SCSISweep *sweep);
    bool found; /* a sweep that aborts nothing has met such a command */

    Work work;
    unsigned lane;
    unsigned pending; /* commands of this lane that it has aborted, and waits for */
    SLIST_HEAD(, SCSISweep) waiters;
    SLIST_ENTRY(SCSISweep) link;
};

/* The caller sets the fields above .found, and zeroes the rest. */
void scsi_sweep_start(SCSISweep *sweep);
/* A command that @sweep aborted has ended. Context: the command's iothread. */
void scsi_sweep_command_ended(SCSISweep *sweep);

/* ---- Context: control ---- */

void scsi_bus_init(SCSIBus *bus, Device *parent);
void scsi_bus_finalize(SCSIBus *bus);

/* Give @disk the address that it asks for, or the first that is free. */
bool scsi_bus_claim(SCSIBus *bus, SCSIDisk *disk, Error **errp);
void scsi_bus_release(SCSIDisk *disk);
/* Let commands reach @disk, or no longer, and tell the guest. */
void scsi_bus_attach(SCSIDisk *disk);
void scsi_bus_detach(SCSIDisk *disk);
/* Whether commands for @address wait to be retried. */
bool scsi_bus_holds_commands(SCSIBus *bus, SCSIAddress address);

static inline SCSIAddress scsi_disk_address(const SCSIDisk *disk)
{
    return (SCSIAddress){ disk->conf.target, disk->conf.lun };
}

/* Report a VIRTIO_SCSI_T_* event of @disk, if the driver has asked for that kind. */
void virtio_scsi_send_event(const SCSIDisk *disk, uint32_t type, uint32_t reason);

/* ---- The callbacks of the queues ---- */

void virtio_scsi_handle_control(VirtQueueElement *elem);
void virtio_scsi_events_refilled(VirtQueue *vq);
void virtio_scsi_handle_command(VirtQueueElement *elem);
void virtio_scsi_fail_command(VirtQueueElement *elem);
