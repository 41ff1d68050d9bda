/*
 * Makes the machine from -machine, -accel, -cpu, -smp, -m and -numa.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/setup-machine.h"

#include "accel/accel.h"
#include "hw/core/machine-type.h"
#include "system/memory-backend.h"

#define RAM_ALIGNMENT (8 * KiB)
#define RAM_MAX (UINT64_C(1) << 52)

#define PROP_ABSENT(name, what) PROP_FIXED(name, "off", "the board has no " what)

const Prop machine_option_props[] = {
    PROP(STRING, "type", MachineOptions, type, NULL,
         "the machine type; virtlane with -kernel, or else q35"),
    PROP(STRING, "board", MachineOptions, board, NULL, "small, in place of the type's own board"),
    PROP(STRING, "firmware", MachineOptions, firmware, NULL, "as -bios"),
    PROP(STRING, "pflash0", MachineOptions, flash[0], NULL, "the node with the firmware's code"),
    PROP(STRING, "pflash1", MachineOptions, flash[1], NULL, "the node with its variables"),
    PROP(ON_OFF_AUTO, "sata", MachineOptions, sata, "auto", "the AHCI controller; auto: on q35"),
    PROP(STRING, "accel", MachineOptions, accel, "kvm", "kvm or qtest"),
    PROP(STRING, "kernel", MachineOptions, kernel, NULL, "as -kernel"),
    PROP(STRING, "initrd", MachineOptions, initrd, NULL, "as -initrd"),
    PROP(STRING, "append", MachineOptions, append, NULL, "as -append"),
    PROP(STRING, "memory-backend", MachineOptions, memory_backend, NULL, "the RAM's -object"),
    PROP(BOOL, "dump-guest-core", MachineOptions, dump_guest_core, "on", "RAM is in core dumps"),
    PROP(BOOL, "mem-merge", MachineOptions, mem_merge, "on", "the kernel may merge equal pages"),
    PROP_FIXED("kernel-irqchip", "on", "the interrupt controllers are KVM's"),
    PROP_FIXED("acpi", "on", "the guest finds its CPUs and buses through ACPI"),
    PROP_TUNING("usb", "off", "a USB controller with nothing on it is left out"),
    PROP_ABSENT("hpet", "HPET"),
    PROP_ABSENT("vmport", "VMware port"),
    PROP_ABSENT("smm", "system management mode, and so no Secure Boot"),
    PROP_ABSENT("smbus", "SMBus"),
    PROP_ABSENT("i8042", "keyboard"),
    PROP_ABSENT("graphics", "display"),
    {},
};

/* The first of a list such as "kvm:tcg" that virtlane has. */
static bool choose_accel(Setup *setup, Error **errp)
{
    static const AccelOps *const accels[] = { &kvm_accel, &qtest_accel };
    g_auto(GStrv) names = g_strsplit(setup->options.accel, ":", 0);
    bool qtest_implied = setup->process.qtest && *setup->process.qtest &&
                         !config_last(setup->config, SECTION_MACHINE, "accel");

    for (char **name = names; *name; name++) {
        for (size_t i = 0; i < G_N_ELEMENTS(accels); i++) {
            if (!strcmp(qtest_implied ? "qtest" : *name, accels[i]->name)) {
                setup->accel = accels[i];
                return true;
            }
        }
    }
    error_set(errp, 0, "there is no accelerator '%s'", setup->options.accel);
    error_append_hint(errp, "use kvm; without KVM, keep QEMU and let 'virtlane serve' serve its "
                            "disks");
    return config_blame(setup->config, SECTION_MACHINE, "accel", errp);
}

/* 0 if there is no -m. */
static bool parse_ram_size(const Config *config, uint64_t *size, Error **errp)
{
    typedef struct MemoryOptions {
        char *size;
    } MemoryOptions;
    static const Prop props[] = {
        PROP(STRING, "size", MemoryOptions, size, NULL, "the size of RAM", .required = true),
        PROP_FIXED("slots", "0", "memory cannot be added later"),
        PROP_FIXED("maxmem", NULL, "memory cannot be added later"),
        {},
    };
    MemoryOptions memory = { 0 };
    bool ok = config_merge(config, SECTION_MEMORY, props, &memory, errp);

    *size = 0;
    if (ok && memory.size && (!parse_size(memory.size, MiB, size) || !*size || *size > RAM_MAX)) {
        error_set(errp, 0, "'%s' is not a size of RAM", memory.size);
        error_append_hint(errp, "give MiB, or add a suffix, as in 512M or 4G");
        ok = config_blame(config, SECTION_MEMORY, NULL, errp);
    }
    *size = ALIGN_UP(*size, RAM_ALIGNMENT);
    props_free(props, &memory);
    return ok;
}

static bool use_backend(Setup *setup, const char *id, Error **errp)
{
    Object *object = setup_find_object(setup, id);

    if (!object || !object_is_memory(object)) {
        error_set(errp, 0, "there is no memory backend '%s'", id);
        error_append_hint(errp, "add -object memory-backend-memfd,id=%s,size=SIZE", id);
        return false;
    }
    if (setup->ram) {
        error_set(errp, 0, "the machine's RAM is '%s' already", setup->ram->id);
        error_append_hint(errp, "the machine has one NUMA node, and one memory backend");
        return false;
    }
    setup->ram = object;
    return true;
}

static bool add_numa_node(void *opaque, const ConfigEntry *entry, Error **errp)
{
    typedef struct NumaOptions {
        char *memdev;
    } NumaOptions;
    Setup *setup = opaque;
    unsigned last = setup->machine->smp.max_cpus - 1;
    g_autofree char *all = last ? g_strdup_printf("0-%u", last) : g_strdup("0");
    const Prop props[] = {
        PROP_FIXED("type", "node", "the machine has one NUMA node"),
        PROP_FIXED("nodeid", "0", "the machine has one NUMA node"),
        PROP_FIXED("cpus", all, "the machine has one NUMA node"),
        PROP(STRING, "memdev", NumaOptions, memdev, NULL, "a memory backend", .required = true),
        {},
    };
    NumaOptions numa = { 0 };
    bool ok = props_parse(props, &numa, entry->opts, errp) && use_backend(setup, numa.memdev, errp);

    props_free(props, &numa);
    return ok;
}

static bool check_backend(void *opaque, const ConfigEntry *entry, Error **errp)
{
    const Setup *setup = opaque;
    const Object *object = setup_find_object(setup, opts_text(entry->opts, "id"));
    uint64_t wanted = setup->machine->ram.size;

    if (!object || !object_is_memory(object)) {
        return true;
    }
    if (object != setup->ram) {
        error_set(errp, 0, "nothing uses this memory");
        error_append_hint(errp, "make it the machine's RAM: -machine memory-backend=%s",
                          object->id);
        return false;
    }
    if (memory_conf(object)->size % GUEST_PAGE_SIZE) {
        return error_setg(errp, "size must be a multiple of %" PRIu64, GUEST_PAGE_SIZE);
    }
    if (wanted && memory_conf(object)->size != wanted) {
        error_set(errp, 0, "size is %" PRIu64 " bytes, but the machine's RAM is %" PRIu64,
                  memory_conf(object)->size, wanted);
        error_append_hint(errp, "give -m the same size, or leave -m out");
        return false;
    }
    return true;
}

static bool setup_ram(Setup *setup, Error **errp)
{
    const char *backend = setup->options.memory_backend;
    MemoryBlock *ram = &setup->machine->ram;

    if (backend && !use_backend(setup, backend, errp)) {
        return config_blame(setup->config, SECTION_MACHINE, "memory-backend", errp);
    }
    if (!parse_ram_size(setup->config, &ram->size, errp) ||
        !config_foreach(setup->config, SECTION_NUMA, add_numa_node, setup, errp) ||
        !config_foreach(setup->config, SECTION_OBJECT, check_backend, setup, errp)) {
        return false;
    }
    if (!setup->ram) {
        setup->ram = setup->default_ram = object_new_default(&memory_backend_ram);
        memory_conf(setup->ram)->size = ram->size ?: MACHINE_DEFAULT_RAM;
    }
    memory_conf(setup->ram)->merge &= setup->options.mem_merge;
    memory_conf(setup->ram)->dump &= setup->options.dump_guest_core;
    ram->size = memory_conf(setup->ram)->size;
    ram->shared = memory_conf(setup->ram)->share;
    return true;
}

static bool setup_boot(Setup *setup, Error **errp)
{
    const MachineOptions *options = &setup->options;
    Machine *machine = setup->machine;

    if (!options->kernel && (options->initrd || options->append)) {
        error_set(errp, 0, "there is no kernel to give it to");
        error_append_hint(errp, "add -kernel FILE");
        return config_blame(setup->config, SECTION_MACHINE, options->initrd ? "initrd" : "append",
                            errp);
    }
    if (setup->process.uuid && !g_uuid_string_is_valid(setup->process.uuid)) {
        error_set(errp, 0, "that is not a UUID");
        error_append_hint(errp, "write 32 hexadecimal digits, in groups of 8-4-4-4-12");
        return config_blame(setup->config, SECTION_PROCESS, "uuid", errp);
    }
    machine->kernel = g_strdup(options->kernel);
    machine->initrd = g_strdup(options->initrd);
    machine->cmdline = g_strdup(options->append);
    machine->name = g_strdup(setup->process.name);
    machine->uuid = g_strdup(setup->process.uuid);
    return true;
}

static bool choose_board(Setup *setup, Error **errp)
{
    const char *board = setup->options.board;
    Machine *machine = setup->machine;

    machine->sata = setup->options.sata;
    machine->board_is_given = board;
    if (!board || !strcmp(board, machine->type->board)) {
        return true;
    }
    if (!strcmp(board, BOARD_SMALL) && machine_type_is_x86(machine->type)) {
        machine->board = board_find(board);
        return true;
    }
    error_set(errp, 0, "%s does not come with the board '%s'", machine->type->name, board);
    error_append_hint(errp, "an x86 type has its own board, or with board=small the small one");
    return config_blame(setup->config, SECTION_MACHINE, "board", errp);
}

bool setup_machine(Setup *setup, const MachineType *type, Error **errp)
{
    const Config *config = setup->config;
    const ConfigEntry *smp = config_last(config, SECTION_SMP, NULL);
    /* An audit answers for guests that are too big to run here, too. */
    bool any_size = smp && smp->imported && !setup->will_run;

    if (!config_merge(config, SECTION_MACHINE, machine_option_props, &setup->options, errp) ||
        !choose_accel(setup, errp)) {
        return false;
    }
    if (!setup->options.type) {
        setup->options.type = g_strdup(setup_needs_firmware(setup) ? "q35" : "virtlane");
    }
    type = type ?: machine_type_find(setup->options.type, errp);
    if (!type) {
        return config_blame(config, SECTION_MACHINE, "type", errp);
    }
    setup->machine = machine_new(type);
    setup->machine->type_name = setup->options.type;
    return choose_board(setup, errp) && setup_firmware(setup, errp) && setup_cpu(setup, errp) &&
           setup_smp(config, &setup->machine->smp, any_size ? UINT16_MAX : MACHINE_MAX_CPUS,
                     errp) &&
           setup_ram(setup, errp) && setup_boot(setup, errp);
}

bool setup_wants_no_machine(const Setup *setup)
{
    return setup->will_run &&
           !g_strcmp0(config_text(setup->config, SECTION_MACHINE, "type"), "none");
}

static bool refuse_without_machine(void *opaque, const ConfigEntry *entry, Error **errp)
{
    error_set(errp, 0, "-machine none has no use for that");
    error_append_hint(errp, "choose a machine type, such as q35");
    return false;
}

bool setup_no_machine(Setup *setup, Error **errp)
{
    static const Section sections[] = {
        SECTION_CPU,  SECTION_SMP,    SECTION_MEMORY, SECTION_ACTION, SECTION_BOOT,  SECTION_RTC,
        SECTION_NUMA, SECTION_GLOBAL, SECTION_NETDEV, SECTION_SMBIOS, SECTION_DRIVE, SECTION_DEVICE,
    };
    static const char *const process_keys[] = { "incoming", "serial", "qtest", "uuid" };
    static const Prop props[] = {
        PROP_FIXED("type", "none", "there is no machine"),
        PROP(STRING, "accel", MachineOptions, accel, "kvm", "kvm or qtest"),
        {},
    };
    const Config *config = setup->config;

    for (size_t i = 0; i < G_N_ELEMENTS(sections); i++) {
        if (!config_foreach(config, sections[i], refuse_without_machine, NULL, errp)) {
            return false;
        }
    }
    for (size_t i = 0; i < G_N_ELEMENTS(process_keys); i++) {
        if (config_last(config, SECTION_PROCESS, process_keys[i])) {
            refuse_without_machine(NULL, NULL, errp);
            return config_blame(config, SECTION_PROCESS, process_keys[i], errp);
        }
    }
    return config_merge(config, SECTION_MACHINE, props, &setup->options, errp) &&
           choose_accel(setup, errp);
}
