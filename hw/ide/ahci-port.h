/*
 * A port of an AHCI controller (AHCI 1.3), between the controller and the drive.
 *
 * All of it runs under the BQL, and never waits. A port works on one command at a time. When it
 * cannot go on, as in a pause, it drops that command and later starts it again: the command is
 * still in PxCI, and only reads take time. So saved state is the registers alone. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/ide/ahci.h"
#include "hw/ide/ata.h"
#include "hw/pci/pci.h"

#define AHCI_SLOTS 32

/* PxIS and PxIE */
enum {
    PORT_IRQ_D2H_FIS = 1 << 0,
    PORT_IRQ_PIO_FIS = 1 << 1,
    PORT_IRQ_PRD_DONE = 1 << 5,
    PORT_IRQ_OVERFLOW = 1 << 24,
    PORT_IRQ_INTERFACE_FATAL = 1 << 27,
    PORT_IRQ_HOST_BUS_FATAL = 1 << 29,
    PORT_IRQ_TASK_FILE_ERROR = 1 << 30,
};

/* PxCMD */
enum {
    PORT_CMD_START = 1 << 0,
    PORT_CMD_SPIN_UP = 1 << 1,
    PORT_CMD_POWER_ON = 1 << 2,
    PORT_CMD_OVERRIDE_BUSY = 1 << 3,
    PORT_CMD_FIS_RECEIVE = 1 << 4,
    PORT_CMD_SLOT_SHIFT = 8,
    PORT_CMD_FIS_RUNNING = 1 << 14,
    PORT_CMD_LIST_RUNNING = 1 << 15,
    PORT_CMD_ATAPI = 1 << 24,
    PORT_CMD_ATAPI_LED = 1 << 25,
};

/* The command that a port is working on. */
typedef struct AhciCommand {
    bool active;
    uint64_t header;   /* its address */
    uint64_t next_prd; /* the same */
    unsigned prds_left;
    uint64_t data; /* what is left of the present PRD */
    uint32_t data_left;
    bool data_interrupts;
    uint32_t transferred;
} AhciCommand;

struct AhciPort {
    Bus bus;
    PCIDevice *pci;
    unsigned number;
    void (*irq_changed)(AhciPort *port);
    bool reserved;   /* for a drive that names it */
    AtaDrive *drive; /* from its realize on; may be NULL */
    bool running;    /* the machine is */

    uint64_t list_addr, fis_addr;
    uint32_t irq_status, irq_enable, cmd, sata_control, issued;
    uint8_t status, error; /* the task file */
    uint8_t slot;          /* of the present or the last command */
    bool halted;           /* by an error, until the driver stops the port */

    AhciCommand command;
};

static inline bool ahci_port_interrupts(const AhciPort *port)
{
    return port->irq_status & port->irq_enable;
}

/* ---- ahci-port.c ---- */

uint32_t ahci_port_read(const AhciPort *port, unsigned offset);
void ahci_port_write(AhciPort *port, unsigned offset, uint32_t value);
bool ahci_port_link_is_up(const AhciPort *port);
/* As GHC.HR does, which leaves the two addresses alone. */
void ahci_port_reset(AhciPort *port);
void ahci_port_set_running(AhciPort *port, bool running);
void ahci_port_state(AhciPort *port, StateIO *s);

/* ---- ahci-command.c ---- */

/* Something has changed: work through the command list or drop the command, and interrupt. */
void ahci_port_update(AhciPort *port);
void ahci_port_drop_command(AhciPort *port);
/* Reset the drive, and receive its signature. */
void ahci_port_reset_drive(AhciPort *port);

typedef enum AhciSent {
    AHCI_SENT_ALL,
    AHCI_SENT_OVERFLOW, /* the driver has given too little room */
    AHCI_SENT_FAULT,    /* or room that is not RAM, which has ended the command */
} AhciSent;

/* For the drive: the next bytes of the command's data. */
AhciSent ahci_port_send(AhciPort *port, const void *data, size_t size);
/* For the drive: the command has ended. If that is after .execute, call ahci_port_update(). */
void ahci_port_finish(AhciPort *port, AtaResult result);
