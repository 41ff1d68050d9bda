/*
 * Makes the guest's CPUID: from the host's, or from a model.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guest-cpuid.h"

/* The narrowest of the hosts since about 2013. */
#define MODEL_PHYS_BITS 39
#define LINEAR_BITS 48
#define LINEAR_BITS_LA57 57

#define XSAVE_X87_AND_SSE (BIT(0) | BIT(1))
#define XSAVE_BASE_SIZE 576

/* ---- XSAVE ---- */

static uint32_t xsave_components(X86Features features)
{
    static const struct {
        const char *feature;
        uint32_t components;
    } users[] = {
        { "xsave", XSAVE_X87_AND_SSE },          { "avx", BIT(2) }, { "mpx", BIT(3) | BIT(4) },
        { "avx512f", BIT(5) | BIT(6) | BIT(7) }, { "pku", BIT(9) },
    };
    uint32_t components = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(users); i++) {
        components |= x86_features_have(features, users[i].feature) ? users[i].components : 0;
    }
    return components;
}

/* The guest can turn on only these @components, so it leaves no state that another host lacks. */
static void set_xsave(Cpuid *guest, const Cpuid *host, uint32_t components)
{
    CpuidEntry *all;

    cpuid_remove(guest, LEAF_XSAVE);
    if (!components) {
        return;
    }
    cpuid_entry(guest, LEAF_XSAVE, 1);
    all = cpuid_entry(guest, LEAF_XSAVE, 0);
    all->eax = components & cpuid_get(host, LEAF_XSAVE, 0, CPUID_EAX);
    all->ebx = all->ecx = XSAVE_BASE_SIZE;
    for (unsigned i = 0; i < X86_WORD_BITS; i++) {
        if (all->eax & ~XSAVE_X87_AND_SSE & BIT(i)) {
            CpuidEntry *component = cpuid_entry(guest, LEAF_XSAVE, i);

            component->eax = cpuid_get(host, LEAF_XSAVE, i, CPUID_EAX);
            component->ebx = cpuid_get(host, LEAF_XSAVE, i, CPUID_EBX);
            all->ecx = MAX(all->ecx, component->ebx + component->eax);
        }
    }
}

/* ---- The widths of addresses ---- */

/* Half of a model's address space is left for PCI. */
static unsigned wanted_phys_bits(const X86Cpu *cpu, unsigned host_bits, unsigned ram_bits)
{
    if (cpu->host_phys_bits) {
        return MIN(host_bits, cpu->phys_bits_limit ?: host_bits);
    }
    return cpu->phys_bits ?: MAX(MODEL_PHYS_BITS, ram_bits + 1);
}

static bool set_widths(Cpuid *guest, const Cpuid *host, const X86Cpu *cpu, uint64_t ram_end,
                       Error **errp)
{
    uint32_t widths = cpuid_get(host, LEAF_AMD_SIZES, 0, CPUID_EAX);
    /* Where it is given, the third field says how much of the first KVM can map. */
    unsigned host_bits = MAX(widths & UINT8_MAX, X86_MIN_PHYS_BITS);
    unsigned mappable = (widths >> 16 & UINT8_MAX) ?: host_bits;
    unsigned ram_bits = g_bit_storage(ram_end - 1);
    unsigned bits = wanted_phys_bits(cpu, host_bits, ram_bits);
    uint32_t *own = &cpuid_entry(guest, LEAF_AMD_SIZES, 0)->eax;

    if (bits > host_bits) {
        error_set(errp, 0, "the guest's CPU has %u physical address bits, and this host's only %u",
                  bits, host_bits);
        error_append_hint(errp, "use another host, or start the guest with phys-bits=%u",
                          host_bits);
        return false;
    }
    if (ram_bits > bits) {
        return error_setg(errp, "%u physical address bits are too few for so much RAM", bits);
    }
    cpuid_set_field(own, 0, 8, bits);
    if (!x86_cpu_is_host(cpu) || bits < host_bits) {
        cpuid_set_field(own, 16, 8, mappable < bits ? mappable : 0);
    }
    if (!x86_cpu_is_host(cpu) || x86_features_have(cpu->off, "la57")) {
        cpuid_set_field(own, 8, 8,
                        x86_features_have(cpu->features, "la57") ? LINEAR_BITS_LA57 : LINEAR_BITS);
    }
    return true;
}

/* ---- The whole ---- */

static void start_from_host(Cpuid *guest, const Cpuid *host, const X86Cpu *cpu)
{
    uint32_t components = xsave_components(cpu->features);

    *guest = *host;
    cpuid_remove(guest, LEAF_AMD_SVM);
    cpuid_remove(guest, LEAF_AMD_ENCRYPTION);
    if (*cpu->vendor) {
        cpuid_set_vendor(guest, cpu->vendor);
    }
    if (components != xsave_components(cpuid_features(host))) {
        set_xsave(guest, host, components);
    }
    cpuid_set_features(guest, cpu->features);
}

static void start_from_model(Cpuid *guest, const Cpuid *host, const X86Cpu *cpu)
{
    X86Host summary = cpuid_summary(host);
    X86Features features = cpu->features;

    /* A guest goes by the vendor when it chooses its system calls, and its defences. */
    *guest = (Cpuid){ 0 };
    cpuid_init_model(guest, cpu, *cpu->vendor ? cpu->vendor : summary.vendor);
    set_xsave(guest, host, xsave_components(features));
    if (cpuid_is_like_amd(guest)) {
        features.words[X86_WORD_AMD_1_EDX] |= features.words[X86_WORD_1_EDX] & X86_AMD_REPEATED;
    }
    cpuid_set_features(guest, features);
}

/* The counters are the host's own, also in a model. */
static void set_counters(Cpuid *guest, const Cpuid *host, bool pmu)
{
    if (!pmu) {
        cpuid_remove(guest, LEAF_PMU);
        cpuid_remove(guest, LEAF_AMD_PMU);
        return;
    }
    if (cpuid_find(host, LEAF_PMU, 0)) {
        *cpuid_entry(guest, LEAF_PMU, 0) = *cpuid_find(host, LEAF_PMU, 0);
    }
    if (cpuid_get(guest, LEAF_AMD_PMU, 0, CPUID_EAX)) {
        cpuid_entry(guest, LEAF_AMD_PMU, 0)->ebx = cpuid_get(host, LEAF_AMD_PMU, 0, CPUID_EBX);
    }
}

static bool set_topology(Cpuid *guest, const X86Cpu *cpu, const CpuTopology *smp, Error **errp)
{
    if (x86_features_have(cpu->on, "topoext") && !cpuid_find(guest, LEAF_AMD_TOPOLOGY, 0)) {
        return error_setg(errp, "this host's CPU or its KVM lacks topoext, which is AMD's");
    }
    cpuid_add_topology(guest, smp);
    cpuid_set_features(
        guest, x86_features_without(x86_features_or(cpuid_features(guest), cpu->on), cpu->off));
    return true;
}

bool cpuid_build(Cpuid *guest, const Cpuid *host, X86Cpu *cpu, const CpuTopology *smp,
                 uint64_t ram_end, Error **errp)
{
    X86Host summary = cpuid_summary(host);

    if (!x86_cpu_resolve(cpu, &summary, errp)) {
        return false;
    }
    (x86_cpu_is_host(cpu) ? start_from_host : start_from_model)(guest, host, cpu);
    set_counters(guest, host, cpu->pmu);
    if (!cpu->host_caches) {
        cpuid_set_caches(guest, cpu->l3_cache);
    }
    if (!cpu->kvm) {
        cpuid_remove(guest, KVM_CPUID_SIGNATURE);
        cpuid_remove(guest, KVM_CPUID_FEATURES);
    }
    return set_widths(guest, host, cpu, ram_end, errp) && set_topology(guest, cpu, smp, errp);
}
