# SPDX-License-Identifier: GPL-2.0-or-later
"""virtio-net on a tap. vhost-net is in tests/guest, since it needs the emulated host."""

import contextlib
import os
import struct

import pytest

from lib import net, virtio
from lib.migration import migrate
from lib.net import Net, Tap, frame, nic
from lib.process import refused, wait_until
from lib.qtest import Machine
from lib.virtio import virtio_pci
from lib.wait import assert_idle

LARGE_RECEIVE = net.F_GUEST_CSUM | net.F_GUEST_TSO4 | net.F_MRG_RXBUF
TCP_HEADERS = 54


@pytest.fixture(autouse=True)
def network():
    with net.private_network():
        yield


@contextlib.contextmanager
def on_tap(properties="", *more, name="tap0", queues=1):
    """A machine with `tap`."""
    tap = Tap(name, queues)
    options = nic(f"tap,ifname={name},queues={queues},script=no,downscript=no", properties)
    with Machine(*options, *more, ram_mib=8) as vm:
        vm.tap = tap.up().listen()
        yield vm


def pieces(vm, guest):
    """In how many frames the guest gets a large segment."""
    data, header = net.large_segment(5000)
    guest.post(5)
    vm.tap.send(data, header)
    got = []
    while len(b"".join(got)) < 5000:
        got.append(guest.receive()[TCP_HEADERS:])
    assert b"".join(got) == data[TCP_HEADERS:]
    return len(got)


def spread(vm, guest, pairs):
    """The pairs on which 32 flows arrive."""
    for pair in range(pairs):
        guest.post(32, pair=pair)
    for port in range(32):
        vm.tap.send(net.udp(("192.0.2.1", 1000 + port), ("192.0.2.2", 9), b"flow"))
    wait_until(lambda: sum(map(guest.arrived, range(pairs))) == 32, "all flows")
    used = {pair for pair in range(pairs) if guest.arrived(pair)}
    for pair in used:
        for _ in range(guest.arrived(pair)):
            guest.receive(pair)
    return used


@pytest.mark.parametrize("layout", [0, virtio.F_RING_PACKED])
def test_large_segments_pass_whole_both_ways(layout):
    with on_tap("packed=on") as vm:
        guest = Net(virtio_pci(vm)).start(LARGE_RECEIVE | net.F_CSUM | net.F_HOST_TSO4 | layout)
        data, header = net.large_segment(60000)
        guest.post(64, size=1536).send(data, header)
        vm.tap.send(data, header)
        for seen, got in (vm.tap.receive_with_header(), guest.receive_with_header()):
            assert (seen._replace(hdr_len=TCP_HEADERS), got) == (header, data)


def test_a_legacy_driver_has_the_short_header():
    with on_tap() as vm:
        guest = Net(virtio_pci(vm, legacy=True)).start().post()
        guest.send(frame(b"out"))
        vm.tap.send(frame(b"in"))
        assert (vm.tap.receive(), guest.receive()) == (frame(b"out"), frame(b"in"))


def test_offloads_follow_the_driver_through_resets_and_migration(tmp_path):
    switchable = LARGE_RECEIVE | net.F_CTRL_VQ | net.F_CTRL_GUEST_OFFLOADS
    with on_tap() as vm, on_tap("", "-incoming", "defer", name="tap1") as second, \
            on_tap("", "-incoming", "defer", name="tap2") as third:
        guest = Net(virtio_pci(vm))
        assert pieces(vm, guest.start(LARGE_RECEIVE)) == 1
        assert pieces(vm, guest.start()) == 5
        assert pieces(vm, guest.start(net.F_GUEST_TSO4 | net.F_MRG_RXBUF)) == 5
        assert pieces(vm, guest.start(switchable)) == 1
        migrate(vm, second, f"unix:{tmp_path / 'first'}")
        assert pieces(second, guest) == 1
        assert guest.control(net.SET_OFFLOADS, struct.pack("<Q", net.F_GUEST_UFO)) == net.ERR
        assert guest.control(net.SET_OFFLOADS, struct.pack("<Q", net.F_GUEST_CSUM)) == net.OK
        assert pieces(second, guest) == 5
        migrate(second, third, f"unix:{tmp_path / 'second'}")
        assert pieces(third, guest) == 5
        assert pieces(third, guest.start(switchable)) == 1
        assert not vm.process.stderr


def test_a_segment_from_before_a_reset_is_dropped_and_counted():
    with on_tap() as vm:
        guest = Net(virtio_pci(vm)).start(LARGE_RECEIVE)
        vm.tap.send(*net.large_segment(5000))
        vm.tap.send(frame(b"next"))
        assert guest.start(net.F_MRG_RXBUF).post(8).receive() == frame(b"next")
        assert net.nic_info(vm)["rx-dropped"] == 1


def test_frames_wait_at_no_cost_and_a_refill_delivers_them_all():
    with on_tap() as vm:
        frames = [frame(os.urandom(50)) for _ in range(150)]
        vm.tap.send(frames[0])
        assert_idle(vm.process)
        guest = Net(virtio_pci(vm)).start(virtio.F_EVENT_IDX).post(2)
        for data in frames[1:]:
            vm.tap.send(data)
        assert_idle(vm.process)
        vm.qmp("stop")
        guest.post(len(frames) - 2, size=128)
        vm.qmp("cont")
        assert [guest.receive() for _ in frames] == frames
        for data in frames[:3]:
            vm.tap.send(data)
        assert_idle(vm.process)
        guest.post(3)
        assert [guest.receive() for _ in range(3)] == frames[:3]


def test_a_tap_that_is_down_or_gone_drops_frames():
    tap = Tap("tap0")
    with Machine(*nic("tap,ifname=tap0,sndbuf=64k")) as vm:
        guest = Net(virtio_pci(vm)).start().post(2)
        guest.send(frame(b"lost"))
        tap.up().listen()
        guest.send(frame(b"out"))
        tap.send(frame(b"in"))
        assert (tap.receive(), guest.receive()) == (frame(b"out"), frame(b"in"))
        net.ip("link delete tap0")
        guest.send(frame(b"lost"))
        assert_idle(vm.process)
        assert net.nic_info(vm)["tx-dropped"] == 2


@pytest.mark.tsan
def test_one_pair_receives_until_the_driver_asks_for_more(tmp_path):
    with on_tap("mq=on", queues=3) as vm, \
            on_tap("mq=on", "-incoming", "defer", name="tap1", queues=3) as destination:
        guest = Net(virtio_pci(vm))
        assert (guest.device.config(8, "H"), guest.device.msix.count) == (3, 8)
        assert spread(vm, guest.start(), 1) == {0}
        assert spread(vm, guest.start(net.F_CTRL_VQ | net.F_MQ, pairs=3), 3) == {0}
        assert [guest.control(net.SET_PAIRS, bytes([count, 0])) for count in (0, 4, 2)] == [
            net.ERR, net.ERR, net.OK]
        assert spread(vm, guest, 3) == {0, 1}
        guest.send(frame(b"second"), pair=1)
        assert vm.tap.receive() == frame(b"second")
        migrate(vm, destination, f"unix:{tmp_path / 'migration'}")
        assert spread(destination, guest, 3) == {0, 1}
        assert spread(destination, guest.start(net.F_CTRL_VQ | net.F_MQ, pairs=3), 3) == {0}


def test_the_control_queue_is_the_third_for_a_driver_without_mq():
    with on_tap("mq=on", queues=2) as vm:
        guest = Net(virtio_pci(vm)).start(net.F_CTRL_VQ)
        assert guest.control(net.PROMISC, b"\1") == net.OK
        assert guest.control(net.SET_PAIRS, b"\2\0") == net.ERR
        assert spread(vm, guest, 1) == {0}


def test_the_tightest_sandbox_lets_the_tap_follow_the_driver(tmp_path):
    tap = Tap("tap0", queues=2)
    with net.unmonitored(tmp_path, *nic("tap,ifname=tap0,queues=2", "mq=on")) as vm:
        vm.tap = tap.up().listen()
        guest = Net(virtio_pci(vm)).start(LARGE_RECEIVE | net.F_CTRL_VQ | net.F_MQ, pairs=2)
        assert pieces(vm, guest) == 1
        assert guest.control(net.SET_PAIRS, b"\2\0") == net.OK
        assert spread(vm, guest, 2) == {0, 1}
        assert not vm.process.stderr


def test_a_destination_uses_the_descriptors_of_its_own_command_line(tmp_path):
    taps = [Tap("tap0", 2), Tap("tap1", 2)]
    with contextlib.ExitStack() as stack:
        machines = []
        for tap, more in zip(taps, ([], ["-incoming", "defer"])):
            fds = [stack.enter_context(tap.open()).fileno() for _ in range(2)]
            machines.append(stack.enter_context(Machine(
                *nic(f"tap,fds={fds[0]}:{fds[1]}", "mq=on"), *more, ram_mib=8, pass_fds=fds)))
            tap.up().listen()
        guest = Net(virtio_pci(machines[0])).start().post(2)
        migrate(*machines, f"unix:{tmp_path / 'migration'}")
        assert taps[1].receive() == net.rarp(net.GUEST_MAC)
        taps[0].send(frame(b"old"))
        taps[1].send(frame(b"new"))
        assert guest.receive() == frame(b"new")


def test_hotplug_by_descriptor_and_by_name():
    tap = Tap("tap0")
    with Machine("-device", "pcie-root-port,id=port,chassis=1") as vm:
        with tap.open(flags=0) as file:
            net.pass_descriptor(vm, "plain", file)
        assert "not a tap that" in vm.qmp.error("netdev_add", type="tap", id="n", fd="plain").desc
        with tap.open() as file:
            net.pass_descriptor(vm, "tap", file)
        vm.qmp("netdev_add", type="tap", id="net", fd="tap")
        vm.qmp("device_add", driver="virtio-net-pci", id="nic", netdev="net", bus="port")
        tap.up().listen()
        Net(virtio_pci(vm)).start().send(frame(b"plugged"))
        assert tap.receive() == frame(b"plugged")
        vm.qmp("netdev_add", type="tap", id="made", ifname="tap1", queues=2, sndbuf=0)
        assert "tap1" in net.ip("link")
        vm.qmp("netdev_del", id="made")
        assert "tap1" not in net.ip("link")


def test_an_inherited_tap_is_let_go_with_its_netdev():
    tap = Tap("tap0")
    with tap.open() as file, \
            Machine("-netdev", f"tap,id=net,fd={file.fileno()}", pass_fds=[file.fileno()]) as vm:
        file.close()
        with pytest.raises(OSError, match="busy"):
            tap.open()
        vm.qmp("netdev_del", id="net")
        tap.open().close()


def test_what_cannot_be_opened_is_named():
    Tap("tap0")
    assert "multi_queue" in refused("-accel", "qtest", *nic("tap,ifname=tap0,queues=2"))
    with open(os.devnull) as null:
        assert "not a vhost-net device" in refused(
            "-accel", "qtest", *nic(f"tap,ifname=tap0,vhostfd={null.fileno()}"),
            pass_fds=[null.fileno()])
