/*
 * The address spaces in which a guest finds registers: ports and MMIO. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/main-loop.h"

typedef struct IoBus IoBus;

/* Embed it in the device. An access has 1, 2, 4 or 8 bytes, and lies wholly inside the region. */
typedef struct IoRegion IoRegion;
struct IoRegion {
    uint64_t size;
    uint64_t (*read)(IoRegion *region, uint64_t offset, unsigned size);
    void (*write)(IoRegion *region, uint64_t offset, unsigned size, uint64_t value);
    Turn *turn; /* held during an access; may be NULL */
    IoBus *bus; /* NULL while it is not mapped */
    uint64_t addr;
};

IoBus *iobus_new(void);
void iobus_free(IoBus *bus);

/* A guest can make regions overlap; then one of them answers. Both may be called in an access. */
void iobus_map(IoBus *bus, IoRegion *region, uint64_t addr);
void iobus_unmap(IoRegion *region);

/* Where there is no region, reads give all ones and writes are dropped. */
uint64_t iobus_read(IoBus *bus, uint64_t addr, unsigned size);
/* Releases the BQL before it repeats a write, so that only the CPU which wrote has to wait. */
void iobus_write(IoBus *bus, uint64_t addr, unsigned size, uint64_t value);
/* For a region's .write: the write cannot be finished yet, and is to be made again shortly. */
void iobus_repeat_write(void);
