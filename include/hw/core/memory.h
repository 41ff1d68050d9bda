/*
 * Guest memory: immutable maps from guest addresses to host memory, and the dirty log.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

#define GUEST_PAGE_BITS 12
#define GUEST_PAGE_SIZE (UINT64_C(1) << GUEST_PAGE_BITS)

/* One mmap(). Reference counted; any thread but an iothread may drop the last reference. */
typedef struct HostMapping HostMapping;

/* Private anonymous memory. */
HostMapping *host_mapping_new(uint64_t size, Error **errp);
/* @size bytes of @fd from @offset, which need not be aligned. Does not keep @fd. */
HostMapping *host_mapping_from_fd(int fd, uint64_t offset, uint64_t size, bool shared,
                                  Error **errp);
/*
 * Survive a peer that truncates the file: on SIGBUS what is gone turns into zeroed private memory,
 * and @truncated is called in the signal handler. NULL: no more calls. Context: control.
 */
bool host_mapping_guard(HostMapping *mapping, void (*truncated)(void *opaque), void *opaque,
                        Error **errp);
/* What one peer has mapped. All peers share a bound, past which the greediest are refused. */
typedef struct MappingAccount MappingAccount;

MappingAccount *mapping_account_new(void);
void mapping_account_unref(MappingAccount *account);
/* Count @mapping for as long as it lives. */
bool host_mapping_charge(HostMapping *mapping, MappingAccount *account, Error **errp);

typedef struct HostBacking {
    enum {
        HOST_BACKING_ANONYMOUS,
        HOST_BACKING_PRIVATE_FILE,
        HOST_BACKING_SHARED_FILE
    } kind;
    uint64_t page_size; /* the least that the host can free */
} HostBacking;

const HostBacking *host_mapping_backing(const HostMapping *mapping);
void *host_mapping_base(const HostMapping *mapping);
HostMapping *host_mapping_ref(HostMapping *mapping);
void host_mapping_unref(HostMapping *mapping);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HostMapping, host_mapping_unref)

typedef struct GuestRegion {
    uint64_t addr, size;
    uint8_t *host;
    HostMapping *mapping; /* which .host points into */
    /* For a vhost-user backend: the shared file behind the region, or -1. Not owned. */
    int fd;
    uint64_t fd_offset;
} GuestRegion;

/* Never changes, so any thread that holds a reference reads it without a lock. */
typedef struct GuestMemory {
    unsigned refs;
    unsigned count;
    GuestRegion regions[]; /* by address */
} GuestMemory;

/* Takes its own references to the mappings. Fails if regions are empty, wrap or overlap. */
GuestMemory *guest_memory_new(const GuestRegion *regions, unsigned count, Error **errp);
GuestMemory *guest_memory_ref(GuestMemory *memory);
void guest_memory_unref(GuestMemory *memory);

/* The region that holds @addr, or NULL. */
const GuestRegion *guest_memory_find(const GuestMemory *memory, uint64_t addr);
/* NULL unless all @size bytes lie in one region. */
void *guest_memory_map(const GuestMemory *memory, uint64_t addr, uint64_t size);
/* The guest address of @host, which points into a region. */
uint64_t guest_memory_addr(const GuestMemory *memory, const void *host);

/* A bit for each page, from guest address 0, in the layout of vhost's log. */
typedef struct DirtyLog {
    uint8_t *bits;
    uint64_t pages;
} DirtyLog;

/* Call it after the write. Pages beyond the log are left out. @log may be NULL. Any thread. */
void dirty_log_mark(const DirtyLog *log, uint64_t addr, uint64_t size);

/* Copy across regions. False, with nothing copied, unless all of the range is RAM. */
bool guest_memory_read(const GuestMemory *memory, uint64_t addr, void *buf, uint64_t size);
bool guest_memory_write(const GuestMemory *memory, const DirtyLog *log, uint64_t addr,
                        const void *buf, uint64_t size);
