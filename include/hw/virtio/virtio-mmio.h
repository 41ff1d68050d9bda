/*
 * Virtio over MMIO: the bus that a board makes, and what binds a device type to it.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/virtio/virtio.h"

/* ---- For boards ---- */

#define VIRTIO_MMIO_SLOT_SIZE 0x200

/* Slot N is at base + N * VIRTIO_MMIO_SLOT_SIZE, and raises first_gsi + N, level, active high. */
typedef struct VirtIOMMIOBusConf {
    uint64_t base;
    unsigned first_gsi;
    unsigned slots;
} VirtIOMMIOBusConf;

/* A part of a board, wired with a VirtIOMMIOBusConf. It adds the bus "virtio-mmio-bus". */
extern const DeviceType virtio_mmio_bus_type;

/* Devices take the slots from 0 up, and are never unplugged. */
unsigned virtio_mmio_slots_used(const Machine *machine);

/* ---- For bindings, whose struct starts with a VirtIOMMIOProxy ---- */

typedef struct VirtIOMMIOProxy {
    Device dev;
    struct VirtIOMMIO *transport;
} VirtIOMMIOProxy;

typedef struct VirtIOMMIOType {
    const char *name;
    const char *help;
    size_t size;
    size_t vdev_offset; /* of the VirtIODevice in the binding's struct */
    DeviceCategory category;
    const PropGroup *groups;
    /* Plan the queues and realize the device; the transport then gives it a slot. */
    bool (*realize)(VirtIOMMIOProxy *proxy, Error **errp);
} VirtIOMMIOType;

void virtio_mmio_type_register(const VirtIOMMIOType *type);
#define VIRTIO_MMIO_TYPE_REGISTER(type) AT_STARTUP(type, virtio_mmio_type_register(&(type)))
