/*
 * The KVM accelerator: the life of the VM.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "accel/accel.h"
#include "kvm-internal.h"
#include "util/fd-limit.h"

#include <cpuid.h>
#include <fcntl.h>

#define KVM_DEVICE "/dev/kvm"
#define CPUID_VMX BIT(5) /* leaf 1, ECX */
#define CPUID_SVM BIT(2) /* leaf 0x80000001, ECX */
#define KVM_OWN_FDS 2

static bool cpu_has(unsigned leaf, uint32_t ecx_bit)
{
    unsigned eax, ebx, ecx, edx;

    return __get_cpuid(leaf, &eax, &ebx, &ecx, &edx) && (ecx & ecx_bit);
}

static int kvm_open(Error **errp)
{
    int fd = open(KVM_DEVICE, O_RDWR | O_CLOEXEC);
    int code = errno;

    if (fd < 0) {
        error_set(errp, code, "KVM is not available: cannot open " KVM_DEVICE);
        error_append_hint(errp, code == EACCES || code == EPERM
                                    ? "join the group that owns " KVM_DEVICE ", usually \"kvm\""
                                    : "load the module kvm_intel or kvm_amd; in a container, "
                                      "pass " KVM_DEVICE " in");
    }
    return fd;
}

static bool kvm_probe(Machine *machine, Error **errp)
{
    AUTO_CLOSE int fd = -1;

    /* Some hosts have a /dev/kvm all the same. It takes a stock kernel, which then hangs. */
    if (!cpu_has(1, CPUID_VMX) && !cpu_has(LEAF_AMD_FEATURES, CPUID_SVM)) {
        error_set(
            errp, 0,
            "KVM is not available: this host has no hardware virtualization behind " KVM_DEVICE
            " (no vmx or svm CPU flag)");
        error_append_hint(errp, "turn on VT-x or AMD-V in the firmware, or nested virtualization "
                                "in the hypervisor");
        error_append_hint(errp, "exports, \"explain\" and -accel qtest need no KVM");
        return false;
    }
    fd = kvm_open(errp);
    return fd >= 0 && kvm_cpuid_probe(fd, errp);
}

static bool kvm_check_extensions(const Kvm *kvm, Error **errp)
{
#define NEEDED(capability)                                                                         \
    {                                                                                              \
        capability, #capability                                                                    \
    }
    static const struct {
        long number;
        const char *name;
    } needed[] = {
        NEEDED(KVM_CAP_IRQCHIP), NEEDED(KVM_CAP_SIGNAL_MSI),     NEEDED(KVM_CAP_IOEVENTFD),
        NEEDED(KVM_CAP_IRQFD),   NEEDED(KVM_CAP_IMMEDIATE_EXIT), NEEDED(KVM_CAP_ADJUST_CLOCK),
    };
#undef NEEDED
    unsigned max_vcpus = kvm_extension(kvm, KVM_CAP_MAX_VCPUS);

    for (unsigned i = 0; i < G_N_ELEMENTS(needed); i++) {
        if (!kvm_extension(kvm, needed[i].number)) {
            return error_setg(errp, "this kernel's KVM lacks %s", needed[i].name);
        }
    }
    if (kvm->machine->smp.cpus > max_vcpus) {
        return error_setg(errp, "-smp: this kernel's KVM runs %u vCPUs at most", max_vcpus);
    }
    return true;
}

/* Before there are vCPUs. */
static bool kvm_configure_vm(const Kvm *kvm, Error **errp)
{
    uint64_t identity_map = X86_ACCEL_PAGES;
    struct kvm_enable_cap no_pmu = {
        .cap = KVM_CAP_PMU_CAPABILITY,
        .args = { KVM_PMU_CAP_DISABLE },
    };

    if (!kvm->machine->cpu->pmu && (kvm_extension(kvm, no_pmu.cap) & KVM_PMU_CAP_DISABLE) &&
        !kvm_call(kvm->vm_fd, KVM_ENABLE_CAP, &no_pmu, errp)) {
        return false;
    }
    return kvm_call(kvm->vm_fd, KVM_SET_IDENTITY_MAP_ADDR, &identity_map, errp) &&
           kvm_call(kvm->vm_fd, KVM_SET_TSS_ADDR, X86_ACCEL_PAGES + GUEST_PAGE_SIZE, errp);
}

static bool kvm_create_vm(Kvm *kvm, Error **errp)
{
    kvm->fd = kvm_open(errp);
    if (kvm->fd < 0) {
        return false;
    }
    do {
        kvm->vm_fd = ioctl(kvm->fd, KVM_CREATE_VM, 0);
    } while (kvm->vm_fd < 0 && errno == EINTR);
    return kvm_result(kvm->vm_fd, "KVM_CREATE_VM", errp) && kvm_check_extensions(kvm, errp) &&
           kvm_configure_vm(kvm, errp);
}

static void kvm_stop(Machine *machine)
{
    Kvm *kvm = machine->accel_state;

    if (!kvm) {
        return;
    }
    kvm_vcpus_stop(kvm);
    memory_unlisten(machine, &kvm->listener);
    close_fd(&kvm->vm_fd);
    close_fd(&kvm->fd);
    fd_limit_release(kvm->fds_reserved);
    g_clear_pointer(&kvm->reset_state, g_byte_array_unref);
    g_clear_pointer(&kvm->pic_pit_reset_state, g_byte_array_unref);
    g_array_unref(kvm->free_routes);
    g_array_unref(kvm->msrs);
    g_clear_pointer(&kvm->features, g_array_unref);
    g_clear_pointer(&kvm->guest_features, g_array_unref);
    g_free(kvm->routing);
    g_clear_pointer(&machine->accel_state, g_free);
}

static bool kvm_start(Machine *machine, Error **errp)
{
    unsigned fds = KVM_OWN_FDS + machine->smp.cpus;
    Kvm *kvm;

    if (!fd_limit_reserve(fds, errp)) {
        return false;
    }
    kvm = g_new(Kvm, 1);
    *kvm = (Kvm){
        .machine = machine,
        .fd = -1,
        .vm_fd = -1,
        .fds_reserved = fds,
        .msrs = g_array_new(false, false, sizeof(uint32_t)),
        .free_routes = g_array_new(false, false, sizeof(int)),
        .resumed = PTHREAD_COND_INITIALIZER,
        .paused = PTHREAD_COND_INITIALIZER,
    };
    machine->accel_state = kvm;
    if (kvm_create_vm(kvm, errp) && kvm_cpuid_init(kvm, errp) && kvm_memory_init(kvm, errp) &&
        kvm_irq_init(kvm, errp) && kvm_vcpus_start(kvm, errp) && kvm_state_init(kvm, errp)) {
        return true;
    }
    kvm_stop(machine);
    return false;
}

const AccelOps kvm_accel = {
    .name = "kvm",
    .has_cpus = true,
    .probe = kvm_probe,
    .start = kvm_start,
    .stop = kvm_stop,
    .set_running = kvm_set_running,
    .reset = kvm_reset,
    .set_irq = kvm_set_irq,
    .signal_msi = kvm_signal_msi,
    .set_ioeventfd = kvm_set_ioeventfd,
    .msi_route_add = kvm_msi_route_add,
    .msi_route_update = kvm_msi_route_update,
    .msi_route_del = kvm_msi_route_del,
    .set_irqfd = kvm_set_irqfd,
    .host_cpu = kvm_host_cpu,
    .cpu_thread = kvm_cpu_thread,
    .describe = kvm_describe,
    .list_features = kvm_list_features,
    .check_features = kvm_check_features,
    .set_throttle = kvm_set_throttle,
    .state = kvm_state,
    .pic_pit_reset = kvm_pic_pit_reset,
    .pic_pit_state = kvm_pic_pit_state,
};
