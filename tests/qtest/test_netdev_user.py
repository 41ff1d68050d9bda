# SPDX-License-Identifier: GPL-2.0-or-later
"""The user netdev, and passt. The host's loopback here is that of a network of the test's own."""

import contextlib
import os
import resource
import shutil
import socket
import struct
import tempfile
import time
from pathlib import Path

import pytest

from lib import net
from lib.net import BROADCAST, GUEST_MAC, Net, nic
from lib.process import TIMEOUT, Process, is_sanitized, refused
from lib.qtest import Machine
from lib.virtio import virtio_pci
from lib.wait import readable

GUEST, ROUTER, DNS = "10.0.2.15", "10.0.2.2", "10.0.2.3"
# An address of the host that is not one of its loopback services.
OUTSIDE = "192.0.2.1"
FROM_GUEST = {"source": GUEST_MAC, "to": BROADCAST}
PORT = 7000
UDP_DATA = 42


@pytest.fixture(autouse=True)
def network():
    with net.private_network():
        net.ip(f"address add {OUTSIDE}/32 dev lo")
        yield


def arp(target, sender=GUEST):
    request = struct.pack(">HHBBH6s4s6x4s", 1, net.TYPE_IP, 6, 4, 1, GUEST_MAC,
                          socket.inet_aton(sender), socket.inet_aton(target))
    return net.frame(request, kind=net.TYPE_ARP, **FROM_GUEST)


def is_type(kind):
    return lambda data: data[12:14] == struct.pack(">H", kind)


def ask_router(guest):
    """When this returns, the router knows the guest, and has dealt with all earlier frames."""
    guest.send(arp(ROUTER))
    guest.receive_matching(is_type(net.TYPE_ARP))


def join(vm):
    guest = Net(virtio_pci(vm)).start().post(32)
    ask_router(guest)
    return guest


def send_udp(guest, address, port, data, own_port=5000):
    guest.send(net.udp(("fec0::15" if ":" in address else GUEST, own_port), (address, port), data,
                       **FROM_GUEST))


def udp_server(address, port=PORT):
    sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM)
    sock.bind((address, port))
    sock.settimeout(TIMEOUT)
    return sock


def lease(guest):
    """The offered address, and the options."""
    request = struct.pack(">BBBx24x6s202x", 1, 1, 6, GUEST_MAC) + bytes.fromhex("63825363350101ff")
    guest.send(net.udp(("0.0.0.0", 68), ("255.255.255.255", 67), request.ljust(548, b"\0"),
                       **FROM_GUEST))
    offer = guest.receive_matching(is_type(net.TYPE_IP))[UDP_DATA:]
    return socket.inet_ntoa(offer[16:20]), offer[240:]


def listeners():
    rows = (line.split() for line in Path("/proc/thread-self/net/tcp").read_text().splitlines())
    return {row[1] for row in rows if row[3] == "0A"}


def test_dhcp_follows_the_options():
    with Machine("-nic", "user", "-nic", "user,restrict=on,net=192.168.76.0/24,hostname=name,"
                 "dhcpstart=192.168.76.9,dnssearch=first.test,dnssearch=second.example") as vm:
        plain, named = (lease(Net(virtio_pci(vm, nth)).start().post(4)) for nth in range(2))
        assert plain[0] == GUEST and b"\3\4" + socket.inet_aton(ROUTER) in plain[1]
        assert named[0] == "192.168.76.9"
        assert all(text in named[1] for text in (b"\4name", b"\5first", b"\6second"))


def test_forwarded_ports_listen_on_loopback_unless_told():
    with Machine(*nic("user,restrict=on,hostfwd=tcp::4097-:22,hostfwd=:0.0.0.0:4098-:80")) as vm:
        assert listeners() == {"0100007F:1001", "00000000:1002"}
        guest = join(vm)
        with socket.create_connection(("127.0.0.1", 4097)):
            syn = guest.receive_matching(is_type(net.TYPE_IP))
        assert (syn[30:34], syn[36:38], syn[47]) == (socket.inet_aton(GUEST), b"\0\x16",
                                                     net.TCP_SYN)
        assert "cannot listen on 127.0.0.1:4097" in refused(
            "-accel", "qtest", "-nic", "user,hostfwd=tcp::4097-:22")
        vm.qmp("netdev_add", type="user", id="more", hostfwd=[{"str": "tcp::4099-:22"}])
        assert "0100007F:1003" in listeners()
        vm.qmp("netdev_del", id="more")
        assert "0100007F:1003" not in listeners()


@pytest.mark.parametrize("option", ["", ",host-loopback=on"])
def test_loopback_services_are_reached_only_if_allowed(option):
    """Each address comes with the service that it leads to."""
    ways = [(ROUTER, "127.0.0.1"), ("127.0.0.1", "127.0.0.1"), ("127.1.2.3", "127.1.2.3"),
            ("0.0.0.0", "127.0.0.1"), ("::ffff:127.0.0.1", "127.0.0.1"), ("fec0::2", "::1"),
            ("::1", "::1"), ("::", "::1")]
    with Machine(*nic(f"user{option}")) as vm:
        guest = join(vm)
        for port, (address, service) in enumerate(ways, PORT):
            family = socket.AF_INET6 if ":" in service else socket.AF_INET
            with udp_server(service, port) as datagrams, \
                    socket.create_server((service, port), family=family) as connections:
                send_udp(guest, address, port, b"hello")
                guest.send(net.tcp(("fec0::15" if ":" in address else GUEST, port),
                                   (address, port), net.TCP_SYN, **FROM_GUEST))
                ask_router(guest)
                reached = [bool(readable([server], TIMEOUT if option else 0))
                           for server in (datagrams, connections)]
                assert reached == [bool(option)] * 2, address


@pytest.mark.parametrize("restricted", [False, True])
def test_other_addresses_are_reached_unless_restricted(restricted):
    with udp_server(OUTSIDE) as server, Machine(*nic("user" + ",restrict=on" * restricted)) as vm:
        guest = join(vm)
        send_udp(guest, OUTSIDE, PORT, b"hello")
        ask_router(guest)
        assert bool(readable([server], 0 if restricted else TIMEOUT)) != restricted


def test_dns_reaches_a_resolver_on_loopback_in_the_tightest_sandbox(tmp_path):
    """With no monitor, only the netdev's own needs admit its sockets and /etc/resolv.conf."""
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.53\n")
    prefix = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/resolv.conf && exec "$@"',
              str(tmp_path / "resolv.conf")]
    with udp_server("127.0.0.53", 53) as resolver, udp_server("127.0.0.53") as neighbour, \
            net.unmonitored(tmp_path, *nic("user"), prefix=prefix) as vm:
        guest = join(vm)
        send_udp(guest, DNS, PORT, b"no question")
        send_udp(guest, DNS, 53, b"question")
        question, sender = resolver.recvfrom(100)
        resolver.sendto(question + b" answered", sender)
        answer = guest.receive_matching(lambda data: b"question answered" in data)
        assert answer[26:30] == socket.inet_aton(DNS)
        assert not readable([neighbour], 0)


def test_a_guest_cannot_use_up_the_descriptors():
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
    with udp_server(OUTSIDE), Machine(*nic("user"), preexec_fn=limit) as vm:
        guest = join(vm)
        before = vm.process.fd_count()
        for port in range(80):
            send_udp(guest, OUTSIDE, PORT, b"hello", own_port=5000 + port)
        ask_router(guest)
        assert vm.process.fd_count() - before == 200 // 4


def test_clients_cannot_use_up_the_descriptors():
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
    with Machine(*nic(f"user,hostfwd=tcp::{PORT}-:22"), preexec_fn=limit) as vm, \
            contextlib.ExitStack() as clients:
        guest = join(vm)
        before = vm.process.fd_count()
        for _ in range(60):
            client = clients.enter_context(socket.socket())
            client.setblocking(False)
            client.connect_ex(("127.0.0.1", PORT))
            ask_router(guest)
        assert vm.process.fd_count() - before == 200 // 4


def test_a_guest_cannot_use_up_the_memory_with_fragments():
    def resident_mib():
        return int(Path(f"/proc/{vm.process.pid}/statm").read_text().split()[1]) / 256

    with Machine(*nic("user"), ram_mib=64) as vm:
        guest = join(vm)
        before, began = resident_mib(), time.monotonic()
        for number in range(300):
            guest.send(net.first_fragment(GUEST, ROUTER, number, bytes(64000), **FROM_GUEST))
        ask_router(guest)
        guest_ram = 300 * 64000 / 2 ** 20
        assert is_sanitized() or resident_mib() - before < guest_ram + 4 + time.monotonic() - began


def test_libslirp_is_loaded_only_for_a_user_netdev():
    with Machine() as vm:
        maps = Path(f"/proc/{vm.process.pid}/maps")
        assert "libslirp" not in maps.read_text()
        vm.qmp("netdev_add", type="user", id="net", restrict=True, hostfwd=[{"str": "udp::9-:9"}])
        assert "libslirp" in maps.read_text()
        assert "replies are dropped with restrict=on" in vm.process.stderr


@pytest.mark.skipif(not shutil.which("passt"), reason="passt is not installed")
def test_passt_gives_a_lease():
    tap = net.Tap("uplink", address="198.51.100.5/24")
    with tap.open(), tempfile.TemporaryDirectory() as directory:
        tap.up()
        net.ip("route add default via 198.51.100.1")
        os.chmod(directory, 0o777)  # passt gives root up
        path = Path(directory, "passt")
        with Process("--foreground", "--ipv4-only", "--socket", path, program="passt") as passt:
            passt.wait_for_socket(path)
            with Machine("-nic", f"stream,addr.type=unix,addr.path={path}") as vm:
                assert lease(Net(virtio_pci(vm)).start().post(4))[0] == "198.51.100.5"
