/*
 * What the two ends of a migration compare of the guest's CPUID.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guest-cpuid.h"

#define ALL_BITS UINT32_MAX
#define FIRST_EXTENDED_COMPONENT 2

static const struct {
    uint32_t leaf, index;
    CpuidRegister reg;
    uint32_t bits;
} compared[] = {
    { LEAF_VENDOR, 0, CPUID_EBX, ALL_BITS },
    { LEAF_FEATURES, 0, CPUID_ECX, ALL_BITS },
    { LEAF_FEATURES, 0, CPUID_EDX, ALL_BITS },
    { LEAF_MORE_FEATURES, 0, CPUID_EBX, ALL_BITS },
    { LEAF_MORE_FEATURES, 0, CPUID_ECX, ALL_BITS },
    { LEAF_MORE_FEATURES, 0, CPUID_EDX, ALL_BITS },
    { LEAF_MORE_FEATURES, 1, CPUID_EAX, ALL_BITS },
    { LEAF_MORE_FEATURES, 1, CPUID_EDX, ALL_BITS },
    { LEAF_MORE_FEATURES, 2, CPUID_EDX, ALL_BITS },
    { LEAF_PMU, 0, CPUID_EAX, ALL_BITS },
    { LEAF_XSAVE, 0, CPUID_EAX, ALL_BITS },
    { LEAF_XSAVE, 1, CPUID_EAX, ALL_BITS },
    { KVM_CPUID_FEATURES, 0, CPUID_EAX, ALL_BITS },
    { LEAF_AMD_FEATURES, 0, CPUID_ECX, ALL_BITS },
    { LEAF_AMD_FEATURES, 0, CPUID_EDX, ALL_BITS },
    { LEAF_AMD_SIZES, 0, CPUID_EAX, UINT16_MAX }, /* the address widths */
    { LEAF_AMD_SIZES, 0, CPUID_EBX, ALL_BITS },
    { LEAF_AMD_MORE_FEATURES, 0, CPUID_EAX, ALL_BITS },
};

/* The processor itself puts each component in its place, so no model can hide a difference. */
static json_t *xsave_offsets(const Cpuid *guest)
{
    json_t *offsets = json_array();

    for (unsigned i = FIRST_EXTENDED_COMPONENT; i < X86_WORD_BITS; i++) {
        if (cpuid_find(guest, LEAF_XSAVE, i)) {
            json_array_append_new(offsets,
                                  json_integer(cpuid_get(guest, LEAF_XSAVE, i, CPUID_EBX)));
        }
    }
    return offsets;
}

/* None of these is there for the host's CPU as it is, so that every release takes such a guest. */
static void describe_options(const Cpuid *guest, const X86Cpu *cpu, json_t *abi)
{
    X86Host summary = cpuid_summary(guest);

    if (!x86_cpu_is_host(cpu)) {
        json_object_set_new(abi, "cpu.model", json_string(X86_BASE_MODEL));
        json_object_set_new(abi, "cpu.xsave-offsets", xsave_offsets(guest));
    }
    if (!x86_cpu_is_host(cpu) || *cpu->vendor) {
        json_object_set_new(abi, "cpu.vendor", json_text(summary.vendor));
    }
    if (!cpu->host_caches) {
        json_object_set_new(abi, "cpu.l3-cache", json_boolean(cpu->l3_cache));
    }
    if (!cpu->host_phys_bits || cpu->phys_bits_limit) {
        json_object_set_new(
            abi, "cpu.phys-bits",
            json_integer(cpuid_get(guest, LEAF_AMD_SIZES, 0, CPUID_EAX) & UINT8_MAX));
    }
    if (cpu->tsc_hz) {
        json_object_set_new(abi, "cpu.tsc-frequency", json_integer((json_int_t)cpu->tsc_hz));
    }
}

void cpuid_describe(const Cpuid *guest, const X86Cpu *cpu, json_t *abi)
{
    static const char *const registers[] = { "eax", "ebx", "ecx", "edx" };

    describe_options(guest, cpu, abi);
    for (size_t i = 0; i < G_N_ELEMENTS(compared); i++) {
        uint32_t leaf = compared[i].leaf, index = compared[i].index;
        g_autofree char *name =
            g_strdup_printf("cpuid[0x%x,%u].%s", leaf, index, registers[compared[i].reg]);

        json_object_set_new(abi, name,
                            json_sprintf("0x%08x", cpuid_get(guest, leaf, index, compared[i].reg) &
                                                       compared[i].bits));
    }
}

json_t *cpuid_list_features(const X86Cpu *cpu)
{
    json_t *list = json_array();

    for (X86Word word = 0; word < X86_WORDS; word++) {
        json_array_append_new(list, json_integer(cpu->features.words[word]));
    }
    return list;
}

/* Those of @a that @b lacks. Whether a topology's bits were given or worked out is all the same. */
static char *names_beyond(X86Features a, X86Features b)
{
    return x86_features_text(
        x86_features_without(a, x86_features_or(b, x86_features_named(X86_TOPOLOGY_FEATURES))));
}

bool cpuid_check_features(const X86Cpu *cpu, json_t *list, Error **errp)
{
    X86Features source = cpu->features;
    g_autofree char *missing = NULL, *extra = NULL;

    /* The MSR may promise more here: the guest keeps the value that it came with. */
    for (X86Word word = 0; word < MIN(X86_WORDS, json_array_size(list)); word++) {
        if (word != X86_WORD_ARCH_CAPABILITIES) {
            source.words[word] = json_integer_value(json_array_get(list, word));
        }
    }
    missing = names_beyond(source, cpu->features);
    extra = names_beyond(cpu->features, source);
    if (*missing) {
        error_set(errp, 0, "the guest's CPU has %s on the source, but not on the destination",
                  missing);
        error_append_hint(errp, "give both the same -cpu; a guest needs a model such as x86-64-v2 "
                                "to move between unlike hosts");
    } else if (*extra) {
        error_set(errp, 0, "the guest's CPU has %s on the destination, but not on the source",
                  extra);
        error_append_hint(errp, "turn that off in the destination's -cpu");
    }
    return !*missing && !*extra;
}
