# SPDX-License-Identifier: GPL-2.0-or-later
"""Snapshots and commits over QMP, and what a server finds after one that died in between."""

import contextlib
import os
import random
import shutil
import time

import pytest

from lib.backup import (MARKER, SIZE, Image, change, commit, complete_job, content, each_format,
                        inserted, read_all, refusal, served, snapshot, start_commit, verified_load,
                        wait_for_writes)
from lib.blk import SECTOR, pattern
from lib.blk_export import BlkServer, connected_disk
from lib.blk_machine import BlkMachine
from lib.memory import MIB
from lib.process import refused, run
from lib.qcow2 import Qcow2, qemu_img
from lib.service_manager import ServiceManager
from lib.storage import SmallFs, is_locked


@pytest.fixture
def overlay(tmp_path):
    return tmp_path / "over lay,1.qcow2"


def die_with_overlay(tmp_path, image, overlay):
    """Returns what the disk holds."""
    model = bytearray(image.data)
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        snapshot(server.qmp, overlay)
        change(disk.start(queues=2), model, 1)
        server.kill()
    return model


@each_format
def test_the_three_steps(tmp_path, fmt, overlay):
    image = Image(tmp_path, fmt)
    model = bytearray(image.data)
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        qmp = server.qmp
        change(disk.start(queues=2), model, 0)
        frozen = bytes(model)
        snapshot(qmp, overlay)
        change(disk, model, 1)
        assert image.content() == frozen
        assert "lock" in qemu_img("resize", "-f", image.fmt, image.path, "8M", status=1).stderr

        nbd = tmp_path / "nbd.sock"
        qmp("nbd-server-start", addr={"type": "unix", "data": {"path": str(nbd)}})
        qmp("block-export-add", {"type": "nbd", "id": "frozen", "node-name": "disk"})
        qemu_img("convert", "-f", "raw", f"nbd+unix:///disk?socket={nbd}", tmp_path / "copy")
        assert (tmp_path / "copy").read_bytes() == frozen
        top = inserted(qmp)["node-name"]
        assert "in use by 'frozen'" in qmp.error(
            "block-commit", {"device": top, "job-id": "job"}).desc
        qmp("block-export-del", id="frozen", mode="hard")

        start_commit(qmp)
        server.wait_until(lambda: qmp("query-jobs") == [
            {"id": "job", "type": "commit", "status": "ready", "current-progress": SIZE,
             "total-progress": SIZE}])
        change(disk, model, 2)
        assert "no longer the snapshot" in qmp.error(
            "block-export-add", {"type": "nbd", "id": "late", "node-name": "disk"}).desc
        assert "job" in qmp.error("block_resize", {"node-name": top, "size": 2 * SIZE}).desc
        complete_job(qmp)
        assert qmp("query-jobs") == [] and inserted(qmp)["node-name"] == "disk"
        assert [event["data"]["status"] for event in qmp.events
                if event["event"] == "JOB_STATUS_CHANGE"] == [
            "created", "running", "ready", "waiting", "pending", "concluded", "null"]
        assert not is_locked(overlay) and MARKER not in os.listxattr(image.path)
        change(disk, model, 3)
        assert read_all(disk) == model
    assert image.content() == model
    image.check()
    qemu_img("check", overlay)


def test_a_machine_with_an_overlay_of_its_own_making(tmp_path):
    image = Image(tmp_path)
    overlay = Qcow2(tmp_path / "overlay", "-u", "-b", image.path, "-F", "raw")
    small = Qcow2(tmp_path / "small", size="1M")
    model = bytearray(image.data)
    with BlkMachine(image.path, drive="discard=unmap,throttling.iops-total=1000000") as vm:
        disk, qmp = vm.disk.start(queues=2), vm.qmp
        for name, file in ("top", overlay), ("small", small):
            qmp("blockdev-add", {"driver": "qcow2", "node-name": name, "backing": None,
                                 "file": {"driver": "file", "filename": str(file.path)}})
        assert "bytes" in qmp.error("blockdev-snapshot", node="d0", overlay="small").desc
        qmp("blockdev-snapshot", node="d0", overlay="top")
        assert inserted(qmp)["node-name"] == "top" and inserted(qmp)["iops"] == 1000000
        change(disk, model, 0)
        qmp("block_resize", device="d0", size=SIZE + MIB)
        disk.write(SIZE // SECTOR, pattern(0, 4096))
        model += pattern(0, 4096).ljust(MIB, b"\0")
        assert image.content() == image.data
        qmp("block-commit", device="d0")
        qmp.wait_event("BLOCK_JOB_READY", {"device": "d0", "type": "commit"})
        qmp("job-complete", id="d0")
        qmp.wait_event("BLOCK_JOB_COMPLETED")
        qmp("blockdev-del", {"node-name": "top"})
        assert read_all(disk, len(model)) == model
    assert image.content() == model


def test_a_cancelled_commit_can_be_repeated(tmp_path, overlay):
    image = Image(tmp_path, "qcow2")
    model = bytearray(image.data)
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        qmp = server.qmp
        snapshot(qmp, overlay)
        change(disk.start(queues=2), model, 0)
        start_commit(qmp, speed=1, **{"auto-dismiss": False})
        change(disk, model, 1)
        assert "running" in qmp.error("job-complete", id="job").desc
        assert "running" in qmp.error("job-dismiss", id="job").desc
        qmp("job-cancel", id="job")
        qmp.wait_event("BLOCK_JOB_CANCELLED")
        assert [(job["status"], "error" in job) for job in qmp("query-jobs")] == [
            ("concluded", True)]
        qmp("job-dismiss", id="job")
        change(disk, model, 2)
        commit(qmp)
    assert image.content() == model


def test_a_base_that_is_larger_than_its_overlay(tmp_path):
    image = Image(tmp_path, "raw")
    overlay = Qcow2(tmp_path / "overlay", "-b", image.path, "-F", "raw")
    os.truncate(image.path, SIZE + SECTOR)
    with BlkServer(tmp_path, overlay.node()) as server:
        assert f"grow 'disk' to {SIZE + SECTOR} bytes" in server.qmp.error(
            "block-commit", device="disk").desc
        server.qmp("block_resize", {"node-name": "disk", "size": SIZE + SECTOR})
        commit(server.qmp)
    assert image.content() == image.data + bytes(SECTOR)


def test_a_full_base_fails_the_job_and_not_the_guest(tmp_path, overlay):
    with SmallFs() as small:
        base = small.path / "base.raw"
        base.touch()
        os.truncate(base, SIZE)
        with BlkServer(tmp_path, f"file,filename={base}") as server, server.disk() as disk:
            snapshot(server.qmp, overlay)
            start_commit(server.qmp)
            server.qmp.wait_event("BLOCK_JOB_READY")
            small.fill()
            disk.start().write(0, pattern(0, 4096))
            assert "space" in server.qmp.wait_event("BLOCK_JOB_COMPLETED")["error"]
            assert disk.read(0, 4096) == pattern(0, 4096)
            small.make_room()
            commit(server.qmp)
        assert base.read_bytes()[:4096] == pattern(0, 4096)


def test_snapshots_stack_below_a_throttle(tmp_path):
    image = Image(tmp_path)
    model = bytearray(image.data)
    options = ("throttle,throttle-group=g,file=image", "--object", "throttle-group,id=g",
               "--blockdev", image.node("node-name=image"))
    with BlkServer(tmp_path, *options) as server, server.disk() as disk:
        disk.start(queues=2)
        for layer in range(2):
            snapshot(server.qmp, tmp_path / f"overlay{layer}")
            change(disk, model, layer)
        server.kill()
    with BlkServer(tmp_path, *options) as server, server.disk() as disk:
        assert read_all(disk.start()) == model and inserted(server.qmp)["drv"] == "throttle"
        commit(server.qmp, base=str(tmp_path / "overlay0"))
        commit(server.qmp)
    assert image.content() == model


def test_bad_requests_change_nothing(tmp_path, overlay):
    image = Image(tmp_path, "qcow2")
    overlay.write_text("precious")
    with BlkServer(tmp_path, image.node("file.node-name=file")) as server:
        for node, path, cause in [("disk", overlay, "exists"), ("disk", image.path, "exists"),
                                  ("disk", tmp_path / "no" / "x", "No such"),
                                  ("file", tmp_path / "x", "in use by the node"),
                                  ("other", tmp_path / "x", "not a whole image")]:
            assert cause in server.qmp.error(
                "blockdev-snapshot-sync", {"node-name": node, "snapshot-file": str(path)}).desc
        assert "taken" in server.qmp.error("blockdev-snapshot-sync", {
            "node-name": "disk", "snapshot-file": str(tmp_path / "x"),
            "snapshot-node-name": "other"}).desc
        assert "in use" in server.qmp.error("blockdev-snapshot", node="disk", overlay="disk").desc
        assert "no backing" in server.qmp.error("block-commit", device="disk").desc
        assert overlay.read_text() == "precious" and not (tmp_path / "x").exists()
        server.check_disk_works()


def test_a_writer_finds_a_snapshot_that_a_sharing_reader_slept_through(tmp_path, overlay):
    image = Image(tmp_path)
    with BlkServer(tmp_path / "late", "null-co", "--blockdev", image.node("node-name=n"),
                   "--export", "vhost-user-blk,id=reader,node-name=n,share-rw=on,"
                   f"addr.type=unix,addr.path={tmp_path}/r") as late, \
            connected_disk(tmp_path / "r") as reader:
        reader.start()
        model = die_with_overlay(tmp_path, image, overlay)
        late.qmp("block-export-add", {"node-name": "n"}, type="vhost-user-blk", id="writer",
                 writable=True, addr={"type": "unix", "path": f"{tmp_path}/w"})
        with connected_disk(tmp_path / "w") as writer:
            assert read_all(writer.start(queues=2)) == model
            change(writer, model, 2)
        assert read_all(reader) == model
    assert image.content() == image.data and content(overlay) == model


@each_format
def test_every_name_of_the_base_leads_to_the_overlay(tmp_path, fmt, overlay):
    image = Image(tmp_path, fmt)
    model = die_with_overlay(tmp_path, image, overlay)
    (tmp_path / "symbolic").symlink_to(image.path)
    os.link(image.path, tmp_path / "hard")
    for path in image.path, tmp_path / "symbolic", tmp_path / "hard":
        assert served(tmp_path, image.node(path=path)) == model
    assert served(tmp_path, image.node("active=off")) == content(overlay) == model
    assert str(overlay) in refused("-accel", "qtest", "-drive",
                                   f"if=virtio,format={image.fmt},file={image.path}")


def test_a_base_that_cannot_have_its_overlay_is_refused(tmp_path, overlay):
    image = Image(tmp_path, "qcow2")
    die_with_overlay(tmp_path, image, overlay)
    shutil.copy2(image.path, tmp_path / "copy")
    assert "copied" in refusal(tmp_path, image.node(path=tmp_path / "copy"))
    assert "another format" in refusal(tmp_path, f"file,filename={image.path}")
    overlay.rename(tmp_path / "away")
    message = refusal(tmp_path, image.node())
    assert str(overlay) in message and "virtlane disk forget" in message
    Qcow2(overlay)
    assert "no longer the same" in refusal(tmp_path, image.node())
    os.setxattr(image.path, MARKER, b"3 frozen")
    assert "newer" in refusal(tmp_path, image.node())
    run("disk", "forget", image.path)
    assert served(tmp_path, image.node()) == image.data


def test_version_1_of_the_marker(tmp_path, overlay):
    """Also the two last steps of a commit, and a file system without attributes."""
    image = Image(tmp_path)
    Qcow2(overlay, "-b", image.path, "-F", "raw").io("write -P 7 0 4k")
    model = b"\7" * 4096 + image.data[4096:]
    base_inode, inode = image.path.stat().st_ino, overlay.stat().st_ino
    text = f"1 frozen raw {base_inode} {inode} {overlay}"
    os.setxattr(image.path, MARKER, text.encode())
    assert served(tmp_path, image.node()) == model
    with BlkMachine(image.path, "-snapshot") as vm:
        assert read_all(vm.disk.start()) == model
    os.removexattr(image.path, MARKER)
    sidecar = tmp_path / "base.img.virtlane-marker"
    sidecar.write_text(text.replace("frozen", "merging"))
    assert served(tmp_path, image.node()) == model
    os.setxattr(overlay, MARKER, f"1 merged qcow2 {inode} {base_inode} {image.path}".encode())
    assert served(tmp_path, image.node()) == image.data and not sidecar.exists()
    assert "committed into" in refusal(tmp_path, "qcow2,file.driver=file,file.filename="
                                       + str(overlay).replace(",", ",,"))


def test_version_2_of_the_marker(tmp_path, overlay):
    image = Image(tmp_path)
    die_with_overlay(tmp_path, image, overlay)
    base = image.path.stat()
    seconds, nanoseconds = divmod(base.st_mtime_ns, 10**9)
    assert os.getxattr(image.path, MARKER).decode() == (
        f"2 frozen raw {base.st_ino} {overlay.stat().st_ino} {SIZE}@{seconds}.{nanoseconds:09} "
        f"qcow2 {overlay}")


def test_a_machine_writes_no_marker(tmp_path, overlay, state_dir):
    image = Image(tmp_path)
    with BlkMachine(image.path) as vm:
        vm.qmp("blockdev-snapshot-sync", {"device": "d0", "snapshot-file": str(overlay)})
        change(vm.disk.start(queues=2), bytearray(image.data), 0)
    assert not os.listxattr(image.path) and not os.listdir(state_dir)
    assert served(tmp_path, image.node()) == image.data


@each_format
def test_the_name_of_a_committed_overlay_leads_to_the_base(tmp_path, fmt):
    image = Image(tmp_path, fmt)
    overlay = Qcow2(tmp_path / "overlay", "-b", image.path, "-F", image.fmt)
    model = bytearray(image.data)
    with BlkServer(tmp_path, overlay.node()) as server, server.disk() as disk:
        change(disk.start(queues=2), model, 0)
        commit(server.qmp)
        assert "lock" in qemu_img("resize", "-f", image.fmt, image.path, "8M", status=1).stderr
        change(disk, model, 1)
        server.kill()
    with BlkServer(tmp_path, "null-co", "--blockdev", overlay.node("node-name=old")) as server:
        assert "out of date" in server.qmp.error("block-commit", device="old").desc
    assert served(tmp_path, overlay.node()) == served(tmp_path, image.node()) == model
    overlay.path.unlink()
    assert served(tmp_path, overlay.node()) == model


@each_format
def test_a_kill_in_a_commit_needs_a_kept_lock_or_the_operator(tmp_path, fmt, overlay):
    image = Image(tmp_path, fmt)
    model = die_with_overlay(tmp_path, image, overlay)
    with ServiceManager(tmp_path / "notify") as manager:
        for _ in range(2):
            with BlkServer(tmp_path, image.node(), **manager.options()) as server, \
                    server.disk() as disk:
                assert read_all(disk.start()) == model
                start_commit(server.qmp)
                server.qmp.wait_event("BLOCK_JOB_READY")
                server.kill()
    assert "virtlane disk trust" in refusal(tmp_path, image.node())
    run("disk", "trust", image.path)
    assert served(tmp_path, image.node()) == model


def test_a_hand_over_in_the_middle(tmp_path, overlay):
    image = Image(tmp_path, "qcow2")
    model = bytearray(image.data)
    with BlkServer(tmp_path / "a", image.node()) as source, \
            BlkServer(tmp_path / "b", image.node("active=off")) as destination:
        with source.disk() as disk:
            snapshot(source.qmp, overlay)
            change(disk.start(queues=2), model, 0)
            start_commit(source.qmp, speed=1)
            disk.transport.start_logging()
            disk.transport.pause()
            source.qmp.wait_event("BLOCK_JOB_CANCELLED")
            assert not is_locked(image.path) and not is_locked(overlay)
        with destination.disk() as disk:
            assert read_all(disk.start(queues=2)) == model
            commit(destination.qmp)
            change(disk, model, 1)
        destination.wait_until(lambda: not is_locked(image.path))
        assert "no longer the overlay" in source.qmp.error("blockdev-set-active", active=True).desc
    assert image.content() == model


@each_format
@pytest.mark.parametrize("kills", [12, pytest.param(100, marks=pytest.mark.full)])
def test_kills_in_every_step(tmp_path, fmt, kills):
    image = Image(tmp_path, fmt)
    rng = random.Random(kills)
    with contextlib.ExitStack() as stack:
        manager = stack.enter_context(ServiceManager(tmp_path / "notify"))
        server = stack.enter_context(BlkServer(tmp_path, image.node(), **manager.options()))
        with verified_load(server.socket):
            for kill in range(kills):
                qmp, step = server.qmp, kill % 4
                overlaid = inserted(qmp)["node-name"] != "disk"
                arguments = {"node-name": "disk", "snapshot-file": str(tmp_path / f"o{kill}")}
                wait_for_writes(server)
                if step == 0 and overlaid:
                    commit(qmp)
                if step == 0:
                    qmp.send("blockdev-snapshot-sync", arguments)
                elif not overlaid:
                    qmp("blockdev-snapshot-sync", arguments)
                    wait_for_writes(server)
                if step >= 2:
                    start_commit(qmp)
                if step == 3:
                    qmp.wait_event("BLOCK_JOB_READY")
                    wait_for_writes(server)
                    qmp.send("job-complete", {"id": "job"})
                time.sleep(rng.uniform(0, 0.2) ** 2)
                server.kill()
                server = stack.enter_context(BlkServer(tmp_path, image.node(), **manager.options()))
            if inserted(server.qmp)["node-name"] != "disk":
                commit(server.qmp)
            wait_for_writes(server)
    image.check(leaks=True)
