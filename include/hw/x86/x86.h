/*
 * What an accelerator has to know about the x86 board. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine.h"

#define X86_IOAPIC_PINS 24
#define X86_ISA_IRQS 16
/* The pin of the IOAPIC at which IRQ 0 arrives, on a board that has a PIC. */
#define X86_TIMER_PIN 2
#define X86_IOAPIC_BASE 0xfec00000
#define X86_LAPIC_BASE 0xfee00000
/* Four pages that the board leaves free, for the accelerator's own use. */
#define X86_ACCEL_PAGES 0xfeffc000
/* 255 is the broadcast address of an xAPIC. */
#define X86_MAX_APIC_ID 254

#define X86_BOOT_CS 0x10
#define X86_BOOT_DS 0x18

/* The first vCPU starts in 32-bit protected mode, with flat segments and no paging. */
typedef struct X86BootRegs {
    uint32_t eip, ebx, esi;
    uint32_t gdt_base;
    uint16_t gdt_limit;
} X86BootRegs;

/* False if there is firmware, which starts at the reset vector. */
bool x86_boot_regs(const Machine *machine, X86BootRegs *regs);

/* Whether the boards would refuse the firmware at @path, as a build for Secure Boot. */
bool x86_firmware_needs_smm(const char *path, bool *needed, Error **errp);

/* An APIC id holds the thread in its lowest bits, then the core, the die and the socket. */
typedef struct X86ApicLayout {
    unsigned core_shift, die_shift, socket_shift;
} X86ApicLayout;

X86ApicLayout x86_apic_layout(const CpuTopology *smp);
unsigned x86_apic_id(const CpuTopology *smp, unsigned cpu);
