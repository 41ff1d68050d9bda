# What the tests of ports, the balloon and pvpanic share.
# SPDX-License-Identifier: GPL-2.0-or-later
"""A balloon's driver, and ways to look at a machine from the host."""

import os
import re
import struct
from pathlib import Path

from lib import migration, virtio
from lib.memory import PAGE
from lib.qtest import Machine
from lib.ring import Buffer

F_MUST_TELL_HOST, F_STATS, F_DEFLATE_ON_OOM, _, F_POISON, F_REPORTING = (1 << n for n in range(6))
INFLATE, DEFLATE, STATS, REPORT = range(4)
WANTED, ACTUAL, POISON = 0, 4, 12


class Balloon:
    def __init__(self, vm, features=F_STATS, legacy=False):
        self.memory = vm.memory
        self.device = virtio.virtio_pci(vm, legacy=legacy).start(
            features, queues=4 if features & F_REPORTING else 3)

    def post(self, queue, *buffers):
        head = self.device.rings[queue].add(buffers)
        self.device.rings[queue].kick()
        return head

    def request(self, queue, *buffers):
        self.device.rings[queue].wait(self.post(queue, *buffers))

    def listing(self, pfns):
        return Buffer(self.memory.put(struct.pack(f"<{len(pfns)}I", *pfns)), 4 * len(pfns))

    def inflate(self, addr, size, queue=INFLATE):
        """From the top down, as Linux often does."""
        self.request(queue, self.listing(range(addr // PAGE, (addr + size) // PAGE)[::-1]))

    def deflate(self, addr, size):
        self.inflate(addr, size, DEFLATE)

    def report(self, addr, size):
        self.request(REPORT, Buffer(addr, size, writable=True))

    def post_stats(self, values):
        data = b"".join(struct.pack("<HQ", *entry) for entry in values.items())
        return self.post(STATS, Buffer(self.memory.put(data), len(data)))

    def set(self, field, value):
        self.device.write_config(field, struct.pack("<I", value))


def resident(process):
    """The bytes of memory that it has, without its program's."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status)))


def chardevs(vm):
    return {entry["label"]: entry for entry in vm.qmp("query-chardev")}


def open_pty(vm, label):
    path = chardevs(vm)[label]["filename"].removeprefix("pty:")
    return open(os.open(path, os.O_RDWR | os.O_NOCTTY), "r+b", buffering=0)


def refusal_of_forgery(vm, options, path, label, forge):
    """Save `vm`, pass the state of a device through forge(), and return why a load refuses it."""
    name = struct.pack("<I", len(label)) + label.encode()
    path.write_bytes(migration.join_stream(
        section._replace(data=forge(section.data))
        if section.type == migration.DEVICE and section.data.startswith(name) else section
        for section in migration.split_stream(migration.save(vm, path))))
    with Machine(*options, "-incoming", "defer", ram_mib=vm.ram_size >> 20) as copy:
        copy.qmp.send("migrate-incoming", {"uri": f"file:{path}"})
        assert copy.process.wait() == 1
        return copy.process.stderr
