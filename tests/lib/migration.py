# Migrate machines, and take migration streams apart.
# SPDX-License-Identifier: GPL-2.0-or-later
"""What the migration tests share. docs/migration.md describes the stream."""

import collections
import itertools
import struct

from lib.memory import MIB
from lib.process import TIMEOUT

HEADER_SIZE, SECTION_HEADER_SIZE = 12, 32
CONFIG, RAM, CPUS, BOARD, DEVICE, END, GO, ACCEPTED, LOADED, STARTED, REFUSED, NAMED = range(1, 13)

Section = collections.namedtuple("Section", "type data")


def frame(section):
    words = section.data + bytes(-len(section.data) % 4)
    sums = [0, *itertools.accumulate(memoryview(words).cast("I"))]
    fields = [section.type, len(section.data)]
    return struct.pack("<4I2Q", *fields, *(~field & 0xffffffff for field in fields),
                       sums[-1], sum(sums) % 2 ** 64) + section.data


def join_stream(sections, version=1):
    return b"VIRTLANE" + struct.pack("<I", version) + b"".join(map(frame, sections))


def split_stream(stream):
    sections, at = [], HEADER_SIZE
    while at < len(stream):
        kind, size = struct.unpack_from("<II", stream, at)
        at += SECTION_HEADER_SIZE + size
        sections.append(Section(kind, stream[at - size:at]))
    return sections


def run_state(vm):
    return vm.qmp("query-status")["status"]


def turn_on(vm, *capabilities):
    vm.qmp("migrate-set-capabilities",
           capabilities=[{"capability": name, "state": True} for name in capabilities])


def wait_for_status(vm, *statuses, timeout=TIMEOUT):
    """Wait until the migration has one of these statuses, and return query-migrate's reply."""
    def reached():
        info = vm.qmp("query-migrate")
        return info.get("status") in statuses and info
    return vm.process.wait_until(reached, f"a migration that is {' or '.join(statuses)}", timeout)


def outcome(vm, timeout=TIMEOUT):
    return wait_for_status(vm, "completed", "failed", "cancelled", timeout=timeout)


def expect_completed(vm):
    info = outcome(vm)
    assert info["status"] == "completed", info
    return info


def save(vm, path):
    """Save a machine, which stays paused, and return the stream."""
    vm.qmp("migrate", uri=f"file:{path}")
    expect_completed(vm)
    return path.read_bytes()


def start_slowly(source, destination, uri):
    """Returns when the drivers' RAM has been sent, and the bandwidth limit holds the rest up."""
    source.memory.fill(6 * MIB, MIB, 1)
    source.qtest.sync()
    source.qmp("migrate-set-parameters", {"max-bandwidth": 1})
    destination.qmp("migrate-incoming", uri=uri)
    source.qmp("migrate", uri=uri)
    source.process.wait_until(lambda: source.qmp("query-migrate")["ram"]["normal"] >= 64)


def move_drivers(source, destination):
    """The drivers that a test made for one qtest machine talk to the other from now on."""
    source.qtest.sync()
    ours, theirs = source.qtest, destination.qtest
    ours.__dict__, theirs.__dict__ = theirs.__dict__, ours.__dict__
    source.qtest, destination.qtest = theirs, ours
    source.memory, destination.memory = destination.memory, source.memory


def migrate(source, destination, uri):
    """Move the guest of a qtest machine to one with "-incoming defer", drivers and all."""
    source.qtest.sync()
    destination.qmp("migrate-incoming", uri=uri)
    source.qmp("migrate", uri=uri)
    info = expect_completed(source)
    expect_completed(destination)
    move_drivers(source, destination)
    return info
