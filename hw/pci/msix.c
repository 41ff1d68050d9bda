/*
 * MSI-X: the table, the pending bits, and sending a message from any thread.
 *
 * One atomic word for each vector holds its mask, its pending bit and the count of the threads
 * that are sending it. Masking waits for those threads. So a message is never torn, and none
 * arrives at its old address after the guest has masked the vector and moved it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "pci-internal.h"

#include <sched.h>
#include <sys/eventfd.h>

#include "hw/core/interrupts.h"
#include "util/main-loop.h"

#define VECTOR_MASKED 1u
#define VECTOR_PENDING 2u
#define VECTOR_SENDER 4u

/* The messages after which a vector is worth an irqfd; a disk that is only probed sends fewer. */
#define IRQFD_THRESHOLD 16
#define MIN_BAR_SIZE (4 * KiB)
#define WORD_BITS 32

enum {
    ENTRY_ADDR_LOW,
    ENTRY_ADDR_HIGH,
    ENTRY_DATA,
    ENTRY_CONTROL,
    ENTRY_WORDS,
};

typedef struct MsixVector {
    _Alignas(CACHE_LINE) unsigned state;
    unsigned sent;               /* counts up to IRQFD_THRESHOLD */
    uint32_t entry[ENTRY_WORDS]; /* the message changes only under VECTOR_MASKED */
    int irqfd;                   /* or -1; goes only under VECTOR_MASKED */
    int route;                   /* negative: none */
    MsiMessage routed;
} MsixVector;

struct PCIMsix {
    PCIDevice *pci;
    Machine *machine;
    MsixVector *vectors;
    unsigned count;
    bool enabled;
    bool all_masked;
    unsigned cap;
    unsigned irqfds_planned;
    uint64_t pba_offset;
    IoRegion region;
    Work irqfd_work;
};

static MsiMessage vector_message(const MsixVector *v)
{
    return (MsiMessage){
        .addr = (uint64_t)v->entry[ENTRY_ADDR_HIGH] << WORD_BITS | v->entry[ENTRY_ADDR_LOW],
        .data = v->entry[ENTRY_DATA],
    };
}

static bool vector_is(const MsixVector *v, unsigned bit)
{
    return load_relaxed(&v->state) & bit;
}

/* ---- Sending ---- */

bool msix_enabled(const PCIDevice *pci)
{
    return pci->msix && load_relaxed(&pci->msix->enabled);
}

static void send_message(PCIMsix *msix, MsixVector *v)
{
    int irqfd = load_acquire(&v->irqfd); /* pairs with attach_irqfd() */

    if (irqfd >= 0) {
        eventfd_write(irqfd, 1);
        return;
    }
    machine_signal_msi(msix->machine, vector_message(v));
    if (load_relaxed(&v->sent) < IRQFD_THRESHOLD &&
        atomic_add(&v->sent, 1) == IRQFD_THRESHOLD - 1) {
        main_loop_post(&msix->irqfd_work);
    }
}

void msix_notify(PCIDevice *pci, unsigned vector)
{
    MsixVector *v;
    unsigned state, next;

    if (!pci->msix || vector >= pci->msix->count) {
        return;
    }
    v = &pci->msix->vectors[vector];
    state = load_relaxed(&v->state);
    do {
        next = state & VECTOR_MASKED ? state | VECTOR_PENDING : state + VECTOR_SENDER;
        /* The entry is read after this; pairs with the swap in unmask_vector(). */
    } while (!__atomic_compare_exchange_n(&v->state, &state, next, true, __ATOMIC_SEQ_CST,
                                          __ATOMIC_RELAXED));
    if (!(state & VECTOR_MASKED)) {
        send_message(pci->msix, v);
        atomic_add(&v->state, -VECTOR_SENDER); /* pairs with the wait in mask_vector() */
    }
}

/* ---- Routes and irqfds ---- */

int msix_route(PCIDevice *pci, unsigned vector)
{
    PCIMsix *msix = pci->msix;
    MsixVector *v = msix && vector < msix->count ? &msix->vectors[vector] : NULL;

    if (!v || vector_is(v, VECTOR_MASKED)) {
        return -1;
    }
    if (v->route < 0) {
        v->routed = vector_message(v);
        v->route = machine_add_msi_route(msix->machine, v->routed);
    }
    return v->route;
}

unsigned msix_plan_irqfds(PCIDevice *pci, unsigned wanted)
{
    PCIHost *host = pci->bus->host;
    unsigned planned = MIN(MIN(wanted, pci->msix->count), MSIX_MAX_IRQFDS - host->irqfds_planned);

    pci->msix->irqfds_planned += planned;
    host->irqfds_planned += planned;
    return planned;
}

static void attach_irqfd(PCIMsix *msix, unsigned vector)
{
    int route = msix_route(msix->pci, vector);
    int fd = route < 0 ? -1 : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    if (fd >= 0 && machine_set_irqfd(msix->machine, route, fd, true) == 0) {
        msix->pci->bus->host->irqfds++;
        store_release(&msix->vectors[vector].irqfd, fd); /* pairs with send_message() */
    } else {
        close_fd(&fd);
    }
}

/* A vector that gets none goes on with signal_msi(). */
static void attach_irqfds(Work *work)
{
    PCIMsix *msix = container_of(work, PCIMsix, irqfd_work);
    const PCIHost *host = msix->pci->bus->host;

    for (unsigned i = 0; i < msix->count && host->irqfds < host->irqfds_planned; i++) {
        MsixVector *v = &msix->vectors[i];

        if (v->irqfd >= 0 || load_relaxed(&v->sent) < IRQFD_THRESHOLD) {
            continue;
        }
        if (vector_is(v, VECTOR_MASKED)) {
            store_relaxed(&v->sent, 0);
        } else {
            attach_irqfd(msix, i);
        }
    }
}

/* The vector is masked, so nobody else has an irqfd on its route. */
static void release_route(PCIMsix *msix, MsixVector *v)
{
    if (v->irqfd >= 0) {
        machine_set_irqfd(msix->machine, v->route, v->irqfd, false);
        close_fd(&v->irqfd);
        msix->pci->bus->host->irqfds--;
    }
    if (v->route >= 0) {
        machine_del_msi_route(msix->machine, v->route);
    }
    v->route = -1;
    store_relaxed(&v->sent, 0);
}

static void refresh_route(PCIMsix *msix, MsixVector *v)
{
    MsiMessage msg = vector_message(v);

    if (v->route < 0 || (msg.addr == v->routed.addr && msg.data == v->routed.data)) {
        return;
    }
    v->routed = msg;
    if (machine_update_msi_route(msix->machine, v->route, msg) < 0) {
        release_route(msix, v);
    }
}

/* ---- Masking ---- */

static void route_changed(PCIMsix *msix, unsigned vector)
{
    if (msix->pci->ops->route_changed) {
        msix->pci->ops->route_changed(msix->pci, vector);
    }
}

static void mask_vector(PCIMsix *msix, unsigned vector)
{
    MsixVector *v = &msix->vectors[vector];

    if (vector_is(v, VECTOR_MASKED)) {
        return;
    }
    atomic_or(&v->state, VECTOR_MASKED);
    /* A sender is one system call from its end; pairs with the decrement in msix_notify(). */
    while (load_acquire(&v->state) >= VECTOR_SENDER) {
        sched_yield();
    }
    route_changed(msix, vector);
}

static void unmask_vector(PCIMsix *msix, unsigned vector)
{
    MsixVector *v = &msix->vectors[vector];

    if (!vector_is(v, VECTOR_MASKED)) {
        return;
    }
    refresh_route(msix, v);
    /* Publishes the entry; pairs with the exchange in msix_notify(). */
    if (atomic_swap(&v->state, 0) & VECTOR_PENDING) {
        msix_notify(msix->pci, vector);
    }
    route_changed(msix, vector);
}

static void update_mask(PCIMsix *msix, unsigned vector)
{
    if (msix->all_masked || msix->vectors[vector].entry[ENTRY_CONTROL]) {
        mask_vector(msix, vector);
    } else {
        unmask_vector(msix, vector);
    }
}

void msix_config_changed(PCIDevice *pci)
{
    PCIMsix *msix = pci->msix;
    uint16_t flags;
    bool all_masked;

    if (!msix) {
        return;
    }
    flags = pci_get(pci, msix->cap + PCI_MSIX_FLAGS, 2);
    store_relaxed(&msix->enabled, !!(flags & PCI_MSIX_FLAGS_ENABLE));
    /* A message is a write to memory, so it waits for bus mastering too. */
    all_masked =
        !msix->enabled || (flags & PCI_MSIX_FLAGS_MASKALL) || !pci_command(pci, PCI_COMMAND_MASTER);
    if (all_masked != msix->all_masked) {
        msix->all_masked = all_masked;
        for (unsigned i = 0; i < msix->count; i++) {
            update_mask(msix, i);
        }
    }
}

void msix_clear_pending(PCIDevice *pci)
{
    for (unsigned i = 0; pci->msix && i < pci->msix->count; i++) {
        atomic_and(&pci->msix->vectors[i].state, ~VECTOR_PENDING);
    }
}

/* ---- The BAR ---- */

static uint32_t read_word(const PCIMsix *msix, uint64_t offset)
{
    uint64_t vector = offset / PCI_MSIX_ENTRY_SIZE, first;
    uint32_t bits = 0;

    if (offset < msix->pba_offset) {
        return vector < msix->count
                   ? msix->vectors[vector].entry[offset / sizeof(uint32_t) % ENTRY_WORDS]
                   : 0;
    }
    first = (offset - msix->pba_offset) * CHAR_BIT;
    for (unsigned i = 0; i < WORD_BITS && first + i < msix->count; i++) {
        bits |= (uint32_t)vector_is(&msix->vectors[first + i], VECTOR_PENDING) << i;
    }
    return bits;
}

static uint64_t msix_read(IoRegion *region, uint64_t offset, unsigned size)
{
    const PCIMsix *msix = container_of(region, PCIMsix, region);
    uint64_t word = ALIGN_DOWN(offset, sizeof(uint32_t));
    uint64_t both = (uint64_t)read_word(msix, word + sizeof(uint32_t)) << WORD_BITS;

    return (both | read_word(msix, word)) >> (offset - word) * CHAR_BIT;
}

/* The specification defines aligned accesses of 4 and 8 bytes only. */
static void msix_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    PCIMsix *msix = container_of(region, PCIMsix, region);
    uint64_t vector = offset / PCI_MSIX_ENTRY_SIZE;
    unsigned word = offset / sizeof(uint32_t) % ENTRY_WORDS;
    uint32_t *entry;

    if (vector >= msix->count || size < sizeof(uint32_t) || offset % size) {
        return;
    }
    entry = msix->vectors[vector].entry;
    if (word != ENTRY_CONTROL) {
        mask_vector(msix, vector);
    }
    memcpy(entry + word, &value, size);
    entry[ENTRY_CONTROL] &= PCI_MSIX_ENTRY_CTRL_MASKBIT;
    update_mask(msix, vector);
}

/* ---- The life of the table ---- */

void msix_init(PCIDevice *pci, unsigned vectors, unsigned bar)
{
    PCIMsix *msix = pci->msix = g_new0(PCIMsix, 1);
    uint64_t bar_size = MIN_BAR_SIZE;

    msix->pci = pci;
    msix->machine = pci->dev.machine;
    msix->count = vectors;
    msix->all_masked = true;
    msix->irqfd_work.fn = attach_irqfds;
    msix->vectors = g_aligned_alloc0(vectors, sizeof(MsixVector), CACHE_LINE);
    for (unsigned i = 0; i < vectors; i++) {
        msix->vectors[i] = (MsixVector){
            .state = VECTOR_MASKED,
            .entry[ENTRY_CONTROL] = PCI_MSIX_ENTRY_CTRL_MASKBIT,
            .irqfd = -1,
            .route = -1,
        };
    }

    /* The table has the lower half of the BAR, and the pending bits the upper. */
    while (bar_size / 2 < (uint64_t)vectors * PCI_MSIX_ENTRY_SIZE) {
        bar_size *= 2;
    }
    msix->pba_offset = bar_size / 2;
    msix->region = (IoRegion){ bar_size, msix_read, msix_write };
    pci_add_bar(pci, bar, PCI_BASE_ADDRESS_SPACE_MEMORY, &msix->region);

    msix->cap = pci_add_capability(pci, PCI_CAP_ID_MSIX, PCI_CAP_MSIX_SIZEOF);
    pci_set(pci, msix->cap + PCI_MSIX_FLAGS, 2, vectors - 1);
    pci_allow(pci, msix->cap + PCI_MSIX_FLAGS, 2, PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL);
    pci_set(pci, msix->cap + PCI_MSIX_TABLE, 4, bar);
    pci_set(pci, msix->cap + PCI_MSIX_PBA, 4, msix->pba_offset | bar);
}

void msix_reset(PCIDevice *pci)
{
    PCIMsix *msix = pci->msix;

    if (!msix) {
        return;
    }
    for (unsigned i = 0; i < msix->count; i++) {
        MsixVector *v = &msix->vectors[i];

        mask_vector(msix, i);
        release_route(msix, v);
        memset(v->entry, 0, sizeof(v->entry));
        v->entry[ENTRY_CONTROL] = PCI_MSIX_ENTRY_CTRL_MASKBIT;
    }
    msix_clear_pending(pci);
    main_loop_cancel(&msix->irqfd_work);
}

static void vector_state(PCIMsix *msix, unsigned vector, StateIO *s)
{
    MsixVector *v = &msix->vectors[vector];
    bool pending = vector_is(v, VECTOR_PENDING);

    if (s->loading) {
        mask_vector(msix, vector);
    }
    STATE_FIELD(s, v->entry);
    state_bool(s, &pending);
    if (!s->loading || !state_ok(s)) {
        return;
    }
    if (v->entry[ENTRY_CONTROL] & ~PCI_MSIX_ENTRY_CTRL_MASKBIT) {
        state_fail(s, "MSI-X vector %u has reserved control bits", vector);
    } else if (pending && !msix->all_masked && !v->entry[ENTRY_CONTROL]) {
        state_fail(s, "MSI-X vector %u is pending, but not masked", vector);
    } else {
        store_relaxed(&v->state, VECTOR_MASKED | (pending ? VECTOR_PENDING : 0));
        update_mask(msix, vector);
    }
}

void msix_state(PCIDevice *pci, StateIO *s)
{
    for (unsigned i = 0; pci->msix && i < pci->msix->count && state_ok(s); i++) {
        vector_state(pci->msix, i, s);
    }
}

void msix_free(PCIDevice *pci)
{
    if (pci->msix) {
        pci->bus->host->irqfds_planned -= pci->msix->irqfds_planned;
        g_aligned_free(pci->msix->vectors);
        g_clear_pointer(&pci->msix, g_free);
    }
}
