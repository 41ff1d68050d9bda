/*
 * Makes the machine's CPU from -cpu.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/machine-type.h"
#include "hw/x86/cpu.h"
#include "system/setup-machine.h"

#define MODEL_KEY "model"

static bool merge_entry(void *opts, const ConfigEntry *entry, Error **errp)
{
    json_object_update(opts, entry->opts);
    return true;
}

static bool make_cpu(Setup *setup, json_t *opts, Error **errp)
{
    g_autofree char *model = g_strdup(opts_text(opts, MODEL_KEY) ?: "host");
    X86Cpu *cpu = setup->machine->cpu = g_new(X86Cpu, 1);
    bool has_features;

    json_object_del(opts, MODEL_KEY);
    if (!x86_cpu_parse(cpu, model, opts, errp)) {
        return false;
    }
    has_features = x86_features_any(x86_features_or(cpu->on, cpu->off));
    if (!machine_type_is_x86(setup->machine->type) && !x86_cpu_is_plain_host(cpu)) {
        return error_setg(errp, "this machine type has no x86 CPU");
    }
    if (!cpu->migratable) {
        note_report("-cpu: migratable=off has no effect: the guest gets only what can migrate");
    }
    /* This finds the options that fit no host. An accelerator with CPUs does it again. */
    return !(setup->will_run || has_features) || x86_cpu_resolve(cpu, NULL, errp);
}

bool setup_cpu(Setup *setup, Error **errp)
{
    g_autoptr(json_t) opts = json_object();

    /* As in QEMU, whose default CPU has no counters. */
    if (!config_last(setup->config, SECTION_CPU, NULL)) {
        json_object_set_new(opts, "pmu", json_false());
    }
    config_foreach(setup->config, SECTION_CPU, merge_entry, opts, NULL);
    return make_cpu(setup, opts, errp) || config_blame(setup->config, SECTION_CPU, NULL, errp);
}
