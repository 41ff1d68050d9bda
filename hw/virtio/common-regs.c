/*
 * The registers that the modern PCI interface and the MMIO one have in common.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "common-regs.h"

#define WORD_BITS 32

VirtQueue *common_regs_queue(const CommonRegs *regs, VirtIODevice *vdev)
{
    return regs->queue_select < vdev->num_queues ? &vdev->vqs[regs->queue_select] : NULL;
}

/* The half of a ring address that @reg stands for. */
static void *address_word(VirtQueue *vq, CommonReg reg)
{
    uint64_t *addresses[] = { &vq->desc_addr, &vq->driver_addr, &vq->device_addr };
    unsigned word = reg - COMMON_REG_QUEUE_DESC_LOW;

    return (uint32_t *)addresses[word / 2] + word % 2;
}

static uint32_t read_queue(VirtQueue *vq, CommonReg reg)
{
    uint32_t word;

    switch (reg) {
    case COMMON_REG_QUEUE_SIZE:
        return vq->size;
    case COMMON_REG_QUEUE_ENABLE:
        return vq->enabled;
    case COMMON_REG_QUEUE_RESET:
        return 0; /* it is over when the write returns */
    default:
        memcpy(&word, address_word(vq, reg), sizeof(word));
        return word;
    }
}

uint32_t common_regs_read(const CommonRegs *regs, VirtIODevice *vdev, CommonReg reg)
{
    VirtQueue *vq = common_regs_queue(regs, vdev);
    uint32_t offered = regs->device_feature_select, accepted = regs->driver_feature_select;

    switch (reg) {
    case COMMON_REG_NONE:
        return 0;
    case COMMON_REG_DEVICE_FEATURE_SELECT:
        return offered;
    case COMMON_REG_DEVICE_FEATURE:
        return offered < VIRTIO_FEATURE_WORDS
                   ? (vdev->host_features & ~VIRTIO_LEGACY_FEATURES) >> offered * WORD_BITS
                   : 0;
    case COMMON_REG_DRIVER_FEATURE_SELECT:
        return accepted;
    case COMMON_REG_DRIVER_FEATURE:
        return accepted < VIRTIO_FEATURE_WORDS ? vdev->guest_features >> accepted * WORD_BITS : 0;
    case COMMON_REG_QUEUE_SELECT:
        return regs->queue_select;
    default:
        return vq ? read_queue(vq, reg) : 0;
    }
}

static void write_queue(VirtQueue *vq, CommonReg reg, uint32_t value)
{
    if (reg == COMMON_REG_QUEUE_RESET) {
        if (value == 1 && virtio_has_feature(vq->vdev, VIRTIO_F_RING_RESET)) {
            virtio_queue_reset(vq);
        }
    } else if (vq->enabled) {
        return; /* a ring that goes on after a pause has to find its registers as they were */
    } else if (reg == COMMON_REG_QUEUE_ENABLE) {
        if (value == 1) {
            virtio_queue_enable(vq);
        }
    } else if (reg == COMMON_REG_QUEUE_SIZE) {
        vq->size = MIN(value, UINT16_MAX);
    } else {
        memcpy(address_word(vq, reg), &value, sizeof(value));
    }
}

static void write_features(CommonRegs *regs, VirtIODevice *vdev, uint32_t value)
{
    uint64_t features;

    if (regs->driver_feature_select < VIRTIO_FEATURE_WORDS) {
        regs->driver_features[regs->driver_feature_select] = value;
        memcpy(&features, regs->driver_features, sizeof(features));
        virtio_set_features(vdev, features & ~VIRTIO_LEGACY_FEATURES);
    }
}

void common_regs_write(CommonRegs *regs, VirtIODevice *vdev, CommonReg reg, uint32_t value)
{
    VirtQueue *vq = common_regs_queue(regs, vdev);

    switch (reg) {
    case COMMON_REG_NONE:
    case COMMON_REG_DEVICE_FEATURE:
        break;
    case COMMON_REG_DEVICE_FEATURE_SELECT:
        regs->device_feature_select = value;
        break;
    case COMMON_REG_DRIVER_FEATURE_SELECT:
        regs->driver_feature_select = value;
        break;
    case COMMON_REG_DRIVER_FEATURE:
        write_features(regs, vdev, value);
        break;
    case COMMON_REG_QUEUE_SELECT:
        regs->queue_select = value;
        break;
    default:
        if (vq) {
            write_queue(vq, reg, value);
        }
    }
}

/* A driver can write any value to each of these, and every use checks it. */
void common_regs_state(CommonRegs *regs, StateIO *s)
{
    STATE_FIELD(s, regs->device_feature_select);
    STATE_FIELD(s, regs->driver_feature_select);
    STATE_FIELD(s, regs->driver_features);
    STATE_FIELD(s, regs->queue_select);
}
