/*
 * The registers of an AHCI port.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/ide/ahci-port.h"

enum {
    PORT_LIST_ADDR = 0x00,
    PORT_LIST_ADDR_HIGH = 0x04,
    PORT_FIS_ADDR = 0x08,
    PORT_FIS_ADDR_HIGH = 0x0c,
    PORT_IRQ_STATUS = 0x10,
    PORT_IRQ_ENABLE = 0x14,
    PORT_CMD = 0x18,
    PORT_TASK_FILE = 0x20,
    PORT_SIGNATURE = 0x24,
    PORT_SATA_STATUS = 0x28,
    PORT_SATA_CONTROL = 0x2c,
    PORT_ISSUED = 0x38,
};

enum {
    LIST_ALIGN = 1024,
    FIS_ALIGN = 256,
    IRQ_BITS = 0x7dc0007f,
    CMD_BITS = PORT_CMD_START | PORT_CMD_FIS_RECEIVE | PORT_CMD_ATAPI | PORT_CMD_ATAPI_LED,
    TASK_FILE_NO_DRIVE = 0x7f,

    SATA_CONTROL_BITS = 0xfff,
    SATA_DETECTION = 0x00f,
    SATA_OFFLINE = 0x004,
    SATA_LINK_UP = 0x113, /* established, at 1.5 Gb/s, and active */
};

bool ahci_port_link_is_up(const AhciPort *port)
{
    return port->drive && port->drive->online && !(port->sata_control & SATA_DETECTION);
}

/* The engines start and stop at once, because no read goes straight to guest memory. */
static uint32_t read_cmd(const AhciPort *port)
{
    return port->cmd | PORT_CMD_SPIN_UP | PORT_CMD_POWER_ON | port->slot << PORT_CMD_SLOT_SHIFT |
           (port->cmd & PORT_CMD_START ? PORT_CMD_LIST_RUNNING : 0) |
           (port->cmd & PORT_CMD_FIS_RECEIVE ? PORT_CMD_FIS_RUNNING : 0);
}

static uint32_t read_task_file(const AhciPort *port)
{
    if (!ahci_port_link_is_up(port)) {
        return TASK_FILE_NO_DRIVE;
    }
    return port->command.active ? ATA_STATUS_BUSY : port->error << CHAR_BIT | port->status;
}

uint32_t ahci_port_read(const AhciPort *port, unsigned offset)
{
    switch (offset) {
    case PORT_LIST_ADDR:
        return port->list_addr;
    case PORT_LIST_ADDR_HIGH:
        return port->list_addr >> 32;
    case PORT_FIS_ADDR:
        return port->fis_addr;
    case PORT_FIS_ADDR_HIGH:
        return port->fis_addr >> 32;
    case PORT_IRQ_STATUS:
        return port->irq_status;
    case PORT_IRQ_ENABLE:
        return port->irq_enable;
    case PORT_CMD:
        return read_cmd(port);
    case PORT_TASK_FILE:
        return read_task_file(port);
    case PORT_SIGNATURE:
        return port->drive ? (uint32_t)ATAPI_SIGNATURE_LBA << CHAR_BIT | ATAPI_SIGNATURE_COUNT
                           : UINT32_MAX;
    case PORT_SATA_STATUS:
        return ahci_port_link_is_up(port) ? SATA_LINK_UP : port->sata_control & SATA_OFFLINE;
    case PORT_SATA_CONTROL:
        return port->sata_control;
    case PORT_ISSUED:
        return port->issued;
    default:
        return 0; /* the link has no errors, and there is no queuing */
    }
}

static void write_half(uint64_t *addr, bool high, uint32_t value, uint32_t align)
{
    *addr = high ? (uint64_t)value << 32 | (uint32_t)*addr
                 : (*addr & ~(uint64_t)UINT32_MAX) | ALIGN_DOWN(value, align);
}

static void write_cmd(AhciPort *port, uint32_t value)
{
    port->cmd = value & CMD_BITS;
    if (value & PORT_CMD_OVERRIDE_BUSY) {
        port->status &= ~(ATA_STATUS_BUSY | ATA_STATUS_DATA_REQUEST);
    }
    if (!(value & PORT_CMD_START)) {
        ahci_port_drop_command(port);
        port->issued = port->slot = 0;
        port->halted = false;
    }
}

static void write_sata_control(AhciPort *port, uint32_t value)
{
    bool was_up = ahci_port_link_is_up(port);

    port->sata_control = value & SATA_CONTROL_BITS;
    if (!was_up && ahci_port_link_is_up(port)) {
        ahci_port_reset_drive(port);
    }
}

void ahci_port_write(AhciPort *port, unsigned offset, uint32_t value)
{
    switch (offset) {
    case PORT_LIST_ADDR:
    case PORT_LIST_ADDR_HIGH:
        write_half(&port->list_addr, offset == PORT_LIST_ADDR_HIGH, value, LIST_ALIGN);
        break;
    case PORT_FIS_ADDR:
    case PORT_FIS_ADDR_HIGH:
        write_half(&port->fis_addr, offset == PORT_FIS_ADDR_HIGH, value, FIS_ALIGN);
        break;
    case PORT_IRQ_STATUS:
        port->irq_status &= ~value;
        break;
    case PORT_IRQ_ENABLE:
        port->irq_enable = value & IRQ_BITS;
        break;
    case PORT_CMD:
        write_cmd(port, value);
        break;
    case PORT_SATA_CONTROL:
        write_sata_control(port, value);
        break;
    case PORT_ISSUED:
        port->issued |= port->cmd & PORT_CMD_START ? value : 0;
        break;
    default:
        break;
    }
    ahci_port_update(port);
}

void ahci_port_reset(AhciPort *port)
{
    write_cmd(port, 0);
    port->irq_status = port->irq_enable = port->sata_control = 0;
    if (ahci_port_link_is_up(port)) {
        ahci_port_reset_drive(port);
    }
}

void ahci_port_set_running(AhciPort *port, bool running)
{
    port->running = running;
    if (running && port->drive && port->drive->online) {
        port->drive->ops->resume(port->drive);
    }
    ahci_port_update(port);
}

static bool could_be_reached(const AhciPort *port)
{
    return port->list_addr % LIST_ALIGN == 0 && port->fis_addr % FIS_ALIGN == 0 &&
           !((port->irq_status | port->irq_enable) & ~IRQ_BITS) && !(port->cmd & ~CMD_BITS) &&
           !(port->sata_control & ~SATA_CONTROL_BITS) && port->slot < AHCI_SLOTS &&
           (!port->issued || (port->cmd & PORT_CMD_START));
}

void ahci_port_state(AhciPort *port, StateIO *s)
{
    STATE_FIELD(s, port->list_addr);
    STATE_FIELD(s, port->fis_addr);
    STATE_FIELD(s, port->irq_status);
    STATE_FIELD(s, port->irq_enable);
    STATE_FIELD(s, port->cmd);
    STATE_FIELD(s, port->sata_control);
    STATE_FIELD(s, port->issued);
    STATE_FIELD(s, port->status);
    STATE_FIELD(s, port->error);
    STATE_FIELD(s, port->slot);
    state_bool(s, &port->halted);
    if (!could_be_reached(port)) {
        state_fail(s, "port %u has registers that no guest can set", port->number);
        ahci_port_reset(port);
    }
}
