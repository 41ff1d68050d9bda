/*
 * A machine's windows of RAM and ROM, its dirty log, and those who follow them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/machine.h"

#define LOG_PAGES_PER_WORD 64

/* The machine's windows and @added, as a map. */
static GuestMemory *make_map(const Machine *machine, const MemoryWindow *added, bool with_rom,
                             Error **errp)
{
    g_autoptr(GArray) regions = g_array_new(false, false, sizeof(GuestRegion));

    for (unsigned i = 0; i <= machine->windows->len; i++) {
        const MemoryWindow *window = i < machine->windows->len ? machine->windows->pdata[i] : added;

        if (with_rom || !window->block->rom) {
            g_array_append_val(regions, window->region);
        }
    }
    return guest_memory_new((GuestRegion *)regions->data, regions->len, errp);
}

static bool tell_window(MemoryListener *listener, unsigned index, Error **errp)
{
    return !listener->window_changed || listener->window_changed(listener, index, errp);
}

static void tell_ram(MemoryListener *listener)
{
    if (listener->ram_changed) {
        TAKE_TURN(listener->turn);

        listener->ram_changed(listener);
    }
}

static bool tell_log(MemoryListener *listener, const DirtyLog *log, Error **errp)
{
    TAKE_TURN(listener->turn);

    return !listener->set_log || listener->set_log(listener, log, errp);
}

static bool announce_window(Machine *machine, MemoryWindow *window, Error **errp)
{
    unsigned index = 0;

    g_ptr_array_find(machine->windows, window, &index);
    for (unsigned i = 0; i < machine->listeners->len; i++) {
        if (!tell_window(machine->listeners->pdata[i], index, errp)) {
            return false;
        }
    }
    return true;
}

static void replace_ram(Machine *machine, GuestMemory *ram)
{
    guest_memory_unref(machine->memory);
    machine->memory = ram;
    machine->memory_serial++;
    for (unsigned i = 0; i < machine->listeners->len; i++) {
        tell_ram(machine->listeners->pdata[i]);
    }
}

MemoryWindow *memory_map(Machine *machine, const MemoryBlock *block, uint64_t addr, uint64_t offset,
                         uint64_t size, Error **errp)
{
    const MemoryWindow added = {
        block,
        { addr, size, (uint8_t *)host_mapping_base(block->mapping) + offset, block->mapping,
          block->fd, offset },
    };
    GuestMemory *all = make_map(machine, &added, true, errp), *ram;
    MemoryWindow *window;

    assert(!machine->dirty_log && offset + size <= block->size);
    if (!all) {
        error_prepend(errp, "%s: ", block->name);
        return NULL;
    }
    guest_memory_unref(machine->ram_and_rom);
    machine->ram_and_rom = all;
    ram = block->rom ? NULL : make_map(machine, &added, false, NULL);
    window = g_memdup2(&added, sizeof(added));
    g_ptr_array_add(machine->windows, window);
    if (ram) {
        replace_ram(machine, ram);
    }
    return announce_window(machine, window, errp) ? window : NULL;
}

bool memory_set_trapped(Machine *machine, MemoryWindow *window, bool trapped, Error **errp)
{
    assert(window->block->rom);
    if (window->trapped == trapped) {
        return true;
    }
    store_relaxed(&window->trapped, trapped); /* qtest reads memory without the BQL */
    return announce_window(machine, window, errp);
}

void memory_describe(const Machine *machine, json_t *abi)
{
    for (unsigned i = 0; i < machine->windows->len; i++) {
        const MemoryBlock *block = ((MemoryWindow *)machine->windows->pdata[i])->block;

        if (block->rom) {
            g_autofree char *key = g_strconcat("rom:", block->name, NULL);

            json_object_set_new(abi, key, json_integer((json_int_t)block->size));
        }
    }
}

bool memory_listen(Machine *machine, MemoryListener *listener, Error **errp)
{
    for (unsigned i = 0; i < machine->windows->len; i++) {
        if (!tell_window(listener, i, errp)) {
            return false;
        }
    }
    tell_ram(listener);
    if (machine->dirty_log && !tell_log(listener, machine->dirty_log, errp)) {
        tell_log(listener, NULL, NULL);
        return false;
    }
    g_ptr_array_add(machine->listeners, listener);
    return true;
}

void memory_unlisten(Machine *machine, MemoryListener *listener)
{
    g_ptr_array_remove(machine->listeners, listener);
}

bool memory_log_start(Machine *machine, Error **errp)
{
    const GuestMemory *all = machine->ram_and_rom;
    const GuestRegion *last = &all->regions[all->count - 1];
    DirtyLog *log = g_new(DirtyLog, 1);

    log->pages = ALIGN_UP((last->addr + last->size) >> GUEST_PAGE_BITS, LOG_PAGES_PER_WORD);
    log->bits = g_malloc0(log->pages / CHAR_BIT);
    for (unsigned i = 0; i < all->count; i++) {
        dirty_log_mark(log, all->regions[i].addr, all->regions[i].size);
    }
    store_release(&machine->dirty_log, log);
    for (unsigned i = 0; i < machine->listeners->len; i++) {
        if (!tell_log(machine->listeners->pdata[i], log, errp)) {
            return false;
        }
    }
    return true;
}

void memory_log_stop(Machine *machine)
{
    DirtyLog *log = machine->dirty_log;

    if (!log) {
        return;
    }
    store_release(&machine->dirty_log, NULL);
    for (unsigned i = 0; i < machine->listeners->len; i++) {
        tell_log(machine->listeners->pdata[i], NULL, NULL);
    }
    g_free(log->bits);
    g_free(log);
}

bool memory_log_sync(Machine *machine, Error **errp)
{
    for (unsigned i = 0; i < machine->listeners->len; i++) {
        MemoryListener *listener = machine->listeners->pdata[i];

        TAKE_TURN(listener->turn);

        if (listener->sync_log && !listener->sync_log(listener, machine->dirty_log, errp)) {
            return false;
        }
    }
    return true;
}
