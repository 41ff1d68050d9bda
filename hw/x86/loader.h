/*
 * Direct kernel boot: -kernel, -initrd and -append. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "layout.h"

typedef struct Loader Loader;

/* Open the files, and check that all fits. They stay open, and every reset reads them again. */
Loader *loader_new(Machine *machine, uint64_t low_ram, uint64_t high_ram, Error **errp);
void loader_free(Loader *loader);

/* Put the kernel and its boot data into guest memory. Fails only if a file cannot be read. */
bool loader_install(const Loader *loader, Error **errp);
X86BootRegs loader_boot_regs(const Loader *loader);
