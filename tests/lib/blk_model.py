# A differential test of virtio-blk, for any transport.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Random batches of requests, in random descriptor layouts, against a bytearray."""

import random

from lib import blk
from lib.blk import SECTOR

_BATCH = 8
_MAX_PIECES = 4  # of each direction; so a batch fits a ring of 64


def _random_sizes(rng, total):
    cuts = sorted(rng.sample(range(1, total), min(rng.randrange(_MAX_PIECES), total - 1)))
    return [end - start for start, end in zip([0] + cuts, cuts + [total])]


class Model:
    """`content` is what a started disk, at first all zeroes, has to hold."""

    def __init__(self, disk, seed):
        self.disk = disk
        self.rng = random.Random(seed)
        self.sectors = disk.config("capacity")
        self.content = bytearray(self.sectors * SECTOR)

    def _submit(self, kind, sector=0, data=b"", read=0):
        rng = self.rng
        layout = _random_sizes(rng, blk.HEADER_SIZE + len(data)), _random_sizes(rng, read + 1)
        return self.disk.submit(kind, sector, data, read, layout=rng.choice([None, layout]),
                                queue=rng.choice(list(self.disk.transport.rings)),
                                indirect=rng.random() < 0.4, kick=rng.random() < 0.5)

    def _random_request(self, first, limit):
        """Start a request within the sectors first..limit; return it, its status and its data."""
        rng = self.rng
        sector = rng.randrange(first, limit)
        count = rng.randint(1, min(24, limit - sector))
        size = count * SECTOR
        span = slice(sector * SECTOR, sector * SECTOR + size)
        action = rng.choices(["read", "write", "zero", "flush", "beyond", "ragged"],
                             [8, 8, 2, 0.2, 1, 1])[0]
        if action == "read":
            return self._submit(blk.T_IN, sector, read=size), blk.S_OK, bytes(self.content[span])
        if action == "write":
            self.content[span] = data = rng.randbytes(size)
            return self._submit(blk.T_OUT, sector, data), blk.S_OK, b""
        if action == "zero":
            self.content[span] = bytes(size)
            extent = blk.extent(sector, count, rng.choice([0, blk.UNMAP]))
            return self._submit(blk.T_WRITE_ZEROES, data=extent), blk.S_OK, b""
        if action == "flush":
            return self._submit(blk.T_FLUSH), blk.S_OK, b""
        if action == "beyond":
            sector = self.sectors - count + 1
        else:
            size -= rng.randrange(1, SECTOR)
        return self._submit(blk.T_OUT, sector, rng.randbytes(size)), blk.S_IOERR, b""

    def start_batch(self):
        """Start requests that do not overlap, since their order is the device's choice."""
        zone = self.sectors // _BATCH
        batch = [self._random_request(n * zone, (n + 1) * zone) for n in range(_BATCH)]
        for ring in self.disk.transport.rings.values():
            ring.kick()
        return batch

    @staticmethod
    def finish_batch(batch):
        for request, status, data in batch:
            assert request.wait().status == status
            assert request.data == data

    def run(self, batches):
        for _ in range(batches):
            self.finish_batch(self.start_batch())
