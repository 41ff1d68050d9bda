/*
 * The MSRs that tell a guest what its CPU can do, and which flaws it is free of.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "kvm-internal.h"

#include "util/props.h"

#define MAX_FEATURE_MSRS 256
#define FEATURES_KEY "features"
#define MSR_AMD_DE_CFG 0xc0011029
/* RSBA and RRSBA. The other bits say that a flaw is absent, or that a remedy is there. */
#define ARCH_CAPABILITIES_FLAWS (BIT(2) | BIT(19))

/* The others, such as the microcode's revision, promise nothing. */
static const struct {
    uint32_t index;
    const char *name;
    uint64_t flaws;
} promises[] = {
    { MSR_ARCH_CAPABILITIES, "IA32_ARCH_CAPABILITIES", ARCH_CAPABILITIES_FLAWS },
    { MSR_PERF_CAPABILITIES, "IA32_PERF_CAPABILITIES" },
    { MSR_AMD_DE_CFG, "DE_CFG" },
};

bool kvm_features_init(Kvm *kvm, Error **errp)
{
    g_autofree struct kvm_msr_list *list =
        g_malloc0(sizeof(*list) + MAX_FEATURE_MSRS * sizeof(*list->indices));

    list->nmsrs = MAX_FEATURE_MSRS;
    kvm->features = g_array_new(false, false, sizeof(struct kvm_msr_entry));
    if (!kvm_call(kvm->fd, KVM_GET_MSR_FEATURE_INDEX_LIST, list, errp)) {
        return false;
    }
    for (unsigned i = 0; i < list->nmsrs; i++) {
        uint64_t value;

        if (kvm_read_msr(kvm->vcpus[0].fd, list->indices[i], &value)) {
            g_array_append_val(kvm->features,
                               ((struct kvm_msr_entry){ list->indices[i], .data = value }));
        }
    }
    kvm->guest_features = g_array_copy(kvm->features);
    return true;
}

static struct kvm_msr_entry *find_in(GArray *features, uint32_t index)
{
    for (unsigned i = 0; i < features->len; i++) {
        if (g_array_index(features, struct kvm_msr_entry, i).index == index) {
            return &g_array_index(features, struct kvm_msr_entry, i);
        }
    }
    return NULL;
}

bool kvm_is_feature_msr(const Kvm *kvm, uint32_t index)
{
    return find_in(kvm->features, index);
}

static bool check_msr(const Kvm *kvm, uint32_t index, uint64_t value, Error **errp)
{
    const struct kvm_msr_entry *entry = find_in(kvm->features, index);
    uint64_t here = entry ? entry->data : 0;

    for (size_t i = 0; i < G_N_ELEMENTS(promises); i++) {
        if (promises[i].index == index &&
            ((value ^ promises[i].flaws) & ~(here ^ promises[i].flaws))) {
            error_setg(errp,
                       "the guest relies on %s being %#" PRIx64 ", but this host has %#" PRIx64,
                       promises[i].name, value, here);
            error_append_hint(errp, "choose a host with the same CPU, microcode and kernel");
            return false;
        }
    }
    return true;
}

bool kvm_adopt_feature_msr(Kvm *kvm, uint32_t index, uint64_t value, Error **errp)
{
    find_in(kvm->guest_features, index)->data = value;
    return check_msr(kvm, index, value, errp);
}

json_t *kvm_list_features(Machine *machine)
{
    const Kvm *kvm = machine->accel_state;
    json_t *features = json_pack("{so}", FEATURES_KEY, cpuid_list_features(machine->cpu));

    for (size_t i = 0; i < G_N_ELEMENTS(promises); i++) {
        const struct kvm_msr_entry *entry = find_in(kvm->guest_features, promises[i].index);

        json_object_set_new(features, promises[i].name,
                            json_sprintf("%#llx", entry ? entry->data : 0));
    }
    return features;
}

bool kvm_check_features(Machine *machine, json_t *features, Error **errp)
{
    if (!cpuid_check_features(machine->cpu, json_object_get(features, FEATURES_KEY), errp)) {
        return false;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(promises); i++) {
        const char *text = opts_text(features, promises[i].name);

        if (text && !check_msr(machine->accel_state, promises[i].index,
                               g_ascii_strtoull(text, NULL, 0), errp)) {
            return false;
        }
    }
    return true;
}
