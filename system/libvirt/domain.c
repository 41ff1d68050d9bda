/*
 * Translates what a domain says about the machine as a whole.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/libvirt/domain.h"

#define VCPUS_MAX 8192
#define IOTHREADS_MAX 1024

static void add_text(Xml *xml, xmlNode *node, Section section, const char *key)
{
    const char *text = xml_text(xml, node, NULL);

    if (text && *text) {
        xml_add(xml, node, section, opts_with_text(key, text));
    }
}

/* libvirt takes the 32 digits with dashes anywhere, or none. */
static void add_uuid(Xml *xml, xmlNode *node)
{
    g_autoptr(GString) uuid = g_string_new(NULL);
    static const unsigned dashes[] = { 8, 13, 18, 23 };

    for (const char *next = xml_text(xml, node, NULL) ?: ""; *next; next++) {
        if (*next != '-' && *next != ' ') {
            g_string_append_c(uuid, *next);
        }
    }
    for (size_t i = 0; i < G_N_ELEMENTS(dashes) && dashes[i] < uuid->len; i++) {
        g_string_insert_c(uuid, dashes[i], '-');
    }
    if (uuid->len) {
        xml_add(xml, node, SECTION_PROCESS, opts_with_text("uuid", uuid->str));
    }
}

static void add_lifecycle(Xml *xml)
{
    xmlNode *reboot = xml_child(xml, xml->root, "on_reboot");
    xmlNode *poweroff = xml_child(xml, xml->root, "on_poweroff");
    xmlNode *clock = xml_child(xml, xml->root, "clock");

    if (xml_has(xml, reboot, NULL, "destroy")) {
        xml_add(xml, reboot, SECTION_PROCESS, opts_with_text("no-reboot", "on"));
    } else if (reboot && !xml_has(xml, reboot, NULL, "restart")) {
        xml_unsupported(xml, reboot, "an action other than restart or destroy");
    }
    if (poweroff && !xml_has(xml, poweroff, NULL, "destroy")) {
        xml_unsupported(xml, poweroff, "an action other than destroy");
    }
    if (strcmp(xml_text(xml, clock, "offset") ?: "utc", "utc") != 0) {
        xml_unsupported(xml, clock, "a clock that is not in UTC");
    }
}

static void add_machine_type(Domain *dom, xmlNode *type)
{
    Xml *xml = &dom->xml;
    const char *arch = xml_text(xml, type, "arch") ?: "x86_64";
    const char *machine = xml_text(xml, type, "machine");

    dom->is_s390 = !strcmp(arch, "s390x") || (machine && g_str_has_prefix(machine, "s390"));
    dom->is_x86 = !dom->is_s390 && (!strcmp(arch, "x86_64") || !strcmp(arch, "i686"));
    dom->is_loongarch = !strcmp(arch, "loongarch64");
    dom->machine = machine = machine ?: import_default_machine(arch);
    dom->is_express = strstr(machine, "q35") || g_str_has_prefix(machine, "virt");
    xml_add(xml, type, SECTION_MACHINE, opts_with_text("type", machine));
    if (!dom->is_x86 && !dom->is_s390) {
        xml_unsupported(xml, type, xml_printf(xml, "the architecture %s", arch));
    }
}

static void add_boot(Xml *xml, xmlNode *os)
{
    static const char *const firmware[] = { "loader", "nvram", "firmware", "bios" };
    xmlNode *kernel = xml_child(xml, os, "kernel"), *loader = NULL;
    const char *path = xml_text(xml, kernel, NULL);
    bool direct = (path && *path) || config_last(xml->import->options, SECTION_MACHINE, "kernel");

    for (size_t i = 0; i < G_N_ELEMENTS(firmware); i++) {
        loader = loader ?: xml_peek(os, firmware[i]);
        xml_use_all(xml_peek(os, firmware[i]));
    }
    if (xml_text(xml, os, "firmware") || loader || !direct) {
        import_unsupported(xml->import, xml_source(xml, loader ?: os ?: xml->root), "%s",
                           direct ? "firmware" : "firmware boot (there is no <kernel>)");
    }
    if (direct) {
        add_text(xml, kernel, SECTION_MACHINE, "kernel");
        add_text(xml, xml_child(xml, os, "initrd"), SECTION_MACHINE, "initrd");
        add_text(xml, xml_child(xml, os, "cmdline"), SECTION_MACHINE, "append");
    }
}

/* The vCPUs that QEMU starts with. libvirt adds the hotpluggable ones once the devices exist. */
static unsigned count_boot_vcpus(Xml *xml, xmlNode *vcpus)
{
    unsigned boot = 0;

    XML_FOREACH (vcpu, vcpus, "vcpu") {
        bool enabled = xml_flag(xml, vcpu, "enabled");
        bool hotpluggable = xml_flag(xml, vcpu, "hotpluggable");

        boot += enabled && !hotpluggable;
        xml->import->config->hotplugged_cpus += enabled && hotpluggable;
        xml_use_all(vcpu);
    }
    if (!boot) {
        xml_fail(xml, vcpus, "one vCPU at least must be enabled and not hotpluggable");
    }
    if (xml->import->config->hotplugged_cpus) {
        xml_unsupported(xml, vcpus, "adding the vCPUs that are hotpluggable");
    }
    return boot;
}

static void add_vcpus(Xml *xml, xmlNode *cpu)
{
    static const XmlRename levels[] = {
        { "sockets", "sockets" },
        { "dies", "dies" },
        { "cores", "cores" },
        { "threads", "threads" },
        {},
    };
    xmlNode *vcpu = xml_child(xml, xml->root, "vcpu"), *vcpus = xml_child(xml, xml->root, "vcpus");
    xmlNode *topology = xml_child(xml, cpu, "topology");
    uint64_t max = xml_number(xml, vcpu, NULL, 0, VCPUS_MAX);
    uint64_t boot = xml_number(xml, vcpu, "current", max, VCPUS_MAX);
    uint64_t clusters = xml_number(xml, topology, "clusters", 1, VCPUS_MAX);
    json_t *opts = json_object();

    if (xml_peek(vcpus, "vcpu")) {
        boot = count_boot_vcpus(xml, vcpus);
    }
    if (vcpu) {
        json_object_set_new(opts, "cpus", json_integer((json_int_t)boot));
    }
    if (vcpu && boot != max) {
        json_object_set_new(opts, "maxcpus", json_integer((json_int_t)max));
    }
    if (clusters > 1) {
        xml_unsupported(xml, topology, "a topology with clusters");
    }
    if (clusters > 1 && !xml->import->will_run) {
        json_object_set_new(opts, "clusters", json_integer((json_int_t)clusters));
    }
    if (topology && (clusters <= 1 || !xml->import->will_run)) {
        xml_copy_numbers(xml, topology, levels, opts);
    } else if (vcpu && !topology) {
        json_object_set_new(opts, "sockets", json_integer((json_int_t)max));
    }
    xml_add(xml, vcpu ?: topology, SECTION_SMP, opts);
}

static void add_cpu_model(Xml *xml, xmlNode *cpu)
{
    static const XmlRename switches[] = { { "state", "pmu" }, {} };
    const char *mode = xml_text(xml, cpu, "mode") ?: "custom";
    xmlNode *model = xml_child(xml, cpu, "model");
    xmlNode *pmu = xml_child(xml, xml_child(xml, xml->root, "features"), "pmu");
    const char *name = xml_text(xml, model, NULL);
    json_t *opts = json_pack("{s:s, s:b}", "model", "host", "pmu",
                             !strcmp(mode, "host-passthrough") || !strcmp(mode, "maximum"));

    if (name && *name && !strcmp(mode, "custom")) {
        xml_unsupported(xml, model, xml_printf(xml, "the named CPU %s", name));
        xml_use_all(xml_peek(cpu, "vendor"));
        XML_FOREACH (feature, cpu, "feature") {
            xml_use_all(feature);
        }
    }
    xml_use_all(model);
    xml_copy_switches(xml, pmu, switches, opts);
    xml_add(xml, cpu, SECTION_CPU, opts);
}

/* The size of the NUMA cells in all. */
static uint64_t read_cells(Xml *xml, xmlNode *numa, bool *shared)
{
    uint64_t size = 0;
    unsigned count = 0;

    XML_FOREACH (cell, numa, "cell") {
        size += xml_size(xml, cell, "memory");
        *shared |= xml_has(xml, cell, "memAccess", "shared");
        count++;
    }
    if (count > 1) {
        xml_unsupported(xml, numa, "more than one NUMA node");
    }
    xml_use_all(numa);
    return size;
}

/* A memfd serves for files too: the guest cannot tell, and the directories were libvirt's. */
static void add_backing(Xml *xml, xmlNode *backing, uint64_t size, bool shared)
{
    static const char *const sources[] = { "anonymous", "file", "memfd", NULL };
    static const char *const modes[] = { "private", "shared", NULL };
    xmlNode *huge = xml_child(xml, backing, "hugepages");
    int source = xml_choice(xml, xml_child(xml, backing, "source"), "type", sources, 0);
    bool prealloc = xml_has(xml, xml_child(xml, backing, "allocation"), "mode", "immediate");
    json_t *opts;

    shared |= xml_choice(xml, xml_child(xml, backing, "access"), "mode", modes, 0);
    if (!shared && !huge && !source && !prealloc) {
        return;
    }
    opts = json_pack("{s:s, s:s, s:I, s:b, s:b}", "qom-type",
                     shared || huge || source ? "memory-backend-memfd" : "memory-backend-ram", "id",
                     "pc.ram", "size", (json_int_t)size, "share", shared, "prealloc",
                     prealloc || huge);
    if (huge) {
        json_object_set_new(opts, "hugetlb", json_true());
        json_object_set_new(
            opts, "hugetlbsize",
            json_integer((json_int_t)xml_size(xml, xml_peek(huge, "page"), "size")));
        xml_use_all(huge);
    }
    xml_add(xml, backing, SECTION_OBJECT, opts);
    xml_add(xml, backing, SECTION_MACHINE, opts_with_text("memory-backend", "pc.ram"));
}

static void add_memory(Xml *xml, xmlNode *cpu)
{
    static const XmlRename switches[] = { { "dumpCore", "dump-guest-core" }, {} };
    xmlNode *memory = xml_child(xml, xml->root, "memory");
    xmlNode *backing = xml_child(xml, xml->root, "memoryBacking");
    bool shared = false;
    uint64_t cells = read_cells(xml, xml_peek(cpu, "numa"), &shared);
    uint64_t given = xml_size(xml, memory, NULL);
    uint64_t size = ALIGN_UP(cells ?: given, MiB);
    json_t *opts = json_pack("{s:b, s:b}", "dump-guest-core", false, "mem-merge",
                             !xml_child(xml, backing, "nosharepages"));

    xml_copy_switches(xml, memory, switches, opts);
    xml_add(xml, memory, SECTION_MACHINE, opts);
    if (!size && (memory || xml->import->will_run)) {
        xml_fail(xml, memory, "the guest has no memory; give it some with <memory>");
    }
    size = size ?: MiB; /* no disk depends on it */
    xml_add(xml, memory, SECTION_MEMORY,
            opts_with_text("size", xml_printf(xml, "%" PRIu64 "M", size / MiB)));
    add_backing(xml, backing, size, shared);
}

static void add_iothread(Xml *xml, xmlNode *node, uint64_t id, json_t *ids)
{
    static const XmlRename polling[] = {
        { "max", "poll-max-ns" }, { "grow", "poll-grow" }, { "shrink", "poll-shrink" }, {}
    };
    const char *name = xml_printf(xml, "iothread%" PRIu64, id);
    json_t *opts = json_pack("{s:s, s:s}", "qom-type", "iothread", "id", name);
    xmlNode *poll = xml_child(xml, node, "poll");

    for (const XmlRename *pair = polling; pair->attribute; pair++) {
        opts_set_text(opts, pair->option, xml_text(xml, poll, pair->attribute));
    }
    json_object_set_new(ids, name, json_true());
    xml_add(xml, node, SECTION_OBJECT, opts);
}

/* Those that <iothreadids> does not name get the lowest free ids. */
void domain_add_iothreads(Xml *xml)
{
    xmlNode *total = xml_child(xml, xml->root, "iothreads");
    xmlNode *named = xml_child(xml, xml->root, "iothreadids");
    uint64_t count = xml_number(xml, total, NULL, 0, IOTHREADS_MAX);
    g_autoptr(json_t) ids = json_object();
    unsigned listed = 0;

    XML_FOREACH (node, named, "iothread") {
        if (++listed > IOTHREADS_MAX) {
            xml_fail(xml, node, "a domain has %d iothreads at most", IOTHREADS_MAX);
            break;
        }
        xml_use(node);
        add_iothread(xml, node, xml_number(xml, node, "id", 0, UINT32_MAX), ids);
    }
    for (uint64_t id = 1; json_object_size(ids) < count; id++) {
        if (!json_object_get(ids, xml_printf(xml, "iothread%" PRIu64, id))) {
            add_iothread(xml, total, id, ids);
        }
    }
}

/* Any emulator but virtlane is QEMU, or a script that runs it. */
static void note_emulator(Xml *xml, xmlNode *node)
{
    const char *path = xml_text(xml, node, NULL);

    if (path && *path) {
        xml->import->config->facts.emulator =
            strstr(strrchr(path, '/') ?: path, "virtlane") ? EMULATOR_VIRTLANE : EMULATOR_QEMU;
    }
}

void domain_translate(Domain *dom)
{
    static const char *const hypervisors[] = { "kvm", "qemu", "hvf", NULL };
    g_autoptr(json_t) scsi_buses = json_object(), throttle_groups = json_object();
    Xml *xml = &dom->xml;
    xmlNode *os = xml_child(xml, xml->root, "os"), *cpu = xml_child(xml, xml->root, "cpu");

    dom->scsi_buses = scsi_buses;
    dom->throttle_groups = throttle_groups;
    xml_choice(xml, xml->root, "type", hypervisors, 0);
    add_text(xml, xml_child(xml, xml->root, "name"), SECTION_PROCESS, "name");
    add_uuid(xml, xml_child(xml, xml->root, "uuid"));
    add_memory(xml, cpu);
    add_vcpus(xml, cpu);
    domain_add_iothreads(xml);
    add_machine_type(dom, xml_child(xml, os, "type"));
    add_boot(xml, os);
    add_cpu_model(xml, cpu);
    add_lifecycle(xml);
    dom->devices = xml_child(xml, xml->root, "devices");
    note_emulator(xml, xml_peek(dom->devices, "emulator"));
    domain_pci_init(dom);
    domain_add_devices(dom);
    domain_pci_free(dom);
    if (!xml->error) {
        domain_apply_qemu_elements(dom);
    }
    xml_list_unused(xml, xml->root);
}

bool import_domain(const Import *import, const GByteArray *bytes, Error **errp)
{
    Domain dom = { 0 };

    if (xml_open(&dom.xml, import, bytes)) {
        domain_translate(&dom);
    }
    return xml_close(&dom.xml, errp);
}
