/*
 * An ATAPI CD-ROM drive: an MMC drive behind ATA's PACKET command. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/ide/ahci-port.h"
#include "hw/scsi/mmc.h"

enum {
    ATA_SERIAL_MAX = 20,
    ATA_VERSION_MAX = 8,
    ATA_MODEL_MAX = 40,
};

/* A piece of a read. An iothread has it from its submission until it posts .ended. */
typedef struct AtapiPiece {
    BlockRequest req;
    struct iovec iov;
    Work submit, ended;
    int ret;
    BlockErrorAction action; /* if it has failed */
} AtapiPiece;

typedef struct AtapiDrive {
    AtaDrive ata;
    MmcDrive mmc;
    char *serial, *version, *model;
    uint64_t wwn;
    uint8_t transfer_mode; /* the DMA mode that SET FEATURES has chosen, or 0 */

    /* The PACKET command. */
    bool active;
    AtaCommand command;
    uint64_t sent, total; /* bytes of a read */
    enum {
        PIECE_IDLE,
        PIECE_WANTED,
        PIECE_ORPHANED, /* it is still at the storage, but its command was dropped */
    } piece_state;
    AtapiPiece piece;
} AtapiDrive;

/* ---- atapi-ata.c ---- */

extern const AtaDriveOps atapi_ops;

bool atapi_is_dma_mode(uint8_t mode);

/* ---- atapi-packet.c ---- */

void atapi_packet_init(AtapiDrive *drive);
/* After mmc_stop(). */
void atapi_packet_destroy(AtapiDrive *drive);
void atapi_packet_execute(AtapiDrive *drive, const AtaCommand *command);
void atapi_packet_cancel(AtapiDrive *drive);
