# SPDX-License-Identifier: GPL-2.0-or-later
"""The serial port on a pty, and the log of a chardev."""

import os

import pytest

from lib.process import refused, wait_until
from lib.qtest import Machine
from lib.services import chardevs, open_pty
from lib.wait import assert_idle, read_exactly

DATA, LSR, LSR_DATA_READY, LSR_ROOM = 0x3f8, 0x3fd, 0x01, 0x20
BATCH = 1000


def transmit(vm, data):
    """As a driver does, it waits for room."""
    for at in range(0, len(data), BATCH):
        wait_until(lambda: vm.qtest.port_in(LSR, 1) & LSR_ROOM, "room for output")
        batch = data[at:at + BATCH]
        vm.qtest.sock.sendall(b"".join(b"outb %#x %#x\n" % (DATA, byte) for byte in batch))
        assert read_exactly(vm.qtest.sock, 3 * len(batch)) == b"OK\n" * len(batch)


def receive(vm):
    wait_until(lambda: vm.qtest.port_in(LSR, 1) & LSR_DATA_READY, "input")
    return bytes([vm.qtest.port_in(DATA, 1)])


@pytest.mark.field
def test_the_guest_goes_on_whoever_reads(tmp_path):
    """Nobody has the pty open, then a reader stalls and leaves, and then others come."""
    flood = b"x" * 100_000
    with Machine("-chardev", f"pty,id=tty,logfile={tmp_path / 'log'}",
                 "-serial", "chardev:tty") as vm:
        transmit(vm, flood)
        with open_pty(vm, "tty") as terminal:
            transmit(vm, b"first" + flood)
            assert read_exactly(terminal, 6) == b"firstx"
        assert_idle(vm.process)
        for key in (b"\x03", b"\r"):
            with open_pty(vm, "tty") as terminal:
                transmit(vm, b"login:\n")
                assert read_exactly(terminal, 7) == b"login:\n"
                terminal.write(key)
                assert receive(vm) == key
    assert (tmp_path / "log").read_bytes() == flood + b"first" + flood + b"login:\n" * 2


def test_its_path_is_reported():
    with Machine("-serial", "pty") as vm:
        path = chardevs(vm)["serial0"]["filename"].removeprefix("pty:")
        added = vm.qmp("chardev-add", id="more", backend={"type": "pty", "data": {}})["pty"]
        assert chardevs(vm)["more"] == {"label": "more", "filename": f"pty:{added}",
                                        "frontend-open": False}
        assert vm.process.stdout == f"char device redirected to {path} (label serial0)\n"
        with open_pty(vm, "serial0") as terminal:
            terminal.write(b"?")
        assert receive(vm) == b"?"
        vm.qmp("chardev-remove", id="more")
        assert "more" not in chardevs(vm)


def test_a_log_on_a_passed_pipe():
    """As libvirt gives it."""
    ours, theirs = os.pipe()
    with open(ours, "rb", buffering=0) as log, Machine(
            "-add-fd", f"fd={theirs},set=0", "-serial", "chardev:c",
            "-chardev", "null,id=c,logfile=/dev/fdset/0,logappend=on", pass_fds=[theirs]) as vm:
        os.close(theirs)
        transmit(vm, b"logged")
        assert read_exactly(log, 6) == b"logged"
        log.close()
        transmit(vm, b"lost")
        vm.process.wait_for_log("the log ends here")


@pytest.mark.parametrize("append, expected", [("on", b"old new"), ("off", b"new")])
def test_logappend(tmp_path, append, expected):
    (tmp_path / "log").write_bytes(b"old ")
    with Machine("-serial", f"null,logfile={tmp_path / 'log'},logappend={append}") as vm:
        transmit(vm, b"new")
    assert (tmp_path / "log").read_bytes() == expected


@pytest.mark.parametrize("chardev", ["pty", "null,logfile=/dev/null"])
def test_a_monitor_takes_neither(chardev):
    assert "only for a serial port" in refused("-qmp", chardev)
