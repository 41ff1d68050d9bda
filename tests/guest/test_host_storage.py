# Storage as hosts have it.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Real file systems and volumes, under the kernel of the emulated host."""

import concurrent.futures
import contextlib
from pathlib import Path

import pytest

from lib.blk import SECTOR
from lib.blk_export import BlkServer, export_option, file_node
from lib.host_devices import loop_device, sh
from lib.kill_run import survive_kills
from lib.memory import MIB
from lib.process import refused
from lib.qcow2 import Qcow2, qemu_img
from lib.storage import new_image

pytestmark = [pytest.mark.full, pytest.mark.emulated_host(recent_kernel=True)]

SIZE = 16 * MIB
LOAD = ["--span", SIZE, "--queues", 2, "--depth", 8]
each_cache = pytest.mark.parametrize("direct", ["off", "on"], ids=["cached", "direct"])


@contextlib.contextmanager
def mounted(point, *args):
    point.mkdir()
    sh("mount", *args, point)
    try:
        yield point
    finally:
        sh("umount", "--lazy", point)


@contextlib.contextmanager
def nfs(directory):
    """The kernel's server exports a directory to this host. Its caches stand in for mountd."""
    exported, never = directory / "exported", 2 ** 31 - 1
    writable_root_with_id = 0x2402
    exported.mkdir()
    sh("modprobe", "-a", "nfsd", "nfsv4")
    with mounted(directory / "nfsd", "-t", "nfsd", "nfsd") as control:
        caches = Path("/proc/net/rpc")
        for file, line in [
                (caches / "auth.unix.ip/channel", f"nfsd 127.0.0.1 {never} self"),
                (caches / "nfsd.export/channel",
                 f"self {exported} {never} {writable_root_with_id} 0 0 0"),
                (caches / "nfsd.fh/channel", f"self 1 \\x00000000 {never} {exported}"),
                (control / "versions", "-3 +4"), (control / "nfsv4gracetime", "10"),
                (control / "portlist", "tcp 2049"), (control / "threads", "4")]:
            file.write_text(line + "\n")
        try:
            with mounted(directory / "nfs", "-i", "-t", "nfs4", "-o",
                         "vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1", "127.0.0.1:/") as point:
                yield point
        finally:
            (control / "threads").write_text("0\n")


@contextlib.contextmanager
def local(directory, kind):
    """On a device with 4 KiB sectors."""
    sh("modprobe", "-a", "crc32c_generic", kind)
    with loop_device(new_image(directory / "device", 512 * MIB)) as device:
        sh(f"mkfs.{kind}", "-q", device)
        with mounted(directory / kind, device) as point:
            yield point


@pytest.fixture(scope="module", params=["nfs", "xfs", "btrfs"])
def file_system(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    with nfs(directory) if request.param == "nfs" else local(directory, request.param) as point:
        yield point


@each_cache
def test_kills_on_a_raw_file(tmp_path, file_system, direct):
    image = new_image(file_system / f"{direct}.raw", SIZE)
    survive_kills(tmp_path, file_node(image, f"cache.direct={direct}"), 3, *LOAD, "--bs", 1536)


@each_cache
def test_kills_on_an_overlay(tmp_path, file_system, direct):
    base = new_image(file_system / f"{direct}.base", SIZE, b"b" * SIZE)
    image = Qcow2(file_system / f"{direct}.qcow2", "-F", "raw", "-b", base.name, size=None)
    survive_kills(tmp_path, image.node(f"cache.direct={direct}"), 3, *LOAD)
    image.check()


def test_two_servers_share_a_disk_or_refuse_to(tmp_path, file_system):
    node = file_node(new_image(file_system / "shared.raw", SIZE, b"x" * MIB), "cache.direct=on")
    if file_system.name == "xfs":
        assert "whole blocks of 4096 bytes" in refused(
            "--blockdev", f"{node},node-name=d", *export_option("d", tmp_path / "s", "share-rw=on"))
        return

    def guest(sector):
        with BlkServer(tmp_path / str(sector), node, export="share-rw=on") as server, \
                server.disk() as disk:
            disk.start()
            for turn in range(200):
                disk.write(sector, bytes([turn]) * SECTOR)
                assert disk.read(sector, SECTOR) == bytes([turn]) * SECTOR

    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(guest, range(2)))


@each_cache
@pytest.mark.parametrize("kind", ["raw", "qcow2"])
def test_kills_on_a_device_with_4_kib_sectors(tmp_path, direct, kind):
    with loop_device(new_image(tmp_path / "device", 2 * SIZE)) as device:
        if kind == "qcow2":
            qemu_img("create", "-f", "qcow2", device, SIZE)
        node = f"{kind},file.driver=host_device,file.filename={device},cache.direct={direct}"
        survive_kills(tmp_path, node, 3, *LOAD, "--bs", 1536)
        if kind == "qcow2":
            qemu_img("check", "-f", "qcow2", device)


class ThinVolume(contextlib.ExitStack):
    """Its pool has room for a quarter of the disk. While it is full, writes wait or fail."""

    def __init__(self, directory, *features):
        super().__init__()
        sh("modprobe", "-a", "crc32c_generic", "dm_thin_pool")
        self._devices = " ".join(
            self.enter_context(loop_device(new_image(directory / name, 4 * SIZE)))
            for name in ("metadata", "data"))
        self._features = " ".join([str(len(features)), *features])
        self._create("pool", self._pool_table(SIZE // 4))
        sh("dmsetup", "message", "pool", 0, "create_thin 0")
        self._create("thin", f"0 {2 * SIZE // SECTOR} thin {self._path('pool')} 0")
        self.path = self._path("thin")

    def _pool_table(self, size):
        return f"0 {size // SECTOR} thin-pool {self._devices} 128 0 {self._features}"

    def _create(self, name, table):
        sh("dmsetup", "create", "--noudevsync", name, "--table", table)
        self.callback(sh, "dmsetup", "remove", "--noudevsync", name)

    @staticmethod
    def _path(name):
        return "/dev/" + sh("dmsetup", "info", "-c", "--noheadings", "-o", "blkdevname",
                            name).strip()

    def is_full(self):
        return "out_of_data_space" in sh("dmsetup", "status", "pool")

    def grow(self):
        sh("dmsetup", "reload", "pool", "--table", self._pool_table(4 * SIZE))
        sh("dmsetup", "resume", "--noudevsync", "pool")


@pytest.mark.parametrize("kind", ["raw", "qcow2"])
@pytest.mark.parametrize("direct, features", [("off", []), ("on", ["error_if_no_space"])],
                         ids=["cached-queueing", "direct-failing"])
def test_kills_on_a_thin_volume_that_runs_full(tmp_path, kind, direct, features):
    with ThinVolume(tmp_path, *features) as volume:
        Path("/proc/sys/vm/dirty_background_bytes").write_text("65536")
        volume.has_grown = False

        def let_it_run_full(server):
            if not volume.has_grown:
                server.wait_until(volume.is_full, "a full pool", timeout=120)
                if features:
                    server.wait_for_log("No space left on device")
                volume.grow()
                volume.has_grown = True

        if kind == "qcow2":
            qemu_img("create", "-f", "qcow2", volume.path, SIZE)
        node = f"{kind},file.driver=host_device,file.filename={volume.path},cache.direct={direct}"
        survive_kills(tmp_path, node, 3, *LOAD, meanwhile=let_it_run_full)
        if kind == "qcow2":
            qemu_img("check", "-f", "qcow2", volume.path)
