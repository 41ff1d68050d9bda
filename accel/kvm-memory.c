/*
 * KVM's memory slots and their dirty log. A window's index is the number of its slot.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "kvm-internal.h"

static Kvm *kvm_of(MemoryListener *listener)
{
    return container_of(listener, Kvm, listener);
}

/* A vCPU cannot write to ROM, so there is nothing to log. */
static bool set_slot(MemoryListener *listener, unsigned index, Error **errp)
{
    const Kvm *kvm = kvm_of(listener);
    const MemoryWindow *window = kvm->machine->windows->pdata[index];
    uint32_t ram_flags = kvm->machine->dirty_log ? KVM_MEM_LOG_DIRTY_PAGES : 0;
    struct kvm_userspace_memory_region slot = {
        .slot = index,
        .flags = window->block->rom ? KVM_MEM_READONLY : ram_flags,
        .guest_phys_addr = window->region.addr,
        .memory_size = window->trapped ? 0 : window->region.size,
        .userspace_addr = (uintptr_t)window->region.host,
    };

    return kvm_call(kvm->vm_fd, KVM_SET_USER_MEMORY_REGION, &slot, errp);
}

static bool set_log(MemoryListener *listener, const DirtyLog *log, Error **errp)
{
    const GPtrArray *windows = kvm_of(listener)->machine->windows;

    for (unsigned i = 0; i < windows->len; i++) {
        if (!((MemoryWindow *)windows->pdata[i])->block->rom && !set_slot(listener, i, errp)) {
            return false;
        }
    }
    return true;
}

/* A window of RAM starts at a whole byte of the log. */
static bool sync_slot(const Kvm *kvm, unsigned index, const GuestRegion *region,
                      const DirtyLog *log, Error **errp)
{
    uint64_t bytes = DIV_ROUND_UP(region->size >> GUEST_PAGE_BITS, CHAR_BIT);
    uint8_t *merged = log->bits + (region->addr >> GUEST_PAGE_BITS) / CHAR_BIT;
    g_autofree uint8_t *bits = g_malloc0(ALIGN_UP(bytes, sizeof(long)));
    struct kvm_dirty_log request = { .slot = index, .dirty_bitmap = bits };

    if (!kvm_call(kvm->vm_fd, KVM_GET_DIRTY_LOG, &request, errp)) {
        return false;
    }
    for (uint64_t i = 0; i < bytes; i++) {
        if (bits[i]) {
            atomic_or(&merged[i], bits[i]);
        }
    }
    return true;
}

static bool sync_log(MemoryListener *listener, const DirtyLog *log, Error **errp)
{
    const Kvm *kvm = kvm_of(listener);

    for (unsigned i = 0; i < kvm->machine->windows->len; i++) {
        const MemoryWindow *window = kvm->machine->windows->pdata[i];

        if (!window->block->rom && !sync_slot(kvm, i, &window->region, log, errp)) {
            return false;
        }
    }
    return true;
}

bool kvm_memory_init(Kvm *kvm, Error **errp)
{
    kvm->listener = (MemoryListener){
        .window_changed = set_slot,
        .set_log = set_log,
        .sync_log = sync_log,
    };
    return memory_listen(kvm->machine, &kvm->listener, errp);
}
