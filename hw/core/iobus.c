/*
 * Ports and MMIO: regions in an array that is sorted by address.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/iobus.h"
#include "util/main-loop.h"

#define REPEAT_FIRST_US 100
#define REPEAT_MAX_US 10000

struct IoBus {
    GPtrArray *regions;
    uint64_t largest; /* of all that were ever mapped: bounds the search among overlaps */
};

IoBus *iobus_new(void)
{
    IoBus *bus = g_new0(IoBus, 1);

    bus->regions = g_ptr_array_new();
    return bus;
}

void iobus_free(IoBus *bus)
{
    if (bus) {
        g_ptr_array_unref(bus->regions);
        g_free(bus);
    }
}

/* How many regions start at or below @addr. */
static unsigned count_up_to(const IoBus *bus, uint64_t addr)
{
    unsigned low = 0, high = bus->regions->len;

    while (low < high) {
        unsigned middle = low + (high - low) / 2;
        const IoRegion *region = bus->regions->pdata[middle];

        if (region->addr <= addr) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

void iobus_map(IoBus *bus, IoRegion *region, uint64_t addr)
{
    iobus_unmap(region);
    region->bus = bus;
    region->addr = addr;
    bus->largest = MAX(bus->largest, region->size);
    g_ptr_array_insert(bus->regions, (int)count_up_to(bus, addr), region);
}

void iobus_unmap(IoRegion *region)
{
    if (region->bus) {
        g_ptr_array_remove(region->bus->regions, region);
        region->bus = NULL;
    }
}

static IoRegion *find_region(const IoBus *bus, uint64_t addr, unsigned size)
{
    for (unsigned i = count_up_to(bus, addr); i-- > 0;) {
        IoRegion *region = bus->regions->pdata[i];
        uint64_t offset = addr - region->addr;

        if (offset >= bus->largest) {
            break;
        }
        if (offset < region->size && size <= region->size - offset) {
            return region;
        }
    }
    return NULL;
}

static uint64_t all_ones(unsigned size)
{
    return UINT64_MAX >> (sizeof(uint64_t) - size) * CHAR_BIT;
}

/* Only the CPU that addresses a busy device waits for it. */
static IoRegion *await_region(IoBus *bus, uint64_t addr, unsigned size)
{
    IoRegion *region;

    while ((region = find_region(bus, addr, size)) && !turn_is_free(region->turn)) {
        turn_wait();
    }
    return region;
}

uint64_t iobus_read(IoBus *bus, uint64_t addr, unsigned size)
{
    IoRegion *region = await_region(bus, addr, size);

    if (!region) {
        return all_ones(size);
    }
    TAKE_TURN(region->turn);

    return region->read(region, addr - region->addr, size) & all_ones(size);
}

static __thread bool write_unfinished;

void iobus_repeat_write(void)
{
    write_unfinished = true;
}

/* The region is looked up each time: its device may have been unplugged meanwhile. */
void iobus_write(IoBus *bus, uint64_t addr, unsigned size, uint64_t value)
{
    unsigned pause_us = REPEAT_FIRST_US;
    IoRegion *region;

    while ((region = await_region(bus, addr, size))) {
        Turn *turn = turn_take(region->turn);

        write_unfinished = false;
        region->write(region, addr - region->addr, size, value & all_ones(size));
        turn_end(turn);
        if (!write_unfinished) {
            return;
        }
        bql_unlock();
        g_usleep(pause_us);
        bql_lock();
        pause_us = MIN(2 * pause_us, REPEAT_MAX_US);
    }
}
