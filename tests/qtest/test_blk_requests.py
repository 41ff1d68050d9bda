# SPDX-License-Identifier: GPL-2.0-or-later
"""Every type of virtio-blk request, and every way in which it can be wrong."""

import pytest

from lib import blk
from lib.blk import SECTOR, extent, pattern
from lib.blk_machine import BlkMachine, both_layouts
from lib.blk_model import Model
from lib.memory import KIB, MIB
from lib.storage import allocated_bytes, new_image

SIZE = MIB
SECTORS = SIZE // SECTOR
CONTENT = pattern("content", SIZE)


@pytest.fixture
def image(tmp_path):
    return new_image(tmp_path / "disk.raw", SIZE, CONTENT)


@pytest.fixture
def disk(image):
    with BlkMachine(image, drive="discard=unmap") as vm:
        yield vm.disk.start()


@pytest.mark.parametrize("sector, count", [(0, 1), (3, 9), (SECTORS - 1, 1), (0, SECTORS)])
def test_read_and_write(disk, image, sector, count):
    start, end = sector * SECTOR, (sector + count) * SECTOR
    read = disk.submit(blk.T_IN, sector, read=end - start)
    assert read.result() == CONTENT[start:end]
    assert read.written == end - start + 1

    data = pattern(sector, end - start)
    write = disk.submit(blk.T_OUT, sector, data).wait()
    assert (write.status, write.written) == (blk.S_OK, 1)
    assert image.read_bytes() == CONTENT[:start] + data + CONTENT[end:]


def test_transfers_of_nothing_succeed(disk):
    assert disk.status_of(blk.T_IN) == blk.S_OK
    assert disk.status_of(blk.T_OUT) == blk.S_OK


def test_bad_ranges_fail_alone(disk, image):
    for sector, size in [(SECTORS, SECTOR), (SECTORS - 1, 2 * SECTOR), (0, SIZE + SECTOR),
                         (1 << 55, SECTOR),  # times 512 this is 0 in 64 bits
                         (1 << 54, SECTOR), ((1 << 64) - 1, 2 * SECTOR), (0, 1), (0, SECTOR + 1)]:
        assert disk.status_of(blk.T_IN, sector, read=size) == blk.S_IOERR
        assert disk.status_of(blk.T_OUT, sector, bytes(size)) == blk.S_IOERR
    assert image.read_bytes() == CONTENT
    disk.check_io()


def test_sectors_beyond_32_bits(tmp_path):
    sector = (1 << 32) + 5
    image = new_image(tmp_path / "large.raw", (sector + 1) * SECTOR)
    with BlkMachine(image) as vm, open(image, "rb") as file:
        assert vm.disk.start().config("capacity") == sector + 1
        vm.disk.write(sector, CONTENT[:SECTOR])
        file.seek(sector * SECTOR)
        assert file.read() == CONTENT[:SECTOR]
        assert vm.disk.read(5, SECTOR) == bytes(SECTOR)


def test_unknown_types_are_unsupported(disk):
    for kind in (6, 10, 12, 14, 0x7f, 0x10000, 0x7fffff00):
        assert disk.status_of(kind) == blk.S_UNSUPP, kind
    disk.check_io()


@pytest.mark.parametrize("serial", ["", "disk-7", "exactly-twenty-bytes"])
def test_get_id(image, serial):
    with BlkMachine(image, device=f"serial={serial}" if serial else "") as vm:
        assert vm.disk.start().serial() == serial


def test_get_id_stays_within_the_buffer_and_twenty_bytes(image):
    with BlkMachine(image, device="serial=exactly-twenty-bytes") as vm:
        disk = vm.disk.start()
        assert disk.submit(blk.T_GET_ID, read=7).result() == b"exactly"
        assert disk.submit(blk.T_GET_ID, read=24).result()[20:] == bytes([blk.POISON]) * 4


def test_read_only(image):
    with BlkMachine(image, drive="readonly=on,discard=unmap") as vm:
        disk = vm.disk.start()
        assert vm.device.features & blk.F_RO
        assert disk.status_of(blk.T_OUT, 0, bytes(SECTOR)) == blk.S_IOERR
        assert disk.status_of(blk.T_DISCARD, data=extent(0, 8)) == blk.S_IOERR
        assert disk.status_of(blk.T_WRITE_ZEROES, data=extent(0, 8)) == blk.S_IOERR
        disk.flush()
        assert disk.read(0, 8 * SECTOR) == CONTENT[:8 * SECTOR]
    assert image.read_bytes() == CONTENT


def test_discard_frees_the_range(disk, image):
    before = allocated_bytes(image)
    disk.discard(128, 256)
    assert allocated_bytes(image) <= before - 120 * KIB
    assert image.read_bytes() == CONTENT[:64 * KIB] + bytes(128 * KIB) + CONTENT[192 * KIB:]


def test_discard_is_ignored_by_default(image):
    with BlkMachine(image) as vm:
        vm.disk.start().discard(0, SECTORS)
    assert image.read_bytes() == CONTENT


@pytest.mark.parametrize("flags", [0, blk.UNMAP])
def test_write_zeroes(disk, image, flags):
    before = allocated_bytes(image)
    disk.write_zeroes(3, 300, flags)
    assert image.read_bytes() == CONTENT[:3 * SECTOR] + bytes(300 * SECTOR) + CONTENT[303 * SECTOR:]
    assert (allocated_bytes(image) < before) == bool(flags)


@pytest.mark.parametrize("kind", [blk.T_DISCARD, blk.T_WRITE_ZEROES])
def test_bad_extents_fail_alone(image, kind):
    limits = "max-discard-sectors=64,max-write-zeroes-sectors=64"
    with BlkMachine(image, drive="discard=unmap", device=limits) as vm:
        disk = vm.disk.start()
        assert disk.config("max_discard_sectors") == disk.config("max_write_zeroes_sectors") == 64
        assert disk.config("max_discard_seg") == disk.config("max_write_zeroes_seg") == 1
        for bad in (extent(0, 65), extent(SECTORS - 7, 8), extent(1 << 55, 8),
                    extent((1 << 64) - 4, 8), extent(0, (1 << 32) - 1)):
            assert disk.status_of(kind, data=bad) == blk.S_IOERR
        assert disk.status_of(kind, data=extent(0, 8, flags=2)) == blk.S_UNSUPP
        assert disk.status_of(kind, data=extent(0, 8) + extent(8, 8)) == blk.S_UNSUPP
        assert disk.status_of(blk.T_DISCARD, data=extent(0, 8, blk.UNMAP)) == blk.S_UNSUPP
        assert image.read_bytes() == CONTENT
        assert disk.status_of(kind, data=extent(SECTORS - 64, 64)) == blk.S_OK


def test_features_that_are_off_are_unsupported(image):
    with BlkMachine(image, drive="discard=unmap", device="discard=off,write-zeroes=off") as vm:
        disk = vm.disk.start()
        assert not vm.device.features & (blk.F_DISCARD | blk.F_WRITE_ZEROES)
        assert disk.status_of(blk.T_DISCARD, data=extent(0, 8)) == blk.S_UNSUPP
        assert disk.status_of(blk.T_WRITE_ZEROES, data=extent(0, 8)) == blk.S_UNSUPP
    assert image.read_bytes() == CONTENT


def test_requests_are_whole_logical_blocks(image):
    with BlkMachine(image, device="logical_block_size=4096,physical_block_size=4096") as vm:
        disk = vm.disk.start()
        for sector, count in ((1, 8), (8, 1), (8, 9)):
            assert disk.status_of(blk.T_IN, sector, read=count * SECTOR) == blk.S_IOERR
            assert disk.status_of(blk.T_OUT, sector, bytes(count * SECTOR)) == blk.S_IOERR
            assert disk.status_of(blk.T_WRITE_ZEROES, data=extent(sector, count)) == blk.S_IOERR
        assert disk.read(8, 4096) == CONTENT[4096:8192]
    assert image.read_bytes() == CONTENT


def test_statistics_count_every_queue(image):
    with BlkMachine(image) as vm:
        vm.disk.start(queues=4).check_io()
        vm.disk.flush(queue=2)
        stats = next(row["stats"] for row in vm.qmp("query-blockstats") if row["device"] == "d0")
        assert [stats[f"{kind}_operations"] for kind in ("rd", "wr", "flush")] == [4, 4, 1]
        assert stats["rd_bytes"] == stats["wr_bytes"] == 4 * 8 * SECTOR


@both_layouts
@pytest.mark.parametrize("seed, batches", [(1, 40), pytest.param(2, 1000, marks=pytest.mark.full)])
def test_random_requests_match_the_model(tmp_path, packed, seed, batches):
    image = new_image(tmp_path / "disk.raw", 256 * KIB)
    with BlkMachine(image, drive="discard=unmap") as vm:
        model = Model(vm.disk.start(queues=4, size=64, packed=packed), seed)
        model.run(batches)
    assert image.read_bytes() == model.content


def test_the_flush_of_the_first_drivers(tmp_path):
    with BlkMachine(new_image(tmp_path / "disk")) as vm:
        assert vm.disk.start().status_of(blk.T_FLUSH | blk.T_OUT) == blk.S_OK
        assert vm.qmp("query-blockstats")[0]["stats"]["flush_operations"] == 1
