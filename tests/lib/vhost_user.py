# A vhost-user frontend for tests.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Connection is the wire; Frontend is a virtio transport over it that behaves as QEMU does.

    with Frontend(path) as frontend:
        disk = Blk(frontend).start(queues=4)
"""

import contextlib
import enum
import mmap
import os
import socket
import struct

from lib import virtio
from lib.memory import PAGE, SharedMemory
from lib.process import TIMEOUT, wait_until
from lib.ring import PackedRing

Msg = enum.IntEnum("Msg", """
    GET_FEATURES SET_FEATURES SET_OWNER RESET_OWNER SET_MEM_TABLE SET_LOG_BASE SET_LOG_FD
    SET_VRING_NUM SET_VRING_ADDR SET_VRING_BASE GET_VRING_BASE SET_VRING_KICK SET_VRING_CALL
    SET_VRING_ERR GET_PROTOCOL_FEATURES SET_PROTOCOL_FEATURES GET_QUEUE_NUM SET_VRING_ENABLE
    SEND_RARP NET_SET_MTU SET_BACKEND_REQ_FD IOTLB_MSG SET_VRING_ENDIAN GET_CONFIG SET_CONFIG
    CREATE_CRYPTO_SESSION CLOSE_CRYPTO_SESSION POSTCOPY_ADVISE POSTCOPY_LISTEN POSTCOPY_END
    GET_INFLIGHT_FD SET_INFLIGHT_FD GPU_SET_SOCKET RESET_DEVICE VRING_KICK GET_MAX_MEM_SLOTS
    ADD_MEM_REG REM_MEM_REG SET_STATUS GET_STATUS""")
BACKEND_CONFIG_CHANGE = 2

VERSION, REPLY, NEED_REPLY = 1, 4, 8
NO_FD = 1 << 8
VRING_F_LOG = 1

F_LOG_ALL = 1 << 26
F_PROTOCOL_FEATURES = 1 << 30

P_MQ = 1 << 0
P_LOG_SHMFD = 1 << 1
P_REPLY_ACK = 1 << 3
P_BACKEND_REQ = 1 << 5
P_CONFIG = 1 << 9
P_INFLIGHT_SHMFD = 1 << 12
P_RESET_DEVICE = 1 << 13
P_MEM_SLOTS = 1 << 15
USUAL_PROTOCOL = (P_MQ | P_LOG_SHMFD | P_REPLY_ACK | P_BACKEND_REQ | P_CONFIG | P_INFLIGHT_SHMFD
                  | P_RESET_DEVICE | P_MEM_SLOTS)

HEADER = struct.Struct("<III")
INFLIGHT = struct.Struct("<QQHH4x")
PACKED_START = 0x8000_8000  # both indices 0, both wrap counters 1


def u64(value):
    return struct.pack("<Q", value)


def vring_state(index, value):
    return struct.pack("<II", index, value)


def region_entry(region):
    return struct.pack("<4Q", region.gpa, region.size, region.user, region.offset)


class Connection:
    """Messages on a connected socket, or on a new connection to a path."""

    def __init__(self, peer):
        if isinstance(peer, (str, os.PathLike)):
            path, peer = peer, socket.socket(socket.AF_UNIX)
            peer.connect(str(path))
        peer.settimeout(TIMEOUT)
        self.sock = peer
        self.acks = False  # REPLY_ACK has been negotiated

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.sock.close()

    def send(self, request, payload=b"", fds=(), flags=VERSION, size=None):
        head = HEADER.pack(request, flags, len(payload) if size is None else size)
        socket.send_fds(self.sock, [head + payload], list(fds))

    def _exactly(self, size):
        data, fds = b"", []
        while len(data) < size:
            part, more, _, _ = socket.recv_fds(self.sock, size - len(data), 8)
            if not part:
                raise ConnectionError("the backend closed the connection")
            data += part
            fds += more
        return data, fds

    def receive(self):
        """Return the next message as (request, flags, payload, descriptors)."""
        head, fds = self._exactly(HEADER.size)
        request, flags, size = HEADER.unpack(head)
        return request, flags, self._exactly(size)[0], fds

    def reply(self, request):
        answered, flags, payload, fds = self.receive()
        assert (answered, flags & ~NEED_REPLY) == (request, VERSION | REPLY)
        return payload, fds

    def call(self, request, payload=b"", fds=()):
        """Send a message that has a reply of its own, and return the reply's payload."""
        self.send(request, payload, fds)
        return self.reply(request)[0]

    def get(self, request):
        return struct.unpack("<Q", self.call(request))[0]

    def set(self, request, payload=b"", fds=()):
        """Send a message that has no reply of its own; under REPLY_ACK, expect success."""
        self.send(request, payload, fds, VERSION | (NEED_REPLY if self.acks else 0))
        if self.acks:
            assert self.reply(request)[0] == u64(0), f"{Msg(request).name} failed"

    def wait_closed(self):
        """Wait until the backend hangs up, and return what it sent first."""
        data = b""
        with contextlib.suppress(ConnectionResetError):
            while part := self.sock.recv(PAGE):
                data += part
        return data

    def hang_up(self):
        """Leave, and wait until the backend has noticed."""
        self.sock.shutdown(socket.SHUT_WR)
        self.wait_closed()


class EventFd:
    def __init__(self):
        self.fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def __del__(self):
        os.close(self.fd)

    def signal(self):
        os.eventfd_write(self.fd, 1)

    def take(self):
        """The number of signals since the last call."""
        try:
            return os.eventfd_read(self.fd)
        except BlockingIOError:
            return 0


def fill_up(fd):
    """Leave an eventfd so that a write to it waits."""
    os.set_blocking(fd, False)
    with contextlib.suppress(BlockingIOError):
        os.eventfd_read(fd)
    os.eventfd_write(fd, (1 << 64) - 2)
    os.set_blocking(fd, True)


class Vring:
    """What the frontend keeps for one queue."""

    def __init__(self):
        self.kick, self.call, self.err = EventFd(), EventFd(), EventFd()
        self.base = None
        self.started = False


class SharedFile:
    """The dirty log or the inflight region."""

    def __init__(self, fd, size, offset=0):
        self.fd = fd
        self.size = size
        self.offset = offset
        self.view = memoryview(mmap.mmap(fd, offset + size))[offset:]

    def __del__(self):
        os.close(self.fd)


class Frontend(virtio.Transport):
    """Rings start at DRIVER_OK and stop at a reset. `protocol` limits the protocol features."""

    def __init__(self, peer, memory=None, protocol=USUAL_PROTOCOL, queue_size=128):
        super().__init__(memory or SharedMemory())
        self.queue_size = queue_size
        self.vrings = {}
        self.inflight = None
        self.claimed_queue_size = None  # for the inflight region, in place of the rings' size
        self.log = None
        self.backend_channel = None
        self._wanted_protocol = protocol
        self._status = 0
        self._connect(peer)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.conn.close()
        if self.backend_channel:
            self.backend_channel.close()

    def _connect(self, peer):
        self.conn = conn = Connection(peer)
        self._offered = conn.get(Msg.GET_FEATURES)
        self.protocol = conn.get(Msg.GET_PROTOCOL_FEATURES) & self._wanted_protocol
        conn.set(Msg.SET_PROTOCOL_FEATURES, u64(self.protocol))
        conn.acks = bool(self.protocol & P_REPLY_ACK)
        if self.protocol & P_BACKEND_REQ:
            ours, theirs = socket.socketpair()
            with theirs:
                conn.set(Msg.SET_BACKEND_REQ_FD, fds=[theirs.fileno()])
            self.backend_channel = Connection(ours)
        conn.set(Msg.SET_OWNER)
        self._memory_sent = False

    def reconnect(self, peer):
        """Go on with a new backend after the old one has died, submitting nothing again."""
        self.close()
        self._connect(peer)
        for index, vring in self.vrings.items():
            # A packed ring's position cannot be read from memory, so its base stays stale.
            if not isinstance(self.rings[index], PackedRing):
                vring.base = self.rings[index].device_idx()
        self.resume()

    def migrate(self, peer):
        """After pause(): go on with another backend, which has only the rings' bases to go by."""
        self.close()
        self.log = self.inflight = None
        self._connect(peer)
        self.resume()

    # The transport

    @property
    def status(self):
        return self._status

    @status.setter
    def status(self, value):
        old, self._status = self._status, value
        if not value:
            self.pause()
            self.vrings = {}
            self.inflight = None
        elif value & ~old & virtio.DRIVER_OK:
            self.resume()

    def offered_features(self):
        return self._offered

    def write_features(self, features):
        extra = F_PROTOCOL_FEATURES | (F_LOG_ALL if self.log else 0)
        self.conn.set(Msg.SET_FEATURES, u64(features | extra))

    def max_queue_size(self, index):
        return self.queue_size

    def enable_queue(self, index, ring):
        self.vrings[index] = Vring()
        self.vrings[index].base = PACKED_START if isinstance(ring, PackedRing) else ring.used_idx

    def notify(self, index):
        self.vrings[index].kick.signal()

    def read_config(self, offset, size):
        # Some backends serve only offset 0.
        reply = self.conn.call(Msg.GET_CONFIG,
                               struct.pack("<III", 0, offset + size, 0) + bytes(offset + size))
        return reply[12 + offset:]

    def write_config(self, offset, data):
        self.conn.set(Msg.SET_CONFIG, struct.pack("<III", offset, len(data), 0) + data)

    def take_interrupt(self, index):
        return bool(self.vrings[index].call.take())

    def wait_interrupt(self, index):
        wait_until(lambda: self.take_interrupt(index), f"the interrupt of queue {index}")

    def wait_config_interrupt(self):
        request, flags, _, _ = self.backend_channel.receive()
        assert request == BACKEND_CONFIG_CHANGE
        if flags & NEED_REPLY:
            self.backend_channel.send(request, u64(0), flags=VERSION | REPLY)

    # Memory

    def set_mem_table(self):
        regions = self.memory.regions
        self.conn.set(Msg.SET_MEM_TABLE, u64(len(regions)) + b"".join(map(region_entry, regions)),
                      [region.fd for region in regions])

    def _send_region(self, region):
        self.conn.set(Msg.ADD_MEM_REG, u64(0) + region_entry(region), [region.fd])

    def add_region(self, region):
        self.memory.regions.append(region)
        if self.protocol & P_MEM_SLOTS:
            self._send_region(region)
        else:
            self.set_mem_table()

    def remove_region(self, region):
        self.memory.regions.remove(region)
        if self.protocol & P_MEM_SLOTS:
            self.conn.set(Msg.REM_MEM_REG, u64(0) + region_entry(region))
        else:
            self.set_mem_table()

    def send_memory(self):
        """Describe guest memory, once for each connection."""
        if self._memory_sent:
            return
        self._memory_sent = True
        if self.protocol & P_MEM_SLOTS:
            for region in self.memory.regions:
                self._send_region(region)
        else:
            self.set_mem_table()

    # Rings

    def send_inflight(self):
        """Hand the inflight region to the backend, after asking for one if there is none."""
        shape = (max(self.rings) + 1,
                 self.claimed_queue_size or max(ring.size for ring in self.rings.values()))
        if not self.inflight:
            self.conn.send(Msg.GET_INFLIGHT_FD, INFLIGHT.pack(0, 0, *shape))
            payload, (fd,) = self.conn.reply(Msg.GET_INFLIGHT_FD)
            self.inflight = SharedFile(fd, *INFLIGHT.unpack_from(payload)[:2])
        self.conn.set(Msg.SET_INFLIGHT_FD,
                      INFLIGHT.pack(self.inflight.size, self.inflight.offset, *shape),
                      [self.inflight.fd])

    def send_ring_address(self, index):
        ring, user = self.rings[index], self.memory.user_address
        self.conn.set(Msg.SET_VRING_ADDR, struct.pack(
            "<II4Q", index, VRING_F_LOG if self.log else 0,
            user(ring.desc), user(ring.device), user(ring.driver), ring.device))

    def start_ring(self, index, enable=True):
        vring = self.vrings[index]
        self.conn.set(Msg.SET_VRING_NUM, vring_state(index, self.rings[index].size))
        self.conn.set(Msg.SET_VRING_BASE, vring_state(index, vring.base))
        self.send_ring_address(index)
        self.conn.set(Msg.SET_VRING_KICK, u64(index), [vring.kick.fd])
        self.conn.set(Msg.SET_VRING_CALL, u64(index), [vring.call.fd])
        self.conn.set(Msg.SET_VRING_ERR, u64(index), [vring.err.fd])
        vring.started = True
        if enable:
            self.enable_ring(index, True)
        vring.kick.signal()

    def enable_ring(self, index, on):
        self.conn.set(Msg.SET_VRING_ENABLE, vring_state(index, on))

    def stop_ring(self, index):
        """GET_VRING_BASE. The ring will start again from the base that is returned."""
        vring = self.vrings[index]
        reply = self.conn.call(Msg.GET_VRING_BASE, vring_state(index, 0))
        answered, vring.base = struct.unpack("<II", reply)
        assert answered == index
        vring.started = False
        return vring.base

    def prepare(self):
        """Send all that comes before the rings."""
        self.write_features(self.features)
        if self.protocol & P_INFLIGHT_SHMFD and self.rings:
            self.send_inflight()
        self.send_memory()
        if self.log:
            self._send_log()

    def resume(self):
        """Start every ring, as at DRIVER_OK and at QEMU's `cont`."""
        self.prepare()
        for index in self.vrings:
            self.start_ring(index)

    def pause(self):
        """Stop every ring, as at QEMU's `stop`."""
        for index, vring in self.vrings.items():
            if vring.started:
                self.stop_ring(index)

    # The dirty log

    def _send_log(self):
        self.conn.call(Msg.SET_LOG_BASE, u64(self.log.size) + u64(0), [self.log.fd])

    def _announce_logging(self):
        self.write_features(self.features)
        for index, vring in self.vrings.items():
            if vring.started:
                self.send_ring_address(index)

    def start_logging(self, size=None):
        """Begin a migration, with a log of `size` bytes; by default it covers all memory."""
        size = size or -(-max(r.gpa + r.size for r in self.memory.regions) // (64 * PAGE)) * 8
        fd = os.memfd_create("dirty-log")
        os.ftruncate(fd, size)
        self.log = SharedFile(fd, size)
        self._send_log()
        self._announce_logging()

    def stop_logging(self):
        self.log = None
        self._announce_logging()

    def dirty_pages(self):
        """The numbers of the pages that the log marks."""
        return {8 * at + bit for at, byte in enumerate(self.log.view) if byte
                for bit in range(8) if byte >> bit & 1}
