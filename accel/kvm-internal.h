/*
 * What the files of the KVM accelerator share. Context: control, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "guest-cpuid.h"
#include "util/main-loop.h"

#include <sys/ioctl.h>

/*
 * The kernel takes the routing table whole at every change, so its size bounds that work. Only
 * vhost devices need routes: the others interrupt with KVM_SIGNAL_MSI.
 */
#define KVM_MAX_ROUTES 1024
#define PIC_PINS 8

#define MSR_ARCH_CAPABILITIES 0x10a
#define MSR_PERF_CAPABILITIES 0x345

typedef struct Kvm Kvm;

typedef struct KvmVcpu {
    Kvm *kvm;
    unsigned index;
    int fd;
    struct kvm_run *run;
    pthread_t thread;
    pid_t tid; /* 0 until the thread has run */
    bool has_thread;
    bool stuck; /* it has asked for the machine to stop, and cannot run before that */
} KvmVcpu;

struct Kvm {
    Machine *machine;
    int fd, vm_fd;
    unsigned fds_reserved;
    MemoryListener listener;
    Cpuid cpuid;            /* less what differs from vCPU to vCPU */
    GArray *msrs;           /* the indices of those that are saved */
    GArray *features;       /* kvm_msr_entry: the feature MSRs, as a new guest has them here */
    GArray *guest_features; /* and as this one has them */

    KvmVcpu *vcpus;
    unsigned num_vcpus;
    size_t run_size;
    bool running, quitting;
    unsigned in_guest; /* the vCPUs that have yet to see that .running is false */
    pthread_cond_t resumed, paused;
    unsigned throttle_percent;
    unsigned throttle_timer; /* ends the vCPUs' slice, or their rest */
    bool resting;

    struct kvm_irq_routing *routing;
    GArray *free_routes;

    uint64_t clock_ns;       /* kvmclock, which stands still while the machine is paused */
    GByteArray *reset_state; /* of the new VM */
    GByteArray *pic_pit_reset_state;
    bool pristine; /* it is still in that state */
};

/* An ioctl() whose failure is an error that names the request. */
#define kvm_call(fd, request, arg, errp) kvm_result(ioctl(fd, request, arg), #request, errp)

static inline bool kvm_result(int result, const char *request, Error **errp)
{
    return result >= 0 || error_setg_errno(errp, errno, "%s failed", request);
}

static inline int kvm_extension(const Kvm *kvm, long capability)
{
    return MAX(ioctl(kvm->vm_fd, KVM_CHECK_EXTENSION, capability), 0);
}

/* kvm-cpuid.c */
/* Before all else. @fd is /dev/kvm. */
bool kvm_cpuid_probe(int fd, Error **errp);
const X86Host *kvm_host_cpu(void);
bool kvm_cpuid_init(Kvm *kvm, Error **errp);
bool kvm_cpuid_set(const KvmVcpu *vcpu, Error **errp);
void kvm_describe(Machine *machine, json_t *abi);

/* kvm-features.c */
bool kvm_features_init(Kvm *kvm, Error **errp);
bool kvm_is_feature_msr(const Kvm *kvm, uint32_t index);
/* Fails unless a guest that has been told @value can run here. */
bool kvm_adopt_feature_msr(Kvm *kvm, uint32_t index, uint64_t value, Error **errp);
json_t *kvm_list_features(Machine *machine);
bool kvm_check_features(Machine *machine, json_t *features, Error **errp);

/* kvm-irq.c */
bool kvm_irq_init(Kvm *kvm, Error **errp);
/* From now on the ISA interrupts reach the PIC too. */
bool kvm_irq_connect_pic(Kvm *kvm, Error **errp);
void kvm_set_irq(Machine *machine, unsigned gsi, bool level);
void kvm_signal_msi(Machine *machine, MsiMessage msg);
int kvm_set_ioeventfd(Machine *machine, const Doorbell *doorbell, int fd, bool assign);
int kvm_msi_route_add(Machine *machine, MsiMessage msg);
int kvm_msi_route_update(Machine *machine, int route, MsiMessage msg);
void kvm_msi_route_del(Machine *machine, int route);
int kvm_set_irqfd(Machine *machine, int route, int fd, bool assign);

/* kvm-pic-pit.c */
bool kvm_pic_pit_reset(Machine *machine, bool catch_up, Error **errp);
void kvm_pic_pit_state(Machine *machine, StateIO *s);

/* kvm-memory.c */
bool kvm_memory_init(Kvm *kvm, Error **errp);

/* kvm-state.c */
/* Of a vCPU; or with /dev/kvm as @fd, the features that KVM supports. 0 if it fails. */
bool kvm_read_msr(int fd, uint32_t index, uint64_t *value);
bool kvm_state_init(Kvm *kvm, Error **errp);
void kvm_state(Machine *machine, StateIO *s);
void kvm_reset(Machine *machine);
void kvm_clock_stop(Kvm *kvm);
void kvm_clock_resume(Kvm *kvm);

/* kvm-vcpu.c */
bool kvm_vcpus_start(Kvm *kvm, Error **errp);
/* However far they came. Releases the BQL while it waits. */
void kvm_vcpus_stop(Kvm *kvm);
pid_t kvm_cpu_thread(Machine *machine, unsigned index);
void kvm_set_running(Machine *machine, bool running);
void kvm_set_throttle(Machine *machine, unsigned percent);
