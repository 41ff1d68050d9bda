/*
 * Host memory behind guest RAM, and surviving a peer that takes it away.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/memory.h"

#include "util/budget.h"
#include "util/main-loop.h"

#include <linux/magic.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#define GUARDS_MAX 65536
/* Each splits a mapping. Past this many pages, the whole of it is replaced. */
#define MAX_RESCUED_PAGES 16
#define HUGE_PAGE_SIZE (2 * MiB)

/* Malloc and new threads need mappings too: Linux allows 65,530 by default, and 128 TiB. */
static Budget mapping_count = { .total = 16384, .own = 16 };
static Budget mapping_bytes = { .total = 96 * TiB };

struct MappingAccount {
    pthread_mutex_t lock;
    uint64_t count, bytes;
};

struct HostMapping {
    unsigned refs;
    uint8_t *start; /* of the whole pages that were mapped */
    size_t length;
    size_t skip; /* from .start to the first byte that was asked for */
    HostBacking backing;
    struct Guard *guard;
    MappingAccount *account; /* may be NULL */
};

/* The signal handler reads these without a lock. .length is set last and cleared first. */
typedef struct Guard {
    uint8_t *start;
    size_t length;
    void (*truncated)(void *opaque);
    void *opaque;
    unsigned rescued;
    bool used;
} Guard;

static Guard guards[GUARDS_MAX];
static unsigned num_guards;
static unsigned handlers_running;

/* KVM gives a guest huge pages only where the host's address is as aligned as the guest's. */
static void *map_aligned(int fd, uint64_t offset, size_t length, size_t align, int flags)
{
    uint8_t *room = mmap(NULL, length + align, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    size_t before = (offset - (uintptr_t)room) % align;

    if (room == MAP_FAILED) {
        return room;
    }
    if (mmap(room + before, length, PROT_READ | PROT_WRITE, flags | MAP_FIXED, fd, (off_t)offset) ==
        MAP_FAILED) {
        munmap(room, length + align);
        return MAP_FAILED;
    }
    if (before) {
        munmap(room, before);
    }
    munmap(room + before + length, align - before);
    return room + before;
}

static HostMapping *map(int fd, uint64_t offset, size_t length, size_t page, int flags,
                        Error **errp)
{
    void *start = map_aligned(fd, offset, length, MAX(page, HUGE_PAGE_SIZE), flags);

    if (start == MAP_FAILED) {
        error_setg_errno(errp, errno, "cannot map %zu bytes of memory", length);
        return NULL;
    }
    HostMapping *mapping = g_new(HostMapping, 1);

    *mapping = (HostMapping){ .refs = 1, .start = start, .length = length };
    mapping->backing = (HostBacking){ HOST_BACKING_ANONYMOUS, getpagesize() };
    return mapping;
}

HostMapping *host_mapping_new(uint64_t size, Error **errp)
{
    return map(-1, 0, ALIGN_UP(size, (uint64_t)getpagesize()), 0, MAP_PRIVATE | MAP_ANONYMOUS,
               errp);
}

HostMapping *host_mapping_from_fd(int fd, uint64_t offset, uint64_t size, bool shared, Error **errp)
{
    struct statfs fs;
    struct stat st;
    uint64_t end;

    if (fstat(fd, &st)) {
        error_setg_errno(errp, errno, "cannot examine the memory file");
        return NULL;
    }
    if (!size || __builtin_add_overflow(offset, size, &end) || end > INT64_MAX ||
        (S_ISREG(st.st_mode) && end > (uint64_t)st.st_size)) {
        error_setg(
            errp, "the memory file has %" PRIu64 " bytes, and not %" PRIu64 " from offset %" PRIu64,
            (uint64_t)st.st_size, size, offset);
        return NULL;
    }
    /* On hugetlbfs the block size is the page size, to which mmap() and munmap() must keep. */
    uint64_t page = MAX((uint64_t)st.st_blksize, (uint64_t)getpagesize());
    uint64_t first = ALIGN_DOWN(offset, page);
    HostMapping *mapping =
        map(fd, first, ALIGN_UP(end, page) - first, page, shared ? MAP_SHARED : MAP_PRIVATE, errp);

    if (mapping) {
        mapping->skip = offset - first;
        mapping->backing.kind = shared ? HOST_BACKING_SHARED_FILE : HOST_BACKING_PRIVATE_FILE;
        if (!fstatfs(fd, &fs) && fs.f_type == HUGETLBFS_MAGIC) {
            mapping->backing.page_size = page;
        }
    }
    return mapping;
}

/* ---- What a peer has mapped ---- */

MappingAccount *mapping_account_new(void)
{
    MappingAccount *account = g_atomic_rc_box_new0(MappingAccount);

    pthread_mutex_init(&account->lock, NULL);
    return account;
}

void mapping_account_unref(MappingAccount *account)
{
    g_atomic_rc_box_release(account);
}

bool host_mapping_charge(HostMapping *mapping, MappingAccount *account, Error **errp)
{
    MUTEX_GUARD(&account->lock);

    if (!budget_take(&mapping_count, &account->count, 1)) {
        return error_setg(errp, "it has %" PRIu64 " memory regions, and the others need the rest",
                          account->count);
    }
    if (!budget_take(&mapping_bytes, &account->bytes, mapping->length)) {
        budget_give(&mapping_count, &account->count, 1);
        return error_setg(errp, "its memory would take more addresses than it leaves to others");
    }
    mapping->account = g_atomic_rc_box_acquire(account);
    return true;
}

static void discharge(HostMapping *mapping)
{
    MUTEX_GUARD(&mapping->account->lock);

    budget_give(&mapping_count, &mapping->account->count, 1);
    budget_give(&mapping_bytes, &mapping->account->bytes, mapping->length);
}

/* ---- Memory that goes away ---- */

static bool rescue(Guard *guard, const uint8_t *addr)
{
    size_t length = load_acquire(&guard->length);
    uint8_t *start = load_relaxed(&guard->start);

    if ((uintptr_t)addr - (uintptr_t)start >= length) {
        return false;
    }
    /* The owner hears first, so that it knows why its rings are about to make no sense. */
    void (*truncated)(void *opaque) = __atomic_load_n(&guard->truncated, __ATOMIC_SEQ_CST);

    if (truncated) {
        truncated(load_relaxed(&guard->opaque));
    }
    /*
     * Only the one page, so that a write in flight finds its data or fails, and does not find
     * zeroes. Huge pages cannot be split, so there the whole mapping goes.
     */
    uint8_t *page = start + ALIGN_DOWN((size_t)(addr - start), (size_t)getpagesize());
    int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

    return (atomic_add(&guard->rescued, 1) < MAX_RESCUED_PAGES &&
            mmap(page, getpagesize(), PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED) ||
           mmap(start, length, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED;
}

static void handle_sigbus(int number, siginfo_t *info, void *context)
{
    int saved = errno;
    bool rescued = false;

    atomic_add(&handlers_running, 1);
    for (unsigned i = 0; !rescued && i < load_acquire(&num_guards); i++) {
        rescued = rescue(&guards[i], info->si_addr);
    }
    atomic_add(&handlers_running, -1);
    if (!rescued) {
        signal(SIGBUS, SIG_DFL);
        raise(SIGBUS);
    }
    errno = saved;
}

static Guard *guard_new(const HostMapping *mapping)
{
    unsigned i = 0;

    if (!num_guards) {
        struct sigaction action = { .sa_sigaction = handle_sigbus, .sa_flags = SA_SIGINFO };

        sigaction(SIGBUS, &action, NULL);
    }
    while (i < GUARDS_MAX && atomic_swap(&guards[i].used, true)) {
        i++;
    }
    if (i == GUARDS_MAX) {
        return NULL;
    }
    store_relaxed(&guards[i].rescued, 0);
    store_relaxed(&guards[i].start, mapping->start);
    store_release(&guards[i].length, mapping->length);
    store_release(&num_guards, MAX(num_guards, i + 1));
    return &guards[i];
}

/* A handler that has read the old values may still be using them. */
static void wait_for_handlers(void)
{
    smp_mb(); /* our stores before the count; pairs with the increment in handle_sigbus() */
    while (load_acquire(&handlers_running)) {
        sched_yield();
    }
}

bool host_mapping_guard(HostMapping *mapping, void (*truncated)(void *opaque), void *opaque,
                        Error **errp)
{
    if (!mapping->guard) {
        mapping->guard = guard_new(mapping);
    }
    if (!mapping->guard) {
        return error_setg(errp, "more than %d memory regions are mapped", GUARDS_MAX);
    }
    if (truncated) {
        store_relaxed(&mapping->guard->opaque, opaque);
    }
    store_release(&mapping->guard->truncated, truncated);
    wait_for_handlers();
    return true;
}

const HostBacking *host_mapping_backing(const HostMapping *mapping)
{
    return &mapping->backing;
}

void *host_mapping_base(const HostMapping *mapping)
{
    return mapping->start + mapping->skip;
}

HostMapping *host_mapping_ref(HostMapping *mapping)
{
    atomic_add(&mapping->refs, 1);
    return mapping;
}

void host_mapping_unref(HostMapping *mapping)
{
    if (!mapping || atomic_add(&mapping->refs, -1) != 1) {
        return;
    }
    if (mapping->guard) {
        store_relaxed(&mapping->guard->length, 0);
        store_relaxed(&mapping->guard->truncated, NULL);
        wait_for_handlers();
        store_release(&mapping->guard->used, false);
    }
    munmap(mapping->start, mapping->length);
    if (mapping->account) {
        discharge(mapping);
        mapping_account_unref(mapping->account);
    }
    g_free(mapping);
}
