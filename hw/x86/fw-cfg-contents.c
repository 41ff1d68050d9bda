/*
 * What SeaBIOS and OVMF learn through fw_cfg.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "acpi.h"
#include "fw-cfg.h"
#include "pc.h"

#define KEY_IRQ0_OVERRIDE 0x8002
#define ACCEL_PAGES_SIZE (4 * GUEST_PAGE_SIZE)
/* The tables grow a little once firmware has placed ECAM and the BARs. */
#define ACPI_SLACK 1024
#define LINUX_ROM_FILE "genroms/linux.bin"

typedef struct __attribute__((packed)) E820Entry {
    uint64_t addr, size;
    uint32_t type;
} E820Entry;

static void add_u16(FwCfg *cfg, uint16_t key, uint16_t value)
{
    fw_cfg_add(cfg, key, &value, sizeof(value));
}

static void add_u32(FwCfg *cfg, uint16_t key, uint32_t value)
{
    fw_cfg_add(cfg, key, &value, sizeof(value));
}

static void add_machine(FwCfg *cfg, const Machine *machine)
{
    const E820Entry map[] = {
        { X86_ACCEL_PAGES, ACCEL_PAGES_SIZE, MEMORY_RESERVED },
        { 0, x86_low_ram(machine), MEMORY_RAM },
        { HOLE_END, x86_high_ram(machine), MEMORY_RAM },
    };

    add_u16(cfg, FW_CFG_NOGRAPHIC, x86_has_serial(machine));
    add_u16(cfg, FW_CFG_NB_CPUS, machine->smp.cpus);
    add_u16(cfg, FW_CFG_MAX_CPUS, x86_apic_id(&machine->smp, machine->smp.cpus - 1) + 1);
    add_u32(cfg, KEY_IRQ0_OVERRIDE, true);
    fw_cfg_add_file(cfg, "etc/e820", map, sizeof(map) - (x86_high_ram(machine) ? 0 : sizeof(*map)));
}

static void add_smbios(FwCfg *cfg, const Machine *machine)
{
    g_autoptr(GByteArray) tables = smbios_tables(machine);
    uint8_t anchor[SMBIOS_ANCHOR_SIZE];

    smbios_anchor(anchor, tables, 0);
    fw_cfg_add_file(cfg, "etc/smbios/smbios-anchor", anchor, sizeof(anchor));
    fw_cfg_add_file(cfg, "etc/smbios/smbios-tables", tables->data, tables->len);
}

static void add_acpi(FwCfg *cfg, const Machine *machine)
{
    g_auto(AcpiFiles) acpi = acpi_files(machine);

    g_byte_array_append(acpi.tables, (const uint8_t[ACPI_SLACK]){ 0 }, ACPI_SLACK);
    fw_cfg_add_file(cfg, ACPI_TABLES_FILE, acpi.tables->data, acpi.tables->len);
    fw_cfg_add_file(cfg, ACPI_RSDP_FILE, acpi.rsdp->data, acpi.rsdp->len);
    fw_cfg_add_file(cfg, ACPI_LOADER_FILE, acpi.loader->data, acpi.loader->len);
}

/* Firmware asks for the loader when it has set the chipset and PCI up, which the tables show. */
void fw_cfg_selected(FwCfg *cfg, const Machine *machine, const char *name)
{
    if (!strcmp(name, ACPI_LOADER_FILE)) {
        g_auto(AcpiFiles) acpi = acpi_files(machine);

        fw_cfg_update_file(cfg, ACPI_TABLES_FILE, acpi.tables);
        fw_cfg_update_file(cfg, ACPI_RSDP_FILE, acpi.rsdp);
        fw_cfg_update_file(cfg, ACPI_LOADER_FILE, acpi.loader);
    }
}

static void add_boot_order(FwCfg *cfg, const Machine *machine, bool first_boot)
{
    const FirmwareConf *conf = &machine->firmware;
    g_autoptr(GString) order = g_string_new(machine->kernel ? "/rom@" LINUX_ROM_FILE "\n" : "");
    uint16_t menu_ms = MIN(conf->menu_ms, UINT16_MAX);

    boot_order_append(order, machine, first_boot ? conf->once : NULL, conf->order);
    if (order->len) {
        g_string_append(order, conf->strict ? "HALT\n" : "");
        order->str[order->len - 1] = '\0';
        fw_cfg_add_file(cfg, "bootorder", order->str, order->len);
    }
    add_u16(cfg, FW_CFG_BOOT_MENU, conf->menu);
    if (conf->menu_ms >= 0) {
        fw_cfg_add_file(cfg, "etc/boot-menu-wait", &menu_ms, sizeof(menu_ms));
    }
    fw_cfg_add_file(cfg, "etc/boot-fail-wait", &conf->retry_ms, sizeof(conf->retry_ms));
}

static const struct {
    uint16_t size, data;
} linux_keys[LINUX_PIECES] = {
    [LINUX_SETUP] = { FW_CFG_SETUP_SIZE, FW_CFG_SETUP_DATA },
    [LINUX_KERNEL] = { FW_CFG_KERNEL_SIZE, FW_CFG_KERNEL_DATA },
    [LINUX_INITRD] = { FW_CFG_INITRD_SIZE, FW_CFG_INITRD_DATA },
    [LINUX_CMDLINE] = { FW_CFG_CMDLINE_SIZE, FW_CFG_CMDLINE_DATA },
};

GByteArray *fw_cfg_reread(const Loader *loader, uint16_t key, Error **errp)
{
    for (LinuxPiece piece = 0; piece < LINUX_PIECES; piece++) {
        if (linux_keys[piece].data == key) {
            return loader_read_piece(loader, piece, &(uint32_t){ 0 }, errp);
        }
    }
    return NULL;
}

/* OVMF reads the kernel's items itself. SeaBIOS runs an option ROM that does. */
static bool add_kernel(FwCfg *cfg, const Loader *loader, Error **errp)
{
    LinuxRomLoad loads[LINUX_PIECES];
    uint8_t rom[LINUX_ROM_SIZE];

    for (LinuxPiece piece = 0; piece < LINUX_PIECES; piece++) {
        uint32_t addr;
        GByteArray *data = loader_read_piece(loader, piece, &addr, errp);

        if (!data) {
            return false;
        }
        loads[piece] = (LinuxRomLoad){ linux_keys[piece].data, addr, data->len };
        add_u32(cfg, linux_keys[piece].size, data->len);
        fw_cfg_add_once(cfg, linux_keys[piece].data, data);
    }
    linux_rom_build(rom, loads);
    fw_cfg_add_file(cfg, LINUX_ROM_FILE, rom, sizeof(rom));
    return true;
}

bool fw_cfg_fill(FwCfg *cfg, const Machine *machine, const Loader *loader, bool first_boot,
                 Error **errp)
{
    add_machine(cfg, machine);
    add_smbios(cfg, machine);
    add_acpi(cfg, machine);
    add_boot_order(cfg, machine, first_boot);
    return !loader || add_kernel(cfg, loader, errp);
}
