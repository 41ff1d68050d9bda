# The guest's virtio-blk driver.
# SPDX-License-Identifier: GPL-2.0-or-later
"""virtio-blk requests over any lib.virtio.Transport.

    disk = Blk(transport).start(queues=4, packed=True)
    disk.write(8, data, queue=3)                     # waits, and expects success
    request = disk.submit(T_IN, 8, read=4096)        # does not wait
    assert request.wait().status == S_OK and request.data == data
"""

import random
import struct

from lib import virtio
from lib.ring import Buffer

SECTOR = 512
HEADER_SIZE = 16
ID_SIZE = 20

T_IN, T_OUT, T_FLUSH, T_GET_ID, T_DISCARD, T_WRITE_ZEROES = 0, 1, 4, 8, 11, 13
S_OK, S_IOERR, S_UNSUPP = 0, 1, 2
UNMAP = 1
POISON = 0xa5  # fills what the device is to write

F_SEG_MAX = 1 << 2
F_GEOMETRY = 1 << 4
F_RO = 1 << 5
F_BLK_SIZE = 1 << 6
F_FLUSH = 1 << 9
F_TOPOLOGY = 1 << 10
F_CONFIG_WCE = 1 << 11
F_MQ = 1 << 12
F_DISCARD = 1 << 13
F_WRITE_ZEROES = 1 << 14

# What Linux accepts when it is offered.
USUAL_FEATURES = (F_SEG_MAX | F_GEOMETRY | F_RO | F_BLK_SIZE | F_FLUSH | F_TOPOLOGY | F_CONFIG_WCE
                  | F_MQ | F_DISCARD | F_WRITE_ZEROES | virtio.F_INDIRECT_DESC | virtio.F_EVENT_IDX
                  | virtio.F_ACCESS_PLATFORM | virtio.F_RING_RESET)

CONFIG = {
    "capacity": (0, "Q"), "size_max": (8, "I"), "seg_max": (12, "I"),
    "cylinders": (16, "H"), "heads": (18, "B"), "sectors": (19, "B"), "blk_size": (20, "I"),
    "physical_block_exp": (24, "B"), "alignment_offset": (25, "B"), "min_io_size": (26, "H"),
    "opt_io_size": (28, "I"), "writeback": (32, "B"), "num_queues": (34, "H"),
    "max_discard_sectors": (36, "I"), "max_discard_seg": (40, "I"),
    "discard_sector_alignment": (44, "I"), "max_write_zeroes_sectors": (48, "I"),
    "max_write_zeroes_seg": (52, "I"), "write_zeroes_may_unmap": (56, "B"),
}


def pattern(seed, size):
    """Bytes that differ from seed to seed, and never from run to run."""
    return random.Random(seed).randbytes(size)


def header(kind, sector=0):
    return struct.pack("<IIQ", kind, 0, sector)


def extent(sector, sectors, flags=0):
    """The payload of a discard or write-zeroes request."""
    return struct.pack("<QII", sector, sectors, flags)


def _cut(addr, sizes, writable):
    for size in sizes:
        yield Buffer(addr, size, writable)
        addr += size


class Request:
    """A chain in flight. After wait() it has `status`, `data` and `written` (the used length).

    The device reads `out`, and writes `read` bytes and the status. `layout` is a pair of lists
    of descriptor sizes for these two; by default header, data and status have one each.
    """

    def __init__(self, ring, out, read=0, layout=None, indirect=False):
        self.ring = ring
        self._read = read
        out_sizes, in_sizes = layout or ([n for n in (HEADER_SIZE, len(out) - HEADER_SIZE) if n],
                                         [n for n in (read, 1) if n])
        assert sum(out_sizes) == len(out) and sum(in_sizes) == read + 1
        # Data starts on a sector boundary in both directions, as it does in a real guest.
        self._out_block = ring.memory.alloc(SECTOR + len(out), SECTOR, pool=ring.desc)
        self.out_addr = self._out_block + SECTOR - HEADER_SIZE
        self.in_addr = ring.memory.alloc(read + 1, SECTOR, pool=ring.desc)
        ring.memory.write(self.out_addr, out)
        ring.memory.fill(self.in_addr, read + 1, POISON)
        self.head = ring.add([*_cut(self.out_addr, out_sizes, False),
                              *_cut(self.in_addr, in_sizes, True)], indirect)
        self.status = self.data = self.written = None

    @property
    def done(self):
        return self.written is not None or self.head in self.ring.poll()

    def wait(self):
        if self.written is None:
            self.written = self.ring.wait(self.head)
            reply = self.ring.memory.read(self.in_addr, self._read + 1)
            self.data, self.status = reply[:-1], reply[-1]
            self.ring.memory.free(self._out_block)
            self.ring.memory.free(self.in_addr)
        return self

    def result(self):
        """Wait, expect success, and return the data."""
        assert self.wait().status == S_OK, f"the request ended with status {self.status}"
        return self.data


class Blk:
    """A disk. The keywords of submit() also work for read(), write() and the like."""

    def __init__(self, transport):
        self.transport = transport

    def usual_features(self, packed=False, without=0):
        features = self.transport.offered_features() & USUAL_FEATURES & ~without
        return features | (virtio.F_RING_PACKED if packed else 0)

    def start(self, queues=1, size=None, packed=False, without=0):
        """Reset and initialize, with the usual features but for those in `without`."""
        self.transport.start(self.usual_features(packed, without), queues, size)
        return self

    def config(self, name):
        return self.transport.config(*CONFIG[name])

    def set_writeback(self, on):
        self.transport.write_config(CONFIG["writeback"][0], bytes([on]))

    def submit(self, kind, sector=0, data=b"", read=0, queue=0, kick=True, **options):
        """Start a request and return it. For the options, see Request."""
        ring = self.transport.rings[queue]
        request = Request(ring, header(kind, sector) + data, read, **options)
        if kick:
            ring.kick()
        return request

    def status_of(self, *args, **options):
        return self.submit(*args, **options).wait().status

    def read(self, sector, size, **options):
        return self.submit(T_IN, sector, read=size, **options).result()

    def write(self, sector, data, **options):
        self.submit(T_OUT, sector, data, **options).result()

    def flush(self, **options):
        self.submit(T_FLUSH, **options).result()

    def discard(self, sector, sectors, **options):
        self.submit(T_DISCARD, data=extent(sector, sectors), **options).result()

    def write_zeroes(self, sector, sectors, flags=0, **options):
        self.submit(T_WRITE_ZEROES, data=extent(sector, sectors, flags), **options).result()

    def serial(self, **options):
        return self.submit(T_GET_ID, read=ID_SIZE, **options).result().partition(b"\0")[0].decode()

    def check_io(self, seed=0):
        """Write on every enabled queue, and read the data back on the next one."""
        queues = list(self.transport.rings)
        for n, queue in enumerate(queues):
            data = pattern(f"{seed}/{queue}", 8 * SECTOR)
            self.write(8 * n, data, queue=queue)
            assert self.read(8 * n, len(data), queue=queues[(n + 1) % len(queues)]) == data
