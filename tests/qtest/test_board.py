# SPDX-License-Identifier: GPL-2.0-or-later
"""The x86 board: its memory, the kernel loader, the ACPI tables and the power controls."""

import random
import re
import struct

import pytest

from lib.guest.host import kvm_works
from lib.memory import MIB
from lib.process import refused, run
from lib.qtest import Machine
from lib.x86 import ACPI_HEADER_SIZE, BOOT_INFO, CODE, RSDP, acpi_tables, bzimage, pvh_elf

GIB = 1 << 30
GED_EVENTS, SLEEP_CONTROL, RESET_REGISTER, I8042 = 0x600, 0x604, 0x606, 0x64
GED_GSI = 5
INITRD = b"initrd" * 1000
RAM, RESERVED, ACPI = 1, 2, 3
MAP_OF_5_GIB = [
    (0, 0xa0000, RAM), (0xf0000, 0x10000, RESERVED), (MIB, 2 * GIB - 2 * MIB, RAM),
    (2 * GIB - MIB, MIB, ACPI), (0xe0000000, 256 * MIB, RESERVED), (4 * GIB, 3 * GIB, RAM),
]


def kernel_options(directory, kernel, initrd=INITRD):
    (directory / "kernel").write_bytes(kernel)
    (directory / "initrd").write_bytes(initrd)
    return ["-kernel", directory / "kernel", "-initrd", directory / "initrd"]


def test_ram_lies_around_the_hole():
    with Machine(ram_mib=5 * 1024) as vm:
        inside = [0, 2 * GIB - 8, 4 * GIB, 7 * GIB - 8]
        outside = [3 * GIB, 4 * GIB - 8, 7 * GIB]
        for addr in inside + outside:
            vm.qtest.store(addr, 8, addr + 1)
        assert [vm.qtest.load(addr, 8) for addr in inside] == [addr + 1 for addr in inside]
        assert {vm.qtest.load(addr, 8) for addr in outside} == {2 ** 64 - 1}


def test_ram_is_zeroed_without_a_kernel():
    with Machine(ram_mib=2) as vm:
        assert vm.memory.read(0, 2 * MIB) == bytes(2 * MIB)


def test_bzimage_is_loaded_at_every_reset(tmp_path):
    with Machine(*kernel_options(tmp_path, bzimage()), "-append", "a b", ram_mib=5 * 1024) as vm:
        vm.memory.fill(0, 2 * MIB, 0xff)
        vm.qtest.sync()
        vm.qmp("system_reset")
        vm.qmp.wait_event("RESET")
        assert vm.memory.read(MIB, len(CODE)) == CODE
        params = vm.memory.read(BOOT_INFO, 4096)
        assert vm.memory.read(*struct.unpack_from("<II", params, 0x218)) == INITRD
        assert vm.memory.read(*struct.unpack_from("<I", params, 0x228), 4) == b"a b\0"
        assert struct.unpack_from("<Q", params, 0x70) == (RSDP,)
        assert list(struct.iter_unpack("<QQI", params[0x2d0:][:20 * params[0x1e8]])) == MAP_OF_5_GIB


def test_pvh_kernel_is_loaded(tmp_path):
    with Machine(*kernel_options(tmp_path, pvh_elf()), "-append", "a b", ram_mib=5 * 1024) as vm:
        assert vm.memory.read(2 * MIB, 2 * len(CODE)) == CODE + bytes(len(CODE))
        magic, _, _, count, modules, cmdline, rsdp, ranges, entries = vm.memory.unpack(
            "<IIIIQQQQI", BOOT_INFO)
        assert (magic, count, rsdp) == (0x336ec578, 1, RSDP)
        assert vm.memory.read(*vm.memory.unpack("<QQ", modules)) == INITRD
        assert vm.memory.read(cmdline, 4) == b"a b\0"
        assert [vm.memory.unpack("<QQI", ranges + 24 * n) for n in range(entries)] == MAP_OF_5_GIB


BAD_KERNELS = {
    "not a kernel": [b"", b"#!/bin/sh\n" * 100, bzimage(header=b"Hdrs"), bzimage(boot_flag=0)],
    "boot protocol is 2.09": [bzimage(version=0x209)],
    "zImage": [bzimage(loadflags=0)],
    "no code": [bzimage(syssize=0)],
    "no power of two": [bzimage(kernel_alignment=0)],
    "truncated": [bzimage()[:-16], bzimage(setup_sects=255), bzimage(syssize=2 ** 32 - 1),
                  pvh_elf()[:40], pvh_elf()[:-1], pvh_elf(phoff=2 ** 64 - 8),
                  pvh_elf(offset=2 ** 64 - 1)],
    "outside 1 MiB to 4 GiB": [bzimage(pref_address=2 ** 64 - 1), bzimage(init_size=2 ** 32 - 1),
                               pvh_elf(paddr=0x1000), pvh_elf(memsz=2 ** 64 - 1)],
    "-m: the kernel and the initrd need 217 MiB": [bzimage(init_size=200 * MIB - 8192)],
    "have to lie below 8 MiB": [bzimage(initrd_addr_max=8 * MIB - 1)],
    "not one for x86-64": [pvh_elf(machine=183)],
    "wrong size": [pvh_elf(phentsize=32)],
    "no PVH entry point": [pvh_elf(note_type=17), pvh_elf(descsz=2)],
    "runs past the end": [pvh_elf(descsz=2 ** 32 - 1)],
    "outside its code": [pvh_elf(entry=MIB), pvh_elf(entry=2 * MIB + len(CODE))],
    "larger in the file": [pvh_elf(memsz=1)],
}


@pytest.mark.parametrize("cause", BAD_KERNELS)
def test_bad_kernel(tmp_path, cause):
    for kernel in BAD_KERNELS[cause]:
        assert cause in refused("-accel", "qtest", *kernel_options(tmp_path, kernel))


def test_damaged_kernel_headers_crash_nothing(tmp_path):
    generator = random.Random(1)
    for kernel, start, end in [(bzimage(), 0x1f1, 0x264), (pvh_elf(), 4, 276)] * 15:
        damaged = bytearray(kernel)
        for _ in range(4):
            damaged[generator.randrange(start, end)] = generator.choice([0, 1, 0x7f, 0xff])
        # If the kernel passes, the command line is what ends the run.
        error = refused("-accel", "qtest", *kernel_options(tmp_path, damaged),
                        "-append", "x" * 65536)
        assert re.search("-kernel|-append: it has 65536 bytes", error)


def test_boot_files_have_to_be_files(tmp_path):
    options = ["-accel", "qtest", *kernel_options(tmp_path, bzimage())]
    (tmp_path / "initrd").unlink()
    assert re.search("-initrd .*No such file", refused(*options))
    (tmp_path / "initrd").mkdir()
    assert re.search("-initrd .*not a regular file", refused(*options))


def test_kernel_that_shrinks_stops_the_machine_at_reset(tmp_path):
    with Machine(*kernel_options(tmp_path, bzimage())) as vm:
        (tmp_path / "kernel").write_bytes(b"")
        vm.qmp("system_reset")
        vm.process.wait_for_log("the file has shrunk")
        vm.process.wait_until(lambda: vm.qmp("query-status")["status"] == "internal-error")


def test_topology_has_to_fit_the_apic_ids(tmp_path):
    assert "needs APIC id 306" in refused("-accel", "qtest", "-smp", "sockets=5,cores=51",
                                          *kernel_options(tmp_path, bzimage()))


def test_unusable_kvm_is_named_at_once(tmp_path):
    if kvm_works():
        pytest.skip("KVM works on this host")
    assert "KVM is not available" in refused(*kernel_options(tmp_path, bzimage()))


def test_acpi_tables_pass_iasl(tmp_path):
    with Machine(*kernel_options(tmp_path, bzimage()), "-smp", "sockets=2,cores=3,threads=2",
                 "-serial", "null", "-blockdev", "null-co,node-name=d",
                 "-device", "virtio-blk-device,drive=d") as vm:
        tables = acpi_tables(vm.memory)
    assert sorted(tables) == ["APIC", "DSDT", "FACP", "MCFG", "XSDT"]
    for signature, table in tables.items():
        (tmp_path / f"{signature}.dat").write_bytes(table)
        done = run("-d", f"{signature}.dat", program="iasl", cwd=tmp_path)
        listing = (tmp_path / f"{signature}.dsl").read_text()
        assert not re.search("Error|Warning|Incorrect|Invalid", done.stdout + done.stderr + listing)
    assert "0 Errors, 0 Warnings" in run("DSDT.dsl", program="iasl", cwd=tmp_path).stdout

    devices = re.findall(r'_HID, "(\w+)"', (tmp_path / "DSDT.dsl").read_text())
    assert [devices.count(hid) for hid in ("ACPI0007", "PNP0501", "LNRO0005")] == [12, 1, 1]
    local_apics = tables["APIC"][ACPI_HEADER_SIZE + 8:][:12 * 8]
    assert list(local_apics[3::8]) == [0, 1, 2, 3, 4, 5, 8, 9, 10, 11, 12, 13]


def test_power_button_interrupts_until_it_is_read():
    with Machine() as vm:
        vm.qtest.intercept_irqs()
        vm.qmp("system_powerdown")
        assert vm.qtest.raised_irqs() == {GED_GSI}
        assert [vm.qtest.port_in(GED_EVENTS, 4) for _ in range(2)] == [1, 0]
        assert not vm.qtest.raised_irqs()


def test_reset_and_power_off():
    with Machine("-no-shutdown") as vm:
        for port, value in [(RESET_REGISTER, 1), (I8042, 0xfe)]:
            vm.qtest.port_out(port, 1, value)
            assert vm.qmp.wait_event("RESET")["guest"]
        for port, value in [(RESET_REGISTER, 2), (I8042, 0xaa), (SLEEP_CONTROL, 3 << 2 | 0x20)]:
            vm.qtest.port_out(port, 1, value)
        assert not {"RESET", "SHUTDOWN"} & set(vm.qmp.event_names())
        vm.qtest.port_out(SLEEP_CONTROL, 1, 5 << 2 | 0x20)
        assert vm.qmp.wait_event("SHUTDOWN")["guest"]
