/*
 * The modern virtio PCI interface: four structures in one BAR, and their capabilities.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "virtio-pci-internal.h"

/* Each structure starts on a page of its own. The doorbells come last, and may need more. */
#define STRUCTURE_SIZE (4 * KiB)
#define COMMON_OFFSET 0
#define ISR_OFFSET (1 * STRUCTURE_SIZE)
#define DEVICE_OFFSET (2 * STRUCTURE_SIZE)
#define NOTIFY_OFFSET (3 * STRUCTURE_SIZE)

#define WINDOW_DATA offsetof(struct virtio_pci_cfg_cap, pci_cfg_data)
#define WORD_BITS 32

static const CommonReg common_regs_at[] = {
    [VIRTIO_PCI_COMMON_DFSELECT] = COMMON_REG_DEVICE_FEATURE_SELECT,
    [VIRTIO_PCI_COMMON_DF] = COMMON_REG_DEVICE_FEATURE,
    [VIRTIO_PCI_COMMON_GFSELECT] = COMMON_REG_DRIVER_FEATURE_SELECT,
    [VIRTIO_PCI_COMMON_GF] = COMMON_REG_DRIVER_FEATURE,
    [VIRTIO_PCI_COMMON_Q_SELECT] = COMMON_REG_QUEUE_SELECT,
    [VIRTIO_PCI_COMMON_Q_SIZE] = COMMON_REG_QUEUE_SIZE,
    [VIRTIO_PCI_COMMON_Q_ENABLE] = COMMON_REG_QUEUE_ENABLE,
    [VIRTIO_PCI_COMMON_Q_DESCLO] = COMMON_REG_QUEUE_DESC_LOW,
    [VIRTIO_PCI_COMMON_Q_DESCHI] = COMMON_REG_QUEUE_DESC_HIGH,
    [VIRTIO_PCI_COMMON_Q_AVAILLO] = COMMON_REG_QUEUE_DRIVER_LOW,
    [VIRTIO_PCI_COMMON_Q_AVAILHI] = COMMON_REG_QUEUE_DRIVER_HIGH,
    [VIRTIO_PCI_COMMON_Q_USEDLO] = COMMON_REG_QUEUE_DEVICE_LOW,
    [VIRTIO_PCI_COMMON_Q_USEDHI] = COMMON_REG_QUEUE_DEVICE_HIGH,
    [VIRTIO_PCI_COMMON_Q_RESET] = COMMON_REG_QUEUE_RESET,
};

/* ---- The common configuration ---- */

static CommonReg common_reg(unsigned offset)
{
    return offset < G_N_ELEMENTS(common_regs_at) ? common_regs_at[offset] : COMMON_REG_NONE;
}

static uint32_t common_read(VirtIOPCI *vp, unsigned offset)
{
    VirtQueue *vq = common_regs_queue(&vp->regs, vp->vdev);

    switch (offset) {
    case VIRTIO_PCI_COMMON_MSIX:
        return vp->config_vector;
    case VIRTIO_PCI_COMMON_NUMQ:
        return vp->vdev->num_queues;
    case VIRTIO_PCI_COMMON_STATUS:
        return vp->vdev->status;
    case VIRTIO_PCI_COMMON_CFGGENERATION:
        return (uint8_t)vp->vdev->config_generation;
    case VIRTIO_PCI_COMMON_Q_MSIX:
        return vq ? vq->vector : VIRTIO_NO_VECTOR;
    case VIRTIO_PCI_COMMON_Q_NOFF:
        return vq ? vq->index : 0;
    default:
        return common_regs_read(&vp->regs, vp->vdev, common_reg(offset));
    }
}

static void common_write(VirtIOPCI *vp, unsigned offset, uint32_t value)
{
    switch (offset) {
    case VIRTIO_PCI_COMMON_MSIX:
        virtio_pci_set_config_vector(vp, value);
        break;
    case VIRTIO_PCI_COMMON_STATUS:
        virtio_pci_write_status(vp, value);
        break;
    case VIRTIO_PCI_COMMON_Q_MSIX:
        virtio_pci_set_queue_vector(vp, common_regs_queue(&vp->regs, vp->vdev), value);
        break;
    default:
        common_regs_write(&vp->regs, vp->vdev, common_reg(offset), value);
    }
}

/* ---- The BAR ---- */

static unsigned notify_stride(const VirtIOPCI *vp)
{
    return vp->conf->page_per_vq ? STRUCTURE_SIZE : sizeof(uint32_t);
}

static void kick(VirtIOPCI *vp, uint64_t offset)
{
    uint64_t index = offset / notify_stride(vp);
    /* With no size to match, the kernel need not decode the instruction. */
    Doorbell where = { .addr = vp->modern_bar.addr + NOTIFY_OFFSET + index * notify_stride(vp) };

    if (index >= vp->vdev->num_queues) {
        return;
    }
    virtqueue_kick(&vp->vdev->vqs[index]);
    if (vp->conf->ioeventfd && vp->modern_bar.bus) {
        doorbell_register(&vp->queues[index].modern_doorbell, &vp->vdev->vqs[index], where);
    }
}

static uint64_t modern_read(IoRegion *region, uint64_t offset, unsigned size)
{
    VirtIOPCI *vp = container_of(region, VirtIOPCI, modern_bar);
    uint64_t value = 0;

    if (offset < ISR_OFFSET) {
        value = common_read(vp, offset);
        if (size == sizeof(uint64_t)) {
            value |= (uint64_t)common_read(vp, offset + sizeof(uint32_t)) << WORD_BITS;
        }
    } else if (offset == ISR_OFFSET) {
        value = virtio_pci_read_isr(vp);
    } else if (offset >= DEVICE_OFFSET && offset < NOTIFY_OFFSET) {
        virtio_config_read(vp->vdev, offset - DEVICE_OFFSET, &value, size);
    }
    return value;
}

static void modern_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    VirtIOPCI *vp = container_of(region, VirtIOPCI, modern_bar);

    if (offset >= NOTIFY_OFFSET) {
        kick(vp, offset - NOTIFY_OFFSET);
    } else if (offset >= DEVICE_OFFSET) {
        virtio_config_write(vp->vdev, offset - DEVICE_OFFSET, &value, size);
    } else if (offset < ISR_OFFSET) {
        common_write(vp, offset, value);
        if (size == sizeof(uint64_t)) {
            common_write(vp, offset + sizeof(uint32_t), value >> WORD_BITS);
        }
    }
}

/* ---- The capabilities ---- */

void virtio_pci_window_access(VirtIOPCI *vp, unsigned offset, unsigned size, bool write)
{
    PCIDevice *pci = vp->pci;
    unsigned cap = vp->window_cap, bar = pci_get(pci, cap + VIRTIO_PCI_CAP_BAR, 1);
    uint32_t at = pci_get(pci, cap + VIRTIO_PCI_CAP_OFFSET, 4);
    uint32_t length = pci_get(pci, cap + VIRTIO_PCI_CAP_LENGTH, 4);
    IoRegion *region = bar < PCI_STD_NUM_BARS ? pci->bars[bar].region : NULL;

    if (!vp->modern || !pci_touches(offset, size, cap + WINDOW_DATA, sizeof(uint32_t))) {
        return;
    }
    if (!region || !is_power_of_2(length) || length > sizeof(uint32_t) || at % length ||
        at >= region->size) {
        return;
    }
    if (write) {
        region->write(region, at, length, pci_get(pci, cap + WINDOW_DATA, length));
    } else {
        pci_set(pci, cap + WINDOW_DATA, length, region->read(region, at, length));
    }
}

static unsigned add_capability(PCIDevice *pci, uint8_t type, unsigned size)
{
    unsigned cap = pci_add_capability(pci, PCI_CAP_ID_VNDR, size);

    pci_set(pci, cap + VIRTIO_PCI_CAP_LEN, 1, size);
    pci_set(pci, cap + VIRTIO_PCI_CAP_CFG_TYPE, 1, type);
    return cap;
}

static unsigned add_structure(PCIDevice *pci, uint8_t type, uint32_t offset, uint32_t length)
{
    unsigned cap =
        add_capability(pci, type,
                       type == VIRTIO_PCI_CAP_NOTIFY_CFG ? sizeof(struct virtio_pci_notify_cap)
                                                         : sizeof(struct virtio_pci_cap));

    pci_set(pci, cap + VIRTIO_PCI_CAP_BAR, 1, VIRTIO_PCI_MODERN_BAR);
    pci_set(pci, cap + VIRTIO_PCI_CAP_OFFSET, 4, offset);
    pci_set(pci, cap + VIRTIO_PCI_CAP_LENGTH, 4, length);
    return cap;
}

void virtio_pci_modern_init(VirtIOPCI *vp)
{
    PCIDevice *pci = vp->pci;
    uint32_t doorbells = ALIGN_UP(vp->vdev->num_queues * notify_stride(vp), STRUCTURE_SIZE);
    unsigned cap;

    vp->modern_bar =
        (IoRegion){ BIT(g_bit_storage(NOTIFY_OFFSET + doorbells - 1)), modern_read, modern_write };
    pci_add_bar(pci, VIRTIO_PCI_MODERN_BAR,
                PCI_BASE_ADDRESS_MEM_TYPE_64 | PCI_BASE_ADDRESS_MEM_PREFETCH, &vp->modern_bar);

    add_structure(pci, VIRTIO_PCI_CAP_COMMON_CFG, COMMON_OFFSET, STRUCTURE_SIZE);
    add_structure(pci, VIRTIO_PCI_CAP_ISR_CFG, ISR_OFFSET, STRUCTURE_SIZE);
    add_structure(pci, VIRTIO_PCI_CAP_DEVICE_CFG, DEVICE_OFFSET, STRUCTURE_SIZE);
    cap = add_structure(pci, VIRTIO_PCI_CAP_NOTIFY_CFG, NOTIFY_OFFSET, doorbells);
    pci_set(pci, cap + VIRTIO_PCI_NOTIFY_CAP_MULT, 4, notify_stride(vp));

    cap = add_capability(pci, VIRTIO_PCI_CAP_PCI_CFG, sizeof(struct virtio_pci_cfg_cap));
    pci_allow(pci, cap + VIRTIO_PCI_CAP_BAR, 1, UINT8_MAX);
    pci_allow(pci, cap + VIRTIO_PCI_CAP_OFFSET, 4, UINT32_MAX);
    pci_allow(pci, cap + VIRTIO_PCI_CAP_LENGTH, 4, UINT32_MAX);
    pci_allow(pci, cap + WINDOW_DATA, 4, UINT32_MAX);
    vp->window_cap = cap;
}
