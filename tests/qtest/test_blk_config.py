# SPDX-License-Identifier: GPL-2.0-or-later
"""The configuration space of virtio-blk: topology, the write cache, and resizing."""

import pytest

from lib import blk
from lib.blk import SECTOR, pattern
from lib.blk_machine import BlkMachine
from lib.memory import MIB
from lib.storage import need_visible_syncs, new_image, unsynced_pages

DATA = pattern(0, 4096)


@pytest.fixture
def image(tmp_path):
    return new_image(tmp_path / "disk.raw", 4 * MIB)


@pytest.mark.parametrize("options, expected", [
    ("", {"capacity": 8192, "blk_size": 512, "physical_block_exp": 0, "alignment_offset": 0,
          "min_io_size": 0, "opt_io_size": 0, "seg_max": 254, "num_queues": 4, "writeback": 1}),
    ("physical_block_size=4096", {"blk_size": 512, "physical_block_exp": 3}),
    ("logical_block_size=4096,physical_block_size=16384,min_io_size=8192,opt_io_size=65536",
     {"capacity": 8192, "blk_size": 4096, "physical_block_exp": 2, "min_io_size": 2,
      "opt_io_size": 16, "discard_sector_alignment": 8}),
    ("discard_granularity=65536", {"discard_sector_alignment": 128}),
    ("cyls=8,heads=16,secs=63", {"cylinders": 8, "heads": 16, "sectors": 63}),
    ("queue-size=1024", {"seg_max": 1022}),
    ("queue-size=1024,seg-max-adjust=off", {"seg_max": 126}),
    ("write-cache=off", {"writeback": 0}),
])
def test_topology(image, options, expected):
    with BlkMachine(image, device=options) as vm:
        vm.disk.start()
        assert {name: vm.disk.config(name) for name in expected} == expected


def test_only_the_cache_mode_is_writable(image):
    with BlkMachine(image) as vm:
        vm.disk.start()
        before = vm.device.read_config(0, 32)
        for offset in range(0, 32, 4):
            vm.device.write_config(offset, b"\xff" * 4)
        assert vm.device.read_config(0, 32) == before


def writes_through(disk, image):
    disk.write(0, DATA)
    return unsynced_pages(image) == 0


def test_write_cache_toggle(image):
    need_visible_syncs(image.parent)
    with BlkMachine(image) as vm:
        disk = vm.disk.start()
        assert not writes_through(disk, image)
        disk.flush()
        assert unsynced_pages(image) == 0

        disk.set_writeback(False)
        assert disk.config("writeback") == 0
        assert writes_through(disk, image)

        disk.set_writeback(True)
        assert not writes_through(disk, image)


def test_reset_restores_the_cache_mode(image):
    with BlkMachine(image) as vm:
        vm.disk.start().set_writeback(False)
        assert vm.disk.start().config("writeback") == 1


@pytest.mark.parametrize("drive, device, without", [
    pytest.param("", "", blk.F_FLUSH | blk.F_CONFIG_WCE, id="driver-cannot-flush"),
    pytest.param("cache=writethrough", "", 0, id="cache=writethrough"),
    pytest.param("", "write-cache=off", 0, id="write-cache=off"),
])
def test_write_through(image, drive, device, without):
    need_visible_syncs(image.parent)
    with BlkMachine(image, drive=drive, device=device) as vm:
        assert writes_through(vm.disk.start(without=without), image)


@pytest.mark.parametrize("size", [8 * MIB, 1 * MIB])
def test_resize(image, size):
    last = size // SECTOR - 8
    with BlkMachine(image) as vm:
        disk = vm.disk.start(queues=4)
        generation = vm.device.config_generation
        vm.qmp("block_resize", device="d0", size=size)
        vm.device.wait_config_interrupt()
        assert vm.device.config_generation != generation
        assert disk.config("capacity") == size // SECTOR
        for queue in range(4):
            disk.write(last, DATA, queue=queue)
            assert disk.status_of(blk.T_OUT, last + 1, DATA, queue=queue) == blk.S_IOERR
    assert image.read_bytes() == bytes(last * SECTOR) + DATA


def test_resize_before_the_driver_starts(image):
    with BlkMachine(image) as vm:
        vm.qmp("block_resize", device="d0", size=8 * MIB)
        assert vm.disk.start().config("capacity") == 8 * MIB // SECTOR


def test_a_read_only_disk_keeps_its_size(image):
    with BlkMachine(image, drive="readonly=on") as vm:
        vm.qmp.error("block_resize", device="d0", size=MIB)
        assert vm.disk.start().config("capacity") == 4 * MIB // SECTOR
    assert image.stat().st_size == 4 * MIB
