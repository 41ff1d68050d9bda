# SPDX-License-Identifier: GPL-2.0-or-later
"""Dirty bitmaps over QMP, in qcow2 images, and in the NBD export."""

import os

import nbd
import pytest

from lib.backup import SIZE, Image, bitmaps, change, each_format
from lib.blk import SECTOR
from lib.blk_export import BlkServer
from lib.memory import KIB, MIB
from lib.process import Process
from lib.qcow2 import Qcow2

DIRTY, BASE, DEPTH = "qemu:dirty-bitmap:b", "base:allocation", "qemu:allocation-depth"


def extents(socket, *contexts, name=""):
    """For each context, its (offset, length, flags), all from one request."""
    client, found = nbd.NBD(), {}
    for context in contexts:
        client.add_meta_context(context)
    client.connect_uri(f"nbd+unix:///{name}?socket={socket}")

    def note(context, offset, entries, _):
        for length, flags in zip(entries[::2], entries[1::2]):
            found.setdefault(context, []).append((offset, length, flags))
            offset += length
    client.block_status(client.get_size(), 0, note)
    return found


def export(server, tmp_path, **options):
    server.qmp("nbd-server-start", addr={"type": "unix", "data": {"path": f"{tmp_path}/nbd"}})
    server.qmp("block-export-add", {"type": "nbd", "id": "e", "name": "", "node-name": "disk",
                                    "share-rw": True, **options})
    return tmp_path / "nbd"


@each_format
def test_the_commands(tmp_path, fmt):
    with BlkServer(tmp_path, Image(tmp_path, fmt).node()) as server, server.disk() as disk:
        def counts():
            return {name: info["count"] // KIB for name, info in bitmaps(server.qmp).items()}

        def bitmap(verb, **arguments):
            server.qmp(f"block-dirty-bitmap-{verb}", node="disk", **arguments)

        bitmap("add", name="a")
        bitmap("add", name="b", granularity=4096, disabled=True)
        disk.start().write(0, bytes(SECTOR))
        disk.read(1024, SECTOR)
        bitmap("enable", name="b")
        disk.discard(MIB // SECTOR, 16)
        bitmap("disable", name="a")
        disk.write_zeroes(2 * MIB // SECTOR, 1)
        assert counts() == {"a": 128, "b": 12}
        bitmap("merge", target="b", bitmaps=["a"])
        bitmap("clear", name="a")
        assert counts() == {"a": 0, "b": 132}
        bitmap("remove", name="a")
        for arguments, cause in [({"name": "b"}, "Bitmap already exists: b"),
                                 ({"name": ""}, "name"),
                                 ({"name": "c", "granularity": 1000}, "power of 2")]:
            assert cause in server.qmp.error("block-dirty-bitmap-add", arguments, node="disk").desc
        assert counts() == {"b": 132}


def test_qemu_reads_the_same_from_the_stored_image(tmp_path):
    base = Image(tmp_path, "qcow2")
    image = Qcow2(tmp_path / "top", "-b", base.path, "-F", "qcow2")
    with BlkServer(tmp_path, image.node("discard=unmap")) as server, server.disk() as disk:
        for name in "b", "gone":
            server.qmp("block-dirty-bitmap-add", node="disk", name=name, persistent=True,
                       granularity=4096)
        change(disk.start(queues=2), bytearray(SIZE), 0)
        server.qmp("block-dirty-bitmap-remove", node="disk", name="gone")
        ours = extents(export(server, tmp_path, bitmaps=["b"], **{"allocation-depth": True}),
                       DIRTY, DEPTH)
    image.check()
    assert [entry["name"] for entry in image.info()["format-specific"]["data"]["bitmaps"]] == ["b"]
    with Process("-r", "-t", "-A", "-B", "b", "-k", tmp_path / "q", image.path,
                 program="qemu-nbd") as peer:
        peer.wait_for_socket(tmp_path / "q")
        assert extents(tmp_path / "q", DIRTY, DEPTH) == ours and len(ours[DIRTY]) > 10


@pytest.mark.parametrize("writes", [False, True])
def test_storing_a_first_bitmap_is_no_change_to_the_disk(tmp_path, writes):
    image = Qcow2(tmp_path / "image")
    os.utime(image.path, (1, 1))
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        server.qmp("block-dirty-bitmap-add", node="disk", name="b", persistent=True)
        if writes:
            disk.start().write(0, b"\1" * SECTOR)
    assert image.info()["format-specific"]["data"]["bitmaps"]
    assert (os.stat(image.path).st_mtime != 1) == writes


def test_a_bitmap_that_a_kill_has_left_can_be_replaced(tmp_path):
    image = Qcow2(tmp_path / "image")
    with BlkServer(tmp_path, image.node()) as server:
        server.qmp("block-dirty-bitmap-add", node="disk", name="b", persistent=True)
    with BlkServer(tmp_path, image.node()) as server:
        assert "inconsistent" not in bitmaps(server.qmp)["b"]
        server.kill()
    with BlkServer(tmp_path, image.node()) as server:
        assert bitmaps(server.qmp)["b"]["inconsistent"]
        assert "inconsistent" in server.qmp.error("block-dirty-bitmap-clear", node="disk",
                                                  name="b").desc
        server.qmp("block-dirty-bitmap-remove", node="disk", name="b")
        server.qmp("block-dirty-bitmap-add", node="disk", name="b", persistent=True)
    image.check(leaks=True)
    assert image.info()["format-specific"]["data"]["bitmaps"][0]["flags"] == ["auto"]


@pytest.mark.parametrize("node", ["raw", "v2"])
def test_what_cannot_store_a_bitmap_says_so(tmp_path, node):
    node = Image(tmp_path).node() if node == "raw" else \
        Qcow2(tmp_path / "old", "-o", "compat=0.10").node()
    with BlkServer(tmp_path, node) as server:
        server.qmp.error("block-dirty-bitmap-add", node="disk", name="b", persistent=True)
        assert not bitmaps(server.qmp)


@each_format
def test_a_discard_is_dirty_and_a_hole(tmp_path, fmt):
    with BlkServer(tmp_path, Image(tmp_path, fmt).node()) as server, server.disk() as disk:
        server.qmp("block-dirty-bitmap-add", node="disk", name="b")
        disk.start().discard(0, MIB // SECTOR)
        assert extents(export(server, tmp_path, bitmaps=["b"]), DIRTY, BASE) == {
            DIRTY: [(0, MIB, 1), (MIB, 3 * MIB, 0)],
            BASE: [(0, MIB, 3), (MIB, MIB, 0), (2 * MIB, 2 * MIB, 3)]}
        assert "in use" in server.qmp.error("block-dirty-bitmap-remove", node="disk", name="b").desc
