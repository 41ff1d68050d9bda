# SPDX-License-Identifier: GPL-2.0-or-later
"""The SATA controller, and the ATA side of ide-cd."""

import os
import struct

import pytest

from lib import ahci, cdrom, pci, scsi
from lib.ahci import CI, CMD, PORT_IE, PORT_IS, TFD, Ahci, Command
from lib.cdrom import BLOCK, CdMachine, IdeDrive, medium, new_disc, read_10
from lib.memory import MIB
from lib.migration import expect_completed, move_drivers, start_slowly
from lib.nbd_mock import NbdMock
from lib.qtest import Machine

NOWHERE = 1 << 40


@pytest.fixture
def disc(tmp_path):
    return new_disc(tmp_path / "a.iso")


@pytest.fixture
def vm(disc):
    with CdMachine("ide", medium(disc)) as machine:
        yield machine


def identify(port):
    data = port.ata(ahci.IDENTIFY_PACKET, read=512).wait().data
    assert sum(data) % 256 == 0
    return struct.unpack("<256H", data)


def text(words):
    return struct.pack(f">{len(words)}H", *words).decode().rstrip()


def test_empty_ports_cost_no_wait_and_no_thread():
    def threads(vm):
        return len(os.listdir(f"/proc/{vm.process.pid}/task"))

    with Machine() as bare, Machine("-device", "ich9-ahci,id=a", "-device", "ide-cd,bus=a.2",
                                    "-device", "ide-cd") as vm:
        hba = Ahci(vm)
        assert (hba.function.vendor, hba.function.read(8, 4)) == (0x8086, 0x01060102)
        assert [hba.read(r) for r in (ahci.CAP, ahci.PI, ahci.VERSION)] == [
            0x81149f05, 0b101, 0x10300]
        assert [(hba.port(n).read(ahci.SSTS), hba.port(n).read(ahci.SIG)) for n in (1, 2)] == [
            (0, 0xffffffff), (0x113, ahci.ATAPI_SIGNATURE)]
        assert text(identify(hba.port(2).start())[10:20]) == "QM00005"
        assert bare.pci and threads(vm) == threads(bare)


def test_a_drive_without_a_bus_leaves_the_ports_of_cdrom_and_drive_alone(disc):
    with Machine("-M", "q35", "-device", "ide-cd,serial=A", "-device", "ide-cd,serial=B",
                 "-drive", "if=ide,media=cdrom,serial=C", "-cdrom", disc) as vm:
        hba = Ahci(vm)
        assert hba.read(ahci.PI) == 0b1111
        assert [text(identify(hba.port(n).start())[10:20]) for n in range(4)] == [
            "C", "A", "QM00005", "B"]


def test_ata_commands():
    with CdMachine("ide", device="serial=S1,model=Odd,ver=1.0,wwn=0x5000c50015ea71ad") as vm:
        port = vm.cd.port
        assert not port.ata(ahci.SET_FEATURES, 3, 0x45).wait().fatal
        words = identify(port)
        assert (words[0], words[88]) == (0x85c0, 0x203f)
        assert words[108:112] == (0x5000, 0xc500, 0x15ea, 0x71ad)
        assert [text(words[a:b]) for a, b in ((10, 20), (23, 27), (27, 47))] == ["S1", "1.0", "Odd"]
        for command in (ahci.SET_FEATURES, 3, 0x47), (0x25,), (0x60,), (ahci.IDENTIFY,):
            failed = port.ata(*command).wait()
            assert (failed.fatal, failed.error) == (ahci.TASK_FILE_ERROR, 4)
        assert vm.memory.read(port.received + ahci.RECEIVED_D2H + 4, 3) == b"\x01\x14\xeb"


def test_what_the_firmwares_poll(vm):
    """SeaBIOS takes a status from the FIS that PxIS names; edk2 sends packets without DMA."""
    port = vm.cd.port
    for dma, expected in (True, ahci.D2H_FIS), (False, ahci.D2H_FIS | ahci.PIO_FIS):
        command = port.packet(read_10(0, 1), dma, read=BLOCK).wait()
        assert (command.interrupts, len(command.data)) == (expected, BLOCK)
    for offset, kind in (ahci.RECEIVED_PIO, 0x5f), (ahci.RECEIVED_D2H, 0x34):
        fis = vm.memory.read(port.received + offset, 4)
        assert (fis[0], fis[2] & (ahci.BUSY | ahci.READY | ahci.ERROR)) == (kind, ahci.READY)
    failed = port.packet(read_10(99, 1), False, read=BLOCK).wait()
    assert failed.interrupts == ahci.D2H_FIS | ahci.TASK_FILE_ERROR
    assert vm.memory.read(port.received + ahci.RECEIVED_D2H + 2, 2) == b"\x51\x50"


def test_the_interrupt_is_a_level(vm):
    hba, port = vm.cd.hba, vm.cd.port
    port.packet(scsi.TEST_UNIT_READY)
    assert (hba.read(ahci.IS), hba.function.intx_asserted) == (0, False)
    port.write(PORT_IE, ahci.D2H_FIS)
    assert (hba.read(ahci.IS), hba.function.intx_asserted) == (1, False)
    hba.write(ahci.GHC, ahci.GHC_AHCI | ahci.GHC_IRQ)
    assert hba.function.intx_asserted
    port.write(PORT_IS, ahci.D2H_FIS)
    assert (hba.read(ahci.IS), hba.function.intx_asserted) == (0, False)


@pytest.mark.tsan
def test_all_slots_at_once_and_scattered_data(vm, disc):
    port = vm.cd.port
    commands = [port.packet(read_10(slot, 1), slot=slot, issue=False,
                            prds=[(vm.memory.alloc(size), size) for size in (2, 1000, 1046)])
                for slot in range(32)]
    port.write(CI, 0xffffffff)
    assert b"".join(command.wait().data for command in commands) == disc.read_bytes()


def test_an_error_halts_the_port_until_it_is_stopped(vm):
    port = vm.cd.port
    port.packet(b"\xff", slot=3)
    port.packet(scsi.TEST_UNIT_READY, slot=4)
    assert (port.read(CI), port.read(CMD) >> 8 & 31) == (0b11000, 3)
    port.restart()
    assert port.read(CI) == 0


def test_resets(vm):
    hba, port = vm.cd.hba, vm.cd.port

    def by_software():
        Command(port, ahci.control_fis(4)).wait()
        assert port.read(TFD) & ahci.BUSY
        Command(port, ahci.control_fis(0)).wait()

    def of_the_link():
        port.write(ahci.SCTL, 0x301)
        assert port.read(ahci.SSTS) == 0
        port.write(ahci.SCTL, 0x300)

    def of_the_controller():
        hba.write(ahci.GHC, ahci.GHC_RESET)
        assert hba.read(ahci.GHC) == ahci.GHC_AHCI and not port.read(CMD) & ahci.LIST_RUNNING
        assert port.read(ahci.CLB) == port.list

    for reset in by_software, of_the_link, of_the_controller:
        vm.cd.good(cdrom.LOCK)
        reset()
        assert (port.read(TFD), vm.info()["locked"]) == (0x100, False)
        port.start()


def test_bad_lists_and_prds_stop_only_their_command(vm, disc):
    port, memory = vm.cd.port, vm.memory

    def spoilt(addr, data):
        command = port.packet(read_10(0, 1), read=BLOCK, issue=False)
        memory.write(addr(command), data)
        port.write(CI, 1)
        return command.wait().fatal

    nowhere = struct.pack("<Q", NOWHERE)
    assert spoilt(lambda c: c.header + 8, nowhere) == ahci.HOST_BUS_FATAL
    assert spoilt(lambda c: c.header, b"\x20") == ahci.INTERFACE_FATAL
    assert spoilt(lambda c: c.table, b"\x46") == ahci.INTERFACE_FATAL
    for addr in NOWHERE, vm.ram_size - 2, 2 ** 64 - 2, vm.cd.hba.registers.base:
        assert spoilt(lambda c: c.table + 128, struct.pack("<Q", addr)) == ahci.HOST_BUS_FATAL
    for register in ahci.CLBU, ahci.FBU:
        port.write(register, 1)
        assert port.packet(scsi.TEST_UNIT_READY).wait().fatal == ahci.HOST_BUS_FATAL
        port.write(register, 0)

    buffer = memory.put(b"\xee" * 2 * BLOCK)
    short = port.packet(read_10(0, 2), prds=[(buffer, BLOCK)]).wait()
    assert short.interrupts & ahci.OVERFLOW and short.fatal == ahci.TASK_FILE_ERROR
    assert memory.read(buffer + BLOCK, BLOCK) == b"\xee" * BLOCK
    assert vm.cd.sense(read_10(0, 1)) == 0x0b4b00
    assert len(vm.cd.good(scsi.inquiry(), 8)) == 8
    assert vm.cd.read(0, 32) == disc.read_bytes()


def test_commands_wait_for_bus_mastering(vm):
    vm.cd.hba.function.update(pci.COMMAND, 2, pci.COMMAND_MASTER, False)
    command = vm.cd.submit(scsi.inquiry(), 36)
    assert not command.done
    vm.cd.hba.function.update(pci.COMMAND, 2, pci.COMMAND_MASTER, True)
    assert len(command.wait().data) == 36


@pytest.fixture
def stalled(tmp_path):
    """A machine, its NBD server, and a read that the server sits on."""
    with NbdMock(tmp_path / "nbd", MIB) as mock, \
            CdMachine("ide", ["-blockdev", mock.node("node-name=d0,read-only=on")]) as vm:
        mock.content[:2 * BLOCK] = b"\1" * BLOCK + b"\2" * BLOCK
        mock.stall()
        command = vm.cd.submit(read_10(0, 1), BLOCK)
        mock.wait_until_stalled()
        yield vm, mock, command
        mock.wake()


@pytest.mark.tsan
def test_neither_a_pause_nor_a_reset_waits_for_storage(stalled):
    vm, mock, old = stalled
    assert vm.cd.port.read(TFD) & ahci.BUSY
    for command in "stop", "cont", "system_reset":
        vm.qmp(command)
    vm.pci.enumerate()
    cd = IdeDrive(vm)
    assert cd.sense() is None
    new = cd.submit(read_10(1, 1), BLOCK)
    mock.wake()
    assert new.wait().data == b"\2" * BLOCK
    assert vm.memory.read(*old.prds[0]) == bytes(BLOCK)


def test_a_read_migrates_in_flight(stalled, tmp_path):
    vm, mock, command = stalled
    vm.cd.port.write(PORT_IE, ahci.D2H_FIS)
    vm.cd.hba.write(ahci.GHC, ahci.GHC_IRQ)
    vm.qmp("stop")
    mock.wake()
    with Machine(*vm.options, "-incoming", "defer", ram_mib=16) as destination:
        destination.qmp("migrate-incoming", uri=f"unix:{tmp_path / 'migration'}")
        vm.qmp("migrate", uri=f"unix:{tmp_path / 'migration'}")
        expect_completed(destination)
        move_drivers(vm, destination)
        assert not command.done
        destination.qmp("cont")
        destination.process.wait_until(lambda: vm.cd.hba.function.intx_asserted)
        assert command.wait().data == b"\1" * BLOCK


def test_dma_during_a_migration_arrives(vm, disc, tmp_path):
    command = vm.cd.port.packet(read_10(0, 32), read=32 * BLOCK, issue=False)
    with Machine(*vm.options, "-incoming", "defer", ram_mib=16) as destination:
        start_slowly(vm, destination, f"unix:{tmp_path / 'migration'}")
        vm.cd.port.write(CI, 1)
        vm.process.wait_until(lambda: command.done)
        vm.qmp("migrate-set-parameters", {"max-bandwidth": 1 << 40})
        expect_completed(destination)
        move_drivers(vm, destination)
        assert command.wait().data == disc.read_bytes()
        assert vm.memory.read(vm.cd.port.received + ahci.RECEIVED_D2H, 1) == b"\x34"


def test_the_controller_goes_with_its_drives_and_comes_back(vm):
    vm.cd.submit(read_10(0, 32), 32 * BLOCK)
    vm.qmp("device_del", id="hba")
    vm.qmp("system_reset")
    for name in "cd", "hba":
        vm.qmp.wait_event("DEVICE_DELETED", {"device": name})
    assert not vm.qmp("query-block")[0]["removable"]
    vm.qmp("device_add", driver="ich9-ahci", id="hba")
    vm.pci.enumerate()
    assert Ahci(vm).read(ahci.PI) == 0


def test_i440fx_takes_the_drives_of_its_ide_channels():
    with Machine("-M", "pc", "-device", "ide-cd,bus=ide.0,unit=1",
                 "-device", '{"driver": "ide-cd", "bus": "ide.1", "unit": 0}') as machine:
        hba = Ahci(machine)
        assert (hba.function.address, hba.read(ahci.PI)) == ((0, 1, 1), 0b110)
        serials = [text(identify(hba.port(n).start())[10:20]) for n in (1, 2)]
        assert serials == ["QM00002", "QM00003"]
