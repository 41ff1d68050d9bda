/*
 * The PC boards, q35 and i440FX: as much of each as SeaBIOS, OVMF and a server's system need.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "acpi-hotplug.h"
#include "fw-cfg.h"
#include "hw/ide/ahci.h"
#include "hw/pci/bus.h"
#include "pc.h"

#define ICH9_SLOT 0x1f
#define PIIX_SLOT 1

static bool has_firmware(const Machine *machine)
{
    return machine->firmware.used;
}

static bool has_no_firmware(const Machine *machine)
{
    return !has_firmware(machine);
}

static bool has_bios(const Machine *machine)
{
    return has_firmware(machine) && !machine->firmware.flash[0];
}

static bool has_flash_code(const Machine *machine)
{
    return machine->firmware.flash[0];
}

static bool has_flash_vars(const Machine *machine)
{
    return machine->firmware.flash[1];
}

static bool has_sata(const Machine *machine)
{
    return machine->sata != ON_OFF_AUTO_OFF;
}

static void raise_pci_hotplug(Machine *machine)
{
    acpi_pm_raise(machine, GPE_PCI_HOTPLUG);
}

static const PCIHostConf pci = {
    .io = { PCI_PORTS_BASE, PCI_PORTS_END - PCI_PORTS_BASE },
    .mem32 = { PCI_MEM_BASE, PCI_ECAM_BASE - PCI_MEM_BASE },
    .gsi = { PCI_GSI, PCI_GSI + 1, PCI_GSI + 2, PCI_GSI + 3 },
};

static const AcpiHotplugConf hotplug = { PC_HOTPLUG_PORT, raise_pci_hotplug };
/* OVMF would wait for a keyboard controller that reads as idle. */
static const uint8_t no_i8042 = UINT8_MAX;

#define FUNCTION(slot, function, multifunction)                                                    \
    (&(const PCIWiring){ PCI_DEVFN(slot, function), multifunction })

/* clang-format off */
#define BEFORE_CHIPSET \
    { &x86_ram_type }, \
    { &pc_legacy_type }, \
    { &pci_host_type, &pci }, \
    { &acpi_pm_type }

#define AFTER_CHIPSET \
    { &acpi_hotplug_type, &hotplug }, \
    { &rtc_type }, \
    { &i8042_reset_type, &no_i8042 }, \
    { &generation_id_type }, \
    { &bios_type, .wanted = has_bios }, \
    { &flash_code_type, .wanted = has_flash_code }, \
    { &flash_vars_type, .wanted = has_flash_vars }, \
    { &fw_cfg_type, .wanted = has_firmware }, \
    { &direct_boot_type, .wanted = has_no_firmware }, \
    { &serial_type, .wanted = x86_has_serial }
/* clang-format on */

static const BoardPart q35_parts[] = {
    BEFORE_CHIPSET,
    { &q35_host_type, FUNCTION(0, 0, false) },
    { &ich9_lpc_type, FUNCTION(ICH9_SLOT, 0, true) },
    { &tco_type, .wanted = chipset_has_watchdog },
    { &ich9_ahci_type, FUNCTION(ICH9_SLOT, 2, true), has_sata },
    AFTER_CHIPSET,
    {},
};

static const BoardPart i440fx_parts[] = {
    BEFORE_CHIPSET,
    { &i440fx_host_type, FUNCTION(0, 0, false) },
    { &piix3_isa_type, FUNCTION(PIIX_SLOT, 0, true) },
    { &piix4_pm_type, FUNCTION(PIIX_SLOT, 3, false) },
    AFTER_CHIPSET,
    {},
};

static bool i440fx_check(const Machine *machine, Error **errp)
{
    if (machine->sata == ON_OFF_AUTO_ON) {
        error_set(errp, 0, "sata=on: the i440FX board has no SATA controller");
        error_append_hint(errp, "use -machine q35, or add -device ich9-ahci");
        return false;
    }
    return smbios_check(machine, errp);
}

static void pc_describe(Machine *machine, json_t *abi)
{
    x86_describe(machine, abi);
    json_object_set_new(abi, "board", json_string(machine->board->name));
    json_object_set_new(abi, "firmware", json_boolean(has_firmware(machine)));
}

static const Board q35_board = { "q35", q35_parts, .check = smbios_check, .describe = pc_describe };
BOARD_REGISTER(q35_board)

static const Board i440fx_board = { "i440fx", i440fx_parts, .check = i440fx_check,
                                    .describe = pc_describe };
BOARD_REGISTER(i440fx_board)
