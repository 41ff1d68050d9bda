/*
 * virtio-serial: a controller, on whose bus each port is a stream of bytes to a chardev.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/virtio/virtio.h"

typedef struct SerialSlot SerialSlot;

typedef struct VirtIOSerial {
    VirtIODevice vdev;
    uint32_t max_ports;
    Bus bus;
    SerialSlot *slots; /* by port number */
    bool driver_ready; /* it has asked for the ports */
    Work control_work;
} VirtIOSerial;

/* Their owner is "virtio-serial-device". */
extern const Prop virtio_serial_props[];

/* @dev holds the controller, and names its bus. */
bool virtio_serial_realize(VirtIOSerial *serial, Device *dev, Error **errp);
