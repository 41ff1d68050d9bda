# A guest on stock QEMU, whose system disk is backed up and moved.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Verified I/O goes on through a full backup, two increments and a move; then the copy boots."""

import pytest

from lib.backup import ToolServer, content
from lib.blk_export import file_node
from lib.guest import QemuGuest
from lib.guest.installed import DATA_START, installed_image
from lib.qcow2 import qemu_img
from lib.storage import allocated_bytes, new_image


def boot(server):
    return QemuGuest("-chardev", f"socket,id=disk,path={server.socket}",
                     "-device", "vhost-user-blk-pci,chardev=disk", boot=None)


def data_partition(tmp_path, path, fmt="qcow2"):
    return new_image(tmp_path / "vda2", data=content(path, fmt)[DATA_START:])


@pytest.mark.field
def test_backups_a_move_and_a_restore(tmp_path):
    image, moved, store = installed_image(tmp_path), tmp_path / "moved.qcow2", tmp_path / "store"
    with ToolServer(tmp_path, file_node(image)) as server, boot(server) as guest:
        disk = guest.disk("vda2")
        disk.start_load()
        for day in range(3):
            path, why = server.back_up(store)
            assert bool(why) == (day == 0) and (why or allocated_bytes(path) < 4 << 20)
            disk.wait_for_progress()
        server.tool("disk", "move", moved)
        image.unlink()
        disk.wait_for_progress()
        written = disk.stop_load()
        path, why = server.back_up(store)
        assert not why
        guest.power_off()
    written.check_image(data_partition(tmp_path, moved))

    restored = tmp_path / "restored.raw"
    qemu_img("convert", "-O", "raw", path, restored)
    written.check_image(data_partition(tmp_path, restored, "raw"))
    with ToolServer(tmp_path, file_node(restored)) as server, boot(server) as guest:
        guest.disk("vda2").verify()
        guest.power_off()
