/*
 * The guest's CPU: a model, the options of -cpu, and the features that follow on a given host.
 *
 * Nothing here asks the host. Context: any thread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/accel.h"
#include "hw/x86/cpu-features.h"
#include "util/props.h"

#define X86_VENDOR_LENGTH 12
#define X86_MIN_PHYS_BITS 36
/* The model that all others but the host's build on, and that a manager should give by default. */
#define X86_BASE_MODEL "qemu64"
/* A model's name and this are the name of its type in QMP. */
#define X86_CPU_TYPE_SUFFIX "-x86_64-cpu"
/* These describe -smp. They are worked out from it unless they are given, and need no host. */
#define X86_TOPOLOGY_FEATURES "ht cmp-legacy topoext"

typedef struct X86Model {
    const char *name, *help;
    const char *features; /* NULL: the host's */
} X86Model;

/* Ends with an empty entry. */
extern const X86Model x86_models[];

/* What an accelerator can give. Where a function gets NULL, there is no CPU and nothing lacks. */
struct X86Host {
    char vendor[X86_VENDOR_LENGTH + 1];
    X86Features features;
};

struct X86Cpu {
    const X86Model *model;
    X86Features on, off;                /* as given */
    char vendor[X86_VENDOR_LENGTH + 1]; /* empty: the host's */
    bool pmu, kvm, migratable;
    bool host_caches, l3_cache;
    bool host_phys_bits;
    uint8_t phys_bits, phys_bits_limit; /* 0: not given */
    uint64_t tsc_hz;                    /* 0: the host's */

    X86Features features; /* set by x86_cpu_resolve() */
};

/* The options besides the model and the features. */
extern const Prop x86_cpu_props[];

static inline bool x86_cpu_is_host(const X86Cpu *cpu)
{
    return !cpu->model->features;
}

/* The same, with no feature turned on or off. */
static inline bool x86_cpu_is_plain_host(const X86Cpu *cpu)
{
    return x86_cpu_is_host(cpu) && !x86_features_any(x86_features_or(cpu->on, cpu->off));
}

/* Fill @cpu from the options in @opts, which may be NULL. */
bool x86_cpu_parse(X86Cpu *cpu, const char *model, json_t *opts, Error **errp);
/* The features that @cpu asks for, and @host lacks. */
X86Features x86_cpu_missing(const X86Cpu *cpu, const X86Host *host);
/* Work out cpu->features. Fails if one is missing, or needs something that is off. */
bool x86_cpu_resolve(X86Cpu *cpu, const X86Host *host, Error **errp);
/* Those of cpu->features that the base model can have too, with no option but its features. */
X86Features x86_cpu_portable(const X86Cpu *cpu);
