# SPDX-License-Identifier: GPL-2.0-or-later
"""The commands of scsi-hd."""

import random
import struct

import pytest

from lib import scsi
from lib.blk import POISON, SECTOR, pattern
from lib.blk_machine import null_node
from lib.memory import KIB, MIB
from lib.scsi import ScsiMachine, cdb6, cdb10, cdb12, cdb16, inquiry, scsi_hd, unmap
from lib.storage import allocated_bytes, need_visible_syncs, new_image, unsynced_pages

BLOCKS = 4 * MIB // SECTOR
CACHING_PAGE, ALL_PAGES, CHANGEABLE, DEFAULT, SAVED = 0x08, 0x3f, 0x40, 0x80, 0xc0
WCE = 0x04


@pytest.fixture
def image(tmp_path):
    return new_image(tmp_path / "disk.raw", data=pattern("disk", 4 * MIB))


@pytest.fixture
def boot(image, request):
    def boot(device="", drive="discard=unmap"):
        vm = ScsiMachine(*scsi_hd(image, device, drive))
        request.addfinalizer(vm.close)
        return vm.host.unit().settle()
    return boot


def stored(image, lba, count):
    return image.read_bytes()[lba * SECTOR:(lba + count) * SECTOR]


def mode_page(unit, page):
    return unit.good(bytes([0x1a, 0x08, page, 0, 255, 0]), read=255)[4:]


def mode_select(pages):
    return bytes([0x15, 0x10, 0, 0, 4 + len(pages), 0]), bytes(4) + pages


def cache_page(flags):
    return bytes([CACHING_PAGE, 18, flags]) + bytes(17)


def report_opcodes(unit, options=0, opcode=0, action=0):
    return unit.run(struct.pack(">BBBBHI2x", 0xa3, 0x0c, options, opcode, action, 2048), read=2048)


def test_identity_defaults_to_qemus(boot):
    unit = boot()
    assert unit.good(inquiry(), read=255)[8:36] == b"QEMU    QEMU HARDDISK   2.5+"
    assert unit.vpd(0) == bytes([0, 0x83, 0xb0, 0xb1, 0xb2])
    assert unit.vpd(0x83) == b"\2\0\0\2d0"
    assert unit.sense(inquiry(0x80), read=255) == scsi.INVALID_FIELD


def test_a_node_name_is_no_device_id():
    with ScsiMachine(*null_node("n"), "-device", "scsi-hd,drive=n") as vm:
        assert vm.host.unit().vpd(0x83) == b""


def test_identity_properties(boot):
    unit = boot(f"vendor=V,product=P,ver=1,serial={'s' * 36},device_id={'i' * 247},"
                "wwn=0x5000c50015ea71ac,port_wwn=0x5000c50015ea71ad,port_index=3,"
                "rotation_rate=7200")
    assert unit.good(inquiry(), read=255)[8:36] == b"V".ljust(8) + b"P".ljust(16) + b"1   "
    assert unit.vpd(0x80) == b"s" * 36
    assert unit.vpd(0x83) == b"\2\0\0\xf7" + b"i" * 247 + bytes.fromhex(
        "01030008 5000c50015ea71ac 61930008 5000c50015ea71ad 61940004 00000003")
    assert unit.vpd(0xb1)[:2] == (7200).to_bytes(2, "big")


def test_block_sizes_and_limits(boot, image):
    unit = boot("logical_block_size=4096,physical_block_size=16384,min_io_size=16384,"
                "opt_io_size=32768,max_io_size=65536,max_unmap_size=1M,discard_granularity=8192")
    assert unit.capacity() == (1024, 4096)
    assert unit.good(cdb16(0x9e, 0, 32, 0x10), read=32)[13:15] == bytes([2, 0x80])
    assert struct.unpack_from(">2xHII4xIII", unit.vpd(0xb0)) == (4, 16, 8, 256, 255, 2)
    assert unit.good(cdb10(scsi.READ_10, 3, 16), read=64 * KIB) == stored(image, 24, 128)
    assert unit.sense(cdb10(scsi.READ_10, 3, 17), read=68 * KIB) == scsi.INVALID_FIELD
    assert unit.sense(*unmap((0, 257))) == scsi.INVALID_PARAMETER


def test_a_disk_beyond_32_bits(tmp_path):
    size = 3 << 40
    image = new_image(tmp_path / "huge.raw", size)
    with ScsiMachine(*scsi_hd(image)) as vm:
        unit = vm.host.unit().settle()
        assert unit.good(cdb10(0x25), read=8) == struct.pack(">II", 0xffffffff, SECTOR)
        assert unit.capacity() == (size // SECTOR, SECTOR)
        unit.good(cdb16(scsi.WRITE_16, size // SECTOR - 1, 1), b"z" * SECTOR)
    with open(image, "rb") as file:
        file.seek(size - SECTOR)
        assert file.read() == b"z" * SECTOR


def test_every_size_of_read_and_write(boot, image):
    unit = boot()
    forms = [(cdb6, scsi.WRITE_6, scsi.READ_6), (cdb10, scsi.WRITE_10, scsi.READ_10),
             (cdb12, scsi.WRITE_12, scsi.READ_12), (cdb16, scsi.WRITE_16, scsi.READ_16),
             (cdb10, 0x2e, scsi.READ_10), (cdb12, 0xae, scsi.READ_12), (cdb16, 0x8e, scsi.READ_16)]
    for n, (cdb, write, read) in enumerate(forms):
        data, lba = pattern(n, 3 * SECTOR), 1001 * n + 1
        unit.good(cdb(write, lba, 3), data)
        assert stored(image, lba, 3) == data
        assert unit.good(cdb(read, lba - 1, 5), read=5 * SECTOR) == stored(image, lba - 1, 5)
        assert unit.sense(cdb(write, BLOCKS - 2, 3), data) == scsi.LBA_OUT_OF_RANGE
    assert unit.good(cdb6(scsi.READ_6, 1, 0), read=256 * SECTOR) == stored(image, 1, 256)
    assert unit.good(cdb10(scsi.READ_10, 1, 0), read=SECTOR) == b""
    assert unit.good(cdb10(scsi.READ_10, 1, 1, scsi.FUA), read=SECTOR) == stored(image, 1, 1)


def test_the_cdb_decides_the_length(boot, image):
    unit = boot()
    before = stored(image, 5, 1)
    command = unit.run(cdb10(scsi.READ_10, 4, 1), read=3 * SECTOR)
    assert command.data == stored(image, 4, 1) + bytes([POISON]) * 2 * SECTOR
    assert command.residual == 2 * SECTOR
    assert unit.run(cdb10(scsi.WRITE_10, 4, 1), b"x" * 2 * SECTOR).residual == SECTOR
    assert stored(image, 4, 2) == b"x" * SECTOR + before
    for cdb, options in [(cdb10(scsi.READ_10, 0, 2), {"read": SECTOR}),
                         (cdb10(scsi.READ_10, 0, 1), {"out": bytes(SECTOR)}),
                         (cdb10(scsi.WRITE_10, 0, 1), {"read": SECTOR}),
                         (cdb10(scsi.WRITE_SAME_10, 0, 1), {"out": bytes(SECTOR - 1)}),
                         (inquiry(length=36), {"read": 35})]:
        assert unit.run(cdb, **options).response == scsi.S_OVERRUN
    assert unit.run(cdb10(scsi.READ_10, 0, 1), bytes(1), read=SECTOR).response == scsi.S_FAILURE


def test_what_makes_a_write_stable(boot, image, tmp_path):
    need_visible_syncs(tmp_path)
    unit = boot()
    block = bytes(range(256)) * 2
    for cdb, *out in [(cdb10(scsi.SYNCHRONIZE_CACHE),), (cdb16(0x91),), (cdb6(0x1b),),
                      (cdb10(scsi.WRITE_10, 0, 1, scsi.FUA), block), (cdb10(0x2e, 0, 1), block),
                      mode_select(cache_page(0))]:
        unit.write(0, block, queue=1)
        assert unsynced_pages(image)
        unit.good(cdb, *out)
        assert not unsynced_pages(image), cdb.hex()
    for cdb in cdb10(scsi.WRITE_10, 0, 1), cdb10(scsi.WRITE_SAME_10, 0, 300):
        unit.good(cdb, block)
        assert not unsynced_pages(image), "the write cache is off"


def test_verify(boot, image):
    unit = boot()
    data = bytearray(stored(image, 7, 300))
    unit.good(cdb10(scsi.VERIFY_10, 0, BLOCKS))
    assert unit.run(cdb10(scsi.VERIFY_10, 7, 300, 0x02), data).result() == b""
    data[140_000] ^= 1
    command = unit.run(cdb16(0x8f, 7, 300, 0x02), data)
    assert command.sense == scsi.MISCOMPARE
    assert struct.unpack_from(">B2xI", command.sense_data) == (0xf0, 140_000)
    assert unit.sense(cdb12(0xaf, BLOCKS, 1)) == scsi.LBA_OUT_OF_RANGE


def test_write_same(boot, image):
    unit = boot()
    model = bytearray(image.read_bytes())
    block, zeroes = pattern("same", SECTOR), bytes(SECTOR)
    for lba, count, flags, out in [(3, 1, 0, block), (9, 777, 0, block), (900, 9, 0x08, block),
                                   (1000, 99, 0, zeroes), (1200, 5, 0x01, b"")]:
        unit.good(cdb16(scsi.WRITE_SAME_16, lba, count, flags), out)
        model[lba * SECTOR:(lba + count) * SECTOR] = (out or zeroes) * count
    assert image.read_bytes() == model
    before = allocated_bytes(image)
    unit.good(cdb10(scsi.WRITE_SAME_10, 2048, 2048, 0x08), zeroes)
    assert allocated_bytes(image) < before and stored(image, 2048, 2048) == bytes(MIB)
    assert unit.sense(cdb10(scsi.WRITE_SAME_10, 0, 0), block) == scsi.INVALID_FIELD


def test_unmap_and_lba_status(boot, image):
    def status(lba):
        return struct.unpack(">8xQIB3x", unit.good(cdb16(0x9e, lba, 24, 0x12), read=24))

    unit = boot()
    before = image.read_bytes()
    assert unit.sense(*unmap((0, 8), (BLOCKS, 1))) == scsi.LBA_OUT_OF_RANGE
    assert unit.sense(*unmap(*[(0, 8)] * 256)) == scsi.INVALID_PARAMETER
    assert unit.sense(cdb10(scsi.UNMAP, count=23), unmap((0, 8))[1]) == scsi.PARAMETER_LIST_LENGTH
    assert image.read_bytes() == before
    unit.good(*unmap((1024, 512), (0, 0), (1536, 512)))
    assert [status(0), status(1100)] == [(0, 1024, 0), (1100, 948, 1)]
    assert stored(image, 1024, 1024) == bytes(512 * KIB)
    assert unit.sense(cdb16(0x9e, BLOCKS, 24, 0x12), read=24) == scsi.LBA_OUT_OF_RANGE


def test_a_read_only_disk(boot):
    unit = boot(drive="readonly=on")
    for command in [(cdb10(scsi.WRITE_10, 0, 1), bytes(SECTOR)), unmap((0, 8)),
                    (cdb10(scsi.WRITE_SAME_10, 0, 1), bytes(SECTOR))]:
        assert unit.sense(*command) == scsi.WRITE_PROTECTED
    unit.good(cdb10(scsi.SYNCHRONIZE_CACHE))


def test_mode_pages(boot):
    unit = boot()
    pages = mode_page(unit, ALL_PAGES)
    unit.good(*mode_select(pages))
    assert mode_page(unit, CACHING_PAGE | CHANGEABLE) == cache_page(WCE)
    for bad, sense in [(cache_page(0) + cache_page(1), scsi.INVALID_PARAMETER),
                       (cache_page(0) + b"\x3a\0", scsi.INVALID_PARAMETER),
                       (cache_page(0)[:-1], scsi.PARAMETER_LIST_LENGTH)]:
        assert unit.sense(*mode_select(bad)) == sense
    assert mode_page(unit, ALL_PAGES) == pages

    unit.good(*mode_select(cache_page(0)))
    assert unit.manage(scsi.LUN_RESET) == scsi.S_OK  # after which no guest looks at the page again
    assert mode_page(unit.settle(), CACHING_PAGE) == cache_page(0)
    assert mode_page(unit, CACHING_PAGE | DEFAULT) == cache_page(WCE)
    assert unit.sense(bytes([0x1a, 0, CACHING_PAGE | SAVED, 0, 255, 0]), read=255) == 0x053900
    long = unit.good(struct.pack(">BBB4xHx", 0x5a, 0x10, CACHING_PAGE, 255), read=255)
    assert struct.unpack(">HxBBxHQ4xI20s", long) == (42, 0x10, 1, 16, BLOCKS, SECTOR, cache_page(0))


@pytest.mark.parametrize("machine, flags", [("pc-q35-10.0", 0), ("pc-q35-10.1", 0x10)])
def test_fua_is_announced_as_by_that_qemu(image, machine, flags):
    with ScsiMachine("-M", machine, *scsi_hd(image)) as vm:
        assert vm.host.unit().settle().good(bytes([0x1a, 0, 0x3f, 0, 4, 0]), read=4)[2] == flags


def test_reported_commands_are_those_that_exist(boot):
    unit = boot()
    listed = list(struct.iter_unpack(">BxHxBH", report_opcodes(unit).result()[4:]))
    known = {opcode for opcode, *_ in listed}
    for opcode in range(256):
        sense = unit.run(bytes([opcode]), read=256 * SECTOR).sense
        assert (sense != scsi.INVALID_OPCODE) == (opcode in known), hex(opcode)
    for opcode, action, has_action, length in listed:
        usage = report_opcodes(unit, 2 if has_action else 1, opcode, action).result()
        assert usage[:5] == bytes([0, 3, 0, length, opcode])
        naca = unit.run(bytes([opcode, action]) + bytes(length - 3) + b"\4")
        assert naca.sense == scsi.INVALID_FIELD
        assert naca.sense_data[15:] == bytes([0xc0, 0, length - 1])
    assert report_opcodes(unit, 1, 0x89).result() == bytes([0, 1, 0, 0])
    assert report_opcodes(unit, 1, 0x9e).sense == scsi.INVALID_FIELD
    assert unit.sense(cdb16(0x9e, flags=0x1f)) == scsi.INVALID_FIELD
    assert unit.sense(cdb10(scsi.READ_10, 0, 1, 0x20), read=SECTOR) == scsi.INVALID_FIELD


def test_random_commands_all_end(boot):
    unit = boot()
    usages = [report_opcodes(unit, 3, opcode, action).result()[4:] for opcode, action
              in struct.iter_unpack(">BxH4x", report_opcodes(unit).result()[4:])]
    rng = random.Random(1)

    def sparse(size):
        return bytes(rng.choice([0, 0, 0, 0, 1, 8, 0x12, rng.randrange(256)]) for _ in range(size))

    good = 0
    for _ in range(1000):
        usage = rng.choice(usages)
        fixed = 2 if usage[0] in (0x9e, 0xa3) else 1
        cdb = usage[:fixed] + bytes(a & b for a, b in zip(usage[fixed:], sparse(16)))
        size = rng.choice([0, 3, 24, 512, 4096])
        command = unit.run(cdb, sparse(size)) if rng.random() < 0.5 else unit.run(cdb, read=size)
        assert command.response in (scsi.S_OK, scsi.S_OVERRUN) and command.residual <= size
        good += (command.response, command.status) == (scsi.S_OK, scsi.GOOD)
    assert good > 200
    unit.check_io()
