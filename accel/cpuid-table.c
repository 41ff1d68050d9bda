/*
 * Reads and changes a table of CPUID's leaves.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guest-cpuid.h"

#define VENDOR_HYGON "HygonGenuine"

static uint32_t *register_of(CpuidEntry *entry, CpuidRegister reg)
{
    uint32_t *registers[] = { &entry->eax, &entry->ebx, &entry->ecx, &entry->edx };

    return registers[reg];
}

const CpuidEntry *cpuid_find(const Cpuid *cpuid, uint32_t leaf, uint32_t index)
{
    for (unsigned i = 0; i < cpuid->count; i++) {
        if (cpuid->entries[i].function == leaf && cpuid->entries[i].index == index) {
            return &cpuid->entries[i];
        }
    }
    return NULL;
}

uint32_t cpuid_get(const Cpuid *cpuid, uint32_t leaf, uint32_t index, CpuidRegister reg)
{
    const CpuidEntry *entry = cpuid_find(cpuid, leaf, index);

    return entry ? *register_of((CpuidEntry *)entry, reg) : 0;
}

static bool has_indices(uint32_t leaf)
{
    return leaf == LEAF_CACHES || leaf == LEAF_MORE_FEATURES || leaf == LEAF_TOPOLOGY ||
           leaf == LEAF_XSAVE || leaf == LEAF_TOPOLOGY_V2 || leaf == LEAF_AMD_CACHES;
}

CpuidEntry *cpuid_entry(Cpuid *cpuid, uint32_t leaf, uint32_t index)
{
    CpuidEntry *entry = (CpuidEntry *)cpuid_find(cpuid, leaf, index);

    if (!entry) {
        assert(cpuid->count < CPUID_MAX_ENTRIES);
        entry = &cpuid->entries[cpuid->count++];
        *entry = (CpuidEntry){
            .function = leaf,
            .index = index,
            .flags = has_indices(leaf) ? KVM_CPUID_FLAG_SIGNIFCANT_INDEX : 0,
        };
    }
    return entry;
}

void cpuid_remove(Cpuid *cpuid, uint32_t leaf)
{
    unsigned kept = 0;

    for (unsigned i = 0; i < cpuid->count; i++) {
        if (cpuid->entries[i].function != leaf) {
            cpuid->entries[kept++] = cpuid->entries[i];
        }
    }
    cpuid->count = kept;
}

void cpuid_set_field(uint32_t *reg, unsigned shift, unsigned width, uint32_t value)
{
    uint32_t max = BIT(width) - 1;

    *reg = (*reg & ~(max << shift)) | MIN(value, max) << shift;
}

X86Features cpuid_features(const Cpuid *cpuid)
{
    X86Features features;

    for (X86Word word = 0; word < X86_WORDS; word++) {
        const X86WordInfo *info = &x86_words[word];

        features.words[word] = word == X86_WORD_ARCH_CAPABILITIES
                                   ? (uint32_t)cpuid->arch_capabilities
                                   : cpuid_get(cpuid, info->leaf, info->index, info->reg);
    }
    return features;
}

void cpuid_set_features(Cpuid *cpuid, X86Features features)
{
    for (X86Word word = 0; word < X86_WORDS; word++) {
        const X86WordInfo *info = &x86_words[word];

        if (word == X86_WORD_ARCH_CAPABILITIES) {
            cpuid->arch_capabilities &= ~(uint64_t)UINT32_MAX;
            cpuid->arch_capabilities |= features.words[word];
        } else if (cpuid_find(cpuid, info->leaf, info->index)) {
            *register_of(cpuid_entry(cpuid, info->leaf, info->index), info->reg) =
                features.words[word];
        }
    }
}

void cpuid_switch(Cpuid *cpuid, const char *names, bool on)
{
    cpuid_set_features(cpuid, (on ? x86_features_or : x86_features_without)(
                                  cpuid_features(cpuid), x86_features_named(names)));
}

/* The order in which they spell it. */
static const CpuidRegister vendor_registers[] = { CPUID_EBX, CPUID_EDX, CPUID_ECX };

X86Host cpuid_summary(const Cpuid *cpuid)
{
    X86Host summary = { .features = cpuid_features(cpuid) };

    for (size_t i = 0; i < G_N_ELEMENTS(vendor_registers); i++) {
        uint32_t letters = cpuid_get(cpuid, LEAF_VENDOR, 0, vendor_registers[i]);

        memcpy(summary.vendor + i * sizeof(letters), &letters, sizeof(letters));
    }
    return summary;
}

bool cpuid_is_like_amd(const Cpuid *cpuid)
{
    X86Host summary = cpuid_summary(cpuid);

    return !strcmp(summary.vendor, VENDOR_AMD) || !strcmp(summary.vendor, VENDOR_HYGON);
}

static void spell_vendor(CpuidEntry *entry, const char *vendor)
{
    for (size_t i = 0; i < G_N_ELEMENTS(vendor_registers); i++) {
        memcpy(register_of(entry, vendor_registers[i]), vendor + i * sizeof(uint32_t),
               sizeof(uint32_t));
    }
}

void cpuid_set_vendor(Cpuid *cpuid, const char *vendor)
{
    static const char none[X86_VENDOR_LENGTH];

    spell_vendor(cpuid_entry(cpuid, LEAF_VENDOR, 0), vendor);
    spell_vendor(cpuid_entry(cpuid, LEAF_AMD_VENDOR, 0), cpuid_is_like_amd(cpuid) ? vendor : none);
}
