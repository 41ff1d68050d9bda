/*
 * The parts that only the PC boards have. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/pci/pci.h"
#include "parts.h"

/* ---- chipset.c: functions whose registers place ECAM and the ACPI registers ---- */

extern const DeviceType q35_host_type, ich9_lpc_type;
extern const DeviceType i440fx_host_type, piix3_isa_type, piix4_pm_type;

/* Do firmware's job: turn ECAM, the ACPI registers and the watchdog's on. */
void chipset_configure(const Machine *machine);
/* Whether the ICH9, which has been realized, has noreboot=off. */
bool chipset_has_watchdog(const Machine *machine);

static inline bool x86_has_ecam(const Machine *machine)
{
    return !board_device(machine, &i440fx_host_type);
}

/* ---- acpi-pm.c: ACPI's fixed registers ---- */

#define PM_EVENT 0x00
#define PM_EVENT_SIZE 4
#define PM_CONTROL 0x04
#define PM_CONTROL_SIZE 2
#define PM_TIMER 0x08
#define PM_TIMER_SIZE 4
#define PM_GPE 0x20
#define PM_GPE_SIZE 2
#define PM_SIZE 0x40
#define PM_SLEEP_TYPE_OFF 0

/* The DSDT has a method for each. */
typedef enum Gpe {
    GPE_PCI_HOTPLUG = 1,
    GPE_GENERATION = 5,
} Gpe;

extern const DeviceType acpi_pm_type;

/* Move the registers to @port, or with 0 take them away. */
void acpi_pm_set_port(const Machine *machine, uint16_t port);
uint16_t acpi_pm_port(const Machine *machine);
void acpi_pm_raise(const Machine *machine, Gpe gpe);

static inline bool x86_is_pc(const Machine *machine)
{
    return board_device(machine, &acpi_pm_type);
}

/* ---- tco.c: the watchdog of the ICH9 ---- */

extern const DeviceType tco_type;

/* It follows the ACPI registers and the root complex's. 0 takes either part away. */
void tco_place(const Machine *machine, uint16_t pm_port, uint32_t rcrb);

/* ---- The others ---- */

#define RTC_PORTS 2
#define RTC_CENTURY 0x32
#define PC_RESET_VALUE 0x06

extern const DeviceType rtc_type;
/* The accelerator's PIC and PIT, and the reset register at PC_RESET_PORT. */
extern const DeviceType pc_legacy_type;
extern const DeviceType generation_id_type;
/* -bios, or SeaBIOS where the distribution has put it. */
extern const DeviceType bios_type;
/* Units 0 and 1. */
extern const DeviceType flash_code_type, flash_vars_type;

/* ---- firmware.c ---- */

/* Make @block, of @size bytes, and put it @above bytes below the end of the hole. */
MemoryWindow *firmware_map(Machine *machine, MemoryBlock *block, uint64_t size, uint64_t above,
                           Error **errp);
/* Refuse firmware that would hang, as it needs SMM. */
bool firmware_check(const MemoryBlock *block, Error **errp);
/* Copy its end to below 1 MiB, where a BIOS runs. */
void firmware_shadow(const Machine *machine, const MemoryBlock *block);

/* ---- smbios.c ---- */

#define SMBIOS_ANCHOR_SIZE 31

bool smbios_check(const Machine *machine, Error **errp);
/* The structures. Firmware adds type 0 itself, unless it is there. */
GByteArray *smbios_tables(const Machine *machine);
/* The entry point for @tables, if they are at @addr. */
void smbios_anchor(uint8_t anchor[SMBIOS_ANCHOR_SIZE], const GByteArray *tables, uint32_t addr);

/* ---- boot-order.c ---- */

/*
 * Append a line for each device to try: the kinds in @once, those with a bootindex, and the kinds
 * in @letters. Either may be NULL.
 */
void boot_order_append(GString *order, const Machine *machine, const char *once,
                       const char *letters);
