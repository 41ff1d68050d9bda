/*
 * The names of the features of x86 CPUs, and sets of them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/x86/cpu-features.h"

/* clang-format off */
const X86WordInfo x86_words[X86_WORDS] = {
    [X86_WORD_1_ECX] = { 0x1, 0, CPUID_ECX, {
        [0] = "pni", [1] = "pclmulqdq", [2] = "dtes64", [3] = "monitor", [4] = "ds-cpl",
        [5] = "vmx", [6] = "smx", [7] = "est", [8] = "tm2", [9] = "ssse3", [10] = "cid",
        [12] = "fma", [13] = "cx16", [14] = "xtpr", [15] = "pdcm", [17] = "pcid", [18] = "dca",
        [19] = "sse4.1", [20] = "sse4.2", [21] = "x2apic", [22] = "movbe", [23] = "popcnt",
        [24] = "tsc-deadline", [25] = "aes", [26] = "xsave", [28] = "avx", [29] = "f16c",
        [30] = "rdrand", [31] = "hypervisor",
    } },
    [X86_WORD_1_EDX] = { 0x1, 0, CPUID_EDX, {
        [0] = "fpu", [1] = "vme", [2] = "de", [3] = "pse", [4] = "tsc", [5] = "msr", [6] = "pae",
        [7] = "mce", [8] = "cx8", [9] = "apic", [11] = "sep", [12] = "mtrr", [13] = "pge",
        [14] = "mca", [15] = "cmov", [16] = "pat", [17] = "pse36", [18] = "pn", [19] = "clflush",
        [21] = "ds", [22] = "acpi", [23] = "mmx", [24] = "fxsr", [25] = "sse", [26] = "sse2",
        [27] = "ss", [28] = "ht", [29] = "tm", [30] = "ia64", [31] = "pbe",
    } },
    [X86_WORD_6_EAX] = { 0x6, 0, CPUID_EAX, {
        [2] = "arat",
    } },
    [X86_WORD_7_0_EBX] = { 0x7, 0, CPUID_EBX, {
        [0] = "fsgsbase", [1] = "tsc-adjust", [2] = "sgx", [3] = "bmi1", [4] = "hle", [5] = "avx2",
        [6] = "fdp-excptn-only", [7] = "smep", [8] = "bmi2", [9] = "erms", [10] = "invpcid",
        [11] = "rtm", [13] = "zero-fcs-fds", [14] = "mpx", [16] = "avx512f", [17] = "avx512dq",
        [18] = "rdseed", [19] = "adx", [20] = "smap", [21] = "avx512ifma", [22] = "pcommit",
        [23] = "clflushopt", [24] = "clwb", [25] = "intel-pt", [26] = "avx512pf", [27] = "avx512er",
        [28] = "avx512cd", [29] = "sha-ni", [30] = "avx512bw", [31] = "avx512vl",
    } },
    [X86_WORD_7_0_ECX] = { 0x7, 0, CPUID_ECX, {
        [1] = "avx512vbmi", [2] = "umip", [3] = "pku", [5] = "waitpkg", [6] = "avx512vbmi2",
        [7] = "cet-ss", [8] = "gfni", [9] = "vaes", [10] = "vpclmulqdq", [11] = "avx512vnni",
        [12] = "avx512bitalg", [14] = "avx512-vpopcntdq", [16] = "la57", [22] = "rdpid",
        [24] = "bus-lock-detect", [25] = "cldemote", [27] = "movdiri", [28] = "movdir64b",
        [30] = "sgxlc", [31] = "pks",
    } },
    [X86_WORD_7_0_EDX] = { 0x7, 0, CPUID_EDX, {
        [2] = "avx512-4vnniw", [3] = "avx512-4fmaps", [4] = "fsrm", [8] = "avx512-vp2intersect",
        [10] = "md-clear", [14] = "serialize", [16] = "tsx-ldtrk", [18] = "pconfig",
        [19] = "arch-lbr", [20] = "cet-ibt", [22] = "amx-bf16", [23] = "avx512-fp16",
        [24] = "amx-tile", [25] = "amx-int8", [26] = "spec-ctrl", [27] = "stibp",
        [28] = "flush-l1d", [29] = "arch-capabilities", [30] = "core-capability", [31] = "ssbd",
    } },
    [X86_WORD_7_1_EAX] = { 0x7, 1, CPUID_EAX, {
        [0] = "sha512", [1] = "sm3", [2] = "sm4", [4] = "avx-vnni", [5] = "avx512-bf16",
        [7] = "cmpccxadd", [10] = "fzrm", [11] = "fsrs", [12] = "fsrc", [17] = "fred",
        [18] = "lkgs", [19] = "wrmsrns", [21] = "amx-fp16", [23] = "avx-ifma", [26] = "lam",
    } },
    [X86_WORD_7_1_EDX] = { 0x7, 1, CPUID_EDX, {
        [4] = "avx-vnni-int8", [5] = "avx-ne-convert", [8] = "amx-complex", [10] = "avx-vnni-int16",
        [14] = "prefetchiti", [19] = "avx10",
    } },
    [X86_WORD_7_2_EDX] = { 0x7, 2, CPUID_EDX, {
        [0] = "intel-psfd", [1] = "ipred-ctrl", [2] = "rrsba-ctrl", [3] = "ddpd-u",
        [4] = "bhi-ctrl", [5] = "mcdt-no",
    } },
    [X86_WORD_XSAVE] = { 0xd, 1, CPUID_EAX, {
        [0] = "xsaveopt", [1] = "xsavec", [2] = "xgetbv1", [3] = "xsaves", [4] = "xfd",
    } },
    [X86_WORD_KVM] = { 0x40000001, 0, CPUID_EAX, {
        [0] = "kvmclock", [1] = "kvm-nopiodelay", [2] = "kvm-mmu", [3] = "kvmclock",
        [4] = "kvm-asyncpf", [5] = "kvm-steal-time", [6] = "kvm-pv-eoi", [7] = "kvm-pv-unhalt",
        [9] = "kvm-pv-tlb-flush", [10] = "kvm-asyncpf-vmexit", [11] = "kvm-pv-ipi",
        [12] = "kvm-poll-control", [13] = "kvm-pv-sched-yield", [14] = "kvm-asyncpf-int",
        [15] = "kvm-msi-ext-dest-id", [24] = "kvmclock-stable-bit",
    } },
    [X86_WORD_KVM_HINTS] = { 0x40000001, 0, CPUID_EDX, {
        [0] = "kvm-hint-dedicated",
    } },
    [X86_WORD_AMD_1_ECX] = { 0x80000001, 0, CPUID_ECX, {
        [0] = "lahf-lm", [1] = "cmp-legacy", [2] = "svm", [3] = "extapic", [4] = "cr8legacy",
        [5] = "abm", [6] = "sse4a", [7] = "misalignsse", [8] = "3dnowprefetch", [9] = "osvw",
        [10] = "ibs", [11] = "xop", [12] = "skinit", [13] = "wdt", [15] = "lwp", [16] = "fma4",
        [17] = "tce", [18] = "cvt16", [19] = "nodeid-msr", [21] = "tbm", [22] = "topoext",
        [23] = "perfctr-core", [24] = "perfctr-nb",
    } },
    [X86_WORD_AMD_1_EDX] = { 0x80000001, 0, CPUID_EDX, {
        [11] = "syscall", [20] = "nx", [22] = "mmxext", [25] = "fxsr-opt", [26] = "pdpe1gb",
        [27] = "rdtscp", [29] = "lm", [30] = "3dnowext", [31] = "3dnow",
    } },
    [X86_WORD_AMD_7_EDX] = { 0x80000007, 0, CPUID_EDX, {
        [8] = "invtsc",
    } },
    [X86_WORD_AMD_8_EBX] = { 0x80000008, 0, CPUID_EBX, {
        [0] = "clzero", [2] = "xsaveerptr", [9] = "wbnoinvd", [12] = "ibpb", [14] = "ibrs",
        [15] = "amd-stibp", [17] = "stibp-always-on", [24] = "amd-ssbd", [25] = "virt-ssbd",
        [26] = "amd-no-ssb", [28] = "amd-psfd",
    } },
    [X86_WORD_AMD_21_EAX] = { 0x80000021, 0, CPUID_EAX, {
        [0] = "no-nested-data-bp", [2] = "lfence-always-serializing", [6] = "null-sel-clr-base",
        [8] = "auto-ibrs", [24] = "eraps", [27] = "sbpb", [28] = "ibpb-brtype", [29] = "srso-no",
        [30] = "srso-user-kernel-no",
    } },
    [X86_WORD_AMD_22_EAX] = { 0x80000022, 0, CPUID_EAX, {
        [0] = "perfmon-v2",
    } },
    [X86_WORD_ARCH_CAPABILITIES] = { .names = {
        [0] = "rdctl-no", [1] = "ibrs-all", [2] = "rsba", [3] = "skip-l1dfl-vmentry",
        [4] = "ssb-no", [5] = "mds-no", [6] = "pschange-mc-no", [7] = "tsx-ctrl", [8] = "taa-no",
        [13] = "sbdr-ssdp-no", [14] = "fbsdp-no", [15] = "psdp-no", [17] = "fb-clear",
        [19] = "rrsba", [20] = "bhi-no", [24] = "pbrsb-no", [26] = "gds-no", [27] = "rfds-no",
        [28] = "rfds-clear",
    } },
};
/* clang-format on */

static const struct {
    const char *alias, *name;
} aliases[] = {
    { "sse3", "pni" }, { "pclmuldq", "pclmulqdq" }, { "sse4-1", "sse4.1" }, { "sse4-2", "sse4.2" },
    { "xd", "nx" },    { "ffxsr", "fxsr-opt" },     { "i64", "lm" },
};

X86Features x86_features_or(X86Features a, X86Features b)
{
    for (X86Word word = 0; word < X86_WORDS; word++) {
        a.words[word] |= b.words[word];
    }
    return a;
}

X86Features x86_features_without(X86Features a, X86Features b)
{
    for (X86Word word = 0; word < X86_WORDS; word++) {
        a.words[word] &= ~b.words[word];
    }
    return a;
}

X86Features x86_features_and(X86Features a, X86Features b)
{
    return x86_features_without(a, x86_features_without(a, b));
}

bool x86_features_any(X86Features set)
{
    return memcmp(&set, &(X86Features){ 0 }, sizeof(set));
}

/* The bits that have @name, or with NULL any name. */
static X86Features bits_named(const char *name)
{
    X86Features set = { 0 };

    for (X86Word word = 0; word < X86_WORDS; word++) {
        for (unsigned bit = 0; bit < X86_WORD_BITS; bit++) {
            const char *own = x86_words[word].names[bit];

            if (own && (!name || !strcmp(own, name))) {
                set.words[word] |= BIT(bit);
            }
        }
    }
    return set;
}

X86Features x86_features_all(void)
{
    return bits_named(NULL);
}

X86Features x86_feature_find(const char *name)
{
    g_autofree char *dashed = g_strdelimit(g_strdup(name), "_", '-');

    for (size_t i = 0; i < G_N_ELEMENTS(aliases); i++) {
        if (!strcmp(dashed, aliases[i].alias)) {
            return bits_named(aliases[i].name);
        }
    }
    return bits_named(dashed);
}

X86Features x86_features_named(const char *names)
{
    g_auto(GStrv) list = g_strsplit(names, " ", 0);
    X86Features set = { 0 };

    for (char **name = list; *name; name++) {
        X86Features feature = bits_named(*name);

        assert(x86_features_any(feature));
        set = x86_features_or(set, feature);
    }
    return set;
}

bool x86_features_have(X86Features set, const char *name)
{
    return x86_features_any(x86_features_and(set, x86_features_named(name)));
}

json_t *x86_features_json(X86Features set, bool value)
{
    json_t *names = json_object();

    for (X86Word word = 0; word < X86_WORDS; word++) {
        for (unsigned bit = 0; bit < X86_WORD_BITS; bit++) {
            if ((set.words[word] & BIT(bit)) && x86_words[word].names[bit]) {
                json_object_set_new(names, x86_words[word].names[bit], json_boolean(value));
            }
        }
    }
    return names;
}

GStrv x86_features_list(X86Features set)
{
    g_autoptr(json_t) names = x86_features_json(set, true);
    GStrv list = g_new0(char *, json_object_size(names) + 1), next = list;
    const char *name;
    json_t *value;

    json_object_foreach (names, name, value) {
        *next++ = g_strdup(name);
    }
    return list;
}

char *x86_features_text(X86Features set)
{
    g_auto(GStrv) list = x86_features_list(set);

    return g_strjoinv(", ", list);
}
