# The PC board, as firmware sees it.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Drivers for fw_cfg, the RTC and flash on a qtest machine."""

import struct

from lib.memory import KIB
from lib.x86 import ACPI_HEADER_SIZE

FW_CFG, FW_CFG_DATA, FW_CFG_DMA = 0x510, 0x511, 0x514
KEY_CPUS, KEY_DIRECTORY = 0x05, 0x19
DMA_ERROR, DMA_READ, DMA_SKIP, DMA_SELECT, DMA_WRITE = 1, 2, 4, 8, 16
RTC, PM = 0x70, 0x600
TCO_RELOAD, TCO_STATUS1, TCO_STATUS2, TCO_CONTROL, TCO_INITIAL = (
    PM + 0x60 + offset for offset in (0, 4, 6, 8, 0x12))
TCO_HALT, RCRB, GCS, GCS_NO_REBOOT = 1 << 11, 0xfed1c000, 0x3410, 1 << 5
PROGRAM, ERASE, CLEAR_STATUS, READ_STATUS, CONFIRM, READ_ARRAY = 0x10, 0x20, 0x50, 0x70, 0xd0, 0xff
CODE_SIZE, VARS_SIZE = 48 * KIB, 16 * KIB
VARS = (1 << 32) - CODE_SIZE - VARS_SIZE


def big_endian(value):
    return int.from_bytes(value.to_bytes(4, "big"), "little")


def bios(directory):
    """The options for a firmware that is only a pattern."""
    (directory / "bios").write_bytes(bytes(range(256)) * 256)
    return ["-bios", directory / "bios"]


def flash(directory, name="vars", vars_size=VARS_SIZE):
    """The same in flash, with erased variables unless their file exists."""
    for file, content in ("code", b"code" * (CODE_SIZE // 4)), (name, b"\xff" * vars_size):
        if not (directory / file).exists():
            (directory / file).write_bytes(content)
    return ["-drive", f"if=pflash,format=raw,readonly=on,file={directory / 'code'}",
            "-drive", f"if=pflash,format=raw,file={directory / name}"]


def program(vm, offset, data):
    for index, byte in enumerate(data):
        vm.qtest.store(VARS + offset + index, 1, PROGRAM)
        vm.qtest.store(VARS + offset + index, 1, byte)
    vm.qtest.store(VARS + offset, 1, READ_ARRAY)


def cmos(vm, index, value=None):
    vm.qtest.port_out(RTC, 1, index)
    return vm.qtest.port_in(RTC + 1, 1) if value is None else vm.qtest.port_out(RTC + 1, 1, value)


class FwCfg:
    def __init__(self, vm):
        self.vm = vm
        self._request = vm.memory.alloc(16)
        self._buffer = vm.memory.alloc(256 * KIB)

    def dma(self, control, length, address):
        """Returns the control word afterwards."""
        self.vm.memory.write(self._request, struct.pack(">IIQ", control, length, address))
        self.vm.qtest.port_out(FW_CFG_DMA + 4, 4, big_endian(self._request))
        return self.vm.memory.unpack(">I", self._request)[0]

    def read(self, key, size):
        assert self.dma(key << 16 | DMA_SELECT | DMA_READ, size, self._buffer) == 0
        return self.vm.memory.read(self._buffer, size)

    def directory(self):
        count, = struct.unpack(">I", self.read(KEY_DIRECTORY, 4))
        entries = struct.iter_unpack(">IH2x56s", self.read(KEY_DIRECTORY, 4 + 64 * count)[4:])
        return {name.rstrip(b"\0").decode(): (key, size) for size, key, name in entries}

    def file(self, name):
        return self.read(*self.directory()[name])

    def boot_order(self):
        return self.file("bootorder").rstrip(b"\0").decode().split("\n")

    def smbios(self):
        """[(type, formatted area, strings)]"""
        data, tables = self.file("etc/smbios/smbios-tables"), []
        while data:
            end = data.index(b"\0\0", data[1])
            tables.append((data[0], data[:data[1]], data[data[1]:end].decode().split("\0")))
            data = data[end + 2:]
        return tables

    def acpi_tables(self):
        """{signature: bytes}, before the loader's commands have linked them."""
        self.file("etc/table-loader")
        data, tables = self.file("etc/acpi/tables"), {}
        while len(data := data.lstrip(b"\0")) >= ACPI_HEADER_SIZE:
            signature, length = struct.unpack_from("<4sI", data)
            tables[signature.decode()], data = data[:length], data[length:]
        return tables
