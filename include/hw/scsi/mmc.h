/*
 * A CD-ROM and DVD-ROM drive, whatever bus it is on: its tray, and the commands of MMC.
 *
 * It moves no data. A command gives a reply, or the range of the medium that its caller is to read.
 * Context: control, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/tray.h"
#include "hw/block/conf.h"
#include "hw/core/machine.h"
#include "hw/scsi/protocol.h"

#define MMC_BLOCK_SIZE 2048
/* That of READ DISC STRUCTURE: a header and a block. */
#define MMC_REPLY_MAX (4 + MMC_BLOCK_SIZE)

/* As the core feature numbers them. */
typedef enum MmcInterface {
    MMC_INTERFACE_SCSI = 1,
    MMC_INTERFACE_SERIAL_ATAPI = 7,
} MmcInterface;

/* As GET EVENT STATUS NOTIFICATION numbers them. */
typedef enum MmcEvent {
    MMC_EVENT_NONE,
    MMC_EVENT_EJECT_REQUEST,
    MMC_EVENT_NEW_MEDIUM,
    MMC_EVENT_MEDIUM_REMOVED,
} MmcEvent;

typedef struct MmcIdentity {
    MmcInterface interface;
    const char *vendor, *product, *version;
} MmcIdentity;

typedef struct MmcState {
    uint32_t blocks; /* 0: no medium */
    bool open, locked;
    bool changed;         /* a unit attention is pending */
    bool eject_requested; /* and the guest has yet to hear of it */
    uint8_t medium_event; /* an MmcEvent of which the same holds */
    uint32_t sense;       /* the SCSISense of the last command */
} MmcState;

typedef struct MmcDrive {
    MmcIdentity identity; /* set by the device */
    BlockTray *tray;
    BlockBackend *blk; /* NULL without a medium */
    unsigned lanes;
    IOThread **threads;      /* by lane */
    BlockChannel **channels; /* the same; see MmcResult */

    pthread_mutex_t lock;
    MmcState state;
} MmcDrive;

typedef struct MmcResult {
    SCSISense sense; /* SENSE_NONE: it has succeeded */
    /*
     * Unless .bytes is 0, read this range. The drive's channels stay valid for a request that an
     * iothread submits at once, or that is posted to one before the BQL is released.
     */
    uint64_t offset, bytes;
    size_t size; /* of .reply, within the allocation length */
    uint8_t reply[MMC_REPLY_MAX];
} MmcResult;

/* The part of a BlockConf that has a meaning here. */
extern const Prop mmc_props[];

/* Context: realize. */
bool mmc_check_conf(const BlockConf *conf, const Machine *machine, Error **errp);
/*
 * Take the medium, if there is one. Copies @threads, where NULL stands for one of the pool that is
 * not asked for before there is a medium. Keeps @name. @owner is for block_pace().
 */
bool mmc_start(MmcDrive *drive, const BlockConf *conf, const char *name, const void *owner,
               IOThread *const *threads, unsigned lanes, Error **errp);
/* No command is running. Waits for the reads, without the BQL. */
void mmc_stop(MmcDrive *drive);
/* As at power-on, which also closes the tray. */
void mmc_reset(MmcDrive *drive);
void mmc_state(MmcDrive *drive, StateIO *s);

/* ---- Context: control, or the drive's iothreads ---- */

/* A reset on the bus ends the guest's lock. */
void mmc_bus_reset(MmcDrive *drive);
/* Whether the command runs despite a unit attention. */
bool mmc_ignores_attention(uint8_t opcode);
/* A read may be executed again, to see whether its medium is still there. */
void mmc_execute(MmcDrive *drive, const uint8_t cdb[SCSI_CDB_MAX], MmcResult *result);
/* A read has failed after all. REQUEST SENSE is to say so. */
void mmc_set_sense(MmcDrive *drive, SCSISense sense);
