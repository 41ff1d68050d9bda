# SPDX-License-Identifier: GPL-2.0-or-later
"""Disks and dirty bitmaps that move with a guest, and the snapshots of a saved one."""

import contextlib
import socket
import struct

import pytest

from lib.backup import bitmaps, content, job_error, start_job
from lib.blk import SECTOR, pattern
from lib.blk_machine import BlkMachine
from lib.memory import MIB
from lib.migration import (RAM, Section, expect_completed, join_stream, migrate, move_drivers,
                           outcome, run_state, save, split_stream, turn_on, wait_for_status)
from lib.process import run
from lib.qcow2 import CLUSTER, Qcow2
from lib.qtest import Machine
from lib.storage import SmallFs, is_locked, new_image

BITMAP = 13
GIB = 1024 * MIB
DATA = pattern(1, SECTOR)
DEVICE = ["-smp", "4", "-device", "virtio-blk-pci,id=disk,addr=4,drive=d0,packed=on"]


def node(image):
    return "-blockdev", image.node("node-name=d0")


def source_on(image):
    return BlkMachine(None, *node(image))


def destination_on(*options):
    return Machine(*DEVICE, *options, "-incoming", "defer")


def set_mapping(vm, *bitmaps, command="command"):
    return getattr(vm.qmp, command)("migrate-set-parameters", {"block-bitmap-mapping": [
        {"node-name": "d0", "alias": "vda", "bitmaps": list(bitmaps)}]})


def dirty(vm):
    return {name: (bitmap["count"], bitmap["persistent"], bitmap["recording"])
            for name, bitmap in bitmaps(vm.qmp, "d0").items()}


@pytest.fixture
def image(tmp_path):
    return Qcow2(tmp_path / "disk.qcow2")


@pytest.fixture
def uri(tmp_path):
    return f"unix:{tmp_path}/migration"


def test_all_bitmaps_move_on_shared_storage(tmp_path, uri):
    image = Qcow2(tmp_path / "disk.qcow2", size="4G")
    with source_on(image) as source, destination_on(*node(image)) as destination:
        disk = source.disk.start()
        source.qmp("block-dirty-bitmap-add", node="d0", name="stored", persistent=True)
        source.qmp("block-dirty-bitmap-add", node="d0", name="off", disabled=True)
        source.qmp("block-dirty-bitmap-add", node="d0", name="several sections", granularity=SECTOR)
        for start in range(3):
            disk.write_zeroes(start * GIB // SECTOR, GIB // SECTOR)
        before = dirty(source)
        turn_on(source, "dirty-bitmaps")
        migrate(source, destination, uri)
        assert dirty(destination) == before and before["stored"] == (3 * GIB, True, True)
        disk.write(3 * GIB // SECTOR, DATA)
        assert dirty(destination)["several sections"][0] == 3 * GIB + SECTOR
    image.check()


def export_for_copy(destination, path, **more):
    destination.qmp("nbd-server-start", addr={"type": "unix", "data": {"path": str(path)}})
    return {"type": "nbd", "id": "copy", "node-name": "d0", "writable": True, **more}


def test_a_disk_and_its_bitmap_are_copied_along(tmp_path, uri):
    base = new_image(tmp_path / "base.raw", data=pattern(2, MIB))
    old, new = (Qcow2(tmp_path / name, "-F", "raw", "-b", base) for name in ("old", "new"))
    run("bitmap", "--add", new.path, "here", program="qemu-img")  # from an earlier stay
    address = tmp_path / "nbd"
    with source_on(old) as source, destination_on(*node(new)) as destination:
        disk = source.disk.start()
        disk.write(0, DATA)
        for name in ("there", "unmapped"):
            source.qmp("block-dirty-bitmap-add", node="d0", name=name)
        set_mapping(source, {"name": "there", "alias": "b", "transform": {"persistent": True}})
        set_mapping(destination, {"name": "here", "alias": "b"})
        turn_on(source, "dirty-bitmaps", "pause-before-switchover")
        destination.qmp("block-export-add", export_for_copy(destination, address))
        source.qmp("blockdev-add", {"driver": "nbd", "node-name": "copy", "export": "d0",
                                    "server": {"type": "unix", "path": str(address)}})
        start_job(source.qmp, "blockdev-mirror", device="d0", target="copy", sync="top")
        source.qmp.wait_event("BLOCK_JOB_READY")
        disk.write(MIB // SECTOR, DATA)
        destination.qmp("migrate-incoming", uri=uri)
        source.qmp("migrate", uri=uri)
        wait_for_status(source, "pre-switchover")
        source.qmp("block-job-cancel", device="job")
        assert job_error(source.qmp) is None
        source.qmp("migrate-continue", state="pre-switchover")
        expect_completed(destination)

        assert run_state(destination) == "paused"
        assert dirty(destination) == {"here": (CLUSTER, True, True)}
        run("-f", "raw", "-c", "write 0 512", f"nbd+unix:///d0?socket={address}",
            program="qemu-io", status=1)
        destination.qmp("cont")
        move_drivers(source, destination)
        disk.check_io()
        assert disk.read(MIB // SECTOR, SECTOR) == DATA
    assert content(new.path)[CLUSTER:] == content(old.path)[CLUSTER:]
    new.check()


def test_an_export_for_a_copy_never_takes_the_sources_image(tmp_path, image):
    other = Qcow2(tmp_path / "other.qcow2")
    with source_on(image), destination_on(*node(image), "-blockdev",
                                          other.node("node-name=d1")) as destination:
        export = export_for_copy(destination, tmp_path / "nbd")
        assert "in use" in destination.qmp.error("block-export-add", export).desc
        destination.qmp("block-export-add", {**export, "allow-inactive": True})
        assert "already" in destination.qmp.error("block-export-add",
                                                  {**export, "node-name": "d1"}).desc
        assert not is_locked(other.path)


def test_bitmaps_that_cannot_move_keep_the_guest_where_it_is(tmp_path, image, uri):
    raw = new_image(tmp_path / "disk.raw")
    alias = {"name": "b", "alias": "b"}
    with source_on(image) as source:
        disk = source.disk.start()
        turn_on(source, "dirty-bitmaps")
        assert "twice" in set_mapping(source, alias, {**alias, "name": "c"}, command="error").desc
        set_mapping(source, alias)
        assert "'b' not found" in source.qmp.error("migrate", uri=uri).desc
        source.qmp("block-dirty-bitmap-add", node="d0", name="b", persistent=True)
        disk.write(0, DATA)
        assert "needs a socket" in source.qmp.error("migrate", uri=f"file:{tmp_path}/saved").desc
        mapping = source.qmp("query-migrate-parameters")["block-bitmap-mapping"]
        assert mapping[0]["bitmaps"] == [alias]

        for here, cause in (({"name": "b", "alias": "c"}, "lacks it"), (alias, "Can't store")):
            with destination_on("-blockdev", f"file,node-name=d0,filename={raw}") as destination:
                set_mapping(destination, here)
                destination.qmp("migrate-incoming", {"uri": uri, "exit-on-error": False})
                source.qmp("migrate", uri=uri)
                assert cause in outcome(source)["error-desc"]
            assert run_state(source) == "running" and dirty(source) == {"b": (CLUSTER, True, True)}
        disk.check_io()


def bitmap_section(node=b"d0", name=b"b", size=4 * MIB, shift=16, words=b""):
    names = b"".join(struct.pack("<I", len(text)) + text for text in (node, name))
    return Section(BITMAP, names + struct.pack("<QB??", size, shift, True, False) + words)


@pytest.mark.parametrize("sections, cause", [
    ([Section(BITMAP, b"\xff" * 5)], "runs past its end"),
    ([bitmap_section(node=b"x")], "no drive or block node 'x'"),
    ([bitmap_section(name=b"")], "must have 1 to"),
    ([bitmap_section(shift=200)], "out of range"),
    ([bitmap_section(size=1 << 62)], "out of range"),
    ([bitmap_section(words=bytes(15))], "cut short"),
    ([bitmap_section(words=bytes(32))] * 2, "more than it can have"),
    ([bitmap_section(name=name, size=1 << 48) for name in (b"a", b"b", b"c")], "1 GiB"),
])
def test_a_bad_bitmap_is_refused(tmp_path, image, uri, sections, cause):
    with source_on(image) as source:
        saved = split_stream(save(source, tmp_path / "saved"))
    with destination_on(*node(image)) as destination:
        destination.qmp("migrate-incoming", {"uri": uri, "exit-on-error": False})
        with destination.process.connect(uri.removeprefix("unix:")) as peer:
            with contextlib.suppress(ConnectionError):
                peer.sendall(join_stream([*(s for s in saved if s.type <= RAM), *sections]))
                peer.shutdown(socket.SHUT_WR)
            assert cause in outcome(destination)["error-desc"]


def test_a_bitmap_counts_with_the_size_that_it_will_grow_to(tmp_path, uri):
    huge = Qcow2(tmp_path / "huge.qcow2", size="1T")
    sections = [bitmap_section(name=b"%d" % n, size=SECTOR, shift=9) for n in range(5)]
    test_a_bad_bitmap_is_refused(tmp_path, huge, uri, sections, "1 GiB")


def add_overlay(vm, path, base):
    """Returns what libvirt sends for a disk that has a checkpoint."""
    Qcow2(path, "-u", "-F", "qcow2", "-b", base)
    vm.qmp("blockdev-add", {"driver": "qcow2", "node-name": "top", "backing": None,
                            "file": {"driver": "file", "filename": str(path)}})
    return [{"type": "block-dirty-bitmap-add",
             "data": {"node": "top", "name": "b", "persistent": True}},
            {"type": "blockdev-snapshot", "data": {"node": "d0", "overlay": "top"}}]


def test_a_saved_guest_goes_on_in_an_overlay_and_can_be_restored(tmp_path, image):
    saved = tmp_path / "saved"
    with source_on(image) as vm:
        disk = vm.disk.start()
        vm.qmp("block-dirty-bitmap-add", node="d0", name="b", persistent=True)
        disk.write(0, DATA)
        save(vm, saved)
        vm.qmp("transaction", actions=add_overlay(vm, tmp_path / "top", image.path))
        vm.qmp("cont")
        assert disk.read(0, SECTOR) == DATA
        disk.check_io()
        assert [bitmaps(vm.qmp, name)["b"]["count"] for name in ("top", "d0")] == [CLUSTER] * 2
    assert content(image.path).rstrip(b"\0") == DATA.rstrip(b"\0")
    with Machine(*DEVICE, *node(image), "-incoming", f"file:{saved}") as vm:
        expect_completed(vm)
        vm.qmp("cont")


def test_a_bitmap_that_a_backing_file_cannot_store_makes_the_overlays_inconsistent(tmp_path):
    def reopen(read_only):
        vm.qmp("blockdev-reopen", options=[{
            "driver": "qcow2", "node-name": "d0", "read-only": read_only,
            "file": {"driver": "file", "filename": str(image.path)}}])

    with SmallFs() as fs, source_on(image := Qcow2(fs.path / "disk.qcow2")) as vm:
        vm.qmp("transaction", actions=add_overlay(vm, tmp_path / "top", image.path))
        reopen(False)
        vm.qmp("block-dirty-bitmap-add", node="d0", name="b", persistent=True)
        fs.fill()
        reopen(True)
        assert bitmaps(vm.qmp, "top")["b"]["inconsistent"]


def test_no_overlay_carries_on_a_bitmap_that_its_base_has_lost(tmp_path):
    with SmallFs() as fs, source_on(image := Qcow2(fs.path / "disk.qcow2")) as vm:
        disk = vm.disk.start()
        vm.qmp("block-dirty-bitmap-add", node="d0", name="b", persistent=True)
        disk.write(0, DATA)
        disk.flush()
        fs.fill()
        actions = add_overlay(vm, tmp_path / "top", image.path)
        assert "could not be stored" in vm.qmp.error("transaction", actions=actions).desc
        fs.make_room()
        disk.write(MIB // SECTOR, DATA)
        vm.qmp("transaction", actions=actions)
        assert dirty(vm) == {"b": (2 * CLUSTER, True, True)}
