/*
 * A machine's memory: named blocks of RAM and ROM, the windows through which the guest sees them,
 * and the listeners that follow both those and the dirty log.
 *
 * Context: control. Whoever changes RAM or the log holds machine_turn.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/memory.h"
#include "util/main-loop.h"

typedef struct Machine Machine;

typedef struct MemoryBlock {
    const char *name; /* a migration compares the names and sizes of ROM */
    bool rom;         /* writes go to machine->mmio, and devices cannot reach it */
    uint64_t size;
    HostMapping *mapping; /* NULL until the machine starts */
    int fd;               /* -1 unless another process can share it */
    bool shared;          /* known at realize */
} MemoryBlock;

/* A part of a block at a guest address. It lasts as long as the machine, and migrates. */
typedef struct MemoryWindow {
    const MemoryBlock *block;
    GuestRegion region;
    bool trapped; /* of ROM: reads go to machine->mmio too */
} MemoryWindow;

/* Embed it. Any hook may be NULL. */
typedef struct MemoryListener MemoryListener;
struct MemoryListener {
    /* Entry @index of machine->windows is new, or has changed. It must not wait. */
    bool (*window_changed)(MemoryListener *listener, unsigned index, Error **errp);
    /* machine->memory is another map. */
    void (*ram_changed)(MemoryListener *listener);
    /* Mark writes in @log from now on. With NULL: stop, and be done with the old log. */
    bool (*set_log)(MemoryListener *listener, const DirtyLog *log, Error **errp);
    /* Merge what was logged elsewhere into @log. */
    bool (*sync_log)(MemoryListener *listener, const DirtyLog *log, Error **errp);
    Turn *turn; /* held around the last three; may be NULL */
};

/* Show @size bytes of @block, from @offset, at @addr. All three are whole pages. */
MemoryWindow *memory_map(Machine *machine, const MemoryBlock *block, uint64_t addr, uint64_t offset,
                         uint64_t size, Error **errp);
bool memory_set_trapped(Machine *machine, MemoryWindow *window, bool trapped, Error **errp);
/* Adds "rom:NAME" and its size to @abi, for each block of ROM that has a window. */
void memory_describe(const Machine *machine, json_t *abi);

/* @listener hears at once of all that there is. */
bool memory_listen(Machine *machine, MemoryListener *listener, Error **errp);
void memory_unlisten(Machine *machine, MemoryListener *listener);

/* Make machine->dirty_log, with every window dirty. No window can be added until it stops. */
bool memory_log_start(Machine *machine, Error **errp);
/* Also after a start that failed. */
void memory_log_stop(Machine *machine);
bool memory_log_sync(Machine *machine, Error **errp);
