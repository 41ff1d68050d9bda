# A machine without a CPU, driven over the qtest protocol.
# SPDX-License-Identifier: GPL-2.0-or-later
"""The test plays the guest:

    with Machine("-drive", f"if=virtio,format=raw,file={image}") as vm:
        disk = Blk(virtio_pci(vm)).start()
        assert disk.read(0, 512) == bytes(512)

With VIRTLANE=qemu-system-x86_64 the same test runs on QEMU, which checks the test itself.
"""

import collections
import contextlib
import functools
import os
import socket
import tempfile

from lib.memory import KIB, MIB, Memory
from lib.pci import PciBus
from lib.process import TIMEOUT, VIRTLANE, Process
from lib.qmp import Qmp

_SUFFIX = {1: "b", 2: "w", 4: "l", 8: "q"}
_MAX_POSTED = 64
_X86_HLT = b"\xf4"


class Qtest:
    """The protocol. Stores are posted: a later load or sync() waits until they have happened."""

    def __init__(self, sock):
        sock.settimeout(TIMEOUT)
        self.sock = sock
        self._lines = sock.makefile("r")
        self._posted = []
        self._levels = {}
        self._raises = collections.Counter()

    def close(self):
        self._lines.close()
        self.sock.close()

    def _reply(self):
        while True:
            line = self._lines.readline()
            if not line:
                raise ConnectionError("the machine closed the qtest socket")
            words = line.split()
            if words[0] != "IRQ":
                return words
            raised = words[1] == "raise"
            self._levels[int(words[2])] = raised
            self._raises[int(words[2])] += raised

    def sync(self):
        """Send the posted commands, and return the words after the last one's OK."""
        posted, self._posted = self._posted, []
        reply = []
        if posted:
            self.sock.sendall("".join(line + "\n" for line in posted).encode())
        for line in posted:
            reply = self._reply()
            assert reply[0] == "OK", f"{line[:80]}: {' '.join(reply)}"
        return reply[1:]

    def post(self, line):
        if len(self._posted) == _MAX_POSTED:
            self.sync()
        self._posted.append(line)

    def command(self, line):
        self.post(line)
        return self.sync()

    def raw(self, line):
        """Send any line, and return the words of the reply, also of a failure."""
        self.sync()
        self.sock.sendall(line.encode() + b"\n")
        return self._reply()

    def port_in(self, port, size):
        return int(self.command(f"in{_SUFFIX[size]} {port:#x}")[0], 16)

    def port_out(self, port, size, value):
        self.command(f"out{_SUFFIX[size]} {port:#x} {value:#x}")

    def load(self, addr, size):
        """One access of 1, 2, 4 or 8 bytes, in the machine's byte order."""
        return int(self.command(f"read{_SUFFIX[size]} {addr:#x}")[0], 16)

    def store(self, addr, size, value):
        self.command(f"write{_SUFFIX[size]} {addr:#x} {value:#x}")

    def intercept_irqs(self, controller="ioapic"):
        self.command(f"irq_intercept_in {controller}")

    def raised_irqs(self):
        """The set of intercepted lines that are high now."""
        self.load(0, 1)
        return {line for line, high in self._levels.items() if high}

    def irq_count(self, line):
        """How often an intercepted line has gone high."""
        self.load(0, 1)
        return self._raises[line]


class QtestMemory(Memory):
    """Guest RAM. Allocations keep clear of the PC's first megabyte."""

    def __init__(self, qtest, size, big_endian):
        super().__init__(MIB, size)
        self._qtest = qtest
        self._order = "big" if big_endian else "little"

    def _little_endian(self, value):
        return int.from_bytes(value.to_bytes(2, self._order), "little")

    def read(self, addr, size):
        if not size:
            return b""
        return bytes.fromhex(self._qtest.command(f"read {addr:#x} {size:#x}")[0][2:])

    def write(self, addr, data):
        if data:
            self._qtest.post(f"write {addr:#x} {len(data):#x} 0x{data.hex()}")

    def fill(self, addr, size, byte):
        if size:
            self._qtest.post(f"memset {addr:#x} {size:#x} {byte:#x}")

    def load16(self, addr):
        return self._little_endian(self._qtest.load(addr, 2))

    def store16(self, addr, value):
        self._qtest.store(addr, 2, self._little_endian(value))


def is_qemu(program=None):
    return os.path.basename(program or VIRTLANE).startswith("qemu-")


def _accelerator(program, directory):
    if not is_qemu(program):
        return ["-accel", "qtest"]
    # Distributions build QEMU without the qtest accelerator, so give it a CPU that only halts.
    with open(f"{directory}/halt.rom", "wb") as rom:
        rom.write(_X86_HLT * 64 * KIB)
    return ["-accel", "tcg", "-bios", rom.name]


class Machine:
    """A running machine, with `process`, `qtest`, `qmp`, `memory` and `pci`."""

    def __init__(self, *args, ram_mib=128, program=None, **popen):
        self.ram_size = ram_mib * MIB
        with contextlib.ExitStack() as stack:
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="qtest"))
            listeners = [stack.enter_context(self._listen(f"{directory}/{name}"))
                         for name in ("qtest", "qmp")]
            # Hanging up may end the machine, so the sockets are closed after it has stopped.
            sockets = stack.enter_context(contextlib.ExitStack())
            self.process = stack.enter_context(Process(
                "-nodefaults", "-display", "none", "-m", f"{ram_mib}M",
                *_accelerator(program, directory), "-qtest-log", "none",
                "-qtest", f"unix:{directory}/qtest", "-qmp", f"unix:{directory}/qmp",
                *args, program=program, **popen))
            self.qtest = Qtest(self._accept(listeners[0]))
            sockets.callback(self.qtest.close)
            self.qmp = sockets.enter_context(Qmp(self._accept(listeners[1])))
            self._stack = stack.pop_all()
        big_endian = any(str(arg).startswith(("s390", "type=s390")) for arg in args)
        self.memory = QtestMemory(self.qtest, self.ram_size, big_endian)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        return self._stack.__exit__(*error)

    def close(self):
        self._stack.close()

    @staticmethod
    def _listen(path):
        listener = socket.create_server(path, family=socket.AF_UNIX)
        listener.settimeout(0.05)
        return listener

    def _accept(self, listener):
        def attempt():
            with contextlib.suppress(TimeoutError):
                return listener.accept()[0]
        return self.process.wait_until(attempt, f"connecting to {listener.getsockname()}")

    @functools.cached_property
    def pci(self):
        """The PCI hierarchy, enumerated on first use."""
        return PciBus(self.qtest, self.memory)
