/*
 * A 16550A UART with no baud rate: the console's buffer paces the transmitter.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/char/frontend.h"
#include "hw/core/interrupts.h"
#include "parts.h"

#include <linux/serial_reg.h>

#define FIFO_SIZE 16
#define IER_MASK 0x0f
#define MCR_MASK 0x1f
#define IIR_FIFOS_ON 0xc0
#define DIVISOR_9600_BAUD 12

typedef struct SerialRegs {
    uint8_t ier, lcr, mcr, scratch;
    uint8_t divisor[2];
    bool fifos_on;
    bool tx_interrupt; /* a byte has gone out since the driver last heard so */
    uint8_t rx_count;
    uint8_t rx[FIFO_SIZE];
} SerialRegs;

typedef struct Serial {
    Device dev;
    IoRegion region;
    CharFrontend *console;
    SerialRegs regs;
    bool irq;
} Serial;

static bool serial_rx_has_room(const SerialRegs *regs)
{
    return regs->rx_count < (regs->fifos_on ? FIFO_SIZE : 1);
}

static bool serial_tx_has_room(const Serial *serial)
{
    return char_frontend_room(serial->console);
}

static uint8_t serial_interrupt_id(const Serial *serial)
{
    const SerialRegs *regs = &serial->regs;

    if ((regs->ier & UART_IER_RDI) && regs->rx_count) {
        return UART_IIR_RDI;
    }
    if ((regs->ier & UART_IER_THRI) && regs->tx_interrupt && serial_tx_has_room(serial)) {
        return UART_IIR_THRI;
    }
    return UART_IIR_NO_INT;
}

static void serial_fill_rx(Serial *serial)
{
    SerialRegs *regs = &serial->regs;
    size_t size, taken = 0;
    const uint8_t *input = char_frontend_input(serial->console, &size);

    while (taken < size && serial_rx_has_room(regs)) {
        regs->rx[regs->rx_count++] = input[taken++];
    }
    if (taken) {
        char_frontend_consume(serial->console, taken);
    }
}

static void serial_update(Serial *serial)
{
    bool irq;

    if (!(serial->regs.mcr & UART_MCR_LOOP)) {
        serial_fill_rx(serial);
    }
    irq = serial_interrupt_id(serial) != UART_IIR_NO_INT;
    if (irq != serial->irq) {
        serial->irq = irq;
        machine_set_irq(serial->dev.machine, SERIAL_GSI, irq);
    }
}

static void serial_console_ready(void *opaque)
{
    serial_update(opaque);
}

static uint8_t serial_receive(SerialRegs *regs)
{
    uint8_t byte = regs->rx[0];

    if (regs->rx_count) {
        memmove(regs->rx, regs->rx + 1, --regs->rx_count);
    }
    return byte;
}

static void serial_transmit(Serial *serial, uint8_t byte)
{
    SerialRegs *regs = &serial->regs;

    if (!(regs->mcr & UART_MCR_LOOP)) {
        char_frontend_write(serial->console, &byte, 1);
    } else if (serial_rx_has_room(regs)) {
        regs->rx[regs->rx_count++] = byte;
    }
    regs->tx_interrupt = true;
}

static uint8_t serial_read_iir(Serial *serial)
{
    uint8_t id = serial_interrupt_id(serial);

    if (id == UART_IIR_THRI) {
        serial->regs.tx_interrupt = false;
    }
    return id | (serial->regs.fifos_on ? IIR_FIFOS_ON : 0);
}

static uint8_t serial_modem_status(uint8_t mcr)
{
    if (!(mcr & UART_MCR_LOOP)) {
        return UART_MSR_DCD | UART_MSR_DSR | UART_MSR_CTS;
    }
    return (mcr & UART_MCR_DTR ? UART_MSR_DSR : 0) | (mcr & UART_MCR_RTS ? UART_MSR_CTS : 0) |
           (mcr & UART_MCR_OUT1 ? UART_MSR_RI : 0) | (mcr & UART_MCR_OUT2 ? UART_MSR_DCD : 0);
}

static uint8_t serial_read_register(Serial *serial, unsigned offset)
{
    SerialRegs *regs = &serial->regs;

    if ((regs->lcr & UART_LCR_DLAB) && offset <= UART_DLM) {
        return regs->divisor[offset];
    }
    switch (offset) {
    case UART_RX:
        return serial_receive(regs);
    case UART_IER:
        return regs->ier;
    case UART_IIR:
        return serial_read_iir(serial);
    case UART_LCR:
        return regs->lcr;
    case UART_MCR:
        return regs->mcr;
    case UART_LSR:
        return (regs->rx_count ? UART_LSR_DR : 0) |
               (serial_tx_has_room(serial) ? UART_LSR_THRE | UART_LSR_TEMT : 0);
    case UART_MSR:
        return serial_modem_status(regs->mcr);
    default:
        return regs->scratch;
    }
}

static void serial_write_register(Serial *serial, unsigned offset, uint8_t value)
{
    SerialRegs *regs = &serial->regs;

    if ((regs->lcr & UART_LCR_DLAB) && offset <= UART_DLM) {
        regs->divisor[offset] = value;
        return;
    }
    switch (offset) {
    case UART_TX:
        serial_transmit(serial, value);
        break;
    case UART_IER:
        regs->tx_interrupt |= !(regs->ier & UART_IER_THRI) && (value & UART_IER_THRI);
        regs->ier = value & IER_MASK;
        break;
    case UART_FCR:
        if ((value & UART_FCR_CLEAR_RCVR) || regs->fifos_on != (value & UART_FCR_ENABLE_FIFO)) {
            regs->rx_count = 0;
        }
        regs->fifos_on = value & UART_FCR_ENABLE_FIFO;
        break;
    case UART_LCR:
        regs->lcr = value;
        break;
    case UART_MCR:
        regs->mcr = value & MCR_MASK;
        break;
    case UART_SCR:
        regs->scratch = value;
        break;
    default: /* the status registers */
        break;
    }
}

static uint64_t serial_read(IoRegion *region, uint64_t offset, unsigned size)
{
    Serial *serial = container_of(region, Serial, region);
    uint8_t value = serial_read_register(serial, offset);

    serial_update(serial);
    return value;
}

static void serial_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    Serial *serial = container_of(region, Serial, region);

    serial_write_register(serial, offset, value);
    serial_update(serial);
}

static bool serial_start(Device *dev, Error **errp)
{
    Serial *serial = container_of(dev, Serial, dev);
    Machine *machine = dev->machine;
    const CharFrontendConf conf = {
        .chardev = machine->serial,
        .user = "-serial",
        .stall = CHAR_STALL_DROP_ON_PTY,
        .escapes = machine->serial_escapes,
        .ready = serial_console_ready,
        .opaque = serial,
    };

    serial->console = char_frontend_new(&conf, errp);
    if (!serial->console) {
        return false;
    }
    serial->region = (IoRegion){ .size = SERIAL_PORTS, .read = serial_read, .write = serial_write };
    iobus_map(machine->ports, &serial->region, SERIAL_PORT);
    return true;
}

static void serial_stop(Device *dev)
{
    Serial *serial = container_of(dev, Serial, dev);

    iobus_unmap(&serial->region);
    char_frontend_free(serial->console, true);
}

static void serial_reset(Device *dev)
{
    Serial *serial = container_of(dev, Serial, dev);

    serial->regs = (SerialRegs){ .divisor = { DIVISOR_9600_BAUD } };
    serial_update(serial);
}

static void serial_state(Device *dev, StateIO *s)
{
    Serial *serial = container_of(dev, Serial, dev);
    SerialRegs regs = serial->regs;

    STATE_FIELD(s, regs.ier);
    STATE_FIELD(s, regs.lcr);
    STATE_FIELD(s, regs.mcr);
    STATE_FIELD(s, regs.scratch);
    STATE_FIELD(s, regs.divisor);
    state_bool(s, &regs.fifos_on);
    state_bool(s, &regs.tx_interrupt);
    STATE_FIELD(s, regs.rx_count);
    STATE_FIELD(s, regs.rx);
    if (regs.rx_count > FIFO_SIZE) {
        state_fail(s, "the serial port has %u bytes in a FIFO of %d", regs.rx_count, FIFO_SIZE);
    }
    if (s->loading && state_ok(s)) {
        serial->regs = regs;
        serial_update(serial);
    }
}

const DeviceType serial_type = {
    .name = "serial",
    .size = sizeof(Serial),
    .start = serial_start,
    .stop = serial_stop,
    .reset = serial_reset,
    .state = serial_state,
};
