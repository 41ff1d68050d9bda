/*
 * An ATA drive as its port sees it, and the constants of ATA8-ACS that both need. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

#define ATA_PACKET_MAX 16

enum {
    ATA_STATUS_ERROR = 0x01,
    ATA_STATUS_DATA_REQUEST = 0x08,
    ATA_STATUS_READY = 0x50, /* with "seek complete", which old drivers wait for */
    ATA_STATUS_BUSY = 0x80,

    ATA_ERROR_ABORTED = 0x04,
    ATA_DIAGNOSTIC_PASSED = 0x01,

    /* What a packet device has in its registers after a reset. */
    ATAPI_SIGNATURE_COUNT = 0x01,
    ATAPI_SIGNATURE_LBA = 0xeb1401,
};

typedef struct AtaCommand {
    uint8_t code, features, count;
    uint8_t packet[ATA_PACKET_MAX];
} AtaCommand;

typedef struct AtaResult {
    uint8_t status, error, count;
    uint32_t lba;
    bool pio; /* its data, if any, came without DMA */
} AtaResult;

#define ATAPI_SIGNATURE(status_, error_)                                                           \
    ((AtaResult){ (status_), (error_), ATAPI_SIGNATURE_COUNT, ATAPI_SIGNATURE_LBA })

typedef struct AhciPort AhciPort;
typedef struct AtaDrive AtaDrive;

typedef struct AtaDriveOps {
    /* Ends with ahci_port_finish(), at once or later. */
    void (*execute)(AtaDrive *drive, const AtaCommand *command);
    /* The port has dropped the command, and wants to hear no more of it. */
    void (*cancel)(AtaDrive *drive);
    /* A reset on the link. No command is active. */
    void (*reset)(AtaDrive *drive);
    /* The machine goes on, so a command that has failed in storage will come again. */
    void (*resume)(AtaDrive *drive);
} AtaDriveOps;

struct AtaDrive {
    const AtaDriveOps *ops;
    AhciPort *port;
    bool online; /* the hooks may be called */
};
