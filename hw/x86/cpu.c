/*
 * The models of x86 CPUs, and the rules that lead from one to the features of a guest.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/x86/cpu.h"

/* Guests depend on a model's features: never change them. The levels are the x86-64 psABI's. */
#define PARAVIRT                                                                                   \
    "kvmclock kvmclock-stable-bit kvm-nopiodelay kvm-steal-time kvm-pv-eoi kvm-pv-unhalt "         \
    "kvm-pv-tlb-flush kvm-pv-ipi kvm-poll-control kvm-pv-sched-yield"
#define QEMU64                                                                                     \
    "fpu de pse tsc msr pae mce cx8 apic sep mtrr pge mca cmov pat pse36 clflush mmx fxsr sse "    \
    "sse2 pni cx16 x2apic hypervisor syscall nx lm lahf-lm " PARAVIRT
#define LEVEL_2 QEMU64 " popcnt ssse3 sse4.1 sse4.2"
#define LEVEL_3 LEVEL_2 " abm avx avx2 bmi1 bmi2 f16c fma movbe xsave"
#define LEVEL_4 LEVEL_3 " avx512f avx512bw avx512cd avx512dq avx512vl"

const X86Model x86_models[] = {
    { "host", "all of the host's CPU that can migrate" },
    { "max", "the same" },
    { X86_BASE_MODEL, "what every host has", QEMU64 },
    { "x86-64-v2", "also SSE4.2 and POPCNT", LEVEL_2 },
    { "x86-64-v3", "also AVX2, BMI2 and FMA", LEVEL_3 },
    { "x86-64-v4", "also AVX-512", LEVEL_4 },
    {},
};

/* Their state is not saved. The same goes for what KVM has beyond PARAVIRT. */
#define UNSAVED "vmx svm sgx sgxlc intel-pt cet-ss cet-ibt arch-lbr amx-bf16 amx-tile amx-int8"
/* These only tell the guest something, so every host can give them. */
#define STATEMENTS "hypervisor kvm-hint-dedicated rsba rrsba " X86_TOPOLOGY_FEATURES
/* The host's CPU comes without these unless they are given. */
#define ON_REQUEST "invtsc " X86_TOPOLOGY_FEATURES
/* A leaf of the host's says what it means. */
#define HOST_ONLY "avx10"
#define COUNTERS "ds dtes64 pdcm perfctr-core perfmon-v2"

/* Mostly for the registers that they use. A feature comes before those that need it. */
static const struct {
    const char *feature, *needed_by;
} dependencies[] = {
    { "kvmclock", "kvmclock-stable-bit" },
    { "amx-tile", "amx-fp16 amx-complex" },
    { "xsave", "avx mpx pku xsaveopt xsavec xgetbv1 xsaves xfd" },
    { "avx", "avx2 avx512f f16c fma fma4 xop vaes vpclmulqdq avx-vnni avx-ifma avx-ne-convert "
             "avx-vnni-int8 avx-vnni-int16 sha512 sm3 sm4" },
    { "avx512f", "avx512dq avx512ifma avx512pf avx512er avx512cd avx512bw avx512vl avx512vbmi "
                 "avx512vbmi2 avx512vnni avx512bitalg avx512-vpopcntdq avx512-4vnniw "
                 "avx512-4fmaps avx512-vp2intersect avx512-fp16 avx512-bf16 avx10" },
};

static X86Features whole_word(X86Word word)
{
    X86Features set = { 0 };

    set.words[word] = UINT32_MAX;
    return set;
}

static X86Features never_offered(void)
{
    return x86_features_or(
        x86_features_named(UNSAVED),
        x86_features_without(whole_word(X86_WORD_KVM), x86_features_named(PARAVIRT)));
}

static X86Features host_features(const X86Host *host)
{
    return x86_features_without(host ? host->features : x86_features_all(), never_offered());
}

static X86Features model_features(const X86Model *model, const X86Host *host)
{
    if (model->features) {
        return x86_features_named(model->features);
    }
    return x86_features_or(
        x86_features_without(host_features(host), x86_features_named(ON_REQUEST)),
        x86_features_named("hypervisor"));
}

static X86Features wanted_features(const X86Cpu *cpu, const X86Host *host)
{
    X86Features set = x86_features_without(model_features(cpu->model, host), cpu->off);

    set.words[X86_WORD_AMD_1_EDX] &= ~(cpu->off.words[X86_WORD_1_EDX] & X86_AMD_REPEATED);
    return x86_features_or(set, cpu->on);
}

/* Take @dependent out of cpu->features, as they lack @needed. Fails if one has been asked for. */
static bool drop(X86Cpu *cpu, X86Features dependent, const char *needed, Error **errp)
{
    X86Features asked = x86_features_and(cpu->on, dependent);
    g_autofree char *names = NULL;

    cpu->features = x86_features_without(cpu->features, dependent);
    if (!x86_features_any(asked)) {
        return true;
    }
    names = x86_features_text(asked);
    return error_setg(errp, "without %s, the guest cannot have %s", needed, names);
}

static bool drop_unless(X86Cpu *cpu, bool met, const char *names, const char *needed, Error **errp)
{
    return met || drop(cpu, x86_features_named(names), needed, errp);
}

static bool apply_options(X86Cpu *cpu, Error **errp)
{
    X86Features kvm = x86_features_or(whole_word(X86_WORD_KVM), whole_word(X86_WORD_KVM_HINTS));

    /* A guest that trusts its TSC needs the same rate wherever it goes. */
    return drop_unless(cpu, cpu->tsc_hz, "invtsc", "tsc-frequency=", errp) &&
           drop_unless(cpu, cpu->pmu, COUNTERS, "pmu=on", errp) &&
           drop_unless(cpu, x86_cpu_is_host(cpu), HOST_ONLY, "the model host", errp) &&
           (cpu->kvm || drop(cpu, kvm, "kvm=on", errp));
}

static bool apply_dependencies(X86Cpu *cpu, Error **errp)
{
    for (size_t i = 0; i < G_N_ELEMENTS(dependencies); i++) {
        const char *feature = dependencies[i].feature;

        if (!drop_unless(cpu, x86_features_have(cpu->features, feature), dependencies[i].needed_by,
                         feature, errp)) {
            return false;
        }
    }
    return x86_features_have(cpu->features, "arch-capabilities") ||
           drop(cpu, whole_word(X86_WORD_ARCH_CAPABILITIES), "arch-capabilities", errp);
}

static X86Features missing_of(X86Features wanted, const X86Host *host)
{
    return x86_features_without(
        wanted, x86_features_or(host_features(host), x86_features_named(STATEMENTS)));
}

X86Features x86_cpu_missing(const X86Cpu *cpu, const X86Host *host)
{
    return missing_of(wanted_features(cpu, host), host);
}

static bool check_offered(X86Features wanted, const X86Host *host, Error **errp)
{
    X86Features missing = missing_of(wanted, host);
    X86Features unsaved = x86_features_and(missing, never_offered());
    g_auto(GStrv) list = x86_features_list(x86_features_any(unsaved) ? unsaved : missing);
    g_autofree char *names = g_strjoinv(", ", list);

    if (x86_features_any(unsaved)) {
        return error_setg(errp, "virtlane gives no guest %s, which would not survive a migration",
                          names);
    }
    if (*list) {
        error_set(errp, 0, "this host's CPU or its KVM lacks %s", names);
        error_append_hint(errp, "use another host, or start the guest without that, as with %s=off",
                          *list);
    }
    return !*list;
}

bool x86_cpu_resolve(X86Cpu *cpu, const X86Host *host, Error **errp)
{
    /* The host's features are taken as they are, whether or not they fit together. */
    bool as_they_are = x86_cpu_is_plain_host(cpu);

    cpu->features = wanted_features(cpu, host);
    return check_offered(cpu->on, host, errp) && apply_options(cpu, errp) &&
           (as_they_are || apply_dependencies(cpu, errp)) &&
           check_offered(cpu->features, host, errp);
}

X86Features x86_cpu_portable(const X86Cpu *cpu)
{
    X86Cpu base;

    x86_cpu_parse(&base, X86_BASE_MODEL, NULL, NULL);
    base.features = x86_features_and(cpu->features, x86_features_all());
    apply_options(&base, NULL);
    apply_dependencies(&base, NULL);
    return base.features;
}
