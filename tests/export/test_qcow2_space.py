# qcow2 gives back the space that it does not need.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Kills, full volumes, clusters that were allocated ahead, and what lies past the end."""

import errno
import resource
import struct

import pytest

from lib import blk
from lib.blk import SECTOR, pattern
from lib.blk_export import BlkServer
from lib.memory import KIB, MIB
from lib.nbd_mock import FLUSH, WRITE, NbdMock
from lib.process import capped
from lib.qcow2 import CLUSTER, Qcow2, qemu_img
from lib.storage import SmallFs, new_image

DATA = pattern(1, CLUSTER)
DIRTY = 1
each_version = pytest.mark.parametrize("compat", ["1.1", "0.10"])


def write_and_kill(directory, image, cluster):
    with BlkServer(directory, image.node()) as server, server.disk() as disk:
        disk.start().write(cluster * CLUSTER // SECTOR, DATA)
        disk.flush()
        server.kill()


@each_version
def test_the_next_open_takes_back_what_a_kill_has_leaked(tmp_path, compat):
    new_image(tmp_path / "base", 64 * MIB)
    image = Qcow2(tmp_path / "disk.qcow2", "-o", f"compat={compat}", "-F", "raw", "-b", "base",
                  size=None)
    for cluster in range(6):
        write_and_kill(tmp_path, image, cluster)
        assert image.path.stat().st_size < (cluster + 40) * CLUSTER
        assert image.info()["backing-filename"] == "base"
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        assert disk.start().read(0, 6 * CLUSTER) == 6 * DATA
    image.check()
    assert image.path.stat().st_size == 11 * CLUSTER and not image.info()["dirty-flag"]


def test_qemu_cleans_up_after_a_kill_too(tmp_path):
    image = Qcow2(tmp_path / "disk.qcow2")
    write_and_kill(tmp_path, image, 0)
    assert image["incompatible"] == DIRTY
    image.io("read 0 512").check()


@each_version
def test_what_qemu_has_put_where_the_reserve_was_stays(tmp_path, compat):
    image = Qcow2(tmp_path / "disk.qcow2", "-o", f"compat={compat}")
    write_and_kill(tmp_path, image, 0)
    qemu_img("check", "-r", "leaks", image.path)
    image.io("write -P 7 1M 1M")
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        disk.start().write(2 * MIB // SECTOR, DATA * 4)
    image.io("read -P 7 1M 1M").check()


def test_an_image_that_is_only_overwritten_stays_clean(tmp_path):
    image = Qcow2(tmp_path / "disk.qcow2").io("write 0 64k")
    write_and_kill(tmp_path, image, 0)
    assert not image["incompatible"]


def test_an_exit_on_a_full_disk_leaks_nothing(tmp_path):
    with SmallFs(2 * MIB) as small:
        image = Qcow2(small.path / "disk.qcow2", "-o", "cluster_size=4k", size="1G")
        with BlkServer(tmp_path, image.node(), export="werror=report") as server, \
                server.disk() as disk:
            disk.start().write(0, DATA)
            small.fill()
            for number in range(1, 20):
                assert disk.status_of(blk.T_OUT, number * 3 * MIB // SECTOR, DATA) == blk.S_IOERR
        image.check()


@pytest.mark.parametrize("command", [WRITE, FLUSH])
def test_a_header_that_could_not_be_written_is_put_back(tmp_path, command):
    image = Qcow2(tmp_path / "disk.qcow2")
    with NbdMock(tmp_path / "nbd", 16 * MIB) as mock:
        mock.content[:image.path.stat().st_size] = image.path.read_bytes()
        node = f"qcow2,file.driver=nbd,file.server.type=unix,file.server.path={mock.path}"
        with BlkServer(tmp_path, node) as server, server.disk() as disk:
            mock.errors[command] = errno.ENOSPC
            held = disk.start().submit(blk.T_OUT, 0, DATA)
            server.wait_for_log("No space left on device")
            assert "No space" in server.qmp.error("block_resize", {"node-name": "disk",
                                                                   "size": 8 * MIB}).desc
            mock.errors.clear()
            held.result()
            server.qmp("block_resize", {"node-name": "disk", "size": 6 * MIB})
            assert disk.read(0, CLUSTER) == DATA
        image.path.write_bytes(mock.stable)
    image.check()
    assert image["size"] == 6 * MIB and not image["incompatible"]


def test_trims_and_rewrites_need_no_more_than_the_disk(tmp_path):
    size, queues, piece = 8 * MIB, 8, 256 * KIB
    image = Qcow2(tmp_path / "disk.qcow2", size=str(size))
    with BlkServer(tmp_path, image.node("discard=unmap"), export="werror=report") as server, \
            server.disk() as disk:
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (size + MIB,) * 2)
        disk.start(queues=queues)
        for turn in range(40):
            places = [(queue * 4 + turn % 4) * piece // SECTOR for queue in range(queues)]
            for kind in (blk.T_DISCARD, blk.T_OUT):
                requests = [
                    disk.submit(kind, at, pattern(turn, piece), queue=queue) if kind == blk.T_OUT
                    else disk.submit(kind, 0, blk.extent(at, piece // SECTOR), queue=queue)
                    for queue, at in enumerate(places)]
                for request in requests:
                    request.result()
    image.check()


@pytest.mark.parametrize("options", ["", ",extended_l2=on"])
def test_clusters_that_were_allocated_ahead_are_used(tmp_path, options):
    image = Qcow2(tmp_path / "disk.qcow2", "-o", f"preallocation=full{options}")
    image.io("write -P 9 0 4M", "write -z 0 4M")
    before = image.path.stat().st_size
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        disk.start().write(3, DATA * 3)
        assert image.path.stat().st_size == before
        assert disk.read(0, 5 * CLUSTER) == (bytes(3 * SECTOR) + DATA * 3).ljust(5 * CLUSTER, b"\0")
    image.check()


def test_a_discard_can_keep_its_clusters(tmp_path):
    image = Qcow2(tmp_path / "disk.qcow2").io("write -P 9 0 1M")
    before = image.get(image.l2)
    with BlkServer(tmp_path, image.node("discard=unmap,discard-no-unref=on")) as server, \
            server.disk() as disk:
        disk.start().discard(0, MIB // SECTOR)
        assert disk.read(0, CLUSTER) == bytes(CLUSTER)
    assert image.get(image.l2) == before | 1
    image.check()


def test_growing_shows_nothing_of_what_is_mapped_past_the_end(tmp_path):
    """As after QEMU has reverted to a snapshot with a saved machine."""
    image = Qcow2(tmp_path / "disk.qcow2", size="1G").io("write -P 5 600M 1M", "write -c 700M 64k")
    qemu_img("snapshot", "-c", "saved", image.path)
    image["size"] = 4 * MIB
    with BlkServer(tmp_path, image.node()) as server:
        server.qmp("block_resize", {"node-name": "disk", "size": 1024 * MIB})
    image.io("read -P 0 600M 1M", "read -P 0 700M 64k").check()
    qemu_img("snapshot", "-a", "saved", image.path)
    image.io("read -P 5 600M 1M")


def test_tables_that_snapshots_share_are_read_once(tmp_path):
    snapshots, tables = 300, 64
    image = Qcow2(tmp_path / "disk.qcow2", size=f"{tables * 512}M")
    image.io(*(f"write {table * 512}M 512" for table in range(tables)))
    l1 = b"".join(struct.pack(">Q", image.get(image["l1"] + 8 * table) & ~(1 << 63))
                  for table in range(tables))
    first = -(-image.path.stat().st_size // CLUSTER) * CLUSTER
    for number in range(snapshots):
        image.write(first + number * CLUSTER, l1)
    image["snapshots"], image["snapshot_table"] = snapshots, first + snapshots * CLUSTER
    image.write(image["snapshot_table"], b"".join(
        struct.pack(">QIHH20xI16x", first + number * CLUSTER, tables, 4, 4, 16)
        + b"%04d" % number * 2 for number in range(snapshots)))
    image["incompatible"] = DIRTY
    with BlkServer(tmp_path, image.node(), **capped()) as server:
        with open(f"/proc/{server.pid}/io") as counters:
            assert int(counters.readline().split()[1]) < 8 * tables * CLUSTER
    report = qemu_img("check", image.path, status=None).stderr
    assert "ERROR cluster" not in report and "Leaked" not in report
    assert f"refcount={snapshots + 1}" in report  # about the flags, which are as they were
