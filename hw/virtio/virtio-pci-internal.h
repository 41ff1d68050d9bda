/*
 * What the files of the virtio PCI transport share. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "common-regs.h"
#include "doorbell.h"
#include "hw/virtio/virtio-pci.h"

#include <linux/virtio_pci.h>

#define VIRTIO_PCI_LEGACY_BAR 0
#define VIRTIO_PCI_MSIX_BAR 1
#define VIRTIO_PCI_MODERN_BAR 4

#define VIRTIO_PCI_ISR_QUEUE 1

typedef struct VirtIOPCIQueue {
    VirtQueueDoorbell legacy_doorbell, modern_doorbell;
    /* The call fd of a vhost backend that is an irqfd (or -1), and its route. */
    int irqfd, route;
} VirtIOPCIQueue;

typedef struct VirtIOPCI {
    PCIDevice *pci;
    const VirtIOPCIConf *conf;
    VirtIODevice *vdev;
    bool legacy, modern;
    IoRegion legacy_bar, modern_bar;
    unsigned window_cap; /* the offset of the PCI_CFG capability */
    VirtIOPCIQueue *queues;

    CommonRegs regs;
    uint16_t config_vector;
    uint8_t isr; /* iothreads set bits */
    Work intx_work;
} VirtIOPCI;

/* virtio-pci.c */
void virtio_pci_write_status(VirtIOPCI *vp, uint8_t status);

/* virtio-pci-irq.c */
extern const VirtIOTransportOps virtio_pci_transport_ops;
void virtio_pci_irq_init(VirtIOPCI *vp);
/* After the device's reset, and after it has stopped. */
void virtio_pci_irq_reset(VirtIOPCI *vp);
void virtio_pci_irq_state(VirtIOPCI *vp, StateIO *s);
/* Clears it. */
uint8_t virtio_pci_read_isr(VirtIOPCI *vp);
void virtio_pci_update_intx(VirtIOPCI *vp);
/* One that the table lacks becomes VIRTIO_NO_VECTOR. @vq may be NULL: nothing happens. */
void virtio_pci_set_config_vector(VirtIOPCI *vp, uint16_t vector);
void virtio_pci_set_queue_vector(VirtIOPCI *vp, VirtQueue *vq, uint16_t vector);
void virtio_pci_route_changed(VirtIOPCI *vp, unsigned vector);

/* virtio-pci-legacy.c */
void virtio_pci_legacy_init(VirtIOPCI *vp);

/* virtio-pci-modern.c */
void virtio_pci_modern_init(VirtIOPCI *vp);
/* Carry out an access through the PCI_CFG capability, if the configuration access is one. */
void virtio_pci_window_access(VirtIOPCI *vp, unsigned offset, unsigned size, bool write);
