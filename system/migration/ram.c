/*
 * Guest RAM in a migration: what is dirty, and the sections that carry it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "ram.h"

#include "util/iov.h"

#define PAGES_PER_WORD 64
#define SECTION_BYTES (256 * KiB)
/* Zeroes take no room, but finding them takes time, and a cancel is noticed between sections. */
#define SECTION_ZERO_PAGES 4096

/* RAM is read while the guest writes to it, which the dirty log makes right. */
#ifdef __SANITIZE_THREAD__
void AnnotateIgnoreReadsBegin(const char *file, int line);
void AnnotateIgnoreReadsEnd(const char *file, int line);
#define RACY_READS_BEGIN() AnnotateIgnoreReadsBegin(__FILE__, __LINE__)
#define RACY_READS_END() AnnotateIgnoreReadsEnd(__FILE__, __LINE__)
#else
#define RACY_READS_BEGIN()
#define RACY_READS_END()
#endif

typedef enum RunKind {
    RUN_DATA = 1, /* the pages follow */
    RUN_ZERO = 2,
} RunKind;

/* A section is a list of runs of pages. */
typedef struct Run {
    uint64_t addr;
    uint32_t pages, kind;
} Run;

/*
 * Reading a hole in shared memory would make the host allocate it. Returns the end of the hole at
 * @addr, which is @addr if there is none.
 */
static uint64_t hole_end(const GuestMemory *memory, uint64_t addr)
{
    const GuestRegion *region = guest_memory_find(memory, addr);
    uint64_t offset, rest;
    off_t data;

    if (!region || region->fd < 0) {
        return addr;
    }
    offset = region->fd_offset + (addr - region->addr);
    rest = region->addr + region->size - addr;
    data = lseek(region->fd, (off_t)offset, SEEK_DATA);
    if (data < 0) {
        return errno == ENXIO ? addr + rest : addr;
    }
    return addr + MIN(ALIGN_DOWN(data - offset, GUEST_PAGE_SIZE), rest);
}

static uint64_t *log_words(const DirtyLog *log)
{
    return (uint64_t *)log->bits;
}

bool ram_log_sync(Machine *machine, uint64_t *pages, Error **errp)
{
    const DirtyLog *log = machine->dirty_log;

    if (!memory_log_sync(machine, errp)) {
        return false;
    }
    *pages = 0;
    for (uint64_t i = 0; i < log->pages / PAGES_PER_WORD; i++) {
        *pages += __builtin_popcountll(load_relaxed(&log_words(log)[i]));
    }
    return true;
}

typedef struct Saver {
    GByteArray *section;
    RamCounts counts;
    Run run;       /* the last one, which may grow */
    size_t run_at; /* its place in the section */
} Saver;

/* The guest may be writing to the page. If so, the page is dirty again and is sent again. */
static void save_page(Saver *saver, uint64_t addr, const uint8_t *page, bool in_hole)
{
    RunKind kind = in_hole || buffer_is_zero(page, GUEST_PAGE_SIZE) ? RUN_ZERO : RUN_DATA;
    Run *run = &saver->run;

    if (kind != run->kind || addr != run->addr + run->pages * GUEST_PAGE_SIZE) {
        *run = (Run){ .addr = addr, .kind = kind };
        saver->run_at = saver->section->len;
        g_byte_array_set_size(saver->section, saver->run_at + sizeof(*run));
    }
    run->pages++;
    memcpy(saver->section->data + saver->run_at, run, sizeof(*run));
    if (kind == RUN_DATA) {
        g_byte_array_append(saver->section, page, GUEST_PAGE_SIZE);
        saver->counts.data_pages++;
    } else {
        saver->counts.zero_pages++;
    }
}

/* The pages from @base on whose @bits are set. */
static void save_word(Saver *saver, const GuestMemory *memory, uint64_t base, uint64_t bits)
{
    uint64_t first_data = hole_end(memory, base);

    for (; bits; bits &= bits - 1) {
        uint64_t addr = base + __builtin_ctzll(bits) * GUEST_PAGE_SIZE;
        const GuestRegion *region = guest_memory_find(memory, addr);

        /* A vhost backend can mark any address. */
        if (!region) {
            continue;
        }
        /* Two flash chips are neighbours only in the guest, so no run has pages of both. */
        if (addr == region->addr) {
            saver->run = (Run){ 0 };
        }
        RACY_READS_BEGIN();
        save_page(saver, addr, region->host + (addr - region->addr), addr < first_data);
        RACY_READS_END();
    }
}

RamCounts ram_save(const Machine *machine, uint64_t *cursor, GByteArray *section)
{
    const DirtyLog *log = machine->dirty_log;
    Saver saver = { .section = section };

    g_byte_array_set_size(section, 0);
    for (; *cursor < log->pages && section->len < SECTION_BYTES &&
           saver.counts.zero_pages < SECTION_ZERO_PAGES;
         *cursor += PAGES_PER_WORD) {
        uint64_t *word = &log_words(log)[*cursor / PAGES_PER_WORD];

        if (load_relaxed(word)) {
            /* Clear, then read the pages; pairs with writing them before dirty_log_mark(). */
            save_word(&saver, machine->ram_and_rom, *cursor * GUEST_PAGE_SIZE,
                      atomic_swap(word, 0));
        }
    }
    return saver.counts;
}

/* Writing zeroes over zeroes would make the host allocate the pages. */
static void load_zeroes(const GuestMemory *memory, const Run *run, uint8_t *host)
{
    uint64_t at = 0;

    while ((at = hole_end(memory, run->addr + at) - run->addr) < run->pages * GUEST_PAGE_SIZE) {
        if (!buffer_is_zero(host + at, GUEST_PAGE_SIZE)) {
            memset(host + at, 0, GUEST_PAGE_SIZE);
        }
        at += GUEST_PAGE_SIZE;
    }
}

bool ram_load(const Machine *machine, const GByteArray *section, Error **errp)
{
    StateIO s = { .loading = true, .data = (GByteArray *)section };

    while (state_ok(&s) && s.pos < section->len) {
        uint64_t size;
        uint8_t *host;
        Run run;

        STATE_FIELD(&s, run);
        size = run.pages * GUEST_PAGE_SIZE;
        host = size ? guest_memory_map(machine->ram_and_rom, run.addr, size) : NULL;
        if (!host || run.addr % GUEST_PAGE_SIZE) {
            state_fail(&s, "%u pages at 0x%" PRIx64 " are not RAM", run.pages, run.addr);
        } else if (run.kind == RUN_ZERO) {
            load_zeroes(machine->ram_and_rom, &run, host);
        } else if (run.kind == RUN_DATA && size <= section->len - s.pos) {
            state_bytes(&s, host, size);
        } else {
            state_fail(&s, "the run at 0x%" PRIx64 " has a bad kind or length", run.addr);
        }
    }
    error_propagate(errp, s.error);
    return !s.error;
}
