/*
 * How a virtio PCI function interrupts its driver: MSI-X, or the ISR and INTx.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/interrupts.h"
#include "virtio-pci-internal.h"

void virtio_pci_update_intx(VirtIOPCI *vp)
{
    pci_set_intx(vp->pci, load_relaxed(&vp->isr) && !msix_enabled(vp->pci));
}

static void intx_work_fn(Work *work)
{
    virtio_pci_update_intx(container_of(work, VirtIOPCI, intx_work));
}

uint8_t virtio_pci_read_isr(VirtIOPCI *vp)
{
    /* The driver's look at the rings comes after this; pairs with notify_queue(). */
    uint8_t isr = atomic_swap(&vp->isr, 0);

    virtio_pci_update_intx(vp);
    return isr;
}

static void notify_queue(VirtQueue *vq)
{
    VirtIOPCI *vp = vq->vdev->transport_state;

    if (unlikely(!msix_enabled(vp->pci))) {
        atomic_or(&vp->isr, VIRTIO_PCI_ISR_QUEUE); /* pairs with virtio_pci_read_isr() */
        main_loop_post(&vp->intx_work);
        return;
    }
    /*
     * Windows polls the ISR while it writes a crash dump, MSI-X or not. Other drivers never clear
     * the bit, so the queues only ever read this cache line.
     */
    if (unlikely(!(load_relaxed(&vp->isr) & VIRTIO_PCI_ISR_QUEUE))) {
        atomic_or(&vp->isr, VIRTIO_PCI_ISR_QUEUE);
    }
    msix_notify(vp->pci, load_relaxed(&vq->vector));
}

static void notify_config(VirtIODevice *vdev)
{
    VirtIOPCI *vp = vdev->transport_state;

    atomic_or(&vp->isr, VIRTIO_PCI_ISR_CONFIG);
    if (msix_enabled(vp->pci)) {
        msix_notify(vp->pci, vp->config_vector);
    }
    virtio_pci_update_intx(vp);
}

/*
 * A backend's eventfd goes straight to the accelerator while its vector is unmasked, and through
 * the main loop and notify_queue() otherwise. It keeps its count while it has neither reader, and
 * each looks at the count when it takes over, so no interrupt is lost in between.
 */
static void route_calls(VirtQueue *vq)
{
    VirtIOPCI *vp = vq->vdev->transport_state;
    VirtIOPCIQueue *queue = &vp->queues[vq->index];
    Machine *machine = vp->pci->dev.machine;
    int route = vq->call_fd < 0 ? -1 : msix_route(vp->pci, vq->vector);

    if (queue->irqfd >= 0 && (queue->irqfd != vq->call_fd || queue->route != route)) {
        machine_set_irqfd(machine, queue->route, queue->irqfd, false);
        queue->irqfd = -1;
    }
    if (queue->irqfd < 0 && route >= 0 &&
        machine_set_irqfd(machine, route, vq->call_fd, true) == 0) {
        queue->irqfd = vq->call_fd;
        queue->route = route;
    }
    virtio_relay_calls(vq, vq->call_fd >= 0 && queue->irqfd < 0);
}

const VirtIOTransportOps virtio_pci_transport_ops = {
    .notify = notify_queue,
    .notify_config = notify_config,
    .call_fd_changed = route_calls,
};

void virtio_pci_route_changed(VirtIOPCI *vp, unsigned vector)
{
    /* Only a vhost device has call fds. */
    for (unsigned i = 0; vp->vdev->ops->start_rings && i < vp->vdev->num_queues; i++) {
        uint16_t now = vp->vdev->vqs[i].vector;

        /* The reset of a queue takes its vector away, and may leave its irqfd behind. */
        if (now == vector || (now == VIRTIO_NO_VECTOR && vp->queues[i].irqfd >= 0)) {
            route_calls(&vp->vdev->vqs[i]);
        }
    }
}

static uint16_t usable_vector(const VirtIOPCI *vp, uint16_t vector)
{
    return vector < vp->conf->vectors ? vector : VIRTIO_NO_VECTOR;
}

void virtio_pci_set_config_vector(VirtIOPCI *vp, uint16_t vector)
{
    vp->config_vector = usable_vector(vp, vector);
}

void virtio_pci_set_queue_vector(VirtIOPCI *vp, VirtQueue *vq, uint16_t vector)
{
    if (vq) {
        store_relaxed(&vq->vector, usable_vector(vp, vector));
        route_calls(vq);
    }
}

void virtio_pci_irq_init(VirtIOPCI *vp)
{
    vp->config_vector = VIRTIO_NO_VECTOR;
    vp->intx_work.fn = intx_work_fn;
    for (unsigned i = 0; i < vp->vdev->num_queues; i++) {
        vp->queues[i].irqfd = -1;
    }
    pci_add_intx(vp->pci);
    if (!vp->conf->vectors) {
        return;
    }
    msix_init(vp->pci, vp->conf->vectors, VIRTIO_PCI_MSIX_BAR);
    /* A vhost device has its backend's call fds instead. */
    if (virtio_uses_iothreads(vp->vdev)) {
        vp->vdev->plan.fds +=
            msix_plan_irqfds(vp->pci, vp->vdev->busy_queues ?: vp->vdev->num_groups);
    }
}

void virtio_pci_irq_reset(VirtIOPCI *vp)
{
    vp->config_vector = VIRTIO_NO_VECTOR;
    store_relaxed(&vp->isr, 0);
    main_loop_cancel(&vp->intx_work);
    virtio_pci_update_intx(vp);
    msix_clear_pending(vp->pci);
}

/* After virtio_state(), which has the queues' vectors. */
void virtio_pci_irq_state(VirtIOPCI *vp, StateIO *s)
{
    STATE_FIELD(s, vp->config_vector);
    STATE_FIELD(s, vp->isr);
    if (!s->loading) {
        return;
    }
    if (vp->isr & ~(VIRTIO_PCI_ISR_QUEUE | VIRTIO_PCI_ISR_CONFIG)) {
        state_fail(s, "the ISR has unknown bits: 0x%x", vp->isr);
    }
    if (usable_vector(vp, vp->config_vector) != vp->config_vector) {
        state_fail(s, "the configuration has vector %u of %u", vp->config_vector,
                   vp->conf->vectors);
    }
    for (unsigned i = 0; i < vp->vdev->num_queues; i++) {
        uint16_t vector = vp->vdev->vqs[i].vector;

        if (usable_vector(vp, vector) != vector) {
            state_fail(s, "queue %u has vector %u of %u", i, vector, vp->conf->vectors);
        }
    }
    if (state_ok(s)) {
        virtio_pci_update_intx(vp);
    }
}
