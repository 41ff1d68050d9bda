/*
 * The rules of "adopt" for all of a domain but its devices.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/x86/x86.h"
#include "system/libvirt/adopt-internal.h"

#define SECURE_BOOT "Secure Boot needs SMM, which virtlane lacks"
#define BASE_MODEL "qemu64"
#define RAM "-machine memory-backend=m -object memory-backend-ram,id=m,size=128M"

/* ---- Firmware ---- */

/* Debian's and Fedora's descriptors put Secure Boot first, and have it for q35 only. */
static bool libvirt_picks_secure_boot(Adopt *adopt, xmlNode *os)
{
    const char *machine = adopt_value(adopt, os, "type/machine");

    XML_FOREACH (feature, xml_peek(os, "firmware"), "feature") {
        if (adopt_holds(adopt, feature, "name=secure-boot enabled=*")) {
            return false; /* the feature has a rule of its own */
        }
    }
    return adopt_holds(adopt, os, "firmware=efi loader/.=") && adopt->dom.is_express &&
           (machine_type_is_qemu(adopt->type) ||
            (machine_alias_family(machine) && !adopt->is_ours));
}

static void check_os(Adopt *adopt, xmlNode *os)
{
    if (libvirt_picks_secure_boot(adopt, os)) {
        adopt_obstacle(adopt, os, "libvirt picks firmware with Secure Boot for it; " SECURE_BOOT);
    }
}

static void check_loader(Adopt *adopt, xmlNode *loader)
{
    const char *path = adopt_value(adopt, loader, ".");
    g_autoptr(Error) err = NULL;
    bool needs_smm = false;

    if (path && !x86_firmware_needs_smm(path, &needs_smm, &err)) {
        adopt_note(adopt, loader, "not checked for Secure Boot: %s", err->message);
    } else if (needs_smm) {
        adopt_obstacle(adopt, loader, "this build has Secure Boot; " SECURE_BOOT);
    }
}

static void check_boot_device(Adopt *adopt, xmlNode *boot)
{
    if (!adopt->is_uefi && adopt_holds(adopt, boot, "dev=network")) {
        adopt_obstacle(adopt, boot, ADOPT_NO_NETWORK_BOOT);
    }
}

static const AdoptRule firmware_rules[] = {
    { "feature", "name=secure-boot|enrolled-keys enabled=no" },
    { "feature", "name=secure-boot|enrolled-keys", .lacks = SECURE_BOOT },
    {},
};

static const AdoptRule os_rules[] = {
    { "type", ".=hvm arch=|x86_64|i686", "machine" },
    { "type", .lacks = "libvirt runs only x86 guests on virtlane" },
    { "firmware", .children = firmware_rules },
    { "loader", "secure=yes", .lacks = SECURE_BOOT },
    { "loader", .attributes = "readonly type secure stateless format", .check = check_loader },
    { "nvram", .attributes = "template templateFormat type format",
      .children = adopt_source_rules },
    { "kernel initrd cmdline" },
    { "boot", .attributes = "dev", .check = check_boot_device },
    { "bootmenu", .options = "-boot strict=on,menu={enable},splash-time={timeout}" },
    { "bios", .attributes = "useserial",
      .options = "-boot strict=on,reboot-timeout={rebootTimeout}" },
    { "smbios", "mode=host", .options = "-smbios type=0,release=1.0" },
    { "smbios", .attributes = "mode" },
    {},
};

static const AdoptRule smbios_fields[] = { { "entry", .options = ",{name}={.}" }, {} };

static const AdoptRule smbios_rules[] = {
    { "bios", .options = "-smbios type=0", .children = smbios_fields },
    { "system", .options = "-smbios type=1", .children = smbios_fields },
    { "baseBoard", .options = "-smbios type=2", .children = smbios_fields },
    { "chassis", .options = "-smbios type=3", .children = smbios_fields },
    { "oemStrings", .children = ADOPT_PLAIN("entry") },
    {},
};

/* ---- CPUs ---- */

static void check_vcpu_count(Adopt *adopt, xmlNode *vcpu)
{
    const char *current = adopt_value(adopt, vcpu, "current");

    if (current && g_strcmp0(current, adopt_value(adopt, vcpu, ".")) != 0) {
        adopt_note(adopt, vcpu, "no vCPU can be added while the guest runs");
    }
}

static void check_model(Adopt *adopt, xmlNode *cpu)
{
    const char *model = adopt_value(adopt, cpu, "model/.");

    if (!adopt->is_ours && model && strcmp(model, BASE_MODEL) != 0) {
        adopt_note(adopt, cpu,
                   "the CPU becomes " BASE_MODEL " with the features of this model; "
                   "those were not checked");
    }
}

static void check_cells(Adopt *adopt, xmlNode *numa)
{
    xmlNode *first = xml_peek(numa, "cell"), *second = first ? xml_next(first->next, "cell") : NULL;

    if (second) {
        adopt_obstacle(adopt, second, "virtlane's machine has one NUMA node");
    }
}

static const AdoptRule vcpu_rules[] = {
    { "vcpu", "enabled=yes hotpluggable=yes", .lacks = "virtlane has no hotplug of vCPUs" },
    { "vcpu", .attributes = "id enabled hotpluggable order" },
    {},
};

static const AdoptRule cpu_rules[] = {
    { "model", .attributes = "fallback", .options = ",vendor={vendor_id}" },
    { "vendor" },
    { "feature", "policy=|force|require", .options = ",{name}=on" },
    { "feature", "policy=disable|forbid", .options = ",{name}=off" },
    { "feature", "policy=optional", "name" },
    { "topology", "clusters=|1",
      .options = "-smp sockets={sockets},dies={dies},cores={cores},threads={threads}" },
    { "topology", .lacks = "x86 has no clusters" },
    { "cache", "mode=emulate", "level", ",l3-cache=on" },
    { "cache", "mode=passthrough", "level", ",host-cache-info=on,l3-cache=off" },
    { "cache", "mode=disable", "level", ",l3-cache=off" },
    { "maxphysaddr", "mode=passthrough",
      .options = ",host-phys-bits=on,host-phys-bits-limit={limit}" },
    { "maxphysaddr", "mode=emulate", .options = ",phys-bits={bits}" },
    { "numa", .check = check_cells,
      .children = ADOPT_RULES(NULL, { "cell", .attributes = "id cpus memory unit memAccess" }) },
    {},
};

#define HYPERV_FEATURES                                                                            \
    "relaxed vapic spinlocks vpindex runtime synic stimer reset vendor_id frequencies "            \
    "reenlightenment tlbflush ipi evmcs avic emsr_bitmap xmm_input"

static const AdoptRule hyperv_rules[] = {
    { HYPERV_FEATURES, "state=off" },
    { HYPERV_FEATURES, "state=on", .options = "-cpu max,hv-{*}=on",
      .lacks = "virtlane has no Hyper-V enlightenments" },
    {},
};

static const AdoptRule kvm_rules[] = {
    { "hidden", "state=on", .options = "-cpu max,kvm=off" },
    { "hint-dedicated poll-control", "state=on", .options = "-cpu max,kvm-{*}=on" },
    { "pv-ipi", "state=off", .options = "-cpu max,kvm-pv-ipi=off" },
    { "dirty-ring", "state=on", .options = "-accel kvm,dirty-ring-size={size}" },
    { "hidden hint-dedicated poll-control pv-ipi dirty-ring", .attributes = "state" },
    {},
};

static const AdoptRule feature_rules[] = {
    { "acpi pae" },
    { "hap", .attributes = "state" },
    { "apic", .options = "-cpu max,kvm-pv-eoi={eoi}" },
    { "pvspinlock", "state=|on", .options = "-cpu max,kvm-pv-unhalt=on" },
    { "pvspinlock", .options = "-cpu max,kvm-pv-unhalt={state}" },
    { "pmu", .options = "-cpu max,pmu={state}" },
    { "hyperv", "mode=|custom", .children = hyperv_rules },
    { "hyperv", "mode=passthrough", .options = "-cpu max,hv-passthrough=on" },
    { "kvm", .children = kvm_rules },
    { "smm vmport vmcoreinfo", "state=off" },
    { "smm vmport", .attributes = "state", .options = "-machine {*}=on" },
    { "vmcoreinfo", .attributes = "state", .options = "-device vmcoreinfo" },
    { "ps2", .options = "-machine i8042={state}" },
    { "ioapic", "driver=kvm" },
    { "ioapic", "driver=qemu", .options = "-machine kernel-irqchip=split" },
    { "async-teardown", .options = "-run-with async-teardown={enabled}" },
    {},
};

/* ---- Time and power ---- */

#define TIMER "present tickpolicy"

static const AdoptRule timer_rules[] = {
    { "timer", "name=rtc track=|wall", TIMER, .children = ADOPT_PLAIN("catchup") },
    { "timer", "name=rtc", .lacks = "the guest's clock follows the host's" },
    { "timer", "name=pit tickpolicy=discard", TIMER, "-global kvm-pit.lost_tick_policy=discard" },
    { "timer", "name=pit", TIMER },
    { "timer", "name=hpet", TIMER, "-machine usb=off,hpet={present}" },
    { "timer", "name=kvmclock", .options = "-cpu max,kvmclock={present}" },
    { "timer", "name=hypervclock present=yes", .options = "-cpu max,hv-time=on" },
    { "timer", "name=hypervclock", "present" },
    { "timer", "name=tsc", "present mode", "-cpu max,tsc-frequency={frequency}" },
    {},
};

static const AdoptRule pm_rules[] = {
    { "suspend-to-mem", "enabled=yes", .options = "-global ICH9-LPC.disable_s3=0" },
    { "suspend-to-disk", "enabled=yes", .options = "-global ICH9-LPC.disable_s4=0" },
    { "suspend-to-mem suspend-to-disk", "enabled=no" },
    {},
};

/* ---- Memory ---- */

static const AdoptRule backing_rules[] = {
    { "hugepages", .children = ADOPT_PLAIN("page") },
    { "nosharepages" },
    { "source", .attributes = "type" },
    { "access", .attributes = "mode" },
    { "allocation", .attributes = "mode", .options = RAM ",prealloc-threads={threads}" },
    { "locked", .options = "-overcommit mem-lock=on" },
    { "discard", .options =
                     "-machine memory-backend=m "
                     "-object memory-backend-file,id=m,size=128M,mem-path=m,discard-data=on" },
    {},
};

/* Only a file is discarded. */
static const AdoptRule fileless_backing_rules[] = { { "discard" }, { .children = backing_rules } };

static const AdoptRule numa_tuning_rules[] = {
    { "memory memnode", "mode=restrictive", "*" },
    { "memory memnode", .attributes = "*", .options = RAM ",host-nodes=0,policy=bind",
      .lacks = "virtlane cannot bind RAM to the host's nodes; mode='restrictive' does without" },
    {},
};

/* ---- The domain ---- */

static const AdoptRule cpu_tuning_rules[] = {
    { "vcpupin emulatorpin iothreadpin vcpusched emulatorsched iothreadsched", .attributes = "*" },
    { "shares period quota global_period global_quota emulator_period emulator_quota "
      "iothread_period iothread_quota" },
    { "cachetune memorytune", .is_opaque = true },
    {},
};

static const AdoptRule iothread_rules[] = {
    { "iothread", "thread_pool_min= thread_pool_max=", "id", .children = ADOPT_PLAIN("poll") },
    { "iothread", .lacks = "virtlane's workers have no pool to set the size of" },
    {},
};

static const AdoptRule domain_children[] = {
    { "name uuid title description iothreads on_poweroff on_reboot on_lockfailure" },
    { "metadata seclabel resource blkiotune perf", .is_opaque = true },
    { "on_crash", ".=coredump-destroy|coredump-restart", .lacks = ADOPT_NO_DUMP },
    { "on_crash" },
    { "genid", .options = "-device vmgenid",
      .lacks = "virtlane draws the VM generation ID itself, and cannot be given one" },
    { "os", .attributes = "firmware", .check = check_os, .children = os_rules },
    { "sysinfo", "type=smbios", .children = smbios_rules },
    { "sysinfo", "type=fwcfg", .options = "-fw_cfg name=n" },
    { "memory currentMemory", .attributes = "unit dumpCore" },
    { "maxMemory", .attributes = "unit slots", .options = "-m 128M,maxmem=1G" },
    { "memoryBacking", "source/type=memfd", .children = fileless_backing_rules },
    { "memoryBacking",
      "source/type=|anonymous access/*= hugepages/*=", .children = fileless_backing_rules },
    { "memoryBacking", .children = backing_rules },
    { "memtune", .children = ADOPT_PLAIN("hard_limit soft_limit swap_hard_limit min_guarantee") },
    { "numatune", .children = numa_tuning_rules },
    { "vcpu", .attributes = "placement cpuset current", .options = "-smp {.}",
      .check = check_vcpu_count },
    { "vcpus", .children = vcpu_rules },
    { "cpu", "mode=host-passthrough", "check match", "-cpu host,migratable={migratable}",
      .children = cpu_rules },
    { "cpu", "mode=maximum", "check match", "-cpu max,migratable={migratable}",
      .children = cpu_rules },
    { "cpu", "mode=|custom model/fallback=forbid", "check match", "-cpu {model/.}",
      .children = cpu_rules },
    /* libvirt writes any other as this model, with features. */
    { "cpu", "mode=|custom|host-model", "check match", "-cpu " BASE_MODEL, .check = check_model,
      .children = cpu_rules },
    { "cputune", .children = cpu_tuning_rules },
    { "iothreadids", .children = iothread_rules },
    { "defaultiothread", .attributes = "*", .options = "-object main-loop,id=m" },
    { "features", .children = feature_rules },
    { "clock", .attributes = "offset timezone adjustment basis start", .children = timer_rules },
    { "pm", .children = pm_rules },
    { "launchSecurity", .lacks = "virtlane cannot encrypt a guest's memory" },
    { "devices", .children = adopt_device_rules },
    {},
};

const AdoptRule adopt_domain_rules[] = {
    { "domain", "type=qemu", .lacks = "virtlane runs guests under KVM only", .goes_on = true },
    { "domain", "features/acpi/*=", .options = "-machine acpi=off", .goes_on = true,
      .lacks = "it lacks <acpi/> among its <features>, and virtlane's boards always have ACPI" },
    { "domain", .attributes = "type id", .children = domain_children },
    {},
};
