/*
 * The vCPU threads: running, pausing, and the exits that KVM leaves to us.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/runstate.h"
#include "kvm-internal.h"

#include <signal.h>
#include <sys/mman.h>

/* Its only effect is that KVM_RUN returns. */
#define KICK_SIGNAL SIGUSR1
/* How long throttled vCPUs run between two rests. */
#define THROTTLE_SLICE_MS 10

static void kick_handler(int signal)
{
}

static void bus_access(IoBus *bus, uint64_t addr, uint8_t *data, unsigned size, bool is_write)
{
    /* What is left of an access that crosses a page can have any length. */
    unsigned step = is_power_of_2(size) ? size : 1;

    for (unsigned done = 0; done < size; done += step) {
        uint64_t value = 0;

        if (is_write) {
            memcpy(&value, data + done, step);
            iobus_write(bus, addr + done, step, value);
        } else {
            value = iobus_read(bus, addr + done, step);
            memcpy(data + done, &value, step);
        }
    }
}

static void vcpu_give_up(KvmVcpu *vcpu, RunRequest request)
{
    vcpu->stuck = true;
    runstate_request(request);
}

static void vcpu_report_failure(const KvmVcpu *vcpu)
{
    const struct kvm_run *run = vcpu->run;
    struct kvm_regs regs = { 0 };
    g_autofree char *why = NULL;

    if (run->exit_reason == KVM_EXIT_FAIL_ENTRY) {
        why = g_strdup_printf("the CPU refuses its state (reason 0x%llx)",
                              run->fail_entry.hardware_entry_failure_reason);
    } else if (run->exit_reason == KVM_EXIT_INTERNAL_ERROR) {
        why = g_strdup_printf("KVM cannot emulate what the guest did (suberror %u)",
                              run->internal.suberror);
    } else {
        why = g_strdup_printf("KVM exit %u is unknown", run->exit_reason);
    }
    ioctl(vcpu->fd, KVM_GET_REGS, &regs);
    error_report("vCPU %u has stopped at 0x%llx: %s", vcpu->index, regs.rip, why);
}

static void vcpu_handle_exit(KvmVcpu *vcpu)
{
    const Machine *machine = vcpu->kvm->machine;
    struct kvm_run *run = vcpu->run;

    switch (run->exit_reason) {
    case KVM_EXIT_IO:
        for (size_t i = 0; i < run->io.count; i++) {
            bus_access(machine->ports, run->io.port,
                       (uint8_t *)run + run->io.data_offset + i * run->io.size, run->io.size,
                       run->io.direction == KVM_EXIT_IO_OUT);
        }
        break;
    case KVM_EXIT_MMIO:
        bus_access(machine->mmio, run->mmio.phys_addr, run->mmio.data, run->mmio.len,
                   run->mmio.is_write);
        break;
    case KVM_EXIT_SHUTDOWN: /* a triple fault */
        vcpu_give_up(vcpu, RUN_REQUEST_RESET);
        break;
    default:
        vcpu_report_failure(vcpu);
        vcpu_give_up(vcpu, RUN_REQUEST_INTERNAL_ERROR);
    }
}

/*
 * Run until a kick. An access that we have served is complete only once KVM has been entered
 * again, so that is done even if a pause has been asked for; KVM_RUN then returns at once.
 */
static void vcpu_run(KvmVcpu *vcpu)
{
    while (!vcpu->stuck) {
        int code;

        bql_unlock();
        code = ioctl(vcpu->fd, KVM_RUN, 0) < 0 ? errno : 0;
        bql_lock();
        if (code == EINTR || code == EAGAIN) {
            return;
        }
        if (code) {
            error_report("vCPU %u has stopped: KVM_RUN failed: %s", vcpu->index, strerror(code));
            vcpu_give_up(vcpu, RUN_REQUEST_INTERNAL_ERROR);
        } else {
            vcpu_handle_exit(vcpu);
        }
    }
}

static void *vcpu_thread(void *opaque)
{
    KvmVcpu *vcpu = opaque;
    Kvm *kvm = vcpu->kvm;
    sigset_t kick;

    sigemptyset(&kick);
    sigaddset(&kick, KICK_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &kick, NULL);

    bql_lock();
    vcpu->tid = gettid();
    pthread_cond_broadcast(&kvm->paused);
    while (!kvm->quitting) {
        if (!kvm->running || kvm->resting || vcpu->stuck) {
            bql_wait(&kvm->resumed);
            continue;
        }
        kvm->in_guest++;
        vcpu_run(vcpu);
        if (!--kvm->in_guest) {
            pthread_cond_broadcast(&kvm->paused);
        }
    }
    bql_unlock();
    return NULL;
}

pid_t kvm_cpu_thread(Machine *machine, unsigned index)
{
    Kvm *kvm = machine->accel_state;

    while (!kvm->vcpus[index].tid) {
        bql_wait(&kvm->paused);
    }
    return kvm->vcpus[index].tid;
}

static void vcpus_kick(Kvm *kvm)
{
    for (unsigned i = 0; i < kvm->num_vcpus; i++) {
        /* The flag catches a vCPU that takes the signal just before it enters KVM. */
        store_release(&kvm->vcpus[i].run->immediate_exit, 1);
        pthread_kill(kvm->vcpus[i].thread, KICK_SIGNAL);
    }
}

static void vcpus_wake(Kvm *kvm)
{
    for (unsigned i = 0; i < kvm->num_vcpus; i++) {
        store_release(&kvm->vcpus[i].run->immediate_exit, 0);
    }
    pthread_cond_broadcast(&kvm->resumed);
}

static void vcpus_pause(Kvm *kvm)
{
    if (kvm->running) {
        kvm->running = false;
        vcpus_kick(kvm);
    }
    while (kvm->in_guest && !kvm->running) {
        bql_wait(&kvm->paused);
    }
}

static void vcpus_resume(Kvm *kvm)
{
    for (unsigned i = 0; i < kvm->num_vcpus; i++) {
        kvm->vcpus[i].stuck = false;
    }
    kvm->running = true;
    kvm->pristine = false;
    vcpus_wake(kvm);
}

static void set_resting(Kvm *kvm, bool resting)
{
    kvm->resting = resting;
    if (kvm->running) {
        (resting ? vcpus_kick : vcpus_wake)(kvm);
    }
}

static gboolean throttle_turn(void *opaque)
{
    Kvm *kvm = opaque;
    unsigned rest_ms =
        DIV_ROUND_UP(THROTTLE_SLICE_MS * kvm->throttle_percent, 100 - kvm->throttle_percent);

    set_resting(kvm, !kvm->resting);
    kvm->throttle_timer =
        g_timeout_add(kvm->resting ? rest_ms : THROTTLE_SLICE_MS, throttle_turn, kvm);
    return G_SOURCE_REMOVE;
}

void kvm_set_throttle(Machine *machine, unsigned percent)
{
    Kvm *kvm = machine->accel_state;

    kvm->throttle_percent = percent;
    if (!percent) {
        g_clear_handle_id(&kvm->throttle_timer, g_source_remove);
        set_resting(kvm, false);
    } else if (!kvm->throttle_timer) {
        throttle_turn(kvm);
    }
}

void kvm_set_running(Machine *machine, bool running)
{
    Kvm *kvm = machine->accel_state;

    if (running && !kvm->running) {
        kvm_clock_resume(kvm);
        vcpus_resume(kvm);
    } else if (!running) {
        bool was_running = kvm->running;

        vcpus_pause(kvm);
        if (was_running) {
            kvm_clock_stop(kvm);
        }
    }
}

static bool vcpu_start(KvmVcpu *vcpu, Error **errp)
{
    const Kvm *kvm = vcpu->kvm;
    g_autofree char *name = g_strdup_printf("CPU %u/KVM", vcpu->index);
    void *run;

    vcpu->fd = ioctl(kvm->vm_fd, KVM_CREATE_VCPU, x86_apic_id(&kvm->machine->smp, vcpu->index));
    if (!kvm_result(vcpu->fd, "KVM_CREATE_VCPU", errp)) {
        return false;
    }
    run = mmap(NULL, kvm->run_size, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu->fd, 0);
    if (run == MAP_FAILED) {
        return error_setg_errno(errp, errno, "cannot map vCPU %u", vcpu->index);
    }
    vcpu->run = run;
    vcpu->has_thread =
        kvm_cpuid_set(vcpu, errp) && thread_start(&vcpu->thread, name, vcpu_thread, vcpu, errp);
    return vcpu->has_thread;
}

bool kvm_vcpus_start(Kvm *kvm, Error **errp)
{
    const struct sigaction action = { .sa_handler = kick_handler, .sa_flags = SA_RESTART };
    int run_size = ioctl(kvm->fd, KVM_GET_VCPU_MMAP_SIZE, 0);

    if (!kvm_result(run_size, "KVM_GET_VCPU_MMAP_SIZE", errp)) {
        return false;
    }
    sigaction(KICK_SIGNAL, &action, NULL);
    kvm->run_size = run_size;
    kvm->vcpus = g_new(KvmVcpu, kvm->machine->smp.cpus);
    for (unsigned i = 0; i < kvm->machine->smp.cpus; i++) {
        kvm->vcpus[kvm->num_vcpus++] = (KvmVcpu){ .kvm = kvm, .index = i };
        if (!vcpu_start(&kvm->vcpus[i], errp)) {
            return false;
        }
    }
    return true;
}

void kvm_vcpus_stop(Kvm *kvm)
{
    vcpus_pause(kvm);
    kvm->quitting = true;
    pthread_cond_broadcast(&kvm->resumed);

    bql_unlock();
    for (unsigned i = 0; i < kvm->num_vcpus; i++) {
        KvmVcpu *vcpu = &kvm->vcpus[i];

        if (vcpu->has_thread) {
            pthread_join(vcpu->thread, NULL);
        }
        if (vcpu->run) {
            munmap(vcpu->run, kvm->run_size);
        }
        close_fd(&vcpu->fd);
    }
    bql_lock();
    g_clear_pointer(&kvm->vcpus, g_free);
    kvm->num_vcpus = 0;
}
