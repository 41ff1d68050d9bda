/*
 * What a board does in place of firmware.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "acpi.h"
#include "ged.h"
#include "hw/core/runstate.h"
#include "hw/pci/host.h"
#include "loader.h"
#include "pc.h"

#include <sys/random.h>

typedef struct DirectBoot {
    Device dev;
    Loader *loader; /* NULL without a kernel */
} DirectBoot;

static DirectBoot *boot_of(Device *dev)
{
    return container_of(dev, DirectBoot, dev);
}

static bool boot_start(Device *dev, Error **errp)
{
    Machine *machine = dev->machine;

    if (machine->kernel) {
        boot_of(dev)->loader =
            loader_new(machine, x86_low_ram(machine), x86_high_ram(machine), errp);
        return boot_of(dev)->loader;
    }
    if (machine->accel->has_cpus) {
        error_set(errp, 0, "there is nothing to boot: the small board has no firmware");
        error_append_hint(errp, "give -kernel, or use -machine q35 to boot from a disk");
        return false;
    }
    return true;
}

static void boot_stop(Device *dev)
{
    g_clear_pointer(&boot_of(dev)->loader, loader_free);
}

/* Linux reboots a hardware-reduced machine that has no EFI by jumping to the reset vector. */
static void install_reset_vector(const Machine *machine)
{
    static const uint8_t code[] = {
        0xb0, I8042_PULSE_RESET,  /* mov $I8042_PULSE_RESET, %al */
        0xe6, I8042_COMMAND_PORT, /* out %al, $I8042_COMMAND_PORT */
        0xf4,                     /* 1: hlt */
        0xeb, 0xfd,               /* jmp 1b */
    };

    guest_memory_write(machine->memory, machine->dirty_log, RESET_VECTOR_ADDR, code, sizeof(code));
}

/* False if the guest has none in RAM. */
static bool new_generation(Device *dev)
{
    const Machine *machine = dev->machine;
    uint8_t id[GENERATION_ID_BYTES];

    return boot_of(dev)->loader && !x86_is_pc(machine) && x86_has_generation_id(machine) &&
           !getentropy(id, sizeof(id)) &&
           guest_memory_write(machine->memory, machine->dirty_log, GENERATION_ID_ADDR, id,
                              sizeof(id));
}

static bool boot_notify(Device *dev, MachineEvent event)
{
    if (event != MACHINE_EVENT_RESTORED || !new_generation(dev)) {
        return false;
    }
    ged_raise(dev->machine, GED_EVENT_GENERATION);
    return true;
}

static void install_smbios(const Machine *machine)
{
    g_autoptr(GByteArray) tables = smbios_tables(machine);
    uint8_t anchor[SMBIOS_ANCHOR_SIZE];
    uint64_t addr = SMBIOS_ADDR + sizeof(anchor);

    smbios_anchor(anchor, tables, addr);
    guest_memory_write(machine->memory, machine->dirty_log, SMBIOS_ADDR, anchor, sizeof(anchor));
    guest_memory_write(machine->memory, machine->dirty_log, addr, tables->data, tables->len);
}

static void boot_reset(Device *dev)
{
    const Machine *machine = dev->machine;
    const Loader *loader = boot_of(dev)->loader;
    Error *err = NULL;

    chipset_configure(machine);
    pci_host_assign_resources(pci_host_of(machine));
    /* An incoming migration is about to replace all of RAM. */
    if (!loader || machine->incoming_queues) {
        return;
    }
    install_reset_vector(machine);
    new_generation(dev);
    if (x86_is_pc(machine)) {
        install_smbios(machine);
    }
    if (!loader_install(loader, &err) || !acpi_install(machine, &err)) {
        error_report_err(err);
        runstate_request(RUN_REQUEST_INTERNAL_ERROR);
    }
}

const DeviceType direct_boot_type = {
    .name = "direct-boot",
    .size = sizeof(DirectBoot),
    .start = boot_start,
    .stop = boot_stop,
    .reset = boot_reset,
    .notify = boot_notify,
};

bool x86_boot_regs(const Machine *machine, X86BootRegs *regs)
{
    Device *dev = board_device(machine, &direct_boot_type);

    if (dev) {
        *regs = loader_boot_regs(boot_of(dev)->loader);
    }
    return dev;
}
