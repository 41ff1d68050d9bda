/*
 * Memory accesses on behalf of a qtest client.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "accel/qtest-memory.h"

static bool is_word(uint64_t addr, uint64_t size)
{
    return size <= sizeof(uint64_t) && is_power_of_2(size) && addr % size == 0;
}

static uint64_t load_word(const void *host, uint64_t size)
{
    switch (size) {
    case sizeof(uint8_t):
        return load_acquire((const uint8_t *)host);
    case sizeof(uint16_t):
        return load_acquire((const uint16_t *)host);
    case sizeof(uint32_t):
        return load_acquire((const uint32_t *)host);
    default:
        return load_acquire((const uint64_t *)host);
    }
}

static void store_word(void *host, uint64_t size, uint64_t value)
{
    switch (size) {
    case sizeof(uint8_t):
        store_release((uint8_t *)host, value);
        break;
    case sizeof(uint16_t):
        store_release((uint16_t *)host, value);
        break;
    case sizeof(uint32_t):
        store_release((uint32_t *)host, value);
        break;
    default:
        store_release((uint64_t *)host, value);
    }
}

bool qtest_ram_write(Machine *machine, uint64_t addr, const void *buf, uint64_t size)
{
    void *host = guest_memory_map(machine->memory, addr, size);
    uint64_t value = 0;

    if (!host) {
        return false;
    }
    if (is_word(addr, size)) {
        memcpy(&value, buf, size);
        store_word(host, size, value);
    } else {
        memcpy(host, buf, size);
    }
    smp_mb(); /* the driver's barrier before its kick test; pairs with the one that arms a ring */
    dirty_log_mark(load_acquire(&machine->dirty_log), addr, size);
    return true;
}

/* How much of the range one access covers: the rest of a region of RAM, or a register. */
static uint64_t next_access(const GuestRegion *ram, uint64_t addr, uint64_t left)
{
    if (ram) {
        return MIN(left, ram->size - (addr - ram->addr));
    }
    if (left <= sizeof(uint64_t) && is_power_of_2(left)) {
        return left;
    }
    for (uint64_t size = sizeof(uint32_t); size > 1; size /= 2) {
        if (size <= left && addr % size == 0) {
            return size;
        }
    }
    return 1;
}

/* RAM, or ROM that is not trapped. */
static const GuestRegion *find_readable(const Machine *machine, uint64_t addr)
{
    for (unsigned i = 0; i < machine->windows->len; i++) {
        const MemoryWindow *window = machine->windows->pdata[i];

        if (addr - window->region.addr < window->region.size) {
            return load_relaxed(&window->trapped) ? NULL : &window->region;
        }
    }
    return NULL;
}

void qtest_memory_read(Machine *machine, uint64_t addr, void *buf, uint64_t size)
{
    for (uint64_t done = 0, step; done < size; done += step, addr += step) {
        const GuestRegion *ram = find_readable(machine, addr);
        uint64_t word;
        const void *from = &word;

        step = next_access(ram, addr, size - done);
        if (!ram) {
            word = iobus_read(machine->mmio, addr, step);
        } else if (is_word(addr, step)) {
            word = load_word(ram->host + (addr - ram->addr), step);
        } else {
            from = ram->host + (addr - ram->addr);
        }
        memcpy((uint8_t *)buf + done, from, step);
    }
}

void qtest_memory_write(Machine *machine, uint64_t addr, const void *buf, uint64_t size)
{
    for (uint64_t done = 0, step; done < size; done += step, addr += step) {
        const GuestRegion *ram = guest_memory_find(machine->memory, addr);
        const uint8_t *from = (const uint8_t *)buf + done;
        uint64_t word = 0;

        step = next_access(ram, addr, size - done);
        if (ram) {
            qtest_ram_write(machine, addr, from, step);
        } else {
            memcpy(&word, from, step);
            iobus_write(machine->mmio, addr, step, word);
        }
    }
}
