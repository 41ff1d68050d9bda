/*
 * What an AHCI port does in guest memory: its command list, the PRDs, and the FISes that it
 * receives.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/ide/ahci-port.h"

typedef struct CommandHeader {
    uint16_t flags, prds;
    uint32_t transferred;
    uint64_t table;
    uint32_t reserved[4];
} CommandHeader;

/* Both register FISes and the PIO setup FIS have this layout. */
typedef struct Fis {
    uint8_t type, flags;
    union {
        uint8_t command, status;
    };
    union {
        uint8_t features, error;
    };
    uint32_t lba, lba_high;
    uint8_t count, count_high, reserved;
    union {
        uint8_t control, final_status;
    };
    uint16_t pio_bytes, reserved_2;
} Fis;

typedef struct CommandTable {
    Fis fis;
    uint8_t rest_of_fis[64 - sizeof(Fis)];
    uint8_t packet[ATA_PACKET_MAX];
    uint8_t reserved[48];
} CommandTable;

typedef struct Prd {
    uint64_t addr;
    uint32_t reserved, flags;
} Prd;

static_assert(sizeof(CommandHeader) == 32 && sizeof(Fis) == 20 && sizeof(CommandTable) == 128,
              "these are the layouts of the specification");

#define PRD_INTERRUPTS BIT(31)

enum {
    HEADER_FIS_DWORDS = 0x1f,
    TABLE_ALIGN = 128,
    PRD_LAST_BYTE = 0x3fffff,

    FIS_TYPE_H2D = 0x27,
    FIS_TYPE_D2H = 0x34,
    FIS_TYPE_PIO_SETUP = 0x5f,
    FIS_TO_HOST = 0x20,
    FIS_INTERRUPTS = 0x40,
    FIS_IS_COMMAND = 0x80,
    CONTROL_SOFT_RESET = 0x04,

    RECEIVED_PIO_SETUP = 0x20,
    RECEIVED_D2H = 0x40,
};

/* ---- DMA ---- */

void ahci_port_drop_command(AhciPort *port)
{
    if (port->command.active) {
        port->command.active = false;
        port->drive->ops->cancel(port->drive);
    }
}

/* The command stays in PxCI, and PxCMD shows its slot. Returns false. */
static bool halt(AhciPort *port, uint32_t reason)
{
    ahci_port_drop_command(port);
    port->irq_status |= reason;
    port->halted = true;
    return false;
}

static bool dma_read(AhciPort *port, uint64_t addr, void *buf, size_t size)
{
    return guest_memory_read(port->pci->dev.machine->memory, addr, buf, size) ||
           halt(port, PORT_IRQ_HOST_BUS_FATAL);
}

static bool dma_write(AhciPort *port, uint64_t addr, const void *buf, size_t size)
{
    const Machine *machine = port->pci->dev.machine;

    return guest_memory_write(machine->memory, machine->dirty_log, addr, buf, size) ||
           halt(port, PORT_IRQ_HOST_BUS_FATAL);
}

static bool may_dma(const AhciPort *port)
{
    return port->running && port->pci->present && pci_command(port->pci, PCI_COMMAND_MASTER);
}

/* ---- From the drive ---- */

static bool receive_fis(AhciPort *port, unsigned offset, const Fis *fis)
{
    return !(port->cmd & PORT_CMD_FIS_RECEIVE) || !may_dma(port) ||
           dma_write(port, port->fis_addr + offset, fis, sizeof(*fis));
}

static bool receive_result(AhciPort *port, AtaResult result, uint8_t flags)
{
    Fis fis = { FIS_TYPE_D2H,
                flags,
                .status = result.status,
                .error = result.error,
                .lba = result.lba,
                .count = result.count };

    port->status = result.status;
    port->error = result.error;
    return receive_fis(port, RECEIVED_D2H, &fis);
}

static bool receive_pio_setup(AhciPort *port, AtaResult result)
{
    Fis fis = {
        .type = FIS_TYPE_PIO_SETUP,
        .flags = FIS_TO_HOST | FIS_INTERRUPTS,
        .status = ATA_STATUS_READY | ATA_STATUS_DATA_REQUEST,
        .final_status = result.status,
        .pio_bytes = MIN(port->command.transferred, UINT16_MAX - 1),
    };

    return receive_fis(port, RECEIVED_PIO_SETUP, &fis);
}

void ahci_port_reset_drive(AhciPort *port)
{
    port->drive->ops->reset(port->drive);
    receive_result(port, ATAPI_SIGNATURE(0, ATA_DIAGNOSTIC_PASSED), 0);
}

static bool next_prd(AhciPort *port)
{
    AhciCommand *command = &port->command;
    Prd prd;

    if (!dma_read(port, command->next_prd, &prd, sizeof(prd))) {
        return false;
    }
    command->next_prd += sizeof(prd);
    command->prds_left--;
    command->data = prd.addr;
    command->data_left = (prd.flags & PRD_LAST_BYTE) + 1;
    command->data_interrupts = prd.flags & PRD_INTERRUPTS;
    return true;
}

AhciSent ahci_port_send(AhciPort *port, const void *data, size_t size)
{
    AhciCommand *command = &port->command;

    for (size_t done = 0, piece; done < size; done += piece) {
        if (!command->data_left && !command->prds_left) {
            port->irq_status |= PORT_IRQ_OVERFLOW;
            return AHCI_SENT_OVERFLOW;
        }
        if (!command->data_left && !next_prd(port)) {
            return AHCI_SENT_FAULT;
        }
        piece = MIN(size - done, command->data_left);
        if (!dma_write(port, command->data, (const uint8_t *)data + done, piece)) {
            return AHCI_SENT_FAULT;
        }
        command->data += piece;
        command->data_left -= piece;
        command->transferred += piece;
    }
    return AHCI_SENT_ALL;
}

void ahci_port_finish(AhciPort *port, AtaResult result)
{
    AhciCommand *command = &port->command;
    bool failed = result.status & ATA_STATUS_ERROR;
    /* SeaBIOS takes the status from a PIO setup FIS if there is one, so a failure has none. */
    bool pio = result.pio && command->transferred && !failed;

    command->active = false;
    if (!dma_write(port, command->header + offsetof(CommandHeader, transferred),
                   &command->transferred, sizeof(command->transferred)) ||
        (pio && !receive_pio_setup(port, result)) ||
        !receive_result(port, result, FIS_INTERRUPTS)) {
        return;
    }
    port->irq_status |= PORT_IRQ_D2H_FIS | (pio ? PORT_IRQ_PIO_FIS : 0) |
                        (command->data_interrupts ? PORT_IRQ_PRD_DONE : 0);
    if (failed) {
        halt(port, PORT_IRQ_TASK_FILE_ERROR);
    } else {
        port->issued &= ~BIT(port->slot);
    }
}

/* ---- To the drive ---- */

/* A software reset is two FISes: one sets the bit, and one clears it. */
static void write_control(AhciPort *port, uint8_t control)
{
    if (control & CONTROL_SOFT_RESET) {
        port->status = ATA_STATUS_BUSY;
    } else {
        ahci_port_reset_drive(port);
    }
    port->issued &= ~BIT(port->slot);
}

static void execute(AhciPort *port, const CommandTable *table)
{
    AtaCommand command = { table->fis.command, table->fis.features, table->fis.count };

    memcpy(command.packet, table->packet, sizeof(command.packet));
    port->drive->ops->execute(port->drive, &command);
}

static void start_slot(AhciPort *port)
{
    uint64_t header_addr = port->list_addr + port->slot * sizeof(CommandHeader), table_addr;
    CommandHeader header;
    CommandTable table;

    if (!dma_read(port, header_addr, &header, sizeof(header))) {
        return;
    }
    table_addr = ALIGN_DOWN(header.table, TABLE_ALIGN);
    if (!dma_read(port, table_addr, &table, sizeof(table))) {
        return;
    }
    if (table.fis.type != FIS_TYPE_H2D ||
        (header.flags & HEADER_FIS_DWORDS) < sizeof(Fis) / sizeof(uint32_t)) {
        halt(port, PORT_IRQ_INTERFACE_FATAL);
    } else if (table.fis.flags & FIS_IS_COMMAND) {
        port->command = (AhciCommand){ true, header_addr, table_addr + sizeof(table), header.prds };
        execute(port, &table);
    } else {
        write_control(port, table.fis.control);
    }
}

static bool can_work(const AhciPort *port)
{
    return (port->cmd & PORT_CMD_START) && !port->halted && ahci_port_link_is_up(port) &&
           may_dma(port);
}

/* Each turn of the loop clears a bit of PxCI, halts the port, or leaves a command active. */
void ahci_port_update(AhciPort *port)
{
    if (!can_work(port)) {
        ahci_port_drop_command(port);
    }
    while (can_work(port) && port->issued && !port->command.active) {
        while (!(port->issued & BIT(port->slot))) {
            port->slot = (port->slot + 1) % AHCI_SLOTS;
        }
        start_slot(port);
    }
    port->irq_changed(port);
}
