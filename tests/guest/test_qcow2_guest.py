# A real guest on qcow2 overlays.
# SPDX-License-Identifier: GPL-2.0-or-later
"""The guest mounts ext4 from a compressed base, and is live-migrated under verified writes."""

import contextlib
import hashlib

import pytest

from lib.guest import Initramfs, QemuGuest
from lib.guest.exported import ExportedDisk
from lib.guest.kernel import get_kernel
from lib.process import run
from lib.qcow2 import Qcow2, qemu_img
from lib.storage import new_image

TEXT = b"".join(b"%d\n" % n for n in range(200000))


def overlay_on(raw):
    base = raw.with_suffix(".base")
    qemu_img("convert", "-c", "-f", "raw", "-O", "qcow2", raw, base)
    return Qcow2(raw.with_suffix(".qcow2"), "-F", "qcow2", "-b", base.name, size=None)


@pytest.mark.full
def test_mount_and_migrate(tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree" / "text").write_bytes(TEXT)
    root, data = new_image(tmp_path / "root", 32 << 20), new_image(tmp_path / "data")
    run("-q", "-d", tmp_path / "tree", root, program="/sbin/mkfs.ext4")
    images = [overlay_on(root), overlay_on(data)]
    uri = f"unix:{tmp_path}/migration"

    with contextlib.ExitStack() as stack:
        def new_host(name, node, **options):
            disks = [stack.enter_context(ExportedDisk(None, tmp_path / f"{name}{n}.sock",
                                                      image.node(node)))
                     for n, image in enumerate(images)]
            return stack.enter_context(QemuGuest(
                *disks[0].qemu_options(), *disks[1].qemu_options(),
                initramfs=Initramfs(modules=get_kernel().ext4_modules()), **options))

        source = new_host("source", "discard=unmap")
        source.disk("vda")
        source.run("mkdir /fs && mount -t ext4 -o discard /dev/vda /fs && cp /fs/text /fs/copy"
                   " && sync && rm /fs/text")
        source.disk("vdb").start_load(reads=50)
        destination = new_host("destination", "discard=unmap,active=off", incoming=uri)
        destination.process.wait_for_socket(tmp_path / "migration")
        source.qmp("migrate", uri=uri)
        assert source.wait_for_migration()["status"] == "completed"
        assert destination.wait_for_migration()["status"] == "completed"

        destination.disk("vdb").wait_for_progress()
        written = destination.disk("vdb").stop_load()
        assert hashlib.md5(TEXT).hexdigest() in destination.run(
            "umount /fs && mount -t ext4 /dev/vda /fs && md5sum /fs/copy && umount /fs")
        destination.power_off()

    for image, raw in zip(images, (root, data)):
        image.check()
        qemu_img("convert", "-O", "raw", image.path, raw)
    run("-f", "-n", root, program="/sbin/e2fsck")
    written.check_image(data)
