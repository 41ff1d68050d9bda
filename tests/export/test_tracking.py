# SPDX-License-Identifier: GPL-2.0-or-later
"""When a backup may be an increment after its server has stopped, and when it must not."""

import contextlib
import json
import os
import shutil

import pytest

from lib.backup import SIZE, Image, ToolServer, bitmaps, change, content, each_format
from lib.blk import SECTOR
from lib.blk_export import file_node, forget_guests
from lib.memory import KIB, MIB
from lib.nbd_mock import NbdMock
from lib.process import Process, run, wait_until
from lib.qcow2 import Qcow2
from lib.service_manager import ServiceManager
from lib.storage import is_locked

on_both_kernels = pytest.mark.parametrize(
    "kernel", ["own", pytest.param("debian", marks=pytest.mark.emulated_host)])


class Days:
    """The servers of one disk, one after the other."""

    def __init__(self, directory, node, data):
        self.directory, self.node, self.model = directory, node, bytearray(data)
        self._day = 0

    @contextlib.contextmanager
    def serve(self, manager=None, **options):
        with ToolServer(self.directory, self.node, **options,
                        **manager.options() if manager else {}) as self.server, \
                self.server.disk() as self.disk:
            self.disk.start(queues=2)
            yield self.server

    def write(self):
        self._day += 1
        change(self.disk, self.model, self._day, count=4)
        self.disk.flush()

    def back_up(self):
        """Returns why it is a full one."""
        path, why = self.server.back_up(self.directory / "store")
        assert content(path) == self.model
        self.write()
        return why

    def foreign_write(self, path, fmt):
        self._day += 1
        run("-f", fmt, "-c", f"write -P {self._day} 3M 512", path, program="qemu-io")
        self.model[3 * MIB:3 * MIB + SECTOR] = bytes([self._day]) * SECTOR


@pytest.fixture
def fmt():
    return "raw"


@pytest.fixture
def image(tmp_path, fmt):
    return Image(tmp_path, fmt)


@pytest.fixture
def days(tmp_path, image):
    return Days(tmp_path, image.node(), image.data)


@pytest.fixture
def manager(tmp_path):
    with ServiceManager(tmp_path / "notify") as manager:
        yield manager


@each_format
def test_a_clean_stop_proves_it(days):
    for day in range(3):
        with days.serve():
            days.write()
            assert bool(days.back_up()) == (day == 0)


@on_both_kernels
def test_a_write_right_after_the_image_is_given_up(tmp_path, image, kernel):
    """Debian's kernel stamps files by a coarse clock."""
    days = Days(tmp_path, image.node("active=off"), image.data)
    with days.serve() as server, open(image.path, "r+b", buffering=0) as file:
        for day in range(5):
            assert days.back_up()
            server.qmp("blockdev-set-active", {"node-name": "disk", "active": False})
            os.pwrite(file.fileno(), bytes([day + 1]), 0)
            days.model[0] = day + 1
            server.qmp("blockdev-set-active", {"node-name": "disk", "active": True})


@each_format
@pytest.mark.parametrize("event", ["kill", "write", "restore", "copy"])
def test_no_proof_means_a_full_backup(days, image, event):
    old = image.path.with_name("old")
    shutil.copy2(image.path, old)
    with days.serve():
        days.back_up()
    with days.serve() as server:
        assert not days.back_up()
        if event == "kill":
            server.kill()
    if event == "write":
        days.foreign_write(image.path, image.fmt)
    elif event == "restore":
        shutil.copy2(old, image.path)
        days.model[:] = image.data
    elif event == "copy":
        shutil.copy2(image.path, old)
        old.rename(image.path)
        forget_guests()
    with days.serve():
        assert days.back_up() and not days.back_up()


def test_a_changed_backing_file_means_a_full_backup(tmp_path, image):
    overlay = Qcow2(tmp_path / "overlay", "-b", image.path, "-F", "raw")
    days = Days(tmp_path, overlay.node("discard=unmap"), image.data)
    with days.serve():
        days.back_up()
    days.foreign_write(image.path, "raw")
    days.model[:] = content(overlay.path)
    with days.serve():
        assert "changed" in days.back_up()


@each_format
@pytest.mark.parametrize("end", [Process.kill, Process.stop])
def test_a_kept_lock_proves_it(days, image, manager, end):
    for day in range(4):
        with days.serve(manager) as server:
            days.write()
            if day != 2:
                assert bool(days.back_up()) == (day == 0)
            end(server)
        assert "lock" in run("-f", image.fmt, "-c", "write 0 512", image.path, program="qemu-io",
                             status=1).stderr
    manager.stop_unit()
    assert not is_locked(image.path)


def test_a_unit_that_stops_after_a_kill(days, image, manager):
    with days.serve(manager) as server:
        days.back_up()
        server.kill()
    manager.stop_unit()
    days.foreign_write(image.path, "raw")
    with days.serve(manager):
        assert days.back_up()


def test_the_lock_goes_with_the_guest_and_at_a_hand_over(tmp_path, image, manager):
    days = Days(tmp_path, image.node("active=off"), image.data)
    with days.serve(manager) as server:
        days.back_up()
        assert manager.names()
        days.disk.transport.conn.hang_up()
        wait_until(lambda: not manager.names() and not is_locked(image.path))
        with server.disk() as days.disk:
            days.disk.start(queues=2)
            assert not days.back_up() and manager.names()
            days.disk.transport.start_logging()
            days.disk.transport.pause()
            wait_until(lambda: not manager.names() and not is_locked(image.path))


@pytest.mark.parametrize("node, export", [("file.locking=off", ""), ("", "share-rw=on")])
def test_a_lock_that_fences_nobody_proves_nothing(tmp_path, image, manager, node, export):
    days = Days(tmp_path, image.node(node), image.data)
    for _ in range(2):
        with days.serve(manager, export=export) as server:
            assert days.back_up()
            assert not export or "share-rw" in days.back_up()
            server.kill()
        days.foreign_write(image.path, "raw")


def test_a_network_image_is_tracked_only_while_its_server_runs(tmp_path, manager):
    with NbdMock(tmp_path / "nbd", SIZE) as mock:
        days = Days(tmp_path, mock.node("discard=unmap"), mock.content)
        for _ in range(2):
            with days.serve(manager):
                assert days.back_up() and not days.back_up()


@pytest.mark.emulated_host
def test_a_volume(tmp_path, image, manager):
    run("loop", program="modprobe")
    device = run("--find", "--show", image.path, program="losetup").stdout.strip()
    days = Days(tmp_path, file_node(device, "discard=unmap"), image.data)
    try:
        for day in range(2):
            with days.serve(manager) as server:
                assert bool(days.back_up()) == (day == 0)
                server.kill()
        with days.serve(manager):
            pass
        manager.stop_unit()
        with days.serve(manager):
            assert "regular file" in days.back_up()
    finally:
        manager.stop_unit()
        run("--detach", device, program="losetup")


def test_version_1_of_the_stored_record(days, image, state_dir):
    with days.serve() as server:
        server.qmp("block-dirty-bitmap-add", node="disk", name="b", recorded=True)
        days.disk.write(128 * KIB // SECTOR, bytes(SECTOR))
    path, = state_dir.glob("*.virtlane-bitmaps")
    stored = json.loads(path.read_text())
    assert stored["version"] == 1 and stored["record"]["bitmaps"] == [
        {"name": "b", "size": SIZE, "shift": 16, "words": "AAAAAAAAAAAEAAAAAAAAAA=="}]
    with days.serve() as server:
        assert bitmaps(server.qmp)["b"]["count"] == 64 * KIB
    path.write_text(json.dumps({**stored, "version": 2}))
    with days.serve() as server:
        assert not bitmaps(server.qmp)
