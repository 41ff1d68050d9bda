# SPDX-License-Identifier: GPL-2.0-or-later
"""The serial port, and the peers of its console."""

import os
import pty
import subprocess
import termios

import pytest

from lib.process import Process, wait_until
from lib.qtest import Machine

DATA, IER, IIR, LCR, MCR, LSR, MSR, SCRATCH = range(0x3f8, 0x400)
FCR = IIR
LSR_DATA_READY, LSR_ROOM = 0x01, 0x20
IER_RECEIVE, IER_TRANSMIT = 1, 2
GSI = 4


def transmit(vm, data):
    for byte in data:
        vm.qtest.post(f"outb {DATA:#x} {byte:#x}")
    vm.qtest.sync()


def receive(vm, count):
    def byte():
        wait_until(lambda: vm.qtest.port_in(LSR, 1) & LSR_DATA_READY, "input")
        return vm.qtest.port_in(DATA, 1)
    return bytes(byte() for _ in range(count))


def test_output_reaches_a_file_before_the_exit(tmp_path):
    with Machine("-serial", f"file:{tmp_path / 'log'}") as vm:
        transmit(vm, range(256))
    assert (tmp_path / "log").read_bytes() == bytes(range(256))


def test_no_port_without_a_console():
    with Machine("-serial", "none") as vm:
        assert vm.qtest.port_in(LCR, 1) == 0xff


def test_registers_of_a_16550a():
    with Machine("-serial", "null") as vm:
        def write_then_read(port, value, read):
            vm.qtest.port_out(port, 1, value)
            return vm.qtest.port_in(read, 1)

        assert write_then_read(SCRATCH, 0x5a, SCRATCH) == 0x5a
        assert write_then_read(FCR, 1, IIR) == 0xc1
        assert write_then_read(LCR, 0x83, DATA) == 12  # the divisor
        assert write_then_read(IER, 0xff, IER) == 0xff
        assert write_then_read(LCR, 0x03, IER) == 0
        assert write_then_read(MCR, 0x1a, MSR) == 0x90  # loopback
        transmit(vm, range(20))
        assert receive(vm, 16) == bytes(range(16))
        assert not vm.qtest.port_in(LSR, 1) & LSR_DATA_READY


def test_interrupts_and_one_client_after_another(tmp_path):
    with Machine("-serial", f"unix:{tmp_path / 'tty'},server=on,wait=off") as vm:
        vm.qtest.intercept_irqs()
        vm.qtest.port_out(IER, 1, IER_RECEIVE | IER_TRANSMIT)
        assert vm.qtest.raised_irqs() == {GSI}
        assert [vm.qtest.port_in(IIR, 1) for _ in range(2)] == [2, 1]
        for text in (b"\x01x is no escape here", b"the second"):
            vm.qtest.port_in(IIR, 1)
            assert not vm.qtest.raised_irqs()
            with vm.process.connect(tmp_path / "tty") as client:
                client.sendall(text)
                wait_until(vm.qtest.raised_irqs)
                assert vm.qtest.port_in(IIR, 1) == 4
                assert receive(vm, len(text)) == text
                transmit(vm, b"!")
                assert client.recv(10) == b"!"


def test_stalled_or_closed_peer_hangs_nothing():
    with Machine("-serial", "stdio", stdout=subprocess.PIPE) as vm:
        pipe = vm.process.popen.stdout
        sent = 0
        while vm.qtest.port_in(LSR, 1) & LSR_ROOM:
            transmit(vm, bytes([sent // 512 % 256]) * 512)
            sent += 512
            assert sent < 1 << 20
        assert vm.qmp("query-status")["running"]
        assert pipe.read(sent) == b"".join(bytes([n % 256]) * 512 for n in range(sent // 512))
        assert vm.qtest.port_in(LSR, 1) & LSR_ROOM

        pipe.close()
        transmit(vm, b"lost")
        vm.process.wait_for_log("output is dropped")
        assert vm.qmp("query-status")["running"]


@pytest.mark.parametrize("end", ["escape", "signal"])
def test_terminal_is_raw_and_then_restored(end):
    keyboard, terminal = pty.openpty()
    cooked = termios.tcgetattr(terminal)
    with Process("-accel", "qtest", "-nographic", stdin=terminal, stdout=terminal) as process:
        process.wait_until(lambda: termios.tcgetattr(terminal) != cooked, "raw mode")
        local_modes = termios.tcgetattr(terminal)[3]
        assert not local_modes & (termios.ECHO | termios.ICANON | termios.ISIG)
        if end == "escape":
            os.write(keyboard, b"\x01x")
            assert process.wait() == 0
    assert termios.tcgetattr(terminal) == cooked
    os.close(keyboard)
    os.close(terminal)
