# The ublk, VDUSE and NBD exports, under a real kernel.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Block devices of the host: fio verifies them, also across the death of their server."""

import contextlib
import os
import re
from pathlib import Path

import pytest

from lib.host_devices import SLOW, nbd_device, sh, vdpa_device
from lib.process import Process, refused, wait_until
from lib.qmp import Qmp
from lib.storage import MIB, allocated_bytes, new_image

pytestmark = pytest.mark.emulated_host(recent_kernel=True)


def sysfs(device, name):
    return Path("/sys/block", Path(device).name, name)


def writes_done(device):
    return int(sysfs(device, "stat").read_text().split()[4])


def fio(device, tmp_path, *more):
    """Two jobs, so that more than one queue works."""
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))))
    return Process(f"--filename={device}", "--direct=1", "--ioengine=libaio", "--iodepth=16",
                   "--rw=randwrite", "--bsrange=4k-64k", "--size=2m", "--offset_increment=2m",
                   "--verify=crc32c", "--verify_fatal=1", "--fsync=32", "--numjobs=2", "--thread",
                   f"--cpus_allowed={cpus}", "--cpus_allowed_policy=split", "--name=verify",
                   *more, program="fio", cwd=tmp_path)


class Server(Process):
    def __init__(self, tmp_path, export):
        monitor = tmp_path / "qmp.sock"
        super().__init__(
            "--blockdev", f"file,node-name=disk,filename={tmp_path}/disk.raw,discard=unmap",
            "--export", f"{export},id=e,node-name=disk,writable=on",
            "--qmp", f"unix:{monitor},server=on,wait=off")
        self.qmp = Qmp(self.connect(monitor))

    def __exit__(self, *error):
        with self.qmp:
            return super().__exit__(*error)


def check_device(device, tmp_path):
    image = tmp_path / "disk.raw"
    assert len(list(sysfs(device, "mq").iterdir())) == os.cpu_count() > 1
    assert int(sysfs(device, "size").read_text()) * 512 == image.stat().st_size
    with fio(device, tmp_path) as job:
        assert job.wait(SLOW) == 0, job.stdout
    sh("cmp", device, image)
    assert allocated_bytes(image) >= 3 * MIB
    sh("blkdiscard", "--zeroout", "--length=1M", device)
    sh("blkdiscard", "--offset=1M", device)
    assert image.read_bytes() == bytes(image.stat().st_size)
    assert allocated_bytes(image) < 2 * MIB


def check_another_file_is_refused(server, image):
    aside = image.rename(image.with_name("aside"))
    new_image(image, aside.stat().st_size)
    assert "is not the file" in refused(*server.argv[1:])
    aside.rename(image)


def check_restarts(server, start_again, device, tmp_path):
    """Returns the last server."""
    with fio(device, tmp_path, "--loops=1000000") as job:
        for end in (Process.kill, Process.stop, Process.kill, None):
            before = writes_done(device)
            job.wait_until(lambda: writes_done(device) > before + 300, "more writes", SLOW)
            if end:
                with server:
                    end(server)
                check_another_file_is_refused(server, tmp_path / "disk.raw")
                server = start_again()
        job.send_signal(2)
        job.wait(SLOW)
        assert job.stdout.count("err= 0") == 2 and "verify:" not in job.stderr, job.stderr
    return server


def test_missing_drivers_are_named():
    sh("modprobe", "-r", "ublk_drv", "vduse")
    node = ("--blockdev", "null-co,node-name=n")
    assert "modprobe ublk_drv" in refused(*node, "--export", "ublk,id=e,node-name=n")
    assert "modprobe -a vduse" in refused(*node, "--export", "vduse-blk,id=e,node-name=n,name=v")


@pytest.mark.field
def test_ublk(tmp_path):
    sh("modprobe", "ublk_drv")
    new_image(tmp_path / "disk.raw", 8 * MIB)
    server = Server(tmp_path, "ublk")
    device = server.qmp("query-block-exports")[0]["device"]
    check_device(device, tmp_path)
    with check_restarts(server, lambda: Server(tmp_path, "ublk"), device, tmp_path) as server:
        assert server.qmp("query-block-exports")[0]["device"] == device
        with open(device, "rb"):
            assert "in use" in server.qmp.error("block-export-del", id="e").desc
        server.qmp("block-export-del", id="e")
        assert not list(Path("/dev").glob("ublk[bc]*"))


@pytest.mark.field
def test_a_new_ublk_export_does_not_wait_for_the_users_of_the_last(tmp_path):
    sh("modprobe", "ublk_drv")
    new_image(tmp_path / "disk.raw", 8 * MIB)
    with Server(tmp_path, "ublk") as server:
        with open(server.qmp("query-block-exports")[0]["device"], "rb"):
            server.qmp("block-export-del", id="e", mode="hard")
            server.qmp("block-export-add", {"type": "ublk", "id": "e", "node-name": "disk"})
            sh("cmp", server.qmp("query-block-exports")[0]["device"], tmp_path / "disk.raw")


@pytest.mark.field
def test_ublk_follows_a_new_size_or_says_why_not(tmp_path):
    def expect(size):
        if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 16):
            assert f"{device} keeps its size" in server.stderr
            size = 8 * MIB
        else:
            assert "keeps its size" not in server.stderr
        assert int(sysfs(device, "size").read_text()) * 512 == size
        sh("cmp", "-n", size, device, image)

    sh("modprobe", "ublk_drv")
    image = new_image(tmp_path / "disk.raw", 8 * MIB)
    with Server(tmp_path, "ublk") as server:
        device = server.qmp("query-block-exports")[0]["device"]
        assert not server.stderr
        server.qmp("block_resize", {"node-name": "disk", "size": 9 * MIB})
        expect(9 * MIB)
        server.kill()
    os.truncate(image, 10 * MIB)
    with Server(tmp_path, "ublk") as server:
        expect(10 * MIB)
    assert not list(Path("/dev").glob("ublk[bc]*"))


@pytest.mark.field
def test_serve_ublk_prints_the_device_and_removes_it(tmp_path):
    sh("modprobe", "ublk_drv")
    image = new_image(tmp_path / "disk.raw", data=b"first sector")
    for end in (Process.kill, Process.stop):
        with Process("serve", "--ublk", "--read-only", image) as server:
            server.wait_until(lambda: server.stdout.endswith("\n"), "the path")
            assert server.stdout == "/dev/ublkb0\n"
            assert sysfs("ublkb0", "ro").read_text() == "1\n"
            sh("cmp", "/dev/ublkb0", image)
            end(server)
    assert not list(Path("/dev").glob("ublk[bc]*"))


def test_nbd(tmp_path):
    sh("modprobe", "nbd", "nbds_max=1")
    image, path = new_image(tmp_path / "disk.raw", 8 * MIB), tmp_path / "nbd.sock"
    with Process("--blockdev", f"file,node-name=disk,filename={image}",
                 "--nbd-server", f"addr.type=unix,addr.path={path}",
                 "--export", "nbd,id=e,node-name=disk,writable=on") as server:
        server.wait_for_socket(path)
        with nbd_device(path, "disk", connections=2) as device:
            assert len(list(sysfs(device, "mq").iterdir())) == 2
            with fio(device, tmp_path) as job:
                assert job.wait(SLOW) == 0, job.stdout
            sh("cmp", device, image)
        assert allocated_bytes(image) >= 3 * MIB


def test_vduse(tmp_path):
    sh("modprobe", "-a", "vduse", "virtio_vdpa", "virtio_blk")
    new_image(tmp_path / "disk.raw", 8 * MIB)
    export = "vduse-blk,name=lane,serial=on-the-host"
    server = Server(tmp_path, export)
    with contextlib.ExitStack() as on_bus:
        device = on_bus.enter_context(vdpa_device("lane"))
        assert sysfs(device, "serial").read_text() == "on-the-host"
        check_device(device, tmp_path)
        with check_restarts(server, lambda: Server(tmp_path, export), device, tmp_path) as server:
            server.qmp("block_resize", {"node-name": "disk", "size": 16 * MIB})
            wait_until(lambda: sysfs(device, "size").read_text() == "32768\n", "the new size")
            assert "in use" in server.qmp.error("block-export-del", id="e").desc
            on_bus.close()
    assert os.listdir("/dev/vduse") == ["control"]
    assert os.listdir("/run/virtlane") == []
