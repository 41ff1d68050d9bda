# SPDX-License-Identifier: GPL-2.0-or-later
"""Linux's virtio-net driver on user and tap netdevs; and vhost-net, with Python as the driver."""

import concurrent.futures
import contextlib
import os
import socket
import struct

import pytest

from lib import net, virtio
from lib.guest import Initramfs, VirtlaneGuest
from lib.guest.machine import GUEST_TIMEOUT
from lib.migration import expect_completed, move_drivers, start_slowly
from lib.net import Net, Tap, frame, nic
from lib.process import wait_until
from lib.qtest import Machine
from lib.virtio import virtio_pci
from lib.wait import read_exactly

pytestmark = pytest.mark.kvm

HOST, GUEST, ECHO_PORT, FORWARDED_PORT = "192.168.76.1", "192.168.76.2", 7, 7000
PAIRS = 2
ON_LEASE = '#!/bin/sh\n[ "$1" != bound ] || ip address add "$ip/$mask" dev "$interface"\n'


@pytest.fixture(autouse=True)
def network():
    net.need_vhost_net()
    with net.private_network():
        yield


class Echo(contextlib.ExitStack):
    """A connection to the guest, which sends back all that it gets."""

    def __init__(self, address):
        super().__init__()
        self._sender = self.enter_context(concurrent.futures.ThreadPoolExecutor(1))
        self._sock = self.enter_context(socket.create_connection(address, GUEST_TIMEOUT))

    def check(self, size=1 << 20):
        data = os.urandom(size)
        sending = self._sender.submit(self._sock.sendall, data)
        intact = read_exactly(self._sock, size, GUEST_TIMEOUT) == data
        sending.result()
        assert intact


def host_for_guest(number, vhost, initramfs, incoming=None):
    """Each has a tap of its own on the one bridge, and forwards a port of its own."""
    tap = Tap(f"tap{number}", PAIRS, bridge="br0")
    guest = VirtlaneGuest(
        "-nic", f"user,restrict=on,hostfwd=tcp::{FORWARDED_PORT + number}-:{ECHO_PORT}",
        *nic(f"tap,ifname={tap.name},queues={PAIRS},vhost={vhost}", "mq=on"),
        smp=PAIRS, memory_mib=128, initramfs=initramfs, incoming=incoming)
    assert guest.qmp("query-status")
    tap.up()
    return guest


def test_a_connection_lasts_through_migrations_to_and_from_vhost(tmp_path):
    initramfs = Initramfs(modules=["virtio_net"], files={"/on-lease": ON_LEASE})
    net.add_bridge("br0", f"{HOST}/24")
    with contextlib.ExitStack() as stack:
        guest = stack.enter_context(host_for_guest(0, "off", initramfs))
        guest.run(f"ip link set eth0 up; ip link set eth1 up; ip address add {GUEST}/24 dev eth1")
        assert "lease of 10.0.2.15" in guest.run("udhcpc -i eth0 -n -q -s /on-lease")
        guest.run(f"(nc -ll -p {ECHO_PORT} -e cat &); until netstat -ltn | grep :7; do :; done")
        with Echo(("127.0.0.1", FORWARDED_PORT)) as forwarded:
            forwarded.check(256 << 10)

        echo = stack.enter_context(Echo((GUEST, ECHO_PORT)))
        for number, vhost in enumerate(["on", "off"], 1):
            echo.check()
            source, uri = guest, f"unix:{tmp_path / 'migration'}"
            guest = stack.enter_context(host_for_guest(number, vhost, initramfs, uri))
            source.qmp("migrate-set-parameters", {"downtime-limit": 3000})
            source.qmp("migrate", uri=uri)
            while source.qmp("query-migrate")["status"] in ("setup", "active"):
                echo.check(256 << 10)
            expect_completed(source)
            assert not source.process.stderr
            source.process.stop()
            echo.check()
            info = net.nic_info(guest)
            assert (info["vhost"], info["queues"]) == (vhost == "on", PAIRS)

        with Echo(("127.0.0.1", FORWARDED_PORT + 2)) as forwarded:
            forwarded.check(64 << 10)
        assert guest.run("cat /sys/class/net/eth?/statistics/rx_errors").split() == ["0", "0"]
        assert not guest.process.stderr


def exchange(tap, guest):
    guest.post().send(frame(b"out"))
    tap.send(frame(b"in"))
    assert (tap.receive(), guest.receive()) == (frame(b"out"), frame(b"in"))


def test_vhost_net_follows_the_driver_and_logs_what_it_writes(tmp_path):
    taps = [Tap("tap0", PAIRS), Tap("tap1", PAIRS)]
    files = [open("/dev/vhost-net", "r+b", buffering=0) for _ in range(PAIRS)]
    fds, tap = [file.fileno() for file in files], taps[0]
    with files[0], files[1], \
            Machine(*nic(f"tap,ifname=tap0,queues=2,vhostfds={fds[0]}:{fds[1]}", "mq=on,packed=on"),
                    ram_mib=8, pass_fds=fds) as vm, \
            Machine(*nic("tap,ifname=tap1,queues=2,vhost=on", "mq=on,packed=on"),
                    "-incoming", "defer", ram_mib=8) as destination:
        for each in taps:
            each.up().listen()
        for legacy, features, by_kernel in [(True, 0, True), (False, virtio.F_RING_PACKED, False),
                                            (False, net.F_CTRL_VQ | net.F_MRG_RXBUF, True)]:
            guest = Net(virtio_pci(vm, legacy=legacy)).start(features, size=None if legacy else 16)
            exchange(tap, guest)
            guest.device.wait_interrupt(0)
            assert net.nic_info(vm)["vhost"] == by_kernel
        assert guest.control(net.SET_PAIRS, struct.pack("<H", 2)) == net.ERR

        vm.qmp("set_link", name="nic", up=False)
        guest.post(2).send(frame(b"lost"))
        tap.send(frame(b"lost"))
        net.wait_for_drops(vm, "rx", 1)
        vm.qmp("set_link", name="nic", up=True)
        exchange(tap, guest)

        start_slowly(vm, destination, f"unix:{tmp_path / 'migration'}")
        tap.send(frame(b"only the kernel wrote this"))
        wait_until(lambda: guest.rx().device_idx() != guest.rx().used_idx, "the frame")
        vm.qmp("migrate-set-parameters", {"max-bandwidth": 1 << 30})
        expect_completed(vm)
        expect_completed(destination)
        move_drivers(vm, destination)
        assert guest.receive() == frame(b"only the kernel wrote this")
        assert taps[1].receive() == net.rarp(net.GUEST_MAC)
        taps[1].send(frame(b"after"))
        assert guest.receive() == frame(b"after")
        assert net.nic_info(destination)["vhost"]
