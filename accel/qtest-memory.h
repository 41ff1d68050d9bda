/*
 * The guest's physical address space, as a CPU would access it: RAM, and MMIO elsewhere.
 *
 * Bytes are in memory order. Context: control, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine.h"

/* An aligned access of 1, 2, 4 or 8 bytes is a single one, as drivers need for ring indices. */
void qtest_memory_read(Machine *machine, uint64_t addr, void *buf, uint64_t size);
void qtest_memory_write(Machine *machine, uint64_t addr, const void *buf, uint64_t size);

/* False unless the range lies in one region of RAM. Context: any thread. */
bool qtest_ram_write(Machine *machine, uint64_t addr, const void *buf, uint64_t size);
