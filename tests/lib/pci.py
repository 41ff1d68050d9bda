# What firmware and the guest's PCI core do.
# SPDX-License-Identifier: GPL-2.0-or-later
"""PCI enumeration through ports 0xcf8 and 0xcfc, BARs, capabilities and MSI-X."""

from lib.memory import MIB, align_up
from lib.process import wait_until

CONFIG_ADDRESS, CONFIG_DATA = 0xcf8, 0xcfc

VENDOR_ID, COMMAND, STATUS = 0x00, 0x04, 0x06
HEADER_TYPE, BAR0, CAPABILITY_LIST, INTERRUPT_LINE = 0x0e, 0x10, 0x34, 0x3c
PRIMARY_BUS, SECONDARY_BUS, SUBORDINATE_BUS = 0x18, 0x19, 0x1a
IO_BASE, IO_LIMIT, MEMORY_BASE, MEMORY_LIMIT, PREFETCH_BASE = 0x1c, 0x1d, 0x20, 0x22, 0x24

COMMAND_IO, COMMAND_MEMORY, COMMAND_MASTER, COMMAND_INTX_DISABLE = 0x1, 0x2, 0x4, 0x400
STATUS_INTERRUPT, STATUS_CAPABILITIES = 0x08, 0x10
HEADER_BRIDGE, HEADER_MULTIFUNCTION = 0x01, 0x80
BAR_IO, BAR_64BIT = 0x1, 0x4
CAP_VENDOR, CAP_EXPRESS, CAP_MSIX = 0x09, 0x10, 0x11
MSIX_ENABLE, MSIX_MASK_ALL = 0x8000, 0x4000

IO_WINDOW, MEMORY_WINDOW = 0x1000, MIB  # the granularity of a bridge's windows


class Window:
    """Registers at `base` in I/O or memory space: a BAR, or a part of one."""

    def __init__(self, qtest, base, size, is_io=False):
        self.qtest = qtest
        self.base = base
        self.size = size
        self.is_io = is_io

    def part(self, offset, size):
        return Window(self.qtest, self.base + offset, size, self.is_io)

    def read(self, offset, size):
        access = self.qtest.port_in if self.is_io else self.qtest.load
        return access(self.base + offset, size)

    def write(self, offset, size, value):
        access = self.qtest.port_out if self.is_io else self.qtest.store
        access(self.base + offset, size, value)


class Function:
    """One PCI function. `bars` maps the numbers of its assigned BARs to Windows."""

    def __init__(self, root, bus, slot, function):
        self.root = root
        self.address = (bus, slot, function)
        self._selector = 1 << 31 | bus << 16 | slot << 11 | function << 8
        ids = self.read(VENDOR_ID, 4)
        self.vendor, self.device = ids & 0xffff, ids >> 16
        self.bars = {}

    def _data_port(self, offset):
        self.root.qtest.post(f"outl {CONFIG_ADDRESS:#x} {self._selector | offset & 0xfc:#x}")
        return CONFIG_DATA + offset % 4

    def read(self, offset, size):
        return self.root.qtest.port_in(self._data_port(offset), size)

    def write(self, offset, size, value):
        self.root.qtest.port_out(self._data_port(offset), size, value)

    def config_space(self):
        """Its first 256 bytes."""
        return b"".join(self.read(offset, 4).to_bytes(4, "little") for offset in range(0, 256, 4))

    def update(self, offset, size, mask, on):
        """Set or clear the bits of `mask` in a register."""
        self.write(offset, size, self.read(offset, size) & ~mask | (mask if on else 0))

    @property
    def is_bridge(self):
        return self.read(HEADER_TYPE, 1) & ~HEADER_MULTIFUNCTION == HEADER_BRIDGE

    @property
    def intx_asserted(self):
        return bool(self.read(STATUS, 2) & STATUS_INTERRUPT)

    def capabilities(self, wanted):
        """The offsets of its capabilities with this ID."""
        found = []
        has_list = self.read(STATUS, 2) & STATUS_CAPABILITIES
        offset = self.read(CAPABILITY_LIST, 1) if has_list else 0
        while offset:
            header = self.read(offset, 2)
            if header & 0xff == wanted:
                found.append(offset)
            offset = header >> 8
        return found

    def enable(self):
        """Size and place the BARs, and turn on decoding and bus mastering."""
        numbers = iter(range(2 if self.is_bridge else 6))
        for number in numbers:
            register = BAR0 + 4 * number
            self.write(register, 4, 0xffffffff)
            probe = self.read(register, 4)
            if not probe:
                continue
            is_io = bool(probe & BAR_IO)
            mask = probe & (~0x3 if is_io else ~0xf)
            self.bars[number] = self.root.claim(mask & -mask, is_io)
            self.write(register, 4, self.bars[number].base)
            if not is_io and probe & BAR_64BIT:
                self.write(BAR0 + 4 * next(numbers), 4, 0)
        self.write(COMMAND, 2, COMMAND_IO | COMMAND_MEMORY | COMMAND_MASTER)


class Msix:
    """A function's MSI-X table. Each vector is aimed at a word of RAM, where it can be seen."""

    MESSAGE = 0x5a5a0000

    def __init__(self, function):
        self.function = function
        self._memory = function.root.memory
        self.capability, = function.capabilities(CAP_MSIX)
        self.count = (function.read(self.capability + 2, 2) & 0x7ff) + 1
        self.table = self._locate(4, 16 * self.count)
        self.pending_bits = self._locate(8, align_up(self.count, 64) // 8)
        self.mailbox = self._memory.alloc(4 * self.count)

    def _locate(self, field, size):
        where = self.function.read(self.capability + field, 4)
        return self.function.bars[where & 7].part(where & ~7, size)

    def enable(self, on=True):
        self.function.update(self.capability + 2, 2, MSIX_ENABLE, on)

    def mask_all(self, on):
        self.function.update(self.capability + 2, 2, MSIX_MASK_ALL, on)

    def mask(self, vector, on):
        self.table.write(16 * vector + 12, 4, int(on))

    def route(self, vector):
        """Aim a vector at its word, and unmask it."""
        for index, word in enumerate((self.mailbox + 4 * vector, 0, self.MESSAGE | vector, 0)):
            self.table.write(16 * vector + 4 * index, 4, word)

    def pending(self, vector):
        return bool(self.pending_bits.read(vector // 32 * 4, 4) >> vector % 32 & 1)

    def take(self, vector):
        """Whether the vector has fired since the last call."""
        word, = self._memory.unpack("<I", self.mailbox + 4 * vector)
        if word:
            assert word == self.MESSAGE | vector
            self._memory.store16(self.mailbox + 4 * vector, 0)
            self._memory.store16(self.mailbox + 4 * vector + 2, 0)
        return bool(word)

    def wait(self, vector):
        wait_until(lambda: self.take(vector), f"MSI-X vector {vector}")


class PciBus:
    """The hierarchy. `functions` lists all of it, depth first, enabled and with BARs placed."""

    def __init__(self, qtest, memory):
        self.qtest = qtest
        self.memory = memory
        self.enumerate()

    def enumerate(self):
        """Start afresh, as after a system reset."""
        self.functions = []
        self._next = {True: IO_WINDOW, False: 0xc000_0000}
        self._last_bus = 0
        self._scan(0)

    def claim(self, size, is_io):
        base = align_up(self._next[is_io], size)
        self._next[is_io] = base + size
        return Window(self.qtest, base, size, is_io)

    def probe(self, bus, slot, function=0):
        """Enable and return the function at this address, say a hot-plugged one, or None."""
        found = Function(self, bus, slot, function)
        if found.vendor in (0, 0xffff):
            return None
        self.functions = [f for f in self.functions if f.address != found.address] + [found]
        found.enable()
        if found.is_bridge:
            self._open_bridge(found)
        return found

    def at(self, bus, slot, function=0):
        return next(f for f in self.functions if f.address == (bus, slot, function))

    def _scan(self, bus):
        for slot in range(32):
            first = self.probe(bus, slot)
            if first and first.read(HEADER_TYPE, 1) & HEADER_MULTIFUNCTION:
                for function in range(1, 8):
                    self.probe(bus, slot, function)

    def _window_edges(self):
        self._next[True] = align_up(self._next[True], IO_WINDOW)
        self._next[False] = align_up(self._next[False], MEMORY_WINDOW)
        return self._next[True], self._next[False]

    def _open_bridge(self, bridge):
        self._last_bus += 1
        bridge.write(PRIMARY_BUS, 1, bridge.address[0])
        bridge.write(SECONDARY_BUS, 1, self._last_bus)
        bridge.write(SUBORDINATE_BUS, 1, 0xff)
        io_start, memory_start = self._window_edges()
        self._scan(self._last_bus)
        io_end, memory_end = self._window_edges()
        bridge.write(SUBORDINATE_BUS, 1, self._last_bus)
        bridge.write(IO_BASE, 1, io_start >> 8 & 0xf0)
        bridge.write(IO_LIMIT, 1, (io_end - 1) >> 8 & 0xf0)
        bridge.write(MEMORY_BASE, 2, memory_start >> 16 & 0xfff0)
        bridge.write(MEMORY_LIMIT, 2, (memory_end - 1) >> 16 & 0xfff0)
        bridge.write(PREFETCH_BASE, 4, 0xfff0)  # a base above the limit closes the window
