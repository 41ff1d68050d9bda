/*
 * How CPUID shows the topology of -smp.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guest-cpuid.h"

typedef enum TopologyLevel {
    LEVEL_NONE = 0,
    LEVEL_THREAD = 1,
    LEVEL_CORE = 2,
    LEVEL_DIE = 5,
} TopologyLevel;

/* Leaves 0xb and 0x1f list the levels from threads up; only 0x1f can have dies. */
static void add_topology_leaf(Cpuid *cpuid, const CpuTopology *smp, uint32_t leaf)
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
    uint32_t max_leaf = cpuid_get(cpuid, LEAF_VENDOR, 0, CPUID_EAX);

    cpuid_remove(cpuid, leaf);
    if (leaf > max_leaf && leaf != LEAF_TOPOLOGY && !dies) {
        return;
    }
    cpuid_entry(cpuid, LEAF_VENDOR, 0)->eax = MAX(max_leaf, leaf);
    for (unsigned i = 0; i < G_N_ELEMENTS(levels); i++) {
        CpuidEntry *entry = cpuid_entry(cpuid, leaf, i);

        entry->eax = levels[i].shift;
        entry->ebx = levels[i].cpus;
        entry->ecx = levels[i].type << 8 | i;
    }
}

/* A core has its own first two levels of cache, and a die the third. */
static void set_cache_sharing(CpuidEntry *entry, X86ApicLayout layout)
{
    unsigned type = entry->eax & 0x1f, level = entry->eax >> 5 & 7;

    if (!type) {
        return;
    }
    cpuid_set_field(&entry->eax, 14, 12, BIT(level < 3 ? layout.core_shift : layout.die_shift) - 1);
    if (entry->function == LEAF_CACHES) {
        cpuid_set_field(&entry->eax, 26, 6, BIT(layout.socket_shift - layout.core_shift) - 1);
    }
}

static void place_entry(CpuidEntry *entry, const CpuTopology *smp, unsigned apic_id)
{
    X86ApicLayout layout = x86_apic_layout(smp);

    switch (entry->function) {
    case LEAF_FEATURES:
        cpuid_set_field(&entry->ebx, 16, 8, BIT(layout.socket_shift));
        cpuid_set_field(&entry->ebx, 24, 8, apic_id);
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
        cpuid_set_field(&entry->ecx, 0, 8, smp->threads * smp->cores * smp->dies - 1);
        cpuid_set_field(&entry->ecx, 12, 4, layout.socket_shift);
        break;
    case LEAF_AMD_TOPOLOGY:
        entry->eax = apic_id;
        entry->ebx = (apic_id % BIT(layout.socket_shift)) >> layout.core_shift;
        cpuid_set_field(&entry->ebx, 8, 8, smp->threads - 1);
        entry->ecx = apic_id >> layout.die_shift;
        cpuid_set_field(&entry->ecx, 8, 3, smp->dies - 1);
        break;
    default:
        break;
    }
}

void cpuid_place(Cpuid *cpuid, const CpuTopology *smp, unsigned index)
{
    for (unsigned i = 0; i < cpuid->count; i++) {
        place_entry(&cpuid->entries[i], smp, x86_apic_id(smp, index));
    }
}

void cpuid_add_topology(Cpuid *cpuid, const CpuTopology *smp)
{
    X86Host summary = cpuid_summary(cpuid);
    bool several = x86_apic_layout(smp).socket_shift;
    bool amd = !strcmp(summary.vendor, VENDOR_AMD);

    cpuid_switch(cpuid, "ht", several);
    cpuid_switch(cpuid, "cmp-legacy", amd && several);
    cpuid_switch(cpuid, "topoext", amd && cpuid_find(cpuid, LEAF_AMD_TOPOLOGY, 0));
    add_topology_leaf(cpuid, smp, LEAF_TOPOLOGY);
    add_topology_leaf(cpuid, smp, LEAF_TOPOLOGY_V2);
}
