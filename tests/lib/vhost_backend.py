# Backends for the machine's vhost-user devices.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Real daemons that can be killed and restarted, and a mock that misbehaves on request."""

import contextlib
import os
import signal
import socket
import struct
import threading

import pytest

from lib import blk, virtio
from lib import vhost_user as vu
from lib.process import Process, wait_until
from lib.qmp import Qmp
from lib.qtest import Machine
from lib.vhost_user import Msg

STORAGE_DAEMON = "qemu-storage-daemon"

every_backend_and_layout = pytest.mark.parametrize(
    "program, packed", [(None, False), (None, True), (STORAGE_DAEMON, False)],
    ids=["virtlane-split", "virtlane-packed", "storage-daemon"])


def shared_ram(mib=128):
    return ["-object", f"memory-backend-memfd,id=mem,size={mib}M,share=on",
            "-machine", "memory-backend=mem"]


def vhost_user_device(path, device="vhost-user-blk-pci", chardev="reconnect-ms=10", name="disk"):
    driver, _, options = device.partition(",")
    return ["-chardev", f"socket,id={name}-chr,path={path},{chardev}".rstrip(","),
            "-device", f"{driver},id={name},chardev={name}-chr,{options}".rstrip(",")]


class VhostMachine(Machine):
    """Four vCPUs and one vhost-user device, "disk", whose transport is `device`."""

    def __init__(self, path, *args, device="vhost-user-blk-pci", chardev="reconnect-ms=10"):
        super().__init__("-smp", "4", *shared_ram(), *vhost_user_device(path, device, chardev),
                         *args)

    @property
    def device(self):
        return virtio.virtio_pci(self)


class Daemon:
    """virtlane, or qemu-storage-daemon, with the node "d0" exported on `path`."""

    def __init__(self, path, node, export="", program=None, kind="vhost-user-blk"):
        self.path = path
        self._node = node if isinstance(node, str) else f"file,filename={node}"
        self._program = program
        self._kind = kind
        self.process = None
        self.start(export)

    def start(self, export=""):
        self.process = Process(
            "--blockdev", f"{self._node},node-name=d0",
            "--chardev", f"socket,id=m,path={self.path}.qmp,server=on,wait=off",
            "--monitor", "chardev=m",
            "--export", f"type={self._kind},id=e,node-name=d0,writable=on,addr.type=unix,"
                        f"addr.path={self.path},{export}".rstrip(","), program=self._program)
        self.process.wait_for_socket(self.path)

    def qmp(self, *args, **arguments):
        with Qmp(self.process.connect(f"{self.path}.qmp")) as monitor:
            return monitor(*args, **arguments)

    @contextlib.contextmanager
    def frozen(self):
        os.kill(self.process.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)
        try:
            yield
        finally:
            os.kill(self.process.pid, signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.__exit__(*error)


class MockBackend:
    """Answers as a vhost-user-blk backend would, but never looks at a ring.

    `faults` maps a request to a function of the socket, which runs in place of the answer.
    `seen` lists the (request, payload) pairs of all connections.
    """

    def __init__(self, path, faults=None, queues=8, connect=False):
        self.path = path
        self.faults = faults or {}
        self.queues = queues
        self.features = (virtio.F_VERSION_1 | virtio.F_RING_PACKED | vu.F_PROTOCOL_FEATURES
                         | vu.F_LOG_ALL | blk.F_MQ | blk.F_FLUSH | blk.F_CONFIG_WCE)
        self.protocol = vu.P_MQ | vu.P_REPLY_ACK | vu.P_CONFIG | vu.P_BACKEND_REQ | vu.P_LOG_SHMFD
        self.config = bytearray(256)
        self.seen = []
        self.fds = {}  # the last descriptor that came with each request
        self.bases = {}  # by ring
        self._peer = None
        self._listener = None
        if connect:
            self._peer = vu.Connection(path)
        else:
            self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        self._thread = threading.Thread(target=self._serve if connect else self._accept)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
        self.hang_up()
        self._thread.join()
        if self._listener:
            self._listener.close()
        for fd in self.fds.values():
            os.close(fd)

    def hang_up(self):
        with contextlib.suppress(OSError, AttributeError):
            self._peer.sock.shutdown(socket.SHUT_RDWR)

    def payloads(self, request):
        return [payload for seen, payload in self.seen if seen == request]

    def wait_for(self, request, count=1):
        wait_until(lambda: len(self.payloads(request)) >= count, f"{count} x {request.name}")

    def channel(self):
        return vu.Connection(socket.socket(fileno=os.dup(self.fds[Msg.SET_BACKEND_REQ_FD])))

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self._peer = vu.Connection(self._listener.accept()[0])
                self._serve()

    def _serve(self):
        with self._peer, contextlib.suppress(OSError):
            while True:
                request, flags, payload, fds = self._peer.receive()
                for fd in fds:
                    if request in self.fds:
                        os.close(self.fds[request])
                    self.fds[request] = fd
                self.seen.append((request, payload))
                if request in self.faults:
                    self.faults[request](self._peer.sock)
                elif (reply := self._answer(request, payload)) or flags & vu.NEED_REPLY:
                    self._peer.send(request, reply or vu.u64(0), flags=vu.VERSION | vu.REPLY)

    def _answer(self, request, payload):
        if request in (Msg.GET_CONFIG, Msg.SET_CONFIG):
            offset, size = struct.unpack_from("<II", payload)
            if request == Msg.GET_CONFIG:
                return payload[:12] + self.config[offset:offset + size]
            self.config[offset:offset + size] = payload[12:]
        elif request == Msg.SET_VRING_BASE:
            self.bases.update([struct.unpack("<II", payload)])
        elif request == Msg.GET_VRING_BASE:
            index, _ = struct.unpack("<II", payload)
            return vu.vring_state(index, self.bases.get(index, 0))
        number = {Msg.GET_FEATURES: self.features, Msg.GET_PROTOCOL_FEATURES: self.protocol,
                  Msg.GET_QUEUE_NUM: self.queues, Msg.SET_LOG_BASE: 0}.get(request)
        return None if number is None else vu.u64(number)
