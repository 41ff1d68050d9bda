# Storage that fails as disks and file systems do.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Seeded faults in files with a volatile cache, which are served over FUSE and NBD.

The faults are below every node of the graph, so each of them passes through all seams above.
"""

import collections
import errno
import os
import random
import time

from lib import nbd_mock
from lib.blk import SECTOR
from lib.fuse import Mount
from lib.memory import PAGE

_SLOWEST = 0.004


class Medium:
    """A file. `content` is what reads see, and `stable` what a power cut leaves for certain."""

    def __init__(self, storage, name, data=b"", attributes=()):
        self.storage, self.name = storage, name
        self.content, self.stable = bytearray(data), bytearray(data)
        self.attributes, self._stable_attributes = dict(attributes), dict(attributes)
        self._dirty = set()

    def _put(self, offset, data):
        if offset + len(data) > len(self.content):
            self._resize(offset + len(data))
        self.content[offset:offset + len(data)] = data
        self._dirty.update(range(offset - offset % PAGE, offset + len(data), PAGE))

    def _resize(self, size):
        for copy in self.content, self.stable:
            del copy[size:]
            copy += bytes(size - len(copy))

    def _store(self, offset, data):
        """A write that fails may leave any number of its sectors behind."""
        try:
            self.storage.maybe_fail("write", offset)
        except OSError:
            self._put(offset, data[:SECTOR * self.storage.rng.randint(0, len(data) // SECTOR)])
            raise
        self._put(offset, data)

    def read(self, offset, size, whole=False):
        self.storage.maybe_fail("read", offset)
        size = size if whole else self.storage.maybe_shorten("read", size, 1)
        return self.content[offset:offset + size]

    def write(self, offset, data, whole=False):
        size = len(data) if whole else self.storage.maybe_shorten("write", len(data), SECTOR)
        self._store(offset, data[:size])
        return size

    def zero(self, offset, size):
        self._store(offset, bytes(max(0, min(size, len(self.content) - offset))))

    def truncate(self, size):
        self.storage.maybe_fail("truncate")
        self._resize(size)

    def set_attribute(self, name, value):
        self.storage.maybe_fail("setxattr")
        self.attributes[name] = value

    def sync(self):
        """As on Linux, a failure is reported once. Its pages are then clean, and may be evicted.

        With O_DIRECT, the storage keeps what it has no room for yet.
        """
        dirty, self._dirty = sorted(self._dirty), set()
        try:
            self.storage.maybe_fail("sync")
        except OSError as error:
            if error.errno == errno.ENOSPC and self.storage.is_direct:
                self._dirty = set(dirty)
                raise
            self.storage.failed_syncs.add(self.name)
            self._copy(self._some(dirty), self.stable, self.content)
            raise
        self._copy(dirty, self.content, self.stable)
        self._stable_attributes = dict(self.attributes)

    def _some(self, pages):
        share = self.storage.rng.choice([0, 0.5, 1])
        return [page for page in pages if self.storage.rng.random() < share]

    @staticmethod
    def _copy(pages, source, target):
        for page in pages:
            target[page:page + PAGE] = source[page:page + PAGE]

    def after_power_cut(self):
        """A new Medium, with some of what was not synced."""
        data = bytearray(self.stable)
        self._copy(self._some(sorted(self._dirty)), self.content, data)
        return Medium(self.storage, self.name, data,
                      self.storage.rng.choice([self.attributes, self._stable_attributes]))


class FaultyStorage(Mount):
    """`rates` maps "error", "sync", "short" and "slow" to the share of calls that get that fault.

    `injected` counts them by name, and `errors` counts those that a caller is meant to see.
    `crippled` says that one has come from which an image need not recover until it is opened again.
    """

    def __init__(self, seed, prefix=()):
        self.rng = random.Random(f"storage {seed}")
        self.rates = {}
        self.injected = collections.Counter()
        self.errors = 0
        self.crippled = self.is_direct = False
        self.failed_syncs = set()
        self._calls_to_cut = self._cut = None
        super().__init__(self._new_file, self.delay, prefix)

    def _new_file(self, name):
        self.failed_syncs.discard(name)  # that was another file
        return Medium(self, name)

    def add(self, name, data):
        self.files[name] = Medium(self, name, data)
        return self.path / name

    def _strikes(self, kind):
        return self.rng.random() < self.rates.get(kind, 0)

    def delay(self):
        if not self._strikes("slow"):
            return 0
        self.injected["slow"] += 1
        return self.rng.uniform(0, _SLOWEST)

    def maybe_shorten(self, call, size, unit):
        if size <= unit or not self._strikes("short"):
            return size
        self.injected[f"short {call}"] += 1
        unit = PAGE if size > PAGE and self.rng.random() < 0.5 else unit
        return self.rng.randrange(unit, size, unit)

    def maybe_fail(self, call, offset=None):
        if self._calls_to_cut is not None:
            self._calls_to_cut -= 1
            if self._calls_to_cut < 0:
                self._cut_power()
        if self._strikes("sync" if call == "sync" else "error"):
            code = errno.EIO if call == "read" else self.rng.choice([errno.EIO, errno.ENOSPC])
            self.injected[f"{errno.errorcode[code]} {call}"] += 1
            self.errors += 1
            self.crippled |= call == "sync"
            raise OSError(code, os.strerror(code))

    # A power cut takes a copy of the files, and the process goes on with the old ones.

    def _cut_power(self):
        self._calls_to_cut = None
        self._cut = {name: medium.after_power_cut() for name, medium in self.files.items()}

    def cut_power_after(self, calls):
        self._calls_to_cut = calls

    def cut_power(self):
        """Now, unless the calls of cut_power_after() have come already."""
        with self.lock:
            if not self._cut:
                self._cut_power()

    def restore_power(self):
        self.wait_closed()
        self.files, self._cut = self._cut, None
        self.crippled = False
        self.failed_syncs = set()


class FaultyNbd(nbd_mock.NbdMock):
    """Serves the file `name` of `storage`."""

    def __init__(self, path, storage, name):
        self._storage, self._name = storage, name
        super().__init__(path, len(storage.files[name].content))

    def restart(self):
        """Lose the connections and the cache."""
        self.crash()
        with self._storage.lock:
            self._storage.files[self._name] = self._storage.files[self._name].after_power_cut()
        self.down = False

    def _execute(self, command, flags, offset, length, data):
        time.sleep(self._storage.delay())
        try:
            with self._storage.lock:
                medium = self._storage.files[self._name]
                if command == nbd_mock.READ:
                    return 0, medium.read(offset, length, whole=True)
                if command != nbd_mock.FLUSH:
                    medium.write(offset, data or bytes(length), whole=True)
                if command == nbd_mock.FLUSH or flags & nbd_mock.FUA:
                    medium.sync()
        except OSError as error:
            return error.errno, b""
        return 0, b""
