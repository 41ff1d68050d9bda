# SPDX-License-Identifier: GPL-2.0-or-later
"""-drive, -blockdev and the block layer's QMP commands, as a user writes them."""

import os

import pytest

from lib.blk import F_RO, SECTOR, pattern
from lib.blk_machine import BlkMachine
from lib.blk_model import Model
from lib.host_devices import grow_loop_device, loop_device
from lib.memory import MIB
from lib.failing_calls import forbid_io_uring
from lib.process import refused, run
from lib.qtest import Machine
from lib.storage import new_image


@pytest.fixture
def image(tmp_path):
    return new_image(tmp_path / "disk.raw")


def inserted(machine):
    return machine.qmp("query-block")[0]["inserted"]


def open_flags(process, path):
    fds = f"/proc/{process.pid}/fd"
    [fd] = [fd for fd in os.listdir(fds) if os.readlink(f"{fds}/{fd}") == str(path)]
    with open(f"{fds}info/{fd}") as info:
        return int(dict(line.split(None, 1) for line in info)["flags:"], 8)


@pytest.mark.parametrize("options, writeback, direct, no_flush", [
    ("", True, False, False),
    ("cache=none", True, True, False),
    ("cache=writethrough", False, False, False),
    ("cache=directsync", False, True, False),
    ("cache=unsafe", True, False, True),
    ("cache=unsafe,cache.direct=on,cache.writeback=off", False, True, True),
])
def test_cache_modes(image, options, writeback, direct, no_flush):
    with BlkMachine(image, drive=options) as machine:
        assert inserted(machine)["cache"] == \
            {"writeback": writeback, "direct": direct, "no-flush": no_flush}
        assert bool(open_flags(machine.process, image) & os.O_DIRECT) == direct
        assert machine.disk.start().config("writeback") == writeback


@pytest.mark.parametrize("options", ["readonly", "readonly=on", "read-only=yes"])
def test_read_only(image, options):
    with BlkMachine(image, drive=options) as machine:
        assert machine.device.offered_features() & F_RO
        assert open_flags(machine.process, image) & os.O_ACCMODE == os.O_RDONLY


def test_if_virtio(image):
    with Machine("-drive", f"if=virtio,file={image},index=3,media=disk,serial=A,,B,"
                           "file.locking=off,aio=threads,discard=on,node-name=top") as machine:
        [disk] = machine.qmp("query-block")
        assert disk["device"] == "virtio3"
        assert {"drv": "raw", "aio": "threads", "node-name": "top", "file": str(image)}.items() \
            <= disk["inserted"].items()


@pytest.mark.parametrize("options, words", [
    ("file=IMAGE,format=raw", ["if=ide", "if=virtio"]),
    ("if=scsi,file=IMAGE", ["if=scsi"]),
    ("if=virtio", ["'file' is missing"]),
    ("if=none,file=IMAGE.missing", ["No such file", "qemu-img create"]),
    ("if=none,file=/", ["'/'", "directory"]),
    ("if=none,file=/dev/null", ["neither a regular file"]),
    ("if=none,file=IMAGE,format=vmdk", ["'vmdk' is not supported"]),
    ("if=none,file=IMAGE,fromat=raw", ["fromat", "'format'"]),
    ("if=none,file=IMAGE,read-onyl=on", ["read-onyl", "'read-only'"]),
    ("if=none,file=IMAGE,aio=native", ["aio=native"]),
    ("if=none,file=IMAGE,aio=inline", ["aio must be"]),
    ("if=none,file=IMAGE,cache=fast", ["cache", "writeback"]),
    ("if=none,file=IMAGE,serial=x", ["serial", "-device"]),
    ("if=none,file=IMAGE,media=tape", ["media"]),
    ("if=none,file=IMAGE,rerror=enospc", ["rerror"]),
    ("if=none,file=IMAGE,force-share=on", ["read-only=on"]),
    ("if=none,file=IMAGE,throttling.iops-totl=9", ["iops-totl", "'iops-total'"]),
    ("if=none,file=IMAGE,throttling.iops-total=9,iops_rd=1", ["iops-total", "iops-read"]),
    ("if=none,file=IMAGE,throttling.bps-read-max=9", ["bps-read-max needs"]),
    ("if=none,file=IMAGE,throttling.group=g", ["needs a limit"]),
    ("if=none,file=IMAGE,detect-zeroes=unmap", ["discard=unmap"]),
    ("if=none,file=IMAGE,file.filename=IMAGE", ["file.filename", "conflicts"]),
    ("if=none,file=IMAGE,file.driver=host_device", ["not a block device"]),
    ("if=none,file=IMAGE,offset=100", ["offset", "512"]),
    ("if=none,file=IMAGE,id=1st", ["'1st'", "a letter first"]),
    ("if=none,file=iscsi://host/target/0", ["protocol 'iscsi'"]),
])
def test_refused(image, options, words):
    message = refused("-accel", "qtest", "-drive", options.replace("IMAGE", str(image)))
    assert all(word in message for word in words), message


@pytest.mark.parametrize("name", ["qcow2", "vmdk", "vdi", "vhdx", "vpc", "qed"])
def test_format_is_never_guessed(tmp_path, name):
    image = tmp_path / "disk.img"
    run("create", "-f", name, image, "4M", program="qemu-img")
    way_out = "format=qcow2" if name == "qcow2" else f"convert -f {name}"
    assert way_out in refused("-accel", "qtest", "-drive", f"if=none,file={image}")
    with BlkMachine(image) as machine:
        assert machine.disk.start().read(0, SECTOR) == image.read_bytes()[:SECTOR]


def test_statistics(image):
    with BlkMachine(image, drive="discard=unmap") as machine:
        disk = machine.disk.start(queues=4)
        disk.check_io()
        disk.flush(queue=1)
        disk.discard(0, 16, queue=2)
        [entry] = machine.qmp("query-blockstats")
        assert entry["device"] == "d0"
        assert {"rd_operations": 4, "rd_bytes": 16384, "wr_operations": 4, "wr_bytes": 16384,
                "wr_highest_offset": 16384, "flush_operations": 1, "unmap_operations": 1,
                "unmap_bytes": 8192, "failed_wr_operations": 0}.items() <= entry["stats"].items()


def test_blockdev_add_and_del(image):
    with Machine() as machine:
        qmp = machine.qmp
        file = {"driver": "file", "node-name": "f", "filename": str(image)}
        files = machine.process.fd_count()
        qmp("blockdev-add", file)
        assert "taken" in qmp.error("blockdev-add", file).desc
        assert "'g'" in qmp.error("blockdev-add", {"driver": "raw", "node-name": "r",
                                                   "file": "g"}).desc
        qmp.error("blockdev-add", {"driver": "raw", "node-name": "r", "offset": 8 * MIB,
                                   "file": {**file, "node-name": "g"}})
        qmp("blockdev-add", {"driver": "raw", "node-name": "r", "file": "f", "offset": MIB})
        assert {node["node-name"]: node["image"]["virtual-size"]
                for node in qmp("query-named-block-nodes")} == {"f": 4 * MIB, "r": 3 * MIB}

        qmp("block_resize", {"node-name": "r", "size": 7 * MIB})
        assert image.stat().st_size == 8 * MIB
        assert qmp.error("block_resize", device="x", size=MIB).kind == "DeviceNotFound"
        assert "'r'" in qmp.error("blockdev-set-active", {"node-name": "f", "active": False}).desc
        assert "in use by 'r'" in qmp.error("blockdev-del", {"node-name": "f"}).desc
        qmp("blockdev-del", {"node-name": "r"})
        qmp("blockdev-del", {"node-name": "f"})
        assert qmp("query-named-block-nodes") == []
        assert machine.process.fd_count() == files


@pytest.mark.parametrize("cache, engine", [("writeback", "threads"), ("none", "native")])
@pytest.mark.field
def test_without_io_uring(image, cache, engine):
    with BlkMachine(image, drive=f"cache={cache},discard=unmap",
                    preexec_fn=forbid_io_uring) as machine:
        assert inserted(machine)["aio"] == engine
        model = Model(machine.disk.start(queues=4), seed=engine)
        model.run(10)
    assert image.read_bytes() == model.content


def test_io_uring_is_not_replaced_in_silence(image):
    assert "aio=io_uring is not available here: Operation not permitted" in refused(
        "-accel", "qtest", "-drive", f"if=none,file={image},aio=io_uring",
        preexec_fn=forbid_io_uring)


@pytest.mark.emulated_host
@pytest.mark.parametrize("cache", ["none", "writeback"])
@pytest.mark.field
def test_block_device(image, cache):
    """A loop device with 4 KiB sectors, which then grows."""
    with loop_device(image) as device:
        with BlkMachine(device, drive=f"cache={cache},discard=unmap") as machine:
            disk = machine.disk.start(queues=2)
            assert {node["drv"] for node in machine.qmp("query-named-block-nodes")} == \
                {"raw", "host_device"}
            assert disk.config("blk_size") == SECTOR
            model = Model(disk, seed=cache)
            model.run(4)
            disk.flush()
            assert image.read_bytes() == model.content

            disk.write(0, pattern(0, 32 * SECTOR))
            disk.discard(1, 30)
            assert disk.read(8, 16 * SECTOR) == bytes(16 * SECTOR)
            assert disk.read(0, SECTOR) == pattern(0, 32 * SECTOR)[:SECTOR]

            assert "grow the device" in \
                machine.qmp.error("block_resize", device="d0", size=8 * MIB).desc
            grow_loop_device(device, image, 8 * MIB)
            machine.qmp("block_resize", device="d0", size=0)
            assert disk.config("capacity") * SECTOR == image.stat().st_size == 8 * MIB
