/*
 * Virtio over channel I/O, for the files that bind a device type to it. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/s390x/css.h"
#include "hw/virtio/virtio.h"

#define VIRTIO_CCW_MAX_REVISION 2
#define VIRTIO_CCW_CLASSIC_BITS 64

typedef struct VirtIOCCWConf {
    char *devno;
    uint32_t max_auto_queues, max_revision;
    bool ioeventfd;
} VirtIOCCWConf;

/* Guest addresses; 0 where the driver has set none. */
typedef struct VirtIOCCWIndicators {
    uint64_t queues, config;
    /* With adapter interrupts: the summary byte, and the first of the device's bits in .queues. */
    uint64_t summary, first_bit;
    uint8_t isc;
    bool adapter;
} VirtIOCCWIndicators;

/* A binding's struct starts with it. */
typedef struct VirtIOCCWProxy {
    Device dev;
    VirtIOCCWConf conf;
    VirtIODevice *vdev;
    Subchannel sch;
    uint16_t revision;    /* 0 until the driver has chosen one */
    pthread_mutex_t lock; /* iothreads read the indicators */
    VirtIOCCWIndicators indicators;
} VirtIOCCWProxy;

extern const Prop virtio_ccw_props[];

/* The first entry of a binding's property groups. */
/* clang-format off */
#define VIRTIO_CCW_PROP_GROUP { "virtio-ccw", virtio_ccw_props, offsetof(VirtIOCCWProxy, conf) }
/* clang-format on */

/* Fills in the bus and every hook but realize, and registers @type. */
void virtio_ccw_type_register(DeviceType *type);
#define VIRTIO_CCW_TYPE_REGISTER(type) AT_STARTUP(type, virtio_ccw_type_register(&(type)))

/* The start of a binding's realize. If vdev->plan is AUTO: a queue for each vCPU, up to a cap. */
void virtio_ccw_auto_queues(VirtIOCCWProxy *proxy, QueuePlan *plan);
/* Its end, after virtio_init(): give the device a subchannel. */
bool virtio_ccw_plug(VirtIOCCWProxy *proxy, Error **errp);

/* ---- Between the transport's own files ---- */

ChannelResult virtio_ccw_execute(Subchannel *sch, ChannelCommand *command);
/* Reset the virtio device, and forget the indicators. The revision stays. */
void virtio_ccw_reset_device(VirtIOCCWProxy *proxy);
/* False, with nothing changed, unless all of @indicators lie in RAM. */
bool virtio_ccw_set_indicators(VirtIOCCWProxy *proxy, VirtIOCCWIndicators indicators);
