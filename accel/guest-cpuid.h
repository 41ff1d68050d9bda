/*
 * What CPUID tells a guest, worked out from -cpu, -smp and what KVM supports.
 *
 * Nothing here asks the host. The fields are those of CPUID in Intel's SDM volume 2A, and AMD's APM
 * volume 3, appendix E. Context: any thread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/x86/cpu.h"
#include "hw/x86/x86.h"

#include <asm/kvm_para.h>
#include <linux/kvm.h>

/* KVM has no more, and takes no more. The rest is room for the leaves that are added here. */
#define CPUID_KVM_ENTRIES 256
#define CPUID_MAX_ENTRIES (CPUID_KVM_ENTRIES + 64)

#define LEAF_VENDOR 0x0
#define LEAF_FEATURES 0x1
#define LEAF_CACHE_DESCRIPTORS 0x2
#define LEAF_CACHES 0x4
#define LEAF_MORE_FEATURES 0x7
#define LEAF_PMU 0xa
#define LEAF_TOPOLOGY 0xb
#define LEAF_XSAVE 0xd
#define LEAF_TOPOLOGY_V2 0x1f
#define LEAF_AMD_VENDOR 0x80000000
#define LEAF_AMD_FEATURES 0x80000001
#define LEAF_AMD_BRAND 0x80000002
#define LEAF_AMD_L1_CACHE 0x80000005
#define LEAF_AMD_L2_CACHE 0x80000006
#define LEAF_AMD_SIZES 0x80000008
#define LEAF_AMD_SVM 0x8000000a
#define LEAF_AMD_CACHES 0x8000001d
#define LEAF_AMD_TOPOLOGY 0x8000001e
#define LEAF_AMD_ENCRYPTION 0x8000001f
#define LEAF_AMD_MORE_FEATURES 0x80000021
#define LEAF_AMD_PMU 0x80000022

#define VENDOR_AMD "AuthenticAMD"

typedef struct kvm_cpuid_entry2 CpuidEntry;

/* It starts as a struct kvm_cpuid2 does. */
typedef struct Cpuid {
    uint32_t count, padding;
    CpuidEntry entries[CPUID_MAX_ENTRIES];
    uint64_t arch_capabilities; /* that MSR */
} Cpuid;

/* ---- cpuid-table.c. A leaf that is missing reads as zeroes. ---- */

/* NULL if it is missing. */
const CpuidEntry *cpuid_find(const Cpuid *cpuid, uint32_t leaf, uint32_t index);
uint32_t cpuid_get(const Cpuid *cpuid, uint32_t leaf, uint32_t index, CpuidRegister reg);
/* Adds it if it is missing. */
CpuidEntry *cpuid_entry(Cpuid *cpuid, uint32_t leaf, uint32_t index);
/* With all its indices. */
void cpuid_remove(Cpuid *cpuid, uint32_t leaf);
/* A @value that is too large becomes the largest. */
void cpuid_set_field(uint32_t *reg, unsigned shift, unsigned width, uint32_t value);

X86Features cpuid_features(const Cpuid *cpuid);
/* Only in the leaves that are there. */
void cpuid_set_features(Cpuid *cpuid, X86Features features);
void cpuid_switch(Cpuid *cpuid, const char *names, bool on);

/* Its vendor and its features. */
X86Host cpuid_summary(const Cpuid *cpuid);
void cpuid_set_vendor(Cpuid *cpuid, const char *vendor);
/* Whether the vendor describes its CPUs in AMD's leaves. */
bool cpuid_is_like_amd(const Cpuid *cpuid);

/* ---- cpuid-model.c: leaves that are the same on every host ---- */

/* Fill the empty @cpuid, but for features, caches, XSAVE components, widths and topology. */
void cpuid_init_model(Cpuid *cpuid, const X86Cpu *cpu, const char *vendor);
void cpuid_set_caches(Cpuid *cpuid, bool l3);

/* ---- cpuid-topology.c ---- */

void cpuid_add_topology(Cpuid *cpuid, const CpuTopology *smp);
/* Make it that of the vCPU with this index. */
void cpuid_place(Cpuid *cpuid, const CpuTopology *smp, unsigned index);

/* ---- cpuid.c ---- */

/* Fill @guest for all vCPUs, and cpu->features. The guest's RAM ends at the address @ram_end. */
bool cpuid_build(Cpuid *guest, const Cpuid *host, X86Cpu *cpu, const CpuTopology *smp,
                 uint64_t ram_end, Error **errp);

/* ---- cpuid-compare.c ---- */

/* Add to @abi what both ends of a migration have to have alike. */
void cpuid_describe(const Cpuid *guest, const X86Cpu *cpu, json_t *abi);
/* The features, for the destination of a migration. */
json_t *cpuid_list_features(const X86Cpu *cpu);
/* Name those in which that @list, if the source has sent one, differs from @cpu's. */
bool cpuid_check_features(const X86Cpu *cpu, json_t *list, Error **errp);
