/*
 * Interrupts and doorbells through KVM: the IOAPIC's pins, MSI, irqfd and ioeventfd.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "kvm-internal.h"

#define PIC_CASCADE_PIN 2
/* The routing table has the IOAPIC's pins, then the PIC's, then MSI. */
#define FIXED_ROUTES (X86_IOAPIC_PINS + X86_ISA_IRQS)

static int vm_ioctl(const Kvm *kvm, unsigned long request, void *arg)
{
    return ioctl(kvm->vm_fd, request, arg) < 0 ? -errno : 0;
}

/* A guest that does not know of the PIC never masks it. So its pins get lines that nothing raises.
 */
bool kvm_irq_init(Kvm *kvm, Error **errp)
{
    struct kvm_irq_routing *routing =
        g_malloc0(sizeof(*routing) + (FIXED_ROUTES + KVM_MAX_ROUTES) * sizeof(*routing->entries));

    kvm->routing = routing;
    for (unsigned pin = 0; pin < X86_IOAPIC_PINS; pin++) {
        routing->entries[routing->nr++] = (struct kvm_irq_routing_entry){
            .gsi = pin,
            .type = KVM_IRQ_ROUTING_IRQCHIP,
            .u.irqchip = { .irqchip = KVM_IRQCHIP_IOAPIC, .pin = pin },
        };
    }
    for (unsigned irq = 0; irq < X86_ISA_IRQS; irq++) {
        routing->entries[routing->nr++] = (struct kvm_irq_routing_entry){
            .gsi = X86_IOAPIC_PINS + irq,
            .type = KVM_IRQ_ROUTING_IRQCHIP,
            .u.irqchip = { irq < PIC_PINS ? KVM_IRQCHIP_PIC_MASTER : KVM_IRQCHIP_PIC_SLAVE,
                           irq % PIC_PINS },
        };
    }
    return kvm_call(kvm->vm_fd, KVM_CREATE_IRQCHIP, 0, errp) &&
           kvm_call(kvm->vm_fd, KVM_SET_GSI_ROUTING, routing, errp);
}

bool kvm_irq_connect_pic(Kvm *kvm, Error **errp)
{
    struct kvm_irq_routing_entry *entries = kvm->routing->entries;

    entries[0].u.irqchip.pin = X86_TIMER_PIN;
    entries[X86_TIMER_PIN].u.irqchip.pin = 0;
    for (unsigned irq = 0; irq < X86_ISA_IRQS; irq++) {
        if (irq != PIC_CASCADE_PIN) {
            entries[X86_IOAPIC_PINS + irq].gsi = irq;
        }
    }
    return kvm_call(kvm->vm_fd, KVM_SET_GSI_ROUTING, kvm->routing, errp);
}

void kvm_set_irq(Machine *machine, unsigned gsi, bool level)
{
    struct kvm_irq_level line = { .irq = gsi, .level = level };

    vm_ioctl(machine->accel_state, KVM_IRQ_LINE, &line);
}

/* The guest chose the message, so it is no error if no APIC takes it. */
void kvm_signal_msi(Machine *machine, MsiMessage msg)
{
    struct kvm_msi msi = { .address_lo = msg.addr, .address_hi = msg.addr >> 32, .data = msg.data };

    vm_ioctl(machine->accel_state, KVM_SIGNAL_MSI, &msi);
}

int kvm_set_ioeventfd(Machine *machine, const Doorbell *doorbell, int fd, bool assign)
{
    struct kvm_ioeventfd event = {
        .datamatch = doorbell->match ? doorbell->value : 0,
        .addr = doorbell->addr,
        .len = doorbell->size,
        .fd = fd,
        .flags = (doorbell->match ? KVM_IOEVENTFD_FLAG_DATAMATCH : 0) |
                 (doorbell->port ? KVM_IOEVENTFD_FLAG_PIO : 0) |
                 (assign ? 0 : KVM_IOEVENTFD_FLAG_DEASSIGN),
    };

    return vm_ioctl(machine->accel_state, KVM_IOEVENTFD, &event);
}

/* A route's number is its GSI, and its place in the table. */
int kvm_msi_route_update(Machine *machine, int route, MsiMessage msg)
{
    const Kvm *kvm = machine->accel_state;
    struct kvm_irq_routing_entry *entry = &kvm->routing->entries[route];
    struct kvm_irq_routing_entry old = *entry;
    struct kvm_irq_routing_msi msi = {
        .address_lo = msg.addr,
        .address_hi = msg.addr >> 32,
        .data = msg.data,
    };
    int ret;

    if (entry->type == KVM_IRQ_ROUTING_MSI && entry->u.msi.address_lo == msi.address_lo &&
        entry->u.msi.address_hi == msi.address_hi && entry->u.msi.data == msi.data) {
        return 0;
    }
    *entry = (struct kvm_irq_routing_entry){ route, KVM_IRQ_ROUTING_MSI, .u.msi = msi };
    ret = vm_ioctl(kvm, KVM_SET_GSI_ROUTING, kvm->routing);
    if (ret < 0) {
        *entry = old;
    }
    return ret;
}

int kvm_msi_route_add(Machine *machine, MsiMessage msg)
{
    const Kvm *kvm = machine->accel_state;
    GArray *unused = kvm->free_routes;
    bool reuse = unused->len;
    int route, ret;

    if (!reuse && kvm->routing->nr == FIXED_ROUTES + KVM_MAX_ROUTES) {
        return -ENOSPC;
    }
    route = reuse ? g_array_index(unused, int, unused->len - 1) : (int)kvm->routing->nr++;
    ret = kvm_msi_route_update(machine, route, msg);
    if (ret < 0) {
        kvm->routing->nr -= !reuse;
        return ret;
    }
    g_array_set_size(unused, unused->len - reuse);
    return route;
}

/* With no irqfd on it the entry does no harm, so it stays until it is used again. */
void kvm_msi_route_del(Machine *machine, int route)
{
    const Kvm *kvm = machine->accel_state;

    g_array_append_val(kvm->free_routes, route);
}

int kvm_set_irqfd(Machine *machine, int route, int fd, bool assign)
{
    struct kvm_irqfd irqfd = {
        .fd = fd,
        .gsi = route,
        .flags = assign ? 0 : KVM_IRQFD_FLAG_DEASSIGN,
    };

    return vm_ioctl(machine->accel_state, KVM_IRQFD, &irqfd);
}
