# SPDX-License-Identifier: GPL-2.0-or-later
"""qcow2 behind an export: kills, a full disk, bitmaps, and what must stay as it was."""

import json
import os
import random
import struct
from pathlib import Path

import pytest

from lib import blk
from lib.backup import content
from lib.blk import SECTOR, pattern
from lib.blk_export import BlkServer
from lib.deployment import Deployment, deployments
from lib.kill_run import survive_kills
from lib.memory import KIB, MIB
from lib.process import Process, refused
from lib.qcow2 import CLUSTER, Qcow2, qemu_img
from lib.scsi import SYNCHRONIZE_CACHE, WRITE_SAME_10, cdb10
from lib.storage import SmallFs, new_image


@pytest.mark.parametrize("compat", ["1.1", "0.10"])
@pytest.mark.parametrize("overlay", [False, True], ids=["empty", "overlay"])
@pytest.mark.parametrize("kills", [5, pytest.param(100, marks=pytest.mark.full)])
def test_kills_lose_no_completed_write(tmp_path, overlay, kills, compat):
    """The load never flushes, and most of its writes allocate."""
    size = kills * 8 * MIB
    options = ["-o", f"cluster_size=8k,compat={compat}"]
    if overlay:
        with open(tmp_path / "base", "wb") as base:
            base.writelines([pattern(0, MIB)] * (size // MIB))
        options += ["-F", "raw", "-b", "base"]
    image = Qcow2(tmp_path / "disk.qcow2", *options, size=str(size))
    survive_kills(tmp_path, image.node(), kills, "--span", size)
    image.check()


def write_at_once(d, rng, model, queues):
    """Every queue writes a part of the same few clusters. The parts do not overlap."""
    requests = []
    for cluster in rng.sample(range(len(model) // CLUSTER), 4):
        for queue in range(queues):
            data = rng.randbytes(SECTOR * rng.randint(1, CLUSTER // queues // SECTOR))
            at = cluster * CLUSTER + queue * CLUSTER // queues
            model[at:at + len(data)] = data
            requests.append(d.submit(at // SECTOR, data, queue=queue, kick=False))
    for ring in d.transport.rings.values():
        ring.kick()
    for request in requests:
        request.result()


EIGHT_THREADS = [word for n in range(8) for word in ("--object", f"iothread,id=t{n}")]
EIGHT_QUEUES = {
    "pci": "max-auto-queues=8," + ",".join(
        f"iothread-vq-mapping.{n}.iothread=t{n}" for n in range(8)),
    "export": ",".join(f"iothread.{n}=t{n}" for n in range(8)),
    "machine": ["-smp", "8"],
}


@pytest.mark.field
@pytest.mark.tsan
@deployments(["machine", "export"])
def test_eight_queues_allocate_at_once(tmp_path, name):
    image, model = Qcow2(tmp_path / "disk.qcow2"), bytearray(4 * MIB)
    rng = random.Random(name)
    with Deployment(name, tmp_path, image.node(), *EIGHT_THREADS, **EIGHT_QUEUES) as d:
        d.start(queues=8, size=64)
        for _ in range(8):
            write_at_once(d, rng, model, 8)
    image.check()
    assert content(image.path) == model


@pytest.mark.field
@pytest.mark.parametrize("lives", [3, pytest.param(40, marks=pytest.mark.full)])
def test_a_compressed_image_is_resized_and_used_for_long(tmp_path, lives):
    """qemu-img check finds a cluster with two users. Some lives end with a kill."""
    rng = random.Random(lives)
    image = Qcow2(tmp_path / "disk.qcow2", "-o", "cluster_size=4k", size="1M")
    image.io("write -c -P 1 0 512k", "write -P 2 512k 128k", "write -c -P 3 640k 128k")
    model = bytearray(content(image.path))
    for life in range(lives):
        name = ["export-blk-packed", "export-scsi-split"][life % 2]
        with Deployment(name, tmp_path, image.node("discard=unmap"), *EIGHT_THREADS,
                        **EIGHT_QUEUES) as d:
            d.start(queues=8, size=64)
            for step in range(8):
                write_at_once(d, rng, model, 8)
                at, size = rng.randrange(len(model) // CLUSTER) * CLUSTER, CLUSTER
                model[at:at + size] = bytes(size)
                if d.is_scsi:
                    d.unit.good(cdb10(WRITE_SAME_10, at // SECTOR, size // SECTOR, 0x08),
                                bytes(SECTOR))
                else:
                    d.unit.write_zeroes(at // SECTOR, size // SECTOR, blk.UNMAP)
                if step == 3:
                    model += bytes(5 * CLUSTER)
                    d.resize(len(model))
                    assert d.geometry()[0] * SECTOR == len(model)
            if life % 3 == 1:
                d.unit.good(cdb10(SYNCHRONIZE_CACHE)) if d.is_scsi else d.unit.flush()
                d.server.kill()
        image.check(leaks=life > 0)
        assert content(image.path) == model
        at = rng.randrange(len(model) // CLUSTER) * CLUSTER
        image.io(f"discard {at} {CLUSTER}", f"write -c -P 4 {at} {CLUSTER}")
        model[at:at + CLUSTER] = b"\4" * CLUSTER


def test_full_file_system(tmp_path):
    data = pattern(0, 3 * CLUSTER)
    with SmallFs(4 * MIB) as fs:
        image = Qcow2(fs.path / "disk.qcow2")
        with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
            fs.fill()
            request = disk.start().submit(blk.T_OUT, 1, data)
            assert server.qmp.wait_event("BLOCK_IO_ERROR")["nospace"]
            fs.make_room()
            request.result()
            assert disk.read(1, len(data)) == data
        image.check(leaks=True)


def test_a_huge_image_takes_little_memory(tmp_path):
    def anonymous_bytes(server):
        status = Path(f"/proc/{server.pid}/status").read_text()
        return int(status.split("RssAnon:")[1].split()[0]) * KIB

    image = Qcow2(tmp_path / "disk.qcow2", size="16T").io("write -P 3 15T 4k")
    qemu_img("bitmap", "--add", image.path, "b")
    with BlkServer(tmp_path, "null-co") as server:
        baseline = anonymous_bytes(server)
    with BlkServer(tmp_path, image.node()) as server, server.disk() as disk:
        assert disk.start().read((15 << 40) // SECTOR, SECTOR) == b"\3" * SECTOR
        disk.write((16 << 40) // SECTOR - 1, bytes(SECTOR))
        assert anonymous_bytes(server) - baseline < 32 * MIB
    image.check()


def test_unknown_parts_of_the_header(tmp_path):
    """Extensions stay, and bits that ask to be cleared by a writer are."""
    image = Qcow2(tmp_path / "disk.qcow2")
    extension = struct.pack(">II", 0x12345678, 5) + b"hello\0\0\0" + bytes(8)
    image.write(image["header_length"], extension)
    image["autoclear"] = 1 << 33
    with BlkServer(tmp_path, image.node()) as server:
        server.qmp("block_resize", {"node-name": "disk", "size": 1 << 40})
        server.check_disk_works()
    assert image.read(image["header_length"], len(extension)) == extension
    assert image["autoclear"] == 0 and image.info()["virtual-size"] == 1 << 40
    image.check()


def test_locks_and_description(tmp_path):
    base = new_image(tmp_path / "base")
    image = Qcow2(tmp_path / "disk.qcow2", "-F", "raw", "-b", "base")
    with BlkServer(tmp_path, image.node()) as server:
        assert "lock" in refused("info", image.path, program="qemu-img")
        assert "lock" in refused("-f", "raw", "-c", "write 0 512", base, program="qemu-io")
        with BlkServer(tmp_path / "sibling",
                       Qcow2(tmp_path / "sibling.qcow2", "-F", "raw", "-b", "base").node()):
            pass
        [ours] = [node for node in server.qmp("query-named-block-nodes") if node["drv"] == "qcow2"]
        theirs = image.info()
    assert ours["backing_file_depth"] == 1 and ours["image"]["backing-image"]["format"] == "raw"
    for key in ("virtual-size", "cluster-size", "format-specific", "backing-filename",
                "backing-filename-format", "dirty-flag"):
        assert ours["image"][key] == theirs[key]


def test_standby_sees_what_was_written_meanwhile(tmp_path):
    image = Qcow2(tmp_path / "disk.qcow2")
    with BlkServer(tmp_path, image.node("active=off")) as server:
        for value in 1, 2:
            qemu_img("resize", image.path, "+1G")
            image.io(f"write -P {value} {value}G 4k", f"write -P {value} {value}M 4k")
            server.qmp("blockdev-set-active", {"node-name": "disk", "active": True})
            with server.disk() as disk:
                for offset in value << 30, value << 20:
                    assert disk.start().read(offset // SECTOR, SECTOR) == bytes([value]) * SECTOR
                disk.check_io()
            server.qmp("blockdev-set-active", {"node-name": "disk", "active": False})
            image.check()


def dirty_ranges(image, name, directory):
    """As a backup program reads them: over NBD."""
    socket = directory / "nbd.sock"
    with Process("-r", "-t", "-B", name, "-k", socket, image.path, program="qemu-nbd") as server:
        server.wait_for_socket(socket)
        ranges = qemu_img("map", "--output=json", "--image-opts",
                          f"driver=nbd,server.type=unix,server.path={socket},"
                          f"x-dirty-bitmap=qemu:dirty-bitmap:{name}").stdout
    return [(part["start"], part["length"]) for part in json.loads(ranges) if not part["data"]]


def bitmap_flags(image):
    return {bitmap["name"]: set(bitmap["flags"])
            for bitmap in image.info()["format-specific"]["data"]["bitmaps"]}


def test_bitmaps(tmp_path):
    image = Qcow2(tmp_path / "disk.qcow2", "-o", "cluster_size=4k", size="64M")
    qemu_img("bitmap", "--add", "-g", "512", image.path, "fine")
    qemu_img("bitmap", "--add", "-g", "1M", image.path, "coarse")
    qemu_img("bitmap", "--add", "--disable", image.path, "off")
    image.io("write 0 4k")
    with BlkServer(tmp_path, image.node("discard=unmap")) as server, server.disk() as disk:
        assert all("in-use" in flags for flags in bitmap_flags(image).values())
        disk.start().write(3 * MIB // SECTOR, bytes(SECTOR))
        disk.write(3 * MIB // SECTOR + 1, bytes(SECTOR))  # in place
        disk.write_zeroes(20 * MIB // SECTOR, 200)
        disk.discard(25 * MIB // SECTOR, 8)
        disk.read(30 * MIB // SECTOR, SECTOR)
        server.qmp("block_resize", {"node-name": "disk", "size": 16384 * MIB})
    image.check()
    assert bitmap_flags(image) == {"fine": {"auto"}, "coarse": {"auto"}, "off": set()}
    grown = 64 * MIB, 16320 * MIB
    assert dirty_ranges(image, "fine", tmp_path) == \
        [(0, 4 * KIB), (3 * MIB, KIB), (20 * MIB, 100 * KIB), (25 * MIB, 4 * KIB), grown]
    assert dirty_ranges(image, "coarse", tmp_path) == \
        [(n * MIB, MIB) for n in (0, 3, 20, 25)] + [grown]
    assert dirty_ranges(image, "off", tmp_path) == []


def test_bitmaps_stay_stale_after_a_crash(tmp_path):
    image = Qcow2(tmp_path / "disk.qcow2")
    qemu_img("bitmap", "--add", image.path, "b")
    for stop in Process.kill, Process.stop:
        with BlkServer(tmp_path, image.node()) as server:
            server.check_disk_works()
            stop(server)
        assert "in-use" in bitmap_flags(image)["b"]
    image.check(leaks=True)


def test_read_only_changes_nothing(tmp_path):
    image = Qcow2(tmp_path / "disk.qcow2").io("write -P 1 0 4k")
    qemu_img("bitmap", "--add", image.path, "b")
    image["incompatible"] = 1  # dirty
    modified = os.stat(image.path).st_mtime_ns
    with BlkServer(tmp_path, image.node("read-only=on"), export="writable=off") as server:
        with server.disk() as disk:
            assert disk.start().read(0, SECTOR) == b"\1" * SECTOR
    assert os.stat(image.path).st_mtime_ns == modified
