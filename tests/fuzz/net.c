/*
 * Fuzzes virtio-net's three kinds of queue, a stream netdev's peer, and what reaches libslirp.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guest.h"

#include "hw/net/virtio-net.h"
#include "hw/pci/pci.h"
#include "util/fdset.h"

#include <sys/socket.h>

#define NIC "-device virtio-net-pci,netdev=n,iothread=io0,packed=on,mq=on "
#define STREAM "-netdev stream,id=n,addr.type=fd,addr.str=peer"

static GuestMachine machines[] = {
    { NIC STREAM, .split_ram = true },
    { "-device virtio-net-pci,netdev=n,iothread=io0,ctrl_vq=off,host_mtu=9000 " STREAM },
    { NIC "-netdev user,id=n,restrict=on" },
};

static int peer = -1;

static VirtIONet *the_nic(void)
{
    return virtio_net_list()->data;
}

/* The peer sends the rest of the step, and then so many zeroes. */
static void step_peer_sends(Guest *guest, Input *args)
{
    static const uint8_t zeroes[UINT16_MAX];
    size_t padding = input_take(args, 2);

    send(peer, args->data, args->size, MSG_NOSIGNAL);
    send(peer, zeroes, padding, MSG_NOSIGNAL);
    guest_settle();
}

static void step_peer_reads(Guest *guest, Input *args)
{
    static uint8_t buffer[UINT16_MAX];

    recv(peer, buffer, input_take(args, 2), 0);
    guest_settle();
}

static void step_peer_leaves(Guest *guest, Input *args)
{
    shutdown(peer, (int)(input_take(args, 1) % (SHUT_RDWR + 1)));
}

static void step_link(Guest *guest, Input *args)
{
    virtio_net_set_link(the_nic(), input_take(args, 1) & 1);
    json_decref(virtio_net_query_filter(the_nic()));
}

/* As the firmware does after each reset. */
static void step_bus_master(Guest *guest, Input *args)
{
    pci_config_write(container_of(the_nic()->vhost.vdev.dev, PCIDevice, dev), PCI_COMMAND, 2,
                     PCI_COMMAND_MASTER);
}

/* The other steps need the NIC. */
static void step_no_unplug(Guest *guest, Input *args)
{
    guest_settle();
}

static const Step steps[] = {
    { 'i', step_peer_sends },       { 'e', step_peer_reads },
    { 'h', step_peer_leaves },      { 'l', step_link },
    { 'b', step_bus_master },       { 'D', step_no_unplug },
    { .more = guest_driver_steps },
};

static void open_netdev(const Guest *guest)
{
    int pair[2], least = 1, unused;
    Error *err = NULL;

    g_assert(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair));
    setsockopt(pair[0], SOL_SOCKET, SO_SNDBUF, &least, sizeof(least));
    named_fd_add("peer", pair[0]);
    peer = pair[1];
    netdev_add(json_object_get(guest->machine->netdevs, "n"), &err);
    guest_check(err);
    unused = named_fd_take("peer");
    close_fd(&unused);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Input input = { data, size };
    Guest *guest = guest_new(&machines[input_take(&input, 1) % G_N_ELEMENTS(machines)]);
    Error *err = NULL;

    open_netdev(guest);
    guest_make_devices(guest, &err);
    guest_check(err);
    machine_set_running(guest->machine, true);
    step_bus_master(guest, NULL);
    guest_run(guest, &input, steps);
    guest_free(guest);
    netdev_close_all();
    close_fd(&peer);
    return 0;
}
