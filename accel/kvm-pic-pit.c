/*
 * KVM's own 8259 interrupt controllers and 8254 timer, for the PC boards.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "kvm-internal.h"

static void pic_state(const Kvm *kvm, uint32_t id, StateIO *s)
{
    struct kvm_irqchip chip = { .chip_id = id };

    if (!s->loading && ioctl(kvm->vm_fd, KVM_GET_IRQCHIP, &chip) < 0) {
        state_fail(s, "cannot read the PIC: %s", strerror(errno));
    }
    STATE_FIELD(s, chip.chip.pic);
    if (chip.chip.pic.priority_add >= PIC_PINS) {
        state_fail(s, "the PIC's priorities are rotated by %u", chip.chip.pic.priority_add);
    }
    if (s->loading && state_ok(s) && ioctl(kvm->vm_fd, KVM_SET_IRQCHIP, &chip) < 0) {
        state_fail(s, "KVM refuses the PIC: %s", strerror(errno));
    }
}

static void pit_state(const Kvm *kvm, StateIO *s)
{
    struct kvm_pit_state2 pit = { 0 };

    if (!s->loading && ioctl(kvm->vm_fd, KVM_GET_PIT2, &pit) < 0) {
        state_fail(s, "cannot read the PIT: %s", strerror(errno));
    }
    STATE_FIELD(s, pit);
    if (s->loading && state_ok(s) && ioctl(kvm->vm_fd, KVM_SET_PIT2, &pit) < 0) {
        state_fail(s, "KVM refuses the PIT: %s", strerror(errno));
    }
}

static void both_state(void *kvm, StateIO *s)
{
    pic_state(kvm, KVM_IRQCHIP_PIC_MASTER, s);
    pic_state(kvm, KVM_IRQCHIP_PIC_SLAVE, s);
    pit_state(kvm, s);
}

void kvm_pic_pit_state(Machine *machine, StateIO *s)
{
    both_state(machine->accel_state, s);
}

bool kvm_pic_pit_reset(Machine *machine, bool catch_up, Error **errp)
{
    /* Guests calibrate their clocks through the speaker's port. */
    struct kvm_pit_config config = { .flags = KVM_PIT_SPEAKER_DUMMY };
    struct kvm_reinject_control discard = { .pit_reinject = false };
    Kvm *kvm = machine->accel_state;
    StateIO s = { .loading = true, .data = kvm->pic_pit_reset_state };

    if (s.data) {
        state_load(both_state, kvm, 1, &s);
        error_propagate(errp, s.error);
        return state_ok(&s);
    }
    kvm->pic_pit_reset_state = g_byte_array_new();
    return kvm_call(kvm->vm_fd, KVM_CREATE_PIT2, &config, errp) &&
           (catch_up || kvm_call(kvm->vm_fd, KVM_REINJECT_CONTROL, &discard, errp)) &&
           kvm_irq_connect_pic(kvm, errp) &&
           state_save(both_state, kvm, kvm->pic_pit_reset_state, errp);
}
