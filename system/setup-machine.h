/*
 * The part of a setup that is about the machine itself: its type, vCPUs and RAM.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/setup.h"

/* Make setup->machine. The objects have been made. */
bool setup_machine(Setup *setup, const MachineType *type, Error **errp);
/* Whether the type is "none": the process only answers a monitor's questions. */
bool setup_wants_no_machine(const Setup *setup);
/* Choose the accelerator, and refuse the options that need a machine. */
bool setup_no_machine(Setup *setup, Error **errp);
/* Complete the topology that SECTION_SMP gives. It may have @limit vCPUs. */
bool setup_smp(const Config *config, CpuTopology *smp, unsigned limit, Error **errp);

/* ---- setup-cpu.c ---- */

bool setup_cpu(Setup *setup, Error **errp);

/* ---- setup-firmware.c ---- */

/* If @opts has if=pflash, turn it into a plain drive, and store its unit; else store -1. */
bool setup_take_flash_unit(const Setup *setup, json_t *opts, int *unit, Error **errp);
/* Needs the accelerator, but not the machine. */
bool setup_needs_firmware(const Setup *setup);
/* -bios, flash, -boot, -smbios and -rtc. */
bool setup_firmware(Setup *setup, Error **errp);

/* ---- setup-ide.c ---- */

/* Keep the board's SATA ports that -cdrom and -drive will fill, which come after every -device. */
void setup_reserve_ide(const Setup *setup);
/* The list of devices that stand for the -device @opts: itself, unless it is on the PIIX's IDE. */
json_t *setup_replace_ide(Machine *machine, json_t *opts);
