# SPDX-License-Identifier: GPL-2.0-or-later
"""qcow2 images that are damaged, hostile, or need what virtlane does not have."""

import os
import random

import pytest

from lib import blk
from lib.blk import SECTOR
from lib.blk_export import BlkServer, connected_disk
from lib.memory import MIB
from lib.process import capped, refused
from lib.qcow2 import CLUSTER, COPIED, OFFSET_MASK, Qcow2, qemu_img
from lib.qmp import QmpError

DIRTY, CORRUPT = 1, 2
COMPRESSED = 1 << 62
BITMAPS_EXTENSION = bytes.fromhex("23852875")


@pytest.fixture
def image(tmp_path):
    return Qcow2(tmp_path / "disk.qcow2", size="1G").io("write -P 1 0 256k")


def refusal(image, options=""):
    before = image.path.read_bytes()
    message = refused("--blockdev", image.node(f"node-name=disk,{options}"), **capped())
    assert image.path.read_bytes() == before
    return message


@pytest.mark.parametrize("field, value, cause", [
    ("magic", 0, "not a qcow2 image"),
    ("version", 4, "version 4"),
    ("crypt_method", 2, "encrypted"),
    ("incompatible", 4, "external data file"),
    ("incompatible", 1 << 40, "unknown incompatible features 0x10000000000"),
    ("incompatible", CORRUPT, "marked as corrupt"),
    ("compression", 1, "compression"),
    ("compression", 9, "compression type 9"),
    ("cluster_bits", 8, "cluster size"),
    ("cluster_bits", 63, "cluster size"),
    ("refcount_order", 7, "refcount width"),
    ("header_length", 1 << 31, "header's length"),
    ("size", 1 << 62, "too small"),
    ("size", (1 << 64) - 1, "too small"),
    ("l1_size", (1 << 32) - 1, "too large"),
    ("l1_size", 1 << 20, "outside the file"),
    ("l1", (1 << 64) - CLUSTER, "outside the file"),
    ("l1", 0, "overlaps"),
    ("l1", CLUSTER, "overlaps"),
    ("l1", 3 * CLUSTER + SECTOR, "not aligned"),
    ("reftable", 1 << 40, "outside the file"),
    ("reftable_clusters", 0, "refcount table"),
    ("reftable_clusters", 1 << 31, "refcount table"),
    ("snapshots", (1 << 32) - 1, "snapshots"),
    ("snapshots", 1, "damaged"),
    ("backing_offset", 1 << 63, "backing file's name"),
])
def test_bad_header(image, field, value, cause):
    image[field] = value
    assert cause in refusal(image)


def test_bad_tables(image):
    l1, l2 = image["l1"], image.l2
    for entry, cause in [(l2, "overlaps"), (l1, "overlaps"), (1 << 50, "outside the file"),
                         (l2 + CLUSTER + SECTOR, "not aligned")]:
        image.set(l1 + 8, entry | COPIED)
        assert cause in refusal(image)


@pytest.mark.parametrize("clusters", [0, 0.5, 2, 4.5, 7])
def test_truncated(image, clusters):
    os.truncate(image.path, int(clusters * CLUSTER))
    assert ("truncated" if clusters else "not a qcow2 image") in refusal(image)


def test_a_dirty_image_is_checked_before_it_is_repaired(image):
    image["incompatible"] = DIRTY
    image.set(image.l2 + 8, image["reftable"] | COPIED)
    assert "points into the metadata" in refusal(image)


def test_a_snapshot_that_repeats_a_table_is_counted_twice(tmp_path, image):
    qemu_img("snapshot", "-c", "s", image.path)
    image["incompatible"] = DIRTY
    image.set(image.get(image["snapshot_table"]) + 8, image.l2)
    with BlkServer(tmp_path, image.node()):
        assert image.get(image.get(image["reftable"]) + 2 * image.l2 // CLUSTER, 2) == 3


def test_backing_loop(tmp_path):
    first, second = (Qcow2(tmp_path / name, "-u", "-F", "qcow2", "-b", backing)
                     for name, backing in ("ab", "ba"))
    assert "loop" in refusal(first)
    with BlkServer(tmp_path, second.node("backing=null")) as server:
        assert len(server.qmp("query-named-block-nodes")) == 3
        server.check_disk_works()


def test_deep_chain(tmp_path):
    """1,000 backing files work, and no more, whether they are opened or a snapshot adds one."""
    Qcow2(tmp_path / "0000").io("write -P 5 0 512")
    top = Qcow2(tmp_path / "top", "-F", "qcow2", "-b", "0000", "-o", "cluster_size=512")
    length = top.path.stat().st_size
    for depth in range(1, 1002):
        top.write(top["backing_offset"], b"%04d" % (depth - 1))
        (tmp_path / f"{depth:04}").write_bytes(top.read(0, length))
    assert "more than 1000 backing files" in refusal(top)
    top.write(top["backing_offset"], b"0999")
    overlay = Qcow2(tmp_path / "overlay").node("node-name=overlay,backing=null")
    with BlkServer(tmp_path, top.node(), "--blockdev", overlay, **capped()) as server, \
            server.disk() as disk:
        disk.start().write(1, bytes(SECTOR))
        error = server.qmp.error("blockdev-snapshot", node="disk", overlay="overlay")
        assert "more than 1000 backing files" in error.desc
        for active in False, True:
            server.qmp("blockdev-set-active", active=active)
        assert disk.read(0, SECTOR) == b"\5" * SECTOR


@pytest.mark.parametrize("place, value, size", [(8, (4 << 20) + 1, 4), (36, 64 << 20, 4)],
                         ids=["l1-table", "extra-data"])
def test_a_snapshot_that_is_too_large(image, place, value, size):
    qemu_img("snapshot", "-c", "s", image.path)
    image.set(image["snapshot_table"] + place, value, size)
    assert "the tables of the snapshots are too large" in refusal(image)


def test_a_dirty_image_with_too_many_clusters(tmp_path):
    image = Qcow2(tmp_path / "disk.qcow2", "-o", "cluster_size=512").io("write 0 512")
    image["incompatible"] = DIRTY
    image.set(image.l2, SECTOR << 30 | COPIED)
    os.truncate(image.path, (SECTOR << 30) + SECTOR)
    assert "too large to repair" in refused("--blockdev", image.node("node-name=d"), **capped())


def test_a_backing_name_that_is_too_long(tmp_path):
    top = Qcow2(tmp_path / "top", "-u", "-F", "raw", "-b", "x" * 1023)
    top["backing_length"] = 1024
    assert "backing file's name" in refusal(top)


def test_bitmaps_that_are_too_large(image):
    qemu_img("bitmap", "--add", image.path, "b")
    count = image.read(0, CLUSTER).index(BITMAPS_EXTENSION) + 8
    directory_size, table_entries = count + 8, image.get(count + 16) + 8
    for place, value, size in [(count, 65536, 4), (directory_size, 64 * MIB + 8, 8),
                               (table_entries, (4 << 20) + 1, 4)]:
        good = image.get(place, size)
        image.set(place, value, size)
        assert "is too large" in refusal(image)
        image.set(place, good, size)


@pytest.mark.parametrize("name, backing_format, cause", [
    ("missing", "raw", "No such file"),
    ("nbd:localhost", "raw", "protocol"),
    ("json:{}", "raw", "protocol"),
    ("/dev/null", "raw", "no regular file"),
    ("disk.qcow2", "vmdk", "'vmdk'"),
])
def test_bad_backing(tmp_path, image, name, backing_format, cause):
    assert cause in refusal(Qcow2(tmp_path / "top", "-u", "-F", backing_format, "-b", name))


def test_backing_format_is_never_guessed(tmp_path, image):
    top = Qcow2(tmp_path / "top", "-F", "qcow2", "-b", image.path)
    top.set(top["header_length"], 0x12345678, 4)  # the type of the extension with the format
    assert "qemu-img rebase -u -F qcow2" in refusal(top)


@pytest.mark.parametrize("damage", [
    lambda image: image["l1"] | COPIED,
    lambda image: image.l2 | COPIED,
    lambda image: 1 << 40 | COPIED,
    lambda image: image.get(image.l2 + 8) + SECTOR,
    lambda image: COPIED,
    lambda image: image.get(image.l2 + 8) & OFFSET_MASK | COMPRESSED,
], ids=["in-l1", "in-l2", "outside", "unaligned", "no-cluster", "bad-deflate"])
def test_corruption_found_later(tmp_path, image, damage):
    image.set(image.l2 + 8, damage(image))
    before = image.path.read_bytes()
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        assert disk.start().status_of(blk.T_IN, CLUSTER // SECTOR, read=SECTOR) == blk.S_IOERR
        assert server.qmp.wait_event("BLOCK_IMAGE_CORRUPTED")["fatal"]
        for sector in 0, CLUSTER // SECTOR, 600 * MIB // SECTOR:
            assert disk.status_of(blk.T_OUT, sector, bytes(SECTOR)) == blk.S_IOERR
        assert disk.read(0, SECTOR) == b"\1" * SECTOR
    assert image["incompatible"] == CORRUPT
    assert image.path.read_bytes()[SECTOR:] == before[SECTOR:]
    with BlkServer(tmp_path, image.node("read-only=on"), export="writable=off") as server:
        with server.disk() as disk:
            assert disk.start().read(0, SECTOR) == b"\1" * SECTOR


def test_metadata_without_a_refcount_are_not_handed_out(tmp_path, image):
    image.set(image.get(image["reftable"]) + 2 * image.l2 // CLUSTER, 0, 2)
    table = image.read(image.l2, CLUSTER)
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        assert disk.start().status_of(blk.T_OUT, MIB // SECTOR, bytes(SECTOR)) == blk.S_IOERR
    assert image["incompatible"] & CORRUPT and image.read(image.l2, CLUSTER) == table


@pytest.mark.parametrize("rounds", [60, pytest.param(600, marks=pytest.mark.full)])
def test_random_damage(tmp_path, rounds):
    """Whatever the metadata say, each request ends and the server lives."""
    rng = random.Random(rounds)
    source = tmp_path / "source"
    source.write_bytes(blk.pattern(0, 4096) * 8 + b"text" * 8192)
    image = Qcow2(tmp_path / "disk.qcow2")
    qemu_img("convert", "-c", "-O", "qcow2", "-o", "cluster_size=1k", source, image.path)
    qemu_img("snapshot", "-c", "s", image.path)
    qemu_img("bitmap", "--add", image.path, "b")
    intact = image.io("write 8k 8k").path.read_bytes()
    places = [at for at, byte in enumerate(intact) if byte and (at < 4096 or not intact[at - 2])]
    opened = 0
    with BlkServer(tmp_path, "null-co") as server:
        for _ in range(rounds):
            image.path.write_bytes(intact)
            image["incompatible"] = rng.choice([0, 0, DIRTY])
            for _ in range(rng.randint(1, 3)):
                image.set(max(rng.choice(places) - rng.randrange(4), 0),
                          rng.choice([0, 1, 2, 4, 0x40, 0x80, 0xff, rng.randrange(256)]), 1)
            opened += use_if_it_opens(server, image, tmp_path / "fuzz.sock")
    assert rounds // 10 < opened < rounds


def use_if_it_opens(server, image, socket):
    try:
        server.qmp("blockdev-add", {"driver": "qcow2", "node-name": "q", "discard": "unmap",
                                    "backing": None,
                                    "file": {"driver": "file", "filename": str(image.path)}})
    except QmpError:
        return False
    server.qmp("block-export-add", {"type": "vhost-user-blk", "id": "q", "node-name": "q",
                                    "writable": True, "werror": "report",
                                    "addr": {"type": "unix", "path": str(socket)}})
    with connected_disk(socket) as disk:
        disk.start().status_of(blk.T_IN, read=CLUSTER)
        disk.status_of(blk.T_OUT, 1, bytes(CLUSTER // 2))
        disk.status_of(blk.T_DISCARD, data=blk.extent(8, 100))
        disk.status_of(blk.T_FLUSH)
    server.qmp("block-export-del", id="q", mode="hard")
    server.qmp.wait_event("BLOCK_EXPORT_DELETED")
    server.qmp("blockdev-del", {"node-name": "q"})
    return True
