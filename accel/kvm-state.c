/*
 * The state that KVM keeps: vCPUs, interrupt controllers and clocks.
 *
 * KVM's own structures are stable, so they are saved as they are; the kernel checks them when they
 * are loaded. A reset loads the state that the VM had when it was new.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/runstate.h"
#include "kvm-internal.h"

#include <asm/processor-flags.h>

#define MAX_SAVED_MSRS 4096
#define MSRS_PER_CALL 255

#define MSR_TSC 0x10
#define MSR_FEATURE_CONTROL 0x3a
#define MSR_MISC_ENABLE 0x1a0
#define MSR_MTRR_DEFAULT_TYPE 0x2ff
#define MSR_AMD_TSC_RATIO 0xc0000104
#define MISC_ENABLE_FAST_STRINGS BIT(0)
#define MTRR_ON_AND_WRITE_BACK 0x806

/* KVM takes a rate this near to the host's for the same. */
#define TSC_TOLERANCE_PPM 250
#define MILLION 1000000
#define HZ_PER_KHZ 1000

#define SEGMENT_CODE 0xb
#define SEGMENT_DATA 0x3
#define SEGMENT_BUSY_TSS 0xb
#define TSS_LIMIT 0x67

typedef struct MsrRange {
    uint32_t first, last;
} MsrRange;

/* KVM keeps the MTRRs, but leaves them out of its list. */
static const MsrRange mtrrs[] = {
    { 0x200, 0x20f }, { 0x250, 0x250 }, { 0x258, 0x259 }, { 0x268, 0x26f }, { 0x2ff, 0x2ff },
};

/* Those of features that the guest does not have. */
static const MsrRange unused_msrs[] = {
    { 0x480, 0x493 },           /* VMX */
    { 0x40000000, 0x400001ff }, /* Hyper-V */
};

/* ---- MSRs ---- */

typedef struct MsrBatch {
    uint32_t count, padding;
    struct kvm_msr_entry entries[MSRS_PER_CALL];
} MsrBatch;

/* KVM stops at the first MSR that it refuses. Returns how many came before that one. */
static unsigned msrs_access(int fd, unsigned long request, struct kvm_msr_entry *entries,
                            unsigned count)
{
    unsigned done = 0;

    while (done < count) {
        MsrBatch batch = { .count = MIN(count - done, MSRS_PER_CALL) };
        int ret;

        memcpy(batch.entries, entries + done, batch.count * sizeof(*entries));
        ret = ioctl(fd, request, &batch);
        memcpy(entries + done, batch.entries, batch.count * sizeof(*entries));
        done += MAX(ret, 0);
        if (ret != (int)batch.count) {
            break;
        }
    }
    return done;
}

bool kvm_read_msr(int fd, uint32_t index, uint64_t *value)
{
    struct kvm_msr_entry entry = { .index = index };
    bool ok = msrs_access(fd, KVM_GET_MSRS, &entry, 1);

    *value = entry.data;
    return ok;
}

static void msr_keep_if_readable(Kvm *kvm, uint32_t index)
{
    for (size_t i = 0; i < G_N_ELEMENTS(unused_msrs); i++) {
        if (index >= unused_msrs[i].first && index <= unused_msrs[i].last) {
            return;
        }
    }
    /* They serve nested virtualization, but are not zero; the other vendor's KVM refuses that. */
    if (!x86_cpu_is_host(kvm->machine->cpu) &&
        (index == MSR_FEATURE_CONTROL || index == MSR_AMD_TSC_RATIO)) {
        return;
    }
    if (kvm_read_msr(kvm->vcpus[0].fd, index, &(uint64_t){ 0 })) {
        g_array_append_val(kvm->msrs, index);
    }
}

/* KVM's order is the one to load them in: it has the TSC before the TSC deadline. */
static bool msrs_list(Kvm *kvm, Error **errp)
{
    g_autofree struct kvm_msr_list *list =
        g_malloc0(sizeof(*list) + MAX_SAVED_MSRS * sizeof(*list->indices));

    list->nmsrs = MAX_SAVED_MSRS;
    if (!kvm_call(kvm->fd, KVM_GET_MSR_INDEX_LIST, list, errp)) {
        return false;
    }
    for (unsigned i = 0; i < list->nmsrs; i++) {
        msr_keep_if_readable(kvm, list->indices[i]);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(mtrrs); i++) {
        for (uint32_t index = mtrrs[i].first; index <= mtrrs[i].last; index++) {
            msr_keep_if_readable(kvm, index);
        }
    }
    return true;
}

/* Nothing is lost if KVM refuses a value that is there already, or a zero for an MSR it lacks. */
static void msrs_load(const KvmVcpu *vcpu, struct kvm_msr_entry *entries, unsigned count,
                      StateIO *s)
{
    for (unsigned i = 0; (i += msrs_access(vcpu->fd, KVM_SET_MSRS, entries + i, count - i)) < count;
         i++) {
        struct kvm_msr_entry current = { .index = entries[i].index };

        msrs_access(vcpu->fd, KVM_GET_MSRS, &current, 1);
        if (current.data != entries[i].data) {
            state_fail(s, "vCPU %u: KVM refuses 0x%llx for MSR 0x%x", vcpu->index, entries[i].data,
                       entries[i].index);
            return;
        }
    }
}

static GArray *msrs_read(const KvmVcpu *vcpu, StateIO *s)
{
    const GArray *indices = vcpu->kvm->msrs;
    GArray *msrs = g_array_new(true, true, sizeof(struct kvm_msr_entry));
    struct kvm_msr_entry *entries = (void *)g_array_set_size(msrs, indices->len)->data;
    unsigned got;

    for (unsigned i = 0; i < indices->len; i++) {
        entries[i].index = g_array_index(indices, uint32_t, i);
    }
    got = s->loading ? msrs->len : msrs_access(vcpu->fd, KVM_GET_MSRS, entries, msrs->len);
    if (got < msrs->len) {
        state_fail(s, "vCPU %u: cannot read MSR 0x%x", vcpu->index, entries[got].index);
    }
    return msrs;
}

/* A guest keeps the features that it came with, and KVM lets none change once it has run. */
static bool msr_is_loaded(Kvm *kvm, const struct kvm_msr_entry *entry, StateIO *s)
{
    bool resets = s->data == kvm->reset_state;

    return !kvm_is_feature_msr(kvm, entry->index) ||
           (!resets && state_ok(s) &&
            kvm_adopt_feature_msr(kvm, entry->index, entry->data, &s->error));
}

static void msrs_state(const KvmVcpu *vcpu, GArray *msrs, StateIO *s)
{
    uint32_t count = msrs->len, loaded = 0;
    struct kvm_msr_entry *entries;

    STATE_FIELD(s, count);
    if (count > MAX_SAVED_MSRS) {
        state_fail(s, "vCPU %u has %u MSRs, which is too many", vcpu->index, count);
        return;
    }
    entries = (void *)g_array_set_size(msrs, count)->data;
    for (unsigned i = 0; i < count; i++) {
        STATE_FIELD(s, entries[i].index);
        STATE_FIELD(s, entries[i].data);
        if (s->loading && msr_is_loaded(vcpu->kvm, &entries[i], s)) {
            entries[loaded++] = entries[i];
        }
    }
    if (state_ok(s)) {
        msrs_load(vcpu, entries, loaded, s);
    }
}

/* ---- Structures ---- */

typedef struct VcpuPart {
    const char *name;
    unsigned long get, set;
    long capability; /* 0 if every KVM has it */
} VcpuPart;

/*
 * In the order that loading needs. Reading the run state comes first, because it makes a vCPU take
 * a pending INIT or SIPI.
 */
static const VcpuPart vcpu_parts[] = {
    { "run state", KVM_GET_MP_STATE, KVM_SET_MP_STATE },
    { "registers", KVM_GET_REGS, KVM_SET_REGS },
    { "system registers", KVM_GET_SREGS, KVM_SET_SREGS },
    { "floating-point state", KVM_GET_XSAVE, KVM_SET_XSAVE },
    { "extended control registers", KVM_GET_XCRS, KVM_SET_XCRS, KVM_CAP_XCRS },
    { "debug registers", KVM_GET_DEBUGREGS, KVM_SET_DEBUGREGS },
};

static const VcpuPart vcpu_lapic = { "local APIC", KVM_GET_LAPIC, KVM_SET_LAPIC };
static const VcpuPart vcpu_events = { "pending events", KVM_GET_VCPU_EVENTS, KVM_SET_VCPU_EVENTS };

static void vcpu_part_state(const KvmVcpu *vcpu, const VcpuPart *part, StateIO *s)
{
    size_t size = _IOC_SIZE(part->get);
    g_autofree void *data = g_malloc0(size);
    bool exists = !part->capability || kvm_extension(vcpu->kvm, part->capability);

    if (exists && !s->loading && ioctl(vcpu->fd, part->get, data) < 0) {
        state_fail(s, "vCPU %u: cannot read its %s: %s", vcpu->index, part->name, strerror(errno));
    }
    state_bytes(s, data, size);
    if (exists && s->loading && state_ok(s) && ioctl(vcpu->fd, part->set, data) < 0) {
        state_fail(s, "vCPU %u: KVM refuses its %s: %s", vcpu->index, part->name, strerror(errno));
    }
}

static void vcpu_state(const KvmVcpu *vcpu, StateIO *s)
{
    g_autoptr(GArray) msrs = NULL;

    for (size_t i = 0; i < G_N_ELEMENTS(vcpu_parts); i++) {
        vcpu_part_state(vcpu, &vcpu_parts[i], s);
    }
    /* A timer that expires clears its deadline and interrupts the APIC. So that is read later. */
    msrs = msrs_read(vcpu, s);
    vcpu_part_state(vcpu, &vcpu_lapic, s);
    msrs_state(vcpu, msrs, s);
    vcpu_part_state(vcpu, &vcpu_events, s);
}

static void ioapic_state(const Kvm *kvm, StateIO *s)
{
    struct kvm_irqchip chip = { .chip_id = KVM_IRQCHIP_IOAPIC };

    if (!s->loading && ioctl(kvm->vm_fd, KVM_GET_IRQCHIP, &chip) < 0) {
        state_fail(s, "cannot read the IOAPIC: %s", strerror(errno));
    }
    state_bytes(s, &chip.chip.ioapic, sizeof(chip.chip.ioapic));
    if (chip.chip.ioapic.base_address != X86_IOAPIC_BASE) {
        state_fail(s, "the IOAPIC is at 0x%llx", chip.chip.ioapic.base_address);
    }
    if (s->loading && state_ok(s) && ioctl(kvm->vm_fd, KVM_SET_IRQCHIP, &chip) < 0) {
        state_fail(s, "KVM refuses the IOAPIC: %s", strerror(errno));
    }
}

/* ---- Clocks ---- */

void kvm_clock_stop(Kvm *kvm)
{
    struct kvm_clock_data clock;

    if (!ioctl(kvm->vm_fd, KVM_GET_CLOCK, &clock)) {
        kvm->clock_ns = clock.clock;
    }
}

static void clock_set(const Kvm *kvm)
{
    struct kvm_clock_data clock = { .clock = kvm->clock_ns };

    ioctl(kvm->vm_fd, KVM_SET_CLOCK, &clock);
}

void kvm_clock_resume(Kvm *kvm)
{
    clock_set(kvm);
    /* Tell the guest's watchdogs of the pause. It fails if the guest does not use kvmclock. */
    for (unsigned i = 0; i < kvm->num_vcpus; i++) {
        ioctl(kvm->vcpus[i].fd, KVM_KVMCLOCK_CTRL, 0);
    }
}

static void vcpu_set_tsc_rate(const KvmVcpu *vcpu, uint64_t hz, StateIO *s)
{
    int64_t khz = (int64_t)(hz / HZ_PER_KHZ), host_khz = ioctl(vcpu->fd, KVM_GET_TSC_KHZ, 0);
    bool same = ABS(khz - host_khz) * MILLION <= host_khz * TSC_TOLERANCE_PPM;

    /* Without scaling KVM takes a higher rate too, and lets the TSC jump to catch up. */
    if ((!same && !kvm_extension(vcpu->kvm, KVM_CAP_TSC_CONTROL)) ||
        ioctl(vcpu->fd, KVM_SET_TSC_KHZ, (unsigned long)khz) < 0) {
        state_fail(s,
                   "-cpu: tsc-frequency=%" PRIu64
                   ": this host cannot scale its TSC, which runs at %" PRId64 " Hz",
                   hz, host_khz * HZ_PER_KHZ);
        return;
    }
    /* Its offset was meant for the old rate. */
    msrs_load(vcpu, &(struct kvm_msr_entry){ .index = MSR_TSC }, 1, s);
}

static void clocks_state(Kvm *kvm, StateIO *s)
{
    int host_khz = ioctl(kvm->vcpus[0].fd, KVM_GET_TSC_KHZ, 0);
    uint32_t tsc_khz = MAX(host_khz, 0);

    STATE_FIELD(s, kvm->clock_ns);
    STATE_FIELD(s, tsc_khz);
    if (!s->loading || !state_ok(s)) {
        return;
    }
    clock_set(kvm);
    for (unsigned i = 0; tsc_khz && (int)tsc_khz != host_khz && i < kvm->num_vcpus; i++) {
        if (ioctl(kvm->vcpus[i].fd, KVM_SET_TSC_KHZ, (unsigned long)tsc_khz) < 0) {
            /* The guest was not told that its TSC is invariant, and kvmclock gives the new rate. */
            warn_report("this host cannot scale its TSC from %d kHz to the guest's %u kHz",
                        host_khz, tsc_khz);
            ioctl(kvm->vcpus[i].fd, KVM_SET_TSC_KHZ, 0UL);
            break;
        }
    }
}

/* ---- The whole ---- */

void kvm_state(Machine *machine, StateIO *s)
{
    Kvm *kvm = machine->accel_state;

    kvm->pristine &= !s->loading;
    clocks_state(kvm, s);
    for (unsigned i = 0; i < kvm->num_vcpus && state_ok(s); i++) {
        vcpu_state(&kvm->vcpus[i], s);
    }
    ioapic_state(kvm, s);
}

/* KVM gives a new vCPU the host's feature MSRs. */
static void vcpu_apply_cpu(const KvmVcpu *vcpu, StateIO *s)
{
    const X86Cpu *cpu = vcpu->kvm->machine->cpu;
    struct kvm_msr_entry arch = { MSR_ARCH_CAPABILITIES,
                                  .data = vcpu->kvm->cpuid.arch_capabilities };

    if (!x86_cpu_is_plain_host(cpu)) {
        msrs_load(vcpu, &arch, 1, s);
    }
    if (!x86_cpu_is_host(cpu) && !x86_features_have(cpu->features, "pdcm")) {
        msrs_load(vcpu, &(struct kvm_msr_entry){ .index = MSR_PERF_CAPABILITIES }, 1, s);
    }
    if (cpu->tsc_hz) {
        vcpu_set_tsc_rate(vcpu, cpu->tsc_hz, s);
    }
}

/* What firmware would have done. */
static void vcpu_set_defaults(const KvmVcpu *vcpu, StateIO *s)
{
    struct kvm_msr_entry msrs[] = {
        { .index = MSR_MISC_ENABLE },
        { .index = MSR_MTRR_DEFAULT_TYPE, .data = MTRR_ON_AND_WRITE_BACK },
    };

    msrs_access(vcpu->fd, KVM_GET_MSRS, msrs, 1);
    msrs[0].data |= MISC_ENABLE_FAST_STRINGS;
    msrs_load(vcpu, msrs, G_N_ELEMENTS(msrs), s);
}

/* The copy never leaves the process, so it has the fields of every version. */
bool kvm_state_init(Kvm *kvm, Error **errp)
{
    StateIO s = { .version = UINT32_MAX };

    for (unsigned i = 0; i < kvm->num_vcpus; i++) {
        vcpu_apply_cpu(&kvm->vcpus[i], &s);
        vcpu_set_defaults(&kvm->vcpus[i], &s);
    }
    if (!state_ok(&s) || !msrs_list(kvm, &s.error) || !kvm_features_init(kvm, &s.error)) {
        error_propagate(errp, s.error);
        return false;
    }
    s.data = kvm->reset_state = g_byte_array_new();
    kvm_state(kvm->machine, &s);
    kvm->pristine = state_ok(&s);
    error_propagate(errp, s.error);
    return kvm->pristine;
}

static struct kvm_segment flat_segment(uint16_t selector, uint8_t type)
{
    return (struct kvm_segment){
        .limit = UINT32_MAX,
        .selector = selector,
        .type = type,
        .present = 1,
        .db = 1,
        .s = 1,
        .g = 1,
    };
}

static bool vcpu_enter_kernel(const KvmVcpu *vcpu, X86BootRegs boot, Error **errp)
{
    struct kvm_regs regs = {
        .rip = boot.eip,
        .rbx = boot.ebx,
        .rsi = boot.esi,
        .rflags = X86_EFLAGS_FIXED,
    };
    struct kvm_sregs sregs;

    if (!kvm_call(vcpu->fd, KVM_GET_SREGS, &sregs, errp)) {
        return false;
    }
    sregs.cs = flat_segment(X86_BOOT_CS, SEGMENT_CODE);
    sregs.ds = sregs.es = sregs.fs = sregs.gs = sregs.ss = flat_segment(X86_BOOT_DS, SEGMENT_DATA);
    sregs.tr = (struct kvm_segment){ .limit = TSS_LIMIT, .type = SEGMENT_BUSY_TSS, .present = 1 };
    sregs.gdt = (struct kvm_dtable){ .base = boot.gdt_base, .limit = boot.gdt_limit };
    sregs.cr0 = X86_CR0_PE | X86_CR0_ET;
    return kvm_call(vcpu->fd, KVM_SET_SREGS, &sregs, errp) &&
           kvm_call(vcpu->fd, KVM_SET_REGS, &regs, errp);
}

void kvm_reset(Machine *machine)
{
    Kvm *kvm = machine->accel_state;
    StateIO s = { .loading = true, .version = UINT32_MAX, .data = kvm->reset_state };
    X86BootRegs boot;

    if (!kvm->pristine) {
        kvm_state(machine, &s);
    }
    if (!state_ok(&s) ||
        (x86_boot_regs(machine, &boot) && !vcpu_enter_kernel(&kvm->vcpus[0], boot, &s.error))) {
        error_prepend(&s.error, "cannot reset the machine: ");
        error_report_err(s.error);
        runstate_request(RUN_REQUEST_INTERNAL_ERROR);
    }
}
