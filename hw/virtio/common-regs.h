/*
 * The registers that the modern PCI interface and the MMIO one have in common, at other offsets.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/virtio/virtio.h"

#define VIRTIO_FEATURE_WORDS 2

typedef enum CommonReg {
    COMMON_REG_NONE,
    COMMON_REG_DEVICE_FEATURE_SELECT,
    COMMON_REG_DEVICE_FEATURE,
    COMMON_REG_DRIVER_FEATURE_SELECT,
    COMMON_REG_DRIVER_FEATURE,
    COMMON_REG_QUEUE_SELECT,
    /* Of the selected queue. If there is none, they read as 0. */
    COMMON_REG_QUEUE_SIZE,
    COMMON_REG_QUEUE_ENABLE,
    COMMON_REG_QUEUE_RESET,
    COMMON_REG_QUEUE_DESC_LOW,
    COMMON_REG_QUEUE_DESC_HIGH,
    COMMON_REG_QUEUE_DRIVER_LOW,
    COMMON_REG_QUEUE_DRIVER_HIGH,
    COMMON_REG_QUEUE_DEVICE_LOW,
    COMMON_REG_QUEUE_DEVICE_HIGH,
} CommonReg;

/* All zeroes after a reset. */
typedef struct CommonRegs {
    uint32_t device_feature_select, driver_feature_select;
    uint32_t driver_features[VIRTIO_FEATURE_WORDS];
    uint32_t queue_select;
} CommonRegs;

/* NULL if the driver has selected a queue that does not exist. */
VirtQueue *common_regs_queue(const CommonRegs *regs, VirtIODevice *vdev);
uint32_t common_regs_read(const CommonRegs *regs, VirtIODevice *vdev, CommonReg reg);
void common_regs_write(CommonRegs *regs, VirtIODevice *vdev, CommonReg reg, uint32_t value);
void common_regs_state(CommonRegs *regs, StateIO *s);
