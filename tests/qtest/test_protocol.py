# SPDX-License-Identifier: GPL-2.0-or-later
"""The qtest protocol itself."""

import base64

import pytest

from lib.blk import pattern
from lib.qtest import Machine


@pytest.fixture(scope="module")
def vm():
    with Machine() as machine:
        yield machine


def test_sized_accesses(vm):
    assert vm.qtest.command("endianness") == ["little"]
    vm.qtest.store(0x1000, 8, 0x0102030405060708)
    vm.qtest.store(0x1001, 2, 0xaabbcc)
    assert vm.memory.read(0x1000, 8).hex() == "08ccbb0504030201"
    assert [vm.qtest.load(0x1004, size) for size in (1, 2, 4)] == [0x04, 0x0304, 0x01020304]
    assert vm.qtest.raw("readb 4096") == ["OK", "0x0000000000000008"]


def test_bulk_accesses(vm):
    data = pattern(1, 1 << 20)
    vm.memory.write(0x100001, data)
    assert base64.b64decode(vm.qtest.command(f"b64read 0x100001 {len(data)}")[0]) == data
    vm.qtest.command(f"b64write 0x100002 5 {base64.b64encode(b'hello').decode()}")
    vm.memory.fill(0x100007, 5000, 0x2e)
    assert vm.memory.read(0x100001, 5007) == data[:1] + b"hello" + b"." * 5000 + data[5006:5007]
    vm.qtest.command("write 0x100001 3 0x41")
    assert vm.memory.read(0x100001, 4) == b"A\0\0l"


def test_where_there_is_nothing(vm):
    assert vm.qtest.port_in(0x1234, 2) == 0xffff
    vm.memory.write(vm.ram_size - 3, b"abcdefghij")
    assert vm.memory.read(vm.ram_size - 3, 10) == b"abc" + b"\xff" * 7


@pytest.mark.parametrize("line", [
    "", "frobnicate", "readl", "readl x", "readl -1", "readl 0 0", "inb 0x10000", "outb 0x10000 0",
    "read 0 0x10000000000", "read 0xffffffffffffffff 2", "write 0 1", "write 0 1 41",
    "write 0 2 0x414", "write 0 1 0xzz", "b64write 0 2 QQ==", "memset 0 0x10000000000 0",
    "readl 0x10000000000000000",
])
def test_a_bad_command_fails_alone(vm, line):
    assert vm.qtest.raw(line)[0] == "FAIL"
    assert vm.qtest.load(0, 4) == 0


@pytest.mark.full
def test_an_endless_line_fails_alone(vm):
    assert " ".join(vm.qtest.raw("write 0 1 0x" + "1" * (65 << 20))) == "FAIL the line is too long"
    assert vm.qtest.load(0, 4) == 0


def test_the_log(tmp_path):
    with Machine("-qtest-log", tmp_path / "log") as machine:
        machine.qtest.command("endianness")
    assert (tmp_path / "log").read_text() == "[R] endianness\n[S] OK little\n"
