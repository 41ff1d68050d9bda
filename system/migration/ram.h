/*
 * Guest RAM in a migration: what is dirty, and the sections that carry it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine.h"

typedef struct RamCounts {
    uint64_t data_pages, zero_pages;
} RamCounts;

/* Gather the logs, and count the dirty pages. Context: control. */
bool ram_log_sync(Machine *machine, uint64_t *pages, Error **errp);

/*
 * Make @section of the next dirty pages from *@cursor on, which starts a pass at 0. They are clean
 * afterwards. Returns how many they are; no pages end the pass. Context: the migration's thread.
 */
RamCounts ram_save(const Machine *machine, uint64_t *cursor, GByteArray *section);
/* Context: the migration's thread, while the machine is paused. */
bool ram_load(const Machine *machine, const GByteArray *section, Error **errp);
