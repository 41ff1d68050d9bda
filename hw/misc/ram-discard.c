/*
 * Frees the host's memory behind pages of the guest.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "ram-discard.h"

#include <sys/mman.h>

/* The guest's pages within one of the host's. */
typedef struct HugePage {
    uint64_t count;
    uint8_t given_up[]; /* a bit for each */
} HugePage;

struct RamDiscard {
    Machine *machine;
    const char *name;
    MemoryListener listener;
    GHashTable *huge_pages; /* by host address */
    bool warned;

    pthread_mutex_t lock; /* guards the rest, and is never held across a system call */
    GuestMemory *memory;
    const DirtyLog *log;
};

/* ---- Following the machine's memory. Context: control. ---- */

static void ram_changed(MemoryListener *listener)
{
    RamDiscard *discard = container_of(listener, RamDiscard, listener);
    MUTEX_GUARD(&discard->lock);

    guest_memory_unref(discard->memory);
    discard->memory = guest_memory_ref(discard->machine->memory);
}

static bool set_log(MemoryListener *listener, const DirtyLog *log, Error **errp)
{
    RamDiscard *discard = container_of(listener, RamDiscard, listener);
    MUTEX_GUARD(&discard->lock);

    discard->log = log;
    return true;
}

RamDiscard *ram_discard_new(Machine *machine, const char *name)
{
    RamDiscard *discard = g_new(RamDiscard, 1);

    *discard = (RamDiscard){
        .machine = machine,
        .name = name,
        .listener = { .ram_changed = ram_changed, .set_log = set_log },
        .huge_pages = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    memory_listen(machine, &discard->listener, NULL); /* its hooks never fail */
    return discard;
}

void ram_discard_free(RamDiscard *discard)
{
    memory_unlisten(discard->machine, &discard->listener);
    g_hash_table_unref(discard->huge_pages);
    guest_memory_unref(discard->memory);
    g_free(discard);
}

/* ---- Ranges ---- */

GuestMemory *ram_discard_memory(RamDiscard *discard)
{
    MUTEX_GUARD(&discard->lock);

    return guest_memory_ref(discard->memory);
}

/* A private mapping of a file goes back to what the file holds. */
bool ram_discard_zeroes(const GuestRegion *region)
{
    return host_mapping_backing(region->mapping)->kind != HOST_BACKING_PRIVATE_FILE;
}

/* A migration may have sent the old content. If its log starts later, it sends every page. */
static void mark_dirty(RamDiscard *discard, uint64_t addr, uint64_t size)
{
    MUTEX_GUARD(&discard->lock);

    dirty_log_mark(discard->log, addr, size);
}

void ram_discard_range(RamDiscard *discard, const GuestRegion *region, uint64_t addr, uint64_t size)
{
    const HostBacking *backing = host_mapping_backing(region->mapping);
    uint8_t *host = region->host + (addr - region->addr);
    uint64_t skip = -(uintptr_t)host % backing->page_size;
    /* A hole in the file takes the pages from a vhost-user backend too. */
    int advice = backing->kind == HOST_BACKING_SHARED_FILE ? MADV_REMOVE : MADV_DONTNEED;

    size = size > skip ? ALIGN_DOWN(size - skip, backing->page_size) : 0;
    if (size && madvise(host + skip, size, advice) && !discard->warned) {
        discard->warned = true;
        warn_report("%s: the host does not take this kind of RAM back: %s", discard->name,
                    strerror(errno));
    }
    mark_dirty(discard, addr + skip, size);
}

/* ---- Single pages ---- */

static void note_part(RamDiscard *discard, const GuestRegion *region, uint64_t addr, bool given_up)
{
    uint64_t size = host_mapping_backing(region->mapping)->page_size;
    uint64_t parts = size / GUEST_PAGE_SIZE;
    uint8_t *host = region->host + (addr - region->addr);
    uint64_t offset = (uintptr_t)host % size, part = offset / GUEST_PAGE_SIZE;
    HugePage *page;

    if (offset > addr - region->addr || size - offset > region->addr + region->size - addr) {
        return; /* the guest sees only some of it here */
    }
    page = g_hash_table_lookup(discard->huge_pages, host - offset);
    if (!page) {
        page = g_malloc0(sizeof(*page) + DIV_ROUND_UP(parts, CHAR_BIT));
        g_hash_table_insert(discard->huge_pages, host - offset, page);
    }
    if (!(page->given_up[part / CHAR_BIT] & BIT(part % CHAR_BIT)) != given_up) {
        return;
    }
    page->given_up[part / CHAR_BIT] ^= BIT(part % CHAR_BIT);
    page->count += given_up ? 1 : -1;
    if (page->count == parts) {
        ram_discard_range(discard, region, addr - offset, size);
    }
}

static int compare_pfns(const void *a, const void *b)
{
    uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;

    return (x > y) - (x < y);
}

/* How many of the @count @pfns follow each other within @region. */
static size_t run_length(const GuestRegion *region, const uint32_t *pfns, size_t count)
{
    uint64_t limit = MIN(count, (region->addr + region->size) / GUEST_PAGE_SIZE - pfns[0]);
    size_t length = 1;

    while (length < limit && pfns[length] == pfns[0] + length) {
        length++;
    }
    return length;
}

void ram_discard_pages(RamDiscard *discard, const GuestMemory *memory, uint32_t *pfns, size_t count,
                       bool given_up)
{
    qsort(pfns, count, sizeof(*pfns), compare_pfns);
    for (size_t i = 0, length; i < count; i += length) {
        uint64_t addr = pfns[i] * GUEST_PAGE_SIZE;
        const GuestRegion *region = guest_memory_find(memory, addr);

        length = 1;
        if (region && host_mapping_backing(region->mapping)->page_size > GUEST_PAGE_SIZE) {
            note_part(discard, region, addr, given_up);
        } else if (region && given_up) {
            length = run_length(region, pfns + i, count - i);
            ram_discard_range(discard, region, addr, length * GUEST_PAGE_SIZE);
        }
    }
}

void ram_discard_forget(RamDiscard *discard)
{
    g_hash_table_remove_all(discard->huge_pages);
}
