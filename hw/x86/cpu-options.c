/*
 * Parses the options of an x86 CPU.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/x86/cpu.h"

#define MAX_PHYS_BITS 52
#define MIN_TSC_HZ UINT64_C(1000000)
#define MAX_TSC_HZ UINT64_C(100000000000)

typedef struct CpuOptions {
    X86Cpu cpu;
    char *vendor;
    bool has_pmu, has_host_caches, has_l3_cache, has_host_phys_bits;
} CpuOptions;

const Prop x86_cpu_props[] = {
    PROP(BOOL, "pmu", CpuOptions, cpu.pmu, NULL, "performance counters; on with host and max",
         PROP_GIVEN(CpuOptions, has_pmu)),
    PROP(BOOL, "kvm", CpuOptions, cpu.kvm, NULL, "off hides KVM's signature and its features"),
    PROP(BOOL, "migratable", CpuOptions, cpu.migratable, NULL,
         "off has no effect: the guest gets only what can migrate"),
    PROP(STRING, "vendor", CpuOptions, vendor, NULL, "12 characters; by default the host's"),
    PROP(BOOL, "host-cache-info", CpuOptions, cpu.host_caches, NULL,
         "show the host's caches; on with host and max", PROP_GIVEN(CpuOptions, has_host_caches)),
    PROP(BOOL, "l3-cache", CpuOptions, cpu.l3_cache, NULL,
         "off leaves the third level out of the caches that are not the host's",
         PROP_GIVEN(CpuOptions, has_l3_cache)),
    PROP(UINT, "phys-bits", CpuOptions, cpu.phys_bits, NULL, "the width of a physical address",
         .min = X86_MIN_PHYS_BITS, .max = MAX_PHYS_BITS),
    PROP(BOOL, "host-phys-bits", CpuOptions, cpu.host_phys_bits, NULL,
         "that width is the host's; on with host and max",
         PROP_GIVEN(CpuOptions, has_host_phys_bits)),
    PROP(UINT, "host-phys-bits-limit", CpuOptions, cpu.phys_bits_limit, NULL, "but at most this",
         .min = X86_MIN_PHYS_BITS, .max = UINT8_MAX),
    PROP(UINT, "tsc-frequency", CpuOptions, cpu.tsc_hz, NULL, "in Hz; by default the host's",
         .min = MIN_TSC_HZ, .max = MAX_TSC_HZ),
    PROP_FIXED("check", "on", "a feature that the host lacks is always refused"),
    PROP_FIXED("enforce", "on", "a feature that the host lacks is always refused"),
    {},
};

/* Features that no guest has, and that so need no place in a set. A star stands for any ending. */
static const struct {
    const char *names, *what;
} absent[] = {
    { "hv-*", "Hyper-V enlightenments" },
    { "vmx-* npt lbrv svm-lock nrip-save tsc-scale vmcb-clean flushbyasid decodeassists "
      "pause-filter pfthreshold avic v-vmsave-vmload vgif vnmi svme-addr-chk",
      "nested virtualization" },
    { "sgx1 sgx2 sgx-*", "SGX" },
    { "intel-pt-lip", "processor tracing" },
    { "split-lock-detect", "detection of split locks" },
    { "lmce overflow-recov succor", "machine checks" },
};

/* What a guest would need for the feature @name, or NULL if that is not among the above. */
static const char *absent_facility(const char *name)
{
    g_autofree char *dashed = g_strdelimit(g_strdup(name), "_", '-');

    for (size_t i = 0; i < G_N_ELEMENTS(absent); i++) {
        g_auto(GStrv) patterns = g_strsplit(absent[i].names, " ", 0);

        for (char **pattern = patterns; *pattern; pattern++) {
            if (g_pattern_match_simple(*pattern, dashed)) {
                return absent[i].what;
            }
        }
    }
    return NULL;
}

static bool refuse_unknown(const char *name, Error **errp)
{
    g_auto(GStrv) names = x86_features_list(x86_features_all());

    error_set(errp, 0, "a CPU has no feature or option '%s'", name);
    if (!error_suggest(errp, name, (const char *const *)names)) {
        error_append_hint(errp, "-cpu help lists them");
    }
    return false;
}

static bool set_feature(X86Cpu *cpu, const char *name, json_t *value, Error **errp)
{
    const Prop prop = { name, PROP_KIND_BOOL, .size = sizeof(bool) };
    X86Features feature = x86_feature_find(name), *to, *from;
    bool on = true;

    if (!x86_features_any(feature)) {
        const char *facility = absent_facility(name);

        if (!facility) {
            return refuse_unknown(name, errp);
        }
        return (prop_set(&prop, &on, value, NULL) && !on) ||
               error_setg(errp, "%s: virtlane gives a guest no %s", name, facility);
    }
    if (!prop_set(&prop, &on, value, errp)) {
        return false;
    }
    to = on ? &cpu->on : &cpu->off;
    from = on ? &cpu->off : &cpu->on;
    *to = x86_features_or(*to, feature);
    *from = x86_features_without(*from, feature);
    return true;
}

static bool set_features(X86Cpu *cpu, json_t *opts, Error **errp)
{
    const char *name;
    json_t *value;

    json_object_foreach (opts, name, value) {
        if (!set_feature(cpu, name, value, errp)) {
            return false;
        }
    }
    return true;
}

static bool set_model(X86Cpu *cpu, const char *name, Error **errp)
{
    g_autoptr(GString) names = g_string_new(NULL);

    for (cpu->model = x86_models; cpu->model->name; cpu->model++) {
        if (!strcmp(cpu->model->name, name)) {
            return true;
        }
        g_string_append_printf(names, "%s%s", names->len ? ", " : "", cpu->model->name);
    }
    error_set(errp, 0, "there is no CPU model '%s'", name);
    error_append_hint(errp, "use one of %s; add features as in qemu64,aes=on", names->str);
    return false;
}

static bool set_vendor(X86Cpu *cpu, const char *vendor, Error **errp)
{
    if (vendor && (strlen(vendor) != X86_VENDOR_LENGTH || !g_str_is_ascii(vendor))) {
        return error_setg(errp, "vendor must have %d ASCII characters, as GenuineIntel has",
                          X86_VENDOR_LENGTH);
    }
    g_strlcpy(cpu->vendor, vendor ?: "", sizeof(cpu->vendor));
    return true;
}

/* The host's CPU brings the host's settings, unless another option contradicts that. */
static bool complete(CpuOptions *options, Error **errp)
{
    X86Cpu *cpu = &options->cpu;
    bool host = x86_cpu_is_host(cpu);

    cpu->pmu |= host && !options->has_pmu;
    cpu->host_caches |= host && !options->has_host_caches && !options->has_l3_cache;
    cpu->host_phys_bits |= host && !options->has_host_phys_bits && !cpu->phys_bits;
    if (cpu->host_caches && !host) {
        return error_setg(errp, "host-cache-info=on needs the model host or max");
    }
    if (cpu->host_phys_bits && cpu->phys_bits) {
        return error_setg(errp, "give either phys-bits or host-phys-bits=on");
    }
    return !cpu->phys_bits_limit || cpu->host_phys_bits ||
           error_setg(errp, "host-phys-bits-limit needs host-phys-bits=on");
}

bool x86_cpu_parse(X86Cpu *cpu, const char *model, json_t *opts, Error **errp)
{
    g_autoptr(json_t) rest = opts ? json_copy(opts) : json_object();
    CpuOptions options = { .cpu = { .kvm = true, .migratable = true, .l3_cache = true } };
    bool ok = set_model(&options.cpu, model, errp) &&
              props_take(x86_cpu_props, &options, rest, errp) &&
              set_vendor(&options.cpu, options.vendor, errp) &&
              set_features(&options.cpu, rest, errp) && complete(&options, errp);

    *cpu = options.cpu;
    props_free(x86_cpu_props, &options);
    return ok;
}
