# The driver's side of split and packed virtqueues.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Rings over any lib.memory.Memory, whatever the transport.

    head = ring.add([Buffer(header, 16), Buffer(status, 1, writable=True)])
    ring.kick()
    written = ring.wait(head)

Collecting a head that is not in flight fails the test, so no test can miss a double completion.
"""

import collections
import struct

from lib.memory import PAGE, align_up
from lib.process import wait_until

NEXT, WRITE, INDIRECT = 1, 2, 4
PACKED_AVAIL, PACKED_USED = 1 << 7, 1 << 15
NO_NOTIFY = NO_INTERRUPT = 1
EVENT_ENABLE, EVENT_DISABLE, EVENT_DESC = 0, 1, 2
DESC_SIZE = 16

Buffer = collections.namedtuple("Buffer", "addr len writable", defaults=[False])


def split_desc(addr, length, flags=0, next_index=0):
    return struct.pack("<QIHH", addr, length, flags, next_index)


def packed_desc(addr, length, flags=0, buffer_id=0):
    return struct.pack("<QIHH", addr, length, buffer_id, flags)


class Ring:
    """What both layouts share. `desc`, `driver` and `device` are the three areas' addresses."""

    def __init__(self, memory, size, event_idx):
        self.memory = memory
        self.size = size
        self.event_idx = event_idx
        self.notify = None  # the transport's unconditional kick
        self.rearm = True  # under EVENT_IDX, keep asking for an interrupt at the next completion
        self.in_flight = {}  # head -> the descriptors that it holds
        self.used = {}  # head -> bytes written, in order of completion, until wait() takes it
        self._free = collections.deque(range(size))
        self._tables = {}

    def add(self, buffers, indirect=False):
        """Make a chain available and return its head (the buffer ID of a packed ring)."""
        chain = [(b.addr, b.len, WRITE if b.writable else 0) for b in buffers]
        if not indirect:
            return self.add_chain(chain)
        table = self.memory.put(self.indirect_table(chain), pool=self.desc)
        head = self.add_chain([(table, DESC_SIZE * len(chain), INDIRECT)])
        self._tables[head] = table
        return head

    def kick(self):
        """Notify the device, unless it has said that it needs no notification."""
        if self.wants_kick():
            self.notify()

    def poll(self):
        """Move new completions to `used`, and return that."""
        while entry := self._next_used():
            head, written = entry
            assert head in self.in_flight, f"head {head} was completed, but is not in flight"
            self._consume(self.in_flight.pop(head))
            if head in self._tables:
                self.memory.free(self._tables.pop(head))
            self.used[head] = written
            if self.event_idx and self.rearm:
                self.interrupt_after(1)
        return self.used

    def wait(self, head):
        """Wait for a chain, free its head for reuse, and return the number of bytes written."""
        wait_until(lambda: head in self.used or head in self.poll(), f"the completion of {head}")
        self._free.append(head)
        return self.used.pop(head)


class SplitRing(Ring):
    """The layout is contiguous and page-aligned, so it also suits the legacy interfaces."""

    def __init__(self, memory, size, event_idx=False, index=0):
        super().__init__(memory, size, event_idx)
        used_offset = align_up(DESC_SIZE * size + 6 + 2 * size, PAGE)
        self.desc = memory.alloc(used_offset + 6 + 8 * size, PAGE)
        self.driver = self.desc + DESC_SIZE * size
        self.device = self.desc + used_offset
        self.device_size = 6 + 8 * size
        self.avail_idx = self.used_idx = self._kicked_idx = index
        if index:
            for field in (self.driver + 2, self.driver + 4 + 2 * size,
                          self.device + 2, self.device + 4 + 8 * size):
                memory.store16(field, index)

    @staticmethod
    def indirect_table(chain):
        last = len(chain) - 1
        return b"".join(split_desc(addr, length, flags | (NEXT if i < last else 0), i + 1)
                        for i, (addr, length, flags) in enumerate(chain))

    def set_desc(self, index, *fields):
        self.memory.write(self.desc + DESC_SIZE * index, split_desc(*fields))

    def publish(self, *heads):
        """Put heads in the available ring, with no check and no record."""
        for head in heads:
            slot = self.driver + 4 + 2 * (self.avail_idx % self.size)
            self.memory.write(slot, struct.pack("<H", head))
            self.avail_idx = (self.avail_idx + 1) & 0xffff
        self.memory.store16(self.driver + 2, self.avail_idx)

    def add_chain(self, chain):
        """Like add(), for (address, length, flags) of any kind; only NEXT is filled in."""
        assert len(chain) <= len(self._free), "the test has filled the ring"
        indices = [self._free.popleft() for _ in chain]
        for index, following, (addr, length, flags) in zip(indices, indices[1:] + [None], chain):
            self.set_desc(index, addr, length, flags | (0 if following is None else NEXT),
                          following or 0)
        self.in_flight[indices[0]] = indices
        self.publish(indices[0])
        return indices[0]

    def wants_kick(self):
        added = (self.avail_idx - self._kicked_idx) & 0xffff
        self._kicked_idx = self.avail_idx
        if not self.event_idx:
            return not self.memory.load16(self.device) & NO_NOTIFY
        event = self.memory.load16(self.device + 4 + 8 * self.size)
        return (self.avail_idx - event - 1) & 0xffff < added

    def interrupt_after(self, count):
        """EVENT_IDX: ask for an interrupt when `count` more chains have been used."""
        self.memory.store16(self.driver + 4 + 2 * self.size, (self.used_idx + count - 1) & 0xffff)

    def suppress_interrupts(self, on):
        self.memory.store16(self.driver, NO_INTERRUPT if on else 0)

    def device_idx(self):
        return self.memory.load16(self.device + 2)

    def _next_used(self):
        if self.device_idx() == self.used_idx:
            return None
        return self.memory.unpack("<II", self.device + 4 + 8 * (self.used_idx % self.size))

    def _consume(self, indices):
        self.used_idx = (self.used_idx + 1) & 0xffff
        self._free.extend(indices[1:])


class PackedRing(Ring):
    """`avail_count` and `used_count` count descriptors from the start and never wrap."""

    def __init__(self, memory, size, event_idx=False):
        super().__init__(memory, size, event_idx)
        self.desc = memory.alloc(DESC_SIZE * size, PAGE)
        self.driver = memory.alloc(4)
        self.device = memory.alloc(4)
        self.device_size = 4
        self.avail_count = self.used_count = self._kicked_count = 0

    @staticmethod
    def indirect_table(chain):
        return b"".join(packed_desc(*entry) for entry in chain)

    def position(self, count):
        """The slot of the count'th descriptor, with its wrap counter in bit 15."""
        lap, slot = divmod(count, self.size)
        return slot | (~lap & 1) << 15

    def _slot(self, count):
        return self.desc + DESC_SIZE * (count % self.size)

    def publish(self, chain, buffer_id):
        """Make (address, length, flags) available, with no check and no record."""
        descs = []
        for count, (addr, length, flags) in enumerate(chain, self.avail_count):
            flags |= PACKED_AVAIL if self.position(count) >> 15 else PACKED_USED
            descs.append((self._slot(count), packed_desc(addr, length, flags, buffer_id)))
        for slot, desc in descs[1:]:
            self.memory.write(slot, desc)
        slot, desc = descs[0]
        self.memory.write(slot, desc[:14])
        self.memory.store16(slot + 14, int.from_bytes(desc[14:], "little"))
        self.avail_count += len(chain)

    def add_chain(self, chain):
        """Like add(), for (address, length, flags) of any kind; only NEXT is filled in."""
        assert self.avail_count - self.used_count + len(chain) <= self.size, \
            "the test has filled the ring"
        head = self._free.popleft()
        self.in_flight[head] = chain
        linked = [(addr, length, flags | NEXT) for addr, length, flags in chain[:-1]]
        self.publish(linked + chain[-1:], head)
        return head

    def wants_kick(self):
        added = range(self._kicked_count, self.avail_count)
        self._kicked_count = self.avail_count
        event, flags = self.memory.unpack("<HH", self.device)
        if flags == EVENT_DESC:
            return any(self.position(count) == event for count in added)
        return flags != EVENT_DISABLE

    def interrupt_after(self, count):
        """EVENT_IDX: ask for an interrupt when `count` more descriptors have been used."""
        self.memory.store16(self.driver, self.position(self.used_count + count - 1))
        self.memory.store16(self.driver + 2, EVENT_DESC)

    def suppress_interrupts(self, on):
        self.memory.store16(self.driver + 2, EVENT_DISABLE if on else EVENT_ENABLE)

    def _next_used(self):
        slot = self._slot(self.used_count)
        both = PACKED_AVAIL | PACKED_USED
        expected = both if self.position(self.used_count) >> 15 else 0
        if self.memory.load16(slot + 14) & both != expected:
            return None
        written, head = self.memory.unpack("<IH", slot + 8)
        return head, written

    def _consume(self, chain):
        self.used_count += len(chain)
