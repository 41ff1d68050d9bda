# Guest memory as a test's driver sees it.
# SPDX-License-Identifier: GPL-2.0-or-later
"""An allocator over guest-physical addresses, and guest memory made of memfds."""

import collections
import mmap
import os
import struct

KIB = 1 << 10
MIB = 1 << 20
PAGE = 4096


def align_up(value, alignment):
    return -(-value // alignment) * alignment


class Memory:
    """Subclasses supply read(), write(), and load16() and store16(), which must not tear."""

    def __init__(self, start, end):
        self._next = start
        self._end = end
        self._free = collections.defaultdict(list)
        self._shapes = {}

    def alloc(self, size, align=16, pool=None):
        """Return the address of `size` zeroed bytes. Once freed, they are reused in their `pool`.

        ThreadSanitizer cannot see what a driver waits for, so it takes a buffer that moves from
        one queue to another for a race between their threads.
        """
        shape = (max(16, 1 << (size - 1).bit_length()), align, pool)
        if self._free[shape]:
            addr = self._free[shape].pop()
            self.fill(addr, size, 0)
        else:
            addr = align_up(self._next, align)
            self._next = addr + shape[0]
            assert self._next <= self._end, "the test has used up guest memory"
        self._shapes[addr] = shape
        return addr

    def free(self, addr):
        self._free[self._shapes.pop(addr)].append(addr)

    def put(self, data, align=16, pool=None):
        """Copy data into a new allocation and return its address."""
        addr = self.alloc(len(data), align, pool)
        self.write(addr, data)
        return addr

    def fill(self, addr, size, byte):
        self.write(addr, bytes([byte]) * size)

    def unpack(self, layout, addr):
        return struct.unpack(layout, self.read(addr, struct.calcsize(layout)))


class Region:
    """`size` bytes at `offset` of a new memfd, which the guest sees at `gpa`."""

    def __init__(self, gpa, size, offset=0):
        self.gpa = gpa
        self.size = size
        self.offset = offset
        # The frontend's own address of the region. Neighbours in the guest are far apart here,
        # so a backend that confuses the two address spaces fails.
        self.user = 0x7000_0000_0000 + 2 * gpa
        self.fd = os.memfd_create("guest-ram")
        os.ftruncate(self.fd, offset + size)
        self.view = memoryview(mmap.mmap(self.fd, offset + size))[offset:]

    def __del__(self):
        os.close(self.fd)


class SharedMemory(Memory):
    """Memory that another process can map. alloc() draws on the first region only."""

    def __init__(self, *regions):
        self.regions = list(regions) or [Region(0, 64 * MIB)]
        first = self.regions[0]
        super().__init__(first.gpa + PAGE, first.gpa + first.size)

    def _region(self, addr):
        return next(r for r in self.regions if r.gpa <= addr < r.gpa + r.size)

    def _pieces(self, addr, size):
        while size:
            region = self._region(addr)
            piece = region.view[addr - region.gpa:][:size]
            yield piece
            addr += len(piece)
            size -= len(piece)

    def user_address(self, addr):
        region = self._region(addr)
        return region.user + addr - region.gpa

    def read(self, addr, size):
        return b"".join(self._pieces(addr, size))

    def write(self, addr, data):
        done = 0
        for piece in self._pieces(addr, len(data)):
            piece[:] = data[done:done + len(piece)]
            done += len(piece)

    def load16(self, addr):
        return next(self._pieces(addr, 2)).cast("H")[0]

    def store16(self, addr, value):
        next(self._pieces(addr, 2)).cast("H")[0] = value
