# SPDX-License-Identifier: GPL-2.0-or-later
"""detect-zeroes, snapshot=on and throttling. A limit here is so low that a request waits hours."""

import contextlib
import os
import time

import pytest

from lib.backup import Image, inserted
from lib.blk import SECTOR, T_IN, pattern
from lib.blk_export import BlkServer, connected_disk, slow_node
from lib.blk_machine import BlkMachine
from lib.memory import KIB
from lib.process import Process, refused, run
from lib.qcow2 import Qcow2, qemu_img
from lib.qmp import Qmp
from lib.storage import allocated_bytes, new_image

NO_LIMITS = dict.fromkeys(["bps", "bps_rd", "bps_wr", "iops", "iops_rd", "iops_wr"], 0)


@pytest.mark.parametrize("mode", ["off", "on", "unmap"])
def test_detect_zeroes_in_a_raw_file(tmp_path, mode):
    image = new_image(tmp_path / "disk", 256 * KIB, pattern(0, 256 * KIB))
    almost = bytes(128 * KIB - 1) + b"\1"
    with BlkMachine(image, drive=f"discard=unmap,detect-zeroes={mode}") as vm:
        vm.disk.start().write(0, bytes(128 * KIB))
        vm.disk.write(256, almost)
        assert inserted(vm.qmp)["detect_zeroes"] == mode
        assert vm.qmp("query-blockstats")[0]["stats"]["wr_operations"] == 2
    assert image.read_bytes() == bytes(128 * KIB) + almost
    assert (allocated_bytes(image) < 256 * KIB) == (mode == "unmap")


@pytest.mark.parametrize("mode", ["off", "on"])
def test_detected_zeroes_take_no_clusters(tmp_path, mode):
    image = Qcow2(tmp_path / "disk")
    with BlkMachine(None, "-blockdev", image.node(f"node-name=d0,detect-zeroes={mode}")) as vm:
        vm.disk.start().write(0, bytes(128 * KIB))
    extents = qemu_img("map", "--output=json", image.path).stdout
    assert ('"data": true' in extents) == (mode == "off")


@pytest.mark.parametrize("args, drive", [(["-snapshot"], ""), ([], "snapshot=on")])
def test_a_temporary_overlay(tmp_path, args, drive):
    image = Image(tmp_path)
    (tmp_path / "tmp").mkdir()
    env = {**os.environ, "TMPDIR": str(tmp_path / "tmp")}
    with BlkMachine(image.path, *args, drive=drive, env=env) as vm:
        vm.disk.start(queues=2).write(1, pattern(0, SECTOR))
        assert vm.disk.read(0, 2 * SECTOR) == image.data[:SECTOR] + pattern(0, SECTOR)
        assert inserted(vm.qmp)["file"].startswith(env["TMPDIR"]) and not os.listdir(env["TMPDIR"])
        assert image.content() == image.data
        assert "temporary" in vm.qmp.error("block-commit", device="d0").desc
        assert "handed over" in vm.qmp.error("blockdev-set-active", active=False).desc
        vm.disk.check_io()
    assert image.content() == image.data


def test_what_snapshot_leaves_out(tmp_path):
    image = new_image(tmp_path / "disk")
    with BlkMachine(image, "-snapshot", drive="snapshot=off") as vm:
        vm.disk.start().write(0, pattern(0, SECTOR))
    assert image.read_bytes()[:SECTOR] == pattern(0, SECTOR)
    with BlkMachine(image, "-snapshot", drive="readonly=on") as vm:
        assert inserted(vm.qmp)["ro"]
    assert "-snapshot" in refused("-accel", "qtest", "-snapshot", "-blockdev",
                                  f"file,node-name=d0,filename={image}")


def held_read(disk, queue=0):
    read = disk.submit(T_IN, read=64 * KIB, queue=queue)
    time.sleep(0.1)
    assert not read.done
    return read


def test_a_drive_is_limited_across_its_queues_and_can_be_stopped(tmp_path):
    with BlkMachine(new_image(tmp_path / "disk"), drive="throttling.bps-read=1") as vm:
        disk = vm.disk.start(queues=4)
        disk.read(0, 64 * KIB)
        for command, arguments in [("block_resize", {"device": "d0", "size": 1 << 23}),
                                   ("block_set_io_throttle", {"device": "d0", **NO_LIMITS})]:
            reads = [held_read(disk, queue) for queue in (1, 2)]
            disk.write(0, pattern(0, SECTOR), queue=3)
            disk.flush()
            vm.qmp("stop")
            vm.qmp("cont")
            vm.qmp(command, arguments)
            assert all(read.result() for read in reads)
        disk.check_io()
        assert "group" not in inserted(vm.qmp)


def test_limits_can_be_added_and_changed(tmp_path):
    with BlkMachine(new_image(tmp_path / "disk")) as vm:
        disk = vm.disk.start(queues=2)
        vm.qmp("block_set_io_throttle", NO_LIMITS, id="disk", bps=1, iops=5, iops_max=7, group="g")
        assert {"bps": 1, "iops_max": 7, "group": "g"}.items() <= inserted(vm.qmp).items()
        disk.read(0, 64 * KIB)
        read = held_read(disk)
        assert "combined" in vm.qmp.error("block_set_io_throttle", id="disk", bps=1, bps_rd=1).desc
        assert vm.qmp.error("block_set_io_throttle", device="disk").kind == "DeviceNotFound"
        vm.qmp("block_set_io_throttle", NO_LIMITS, device="d0", iops=200)
        assert read.result()
        # More than the slack: the timer has to let these go.
        assert all(read.result() for read in [disk.submit(T_IN, read=SECTOR) for _ in range(40)])


def test_a_group_takes_the_flat_names_of_its_limits(tmp_path):
    with BlkServer(tmp_path, "throttle,throttle-group=g,file.driver=null-co", "--object",
                   "throttle-group,id=g,x-iops-total=200,x-iops-total-max=300,"
                   "limits.bps-read=4096") as server:
        limits = inserted(server.qmp)
        assert (limits["iops"], limits["iops_max"], limits["bps_rd"]) == (200, 300, 4096)


def test_exports_share_a_group_and_a_ring_stop_does_not_wait(tmp_path):
    with BlkServer(tmp_path, "throttle,throttle-group=g,file=null", "--blockdev",
                   f"{slow_node(0)},node-name=null", "--object",
                   "throttle-group,id=g,limits.bps-total=1") as server, server.disk() as disk:
        server.qmp("block_set_io_throttle", id="other", group="g", bps=2)
        assert inserted(server.qmp)["bps"] == 2
        with connected_disk(server.other_socket) as other:
            other.start().read(0, 64 * KIB)
        read = held_read(disk.start())
        disk.transport.pause()
        assert not read.done
        disk.transport.resume()
        server.qmp("block_set_io_throttle", NO_LIMITS, id="disk")
        assert read.result() and inserted(server.qmp, "other")["bps"] == 0
        server.qmp("block_set_io_throttle", id="disk", bps=1)
        disk.read(0, 64 * KIB)
        read = held_read(disk)
        assert server.stop() == 0 and read.done


@contextlib.contextmanager
def domain_with(tmp_path, image, more=""):
    """A machine with one disk and every control. Yields its monitor."""
    domain = tmp_path / "domain.xml"
    domain.write_text(f"""<domain type='kvm'><name>a</name><memory unit='MiB'>128</memory>
        <vcpu>2</vcpu><os><type arch='x86_64' machine='q35'>hvm</type></os><devices>
        <disk type='file' device='disk'><source file='{image.path}'/>
          <driver name='qemu' type='qcow2' discard='unmap' detect_zeroes='unmap'/>
          <iotune><total_iops_sec>70</total_iops_sec><total_iops_sec_max>90</total_iops_sec_max>
          </iotune><target dev='vda' bus='virtio'/>{more}</disk></devices></domain>""")
    monitors = [word for name in ("qmp", "tool")
                for word in ("-qmp", f"unix:{tmp_path / name},server=on,wait=off")]
    with Process("-accel", "qtest", "-domain", domain, "-skip-unsupported", *monitors) as vm, \
            Qmp(vm.connect(tmp_path / "qmp")) as qmp:
        yield qmp


def test_the_controls_of_a_domain(tmp_path):
    image = Image(tmp_path, "qcow2")
    with domain_with(tmp_path, image) as qmp:
        disk, = qmp("query-block")
        assert (disk["inserted"]["iops"], disk["inserted"]["iops_max"]) == (70, 90)
        qmp("block_set_io_throttle", id=disk["qdev"], iops=80)
        run("backup", "--qmp", tmp_path / "tool", tmp_path / "backup.raw")
        assert inserted(qmp, disk["qdev"])["iops"] == 80
        assert [node["detect_zeroes"] for node in qmp("query-named-block-nodes")
                if node["drv"] == "qcow2"] == ["unmap"]
    assert (tmp_path / "backup.raw").read_bytes() == image.data


def test_a_transient_disk_of_a_domain(tmp_path):
    image = Image(tmp_path, "qcow2")
    with domain_with(tmp_path, image, "<transient/>") as qmp:
        disk = qmp("query-block")[0]["inserted"]
        assert not disk["ro"] and disk["iops"] == 70 and disk["file"] != str(image.path)
        assert {node["ro"] for node in qmp("query-named-block-nodes")
                if node["file"] == str(image.path)} == {True}
