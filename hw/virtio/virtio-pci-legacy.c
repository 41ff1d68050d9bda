/*
 * The legacy virtio PCI interface, in an I/O BAR.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "virtio-pci-internal.h"

/* The device's configuration follows the registers, of which MSI-X adds two. */
static unsigned config_offset(const VirtIOPCI *vp)
{
    return VIRTIO_PCI_CONFIG_OFF(msix_enabled(vp->pci));
}

static uint32_t read_register(VirtIOPCI *vp, unsigned offset)
{
    VirtQueue *vq = common_regs_queue(&vp->regs, vp->vdev);

    switch (offset) {
    case VIRTIO_PCI_HOST_FEATURES:
        return vp->vdev->host_features;
    case VIRTIO_PCI_GUEST_FEATURES:
        return vp->vdev->guest_features;
    case VIRTIO_PCI_QUEUE_PFN:
        return vq ? vq->desc_addr >> VIRTIO_PCI_QUEUE_ADDR_SHIFT : 0;
    case VIRTIO_PCI_QUEUE_NUM:
        return vq ? vq->max_size : 0;
    case VIRTIO_PCI_QUEUE_SEL:
        return vp->regs.queue_select;
    case VIRTIO_PCI_STATUS:
        return vp->vdev->status;
    case VIRTIO_PCI_ISR:
        return virtio_pci_read_isr(vp);
    case VIRTIO_MSI_CONFIG_VECTOR:
        return vp->config_vector;
    case VIRTIO_MSI_QUEUE_VECTOR:
        return vq ? vq->vector : VIRTIO_NO_VECTOR;
    default:
        return UINT32_MAX;
    }
}

static void set_ring(VirtIOPCI *vp, VirtQueue *vq, uint32_t pfn)
{
    uint16_t vector = vq->vector;

    /* The vector is a register of its own, which a driver may write before or after this one. */
    virtio_queue_reset(vq);
    virtio_pci_set_queue_vector(vp, vq, vector);
    if (pfn) {
        virtio_queue_enable_legacy(vq, (uint64_t)pfn << VIRTIO_PCI_QUEUE_ADDR_SHIFT,
                                   VIRTIO_PCI_VRING_ALIGN);
    }
}

static void kick(VirtIOPCI *vp, uint16_t index)
{
    VirtQueue *vq = index < vp->vdev->num_queues ? &vp->vdev->vqs[index] : NULL;
    Doorbell where = {
        .port = true,
        .addr = vp->legacy_bar.addr + VIRTIO_PCI_QUEUE_NOTIFY,
        .size = sizeof(index),
        .match = true,
        .value = index,
    };

    if (!vq) {
        return;
    }
    virtqueue_kick(vq);
    if (vp->conf->ioeventfd && vp->legacy_bar.bus) {
        doorbell_register(&vp->queues[index].legacy_doorbell, vq, where);
    }
}

static void write_status(VirtIOPCI *vp, uint8_t status)
{
    /* Drivers from before Linux 2.6.34 never turn bus mastering on. */
    if (status == (VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER)) {
        pci_config_write(vp->pci, PCI_COMMAND, 2,
                         pci_get(vp->pci, PCI_COMMAND, 2) | PCI_COMMAND_MASTER);
    }
    virtio_pci_write_status(vp, status);
}

static void write_register(VirtIOPCI *vp, unsigned offset, uint32_t value)
{
    VirtQueue *vq = common_regs_queue(&vp->regs, vp->vdev);

    switch (offset) {
    case VIRTIO_PCI_GUEST_FEATURES:
        virtio_set_features(vp->vdev, value);
        break;
    case VIRTIO_PCI_QUEUE_PFN:
        if (vq) {
            set_ring(vp, vq, value);
        }
        break;
    case VIRTIO_PCI_QUEUE_SEL:
        vp->regs.queue_select = (uint16_t)value;
        break;
    case VIRTIO_PCI_QUEUE_NOTIFY:
        kick(vp, value);
        break;
    case VIRTIO_PCI_STATUS:
        write_status(vp, value);
        break;
    case VIRTIO_MSI_CONFIG_VECTOR:
        virtio_pci_set_config_vector(vp, value);
        break;
    case VIRTIO_MSI_QUEUE_VECTOR:
        virtio_pci_set_queue_vector(vp, vq, value);
        break;
    default:
        break;
    }
}

static uint64_t legacy_read(IoRegion *region, uint64_t offset, unsigned size)
{
    VirtIOPCI *vp = container_of(region, VirtIOPCI, legacy_bar);
    uint64_t value = 0;

    if (offset < config_offset(vp)) {
        return read_register(vp, offset);
    }
    virtio_config_read(vp->vdev, offset - config_offset(vp), &value, size);
    return value;
}

static void legacy_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    VirtIOPCI *vp = container_of(region, VirtIOPCI, legacy_bar);

    if (offset < config_offset(vp)) {
        write_register(vp, offset, value);
    } else {
        virtio_config_write(vp->vdev, offset - config_offset(vp), &value, size);
    }
}

void virtio_pci_legacy_init(VirtIOPCI *vp)
{
    unsigned needed = VIRTIO_PCI_CONFIG_OFF(true) + vp->vdev->config_size;

    vp->legacy_bar = (IoRegion){ BIT(g_bit_storage(needed - 1)), legacy_read, legacy_write };
    pci_add_bar(vp->pci, VIRTIO_PCI_LEGACY_BAR, PCI_BASE_ADDRESS_SPACE_IO, &vp->legacy_bar);
}
