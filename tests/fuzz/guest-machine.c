/*
 * The machine of a fuzzer that plays a guest.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guest.h"

#include "accel/accel.h"
#include "system/options.h"
#include "util/chardev.h"

/* Few, so that they run out. */
#define MSI_ROUTES 4

static AccelOps accel;

/* What KVM would hold for the devices. They have to give it all back. */
static struct {
    bool routes[MSI_ROUTES];
    int ioeventfds, irqfds;
} kernel;

static int set_ioeventfd(Machine *machine, const Doorbell *doorbell, int fd, bool assign)
{
    kernel.ioeventfds += assign ? 1 : -1;
    g_assert(fd >= 0 && kernel.ioeventfds >= 0);
    return 0;
}

static int msi_route_add(Machine *machine, MsiMessage msg)
{
    for (int route = 0; route < MSI_ROUTES; route++) {
        if (!kernel.routes[route]) {
            kernel.routes[route] = true;
            return route;
        }
    }
    return -ENOSPC;
}

static int msi_route_update(Machine *machine, int route, MsiMessage msg)
{
    g_assert(kernel.routes[route]);
    return 0;
}

static void msi_route_del(Machine *machine, int route)
{
    g_assert(kernel.routes[route]);
    kernel.routes[route] = false;
}

static int set_irqfd(Machine *machine, int route, int fd, bool assign)
{
    kernel.irqfds += assign ? 1 : -1;
    g_assert(kernel.routes[route] && kernel.irqfds >= 0);
    return 0;
}

void guest_check(const Error *err)
{
    if (err) {
        g_error("%s", err->message);
    }
}

static Config *parse_options(const char *options)
{
    g_auto(GStrv) words = g_strsplit(options, " ", -1);
    Config *config = config_new();
    Error *err = NULL;

    options_parse(config, words, &err);
    guest_check(err);
    return config;
}

static void start_process(void)
{
    g_autoptr(json_t) console = json_pack("{ss ss}", "backend", "null", "id", "console");
    Error *err = NULL;

    main_loop_init();
    iothread_new(&(IOThreadConf){ .id = (char *)"io0" }, &err);
    iothread_new(&(IOThreadConf){ .id = (char *)"io1" }, &err);
    chardev_open(chardev_new(console, &err), &err);
    guest_check(err);

    accel = qtest_accel;
    accel.set_ioeventfd = set_ioeventfd;
    accel.msi_route_add = msi_route_add;
    accel.msi_route_update = msi_route_update;
    accel.msi_route_del = msi_route_del;
    accel.set_irqfd = set_irqfd;
}

static void configure(GuestMachine *kind)
{
    g_autofree char *options = g_strdup_printf(
        "-accel qtest -m %" PRIu64 "M -object iothread,id=io0 -object iothread,id=io1 %s",
        GUEST_RAM / MiB, kind->options);

    if (!accel.name) {
        start_process();
    }
    kind->config = parse_options(options);
    kind->spare_config = parse_options(kind->spares ?: "");
    guest_storage_open(kind->config);
}

Guest *guest_new(GuestMachine *kind)
{
    Guest *guest = g_new0(Guest, 1);
    Error *err = NULL;
    Machine *machine;

    if (!kind->config) {
        configure(kind);
    }
    guest->kind = kind;
    guest->setup = setup_new(kind->config, NULL, true, &err);
    guest_check(err);
    machine = guest->machine = guest->setup->machine;
    machine->accel = &accel;
    machine->ram.mapping = guest_ram_get();
    board_start(machine, &err);
    machine->accel->start(machine, &err);
    guest_check(err);
    if (kind->split_ram) {
        guest_ram_split(machine);
    }
    return guest;
}

bool guest_make_devices(void *opaque, Error **errp)
{
    Guest *guest = opaque;
    const GPtrArray *devices = guest->machine->devices;

    if (!setup_realize_devices(guest->setup, errp)) {
        return false;
    }
    for (unsigned i = 0; i < devices->len; i++) {
        if (!device_start(devices->pdata[i], errp)) {
            return false;
        }
    }
    machine_reset(guest->machine);
    return true;
}

void guest_settle(void)
{
    const GPtrArray *threads = iothread_list();

    for (unsigned i = 0; i < threads->len; i++) {
        iothread_sync(threads->pdata[i]);
    }
    g_main_context_iteration(NULL, false);
}

void guest_free(Guest *guest)
{
    Machine *machine = guest->machine;

    machine_set_running(machine, false);
    guest_log_end(machine);
    machine_free_devices(machine);
    machine->accel->stop(machine);
    setup_free(guest->setup);
    g_free(guest);
    g_main_context_iteration(NULL, false); /* work that was left behind uses freed memory now */

    g_assert(!kernel.ioeventfds && !kernel.irqfds && !memchr(kernel.routes, true, MSI_ROUTES));
    guest_storage_restore();
}

void guest_fuzz(Input input, GuestMachine *machines, size_t count, const Step *steps)
{
    Guest *guest = guest_new(&machines[input_take(&input, 1) % count]);
    Error *err = NULL;

    guest_make_devices(guest, &err);
    guest_check(err);
    machine_set_running(guest->machine, true);
    guest_run(guest, &input, steps);
    guest_free(guest);
}
