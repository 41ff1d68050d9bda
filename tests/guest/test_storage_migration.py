# A guest with file systems on qcow2 and on Ceph moves between stock QEMUs.
# SPDX-License-Identifier: GPL-2.0-or-later
"""ext4 under verified writes, served by one virtlane on each side of a live migration."""

import contextlib
import hashlib

import pytest

from lib.blk import pattern
from lib.ceph import POOL, Ceph
from lib.guest import Initramfs, QemuGuest
from lib.guest.disk import Disk
from lib.guest.exported import ExportedDisk
from lib.guest.kernel import get_kernel
from lib.memory import MIB
from lib.process import run
from lib.qcow2 import Qcow2, qemu_img
from lib.storage import new_image

GIVEN = pattern("given", 1000) * 300  # compresses well


@pytest.fixture
def ext4(tmp_path):
    """A raw image with the file "given", and the file "load" for verified I/O."""
    root = tmp_path / "root"
    root.mkdir()
    (root / "given").write_bytes(GIVEN)
    (root / "load").write_bytes(b"x" * MIB)
    image = new_image(tmp_path / "ext4.raw", 32 * MIB)
    run("-q", "-b", 4096, "-d", root, image, program="/sbin/mkfs.ext4")
    return image


def on_qcow2(ext4):
    """Return a node, and a function that returns the disk as a raw image."""
    base, raw = ext4.with_name("base.qcow2"), ext4.with_name("qcow2.raw")
    qemu_img("convert", "-c", "-f", "raw", "-O", "qcow2", ext4, base)
    overlay = Qcow2(ext4.with_name("overlay.qcow2"), "-b", base.name, "-F", "qcow2", size=None)
    original = base.read_bytes()

    def to_raw():
        overlay.check()
        assert base.read_bytes() == original
        qemu_img("convert", "-O", "raw", overlay.path, raw)
        return raw
    return overlay.node(), to_raw


def on_ceph(ext4, ceph):
    ceph.rbd("import", ext4, f"{POOL}/ext4")
    return ceph.node("ext4"), lambda: new_image(ext4.with_name("ceph.raw"), ext4.stat().st_size,
                                                ceph.content("ext4"))


def start_host(stack, directory, disks, incoming=None):
    directory.mkdir()
    options = []
    for name, (node, _) in disks.items():
        export = ExportedDisk(None, directory / f"{name}.sock",
                              f"{node},active=off" if incoming else node)
        options += stack.enter_context(export).qemu_options()
    return stack.enter_context(QemuGuest(*options, smp=2, incoming=incoming,
                                         initramfs=Initramfs(modules=get_kernel().ext4_modules())))


def migrate_under_load(directory, disks):
    uri = f"unix:{directory}/migration"
    with contextlib.ExitStack() as stack:
        source = start_host(stack, directory / "source", disks)
        target = start_host(stack, directory / "target", disks, incoming=uri)
        for name in disks:
            source.disk(name)
            source.run(f"mkdir /{name} && mount -t ext4 /dev/{name} /{name} && "
                       f"ln -s /{name}/load /dev/{name}_load && cp /{name}/given /{name}/before")
            assert hashlib.md5(GIVEN).hexdigest() in source.run(f"md5sum /{name}/given; sync")
            Disk(source, f"{name}_load").start_load()
        source.qmp("migrate-set-parameters", {"max-bandwidth": 1 << 40})
        source.qmp("migrate", uri=uri)
        assert source.wait_for_migration()["status"] == "completed"
        assert target.wait_for_migration()["status"] == "completed"
        results = {}
        for name in disks:
            load = Disk(target, f"{name}_load")
            load.wait_for_progress()
            target.run(f"cp /{name}/before /{name}/after")  # the target allocates too
            results[name] = load.stop_load()
            target.run(f"umount /{name}")
        target.power_off()

    for name, (_, to_raw) in disks.items():
        raw, files = to_raw(), directory / name
        files.mkdir()
        run("-fn", raw, program="/sbin/e2fsck")
        run("-R", f"rdump load before after {files}", raw, program="/sbin/debugfs")
        results[name].check_image(files / "load")
        assert (files / "before").read_bytes() == (files / "after").read_bytes() == GIVEN


def test_ext4_on_an_overlay_of_a_compressed_base(tmp_path, ext4):
    migrate_under_load(tmp_path, {"vda": on_qcow2(ext4)})


@pytest.mark.full
def test_ext4_on_ceph_too(tmp_path, tmp_path_factory, ext4):
    with Ceph(tmp_path_factory.mktemp("ceph")) as ceph:
        migrate_under_load(tmp_path, {"vda": on_qcow2(ext4), "vdb": on_ceph(ext4, ceph)})
