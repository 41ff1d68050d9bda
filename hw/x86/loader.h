/*
 * Direct kernel boot: -kernel, -initrd and -append. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "layout.h"

/* Of E820, and of PVH. */
typedef enum MemoryType {
    MEMORY_RAM = 1,
    MEMORY_RESERVED,
    MEMORY_ACPI,
} MemoryType;

/* A bzImage as firmware loads it. */
typedef enum LinuxPiece {
    LINUX_SETUP,
    LINUX_KERNEL,
    LINUX_INITRD,
    LINUX_CMDLINE,
    LINUX_PIECES,
} LinuxPiece;

/* In the segment of the setup code. Its heap ends just below. */
#define LINUX_SETUP_STACK 0xfff0

typedef struct Loader Loader;

/* Open the files, and check that all fits. They stay open, and every reset reads them again. */
Loader *loader_new(Machine *machine, uint64_t low_ram, uint64_t high_ram, Error **errp);
void loader_free(Loader *loader);

/* Put the kernel and its boot data into guest memory. Fails only if a file cannot be read. */
bool loader_install(const Loader *loader, Error **errp);
X86BootRegs loader_boot_regs(const Loader *loader);
/* For firmware, in place of those two: the bytes of @piece, which belong at *@addr. */
GByteArray *loader_read_piece(const Loader *loader, LinuxPiece piece, uint32_t *addr, Error **errp);
