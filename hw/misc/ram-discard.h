/*
 * Gives guest RAM back to the host.
 *
 * Context: one thread that may block, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine.h"

typedef struct RamDiscard RamDiscard;

/* @name is for messages, and borrowed. Context of both: control, while nothing else uses it. */
RamDiscard *ram_discard_new(Machine *machine, const char *name);
void ram_discard_free(RamDiscard *discard);

/* A new reference to the machine's RAM, for the functions below. */
GuestMemory *ram_discard_memory(RamDiscard *discard);

/* Whether what is discarded of @region reads as zeroes afterwards. */
bool ram_discard_zeroes(const GuestRegion *region);
/* Free the host's pages that lie wholly within the @size bytes at the guest address @addr. */
void ram_discard_range(RamDiscard *discard, const GuestRegion *region, uint64_t addr,
                       uint64_t size);

/*
 * The guest gives up @count of its pages, or takes them back. A huge page is freed once all of its
 * parts are given up. Pages that are not RAM are passed over. Sorts @pfns.
 */
void ram_discard_pages(RamDiscard *discard, const GuestMemory *memory, uint32_t *pfns, size_t count,
                       bool given_up);
/* The guest may have taken any page back. */
void ram_discard_forget(RamDiscard *discard);
