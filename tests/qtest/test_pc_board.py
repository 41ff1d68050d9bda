# SPDX-License-Identifier: GPL-2.0-or-later
"""The PC boards: which type has which, fw_cfg, SMBIOS, the boot order, the RTC and power."""

import datetime
import random
import struct
import uuid
from pathlib import Path

import pytest

from lib import pc, pci, virtio
from lib.blk import Blk
from lib.blk_machine import null_node
from lib.memory import MIB
from lib.migration import expect_completed, join_stream, migrate, save, split_stream
from lib.pc import FwCfg, cmos
from lib.process import refused, run
from lib.qtest import Machine
from lib.x86 import CODE, bzimage, pvh_elf

GIB = 1 << 30
HOST_BRIDGES = {"q35": 0x29c0, "i440fx": 0x1237}
SECURE_BOOT = Path("/usr/share/OVMF/OVMF_CODE_4M.secboot.fd")
REG_A, REG_B, REG_C, RTC_GSI, SCI_GSI = 0x0a, 0x0b, 0x0c, 8, 9
TIME = [0x32, 9, 8, 7, 4, 2]  # the century, and down to the minute


def board_of(vm):
    device = vm.pci.at(0, 0).device
    return next((name for name, known in HOST_BRIDGES.items() if known == device), "small")


def reset(vm):
    vm.qtest.sync()
    vm.qmp("system_reset")
    vm.qmp.wait_event("RESET")


def disk(name, options):
    return [*null_node(name), "-device", f"virtio-blk-pci,id={name},drive={name},{options}"]


@pytest.fixture
def kernel(tmp_path):
    (tmp_path / "kernel").write_bytes(pvh_elf(entry=16 * MIB, paddr=16 * MIB))
    return ["-kernel", tmp_path / "kernel"]


@pytest.mark.parametrize("machine, board", [
    ("virtlane", "small"), ("virtlane-1.0", "small"), ("q35", "q35"), ("pc", "i440fx"),
    ("pc-q35-virtlane-1.1", "q35"), ("pc-i440fx-virtlane-1.1", "i440fx"), ("pc-q35-5.1", "q35"),
    ("pc-i440fx-5.1", "i440fx"), ("pc-q35-5.1,board=small", "small"), ("pc,board=small", "small")])
def test_a_type_names_its_board(machine, board):
    with Machine("-M", machine) as vm:
        assert board_of(vm) == board
    assert f"{board} board" in run("explain", "-M", machine).stdout


def test_the_default_type_follows_from_what_boots(tmp_path, kernel):
    for args, board in (kernel, "small"), (pc.bios(tmp_path), "q35"), (pc.flash(tmp_path), "q35"):
        with Machine(*args) as vm:
            assert board_of(vm) == board


@pytest.mark.parametrize("args, message", [
    ("-M virtlane -bios bios", "board has no firmware"),
    ("-M virtlane -smbios type=1,serial=a", "board has no SMBIOS"),
    ("-M virtlane,board=q35", "does not come with the board 'q35'"),
    ("-M pc,sata=on", "has no SATA controller"),
    ("-M q35,smm=on", "no Secure Boot"),
    ("-bios missing.bin", "'missing.bin' is not installed"),
    ("-bios odd", "it is no firmware"),
    ("-bios bios -drive if=pflash,format=raw,file=bios", "leave one out"),
    ("-drive if=pflash,unit=1,format=raw,file=bios", "unit 0 has no firmware"),
    ("-drive if=pflash,unit=2,format=raw,file=bios", "flash unit 2"),
    ("-bios bios -boot order=a", "no boot device 'a'"),
    ("-M q35 -boot order=c", "no firmware to follow it"),
    ("-M q35 -smbios type=4,version=1", "type"),
    ("-M q35 -smbios type=1,uuid=1", "uuid"),
    ("-M q35 -rtc base=yesterday", "base must be"),
])
def test_refusals(tmp_path, args, message):
    pc.bios(tmp_path)
    (tmp_path / "odd").write_bytes(b"x")
    assert message in refused("-accel", "qtest", *args.split(), cwd=tmp_path)


@pytest.mark.skipif(not SECURE_BOOT.exists(), reason="Debian's ovmf is not installed")
def test_only_a_secure_boot_build_is_refused():
    for option in ["-bios", SECURE_BOOT], ["-drive", f"if=pflash,readonly=on,file={SECURE_BOOT}"]:
        assert "Secure Boot build" in refused("-accel", "qtest", *option)
    with Machine("-bios", SECURE_BOOT.with_name("OVMF_CODE_4M.fd")) as vm:
        assert board_of(vm) == "q35"


def test_a_bios_is_rom_and_is_shadowed_at_every_reset(tmp_path):
    with Machine(*pc.bios(tmp_path)) as vm:
        for addr in 4 * GIB - 16, MIB - 16:
            vm.qtest.store(addr, 1, 0)
        reset(vm)
        assert vm.qtest.load(4 * GIB - 16, 1) == vm.qtest.load(MIB - 16, 1) == 0xf0


def test_fw_cfg_by_ports_and_by_dma(tmp_path):
    with Machine(*pc.bios(tmp_path), "-smp", 3, ram_mib=5 * 1024) as vm:
        vm.qtest.port_out(pc.FW_CFG, 2, 0)
        assert bytes(vm.qtest.port_in(pc.FW_CFG_DATA, 1) for _ in range(5)) == b"QEMU\0"
        cfg = FwCfg(vm)
        assert cfg.read(pc.KEY_CPUS, 4) == b"\3\0\0\0"
        assert list(struct.iter_unpack("<QQI", cfg.file("etc/e820")))[1:] == [
            (0, 2 * GIB, 1), (4 * GIB, 3 * GIB, 1)]
        assert cfg.dma(pc.DMA_SELECT | pc.DMA_SKIP, 2, 0) == 0
        assert vm.qtest.port_in(pc.FW_CFG_DATA, 1) == ord("M")
        for control, length, address in [(pc.DMA_WRITE, 1, MIB), (pc.DMA_READ, 2, 2 * GIB - 1),
                                         (pc.DMA_READ, 2 ** 32 - 1, 2 ** 64 - 1)]:
            assert cfg.dma(control, length, address) == pc.DMA_ERROR


def test_firmware_gets_the_kernel_at_every_reset(tmp_path):
    (tmp_path / "kernel").write_bytes(bzimage())
    with Machine(*pc.bios(tmp_path), "-kernel", tmp_path / "kernel", "-append", "a b") as vm:
        cfg = FwCfg(vm)
        for _ in range(2):
            assert (cfg.read(0x11, len(CODE)), cfg.read(0x15, 4)) == (CODE, b"a b\0")
            assert cfg.read(0x15, 4) == b"a b\0"  # OVMF reads it twice
            assert cfg.boot_order() == ["/rom@genroms/linux.bin"]
            assert sum(cfg.file("genroms/linux.bin")) % 256 == 0
            reset(vm)


def test_a_kernel_that_firmware_has_yet_to_read_is_not_saved(tmp_path):
    (tmp_path / "kernel").write_bytes(bzimage())
    (tmp_path / "initrd").write_bytes(b"i" * MIB)
    options = [*pc.bios(tmp_path), "-kernel", tmp_path / "kernel", "-initrd", tmp_path / "initrd"]
    with Machine(*options) as vm:
        assert len(save(vm, tmp_path / "state")) < MIB
    with Machine(*options, "-incoming", f"file:{tmp_path}/state") as vm:
        expect_completed(vm)
        assert FwCfg(vm).read(0x11, len(CODE)) == CODE


def test_the_tables_show_where_firmware_put_the_chipset(tmp_path):
    with Machine(*pc.bios(tmp_path)) as vm:
        vm.pci.at(0, 0).write(0x60, 4, 0xb0000001)
        vm.pci.at(0, 0x1f).write(0x40, 4, 0xb000)
        vm.pci.at(0, 0x1f).write(0x44, 1, 0x80)
        tables = FwCfg(vm).acpi_tables()
        assert struct.unpack_from("<Q", tables["MCFG"], 44) == (0xb0000000,)
        assert struct.unpack_from("<I", tables["FACP"], 76) == (0xb008,)
        assert vm.qtest.load(0xb0000002, 2) == HOST_BRIDGES["q35"]


def test_smbios(tmp_path):
    own = uuid.uuid4()
    with Machine(*pc.bios(tmp_path), "-uuid", own, "-smbios", "type=1,serial=ds=nocloud,,x",
                 "-smbios", "type=11,value=one", "-smbios", "type=11,value=two") as vm:
        tables = {kind: (area, strings) for kind, area, strings in FwCfg(vm).smbios()}
        anchor = FwCfg(vm).file("etc/smbios/smbios-anchor")
    assert sum(anchor) % 256 == sum(anchor[16:]) % 256 == 0
    assert struct.unpack_from("<H", anchor, 28) == (len(tables),)
    assert {kind: len(tables[kind][0]) for kind in (4, 16, 17, 19)} == {
        4: 0x2a, 16: 0x17, 17: 0x28, 19: 0x1f}
    area, strings = tables[1]
    assert (area[8:24], strings[area[7] - 1]) == (own.bytes_le, "ds=nocloud,x")
    assert tables[11][1] == ["one", "two"] and 127 in tables


def test_the_boot_order_is_made_anew_at_each_reset(tmp_path):
    with Machine(*pc.bios(tmp_path), "-boot", "strict=on", *disk("blank", "addr=3"),
                 "-device", "pcie-root-port,id=port,chassis=1,addr=4",
                 *disk("system", "bus=port,bootindex=2"), "-device", "virtio-scsi-pci,addr=5",
                 *null_node("hd"), "-device", "scsi-hd,drive=hd,scsi-id=10,lun=1,bootindex=3",
                 *null_node("new")) as vm:
        cfg = FwCfg(vm)
        order = ["/pci@i0cf8/pci-bridge@4/scsi@0/disk@0,0", "/pci@i0cf8/scsi@5/channel@0/disk@a,1",
                 "HALT"]
        assert cfg.boot_order() == order
        vm.qmp("device_add", driver="virtio-blk-pci", drive="new", addr="6", bootindex=1)
        reset(vm)
        assert cfg.boot_order() == ["/pci@i0cf8/scsi@6/disk@0,0", *order]


def test_boot_once(tmp_path):
    with Machine(*pc.bios(tmp_path), "-boot", "order=cn,once=d", *disk("system", "addr=3"),
                 "-netdev", "user,id=net,restrict=on", "-device",
                 "virtio-net-pci,netdev=net,addr=4", "-device", "ide-cd,bus=ide.2") as vm:
        cfg = FwCfg(vm)
        order = ["/pci@i0cf8/scsi@3/disk@0,0", "/pci@i0cf8/ethernet@4/ethernet-phy@0"]
        assert cfg.boot_order() == ["/pci@i0cf8/pci8086,2922@1f,2/drive@2/disk@0", *order]
        reset(vm)
        assert cfg.boot_order() == order


def test_a_device_answers_wherever_its_bar_points(tmp_path):
    """The halves of a 64-bit BAR pass over RAM, ROM, ECAM and a neighbour on the way."""
    with Machine(*pc.bios(tmp_path), *disk("a", "addr=3"), *disk("b", "addr=4")) as vm:
        moved, neighbour = vm.pci.at(0, 3), Blk(virtio.virtio_pci(vm, 1)).start()
        lows = [0, MIB, 0xe0000000, 0xfec00000, 0xffffc000, vm.pci.at(0, 4).bars[4].base]
        chance = random.Random(1)
        for _ in range(200):
            moved.write(pci.BAR0 + 16, 4, chance.choice(lows))
            moved.write(pci.BAR0 + 20, 4, chance.choice([0, 1, 0xffffffff]))
        moved.write(pci.BAR0 + 20, 4, 0x80)
        moved.write(pci.BAR0 + 16, 4, 0x4000)
        assert vm.qtest.load(0x80_0000_4000 + 0x12, 2) == 1  # num_queues
        assert neighbour.read(0, 512) == bytes(512)
        assert vm.qtest.load(4 * GIB - 16, 1) == 0xf0


def rtc_time(vm):
    return "".join(f"{cmos(vm, index):02x}" for index in TIME)


def test_the_rtc_follows_the_host_until_it_is_set():
    def now():
        return datetime.datetime.now(datetime.timezone.utc).strftime("%Y%m%d%H%M")

    with Machine("-M", "pc") as vm:
        vm.process.wait_until(lambda: rtc_time(vm) == now())
        cmos(vm, REG_B, 0x82)
        for index, byte in zip([*TIME, 0], bytes.fromhex("19991231235959")):
            cmos(vm, index, byte)
        cmos(vm, REG_B, 0x02)
        reset(vm)
        vm.process.wait_until(lambda: rtc_time(vm) == "200001010000")
    with Machine("-M", "pc", "-rtc", "base=2006-06-17T16:01:21") as vm:
        assert rtc_time(vm) == "200606171601"


@pytest.mark.parametrize("offset", [2 ** 63 - 1, -2 ** 63])
def test_saved_state_with_an_impossible_time_is_refused(tmp_path, offset):
    def spoil(section):
        if b"board/rtc" not in section.data[:16]:
            return section
        return section._replace(data=section.data[:-8] + struct.pack("<q", offset))

    state = tmp_path / "state"
    with Machine("-M", "pc", ram_mib=2) as vm:
        state.write_bytes(join_stream(map(spoil, split_stream(save(vm, state)))))
    assert "time is out of range" in refused("-M", "pc", "-accel", "qtest", "-m", "2",
                                             "-incoming", f"file:{state}")


def test_the_rtc_interrupts_until_it_is_read():
    with Machine("-M", "q35") as vm:
        vm.qtest.intercept_irqs()
        cmos(vm, REG_B, 0x42)
        for count in 1, 2:
            vm.process.wait_until(lambda: vm.qtest.irq_count(RTC_GSI) >= count)
            assert cmos(vm, REG_C) & 0xc0 == 0xc0


@pytest.mark.parametrize("machine", ["q35", "pc"])
def test_power(machine, kernel):
    with Machine("-M", machine, *kernel) as vm:
        vm.qtest.intercept_irqs()
        vm.qtest.port_out(pc.PM + 2, 2, 0x100)
        vm.qmp("system_powerdown")
        assert vm.qtest.raised_irqs() == {SCI_GSI}
        vm.qtest.port_out(pc.PM, 2, 0x100)
        assert not vm.qtest.raised_irqs()
        for port, value in (0xcf9, 6), (0x64, 0xfe):
            vm.qtest.port_out(port, 1, value)
            assert vm.qmp.wait_event("RESET")["guest"]
        vm.qtest.port_out(pc.PM + 4, 2, 0x2000)
        assert vm.process.wait() == 0


def test_firmware_and_its_tables_migrate(tmp_path):
    """The destination has other firmware, which the guest does not see, even after a reset."""
    (tmp_path / "other").write_bytes(bytes(64 * 1024))
    with Machine(*pc.bios(tmp_path), "-smbios", "type=1,serial=one") as source, \
            Machine("-bios", tmp_path / "other", "-smbios", "type=1,serial=two",
                    "-incoming", "defer") as destination:
        cmos(source, 0x40, 0x5a)
        source.qtest.port_out(pc.FW_CFG, 2, 0)
        source.qtest.port_in(pc.FW_CFG_DATA, 1)
        migrate(source, destination, f"unix:{tmp_path}/socket")
        assert destination.qtest.port_in(pc.FW_CFG_DATA, 1) == ord("E")
        assert b"one" in FwCfg(destination).file("etc/smbios/smbios-tables")
        reset(destination)
        assert (destination.qtest.load(MIB - 16, 1), cmos(destination, 0x40)) == (0xf0, 0x5a)


@pytest.mark.parametrize("saved, given", [
    ("virtlane-1.1", "q35"), ("pc-q35-5.1,board=small", "pc-q35-5.1"), ("virtlane-1.0", "pc")])
def test_state_of_the_small_board_restores_on_it(tmp_path, saved, given):
    """Slot 1 and slot 31 are free only there."""
    devices = [*disk("a", "addr=1"), *disk("b", "addr=1f")]
    with Machine("-M", saved, *devices) as vm:
        save(vm, tmp_path / "state")
    with Machine("-M", given, *devices, "-incoming", f"file:{tmp_path}/state") as vm:
        expect_completed(vm)
        assert board_of(vm) == "small"


def test_migration_compares_the_board(tmp_path):
    with Machine("-M", "pc-q35-5.1") as vm:
        save(vm, tmp_path / "state")
    assert "board is q35 on the source, but small on the destination" in refused(
        "-accel", "qtest", "-m", "128M", "-nodefaults", "-M", "pc-q35-5.1,board=small",
        "-incoming", f"file:{tmp_path}/state")
