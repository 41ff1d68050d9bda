/*
 * The QMP commands that describe the vCPUs, the CPU models and the host's CPU.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/qmp/cpu.h"

#include "hw/core/machine-type.h"
#include "system/qmp.h"
#include "system/vm.h"

#define CPU_PATH "/machine/unattached/device[%u]"

/* NULL if the accelerator has no CPUs. */
static const X86Host *host_cpu(void)
{
    return vm_accel() && vm_accel()->host_cpu ? vm_accel()->host_cpu() : NULL;
}

static unsigned count_vcpus(const Machine *machine)
{
    return machine && machine_type_is_x86(machine->type) ? machine->smp.cpus : 0;
}

static json_t *type_name(const X86Model *model)
{
    return json_sprintf("%s" X86_CPU_TYPE_SUFFIX, model->name);
}

/* ---- vCPUs ---- */

const X86Cpu *qmp_find_cpu(const char *path)
{
    const Machine *machine = vm_machine(NULL);

    for (unsigned i = 0; i < count_vcpus(machine); i++) {
        g_autofree char *own = g_strdup_printf(CPU_PATH, i);

        if (!strcmp(path, own)) {
            return machine->cpu;
        }
    }
    return NULL;
}

json_t *qmp_cpu_get(const X86Cpu *cpu, const char *property, Error **errp)
{
    X86Features feature = x86_feature_find(property);

    if (x86_features_any(feature)) {
        return json_boolean(x86_features_any(x86_features_and(cpu->features, feature)));
    }
    if (!strcmp(property, CPU_UNAVAILABLE_PROPERTY)) {
        return json_array(); /* with any, the machine would not have started */
    }
    if (!strcmp(property, "migratable")) {
        return json_boolean(cpu->migratable); /* libvirt asks after its restart, for the XML */
    }
    if (!strcmp(property, "type")) {
        return type_name(cpu->model);
    }
    return qmp_ok(error_setg(errp, "a CPU has no property '%s'", property));
}

static json_t *describe_vcpu(Machine *machine, unsigned index)
{
    const CpuTopology *smp = &machine->smp;
    unsigned core = index / smp->threads, die = core / smp->cores;
    /* A manager knows the process's id to mean that there is no thread to pin. */
    pid_t thread =
        machine->accel->cpu_thread ? machine->accel->cpu_thread(machine, index) : getpid();

    return json_pack("{si so si ss s{si si si si}}", "cpu-index", index, "qom-path",
                     json_sprintf(CPU_PATH, index), "thread-id", thread, "target", "x86_64",
                     "props", "socket-id", die / smp->dies, "die-id", die % smp->dies, "core-id",
                     core % smp->cores, "thread-id", index % smp->threads);
}

static json_t *qmp_query_cpus_fast(void *args, Error **errp)
{
    Machine *machine = vm_machine(NULL);
    json_t *list = json_array();

    for (unsigned i = 0; i < count_vcpus(machine); i++) {
        json_array_append_new(list, describe_vcpu(machine, i));
    }
    return list;
}

/* ---- Models ---- */

static json_t *missing_features(const X86Model *model, const X86Host *host)
{
    g_auto(GStrv) names = x86_features_list(x86_cpu_missing(&(X86Cpu){ .model = model }, host));
    json_t *list = json_array();

    for (char **name = names; *name; name++) {
        json_array_append_new(list, json_string(*name));
    }
    return list;
}

static json_t *qmp_query_cpu_definitions(void *args, Error **errp)
{
    json_t *list = json_array();

    for (const X86Model *model = x86_models; model->name; model++) {
        json_array_append_new(
            list, json_pack("{ss so sb sb sb so*}", "name", model->name, "typename",
                            type_name(model), "static", !!model->features, "migration-safe",
                            !!model->features, "deprecated", false, CPU_UNAVAILABLE_PROPERTY,
                            host_cpu() ? missing_features(model, host_cpu()) : NULL));
    }
    return list;
}

typedef struct ModelInfo {
    char *name;
    json_t *props;
} ModelInfo;

typedef struct ExpansionArgs {
    enum {
        EXPANSION_STATIC,
        EXPANSION_FULL
    } type;
    ModelInfo model;
} ExpansionArgs;

static const PropType model_type = PROP_TYPE(
    "CpuModelInfo", PROP(STRING, "name", ModelInfo, name, NULL, "the model", .required = true),
    PROP(ANY, "props", ModelInfo, props, NULL, "features and options, as in -cpu"));

static const Prop expansion_args[] = {
    PROP(ENUM, "type", ExpansionArgs, type, NULL,
         "static: as " X86_BASE_MODEL " with features, less what only the host's own CPU can have",
         .choices = (const char *const[]){ "static", "full", NULL }, .required = true),
    PROP(STRUCT, "model", ExpansionArgs, model, NULL, "the CPU to spell out", .type = &model_type,
         .required = true),
    {},
};

static json_t *expand(const X86Cpu *cpu, bool is_static)
{
    const X86Host *host = host_cpu();
    json_t *props = x86_features_json(x86_features_all(), false);

    json_object_update_new(
        props, x86_features_json(is_static ? x86_cpu_portable(cpu) : cpu->features, true));
    if (*cpu->vendor || host) {
        json_object_set_new(props, "vendor", json_text(*cpu->vendor ? cpu->vendor : host->vendor));
    }
    return json_pack("{s{ss so}}", "model", "name", is_static ? X86_BASE_MODEL : cpu->model->name,
                     "props", props);
}

static json_t *qmp_query_cpu_model_expansion(void *opaque, Error **errp)
{
    const ExpansionArgs *args = opaque;
    X86Cpu cpu;

    if (!vm_accel()) {
        return qmp_ok(error_setg(errp, "there is no accelerator to ask; start with -machine none"));
    }
    if (args->model.props && !json_is_object(args->model.props)) {
        return qmp_ok(error_setg(errp, "model.props must be an object"));
    }
    if (!x86_cpu_parse(&cpu, args->model.name, args->model.props, errp) ||
        !x86_cpu_resolve(&cpu, host_cpu(), errp)) {
        return NULL;
    }
    return expand(&cpu, args->type == EXPANSION_STATIC);
}

static const PropType place_type = PROP_TYPE(
    "CpuInstanceProperties", MEMBER(UINT, "socket-id", "its socket"),
    MEMBER(UINT, "die-id", "its die in that"), MEMBER(UINT, "core-id", "its core in that"),
    MEMBER(UINT, "thread-id", "its thread in that"));
static const PropType vcpu_type =
    PROP_TYPE("CpuInfoFast", MEMBER(UINT, "cpu-index", "its number"),
              MEMBER(STRING, "qom-path", "where qom-list and qom-get find its features"),
              MEMBER(INT, "thread-id", "the host's; with qtest, the process's id"),
              MEMBER(STRING, "target", "the architecture"),
              MEMBER(STRUCT, "props", "its place", .type = &place_type));
static const PropType definition_type =
    PROP_TYPE("CpuDefinitionInfo", MEMBER(STRING, "name", "the model"),
              MEMBER(STRING, "typename", "its type"),
              MEMBER(BOOL, "static", "it is the same in every release"),
              MEMBER(BOOL, "migration-safe", "it is the same on every host"),
              MEMBER(BOOL, "deprecated", "false"),
              MEMBER_OPT(STRING, CPU_UNAVAILABLE_PROPERTY, "with KVM, those that this host lacks",
                         .list = true));
static const PropType expansion_type = PROP_TYPE(
    "CpuModelExpansionInfo",
    MEMBER(STRUCT, "model", "with each feature on or off, and the vendor", .type = &model_type));

static const QmpCommand cpu_commands[] = {
    { "query-cpus-fast", .run = qmp_query_cpus_fast, .concurrent = true,
      .returns = QMP_LIST(vcpu_type), .help = "List the vCPUs and their threads." },
    { "query-cpu-definitions", .run = qmp_query_cpu_definitions, .concurrent = true,
      .returns = QMP_LIST(definition_type), .help = "List the CPU models." },
    { "query-cpu-model-expansion", expansion_args, sizeof(ExpansionArgs),
      qmp_query_cpu_model_expansion, .concurrent = true, .returns = QMP_STRUCT(expansion_type),
      .help = "Show the features that a CPU would have on this host." },
    {},
};
QMP_REGISTER(cpu_commands)
