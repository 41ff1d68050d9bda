/*
 * The QMP commands that describe the machine types, the accelerator, the options and iothreads.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "accel/accel.h"
#include "hw/core/machine-type.h"
#include "hw/x86/cpu.h"
#include "system/options.h"
#include "system/qmp.h"
#include "system/vm.h"
#include "util/iothread.h"

/* libvirt refuses a guest with more of them than it has asked for. */
static json_t *qmp_query_iothreads(void *args, Error **errp)
{
    const GPtrArray *threads = iothread_list();
    json_t *list = json_array();

    for (unsigned i = 0; threads && i < threads->len; i++) {
        const IOThreadConf *conf = iothread_conf(threads->pdata[i]);

        if (iothread_is_pooled(threads->pdata[i])) {
            continue;
        }
        json_array_append_new(
            list, json_pack("{s:o, s:i, s:I, s:I, s:I}", "id", json_text(conf->id), "thread-id",
                            iothread_tid(threads->pdata[i]), "poll-max-ns",
                            (json_int_t)conf->poll_max_ns, "poll-grow", (json_int_t)conf->poll_grow,
                            "poll-shrink", (json_int_t)conf->poll_shrink));
    }
    return list;
}

static const char *alias_of(const MachineType *type)
{
    if (type == machine_types()->pdata[0]) {
        return "virtlane";
    }
    return g_str_equal(type->name, type->family->own_type) ? type->family->alias : NULL;
}

static json_t *describe_machine(const MachineType *type)
{
    return json_pack("{ss ss* so* si sb sb sb sb ss ss}", "name", type->name, "alias",
                     alias_of(type), "is-default",
                     type == machine_types()->pdata[0] ? json_true() : NULL, "cpu-max",
                     MACHINE_MAX_CPUS, "hotpluggable-cpus", false, "numa-mem-supported", false,
                     "deprecated", false, "acpi", true, "default-ram-id", "pc.ram",
                     "default-cpu-type", X86_BASE_MODEL X86_CPU_TYPE_SUFFIX);
}

/* query-target says x86, and a manager would offer any other type as one of that. */
static json_t *qmp_query_machines(void *args, Error **errp)
{
    json_t *list = json_array();

    for (unsigned i = 0; i < machine_types()->len; i++) {
        if (machine_type_is_x86(machine_types()->pdata[i])) {
            json_array_append_new(list, describe_machine(machine_types()->pdata[i]));
        }
    }
    return list;
}

static json_t *qmp_query_target(void *args, Error **errp)
{
    const Machine *machine = vm_machine(NULL);

    return json_pack("{ss}", "arch",
                     !machine || machine_type_is_x86(machine->type) ? "x86_64" : "s390x");
}

static json_t *qmp_query_kvm(void *args, Error **errp)
{
    return json_pack("{sb sb}", "enabled", vm_accel() == &kvm_accel, "present", true);
}

typedef struct OptionArgs {
    char *option;
} OptionArgs;

static const Prop option_args[] = {
    PROP(STRING, "option", OptionArgs, option, NULL, "only this one"),
    {},
};

static json_t *qmp_query_options(void *opaque, Error **errp)
{
    const OptionArgs *args = opaque;
    g_autofree const char **names = options_names();
    g_autoptr(json_t) list = json_array();

    for (const char **name = names; *name; name++) {
        if (!args->option || g_str_equal(args->option, *name)) {
            json_array_append_new(list, json_pack("{ss s[]}", "option", *name, "parameters"));
        }
    }
    if (!json_array_size(list)) {
        return qmp_ok(error_setg(errp, "there is no option '%s'", args->option));
    }
    return g_steal_pointer(&list);
}

static json_t *qmp_query_tpm(void *args, Error **errp)
{
    return json_array();
}

static const PropType iothread_type =
    PROP_TYPE("IOThreadInfo", MEMBER(STRING, "id", "its name"),
              MEMBER(INT, "thread-id", "the host's"), MEMBER(UINT, "poll-max-ns", "its option"),
              MEMBER(UINT, "poll-grow", "its option"), MEMBER(UINT, "poll-shrink", "its option"));
static const PropType machine_type = PROP_TYPE(
    "MachineInfo", MEMBER(STRING, "name", "the machine type"),
    MEMBER_OPT(STRING, "alias", "another name for it"),
    MEMBER_OPT(BOOL, "is-default", "it is the newest"), MEMBER(UINT, "cpu-max", "the most vCPUs"),
    MEMBER(BOOL, "hotpluggable-cpus", "false"), MEMBER(BOOL, "numa-mem-supported", "false"),
    MEMBER(BOOL, "deprecated", "false"), MEMBER(BOOL, "acpi", "true"),
    MEMBER(STRING, "default-cpu-type", "the CPU for a manager to give where its user names none"),
    MEMBER(STRING, "default-ram-id", "a name for its memory backend"));
static const PropType target_type = PROP_TYPE("TargetInfo", MEMBER(STRING, "arch", "the guest's"));
static const PropType kvm_type =
    PROP_TYPE("KvmInfo", MEMBER(BOOL, "enabled", "it is the accelerator, and works on this host"),
              MEMBER(BOOL, "present", "virtlane can use it: true"));
static const PropType option_type =
    PROP_TYPE("CommandLineOptionInfo", MEMBER(STRING, "option", "its name"),
              MEMBER(ANY, "parameters", "empty: --help has them", .list = true));

#define NO_TPM(name, what)                                                                         \
    {                                                                                              \
        (name), .run = qmp_query_tpm, .concurrent = true, .returns = QMP_VALUE(ANY, .list = true), \
                .help = "List the TPM " what ", of which virtlane has none."                       \
    }

static const QmpCommand machine_commands[] = {
    NO_TPM("query-tpm", "devices"),
    NO_TPM("query-tpm-models", "models"),
    NO_TPM("query-tpm-types", "backends"),
    { "query-iothreads", .run = qmp_query_iothreads, .concurrent = true,
      .returns = QMP_LIST(iothread_type),
      .help = "List the iothreads of -object. query-queues has the default pool too." },
    { "query-machines", .run = qmp_query_machines, .concurrent = true,
      .returns = QMP_LIST(machine_type), .help = "List the x86 machine types." },
    { "query-target", .run = qmp_query_target, .concurrent = true,
      .returns = QMP_STRUCT(target_type), .help = "Show the architecture." },
    { "query-kvm", .run = qmp_query_kvm, .concurrent = true, .returns = QMP_STRUCT(kvm_type),
      .help = "Show whether KVM is in use." },
    { "query-command-line-options", option_args, sizeof(OptionArgs), .run = qmp_query_options,
      .concurrent = true, .returns = QMP_LIST(option_type), .help = "List the options." },
    {},
};
QMP_REGISTER(machine_commands)
