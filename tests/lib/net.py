# Networks of a test's own, and the guest's virtio-net driver.
# SPDX-License-Identifier: GPL-2.0-or-later
"""A test's guest gets no route out, since all of its network lies in a namespace of the test's:

    with private_network():
        tap = Tap("tap0", address="192.168.76.1/24")
        with Machine(*nic("tap,ifname=tap0")) as vm:
            tap.up().listen()
            Net(virtio_pci(vm)).start().send(frame(b"hello"))
            assert tap.receive() == frame(b"hello")
"""

import collections
import contextlib
import ctypes
import fcntl
import os
import shutil
import socket
import struct
import types
from pathlib import Path

import pytest

from lib.memory import MIB
from lib.pci import PciBus
from lib.process import TIMEOUT, Process, run, wait_until
from lib.qtest import Qtest, QtestMemory
from lib.ring import Buffer
from lib.wait import read_exactly

(F_CSUM, F_GUEST_CSUM, F_CTRL_GUEST_OFFLOADS, F_MTU, _, F_MAC, _, F_GUEST_TSO4, F_GUEST_TSO6,
 F_GUEST_ECN, F_GUEST_UFO, F_HOST_TSO4, F_HOST_TSO6, F_HOST_ECN, F_HOST_UFO, F_MRG_RXBUF, F_STATUS,
 F_CTRL_VQ, F_CTRL_RX, F_CTRL_VLAN, F_CTRL_RX_EXTRA, F_GUEST_ANNOUNCE, F_MQ,
 F_CTRL_MAC_ADDR) = (1 << bit for bit in range(24))
F_CONTROL = (F_STATUS | F_CTRL_VQ | F_CTRL_RX | F_CTRL_VLAN | F_CTRL_RX_EXTRA | F_GUEST_ANNOUNCE
             | F_CTRL_MAC_ADDR)
S_LINK_UP, S_ANNOUNCE = 1, 2

# The class and the command.
(PROMISC, ALLMULTI, ALLUNI, NOMULTI, NOUNI, NOBCAST) = ((0, mode) for mode in range(6))
MAC_TABLE, MAC_ADDR, VLAN_ADD, VLAN_DEL = (1, 0), (1, 1), (2, 0), (2, 1)
ANNOUNCE_ACK, SET_PAIRS, SET_OFFLOADS = (3, 0), (4, 0), (5, 0)
OK, ERR = 0, 1

GUEST_MAC, PEER_MAC, BROADCAST = (bytes.fromhex(text)
                                  for text in ("525400123456", "020000000001", "ff" * 6))
TYPE_IP, TYPE_ARP, TYPE_RARP, TYPE_VLAN, TYPE_IPV6, TYPE_TEST = (
    0x0800, 0x0806, 0x8035, 0x8100, 0x86dd, 0x88b5)
NEEDS_CSUM, GSO_TCPV4 = 1, 1
TCP_SYN, TCP_ACK = 2, 0x10

Header = collections.namedtuple("Header", "flags gso_type hdr_len gso_size csum_start csum_offset",
                                defaults=[0] * 6)
_HEADER = struct.Struct("<BBHHHH")

_CLONE_NEWNET = 0x40000000
_TUNSETIFF, _IFF_TAP, _IFF_MULTI_QUEUE, _IFF_NO_PI, _IFF_VNET_HDR = (
    0x400454ca, 2, 0x100, 0x1000, 0x4000)
_ETH_P_ALL, _SOL_PACKET, _PACKET_VNET_HDR, _PACKET_IGNORE_OUTGOING = 3, 263, 15, 23


# ---- The host ----

def ip(command):
    return run(*command.split(), program="ip").stdout


@contextlib.contextmanager
def private_network():
    """Move this thread, and the sockets, threads and processes that it makes, to a network that
    has only its own loopback. All that is in it goes away afterwards. Needs root."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net", "rb") as outer:
        if libc.unshare(_CLONE_NEWNET):
            pytest.skip(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
        try:
            ip("link set lo up")
            yield
        finally:
            assert libc.setns(outer.fileno(), _CLONE_NEWNET) == 0


def _load_module(name):
    if shutil.which("modprobe"):
        run(name, program="modprobe", status=None)


def need_device(path, module):
    if not os.path.exists(path):
        _load_module(module)
    if not os.access(path, os.R_OK | os.W_OK):
        pytest.skip(f"there is no {path}")


def need_vhost_net():
    need_device("/dev/vhost-net", "vhost_net")


def add_bridge(name, address):
    _load_module("bridge")
    ip(f"link add {name} up address {PEER_MAC.hex(':')} type bridge")
    ip(f"address add {address} dev {name}")


class Tap:
    """A tap in the private network. Call up() once the emulator has it: frames flow at once then.

    send() and receive() play a peer on its wire.
    """

    def __init__(self, name, queues=1, address=None, bridge=None):
        need_device("/dev/net/tun", "tun")
        self.name, self.queues = name, queues
        self._wire = None
        ip(f"tuntap add {name} mode tap {'multi_queue' * (queues > 1)}")
        with contextlib.suppress(FileNotFoundError):  # or the host sends frames of its own
            Path(f"/proc/sys/net/ipv6/conf/{name}/disable_ipv6").write_text("1")
        if address:
            ip(f"address add {address} dev {name}")
        if bridge:
            ip(f"link set {name} master {bridge}")

    def __del__(self):
        if self._wire:
            self._wire.close()

    def open(self, flags=_IFF_VNET_HDR):
        """One of its queues as a file, as libvirt opens it."""
        file = open("/dev/net/tun", "r+b", buffering=0)
        flags |= _IFF_TAP | _IFF_NO_PI | _IFF_MULTI_QUEUE * (self.queues > 1)
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(file)
            fcntl.ioctl(file, _TUNSETIFF, struct.pack("16sH22x", self.name.encode(), flags))
            on_failure.pop_all()
        return file

    def up(self):
        ip(f"link set {self.name} up")
        return self

    def listen(self):
        """After up(), and before the first frame that receive() has to see."""
        self._wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        self._wire.setsockopt(_SOL_PACKET, _PACKET_VNET_HDR, 1)
        self._wire.setsockopt(_SOL_PACKET, _PACKET_IGNORE_OUTGOING, 1)
        self._wire.settimeout(TIMEOUT)
        self._wire.bind((self.name, _ETH_P_ALL))
        return self

    def send(self, data, header=Header()):
        self._wire.send(_HEADER.pack(*header) + data)

    def receive_with_header(self):
        data = self._wire.recv(1 << 17)
        return Header(*_HEADER.unpack_from(data)), data[_HEADER.size:]

    def receive(self):
        return self.receive_with_header()[1]


class StreamPeer:
    """The other end of a stream netdev."""

    def __init__(self, sock):
        sock.settimeout(TIMEOUT)
        self.sock = sock

    def send(self, *frames):
        self.sock.sendall(b"".join(struct.pack(">I", len(data)) + data for data in frames))

    def receive(self):
        return read_exactly(self.sock, int.from_bytes(read_exactly(self.sock, 4), "big"))


def nic(netdev, properties=""):
    """The options of a NIC named "nic", on a netdev named "net"."""
    return ["-netdev", f"{netdev},id=net",
            "-device", f"virtio-net-pci,id=nic,netdev=net,{properties}".rstrip(",")]


# ---- Frames ----

def frame(payload, to=GUEST_MAC, kind=TYPE_TEST, source=PEER_MAC):
    return to + source + struct.pack(">H", kind) + payload


def rarp(mac):
    request = struct.pack(">HHBBH6s4x6s4x", 1, TYPE_IP, 6, 4, 3, mac, mac)
    return frame(request, BROADCAST, TYPE_RARP, mac).ljust(60, b"\0")


def _checksum(data):
    data += bytes(len(data) % 2)
    total = sum(struct.unpack(f">{len(data) // 2}H", data)) % 0xffff
    return struct.pack(">H", 0xffff - total)


def ip_frame(sender, receiver, protocol, segment, checksum_at, **ethernet):
    """IPv4 or IPv6, by the addresses. Fills in the checksum of the TCP or UDP segment."""
    family = socket.AF_INET6 if ":" in receiver else socket.AF_INET
    ends = socket.inet_pton(family, sender) + socket.inet_pton(family, receiver)
    checksum = _checksum(ends + struct.pack(">HH", protocol, len(segment)) + segment)
    segment = segment[:checksum_at] + checksum + segment[checksum_at + 2:]
    if family == socket.AF_INET6:
        header = struct.pack(">IHBB", 6 << 28, len(segment), protocol, 64) + ends
        return frame(header + segment, kind=TYPE_IPV6, **ethernet)
    start = struct.pack(">BxH4xBB", 0x45, 20 + len(segment), 64, protocol)
    return frame(start + _checksum(start + ends) + ends + segment, kind=TYPE_IP, **ethernet)


def first_fragment(sender, receiver, number, data, **ethernet):
    """Of a UDP packet with the id `number`."""
    ends = socket.inet_aton(sender) + socket.inet_aton(receiver)
    start = struct.pack(">BxHHHBB", 0x45, 20 + len(data), number, 0x2000, 64, socket.IPPROTO_UDP)
    return frame(start + _checksum(start + ends) + ends + data, kind=TYPE_IP, **ethernet)


def udp(sender, receiver, data, **ethernet):
    """The ends are (address, port), and `ethernet` goes to frame()."""
    segment = struct.pack(">HHH2x", sender[1], receiver[1], 8 + len(data)) + data
    return ip_frame(sender[0], receiver[0], socket.IPPROTO_UDP, segment, 6, **ethernet)


def tcp(sender, receiver, flags, data=b"", **ethernet):
    header = struct.pack(">HHIIBBH4x", sender[1], receiver[1], 1, 0, 5 << 4, flags, 0xffff)
    return ip_frame(sender[0], receiver[0], socket.IPPROTO_TCP, header + data, 16, **ethernet)


def large_segment(size, mss=1000):
    """A frame with `size` bytes of TCP data, and the header that leaves cutting it to others."""
    data = tcp(("192.0.2.1", 1), ("192.0.2.2", 2), TCP_ACK, os.urandom(size))
    return data, Header(NEEDS_CSUM, GSO_TCPV4, 54, mss, 34, 16)


# ---- The guest ----

class Net:
    """A virtio-net driver, over any transport of lib.virtio."""

    def __init__(self, device):
        self.device = device

    def start(self, features=0, pairs=1, size=None):
        """`pairs` is how many to set up, and has to be all of them with F_MQ."""
        self.device.start(features, 2 * pairs + bool(features & F_CTRL_VQ), size)
        self.mergeable = bool(features & F_MRG_RXBUF)
        self.header_size = 12 if self.mergeable or not self.device.legacy else 10
        self._control = self.device.rings.get(2 * pairs)
        self._posted = [collections.deque() for _ in range(pairs)]
        return self

    @property
    def memory(self):
        return self.device.memory

    @property
    def mac(self):
        return self.device.read_config(0, 6)

    @property
    def status(self):
        return self.device.config(6, "H")

    def rx(self, pair=0):
        return self.device.rings[2 * pair]

    def tx(self, pair=0):
        return self.device.rings[2 * pair + 1]

    def post(self, count=1, size=2048, pair=0):
        for _ in range(count):
            addr = self.memory.alloc(size, pool=pair)
            self._posted[pair].append((addr, self.rx(pair).add([Buffer(addr, size, True)])))
        self.rx(pair).kick()
        return self

    def _take_buffer(self, pair):
        addr, head = self._posted[pair].popleft()
        data = self.memory.read(addr, self.rx(pair).wait(head))
        self.memory.free(addr)
        return data

    def receive_with_header(self, pair=0):
        data = self._take_buffer(pair)
        buffers = data[10] | data[11] << 8 if self.mergeable else 1
        assert len(self.rx(pair).poll()) >= buffers - 1, "a frame was shown in parts"
        data += b"".join(self._take_buffer(pair) for _ in range(buffers - 1))
        return Header(*_HEADER.unpack_from(data)), data[self.header_size:]

    def receive(self, pair=0):
        return self.receive_with_header(pair)[1]

    def receive_matching(self, condition):
        """Skip other frames, and keep the ring as full as it was."""
        while True:
            data = self.receive()
            self.post()
            if condition(data):
                return data

    def arrived(self, pair=0):
        """How many buffers have been used, and not yet taken."""
        return len(self.rx(pair).poll())

    def submit(self, data, header=Header(), pair=0):
        """Offer a frame, with its header in a descriptor of its own. Returns the head."""
        addr = self.memory.put(_HEADER.pack(*header).ljust(self.header_size, b"\0") + data)
        head = self.tx(pair).add([Buffer(addr, self.header_size),
                                  Buffer(addr + self.header_size, len(data))])
        self.tx(pair).kick()
        return head

    def send(self, data, header=Header(), pair=0):
        assert self.tx(pair).wait(self.submit(data, header, pair)) == 0

    def control(self, command, data=b""):
        """Returns OK or ERR."""
        parts = [bytes(command), *([data] if data else [])]
        ack = self.memory.put(b"\xff" * 4)
        head = self._control.add([*(Buffer(self.memory.put(part), len(part)) for part in parts),
                                  Buffer(ack, 4, True)])
        self._control.kick()
        assert self._control.wait(head) == 1
        return self.memory.read(ack, 1)[0]


@contextlib.contextmanager
def unmonitored(directory, *args, **popen):
    """Like a Machine, but with no monitor, for which the sandbox would allow much more."""
    path = directory / "qtest"
    with Process("-accel", "qtest", "-m", "8M", "-qtest-log", "none",
                 "-qtest", f"unix:{path},server=on,wait=off", *args, **popen) as process:
        with contextlib.closing(Qtest(process.connect(path))) as qtest:
            memory = QtestMemory(qtest, 8 * MIB, big_endian=False)
            yield types.SimpleNamespace(process=process, memory=memory, pci=PciBus(qtest, memory))


def pass_descriptor(vm, name, file):
    vm.qmp.send("getfd", {"fdname": name}, [file.fileno()])
    assert vm.qmp.reply() == {"return": {}}


def nic_info(vm, name="nic"):
    return vm.qmp("query-nics", name=name)[0]


def wait_for_drops(vm, direction, count):
    wait_until(lambda: nic_info(vm)[f"{direction}-dropped"] == count, f"{count} dropped frames")
