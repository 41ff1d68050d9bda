# SPDX-License-Identifier: GPL-2.0-or-later
"""What a manager learns of a disk: its name, the time of its requests, and how far it has grown."""

import time

import pytest

from lib.backup import bitmaps
from lib.blk import SECTOR, T_IN, pattern
from lib.blk_machine import BlkMachine, null_node
from lib.memory import MIB
from lib.qcow2 import CLUSTER, Qcow2, qemu_img
from lib.qtest import Machine
from lib.storage import new_image

PATH = "/machine/peripheral/disk/virtio-backend"
DATA = pattern(1, SECTOR)
EVENT = "BLOCK_WRITE_THRESHOLD"
NS_PER_MS = 1000000


def stats(vm):
    return vm.qmp("query-blockstats")[0]


def threshold(vm):
    return next(node["write_threshold"] for node in vm.qmp("query-named-block-nodes")
                if node["node-name"] == "file")


def on_file(path, driver):
    return BlkMachine(None, "-blockdev", f"file,node-name=file,filename={path}",
                      "-blockdev", f"{driver},node-name=d0,file=file")


def test_a_disk_of_libvirts_has_qemus_path_and_its_id():
    with Machine(*null_node("libvirt-1"), "-device", "virtio-blk,id=disk,drive=libvirt-1") as vm:
        for query in ("query-block", "query-blockstats"):
            assert [(entry["qdev"], entry["id"]) for entry in vm.qmp(query)] == [(PATH, "disk")]
        for name, iops in ((PATH, 10), ("disk", 20)):
            vm.qmp("block_set_io_throttle", id=name, iops=iops)
            inserted = vm.qmp("query-block")[0]["inserted"]
            assert (inserted["iops"], inserted["group"]) == (iops, "disk")


def test_few_requests_are_each_timed():
    with BlkMachine(None, *null_node("d0", latency_ms=5)) as vm:
        disk = vm.disk.start()
        began = time.monotonic_ns()
        for _ in range(3):
            disk.write(0, DATA)
        disk.flush()
        elapsed, counters = time.monotonic_ns() - began, stats(vm)["stats"]
        writes, flushes = counters["wr_total_time_ns"], counters["flush_total_time_ns"]
        assert writes >= 15 * NS_PER_MS and flushes >= 5 * NS_PER_MS and writes + flushes <= elapsed
        assert counters["rd_total_time_ns"] == 0


def test_a_sample_stands_for_the_requests_before_it():
    """Each request takes 1 ms or more, whether or not this machine is quick enough to sample."""
    batch, batches, longest_gap = 64, 40, 126
    with BlkMachine(None, *null_node("d0", latency_ms=1)) as vm:
        disk = vm.disk.start()
        for _ in range(batches):
            requests = [disk.submit(T_IN, read=SECTOR, kick=False) for _ in range(batch)]
            requests[0].ring.kick()
            for request in requests:
                request.result()
        counters = stats(vm)["stats"]
        assert counters["rd_operations"] == batch * batches
        assert counters["rd_total_time_ns"] >= (batch * batches - longest_gap) * NS_PER_MS


@pytest.mark.parametrize("offset", [0, MIB], ids=["whole", "slice"])
def test_a_threshold_fires_once(tmp_path, offset):
    with on_file(new_image(tmp_path / "disk.raw"), f"raw,offset={offset}") as vm:
        disk, limit = vm.disk.start(), offset + MIB
        disk.write(0, DATA)
        assert stats(vm)["parent"]["stats"]["wr_highest_offset"] == offset + SECTOR
        vm.qmp("block-dirty-bitmap-add", node="d0", name="b")
        vm.qmp("block-set-write-threshold", {"node-name": "file", "write-threshold": limit})
        disk.write(MIB // SECTOR - 1, DATA)
        disk.read(MIB // SECTOR, SECTOR)
        assert threshold(vm) == limit and EVENT not in vm.qmp.event_names()
        disk.write(MIB // SECTOR, DATA)
        disk.write(MIB // SECTOR + 1, DATA)
        assert vm.qmp.wait_event(EVENT) == {"node-name": "file", "write-threshold": limit,
                                            "amount-exceeded": SECTOR}
        assert threshold(vm) == 0 and bitmaps(vm.qmp, "d0")["b"]["count"] == 2 * CLUSTER

        for value in (SECTOR, 0):
            vm.qmp("block-set-write-threshold", {"node-name": "file", "write-threshold": value})
        disk.write(8, DATA)
        assert EVENT not in vm.qmp.event_names()
        assert "no block node 'x'" in vm.qmp.error(
            "block-set-write-threshold", {"node-name": "x", "write-threshold": 1}).desc


def test_a_qcow2_image_grows_past_the_threshold_of_its_file(tmp_path):
    image = Qcow2(tmp_path / "disk.qcow2")
    with on_file(image.path, "qcow2") as vm:
        disk = vm.disk.start()
        vm.qmp("block-set-write-threshold", {"node-name": "file", "write-threshold": MIB})
        disk.write(3 * MIB // SECTOR, DATA)
        assert EVENT not in vm.qmp.event_names()
        for cluster in range(16):
            disk.write(cluster * CLUSTER // SECTOR, DATA)
        assert vm.qmp.wait_event(EVENT)["amount-exceeded"] <= CLUSTER
        highest = stats(vm)["parent"]["stats"]["wr_highest_offset"]
    assert highest == image.path.stat().st_size


def test_internal_snapshots_are_listed(tmp_path):
    image = Qcow2(tmp_path / "disk.qcow2")
    for name in ("monday", "tuesday"):
        qemu_img("snapshot", "-c", name, image.path)
    with on_file(image.path, "qcow2") as vm:
        assert vm.qmp("query-block")[0]["inserted"]["image"]["snapshots"] == [
            {"id": "1", "name": "monday"}, {"id": "2", "name": "tuesday"}]
