# SPDX-License-Identifier: GPL-2.0-or-later
"""New L2 entries wait for a flush, and yet a guest that outlives its server loses no write."""

import contextlib
import errno
import json
import shutil
import time

import nbd
import pytest

from lib import blk
from lib.backup import add_image, commit, complete_job, content, snapshot, start_job
from lib.blk import SECTOR, pattern
from lib.blk_export import BlkServer, connected_disk, file_node, forget_guests
from lib.blk_machine import BlkMachine
from lib.memory import KIB, MIB
from lib.nbd_mock import FLUSH, NbdMock
from lib.process import wait_until
from lib.qcow2 import CLUSTER, Qcow2, qemu_img

SIZE = 4 * MIB
BASE = pattern(0, SIZE)
DATA = pattern(1, 4 * KIB)
WRITTEN = BASE[:CLUSTER] + DATA + BASE[CLUSTER + len(DATA):]
TOKEN_BIT = 1 << 63
REFUSAL = "may lack writes"


def new_overlay(directory, options="compat=1.1"):
    (directory / "base").write_bytes(BASE)
    return Qcow2(directory / "disk.qcow2", "-o", options, "-F", "raw", "-b", "base", size=None)


@pytest.fixture
def image(tmp_path):
    return new_overlay(tmp_path)


def is_linked(image):
    """Whether the file itself leads to the cluster that these tests write."""
    runs = json.loads(qemu_img("map", "-U", "--output=json", image.path).stdout)
    return any(run["start"] == CLUSTER and run["depth"] == 0 for run in runs)


def write(disk):
    disk.write(CLUSTER // SECTOR, DATA)


def records(state_dir):
    return list(state_dir.glob("*.virtlane-pages"))


@contextlib.contextmanager
def orphaned_guest(directory, image):
    """A guest whose server has died with an entry waiting."""
    with BlkServer(directory, image.node()) as server, server.disk() as disk:
        write(disk.start())
        server.kill()
        assert not is_linked(image) and image["autoclear"] == TOKEN_BIT
        yield disk


def expect_refusal(server, disk):
    request = disk.submit(blk.T_IN, CLUSTER // SECTOR, read=SECTOR)
    server.wait_for_log(REFUSAL)
    assert "start it anew" in server.stderr
    time.sleep(0.05)
    assert not request.done


def expect_new_guest_to_start(directory, image, expected):
    forget_guests()
    with BlkServer(directory, image.node()) as server, server.disk() as disk:
        assert disk.start().read(0, 4 * CLUSTER) == expected[:4 * CLUSTER]
    image.check()
    assert content(image.path) == expected and not image["autoclear"]


def test_the_next_server_has_the_write(tmp_path, image, state_dir):
    with orphaned_guest(tmp_path, image) as disk, BlkServer(tmp_path, image.node()) as server:
        disk.transport.reconnect(server.socket)
        assert disk.read(CLUSTER // SECTOR, len(DATA)) == DATA
    image.check()
    assert content(image.path) == WRITTEN
    assert not image["autoclear"] and not records(state_dir)


def test_a_server_without_a_guest_in_between_keeps_it(tmp_path, image):
    with orphaned_guest(tmp_path, image) as disk:
        with BlkServer(tmp_path, image.node()) as server:
            server.kill()
        with BlkServer(tmp_path, image.node()) as server:
            disk.transport.reconnect(server.socket)
            assert disk.read(CLUSTER // SECTOR, len(DATA)) == DATA


def test_qemu_has_the_disk_as_it_was_flushed(tmp_path, image):
    with orphaned_guest(tmp_path, image):
        image.check(leaks=True)
        assert content(image.path) == BASE


@pytest.mark.parametrize("lazy", ["off", "on"])
def test_another_writer_voids_the_record(tmp_path, lazy):
    """QEMU uses the cluster for other data, and with lazy refcounts it leaves the dirty bit set."""
    image = new_overlay(tmp_path, f"lazy_refcounts={lazy}")
    with orphaned_guest(tmp_path, image) as disk:
        qemu_img("check", "-r", "leaks", image.path)
        image.io("write -P 7 128k 128k")
        image["incompatible"] = int(lazy == "on")
        with BlkServer(tmp_path, image.node()) as server:
            disk.transport.reconnect(server.socket)
            expect_refusal(server, disk)
    expect_new_guest_to_start(tmp_path, image,
                              BASE[:2 * CLUSTER] + b"\7" * 2 * CLUSTER + BASE[4 * CLUSTER:])


def test_no_guest_resumes_without_the_record(tmp_path, image, state_dir):
    with orphaned_guest(tmp_path, image) as disk:
        record, = records(state_dir)
        record.unlink()
        for _ in range(2):
            with BlkServer(tmp_path, image.node()) as server:
                disk.transport.reconnect(server.socket)
                expect_refusal(server, disk)
    expect_new_guest_to_start(tmp_path, image, BASE)


@pytest.mark.parametrize("commits", [False, True])
def test_nor_after_the_disk_has_gone_on_in_another_image(tmp_path, image, state_dir, commits):
    with orphaned_guest(tmp_path, image) as disk:
        records(state_dir)[0].unlink()
        with BlkServer(tmp_path, image.node()) as server:
            snapshot(server.qmp, tmp_path / "top.qcow2")
            if commits:
                commit(server.qmp)
            disk.transport.reconnect(server.socket)
            expect_refusal(server, disk)
        with BlkServer(tmp_path, image.node()) as server:
            disk.transport.reconnect(server.socket)
            expect_refusal(server, disk)
    forget_guests()
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        assert disk.start().read(0, 4 * CLUSTER) == BASE[:4 * CLUSTER]


def test_nor_after_a_move(tmp_path, image, state_dir):
    with orphaned_guest(tmp_path, image) as disk:
        records(state_dir)[0].unlink()
        with BlkServer(tmp_path, image.node()) as server:
            add_image(server.qmp, "t", tmp_path / "t", size=SIZE)
            start_job(server.qmp, "blockdev-mirror", target="t", sync="full")
            complete_job(server.qmp)
            disk.transport.reconnect(server.socket)
            expect_refusal(server, disk)
        with BlkServer(tmp_path, file_node(tmp_path / "t")) as server:
            disk.transport.reconnect(server.socket)
            expect_refusal(server, disk)


def test_an_old_loss_in_a_base_does_not_stop_the_guest_after_a_commit(tmp_path, image, state_dir):
    with orphaned_guest(tmp_path, image):
        records(state_dir)[0].unlink()
    forget_guests()
    top = Qcow2(tmp_path / "top.qcow2", "-F", "qcow2", "-b", image.path, size=None)
    with BlkServer(tmp_path, top.node()) as server, server.disk() as disk:
        disk.start().flush()
        commit(server.qmp, base=str(image.path))
        disk.transport.reconnect(server.socket)
        assert disk.read(0, CLUSTER) == BASE[:CLUSTER]
        server.kill()
        with BlkServer(tmp_path, top.node()) as second:
            disk.transport.reconnect(second.socket)
            assert disk.read(0, CLUSTER) == BASE[:CLUSTER]


def test_nor_on_the_destination_of_a_migration(tmp_path, image, monkeypatch):
    with orphaned_guest(tmp_path, image) as disk:
        (other_host := tmp_path / "other-host").mkdir()
        monkeypatch.setenv("VIRTLANE_STATE_DIR", str(other_host))
        with BlkServer(other_host, image.node("active=off")) as server:
            disk.transport.vrings[0].base = disk.transport.rings[0].device_idx()
            disk.transport.migrate(server.socket)
            expect_refusal(server, disk)


def test_a_copy_does_not_take_the_record(tmp_path, image):
    with orphaned_guest(tmp_path, image) as disk:
        copy = shutil.copy(image.path, tmp_path / "copy.qcow2")
        node = f"qcow2,file.driver=file,file.filename={copy}"
        with BlkServer(tmp_path / "copy", node) as server, server.disk() as other:
            assert other.start().read(0, 2 * CLUSTER) == BASE[:2 * CLUSTER]
        with BlkServer(tmp_path, image.node()) as server:
            disk.transport.reconnect(server.socket)
            assert disk.read(CLUSTER // SECTOR, len(DATA)) == DATA


def test_a_kill_with_nothing_waiting_needs_no_record(tmp_path, image, state_dir):
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        write(disk.start())
        wait_until(lambda: not image["autoclear"], "the idle disk to give up its token")
        server.kill()
        for record in records(state_dir):
            record.unlink()
        with BlkServer(tmp_path, image.node()) as server:
            disk.transport.reconnect(server.socket)
            assert disk.read(CLUSTER // SECTOR, len(DATA)) == DATA


@pytest.mark.parametrize("event", ["flush", "write-through", "last ring stops"])
def test_what_writes_the_entry_out(tmp_path, image, event):
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        write(disk.start(without=blk.F_FLUSH * (event == "write-through")))
        if event == "flush":
            disk.flush()
        elif event == "last ring stops":
            disk.transport.pause()
        server.kill()
    assert content(image.path) == WRITTEN


def test_a_frontend_that_leaves(tmp_path, image):
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        write(disk.start())
        disk.transport.conn.hang_up()
        server.kill()
    assert content(image.path) == WRITTEN


def test_fua_into_a_cluster_whose_entry_waits(tmp_path, image):
    with BlkServer(tmp_path, image.node()) as server:
        server.qmp("block-export-del", id="disk", mode="hard")
        server.qmp("nbd-server-start",
                   addr={"type": "unix", "data": {"path": str(tmp_path / "nbd")}})
        server.qmp("block-export-add", {"node-name": "disk"}, type="nbd", id="nbd", name="",
                   writable=True)
        client = nbd.NBD()
        client.connect_unix(str(tmp_path / "nbd"))
        client.pwrite(DATA, CLUSTER)
        client.pwrite(DATA[:SECTOR], CLUSTER, nbd.CMD_FLAG_FUA)
        server.kill()
    assert content(image.path) == WRITTEN


def test_a_hand_over_leaves_the_image_clean(tmp_path, image):
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        disk.start().transport.start_logging()
        write(disk)
        disk.transport.pause()
        image.check()
        assert content(image.path) == WRITTEN
        assert not image["autoclear"] and not image["incompatible"]


def test_so_do_a_snapshot_and_a_pivot(tmp_path, image, state_dir):
    with BlkServer(tmp_path, image.node()) as server, connected_disk(server.socket) as disk:
        write(disk.start())
        snapshot(server.qmp, tmp_path / "top.qcow2")
        qemu_img("check", "-U", image.path)
        assert is_linked(image) and not image["autoclear"] and not image["incompatible"]
        disk.write(0, DATA)
        commit(server.qmp)
        disk.transport.pause()
        server.kill()
    assert content(image.path) == DATA + WRITTEN[len(DATA):]


def test_version_2_has_each_write_in_the_file(tmp_path, state_dir):
    image = new_overlay(tmp_path, "compat=0.10")
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        write(disk.start())
        server.kill()
    assert content(image.path) == WRITTEN and not records(state_dir)


def test_a_flush_that_an_nbd_server_fails_once_leaves_no_cluster_in_doubt(tmp_path, image):
    """The client's journal writes again what the server may have lost."""
    with NbdMock(tmp_path / "nbd", 16 * MIB) as mock:
        mock.content[:image.path.stat().st_size] = image.path.read_bytes()
        node = ("qcow2,node-name=d0,file.driver=nbd,file.server.type=unix,"
                f"file.server.path={mock.path},backing.driver=file,"
                f"backing.filename={tmp_path / 'base'}")
        with BlkMachine(None, "-blockdev", node, device="werror=report") as vm:
            vm.disk.start().write(0, DATA)
            mock.errors[FLUSH] = errno.EIO
            assert vm.disk.status_of(blk.T_FLUSH) == blk.S_IOERR
            mock.errors.clear()
            vm.disk.flush()
            write(vm.disk)
            assert vm.disk.read(CLUSTER // SECTOR, len(DATA)) == DATA
