# SPDX-License-Identifier: GPL-2.0-or-later
"""Streams that are cut, damaged or forged, and peers that misbehave."""

import contextlib
import json
import random
import socket
import struct

import pytest

from lib import migration, virtio
from lib.blk import Blk
from lib.memory import MIB, PAGE
from lib.migration import Section, frame, join_stream, outcome, run_state, save, split_stream
from lib.process import TIMEOUT, Process, refused
from lib.qmp import Qmp
from lib.qtest import Machine
from lib.scsi import Scsi
from lib.storage import new_image
from lib.wait import readable

RAM_MIB = 2
RESET_REGISTER = 0x606


class Rig:
    """A source with a running driver for each kind of disk, and destinations to match."""

    def __init__(self, directory, stack):
        self.directory = directory
        self.args = [
            "-smp", "2", "-serial", "null", "-device", "pcie-root-port,id=port,chassis=1",
            "-drive", f"if=none,id=d0,format=raw,file={new_image(directory / 'blk.raw')}",
            "-device", "virtio-blk-pci,id=disk,drive=d0,bus=port,packed=on",
            "-drive", f"if=none,id=d1,format=raw,file={new_image(directory / 'scsi.raw')}",
            "-device", "virtio-scsi-pci", "-device", "scsi-hd,drive=d1",
        ]
        self.source = stack.enter_context(Machine(*self.args, ram_mib=RAM_MIB))
        self.disk = Blk(virtio.virtio_pci(self.source, 0)).start(2, 16, packed=True)
        self.unit = Scsi(virtio.virtio_pci(self.source, 1)).start(2, 16).unit().settle()
        self.check_io()

    def check_io(self, seed=0):
        self.disk.check_io(seed)
        self.unit.check_io(seed)

    def destination_args(self, uri):
        return ["-accel", "qtest", "-nodefaults", "-m", RAM_MIB, *self.args, "-incoming", uri]

    def stream(self):
        return save(self.source, self.directory / "state")

    def file_uri(self, stream):
        (self.directory / "bad").write_bytes(stream)
        return f"file:{self.directory / 'bad'}"

    def refusal(self, stream):
        return refused(*self.destination_args(self.file_uri(stream)))

    @contextlib.contextmanager
    def connection_from_source(self):
        path = self.directory / "from-source"
        path.unlink(missing_ok=True)
        with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
            listener.settimeout(TIMEOUT)
            self.source.qmp("migrate", uri=f"unix:{path}")
            with listener.accept()[0] as connection:
                connection.settimeout(TIMEOUT)
                yield connection


@pytest.fixture
def rig(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Rig(tmp_path, stack)


def relay(one, other, budget):
    """Pass bytes both ways, which take turns, until `budget` of them have gone through."""
    while budget:
        ready = readable([one, other], TIMEOUT)[0]
        data = ready.recv(budget)
        assert data, f"the conversation ended {budget} bytes early"
        (other if ready is one else one).sendall(data)
        budget -= len(data)


def test_cut_at_200_offsets_leaves_exactly_one_side_able_to_run(rig):
    stream = rig.stream()
    rig.source.qmp("cont")
    config, *rest = split_stream(stream)
    live = json.loads(config.data)
    del live["images"]
    stream = join_stream([config._replace(data=json.dumps(live, separators=",:").encode()), *rest])
    total = len(stream) + 4 * migration.SECTION_HEADER_SIZE  # three replies, and go
    go_arrived = total - migration.SECTION_HEADER_SIZE
    generator = random.Random(5)
    # Most of the stream is RAM, so give its two ends their share.
    offsets = [0, go_arrived - 1, go_arrived, total - 1, *generator.sample(range(total), 76),
               *generator.sample(range(4000), 30),
               *generator.sample(range(total - 4000, total), 50),
               *generator.sample(range(total - 140, total), 40)]
    assert len(offsets) == 200
    path, monitor = rig.directory / "to-destination", rig.directory / "qmp"
    for offset in offsets:
        with Process(*rig.destination_args(f"unix:{path}"),
                     "-qmp", f"unix:{monitor},server=on,wait=off") as destination:
            with destination.connect(path) as onward, rig.connection_from_source() as connection:
                relay(connection, onward, offset)
            assert outcome(rig.source)["status"] == "failed"
            if offset >= go_arrived:
                with Qmp(destination.connect(monitor)) as qmp:
                    destination.wait_until(lambda: qmp("query-status")["running"])
                assert run_state(rig.source) == "postmigrate"
                assert "lock" in rig.source.qmp.error("cont").desc
            else:
                assert destination.wait() == 1
                assert "migration failed" in destination.stderr
        if offset < go_arrived - migration.SECTION_HEADER_SIZE:
            assert run_state(rig.source) == "running", f"cut at {offset} of {total}"
        else:
            rig.source.qmp("cont")
    rig.check_io(1)


def test_truncated_or_corrupt_file_names_the_section(rig):
    stream = rig.stream()
    at = migration.HEADER_SIZE
    names = [None, "configuration", "ram", "cpus", "board", "device", "end"]
    for section in split_stream(stream):
        body, at = at + migration.SECTION_HEADER_SIZE, at + len(frame(section))
        assert "header is corrupt" in rig.refusal(stream[:body - 26] + b"\x55" + stream[body - 25:])
        if section.data:
            name = f"section '{names[section.type]}': "
            assert f"{name}the file is truncated" in rig.refusal(stream[:at - 1])
            flipped = stream[:at - 1] + bytes([stream[at - 1] ^ 1]) + stream[at:]
            assert f"{name}it is corrupt" in rig.refusal(flipped)


def test_other_formats(rig):
    sections = split_stream(rig.stream())
    assert "has format 2, and this release reads formats up to 1" in rig.refusal(
        join_stream(sections, version=2))
    assert "is QEMU's" in rig.refusal(b"QEVM\0\0\0\3" + bytes(100))
    assert "not a virtlane migration stream" in rig.refusal(bytes(100))
    assert "truncated" in rig.refusal(b"")


def test_forged_sections(rig):
    config, *middle, end = split_stream(rig.stream())
    ram = [section for section in middle if section.type == migration.RAM]
    cpus, board, *devices = middle[len(ram):]

    def run(addr, pages, kind, data=b""):
        return Section(migration.RAM, struct.pack("<QII", addr, pages, kind) + data)

    before_devices = [config, *ram, cpus, board]
    for cause, sections in [
        ("section 'configuration': ", [Section(migration.CONFIG, b'{"machine":')]),
        ("type is absent on the source", [Section(migration.CONFIG, b"[]")]),
        ("num-queues must be 1..1024",
         [config._replace(data=config.data.replace(b'"disk":2', b'"disk":99999999999'))]),
        ("'ram' came in place of 'configuration'", ram),
        ("type, 99, is unknown", [config, Section(99, b"")]),
        ("are not RAM", [config, run(RAM_MIB * MIB - PAGE, 2, 2)]),
        ("are not RAM", [config, run(2 ** 64 - PAGE, 2 ** 32 - 1, 2)]),
        ("are not RAM", [config, run(1, 1, 2)]),
        ("bad kind or length", [config, run(0, 2, 1, bytes(PAGE))]),
        ("bad kind or length", [config, run(0, 1, 3)]),
        ("section 'ram': the saved state ends too early", [config, Section(migration.RAM, b"1")]),
        ("section 'cpus': it cannot follow 'configuration'", [config, cpus]),
        ("section 'ram': it cannot follow 'board'", [*before_devices, ram[0]]),
        ("section 'go': it cannot follow", [*before_devices, Section(migration.GO, b"")]),
        ("section 'board': 1 bytes are left over",
         [config, *ram, cpus, board._replace(data=board.data + b"\0")]),
        ("runs past its end", [*before_devices, Section(migration.DEVICE, b"\xff" * 8)]),
        ("no device 'x'", [*before_devices, Section(migration.DEVICE, b"\1\0\0\0x")]),
        ("port comes twice", [*before_devices, devices[0], devices[0]]),
        ("disk: the saved state ends too early",
         [*before_devices, devices[0], devices[1]._replace(data=devices[1].data[:-1])]),
        ("the state of disk is missing", [*before_devices, devices[0], *devices[2:], end]),
        ("run state 9 is unknown", [*before_devices, *devices, end._replace(data=b"\x09\0\0")]),
    ]:
        assert cause in rig.refusal(join_stream(sections))
    huge = struct.pack("<4I16x", 1, 2 ** 32 - 1, 2 ** 32 - 2, 0)
    assert "which is too many" in rig.refusal(join_stream([]) + huge)


def test_named_sections_have_versions_of_their_own(rig):
    """What a later release sends once a part of the board has outgrown the board's section."""
    def named(name, version, data):
        return Section(migration.NAMED, struct.pack(f"<I{len(name)}sI", len(name), name.encode(),
                                                    version) + data)

    sections = split_stream(rig.stream())
    at = [section.type for section in sections].index(migration.BOARD)
    board = sections[at].data
    parts = [named("board/pci-host", 1, board[:4]), named("board/ged", 1, board[4:8]),
             named("board/pci-hotplug", 1, board[8:20]), named("board/serial", 1, board[20:])]

    def stream(*parts):
        return join_stream([*sections[:at], Section(migration.BOARD, b""), *parts,
                            *sections[at + 1:]])

    with Machine(*rig.args, "-incoming", rig.file_uri(stream(*parts)), ram_mib=RAM_MIB) as vm:
        migration.expect_completed(vm)
    assert "board/serial: its state has version 2, and this release reads versions up to 1" in \
        rig.refusal(stream(*parts[:3], named("board/serial", 2, board[20:] + b"new")))
    assert "the state of board/serial is missing" in rig.refusal(stream(*parts[:3]))
    assert "board/ged comes twice" in rig.refusal(
        join_stream([*sections[:at + 1], parts[1], *sections[at + 1:]]))


@pytest.mark.parametrize("rounds", [60, pytest.param(3000, marks=pytest.mark.full)])
def test_forged_device_state_is_refused_or_harmless(rig, rounds):
    sections = split_stream(rig.stream())
    targets = [n for n, section in enumerate(sections)
               if section.type in (migration.BOARD, migration.DEVICE)]
    generator = random.Random(rounds)
    monitor = rig.directory / "qmp"
    loaded = 0
    for _ in range(rounds):
        n = generator.choice(targets)
        data = bytearray(sections[n].data)
        for _ in range(generator.choice([1, 2, 8])):
            data[generator.randrange(len(data))] = generator.choice([0, 1, 2, 0x7f, 0x80, 0xff])
        uri = rig.file_uri(join_stream([*sections[:n], Section(sections[n].type, bytes(data)),
                                        *sections[n + 1:]]))
        with Process(*rig.destination_args("defer"),
                     "-qmp", f"unix:{monitor},server=on,wait=off") as destination:
            with Qmp(destination.connect(monitor)) as qmp:
                qmp("migrate-set-capabilities",
                    capabilities=[{"capability": "events", "state": True}])
                qmp("migrate-incoming", uri=uri)
                while (status := qmp.wait_event("MIGRATION")["status"]) in ("setup", "active"):
                    pass
                if status == "completed":
                    loaded += 1
                    for command in ("cont", "stop", "system_reset", "quit"):
                        qmp(command)
                assert destination.wait() == (0 if status == "completed" else 1)
    assert 0 < loaded < rounds


@pytest.mark.parametrize("reply, cause", [
    (frame(Section(migration.STARTED, b"")), "sent 'started' in place of 'accepted'"),
    (frame(Section(migration.REFUSED, b"a\n\x1b[0m\xff")), "refused: a  [0m\ufffd"),
    (b"HTTP/1.1 400 Bad Request\r\nServer: other\r\n", "header is corrupt"),
], ids=["out-of-turn", "control-codes", "other-protocol"])
def test_destination_that_talks_nonsense(rig, reply, cause):
    with rig.connection_from_source() as connection:
        connection.sendall(reply)
        assert cause in outcome(rig.source)["error-desc"]
    rig.check_io(1)


@contextlib.contextmanager
def kept_waiting(rig):
    """Yields the stream after its last section, to which no reply comes."""
    with rig.connection_from_source() as connection, connection.makefile("rb") as incoming:
        connection.sendall(frame(Section(migration.ACCEPTED, b"")))
        incoming.read(migration.HEADER_SIZE)
        kind = None
        while kind != migration.END:
            kind, size = struct.unpack_from("<II", incoming.read(migration.SECTION_HEADER_SIZE))
            incoming.read(size)
        yield incoming


def test_a_reset_waits_for_the_end_of_the_hand_over(rig):
    with kept_waiting(rig):
        rig.source.qtest.port_out(RESET_REGISTER, 1, 1)
        rig.source.qtest.sync()
        assert run_state(rig.source) == "finish-migrate"
        assert "being migrated" in rig.source.qmp.error("cont").desc
    rig.source.qmp.wait_event("RESET")
    assert run_state(rig.source) == "running"


def test_cancel_while_the_destination_keeps_the_guest_waiting(rig):
    with kept_waiting(rig) as incoming:
        assert run_state(rig.source) == "finish-migrate"
        assert "being migrated" in rig.source.qmp.error("cont").desc
        rig.source.qmp("migrate_cancel")
        assert outcome(rig.source)["status"] == "cancelled"
        assert incoming.read() == b""  # no go
    assert run_state(rig.source) == "running"
    rig.check_io(1)
