# SPDX-License-Identifier: GPL-2.0-or-later
"""The block jobs over QMP: what they copy, their states, and how they fail."""

import errno
import os
import random

import nbd
import pytest

from lib import nbd_mock
from lib.backup import (SIZE, Image, add_image, bitmaps, change, complete_job, content, each_format,
                        finish_job, inserted, job_error, read_all, served, snapshot, start_job,
                        verified_load, wait_for_writes)
from lib.blk import SECTOR, pattern
from lib.blk_export import BlkServer, file_node
from lib.blk_machine import BlkMachine
from lib.memory import KIB, MIB
from lib.nbd_mock import NbdMock
from lib.qcow2 import Qcow2, qemu_img
from lib.storage import SmallFs, allocated_bytes, is_locked, new_image

pytestmark = pytest.mark.tsan


class Served:
    """A server, its running guest, and in `model` what that has to see."""

    def __init__(self, server, disk, data):
        self.server, self.qmp = server, server.qmp
        self.disk, self.model = disk.start(queues=2), bytearray(data)
        self._seed = 0

    def change(self):
        """Returns the disk as it was before."""
        before, self._seed = bytes(self.model), self._seed + 1
        change(self.disk, self.model, self._seed)
        return before

    def check(self):
        assert read_all(self.disk, len(self.model)) == self.model


@pytest.fixture
def fmt():
    return "raw"


@pytest.fixture
def image(tmp_path, fmt):
    return Image(tmp_path, fmt)


@pytest.fixture
def vm(tmp_path, image):
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        running = Served(server, disk, image.data)
        yield running
        running.check()


def add_mock(qmp, mock, name="t"):
    qmp("blockdev-add", {"driver": "nbd", "node-name": name,
                         "server": {"type": "unix", "path": str(mock.path)}})


def statuses(qmp, job="job"):
    qmp("query-version")
    return [event["data"]["status"] for event in qmp.events
            if event["event"] == "JOB_STATUS_CHANGE" and event["data"]["id"] == job]


def action(kind, **data):
    return {"type": kind, "data": {key.replace("_", "-"): value for key, value in data.items()}}


# ---- Backup ----

@each_format
@pytest.mark.parametrize("scratch", [False, True])
@pytest.mark.parametrize("old", [b"", b"\xff" * SIZE], ids=["blank", "used"])
def test_a_backup_is_the_disk_at_its_start(tmp_path, vm, scratch, old):
    target = add_image(vm.qmp, "t", new_image(tmp_path / "t", SIZE, old), size=None)
    add_image(vm.qmp, "s", tmp_path / "s", "qcow2")
    start_job(vm.qmp, "blockdev-backup", target="t", sync="full", speed=1,
              **{"scratch": "s"} if scratch else {})
    moment = vm.change()
    assert "in use by the job" in vm.qmp.error(
        "block_resize", {"node-name": "disk", "size": 2 * SIZE}).desc
    finish_job(vm.qmp)
    assert target.read_bytes() == moment and allocated_bytes(target) <= SIZE // 2 + 64 * KIB
    assert statuses(vm.qmp) == ["created", "running", "waiting", "pending", "concluded", "null"]
    assert inserted(vm.qmp)["node-name"] == "disk"


def test_sync_top_copies_the_top_image(tmp_path, image, vm):
    snapshot(vm.qmp, tmp_path / "overlay")
    vm.change()
    target = add_image(vm.qmp, "t", tmp_path / "t", "qcow2",
                       backing=("-u", "-b", image.path, "-F", "raw"))
    start_job(vm.qmp, "blockdev-backup", device=inserted(vm.qmp)["node-name"], target="t",
              sync="top", speed=1)
    moment = vm.change()
    finish_job(vm.qmp)
    vm.qmp("blockdev-del", {"node-name": "t"})
    assert content(target) == moment
    qemu_img("rebase", "-u", "-b", "", target)
    assert content(target) != moment


@pytest.mark.parametrize("mode, succeeds, kept", [
    ("on-success", True, False), ("on-success", False, True), ("never", True, True),
    ("always", True, False)])
def test_what_an_increment_leaves_in_its_bitmap(tmp_path, image, vm, mode, succeeds, kept):
    vm.qmp("block-dirty-bitmap-add", node="disk", name="b")

    def write(offset):
        vm.model[offset:offset + SECTOR] = data = pattern(offset, SECTOR)
        vm.disk.write(offset // SECTOR, data)

    for offset in 0, MIB, 3 * MIB:
        write(offset)
    target = add_image(vm.qmp, "t", new_image(tmp_path / "t", SIZE, image.data), size=None)
    start_job(vm.qmp, "blockdev-backup", target="t", sync="bitmap", bitmap="b", bitmap_mode=mode,
              speed=1)
    moment = bytes(vm.model)
    write(2 * MIB)
    assert bitmaps(vm.qmp)["b"]["busy"]
    assert "in use" in vm.qmp.error("block-dirty-bitmap-remove", node="disk", name="b").desc
    if succeeds:
        finish_job(vm.qmp)
        assert target.read_bytes() == moment
    else:
        vm.qmp("job-cancel", id="job")
        vm.qmp.wait_event("BLOCK_JOB_CANCELLED")
    assert bitmaps(vm.qmp)["b"]["count"] == (4 if kept else 1) * 64 * KIB


def test_a_pulled_backup(tmp_path, vm):
    """As libvirt makes it."""
    qmp = vm.qmp
    add_image(qmp, "view", tmp_path / "scratch", "qcow2")
    qmp("blockdev-del", {"node-name": "view"})
    qmp("blockdev-add", {"driver": "qcow2", "node-name": "view", "backing": "disk",
                         "file": {"driver": "file", "filename": str(tmp_path / "scratch")}})
    start_job(qmp, "blockdev-backup", target="view", sync="none")
    qmp("nbd-server-start", addr={"type": "unix", "data": {"path": f"{tmp_path}/nbd"}})
    qmp("block-export-add", {"type": "nbd", "id": "view", "node-name": "view"})
    moment = vm.change()
    uri = f"nbd+unix:///view?socket={tmp_path}/nbd"
    assert content(uri, "raw") == moment
    qmp("job-cancel", id="job")
    qmp.wait_event("BLOCK_JOB_CANCELLED")
    client = nbd.NBD()
    client.connect_uri(uri)
    with pytest.raises(nbd.Error):
        client.pread(SECTOR, 0)


@pytest.mark.parametrize("command", ["blockdev-backup", "blockdev-mirror"])
def test_a_full_target_fails_the_job_and_not_the_guest(vm, command):
    with SmallFs() as small:
        add_image(vm.qmp, "t", small.path / "t")
        start_job(vm.qmp, command, target="t", sync="full")
        vm.change()
        assert "space" in job_error(vm.qmp)
        vm.qmp("blockdev-del", {"node-name": "t"})


@pytest.mark.parametrize("command", ["blockdev-backup", "blockdev-mirror"])
def test_a_job_can_wait_for_room(vm, command):
    with SmallFs(2 * SIZE) as small:
        target = add_image(vm.qmp, "t", small.path / "t")
        small.fill()
        start_job(vm.qmp, command, target="t", sync="full", on_target_error="enospc")
        assert vm.qmp.wait_event("BLOCK_JOB_ERROR") == {
            "device": "job", "operation": "write", "action": "stop"}
        job, = vm.qmp("query-block-jobs")
        assert (job["status"], job["io-status"]) == ("paused", "nospace")
        small.make_room()
        vm.qmp("job-resume", id="job")
        if command == "blockdev-mirror":
            vm.qmp.wait_event("BLOCK_JOB_READY")
            vm.qmp("block-job-cancel", device="job")
        assert job_error(vm.qmp) is None and target.read_bytes() == vm.model
        vm.qmp("blockdev-del", {"node-name": "t"})


def test_an_error_from_before_a_resume_does_not_pause_the_job_again(tmp_path, vm):
    class Once(dict):
        __getitem__ = dict.pop

    with NbdMock(tmp_path / "nbd", SIZE) as mock:
        add_mock(vm.qmp, mock)
        mock.stall()
        start_job(vm.qmp, "blockdev-backup", target="t", sync="full", on_target_error="enospc")
        mock.wait_until_stalled()
        mock.errors = Once({mock.stalled_on[0]: errno.ENOSPC})
        vm.qmp("job-pause", id="job")
        vm.qmp("job-resume", id="job")
        mock.wake()
        assert job_error(vm.qmp) is None and mock.stable == vm.model and not mock.errors


def test_a_stalled_target_fails_the_job_and_not_the_guest(tmp_path, vm):
    with NbdMock(tmp_path / "nbd", SIZE) as mock:
        add_mock(vm.qmp, mock)
        start_job(vm.qmp, "blockdev-backup", target="t", sync="none", cbw_timeout=1)
        mock.stall()
        for _ in range(3):
            vm.change()
        assert "waited too long" in job_error(vm.qmp)
        vm.change()
        vm.check()


def test_jobs_end_in_the_order_of_their_cancels(tmp_path, vm):
    """The first has to wait for its target, and the second for nothing."""
    add_image(vm.qmp, "idle", tmp_path / "idle")
    add_image(vm.qmp, "copy", tmp_path / "copy")
    with NbdMock(tmp_path / "nbd", SIZE) as mock:
        add_mock(vm.qmp, mock)
        start_job(vm.qmp, "blockdev-mirror", target="t", sync="full")
        vm.qmp.wait_event("BLOCK_JOB_READY")
        vm.qmp("blockdev-backup",
               {"device": "idle", "target": "copy", "sync": "none", "job-id": "second"})
        mock.stall()
        vm.change()
        mock.wait_until_stalled()
        for name in "job", "second":
            vm.qmp("job-cancel", id=name)
        assert [vm.qmp.wait_event("BLOCK_JOB_CANCELLED")["device"] for _ in range(2)] == [
            "job", "second"]


def test_a_target_that_cannot_flush_fails_the_job(tmp_path, vm):
    with NbdMock(tmp_path / "nbd", SIZE) as mock:
        add_mock(vm.qmp, mock)
        mock.errors[nbd_mock.FLUSH] = errno.EIO
        start_job(vm.qmp, "blockdev-backup", target="t", sync="full")
        assert "error" in job_error(vm.qmp)


def test_bad_requests_leave_nothing(tmp_path, vm):
    add_image(vm.qmp, "t", tmp_path / "t")
    add_image(vm.qmp, "small", tmp_path / "small", size=MIB)
    add_image(vm.qmp, "ro", tmp_path / "ro", **{"read-only": True})
    nodes = vm.qmp("query-named-block-nodes", flat=True)
    for command in "blockdev-backup", "blockdev-mirror":
        for more, cause in [({"target": "small"}, "different sizes"), ({"target": "no"}, "'no'"),
                            ({"target": "ro"}, "read-only"), ({"sync": "all"}, "sync"),
                            ({"filter-node-name": "t"}, "taken"), ({"job-id": "a b"}, "job-id")]:
            assert cause in vm.qmp.error(
                command, {"device": "disk", "target": "t", "sync": "full", **more}).desc
    for more, cause in [({"target": "disk"}, "the same"), ({"sync": "incremental"}, "bitmap"),
                        ({"sync": "incremental", "bitmap": "no"}, "'no'"),
                        ({"compress": True}, "qemu-img convert")]:
        assert cause in vm.qmp.error(
            "blockdev-backup", {"device": "disk", "target": "t", "sync": "full", **more}).desc
    assert vm.qmp.error("block-job-cancel", device="none").kind == "DeviceNotActive"
    assert not vm.qmp("query-jobs") and not vm.qmp.event_names()
    assert sorted(map(str, vm.qmp("query-named-block-nodes", flat=True))) == sorted(map(str, nodes))


# ---- States and transactions ----

def test_every_step_by_hand(tmp_path, vm):
    qmp = vm.qmp
    add_image(qmp, "t", tmp_path / "t")
    start_job(qmp, "blockdev-mirror", target="t", sync="full", speed=1, auto_finalize=False,
              auto_dismiss=False)
    assert "not paused" in qmp.error("job-resume", id="job").desc
    qmp("job-pause", id="job")
    vm.change()
    qmp("block-job-set-speed", device="job", speed=0)
    qmp("job-resume", id="job")
    qmp.wait_event("BLOCK_JOB_READY")
    qmp("block-job-pause", device="job")
    qmp("block-job-resume", device="job")
    assert "ready" in qmp.error("job-finalize", id="job").desc
    qmp("job-complete", id="job")
    qmp.wait_event("BLOCK_JOB_PENDING")
    vm.change()
    qmp("job-finalize", id="job")
    assert inserted(qmp)["node-name"] == "t" and job_error(qmp) is None
    qmp("job-dismiss", id="job")
    assert statuses(qmp) == ["created", "running", "paused", "running", "ready", "standby", "ready",
                             "waiting", "pending", "concluded", "null"]


def test_a_failed_transaction_leaves_nothing(tmp_path, image, vm):
    qmp = vm.qmp
    add_image(qmp, "t", tmp_path / "t")
    for name in "cleared", "removed", "disabled", "merged":
        qmp("block-dirty-bitmap-add", node="disk", name=name)
        vm.change()
    before = bitmaps(qmp)
    steps = [action("block-dirty-bitmap-merge", node="disk", target="merged", bitmaps=["cleared"]),
             action("block-dirty-bitmap-clear", node="disk", name="cleared"),
             action("block-dirty-bitmap-remove", node="disk", name="removed"),
             action("block-dirty-bitmap-disable", node="disk", name="disabled"),
             action("block-dirty-bitmap-add", node="disk", name="new")]
    for last in (action("blockdev-backup", device="disk", target="t", sync="incremental",
                        bitmap="merged"),
                 action("blockdev-snapshot-sync", node_name="disk", snapshot_file=f"{tmp_path}/o")):
        assert "Abort" in qmp.error("transaction", actions=[*steps, last, action("abort")]).desc
        assert bitmaps(qmp) == before and not qmp("query-jobs") and not qmp.event_names()
        assert inserted(qmp)["node-name"] == "disk" and not inserted(qmp)["ro"]
    assert not (tmp_path / "o").exists() and not os.listxattr(image.path)
    vm.change()


def test_grouped_jobs_fail_together(tmp_path, vm):
    qmp = vm.qmp
    qmp("block-dirty-bitmap-add", node="disk", name="b")
    vm.change()
    dirty = bitmaps(qmp)["b"]["count"]
    add_image(qmp, "t", tmp_path / "t")
    qmp("blockdev-add", {"driver": "null-co", "node-name": "null", "size": 16 * MIB})
    qmp("transaction", properties={"completion-mode": "grouped"}, actions=[
        action("blockdev-backup", job_id="a", device="disk", target="t", sync="incremental",
               bitmap="b"),
        action("blockdev-backup", job_id="b", device="other", target="null", sync="none")])
    qmp.wait_event("JOB_STATUS_CHANGE", {"id": "a", "status": "waiting"})
    qmp("job-cancel", id="b")
    for job in "a", "b":
        qmp.wait_event("BLOCK_JOB_CANCELLED", {"device": job})
    assert bitmaps(qmp)["b"]["count"] == dirty


def test_a_server_quits_in_the_middle_of_each_job(tmp_path, image):
    for command in "blockdev-backup", "blockdev-mirror":
        data = image.content()
        with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
            running = Served(server, disk, data)
            add_image(server.qmp, "t", tmp_path / "t", "qcow2")
            start_job(server.qmp, command, target="t", sync="full", speed=1)
            running.change()
            assert server.stop() == 0
        assert image.content() == running.model
        qemu_img("check", tmp_path / "t")


# ---- Mirror ----

@each_format
@pytest.mark.parametrize("mode", ["background", "write-blocking"])
def test_a_mirror_moves_the_disk(tmp_path, image, vm, mode):
    target = add_image(vm.qmp, "t", new_image(tmp_path / "t", SIZE, b"\xff" * SIZE), size=None)
    start_job(vm.qmp, "blockdev-mirror", target="t", sync="full", copy_mode=mode)
    vm.change()
    vm.qmp.wait_event("JOB_STATUS_CHANGE", {"status": "ready"})
    vm.change()
    if mode == "write-blocking":
        assert target.read_bytes() == vm.model and vm.qmp("query-block-jobs")[0]["actively-synced"]
    complete_job(vm.qmp)
    left = vm.change()
    vm.qmp("blockdev-del", {"node-name": "disk"})
    assert image.content() == left and not is_locked(image.path)
    assert target.read_bytes() == vm.model and is_locked(target)


def test_a_mirror_of_the_top_image(tmp_path, image, vm):
    snapshot(vm.qmp, tmp_path / "overlay")
    vm.change()
    target = add_image(vm.qmp, "t", tmp_path / "t", "qcow2",
                       backing=("-u", "-b", image.path, "-F", "raw"))
    start_job(vm.qmp, "blockdev-mirror", device=inserted(vm.qmp)["node-name"], target="t",
              sync="top")
    vm.change()
    complete_job(vm.qmp)
    vm.change()
    vm.disk.flush()
    assert content(target, shared=True) == vm.model


def test_a_shallow_target_gets_a_smaller_backing_file_before_the_pivot(tmp_path, image, vm):
    snapshot(vm.qmp, tmp_path / "overlay")
    top = inserted(vm.qmp)["node-name"]
    vm.qmp("block_resize", {"node-name": top, "size": 2 * SIZE})
    vm.change()
    target = add_image(vm.qmp, "t", tmp_path / "t", "qcow2", 2 * SIZE,
                       ("-u", "-b", image.path, "-F", "raw"))
    vm.qmp("blockdev-del", {"node-name": "t"})
    vm.qmp("blockdev-add", {"driver": "qcow2", "node-name": "t", "backing": None,
                            "file": {"driver": "file", "filename": str(target)}})
    start_job(vm.qmp, "blockdev-mirror", device=top, target="t", sync="top")
    add_image(vm.qmp, "base", image.path, size=None, **{"read-only": True})
    vm.qmp("blockdev-snapshot", node="base", overlay="t")
    complete_job(vm.qmp)
    vm.disk.flush()
    assert content(target, shared=True) == vm.model + bytes(SIZE)


@pytest.mark.parametrize("slow", [False, True], ids=["file", "slow"])
def test_a_mirror_converges_under_load(tmp_path, slow):
    size = 64 * MIB
    with BlkServer(tmp_path, file_node(new_image(tmp_path / "source", size))) as server, \
            NbdMock(tmp_path / "nbd", size) as mock, verified_load(server.socket):
        if slow:
            add_mock(server.qmp, mock)
        else:
            add_image(server.qmp, "t", tmp_path / "t", "qcow2", size)
        wait_for_writes(server)
        start_job(server.qmp, "blockdev-mirror", target="t", sync="full")
        complete_job(server.qmp)
        wait_for_writes(server)


def test_a_huge_empty_disk_costs_little(tmp_path):
    size = 1 << 44
    image = Qcow2(tmp_path / "image", size=size).io(f"write -P 1 {size - MIB} 64k")
    with BlkServer(tmp_path, image.node()) as server:
        for command in "blockdev-backup", "blockdev-mirror":
            target = add_image(server.qmp, command, tmp_path / command, "qcow2", size)
            start_job(server.qmp, command, target=command, sync="full")
            if command == "blockdev-mirror":
                server.qmp.wait_event("BLOCK_JOB_READY")
                server.qmp("block-job-cancel", device="job")
            assert job_error(server.qmp) is None
            server.qmp("blockdev-del", {"node-name": command})
            assert allocated_bytes(target) < 4 * MIB
            qemu_img("compare", "-U", image.path, target)


# ---- Chains ----

@pytest.mark.parametrize("seed", range(8))
def test_commits_and_streams_shorten_a_chain(tmp_path, seed):
    rng = random.Random(seed)
    image = Image(tmp_path, rng.choice(["raw", "qcow2"]))
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        vm, chain = Served(server, disk, image.data), ["disk"]
        for layer in range(4):
            vm.qmp("blockdev-snapshot-sync", {"node-name": chain[-1], "snapshot-node-name":
                                              f"n{layer}", "snapshot-file": f"{tmp_path}/n{layer}"})
            chain.append(f"n{layer}")
            vm.change()
        while len(chain) > 1:
            low, high = sorted(rng.sample(range(len(chain)), 2))
            active = high == len(chain) - 1
            if rng.randrange(2):
                start_job(vm.qmp, "block-commit", device=chain[-1], top_node=chain[high],
                          base_node=chain[low])
                del chain[low + 1:high + 1]
            else:
                start_job(vm.qmp, "block-stream", device=chain[high],
                          **{"base_node": chain[low - 1]} if low else {})
                active = False
                del chain[low:high]
            vm.change()
            if active:
                complete_job(vm.qmp)
            else:
                assert job_error(vm.qmp) is None
            vm.check()
            disk.flush()
            top = inserted(vm.qmp)
            assert (top["node-name"], top["backing_file_depth"]) == (chain[-1], len(chain) - 1)
            assert content(top["file"], top["drv"], shared=True) == vm.model
    assert served(tmp_path, image.node()) == vm.model


# ---- Making and reopening images ----

def create(qmp, **options):
    qmp("blockdev-create", {"job-id": "job", "options": {
        key.replace("_", "-"): value for key, value in options.items()}})
    qmp.wait_event("JOB_STATUS_CHANGE", {"status": "concluded"})
    job, = qmp("query-jobs")
    qmp("job-dismiss", id="job")
    return job.get("error")


@pytest.mark.parametrize("options", [
    {}, {"cluster_size": 512}, {"cluster_size": 2 * MIB, "extended_l2": True}, {"version": "v2"},
    {"compression_type": "zstd"}])
def test_blockdev_create(tmp_path, image, vm, options):
    qmp, path = vm.qmp, new_image(tmp_path / "new", MIB, b"old" * 1000)
    assert not create(qmp, driver="file", filename=str(path), size=0) and not path.stat().st_size
    qmp("blockdev-add", {"driver": "file", "node-name": "f", "filename": str(path)})
    assert not create(qmp, driver="raw", file="f", size=MIB) and path.read_bytes() == bytes(MIB)
    assert not create(qmp, driver="qcow2", file="f", size=SIZE, backing_file=str(image.path),
                      backing_fmt="raw", **options)
    qmp("blockdev-add", {"driver": "qcow2", "node-name": "top", "file": "f", "backing": None})
    qmp("blockdev-snapshot", node="disk", overlay="top")
    vm.change()
    vm.disk.flush()
    assert content(path, shared=True) == vm.model


def test_blockdev_create_spares_an_image_in_use(image, vm):
    for options in [{"driver": "file", "filename": str(image.path)},
                    {"driver": "raw", "file": "disk"}]:
        vm.qmp.error("blockdev-create", {"job-id": "job", "options": {**options, "size": 0}})
    assert not vm.qmp("query-jobs")


def test_blockdev_reopen(tmp_path, image, vm):
    qmp, path = vm.qmp, Qcow2(tmp_path / "q").path
    file = {"driver": "file", "node-name": "f", "filename": str(path), "auto-read-only": True}
    node = {"driver": "qcow2", "node-name": "q", "file": "f", "backing": None}
    qmp("blockdev-add", file)
    qmp("blockdev-add", {**node, "read-only": True})
    assert "read-only" in qmp.error("block_resize", {"node-name": "q", "size": 2 * SIZE}).desc
    qmp("blockdev-reopen", options=[{**node, "read-only": False}])
    qmp("block_resize", {"node-name": "q", "size": 2 * SIZE})
    qmp("blockdev-reopen", options=[{**node, "read-only": True}])
    assert len(content(path)) == 2 * SIZE
    assert "filename" in qmp.error("blockdev-reopen", options=[{**file, "filename": "/x"}]).desc
    qmp("blockdev-reopen", options=[{**node, "read-only": True}])


def test_the_commands_of_qmpbackup(tmp_path):
    """A full backup and an increment of a machine, each through a snapshot-access node."""
    image = Image(tmp_path, "qcow2")
    model = bytearray(image.data)
    with BlkMachine(None, "-name", "vm", "-blockdev", image.node("node-name=d0")) as vm:
        qmp, disk, backing = vm.qmp, vm.disk.start(queues=2), ()
        for level in "full", "inc":
            change(disk, model, level)
            assert qmp("query-status")["running"] and qmp("query-name") == {"name": "vm"}
            assert qmp("query-tpm") == []
            device = qmp("query-block")[0]["qdev"]
            target = add_image(qmp, "target", tmp_path / level, "qcow2", backing=backing)
            add_image(qmp, "fleece", tmp_path / "fleece", "qcow2")
            qmp("blockdev-add", {
                "driver": "copy-before-write", "node-name": "cbw", "file": "d0", "target": "fleece",
                "on-cbw-error": "break-snapshot", "cbw-timeout": 45,
                **({"bitmap": {"node": "d0", "name": "b"}} if backing else {})})
            qmp("qom-set", path=device, property="drive", value="cbw")
            qmp("blockdev-add", {"driver": "snapshot-access", "node-name": "snap", "file": "cbw"})
            job = {"job_id": "job", "device": "snap", "target": "target", "speed": 1,
                   "compress": False, "auto_dismiss": False}
            qmp("transaction", actions=[
                action("block-dirty-bitmap-add", node="snap", name="b", persistent=False),
                action("block-dirty-bitmap-merge", node="snap", target="b",
                       bitmaps=[{"node": "d0", "name": "b"}]),
                action("blockdev-backup", sync="incremental", bitmap="b", **job),
                action("block-dirty-bitmap-clear", node="d0", name="b"),
            ] if backing else [
                action("block-dirty-bitmap-add", node="d0", name="b", persistent=True),
                action("blockdev-backup", sync="full", **job)])
            moment = bytes(model)
            change(disk, model, level * 2)
            finish_job(qmp)
            assert qmp("query-block-jobs")[0]["status"] == "concluded"
            qmp("block-job-dismiss", id="job")
            qmp("blockdev-del", {"node-name": "snap"})
            qmp("qom-set", path=device, property="drive", value="d0")
            for name in "cbw", "fleece", "target":
                qmp("blockdev-del", {"node-name": name})
            assert content(target) == moment
            backing = "-b", target, "-F", "qcow2"
    assert image.content() == model


@each_format
def test_a_stream_without_a_backing_file_has_nothing_to_do(tmp_path, fmt):
    image = Image(tmp_path, fmt)
    with BlkServer(tmp_path, image.node()) as server:
        assert "no backing image" in server.qmp.error("block-stream", device="disk", base="x").desc
        start_job(server.qmp, "block-stream")
        assert job_error(server.qmp) is None
    assert image.content() == image.data
