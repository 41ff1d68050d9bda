/*
 * MSI-X against an accelerator that records: masking from another thread, routes and irqfds.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/pci/bus.h"

#include <sys/eventfd.h>

#define VECTORS (MSIX_MAX_IRQFDS + 8)
#define SENDERS 2
#define MOVES 100
#define IOCTL_US 20
#define BUSY 16
#define CONTROL_WORD 12

typedef struct Fixture {
    Machine *machine;
    PCIHost *host;
    PCIDevice pci;
    unsigned route_limit, routes, irqfds;
    bool fail_updates;
    MsiMessage routed[VECTORS];
    int irqfd_of[VECTORS];
    /* Shared with the senders. */
    unsigned signalled;
    uint32_t only_valid; /* if not 0, the one message that may arrive */
    bool done;
} Fixture;

static void signal_msi(Machine *machine, MsiMessage msg)
{
    Fixture *f = machine->accel_state;

    if (load_relaxed(&f->only_valid)) {
        g_usleep(IOCTL_US);
        g_assert_cmpuint(msg.addr, ==, load_relaxed(&f->only_valid));
        g_assert_cmpuint(msg.data, ==, msg.addr);
    }
    atomic_add(&f->signalled, 1);
}

static int route_add(Machine *machine, MsiMessage msg)
{
    Fixture *f = machine->accel_state;

    if (f->routes == f->route_limit) {
        return -ENOSPC;
    }
    f->routed[f->routes] = msg;
    return (int)f->routes++;
}

static int route_update(Machine *machine, int route, MsiMessage msg)
{
    Fixture *f = machine->accel_state;

    f->routed[route] = msg;
    return f->fail_updates ? -ENOMEM : 0;
}

static void route_del(Machine *machine, int route)
{
    ((Fixture *)machine->accel_state)->routes--;
}

static int set_irqfd(Machine *machine, int route, int fd, bool assign)
{
    Fixture *f = machine->accel_state;

    f->irqfds += assign ? 1 : -1;
    f->irqfd_of[route] = fd;
    return 0;
}

static void write_entry(Fixture *f, unsigned vector, unsigned offset, uint32_t value)
{
    IoRegion *table = f->pci.bars[0].region;

    table->write(table, vector * PCI_MSIX_ENTRY_SIZE + offset, sizeof(value), value);
}

static void aim(Fixture *f, unsigned vector, uint32_t target)
{
    write_entry(f, vector, PCI_MSIX_ENTRY_LOWER_ADDR, target);
    write_entry(f, vector, PCI_MSIX_ENTRY_DATA, target);
    write_entry(f, vector, CONTROL_WORD, 0);
}

static void set_up(Fixture *f, const void *data)
{
    static const AccelOps accel = {
        .signal_msi = signal_msi,
        .msi_route_add = route_add,
        .msi_route_update = route_update,
        .msi_route_del = route_del,
        .set_irqfd = set_irqfd,
    };
    static const PCIDeviceOps ops;

    f->machine = machine_new(machine_type_find("virtlane", NULL));
    f->machine->accel = &accel;
    f->machine->accel_state = f;
    f->route_limit = VECTORS;
    g_assert_true(device_add_to_board(f->machine, &pci_host_type, &(PCIHostConf){}, NULL));
    f->host = pci_host_of(f->machine);
    f->pci.dev = (Device){ .machine = f->machine, .bus = &pci_host_root_bus(f->host)->bus };
    g_assert_true(pci_realize(&f->pci, &ops, &(PCIIds){}, NULL));
    msix_init(&f->pci, VECTORS, 0);
    g_assert_cmpuint(msix_plan_irqfds(&f->pci, VECTORS), ==, MSIX_MAX_IRQFDS);
    g_assert_true(pci_start(&f->pci.dev, NULL));
    pci_config_write(&f->pci, PCI_COMMAND, 2, PCI_COMMAND_MASTER);
    pci_config_write(&f->pci, f->pci.last_cap + PCI_MSIX_FLAGS, 2, PCI_MSIX_FLAGS_ENABLE);
}

static void tear_down(Fixture *f, const void *data)
{
    pci_stop(&f->pci.dev);
    g_assert_cmpuint(f->routes, ==, 0);
    g_assert_cmpuint(f->irqfds, ==, 0);
    pci_finalize(&f->pci.dev);
    props_free(pci_props, &f->pci.conf);
    machine_free(f->machine);
}

static void *send_until_done(void *opaque)
{
    Fixture *f = opaque;

    while (!load_relaxed(&f->done)) {
        msix_notify(&f->pci, 0);
    }
    return NULL;
}

/* Linux frees the old target once it has moved a vector, and would miss a late message. */
static void test_no_message_is_torn_or_late(Fixture *f, const void *data)
{
    GThread *senders[SENDERS];

    f->only_valid = 1;
    for (unsigned i = 0; i < SENDERS; i++) {
        senders[i] = g_thread_new("sender", send_until_done, f);
    }
    for (uint32_t target = 1; target <= MOVES; target++) {
        write_entry(f, 0, CONTROL_WORD, PCI_MSIX_ENTRY_CTRL_MASKBIT);
        store_relaxed(&f->only_valid, target);
        aim(f, 0, target);
        /* Move it again only when a sender is at work. */
        for (unsigned before = load_relaxed(&f->signalled);
             load_relaxed(&f->signalled) == before;) {
            g_usleep(1);
        }
    }
    store_relaxed(&f->done, true);
    for (unsigned i = 0; i < SENDERS; i++) {
        g_thread_join(senders[i]);
    }
}

static void make_busy(Fixture *f, unsigned vectors)
{
    for (unsigned vector = 0; vector < vectors; vector++) {
        aim(f, vector, vector + 1);
        for (unsigned i = 0; i < BUSY; i++) {
            msix_notify(&f->pci, vector);
        }
    }
    g_assert_cmpuint(f->irqfds, ==, 0);
    main_loop_iterate();
    f->signalled = 0;
}

static void test_a_busy_vector_gets_an_irqfd(Fixture *f, const void *data)
{
    eventfd_t count;

    aim(f, 1, 1);
    msix_notify(&f->pci, 1);
    make_busy(f, 1);
    g_assert_cmpuint(f->irqfds, ==, 1);

    /* The message that waits while the vector moves goes through the new route. */
    write_entry(f, 0, CONTROL_WORD, PCI_MSIX_ENTRY_CTRL_MASKBIT);
    msix_notify(&f->pci, 0);
    g_assert_cmpint(msix_route(&f->pci, 0), <, 0);
    g_assert_cmpint(eventfd_read(f->irqfd_of[0], &count), ==, -1);
    aim(f, 0, BUSY);
    g_assert_cmpuint(f->routed[0].data, ==, BUSY);
    g_assert_cmpint(eventfd_read(f->irqfd_of[0], &count), ==, 0);
    g_assert_cmpuint(f->signalled, ==, 0);
}

static void test_the_other_vectors_are_signalled(Fixture *f, const void *route_limit)
{
    f->route_limit = GPOINTER_TO_UINT(route_limit);
    make_busy(f, VECTORS);
    g_assert_cmpuint(f->irqfds, ==, MIN(f->route_limit, MSIX_MAX_IRQFDS));
    for (unsigned vector = 0; vector < VECTORS; vector++) {
        msix_notify(&f->pci, vector);
    }
    g_assert_cmpuint(f->signalled, ==, VECTORS - f->irqfds);
}

static void test_a_route_that_cannot_move_is_given_up(Fixture *f, const void *data)
{
    make_busy(f, 1);
    f->fail_updates = true;
    aim(f, 0, BUSY);
    f->only_valid = BUSY;
    msix_notify(&f->pci, 0);
    g_assert_cmpuint(f->signalled, ==, 1);
    g_assert_cmpuint(f->routes, ==, 0);
}

static void add_test(const char *path, void (*test)(Fixture *, const void *), unsigned data)
{
    g_test_add(path, Fixture, GUINT_TO_POINTER(data), set_up, test, tear_down);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    main_loop_init();
    add_test("/msix/moves", test_no_message_is_torn_or_late, 0);
    add_test("/msix/irqfd/busy", test_a_busy_vector_gets_an_irqfd, 0);
    add_test("/msix/irqfd/bounded", test_the_other_vectors_are_signalled, VECTORS);
    add_test("/msix/irqfd/few-routes", test_the_other_vectors_are_signalled, 1);
    add_test("/msix/irqfd/stuck-route", test_a_route_that_cannot_move_is_given_up, 0);
    return g_test_run();
}
