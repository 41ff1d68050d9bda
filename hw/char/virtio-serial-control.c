/*
 * virtio-serial's control messages.
 *
 * None is ever queued. Each follows from how a port's state differs from what the driver knows, so
 * a driver that posts no buffers neither costs memory nor misses anything.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "virtio-serial-internal.h"

#define MESSAGES_PER_TURN 32

static VirtQueue *control_queue(const VirtIOSerial *serial, unsigned direction)
{
    return &serial->vdev.vqs[SERIAL_CONTROL_PAIR * SERIAL_PAIR + direction];
}

/* ---- From the driver ---- */

static void driver_ready(VirtIOSerial *serial, bool ready)
{
    serial->driver_ready = ready;
    for (unsigned nr = 0; nr < serial->max_ports; nr++) {
        SerialPort *port = serial_slot_port(&serial->slots[nr]);

        if (port) {
            serial_port_forget(port);
        }
    }
}

static void port_ready(SerialPort *port, bool ready)
{
    if (ready) {
        port->stage = PORT_READY;
        port->host_open = false;
    } else if (rate_limit_allow(&port->slot->serial->vdev.log_limit)) {
        warn_report("%s: the guest has failed to add this port", port->dev.label);
    }
}

static void handle(VirtIOSerial *serial, const struct virtio_console_control *message)
{
    SerialPort *port =
        message->id < serial->max_ports ? serial_slot_port(&serial->slots[message->id]) : NULL;

    if (message->event == VIRTIO_CONSOLE_DEVICE_READY) {
        driver_ready(serial, message->value);
    } else if (!port || port->stage == PORT_NEW) {
        return; /* it may be about a port that has just been removed */
    } else if (message->event == VIRTIO_CONSOLE_PORT_READY) {
        port_ready(port, message->value);
    } else if (message->event == VIRTIO_CONSOLE_PORT_OPEN) {
        serial_port_set_guest_open(port, message->value);
    }
}

bool serial_control_receive(VirtIOSerial *serial)
{
    struct virtio_console_control message;

    for (unsigned i = 0; i < MESSAGES_PER_TURN; i++) {
        if (!serial_queue_receive(control_queue(serial, SERIAL_FROM_GUEST), &message)) {
            return false;
        }
        if (serial_is_multiport(serial)) {
            handle(serial, &message);
        }
    }
    return true;
}

/* ---- To the driver. Each returns false if it has no buffer left. ---- */

static bool send_message(const SerialSlot *slot, uint16_t event, uint16_t value, const char *name)
{
    struct {
        struct virtio_console_control header;
        char name[SERIAL_MAX_NAME + 1];
    } message = { { slot->nr, event, value } };
    size_t name_size = name ? g_strlcpy(message.name, name, sizeof(message.name)) + 1 : 0;

    return serial_queue_send(control_queue(slot->serial, SERIAL_TO_GUEST), &message,
                             sizeof(message.header) + name_size);
}

static bool send_introduction(const SerialPort *port)
{
    switch (port->stage) {
    case PORT_NEW:
        return send_message(port->slot, VIRTIO_CONSOLE_PORT_ADD, 1, NULL);
    case PORT_READY:
        return !port->is_console || send_message(port->slot, VIRTIO_CONSOLE_CONSOLE_PORT, 1, NULL);
    default:
        return !port->name || send_message(port->slot, VIRTIO_CONSOLE_PORT_NAME, 1, port->name);
    }
}

static bool update_port(SerialPort *port)
{
    bool connected = char_frontend_is_connected(port->frontend);

    for (; port->stage != PORT_ADDED && port->stage != PORT_UP; port->stage++) {
        if (!send_introduction(port)) {
            return false;
        }
    }
    if (port->stage == PORT_UP && port->host_open != connected) {
        if (!send_message(port->slot, VIRTIO_CONSOLE_PORT_OPEN, connected, NULL)) {
            return false;
        }
        port->host_open = connected;
    }
    return true;
}

static bool update_slot(SerialSlot *slot)
{
    SerialPort *port = serial_slot_port(slot);

    if (slot->removal_due) {
        serial_slot_transmit(slot); /* the next port must not get this */
        if (!send_message(slot, VIRTIO_CONSOLE_PORT_REMOVE, 1, NULL)) {
            return false;
        }
        slot->removal_due = false;
    }
    return !port || update_port(port);
}

void serial_control_send(VirtIOSerial *serial)
{
    for (unsigned nr = 0; serial->driver_ready && nr < serial->max_ports; nr++) {
        if (!update_slot(&serial->slots[nr])) {
            return;
        }
    }
}
