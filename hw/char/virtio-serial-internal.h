/*
 * What the parts of virtio-serial share.
 *
 * Chardevs live in the main loop, and so all of the device's state does. Each queue is a receive
 * queue to the core: its iothread only says that there are buffers, and copies them on request.
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/char/frontend.h"
#include "hw/char/virtio-serial.h"
#include "util/event-throttle.h"

#include <linux/virtio_console.h>

#define SERIAL_MAX_NAME 255

/* Queues come in pairs: port 0, control, port 1, port 2 and so on. */
enum {
    SERIAL_TO_GUEST,
    SERIAL_FROM_GUEST,
    SERIAL_PAIR
};
#define SERIAL_CONTROL_PAIR 1

/* How far a port has been introduced to the driver. These numbers are saved. */
typedef enum PortStage {
    PORT_NEW,   /* PORT_ADD is due */
    PORT_ADDED, /* the driver has yet to answer */
    PORT_READY, /* CONSOLE_PORT is due, for a console */
    PORT_TYPED, /* PORT_NAME is due, for a port with a name */
    PORT_UP,
} PortStage;

typedef struct SerialPort {
    Device dev;
    char *chardev, *name;
    uint32_t nr;
    bool is_console;
    SerialSlot *slot;
    CharFrontend *frontend;
    bool unplugged;

    uint8_t stage; /* a PortStage */
    bool guest_open;
    bool host_open; /* as far as the driver knows */
    EventThrottle changes;
} SerialPort;

/* A port number. Its queues are there whether or not a port has it. */
struct SerialSlot {
    VirtIOSerial *serial;
    uint32_t nr;
    SerialPort *port; /* may be NULL */
    bool removal_due; /* the driver has yet to hear that a port has gone from here */
    uint64_t taken;   /* how much of the guest's first buffer has been passed on */
    Work work;        /* moves data both ways */
};

static inline bool serial_is_multiport(const VirtIOSerial *serial)
{
    return virtio_has_feature(&serial->vdev, VIRTIO_CONSOLE_F_MULTIPORT);
}

/* The slot's port, once that has started. */
static inline SerialPort *serial_slot_port(const SerialSlot *slot)
{
    return slot->port && slot->port->frontend ? slot->port : NULL;
}

/* ---- virtio-serial-queue.c. Each waits for the iothread, and does a bounded amount of work. ----
 */

/* Put @data in the guest's buffers. Returns how much they have taken. */
size_t serial_queue_write(VirtQueue *vq, const void *data, size_t size);
/* The same in one buffer, which cuts @data short if it has to. False if there is none. */
bool serial_queue_send(VirtQueue *vq, const void *data, size_t size);
/*
 * Append up to @room bytes from the guest's buffers to @data, going on from byte *@taken of the
 * first. False if the queue is empty now, and so will announce the next buffer.
 */
bool serial_queue_read(VirtQueue *vq, uint64_t *taken, GByteArray *data, size_t room);
/* Take the next buffer, which starts with a @message. False if there is none. */
bool serial_queue_receive(VirtQueue *vq, struct virtio_console_control *message);

/* ---- virtio-serial-control.c ---- */

/* Act on the driver's messages. False if there are none left. */
bool serial_control_receive(VirtIOSerial *serial);
/* Tell the driver what it does not know yet, as far as it has buffers for that. */
void serial_control_send(VirtIOSerial *serial);

/* ---- virtio-serial.c ---- */

/* Pass on what the guest has written; where the driver's port is gone, drop it. */
void serial_slot_transmit(SerialSlot *slot);

/* ---- virtio-serial-port.c ---- */

void serial_port_set_guest_open(SerialPort *port, bool open);
/* The driver no longer knows of the port. */
void serial_port_forget(SerialPort *port);
