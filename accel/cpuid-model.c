/*
 * The leaves of CPUID that a model has on every host. Guests depend on them: never change a value.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guest-cpuid.h"

/* Family 15, model 107, stepping 1, as guests know it from QEMU. */
#define SIGNATURE 0x00060fb1
#define BRAND "virtlane virtual CPU"
#define BRAND_LEAVES 3
#define LAST_FEATURES_INDEX 2
#define KVM_SIGNATURE_TEXT "KVMKVMKVM\0\0"

#define LINE_SIZE 64
/* One round of LEAF_CACHE_DESCRIPTORS, whose one descriptor refers to LEAF_CACHES. */
#define SEE_LEAF_CACHES 0xff01
#define CACHE_SELF_INITIALIZING BIT(8)

typedef enum CacheType {
    CACHE_DATA = 1,
    CACHE_CODE = 2,
    CACHE_UNIFIED = 3,
} CacheType;

typedef struct Cache {
    CacheType type;
    unsigned level, kib, ways;
} Cache;

enum {
    L1_DATA,
    L1_CODE,
    L2,
    L3,
    CACHES
};

static const Cache caches[CACHES] = {
    [L1_DATA] = { CACHE_DATA, 1, 32, 8 },
    [L1_CODE] = { CACHE_CODE, 1, 32, 8 },
    [L2] = { CACHE_UNIFIED, 2, 512, 8 },
    [L3] = { CACHE_UNIFIED, 3, 16384, 16 },
};

static void list_caches(Cpuid *cpuid, uint32_t leaf, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        CpuidEntry *entry = cpuid_entry(cpuid, leaf, i);
        const Cache *cache = &caches[i];

        entry->eax = cache->type | cache->level << 5 | CACHE_SELF_INITIALIZING;
        entry->ebx = (cache->ways - 1) << 22 | (LINE_SIZE - 1);
        entry->ecx = cache->kib * KiB / cache->ways / LINE_SIZE - 1;
    }
    cpuid_entry(cpuid, leaf, count); /* which ends the list */
}

static uint32_t amd_l1(const Cache *cache)
{
    return cache->kib << 24 | cache->ways << 16 | 1 << 8 | LINE_SIZE;
}

/* All but the size. The code for the ways holds from 2 to 16. */
static uint32_t amd_l2_or_l3(const Cache *cache)
{
    return 2 * (g_bit_storage(cache->ways) - 1) << 12 | 1 << 8 | LINE_SIZE;
}

void cpuid_set_caches(Cpuid *cpuid, bool l3)
{
    static const uint32_t leaves[] = { LEAF_CACHE_DESCRIPTORS, LEAF_CACHES, LEAF_AMD_L1_CACHE,
                                       LEAF_AMD_L2_CACHE, LEAF_AMD_CACHES };
    bool amd = cpuid_is_like_amd(cpuid);
    CpuidEntry *outer;

    for (size_t i = 0; i < G_N_ELEMENTS(leaves); i++) {
        cpuid_remove(cpuid, leaves[i]);
    }
    list_caches(cpuid, amd ? LEAF_AMD_CACHES : LEAF_CACHES, l3 ? CACHES : L3);
    outer = cpuid_entry(cpuid, LEAF_AMD_L2_CACHE, 0);
    outer->ecx = caches[L2].kib << 16 | amd_l2_or_l3(&caches[L2]);
    if (amd) {
        outer->edx = l3 ? caches[L3].kib / 512 << 18 | amd_l2_or_l3(&caches[L3]) : 0;
        cpuid_entry(cpuid, LEAF_AMD_L1_CACHE, 0)->ecx = amd_l1(&caches[L1_DATA]);
        cpuid_entry(cpuid, LEAF_AMD_L1_CACHE, 0)->edx = amd_l1(&caches[L1_CODE]);
    } else {
        cpuid_entry(cpuid, LEAF_CACHE_DESCRIPTORS, 0)->eax = SEE_LEAF_CACHES;
    }
}

static void set_registers(CpuidEntry *entry, const uint32_t values[4])
{
    entry->eax = values[CPUID_EAX];
    entry->ebx = values[CPUID_EBX];
    entry->ecx = values[CPUID_ECX];
    entry->edx = values[CPUID_EDX];
}

static void add_names(Cpuid *cpuid)
{
    uint32_t brand[BRAND_LEAVES][4] = { 0 }, kvm[4] = { KVM_CPUID_FEATURES };

    memcpy(brand, BRAND, sizeof(BRAND));
    for (unsigned i = 0; i < BRAND_LEAVES; i++) {
        set_registers(cpuid_entry(cpuid, LEAF_AMD_BRAND + i, 0), brand[i]);
    }
    memcpy(&kvm[CPUID_EBX], KVM_SIGNATURE_TEXT, sizeof(KVM_SIGNATURE_TEXT));
    set_registers(cpuid_entry(cpuid, KVM_CPUID_SIGNATURE, 0), kvm);
}

void cpuid_init_model(Cpuid *cpuid, const X86Cpu *cpu, const char *vendor)
{
    const uint32_t *words = cpu->features.words;
    bool amd, late_leaves;

    cpuid_set_vendor(cpuid, vendor);
    amd = cpuid_is_like_amd(cpuid);
    late_leaves = amd || words[X86_WORD_AMD_21_EAX] || words[X86_WORD_AMD_22_EAX];
    for (X86Word word = 0; word < X86_WORDS; word++) {
        if (word != X86_WORD_ARCH_CAPABILITIES) {
            cpuid_entry(cpuid, x86_words[word].leaf, x86_words[word].index);
        }
    }
    cpuid_entry(cpuid, LEAF_VENDOR, 0)->eax = LEAF_XSAVE;
    cpuid_entry(cpuid, LEAF_FEATURES, 0)->eax = SIGNATURE;
    cpuid_entry(cpuid, LEAF_FEATURES, 0)->ebx = LINE_SIZE / sizeof(uint64_t) << 8;
    cpuid_entry(cpuid, LEAF_MORE_FEATURES, 0)->eax = LAST_FEATURES_INDEX;
    cpuid_entry(cpuid, LEAF_AMD_VENDOR, 0)->eax = late_leaves ? LEAF_AMD_PMU : LEAF_AMD_SIZES;
    if (amd) {
        cpuid_entry(cpuid, LEAF_AMD_FEATURES, 0)->eax = SIGNATURE;
        cpuid_entry(cpuid, LEAF_AMD_TOPOLOGY, 0);
    }
    add_names(cpuid);
}
