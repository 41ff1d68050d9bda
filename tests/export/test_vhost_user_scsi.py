# SPDX-License-Identifier: GPL-2.0-or-later
"""The vhost-user-scsi export. The commands themselves are tested on the machine."""

import contextlib

import pytest

from lib import scsi
from lib.blk import SECTOR, pattern
from lib.blk_machine import both_layouts, null_node
from lib.memory import MIB
from lib.process import Process, refused
from lib.qmp import Qmp
from lib.scsi import Scsi, cdb10, scsi_export
from lib.storage import SmallFs, new_image
from lib.vhost_user import USUAL_PROTOCOL, P_CONFIG, Frontend

READ = cdb10(scsi.READ_10, 0, 1)


def file_node(name, image, options=""):
    return ["--blockdev", f"file,node-name={name},filename={image},{options}".rstrip(",")]


@contextlib.contextmanager
def serve(directory, *args, export="node-name=d0,writable=on"):
    directory.mkdir(exist_ok=True)
    with Process(*args, *scsi_export(directory / "s", export),
                 "--chardev", f"socket,id=m,path={directory}/qmp,server=on,wait=off",
                 "--monitor", "chardev=m") as server:
        server.wait_for_socket(directory / "s")
        with Qmp(server.connect(directory / "qmp")) as server.qmp:
            yield server


def connect(directory):
    return Frontend(directory / "s", protocol=USUAL_PROTOCOL & ~P_CONFIG)


@both_layouts
@pytest.mark.tsan
def test_one_disk(tmp_path, packed):
    image = new_image(tmp_path / "d")
    options = "node-name=d0,writable=on,serial=ONE,wwn=0xf000000000000001"
    with serve(tmp_path, *file_node("d0", image), export=options) as server:
        with connect(tmp_path) as frontend:
            host = Scsi(frontend).start(8, packed=packed)
            unit = host.unit()
            assert unit.attentions() == [] and unit.vpd(0x80) == b"ONE"
            assert unit.vpd(0x83).endswith(bytes.fromhex("f000000000000001"))
            unit.check_io()
            # A restart would forget it, and the guest would then never flush.
            no_cache = bytes([0, 0, 0, 0, 8, 18]) + bytes(18)
            assert unit.sense(bytes([0x15, 0x10, 0, 0, 24, 0]), no_cache) == scsi.INVALID_PARAMETER

            host.offer_events()
            server.qmp.command("block_resize", {"node-name": "d0", "size": 8 * MIB})
            assert host.wait_event()[0] == scsi.PARAM_CHANGE
            server.qmp.command("block-export-del", id="scsi", mode="hard")
        server.qmp.command("blockdev-del", {"node-name": "d0"})


def test_many_disks(tmp_path):
    luns = ("writable=on,luns.0.node-name=a,luns.0.serial=A,"
            "luns.1.node-name=b,luns.1.serial=B,luns.1.scsi-id=0,luns.1.lun=5,luns.1.writable=off,"
            "luns.2.node-name=c,luns.2.serial=C,luns.2.logical-block-size=4096")
    with serve(tmp_path, *null_node("a"), *null_node("b"), *null_node("c"), export=luns), \
            connect(tmp_path) as frontend:
        host = Scsi(frontend).start()
        units = [host.unit(0, 0), host.unit(0, 5), host.unit(1, 0)]
        assert [(unit.vpd(0x80), unit.capacity()[1]) for unit in units] \
            == [(b"A", 512), (b"B", 512), (b"C", 4096)]
        assert [unit.run(cdb10(scsi.WRITE_10, 0, 1), bytes(4096)).sense for unit in units] \
            == [None, scsi.WRITE_PROTECTED, None]


@both_layouts
def test_a_restart_replays_commands_before_their_abort(tmp_path, packed):
    with serve(tmp_path, *null_node("d0", 60_000)) as server, connect(tmp_path) as frontend:
        unit = Scsi(frontend).start(4, packed=packed).unit()
        victim, bystander = (unit.submit(READ, read=SECTOR, queue=3) for _ in range(2))
        assert unit.manage(scsi.QUERY_TASK, bystander.tag) == scsi.S_SUCCEEDED
        server.kill()
        abort = unit.start_managing(scsi.ABORT_TASK, victim.tag)
        with serve(tmp_path, *null_node("d0", 300)):
            frontend.reconnect(tmp_path / "s")
            assert abort.reply[0] == scsi.S_OK and victim.done
            assert bystander.result() == bytes(SECTOR)


def test_a_held_write_is_retried_unless_it_is_aborted(tmp_path):
    with SmallFs() as fs:
        image = new_image(fs.path / "d")
        fs.fill()
        with serve(tmp_path, *file_node("d0", image)) as server, connect(tmp_path) as frontend:
            unit = Scsi(frontend).start(2).unit()
            victim, survivor = (unit.submit(cdb10(scsi.WRITE_10, n, 1), b"x" * SECTOR, queue=n)
                                for n in range(2))
            server.qmp.wait_event("BLOCK_IO_ERROR")
            assert unit.manage(scsi.QUERY_TASK, victim.tag) == scsi.S_SUCCEEDED
            assert unit.manage(scsi.ABORT_TASK, victim.tag) == scsi.S_OK and victim.done
            assert victim.wait().response == scsi.S_ABORTED and not survivor.done
            fs.make_room()
            survivor.result()
            assert unit.read(0, 2 * SECTOR) == bytes(SECTOR) + b"x" * SECTOR


def test_all_images_are_handed_over(tmp_path):
    images = {name: new_image(tmp_path / name) for name in "ab"}
    luns = "writable=on,luns.0.node-name=a,luns.1.node-name=b"

    def nodes(options=""):
        return [arg for name, image in images.items() for arg in file_node(name, image, options)]

    source, destination = tmp_path / "source", tmp_path / "destination"
    with serve(source, *nodes(), export=luns), \
            serve(destination, *nodes("active=off"), export=luns):
        with connect(source) as old, connect(destination) as new:
            before, after = Scsi(old).start(), Scsi(new).start()
            read = after.unit(1).submit(READ, read=SECTOR)
            before.unit(1).write(0, pattern(1, SECTOR))
            assert not read.done
            old.start_logging()
            old.pause()
            assert read.result() == pattern(1, SECTOR)
            after.unit(0).check_io()


@pytest.mark.parametrize("options, message", [
    ("", "'node-name' is missing"), ("luns=a", "luns must be a list"),
    ("node-name=a,luns.0.node-name=b", "node-name cannot stand beside luns"),
    ("serial=S,luns.0.node-name=b", "luns.0.serial"), ("luns.0=a", "luns[0].node-name"),
    ("luns.0.node-name=a,luns.1.node-name=b,luns.1.serail=S", "serial"),
    ("luns.0.node-name=a,luns.1.node-name=b,luns.1.scsi-id=0,luns.1.lun=0", "luns.1: scsi-id=0"),
    ("luns.0.node-name=a,luns.1.node-name=nowhere", "nowhere"),
    ("node-name=a,num-queues=255", "1..254"),
])
def test_bad_options(tmp_path, options, message):
    export = scsi_export(tmp_path / "s", options)
    assert message in refused(*null_node("a"), *null_node("b"), *export)
