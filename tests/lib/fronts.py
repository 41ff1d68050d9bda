# Every way to a disk, behind one interface.
# SPDX-License-Identifier: GPL-2.0-or-later
"""A front hot-plugs a device or an export into a qtest machine, and is its driver.

    plug(node)             which is add(node) in the monitor, and then connect()
    unplug()               does not wait for requests
    start()                after plug() and reset(); forgets all requests
    reset(), reconnect()   requests need not complete after the first, and must after the second
    sectors()
    submit(op, sector, count, data, fua)

An op is "read", "write", "zero", "unmap" (zeroes that may free space), "discard" or "flush".
A request has `done` and then outcome(): the data, or FAILED, or RETRY if it was turned away.
"""

import contextlib
import socket

import nbd

from lib import blk, scsi, vhost_user
from lib.blk import SECTOR, Blk
from lib.memory import MIB, Memory
from lib.process import wait_until
from lib.qtest import QtestMemory
from lib.scsi import Scsi, cdb10
from lib.virtio import ModernPci
from lib.x86 import ACPI_EJECT

FAILED, RETRY = object(), object()
QUEUES = 4
_RING_SIZE = 64
_RAM_START, _RAM_SIZE = 16 * MIB, 4 * MIB


class Front:
    """`number` is unique in the machine. `policy` is for rerror and werror."""

    has_fua = is_export = True

    def __init__(self, vm, number, directory, rng, policy="report"):
        self.vm, self.qmp, self.number, self.rng = vm, vm.qmp, number, rng
        self.id = f"front{number}"
        self.socket = directory / f"{self.id}.sock"
        self.policies = {"rerror": policy, "werror": policy}
        self.holds = policy == "stop"
        self.stops = 0

    def plug(self, node):
        self.add(node)
        self.connect()

    def connect(self):
        pass

    def resume(self):
        if self.holds and self.qmp("query-status")["status"] == "io-error":
            self.stops += 1
            self.qmp("cont")

    def wait(self, request):
        wait_until(lambda: self.resume() or request.done, "a request")
        return request

    def reconnect(self):
        self.qmp("stop")
        self.qmp("cont")

    def _remove_export(self):
        self.qmp("block-export-del", id=self.id, mode="hard")
        wait_until(lambda: all(entry["id"] != self.id for entry in self.qmp("query-block-exports")),
                   "the export to go")


class _Request:
    def __init__(self, request, outcome):
        self._request, self._outcome = request, outcome

    @property
    def done(self):
        return self._request.done

    def outcome(self):
        return self._outcome(self._request.wait())


# ---- Drivers, over `transport` ----

class _BlkDriver(Front):
    has_fua = False

    def start(self):
        self.disk = Blk(self.transport).start(QUEUES, _RING_SIZE, self.rng.random() < 0.5)

    def reset(self):
        self.transport.reset()

    def sectors(self):
        return self.disk.config("capacity")

    def submit(self, op, sector=0, count=0, data=b"", fua=False):
        kind, data = {
            "read": (blk.T_IN, b""), "write": (blk.T_OUT, data), "flush": (blk.T_FLUSH, b""),
            "zero": (blk.T_WRITE_ZEROES, blk.extent(sector, count)),
            "unmap": (blk.T_WRITE_ZEROES, blk.extent(sector, count, blk.UNMAP)),
            "discard": (blk.T_DISCARD, blk.extent(sector, count)),
        }[op]
        read = count * SECTOR * (op == "read")
        cut = self.rng.randrange(1, count * SECTOR) if op in ("read", "write") else 0
        layout = ([blk.HEADER_SIZE], [cut, read + 1 - cut]) if read else \
            ([blk.HEADER_SIZE + cut, len(data) - cut], [1])
        request = self.disk.submit(kind, sector, data, read, self.rng.randrange(QUEUES),
                                   layout=layout if cut and self.rng.random() < 0.3 else None)
        return _Request(request, lambda done: done.data if done.status == blk.S_OK else FAILED)


class _ScsiDriver(Front):
    def start(self):
        host = Scsi(self.transport).start(QUEUES, _RING_SIZE, self.rng.random() < 0.5)
        self.unit = host.unit().settle()

    def reset(self):
        if self.rng.random() < 0.5:
            assert self.wait(self.unit.start_managing(scsi.LUN_RESET)).reply[0] == scsi.S_OK
        self.transport.reset()

    def sectors(self):
        return self.unit.settle().capacity()[0]

    @staticmethod
    def _outcome(command):
        if (command.response, command.status) == (scsi.S_OK, scsi.GOOD):
            return command.data
        return RETRY if (command.sense or 0) >> 16 == scsi.UNIT_ATTENTION else FAILED

    def submit(self, op, sector=0, count=0, data=b"", fua=False):
        command = {
            "read": (cdb10(scsi.READ_10, sector, count),),
            "write": (cdb10(scsi.WRITE_10, sector, count, scsi.FUA * fua), data),
            "flush": (cdb10(scsi.SYNCHRONIZE_CACHE),),
            "zero": (cdb10(scsi.WRITE_SAME_10, sector, count), bytes(SECTOR)),
            "unmap": (cdb10(scsi.WRITE_SAME_10, sector, count, 0x08), bytes(SECTOR)),
            "discard": scsi.unmap((sector, count)),
        }[op]
        return _Request(self.unit.submit(*command, read=count * SECTOR * (op == "read"),
                                         queue=self.rng.randrange(QUEUES)), self._outcome)


# ---- The machine ----

class _Ram(QtestMemory):
    """A part of guest RAM, cleared, so that a long test can use it again and again."""

    def __init__(self, qtest, start):
        super().__init__(qtest, 0, big_endian=False)
        Memory.__init__(self, start, start + _RAM_SIZE)
        self.fill(start, _RAM_SIZE, 0)


class _OnMachine(Front):
    _present = is_export = False

    def _add_function(self, driver, name, **options):
        self.slot = 8 + self.number
        self.qmp("device_add", {"disable-legacy": "on"}, driver=driver,
                 id=name, addr=f"{self.slot:x}", packed=True, **options)
        self.transport, self._present = None, True

    def connect(self):
        self.transport = self.transport or ModernPci(self.vm.pci.probe(0, self.slot))

    def start(self):
        self.transport.reset()
        self.resume()
        self.transport.memory = _Ram(self.vm.qtest, _RAM_START + self.number * _RAM_SIZE)
        super().start()


class MachineBlk(_OnMachine, _BlkDriver):
    def add(self, node):
        self._add_function("virtio-blk-pci", self.id, drive=node, **self.policies)

    def unplug(self):
        self.qmp("device_del", id=self.id)
        self.vm.qtest.port_out(ACPI_EJECT, 4, self.slot)
        self.qmp.wait_event("DEVICE_DELETED", {"device": self.id})


class MachineScsi(_OnMachine, _ScsiDriver):
    def add(self, node):
        if not self._present:
            self._add_function("virtio-scsi-pci", f"{self.id}-hba")
        self.resume()  # an address is not free while commands for it are held
        self.qmp("device_add", driver="scsi-hd", id=self.id, bus=f"{self.id}-hba.0", drive=node,
                 **self.policies)

    def unplug(self):
        self.qmp("device_del", id=self.id)
        self.qmp.wait_event("DEVICE_DELETED", {"device": self.id})


# ---- Exports ----

class _OnVhostUser(Front):
    def add(self, node):
        self.qmp("block-export-add", {"node-name": node}, type=self.type, id=self.id, writable=True,
                 addr={"type": "unix", "path": str(self.socket)}, **self.policies)

    def connect(self):
        self.transport = vhost_user.Frontend(self.socket, protocol=self.protocol)

    def unplug(self):
        self._remove_export()
        self.transport.close()

    def reconnect(self):
        self.transport.reconnect(self.socket)


class ExportBlk(_OnVhostUser, _BlkDriver):
    type, protocol = "vhost-user-blk", vhost_user.USUAL_PROTOCOL & ~vhost_user.P_BACKEND_REQ


class ExportScsi(_OnVhostUser, _ScsiDriver):
    type, protocol = "vhost-user-scsi", vhost_user.USUAL_PROTOCOL & ~vhost_user.P_CONFIG


class _NbdRequest:
    def __init__(self, handle, call, *args, flags=0, buffer=None):
        self._handle, self._buffer, self._error = handle, buffer, None
        self._cookie = call(*args, flags=flags)

    @property
    def done(self):
        with contextlib.suppress(nbd.Error):
            while self._handle.aio_in_flight() and self._handle.poll(0):
                pass
        try:
            if self._cookie and self._handle.aio_command_completed(self._cookie):
                self._cookie = None
        except nbd.Error as error:
            self._cookie, self._error = None, error
        return not self._cookie

    def outcome(self):
        return FAILED if self._error else self._buffer.to_bytearray() if self._buffer else b""


class ExportNbd(Front):
    """One for each machine. A reset is a client that vanishes."""

    def add(self, node):
        self._node = node
        if not self.socket.exists():
            self.qmp("nbd-server-start", addr={"type": "unix", "data": {"path": str(self.socket)}})
        self.qmp("block-export-add", {"node-name": node}, type="nbd", id=self.id, name="",
                 writable=True)

    def unplug(self):
        self._remove_export()
        self.qmp("nbd-server-stop")

    def start(self):
        self.handle = nbd.NBD()
        self.handle.connect_unix(str(self.socket))

    def reset(self):
        with socket.fromfd(self.handle.aio_get_fd(), socket.AF_UNIX, socket.SOCK_STREAM) as sock:
            sock.shutdown(socket.SHUT_RDWR)
        self.unplug()  # nothing else tells when the old client's writes have ended
        self.plug(self._node)

    def sectors(self):
        self.start()
        return self.handle.get_size() // SECTOR

    def submit(self, op, sector=0, count=0, data=b"", fua=False):
        handle, offset, size = self.handle, sector * SECTOR, count * SECTOR
        if op == "read":
            buffer = nbd.Buffer(size)
            return _NbdRequest(handle, handle.aio_pread, buffer, offset, buffer=buffer)
        call, *args = {
            "write": (handle.aio_pwrite, data, offset), "flush": (handle.aio_flush,),
            "zero": (handle.aio_zero, size, offset), "unmap": (handle.aio_zero, size, offset),
            "discard": (handle.aio_trim, size, offset),
        }[op]
        flags = nbd.CMD_FLAG_FUA * fua | nbd.CMD_FLAG_NO_HOLE * (op == "zero")
        return _NbdRequest(handle, call, *args, flags=flags)


FRONTS = {"blk": MachineBlk, "scsi": MachineScsi, "export-blk": ExportBlk,
          "export-scsi": ExportScsi, "export-nbd": ExportNbd}
