# SPDX-License-Identifier: GPL-2.0-or-later
"""virtio-net itself, and the stream netdev, through which the test sees every frame."""

import contextlib
import os
import socket
import struct

import pytest

from lib import net, virtio
from lib.migration import DEVICE, Section, join_stream, migrate, save, split_stream
from lib.net import BROADCAST, GUEST_MAC, Net, StreamPeer, frame, nic
from lib.process import TIMEOUT, refused, run, wait_until
from lib.qtest import Machine
from lib.ring import Buffer
from lib.virtio import virtio_pci
from lib.wait import readable
from lib.wait import assert_idle

FORMS = {
    "split": (False, net.F_MRG_RXBUF | virtio.F_EVENT_IDX),
    "packed": (False, net.F_MRG_RXBUF | virtio.F_RING_PACKED),
    "unmerged": (False, 0),
    "legacy": (True, 0),
    "legacy merged": (True, net.F_MRG_RXBUF),
}
OTHER_MAC, GROUP = bytes.fromhex("020000000007"), bytes.fromhex("01005e000001")


@contextlib.contextmanager
def wired(properties="", *more, sndbuf=None):
    """A machine with `peer`, the other end of its NIC's socket."""
    ours, theirs = socket.socketpair()
    if sndbuf:
        theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, sndbuf)
    options = nic(f"stream,addr.type=fd,addr.str={theirs.fileno()}", properties)
    with ours, theirs, Machine(*options, *more, ram_mib=8, pass_fds=[theirs.fileno()]) as vm:
        theirs.close()
        vm.peer = StreamPeer(ours)
        yield vm


def driver(vm, form="split", features=0, **options):
    legacy, own = FORMS[form]
    return Net(virtio_pci(vm, legacy=legacy)).start(own | features, **options)


def mac_table(*macs):
    return struct.pack("<I", len(macs)) + b"".join(macs)


def passing(vm, guest, frames):
    """Those of `frames` that reach the guest, whose filter has to take its own address."""
    last, got = frame(b"last", guest.mac), []
    guest.post(len(frames) + 1)
    vm.peer.send(*frames, last)
    while (data := guest.receive()) != last:
        got.append(data)
    return got


def test_identity_and_default_addresses():
    with Machine("-nic", "user,restrict=on", "-nic", "restrict=on,mac=52:54:00:12:34:57",
                 "-nic", "user,restrict=on,model=virtio-net-pci-non-transitional") as vm:
        assert [(f.device, f.read(8, 4) >> 8) for f in virtio.virtio_functions(vm)] == [
            (0x1000, 0x020000), (0x1000, 0x020000), (0x1041, 0x020000)]
        guests = [Net(virtio_pci(vm, nth)) for nth in range(3)]
        assert [guest.mac.hex() for guest in guests] == [f"5254001234{n}" for n in (56, 57, 58)]
        device = guests[0].device
        assert device.offered_features() & 0xffffff == net.F_CONTROL | net.F_MAC | net.F_MRG_RXBUF
        assert [device.max_queue_size(index) for index in range(4)] == [256, 256, 64, 0]
        assert (device.msix.count, guests[0].status) == (4, net.S_LINK_UP)
        assert vm.qmp("query-queues")["devices"] == []


def test_properties_shape_the_device():
    with wired("ctrl_vq=off,host_mtu=9000,rx_queue_size=1024,bootindex=1,ctrl_vlan=on") as vm:
        device = virtio_pci(vm)
        assert device.offered_features() & 0xffffff == (
            net.F_MAC | net.F_MTU | net.F_MRG_RXBUF | net.F_STATUS)
        assert (device.config(10, "H"), device.num_queues, device.max_queue_size(0)) == (
            9000, 2, 1024)
        assert "ctrl_vlan=on has no effect" in vm.process.stderr


@pytest.mark.parametrize("options, message", [
    ("-device virtio-net-pci", "netdev is required"),
    ("-device virtio-net-pci,netdev=nope", "named 'nope'"),
    ("-nic user,mac=01:00:00:00:00:01", "unicast"),
    ("-nic user,mac=52:54:00:12:34", "unicast"),
    ("-nic user,model=e1000", "virtio-net-pci"),
    ("-nic bridge", "stream, tap"),
    ("-nic none,mac=1", "takes no parameters"),
    ("-netdev user", "'id' is missing"),
    ("-netdev user,id=n -netdev user,id=n", "is taken"),
    ("-netdev user,id=n -device virtio-net-pci,netdev=n,rx_queue_size=300", "256, 512 or 1024"),
    ("-netdev user,id=n -device virtio-net-pci,netdev=n,rss=on", "rss"),
    ("-nic tap,ifname=t,script=/etc/up", "no program is run"),
    ("-nic tap,ifname=t,downscript=/etc/down", "no program is run"),
    ("-nic tap", "exactly one of"),
    ("-nic tap,fds=5:6,vhostfds=7", "each of the 2 queues"),
    ("-nic tap,fd=5,vhostfd=7,vhost=off", "contradicts"),
    ("-nic user,hostfwd=tcp::22", "hostfwd must be"),
    ("-nic user,hostfwd=", "hostfwd must be"),
    ("-nic user,hostfwd=tcp::1-:65536", "hostfwd must be"),
    ("-nic user,net=10.0.2.0", "ADDRESS/BITS"),
    ("-nic user,host=10.9.9.9", "outside net"),
    ("-nic user,smb=/srv", "no program is run"),
    ("-nic user,restrict=on,host-loopback=on", "contradicts"),
    ("-nic stream,addr.type=inet,addr.host=h", "addr.type=unix"),
    ("-nic stream,addr.type=unix,addr.path=s,server=on", "has to listen"),
])
def test_bad_options_are_refused_by_name(options, message):
    assert message in refused("explain", *options.split())


def test_explain_opens_nothing_and_help_lists_the_options():
    run("explain", "-nic", "tap,fds=90:91,vhost=on,script=no,downscript=no",
        "-nic", "stream,addr.type=unix,addr.path=/nowhere")
    assert "stream" in run("-netdev", "help").stdout
    assert "hostfwd" in run("-nic", "user,help").stdout


@pytest.mark.parametrize("form", FORMS)
def test_frames_pass_both_ways_in_order(form):
    with wired("packed=on") as vm:
        guest = driver(vm, form, size=None if FORMS[form][0] else 8)
        frames = [frame(os.urandom(size)) for size in (0, 1, 46, 1500, 2000) * 3]
        vm.peer.send(*frames)
        for data in frames:
            assert guest.post().receive() == data
            guest.send(data)
        assert [vm.peer.receive() for _ in frames] == frames
        guest.device.wait_interrupt(0)


@pytest.mark.parametrize("form", ["split", "packed", "legacy merged"])
def test_a_large_frame_waits_for_enough_buffers(form):
    with wired("packed=on") as vm:
        guest, large = driver(vm, form).post(2, size=1000), frame(os.urandom(9000))
        vm.peer.send(large, frame(b"next"))
        guest.post(9, size=1000)
        assert (guest.receive(), guest.receive()) == (large, frame(b"next"))


@pytest.mark.parametrize("form, buffers", [("unmerged", 2), ("split", 4), ("packed", 2)])
def test_a_frame_that_can_never_fit_is_dropped_and_counted(form, buffers):
    with wired("packed=on") as vm:
        guest = driver(vm, form, size=4).post(buffers)
        vm.peer.send(frame(bytes(20000)), b"runt", frame(b"next"))
        assert guest.receive() == frame(b"next")
        assert net.nic_info(vm)["rx-dropped"] == 2
        assert_idle(vm.process)


@pytest.mark.tsan
@pytest.mark.parametrize("form", ["split", "packed"])
def test_a_slow_peer_gets_every_frame_whole_and_in_order(form):
    with wired("packed=on", sndbuf=1) as vm:
        guest = driver(vm, form)
        frames = [frame(os.urandom(size)) for size in (60, 30000, 1500, 9000) * 10]
        heads = [guest.submit(data) for data in frames]
        assert_idle(vm.process)
        assert len(guest.tx().poll()) < len(frames)
        vm.qmp("stop")
        vm.qmp("cont")
        assert [vm.peer.receive() for _ in frames] == frames
        assert [guest.tx().wait(head) for head in heads] == [0] * len(frames)


def test_the_commands_of_windows_drivers_succeed():
    with wired() as vm:
        guest = driver(vm, features=net.F_CTRL_VQ)
        for command, data in [*(((0, mode), b"\0") for mode in range(6)),
                              (net.MAC_ADDR, OTHER_MAC), (net.MAC_TABLE, 2 * mac_table()),
                              (net.VLAN_ADD, b"\0\0"), (net.VLAN_DEL, b"\xff\x0f"),
                              (net.ANNOUNCE_ACK, b"")]:
            assert guest.control(command, data) == net.OK, command
        assert guest.mac == OTHER_MAC
        assert driver(vm).mac == GUEST_MAC


def test_bad_commands_fail_and_change_nothing():
    with wired() as vm:
        guest = driver(vm, features=net.F_CONTROL)
        before = vm.qmp("query-rx-filter")
        for command, data in [((9, 0), b""), ((0, 6), b"\1"), (net.PROMISC, b""),
                              (net.MAC_ADDR, b"short"), (net.MAC_ADDR, bytes(7)),
                              (net.MAC_TABLE, mac_table(OTHER_MAC)),
                              (net.MAC_TABLE, mac_table(OTHER_MAC) + b"\xff" * 4),
                              (net.VLAN_ADD, b"\0\x10"), (net.SET_PAIRS, b"\1\0"),
                              (net.SET_OFFLOADS, bytes(8))]:
            assert guest.control(command, data) == net.ERR, command
        assert vm.qmp("query-rx-filter") == before


def test_the_filter_follows_the_driver():
    def tagged(vlan):
        return frame(struct.pack(">HH", vlan, net.TYPE_TEST), kind=net.TYPE_VLAN)
    other, group, broadcast = (frame(b"x", to) for to in (OTHER_MAC, GROUP, BROADCAST))
    frames = [other, group, broadcast, tagged(5), tagged(6)]
    with wired() as vm:
        guest = driver(vm, features=net.F_CONTROL)
        assert passing(vm, guest, frames) == frames
        for command, data, expected in [
                (net.PROMISC, b"\0", [broadcast]),
                (net.VLAN_ADD, b"\5\0", [broadcast, tagged(5)]),
                (net.NOBCAST, b"\1", [tagged(5)]),
                (net.MAC_TABLE, mac_table(*[GUEST_MAC] * 65) + mac_table(), [other, tagged(5)]),
                (net.MAC_TABLE, mac_table() + mac_table(GROUP), [group, tagged(5)])]:
            assert guest.control(command, data) == net.OK
            assert passing(vm, guest, frames) == expected
        assert vm.qmp.event_names() == ["NIC_RX_FILTER_CHANGED"]
        assert vm.qmp("query-rx-filter", name="nic") == [{
            "name": "nic", "main-mac": "52:54:00:12:34:56", "promiscuous": False,
            "broadcast-allowed": False, "unicast": "normal", "multicast": "normal",
            "vlan": "normal", "unicast-overflow": False, "multicast-overflow": False,
            "unicast-table": [], "multicast-table": ["01:00:5e:00:00:01"], "vlan-table": [5]}]
        guest.control(net.ALLMULTI, b"\1")
        assert vm.qmp.event_names() == ["NIC_RX_FILTER_CHANGED"] * 2


def test_only_a_legacy_driver_writes_its_address():
    with wired() as vm:
        for form, expected in [("split", GUEST_MAC), ("legacy", GUEST_MAC[:5] + b"\7")]:
            guest = driver(vm, form)
            guest.device.write_config(5, b"\7")
            assert guest.mac == expected


@pytest.mark.parametrize("queue, buffers", [
    (0, [(2048, False)]), (0, [(4, True)]), (1, [(4, False)]), (2, [(2, False)]),
    (2, [(1, False), (1, True)])])
def test_a_malformed_chain_stops_only_the_device(queue, buffers):
    with wired() as vm:
        device = driver(vm, features=net.F_CONTROL).device
        device.rings[queue].add([Buffer(vm.memory.alloc(size), size, writable)
                                 for size, writable in buffers])
        device.rings[queue].kick()
        device.wait_needs_reset()
        guest = driver(vm)
        guest.send(frame(b"again"))
        assert vm.peer.receive() == frame(b"again")


def test_frames_of_impossible_sizes_are_not_sent():
    with wired() as vm:
        guest = driver(vm)
        for data in (b"runt", bytes(70000), frame(b"good")):
            guest.send(data)
        assert vm.peer.receive() == frame(b"good")
        assert net.nic_info(vm)["tx-dropped"] == 2


def test_a_link_that_is_down_passes_nothing():
    with wired() as vm:
        guest = driver(vm, features=net.F_STATUS).post(2)
        vm.qmp("set_link", name="nic", up=False)
        guest.device.wait_config_interrupt()
        assert guest.status == 0
        guest.send(frame(b"lost"))
        vm.peer.send(frame(b"lost"))
        net.wait_for_drops(vm, "rx", 1)
        vm.qmp("set_link", name="net", up=True)
        guest.send(frame(b"out"))
        vm.peer.send(frame(b"in"))
        assert (vm.peer.receive(), guest.receive()) == (frame(b"out"), frame(b"in"))
        assert guest.status == net.S_LINK_UP
        assert vm.qmp.error("set_link", name="nope", up=True).kind == "DeviceNotFound"


def test_announce_self():
    with wired() as vm:
        guest = driver(vm, features=net.F_CONTROL)
        times = {"initial": 1, "max": 5, "step": 1}
        assert "nope" in vm.qmp.error("announce-self", times, rounds=1, interfaces=["nope"]).desc
        vm.qmp("announce-self", times, rounds=2, interfaces=["nic"])
        assert [vm.peer.receive() for _ in range(2)] == [net.rarp(GUEST_MAC)] * 2
        assert guest.status == net.S_LINK_UP | net.S_ANNOUNCE
        guest.control(net.ANNOUNCE_ACK)
        guest.send(frame(b"next"))
        assert (guest.status, vm.peer.receive()) == (net.S_LINK_UP, frame(b"next"))


def test_the_guest_is_announced_several_times_once_it_runs(tmp_path):
    with wired() as vm, wired("", "-incoming", "defer", "-S") as destination:
        guest = driver(vm, features=net.F_CONTROL)
        guest.control(net.MAC_ADDR, OTHER_MAC)
        migrate(vm, destination, f"unix:{tmp_path / 'migration'}")
        assert_idle(destination.process)
        assert not readable([destination.peer.sock], 0)
        destination.qmp("cont")
        for _ in range(3):
            assert destination.peer.receive() == net.rarp(OTHER_MAC)
            wait_until(lambda: guest.status & net.S_ANNOUNCE, "the request to announce")
            guest.device.wait_config_interrupt()
            assert guest.control(net.ANNOUNCE_ACK) == net.OK
        assert not readable([vm.peer.sock], 0)


@pytest.mark.parametrize("form", ["split", "packed", "legacy"])
def test_buffers_frames_and_the_filter_migrate(tmp_path, form):
    with wired("packed=on", sndbuf=1) as vm, \
            wired("packed=on", "-incoming", "defer") as destination:
        guest = driver(vm, form, net.F_CONTROL).post(8)
        guest.control(net.PROMISC, b"\0")
        guest.control(net.MAC_TABLE, mac_table(OTHER_MAC) + mac_table(GROUP))
        vm.peer.send(frame(b"before"))
        assert guest.receive() == frame(b"before")
        frames = [frame(os.urandom(1000)) for _ in range(20)]
        heads = [guest.submit(data) for data in frames]
        migrate(vm, destination, f"unix:{tmp_path / 'migration'}")
        assert destination.qmp("query-rx-filter") == vm.qmp("query-rx-filter")
        assert [guest.tx().wait(head) for head in heads] == [0] * len(frames)
        vm.process.stop()
        destination.peer.send(frame(b"filtered", bytes(6)), frame(b"after", GROUP))
        assert guest.receive() == frame(b"after", GROUP)
        sent = []
        while vm.peer.sock.recv(1, socket.MSG_PEEK):
            sent.append(vm.peer.receive())
        assert len(sent) < len(frames)
        while len(sent) < len(frames):
            sent += {destination.peer.receive()} - {net.rarp(GUEST_MAC)}
        assert sent == frames


# From the end of the section: the transport's 3 bytes, the VLANs, two empty tables, the modes,
# the address, and the offloads.
@pytest.mark.parametrize("back, value, message", [
    (3 + 512 + 2, 65, "65 addresses"), (3 + 512 + 4 + 6 + 6 + 8, 1, "offloads"),
    (3 + 512 + 4 + 6 + 6 + 8 + 2, 2, "2 pairs"), (3 + 512 + 4 + 6 + 6 + 8 + 2, 0, "0 pairs"),
    (3 + 512 + 4 + 6 + 6 + 8 + 2 + 2 + 1, 1, "cannot hold requests")])
def test_forged_state_is_refused(tmp_path, back, value, message):
    def forge(section):
        data = bytearray(section.data)
        data[-back] = value
        return Section(DEVICE, bytes(data))
    with wired() as vm, wired("", "-incoming", "defer") as destination:
        driver(vm, features=net.F_CONTROL)
        sections = split_stream(save(vm, tmp_path / "saved"))
        (tmp_path / "forged").write_bytes(join_stream(
            forge(s) if s.type == DEVICE and s.data[4:7] == b"nic" else s for s in sections))
        destination.qmp.send("migrate-incoming", {"uri": f"file:{tmp_path / 'forged'}"})
        assert destination.process.wait() == 1
        assert message in destination.process.stderr


def test_a_destination_with_another_address_is_refused(tmp_path):
    with wired() as vm, wired("mac=02:00:00:00:00:07", "-incoming", "defer") as destination:
        save(vm, tmp_path / "saved")
        destination.qmp.send("migrate-incoming", {"uri": f"file:{tmp_path / 'saved'}"})
        assert destination.process.wait() == 1
        assert "nic: mac is 52:54:00:12:34:56" in destination.process.stderr


def test_a_stream_connects_again(tmp_path):
    path = tmp_path / "peer"
    netdev = f"stream,addr.type=unix,addr.path={path}"
    assert "reconnect-ms" in refused("-accel", "qtest", *nic(netdev))
    with Machine(*nic(f"{netdev},reconnect-ms=5")) as vm, \
            socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        listener.settimeout(TIMEOUT)
        guest = driver(vm).post(3)
        for goodbye in (b"\0\0\0\x40half a frame", b"\xff" * 4):
            with listener.accept()[0] as sock:
                assert vm.qmp.wait_event("NETDEV_STREAM_CONNECTED")["addr"]["path"] == str(path)
                peer = StreamPeer(sock)
                peer.send(frame(b"in"))
                guest.send(frame(b"out"))
                assert (guest.receive(), peer.receive()) == (frame(b"in"), frame(b"out"))
                sock.sendall(goodbye)
            assert vm.qmp.wait_event("NETDEV_STREAM_DISCONNECTED") == {"netdev-id": "net"}
        assert "a length that no frame has" in vm.process.stderr


def test_frames_that_wait_for_a_peer_come_back_when_it_leaves():
    with wired(sndbuf=1) as vm:
        guest = driver(vm)
        heads = [guest.submit(frame(bytes(9000))) for _ in range(8)]
        vm.peer.sock.close()
        assert [guest.tx().wait(head) for head in heads] == [0] * 8
        assert_idle(vm.process)


def test_hotplug_with_a_passed_socket():
    ours, theirs = socket.socketpair()
    with ours, Machine("-device", "pcie-root-port,id=port,chassis=1") as vm:
        with theirs:
            net.pass_descriptor(vm, "peer", theirs)
        vm.qmp("netdev_add", type="stream", id="net", addr={"type": "fd", "str": "peer"})
        assert "already" in vm.qmp.error("netdev_add", type="user", id="net", restrict=True).desc
        vm.qmp("device_add", driver="virtio-net-pci", id="nic", netdev="net", bus="port")
        assert "in use by nic" in vm.qmp.error("device_add", driver="virtio-net-pci",
                                               netdev="net").desc
        assert "in use by nic" in vm.qmp.error("netdev_del", id="net").desc
        driver(vm).post(4).send(frame(b"plugged"))
        assert StreamPeer(ours).receive() == frame(b"plugged")
        vm.qmp("device_del", id="nic")
        vm.qmp("system_reset")
        vm.qmp.wait_event("DEVICE_DELETED")
        vm.qmp("netdev_del", id="net")
        assert ours.recv(1) == b""
        assert vm.qmp.error("netdev_del", id="net").kind == "DeviceNotFound"
        assert vm.qmp("query-nics") == []
