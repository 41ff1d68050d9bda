/*
 * Completes the CPU topology of -smp by QEMU's rules.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/setup-machine.h"

/* Small enough that the product of the four levels cannot overflow. */
#define LEVEL_MAX 8192

#define PROP_LEVEL(name, field, help)                                                              \
    PROP(UINT, name, CpuTopology, field, NULL, help, .min = 1, .max = LEVEL_MAX)

static const Prop smp_props[] = {
    PROP_LEVEL("cpus", cpus, "vCPUs at boot"),
    PROP_LEVEL("maxcpus", max_cpus, "vCPUs that the topology has room for"),
    PROP_LEVEL("sockets", sockets, "sockets"),
    PROP_LEVEL("dies", dies, "dies in a socket"),
    PROP_LEVEL("cores", cores, "cores in a die"),
    PROP_LEVEL("threads", threads, "threads in a core"),
    PROP_FIXED("drawers", "1", "the topology has sockets, dies, cores and threads"),
    PROP_FIXED("books", "1", "the topology has sockets, dies, cores and threads"),
    PROP_FIXED("clusters", "1", "the topology has sockets, dies, cores and threads"),
    PROP_FIXED("modules", "1", "the topology has sockets, dies, cores and threads"),
    {},
};

static uint64_t product(const CpuTopology *smp)
{
    return (uint64_t)(smp->sockets ?: 1) * (smp->dies ?: 1) * (smp->cores ?: 1) *
           (smp->threads ?: 1);
}

/* The first level that was left out takes up the slack, and the others are 1. */
static void fill_levels(CpuTopology *smp)
{
    unsigned *levels[] = { &smp->cores, &smp->sockets, &smp->threads };
    unsigned total = smp->max_cpus ?: smp->cpus;

    for (size_t i = 0; i < G_N_ELEMENTS(levels); i++) {
        if (!*levels[i]) {
            *levels[i] = MAX(total / product(smp), 1);
        }
    }
    smp->dies = smp->dies ?: 1;
}

static bool complete(CpuTopology *smp, unsigned limit, Error **errp)
{
    uint64_t total;

    fill_levels(smp);
    total = smp->max_cpus ?: smp->cpus ?: product(smp);
    if (total > limit) {
        error_set(errp, 0, "%" PRIu64 " vCPUs are more than the limit of %u", total, limit);
        error_append_hint(errp, "maxcpus counts too");
        return false;
    }
    if (product(smp) != total) {
        error_set(errp, 0, "%u sockets * %u dies * %u cores * %u threads are not %" PRIu64 " vCPUs",
                  smp->sockets, smp->dies, smp->cores, smp->threads, total);
        error_append_hint(errp, "make them multiply to maxcpus, or leave one of them out");
        return false;
    }
    smp->max_cpus = total;
    smp->cpus = smp->cpus ?: total;
    if (smp->cpus > smp->max_cpus) {
        return error_setg(errp, "cpus (%u) must not be more than maxcpus (%u)", smp->cpus,
                          smp->max_cpus);
    }
    return true;
}

bool setup_smp(const Config *config, CpuTopology *smp, unsigned limit, Error **errp)
{
    *smp = (CpuTopology){ 0 };
    return config_merge(config, SECTION_SMP, smp_props, smp, errp) &&
           (complete(smp, limit, errp) || config_blame(config, SECTION_SMP, NULL, errp));
}
