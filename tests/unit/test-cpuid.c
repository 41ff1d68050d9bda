/*
 * The guest's CPUID, on hosts of several kinds.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "accel/guest-cpuid.h"
#include "system/options/keyval.h"

#define VENDOR_INTEL "GenuineIntel"
#define COMMON                                                                                     \
    "fpu vme de pse tsc msr pae mce cx8 apic sep mtrr pge mca cmov pat pse36 clflush mmx fxsr "    \
    "sse sse2 pni cx16 x2apic syscall nx lm lahf-lm popcnt ssse3 sse4.1 sse4.2 invtsc"
#define AVX2 COMMON " abm avx avx2 bmi1 bmi2 f16c fma movbe xsave xsaveopt aes"
#define AVX512 AVX2 " avx512f avx512bw avx512cd avx512dq avx512vl avx512vnni pku la57"
#define UNNAMED_BIT BIT(29) /* of X86_WORD_7_0_ECX */
#define COMPONENTS 10

typedef struct HostKind {
    const char *vendor, *features;
    uint32_t signature, widths;
    uint16_t offsets[COMPONENTS]; /* of XSAVE's components */
} HostKind;

/* clang-format off */
static const HostKind westmere = { VENDOR_INTEL, COMMON " vmx", 0x206c2, 0x3028 };
static const HostKind haswell = { VENDOR_INTEL, AVX2 " vmx pdcm", 0x306c3, 0x3027, { [2] = 576 } };
static const HostKind sapphire = {
    VENDOR_INTEL, AVX512 " vmx pdcm amx-tile amx-fp16 avx10 arch-capabilities rdctl-no mds-no",
    0x806f8, 0x3934, { [2] = 576, [5] = 1088, [6] = 1152, [7] = 1664, [9] = 2688 } };
static const HostKind rome = {
    VENDOR_AMD, AVX2 " svm sse4a topoext perfctr-core", 0x830f10, 0x3030, { [2] = 576 } };
static const HostKind genoa = {
    VENDOR_AMD, AVX512 " svm sse4a topoext perfctr-core auto-ibrs",
    0xa10f11, 0x3934, { [2] = 576, [5] = 832, [6] = 896, [7] = 1408, [9] = 2432 } };
/* clang-format on */

static const HostKind *const kinds[] = { &westmere, &haswell, &sapphire, &rome, &genoa };
static const CpuTopology smp = { 8, 8, .sockets = 2, .dies = 1, .cores = 2, .threads = 2 };

/* Whatever is not a feature holds the signature, so that it shows if it leaks. */
static Cpuid *host_new(const HostKind *kind)
{
    static const uint16_t sizes[COMPONENTS] = {
        [2] = 256, [5] = 64, [6] = 512, [7] = 1024, [9] = 8
    };
    static const uint32_t firsts[] = { LEAF_VENDOR, KVM_CPUID_SIGNATURE, LEAF_AMD_VENDOR };
    X86Features features = x86_features_named(kind->features);
    uint32_t lasts[] = { 0x16, KVM_CPUID_FEATURES, LEAF_AMD_PMU };
    Cpuid *host = g_new0(Cpuid, 1);

    lasts[2] = strcmp(kind->vendor, VENDOR_AMD) ? LEAF_AMD_SIZES : lasts[2];
    for (size_t i = 0; i < G_N_ELEMENTS(firsts); i++) {
        for (uint32_t leaf = firsts[i]; leaf <= lasts[i]; leaf++) {
            CpuidEntry *entry = cpuid_entry(host, leaf, 0);

            entry->eax = entry->ebx = entry->ecx = entry->edx = kind->signature;
        }
        cpuid_entry(host, firsts[i], 0)->eax = lasts[i];
    }
    cpuid_set_vendor(host, kind->vendor);
    cpuid_entry(host, LEAF_AMD_SIZES, 0)->eax = kind->widths;
    cpuid_entry(host, LEAF_MORE_FEATURES, 1);
    cpuid_entry(host, LEAF_XSAVE, 1);
    cpuid_entry(host, LEAF_XSAVE, 0)->eax = 3;
    for (unsigned i = 0; i < COMPONENTS; i++) {
        if (kind->offsets[i]) {
            cpuid_entry(host, LEAF_XSAVE, 0)->eax |= BIT(i);
            cpuid_entry(host, LEAF_XSAVE, i)->eax = sizes[i];
            cpuid_entry(host, LEAF_XSAVE, i)->ebx = kind->offsets[i];
        }
    }
    features.words[X86_WORD_KVM] = 0x0103feff;
    features.words[X86_WORD_7_0_ECX] |= UNNAMED_BIT;
    host->arch_capabilities = BIT(62);
    cpuid_set_features(host, features);
    return host;
}

typedef struct Guest {
    X86Cpu cpu;
    Cpuid cpuid;
} Guest;

static Guest *try_guest(const HostKind *kind, const char *option, uint64_t ram_end, Error **errp)
{
    g_autoptr(json_t) opts = keyval_parse_flat(option, "model", NULL);
    g_autofree char *model = g_strdup(opts_text(opts, "model"));
    g_autofree Cpuid *host = host_new(kind);
    g_autofree Guest *guest = g_new0(Guest, 1);

    json_object_del(opts, "model");
    if (!x86_cpu_parse(&guest->cpu, model, opts, errp) ||
        !cpuid_build(&guest->cpuid, host, &guest->cpu, &smp, ram_end, errp)) {
        return NULL;
    }
    cpuid_place(&guest->cpuid, &smp, smp.cpus - 1);
    return g_steal_pointer(&guest);
}

static Guest *guest_new(const HostKind *kind, const char *option)
{
    Error *err = NULL;
    Guest *guest = try_guest(kind, option, GiB, &err);

    g_assert_cmpstr(err ? err->message : NULL, ==, NULL);
    return guest;
}

static uint32_t guest_reads(const HostKind *kind, const char *option, uint32_t leaf, uint32_t index,
                            CpuidRegister reg)
{
    g_autofree Guest *guest = guest_new(kind, option);

    return cpuid_get(&guest->cpuid, leaf, index, reg);
}

static void assert_features(const Guest *guest, const char *present, const char *absent)
{
    X86Features own = cpuid_features(&guest->cpuid);
    g_autofree char *missing =
        x86_features_text(x86_features_without(x86_features_named(present), own));
    g_autofree char *extra = x86_features_text(x86_features_and(x86_features_named(absent), own));

    g_assert_cmpstr(missing, ==, "");
    g_assert_cmpstr(extra, ==, "");
}

static void assert_error(Error *err, const char *text)
{
    g_assert_nonnull(err);
    g_assert_cmpstr(strstr(err->message, text) ? text : err->message, ==, text);
    error_free(err);
}

static void assert_refused(const HostKind *kind, const char *option, const char *text)
{
    Error *err = NULL;

    g_assert_null(try_guest(kind, option, GiB, &err));
    assert_error(err, text);
}

static void assert_alike(const char *option, const HostKind *a, const HostKind *b)
{
    g_autofree Guest *on_a = guest_new(a, option), *on_b = guest_new(b, option);

    g_assert_cmpmem(&on_a->cpuid, sizeof(Cpuid), &on_b->cpuid, sizeof(Cpuid));
}

static bool described_alike(const char *option, const HostKind *a, const HostKind *b)
{
    g_autofree Guest *on_a = guest_new(a, option), *on_b = guest_new(b, option);
    g_autoptr(json_t) abi_a = json_object(), abi_b = json_object();

    cpuid_describe(&on_a->cpuid, &on_a->cpu, abi_a);
    cpuid_describe(&on_b->cpuid, &on_b->cpu, abi_b);
    return json_equal(abi_a, abi_b);
}

static void test_a_model_hides_the_host(void)
{
    assert_alike("qemu64", &westmere, &sapphire);
    assert_alike("x86-64-v2", &westmere, &haswell);
    assert_alike("x86-64-v3,aes=on", &haswell, &sapphire);
    assert_alike("x86-64-v3,aes=on", &rome, &genoa);
    assert_alike("x86-64-v3,vendor=" VENDOR_AMD, &haswell, &genoa);
    assert_alike("x86-64-v3,vendor=" VENDOR_INTEL, &sapphire, &rome);
    g_assert_true(described_alike("x86-64-v3", &haswell, &sapphire));
    g_assert_false(described_alike("x86-64-v3", &haswell, &rome));
    g_assert_false(described_alike("x86-64-v4,vendor=" VENDOR_AMD, &sapphire, &genoa));
}

/* Whatever order the leaves have, and whether or not those of zeroes are there. */
static char *digest(const Cpuid *cpuid)
{
    uint64_t sum = cpuid->arch_capabilities;

    for (unsigned i = 0; i < cpuid->count; i++) {
        const CpuidEntry *entry = &cpuid->entries[i];
        g_autofree char *text = g_strdup_printf("%x %x %x %x %x %x", entry->function, entry->index,
                                                entry->eax, entry->ebx, entry->ecx, entry->edx);
        g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);

        hash[16] = '\0';
        sum += entry->eax | entry->ebx | entry->ecx | entry->edx ? g_ascii_strtoull(hash, NULL, 16)
                                                                 : 0;
    }
    return g_strdup_printf("%016" PRIx64, sum);
}

static void test_no_model_has_changed(void)
{
    static const char *const recorded[][3] = {
        { "qemu64", "c129c1abe630f415", "1abab11dcc158c58" },
        { "x86-64-v2", "c84e4e51955ef7ca", "21df3dc37b43900d" },
        { "x86-64-v3", "48d25c66621f87f1", "02121adb2c17846b" },
        { "x86-64-v4", "59dcd02f50864be6", "33d1e8b97e1a98f8" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(recorded); i++) {
        g_autofree Guest *intel = guest_new(&sapphire, recorded[i][0]);
        g_autofree Guest *amd = guest_new(&genoa, recorded[i][0]);
        g_autofree char *on_intel = digest(&intel->cpuid), *on_amd = digest(&amd->cpuid);

        g_assert_cmpstr(on_intel, ==, recorded[i][1]);
        g_assert_cmpstr(on_amd, ==, recorded[i][2]);
    }
}

static void test_the_host_as_it_is(void)
{
    g_autofree Guest *intel = guest_new(&sapphire, "host"), *amd = guest_new(&genoa, "max,pmu=off");
    g_autoptr(json_t) abi = json_object();
    const char *key;
    json_t *value;

    assert_features(intel, "hypervisor ht pdcm amx-fp16 avx10 mds-no kvm-pv-eoi",
                    "vmx invtsc amx-tile kvm-asyncpf topoext cmp-legacy");
    assert_features(amd, "hypervisor ht topoext cmp-legacy auto-ibrs", "svm perfctr-core");
    g_assert_true(cpuid_features(&intel->cpuid).words[X86_WORD_7_0_ECX] & UNNAMED_BIT);
    g_assert_true(intel->cpuid.arch_capabilities & BIT(62));
    g_assert_cmphex(cpuid_get(&intel->cpuid, LEAF_FEATURES, 0, CPUID_EAX), ==, sapphire.signature);
    g_assert_cmphex(cpuid_get(&intel->cpuid, LEAF_AMD_SIZES, 0, CPUID_EAX), ==, sapphire.widths);
    g_assert_cmphex(cpuid_get(&intel->cpuid, LEAF_XSAVE, 0, CPUID_EDX), ==, sapphire.signature);
    g_assert_nonnull(cpuid_find(&intel->cpuid, LEAF_PMU, 0));
    g_assert_null(cpuid_find(&amd->cpuid, LEAF_AMD_PMU, 0));

    /* The releases without models refuse any other key. */
    cpuid_describe(&intel->cpuid, &intel->cpu, abi);
    g_assert_cmpuint(json_object_size(abi), ==, 18);
    json_object_foreach (abi, key, value) {
        g_assert_true(g_str_has_prefix(key, "cpuid["));
    }
}

static void test_features_on_and_off(void)
{
    g_autofree Guest *narrow = guest_new(&sapphire, "host,avx512f=off,mds-no=off,la57=off,ht=off");
    g_autofree Guest *plain = guest_new(&genoa, "host,xsave=off,kvm=off");
    g_autofree Guest *told =
        guest_new(&sapphire, "qemu64,arch_capabilities=on,mds-no=on,rsba=on,"
                             "kvmclock=off,invtsc=on,tsc-frequency=2000000000");

    assert_features(narrow, "avx2 pku rdctl-no", "avx512f avx512vnni avx10 mds-no la57 ht");
    g_assert_cmphex(cpuid_get(&narrow->cpuid, LEAF_XSAVE, 0, CPUID_EAX), ==, 0x207);
    g_assert_cmpuint(cpuid_get(&narrow->cpuid, LEAF_XSAVE, 0, CPUID_ECX), ==, 2696);
    g_assert_null(cpuid_find(&narrow->cpuid, LEAF_XSAVE, 5));
    g_assert_cmphex(cpuid_get(&narrow->cpuid, LEAF_AMD_SIZES, 0, CPUID_EAX), ==, 0x3034);

    assert_features(plain, "bmi2", "xsave avx fma avx512bw pku kvmclock");
    g_assert_null(cpuid_find(&plain->cpuid, LEAF_XSAVE, 0));
    g_assert_null(cpuid_find(&plain->cpuid, KVM_CPUID_SIGNATURE, 0));

    assert_features(told, "invtsc kvm-pv-eoi", "kvmclock kvmclock-stable-bit");
    g_assert_cmphex(told->cpuid.arch_capabilities, ==, BIT(2) | BIT(5));
}

static void test_refusals(void)
{
    assert_refused(&westmere, "x86-64-v3", "lacks fma, movbe, xsave, avx, f16c, bmi1, avx2");
    assert_refused(&rome, "x86-64-v4", "lacks avx512f");
    assert_refused(&haswell, "host,sse4a=on", "lacks sse4a");
    assert_refused(&haswell, "qemu64,topoext=on", "lacks topoext");
    assert_refused(&haswell, "qemu64,arch-capabilities=on,mds-no=on",
                   "lacks arch-capabilities, mds-no");
    assert_refused(&haswell, "host,vmx=on", "gives no guest vmx");
    assert_refused(&haswell, "qemu64,avx2=on", "without avx, the guest cannot have avx2");
    assert_refused(&haswell, "qemu64,pdcm=on", "without pmu=on");
    assert_refused(&haswell, "host,invtsc=on", "without tsc-frequency=");
    assert_refused(&sapphire, "x86-64-v4,avx10=on", "without the model host");
    assert_refused(&haswell, "qemu64,phys-bits=40", "40 physical address bits");
}

static void test_address_widths(void)
{
    static const struct {
        const char *option;
        uint32_t widths;
    } cases[] = {
        { "qemu64", 0x3027 },
        { "qemu64,la57=on,phys-bits=46", 0x392e },
        { "qemu64,host-phys-bits=on", 0x3034 },
        { "host,host-phys-bits=on,host-phys-bits-limit=42", 0x392a },
        { "host,host-phys-bits=off", 0x3927 },
    };
    g_autofree Guest *large = try_guest(&genoa, "qemu64", TiB + 2 * GiB, NULL);
    Error *err = NULL;

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_assert_cmphex(guest_reads(&genoa, cases[i].option, LEAF_AMD_SIZES, 0, CPUID_EAX), ==,
                        cases[i].widths);
    }
    g_assert_cmphex(cpuid_get(&large->cpuid, LEAF_AMD_SIZES, 0, CPUID_EAX), ==, 0x302a);
    g_assert_null(try_guest(&haswell, "host", TiB, &err));
    assert_error(err, "too few for so much RAM");
}

static void test_caches(void)
{
    const char *without_l3 = "host,host-cache-info=off,l3-cache=off";

    g_assert_cmphex(
        guest_reads(&haswell, "host,host-cache-info=on,l3-cache=off", LEAF_CACHES, 0, CPUID_EBX),
        ==, haswell.signature);
    g_assert_cmpuint(guest_reads(&haswell, "host,l3-cache=on", LEAF_CACHES, 3, CPUID_ECX), ==,
                     16383);
    g_assert_cmpuint(guest_reads(&haswell, without_l3, LEAF_CACHES, 3, CPUID_EAX), ==, 0);
    g_assert_cmphex(guest_reads(&rome, "qemu64", LEAF_AMD_L2_CACHE, 0, CPUID_EDX), ==, 0x808140);
    g_assert_cmphex(guest_reads(&rome, without_l3, LEAF_AMD_L2_CACHE, 0, CPUID_EDX), ==, 0);
}

/* libvirt makes its host-model of these. */
static void test_the_portable_features_run(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
        g_autofree Guest *host = guest_new(kinds[i], "host"), *model = NULL;
        g_auto(GStrv) names = x86_features_list(x86_cpu_portable(&host->cpu));
        g_autofree char *list = g_strjoinv(",", names);
        g_autofree char *option = g_strconcat("qemu64,", list, NULL);

        model = guest_new(kinds[i], option);
        assert_features(model, kinds[i] == &westmere ? "sse4.2" : "avx2 aes",
                        "pdcm avx10 amx-fp16");
    }
}

static void test_a_migration_names_the_difference(void)
{
    g_autofree Guest *old = guest_new(&haswell, "host"), *new = guest_new(&sapphire, "host");
    g_autoptr(json_t) from_old = cpuid_list_features(&old->cpu);
    g_autoptr(json_t) from_new = cpuid_list_features(&new->cpu);
    Error *missing = NULL, *extra = NULL;

    g_assert_true(cpuid_check_features(&old->cpu, from_old, NULL));
    g_assert_true(cpuid_check_features(&old->cpu, NULL, NULL));
    g_assert_false(cpuid_check_features(&old->cpu, from_new, &missing));
    assert_error(missing, "avx10 on the source, but not on the destination");
    g_assert_false(cpuid_check_features(&new->cpu, from_old, &extra));
    assert_error(extra, "has avx512f, avx512dq");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/cpuid/a-model-hides-the-host", test_a_model_hides_the_host);
    g_test_add_func("/cpuid/no-model-has-changed", test_no_model_has_changed);
    g_test_add_func("/cpuid/the-host-as-it-is", test_the_host_as_it_is);
    g_test_add_func("/cpuid/features-on-and-off", test_features_on_and_off);
    g_test_add_func("/cpuid/refusals", test_refusals);
    g_test_add_func("/cpuid/address-widths", test_address_widths);
    g_test_add_func("/cpuid/caches", test_caches);
    g_test_add_func("/cpuid/portable-features", test_the_portable_features_run);
    g_test_add_func("/cpuid/migration", test_a_migration_names_the_difference);
    return g_test_run();
}
