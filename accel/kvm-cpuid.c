/*
 * Asks KVM what CPU it can give, and gives the vCPUs theirs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "kvm-internal.h"

/* It is read once, since the sandbox leaves no way to open /dev/kvm. */
static Cpuid supported;
static X86Host summary;

bool kvm_cpuid_probe(int fd, Error **errp)
{
    supported.count = CPUID_KVM_ENTRIES;
    if (!kvm_call(fd, KVM_GET_SUPPORTED_CPUID, &supported, errp)) {
        return false;
    }
    kvm_read_msr(fd, MSR_ARCH_CAPABILITIES, &supported.arch_capabilities);
    cpuid_switch(&supported, "tsc-deadline",
                 ioctl(fd, KVM_CHECK_EXTENSION, KVM_CAP_TSC_DEADLINE_TIMER) > 0);
    summary = cpuid_summary(&supported);
    return true;
}

const X86Host *kvm_host_cpu(void)
{
    return &summary;
}

bool kvm_cpuid_init(Kvm *kvm, Error **errp)
{
    const Machine *machine = kvm->machine;
    const GuestRegion *last = &machine->memory->regions[machine->memory->count - 1];

    if (!cpuid_build(&kvm->cpuid, &supported, machine->cpu, &machine->smp, last->addr + last->size,
                     errp)) {
        error_prepend(errp, "-cpu %s: ", machine->cpu->model->name);
        return false;
    }
    return true;
}

bool kvm_cpuid_set(const KvmVcpu *vcpu, Error **errp)
{
    Cpuid cpuid = vcpu->kvm->cpuid;

    cpuid_place(&cpuid, &vcpu->kvm->machine->smp, vcpu->index);
    return kvm_call(vcpu->fd, KVM_SET_CPUID2, &cpuid, errp);
}

void kvm_describe(Machine *machine, json_t *abi)
{
    const Kvm *kvm = machine->accel_state;

    cpuid_describe(&kvm->cpuid, machine->cpu, abi);
}
