/*
 * What CPUID tells the guest: the host's features that survive a migration, and -smp's topology.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "kvm-internal.h"

#include <asm/kvm_para.h>

#define MAX_ENTRIES 256

enum {
    LEAF_VENDOR = 0x0,
    LEAF_FEATURES = 0x1,
    LEAF_CACHES = 0x4,
    LEAF_MORE_FEATURES = 0x7,
    LEAF_PMU = 0xa,
    LEAF_TOPOLOGY = 0xb,
    LEAF_XSAVE = 0xd,
    LEAF_TOPOLOGY_V2 = 0x1f,
};

#define LEAF_AMD_FEATURES 0x80000001
#define LEAF_AMD_POWER 0x80000007
#define LEAF_AMD_SIZES 0x80000008
#define LEAF_AMD_SVM 0x8000000a
#define LEAF_AMD_CACHES 0x8000001d
#define LEAF_AMD_TOPOLOGY 0x8000001e
#define LEAF_AMD_ENCRYPTION 0x8000001f
#define LEAF_AMD_MORE_FEATURES 0x80000021
#define LEAF_AMD_PMU 0x80000022

typedef enum CpuidRegister {
    EAX,
    EBX,
    ECX,
    EDX,
} CpuidRegister;

typedef struct CpuidBits {
    uint32_t leaf, index;
    CpuidRegister reg;
    uint32_t bits;
} CpuidBits;

#define ALL_BITS UINT32_MAX
#define FEATURE_HTT BIT(28)          /* LEAF_FEATURES, EDX */
#define FEATURE_TSC_DEADLINE BIT(24) /* LEAF_FEATURES, ECX */
#define FEATURE_HYPERVISOR BIT(31)   /* LEAF_FEATURES, ECX */
#define FEATURE_CMP_LEGACY BIT(1)    /* LEAF_AMD_FEATURES, ECX */
#define FEATURE_TOPOEXT BIT(22)      /* LEAF_AMD_FEATURES, ECX */
#define VENDOR_AMD_EBX 0x68747541    /* "Auth" */
#define MIN_PHYSICAL_BITS 36

#define PARAVIRT_FEATURES                                                                          \
    (BIT(KVM_FEATURE_CLOCKSOURCE) | BIT(KVM_FEATURE_NOP_IO_DELAY) |                                \
     BIT(KVM_FEATURE_CLOCKSOURCE2) | BIT(KVM_FEATURE_STEAL_TIME) | BIT(KVM_FEATURE_PV_EOI) |       \
     BIT(KVM_FEATURE_PV_UNHALT) | BIT(KVM_FEATURE_PV_TLB_FLUSH) | BIT(KVM_FEATURE_PV_SEND_IPI) |   \
     BIT(KVM_FEATURE_POLL_CONTROL) | BIT(KVM_FEATURE_PV_SCHED_YIELD) |                             \
     BIT(KVM_FEATURE_CLOCKSOURCE_STABLE_BIT))

/* Features whose state is not saved, or that tie a guest to one host. */
static const CpuidBits hidden[] = {
    { LEAF_FEATURES, 0, ECX, BIT(5) },                            /* VMX */
    { LEAF_MORE_FEATURES, 0, EBX, BIT(2) | BIT(25) },             /* SGX, processor trace */
    { LEAF_MORE_FEATURES, 0, ECX, BIT(7) | BIT(30) },             /* shadow stacks, SGX launch */
    { LEAF_MORE_FEATURES, 0, EDX, BIT(19) | BIT(20) },            /* LBR, branch tracking */
    { LEAF_MORE_FEATURES, 0, EDX, BIT(22) | BIT(24) | BIT(25) },  /* AMX */
    { LEAF_AMD_FEATURES, 0, ECX, BIT(2) },                        /* SVM */
    { LEAF_AMD_POWER, 0, EDX, BIT(8) },                           /* invariant TSC */
    { KVM_CPUID_FEATURES, 0, EAX, (uint32_t)~PARAVIRT_FEATURES }, /* all that is newer */
};

static const CpuidBits pmu_features[] = {
    { LEAF_FEATURES, 0, ECX, BIT(2) | BIT(15) }, /* 64-bit debug store, PMU capabilities */
    { LEAF_FEATURES, 0, EDX, BIT(21) },          /* debug store */
    { LEAF_AMD_FEATURES, 0, ECX, BIT(23) },      /* core counters */
};

/* What both ends of a migration have to have alike. */
static const CpuidBits compared[] = {
    { LEAF_VENDOR, 0, EBX, ALL_BITS },
    { LEAF_FEATURES, 0, ECX, ALL_BITS },
    { LEAF_FEATURES, 0, EDX, ALL_BITS },
    { LEAF_MORE_FEATURES, 0, EBX, ALL_BITS },
    { LEAF_MORE_FEATURES, 0, ECX, ALL_BITS },
    { LEAF_MORE_FEATURES, 0, EDX, ALL_BITS },
    { LEAF_MORE_FEATURES, 1, EAX, ALL_BITS },
    { LEAF_MORE_FEATURES, 1, EDX, ALL_BITS },
    { LEAF_MORE_FEATURES, 2, EDX, ALL_BITS },
    { LEAF_PMU, 0, EAX, ALL_BITS },
    { LEAF_XSAVE, 0, EAX, ALL_BITS },
    { LEAF_XSAVE, 1, EAX, ALL_BITS },
    { KVM_CPUID_FEATURES, 0, EAX, ALL_BITS },
    { LEAF_AMD_FEATURES, 0, ECX, ALL_BITS },
    { LEAF_AMD_FEATURES, 0, EDX, ALL_BITS },
    { LEAF_AMD_SIZES, 0, EAX, UINT16_MAX }, /* the address widths */
    { LEAF_AMD_SIZES, 0, EBX, ALL_BITS },
    { LEAF_AMD_MORE_FEATURES, 0, EAX, ALL_BITS },
};

static struct kvm_cpuid2 *cpuid_new(void)
{
    struct kvm_cpuid2 *cpuid;

    return g_malloc0(sizeof(*cpuid) + MAX_ENTRIES * sizeof(*cpuid->entries));
}

/* NULL if the CPU has no such leaf. */
static uint32_t *cpuid_register(struct kvm_cpuid2 *cpuid, uint32_t leaf, uint32_t index,
                                CpuidRegister reg)
{
    for (unsigned i = 0; i < cpuid->nent; i++) {
        struct kvm_cpuid_entry2 *entry = &cpuid->entries[i];
        uint32_t *registers[] = { &entry->eax, &entry->ebx, &entry->ecx, &entry->edx };

        if (entry->function == leaf && entry->index == index) {
            return registers[reg];
        }
    }
    return NULL;
}

static uint32_t cpuid_get(struct kvm_cpuid2 *cpuid, CpuidBits which)
{
    const uint32_t *reg = cpuid_register(cpuid, which.leaf, which.index, which.reg);

    return reg ? *reg & which.bits : 0;
}

static void cpuid_switch(struct kvm_cpuid2 *cpuid, CpuidBits which, bool on)
{
    uint32_t *reg = cpuid_register(cpuid, which.leaf, which.index, which.reg);

    if (reg) {
        *reg = on ? *reg | which.bits : *reg & ~which.bits;
    }
}

static void cpuid_hide(struct kvm_cpuid2 *cpuid, const CpuidBits *list, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        cpuid_switch(cpuid, list[i], false);
    }
}

/* A leaf that is missing reads as zeroes. */
static void cpuid_remove(struct kvm_cpuid2 *cpuid, uint32_t leaf)
{
    unsigned kept = 0;

    for (unsigned i = 0; i < cpuid->nent; i++) {
        if (cpuid->entries[i].function != leaf) {
            cpuid->entries[kept++] = cpuid->entries[i];
        }
    }
    cpuid->nent = kept;
}

static void set_field(uint32_t *reg, unsigned shift, unsigned width, uint32_t value)
{
    uint32_t max = BIT(width) - 1;

    *reg = (*reg & ~(max << shift)) | MIN(value, max) << shift;
}

/* ---- Topology ---- */

typedef enum TopologyLevel {
    LEVEL_NONE = 0,
    LEVEL_THREAD = 1,
    LEVEL_CORE = 2,
    LEVEL_DIE = 5,
} TopologyLevel;

/* Leaves 0xb and 0x1f list the levels from threads up; only 0x1f can have dies. */
static void add_topology_leaf(struct kvm_cpuid2 *cpuid, const CpuTopology *smp, uint32_t leaf)
{
    X86ApicLayout layout = x86_apic_layout(smp);
    unsigned per_die = smp->threads * smp->cores, per_socket = per_die * smp->dies;
    bool dies = leaf == LEAF_TOPOLOGY_V2 && smp->dies > 1;
    const struct {
        TopologyLevel type;
        unsigned shift, cpus;
    } levels[] = {
        { LEVEL_THREAD, layout.core_shift, smp->threads },
        { LEVEL_CORE, dies ? layout.die_shift : layout.socket_shift, dies ? per_die : per_socket },
        { dies ? LEVEL_DIE : LEVEL_NONE, dies ? layout.socket_shift : 0, dies ? per_socket : 0 },
        { LEVEL_NONE, 0, 0 },
    };
    uint32_t *max_leaf = cpuid_register(cpuid, LEAF_VENDOR, 0, EAX);

    cpuid_remove(cpuid, leaf);
    if (leaf > *max_leaf && leaf != LEAF_TOPOLOGY && !dies) {
        return;
    }
    *max_leaf = MAX(*max_leaf, leaf);
    for (unsigned i = 0; i < G_N_ELEMENTS(levels) && cpuid->nent < MAX_ENTRIES; i++) {
        cpuid->entries[cpuid->nent++] = (struct kvm_cpuid_entry2){
            .function = leaf,
            .index = i,
            .flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
            .eax = levels[i].shift,
            .ebx = levels[i].cpus,
            .ecx = levels[i].type << 8 | i,
        };
    }
}

/* A core has its own first two levels of cache, and a die the third. */
static void set_cache_sharing(struct kvm_cpuid_entry2 *entry, X86ApicLayout layout)
{
    unsigned type = entry->eax & 0x1f, level = entry->eax >> 5 & 7;

    if (!type) {
        return;
    }
    set_field(&entry->eax, 14, 12, BIT(level < 3 ? layout.core_shift : layout.die_shift) - 1);
    if (entry->function == LEAF_CACHES) {
        set_field(&entry->eax, 26, 6, BIT(layout.socket_shift - layout.core_shift) - 1);
    }
}

/* The fields are those of CPUID in Intel's SDM volume 2A, and AMD's APM volume 3, appendix E. */
static void place_entry(struct kvm_cpuid_entry2 *entry, const CpuTopology *smp, unsigned apic_id)
{
    X86ApicLayout layout = x86_apic_layout(smp);

    switch (entry->function) {
    case LEAF_FEATURES:
        set_field(&entry->ebx, 16, 8, BIT(layout.socket_shift));
        set_field(&entry->ebx, 24, 8, apic_id);
        break;
    case LEAF_CACHES:
    case LEAF_AMD_CACHES:
        set_cache_sharing(entry, layout);
        break;
    case LEAF_TOPOLOGY:
    case LEAF_TOPOLOGY_V2:
        entry->edx = apic_id;
        break;
    case LEAF_AMD_SIZES:
        set_field(&entry->ecx, 0, 8, smp->threads * smp->cores * smp->dies - 1);
        set_field(&entry->ecx, 12, 4, layout.socket_shift);
        break;
    case LEAF_AMD_TOPOLOGY:
        entry->eax = apic_id;
        entry->ebx = (apic_id % BIT(layout.socket_shift)) >> layout.core_shift;
        set_field(&entry->ebx, 8, 8, smp->threads - 1);
        entry->ecx = apic_id >> layout.die_shift;
        set_field(&entry->ecx, 8, 3, smp->dies - 1);
        break;
    default:
        break;
    }
}

static void add_topology(struct kvm_cpuid2 *cpuid, const CpuTopology *smp)
{
    bool several = x86_apic_layout(smp).socket_shift;
    bool amd = cpuid_get(cpuid, (CpuidBits){ LEAF_VENDOR, 0, EBX, ALL_BITS }) == VENDOR_AMD_EBX;

    cpuid_switch(cpuid, (CpuidBits){ LEAF_FEATURES, 0, EDX, FEATURE_HTT }, several);
    cpuid_switch(cpuid, (CpuidBits){ LEAF_AMD_FEATURES, 0, ECX, FEATURE_CMP_LEGACY },
                 amd && several);
    cpuid_switch(cpuid, (CpuidBits){ LEAF_AMD_FEATURES, 0, ECX, FEATURE_TOPOEXT },
                 amd && cpuid_register(cpuid, LEAF_AMD_TOPOLOGY, 0, EAX));
    add_topology_leaf(cpuid, smp, LEAF_TOPOLOGY);
    add_topology_leaf(cpuid, smp, LEAF_TOPOLOGY_V2);
}

/* ---- The whole ---- */

static bool check_address_width(const Kvm *kvm, Error **errp)
{
    const GuestMemory *memory = kvm->machine->memory;
    const GuestRegion *last = &memory->regions[memory->count - 1];
    unsigned bits = cpuid_get(kvm->cpuid, (CpuidBits){ LEAF_AMD_SIZES, 0, EAX, UINT8_MAX });

    bits = MAX(bits, MIN_PHYSICAL_BITS);
    if (g_bit_storage(last->addr + last->size - 1) > bits) {
        return error_setg(errp, "-m: this host's CPU has %u address bits, too few for so much RAM",
                          bits);
    }
    return true;
}

bool kvm_cpuid_init(Kvm *kvm, Error **errp)
{
    struct kvm_cpuid2 *cpuid = kvm->cpuid = cpuid_new();

    cpuid->nent = MAX_ENTRIES;
    if (!kvm_call(kvm->fd, KVM_GET_SUPPORTED_CPUID, cpuid, errp)) {
        return false;
    }
    cpuid_hide(cpuid, hidden, G_N_ELEMENTS(hidden));
    cpuid_remove(cpuid, LEAF_AMD_SVM);
    cpuid_remove(cpuid, LEAF_AMD_ENCRYPTION);
    if (!kvm->machine->cpu_pmu) {
        cpuid_hide(cpuid, pmu_features, G_N_ELEMENTS(pmu_features));
        cpuid_remove(cpuid, LEAF_PMU);
        cpuid_remove(cpuid, LEAF_AMD_PMU);
    }
    cpuid_switch(cpuid, (CpuidBits){ LEAF_FEATURES, 0, ECX, FEATURE_HYPERVISOR }, true);
    cpuid_switch(cpuid, (CpuidBits){ LEAF_FEATURES, 0, ECX, FEATURE_TSC_DEADLINE },
                 kvm_extension(kvm, KVM_CAP_TSC_DEADLINE_TIMER));
    add_topology(cpuid, &kvm->machine->smp);
    return check_address_width(kvm, errp);
}

bool kvm_cpuid_set(const KvmVcpu *vcpu, Error **errp)
{
    const Kvm *kvm = vcpu->kvm;
    const CpuTopology *smp = &kvm->machine->smp;
    g_autofree struct kvm_cpuid2 *cpuid = cpuid_new();

    for (; cpuid->nent < kvm->cpuid->nent; cpuid->nent++) {
        cpuid->entries[cpuid->nent] = kvm->cpuid->entries[cpuid->nent];
        place_entry(&cpuid->entries[cpuid->nent], smp, x86_apic_id(smp, vcpu->index));
    }
    return kvm_call(vcpu->fd, KVM_SET_CPUID2, cpuid, errp);
}

void kvm_describe(Machine *machine, json_t *abi)
{
    static const char *const registers[] = { "eax", "ebx", "ecx", "edx" };
    const Kvm *kvm = machine->accel_state;

    for (size_t i = 0; i < G_N_ELEMENTS(compared); i++) {
        const CpuidBits *which = &compared[i];
        g_autofree char *name =
            g_strdup_printf("cpuid[0x%x,%u].%s", which->leaf, which->index, registers[which->reg]);

        json_object_set_new(abi, name, json_sprintf("0x%08x", cpuid_get(kvm->cpuid, *which)));
    }
}
