/*
 * The RAM of a fuzzer that plays a guest, and the check that the dirty log misses no device's
 * write.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guest.h"

#include "system/migration/ram.h"

#include <sys/mman.h>

#define RAM_PAGES (GUEST_RAM / GUEST_PAGE_SIZE)

static HostMapping *mapping;
/* By guest address: RAM as it was when logging began, with the guest's own writes since. */
static uint8_t *copy;

HostMapping *guest_ram_get(void)
{
    Error *err = NULL;

    if (!mapping) {
        mapping = host_mapping_new(GUEST_RAM + GUEST_PAGE_SIZE, &err);
        guest_check(err);
        /* ASan does not watch mappings. */
        mprotect((char *)host_mapping_base(mapping) + GUEST_RAM, GUEST_PAGE_SIZE, PROT_NONE);
        madvise(host_mapping_base(mapping), GUEST_RAM, MADV_NOHUGEPAGE);
        copy = g_malloc(GUEST_RAM);
    }
    madvise(host_mapping_base(mapping), GUEST_RAM, MADV_DONTNEED);
    return host_mapping_ref(mapping);
}

/* The halves change places in the host. */
void guest_ram_split(Machine *machine)
{
    GuestRegion low = machine->memory->regions[0], high = low;

    low.size = high.size = high.addr = GUEST_RAM / 2;
    low.host += GUEST_RAM / 2;
    guest_memory_unref(machine->memory);
    machine->memory = guest_memory_new((GuestRegion[]){ low, high }, 2, NULL);
}

void guest_write(const Guest *guest, uint64_t addr, const void *data, size_t size)
{
    if (guest_memory_write(guest->machine->memory, NULL, addr, data, size) && size) {
        memcpy(copy + addr, data, size);
    }
    smp_mb(); /* pairs with the iothread's load of a ring's index or flags */
}

/* The pages that nobody has touched are zero, and reading them all would take most of a run. */
static void for_each_touched_page(const Machine *machine,
                                  void (*fn)(const DirtyLog *log, uint64_t addr, const void *host))
{
    uint8_t *base = host_mapping_base(mapping), resident[RAM_PAGES];

    g_assert(!mincore(base, GUEST_RAM, resident));
    for (unsigned i = 0; i < RAM_PAGES; i++) {
        const uint8_t *host = base + i * GUEST_PAGE_SIZE;

        if (resident[i] & 1) {
            fn(machine->dirty_log, guest_memory_addr(machine->memory, host), host);
        }
    }
}

static void copy_page(const DirtyLog *log, uint64_t addr, const void *host)
{
    memcpy(copy + addr, host, GUEST_PAGE_SIZE);
}

static void check_page(const DirtyLog *log, uint64_t addr, const void *host)
{
    uint64_t page = addr / GUEST_PAGE_SIZE;

    g_assert(log->bits[page / CHAR_BIT] & BIT(page % CHAR_BIT) ||
             !memcmp(copy + addr, host, GUEST_PAGE_SIZE));
}

void guest_log_end(Machine *machine)
{
    if (machine->dirty_log) {
        for_each_touched_page(machine, check_page);
        memory_log_stop(machine);
    }
}

void step_log(Guest *guest, Input *args)
{
    Machine *machine = guest->machine;

    machine_set_running(machine, false);
    if (machine->dirty_log) {
        guest_log_end(machine);
    } else {
        g_assert(memory_log_start(machine, NULL));
        memset(machine->dirty_log->bits, 0, RAM_PAGES / CHAR_BIT);
        memset(copy, 0, GUEST_RAM);
        for_each_touched_page(machine, copy_page);
    }
    machine_set_running(machine, true);
}
